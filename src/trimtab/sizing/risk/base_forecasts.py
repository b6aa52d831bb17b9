"""Makes the simple forecasts that blend.py combines, and the features that set their weights.

There is one function for each set of fitted weights. No forecast falls when the risk is lowered,
and no feature depends on the risk. The weights are tied to the order of both, so any change here
needs new weights from benchmarks/risk.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from trimtab.base.compiling import compiled, inlined
from trimtab.base.series import Floats, Ints
from trimtab.sizing.risk.history import (
    DAY,
    HOUR,
    WEEK_DAYS,
    LogHistory,
    median,
    quantiles,
    weighted_quantiles,
)


class BlendInputs(NamedTuple):
    """The forecasts and features of one usage series, for blend.py. All amounts are logarithms."""

    forecasts: Floats  # one row for each forecast, and one column for each risk
    features: Floats  # its levels, relative to one of them, and how much it varies
    spread: float  # how far the series strays from its usual level


_QUANTILES = (0.1, 0.5, 0.8, 0.95, 0.99, 0.998)  # for features, so the same at every risk
_SLOT_WEIGHTS = 0.7 ** np.arange(HOUR)  # within an hour, newest first
_MEMORY_QUANTILES = np.array([0.1, 0.5, 0.95, 0.99, 1])
_DAILY_QUANTILES = np.array([0.5, 0.95, 1])

# The rows of `_summarise`. The first six are levels, and the rest measure how days differ.
NEWEST, MEAN, MAX, MIN, MEDIAN, WEEK_AGO, DEVIATION, MEDIAN_STEP, RECENT_STEP = range(9)
_RECENT_STEPS = 3

Rows = list[list[float]]  # these few figures are quicker to arrange as lists


def cpu_for_days(past: LogHistory, horizon: int, risks: Floats) -> BlendInputs:
    """Forecasts CPU for a day or more, from time-decayed quantiles and each day's quantile."""
    count, each = len(risks), risks.tolist()
    q = np.array([*(1 - r for r in each), *(1 - r / 3 for r in each), *_looser(each), *_QUANTILES])
    recent = past.recent_quantiles((3 * HOUR, 12 * HOUR, 2 * DAY, 10 * DAY), q).tolist()
    at_risk, stricter, looser = (
        [row[at * count : (at + 1) * count] for row in recent] for at in range(3)
    )
    fixed = [row[3 * count :] for row in recent]
    needs = _summary(past, past.days.quantiles(q[:count]), 3, horizon)
    by_day = [needs[row] for row in (NEWEST, MEDIAN, MAX, MEAN, WEEK_AGO)]
    forecasts = np.array([*at_risk, *stricter[1:], *looser[1:3], *by_day])
    daily_levels, changes = _day_to_day(past)
    levels = [*fixed[2], *fixed[3], *fixed[0][1:4:2], *fixed[1][1:4:2]]
    levels += [*daily_levels[1], *daily_levels[2]]
    spread = fixed[3][4] - fixed[3][1] + changes[0][1]
    return BlendInputs(forecasts, _features(levels, fixed[2][3], changes), spread)


def memory_for_days(past: LogHistory, horizon: int, risks: Floats) -> BlendInputs:
    """Forecasts memory, mostly from weighted quantiles and maxima of the daily peaks."""
    daily = past.days.quantiles(_MEMORY_QUANTILES)
    summary = _summary(past, daily, 4, horizon)
    usual, of_peaks = summary[MEAN], [row[-1] for row in summary]
    peaks, latest = daily[:, -1].tolist(), past.values[: 3 * HOUR].tolist()
    highs = [max(peaks), peaks[0], max(peaks[:3]), max(peaks[:WEEK_DAYS]), sorted(peaks)[-2:][0]]
    others = [of_peaks[MEDIAN], usual[-1], daily.item(0, 3), max(latest), of_peaks[WEEK_AGO]]
    each, values = risks.tolist(), np.array(peaks)
    at_risk = [1 - risk for risk in each]
    forecasts = [
        weighted_quantiles(values, _day_weights(past.days.ages, half_life), np.array(q))
        for half_life, q in ((1.5, at_risk), (4.0, at_risk), (4.0, _looser(each)))
    ]
    constants = [[figure] * len(each) for figure in highs + others]
    daily_levels, changes = _day_to_day(past)
    levels = [*usual[:-1], *chain(*daily_levels), *highs[2:]]
    levels += [max(latest), sum(latest) / len(latest)]
    rows = np.array([row.tolist() for row in forecasts] + constants)
    spread = (highs[0] - usual[1]) / 2 + changes[0][2]
    return BlendInputs(rows, _features(levels, usual[-1], changes), spread)


def cpu_for_hours(past: LogHistory, horizon: int, risks: Floats) -> BlendInputs:
    """Forecasts CPU for under a day, from the last hours and the same hours on earlier days."""
    count = len(risks)
    q = np.concatenate([1 - risks, _looser(risks.tolist()), _QUANTILES[:-1]])
    recent = past.recent_quantiles((HOUR // 2, 3 * HOUR, 12 * HOUR, 3 * DAY), q)
    at_risk, looser, fixed = recent[:, :count], recent[:, count : 2 * count], recent[:, 2 * count :]
    hour = past.values[:HOUR]
    latest = [hour[0], hour[:3].max(), hour.max()]
    same, peaks, rises = _same_time_of_day(past, horizon, q, recent[-1])
    constants = np.array([*latest, *peaks[:3], latest[2] + rises[0]])
    level, steps, changes = _hourly_steps(past, 1 - risks)
    by_time_of_day = same[: 2 * count].reshape(2, count)
    repeated = constants[:, None].repeat(count, axis=1)
    forecasts = np.vstack([at_risk, level + steps, looser[[0, 1, 3]], by_time_of_day, repeated])
    levels: list[ArrayLike] = [latest, [hour.mean()], fixed[[0, 3]].ravel()]
    levels += [fixed[1:3, 1::2].ravel(), same[-4:-1], peaks, [level]]
    jitter = np.abs(np.diff(past.values[: 3 * HOUR], prepend=hour[0])).mean()
    relative = np.concatenate(levels) - fixed[0, 2]
    spread = (fixed[3, 4] - fixed[3, 1] + fixed[0, 3] - fixed[0, 0]) / 2
    return BlendInputs(forecasts, np.concatenate([relative, rises, changes, [jitter]]), spread)


def _hourly_steps(past: LogHistory, q: Floats) -> tuple[float, Floats, Floats]:
    """Returns the present level, and forecasts and features of the step to the next hour.

    A step is a value less the level of the hour before it. The forecasts are quantiles of the
    steps: of all hours, of the last day, of the hours near this time of day, and of all hours moved
    by the median step at this time.
    """
    hours = past.grid.reshape(-1, HOUR)
    weights = _SLOT_WEIGHTS * (hours < np.inf)
    with np.errstate(invalid="ignore"):
        levels = np.nansum(weights * hours, axis=1) / weights.sum(axis=1)
    steps = hours[:-1] - levels[1:, None]
    steps[np.isnan(steps)] = np.inf
    ages = np.arange(len(steps))
    same = ages % 24 == 23
    near = ((ages + 2) % 24 < 3) & (ages > 0)
    wanted = np.append(q, [0.5, 0.95])
    found = [np.zeros(len(wanted))]
    for part in (steps, steps[:24], steps[near], steps[same]):
        found.append(quantiles(part, wanted) if part.min(initial=np.inf) < np.inf else found[-1])
    rows = np.array(found[1:])
    forecasts = np.vstack([rows[:3, :-2], rows[0, :-2] + (rows[2, -2] + rows[3, -2]) / 2])
    return levels[0], forecasts, rows[:, -2:].ravel()[1:]


def _looser(risks: list[float]) -> list[float]:
    """Returns the quantiles for three times each risk."""
    return [1 - min(3 * risk, 0.9) for risk in risks]


def _summary(past: LogHistory, daily: Floats, half_life_days: float, horizon: int) -> Rows:
    weights = _day_weights(past.days.ages, float(half_life_days))
    rows: Rows = _summarise(daily, past.days.ages, weights, horizon // DAY).tolist()
    return rows


def _day_to_day(past: LogHistory) -> tuple[Rows, Rows]:
    """Returns the levels of three daily quantiles, and measures of how they vary between days."""
    summary = _summary(past, past.days.quantiles(_DAILY_QUANTILES), 4, DAY)
    return [list(each) for each in zip(*summary[:DEVIATION], strict=True)], summary[DEVIATION:]


def _features(levels: list[float], usual: float, changes: Rows) -> Floats:
    return np.array([*(level - usual for level in levels), *chain(*changes)])


def _same_time_of_day(
    past: LogHistory, horizon: int, q: Floats, otherwise: Floats
) -> tuple[Floats, Floats, Floats]:
    """Summarises usage in the coming hours on earlier days, or uses `otherwise` if none is known.

    It returns their quantiles; their peak (the latest, the median, that of a week ago, and the
    lowest of the last three); and their rise over the hour before (the median and 80th percentile).
    """
    coming = past.grid[:, DAY - horizon :]
    known = coming < np.inf
    ages = np.flatnonzero(known.any(axis=1))
    if not len(ages):
        return otherwise, np.full(4, otherwise[-2]), np.zeros(2)
    weights = np.exp2(-known.nonzero()[0] / 4)
    highest = np.max(coming, axis=1, initial=-np.inf, where=known)
    peaks = highest[ages]
    usual = median(peaks)
    week_ago = next(iter(peaks[ages % WEEK_DAYS == WEEK_DAYS - 1]), usual)
    before = past.grid[1:, :HOUR]
    rises = highest[:-1, None] - before
    rises = np.min(rises, axis=1, initial=np.inf, where=np.isfinite(rises))
    rises = np.sort(rises[rises < np.inf]) if (rises < np.inf).any() else np.zeros(1)
    return (
        weighted_quantiles(coming[known], weights, q),
        np.array([peaks[0], usual, week_ago, peaks[:3].min()]),
        rises[[len(rises) // 2, len(rises) * 4 // 5]],
    )


@compiled
def _day_weights(ages: Ints, half_life: float) -> Floats:
    weights, total = np.empty(len(ages)), 0.0
    for day, age in enumerate(ages):
        weights[day] = 2.0 ** (-age / half_life)
        total += weights[day]
    for day in range(len(ages)):
        weights[day] /= total
    return weights


@compiled
def _summarise(daily: Floats, ages: Ints, weights: Floats, days_ahead: int) -> Floats:
    """Computes the statistics NEWEST to RECENT_STEP of each column of `daily`, newest day first.

    WEEK_AGO is the highest figure on the weekdays that lie ahead. A step is the change between two
    days, and RECENT_STEP is the largest of the last three.
    """
    days, columns = daily.shape
    found, scratch = np.empty((RECENT_STEP + 1, columns)), np.empty(days)
    for column in range(columns):
        mean, week_ago = 0.0, -np.inf
        for day in range(days):
            scratch[day] = value = daily[day, column]
            mean += weights[day] * value
            if ages[day] % WEEK_DAYS >= WEEK_DAYS - days_ahead and value > week_ago:
                week_ago = value
        found[NEWEST, column], found[MEAN, column] = daily[0, column], mean
        found[MEDIAN, column] = _median_in_place(scratch, days)
        found[MIN, column], found[MAX, column] = scratch[0], scratch[days - 1]
        found[WEEK_AGO, column] = week_ago if week_ago > -np.inf else scratch[days - 1]
        variance = recent_step = 0.0
        for day in range(days):
            off = daily[day, column] - mean
            variance += weights[day] * (off * off)
            if day:
                scratch[day - 1] = step = abs(daily[day, column] - daily[day - 1, column])
                if day <= _RECENT_STEPS and step > recent_step:
                    recent_step = step
        found[DEVIATION, column], found[RECENT_STEP, column] = variance**0.5, recent_step
        found[MEDIAN_STEP, column] = _median_in_place(scratch, days - 1) if days > 1 else 0.0
    return found


@inlined
def _median_in_place(values: Floats, count: int) -> float:
    """Sorts the first `count` values, which are few, and returns their median."""
    for done in range(1, count):
        value, at = values[done], done
        while at and values[at - 1] > value:
            values[at] = values[at - 1]
            at -= 1
        values[at] = value
    return float(values[count // 2] + values[(count - 1) // 2]) / 2
