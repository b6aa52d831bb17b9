"""Joins stretches of history, so that no estimate depends on where they were cut."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.series import NO_READINGS, Rates, Readings
from trimtab.base.times import Span
from trimtab.usage.samples import PodUsage


class Stretch(NamedTuple):
    """The pods that a query at any time in `span` can see, in order of name."""

    pods: list[PodUsage]
    span: Span


class Joiner:
    """Carries each pod's last samples over, since a query still sees them `reach` later.

    Samples from before the window never count: whether they are given depends on the cuts.
    """

    def __init__(self, window: Span, reach: int) -> None:
        self._window = window
        self._reach = reach
        self._done = window.start
        self._carried: list[PodUsage] = []

    def take(self, pods: Sequence[PodUsage], span: Span) -> Stretch:
        """The time since the last stretch, with any that were left out in between."""
        span = span.within(Span(self._done, self._window.end))
        if not span.length:
            return Stretch([], span)
        by_name = {pod.pod: pod for pod in self._carried}
        for pod in pods_within(pods, span):
            by_name[pod.pod] = _join(by_name[pod.pod], pod) if pod.pod in by_name else pod
        stretch = Stretch([by_name[name] for name in sorted(by_name)], Span(self._done, span.end))
        recent = pods_within(stretch.pods, Span(span.end - self._reach, span.end))
        self._carried = [_join(pod) for pod in recent]  # a view would keep the whole stretch alive
        self._done = span.end
        return stretch

    def rest(self) -> Stretch:
        """From the last stretch to the end of the window."""
        return Stretch(self._carried, Span(self._done, self._window.end))


def pods_within(pods: Sequence[PodUsage], span: Span) -> list[PodUsage]:
    """Views of the samples in `span`, for the pods that have any."""
    inside = []
    for pod in pods:
        cpu = slice(*np.searchsorted(pod.cpu.times, span))
        memory = slice(*np.searchsorted(pod.memory.times, span))
        if cpu.stop > cpu.start or memory.stop > memory.start:
            rates = Rates(pod.cpu.times[cpu], pod.cpu.values[cpu], pod.cpu.lengths[cpu])
            readings = Readings(pod.memory.times[memory], pod.memory.values[memory])
            inside.append(PodUsage(pod.pod, rates, readings))
    return inside


def pooled(series: Sequence[Readings]) -> Readings:
    """Every pod's points in order of time, an order that cuts cannot change."""
    if not series:
        return NO_READINGS
    times, values = map(np.concatenate, zip(*series, strict=True))
    order = np.argsort(times, kind="stable")
    return Readings(times[order], values[order])


def _join(*parts: PodUsage) -> PodUsage:
    return PodUsage(
        parts[0].pod,
        Rates(*map(np.concatenate, zip(*(part.cpu for part in parts), strict=True))),
        Readings(*map(np.concatenate, zip(*(part.memory for part in parts), strict=True))),
    )
