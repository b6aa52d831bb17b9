"""Simple forecasts of one series, and the traits that say which of them to believe.

Every forecast rises as the risk falls, and no trait depends on the risk. Any change here needs
new weights: see benchmarks/risk.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from trimtab.base.series import Floats
from trimtab.sizing.risk.loops import (
    DEVIATION,
    MEAN,
    MEDIAN,
    MOST,
    NEWEST,
    WEEK_AGO,
    day_weights,
    summarise,
)
from trimtab.sizing.risk.past import (
    DAY,
    HOUR,
    WEEK_DAYS,
    Past,
    median,
    quantiles,
    weighted_quantiles,
)


class Panel(NamedTuple):
    """All in logarithms."""

    forecasts: Floats  # a row a forecast, and a column a risk
    traits: Floats
    spread: float  # how far the series strays from its usual level


_SHAPE = (0.1, 0.5, 0.8, 0.95, 0.99, 0.998)
_WITHIN_HOUR = 0.7 ** np.arange(HOUR)
_DAILY_SHAPE = np.array([0.1, 0.5, 0.95, 0.99, 1])
_DAILY_FIGURES = np.array([0.5, 0.95, 1])

Rows = list[list[float]]  # these few figures are quicker to arrange as lists


def cpu_for_days(past: Past, horizon: int, risks: Floats) -> Panel:
    count, each = len(risks), risks.tolist()
    wanted = [*(1 - r for r in each), *(1 - r / 3 for r in each), *_looser(each), *_SHAPE]
    shares = np.array(wanted)
    recent = past.recent_quantiles((3 * HOUR, 12 * HOUR, 2 * DAY, 10 * DAY), shares).tolist()
    asked, stricter, looser = (
        [row[at * count : (at + 1) * count] for row in recent] for at in range(3)
    )
    shape = [row[3 * count :] for row in recent]
    needs = _summary(past, past.days.quantiles(shares[:count]), 3, horizon)
    by_day = [needs[row] for row in (NEWEST, MEDIAN, MOST, MEAN, WEEK_AGO)]
    forecasts = np.array([*asked, *stricter[1:], *looser[1:3], *by_day])
    places, changes = _day_to_day(past)
    levels = [*shape[2], *shape[3], *shape[0][1:4:2], *shape[1][1:4:2], *places[1], *places[2]]
    spread = shape[3][4] - shape[3][1] + changes[0][1]
    return Panel(forecasts, _traits(levels, shape[2][3], changes), spread)


def memory_for_days(past: Past, horizon: int, risks: Floats) -> Panel:
    daily = past.days.quantiles(_DAILY_SHAPE)
    summary = _summary(past, daily, 4, horizon)
    usual, of_peaks = summary[MEAN], [row[-1] for row in summary]
    peaks, latest = daily[:, -1].tolist(), past.values[: 3 * HOUR].tolist()
    highs = [max(peaks), peaks[0], max(peaks[:3]), max(peaks[:WEEK_DAYS]), sorted(peaks)[-2:][0]]
    others = [of_peaks[MEDIAN], usual[-1], daily.item(0, 3), max(latest), of_peaks[WEEK_AGO]]
    each, values = risks.tolist(), np.array(peaks)
    asked = [1 - risk for risk in each]
    forecasts = [
        weighted_quantiles(values, day_weights(past.days.ages, half_life), np.array(shares))
        for half_life, shares in ((1.5, asked), (4.0, asked), (4.0, _looser(each)))
    ]
    fixed = [[figure] * len(each) for figure in highs + others]
    places, changes = _day_to_day(past)
    levels = [*usual[:-1], *chain(*places), *highs[2:], max(latest), sum(latest) / len(latest)]
    return Panel(
        np.array([row.tolist() for row in forecasts] + fixed),
        _traits(levels, usual[-1], changes),
        (highs[0] - usual[1]) / 2 + changes[0][2],
    )


def cpu_for_hours(past: Past, horizon: int, risks: Floats) -> Panel:
    count = len(risks)
    shares = np.concatenate([1 - risks, _looser(risks.tolist()), _SHAPE[:-1]])
    recent = past.recent_quantiles((HOUR // 2, 3 * HOUR, 12 * HOUR, 3 * DAY), shares)
    asked, looser, shape = recent[:, :count], recent[:, count : 2 * count], recent[:, 2 * count :]
    hour = past.values[:HOUR]
    latest = [hour[0], hour[:3].max(), hour.max()]
    same, tops, rises = _same_time_of_day(past, horizon, shares, recent[-1])
    fixed = np.array([*latest, *tops[:3], latest[2] + rises[0]])
    level, steps, step_traits = _hourly_steps(past, 1 - risks)
    forecasts = np.vstack(
        [
            asked,
            level + steps,
            looser[[0, 1, 3]],
            same[:count],
            same[count : 2 * count],
            fixed[:, None].repeat(count, axis=1),
        ]
    )
    levels: list[ArrayLike] = [
        latest,
        [hour.mean()],
        shape[[0, 3]].ravel(),
        shape[1:3, 1::2].ravel(),
    ]
    levels += [same[-4:-1], tops, [level]]
    jitter = np.abs(np.diff(past.values[: 3 * HOUR], prepend=hour[0])).mean()
    traits = np.concatenate([np.concatenate(levels) - shape[0, 2], rises, step_traits, [jitter]])
    return Panel(forecasts, traits, (shape[3, 4] - shape[3, 1] + shape[0, 3] - shape[0, 0]) / 2)


def _hourly_steps(past: Past, shares: Floats) -> tuple[float, Floats, Floats]:
    """The present level, and how far hours have strayed from the level before them.

    As quantiles: of all hours, of the last day's, of those near this time of day, and of all hours
    moved by this time's usual step.
    """
    hours = past.grid.reshape(-1, HOUR)
    weights = _WITHIN_HOUR * (hours < np.inf)
    with np.errstate(invalid="ignore"):
        levels = np.nansum(weights * hours, axis=1) / weights.sum(axis=1)
    steps = hours[:-1] - levels[1:, None]
    steps[np.isnan(steps)] = np.inf
    ages = np.arange(len(steps))
    same = ages % 24 == 23
    near = ((ages + 2) % 24 < 3) & (ages > 0)
    asked = np.append(shares, [0.5, 0.95])
    found = [np.zeros(len(asked))]
    for part in (steps, steps[:24], steps[near], steps[same]):
        found.append(quantiles(part, asked) if part.min(initial=np.inf) < np.inf else found[-1])
    rows = np.array(found[1:])
    forecasts = np.vstack([rows[:3, :-2], rows[0, :-2] + (rows[2, -2] + rows[3, -2]) / 2])
    return levels[0], forecasts, rows[:, -2:].ravel()[1:]


def _looser(risks: list[float]) -> list[float]:
    return [1 - min(3 * risk, 0.9) for risk in risks]


def _summary(past: Past, daily: Floats, half_life_days: float, horizon: int) -> Rows:
    weights = day_weights(past.days.ages, float(half_life_days))
    rows: Rows = summarise(daily, past.days.ages, weights, horizon // DAY).tolist()
    return rows


def _day_to_day(past: Past) -> tuple[Rows, Rows]:
    """Where each daily figure's days lie (a row a figure), and how they vary (a row a measure)."""
    summary = _summary(past, past.days.quantiles(_DAILY_FIGURES), 4, DAY)
    return [list(each) for each in zip(*summary[:DEVIATION], strict=True)], summary[DEVIATION:]


def _traits(levels: list[float], usual: float, changes: Rows) -> Floats:
    return np.array([*(level - usual for level in levels), *chain(*changes)])


def _same_time_of_day(
    past: Past, horizon: int, shares: Floats, otherwise: Floats
) -> tuple[Floats, Floats, Floats]:
    """What the coming hours held on earlier days.

    Their quantiles; their top yesterday, usually, a week ago and at least; and how far they rose
    above the hour before them, usually and at most.
    """
    coming = past.grid[:, DAY - horizon :]
    known = coming < np.inf
    ages = np.flatnonzero(known.any(axis=1))
    if not len(ages):
        return otherwise, np.full(4, otherwise[-2]), np.zeros(2)
    weights = np.exp2(-known.nonzero()[0] / 4)
    highest = np.max(coming, axis=1, initial=-np.inf, where=known)
    tops = highest[ages]
    usual = median(tops)
    week_ago = next(iter(tops[ages % WEEK_DAYS == WEEK_DAYS - 1]), usual)
    before = past.grid[1:, :HOUR]
    rises = highest[:-1, None] - before
    rises = np.min(rises, axis=1, initial=np.inf, where=np.isfinite(rises))
    rises = np.sort(rises[rises < np.inf]) if (rises < np.inf).any() else np.zeros(1)
    return (
        weighted_quantiles(coming[known], weights, shares),
        np.array([tops[0], usual, week_ago, tops[:3].min()]),
        rises[[len(rises) // 2, len(rises) * 4 // 5]],
    )
