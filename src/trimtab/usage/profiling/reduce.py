"""From raw usage to a Profile."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trimtab.base.series import Array, Floats, Rates, Readings, end_to_end, reach, within
from trimtab.base.times import HOUR, Span
from trimtab.usage.profile import (
    BUCKET_BITS,
    NO_HISTOGRAMS,
    SLOT,
    SLOTS_PER_HOUR,
    Histograms,
    Load,
    Peaks,
    Profile,
    bucket_of,
)
from trimtab.usage.profiling import loops
from trimtab.usage.profiling.throttling import most_throttled
from trimtab.usage.samples import PodUsage


def reduce_usage(pods: Sequence[PodUsage], span: Span) -> Profile:
    """The Profile of the samples that lie in `span`."""
    measured = [(cpu, pod.starts) for pod in pods if len((cpu := within(pod.cpu, span)).times)]
    openings = [part for pod in pods if len((part := within(pod.opening, span)).times)]
    profile = _cpu_profile(measured, openings) if measured or openings else Profile()
    repeats = [pod.duplicated for pod in pods if len(pod.duplicated)]
    if repeats:
        times = np.concatenate(repeats)
        hours = np.unique(times[(times >= span.start) & (times < span.end)] // HOUR)
        profile = profile._replace(duplicated=hours.astype(np.int32))
    return profile._replace(
        memory=memory_by_revision(pods, span), throttling=most_throttled(pods, span)
    )


def memory_by_revision(pods: Sequence[PodUsage], span: Span) -> dict[str, Peaks]:
    revisions: dict[str, list[Readings]] = defaultdict(list)
    for pod in pods:
        if len((readings := within(pod.memory, span)).times):
            revisions[pod.revision].append(readings)
    peaks = {}
    for revision, parts in revisions.items():
        first, count = reach(parts, SLOT)
        highest = np.full(count, -1.0)
        for times, values in parts:
            loops.raise_peaks(times, values, first, highest)
        filled = (highest >= 0).nonzero()[0]
        peaks[revision] = Peaks((filled + first).astype(np.int32), highest[filled])
    return peaks


def _cpu_profile(pods: Sequence[tuple[Rates, Sequence[int]]], openings: list[Rates]) -> Profile:
    first, count = reach([*(rates for rates, _ in pods), *openings], HOUR)
    slots = np.full((count * SLOTS_PER_HOUR, len(loops.EMPTY_SLOT)), loops.EMPTY_SLOT)
    hours = np.full((count, len(loops.EMPTY_HOUR)), loops.EMPTY_HOUR)
    keys, offset = np.empty(sum(len(rates.times) for rates, _ in pods), np.int32), 0
    for rates, starts in pods:
        loops.add_pod(*rates, np.array(sorted(starts), np.int64), first, slots, hours, keys, offset)
        offset += len(rates.times)
    steady, starting = loops.split_keys(keys, hours)
    if openings:
        times, cores, _ = end_to_end(openings)
        rows = times // HOUR - first
        np.maximum.at(hours[:, loops.STARTUP_PEAK], rows, cores)
        starting = np.append(starting, (rows << BUCKET_BITS | bucket_of(cores)).astype(np.int32))
    pooled = busiest = _histograms(keys, first, hours[:, loops.PEAK])
    if len(steady) < len(keys):
        busiest = _histograms(steady, first, hours[:, loops.LEADER_PEAK])
    startup = _histograms(starting, first, hours[:, loops.STARTUP_PEAK])
    return Profile(pooled, busiest, _load(slots, first * SLOTS_PER_HOUR), startup=startup)


def _small(counts: Array) -> Array:
    return counts.astype(np.min_scalar_type(int(counts.max()) if len(counts) else 0))


def _histograms(keys: Array, first_hour: int, peaks: Floats) -> Histograms:
    if not len(keys):
        return NO_HISTOGRAMS
    keys.sort()
    sizes, buckets, counts = loops.count_keys(keys, len(peaks))
    filled = sizes.nonzero()[0]
    hours = (filled + first_hour).astype(np.int32)
    return Histograms(hours, peaks[filled], _small(sizes[filled]), buckets.copy(), _small(counts))


def _load(slots: Floats, first_slot: int) -> Load:
    filled = slots[:, loops.PODS].nonzero()[0]
    cores, pods, observed, top = slots.take(filled, axis=0).T
    return Load(
        (filled + first_slot).astype(np.int32),
        cores.astype(np.float32),
        _small(pods),
        (observed / pods).astype(np.float32),
        np.where(top < 0, np.nan, top).astype(np.float32),
    )
