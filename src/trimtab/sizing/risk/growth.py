"""Detects steady growth: a trend that the estimate extends, and a memory leak that it reports."""

import math
from itertools import combinations, pairwise

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import describe
from trimtab.base.series import Floats, Ints
from trimtab.sizing.risk import history
from trimtab.sizing.risk.series import SlotSeries
from trimtab.usage.profile import SLOTS_PER_HOUR

_MEDIAN = np.array([0.5])
_DAYS_OF_GROWTH = history.WEEK_DAYS  # fewer could be the rising side of a weekly cycle
_RISING_PAIRS = 0.9  # the share of all pairs of days that must show the growth
_EVEN_GROWTH = 0.25  # of the median slope, so that a step is not taken for a trend
_QUARTER = history.DAY // 4
_NEWEST_DAYS = 3

# In the search for leaks, times are in hours, and a level is the least memory of one hour.
_DAY_HOURS = 24
_WEEK_HOURS = history.WEEK_DAYS * _DAY_HOURS
_PARTS = 6  # a climb is split into this many parts, and each must be above the last
_LONG_CLIMB = 4 * _DAY_HOURS  # longer than a cache usually takes to fill, or a weekly cycle to rise
_DROP = 0.85  # memory has dropped if it is below this share of the hour before
_MIN_DAILY_SHARE = 0.01
_CLEAR_RATIO = 1.15
_EVEN_STEP = 0.4  # each step of a climb is at least this share of the mean step


def growth_per_day(past: history.LogHistory) -> float:
    """Returns the growth per day if daily medians rose evenly for a week to a new high, or 0."""
    counts, medians = past.days.counts, past.days.quantiles(_MEDIAN)[:, 0].tolist()
    if len(medians) < _DAYS_OF_GROWTH or medians[0] <= max(medians[_NEWEST_DAYS:]):
        return 0  # the common case
    enough = max(counts) * 0.75
    whole = [
        (age, math.exp(level))
        for age, level, count in zip(past.days.ages, medians, counts, strict=True)
        if count >= enough
    ]
    if len(whole) < _DAYS_OF_GROWTH:
        return 0
    lately = _slopes(whole[:_DAYS_OF_GROWTH])
    slope = history.median(np.array(lately))

    def is_even(slopes: list[float]) -> bool:
        return sum(each > _EVEN_GROWTH * slope for each in slopes) / len(slopes) >= _RISING_PAIRS

    # A cache that fills again after a restart stops where it stood before.
    is_new = whole[0][1] - math.exp(max(medians[_NEWEST_DAYS:])) > slope
    if slope > 0 and is_new and (is_even(lately) or is_even(_slopes(whole))):
        return 0 if _has_stopped(past, slope) else slope
    return 0


def _has_stopped(past: history.LogHistory, slope: float) -> bool:
    """Whether the last quarter of a day shows much less growth than `slope` a day."""
    quarters = past.grid[:2].reshape(-1, _QUARTER)
    levels = np.exp(history.row_quantiles(history.ascending_rows(quarters), _MEDIAN)[:, 0]).tolist()
    if math.inf in levels:
        return False
    newest, *before = (4 * (new - old) / slope for new, old in pairwise(levels))
    # Only a series without a daily cycle can be compared with the quarter just before.
    levelled_off = newest < _EVEN_GROWTH and all(0.5 < step < 2 for step in before[3:])
    return levelled_off or levels[0] - levels[4] < _EVEN_GROWTH * slope


def _slopes(days: list[tuple[int, float]]) -> list[float]:
    """Returns the growth per day between every two days, given as (age, level), newest first."""
    return [(new - old) / (then - age) for (age, new), (then, old) in combinations(days, 2)]


def leak_note(
    usage: SlotSeries, starts: Ints, limit: float | None, growth: float, without_cache: float | None
) -> Note | None:
    """Returns the `leak` note, with the time until the limit, if memory climbs at an even rate.

    `starts` has the hours in which the container is known to have started. `growth` is what the
    estimate adds for each day, if anything. `without_cache` is the peak less page cache, if known.
    """
    hours = usage.slots // SLOTS_PER_HOUR
    firsts = (hours[1:] != hours[:-1]).nonzero()[0] + 1
    if len(firsts) < 2 * _PARTS:
        return None
    levels = np.minimum.reduceat(usage.values, firsts).astype(np.float64)
    hours = hours[firsts]
    drops = ((levels[1:] < _DROP * levels[:-1]).nonzero()[0] + 1).tolist()
    sawtooth = _sawtooth(hours, levels, drops, starts)
    if growth < _MIN_DAILY_SHARE * levels.item(-1):
        growth = 0
    if not (rate := sawtooth or _long_climb(hours, levels, drops) or growth):
        return None
    used = usage.values.item(-1)
    if without_cache is not None and without_cache < usage.values.max():
        # Only page cache grew, unless the rest is now more than the whole working set once was.
        if without_cache < _CLEAR_RATIO * np.quantile(levels, 0.1):
            return None
        used = min(used, without_cache)
    text = f"Memory grows by {describe('memory', rate)} a day"
    text += " and starts over at each restart" if sawtooth else " and has not levelled off"
    if limit:
        days = max(limit - used, 0) / rate
        wait = "less than a day" if days < 1 else f"about {days:.0f} day{'s' * (round(days) > 1)}"
        outcome = f"at that rate it reaches its limit of {describe('memory', limit)} in {wait}"
    else:
        outcome = "it has no memory limit, so it can grow until its node runs short"
    return Note("leak", f"{text}, which looks like a leak; {outcome}.")


def _sawtooth(hours: Ints, levels: Floats, drops: list[int], starts: Ints) -> float:
    """Returns memory's daily growth if it climbed throughout its last two runs, or else 0."""
    runs = [(a, b) for a, b in pairwise([0, *drops, len(levels)]) if b - a > _PARTS][-2:]
    if len(runs) < 2 or len(levels) - runs[1][1] > _PARTS:
        return 0
    (start, drop), _ = runs
    # With no restart on record, a drop after just a day or a week is taken for a cycle of the load.
    length = hours.item(drop) - hours.item(start)
    cycle = not start or length < 1.5 * _DAY_HOURS or abs(length - _WEEK_HOURS) <= _DAY_HOURS
    if cycle and not (abs(starts.astype(np.int64) - hours.item(drop)) <= 1).any():
        return 0
    rate = 0.0
    for first, stop in runs:
        # A run's first hour is its warm-up.
        if not (rate := _even_rate(hours[first + 1 : stop], levels[first + 1 : stop])):
            break
    return rate


def _long_climb(hours: Ints, levels: Floats, drops: list[int]) -> float:
    """Returns the daily growth if memory has climbed for days to a new high, or else 0."""
    if (
        len(levels) < _LONG_CLIMB - 1 or levels.argmax() < len(levels) - _DAY_HOURS
    ):  # the common case
        return 0
    rate = 0.0
    if not drops or len(levels) - drops[-1] >= _LONG_CLIMB:
        rate = _even_rate(hours[-_LONG_CLIMB:], levels[-_LONG_CLIMB:])
        until_yesterday = slice(-_LONG_CLIMB - _DAY_HOURS, -_DAY_HOURS)
        if not rate and _even_rate(hours[until_yesterday], levels[until_yesterday]):
            return 0  # it has just levelled off
    if not rate and len(levels) >= _WEEK_HOURS - 1:  # whole days, to see through a daily cycle
        rate = _even_rate(hours[-_PARTS * _DAY_HOURS :], levels[-_PARTS * _DAY_HOURS :], _DAY_HOURS)
    # What is only back at the level that it had before it dropped is a cache that has filled again.
    earlier = levels[: -_LONG_CLIMB + _DAY_HOURS].max()
    return rate if levels[-_DAY_HOURS:].max() > earlier + rate else 0


def _even_rate(hours: Ints, levels: Floats, size: int = 0) -> float:
    """Returns the daily growth if each part of `size` hours is well above the last, or else 0."""
    size = size or len(levels) // _PARTS
    parts = [history.median(part) for part in levels[-size * _PARTS :].reshape(_PARTS, size)]
    step = (parts[-1] - parts[0]) / (_PARTS - 1)
    if step <= 0 or any(new - old < _EVEN_STEP * step for old, new in pairwise(parts)):
        return 0
    # Medians hide a climb that ended within the last part, so its end is compared by itself.
    tail = max(size // 4, 1)
    if (
        history.median(levels[-tail:]) - history.median(levels[-size - tail : -size])
        < _EVEN_STEP * step
    ):
        return 0
    rate = (
        step * _DAY_HOURS * (_PARTS - 1) / (hours.item(-1) - hours.item(-1 - size * (_PARTS - 1)))
    )
    return float(rate) if rate >= _MIN_DAILY_SHARE * parts[-1] else 0
