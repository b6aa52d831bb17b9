"""Defines the Profile: a summary of one workload container's usage that can be cut and joined.

Cuts fall on whole hours, and joined Profiles must not share an hour. Within those rules a Profile
is the same however its history was split for reading, which is what makes the cache exact.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from trimtab.base.series import Array, Floats
from trimtab.base.times import HOUR, MINUTE, Span

SLOT = 5 * MINUTE  # the step in which CPU totals and memory peaks are kept
SLOTS_PER_HOUR = HOUR // SLOT

# A bucket is the top of a float32: its exponent and six bits of mantissa. So its middle is within
# 0.8% of what it holds. The offset makes buckets linear, 0.06 millicores wide, near zero.
BUCKET_OFFSET = np.float32(2**-8)
DROPPED_BITS = 17
FIRST_BUCKET = int(BUCKET_OFFSET.view(np.int32)) >> DROPPED_BITS
BUCKET_BITS = 11
BUCKETS = 2**BUCKET_BITS

_EDGES = ((np.arange(BUCKETS + 1, dtype=np.int32) + FIRST_BUCKET) << DROPPED_BITS).view(np.float32)
BUCKET_CORES: Floats = (_EDGES[:-1].astype(np.float64) + _EDGES[1:]) / 2 - float(BUCKET_OFFSET)


def bucket_of(cores: Floats) -> NDArray[np.int32]:
    """Returns the histogram bucket of each CPU rate."""
    shifted = cores.astype(np.float32)
    shifted += BUCKET_OFFSET
    buckets = shifted.view(np.int32)
    buckets >>= DROPPED_BITS
    buckets -= FIRST_BUCKET
    np.minimum(buckets, BUCKETS - 1, out=buckets)
    return buckets


class Histograms(NamedTuple):
    """A sparse histogram of CPU rates for each hour that has any."""

    hours: Array  # since 1970, ascending
    peaks: Array  # each hour's exact maximum
    sizes: Array  # how many of the entries below belong to each hour
    buckets: Array
    counts: Array

    def cut(self, span: Span) -> "Histograms":
        rows = _rows_in(self.hours, span, HOUR)
        sizes = self.sizes[rows]
        first = int(self.sizes[: rows.start].sum()) if rows.start else 0
        entries = slice(first, first + int(sizes.sum()))
        hours, peaks = self.hours[rows], self.peaks[rows]
        return Histograms(hours, peaks, sizes, self.buckets[entries], self.counts[entries])

    def totals(self, hour_weights: Floats | None = None) -> Floats:
        """Sums each bucket over all hours. `hour_weights` scales each hour's counts first."""
        weights = self.counts
        if hour_weights is not None:
            weights = np.repeat(hour_weights, self.sizes) * weights
        return np.asarray(np.bincount(self.buckets, weights, BUCKETS), np.float64)


class SlotTotals(NamedTuple):
    """The CPU use of all of a workload's pods together, for each five-minute slot that has any."""

    slots: Array  # since 1970, ascending
    cores: Array  # the sum of the pods' means
    pods: Array  # how many pods had samples
    observed: Array  # milliseconds that a pod's samples cover, on average
    top: Array  # the highest mean of any one pod, without start-up; NaN where that leaves none


MIN_THROTTLED = 36  # periods in an hour: at the usual 100 ms, a thousandth of it


class Throttling(NamedTuple):
    """The CFS periods of each hour's most throttled pod, start-up included.

    An hour is left out if nothing is known, or no pod had MIN_THROTTLED throttled periods.
    """

    hours: Array  # since 1970, ascending
    periods: Array  # in which the container ran
    throttled: Array  # in which it reached its limit


class Peaks(NamedTuple):
    """The highest working set of any pod, for each five-minute slot that has a sample."""

    slots: Array
    values: Array


_Slotted = TypeVar("_Slotted", SlotTotals, Peaks, Throttling)
_Columns = TypeVar("_Columns", SlotTotals, Peaks, Histograms, Throttling)

_NONE = np.zeros(0, np.uint8)
_NO_TIMES = np.zeros(0, np.int32)
_NO_AMOUNTS = np.zeros(0, np.float32)
NO_HISTOGRAMS = Histograms(_NO_TIMES, _NO_AMOUNTS, _NONE, _NONE, _NONE)
NO_SLOT_TOTALS = SlotTotals(_NO_TIMES, _NO_AMOUNTS, _NONE, _NO_AMOUNTS, _NO_AMOUNTS)
NO_THROTTLING = Throttling(_NO_TIMES, _NO_TIMES, _NO_TIMES)
NO_PEAKS = Peaks(_NO_TIMES, _NO_AMOUNTS)


def cut_slots(columns: _Slotted, span: Span, step: int = SLOT) -> _Slotted:
    """Returns a table's rows in `span`. Its first column has their times, in units of `step`."""
    rows = _rows_in(columns[0], span, step)
    if rows.stop - rows.start == len(columns[0]):
        return columns
    return type(columns)(*[column[rows] for column in columns])


def _rows_in(times: Array, span: Span, step: int) -> slice:
    """Finds a span in ascending times. NumPy's search would first convert all of them to int64."""
    first, stop = span.start // step, span.end // step
    if not len(times):
        return slice(0, 0)
    return slice(
        0 if first <= times.item(0) else bisect_left(times, first, key=int),
        len(times) if stop > times.item(-1) else bisect_left(times, stop, key=int),
    )


def _joined(parts: Sequence[_Columns]) -> _Columns:
    filled = [part for part in parts if len(part[0])] or parts[:1]
    if len(filled) == 1:
        return filled[0]
    return type(filled[0])(*[np.concatenate(column) for column in zip(*filled, strict=True)])


class RuntimeUsage(NamedTuple):
    """What a container's runtime, such as a JVM, reports about its heap over the whole window.

    Amounts are the bytes of one pod, and never a sum over pods. None means unknown.
    """

    runtime: str  # its name in the table of `k8s/runtimes`
    # The most live data that any pod had after a collection, as pairs of an hour since 1970 and
    # bytes, oldest first. Hours without a reading are left out.
    live: tuple[tuple[int, float], ...] | None = None
    live_metric: str = ""  # the metric that gives the live data, or that would give it
    # Why `live` is None: the store lacks that metric, it reads 0, the store refused the query, or
    # its labels do not say which of the pod's containers it describes.
    why_unknown: Literal["missing", "zero", "refused", "ambiguous"] | None = None
    ceiling: float | None = None  # the most that the heap may grow to, in the newest pod
    peak_used: float | None = None  # of the heap, garbage included
    peak_committed: float | None = None  # of the heap
    outside_heap: float | None = None  # the peak of what the runtime counts outside the heap
    gc_share: float | None = None  # of the time, paused to collect, in any pod's worst hour
    live_is_upper_bound: bool = False  # `live` may include garbage, as no metric tells them apart

    @property
    def peak_live(self) -> float | None:
        return max(amount for _, amount in self.live) if self.live else None


class MemoryDetail(NamedTuple):
    """The facts about a container's memory that its working set does not show."""

    # The highest use in the window without page cache. It equals the working set's peak if there
    # is little cache, and is None if that is not known.
    peak_without_cache: float | None = None
    # What its pod holds beyond its containers, such as files that an init container left in a
    # memory-backed volume. None if the pod's own cgroup was not seen.
    held_by_pod: float | None = None
    runtime: RuntimeUsage | None = None  # None if the store has no runtime's metrics of it


class Profile(NamedTuple):
    """The usage of one container over all of a workload's pods, past and present."""

    pooled: Histograms = NO_HISTOGRAMS  # every pod's rates
    busiest: Histograms = NO_HISTOGRAMS  # the rates of each hour's busiest pod, without start-up
    load: SlotTotals = NO_SLOT_TOTALS
    memory: Mapping[str, Peaks] = {}  # by revision, which is the pod's ReplicaSet
    duplicated: Array = _NO_TIMES  # hours in which a duplicate scrape was left out
    # The rates of intervals that begin within STARTUP of a container's start. Unlike `pooled`, it
    # also has the interval from the start itself to the first sample.
    startup: Histograms = NO_HISTOGRAMS
    throttling: Throttling = NO_THROTTLING

    @staticmethod
    def join(parts: "Sequence[Profile]") -> "Profile":
        """Joins Profiles that share no hour, given oldest first."""
        if len(parts) == 1:
            return parts[0]
        revisions = dict.fromkeys(revision for part in parts for revision in part.memory)
        return Profile(
            _joined([part.pooled for part in parts]),
            _joined([part.busiest for part in parts]),
            _joined([part.load for part in parts]),
            {
                revision: _joined([part.memory.get(revision, NO_PEAKS) for part in parts])
                for revision in revisions
            },
            np.concatenate([part.duplicated for part in parts]),
            _joined([part.startup for part in parts]),
            _joined([part.throttling for part in parts]),
        )

    def cut(self, span: Span) -> "Profile":
        memory = {revision: cut_slots(peaks, span) for revision, peaks in self.memory.items()}
        hours = self.duplicated
        return Profile(
            self.pooled.cut(span),
            self.busiest.cut(span),
            cut_slots(self.load, span),
            {revision: peaks for revision, peaks in memory.items() if len(peaks.slots)},
            hours[(hours >= span.start // HOUR) & (hours < span.end // HOUR)]
            if len(hours)
            else hours,
            self.startup.cut(span),
            cut_slots(self.throttling, span, HOUR),
        )

    def memory_peaks(self) -> Peaks:
        """Returns the highest memory peak of any revision in each slot."""
        if len(self.memory) <= 1:
            return next(iter(self.memory.values()), NO_PEAKS)
        parts = self.memory.values()
        first, last = min(p.slots.item(0) for p in parts), max(p.slots.item(-1) for p in parts)
        highest = np.full(last - first + 1, -1.0)
        for slots, values in parts:
            start, stop = slots.item(0) - first, slots.item(-1) - first + 1
            at = slice(start, stop) if stop - start == len(slots) else slots - first
            highest[at] = np.maximum(highest[at], values)
        every = np.arange(first, last + 1, dtype=np.int32)
        if highest.item(highest.argmin()) >= 0:
            return Peaks(every, highest)
        return Peaks(every[highest >= 0], highest[highest >= 0])

    @property
    def empty(self) -> bool:
        return not (len(self.load.slots) or self.memory or len(self.startup.hours))
