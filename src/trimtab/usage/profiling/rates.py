"""Turns the scraped series of one container in one pod into its usage, counting each sample once.

A run is the life of a container from one start to the next. Starts are taken from cAdvisor's start
times, or inferred from the CPU counter, and no rate spans one. The result for any time depends only
on the samples from LOOKBACK before it to LOOKAHEAD after it.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.compiling import compiled
from trimtab.base.series import (
    NO_RATES,
    NO_READINGS,
    Floats,
    Ints,
    Rates,
    Readings,
    Scraped,
    concat,
    in_order,
    run_starts,
    select,
)
from trimtab.base.times import SECOND, Span
from trimtab.usage.profiling import duplicates
from trimtab.usage.samples import LONGEST_SCRAPE, LOOKAHEAD, LOOKBACK, PodUsage

# The kubelet's cAdvisor reads a container's counters again after 10 to 20 seconds.
_SOONEST_REFRESH, _LATEST_REFRESH = 10 * SECOND, 20 * SECOND
_RESET_OR_GAP, _TOO_SHORT = 1, 2  # flags for what is wrong with some of a counter's intervals


class _Start(NamedTuple):
    time: int
    seen: int  # the first scrape that reported it


class _FirstRate(NamedTuple):
    """The rate up to a run's first sample, whose counter holds the CPU used since the start."""

    time: int
    cores: float
    length: int


class _StartTimes:
    """The start times that cAdvisor reports for one container in one pod, by container id."""

    def __init__(self, series: Sequence[Scraped] = ()) -> None:
        self._starts: dict[str, list[_Start]] = {}
        self._changes: dict[str, list[Span]] = {}  # the two scrapes around each new start time
        for labels, readings in series:
            if len(readings.times):
                self._add(labels.get("id", ""), readings)

    def _add(self, run: str, readings: Readings) -> None:
        times, values = readings
        starts, changes = self._starts.setdefault(run, []), self._changes.setdefault(run, [])
        first = 0
        for last in (*(values[1:] != values[:-1]).nonzero()[0].tolist(), len(times) - 1):
            seen, time = times.item(first), values.item(first) * SECOND
            if first and seen - times.item(first - 1) <= LONGEST_SCRAPE:
                changes.append(Span(times.item(first - 1), seen))
            if 0 < time <= times.item(last):
                if seen < time:  # the node's clock is ahead
                    seen = times.item(times.searchsorted(time))
                starts.append(_Start(int(time), seen))
            first = last + 1

    def _runs(self, run: str) -> Iterable[str]:
        """Returns the container ids whose start times apply to `run`. An empty id matches any."""
        return (run, "") if run and self._starts else self._starts

    def known(self, run: str = "") -> list[int]:
        """Returns the start times scraped within LOOKAHEAD. Later ones may not have been read."""
        found = []
        for each in self._runs(run):
            for time, seen in self._starts.get(each, ()):
                if seen - time <= LOOKAHEAD:
                    found.append(time)
        return sorted(found)

    def crossings(self, run: str, times: Ints) -> list[int]:
        """Returns the indices of a counter's intervals during which the container started."""
        found = []
        for each in self._runs(run):
            for time, seen in self._starts.get(each, ()):
                if times.item(0) < time <= times.item(-1):
                    at = int(times.searchsorted(time))
                    if seen - times[at] <= LOOKAHEAD:
                        found.append(at - 1)
            # This also holds where the node's clock differs from the scraper's.
            for before, after in self._changes.get(each, ()):
                at = int(times.searchsorted(after, "right")) - 1
                if at > 0 and times[at] > before:
                    found.append(at - 1)
        return found

    def first_rates(self, run: str, counter: Readings) -> Iterator[_FirstRate]:
        times, values = counter
        first, last = times.item(0), times.item(-1)
        latest = {
            int(times.searchsorted(start)) if start > first else 0: start
            for start in self.known(run)
            if start <= last
        }
        for at, start in latest.items():
            time, used = times.item(at), values.item(at)
            # cAdvisor can move a start time while the counter runs on, with days of work in it.
            recent = at and time - times[at - 1] <= LOOKBACK - LONGEST_SCRAPE
            ran_on = recent and used >= values[at - 1]
            if SECOND <= time - start <= LONGEST_SCRAPE and used >= 0 and not ran_on:
                yield _FirstRate(time, used * SECOND / (time - start), time - start)


def _first_of_each_run(first_rates: Sequence[_FirstRate]) -> list[_FirstRate]:
    """Keeps the earliest rate of each run, since every scraper has a first sample of its own."""
    ordered = sorted(first_rates)
    return [
        rate
        for at, rate in enumerate(ordered)
        if not at or ordered[at - 1].time <= rate.time - rate.length
    ]


def _restarts(counter: Readings, other_runs: Sequence[Ints]) -> list[int]:
    """Returns the times at which a counter has just fallen, or has taken over from another run."""
    times, values = counter
    drops = (values[1:] < values[:-1]).nonzero()[0].tolist()
    found = [int(times[at + 1]) for at in drops if times[at + 1] - times[at] <= LONGEST_SCRAPE]
    if other_runs:
        fresh = times[np.append(True, times[1:] - times[:-1] > LONGEST_SCRAPE)]
        for other in other_runs:
            follows = other.searchsorted(fresh) > other.searchsorted(fresh - LONGEST_SCRAPE)
            found += fresh[follows].tolist()
    return found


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
    """Builds a container's usage from its series, which may come from several scrapers and runs."""
    reported = _StartTimes(start_times)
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
        _first_rates(counters, reported) if start_times else NO_RATES,
        rates_of(periods) if periods else NO_RATES,
        rates_of(throttled) if throttled else NO_RATES,
    )


def rates_of(counters: Sequence[Scraped]) -> Rates:
    """Returns the rates of a counter that may have been scraped more than once."""
    return _count_once(duplicates.by_preference(counters), _StartTimes())[0]


def _over_all_cores(series: Sequence[Scraped]) -> list[Scraped]:
    """Sums cAdvisor's per-core CPU counters into totals. cAdvisor omits cores not yet used."""
    whole = []
    split: dict[frozenset[tuple[str, str]], list[Readings]] = {}
    for each in series:
        if each.labels.get("cpu", "total") == "total":
            whole.append(each)
        else:
            total = frozenset({**each.labels, "cpu": "total"}.items())
            split.setdefault(total, []).append(each.readings)
    for labels, cores in split.items():
        # In a fixed order, so that the sums round alike however the series arrived.
        times, values = concat(cores)
        order = values.argsort()
        times, instants = np.unique(times[order], return_inverse=True)
        sums = np.bincount(instants, values[order]).astype(np.float64)
        whole.append(Scraped(dict(labels), Readings(times, sums)))
    return whole


def _count_once(counters: Sequence[Scraped], reported: _StartTimes) -> tuple[Rates, Ints]:
    """Returns the counters' merged rates, and the times of the rates dropped as duplicates."""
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
                rates = select(rates, ~beside | (rates.values > 0))
                times = _without_frozen(times, values)
            (preferred if index < at else others).append(times)
        repeats = duplicates.repeated(rates, preferred, others)
        kept.append(select(rates, ~repeats))
        dropped.append(rates.times[repeats])
    return in_order(kept, NO_RATES), np.concatenate(dropped)


def _without_frozen(times: Ints, values: Floats) -> Ints:
    """Leaves out the times at which a counter only repeats its recent value."""
    moved = np.ones(len(times), np.bool_)
    moved[1:] = (values[1:] != values[:-1]) | (
        times[1:] - times[:-1] > LOOKBACK - 2 * LONGEST_SCRAPE
    )
    return times[moved]


def _rates(counter: Scraped, reported: _StartTimes) -> Rates:
    """Returns the growth per second between samples, never across a restart or a long gap."""
    times, values = counter.readings
    if len(times) < 2:
        return NO_RATES
    rates, problems = _all_rates(times, values)
    if problems & _TOO_SHORT:
        times, values = _without_copies(counter.readings)
        rates, problems = _all_rates(times, values)
    crossings = reported.crossings(counter.labels.get("id", ""), times)
    if not (crossings or problems & _RESET_OR_GAP):
        return rates
    valid = (rates.values >= 0) & (rates.lengths <= LOOKBACK)
    valid[crossings] = False
    return select(rates, valid)


def _all_rates(times: Ints, values: Floats) -> tuple[Rates, int]:
    """Returns the rate of every interval of a counter, and the problems that some of them have."""
    cores, lengths = np.empty(len(times) - 1), np.empty(len(times) - 1, np.int64)
    return Rates(times[1:], cores, lengths), _counter_rates(times, values, cores, lengths)


@compiled
def _counter_rates(times: Ints, values: Floats, rates: Floats, lengths: Ints) -> int:
    """Writes each interval's rate and length, and returns the flags of the problems that it saw."""
    invalid = short = False
    for at in range(len(rates)):
        later = np.uint64(at + 1)
        length, growth = times[later] - times[at], values[later] - values[at]
        rates[at], lengths[at] = growth * SECOND / (length if length > 0 else 1), length
        invalid |= (growth < 0) | (length > LOOKBACK)
        short |= length < _SOONEST_REFRESH
    return invalid * _RESET_OR_GAP | short * _TOO_SHORT


def _without_copies(counter: Readings) -> Readings:
    """Drops the copies of a reading that a quick scrape gets if it ignores cAdvisor's timestamps.

    Left in, the copies would turn steady work into zeros and spikes.
    """
    times, values = counter
    changes = run_starts(values)
    age = times - np.repeat(times[changes], np.diff(changes, append=len(times)))
    quick = times[1:] - times[:-1] < _SOONEST_REFRESH
    copies = (age > 0) & (age < _LATEST_REFRESH) & np.append(False, quick) & np.append(quick, False)
    return select(counter, ~copies)


def _starts(counters: Sequence[Scraped], reported: _StartTimes, rates: Rates) -> tuple[int, ...]:
    """Returns a container's start times: cAdvisor's, and restarts that only counters show."""
    known = reported.known()
    starts = set(known)
    if len(counters) == 1 and len(rates.times) == len(counters[0].readings.times) - 1:
        return tuple(sorted(starts))  # every interval gave a rate, so the counter never fell
    for counter, near in zip(counters, duplicates.neighbours(counters), strict=True):
        others = (counters[i] for i in near if duplicates.another_run(counter, counters[i]))
        for time in _restarts(counter.readings, [other.readings.times for other in others]):
            if bisect_right(known, time) == bisect_right(known, time - LONGEST_SCRAPE):
                starts.add(time)
    return tuple(sorted(starts))


def _first_rates(counters: Sequence[Scraped], reported: _StartTimes) -> Rates:
    """Returns the CPU rate from each start to the first sample after it."""
    found: list[_FirstRate] = []
    for labels, readings in counters:
        found += reported.first_rates(labels.get("id", ""), readings)
    if not found:
        return NO_RATES
    times, cores, lengths = zip(*_first_of_each_run(found) if found[1:] else found, strict=True)
    return Rates(np.array(times), np.array(cores), np.array(lengths))
