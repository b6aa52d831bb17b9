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

from trimtab.base.series import Floats
from trimtab.sizing.risk.blend import USUAL_RISK
from trimtab.sizing.risk.past import DAY, HOUR, WEEK_DAYS, Past, quantiles

_DAILY_LEVELS = np.array([0.9, 0.98])
_PEAK = np.ones(1)
_REFERENCE_DAYS = 3  # more than a weekend
_LATEST_SLOTS = 4
_PERIODS = [hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12, 24)]  # those that divide a day
_LARGE_MISS = 0.98  # as a quantile
_MOST_ADDED, _MOST_TAKEN = 0.2, 0.03
# The earlier days are few, so their misses understate those to come by a part of their error.
_STANDARD_ERRORS = 0.5
# A day ahead, the floors already lift an erratic series, and its blend has this much to spare.
_SPARE_IF_ERRATIC = 0.12
_STEADY_SPREAD = 0.2
_STEADY_HEADROOM = 0.035  # for one day at the usual risk
_HEADROOM_GROWTH = 0.35  # as a power of the horizon over the risk


class Replay(NamedTuple):
    need: float  # today's reference level, plus the margin that would have met the risk
    miss: float  # how far use typically rose above the reference


def calibrated_cpu(blended: float, past: Past, horizon: int, risk: float) -> float:
    """The blend, moved towards what its replay needed."""
    if horizon < DAY:
        replay = _replay_hours(past, horizon, risk)
        return _moved(blended, replay, erratic=0.3, up=0.7, down=0.5)
    spare = _SPARE_IF_ERRATIC if horizon < 2 * DAY else 0
    replay = _replay_days(past, horizon, risk)
    return _moved(blended, replay, erratic=0.25, up=1, down=0.3, spare=spare)


def calibrated_memory(
    blended: float, past: Past, spread: float, horizon: int, risk: float
) -> float:
    """The blend, with at least some headroom over the recent peak where memory is steady.

    Such memory moves in rare steps, which two weeks of daily peaks are too few to replay.
    """
    days = max(horizon / DAY, 1)
    peaks = past.days.quantiles(_PEAK).ravel().tolist()
    peak = max(peaks[: _REFERENCE_DAYS if days < 2 else WEEK_DAYS])
    need = peak + _STEADY_HEADROOM * math.pow(days * USUAL_RISK / risk, _HEADROOM_GROWTH)
    return _moved(blended, Replay(need, spread), erratic=_STEADY_SPREAD, up=1, down=0)


def _moved(
    blended: float, replay: Replay | None, erratic: float, up: float, down: float, spare: float = 0
) -> float:
    """`up` and `down` are the shares of the gap to close, for a series whose past is a good guide.

    The past is no guide where the misses are well over `erratic`, as a few bursts then decide.
    """
    if not replay:
        return blended
    trust = 1 / (1 + (replay.miss / erratic) ** 4)
    gap = replay.need - blended
    step = min(up * gap, _MOST_ADDED) if gap > 0 else max(down * gap, -_MOST_TAKEN)
    return blended + trust * step - (1 - trust) * spare


def _replay_days(past: Past, horizon: int, risk: float) -> Replay | None:
    """The reference is the highest level of three days, half a horizon before the day judged."""
    levels = past.days.quantiles(_DAILY_LEVELS)[: 2 * WEEK_DAYS]
    lag = max(1, min((horizon // DAY + 1) // 2, len(levels) // 3))
    if (count := len(levels) - lag) < 2:
        return None
    references = levels.copy()
    for older in range(1, _REFERENCE_DAYS):
        np.maximum(references[:-older], levels[older:], out=references[:-older])
    rises = np.maximum(levels[:count] - references[lag:], 0).ravel()
    miss = math.sqrt(rises @ rises / count)
    errors = past.days.ascending[:count] - references[lag:, :1]
    margin = quantiles(errors, np.array([1 - risk])).item()
    return Replay(references.item(0) + margin + _STANDARD_ERRORS * miss / math.sqrt(count), miss)


def _replay_hours(past: Past, horizon: int, risk: float) -> Replay | None:
    """The reference is the level just before, plus the usual step at that time on other days."""
    period = next(each for each in _PERIODS if each >= horizon)
    periods = past.grid[: WEEK_DAYS + 1].reshape(-1, period)  # newest first, both ways
    with np.errstate(invalid="ignore"):
        levels = _means(periods[:, :_LATEST_SLOTS])
        steps = np.append(_means(periods)[:-1] - levels[1:], np.nan).reshape(-1, DAY // period)
        known = np.isfinite(steps)
        steps[~known] = 0
        totals, days = steps.sum(axis=0), known.sum(axis=0)
        usual = ((totals - steps) / (days - known)).ravel()
        errors = periods[:-1] - (levels[1:] + usual[:-1])[:, None]
    errors = errors[np.isfinite(errors)]
    if len(errors) < DAY or not days[-1]:
        return None
    margin, miss = quantiles(errors, np.array([1 - risk, _LARGE_MISS])).ravel().tolist()
    return Replay(levels.item(0) + totals.item(-1) / days.item(-1) + margin, miss)


def _means(rows: Floats) -> Floats:
    """Gives the mean of each row's known values, or NaN for a row that has none."""
    known = rows < np.inf
    return np.asarray(np.where(known, rows, 0).sum(axis=1) / known.sum(axis=1))
