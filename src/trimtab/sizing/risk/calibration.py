"""Corrects the blend's margin, which was fitted on other series, by the container's own past.

For CPU, each earlier day or hour is given a simple reference level, from what came before it, and
its samples are measured against that level. The margin that would have met the risk on all of them
is the one to aim for, as in conformal prediction. Running the whole estimator for each earlier day
would cost ten times as much.

No reference depends on the risk, and the result rises with both the blend and the replay, so a
lower risk still never gives less. Every amount is a logarithm.
"""

import math
from typing import NamedTuple

import numpy as np

from trimtab.sizing.risk.blend import BASE_RISK
from trimtab.sizing.risk.history import DAY, HOUR, WEEK_DAYS, LogHistory, quantiles

_DAILY_QUANTILES = np.array([0.9, 0.98])
_PEAK = np.ones(1)
_REFERENCE_DAYS = 3  # more than a weekend
_ALL_SLOTS = np.ones(DAY)
_LATEST_SLOTS = _ALL_SLOTS * (np.arange(DAY) < 4)  # weights that pick the end of a period
_PERIODS = [hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12, 24)]  # those that divide a day
_LARGE_ERROR = 0.98  # as a quantile
_MAX_RAISE, _MAX_CUT = 0.2, 0.03
# Few days understate the errors to come, so this many standard errors are added.
_STANDARD_ERRORS = 0.5
# A day ahead, the floors already lift an erratic series, so its blend is lowered by this much.
_ERRATIC_DISCOUNT = 0.12
_STEADY_SPREAD = 0.2
_STEADY_HEADROOM = 0.035  # for one day at BASE_RISK
_HEADROOM_GROWTH = 0.35  # headroom grows with horizon / risk to this power


class _Replay(NamedTuple):
    need: float  # today's reference level, plus the margin that would have met the risk
    error: float  # how far use typically rose above the reference


def calibrated_cpu(blended: float, past: LogHistory, horizon: int, risk: float) -> float:
    """Returns the blended CPU forecast, moved towards what the container's own past needed."""
    if horizon < DAY:
        replay = _replay_hours(past, horizon, risk)
        return _corrected(blended, replay, erratic=0.3, up=0.7, down=0.5)
    discount = _ERRATIC_DISCOUNT if horizon < 2 * DAY else 0
    replay = _replay_days(past, horizon, risk)
    return _corrected(blended, replay, erratic=0.25, up=1, down=0.3, cut=discount)


def calibrated_memory(
    blended: float, past: LogHistory, spread: float, horizon: int, risk: float
) -> float:
    """Raises the blended memory forecast to leave headroom over the recent peak, if it is steady.

    Such memory moves in rare steps, which two weeks of daily peaks are too few to replay.
    """
    days = max(horizon / DAY, 1)
    peaks = past.days.quantiles(_PEAK).ravel().tolist()
    peak = max(peaks[: _REFERENCE_DAYS if days < 2 else WEEK_DAYS])
    need = peak + _STEADY_HEADROOM * math.pow(days * BASE_RISK / risk, _HEADROOM_GROWTH)
    return _corrected(blended, _Replay(need, spread), erratic=_STEADY_SPREAD, up=1, down=0)


def _corrected(
    blended: float, replay: _Replay | None, erratic: float, up: float, down: float, cut: float = 0
) -> float:
    """Moves the blended forecast towards the replay's need, by the share `up` or `down`.

    Where the replay's error is well over `erratic`, a few bursts decide it. The correction then
    fades out, and `cut` is taken off instead.
    """
    if not replay:
        return blended
    confidence = 1 / (1 + (replay.error / erratic) ** 4)
    gap = replay.need - blended
    step = min(up * gap, _MAX_RAISE) if gap > 0 else max(down * gap, -_MAX_CUT)
    return blended + confidence * step - (1 - confidence) * cut


def _replay_days(past: LogHistory, horizon: int, risk: float) -> _Replay | None:
    """Finds the CPU needed, from how far each past day rose above the level of earlier days.

    That level is the highest of three days, half a horizon before. None means too few days.
    """
    levels = past.days.quantiles(_DAILY_QUANTILES)[: 2 * WEEK_DAYS]
    lag = max(1, min((horizon // DAY + 1) // 2, len(levels) // 3))
    if (count := len(levels) - lag) < 2:
        return None
    references = levels.copy()
    for older in range(1, _REFERENCE_DAYS):
        np.maximum(references[:-older], levels[older:], out=references[:-older])
    rises = np.maximum(levels[:count] - references[lag:], 0).ravel()
    error = math.sqrt(rises @ rises / count)
    residuals = past.days.ascending[:count] - references[lag:, :1]
    margin = quantiles(residuals, np.array([1 - risk])).item()
    return _Replay(references.item(0) + margin + _STANDARD_ERRORS * error / math.sqrt(count), error)


def _replay_hours(past: LogHistory, horizon: int, risk: float) -> _Replay | None:
    """Finds the CPU needed, from how far each past period of hours rose above its forecast.

    That is the level before it, plus the mean step on other days. None means too little history.
    """
    period = next(each for each in _PERIODS if each >= horizon)
    recent = past.grid[: WEEK_DAYS + 1].ravel()
    count = len(recent) // period
    with np.errstate(invalid="ignore"):
        levels = past.period_means(_LATEST_SLOTS[:period])[:count]
        steps = past.period_means(_ALL_SLOTS[:period])[:count]
        steps[:-1] -= levels[1:]
        steps[-1] = np.nan  # the oldest period has none before it
        steps = steps.reshape(-1, DAY // period)
        known = np.isfinite(steps)
        steps[~known] = 0
        totals, days = steps.sum(axis=0), known.sum(axis=0)
        usual = ((totals - steps) / (days - known)).ravel()
        residuals = recent[:-period] - (levels[1:] + usual[:-1]).repeat(period)
    if np.count_nonzero(residuals < np.inf) < DAY or not days[-1]:
        return None
    margin, error = quantiles(residuals, np.array([1 - risk, _LARGE_ERROR])).ravel().tolist()
    return _Replay(levels.item(0) + totals.item(-1) / days.item(-1) + margin, error)
