"""Changes of level: when a rise or a fall is believed, and what is covered until then."""

import math
from itertools import accumulate

import numpy as np

from trimtab.base.resources import Resource
from trimtab.base.series import Floats
from trimtab.sizing.risk.growth import growth_per_day
from trimtab.sizing.risk.past import DAY, WEEK_DAYS, Past, quantiles

_LEVELS = np.array([0.5, 0.95])
_CLEAR_GAP = float(np.log(1.15))
_LEAST_DAYS_BEFORE = 3
_DAYS_TO_TRUST_A_RISE = 2
_WEEKEND_DAYS = 2
_BUSY_LEVELS = np.array([0.8, 0.95])
_CLEAR_FALL = math.log(1.4)
_ALIKE = 0.2  # how far days may differ and still be at one level, as a logarithm


def days_since_shift(resource: Resource, past: Past, *, healthy: bool) -> int | None:
    """The newest days that all lie clearly above, or below, all the days before them."""
    usual, high = past.days.quantiles(_LEVELS).T.tolist()
    found = [
        days for days in _apart([usual, high], _LEAST_DAYS_BEFORE) if days >= _DAYS_TO_TRUST_A_RISE
    ]
    if healthy:
        # A single day of high memory, long ago, may be a rare peak rather than an earlier level.
        least_before = 1 if resource == "cpu" else _LEAST_DAYS_BEFORE
        fell = _apart([[-each for each in usual], [-each for each in high]], least_before)
        found += (days for days in fell if days >= _days_to_trust_a_fall(high))
    if not found or growth_per_day(past):
        return None
    return int(past.days.ages[max(found) - 1]) + 1


def _days_to_trust_a_fall(high: list[float]) -> int:
    """Gives the days that a fall in usage must last before it counts, which is over a week.

    If usage fell in two steps, the first may have been a weekend, so two days are added.
    """
    lately, before = high[: WEEK_DAYS - 1], high[WEEK_DAYS - 1 : WEEK_DAYS + 1]
    in_two_steps = bool(before) and max(before) > _middle(lately) + _CLEAR_FALL
    return WEEK_DAYS + 1 + _WEEKEND_DAYS * in_two_steps


def _apart(levels: list[list[float]], least_before: int) -> set[int]:
    """Each number of newest days that lie clearly above the older ones, at every level."""
    if levels[0][0] - max(levels[0][-least_before:]) <= _CLEAR_GAP:  # as is usual
        return set()
    found = set(range(1, len(levels[0]) - least_before))
    for daily in levels:
        if found:
            lowest, highest = list(accumulate(daily, min)), list(accumulate(daily[::-1], max))[::-1]
            # The day between the two stretches holds some of each, and belongs to neither.
            found = {days for days in found if lowest[days - 1] - highest[days + 1] > _CLEAR_GAP}
    return found


def earlier_level(
    past: Past, needs: Floats, horizon: int, risks: Floats, healthy: bool
) -> Floats | None:
    """The highest level that held for most of a week, unless it ended over a week ago.

    This keeps a weekend, a holiday or an outage from lowering the request. A week counts if most
    of its days were alike, or if every day since lies clearly below it. `needs` has a row a day.
    The quiet days of a container that is not healthy prove nothing, however many they are.
    """
    busy, high = past.days.quantiles(_BUSY_LEVELS).T.tolist()
    reach = _days_to_trust_a_fall(high) if healthy else len(high)
    # One day ahead, only a plain fall is doubted: the last days usually tell tomorrow's level.
    tomorrow = healthy and horizon < 2 * DAY
    starts, quiet_days = [], 0
    for start in range(min(reach, len(high) - 1)):
        week = high[start : start + WEEK_DAYS]
        level = _middle(week)
        fell = (
            start > 0
            and max(high[:start]) < level - _CLEAR_FALL
            and max(busy[:start]) < _middle(busy[start : start + WEEK_DAYS]) - _CLEAR_FALL
        )
        if tomorrow and not fell:
            continue
        alike = 2 * sum([abs(each - level) < _ALIKE for each in week]) > len(week)
        if alike or (fell and not tomorrow):
            starts.append(start)
            quiet_days = start if fell else quiet_days
    if not starts:
        return None
    by_risk = needs.T.tolist()
    floor = np.array([max(_middle(days[at : at + WEEK_DAYS]) for at in starts) for days in by_risk])
    if quiet_days:
        before = past.days.ascending[quiet_days : quiet_days + WEEK_DAYS]
        floor = np.maximum(floor, quantiles(before, 1 - risks))
    # If tomorrow's weekday was quiet a week ago too, it is part of the weekly cycle.
    last_week = (past.days.ages == WEEK_DAYS - 1).nonzero()[0].tolist() if tomorrow else []
    reached = [days[last_week[0]] if last_week else max(days[:reach]) for days in by_risk]
    return np.asarray(np.minimum(floor, reached))


def _middle(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]
