"""Combines the base forecasts into a weighted mean, and adds a safety margin.

Small neural networks, stored in weights.json, compute the forecasts' weights and the margin from
the features. Those weights are positive and sum to 1, and the margin's slopes are positive. So
whatever was fitted, a lower risk never gives less, and a flat series gets little margin.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import msgspec
import numpy as np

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
    weights: Weights,
    inputs: Sequence[BlendInputs],
    risks: Floats,
    relative_horizons: Floats,
    history_days: Floats,
) -> Floats:
    """Returns the log of each series' request: a weighted mean of its forecasts, plus a margin.

    A series has the forecasts for one risk. Its relative horizon is its horizon divided by the
    model's shortest, an hour or a day. benchmarks/risk/formula.py has the same formula in a form
    that can be fitted.
    """
    forecasts, features, spreads = map(np.array, zip(*inputs, strict=True))
    scales = spreads + MIN_SPREAD
    history_shares = np.minimum(history_days / ENOUGH_DAYS, 1)
    context = np.array([np.log(scales) + 1, np.log(history_shares) / 2, 1 - 1 / relative_horizons])
    vectors = np.concatenate([np.arcsinh(3 * features / scales[:, None]), context.T], axis=1)
    # From here on, the axes are the networks, the series, and the units of a layer.
    activations = np.tanh(vectors @ weights["hidden"] + weights["hidden_bias"][:, None])
    outputs = activations @ weights["output"] + weights["output_bias"][:, None]
    shares = np.exp(outputs[..., MARGIN_TERMS:])  # of the forecasts, by softmax
    blended = (shares * forecasts[..., 0]).sum(axis=2) / shares.sum(axis=2)
    slopes = np.logaddexp(0, outputs[..., 1:MARGIN_TERMS] + SLOPE_BIASES)  # positive, by softplus
    shortness = np.maximum(FULL_HISTORY_DAYS / history_days, 1)
    terms = np.log([BASE_RISK / risks, relative_horizons, shortness]).T
    margins = 0.3 * outputs[..., 0] + (slopes * terms).sum(axis=2)
    return np.asarray((blended + scales**0.75 * margins).sum(axis=0) / len(outputs))
