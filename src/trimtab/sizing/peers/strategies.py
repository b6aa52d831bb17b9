"""Computes crane's, VPA's and KRR's estimates: exactly from raw samples, or roughly in PEERS.

Backtests use PEERS, which apply each tool's defaults to a Profile. That has no raw samples, so CPU
comes from hourly histograms and memory from the five-minute peaks of the largest pod. Each takes
all of a backtest's decision times at once, and uses only the samples before a time for that time.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from trimtab.base.resources import Amounts, Resource
from trimtab.base.series import Floats, Ints
from trimtab.base.times import DAY, HOUR, MINUTE
from trimtab.sizing.estimates import SampleEstimator, Subject
from trimtab.sizing.model import ComparedStrategy
from trimtab.sizing.peers import krr, vpa
from trimtab.sizing.peers.crane import CraneEstimator
from trimtab.sizing.peers.crane_settings import CraneSettings, ResourceSettings
from trimtab.sizing.peers.histogram import Buckets
from trimtab.sizing.peers.krr import KrrEstimator
from trimtab.sizing.peers.vpa import VpaEstimator
from trimtab.sizing.settings import Settings
from trimtab.usage.profile import BUCKET_CORES, SLOT, Histograms, Peaks, Profile

# A rule takes decision times, which are whole hours in order, and gives the amounts at each. Within
# this module, NaN stands for the amount at a time before which there are no samples.
_Rule = Callable[[Subject, Profile, Ints], list[Amounts]]


def _quantiles(ascending: Floats, weights: Floats, share: float) -> Floats:
    """Returns a quantile for each row of weights. The rows may all share one row of values."""
    below = weights.cumsum(axis=1)
    reached = (below >= share * below[:, -1:]).argmax(axis=1)
    found = np.broadcast_to(ascending, weights.shape)[np.arange(len(weights)), reached]
    return np.where(below[:, -1] > 0, found, np.nan)


def _cpu_counts(
    histograms: Histograms, ends: Ints, weights: Floats | None = None
) -> tuple[Floats, Floats]:
    """Returns the CPU rates that occur, and a row of their counts for each run of hours.

    `ends` has the index of the hour after each run, and `weights` scales each hour's counts.
    """
    rows = ends.searchsorted(np.arange(len(histograms.hours)), "right")
    last = int(histograms.buckets.max(initial=0))
    first = int(histograms.buckets.min()) if last else 0
    width = last - first + 1
    cells = (rows * width - first).repeat(histograms.sizes) + histograms.buckets
    counts = histograms.counts
    if weights is not None:
        counts = weights.repeat(histograms.sizes) * counts
    sums = np.bincount(cells, counts, (len(ends) + 1) * width).astype(np.float64, copy=False)
    return BUCKET_CORES[first : last + 1], sums.reshape(-1, width)[:-1]


def _cpu_counts_before(histograms: Histograms, hours: Ints) -> tuple[Floats, Floats]:
    """Returns the CPU rates that occur, and a row of their counts in all time before each hour."""
    cores, counts = _cpu_counts(histograms, histograms.hours.searchsorted(hours))
    return cores, counts.cumsum(axis=0)


def _bucket_ends(buckets: Buckets, values: Floats) -> Floats:
    indexes = np.minimum(buckets.find(np.nan_to_num(values)) + 1, buckets.count - 1)
    return np.where(np.isnan(values), np.nan, [buckets.start(each) for each in indexes.tolist()])


def _amounts(cpu: Floats, memory: Floats) -> list[Amounts]:
    known = ([None if math.isnan(each) else each for each in row.tolist()] for row in (cpu, memory))
    return list(map(Amounts, *known))


def _krr(_: Subject, profile: Profile, times: Ints) -> list[Amounts]:
    cpu = _quantiles(*_cpu_counts_before(profile.busiest, times // HOUR), krr.QUANTILE)
    if np.isnan(cpu).any():
        pooled = _quantiles(*_cpu_counts_before(profile.pooled, times // HOUR), krr.QUANTILE)
        cpu = np.where(np.isnan(cpu), pooled, cpu)
    slots, values = profile.memory_peaks()
    peaks = np.append(np.nan, np.maximum.accumulate(values))[slots.searchsorted(times // SLOT)]
    memory = peaks * krr.MEMORY_FACTOR
    return _amounts(
        np.maximum(cpu, krr.MINIMUMS["cpu"]), np.maximum(memory, krr.MINIMUMS["memory"])
    )


def _vpa(subject: Subject, profile: Profile, times: Ints) -> list[Amounts]:
    def targets(resource: Resource, percentiles: Floats) -> Floats:
        edges = _bucket_ends(vpa.BUCKETS[resource], percentiles)
        return np.maximum(edges * (1 + vpa.MARGIN), vpa.minimum(subject, resource))

    memory = _vpa_memory(subject, profile.memory_peaks(), times)
    return _amounts(targets("cpu", _vpa_cpu(profile.pooled, times)), targets("memory", memory))


def _vpa_cpu(pooled: Histograms, times: Ints) -> Floats:
    """Weights each hour by its age at the next decision, and then ages those sums in turn."""
    ends = pooled.hours.searchsorted(times // HOUR)
    next_time = times.take(ends.searchsorted(np.arange(len(pooled.hours)), "right"), mode="clip")
    ages = np.maximum(next_time - pooled.hours * float(HOUR), 0)
    cores, weights = _cpu_counts(pooled, ends, np.exp2(-ages / vpa.HALF_LIFE))
    decays = np.exp2(-np.diff(times) / vpa.HALF_LIFE)
    for (earlier, later), decay in zip(pairwise(weights), decays, strict=True):
        later += earlier * decay
    return _quantiles(cores, weights, vpa.TARGET)


def _vpa_memory(subject: Subject, peaks: Peaks, times: Ints) -> Floats:
    """Takes a quantile of the daily peaks, with days counted back from each decision."""
    slots, values = peaks
    if not len(slots):
        return np.full(len(times), np.nan)
    days = max(-(-(times.item(-1) - slots.item(0) * SLOT) // DAY), 1)
    offsets = np.arange(-days, 1)
    edges = slots.searchsorted((times[:, None] + offsets * DAY) // SLOT)
    # The last column runs from one decision's edges to the next one's, so it is dropped.
    daily = np.maximum.reduceat(np.append(values, values[-1]), edges.ravel())
    daily, sampled = daily.reshape(edges.shape)[:, :-1], np.diff(edges) > 0
    for each in subject.oom_kills:
        for row, column in enumerate(((each.time - times) // DAY + days).tolist()):
            if 0 <= column < days:
                peak = daily[row, column]
                daily[row, column] = max(peak, vpa.after_oom_kill(max(each.request or 0, peak)))
    weights = np.exp2(offsets[:-1] * (DAY / vpa.HALF_LIFE)) * sampled
    order = daily.argsort(kind="stable")
    ascending, weights = (np.take_along_axis(each, order, 1) for each in (daily, weights))
    return _quantiles(ascending, weights, vpa.TARGET)


def _crane(_: Subject, profile: Profile, times: Ints) -> list[Amounts]:
    def amounts(percentiles: Floats, settings: ResourceSettings) -> Floats:
        return _bucket_ends(settings.buckets, percentiles) * (1 + settings.margin)

    cpu, memory = _CRANE.cpu, _CRANE.memory
    cores, counts = _cpu_counts_before(profile.pooled, times // HOUR)
    # An hour counts if its middle is within crane's history.
    counts -= _cpu_counts_before(profile.pooled, -((cpu.history + 30 * MINUTE - times) // HOUR))[1]
    return _amounts(
        amounts(_quantiles(cores, counts * _crane_weights(cores), cpu.percentile), cpu),
        amounts(np.fromiter(_crane_memory(profile.memory_peaks(), times), np.float64), memory),
    )


def _crane_weights(values: Floats) -> Floats:
    return np.maximum(values, 1e-5)


def _crane_memory(peaks: Peaks, times: Ints) -> Iterator[float]:
    settings = _CRANE.memory
    edges = peaks.slots.searchsorted([(times - settings.history) // SLOT, times // SLOT])
    for first, stop in edges.T.tolist():
        if first == stop:
            yield np.nan
            continue
        ascending = np.sort(peaks.values[first:stop])
        below = _crane_weights(ascending).cumsum(dtype=np.float64)
        yield ascending.item(below.searchsorted(settings.percentile * below.item(-1)))


_CRANE = CraneSettings.parse({})
PEERS: dict[ComparedStrategy, _Rule] = {
    "vpa": _vpa,
    "krr": _krr,
    "crane": _crane,
}


def sample_estimator(subject: Subject, settings: Settings) -> SampleEstimator:
    """Returns the estimator that gives the chosen tool's exact figure from raw samples."""
    if settings.crane:
        return CraneEstimator(subject, settings.crane.settings_for(subject.workload))
    return VpaEstimator(subject) if settings.strategy == "vpa" else KrrEstimator(subject)
