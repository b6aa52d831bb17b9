"""Combines the base forecasts into a weighted mean, and adds a safety margin.

Small neural networks, stored in weights.json, compute the forecasts' weights and the margin from
the features. Those weights are positive and sum to 1, and the margin's slopes are positive. So
whatever was fitted, a lower risk never gives less, and a flat series gets little margin.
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
from trimtab.sizing.risk.base_forecasts import BlendInputs

ModelName = Literal["cpu_for_days", "cpu_for_hours", "memory_for_days"]
Weights = Mapping[str, Any]

MARGIN_TERMS = 4  # an offset, and slopes for the risk, the horizon and a short history
MIN_SPREAD = 0.03
BASE_RISK = 0.05  # the margin is wider at a lower risk, and narrower at a higher one
FULL_HISTORY_DAYS = 14  # a shorter history widens the margin
ENOUGH_DAYS = 4  # below this, the length of the history is also an input of the networks
SLOPE_BIASES = (-1.5, -3.0, -3.0)


@cache
def fitted_weights() -> dict[ModelName, Weights]:
    stored = files(__package__).joinpath("weights.json").read_bytes()
    models = msgspec.json.decode(stored, type=dict[ModelName, dict[str, Any]])
    return {
        model: {name: np.array(values) for name, values in weights.items()}
        for model, weights in models.items()
    }


def blend(
    weights: Weights, inputs: BlendInputs, risk: float, relative_horizon: float, history_days: float
) -> float:
    """Returns the log of the request: a weighted mean of one risk's forecasts, plus a margin.

    `relative_horizon` is the horizon divided by the model's shortest, an hour or a day.
    benchmarks/risk/formula.py has the same formula in a form that can be fitted.
    """
    scale = inputs.spread + MIN_SPREAD
    history_share = min(history_days / ENOUGH_DAYS, 1)
    context = [math.log(scale) + 1, math.log(history_share) / 2, 1 - 1 / relative_horizon]
    vector = np.array([math.asinh(3 * each / scale) for each in inputs.features.tolist()] + context)
    layers = weights["hidden"], weights["hidden_bias"], weights["output"], weights["output_bias"]
    forecast, offset, by_risk, by_horizon, by_history = _network(
        vector, *layers, inputs.forecasts.ravel()
    ).tolist()
    margin = (
        0.3 * offset
        + by_risk * math.log(BASE_RISK / risk)
        + by_horizon * math.log(relative_horizon)
        + by_history * math.log(max(FULL_HISTORY_DAYS / history_days, 1))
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
    """Returns the weighted forecast and then the margin's terms, averaged over the networks."""
    fits, units, outputs = output.shape
    found, activations = np.empty(1 + MARGIN_TERMS), np.empty(units)
    for term in range(len(found)):
        found[term] = 0
    for fit in range(fits):
        for unit in range(units):
            total = hidden_bias[fit, unit]
            for at in range(len(inputs)):
                total += inputs[at] * hidden[fit, at, unit]
            activations[unit] = math.tanh(total)
        weight_sum = weighted_sum = 0.0
        for at in range(outputs):
            total = output_bias[fit, at]
            for unit in range(units):
                total += activations[unit] * output[fit, unit, at]
            if at >= MARGIN_TERMS:  # a forecast's weight, by softmax
                weight_sum += math.exp(total)
                weighted_sum += math.exp(total) * forecasts[at - MARGIN_TERMS]
            elif at:  # a slope, kept positive by softplus
                found[1 + at] += math.log1p(math.exp(total + SLOPE_BIASES[at - 1])) / fits
            else:
                found[1] += total / fits
        found[0] += weighted_sum / weight_sum / fits
    return found
