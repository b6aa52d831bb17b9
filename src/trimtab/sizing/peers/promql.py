"""What Prometheus would answer on a grid of times, worked out from one pod's samples.

A range includes its first instant, as in Prometheus 2; Prometheus 3 leaves that instant out.
"""

from typing import NamedTuple

import numpy as np

from trimtab.base.series import NO_READINGS, Floats, Ints, Rates, Readings
from trimtab.base.times import MINUTE, Span

INSTANT_LOOKBACK = 5 * MINUTE

_EXTRAPOLATION_THRESHOLD = 1.1  # in mean sample intervals


class Grid(NamedTuple):
    """The times `origin + n * step` that lie in `span`."""

    span: Span
    step: int
    origin: int = 0

    def within(self, span: Span) -> "Grid":
        return self._replace(span=self.span.within(span))

    def times_near(self, samples: Ints, reach: int) -> Ints:
        """From the first sample until `reach` after the last."""
        if not len(samples):
            return samples
        start, end = self.span.within(Span(int(samples[0]), int(samples[-1]) + reach + 1))
        return np.arange(start + (self.origin - start) % self.step, end, self.step, dtype=np.int64)


def instant(readings: Readings, grid: Grid) -> Readings:
    """A plain selector: the latest reading of the last five minutes."""
    times = grid.times_near(readings.times, INSTANT_LOOKBACK)
    latest = np.searchsorted(readings.times, times, side="right") - 1
    seen = readings.times[latest] >= times - INSTANT_LOOKBACK
    return Readings(times[seen], readings.values[latest[seen]])


def irate(rates: Rates, grid: Grid, reach: int) -> Readings:
    """`irate(counter[reach])`: the latest interval, if both its ends are in range."""
    times = grid.times_near(rates.times, reach)
    latest = np.searchsorted(rates.times, times, side="right") - 1
    seen = rates.times[latest] - rates.lengths[latest] >= times - reach
    return Readings(times[seen], rates.values[latest[seen]])


def rate(rates: Rates, grid: Grid) -> Readings:
    """`max(rate(counter[step]))` over the series that a pod's restarts give it.

    Prometheus also stops extrapolating where the counter would fall below zero. Rates do not
    hold the counter, so the first point of a series can come out higher here.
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
