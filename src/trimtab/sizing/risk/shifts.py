"""Detects level shifts: lasting rises and falls in usage, after which older history misleads.

A rise counts sooner than a fall, since a wrong cut does harm. Either counts sooner if it came with
a rollout. Until a fall counts, `earlier_level` is a floor.
"""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from trimtab.base.resources import Resource
from trimtab.base.series import Floats
from trimtab.sizing.risk.growth import growth_per_day
from trimtab.sizing.risk.history import DAY, HOUR, WEEK_DAYS, LogHistory, median, quantiles
from trimtab.sizing.risk.series import SlotSeries
from trimtab.usage.profile import Profile

_SHIFT_QUANTILES = np.array([0.5, 0.95])
_CLEAR_RATIO = 1.15  # two levels that differ by more than this are clearly apart
_CLEAR_GAP = float(np.log(_CLEAR_RATIO))
_MIN_DAYS_BEFORE = 3
_DAYS_TO_CONFIRM_RISE = 2
_WEEKEND_DAYS = 2
_BUSY_QUANTILES = np.array([0.8, 0.95])
_CLEAR_FALL = math.log(1.4)
_SAME_LEVEL = 0.2  # how far days may differ and still be at one level, as a logarithm

_MAX_ADDED = 4  # rescaling adds at most this many times the rise in the median
_WEEK = WEEK_DAYS * DAY
_FRESH_ROLLOUT = 3 * DAY  # after this long, the series itself shows a rollout's rise
_MIN_ROLLOUT_AGE = 2 * DAY - HOUR  # how long a rollout must have run before its fall counts
_AROUND = 2 * HOUR  # the time that is compared on each side of a rollout
_ROLLOUT_QUANTILES = np.array([0.5, 0.95, 0.99])


def days_since_shift(resource: Resource, past: LogHistory, *, healthy: bool) -> int | None:
    """Returns how many days ago usage shifted to a new level, or None. Growth is no shift."""
    medians, high = past.days.quantiles(_SHIFT_QUANTILES).T.tolist()
    rose = _split_points([medians, high], _MIN_DAYS_BEFORE)
    found = [days for days in rose if days >= _DAYS_TO_CONFIRM_RISE]
    if healthy:
        # A single day of high memory, long ago, may be a rare peak rather than an earlier level.
        min_before = 1 if resource == "cpu" else _MIN_DAYS_BEFORE
        fell = _split_points([[-each for each in medians], [-each for each in high]], min_before)
        found += (days for days in fell if days >= _days_to_confirm_fall(high))
    if not found or growth_per_day(past):
        return None
    return past.days.ages[max(found) - 1] + 1


def _days_to_confirm_fall(high: list[float]) -> int:
    """Returns how many days a fall in usage must last to count as a level shift: over a week.

    If usage fell in two steps, the first may have been a weekend, so two days are added.
    """
    lately, before = high[: WEEK_DAYS - 1], high[WEEK_DAYS - 1 : WEEK_DAYS + 1]
    in_two_steps = bool(before) and max(before) > _upper_median(lately) + _CLEAR_FALL
    return WEEK_DAYS + 1 + _WEEKEND_DAYS * in_two_steps


def _split_points(levels: list[list[float]], min_before: int) -> set[int]:
    """Returns each n for which the newest n days are clearly above the older ones in every row."""
    if levels[0][0] - max(levels[0][-min_before:]) <= _CLEAR_GAP:  # the common case
        return set()
    found = set(range(1, len(levels[0]) - min_before))
    for daily in levels:
        if found:
            lowest, highest = list(accumulate(daily, min)), list(accumulate(daily[::-1], max))[::-1]
            # The day between the two periods holds some of each, and belongs to neither.
            found = {days for days in found if lowest[days - 1] - highest[days + 1] > _CLEAR_GAP}
    return found


def earlier_level(
    past: LogHistory, needs: Floats, horizon: int, risks: Floats, healthy: bool
) -> Floats | None:
    """Returns a floor for each risk from a recent week's level of usage, or None if none counts.

    This floor keeps a weekend, a holiday or an outage from lowering the request. A week counts if
    most of its days were alike, or if every day since lies clearly below it. `needs` has what each
    day needed at each risk. If the container is not healthy, no number of quiet days ends the
    floor.
    """
    busy, high = past.days.quantiles(_BUSY_QUANTILES).T.tolist()
    lookback = _days_to_confirm_fall(high) if healthy else len(high)
    # One day ahead, only a plain fall is covered: the last days usually tell tomorrow's level.
    tomorrow = healthy and horizon < 2 * DAY
    starts, quiet_days = [], 0
    for start in range(min(lookback, len(high) - 1)):
        week = high[start : start + WEEK_DAYS]
        level = _upper_median(week)
        fell = (
            start > 0
            and max(high[:start]) < level - _CLEAR_FALL
            and max(busy[:start]) < _upper_median(busy[start : start + WEEK_DAYS]) - _CLEAR_FALL
        )
        if tomorrow and not fell:
            continue
        alike = 2 * sum([abs(each - level) < _SAME_LEVEL for each in week]) > len(week)
        if alike or (fell and not tomorrow):
            starts.append(start)
            quiet_days = start if fell else quiet_days
    if not starts:
        return None
    by_risk = needs.T.tolist()
    floor = np.array(
        [max(_upper_median(days[at : at + WEEK_DAYS]) for at in starts) for days in by_risk]
    )
    if quiet_days:
        before = past.days.ascending[quiet_days : quiet_days + WEEK_DAYS]
        floor = np.maximum(floor, quantiles(before, 1 - risks))
    # If tomorrow's weekday was quiet a week ago too, it is part of the weekly cycle.
    last_week = [at for at, age in enumerate(past.days.ages) if tomorrow and age == WEEK_DAYS - 1]
    reached = [days[last_week[0]] if last_week else max(days[:lookback]) for days in by_risk]
    return np.asarray(np.minimum(floor, reached))


def _upper_median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]


class RolloutShift(NamedTuple):
    """A change in the level of usage that came with a rollout."""

    slot: int  # of the rollout
    ratio: float  # use after it, over use before it


def rollout_slots(profile: Profile) -> list[int]:
    """Returns the slot in which each revision but the oldest first ran, newest first."""
    starts = (int(peaks.slots.item(0)) for peaks in profile.memory.values())
    return sorted(starts, reverse=True)[:-1]


def rise_since(series: SlotSeries, rollout: int) -> RolloutShift | None:
    """Returns usage's rise since a recent rollout, over the same hours of earlier days, or None."""
    slots, values = series
    if not HOUR <= slots.item(-1) - rollout <= _FRESH_ROLLOUT:
        return None
    end = slots.item(-1) + 1
    start = max(rollout, end - DAY)
    ages = [age for age in range(0, _WEEK + DAY, DAY) if not age or end - age <= rollout]
    edges = np.array([(start - age, end - age) for age in ages], slots.dtype)
    now, *earlier = (
        median(values[first:stop])
        for first, stop in slots.searchsorted(edges).tolist()
        if first < stop
    )
    before = max(earlier, default=0)
    return RolloutShift(rollout, now / before) if before and now > _CLEAR_RATIO * before else None


def falls_since(series: SlotSeries, rollouts: list[int]) -> Iterator[RolloutShift]:
    """Yields the falls in usage that these rollouts caused."""
    end = series.slots.item(-1) + 1
    if not (rollouts := [at for at in rollouts if _MIN_ROLLOUT_AGE <= end - at <= _WEEK + DAY]):
        return
    today, last_week = (series.between(stop - DAY, stop) for stop in (end, end - _WEEK))
    if len(last_week) and _CLEAR_RATIO * median(today) <= median(last_week):  # which is rare
        yield from filter(None, (_fall_since(series, rollout) for rollout in rollouts))


def _fall_since(series: SlotSeries, rollout: int) -> RolloutShift | None:
    """Returns the fall in usage that a rollout caused, or None if a weekend could explain it.

    Each day since must lie clearly below the same weekday before the rollout, and use must have
    dropped at the rollout itself. The ratio is that of the day that fell least.
    """
    end = series.slots.item(-1) + 1
    settled = rollout + HOUR  # old pods run beside the new ones for a while
    ratio = 0.0
    for stop in range(min(end, rollout + _WEEK), settled, -DAY):
        ratio = max(ratio, _over_last_week(series, max(stop - DAY, settled), stop).max())
        if not ratio * _CLEAR_RATIO < 1:
            return None
    before = _over_last_week(series, rollout - _AROUND, rollout).item(0)
    after = _over_last_week(series, settled, settled + _AROUND).item(0)
    # Usage must be nearer its old level just before the rollout, and its new one just after.
    return RolloutShift(rollout, float(ratio)) if after < ratio**0.5 < before < np.inf else None


def _over_last_week(series: SlotSeries, start: int, stop: int) -> Floats:
    """Divides a period's quantiles by those of a week before. Missing data gives infinity."""
    now, then = series.between(start, stop), series.between(start - _WEEK, stop - _WEEK)
    if (
        2 * min(len(now), len(then)) < stop - start
        or not (base := quantiles(then, _ROLLOUT_QUANTILES)).all()
    ):
        return np.full(len(_ROLLOUT_QUANTILES), np.inf)
    return quantiles(now, _ROLLOUT_QUANTILES) / base


def rescaled(series: SlotSeries, shift: RolloutShift) -> SlotSeries:
    """Scales the history from before a rollout to the level after it."""
    slots, values = series
    scaled = values * shift.ratio
    if shift.ratio < 1:
        return SlotSeries(slots, np.where(slots < shift.slot + HOUR, scaled, values))
    # A rise from next to nothing is a large ratio, which must not multiply the old bursts.
    old = slots < shift.slot
    added = median(values[~old]) * (1 - 1 / shift.ratio)
    return SlotSeries(slots, np.where(old, np.minimum(scaled, values + _MAX_ADDED * added), values))
