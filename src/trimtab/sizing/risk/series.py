"""Reduces a Profile to the series that a request must cover: one value every five minutes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trimtab.base.compiling import compiled
from trimtab.base.resources import Resource
from trimtab.base.series import Array, Floats, Ints
from trimtab.sizing.evidence import AT_LIMIT
from trimtab.sizing.risk.history import HOUR
from trimtab.usage.profile import BUCKET_CORES, BUCKETS, Histograms, Profile, Throttling

_MAX_STARTUP_SHARE = 0.2  # a container with more start-up samples is sized on them too
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_AT_LIMIT_FACTOR = 1.25  # usage at the CPU limit is raised by at least this factor


class SlotSeries(NamedTuple):
    """Usage in cores or bytes, for each five-minute slot that has any, oldest first."""

    slots: Ints
    values: Floats

    def between(self, start: int, stop: int) -> Floats:
        first, end = self.slots.searchsorted(np.array([start, stop], self.slots.dtype)).tolist()
        return self.values[first:end]


def usage_series(
    profile: Profile, batch: bool
) -> Iterator[tuple[Resource, SlotSeries, SlotSeries]]:
    """Yields each resource with its usage series, and with the series from which to take a mean."""
    if cpu := cpu_series(profile, batch=batch):
        yield "cpu", cpu, cpu_means(profile, sized_histograms(profile, batch=batch))
    if profile.memory:
        memory = SlotSeries(*profile.memory_peaks())
        yield "memory", memory, memory


def sized_histograms(profile: Profile, *, batch: bool) -> Histograms:
    """Chooses the CPU samples to size on: as a rule the busiest pod's, without start-up.

    For a job, or a container that restarts very often, start-up is part of the work. So these are
    sized on all samples of all pods.
    """
    starts = int(profile.startup.counts.sum())
    starting = _has_fewer_samples(profile.pooled, starts / _MAX_STARTUP_SHARE)
    return profile.pooled if batch or starting else profile.busiest


def _has_fewer_samples(histograms: Histograms, samples: float) -> bool:
    """Whether the histograms hold under `samples` samples. Counting entries often saves the sum."""
    return bool(len(histograms.counts) < samples and histograms.counts.sum() < samples)


def cpu_means(profile: Profile, histograms: Histograms) -> SlotSeries:
    """Returns the five-minute CPU means that match `histograms`: as a rule, the busiest pod's."""
    load = profile.load
    slots, means = load.slots, load.top
    if histograms is not profile.busiest:
        means = np.fmax(means, load.cores / load.pods)
    if np.count_nonzero(unknown := np.isnan(means)):
        slots, means = slots[~unknown], means[~unknown]
    return SlotSeries(slots, means)


def cpu_series(profile: Profile, *, batch: bool) -> SlotSeries | None:
    """Returns one CPU sample for each five minutes, or None if there are no samples."""
    histograms = sized_histograms(profile, batch=batch)
    slots, means = cpu_means(profile, histograms)
    if not len(slots):
        return None
    slots, means = slots.astype(np.int64), means.astype(np.float64)
    if _has_fewer_samples(histograms, len(slots) + 1):
        return SlotSeries(slots, means)
    # Copies, each of one type, so that the loop is compiled only once.
    kinds = (np.int64, np.float64, np.int64, np.uint16, np.uint32)
    columns = (column.astype(kind) for column, kind in zip(histograms, kinds, strict=True))
    return SlotSeries(slots, _samples(slots, means, *columns))


@compiled
def _samples(
    slots: Ints,
    means: Floats,
    hours: Ints,
    peaks: Floats,
    sizes: Ints,
    buckets: Array,
    counts: Array,
) -> Floats:
    """Picks a real sample for each slot from its hour's histogram, as means would hide bursts.

    An hour's slots take evenly spaced ranks of its samples, in the order of their means. The ranks
    start elsewhere each hour, so that over many hours every rank is taken equally often.
    """
    values, ranked, slot_means = means.copy(), np.empty(HOUR), np.empty(HOUR)
    first = end = 0
    for row, hour in enumerate(hours):
        start, end = end, end + sizes[row]
        entries = counts[start:end]
        total = 0
        for entry in range(len(entries)):
            total += entries[entry]
        while first < len(slots) and slots[first] < hour * HOUR:
            first += 1
        filled = 0
        for at in range(HOUR):
            inside = first + at < len(slots) and slots[first + at] < (hour + 1) * HOUR
            slot_means[at] = means[first + at] if inside else np.inf
            filled += inside
        offset, entry, below = hour * _GOLDEN_RATIO - int(hour * _GOLDEN_RATIO), 0, 0
        for rank in range(filled if total else 0):
            wanted = int(min((rank + offset) * total / filled, total - 1))
            while below <= wanted:
                below += entries[entry]
                entry += 1
            ranked[rank] = min(BUCKET_CORES[buckets[start + entry - 1] % BUCKETS], peaks[row])
        for at in range(filled if total else 0):
            rank, mean = 0, slot_means[at]
            for other in range(HOUR):  # a fixed count, which is much the fastest
                rank += (slot_means[other] < mean) | ((slot_means[other] == mean) & (other < at))
            values[first + at] = ranked[rank]
    return values


def unthrottled(series: SlotSeries, profile: Profile, limit: float | None) -> SlotSeries:
    """Returns the CPU series with throttled values raised, since they understate demand."""
    slots, values = series
    if not len(profile.throttling.hours) and not (limit and values.max() >= AT_LIMIT * limit):
        return series
    factors = throttling_factors(profile.throttling, slots // HOUR)
    if limit:
        at_limit = (values >= AT_LIMIT * limit) & (values <= limit / AT_LIMIT)
        factors[at_limit] = np.maximum(factors[at_limit], _AT_LIMIT_FACTOR)
    return SlotSeries(slots, values * factors)


def throttling_factors(throttling: Throttling, hours: Ints) -> Floats:
    """Returns each hour's ratio of CPU demand to usage. A throttled CFS period counts double."""
    if not len(throttling.hours):
        return np.ones(len(hours))
    shares = np.minimum(throttling.throttled / np.maximum(throttling.periods, 1), 1)
    at = np.minimum(throttling.hours.searchsorted(hours), len(shares) - 1)
    return np.asarray(1 + shares[at] * (throttling.hours[at] == hours), np.float64)
