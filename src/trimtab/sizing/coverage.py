"""Checks a container's history against its pods, to tell how much of its life was seen.

A gap in the samples has one of two causes. If a pod ran through it, the metrics missed that time,
and the container may have used anything. If none did, the workload was scaled to zero.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trimtab.base.series import Ints
from trimtab.base.times import DAY, HOUR, MINUTE, Span
from trimtab.k8s.workloads import Pod
from trimtab.sizing.estimates import Subject
from trimtab.usage.profile import SLOT, SLOTS_PER_HOUR

WEEK = 7 * DAY

_WEEK_HOURS = WEEK // HOUR
_TOLERATED_HOURS = 8  # of the week, so that one short outage of the metrics holds nothing back
_FIRST_SAMPLE_DELAY = 15 * MINUTE  # a pod may take this long to pull its image and be scraped
_LONGEST_SILENCE = 30 * MINUTE  # after which a running pod counts as unseen
_LONGEST_WEEKEND = 3 * DAY + 12 * HOUR  # a longer gap might as well be an outage
_SCHEDULE_SLACK = 6 * HOUR


class Coverage(NamedTuple):
    """The defaults describe a history from which nothing is missing."""

    unseen_pods: tuple[str, ...] = ()  # they run now, and have no recent samples
    week_complete_at: int | None = None  # when every part of the week will have been seen
    rests_by_habit: bool = False  # it is scaled to zero now, as it was a week ago
    crash_looping: int = 0  # the time that its samples show a crash loop rather than its work


def coverage_of(subject: Subject, slots: Ints) -> Coverage:
    """`slots` are the five-minute periods that have samples, of which there is at least one."""
    seen = Span(slots.item(0) * SLOT, (slots.item(-1) + 1) * SLOT)
    running = [pod for pod in subject.workload.pods if subject.container.name in pod.running]
    looping = {each.time // HOUR for each in subject.incidents if each.kind == "crash-loop"}
    missed = [Span(hour * HOUR, (hour + 1) * HOUR) for hour in looping]
    rests = []
    if not subject.runs_to_completion:  # the time between a job's runs is no gap
        now = subject.window.end
        for gap in _gaps(slots, now):
            if at_rest := not _had_a_pod(subject, running, gap):
                rests.append(gap)
            if not at_rest or gap.length > _LONGEST_WEEKEND:
                missed.append(gap)
        missed += (span for pod in running for span in _unscraped(subject, pod, seen))
    return Coverage(
        tuple(sorted(pod.name for pod in running if _is_unseen(subject, pod, seen))),
        _week_complete_at(Span(seen.start, subject.window.end), missed),
        _rests_by_habit(rests, subject.window.end),
        len(looping) * HOUR,
    )


def _gaps(slots: Ints, now: int) -> Iterator[Span]:
    """Yields the long stretches without samples, including one that lasts until now."""
    longest = SLOTS_PER_HOUR
    if slots.item(-1) - slots.item(0) - len(slots) >= longest:
        steps = np.diff(slots)
        longest = max(longest, 2 * int(np.median(steps)))  # an export may be coarser than an hour
        for at in np.flatnonzero(steps > longest).tolist():
            yield Span((slots.item(at) + 1) * SLOT, slots.item(at + 1) * SLOT)
    if now // SLOT - slots.item(-1) > longest:
        yield Span((slots.item(-1) + 1) * SLOT, now)


def _had_a_pod(subject: Subject, running: list[Pod], gap: Span) -> bool:
    if any(pod.running_since < gap.end - HOUR for pod in running):
        return True
    # A pod may come back under its old name, as a StatefulSet's does. So a name on both sides of
    # the gap proves nothing if the pod has started since, or the workload is known to scale to 0.
    if subject.workload.replicas == 0:
        return False
    newer = {pod.name for pod in running if pod.started}
    return any(
        stays[0].start < gap.start and gap.end < stays[-1].end
        for name, stays in subject.sampled.items()
        if name not in newer
    )


def _is_unseen(subject: Subject, pod: Pod, seen: Span) -> bool:
    """Judged at the container's newest sample, so that history that merely lags names no pod."""
    if pod.running_since > seen.end - _FIRST_SAMPLE_DELAY:
        return False
    stays = subject.sampled.get(pod.name)
    return not stays or stays[-1].end < seen.end - _LONGEST_SILENCE


def _unscraped(subject: Subject, pod: Pod, seen: Span) -> Iterator[Span]:
    """Yields the times at which a pod that runs now was already running, but had no samples."""
    life = Span(pod.running_since, seen.end).within(seen)
    stays = (Span(seen.start, seen.start), *subject.sampled.get(pod.name, ()))
    for before, after in pairwise(stays):
        if (gap := Span(before.end, after.start).within(life)).length > HOUR:
            yield gap


def _week_complete_at(known: Span, missed: list[Span]) -> int | None:
    """None if the history is a week long, and has shown nearly every hour of the week."""
    a_week_on = known.start + WEEK
    waits = [a_week_on] if a_week_on > known.end + HOUR else []
    if missed:
        first, last = known.start // HOUR, (known.end - 1) // HOUR
        shown = np.ones(last - first + 1, np.bool_)
        for start, end in missed:
            shown[max(0, round(start / HOUR) - first) : max(0, round(end / HOUR) - first)] = False
        hours_ahead = (np.flatnonzero(shown) + first - last - 1) % _WEEK_HOURS
        lacking = np.setdiff1d(np.arange(_WEEK_HOURS), hours_ahead)
        if len(lacking) > _TOLERATED_HOURS:
            waits.append((last + 2 + int(lacking[-_TOLERATED_HOURS - 1])) * HOUR)
    return max(waits, default=None)


def _rests_by_habit(rests: list[Span], now: int) -> bool:
    """Whether it came back from a rest at this time last week that was about as long, or longer."""
    if not rests or rests[-1].end != now:
        return False
    *earlier, present = rests
    return any(
        rest.start - _SCHEDULE_SLACK <= now - WEEK <= rest.end + _SCHEDULE_SLACK
        and present.length <= rest.length + _SCHEDULE_SLACK
        for rest in earlier
    )
