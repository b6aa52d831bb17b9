"""Tests when a fall in usage lowers the estimate, and how far."""

import numpy as np
import pytest
from msgspec.structs import replace

import trimtab
from tests.sizing.risk.shapes import DAY, GI, HOUR, STEP, cpu, hours_of_day, memory, noise, pod
from tests.support.builders import NOW, WINDOW, kill, message, report_of, workload
from trimtab.base import times
from trimtab.k8s.workloads import Incident
from trimtab.sizing.estimates import Subject
from trimtab.sizing.risk.estimator import estimate_subject
from trimtab.sizing.settings import PRESETS
from trimtab.usage.profiling.reduce import reduce_usage


def service(days=14):
    """A daily cycle whose 95th percentile is about 1.5."""
    return (1 + 0.45 * np.sin(hours_of_day(days) / 24 * 2 * np.pi)) * noise(days, 0.05)


def fallen(days, share=0.1, ended=0):
    values = service()
    values[-int((days + ended) * DAY) : len(values) - int(ended * DAY)] *= share
    return values


def row_of(pods, web=None):
    (row,) = report_of([web or workload("2 2Gi")], {"web/app": pods}).containers
    return row


def rolled_out(values, days_ago):
    new = np.arange(len(values)) >= len(values) - days_ago * DAY
    old, young = np.where(new, np.nan, values), np.where(new, values, np.nan)
    return [pod(old, old, revision="a"), pod(young, young, revision="b", name="web-1")]


@pytest.mark.parametrize("size", [cpu, memory])
@pytest.mark.parametrize("horizon", ["1d", "7d"])
@pytest.mark.parametrize(("days", "share"), [(2, 0.1), (4, 0.1), (5, 0.01), (6, 0.5)])
def test_a_holiday_does_not_lower_the_estimate(size, horizon, days, share):
    assert size(fallen(days, share), horizon=horizon) > 1.45


def test_a_holiday_that_has_just_ended_does_not_lower_it_either():
    assert cpu(fallen(6, ended=0.3)) > 1.45


@pytest.mark.parametrize("days", [6, 6.9])
def test_the_weekend_before_a_holiday_does_not_make_it_longer(days):
    values = fallen(days)
    values[-int((days + 2) * DAY) : -int(days * DAY)] *= 0.3
    assert cpu(values) > 1.4


def test_a_long_weekend_keeps_the_request():
    assert row_of([pod(fallen(4))]).recommended.requests.cpu > 1.45


def test_days_without_samples_do_not_make_a_fall_older():
    values = fallen(9)
    values[-9 * DAY : -4 * DAY] = np.nan
    assert cpu(values) > 1.45


def test_a_fall_that_has_outlasted_a_week_counts():
    row = row_of([pod(fallen(8), fallen(8))])
    assert row.estimate.cpu < 0.2
    assert row.estimate.memory < 0.25 * GI
    assert "memory has stayed within" in message(row, "estimate")
    assert "peaked" not in message(row, "estimate")


def test_a_fall_that_came_with_a_healthy_rollout_counts():
    row = row_of(rolled_out(fallen(3), 3))
    assert 0.145 < row.estimate.cpu < 0.2
    assert "fell 90% with the rollout of 2023-11-11" in message(row, "estimate")


@pytest.mark.parametrize("days_ago", [3.5, 4.5, 6])
def test_a_rollout_near_a_holiday_is_no_proof(days_ago):
    assert row_of(rolled_out(fallen(4), days_ago)).estimate.cpu > 1.45


@pytest.mark.parametrize("days", [2, 3])
def test_a_rollout_just_as_the_weekend_begins_is_no_proof(days):
    values = fallen(days)
    values[-(days + 7) * DAY : -(days + 5) * DAY] *= 0.1
    assert row_of(rolled_out(values, days)).estimate.cpu > 1.45


def with_pod(**fields):
    web = workload("2 2Gi")
    return replace(web, pods=(replace(web.pods[0], **fields),))


UNHEALTHY = with_pod(unhealthy="is in CrashLoopBackOff")


@pytest.mark.parametrize("web", [UNHEALTHY, with_pod(oom_kills=(kill("1Gi"),))])
def test_a_fall_after_a_rollout_that_is_not_healthy_does_not_count(web):
    assert row_of(rolled_out(fallen(5), 5), web).estimate.cpu > 1.45


def test_no_fall_counts_while_a_pod_is_unhealthy():
    assert row_of([pod(fallen(9))], UNHEALTHY).estimate.cpu > 1.45


def test_no_fall_counts_within_a_week_of_a_crash_loop():
    looped = Incident(NOW - times.DAY, "web-0", "app", "crash-loop", "kept crashing")
    web = workload("2 2Gi")
    subject = Subject(web, web.spec.containers[0], WINDOW, incidents=(looped,))
    profile = reduce_usage([pod(fallen(9))], WINDOW)
    assert estimate_subject(subject, profile, PRESETS["balanced"]).amounts.cpu > 1.45


@pytest.mark.parametrize("days", [5, 9])
def test_repeated_starts_show_a_crash_loop_by_themselves(days):
    old, new = rolled_out(fallen(days), days)
    new = new._replace(starts=tuple(new.cpu.times[:: HOUR // 2] - STEP))
    assert row_of([old, new]).estimate.cpu > 1.45


def bursty():
    """Idle near 12m, at 83m or more for over 5% of each day, and over a core for half an hour."""
    hours = hours_of_day(14)
    return noise(14, 0.05) * np.select([hours < 0.5, hours < 1.4], [1.2, 0.095], 0.012)


@pytest.mark.parametrize("horizon", ["1d", "7d"])
def test_what_every_day_needed_is_covered(horizon):
    assert cpu(bursty(), horizon=horizon) >= 0.083


def test_the_mean_is_covered_even_if_the_risk_would_allow_less():
    values = noise(14) * np.where(hours_of_day(14) < 0.5, 2, 0.012)
    row = row_of([pod(values)])
    assert row.estimate.cpu == pytest.approx(values.mean(), rel=0.01)
    assert "as that is its mean use" in message(row, "estimate")


def test_the_mean_counts_bursts_of_a_single_sample():
    for minute in range(5):
        values = np.full(14 * 24 * 60, 0.01)
        values[minute * 60 :: 24 * 60] = 30
        assert trimtab.size(values, None, step="1m").cpu >= 0.999 * values.mean()


@pytest.mark.parametrize("busy_days", [(1, 2, 4, 5, 7, 8, 10, 11, 12), (2, 3, 5, 6, 9, 12)])
def test_a_weeks_request_covers_work_that_comes_on_many_days_but_not_the_last(busy_days):
    days = np.arange(14 * 288)[::-1] / 288
    working = np.isin(days.astype(int), busy_days) & (days % 1 < 0.2)
    cpu = np.where(working, 0.35, 0.002) * np.random.default_rng(1).lognormal(0, 0.1, len(days))
    assert trimtab.size(cpu, None, step="5m").cpu > 0.25


@pytest.mark.parametrize("quiet_days", [9, 11, 12])
def test_a_fall_still_counts_as_the_earlier_level_leaves_the_window(quiet_days):
    days = np.arange(14 * 288)[::-1] / 288
    cpu = np.where(days < quiet_days, 0.2, 2) * np.random.default_rng(1).lognormal(
        0, 0.1, len(days)
    )
    assert trimtab.size(cpu, None, step="5m").cpu < 0.35


def test_a_weeks_memory_request_covers_the_last_weeks_peak():
    random = np.random.default_rng(3)
    used = random.lognormal(0, 0.5, 14 * 288) * 0.2 * GI
    used[-6 * 288] = 3 * GI
    assert trimtab.size(None, used, step="5m").memory >= 3 * GI
