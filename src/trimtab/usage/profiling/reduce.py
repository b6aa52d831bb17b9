"""Reduces the raw usage of one container in a workload's pods to a Profile.

Every sample passes through the compiled loops at the end of this file. They must be given times
that never decrease, and tables that reach from the first time to the last.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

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

# The rows of the table with a column for each slot, and of the one with a column for each hour.
CORES, PODS, OBSERVED, TOP = range(4)
PEAK, STARTUP_PEAK, BUSIEST_WORK, BUSIEST_PEAK, BUSIEST_FIRST, BUSIEST_STOP = range(6)

_Table = Annotated[Floats, 2]
# A key encodes a rate's hour and then its bucket. Its bits are inverted if the pod was starting up.
_Keys = NDArray[np.int32]
_NO_STARTS = np.zeros(0, np.int64)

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
    slots, hours = np.zeros((TOP + 1, count * SLOTS_PER_HOUR)), np.empty((BUSIEST_STOP + 1, count))
    slots[TOP] = hours[:] = -1
    keys, offset = np.empty(sum(len(rates.times) for rates, _ in pods), np.int32), 0
    for (times, cores, lengths), starts in pods:
        ascending = np.array(sorted(starts), np.int64) if starts else _NO_STARTS
        _add_pod(times, cores, lengths, ascending, first, slots, hours, keys, offset)
        offset += len(times)
    steady, starting = np.empty((2, len(keys)), np.int32)
    steady_count, starting_count = _split_keys(keys, hours, steady, starting)
    steady, starting = steady[:steady_count], starting[:starting_count]
    if first_rates:
        times, cores, _ = concat(first_rates)
        rows = times // HOUR - first
        np.maximum.at(hours[STARTUP_PEAK], rows, cores)
        starting = np.append(starting, (rows << BUCKET_BITS | bucket_of(cores)).astype(np.int32))
    pooled = busiest = _histograms(keys, first, hours[PEAK])
    if len(steady) < len(keys):
        busiest = _histograms(steady, first, hours[BUSIEST_PEAK])
    startup = _histograms(starting, first, hours[STARTUP_PEAK])
    return Profile(pooled, busiest, _slot_totals(slots, first * SLOTS_PER_HOUR), startup=startup)


def _small(counts: Array) -> Array:
    """Converts counts to the smallest integer type that holds them."""
    return counts.astype(np.min_scalar_type(int(counts.max()) if len(counts) else 0))


def _histograms(keys: _Keys, first_hour: int, peaks: Floats) -> Histograms:
    if not len(keys):
        return NO_HISTOGRAMS
    earlier, buckets, counts = np.empty((3, len(keys) + 1), np.int32)
    latest, sizes = np.zeros((2, len(peaks)), np.int32)
    tally = np.zeros(BUCKETS, np.int32)
    entries = _count_keys(keys, latest, earlier, tally, sizes, buckets, counts)
    filled = sizes.nonzero()[0]
    return Histograms(
        (filled + first_hour).astype(np.int32),
        peaks[filled],
        _small(sizes[filled]),
        buckets[:entries].astype(np.uint16),
        _small(counts[:entries]),
    )


def _slot_totals(slots: Floats, first_slot: int) -> SlotTotals:
    filled = (slots[PODS] > 0).nonzero()[0]
    cores, pods, observed, top = slots.take(filled, axis=1)
    top[top < 0] = np.nan
    return SlotTotals(
        (filled + first_slot).astype(np.int32),
        cores.astype(np.float32),
        _small(pods),
        (observed / pods).astype(np.float32),
        top.astype(np.float32),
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


@inlined
def _larger(one: float, other: float) -> float:
    return other if other > one else one  # `max` takes longer to compile


@bounds_checked
def _raise_peaks(times: Ints, values: Floats, first_slot: int, highest: Floats) -> None:
    """Raises each slot of `highest` to the highest value that falls in it."""
    start = first_slot * SLOT
    for at in range(len(times)):
        slot = np.uint64(times[at] - start) // np.uint64(SLOT)
        highest[slot] = _larger(highest[slot], values[at])


@bounds_checked
def _add_pod(
    times: Ints,
    cores: Floats,
    lengths: Ints,
    starts: Ints,
    first_hour: int,
    slots: _Table,
    hours: _Table,
    keys: _Keys,
    offset: int,
) -> None:
    """Adds one pod's rates to both tables, and writes a key for each rate from `offset` on."""
    at = near = 0  # of the ascending starts, those before `near` no longer count
    while at < len(times):
        hour, first, hour_work, hour_peak, peak = times[at] // HOUR, at, 0.0, -1.0, 0.0
        column = np.uint64(hour - first_hour)
        while at < len(times) and times[at] < (hour + 1) * HOUR:
            slot, work, steady_work, time, steady_time = times[at] // SLOT, 0.0, 0.0, 0, 0
            while at < len(times) and times[np.uint64(at)] < (slot + 1) * SLOT:
                index = np.uint64(at)  # which spares the code for negative indices
                end, used, length = times[index], cores[index], lengths[index]
                work, time, peak = work + used * length, time + length, _larger(peak, used)
                key = _key(hour - first_hour, used)
                while near < len(starts) and starts[np.uint64(near)] + _STARTUP_REACH < end:
                    near += 1
                if _is_starting(end - length, starts, near):
                    hours[STARTUP_PEAK, column] = _larger(hours[STARTUP_PEAK, column], used)
                    key = ~key
                else:
                    steady_work, steady_time = steady_work + used * length, steady_time + length
                    hour_peak = _larger(hour_peak, used)
                keys[np.uint64(offset + at)] = key
                at += 1
            cell = np.uint64(slot - first_hour * SLOTS_PER_HOUR)
            slots[CORES, cell] += work / time
            slots[PODS, cell] += 1
            slots[OBSERVED, cell] += time
            if steady_time:
                slots[TOP, cell] = _larger(slots[TOP, cell], steady_work / steady_time)
            hour_work += steady_work
        hours[PEAK, column] = _larger(hours[PEAK, column], peak)
        # By work done, not by mean rate: a pod that lived for a minute must not stand for the hour.
        most = hours[BUSIEST_WORK, column]
        if hour_work > most or (hour_work == most and hour_peak >= hours[BUSIEST_PEAK, column]):
            hours[BUSIEST_WORK, column], hours[BUSIEST_PEAK, column] = hour_work, hour_peak
            hours[BUSIEST_FIRST, column], hours[BUSIEST_STOP, column] = offset + first, offset + at


@inlined
def _is_starting(begin: int, starts: Ints, at: int) -> bool:
    """Whether an interval begins within STARTUP of one of the ascending starts from `at` on."""
    while at < len(starts) and starts[np.uint64(at)] <= begin:
        if begin < starts[np.uint64(at)] + STARTUP:
            return True
        at += 1
    return False


@inlined
def _key(hour: int, cores: float) -> int:
    bits = np.float32(np.float32(cores) + BUCKET_OFFSET).view(np.int32)
    bucket = int(bits >> DROPPED_BITS) - FIRST_BUCKET
    return hour << BUCKET_BITS | (bucket if bucket < BUCKETS else BUCKETS - 1)


@compiled
def _split_keys(keys: _Keys, hours: _Table, steady: _Keys, starting: _Keys) -> tuple[int, int]:
    """Copies out the keys of each hour's busiest pod outside start-up, and the keys of start-ups.

    It returns how many there are of each, and turns the inverted keys in `keys` back.
    """
    count = started = 0
    for hour in range(hours.shape[1]):
        for at in range(int(hours[BUSIEST_FIRST, hour]), int(hours[BUSIEST_STOP, hour])):
            if keys[np.uint64(at)] >= 0:
                steady[np.uint64(count)] = keys[np.uint64(at)]
                count += 1
    for at in range(len(keys)):
        if keys[at] < 0:
            keys[at] = starting[started] = ~keys[at]
            started += 1
    return count, started


@compiled
def _count_keys(
    keys: _Keys,
    latest: _Keys,
    earlier: _Keys,
    tally: _Keys,
    sizes: _Keys,
    buckets: _Keys,
    counts: _Keys,
) -> int:
    """Counts keys into the `sizes`, `buckets` and `counts` of Histograms, and returns the entries.

    Keys come in runs of one pod and hour, so a list of each hour's runs takes the place of a sort.
    `latest` has the end of each hour's last run, and `earlier`, at that end, the end of the run
    before. Zero ends a list. `latest` and `tally`, which counts one hour, must start as zeros.
    """
    for at in range(len(keys)):
        hour = keys[at] >> BUCKET_BITS
        if at + 1 == len(keys) or keys[np.uint64(at + 1)] >> BUCKET_BITS != hour:
            earlier[at + 1], latest[hour] = latest[hour], at + 1
    entries = 0
    for hour in range(len(sizes)):
        end, lowest, highest, before = latest[hour], BUCKETS, -1, entries
        while end:
            at, end = end - 1, earlier[end]
            while at >= 0 and keys[np.uint64(at)] >> BUCKET_BITS == hour:
                bucket = keys[np.uint64(at)] & BUCKETS - 1
                tally[np.uint64(bucket)] += 1
                lowest = bucket if bucket < lowest else lowest
                highest = bucket if bucket > highest else highest
                at -= 1
        for bucket in range(lowest, highest + 1):
            count, tally[np.uint64(bucket)] = tally[np.uint64(bucket)], 0
            # An empty bucket is overwritten by the next, as a branch would be mispredicted.
            buckets[np.uint64(entries)], counts[np.uint64(entries)] = bucket, count
            entries += count > 0
        sizes[hour] = entries - before
    return entries
