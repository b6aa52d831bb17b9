"""Compares a container's history with its pods, to find the periods that the metrics missed.

A gap in the samples has one of two causes. If a pod ran through it, the metrics missed that time,
and the container may have used anything. If none did, the workload was scaled to zero.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trimtab.base.series import Ints
from trimtab.base.times import DAY, HOUR, MINUTE, WEEK, Span
from trimtab.k8s.workloads import Pod
from trimtab.sizing.estimates import Subject
from trimtab.usage.profile import SLOT, SLOTS_PER_HOUR

_WEEK_HOURS = WEEK // HOUR
_TOLERATED_HOURS = 8  # of the week, so that one short outage of the metrics delays no cut
FIRST_SAMPLE_DELAY = 15 * MINUTE  # a pod may take this long to pull its image and be scraped
MAX_SCRAPE_GAP = 30 * MINUTE  # a running pod without samples for this long counts as unseen
_LONGEST_WEEKEND = 3 * DAY + 12 * HOUR  # a longer gap might as well be an outage
_SCHEDULE_SLACK = 6 * HOUR


class Coverage(NamedTuple):
    """What is missing from a container's history. The defaults mean that nothing is."""

    unseen_pods: tuple[str, ...] = ()  # they run now, and have no recent samples
    week_complete_at: int | None = None  # when every part of the week will have been seen
    usually_at_zero: bool = False  # the workload is scaled to zero now, as it was a week ago
    crash_loop_time: int = 0  # the time that its samples show a crash loop rather than its work


def coverage_of(subject: Subject, slots: Ints) -> Coverage:
    """Finds what a container's history lacks, such as a full week or samples from a running pod.

    `slots` lists the five-minute periods that have samples, and must not be empty.
    """
    seen = Span(slots.item(0) * SLOT, (slots.item(-1) + 1) * SLOT)
    running = [pod for pod in subject.workload.pods if subject.container.name in pod.running]
    crash_hours = {each.time // HOUR for each in subject.incidents if each.kind == "crash-loop"}
    missed = [Span(hour * HOUR, (hour + 1) * HOUR) for hour in crash_hours]
    idle_gaps = []
    if not subject.runs_to_completion:  # the time between a job's runs is no gap
        now = subject.window.end
        for gap in _gaps(slots, now):
            if no_pods := not _had_a_pod(subject, running, gap):
                idle_gaps.append(gap)
            if not no_pods or gap.length > _LONGEST_WEEKEND:
                missed.append(gap)
        missed += (span for pod in running for span in _unscraped(subject, pod, seen))
    return Coverage(
        tuple(sorted(pod.name for pod in running if _is_unseen(subject, pod, seen))),
        _week_complete_at(Span(seen.start, subject.window.end), missed),
        _usually_at_zero(idle_gaps, subject.window.end),
        len(crash_hours) * HOUR,
    )


def _gaps(slots: Ints, now: int) -> Iterator[Span]:
    """Yields the long periods without samples, including one that lasts until now."""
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
        spans[0].start < gap.start and gap.end < spans[-1].end
        for name, spans in subject.sampled.items()
        if name not in newer
    )


def _is_unseen(subject: Subject, pod: Pod, seen: Span) -> bool:
    """Whether a running pod has no samples in the 30 minutes before the container's newest."""
    if pod.running_since > seen.end - FIRST_SAMPLE_DELAY:
        return False
    spans = subject.sampled.get(pod.name)
    return not spans or spans[-1].end < seen.end - MAX_SCRAPE_GAP


def _unscraped(subject: Subject, pod: Pod, seen: Span) -> Iterator[Span]:
    """Yields the times at which a pod that runs now was already running, but had no samples."""
    life = Span(pod.running_since, seen.end).within(seen)
    spans = (Span(seen.start, seen.start), *subject.sampled.get(pod.name, ()))
    for before, after in pairwise(spans):
        if (gap := Span(before.end, after.start).within(life)).length > HOUR:
            yield gap


def _week_complete_at(known: Span, missed: list[Span]) -> int | None:
    """Returns when the history will cover nearly every hour of the week, or None if it does now."""
    week_later = known.start + WEEK
    times = [week_later] if week_later > known.end + HOUR else []
    if missed:
        first, last = known.start // HOUR, (known.end - 1) // HOUR
        shown = np.ones(last - first + 1, np.bool_)
        for start, end in missed:
            shown[max(0, round(start / HOUR) - first) : max(0, round(end / HOUR) - first)] = False
        hours_ahead = (np.flatnonzero(shown) + first - last - 1) % _WEEK_HOURS
        lacking = np.setdiff1d(np.arange(_WEEK_HOURS), hours_ahead)
        if len(lacking) > _TOLERATED_HOURS:
            times.append((last + 2 + int(lacking[-_TOLERATED_HOURS - 1])) * HOUR)
    return max(times, default=None)


def _usually_at_zero(idle_gaps: list[Span], now: int) -> bool:
    """Whether the workload is scaled to zero, and was for about as long at this time last week."""
    if not idle_gaps or idle_gaps[-1].end != now:
        return False
    *earlier, present = idle_gaps
    return any(
        gap.start - _SCHEDULE_SLACK <= now - WEEK <= gap.end + _SCHEDULE_SLACK
        and present.length <= gap.length + _SCHEDULE_SLACK
        for gap in earlier
    )
