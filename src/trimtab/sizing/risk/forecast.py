"""Forecasts the CPU or memory request that a container needs at a given risk.

These are steps 3 to 7 in sizing/risk/__init__.py.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from trimtab.base.grouping import group_by
from trimtab.base.resources import Resource
from trimtab.base.series import Floats
from trimtab.sizing.risk import base_forecasts
from trimtab.sizing.risk.blend import ModelName, blend, fitted_weights
from trimtab.sizing.risk.calibration import calibrated_cpu, calibrated_memory
from trimtab.sizing.risk.growth import growth_per_day
from trimtab.sizing.risk.history import (
    DAY,
    HOUR,
    WEEK_DAYS,
    LogHistory,
    ascending_rows,
    known_peaks,
    median,
    quantiles,
    row_quantiles,
)
from trimtab.sizing.risk.series import SlotSeries
from trimtab.sizing.risk.shifts import days_since_shift, earlier_level

_HIGHEST_FITTED_RISK = 0.2
_LOW_MEMORY_RISK = 0.05  # below this risk, the last week's peak is too likely to recur
_EPSILON = 1e-9

# The floors come from plain patterns in the series, and overrule the blend.
Floor = Literal[
    "level",  # usage has not been lower for six hours, or for the horizon if that is shorter
    "daily",  # the coming hours needed this much on each recent day
    "weekly",  # the coming weekdays needed this much in both of the last two weeks
    "last week",  # both the last week and the whole history needed this much
    "most days",  # four days in five needed this much (for CPU beyond a day, half of the days)
    "earlier level",  # usage fell, but too recently for the fall to count
    "growth",  # a trend reaches this by the end of the horizon
    "mean",  # the mean usage, which estimator.py applies
]

_P95_AND_PEAK = np.array([0.95, 1])
_NEARLY_ALL = 5  # that is, all but one day in five
_SUSTAINED = 6 * HOUR
_RECENT_DAYS = 3
_RISK_FACTOR = 1.5  # one period's quantile is noisy, so some floors use a higher risk
_DAILY_JUMP = np.log(1.5)
_MIN_HEADROOM = 0.04
_HEADROOM_WITHOUT_SPIKES, _SPIKE_WEIGHT = 0.18, 4
_HEADROOM_RISK = 0.02  # the ceiling's headroom is scaled from this risk
_QUARTER = DAY // 4


@dataclass(frozen=True)
class RiskForecast:
    """The request that a series needs, in cores or bytes, and what decided it."""

    amount: float
    past: LogHistory  # the history since the last level shift
    floor: Floor | None = None  # the floor that decided the amount, if one did
    shifted: bool = False  # the level of usage changed, so older history does not count
    capped: bool = False  # the amount was cut to 1.5 times the peak


class ForecastTask(NamedTuple):
    """A usage series for which a request is wanted. Some value must be above zero."""

    resource: Resource
    series: SlotSeries
    horizon: int
    risk: float
    healthy: bool = True  # if not, a fall in usage is not taken for a level shift


class PreparedSeries(NamedTuple):
    """A usage series with its base forecasts, ready for blending or for fitting the weights."""

    model: ModelName
    values: Floats  # the history since the last level shift
    past: LogHistory  # the same values, as logarithms
    horizon: int
    inputs: base_forecasts.BlendInputs
    tolerated: Floats  # for each risk, the share of a day's values that may pass the request
    healthy: bool

    @property
    def relative_horizon(self) -> float:
        return self.horizon / (HOUR if self.horizon < DAY else DAY)

    def floors(self, above: float = -math.inf) -> dict[Floor, Floats]:
        """Returns the request's lower bounds by name. Those not over `above` may be left out."""
        return _floors(self.past, self.horizon, self.tolerated, above, healthy=self.healthy)


def prepare(
    resource: Resource, series: SlotSeries, horizon: int, risks: Floats, *, healthy: bool = True
) -> PreparedSeries:
    """Drops the history before a level shift, picks the model and makes its base forecasts."""
    past, values = _since_shift(resource, series, healthy)
    return _with_base_forecasts(resource, past, values, horizon, risks, healthy)


def _since_shift(
    resource: Resource, series: SlotSeries, healthy: bool
) -> tuple[LogHistory, Floats]:
    slots, values = series
    past = LogHistory.of(slots, values)
    if shift_days := days_since_shift(resource, past, healthy=healthy):
        count = past.ages.searchsorted(shift_days * DAY)
        slots, values = slots[-count:], values[-count:]
        # If usage has fallen to zero, it has no logarithm.
        past = LogHistory.of(slots, values if values.any() else values + _EPSILON)
    return past, values


def _with_base_forecasts(
    resource: Resource, past: LogHistory, values: Floats, horizon: int, risks: Floats, healthy: bool
) -> PreparedSeries:
    model: ModelName = "cpu_for_hours" if horizon < DAY else "cpu_for_days"
    tolerated = risks
    if resource == "memory":
        # Its risk is a share of days, so no horizon is shorter than one.
        model, horizon, tolerated = "memory_for_days", max(horizon, DAY), np.zeros(len(risks))
    inputs = getattr(base_forecasts, model)(past, horizon, risks)
    return PreparedSeries(model, values, past, horizon, inputs, tolerated, healthy)


def forecast(task: ForecastTask) -> RiskForecast:
    return forecast_all([task])[0]


def forecast_all(tasks: Sequence[ForecastTask]) -> list[RiskForecast]:
    """Returns the request that each usage series needs at its risk. No series affects another.

    Each step runs for all series before the next, to keep its code in the CPU's cache.
    """
    pasts = [_since_shift(task.resource, task.series, task.healthy) for task in tasks]
    prepared = [
        _with_base_forecasts(resource, past, values, horizon, np.array([risk]), healthy)
        for (resource, _, horizon, risk, healthy), (past, values) in zip(tasks, pasts, strict=True)
    ]
    levels = list(map(_calibrated, tasks, prepared, _blended(tasks, prepared)))
    return list(map(_with_floors, tasks, prepared, levels))


def _blended(tasks: Sequence[ForecastTask], prepared: Sequence[PreparedSeries]) -> list[float]:
    levels = np.empty(len(tasks))
    for model, indexes in group_by(range(len(tasks)), lambda at: prepared[at].model).items():
        figures = [
            (tasks[at].risk, prepared[at].relative_horizon, prepared[at].past.length_days)
            for at in indexes
        ]
        inputs = [prepared[at].inputs for at in indexes]
        levels[indexes] = blend(fitted_weights()[model], inputs, *np.array(figures).T)
    return list(levels.tolist())


def _calibrated(task: ForecastTask, prepared: PreparedSeries, level: float) -> float:
    resource, _, horizon, risk, _ = task
    past = prepared.past
    if resource == "memory":
        level = calibrated_memory(level, past, prepared.inputs.spread, prepared.horizon, risk)
        return min(level, _memory_ceiling(past, prepared.horizon, risk))
    return calibrated_cpu(level, past, horizon, risk)


def _with_floors(task: ForecastTask, prepared: PreparedSeries, level: float) -> RiskForecast:
    resource, series, horizon, risk, _ = task
    past, counted = prepared.past, prepared.values
    # The blend is not fitted for so high a risk, so the plain quantile is a floor.
    if resource == "cpu" and horizon >= DAY and risk > _HIGHEST_FITTED_RISK:
        at_most = forecast(task._replace(risk=_HIGHEST_FITTED_RISK))
        if seen := min(hindsight_request(resource, counted, risk), at_most.amount):
            level = max(level, math.log(seen))
    floor_name = None
    for name, floor in prepared.floors(above=level).items():
        if floor.item() > level:
            level, floor_name = floor.item(), name
    amount = math.exp(level)
    if resource == "memory":
        amount = max(amount, min(counted[-HOUR:].tolist()))  # what is in use now
        if horizon >= 2 * DAY and risk < _LOW_MEMORY_RISK:
            last_week = counted[-past.ages.searchsorted(WEEK_DAYS * DAY) :]
            amount = max(amount, last_week.item(last_week.argmax()))
    return RiskForecast(float(amount), past, floor_name, len(counted) < len(series.values))


def hindsight_request(resource: Resource, values: Floats, risk: float) -> float:
    """Returns the request that past usage needed: memory's peak, or CPU's quantile at the risk."""
    if resource == "memory":
        return float(values.item(values.argmax()))
    return quantiles(values, np.array([1.0 - risk])).item()


def _floors(
    past: LogHistory, horizon: int, risks: Floats, above: float, *, healthy: bool
) -> dict[Floor, Floats]:
    """Returns the request's lower bounds at each risk, from patterns that usage may repeat.

    A risk of 0 asks for the peak. Floors that cannot exceed `above` may be left out, to save time.
    """
    q = np.array([max(1 - _RISK_FACTOR * risk, 0.0) for risk in risks.tolist()])
    found: dict[Floor, Floats | None] = {}
    if len(past.values) >= _SUSTAINED:
        found["level"] = np.array(
            [min(past.values[: min(_SUSTAINED, horizon)].tolist())] * len(risks)
        )
    if horizon >= DAY:
        needs = past.days.quantiles(1 - risks)
        if needs.item(needs.argmax()) > above:
            fortnight = ascending_rows(needs[: 2 * WEEK_DAYS].T)
            one_in = _NEARLY_ALL
            if horizon >= 2 * DAY and risks.any():  # a quiet last day says little about those days
                one_in = 2
                last_week = quantiles(past.grid[:WEEK_DAYS], q)
                if max(last_week.tolist()) > above:
                    found["last week"] = np.minimum(last_week, quantiles(past.values, q))
            found["most days"] = fortnight[:, fortnight.shape[1] // one_in]
            found["earlier level"] = earlier_level(past, needs, horizon, risks, healthy)
            found["weekly"] = _weekly_need(past, -(-horizon // DAY), q)
        if growth := growth_per_day(past):
            ahead = np.array(past.days.ages[:_RECENT_DAYS])[:, None] + horizon / DAY
            grown = np.exp(needs[:_RECENT_DAYS]) + growth * ahead
            found["growth"] = np.log([median(each) for each in grown.T])
    else:
        found["daily"] = _daily_need(past, past.grid[:WEEK_DAYS, DAY - horizon :], q, above)
    return {name: floor for name, floor in found.items() if floor is not None}


def _weekly_need(past: LogHistory, days: int, q: Floats) -> Floats | None:
    """Returns what the coming weekdays needed both one and two weeks ago, if both are known."""
    first = max(WEEK_DAYS - days, 0)
    weeks = [past.grid[start + first : start + WEEK_DAYS] for start in (0, WEEK_DAYS)]
    if not len(weeks[1]):
        return None
    needs = [quantiles(week, q) for week in weeks]
    return np.minimum(*needs) if all(need.item(0) < math.inf for need in needs) else None


def _memory_ceiling(past: LogHistory, horizon: int, risk: float) -> float:
    """Returns the log of the most memory to request: the peak, plus more the more peaks differ.

    It compares the peaks of all days, or of each quarter of the last day once memory has levelled
    off. How low memory falls between the peaks does not matter.
    """
    highs, peaks = past.days.quantiles(_P95_AND_PEAK).T.tolist()
    lowest = min(peaks)
    if past.days.counts[0] == DAY and past.peak - lowest > _MIN_HEADROOM:
        quarters = past.grid[0].reshape(-1, _QUARTER).max(axis=1).tolist()
        lowest = max(lowest, min(quarters) - _MIN_HEADROOM)
    uncertainty = (horizon / DAY) ** 0.25 * max(2 * WEEK_DAYS / past.length_days, 1) ** 0.5
    headroom = (_MIN_HEADROOM + past.peak - lowest) * uncertainty
    # Quiet days, such as a weekend's, are no reason to expect much more than the busy ones needed.
    headroom = min(headroom, _HEADROOM_WITHOUT_SPIKES + _SPIKE_WEIGHT * (past.peak - max(highs)))
    return float(past.peak + headroom * math.sqrt(_HEADROOM_RISK / risk))


def _daily_need(past: LogHistory, coming: Floats, q: Floats, above: float) -> Floats | None:
    """Returns what the coming hours needed on each recent day, if usage always jumped in them."""
    peaks = known_peaks(coming)
    known = [peak for peak in peaks if peak > -math.inf]
    if len(known) < _RECENT_DAYS or min(known) <= above:
        return None
    before = past.grid[1 : len(coming) + 1, :HOUR].min(axis=1).tolist()
    days = zip(peaks, before, strict=False)
    if not all(peak > low + _DAILY_JUMP for peak, low in days if math.isfinite(peak - low)):
        return None
    return np.asarray(row_quantiles(ascending_rows(coming), q).min(axis=0))
