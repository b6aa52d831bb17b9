"""Checks that the blend computes the formula that the weights were fitted with."""

import numpy as np
import pytest

from benchmarks.risk import formula
from trimtab.sizing.risk.blend import blend, fitted_weights
from trimtab.sizing.risk.forecast import prepare
from trimtab.sizing.risk.series import SlotSeries


@pytest.mark.parametrize(("resource", "horizon"), [("cpu", 24), ("cpu", 600), ("memory", 288)])
@pytest.mark.parametrize("slots", [40, 700, 4032])
def test_the_blend_is_the_fitted_formula(resource, horizon, slots):
    series = SlotSeries(np.arange(slots), np.random.default_rng(slots).lognormal(0, 0.4, slots))
    risks = np.array([0.002, 0.05, 0.2])
    prepared = prepare(resource, series, horizon, risks)
    weights, context = (
        fitted_weights()[prepared.model],
        (prepared.relative_horizon, prepared.past.length_days),
    )
    inputs = [prepare(resource, series, horizon, np.array([risk])).inputs for risk in risks]
    found = blend(weights, inputs, risks, *(np.full(len(risks), each) for each in context))
    assert found == pytest.approx(
        formula.blend(weights, prepared.inputs, risks, *context, np), 1e-9
    )
