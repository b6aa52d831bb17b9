"""Repeats the formula of trimtab.sizing.risk.blend on arrays, so that JAX can differentiate it."""

from types import ModuleType
from typing import Any

from trimtab.sizing.risk.blend import (
    BASE_RISK,
    ENOUGH_DAYS,
    FULL_HISTORY_DAYS,
    MARGIN_TERMS,
    MIN_SPREAD,
    SLOPE_BIASES,
    Weights,
)


def blend(
    weights: Weights,
    inputs: tuple[Any, Any, Any],
    risks: Any,
    relative_horizon: Any,
    history_days: Any,
    xp: ModuleType,
) -> Any:
    """Returns the logarithm of the request at each risk. `xp` is numpy or jax.numpy."""
    forecasts, features, spread = inputs
    scale = spread + MIN_SPREAD
    history_share = xp.minimum(history_days / ENOUGH_DAYS, 1)
    context = xp.array([xp.log(scale) + 1, xp.log(history_share) / 2, 1 - 1 / relative_horizon])
    vector = xp.concatenate([xp.arcsinh(3 * features / scale), context])
    hidden = xp.tanh(vector @ weights["hidden"] + weights["hidden_bias"])
    outputs = (hidden[:, None] @ weights["output"])[:, 0] + weights["output_bias"]
    shares = xp.exp(outputs[:, MARGIN_TERMS:])
    shares = (shares / shares.sum(axis=1, keepdims=True)).sum(axis=0)
    slopes = xp.logaddexp(0, outputs[:, 1:MARGIN_TERMS] + xp.array(SLOPE_BIASES))
    by_risk, by_horizon, by_history = slopes.mean(axis=0)
    margin = (
        0.3 * outputs[:, 0].mean()
        + by_risk * xp.log(BASE_RISK / risks)
        + by_horizon * xp.log(relative_horizon)
        + by_history * xp.log(xp.maximum(FULL_HISTORY_DAYS / history_days, 1))
    )
    return shares @ forecasts / shares.sum() + scale**0.75 * margin
