"""Finds incidents in the raw series of cAdvisor and kube-state-metrics.

Whether a sample is an incident depends only on the samples within CONTEXT of it, so the result is
the same wherever a window is split. docs/signals.md has the rules in words.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from trimtab.base.resources import MI
from trimtab.base.series import NO_READINGS, Floats, Ints, Mask, Readings, Scraped
from trimtab.base.times import HOUR, MINUTE, SECOND, Span
from trimtab.k8s.incidents import CRASH_LOOP_RESTARTS
from trimtab.usage.samples import LONGEST_SCRAPE

CONTEXT = HOUR
LEAST_SWAP = 32 * MI
_STALL_PERIOD = 5 * MINUTE
_STALLED_SHARE = 0.05
LEAST_STALL_SECONDS = _STALLED_SHARE * _STALL_PERIOD / SECOND
# While only some threads wait, the others work, so it takes more of that to show a shortage.
LEAST_WAIT_SECONDS = 0.2 * _STALL_PERIOD / SECOND
_CRASH_LOOP_PERIOD = 30 * MINUTE
_LASTING = 5 * MINUTE
_STATE_GAP = 30 * MINUTE  # a state that shows again after a shorter gap is the same one

_Series = Sequence[Scraped]  # of one container or pod, from every scraper and every run


class Symptom(NamedTuple):
    """The times of the samples that show one kind of incident. `sign` describes it to the user."""

    times: Ints
    sign: str
    kind: Literal["memory-shortage", "crash-loop"] = "memory-shortage"
    inferred: bool = False

    def hourly(self, span: Span) -> list[int]:
        """Returns the time of the symptom's first sample in each hour of `span`."""
        if not len(self.times):
            return []
        times = self.times[(span.start <= self.times) & (self.times < span.end)]
        firsts: list[int] = times[np.unique(times // HOUR, return_index=True)[1]].tolist()
        return firsts


def when(series: _Series, test: Callable[[Floats], Floats | Mask]) -> Ints:
    """Returns the times of the samples whose values pass the test."""
    return merged(each.readings.times[test(each.readings.values) > 0] for each in series)


def when_set(series: _Series) -> Ints:
    return when(series, lambda values: values > 0)


def merged(times: Iterable[Ints]) -> Ints:
    """Joins ascending arrays of times into one."""
    filled = [each for each in times if len(each)] or [NO_READINGS.times]
    return filled[0] if len(filled) == 1 else np.unique(np.concatenate(filled))


def onsets(times: Ints) -> Ints:
    """Returns the first time of each episode, since a pod's status repeats on every scrape."""
    if not len(times):
        return times
    firsts: Ints = times[np.diff(times, prepend=times[:1] - 2 * _STATE_GAP) > _STATE_GAP]
    return firsts


def lasting_onsets(times: Ints) -> Ints:
    """Returns, for each episode in `times`, the time at which it had lasted five minutes."""
    starts = onsets(times)
    later = times.searchsorted(starts + _LASTING)
    reached = times[later[later < len(times)]]
    lasted: Ints = reached[reached - starts[: len(reached)] < _STATE_GAP]
    return lasted


def near(times: Ints, others: Ints) -> Mask:
    """Marks which of `times` have one of `others` within one scrape interval."""
    before = others.searchsorted(times - LONGEST_SCRAPE)
    return others.searchsorted(times + LONGEST_SCRAPE, "right") > before


def rises(counters: _Series) -> Ints:
    """Returns the times of the samples that are higher than the one before."""
    return merged(_grown_by(each.readings, 1, 0) for each in counters)


def crash_loops(restarts: _Series) -> Ints:
    """Returns the times at which a container has restarted often enough for a crash loop."""
    return merged(
        _grown_by(each.readings, CRASH_LOOP_RESTARTS, _CRASH_LOOP_PERIOD) for each in restarts
    )


def stalls(seconds: _Series) -> Ints:
    """Returns the times at which all threads were stalled on memory for too long (PSI `full`)."""
    return merged(_grown_by(each.readings, LEAST_STALL_SECONDS, _STALL_PERIOD) for each in seconds)


def waits(seconds: _Series) -> Ints:
    """Returns the times at which some threads waited for memory for too long (PSI `some`)."""
    return merged(_grown_by(each.readings, LEAST_WAIT_SECONDS, _STALL_PERIOD) for each in seconds)


def _grown_by(counter: Readings, amount: float, period: int) -> Ints:
    """Returns the times at which a counter has risen by `amount` within `period` or one scrape."""
    times, values = counter
    risen = (values[1:] > values[:-1]).nonzero()[0] + 1
    at = times[risen]
    earlier = np.minimum(times.searchsorted(at - period), risen - 1)
    found: Ints = at[(values[risen] - values[earlier] >= amount) & (at - times[earlier] <= CONTEXT)]
    return found


def oom_events(counters: _Series) -> Ints:
    """Returns the times at which the containers' OOM event counters rose.

    A counter that is already above zero in its first sample also counts as an event, because the
    container may have run out of memory before it was first scraped.
    """

    def of(counter: Scraped) -> Iterator[Ints]:
        yield rises([counter])
        yield onsets(when_set([counter]))

    return merged(times for each in counters for times in of(each))
