"""Counts the samples that each container's series had in each hour.

A metrics backend that is partly down may answer with less than it has, and give no warning. The
cache keeps these counts, so that a later run can tell whether the backend has gained or lost
samples.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trimtab.base.compiling import bounds_checked
from trimtab.base.series import Ints, Mask
from trimtab.base.times import HOUR, Span

_HOUR_BITS = 32
_HOUR_MASK = 2**_HOUR_BITS - 1
_JITTER = 0.03  # cAdvisor's timestamps are irregular, so whole hours differ by this share
_PERIODS = 7  # a span is recounted in this many parts; more would take more queries
_NOTHING = np.zeros(0, np.int64)

# A metric, pod and container. It stands for all their series, across restarts and scrapers.
SeriesName = tuple[str, str, str]


class SampleCounts(NamedTuple):
    """A sparse table of sample counts, with a row for each series and a column for each hour."""

    series: Sequence[SeriesName] = ()
    cells: Ints = (
        _NOTHING  # ascending; the high bits are a row, and the low ones an hour since 1970
    )
    counts: Ints = _NOTHING  # of each cell, and never zero

    @property
    def rows(self) -> Ints:
        return np.asarray(self.cells >> _HOUR_BITS, np.int64)

    @property
    def hours(self) -> Ints:
        return np.asarray(self.cells & _HOUR_MASK, np.int64)

    @staticmethod
    def join(parts: "Iterable[SampleCounts]") -> "SampleCounts":
        filled = [part for part in parts if part.series]
        if len(filled) <= 1:
            return filled[0] if filled else SampleCounts()
        rows: dict[SeriesName, int] = {}
        cells = np.concatenate([part.renumbered(rows) for part in filled])
        return _summed(list(rows), cells, np.concatenate([part.counts for part in filled]))

    def renumbered(self, rows: dict[SeriesName, int]) -> Ints:
        """Returns `cells` renumbered to the series' rows in `rows`, adding new series to it."""
        moves = [rows.setdefault(name, len(rows)) - row for row, name in enumerate(self.series)]
        return self.cells + (np.array(moves, np.int64) << _HOUR_BITS)[self.rows]

    def cut(self, span: Span) -> "SampleCounts":
        """Returns the counts in `span`, which must be whole hours."""
        hours = self.hours
        inside = (hours >= span.start // HOUR) & (hours < span.end // HOUR)
        if inside.all():
            return self
        cells = self.cells[inside]
        rows = cells >> _HOUR_BITS
        gone = np.bincount(rows, minlength=len(self.series)) == 0
        cells -= (gone.cumsum() << _HOUR_BITS)[rows]
        return SampleCounts(list(compress(self.series, ~gone)), cells, self.counts[inside])


def _summed(series: Sequence[SeriesName], cells: Ints, counts: Ints) -> SampleCounts:
    order = cells.argsort(kind="stable")
    cells = cells[order]
    firsts = np.flatnonzero(np.diff(cells, prepend=-1))
    return SampleCounts(series, cells[firsts], np.add.reduceat(counts[order], firsts))


@bounds_checked
def _count_hours(times: Ints, start: int, end: int, row: int, found: Ints, filled: int) -> int:
    """Appends each hour's cell and sample count to `found`. Returns the rows now filled."""
    at, stop = np.searchsorted(times, start), np.searchsorted(times, end)
    while at < stop:
        hour = times[at] // HOUR
        count = np.searchsorted(times[at:stop], (hour + 1) * HOUR)
        found[filled, 0], found[filled, 1] = row << _HOUR_BITS | hour, count
        at, filled = at + count, filled + 1
    return filled


class SampleCounter:
    """Counts samples by the hour, as their series are decoded."""

    def __init__(self) -> None:
        self._rows: dict[SeriesName, int] = {}
        self._found = np.empty((0, 2), np.int64)
        self._filled = 0

    def add(self, name: SeriesName, times: Ints, span: Span) -> None:
        start, end = span
        if (needed := self._filled + (end - start) // HOUR + 2) > len(self._found):
            self._found = np.resize(self._found, (2 * needed, 2))
        row = self._rows.get(name, len(self._rows))
        filled = _count_hours(times, start, end, row, self._found, self._filled)
        if filled > self._filled:
            self._rows[name], self._filled = row, filled

    def counts(self) -> SampleCounts:
        cells, counts = self._found[: self._filled].T
        return _summed(list(self._rows), cells, counts) if self._rows else SampleCounts()


def _differ_much(ours: Ints, theirs: Ints) -> Mask:
    return np.asarray(abs(ours - theirs) > np.maximum(1, _JITTER * ours))


def hours_with_less(old: SampleCounts, new: SampleCounts) -> set[int]:
    """Returns the hours in which some series has clearly fewer samples in `new` than in `old`."""
    if not (old.series and new.series):
        return set(np.unique(old.hours).tolist())
    cells = old.renumbered({name: row for row, name in enumerate(new.series)})
    at = new.cells.searchsorted(cells).clip(max=len(new.cells) - 1)
    remaining = np.where(new.cells[at] == cells, new.counts[at], 0)
    fewer = (remaining == 0) | ((remaining < old.counts) & _differ_much(old.counts, remaining))
    return set(np.unique(old.hours[fewer]).tolist())


class StateCount(NamedTuple):
    """The number of kube-state-metrics samples of a few pods. If it grows, a gap was filled."""

    pods: Sequence[str]
    span: Span
    samples: int


class Recount(NamedTuple):
    """A set of series whose samples the backend is asked to count again."""

    metric: str
    container: str | None  # None for all containers of the pods
    span: Span


class GapFinder:
    """Finds where samples could be missing from a span of whole hours.

    A series is complete where each hour has about as many samples as the next. Anywhere else it
    starts, ends, pauses or is absent, and only the backend can say whether that is real.
    """

    def __init__(self, counts: SampleCounts, span: Span, leading_metric: str) -> None:
        """Gaps that other metrics share with `leading_metric` are recounted only in it."""
        counts = counts.cut(span)
        self._span, self._leading_metric = span, leading_metric
        self._rows = {name: row for row, name in enumerate(counts.series)}
        hours, length = counts.hours - span.start // HOUR, span.length // HOUR
        step = -(-length // _PERIODS)
        offsets = np.array([*range(0, length, step), length])
        self._edges: list[int] = (span.start + offsets * HOUR).tolist()

        def by_period(amounts: NDArray[np.generic]) -> Ints:
            shape = len(self._rows), len(offsets) - 1
            cells = counts.rows * shape[1] + hours // step
            return np.bincount(cells, amounts, shape[0] * shape[1]).astype(np.int64).reshape(shape)

        even = (np.diff(counts.cells) == 1) & ~_differ_much(counts.counts[:-1], counts.counts[1:])
        follows, is_followed = hours == 0, hours == length - 1
        follows[1:] |= even
        is_followed[:-1] |= even
        self._totals = by_period(counts.counts)
        self._uneven = by_period(follows & is_followed) < np.diff(offsets)

    def counted(self, name: SeriesName, span: Span) -> int:
        """Returns how many samples of a series were read in `span`, which is that of a Recount."""
        if name not in self._rows:
            return 0
        periods = slice(self._edges.index(span.start), self._edges.index(span.end))
        return sum(self._totals[self._rows[name], periods].tolist())

    def is_lacking(self, metric: str) -> bool:
        """Whether some container has samples of the leading metric, but none of this one."""
        own = (name[1:] for name in self._rows if name[0] == self._leading_metric)
        return any((metric, *rest) not in self._rows for rest in own)

    def recounts(self, listed: Iterable[SeriesName]) -> dict[Recount, set[str]]:
        """Returns the pods whose samples may be missing, by Recount. The backend has `listed`."""
        pods: dict[Recount, set[str]] = defaultdict(set)
        for metric, pod, container in set(listed) - self._rows.keys():
            pods[Recount(metric, container, self._span)].add(pod)
        names, suspect = list(self._rows), self._suspect_periods()
        by_pod: dict[tuple[str, str], dict[str, list[bool]]] = {
            name[:2]: {} for name in compress(names, suspect.sum(axis=1).tolist())
        }
        for row, (metric, pod, container) in enumerate(names):
            if (metric, pod) in by_pod:
                by_pod[metric, pod][container] = suspect[row].tolist()
        for (metric, pod), containers in by_pod.items():
            first, *others = containers.values()
            alike = all(each == first for each in others)
            for which, periods in [(None, first)] if alike else containers.items():
                for span in self._spans(periods) if any(periods) else ():
                    pods[Recount(metric, which, span)].add(pod)
        return pods

    def _suspect_periods(self) -> Mask:
        """Marks the periods of each series that may have a gap, and need a recount of their own."""
        rows, lead = self._rows, self._leading_metric
        leaders = np.array(
            [rows.get((lead, name[1], name[2]), row) for name, row in rows.items()], int
        )
        leads = leaders == np.arange(len(rows))
        return np.asarray(self._uneven & (leads[:, None] | (self._totals != self._totals[leaders])))

    def _spans(self, periods: list[bool]) -> Iterator[Span]:
        end = 0
        for is_suspect, run in groupby(periods):
            start, end = end, end + len(list(run))
            if is_suspect:
                yield Span(self._edges[start], self._edges[end])
