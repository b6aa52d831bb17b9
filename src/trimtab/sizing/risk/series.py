"""From a Profile to the one value every five minutes that a request must cover."""

from typing import NamedTuple

import numpy as np

from trimtab.base.compiling import compiled
from trimtab.base.series import Array, Floats, Ints
from trimtab.sizing.observations import AT_LIMIT
from trimtab.usage.profile import (
    BUCKET_CORES,
    BUCKETS,
    SLOTS_PER_HOUR,
    Histograms,
    Profile,
    Throttling,
)

_MOSTLY_STARTING = 0.2  # of its samples; such a container restarts too often to set them apart
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_HIDDEN_BY_LIMIT = 1.25


class Series(NamedTuple):
    slots: Ints
    values: Floats

    def between(self, start: int, stop: int) -> Floats:
        first, end = self.slots.searchsorted(np.array([start, stop], self.slots.dtype)).tolist()
        return self.values[first:end]


def sized_histograms(profile: Profile, *, batch: bool) -> Histograms:
    """The busiest pod's steady running. For a job, start-up is part of the work."""
    starts = int(profile.startup.counts.sum())
    starting = _has_under(profile.pooled, starts / _MOSTLY_STARTING)
    return profile.pooled if batch or starting else profile.busiest


def _has_under(histograms: Histograms, samples: float) -> bool:
    """Each entry counts at least one, so there is seldom a need to add them up."""
    return bool(len(histograms.counts) < samples and histograms.counts.sum() < samples)


def cpu_means(profile: Profile, histograms: Histograms) -> Series:
    """The exact five-minute means of the use that `sized_histograms` chose."""
    load = profile.load
    slots, means = load.slots, load.top
    if histograms is not profile.busiest:
        means = np.fmax(means, load.cores / load.pods)
    if np.count_nonzero(unknown := np.isnan(means)):
        slots, means = slots[~unknown], means[~unknown]
    return Series(slots, means)


def cpu_series(profile: Profile, *, batch: bool) -> Series | None:
    histograms = sized_histograms(profile, batch=batch)
    slots, means = cpu_means(profile, histograms)
    if not len(slots):
        return None
    slots, means = slots.astype(np.int64), means.astype(np.float64)
    if _has_under(histograms, len(slots) + 1):
        return Series(slots, means)
    # Copies, each of one type, so that the loop is compiled only once.
    kinds = (np.int64, np.float64, np.int64, np.uint16, np.uint32)
    columns = (column.astype(kind) for column, kind in zip(histograms, kinds, strict=True))
    return Series(slots, _samples(slots, means, *columns))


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
    """A real sample for each slot, since means would hide short bursts.

    An hour's slots take evenly spaced ranks of its samples, in the order of their means. The ranks
    start elsewhere each hour, so that over many hours every rank is taken equally often.
    """
    values, ranked, own = means.copy(), np.empty(SLOTS_PER_HOUR), np.empty(SLOTS_PER_HOUR)
    first = end = 0
    for row, hour in enumerate(hours):
        start, end = end, end + sizes[row]
        entries = counts[start:end]
        total = 0
        for entry in range(len(entries)):
            total += entries[entry]
        while first < len(slots) and slots[first] < hour * SLOTS_PER_HOUR:
            first += 1
        filled = 0
        for at in range(SLOTS_PER_HOUR):
            inside = first + at < len(slots) and slots[first + at] < (hour + 1) * SLOTS_PER_HOUR
            own[at] = means[first + at] if inside else np.inf
            filled += inside
        offset, entry, below = hour * _GOLDEN_RATIO - int(hour * _GOLDEN_RATIO), 0, 0
        for rank in range(filled if total else 0):
            wanted = int(min((rank + offset) * total / filled, total - 1))
            while below <= wanted:
                below += entries[entry]
                entry += 1
            ranked[rank] = min(BUCKET_CORES[buckets[start + entry - 1] % BUCKETS], peaks[row])
        for at in range(filled if total else 0):
            rank, mean = 0, own[at]
            for other in range(SLOTS_PER_HOUR):  # a fixed count, which is much the fastest
                rank += (own[other] < mean) | ((own[other] == mean) & (other < at))
            values[first + at] = ranked[rank]
    return values


def unthrottled(series: Series, profile: Profile, limit: float | None) -> Series:
    """Use that a limit held back is only a lower bound on need."""
    slots, values = series
    if not len(profile.throttling.hours) and not (limit and values.max() >= AT_LIMIT * limit):
        return series
    factors = need_over_use(profile.throttling, slots // SLOTS_PER_HOUR)
    if limit:
        at_limit = (values >= AT_LIMIT * limit) & (values <= limit / AT_LIMIT)
        factors[at_limit] = np.maximum(factors[at_limit], _HIDDEN_BY_LIMIT)
    return Series(slots, values * factors)


def need_over_use(throttling: Throttling, hours: Ints) -> Floats:
    """For each of `hours`: a throttled period is taken to have wanted as much again."""
    if not len(throttling.hours):
        return np.ones(len(hours))
    shares = np.minimum(throttling.throttled / np.maximum(throttling.periods, 1), 1)
    at = np.minimum(throttling.hours.searchsorted(hours), len(shares) - 1)
    return np.asarray(1 + shares[at] * (throttling.hours[at] == hours), np.float64)
