"""Computes crane's, VPA's and KRR's estimates: exactly from raw samples, or roughly in PEERS.

Backtests use PEERS, which apply each tool's defaults to a Profile. That has no raw samples, so CPU
comes from hourly histograms and memory from the five-minute peaks of the largest pod.
"""

from collections.abc import Callable

import numpy as np

from trimtab.base.resources import Amounts, Resource
from trimtab.base.series import Floats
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
from trimtab.usage.profile import BUCKET_CORES, SLOT, Profile


def _quantile(values: Floats, weights: Floats, share: float) -> float | None:
    order = values.argsort(kind="stable")
    below = weights[order].cumsum()
    if not len(below) or not below[-1]:
        return None
    return float(values[order[below.searchsorted(share * below[-1])]])


def _bucket_end(buckets: Buckets, value: float) -> float:
    return buckets.start(min(int(buckets.find(np.array([value]))[0]) + 1, buckets.count - 1))


def _krr(_: Subject, profile: Profile) -> Amounts:
    cpu = _quantile(BUCKET_CORES, profile.busiest.totals(), krr.QUANTILE)
    if cpu is None:
        cpu = _quantile(BUCKET_CORES, profile.pooled.totals(), krr.QUANTILE)
    peaks = profile.memory_peaks().values
    raw = Amounts(cpu, float(peaks.max()) * krr.MEMORY_FACTOR if len(peaks) else None)
    return Amounts.of(lambda r: None if (x := raw[r]) is None else max(x, krr.MINIMUMS[r]))


def _vpa(subject: Subject, profile: Profile) -> Amounts:
    now = subject.window.end
    weights = np.exp2((profile.pooled.hours * float(HOUR) - now) / vpa.HALF_LIFE)
    slots, values = profile.memory_peaks()
    days, starts = np.unique((slots * np.int64(SLOT) - now) // DAY, return_index=True)
    peaks = np.maximum.reduceat(values, starts) if len(starts) else values
    for each in subject.oom_kills:
        for day in np.flatnonzero(days == (each.time - now) // DAY):
            peaks[day] = max(peaks[day], vpa.after_oom_kill(max(each.request or 0, peaks[day])))
    raw = Amounts(
        _quantile(BUCKET_CORES, profile.pooled.totals(weights), vpa.TARGET),
        _quantile(peaks, np.exp2(days * (DAY / vpa.HALF_LIFE)), vpa.TARGET),
    )

    def target(resource: Resource, percentile: float) -> float:
        edge = _bucket_end(vpa.BUCKETS[resource], percentile)
        return max(edge * (1 + vpa.MARGIN), vpa.minimum(subject, resource))

    return Amounts.of(lambda r: None if (x := raw[r]) is None else target(r, x))


def _crane(subject: Subject, profile: Profile) -> Amounts:
    def amount(values: Floats, counts: Floats, settings: ResourceSettings) -> float | None:
        found = _quantile(values, counts * np.maximum(values, 1e-5), settings.percentile)
        if found is None:
            return None
        return _bucket_end(settings.buckets, found) * (1 + settings.margin)

    cpu, memory, now = _CRANE.cpu, _CRANE.memory, subject.window.end
    recent = profile.pooled.hours * float(HOUR) + 30 * MINUTE >= now - cpu.history
    slots, values = profile.memory_peaks()
    return Amounts(
        amount(BUCKET_CORES, profile.pooled.totals(recent.astype(float)), cpu),
        amount(values, (slots >= (now - memory.history) // SLOT).astype(float), memory),
    )


_CRANE = CraneSettings.parse({})
PEERS: dict[ComparedStrategy, Callable[[Subject, Profile], Amounts]] = {
    "vpa": _vpa,
    "krr": _krr,
    "crane": _crane,
}


def sample_estimator(subject: Subject, settings: Settings) -> SampleEstimator:
    """Returns the estimator that gives the chosen tool's exact figure from raw samples."""
    if settings.crane:
        return CraneEstimator(subject, settings.crane.settings_for(subject.workload))
    return VpaEstimator(subject) if settings.strategy == "vpa" else KrrEstimator(subject)
