"""Tests which growth the estimate extends, and which it reports as a leak."""

import numpy as np
import pytest

from tests.sizing.risk.shapes import DAY, GI, STEP, hours_of_day, noise, pod
from tests.support.builders import codes, message, report_of, workload


def through(*points):
    """Straight lines through these days and gibibytes."""
    days, levels = zip(*points, strict=True)
    return np.interp(np.arange(int(days[-1] * DAY)) / DAY, days, levels) * noise(days[-1], 0.003)


def by_day(*levels):
    cycle = 1 + 0.1 * np.sin(hours_of_day(len(levels)) / 24 * 2 * np.pi)
    return np.repeat(levels, DAY) * cycle * noise(len(levels), 0.003)


def sawtooth(days, period):
    return (0.5 + (np.arange(int(days * DAY)) / DAY % period) / period) * noise(days, 0.003)


def row_of(values, now="1 2Gi - 4Gi", restarts=False):
    usage = pod(values, values)
    if restarts:
        drops = np.flatnonzero(values[1:] < 0.7 * values[:-1]) + 1
        usage = usage._replace(starts=tuple(usage.cpu.times[drops] - STEP))
    (row,) = report_of([workload(now)], {"web/app": [usage]}).containers
    return row


NO_LEAKS = {
    "a cache that has filled": through((0, 0.1), (3, 2), (5, 2)),
    "one that filled slowly": through((0, 0.1), (9, 2), (10, 2)),
    "one that is full since last night": through((0, 0.1), (9, 2), (9.5, 2)),
    "one that has filled again": through((0, 2), (9, 2), (9.01, 0.1), (13, 2), (14, 2)),
    "one that has only just done so": through((0, 2), (7, 2), (7.01, 0.1), (14, 2)),
    "Sunday to Tuesday": by_day(0.8, 1.4, 1.8),
    "Sunday to Friday": by_day(0.8, 1, 1.2, 1.4, 1.6, 1.8),
    "a weekly cycle": by_day(*[0.6, 0.8, 1, 1.2, 1.4, 1.6, 1.8] * 2),
    "a cache that is emptied nightly": sawtooth(13.9, 1),
}


@pytest.mark.parametrize("name", NO_LEAKS)
def test_growth_that_has_stopped_or_repeats_is_not_extended(name):
    row = row_of(values := NO_LEAKS[name])
    assert row.estimate.memory < 1.3 * values.max() * GI
    assert row.estimate.cpu < 1.5 * values.max()
    assert "grow" not in message(row, "estimate")
    assert "leak" not in codes(row)


def test_a_leak_is_named_with_the_days_until_its_limit():
    values = through((0, 0.2), (9, 2))
    row = row_of(values)
    assert "looks like a leak" in message(row, "leak")
    assert "limit of 4Gi in about 10 days" in message(row, "leak")
    assert 1.4 * values.max() < row.estimate.memory / GI <= 1.5 * values.max()
    assert "growing by 205Mi a day" in message(row, "estimate")


@pytest.mark.parametrize(
    "values",
    [
        through((0, 1), (4.5, 2)),
        through((0, 1), (9, 1), (14, 2)),
        through((0, 1), (14, 2)) * by_day(*[1] * 14),
        sawtooth(14, 5),
    ],
)
def test_a_leak_is_found_when_young_late_cyclic_or_cut_short(values):
    assert "no memory limit" in message(row_of(values, "1 2Gi"), "leak")


@pytest.mark.parametrize(("period", "wait"), [(0.75, "in less than a day"), (4, "in about 4 days")])
def test_a_leak_is_seen_across_restarts(period, wait):
    values = sawtooth(14, period)
    row = row_of(values, "1 2Gi - 2Gi", restarts=True)
    assert "starts over at each restart" in message(row, "leak")
    assert wait in message(row, "leak")
    assert row.estimate.memory / GI < 1.3 * values.max()


def test_growth_of_memory_that_is_extended_is_also_named():
    for seed in range(8):
        days = np.arange(10 * DAY) / DAY
        values = (0.4 + 0.09 * days + 0.03 * np.sin(2 * np.pi * days)) * noise(10, 0.04, seed)
        row = row_of(values, "1 1Gi - 2Gi")
        assert "growing by" in message(row, "estimate")
        assert "reaches its limit of 2Gi" in message(row, "leak")


def test_a_leak_that_nears_its_limit_is_not_taken_for_page_cache():
    row = row_of(through((0, 1), (14, 1.96)), "1 1Gi - 2Gi")
    assert codes(row) & {"leak", "page-cache"} == {"leak"}
    assert row.recommended.limits.memory > 2.2 * GI


@pytest.mark.parametrize("values", [through((0, 0.2), (5, 1.7)), sawtooth(14, 4) ** 2])
def test_a_steady_climb_is_not_called_a_spike(values):
    assert "spikes" not in message(row_of(values), "estimate")


def test_a_spike_is_called_one():
    values = noise(14) * np.where(np.arange(14 * DAY) % (3 * DAY) == 100, 2, 1)
    assert "spikes from a usual" in message(row_of(values), "estimate")
