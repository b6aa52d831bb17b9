"""The risk comes true on regular daily cycles, which are rare in the traces that were fitted."""

import numpy as np
import pytest

from tests.sizing.risk.shapes import DAY, HOUR, cpu, memory, noise


def cycle(seed, trend):
    """A sharp daily peak, at a level that drifts from day to day."""
    random, days = np.random.default_rng(seed), np.arange(15 * DAY) / DAY
    peak = np.exp(-((((days + random.random()) % 1 - 0.5) / random.uniform(0.08, 0.2)) ** 2))
    drift = np.interp(days, np.arange(16), random.normal(0, 0.04, 16))
    return (1 + 2 * peak) * np.exp(drift + trend * days) * noise(15, 0.03, seed)


@pytest.mark.parametrize("trend", [0, 0.01])
@pytest.mark.parametrize("risk", [0.05, 0.1])
def test_the_risk_comes_true_a_day_ahead(trend, risk):
    over = [
        values[now : now + DAY] > cpu(values[:now], horizon="1d", cpu_risk=risk)
        for values in (cycle(seed, trend) for seed in range(12))
        for now in range(5 * DAY, 15 * DAY, 2 * DAY)
    ]
    assert 0.5 * risk < np.mean(over) < 1.3 * risk


def test_the_risk_comes_true_an_hour_ahead():
    over = [
        values[now : now + HOUR] > cpu(values[:now], horizon="1h")
        for values in (cycle(seed, 0.01) for seed in range(8))
        for now in range(5 * DAY, 15 * DAY, 7 * HOUR)
    ]
    assert 0.02 < np.mean(over) < 0.06


def test_steady_memory_keeps_some_headroom_for_a_week_even_at_a_high_risk():
    values = noise(14, 0.002)
    assert 1.03 < memory(values, memory_risk=0.1) / values.max() < 1.06
