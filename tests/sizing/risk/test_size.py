"""Tests what `trimtab.size` guarantees for any series, and what it refuses."""

from datetime import timedelta
from itertools import pairwise

import numpy as np
import pytest

import trimtab
from tests.sizing.risk.shapes import GI, cpu, memory, noise, pod, wild
from tests.support.builders import report_of, workload

RISKS = (0.45, 0.3, 0.1, 0.05, 0.02, 0.005, 0.0001)


@pytest.mark.parametrize("horizon", ["1h", "6h", "1d", "7d", "30d"])
def test_a_lower_risk_never_gives_a_smaller_request(horizon):
    for seed in range(40):
        values = wild(seed)
        sizes = [
            trimtab.size(values, values * GI, step="5m", horizon=horizon, cpu_risk=r, memory_risk=r)
            for r in RISKS
        ]
        for looser, stricter in pairwise(sizes):
            assert 0 < looser.cpu <= stricter.cpu * (1 + 1e-12) < np.inf, seed
            assert 0 < looser.memory <= stricter.memory * (1 + 1e-12) < np.inf, seed


def test_the_answer_scales_with_the_usage():
    for seed in range(20):
        values = wild(seed)
        assert cpu(values * 8) == pytest.approx(8 * cpu(values), rel=0.02), seed
        assert memory(values * 8) == pytest.approx(8 * memory(values), rel=1e-6), seed


def test_it_is_the_estimate_that_recommend_reports():
    cores, gibibytes = wild(1, days=13), wild(2, days=13)
    (row,) = report_of([workload("1 1Gi")], {"web/app": [pod(cores, gibibytes)]}).containers
    found = trimtab.size(cores, gibibytes * GI, step=timedelta(minutes=5))
    assert (found.cpu, found.memory) == pytest.approx((row.estimate.cpu, row.estimate.memory), 0.01)


def test_a_finer_step_gives_the_same_answer_and_misses_no_peak():
    values = noise(7, 0.2)
    finer = trimtab.size(values.repeat(5), values.repeat(5) * GI, step="1m")
    assert (finer.cpu, finer.memory / GI) == pytest.approx((cpu(values), memory(values)), 0.02)


def test_missing_samples_are_unknown_and_never_zero():
    assert trimtab.size([np.nan] * 9, [], step="5m") == trimtab.Amounts(None, None)
    values = noise(14, 0.1)
    holed = np.where(np.random.default_rng(0).random(len(values)) < 0.6, np.nan, values)
    assert cpu(values) * 0.97 < cpu(holed) < cpu(values) * 1.15


def test_an_idle_series_needs_nothing():
    assert cpu(np.zeros(500)) == 0


@pytest.mark.parametrize(
    ("series", "options", "said"),
    [
        ([1, -1], {}, "negative"),
        ([1, np.inf], {}, "impossibly large"),
        (["a"], {}, "must hold numbers"),
        ([[1], [2]], {}, "one series"),
        (np.ones(500), {"step": "1d"}, "give its newest part"),
        ([1], {"cpu_risk": 0}, "cpu_risk"),
        ([1], {"memory_risk": 5}, "memory_risk"),
        ([1], {"horizon": "5m"}, "from 1h"),
        ([1], {"step": timedelta(0)}, "step"),
    ],
)
def test_bad_input_names_its_cause(series, options, said):
    with pytest.raises(trimtab.InputError, match=said):
        trimtab.size(series, None, **{"step": "5m"} | options)
