"""When a container started: as cAdvisor says, or as its CPU counter shows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.series import Ints, Readings, Scraped
from trimtab.base.times import SECOND, Span
from trimtab.usage.samples import LONGEST_SCRAPE, LOOKAHEAD, LOOKBACK


class Start(NamedTuple):
    time: int
    seen: int  # the first scrape that reported it


class Opening(NamedTuple):
    """A run's first sample, whose counter already holds what was burnt since the start."""

    time: int
    cores: float
    length: int


class StartTimes:
    """What the start-time series of one container in one pod report, by container id."""

    def __init__(self, series: Sequence[Scraped] = ()) -> None:
        self._starts: dict[str, list[Start]] = {}
        self._changes: dict[str, list[Span]] = {}  # the two scrapes around each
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
                starts.append(Start(int(time), seen))
            first = last + 1

    def _runs(self, run: str) -> Iterable[str]:
        """A series without an id may be about any run."""
        return (run, "") if run else self._starts

    def known(self, run: str = "") -> list[int]:
        """The starts that were reported promptly. Others may lie beyond what was read."""
        return sorted(
            time
            for each in self._runs(run)
            for time, seen in self._starts.get(each, ())
            if seen - time <= LOOKAHEAD
        )

    def crossings(self, run: str, times: Ints) -> Iterator[int]:
        """The indices of a counter's intervals that have a start within them."""
        for each in self._runs(run):
            for time, seen in self._starts.get(each, ()):
                if times.item(0) < time <= times.item(-1):
                    at = int(times.searchsorted(time))
                    if seen - times[at] <= LOOKAHEAD:
                        yield at - 1
            # This also holds where the node's clock differs from the scraper's.
            for before, after in self._changes.get(each, ()):
                at = int(times.searchsorted(after, "right")) - 1
                if at > 0 and times[at] > before:
                    yield at - 1

    def openings(self, run: str, counter: Readings) -> Iterator[Opening]:
        times, values = counter
        first, last = times.item(0), times.item(-1)
        latest = {
            int(times.searchsorted(start)) if start > first else 0: start
            for start in self.known(run)
            if start <= last
        }
        for at, start in latest.items():
            time, burnt = times.item(at), values.item(at)
            # cAdvisor can move a start time while the counter runs on, with days of work in it.
            recent = at and time - times[at - 1] <= LOOKBACK - LONGEST_SCRAPE
            ran_on = recent and burnt >= values[at - 1]
            if SECOND <= time - start <= LONGEST_SCRAPE and burnt >= 0 and not ran_on:
                yield Opening(time, burnt * SECOND / (time - start), time - start)


def first_of_each_run(openings: Sequence[Opening]) -> list[Opening]:
    """Several scrapers each have a first sample."""
    ordered = sorted(openings)
    return [
        opening
        for at, opening in enumerate(ordered)
        if not at or ordered[at - 1].time <= opening.time - opening.length
    ]


def restarts(counter: Readings, other_runs: Sequence[Ints]) -> list[int]:
    """The first samples after a drop, or after the samples of a container with another id."""
    times, values = counter
    drops = (values[1:] < values[:-1]).nonzero()[0].tolist()
    found = [int(times[at + 1]) for at in drops if times[at + 1] - times[at] <= LONGEST_SCRAPE]
    if other_runs:
        fresh = times[np.append(True, times[1:] - times[:-1] > LONGEST_SCRAPE)]
        for other in other_runs:
            follows = other.searchsorted(fresh) > other.searchsorted(fresh - LONGEST_SCRAPE)
            found += fresh[follows].tolist()
    return found
