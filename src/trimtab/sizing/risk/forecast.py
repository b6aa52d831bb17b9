"""The request that one series needs at a risk, and what decided it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trimtab.model.resources import Resource
from trimtab.model.usage import Floats, Ints
from trimtab.sizing.risk import panels
from trimtab.sizing.risk.blend import Model, blend, fitted
from trimtab.sizing.risk.calibration import calibrated_cpu, calibrated_memory
from trimtab.sizing.risk.past import DAY, HOUR, Past, quantiles
from trimtab.sizing.risk.patterns import Pattern, days_since_shift, floors, memory_ceiling

_HIGHEST_FITTED_RISK = 0.2
_NEXT_TO_NOTHING = 1e-9
# Nothing is extrapolated beyond 1.5 times the peak, even once the request has been rounded up.
MOST_OVER_PEAK = 1.49


@dataclass(frozen=True)
class Forecast:
    amount: float
    past: Past  # the history that counts
    pattern: Pattern | None = None  # the floor that decided, if one did
    shifted: bool = False  # its level changed, so older history does not count


class Question(NamedTuple):
    """Everything about a series that does not depend on fitted weights."""

    model: Model
    past: Past
    panel: panels.Panel
    stretch: float
    floors: dict[Pattern, Floats]
    ceiling: Floats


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
    if shift_days := days_since_shift(past, healthy=healthy):
        count = past.ages.searchsorted(shift_days * DAY)
        slots, values = slots[-count:], values[-count:]
        # What now uses nothing at all has no scale of its own.
        past = Past.of(slots, values if values.any() else values + _NEXT_TO_NOTHING)
    model: Model = "cpu_for_hours" if horizon < DAY else "cpu_for_days"
    tolerated, ceiling = risks, np.array([np.inf] * len(risks))
    if resource == "memory":
        # Its risk is a share of days, so no horizon is shorter than one.
        model, horizon, tolerated = "memory_for_days", max(horizon, DAY), np.zeros(len(risks))
        ceiling = memory_ceiling(past, horizon, risks)
    panel = getattr(panels, model)(past, horizon, risks)
    stretch = horizon / (HOUR if horizon < DAY else DAY)
    lows = floors(past, horizon, tolerated, healthy=healthy)
    if horizon >= DAY and (total := float(values.sum())):
        lows["mean"] = np.array([math.log(total / len(values))] * len(risks))
    return Question(model, past, panel, stretch, lows, ceiling)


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
    past = asked.past
    blended = blend(fitted()[asked.model], asked.panel, risk, asked.stretch, past.length_days)
    if resource == "cpu":
        blended = calibrated_cpu(blended, past, horizon, risk)
    else:
        blended = calibrated_memory(blended, past, asked.panel.spread, horizon, risk)
    amount = min(blended, asked.ceiling.item())
    # Not from `past`, which has raised the lowest values.
    counted = values[-len(past.values) :]
    if resource == "cpu" and horizon >= DAY and risk > _HIGHEST_FITTED_RISK:
        at_most = forecast(resource, slots, values, horizon, _HIGHEST_FITTED_RISK, healthy=healthy)
        if seen := min(just_enough(resource, counted, risk), at_most.amount):
            amount = max(amount, math.log(seen))
    pattern = None
    for name, low in asked.floors.items():
        if low.item() > amount:
            amount, pattern = low.item(), name
    amount = min(math.exp(amount), MOST_OVER_PEAK * values.item(values.argmax()))
    if resource == "memory":
        amount = max(amount, min(counted[-HOUR:].tolist()))
    return Forecast(float(amount), past, pattern, len(counted) < len(values))


def just_enough(resource: Resource, values: Floats, risk: float) -> float:
    """The request that would just have met the risk."""
    if resource == "memory":
        return float(values.item(values.argmax()))
    return quantiles(values, np.array([1.0 - risk])).item()
