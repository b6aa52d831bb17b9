"""Works out when a file's series have samples: the span, the usual step, and the replicas.

These depend on every row, so the times of all rows are kept even if few workloads are selected.
Each row is one integer, its key, which sorts by series and then by time.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from trimtab.base.series import Floats, Ints, Mask
from trimtab.base.times import DAY, MINUTE, Span
from trimtab.usage.sources.files.cells import FileSeries

SHORT_LIVED = ("CronJob", "Job", "Pod", "ReplicaSet")  # an early end is normal for these kinds

# From the lowest bit, a key has two flags for the usage that its row has, the time and the series.
_CPU, _MEMORY, _USAGE = 1, 2, 3
_FLAG_BITS = 2
_TIME_BITS = 42  # enough for milliseconds until 2109
_SERIES_SHIFT = _FLAG_BITS + _TIME_BITS
_BLOCK = 2**16  # keys are worked on in blocks, to keep temporary arrays small

_DEFAULT_STEP = MINUTE
_GONE_STEPS = 3
_GONE_AT_LEAST = 5 * MINUTE
_EXPORTS_APART = DAY  # a file may join exports that end this far apart


def make_keys(series: Ints, times: Ints, cpu: Floats, memory: Floats) -> Ints:
    flags = _CPU * ~np.isnan(cpu) + _MEMORY * ~np.isnan(memory)
    return np.asarray(series << _SERIES_SHIFT | times << _FLAG_BITS | flags)


def series_of(keys: Ints) -> Ints:
    return keys >> _SERIES_SHIFT


def times_of(keys: Ints) -> Ints:
    times = keys >> _FLAG_BITS
    times &= 2**_TIME_BITS - 1
    return times


def without_flags(keys: Ints) -> Ints:
    """Clears the flags in place, so that the keys of one series and time are equal."""
    keys &= ~_USAGE
    return keys


def bounds_of(keys: Ints, count: int) -> Ints:
    """Returns where each of `count` series starts in sorted keys, and where the last one ends."""
    return np.searchsorted(keys, np.arange(count + 1) << _SERIES_SHIFT)


def renumber(keys: Ints, numbers: Ints) -> None:
    """Replaces each key's series with its entry in `numbers`, in place."""
    for block in _blocks(keys):
        series = series_of(block)
        block += (numbers[series] - series) << _SERIES_SHIFT


def distinct_times(keys: Ints) -> Ints:
    return _distinct(np.sort(np.concatenate([np.unique(times_of(b)) for b in _blocks(keys)])))


def usual_interval(intervals: Ints, otherwise: int) -> int:
    """Returns the usual interval: the lower median, which ignores gaps, or else `otherwise`."""
    middle = (len(intervals) - 1) // 2
    return int(np.partition(intervals, middle)[middle]) if len(intervals) else otherwise


def _blocks(keys: Ints) -> Iterator[Ints]:
    return (keys[start : start + _BLOCK] for start in range(0, len(keys), _BLOCK))


def _distinct(ordered: Ints) -> Ints:
    repeats = np.flatnonzero(ordered[1:] == ordered[:-1])
    return np.delete(ordered, repeats) if len(repeats) else ordered


def _last_regular(times: Ints, step: int) -> int:
    """Returns a pod's last sample time, or the one before if the last stands alone after a gap."""
    is_alone = len(times) > 2 and times[-1] - times[-2] > _GONE_STEPS * step
    return int(times[-2] if is_alone else times[-1])


class Timeline:
    """The times of all samples in a file. Its methods are given series by index."""

    def __init__(self, series: Sequence[FileSeries], keys: Ints) -> None:
        """Takes the keys of all rows, and sorts them in place."""
        keys.sort()
        self._series, self.keys = series, keys
        self._bounds = bounds_of(keys, len(series))
        firsts, lasts = np.full(len(series), 2**_TIME_BITS), np.zeros(len(series), np.int64)
        flags = 0
        for block in _blocks(keys):
            flags |= int(np.bitwise_or.reduce(block))
            used = block[block & _USAGE != 0]
            np.minimum.at(firsts, series_of(used), times_of(used))
            np.maximum.at(lasts, series_of(used), times_of(used))
        self._firsts: list[int] = firsts.tolist()
        self._lasts: list[int] = lasts.tolist()  # 0 for a series without usage
        self.has_usage = bool(flags & _USAGE)
        self.span = Span(min(self._firsts), max(self._lasts) + 1)
        self.step = self._usual_step(_CPU if flags & _CPU else _MEMORY)
        self._ends: dict[str, int] = {}  # each namespace's last sample
        for each, last in zip(series, self._lasts, strict=True):
            self._ends[each.namespace] = max(last, self._ends.get(each.namespace, 0))

    def has_repeats(self, among: Mask, *, in_any_column: bool) -> bool:
        """Whether one of these series has two CPU or memory samples, or two rows, at one time."""
        return any(
            among[series[intervals == 0]].any()
            for flag in ((0,) if in_any_column else (_CPU, _MEMORY))
            for series, intervals in self._intervals(flag)
        )

    def replicas(self, indices: list[int]) -> int | None:
        """Counts the pods in a workload's last round of samples. None means that none is named."""
        reports = self._reports(indices)
        if not reports or not reports[0][0]:
            return None
        step = usual_interval(np.concatenate([np.diff(times) for _, times in reports]), self.step)
        if self._ends_early(indices, step):
            return 0
        last = max(_last_regular(times, step) for _, times in reports)
        return len({pod for pod, times in reports if last - times[-1] < step})

    def has_ended(self, indices: list[int]) -> bool:
        """Whether a workload has no replicas left. Most are ruled out without finding the step."""
        return self._ends_early(indices, step=0) and self.replicas(indices) == 0

    def _ends_early(self, indices: list[int], step: int) -> bool:
        """Whether a workload's samples stop because it did, and not because its export did."""
        series = self._series[indices[0]]
        first, last = min(self._firsts[i] for i in indices), max(self._lasts[i] for i in indices)
        allowed = max(_GONE_STEPS * step, _GONE_AT_LEAST)
        if self.span.end - last > max(allowed, _EXPORTS_APART):
            return True
        if series.workload.kind not in SHORT_LIVED:
            allowed = max(allowed, last - first)
        return self._ends[series.namespace] - last > allowed

    def _reports(self, indices: list[int]) -> list[tuple[str, Ints]]:
        """Lists each series' pod with the times of its CPU samples, and of its memory samples."""
        return [
            (self._series[at].pod, times)
            for at in indices
            for keys in [self.keys[self._bounds[at] : self._bounds[at + 1]]]
            for flag in (_CPU, _MEMORY)
            if len(times := _distinct(times_of(keys[keys & flag != 0])))
        ]

    def _intervals(self, flags: int) -> Iterator[tuple[Ints, Ints]]:
        """Yields, in blocks, the series and length of each interval between rows with `flags`."""
        keys = self.keys[:0]
        for block in _blocks(self.keys):
            keys = np.concatenate([keys[-1:], block[block & flags == flags]])
            series = series_of(keys)
            within = series[1:] == series[:-1]
            yield series[1:][within], np.diff(times_of(keys))[within]

    def _usual_step(self, flag: int) -> int:
        """Returns the lower median of the intervals in all series, from a count of each length."""
        parts = [np.unique(each[each > 0], return_counts=True) for _, each in self._intervals(flag)]
        lengths, counts = map(np.concatenate, zip(*parts, strict=True))
        if not len(lengths):
            return _DEFAULT_STEP
        order = lengths.argsort()
        middle = (counts.sum() - 1) // 2
        return int(lengths[order[counts[order].cumsum().searchsorted(middle, "right")]])
