"""What is fitted is what is run."""

import numpy as np
import pytest

from benchmarks.risk import formula
from trimtab.sizing.risk.blend import blend, fitted
from trimtab.sizing.risk.forecast import pose


@pytest.mark.parametrize(("resource", "horizon"), [("cpu", 24), ("cpu", 600), ("memory", 288)])
@pytest.mark.parametrize("slots", [40, 700, 4032])
def test_the_compiled_blend_is_the_fitted_formula(resource, horizon, slots):
    series = np.arange(slots), np.random.default_rng(slots).lognormal(0, 0.4, slots)
    risks = np.array([0.002, 0.05, 0.2])
    asked = pose(resource, *series, horizon, risks)
    weights, context = fitted()[asked.model], (asked.stretch, asked.past.length_days)
    found = [
        blend(weights, pose(resource, *series, horizon, np.array([risk])).panel, risk, *context)
        for risk in risks
    ]
    assert found == pytest.approx(formula.blend(weights, asked.panel, risks, *context, np), 1e-9)
