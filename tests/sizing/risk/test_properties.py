"""Tests what must hold for any two weeks of generated holidays, plateaus, bursts and gaps."""

import numpy as np
import pytest

import trimtab
from tests.sizing.risk.shapes import DAY, GI, pod, wild
from tests.support.builders import report_of, workload

SEEDS = range(60)
DAYS = np.arange(14 * DAY) / DAY


def ordinary(random):
    """A daily cycle, perhaps with quiet weekends, short bursts and a gap of some hours."""
    values = 1 + random.uniform(0, 4) * np.sin(np.pi * (DAYS + random.random())) ** 4
    values *= random.lognormal(0, random.choice([0.01, 0.1, 0.3]), len(DAYS))
    values[(DAYS + random.integers(7)) % 7 < 2] *= random.choice([1, 1, 0.3])
    values[random.random(len(DAYS)) < random.choice([0, 0.005, 0.02])] *= 10
    gap = random.integers(len(DAYS))
    values[gap : gap + random.integers(DAY // 3)] = np.nan
    return values


def eventful(random):
    """The same, perhaps with growth that ends in a plateau, a holiday and a shorter history."""
    values = ordinary(random)
    values *= np.clip(1 + (DAYS - random.uniform(5, 20)) / random.uniform(1, 20), 0.05, 1)
    start = random.uniform(0, 20)
    values[(start < DAYS) & (start + random.uniform(1, 6) > DAYS)] *= 0.1
    return values[-random.choice([3, 5, 8, 14, 14]) * DAY :]


def sized(values, **options):
    found = trimtab.size(values, values * GI, step="5m", **options)
    return found.cpu, found.memory / GI


@pytest.mark.parametrize("horizon", ["1h", "7d", "90d"])
def test_no_estimate_passes_one_and_a_half_times_the_peak(horizon):
    for seed in SEEDS:
        values = eventful(np.random.default_rng(seed)) if seed % 3 else wild(seed)
        found = sized(values, horizon=horizon, cpu_risk=0.01, memory_risk=0.005)
        assert max(found) <= 1.5 * np.nanmax(values), seed


def test_a_rise_with_a_rollout_does_not_pass_it_either():
    for seed in range(15):
        random = np.random.default_rng(seed)
        values, new = ordinary(random), random.uniform(12, 13.9) < DAYS
        values[new] *= random.uniform(1.5, 5)
        parts = {"a": np.where(new, np.nan, values), "b": np.where(new, values, np.nan)}
        pods = [pod(each, each, revision=name, name=name) for name, each in parts.items()]
        (row,) = report_of([workload("1 1Gi")], {"web/app": pods}).containers
        assert max(row.estimate.cpu, row.estimate.memory / GI) <= 1.5 * np.nanmax(values), seed


@pytest.mark.parametrize("horizon", ["2d", "7d", "30d"])
def test_a_fall_shorter_than_a_week_does_not_count(horizon):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        values, fallen = ordinary(random), random.uniform(7.1, 13.5) < DAYS
        before = values[~fallen]
        values[fallen] *= random.choice([0.01, 0.1, 0.3, 0.6])
        cpu, memory = sized(values, horizon=horizon)
        assert cpu >= 0.9 * np.nanquantile(before, 0.95), seed
        assert memory >= np.nanquantile(before, 0.99), seed


@pytest.mark.parametrize("horizon", ["1d", "7d"])
@pytest.mark.parametrize("risk", [0.01, 0.05, 0.3])
def test_cpu_covers_the_mean_and_what_nearly_every_day_needed(horizon, risk):
    for seed in SEEDS:
        values = eventful(np.random.default_rng(seed))
        cpu, _ = sized(values, horizon=horizon, cpu_risk=risk)
        needs = np.sort(np.nanquantile(values.reshape(-1, DAY), 1 - risk, axis=1))
        assert cpu >= 0.999 * np.nanmean(values), seed
        assert cpu >= 0.999 * needs[len(needs) // 7], seed
