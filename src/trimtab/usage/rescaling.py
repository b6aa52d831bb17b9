"""Rescales a Profile's CPU history to what each pod would have used with another number of pods."""

import functools
from collections.abc import Mapping

import numpy as np

from trimtab.base.series import Array, Floats, Mask
from trimtab.usage.profile import (
    BUCKET_BITS,
    BUCKET_CORES,
    BUCKETS,
    SLOT,
    SLOTS_PER_HOUR,
    Histograms,
    Profile,
    SlotTotals,
    Throttling,
    bucket_of,
)

_STARTUP_SPIKE = 1.5  # a start that peaks this far above the running pods does work of its own
_CLEAR_OF_LIMIT = 0.5  # a pod that peaks below this share of its limit is taken not to be throttled


def without_overlap(load: SlotTotals) -> SlotTotals:
    """Scales down CPU totals in slots where a pod and its replacement were both counted in full.

    As many pods as both neighbouring slots have are taken to have run throughout the slot.
    """
    counted = load.pods.astype(float)
    around = np.pad(counted, 1, mode="edge")
    lasting = np.minimum(around[:-2], around[2:])
    pods = np.minimum(counted, np.maximum(lasting, counted * load.observed / SLOT))
    return load._replace(cores=load.cores * pods / counted, pods=pods)


def common_slots(loads: Mapping[str, SlotTotals]) -> tuple[Array, dict[str, Array], Array]:
    """Returns the five-minute slots common to all containers, their cores and the pod count."""
    known = {name: without_overlap(load) for name, load in loads.items()}
    slots = functools.reduce(np.intersect1d, (load.slots for load in known.values()))
    places = {name: load.slots.searchsorted(slots) for name, load in known.items()}
    cores = {name: known[name].cores[at] for name, at in places.items()}
    return slots, cores, np.max([known[name].pods[at] for name, at in places.items()], axis=0)


def with_pods(profile: Profile, slots: Array, pods: Array, limit: float | None) -> Profile:
    """Returns the Profile as if `pods` pods had shared the CPU demand in each of the `slots`.

    Bursts and uneven load keep their proportions. Memory stays as it was measured.
    """
    load = profile.load
    if not (changed := np.isin(load.slots, slots)).any():
        return profile
    counts = np.where(changed, np.interp(load.slots, slots, pods), load.pods).astype(np.int32)
    cores = np.where(changed, without_overlap(load).cores, load.cores)
    old, new = load.cores / load.pods, cores / counts
    top = np.where(changed, np.minimum(load.top * _ratio(new, old), cores), load.top)
    observed = np.where(changed, np.maximum(load.observed, SLOT), load.observed)
    factors = _Factors(load.slots // SLOTS_PER_HOUR, old, new)
    pooled = busiest = factors.applied_to(profile.pooled)
    if profile.busiest is not profile.pooled:
        busiest = factors.applied_to(profile.busiest)
    # A start that only took its share of the load changes with that share. A spike does not.
    starts = profile.startup
    spikes = starts.peaks > _STARTUP_SPIKE * _peaks_at(profile.busiest, starts.hours)
    return profile._replace(
        pooled=pooled,
        busiest=busiest,
        load=SlotTotals(load.slots, cores, counts, observed, top),
        startup=factors.applied_to(starts, kept=spikes),
        throttling=_still_throttled(profile, pooled, limit),
    )


def _ratio(new: Floats, old: Floats) -> Floats:
    return np.divide(new, old, out=np.ones(len(old)), where=old > 0)


def _peaks_at(histograms: Histograms, hours: Array) -> Floats:
    if not len(histograms.hours):
        return np.zeros(len(hours))
    return np.asarray(np.interp(hours, histograms.hours, histograms.peaks))


def _still_throttled(profile: Profile, rescaled: Histograms, limit: float | None) -> Throttling:
    """Leaves out the hours in which pods would have used less, and stayed clear of their limit."""
    hours = profile.throttling.hours
    before, after = _peaks_at(profile.pooled, hours), _peaks_at(rescaled, hours)
    relieved = after < _CLEAR_OF_LIMIT * np.minimum(before, limit or np.inf)
    return Throttling._make(column[~relieved] for column in profile.throttling)


class _Factors:
    """The factors by which each hour's samples change, from its lowest sample to its highest.

    A histogram does not say in which slot a sample fell. So samples and slots are matched by rank.
    """

    def __init__(self, hours: Array, old: Floats, new: Floats) -> None:
        self._hours = hours
        self._by_rank = _ratio(new[np.lexsort((new, hours))], old[np.lexsort((old, hours))])

    def applied_to(self, histograms: Histograms, kept: Mask | None = None) -> Histograms:
        """Returns the rescaled histograms. The hours that `kept` marks stay as they are."""
        hours, peaks, sizes, buckets, counts = histograms
        if not len(hours):
            return histograms
        row = np.repeat(np.arange(len(hours)), sizes)
        totals = np.bincount(row, counts)
        below = counts.cumsum(dtype=np.float64) - counts / 2 - (totals.cumsum() - totals)[row]
        first, stop = self._hours.searchsorted([hours, hours + 1])
        rank = first[row] + (below / totals[row] * (stop - first)[row]).astype(int)
        stays = first == stop if kept is None else (first == stop) | kept
        factors = np.where(stays[row], 1, self._by_rank.take(rank, mode="clip"))
        cores = np.minimum(BUCKET_CORES[buckets], peaks[row])
        cores[sizes.cumsum(dtype=np.int64) - 1] = peaks
        cores *= factors
        highest = np.zeros(len(hours))
        np.maximum.at(highest, row, cores)
        keys, entry = np.unique(row << BUCKET_BITS | bucket_of(cores), return_inverse=True)
        return Histograms(
            hours,
            highest,
            np.bincount(keys >> BUCKET_BITS),
            (keys % BUCKETS).astype(np.uint16),
            np.bincount(entry, counts).astype(np.uint32),
        )
