"""Counts the samples that each container's series had in each hour.

A metrics backend that is partly down may answer with less than it has, and give no warning. The
cache keeps these counts, so that a later run can tell whether the backend has gained or lost
samples.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, groupby, pairwise
from typing import Annotated, NamedTuple

import numpy as np

from trimtab.base.compiling import bounds_checked
from trimtab.base.series import Array, Ints, Mask, run_starts
from trimtab.base.times import DAY, HOUR, Span

HOURS_PER_DAY = DAY // HOUR
_JITTER = 0.03  # cAdvisor's timestamps are irregular, so whole hours differ by this share
_PERIODS = 7  # a span is recounted in this many parts; more would take more queries
_BUFFERED_COUNTS = 2**17  # more than the hours of the longest history

# A metric, pod and container. It stands for all their series, across restarts and scrapers.
SeriesName = tuple[str, str, str]


class DayCounts(NamedTuple):
    """The sample counts of one day, with a row for each series that has any."""

    rows: Array  # each series' place in `SampleCounts.series`
    counts: Array  # a column for each hour, in the smallest integer type that holds them

    def of(self, rows: Array) -> Array:
        """Returns the counts of these series, with zeros for those that have none on this day."""
        places = np.full(max(self.rows.max(initial=0), rows.max(initial=0)) + 1, len(self.rows))
        places[self.rows] = np.arange(len(self.rows))
        return np.concatenate([self.counts, _NO_SAMPLES]).take(places[rows], axis=0)


_NO_SAMPLES = np.zeros((1, HOURS_PER_DAY), np.uint8)
_NO_DAY = DayCounts(np.zeros(0, np.int32), _NO_SAMPLES[:0])


class SampleCounts(NamedTuple):
    """The number of samples of each series in each hour.

    A large namespace has tens of millions of such counts, and a pod may live for only minutes. So
    each day has its own table, which takes about a byte for each count.
    """

    series: Sequence[SeriesName] = ()
    days: Mapping[int, DayCounts] = {}  # by the day since 1970

    @property
    def hours(self) -> set[int]:
        """The hours since 1970 in which any series has samples."""
        return {hour for day, own in self.days.items() for hour in _hours_of(day, own.counts)}

    @staticmethod
    def join(parts: "Iterable[SampleCounts]") -> "SampleCounts":
        filled = [part for part in parts if part.series]
        if len(filled) <= 1:
            return filled[0] if filled else SampleCounts()
        rows: dict[SeriesName, int] = {}
        days: dict[int, DayCounts] = {}
        for part in filled:
            for day, own in part.renumbered(rows).items():
                days[day] = _summed(days.get(day), own)
        return SampleCounts(list(rows), days)

    def renumbered(self, rows: dict[SeriesName, int]) -> dict[int, DayCounts]:
        """Returns `days` renumbered to the series' rows in `rows`, adding new series to it."""
        moved = np.array([rows.setdefault(name, len(rows)) for name in self.series], np.int32)
        return _moved(self.days, moved)

    def cut(self, span: Span) -> "SampleCounts":
        """Returns the counts in `span`, which must be whole hours."""
        days, is_kept = {}, np.zeros(len(self.series), bool)
        for day, (rows, counts) in self.days.items():
            if not (inside := _columns(day, span)):
                continue
            if len(inside) < HOURS_PER_DAY:
                filled = counts[:, inside.start : inside.stop].any(axis=1)
                rows, counts = rows[filled], counts[filled]
                counts[:, : inside.start] = counts[:, inside.stop :] = 0
            if len(rows):
                days[day], is_kept[rows] = DayCounts(rows, counts), True
        if is_kept.all():
            return SampleCounts(self.series, days)
        moved = is_kept.cumsum(dtype=np.int32) - 1
        return SampleCounts(list(compress(self.series, is_kept)), _moved(days, moved))


def _columns(day: int, span: Span) -> range:
    """Returns the columns of a day's table that lie in `span`."""
    first, stop = (time // HOUR - day * HOURS_PER_DAY for time in span)
    return range(max(0, first), min(HOURS_PER_DAY, stop))


def _hours_of(day: int, table: Array) -> list[int]:
    """Returns the hours since 1970 whose column in a day's table is not all zero."""
    hours: list[int] = (day * HOURS_PER_DAY + np.flatnonzero(table.any(axis=0))).tolist()
    return hours


def _moved(days: Mapping[int, DayCounts], moved: Array) -> dict[int, DayCounts]:
    return {day: DayCounts(moved[rows], counts) for day, (rows, counts) in days.items()}


def _small(counts: Array) -> Array:
    return counts.astype(np.min_scalar_type(int(counts.max())))


def _summed(old: DayCounts | None, new: DayCounts) -> DayCounts:
    if not old:
        return new
    rows = np.bincount(np.concatenate([old.rows, new.rows])).nonzero()[0].astype(np.int32)
    return DayCounts(rows, _small(old.of(rows).astype(np.int32) + new.of(rows)))


@bounds_checked
def _count_hours(
    times: Ints, start: int, end: int, row: int, found: Annotated[Ints, 2], filled: int
) -> int:
    """Appends the row, hour and sample count of each hour to `found`. Returns its new length."""
    at = 0
    while at < len(times) and times[at] < end:
        first, hour = at, times[at] // HOUR
        limit = start if times[at] < start else min((hour + 1) * HOUR, end)
        while at < len(times) and times[np.uint64(at)] < limit:
            at += 1
        if limit > start:
            found[filled, 0], found[filled, 1], found[filled, 2] = row, hour, at - first
            filled += 1
    return filled


class SampleCounter:
    """Counts samples by the hour, as their series are decoded."""

    def __init__(self) -> None:
        self._rows: dict[SeriesName, int] = {}
        self._days: dict[int, DayCounts] = {}
        self._found = np.empty((_BUFFERED_COUNTS, 3), np.int64)  # those not yet in `_days`
        self._filled = 0

    def add(self, name: SeriesName, times: Ints, span: Span) -> None:
        start, end = span
        if self._filled + (end - start) // HOUR + 2 > _BUFFERED_COUNTS:
            self._empty_buffer()
        row = self._rows.get(name, len(self._rows))
        filled = _count_hours(times, start, end, row, self._found, self._filled)
        if filled > self._filled:
            self._rows[name], self._filled = row, filled

    def counts(self) -> SampleCounts:
        self._empty_buffer()
        return SampleCounts(list(self._rows), dict(self._days))

    def _empty_buffer(self) -> None:
        found, self._filled = self._found[: self._filled], 0
        days = found[:, 1] // HOURS_PER_DAY
        for day in np.unique(days).tolist():
            rows, hours, counts = found[days == day].T
            firsts = run_starts(rows)  # a series' hours are side by side, which shortens the sort
            rows, places = np.unique(rows[firsts], return_inverse=True)
            places = places.repeat(np.diff(firsts, append=len(hours)))
            cells = places * HOURS_PER_DAY + hours - day * HOURS_PER_DAY
            table = np.bincount(cells, counts, len(rows) * HOURS_PER_DAY)
            own = DayCounts(rows.astype(np.int32), _small(table.reshape(-1, HOURS_PER_DAY)))
            self._days[day] = _summed(self._days.get(day), own)


def _differ_much(ours: Array, theirs: Array) -> Mask:
    difference = np.maximum(ours, theirs) - np.minimum(ours, theirs)
    return np.asarray((difference > 1) & (difference > _JITTER * ours))


def hours_with_less(old: SampleCounts, new: SampleCounts) -> set[int]:
    """Returns the hours in which some series has clearly fewer samples in `new` than in `old`."""
    hours: set[int] = set()
    numbers = {name: row for row, name in enumerate(new.series)}
    for day, (rows, counts) in old.renumbered(numbers).items():
        remaining = new.days.get(day, _NO_DAY).of(rows)
        if (fewer := remaining < counts).any():
            clearly = (remaining == 0) | _differ_much(counts, remaining)
            hours.update(_hours_of(day, fewer & clearly))
    return hours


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


def _even_hours(counts: SampleCounts, day: int, span: Span) -> Mask:
    """Marks the hours of a day that have about as many samples as their neighbours in `span`."""
    rows, table = counts.days[day]
    before, after = (counts.days.get(day + step, _NO_DAY).of(rows) for step in (-1, 1))
    hours = np.hstack([before[:, -1:], table, after[:, :1]])
    earlier, later = hours[:, :-1], hours[:, 1:]
    alike = (earlier > 0) & (later > 0) & ~_differ_much(earlier, later)
    alike |= np.isin((day * HOURS_PER_DAY + np.arange(HOURS_PER_DAY + 1)) * HOUR, span)
    return np.asarray((table > 0) & alike[:, :-1] & alike[:, 1:])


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
        step = -(-span.length // HOUR // _PERIODS) * HOUR
        self._edges = [*range(span.start, span.end, step), span.end]
        self._totals = np.zeros((len(self._rows), len(self._edges) - 1), np.int64)
        even_hours = np.zeros_like(self._totals)
        for day, (rows, table) in counts.days.items():
            even = _even_hours(counts, day, span)
            for period, edges in enumerate(pairwise(self._edges)):
                if own := _columns(day, Span(*edges)):
                    columns = slice(own.start, own.stop)
                    self._totals[rows, period] += table[:, columns].sum(axis=1, dtype=np.int64)
                    even_hours[rows, period] += even[:, columns].sum(axis=1)
        self._uneven = even_hours < np.diff(self._edges) // HOUR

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
