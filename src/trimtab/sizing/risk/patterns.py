"""Floors and a ceiling from what a series plainly does. No fitted weight can overrule these."""

import math
from typing import Literal

import numpy as np

from trimtab.base.series import Floats
from trimtab.sizing.risk.growth import growth_per_day
from trimtab.sizing.risk.levels import earlier_level
from trimtab.sizing.risk.loops import row_quantiles
from trimtab.sizing.risk.past import DAY, HOUR, WEEK_DAYS, Past, ascending_rows, median, quantiles

Pattern = Literal[
    "level", "daily", "weekly", "last week", "most days", "earlier level", "growth", "mean"
]

_TOPS = np.array([0.95, 1])
_NEARLY_ALL = 5  # that is, all but one day in five
_HELD = 6 * HOUR
_REPEATS = 3
_LEEWAY = 1.5  # on the risk: one stretch's quantile is noisy, and the floor need only be safe
_DAILY_JUMP = np.log(1.5)
_LEAST_HEADROOM = 0.04
_HEADROOM_WITHOUT_SPIKES, _SPIKE_WEIGHT = 0.18, 4
_HEADROOM_RISK = 0.02
_QUARTER = DAY // 4


def floors(
    past: Past, horizon: int, risks: Floats, above: float, *, healthy: bool
) -> dict[Pattern, Floats]:
    """What the horizon needs if the series only carries on. A risk of 0 asks for its peak.

    Floors that cannot pass `above` may be left out, which saves time.
    """
    shares = np.array([max(1 - _LEEWAY * risk, 0.0) for risk in risks.tolist()])
    found: dict[Pattern, Floats | None] = {}
    if len(past.values) >= _HELD:
        found["level"] = np.array([min(past.values[: min(_HELD, horizon)].tolist())] * len(risks))
    if horizon >= DAY:
        needs = past.days.quantiles(1 - risks)
        if needs.item(needs.argmax()) > above:
            fortnight = ascending_rows(needs[: 2 * WEEK_DAYS].T)
            one_in = _NEARLY_ALL
            if horizon >= 2 * DAY and risks.any():  # a quiet last day says little about those days
                one_in = 2
                lately = quantiles(past.grid[:WEEK_DAYS].ravel(), shares)
                found["last week"] = np.minimum(lately, quantiles(past.values, shares))
            found["most days"] = fortnight[:, fortnight.shape[1] // one_in]
            found["earlier level"] = earlier_level(past, needs, horizon, risks, healthy)
            found["weekly"] = _every_time(_same_weekdays(past, -(-horizon // DAY)), 2, shares)
        if growth := growth_per_day(past):
            ahead = past.days.ages[:_REPEATS, None] + horizon / DAY
            grown = np.exp(needs[:_REPEATS]) + growth * ahead
            found["growth"] = np.log([median(each) for each in grown.T])
    elif _jumps_daily(past, coming := past.grid[:WEEK_DAYS, DAY - horizon :]):
        found["daily"] = _every_time(ascending_rows(coming), _REPEATS, shares)
    return {name: floor for name, floor in found.items() if floor is not None}


def _same_weekdays(past: Past, days: int) -> Floats:
    """The coming days' values one and two weeks ago, as two ascending rows."""
    if days == 1:
        return past.sorted_grid[WEEK_DAYS - 1 : 2 * WEEK_DAYS : WEEK_DAYS].copy()
    weeks = np.full((2, WEEK_DAYS, DAY), np.inf)
    weeks.reshape(-1, DAY)[: len(past.grid)] = past.grid[: 2 * WEEK_DAYS]
    return ascending_rows(weeks[:, -days:].reshape(2, -1))


def memory_ceiling(past: Past, horizon: int, risk: float) -> float:
    """Peaks that hardly differ leave little to guard against, however low memory is between them.

    They are the peaks of all days, or of each quarter of the last day once memory has levelled off.
    """
    highs, peaks = past.days.quantiles(_TOPS).T.tolist()
    lowest = min(peaks)
    if past.days.counts[0] == DAY and past.peak - lowest > _LEAST_HEADROOM:
        quarters = past.grid[0].reshape(-1, _QUARTER).max(axis=1).tolist()
        lowest = max(lowest, min(quarters) - _LEAST_HEADROOM)
    doubt = (horizon / DAY) ** 0.25 * max(2 * WEEK_DAYS / past.length_days, 1) ** 0.5
    headroom = (_LEAST_HEADROOM + past.peak - lowest) * doubt
    # Quiet days, such as a weekend's, are no reason to expect much more than the busy ones needed.
    headroom = min(headroom, _HEADROOM_WITHOUT_SPIKES + _SPIKE_WEIGHT * (past.peak - max(highs)))
    return float(past.peak + headroom * math.sqrt(_HEADROOM_RISK / risk))


def _jumps_daily(past: Past, coming: Floats) -> bool:
    """Whether the coming hours rose well above the hour before them, on each recent day."""
    before = past.grid[1 : len(coming) + 1, :HOUR].min(axis=1)
    tops = np.max(coming, axis=1, initial=-np.inf, where=coming < np.inf)[: len(before)]
    seen = np.isfinite(tops) & np.isfinite(before)
    return bool((tops[seen] > before[seen] + _DAILY_JUMP).all())


def _every_time(ascending: Floats, least: int, shares: Floats) -> Floats | None:
    """The least that any of them needed. A row is a stretch."""
    needs = [row for row in row_quantiles(ascending, shares).tolist() if row[0] < np.inf]
    return (
        np.array([min(each) for each in zip(*needs, strict=True)]) if len(needs) >= least else None
    )
