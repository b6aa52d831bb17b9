"""Makes the simple forecasts that blend.py combines, and the features that set their weights.

There is one function for each set of fitted weights. No forecast falls when the risk is lowered,
and no feature depends on the risk. The weights are tied to the order of both, so any change here
needs new weights from benchmarks/risk.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from operator import mul, sub
from statistics import median
from typing import NamedTuple

import numpy as np

from trimtab.base.series import Floats, Ints
from trimtab.sizing.risk.history import (
    DAY,
    HOUR,
    WEEK_DAYS,
    LogHistory,
    known_peaks,
    quantiles,
    weighted_quantiles,
)


class BlendInputs(NamedTuple):
    """The forecasts and features of one usage series, for blend.py. All amounts are logarithms."""

    forecasts: Floats  # one row for each forecast, and one column for each risk
    features: Floats  # its levels, relative to one of them, and how much it varies
    spread: float  # how far the series strays from its usual level


_QUANTILES = (0.1, 0.5, 0.8, 0.95, 0.99, 0.998)  # for features, so the same at every risk
_SLOT_WEIGHTS = np.array([0.7**age for age in range(HOUR)])  # within an hour, newest first
_DAILY_QUANTILES = np.array([0.5, 0.95, 1])
_OTHER_MEMORY_QUANTILES = np.array([0.1, 0.99])
_HALF_LIFE_DAYS = 4
_RECENT_STEPS = 3


class _Levels(NamedTuple):
    """Summarises a figure that each day has, such as its peak."""

    newest: float
    mean: float  # in which recent days weigh more
    highest: float
    lowest: float
    median: float
    week_ago: float  # the highest on the weekdays that lie ahead


class _Changes(NamedTuple):
    """Measures how a daily figure varies. A step is the change between two days."""

    deviation: float
    median_step: float
    recent_step: float  # the largest of the last three


def cpu_for_days(past: LogHistory, horizon: int, risks: Floats) -> BlendInputs:
    """Forecasts CPU for a day or more, from time-decayed quantiles and each day's quantile."""
    count, each = len(risks), risks.tolist()
    q = np.array([*(1 - r for r in each), *(1 - r / 3 for r in each), *_looser(each), *_QUANTILES])
    recent = past.recent_quantiles((3 * HOUR, 12 * HOUR, 2 * DAY, 10 * DAY), q).tolist()
    at_risk, stricter, looser = (
        [row[at * count : (at + 1) * count] for row in recent] for at in range(3)
    )
    fixed = [row[3 * count :] for row in recent]
    needs = [_levels(past, days, horizon, 3) for days in past.days.quantiles(q[:count]).T.tolist()]
    by_day = [(need.newest, need.median, need.highest, need.mean, need.week_ago) for need in needs]
    forecasts = np.array([*at_risk, *stricter[1:], *looser[1:3], *zip(*by_day, strict=True)])
    _, (_, highs, peaks), changes = _day_to_day(past)
    levels = [*fixed[2], *fixed[3], *fixed[0][1:4:2], *fixed[1][1:4:2], *highs, *peaks]
    spread = fixed[3][4] - fixed[3][1] + changes[1].deviation
    return BlendInputs(forecasts, _features(levels, fixed[2][3], changes), spread)


def memory_for_days(past: LogHistory, horizon: int, risks: Floats) -> BlendInputs:
    """Forecasts memory, mostly from weighted quantiles and maxima of the daily peaks."""
    peaks, daily_levels, changes = _day_to_day(past)
    of_medians, of_highs, of_peaks = daily_levels
    lows, near_peaks = past.days.quantiles(_OTHER_MEMORY_QUANTILES).T.tolist()
    latest = past.values[: 3 * HOUR].tolist()
    highs = [max(peaks), peaks[0], max(peaks[:3]), max(peaks[:WEEK_DAYS]), sorted(peaks)[-2:][0]]
    week_ago = _week_ago(past, peaks, horizon)
    others = [of_peaks.median, of_peaks.mean, near_peaks[0], max(latest), week_ago]
    each, values = risks.tolist(), np.array(peaks)
    at_risk = [1 - risk for risk in each]
    quick, slow = (
        weighted_quantiles(values, np.array(_day_weights(past.days.ages, half_life)), np.array(q))
        for half_life, q in ((1.5, at_risk), (_HALF_LIFE_DAYS, at_risk + _looser(each)))
    )
    constants = [figure for figure in highs + others for _ in each]
    rows = np.array(quick.tolist() + slow.tolist() + constants).reshape(-1, len(each))
    levels = [_mean(past, lows), of_medians.mean, of_highs.mean, _mean(past, near_peaks)]
    levels += [*chain(*daily_levels), *highs[2:], max(latest), sum(latest) / len(latest)]
    spread = (highs[0] - of_medians.mean) / 2 + changes[2].deviation
    return BlendInputs(rows, _features(levels, of_peaks.mean, changes), spread)


def cpu_for_hours(past: LogHistory, horizon: int, risks: Floats) -> BlendInputs:
    """Forecasts CPU for under a day, from the last hours and the same hours on earlier days."""
    count, each = len(risks), risks.tolist()
    q = np.array([*(1 - risk for risk in each), *_looser(each), *_QUANTILES[:-1]])
    recent = past.recent_quantiles((HOUR // 2, 3 * HOUR, 12 * HOUR, 3 * DAY), q).tolist()
    at_risk, looser = ([row[at : at + count] for row in recent] for at in (0, count))
    fixed = [row[2 * count :] for row in recent]
    hours = past.values[: 3 * HOUR].tolist()
    hour = hours[:HOUR]
    latest = [hour[0], max(hour[:3]), max(hour)]
    same, peaks, rises = _same_time_of_day(past, horizon, q, recent[-1])
    level, stepped, changes = _hourly_steps(past, [1 - risk for risk in each])
    forecasts = [*at_risk, *stepped, *looser[:2], looser[3], same[:count], same[count : 2 * count]]
    forecasts += ([figure] * count for figure in (*latest, *peaks[:3], latest[2] + rises[0]))
    levels = [*latest, sum(hour) / len(hour), *fixed[0], *fixed[3], *fixed[1][1::2]]
    levels += [*fixed[2][1::2], *same[-4:-1], *peaks, level]
    relative = [figure - fixed[0][2] for figure in levels]
    jitter = sum(_steps(hours)) / len(hours)
    spread = (fixed[3][4] - fixed[3][1] + fixed[0][3] - fixed[0][0]) / 2
    return BlendInputs(np.array(forecasts), np.array([*relative, *rises, *changes, jitter]), spread)


def _hourly_steps(past: LogHistory, q: list[float]) -> tuple[float, list[list[float]], list[float]]:
    """Returns the present level, and forecasts and features from the step to the next hour.

    A step is a value less the level of the hour before it. The forecasts add quantiles of the
    steps to the level: of all hours, of the last day, of the hours near this time of day, and of
    all hours moved by the median step at this time.
    """
    levels = past.period_means(_SLOT_WEIGHTS)
    steps = (past.grid.ravel()[:-HOUR] - levels[1:].repeat(HOUR)).reshape(-1, HOUR)
    wanted = np.array([*q, 0.5, 0.95])
    rows, row = [], [0.0] * len(wanted)
    for part in (steps, steps[:24], steps[_near_this_hour(len(steps))], steps[23::24]):
        if len(part) and (found := quantiles(part, wanted).tolist())[0] < math.inf:
            row = found
        rows.append(row)
    level, usual = levels.item(0), (rows[2][-2] + rows[3][-2]) / 2
    forecasts = [[level + step for step in row[:-2]] for row in rows[:3]]
    forecasts.append([level + (step + usual) for step in rows[0][:-2]])
    return level, forecasts, [step for row in rows for step in row[-2:]][1:]


@lru_cache(maxsize=32)
def _near_this_hour(hours: int) -> Ints:
    """Returns the ages of the earlier days' hours that are within an hour of the coming one."""
    ages = np.arange(1, hours)
    return ages[(ages + 2) % 24 < 3]


def _looser(risks: list[float]) -> list[float]:
    """Returns the quantiles for three times each risk."""
    return [1 - min(3 * risk, 0.9) for risk in risks]


def _day_to_day(past: LogHistory) -> tuple[list[float], list[_Levels], list[_Changes]]:
    """Returns the daily peaks, and the levels and changes of three daily quantiles."""
    daily = past.days.quantiles(_DAILY_QUANTILES).T.tolist()
    levels = [_levels(past, days, DAY) for days in daily]
    changes = [_changes(past, days, each.mean) for days, each in zip(daily, levels, strict=True)]
    return daily[-1], levels, changes


def _levels(
    past: LogHistory, days: list[float], horizon: int, half_life: float = _HALF_LIFE_DAYS
) -> _Levels:
    mean, week_ago = _mean(past, days, half_life), _week_ago(past, days, horizon)
    return _Levels(days[0], mean, max(days), min(days), median(days), week_ago)


def _changes(past: LogHistory, days: list[float], mean: float) -> _Changes:
    variance = _mean(past, [(day - mean) * (day - mean) for day in days])
    steps = _steps(days) or [0.0]
    return _Changes(math.sqrt(variance), median(steps), max(steps[:_RECENT_STEPS]))


def _steps(values: list[float]) -> list[float]:
    return list(map(abs, map(sub, values[1:], values)))


def _mean(past: LogHistory, days: list[float], half_life: float = _HALF_LIFE_DAYS) -> float:
    return float(sum(map(mul, _day_weights(past.days.ages, half_life), days)))


def _week_ago(past: LogHistory, days: list[float], horizon: int) -> float:
    """Returns the highest figure on the weekdays that lie ahead, or else on any day."""
    return max([days[at] for at in _weekdays_ahead(past.days.ages, horizon // DAY)] or days)


@lru_cache(maxsize=256)
def _weekdays_ahead(ages: tuple[int, ...], days_ahead: int) -> list[int]:
    return [at for at, age in enumerate(ages) if age % WEEK_DAYS >= WEEK_DAYS - days_ahead]


@lru_cache(maxsize=256)
def _day_weights(ages: tuple[int, ...], half_life: float) -> list[float]:
    weights = [2.0 ** (-age / half_life) for age in ages]
    total = sum(weights)
    return [weight / total for weight in weights]


def _features(levels: list[float], usual: float, changes: Iterable[_Changes]) -> Floats:
    return np.array([*[level - usual for level in levels], *chain(*zip(*changes, strict=True))])


def _same_time_of_day(
    past: LogHistory, horizon: int, q: Floats, otherwise: list[float]
) -> tuple[list[float], list[float], list[float]]:
    """Summarises usage in the coming hours on earlier days, or uses `otherwise` if none is known.

    It returns their quantiles; their peak (the latest, the median, that of a week ago, and the
    lowest of the last three); and their rise over the hour before (the median and 80th percentile).
    """
    coming = past.grid[:, DAY - horizon :]
    highest = known_peaks(coming)
    by_age = {age: peak for age, peak in enumerate(highest) if peak > -math.inf}
    if not (peaks := list(by_age.values())):
        return otherwise, [otherwise[-2]] * 4, [0.0, 0.0]
    usual = median(peaks)
    week_ago = next((by_age[age] for age in by_age if age % WEEK_DAYS == WEEK_DAYS - 1), usual)
    before = known_peaks(past.grid[1:, :HOUR])
    rises = sorted(filter(math.isfinite, map(sub, highest, before))) or [0.0]
    known = coming < np.inf
    return (
        weighted_quantiles(coming[known], np.exp2(known.nonzero()[0] / -4), q).tolist(),
        [peaks[0], usual, week_ago, min(peaks[:3])],
        [rises[len(rises) // 2], rises[len(rises) * 4 // 5]],
    )
