"""From the scraped series of one container in one pod to its usage, counted once.

Whatever is said here about a time rests only on samples from LOOKBACK before it to LOOKAHEAD after.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trimtab.base.series import (
    NO_RATES,
    NO_READINGS,
    Floats,
    Ints,
    Rates,
    Readings,
    Scraped,
    end_to_end,
    in_order,
    picked,
    run_starts,
)
from trimtab.base.times import SECOND
from trimtab.usage.profiling import duplicates, loops
from trimtab.usage.profiling.starts import Opening, StartTimes, first_of_each_run, restarts
from trimtab.usage.samples import LONGEST_SCRAPE, LOOKBACK, PodUsage

# The kubelet's cAdvisor reads a container's counters again after 10 to 20 seconds.
_SOONEST_REFRESH, _LATEST_REFRESH = 10 * SECOND, 20 * SECOND
_NO_START_TIMES = StartTimes()


def pod_usage(
    pod: str,
    revision: str,
    *,
    cpu: Sequence[Scraped],
    memory: Sequence[Scraped],
    start_times: Sequence[Scraped] = (),
    periods: Sequence[Scraped] = (),
    throttled: Sequence[Scraped] = (),
) -> PodUsage:
    reported = StartTimes(start_times)
    counters = duplicates.by_preference(_over_all_cores(cpu))
    rates, duplicated = _count_once(counters, reported)
    if len(memory) > 1:
        duplicated = np.concatenate([duplicated, duplicates.scraped_twice(memory)])
    return PodUsage(
        pod,
        rates,
        # Repeats do no harm to a peak, and each scrape may have seen a different one.
        in_order([each.readings for each in memory], NO_READINGS),
        revision,
        duplicated,
        _starts(counters, reported, rates),
        _openings(counters, reported),
        rates_of(periods) if periods else NO_RATES,
        rates_of(throttled) if throttled else NO_RATES,
    )


def rates_of(counters: Sequence[Scraped]) -> Rates:
    return _count_once(duplicates.by_preference(counters), _NO_START_TIMES)[0]


def _over_all_cores(series: Sequence[Scraped]) -> list[Scraped]:
    """cAdvisor can give one counter per core, and then leaves out the cores not yet used."""
    whole = []
    split: dict[frozenset[tuple[str, str]], list[Readings]] = defaultdict(list)
    for each in series:
        if each.labels.get("cpu", "total") == "total":
            whole.append(each)
        else:
            split[frozenset({**each.labels, "cpu": "total"}.items())].append(each.readings)
    for labels, cores in split.items():
        # In a fixed order, so that the sums round alike however the series arrived.
        times, values = end_to_end(cores)
        order = values.argsort()
        times, instants = np.unique(times[order], return_inverse=True)
        sums = np.bincount(instants, values[order]).astype(np.float64)
        whole.append(Scraped(dict(labels), Readings(times, sums)))
    return whole


def _count_once(counters: Sequence[Scraped], reported: StartTimes) -> tuple[Rates, Ints]:
    """The rates, and the times of those that were left out as repeats."""
    if not counters:
        return NO_RATES, NO_READINGS.times
    if len(counters) == 1:
        return _rates(counters[0], reported), NO_READINGS.times
    kept, dropped = [], [NO_READINGS.times]
    for at, near in enumerate(duplicates.neighbours(counters)):
        counter, rates = counters[at], _rates(counters[at], reported)
        # Most neighbours are the runs before and after, which share no time with it.
        near = [index for index in near if duplicates.overlap(counter, counters[index])]
        if not near:
            kept.append(rates)
            continue
        preferred: list[Ints] = []
        others: list[Ints] = []
        for index in near:
            times, values = counters[index].readings
            if duplicates.another_run(counter, counters[index]):
                # cAdvisor may list a dead container beside its successor, with a frozen counter.
                beside = duplicates.samples_during(rates, times) > 0
                rates = picked(rates, ~beside | (rates.values > 0))
                times = _without_frozen(times, values)
            (preferred if index < at else others).append(times)
        repeats = duplicates.repeated(rates, preferred, others)
        kept.append(picked(rates, ~repeats))
        dropped.append(rates.times[repeats])
    return in_order(kept, NO_RATES), np.concatenate(dropped)


def _without_frozen(times: Ints, values: Floats) -> Ints:
    moved = np.ones(len(times), np.bool_)
    moved[1:] = (values[1:] != values[:-1]) | (
        times[1:] - times[:-1] > LOOKBACK - 2 * LONGEST_SCRAPE
    )
    return times[moved]


def _rates(counter: Scraped, reported: StartTimes) -> Rates:
    """Growth per second between consecutive samples, never across a restart or a long gap."""
    times, values = counter.readings
    if len(times) < 2:
        return NO_RATES
    cores, lengths, void, shortest = loops.counter_rates(times, values)
    if shortest < _SOONEST_REFRESH:
        times, values = _refreshed(counter.readings)
        cores, lengths, void, _ = loops.counter_rates(times, values)
    rates = Rates(times[1:], cores, lengths)
    crossings = list(reported.crossings(counter.labels.get("id", ""), times))
    if not (crossings or void):
        return rates
    valid = (cores >= 0) & (lengths <= LOOKBACK)
    valid[crossings] = False
    return picked(rates, valid)


def _refreshed(counter: Readings) -> Readings:
    """A quick scrape that ignores cAdvisor's timestamps gets one reading several times.

    Left in, the copies would turn steady work into zeros and spikes.
    """
    times, values = counter
    changes = run_starts(values)
    age = times - np.repeat(times[changes], np.diff(changes, append=len(times)))
    quick = times[1:] - times[:-1] < _SOONEST_REFRESH
    copies = (age > 0) & (age < _LATEST_REFRESH) & np.append(False, quick) & np.append(quick, False)
    return picked(counter, ~copies)


def _starts(counters: Sequence[Scraped], reported: StartTimes, rates: Rates) -> tuple[int, ...]:
    known = reported.known()
    starts = set(known)
    if len(counters) == 1 and len(rates.times) == len(counters[0].readings.times) - 1:
        return tuple(sorted(starts))  # every interval gave a rate, so the counter never fell
    for counter, near in zip(counters, duplicates.neighbours(counters), strict=True):
        others = (counters[i] for i in near if duplicates.another_run(counter, counters[i]))
        for time in restarts(counter.readings, [other.readings.times for other in others]):
            if bisect_right(known, time) == bisect_right(known, time - LONGEST_SCRAPE):
                starts.add(time)
    return tuple(sorted(starts))


def _openings(counters: Sequence[Scraped], reported: StartTimes) -> Rates:
    found: list[Opening] = []
    for labels, readings in counters:
        found += reported.openings(labels.get("id", ""), readings)
    if not found:
        return NO_RATES
    times, cores, lengths = zip(*first_of_each_run(found) if found[1:] else found, strict=True)
    return Rates(np.array(times), np.array(cores), np.array(lengths))
