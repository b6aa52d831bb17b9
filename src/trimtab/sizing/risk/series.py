"""Reduces a Profile to the series that a request must cover: one value every five minutes."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trimtab.base.compiling import compiled
from trimtab.base.resources import Resource
from trimtab.base.series import Floats, Ints
from trimtab.sizing.evidence import AT_LIMIT
from trimtab.sizing.risk.history import HOUR, Table
from trimtab.usage.profile import BUCKET_CORES, BUCKETS, Histograms, Peaks, Profile, Throttling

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


class ResourceSeries(NamedTuple):
    """What the estimator reads of one resource."""

    resource: Resource
    used: SlotSeries
    means: SlotSeries  # from which to take the mean usage


class SeriesReader:
    """Makes the series of a Profile, or of its first hours, and does the slow steps only once.

    An hour's values depend on that hour alone. So the series of the first hours are the beginning
    of the whole Profile's, and show nothing of later usage.
    """

    def __init__(self, profile: Profile, *, batch: bool) -> None:
        self._profile, self._batch = profile, batch
        self._cpu: dict[bool, SlotSeries] = {}  # by whether it is the busiest pod's
        self._peaks: Peaks | None = None

    def series(self, part: Profile) -> list[ResourceSeries]:
        """Returns the series of each resource that has samples in `part` of the Profile."""
        memory = SlotSeries(*self.memory_peaks(part))
        found = self.cpu(part), ResourceSeries("memory", memory, memory) if part.memory else None
        return [each for each in found if each]

    def cpu(self, part: Profile) -> ResourceSeries | None:
        """Returns one CPU sample for each five minutes, or None if there are no samples."""
        histograms = sized_histograms(part, batch=self._batch)
        busiest = histograms is part.busiest
        means = _cpu_means(part, busiest=busiest)
        if not (count := len(means.slots)):
            return None
        if _has_fewer_samples(histograms, count + 1):
            used = SlotSeries(means.slots.astype(np.int64), means.values.astype(np.float64))
            return ResourceSeries("cpu", used, means)
        if busiest not in self._cpu:
            self._cpu[busiest] = _cpu_samples(self._profile, busiest=busiest)
        slots, values = self._cpu[busiest]
        return ResourceSeries("cpu", SlotSeries(slots[:count], values[:count]), means)

    def memory_peaks(self, part: Profile) -> Peaks:
        if len(part.memory) <= 1:  # there are no revisions to merge
            return part.memory_peaks()
        slots, values = self._peaks = self._peaks or self._profile.memory_peaks()
        count = slots.searchsorted(max([each.slots[-1] for each in part.memory.values()]), "right")
        return Peaks(slots[:count], values[:count])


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


def _cpu_means(profile: Profile, *, busiest: bool) -> SlotSeries:
    """Returns the five-minute CPU means of the busiest pod, or else those with start-up."""
    load = profile.load
    slots, means = load.slots, load.top
    if not busiest:
        means = np.fmax(means, load.cores / load.pods)
    if np.count_nonzero(unknown := np.isnan(means)):
        slots, means = slots[~unknown], means[~unknown]
    return SlotSeries(slots, means)


def cpu_series(profile: Profile, *, batch: bool) -> SlotSeries | None:
    """Returns one CPU sample for each five minutes, or None if there are no samples."""
    found = SeriesReader(profile, batch=batch).cpu(profile)
    return found.used if found else None


def _cpu_samples(profile: Profile, *, busiest: bool) -> SlotSeries:
    """Picks a real sample for each slot from its hour's histogram, as means would hide bursts.

    An hour's slots take evenly spaced ranks of its samples, in the order of their means. The ranks
    start elsewhere each hour, so that over many hours every rank is taken equally often.
    """
    histograms = profile.busiest if busiest else profile.pooled
    slots, means = _cpu_means(profile, busiest=busiest)
    slots, means = slots.astype(np.int64), means.astype(np.float64)
    hours, values = histograms.hours.astype(np.int64), means.copy()
    # The loop gets copies, each of one type, so that it is compiled only once.
    edges = slots.searchsorted([hours * HOUR, (hours + 1) * HOUR])
    _pick_samples(
        np.array([*edges, histograms.sizes], np.int64),
        np.array([hours * _GOLDEN_RATIO % 1, histograms.peaks]),
        np.array([histograms.buckets, histograms.counts], np.uint32),
        means,
        np.empty((2, HOUR)),
        values,
    )
    return SlotSeries(slots, values)


@compiled
def _pick_samples(
    hours: Annotated[Ints, 2],  # each hour's first slot, the slot after its last, and its entries
    offsets_and_peaks: Table,  # of each hour
    entries: Annotated[NDArray[np.uint32], 2],  # their buckets, and their counts
    means: Floats,
    scratch: Table,  # room for one hour's samples in order, and for its slots' means
    values: Floats,
) -> None:
    end = 0
    for hour in range(hours.shape[1]):
        first, stop, entry = hours[0, hour], hours[1, hour], end
        offset, peak = offsets_and_peaks[0, hour], offsets_and_peaks[1, hour]
        end += hours[2, hour]
        total = below = 0
        for at in range(entry, end):
            total += entries[1, at]
        if not total:
            continue
        for rank in range(stop - first):
            wanted = (rank + offset) * total / (stop - first)
            while below <= wanted and below < total:
                below += entries[1, entry]
                entry += 1
            cores = BUCKET_CORES[entries[0, entry - 1] % BUCKETS]
            scratch[0, rank] = cores if cores < peak else peak
        for at in range(HOUR):
            scratch[1, at] = means[first + at] if first + at < stop else np.inf
        for at in range(stop - first):
            rank, mean = 0, scratch[1, at]
            for other in range(HOUR):  # a fixed count, which is much the fastest
                rank += (scratch[1, other] < mean) | ((scratch[1, other] == mean) & (other < at))
            values[first + at] = scratch[0, rank]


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
