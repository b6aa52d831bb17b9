"""Weighs a Panel's forecasts by its traits, and adds a margin.

The weights are positive and sum to 1, and the margin's slopes are positive. So whatever was
fitted, a lower risk never gives less, and a flat series stays tight.
"""

import math
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import msgspec
import numpy as np

from trimtab.base.compiling import compiled
from trimtab.base.series import Floats
from trimtab.sizing.risk.panels import Panel

Model = Literal["cpu_for_days", "cpu_for_hours", "memory_for_days"]
Weights = Mapping[str, Any]

MARGIN_TERMS = 4
LEAST_SPREAD = 0.03
USUAL_RISK = 0.05
FULL_HISTORY_DAYS = 14
ENOUGH_DAYS = 4
SLOPES_AT_REST = (-1.5, -3.0, -3.0)


@cache
def fitted() -> dict[Model, Weights]:
    stored = files(__package__).joinpath("weights.json").read_bytes()
    models = msgspec.json.decode(stored, type=dict[Model, dict[str, Any]])
    return {
        model: {name: np.array(values) for name, values in weights.items()}
        for model, weights in models.items()
    }


def blend(
    weights: Weights, panel: Panel, risk: float, stretch: float, history_days: float
) -> float:
    """The logarithm of the request, from a Panel for this one risk.

    Each weight has a row for each of a few fits, whose answers are averaged.
    `stretch` is the horizon over the model's shortest. benchmarks/risk/formula.py has the same
    sum in a form that can be fitted.
    """
    scale = panel.spread + LEAST_SPREAD
    young = min(history_days / ENOUGH_DAYS, 1)
    context = [math.log(scale) + 1, math.log(young) / 2, 1 - 1 / stretch]
    inputs = np.array([math.asinh(3 * each / scale) for each in panel.traits.tolist()] + context)
    layers = weights["hidden"], weights["hidden_bias"], weights["output"], weights["output_bias"]
    forecast, offset, by_risk, by_horizon, by_youth = _network(
        inputs, *layers, panel.forecasts.ravel()
    ).tolist()
    margin = (
        0.3 * offset
        + by_risk * math.log(USUAL_RISK / risk)
        + by_horizon * math.log(stretch)
        + by_youth * math.log(max(FULL_HISTORY_DAYS / history_days, 1))
    )
    return float(forecast + scale**0.75 * margin)


@compiled
def _network(
    inputs: Floats,
    hidden: Floats,
    hidden_bias: Floats,
    output: Floats,
    output_bias: Floats,
    forecasts: Floats,
) -> Floats:
    """The weighed forecast and then the margin's terms, each as the mean of the fits."""
    fits, units, outputs = output.shape
    found, active = np.empty(1 + MARGIN_TERMS), np.empty(units)
    for term in range(len(found)):
        found[term] = 0
    for fit in range(fits):
        for unit in range(units):
            total = hidden_bias[fit, unit]
            for at in range(len(inputs)):
                total += inputs[at] * hidden[fit, at, unit]
            active[unit] = math.tanh(total)
        trust = trusted = 0.0
        for at in range(outputs):
            total = output_bias[fit, at]
            for unit in range(units):
                total += active[unit] * output[fit, unit, at]
            if at >= MARGIN_TERMS:
                trust += math.exp(total)
                trusted += math.exp(total) * forecasts[at - MARGIN_TERMS]
            elif at:
                found[1 + at] += math.log1p(math.exp(total + SLOPES_AT_REST[at - 1])) / fits
            else:
                found[1] += total / fits
        found[0] += trusted / trust / fits
    return found
