"""Fits one model's weights by gradient descent. docs/risk.md explains the loss."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.risk.cases import JOBS, RISKS, Cases
from benchmarks.risk.formula import blend
from trimtab.sizing.risk.blend import MARGIN_TERMS, ModelName, Weights


class Hyperparameters(NamedTuple):
    hidden: int  # the number of hidden units
    shortfall_weight: float
    group_shares: tuple[float, float, float]
    # The share of the risk to train for. Rare peaks are easily overfitted, and missed elsewhere.
    risk_target: float = 1
    short_days: float = 0  # shorter histories are held to the risk apart from the others


HYPERPARAMETERS: dict[ModelName, Hyperparameters] = {
    "cpu_for_days": Hyperparameters(12, 0.3, (0.7, 0.2, 0.1)),
    "cpu_for_hours": Hyperparameters(20, 0.15, (0.45, 0.45, 0.1)),
    "memory_for_days": Hyperparameters(12, 0.2, (0.65, 0.25, 0.1), risk_target=0.83, short_days=4),
}
NETWORKS = 4
STEPS = 2000

_BATCH = 384
_GROUPS = 3
_RISK_WEIGHTS = np.array([0.15, 1, 1, 1, 0.15])
_STRICTNESS = np.log(0.05 / RISKS)


@jax.jit
def requests(weights: Weights, cases: Cases) -> Any:
    def one(case: Cases) -> Any:
        inputs = (case.forecasts, case.features, case.spread)
        blended = blend(weights, inputs, RISKS, case.relative_horizon, case.history_days, jnp)
        # Memory's ceiling is left out: nothing would pull back a blend that rose above it.
        return jnp.maximum(blended, case.floor)

    return jax.vmap(one)(cases)


def _loss(
    weights: Weights, cases: Cases, usual: Any, prices: Any, per_depth: float
) -> tuple[Any, Any]:
    """Adds a price for each shortfall to the request, relative to its series' usual request."""
    requested = requests(weights, cases)
    excess = cases.demand[:, None, :] - requested[:, :, None]
    softness = 0.01 + 0.04 * jnp.minimum(cases.spread, 1.5)[:, None, None]

    def per_risk(amounts: Any) -> Any:
        return (amounts * cases.demand_shares[:, None, :]).sum(axis=2) / RISKS

    above = requested - usual
    reserved = jnp.exp(jnp.minimum(above, 2)) * (1 + jax.nn.relu(above - 2))
    depth, frequency = per_risk(jax.nn.relu(excess)), per_risk(jax.nn.sigmoid(excess / softness))
    loss = reserved + per_depth * depth + prices * frequency
    return (loss * _RISK_WEIGHTS).mean(), per_risk(excess > 0)


class _Prices:
    """The price of a shortfall, adjusted until each class of cases has the risk asked for."""

    def __init__(self, cases: Cases, params: Hyperparameters) -> None:
        self._risk_target = params.risk_target
        # The jobs are too short to price their long horizons separately.
        long = (cases.relative_horizon > 2) & (cases.group != JOBS)
        short = cases.history_days < params.short_days
        self._classes = 4 * cases.group + 2 * long + short
        self._level = np.full(4 * _GROUPS, np.log(0.1))
        self._slope = np.zeros_like(self._level)

    def of(self, batch: Any) -> Any:
        classes = self._classes[batch, None]
        return np.exp(self._level[classes] + self._slope[classes] * _STRICTNESS)

    def adjust(self, batch: Any, realised: Any) -> None:
        classes, size = self._classes[batch], len(self._level)
        counts = np.maximum(np.bincount(classes, minlength=size), 1)
        error = realised[:, 1:4] - self._risk_target
        level_error = np.bincount(classes, error.mean(axis=1), size) / counts
        slope_error = np.bincount(classes, error[:, 0] - error[:, 2], size) / counts
        self._level = (self._level + 0.012 * level_error.clip(-1, 3)).clip(-5, 1)
        self._slope = (self._slope + 0.006 * slope_error.clip(-3, 3)).clip(-1, 1)


def _usual_requests(weights: Weights, cases: Cases) -> Any:
    series_ids = cases.series * _GROUPS + cases.group
    requested = np.exp(np.array(requests(weights, cases), float))
    sums = np.array([np.bincount(series_ids, column)[series_ids] for column in requested.T]).T
    return np.log(sums / np.bincount(series_ids)[series_ids, None])


@jax.jit
def _step(weights: Weights, state: Any, *batch: Any) -> tuple[Any, Any, Any]:
    gradients, realised = jax.grad(_loss, has_aux=True)(weights, *batch)
    changes, state = _optimizer().update(gradients, state, weights)
    return optax.apply_updates(weights, changes), state, realised


def _optimizer() -> Any:
    decayed = {"hidden": True, "hidden_bias": False, "output": True, "output_bias": False}
    return optax.chain(
        optax.clip_by_global_norm(1),
        optax.adamw(optax.cosine_decay_schedule(0.01, STEPS), weight_decay=0.02, mask=decayed),
    )


def _fit_network(cases: Cases, params: Hyperparameters, seed: int) -> Weights:
    random = np.random.default_rng(seed)
    outputs = MARGIN_TERMS + cases.forecasts.shape[1]
    weights = {
        "hidden": random.normal(0, 0.1, (1, cases.features.shape[1] + 3, params.hidden)),
        "hidden_bias": np.zeros((1, params.hidden)),
        "output": random.normal(0, 0.02, (1, params.hidden, outputs)),
        "output_bias": np.zeros((1, outputs)),
    }
    state, prices = _optimizer().init(weights), _Prices(cases, params)
    chances = (np.array(params.group_shares) / np.bincount(cases.group))[cases.group]
    for number, batch in enumerate(random.choice(len(chances), (STEPS, _BATCH), p=chances)):
        if number % 250 == 0:
            usual = _usual_requests(weights, cases)
        costs = usual[batch], prices.of(batch), params.shortfall_weight
        weights, state, realised = _step(weights, state, cases.only(batch), *costs)
        prices.adjust(batch, np.array(realised))
    return weights


def fit(cases: Cases, model: ModelName) -> Weights:
    networks = [_fit_network(cases, HYPERPARAMETERS[model], seed) for seed in range(NETWORKS)]
    return {
        name: np.concatenate([each[name] for each in networks], dtype=float).round(3)
        for name in networks[0]
    }
