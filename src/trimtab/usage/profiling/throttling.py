"""How often a CPU limit held a container back, hour by hour."""

from collections.abc import Sequence

import numpy as np

from trimtab.base.series import Floats, Rates, reach, within
from trimtab.base.times import HOUR, SECOND, Span
from trimtab.usage.profile import MIN_THROTTLED, NO_THROTTLING, Throttling
from trimtab.usage.profiling import loops
from trimtab.usage.samples import PodUsage


def is_throttled(throttled: Rates, span: Span) -> bool:
    """Whether any hour would be kept, so that the pod's count of all periods is worth reading."""
    rates = within(throttled, span)
    return bool(len(rates.times) and _hourly(rates, *reach([rates], HOUR)).max() >= MIN_THROTTLED)


def most_throttled(pods: Sequence[PodUsage], span: Span) -> Throttling:
    counted = [pod for pod in pods if len(pod.throttled.times)]
    counters = [[within(rates, span) for rates in (pod.periods, pod.throttled)] for pod in counted]
    counters = [both for both in counters if all(len(rates.times) for rates in both)]
    if not counters:
        return NO_THROTTLING
    first, count = reach([rates for both in counters for rates in both], HOUR)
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
    """The counter's growth in each hour."""
    growth = np.zeros(count)
    loops.hourly_growth(*rates, first_hour, growth)
    return np.asarray(np.rint(np.minimum(growth / SECOND, np.iinfo(np.int32).max)))
