"""The compiled loops that every sample passes through.

Their callers give them times that never decrease, and tables that reach from the first to the last.
"""

import numpy as np

from trimtab.base.compiling import bounds_checked, compiled, inlined
from trimtab.base.series import Array, Floats, Ints
from trimtab.base.times import HOUR, SECOND
from trimtab.usage.profile import (
    BUCKET_BITS,
    BUCKET_OFFSET,
    BUCKETS,
    DROPPED_BITS,
    FIRST_BUCKET,
    SLOT,
    SLOTS_PER_HOUR,
)
from trimtab.usage.samples import LONGEST_SCRAPE, LOOKBACK, STARTUP

# The columns of a table with a row a slot, and of one with a row an hour.
CORES, PODS, OBSERVED, TOP = range(4)
PEAK, STARTUP_PEAK, LEADER_WORK, LEADER_PEAK, LEADER_FIRST, LEADER_STOP = range(6)
EMPTY_SLOT, EMPTY_HOUR = (0.0, 0.0, 0.0, -1.0), (-1.0, -1.0, -1.0, -1.0, 0.0, 0.0)

# An interval that ends later after a start is no start-up: the signs of that start, which go back
# one scrape before it, may not have been read along with the interval.
_STARTUP_REACH = LOOKBACK - LONGEST_SCRAPE


@compiled
def counter_rates(times: Ints, values: Floats) -> tuple[Floats, Ints, int, int]:
    """Each interval's growth per second and length; how many fall or are gaps; and the shortest."""
    size = max(len(times) - 1, 0)
    rates, lengths = np.empty(size), np.empty(size, np.int64)
    void, shortest = 0, LOOKBACK
    for at in range(size):
        length, growth = times[at + 1] - times[at], values[at + 1] - values[at]
        rates[at], lengths[at] = growth * SECOND / max(length, 1), length
        void, shortest = void + ((growth < 0) | (length > LOOKBACK)), min(shortest, length)
    return rates, lengths, void, shortest


@bounds_checked
def hourly_growth(times: Ints, rates: Floats, lengths: Ints, first_hour: int, out: Floats) -> None:
    for at in range(len(times)):
        out[np.uint64(times[at] // HOUR - first_hour)] += rates[at] * lengths[at]


@bounds_checked
def raise_peaks(times: Ints, values: Floats, first_slot: int, highest: Floats) -> None:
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
def add_pod(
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
    """Adds one pod's rates to both tables, and writes a key for each from `offset` on.

    A key rises with a sample's hour, then its bucket. It is inverted if the pod was starting.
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
        if (hour_work, hour_peak) >= (hours[row, LEADER_WORK], hours[row, LEADER_PEAK]):
            hours[row, LEADER_WORK], hours[row, LEADER_PEAK] = hour_work, hour_peak
            hours[row, LEADER_FIRST], hours[row, LEADER_STOP] = offset + first, offset + at


@compiled
def split_keys(keys: Array, hours: Floats) -> tuple[Array, Array]:
    """The keys of each hour's leader while it ran steadily, and those of start-ups.

    `keys` is left with none inverted.
    """
    steady, starting, count = np.empty_like(keys), np.empty_like(keys), 0
    for row in range(len(hours)):
        for at in range(int(hours[row, LEADER_FIRST]), int(hours[row, LEADER_STOP])):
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
def count_keys(ascending: Array, hours: int) -> tuple[Ints, Array, Ints]:
    """How many buckets each hour has, and each one's number and count."""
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
