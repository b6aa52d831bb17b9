"""Estimates one container's CPU and memory at a risk, with the notes that explain the figures."""

from dataclasses import replace

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts, describe
from trimtab.base.series import Ints
from trimtab.base.times import DAY, HOUR, Span
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.risk.explanation import Explanation
from trimtab.sizing.risk.forecast import RiskForecast, forecast
from trimtab.sizing.risk.growth import growth_per_day, leak_note
from trimtab.sizing.risk.history import WEEK_DAYS
from trimtab.sizing.risk.series import SlotSeries, unthrottled, usage_series
from trimtab.sizing.risk.shifts import RolloutShift, fall_since, rescaled, rise_since, rollout_slots
from trimtab.sizing.settings import Risk
from trimtab.usage.profile import SLOT, SLOTS_PER_HOUR, Profile

# Nothing is extrapolated beyond 1.5 times the peak, even once the request has been rounded up.
_MAX_OVER_PEAK = 1.49
_RESTART_LOOP_SHARE = 0.05  # start-up's share of the samples if pods restart every 90 minutes
_MIN_HOURS_WITH_STARTS = 4  # a rollout's own starts take fewer


def estimate_subject(subject: Subject, profile: Profile, risk: Risk) -> Estimate:
    return estimate(profile, risk, subject.window.end, subject)


def estimate(profile: Profile, risk: Risk, now: int, subject: Subject | None = None) -> Estimate:
    """Estimates a container's CPU and memory. No `subject` means a healthy one without limits."""
    limits = subject.container.resources.limits if subject else Amounts()
    batch = bool(subject and subject.runs_to_completion)
    healthy = not (subject and _is_failing(subject, profile, now - WEEK_DAYS * DAY))
    amounts, clauses = Amounts(), []
    notes: list[Note] = []
    for resource, used, means in usage_series(profile, batch):
        series = unthrottled(used, profile, limits.cpu) if resource == "cpu" else used
        shift = _rollout_shift(series, subject, profile) if subject and not batch else None
        # The coming hours can be forecast from the last ones only if those were seen.
        fresh = now - series.slots.item(-1) * SLOT <= HOUR
        horizon = (risk.horizon if fresh else max(risk.horizon, DAY)) // SLOT
        share = risk.cpu_risk if resource == "cpu" else risk.memory_risk
        result = None
        if peak := used.values.item(used.values.argmax()):
            expected = rescaled(series, shift) if shift else series
            result = forecast(resource, expected, horizon, share, healthy=healthy)
            if result.amount > _MAX_OVER_PEAK * peak:
                result = replace(result, amount=_MAX_OVER_PEAK * peak, capped=True)
            if horizon * SLOT >= DAY:
                result = _at_least_mean(result, means, shift)
        amounts = amounts.replace(resource, result.amount if result else 0.0)
        replicated = resource == "cpu" and profile.load.pods.item(-1) > 1
        clause = Explanation(resource, used, series, share, horizon, result, shift, replicated)
        enough = subject.hpa.enough_cpu if subject and resource == "cpu" else None
        if enough and result and result.amount > enough:
            amounts = amounts.replace(resource, enough)
            clauses.append(
                f"CPU needs no more than its {describe('cpu', enough)}, since its HPA adds pods "
                "before the average pod uses that much"
            )
        else:
            clauses.append(str(clause))
        if resource == "memory" and subject and not batch:
            growth = growth_per_day(result.past) if result and result.floor == "growth" else 0
            restarts, without_cache = _restarts(subject, profile), subject.memory.peak_without_cache
            notes += filter(None, [leak_note(used, restarts, limits.memory, growth, without_cache)])
    if sentence := "; ".join(clauses):
        notes.append(Note("estimate", f"{sentence[0].upper()}{sentence[1:]}."))
    return Estimate(amounts, tuple(notes))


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
    for slot in slots:
        if (fall := fall_since(series, slot)) and _is_trouble_free(subject, profile, slot * SLOT):
            return fall
    return None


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
