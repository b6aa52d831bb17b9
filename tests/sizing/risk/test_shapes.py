"""Tests the estimate on series whose future is plain to see."""

import numpy as np
import pytest

from tests.sizing.risk.shapes import DAY, HOUR, cpu, hours_of_day, memory, noise


def test_a_flat_series_is_sized_tightly():
    assert 1.02 < cpu(noise(14)) < 1.12
    values = noise(14, 0.005)
    assert values.max() <= memory(values) < 1.12 * values.max()


def test_peaks_that_repeat_exactly_need_little_margin_however_deep_the_nights():
    values = (1.5 + np.sin(hours_of_day(14) / 24 * 2 * np.pi)) * noise(14, 0.005)
    assert values.max() <= memory(values) < 1.15 * values.max()


def test_uneven_peaks_get_a_wider_margin_than_even_ones():
    even = noise(14, 0.005)
    uneven = even * np.repeat(np.random.default_rng(0).lognormal(0, 0.25, 14), DAY)
    assert memory(uneven) / uneven.max() > memory(even) / even.max() + 0.03


def test_a_nightly_job_is_covered_if_it_lasts_longer_than_the_risk_allows():
    values = noise(14) * np.where(hours_of_day(14) < 2, 10, 1)
    assert cpu(values, cpu_risk=0.05) > 9
    assert cpu(values, cpu_risk=0.25) < 4


def test_the_next_hour_rises_ahead_of_a_daily_peak_and_falls_after_it():
    values = noise(14) * np.where(hours_of_day(14) < 2, 10, 1)
    assert cpu(values, horizon="1h") > 9
    assert cpu(values[: -12 * HOUR], horizon="1h") < 2


def test_a_quiet_weekend_does_not_starve_the_week():
    busy = np.repeat(np.arange(14) % 7 < 5, DAY)
    values = noise(14) * np.where(busy, 4, 1)
    for horizon in ("1d", "7d"):
        assert cpu(values, horizon=horizon) > 4
        assert memory(values, horizon=horizon) > 4


@pytest.mark.parametrize("size", [cpu, memory])
def test_growth_is_carried_to_the_end_of_the_horizon(size):
    values = noise(21, 0.01) * (1 + 0.05 * np.arange(21 * DAY) / DAY)
    request = size(values[: 14 * DAY])
    assert (values[14 * DAY :] > request).mean() < 0.08
    assert request < 1.3 * values.max()


@pytest.mark.parametrize("size", [cpu, memory])
@pytest.mark.parametrize("days_ago", [0.5, 1, 3, 6])
def test_a_rise_in_level_is_followed_at_once(size, days_ago):
    values = noise(14)
    values[-int(days_ago * DAY) :] *= 2
    assert size(values) > 1.9


@pytest.mark.parametrize("size", [cpu, memory])
def test_a_fall_in_level_is_followed_once_it_has_lasted(size):
    def fallen(days):
        values = noise(14)
        values[: -days * DAY] *= 3
        return size(values)

    assert fallen(6) > 2.9
    assert fallen(8) < 1.5


@pytest.mark.parametrize("size", [cpu, memory])
def test_short_history_widens_the_margin(size):
    day = noise(1, 0.1)
    assert size(day[-6 * HOUR :]) > size(np.tile(day, 14)) * 1.03
    assert size(day) > size(np.tile(day, 14)) * 1.02


@pytest.mark.parametrize("size", [cpu, memory])
def test_a_long_horizon_widens_the_margin(size):
    values = noise(14, 0.1) * np.repeat(np.random.default_rng(1).lognormal(0, 0.15, 14), DAY)
    assert size(values, horizon="1d") < size(values, horizon="7d") < size(values, horizon="30d")


def test_the_risk_comes_true_on_noise():
    shares = [
        (values[14 * DAY :] > cpu(values[: 14 * DAY])).mean()
        for values in (noise(21, spread, 3) for spread in (0.1, 0.3, 0.6, 1))
    ]
    assert max(shares) < 0.075
    assert np.mean(shares) > 0.015
