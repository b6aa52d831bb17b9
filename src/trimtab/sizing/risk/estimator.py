"""Estimates one container's CPU and memory at a risk, with the notes that explain the figures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, describe
from trimtab.base.series import Ints
from trimtab.base.times import DAY, HOUR, Span
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.risk.explanation import Explanation
from trimtab.sizing.risk.forecast import ForecastTask, RiskForecast, forecast_all
from trimtab.sizing.risk.growth import growth_per_day, leak_note
from trimtab.sizing.risk.history import WEEK_DAYS
from trimtab.sizing.risk.series import ResourceSeries, SeriesReader, SlotSeries, unthrottled
from trimtab.sizing.risk.shifts import (
    RolloutShift,
    falls_since,
    rescaled,
    rise_since,
    rollout_slots,
)
from trimtab.sizing.settings import Risk
from trimtab.usage.profile import SLOT, SLOTS_PER_HOUR, Profile

# Nothing is extrapolated beyond 1.5 times the peak, even once the request has been rounded up.
_MAX_OVER_PEAK = 1.49
_RESTART_LOOP_SHARE = 0.05  # start-up's share of the samples if pods restart every 90 minutes
_MIN_HOURS_WITH_STARTS = 4  # a rollout's own starts take fewer


# Estimating this many Profiles together gives most of the gain in speed, in little memory.
BATCH_SIZE = 24


class EstimateTask(NamedTuple):
    """A container to estimate. No `subject` means a healthy one without limits."""

    profile: Profile
    series: Sequence[ResourceSeries]  # of the Profile, for the resources to estimate
    risk: Risk
    now: int
    subject: Subject | None

    @classmethod
    def of(cls, subject: Subject, profile: Profile, risk: Risk) -> "EstimateTask":
        series = SeriesReader(profile, batch=subject.runs_to_completion).series(profile)
        return cls(profile, series, risk, subject.window.end, subject)


def estimate_subject(subject: Subject, profile: Profile, risk: Risk) -> Estimate:
    return estimate_all([EstimateTask.of(subject, profile, risk)])[0]


def estimate_all(tasks: Sequence[EstimateTask]) -> list[Estimate]:
    """Estimates each container's CPU and memory, with the notes that explain them."""
    return list(map(_explained, tasks, _forecasts(tasks)))


def estimate_amounts(tasks: Sequence[EstimateTask]) -> list[Amounts]:
    """Returns the figures of `estimate_all`, without the time that the notes take."""
    return [
        Amounts(**{each.resource: _amount(each, task.subject) for each in forecasts})
        for task, forecasts in zip(tasks, _forecasts(tasks), strict=True)
    ]


def _explained(task: EstimateTask, forecasts: Sequence[Explanation]) -> Estimate:
    subject = task.subject
    amounts, clauses = Amounts(), []
    notes: list[Note] = []
    for found in forecasts:
        amount = _amount(found, subject)
        amounts = amounts.replace(found.resource, amount)
        if amount < found.amount:
            clauses.append(
                f"CPU needs no more than its {describe('cpu', amount)}, since its HPA adds pods "
                "before the average pod uses that much"
            )
        else:
            clauses.append(str(found))
        if found.resource == "memory" and subject and not subject.runs_to_completion:
            notes += filter(None, [_leak_note(found, subject, task.profile)])
    if sentence := "; ".join(clauses):
        notes.append(Note("estimate", f"{sentence[0].upper()}{sentence[1:]}."))
    return Estimate(amounts, tuple(notes))


def _forecasts(tasks: Sequence[EstimateTask]) -> list[list[Explanation]]:
    """Returns the forecasts of each container's resources, with all that explains them."""
    planned = [list(_plan(task)) for task in tasks]
    for resource in RESOURCES:
        plans = [p for each in planned for p in each if p.task.resource == resource and p.peak]
        for plan, result in zip(plans, forecast_all([p.task for p in plans]), strict=True):
            plan.explanation.result = _bounded(result, plan)
    return [[plan.explanation for plan in each] for each in planned]


class _Plan(NamedTuple):
    """One resource of a container, made ready for forecasting."""

    task: ForecastTask
    explanation: Explanation  # without a result yet
    peak: float
    means: SlotSeries


def _plan(task: EstimateTask) -> Iterator[_Plan]:
    profile, usage, risk, now, subject = task
    cpu_limit = subject.container.resources.limits.cpu if subject else None
    batch = bool(subject and subject.runs_to_completion)
    healthy = not (subject and _is_failing(subject, profile, now - WEEK_DAYS * DAY))
    for resource, used, means in usage:
        series = unthrottled(used, profile, cpu_limit) if resource == "cpu" else used
        shift = _rollout_shift(series, subject, profile) if subject and not batch else None
        # The coming hours can be forecast from the last ones only if those were seen.
        fresh = now - series.slots.item(-1) * SLOT <= HOUR
        horizon = (risk.horizon if fresh else max(risk.horizon, DAY)) // SLOT
        share = risk.cpu_risk if resource == "cpu" else risk.memory_risk
        replicated = resource == "cpu" and profile.load.pods.item(-1) > 1
        expected = rescaled(series, shift) if shift else series
        yield _Plan(
            ForecastTask(resource, expected, horizon, share, healthy),
            Explanation(resource, used, series, share, horizon, None, shift, replicated),
            used.values.item(used.values.argmax()),
            means,
        )


def _bounded(result: RiskForecast, plan: _Plan) -> RiskForecast:
    if result.amount > _MAX_OVER_PEAK * plan.peak:
        result = replace(result, amount=_MAX_OVER_PEAK * plan.peak, capped=True)
    if plan.task.horizon * SLOT >= DAY:
        result = _at_least_mean(result, plan.means, plan.explanation.shift)
    return result


def _amount(found: Explanation, subject: Subject | None) -> float:
    """Returns a forecast's amount, or less CPU if an HPA keeps the pods within their request."""
    enough = subject.hpa.enough_cpu if subject and found.resource == "cpu" else None
    return min(found.amount, enough) if enough else found.amount


def _leak_note(memory: Explanation, subject: Subject, profile: Profile) -> Note | None:
    result, limit = memory.result, subject.container.resources.limits.memory
    growth = growth_per_day(result.past) if result and result.floor == "growth" else 0
    restarts = _restarts(subject, profile)
    return leak_note(memory.used, restarts, limit, growth, subject.memory.peak_without_cache)


def _at_least_mean(
    result: RiskForecast, means: SlotSeries, shift: RolloutShift | None
) -> RiskForecast:
    """Raises a forecast to the mean usage, since bursts within the risk can be most of all use."""
    if shift and shift.ratio < 1:
        means = rescaled(means, shift)
    counted = means.values[-len(result.past.values) :]
    mean = float(counted.sum(dtype=np.float64)) / len(counted)
    return replace(result, amount=mean, floor="mean") if mean > result.amount else result


def _rollout_shift(series: SlotSeries, subject: Subject, profile: Profile) -> RolloutShift | None:
    """Returns a rise in usage since the newest rollout, a fall with a healthy rollout, or None."""
    slots = rollout_slots(profile)
    if slots and (rise := rise_since(series, slots[0])):
        return rise
    falls = falls_since(series, slots)
    return next((f for f in falls if _is_trouble_free(subject, profile, f.slot * SLOT)), None)


def _restarts(subject: Subject, profile: Profile) -> Ints:
    """Returns the hours in which the container is known to have started."""
    hours = [oom_kill.time // HOUR for oom_kill in subject.oom_kills]
    hours += (slot // SLOTS_PER_HOUR for slot in rollout_slots(profile))
    return np.concatenate([np.array(hours, np.int64), profile.startup.hours])


def _is_failing(subject: Subject, profile: Profile, since: int) -> bool:
    """Whether a pod is unhealthy now, or the container has kept restarting since that time."""
    return (
        any(pod.active and pod.unhealthy for pod in subject.workload.pods)
        or any(each.kind == "crash-loop" and each.time >= since for each in subject.incidents)
        or (not subject.runs_to_completion and _starts_often(profile, since, subject.window.end))
    )


def _is_trouble_free(subject: Subject, profile: Profile, since: int) -> bool:
    """Whether the container is healthy, with no OOM kill or other incident since that time."""
    times = [each.time for events in (subject.oom_kills, subject.incidents) for each in events]
    return all(time < since for time in times) and not _is_failing(subject, profile, since)


def _starts_often(profile: Profile, since: int, now: int) -> bool:
    if len(profile.startup.hours) < _MIN_HOURS_WITH_STARTS:
        return False
    span = Span(since, now + HOUR)
    starts = profile.startup.cut(span)
    return len(starts.hours) >= _MIN_HOURS_WITH_STARTS and bool(
        starts.counts.sum() > _RESTART_LOOP_SHARE * profile.pooled.cut(span).counts.sum()
    )
