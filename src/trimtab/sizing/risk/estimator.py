"""One container's estimate at a risk, with the notes that explain it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts, Resource
from trimtab.base.series import Ints
from trimtab.base.times import DAY, HOUR
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.risk import health
from trimtab.sizing.risk.choice import Risk
from trimtab.sizing.risk.explanation import Explanation
from trimtab.sizing.risk.forecast import Forecast, forecast
from trimtab.sizing.risk.growth import growth_per_day
from trimtab.sizing.risk.leaks import leak_note
from trimtab.sizing.risk.past import WEEK_DAYS
from trimtab.sizing.risk.rollouts import Change, fall_since, rescaled, rise_since, rollouts
from trimtab.sizing.risk.series import Series, cpu_means, cpu_series, sized_histograms, unthrottled
from trimtab.usage.profile import SLOT, SLOTS_PER_HOUR, Profile

# Nothing is extrapolated beyond 1.5 times the peak, even once the request has been rounded up.
_MOST_OVER_PEAK = 1.49


def estimate_subject(subject: Subject, profile: Profile, risk: Risk) -> Estimate:
    return estimate(profile, risk, subject.window.end, subject)


def estimate(profile: Profile, risk: Risk, now: int, subject: Subject | None = None) -> Estimate:
    """Without a `subject`, the usage is taken for that of a healthy service with no limits."""
    limits = subject.container.resources.limits if subject else Amounts()
    batch = bool(subject and subject.runs_to_completion)
    healthy = not (subject and health.is_failing(subject, profile, now - WEEK_DAYS * DAY))
    amounts, clauses = Amounts(), []
    notes: list[Note] = []
    for resource, used, means in _usage(profile, batch):
        series = unthrottled(used, profile, limits.cpu) if resource == "cpu" else used
        change = _change(series, subject, profile) if subject and not batch else None
        # The coming hours can be told from the last ones only if those were seen.
        fresh = now - series.slots.item(-1) * SLOT <= HOUR
        horizon = (risk.horizon if fresh else max(risk.horizon, DAY)) // SLOT
        share = risk.cpu_risk if resource == "cpu" else risk.memory_risk
        answer = None
        if peak := used.values.item(used.values.argmax()):
            expected = rescaled(series, change) if change else series
            answer = forecast(resource, *expected, horizon, share, healthy=healthy)
            if answer.amount > _MOST_OVER_PEAK * peak:
                answer = replace(answer, amount=_MOST_OVER_PEAK * peak, capped=True)
            if horizon * SLOT >= DAY:
                answer = _covering_mean(answer, means, change)
        amounts = amounts.replace(resource, answer.amount if answer else 0.0)
        explanation = Explanation(
            resource,
            series,
            share,
            horizon,
            answer,
            change,
            held_back=series is not used and (series.values > 1.05 * used.values).mean() > share,
            throttled=series is not used and series.values.max() > 1.05 * used.values.max(),
            replicated=resource == "cpu" and profile.load.pods.item(-1) > 1,
        )
        clauses.append(str(explanation))
        if resource == "memory" and subject and not batch:
            growth = growth_per_day(answer.past) if answer and answer.pattern == "growth" else 0
            restarts, without_cache = _restarts(subject, profile), subject.memory.peak_without_cache
            notes += filter(None, [leak_note(used, restarts, limits.memory, growth, without_cache)])
    if sentence := "; ".join(clauses):
        notes.append(Note("estimate", f"{sentence[0].upper()}{sentence[1:]}."))
    return Estimate(amounts, tuple(notes))


def _usage(profile: Profile, batch: bool) -> Iterator[tuple[Resource, Series, Series]]:
    """Each resource's series, and its means. CPU's series is a sample, which can miss a burst."""
    if cpu := cpu_series(profile, batch=batch):
        yield "cpu", cpu, cpu_means(profile, sized_histograms(profile, batch=batch))
    if profile.memory:
        memory = Series(*profile.memory_peaks())
        yield "memory", memory, memory


def _covering_mean(answer: Forecast, means: Series, change: Change | None) -> Forecast:
    """Rare bursts can stay within the risk and still be most of what a container uses."""
    if change and change.ratio < 1:
        means = rescaled(means, change)
    counted = means.values[-len(answer.past.values) :]
    mean = float(counted.sum(dtype=np.float64)) / len(counted)
    return replace(answer, amount=mean, pattern="mean") if mean > answer.amount else answer


def _change(series: Series, subject: Subject, profile: Profile) -> Change | None:
    """A rise since the newest rollout, or else a fall that came with a healthy one."""
    slots = rollouts(profile)
    if slots and (rise := rise_since(series, slots[0])):
        return rise
    for slot in slots:
        if (fall := fall_since(series, slot)) and health.is_sound(subject, profile, slot * SLOT):
            return fall
    return None


def _restarts(subject: Subject, profile: Profile) -> Ints:
    """The hours in which the container is known to have started."""
    hours = [kill.time // HOUR for kill in subject.kills]
    hours += (slot // SLOTS_PER_HOUR for slot in rollouts(profile))
    return np.concatenate([np.array(hours, np.int64), profile.startup.hours])
