"""The request that one series needs at a risk, and what decided it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trimtab.base.resources import Resource
from trimtab.base.series import Floats, Ints
from trimtab.sizing.risk import panels
from trimtab.sizing.risk.blend import Model, blend, fitted
from trimtab.sizing.risk.calibration import calibrated_cpu, calibrated_memory
from trimtab.sizing.risk.levels import days_since_shift
from trimtab.sizing.risk.past import DAY, HOUR, WEEK_DAYS, Past, quantiles
from trimtab.sizing.risk.patterns import Pattern, floors, memory_ceiling

_HIGHEST_FITTED_RISK = 0.2
_ONE_DAY_IN_TWENTY = 0.05  # below this memory risk, a peak of the last week is too likely to recur
_NEXT_TO_NOTHING = 1e-9


@dataclass(frozen=True)
class Forecast:
    amount: float
    past: Past  # the history that counts
    pattern: Pattern | None = None  # the rule that decided, if one did
    shifted: bool = False  # its level changed, so older history does not count
    capped: bool = False  # held to a multiple of the peak


class Question(NamedTuple):
    """Everything about a series that does not depend on fitted weights."""

    model: Model
    values: Floats  # the history that counts
    past: Past  # the same, arranged
    horizon: int
    panel: panels.Panel
    tolerated: Floats  # for each risk, the share of a day's values that may pass the request
    healthy: bool

    @property
    def stretch(self) -> float:
        return self.horizon / (HOUR if self.horizon < DAY else DAY)

    def floors(self, above: float = -math.inf) -> dict[Pattern, Floats]:
        """Those that cannot pass `above` may be left out."""
        return floors(self.past, self.horizon, self.tolerated, above, healthy=self.healthy)


def pose(
    resource: Resource,
    slots: Ints,
    values: Floats,
    horizon: int,
    risks: Floats,
    *,
    healthy: bool = True,
) -> Question:
    past = Past.of(slots, values)
    if shift_days := days_since_shift(resource, past, healthy=healthy):
        count = past.ages.searchsorted(shift_days * DAY)
        slots, values = slots[-count:], values[-count:]
        # What now uses nothing at all has no scale of its own.
        past = Past.of(slots, values if values.any() else values + _NEXT_TO_NOTHING)
    model: Model = "cpu_for_hours" if horizon < DAY else "cpu_for_days"
    tolerated = risks
    if resource == "memory":
        # Its risk is a share of days, so no horizon is shorter than one.
        model, horizon, tolerated = "memory_for_days", max(horizon, DAY), np.zeros(len(risks))
    panel = getattr(panels, model)(past, horizon, risks)
    return Question(model, values, past, horizon, panel, tolerated, healthy)


def forecast(
    resource: Resource,
    slots: Ints,
    values: Floats,
    horizon: int,
    risk: float,
    *,
    healthy: bool = True,
) -> Forecast:
    """`values` are CPU samples or memory peaks, one for each of the ascending `slots`.

    Some value is above zero. No fall is believed of a container that is not `healthy`.
    """
    asked = pose(resource, slots, values, horizon, np.array([risk]), healthy=healthy)
    past, counted = asked.past, asked.values
    level = blend(fitted()[asked.model], asked.panel, risk, asked.stretch, past.length_days)
    if resource == "memory":
        level = calibrated_memory(level, past, asked.panel.spread, asked.horizon, risk)
        level = min(level, memory_ceiling(past, asked.horizon, risk))
    else:
        level = calibrated_cpu(level, past, horizon, risk)
    if resource == "cpu" and horizon >= DAY and risk > _HIGHEST_FITTED_RISK:
        at_most = forecast(resource, slots, values, horizon, _HIGHEST_FITTED_RISK, healthy=healthy)
        if seen := min(just_enough(resource, counted, risk), at_most.amount):
            level = max(level, math.log(seen))
    pattern = None
    for name, floor in asked.floors(above=level).items():
        if floor.item() > level:
            level, pattern = floor.item(), name
    amount = math.exp(level)
    if resource == "memory":
        amount = max(amount, min(counted[-HOUR:].tolist()))
        if horizon >= 2 * DAY and risk < _ONE_DAY_IN_TWENTY:
            last_week = counted[-past.ages.searchsorted(WEEK_DAYS * DAY) :]
            amount = max(amount, last_week.item(last_week.argmax()))
    return Forecast(float(amount), past, pattern, len(counted) < len(values))


def just_enough(resource: Resource, values: Floats, risk: float) -> float:
    """The request that would just have met the risk."""
    if resource == "memory":
        return float(values.item(values.argmax()))
    return quantiles(values, np.array([1.0 - risk])).item()
