"""Reduces the raw usage of one container in a workload's pods to a Profile.

Every sample passes through the compiled loops at the end of this file. They must be given times
that never decrease, and tables that reach from the first time to the last.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trimtab.base.compiling import bounds_checked, compiled, inlined
from trimtab.base.series import Array, Floats, Ints, Rates, Readings, concat, step_range, within
from trimtab.base.times import HOUR, SECOND, Span
from trimtab.usage.profile import (
    BUCKET_BITS,
    BUCKET_OFFSET,
    BUCKETS,
    DROPPED_BITS,
    FIRST_BUCKET,
    MIN_THROTTLED,
    NO_HISTOGRAMS,
    NO_THROTTLING,
    SLOT,
    SLOTS_PER_HOUR,
    Histograms,
    Peaks,
    Profile,
    SlotTotals,
    Throttling,
    bucket_of,
)
from trimtab.usage.samples import LONGEST_SCRAPE, LOOKBACK, STARTUP, PodUsage

# The columns of the table with a row for each slot, and of the one with a row for each hour.
CORES, PODS, OBSERVED, TOP = range(4)
PEAK, STARTUP_PEAK, BUSIEST_WORK, BUSIEST_PEAK, BUSIEST_FIRST, BUSIEST_STOP = range(6)
EMPTY_SLOT, EMPTY_HOUR = (0.0, 0.0, 0.0, -1.0), (-1.0, -1.0, -1.0, -1.0, 0.0, 0.0)

# An interval that ends later than this after a start does not count as start-up. The evidence of
# that start goes back one scrape before it, and may not have been read along with the interval.
_STARTUP_REACH = LOOKBACK - LONGEST_SCRAPE


def reduce_usage(pods: Sequence[PodUsage], span: Span) -> Profile:
    """Returns the Profile of the samples that lie in `span`."""
    measured = [(cpu, pod.starts) for pod in pods if len((cpu := within(pod.cpu, span)).times)]
    first_rates = [part for pod in pods if len((part := within(pod.first_rates, span)).times)]
    profile = _cpu_profile(measured, first_rates) if measured or first_rates else Profile()
    repeats = [pod.duplicated for pod in pods if len(pod.duplicated)]
    if repeats:
        times = np.concatenate(repeats)
        hours = np.unique(times[(times >= span.start) & (times < span.end)] // HOUR)
        profile = profile._replace(duplicated=hours.astype(np.int32))
    return profile._replace(
        memory=memory_by_revision(pods, span), throttling=_most_throttled(pods, span)
    )


def memory_by_revision(pods: Sequence[PodUsage], span: Span) -> dict[str, Peaks]:
    """Returns each slot's memory peak, for each revision of the workload."""
    revisions: dict[str, list[Readings]] = defaultdict(list)
    for pod in pods:
        if len((readings := within(pod.memory, span)).times):
            revisions[pod.revision].append(readings)
    peaks = {}
    for revision, parts in revisions.items():
        first, count = step_range(parts, SLOT)
        highest = np.full(count, -1.0)
        for times, values in parts:
            _raise_peaks(times, values, first, highest)
        filled = (highest >= 0).nonzero()[0]
        peaks[revision] = Peaks((filled + first).astype(np.int32), highest[filled])
    return peaks


def _cpu_profile(pods: Sequence[tuple[Rates, Sequence[int]]], first_rates: list[Rates]) -> Profile:
    """Builds the CPU parts of a Profile from each pod's rates and start times."""
    first, count = step_range([*(rates for rates, _ in pods), *first_rates], HOUR)
    slots = np.full((count * SLOTS_PER_HOUR, len(EMPTY_SLOT)), EMPTY_SLOT)
    hours = np.full((count, len(EMPTY_HOUR)), EMPTY_HOUR)
    keys, offset = np.empty(sum(len(rates.times) for rates, _ in pods), np.int32), 0
    for rates, starts in pods:
        _add_pod(*rates, np.array(sorted(starts), np.int64), first, slots, hours, keys, offset)
        offset += len(rates.times)
    steady, starting = _split_keys(keys, hours)
    if first_rates:
        times, cores, _ = concat(first_rates)
        rows = times // HOUR - first
        np.maximum.at(hours[:, STARTUP_PEAK], rows, cores)
        starting = np.append(starting, (rows << BUCKET_BITS | bucket_of(cores)).astype(np.int32))
    pooled = busiest = _histograms(keys, first, hours[:, PEAK])
    if len(steady) < len(keys):
        busiest = _histograms(steady, first, hours[:, BUSIEST_PEAK])
    startup = _histograms(starting, first, hours[:, STARTUP_PEAK])
    return Profile(pooled, busiest, _slot_totals(slots, first * SLOTS_PER_HOUR), startup=startup)


def _small(counts: Array) -> Array:
    """Converts counts to the smallest integer type that holds them."""
    return counts.astype(np.min_scalar_type(int(counts.max()) if len(counts) else 0))


def _histograms(keys: Array, first_hour: int, peaks: Floats) -> Histograms:
    if not len(keys):
        return NO_HISTOGRAMS
    keys.sort()
    sizes, buckets, counts = _count_keys(keys, len(peaks))
    filled = sizes.nonzero()[0]
    hours = (filled + first_hour).astype(np.int32)
    return Histograms(hours, peaks[filled], _small(sizes[filled]), buckets.copy(), _small(counts))


def _slot_totals(slots: Floats, first_slot: int) -> SlotTotals:
    filled = slots[:, PODS].nonzero()[0]
    cores, pods, observed, top = slots.take(filled, axis=0).T
    return SlotTotals(
        (filled + first_slot).astype(np.int32),
        cores.astype(np.float32),
        _small(pods),
        (observed / pods).astype(np.float32),
        np.where(top < 0, np.nan, top).astype(np.float32),
    )


def is_throttled(throttled: Rates, span: Span) -> bool:
    """Whether any hour in `span` has at least MIN_THROTTLED throttled CFS periods."""
    rates = within(throttled, span)
    return bool(
        len(rates.times) and _hourly(rates, *step_range([rates], HOUR)).max() >= MIN_THROTTLED
    )


def _most_throttled(pods: Sequence[PodUsage], span: Span) -> Throttling:
    """Returns the CFS periods of the pod that was throttled most often in each hour."""
    counted = [pod for pod in pods if len(pod.throttled.times)]
    counters = [[within(rates, span) for rates in (pod.periods, pod.throttled)] for pod in counted]
    counters = [both for both in counters if all(len(rates.times) for rates in both)]
    if not counters:
        return NO_THROTTLING
    first, count = step_range([rates for both in counters for rates in both], HOUR)
    most, its_periods = np.zeros(count), np.zeros(count)
    for both in counters:
        periods, throttled = (_hourly(rates, first, count) for rates in both)
        throttled = np.minimum(throttled, periods)
        # By count, not by share: a pod that lived for a minute must not stand for the hour.
        worse = (throttled > most) | ((throttled == most) & (periods < its_periods))
        most[worse], its_periods[worse] = throttled[worse], periods[worse]
    kept = (most >= MIN_THROTTLED).nonzero()[0]
    if not len(kept):
        return NO_THROTTLING
    return Throttling._make(np.array([kept + first, its_periods[kept], most[kept]], np.int32))


def _hourly(rates: Rates, first_hour: int, count: int) -> Floats:
    """Returns the counter's growth in each hour."""
    growth = np.zeros(count)
    _hourly_growth(*rates, first_hour, growth)
    return np.asarray(np.rint(np.minimum(growth / SECOND, np.iinfo(np.int32).max)))


@bounds_checked
def _hourly_growth(times: Ints, rates: Floats, lengths: Ints, first_hour: int, out: Floats) -> None:
    """Adds each interval's growth to its hour in `out`."""
    for at in range(len(times)):
        out[np.uint64(times[at] // HOUR - first_hour)] += rates[at] * lengths[at]


@bounds_checked
def _raise_peaks(times: Ints, values: Floats, first_slot: int, highest: Floats) -> None:
    """Raises each slot of `highest` to the highest value that falls in it."""
    for at in range(len(times)):
        slot = np.uint64(times[at] // SLOT - first_slot)
        highest[slot] = max(highest[slot], values[at])


@inlined
def _is_starting(time: int, length: int, starts: Ints) -> bool:
    for start in starts:
        if start <= time - length < start + STARTUP and time <= start + _STARTUP_REACH:
            return True
    return False


@inlined
def _key(hour: int, cores: float) -> int:
    bits = np.float32(np.float32(cores) + BUCKET_OFFSET).view(np.int32)
    return hour << BUCKET_BITS | min(int(bits >> DROPPED_BITS) - FIRST_BUCKET, BUCKETS - 1)


@bounds_checked
def _add_pod(
    times: Ints,
    cores: Floats,
    lengths: Ints,
    starts: Ints,
    first_hour: int,
    slots: Floats,
    hours: Floats,
    keys: Array,
    offset: int,
) -> None:
    """Adds one pod's rates to both tables, and writes a key for each rate from `offset` on.

    A key encodes a rate's hour and then its bucket, so that sorted keys can be counted into
    histograms. Its bits are inverted if the pod was starting up.
    """
    at = near = later = 0  # of the ascending starts, those from `near` to `later` may count
    while at < len(times):
        hour, first, hour_work, hour_peak, peak = times[at] // HOUR, at, 0.0, -1.0, 0.0
        row = hour - first_hour
        while near < len(starts) and starts[near] + _STARTUP_REACH < hour * HOUR:
            near += 1
        while later < len(starts) and starts[later] < (hour + 1) * HOUR:
            later += 1
        while at < len(times) and times[at] < (hour + 1) * HOUR:
            slot, work, steady_work, time, steady_time = times[at] // SLOT, 0.0, 0.0, 0, 0
            while at < len(times) and times[at] < (slot + 1) * SLOT:
                used, length, key = cores[at], lengths[at], _key(row, cores[at])
                work, time, peak = work + used * length, time + length, max(peak, used)
                if near < later and _is_starting(times[at], length, starts[near:later]):
                    hours[row, STARTUP_PEAK], key = max(hours[row, STARTUP_PEAK], used), ~key
                else:
                    steady_work, steady_time = steady_work + used * length, steady_time + length
                    hour_peak = max(hour_peak, used)
                keys[offset + at] = key
                at += 1
            slot -= first_hour * SLOTS_PER_HOUR
            slots[slot, CORES] += work / time
            slots[slot, PODS] += 1
            slots[slot, OBSERVED] += time
            if steady_time:
                slots[slot, TOP] = max(slots[slot, TOP], steady_work / steady_time)
            hour_work += steady_work
        hours[row, PEAK] = max(hours[row, PEAK], peak)
        # By work done, not by mean rate: a pod that lived for a minute must not stand for the hour.
        if (hour_work, hour_peak) >= (hours[row, BUSIEST_WORK], hours[row, BUSIEST_PEAK]):
            hours[row, BUSIEST_WORK], hours[row, BUSIEST_PEAK] = hour_work, hour_peak
            hours[row, BUSIEST_FIRST], hours[row, BUSIEST_STOP] = offset + first, offset + at


@compiled
def _split_keys(keys: Array, hours: Floats) -> tuple[Array, Array]:
    """Returns the keys of each hour's busiest pod outside start-up, and the keys of start-ups.

    It also turns the inverted keys in `keys` back.
    """
    steady, starting, count = np.empty_like(keys), np.empty_like(keys), 0
    for row in range(len(hours)):
        for at in range(int(hours[row, BUSIEST_FIRST]), int(hours[row, BUSIEST_STOP])):
            if keys[at] >= 0:
                steady[count] = keys[at]
                count += 1
    started = 0
    for at in range(len(keys)):
        if keys[at] < 0:
            keys[at] = starting[started] = ~keys[at]
            started += 1
    return steady[:count], starting[:started]


@compiled
def _count_keys(ascending: Array, hours: int) -> tuple[Ints, Array, Ints]:
    """Counts sorted keys into the `sizes`, `buckets` and `counts` of Histograms."""
    sizes, counts = np.zeros(hours, np.int64), np.empty(len(ascending), np.int64)
    buckets, entry, last = np.empty(len(ascending), np.uint16), -1, -1
    for at in range(len(ascending)):
        key = ascending[at]
        new = int(key != last)  # without a branch, which would be mispredicted
        entry, last = entry + new, key
        counts[entry], buckets[entry] = at + 1, key & (BUCKETS - 1)
        sizes[key >> BUCKET_BITS] += new
    for at in range(entry, 0, -1):
        counts[at] -= counts[at - 1]
    return sizes, buckets[: entry + 1], counts[: entry + 1]
