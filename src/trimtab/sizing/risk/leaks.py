"""Finds memory that climbs at an even rate for as long as its container runs."""

from itertools import pairwise

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import describe
from trimtab.base.series import Floats, Ints
from trimtab.sizing.risk.loops import WEEK_DAYS
from trimtab.sizing.risk.past import median
from trimtab.sizing.risk.series import Series
from trimtab.usage.profile import SLOTS_PER_HOUR

# In this module a time is a number of hours, and a level is the least memory of one hour.
_DAY = 24
_WEEK = WEEK_DAYS * _DAY
_PARTS = 6
_LONG_CLIMB = 4 * _DAY  # longer than a cache usually takes to fill, or a weekly cycle to rise
_DROP = 0.85  # of the hour before
_LEAST_DAILY_SHARE = 0.01
_CLEARLY = 1.15
_EVEN = 0.4  # each step of a climb is at least this share of the mean step


def leak_note(
    memory: Series, restarts: Ints, limit: float | None, growth: float, without_cache: float | None
) -> Note | None:
    """Names a leak, with the time until the limit.

    `restarts` has the hours in which the container is known to have started. `growth` is what the
    estimate adds for each day, if anything. `without_cache` is the peak less page cache, if known.
    """
    hours = memory.slots // SLOTS_PER_HOUR
    firsts = (hours[1:] != hours[:-1]).nonzero()[0] + 1
    if len(firsts) < 2 * _PARTS:
        return None
    levels = np.minimum.reduceat(memory.values, firsts).astype(np.float64)
    hours = hours[firsts]
    drops = ((levels[1:] < _DROP * levels[:-1]).nonzero()[0] + 1).tolist()
    sawtooth = _sawtooth(hours, levels, drops, restarts)
    if growth < _LEAST_DAILY_SHARE * levels.item(-1):
        growth = 0
    if not (rate := sawtooth or _long_climb(hours, levels, drops) or growth):
        return None
    used = memory.values.item(-1)
    if without_cache is not None and without_cache < memory.values.max():
        # Only page cache grew, unless the rest is now more than the whole working set once was.
        if without_cache < _CLEARLY * np.quantile(levels, 0.1):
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


def _sawtooth(hours: Ints, levels: Floats, drops: list[int], restarts: Ints) -> float:
    """The daily growth, if the last two runs both climbed until they ended; otherwise 0."""
    runs = [(a, b) for a, b in pairwise([0, *drops, len(levels)]) if b - a > _PARTS][-2:]
    if len(runs) < 2 or len(levels) - runs[1][1] > _PARTS:
        return 0
    (start, drop), _ = runs
    # With no restart on record, a drop after just a day or a week is taken for a cycle of the load.
    length = hours.item(drop) - hours.item(start)
    cycle = not start or length < 1.5 * _DAY or abs(length - _WEEK) <= _DAY
    if cycle and not (abs(restarts.astype(np.int64) - hours.item(drop)) <= 1).any():
        return 0
    rate = 0.0
    for first, stop in runs:
        # A run's first hour is its warm-up.
        if not (rate := _even_rate(hours[first + 1 : stop], levels[first + 1 : stop])):
            break
    return rate


def _long_climb(hours: Ints, levels: Floats, drops: list[int]) -> float:
    """The daily growth, if it has climbed for days and past every earlier level; otherwise 0."""
    if len(levels) < _LONG_CLIMB - 1 or levels.argmax() < len(levels) - _DAY:  # as is usual
        return 0
    rate = 0.0
    if not drops or len(levels) - drops[-1] >= _LONG_CLIMB:
        rate = _even_rate(hours[-_LONG_CLIMB:], levels[-_LONG_CLIMB:])
        until_yesterday = slice(-_LONG_CLIMB - _DAY, -_DAY)
        if not rate and _even_rate(hours[until_yesterday], levels[until_yesterday]):
            return 0  # it has just levelled off
    if not rate and len(levels) >= _WEEK - 1:  # whole days, to see through a daily cycle
        rate = _even_rate(hours[-_PARTS * _DAY :], levels[-_PARTS * _DAY :], _DAY)
    # What is only back at the level that it had before it dropped is a cache that has filled again.
    earlier = levels[: -_LONG_CLIMB + _DAY].max()
    return rate if levels[-_DAY:].max() > earlier + rate else 0


def _even_rate(hours: Ints, levels: Floats, size: int = 0) -> float:
    """The growth a day, if each part lies well above the one before; otherwise 0."""
    size = size or len(levels) // _PARTS
    parts = [median(part) for part in levels[-size * _PARTS :].reshape(_PARTS, size)]
    step = (parts[-1] - parts[0]) / (_PARTS - 1)
    if step <= 0 or any(new - old < _EVEN * step for old, new in pairwise(parts)):
        return 0
    # Medians hide a climb that ended within the last part, so its end is compared by itself.
    tail = max(size // 4, 1)
    if median(levels[-tail:]) - median(levels[-size - tail : -size]) < _EVEN * step:
        return 0
    rate = step * _DAY * (_PARTS - 1) / (hours.item(-1) - hours.item(-1 - size * (_PARTS - 1)))
    return float(rate) if rate >= _LEAST_DAILY_SHARE * parts[-1] else 0
