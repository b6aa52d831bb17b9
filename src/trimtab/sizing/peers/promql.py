"""Computes what Prometheus would answer to the other tools' queries, from raw samples.

A range includes its first instant, as in Prometheus 2; Prometheus 3 leaves that instant out. The
samples arrive in chunks, and no answer depends on where one chunk ends and the next begins.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.series import NO_READINGS, Floats, Ints, Rates, Readings
from trimtab.base.times import MINUTE, Span
from trimtab.usage.samples import PodUsage

INSTANT_LOOKBACK = 5 * MINUTE

_EXTRAPOLATION_THRESHOLD = 1.1  # in mean sample intervals


class Grid(NamedTuple):
    """The times at which a range query is evaluated: each `origin + n * step` within `span`."""

    span: Span
    step: int
    origin: int = 0

    def within(self, span: Span) -> "Grid":
        return self._replace(span=self.span.within(span))

    def times_near(self, samples: Ints, lookback: int) -> Ints:
        """Returns the grid's times from the first sample until `lookback` after the last."""
        if not len(samples):
            return samples
        start, end = self.span.within(Span(int(samples[0]), int(samples[-1]) + lookback + 1))
        return np.arange(start + (self.origin - start) % self.step, end, self.step, dtype=np.int64)


def instant(readings: Readings, grid: Grid) -> Readings:
    """Evaluates a plain selector, which gives the latest reading of the last five minutes."""
    times = grid.times_near(readings.times, INSTANT_LOOKBACK)
    latest = np.searchsorted(readings.times, times, side="right") - 1
    seen = readings.times[latest] >= times - INSTANT_LOOKBACK
    return Readings(times[seen], readings.values[latest[seen]])


def irate(rates: Rates, grid: Grid, lookback: int) -> Readings:
    """Evaluates `irate(counter[lookback])`: the latest interval, if both its ends are in range."""
    times = grid.times_near(rates.times, lookback)
    latest = np.searchsorted(rates.times, times, side="right") - 1
    seen = rates.times[latest] - rates.lengths[latest] >= times - lookback
    return Readings(times[seen], rates.values[latest[seen]])


def rate(rates: Rates, grid: Grid) -> Readings:
    """Evaluates `max(rate(counter[step]))` over the series that a pod's restarts give it.

    Prometheus also stops extrapolating where the counter would fall below zero. Rates do not hold
    the counter, so the first point of a series can come out higher here.
    """
    starts = rates.times - rates.lengths
    # The range is as long as the step, so an interval lies in one range at most.
    times = rates.times + (grid.origin - rates.times) % grid.step
    seen = (starts >= times - grid.step) & (times >= grid.span.start) & (times < grid.span.end)
    seen &= rates.lengths > 0
    if not seen.any():
        return NO_READINGS
    times, starts, ends = times[seen], starts[seen], rates.times[seen]
    breaks = (times[1:] != times[:-1]) | (starts[1:] != ends[:-1])
    first = np.flatnonzero(np.concatenate([[True], breaks]))
    last = np.append(first[1:], len(times)) - 1
    used = np.add.reduceat(rates.values[seen] * (ends - starts), first)
    times, starts, ends = times[first], starts[first], ends[last]
    sampled = ends - starts
    spacing = sampled / (last - first + 1)
    before = _extrapolated(starts - (times - grid.step), spacing)
    after = _extrapolated(times - ends, spacing)
    values = used / sampled * ((sampled + before + after) / grid.step)
    times, first = np.unique(times, return_index=True)
    return Readings(times, np.maximum.reduceat(values, first))


def _extrapolated(to_edge: Ints, spacing: Floats) -> Floats:
    return np.where(to_edge < spacing * _EXTRAPOLATION_THRESHOLD, to_edge, spacing / 2)


class SampleChunk(NamedTuple):
    """The samples that a query at any time in `span` can see, by pod in order of name."""

    pods: list[PodUsage]
    span: Span


class ChunkJoiner:
    """Carries each pod's last samples over to the next chunk, where a query still sees them.

    Samples from before the window never count, since whether they arrive depends on the chunks.
    """

    def __init__(self, window: Span) -> None:
        self._window = window
        self._done = window.start
        self._carried: list[PodUsage] = []

    def take(self, pods: Sequence[PodUsage], span: Span) -> SampleChunk:
        """Returns the samples for queries from the previous chunk's end to the end of `span`."""
        span = span.within(Span(self._done, self._window.end))
        if not span.length:
            return SampleChunk([], span)
        by_name = {pod.pod: pod for pod in self._carried}
        for pod in pods_within(pods, span):
            by_name[pod.pod] = _join(by_name[pod.pod], pod) if pod.pod in by_name else pod
        chunk = SampleChunk([by_name[name] for name in sorted(by_name)], Span(self._done, span.end))
        recent = pods_within(chunk.pods, Span(span.end - INSTANT_LOOKBACK, span.end))
        self._carried = [_join(pod) for pod in recent]  # a view would keep the whole chunk alive
        self._done = span.end
        return chunk

    def rest(self) -> SampleChunk:
        """Returns the samples for queries from the previous chunk's end to the window's end."""
        return SampleChunk(self._carried, Span(self._done, self._window.end))


def pods_within(pods: Sequence[PodUsage], span: Span) -> list[PodUsage]:
    """Returns views of the samples in `span`, for the pods that have any."""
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
    """Merges all pods' readings into one series by time, in an order that chunks do not affect."""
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
