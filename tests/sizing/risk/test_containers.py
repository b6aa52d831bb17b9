"""Tests how replicas, starts, throttling, rollouts and annotations affect a recommendation."""

import numpy as np
import pytest

from tests.sizing.risk.shapes import DAY, GI, HOUR, STEP, noise, pod
from tests.support.builders import NOW, codes, kill, message, report_of, workload
from trimtab.base.series import Rates
from trimtab.base.times import MINUTE


def row_of(pods, now="1 1Gi", fields=None, **options):
    (row,) = report_of([workload(now, **fields or {})], {"web/app": pods}, **options).containers
    return row


def test_a_hot_leader_is_not_starved_by_idle_followers():
    followers = [pod(0.02 * noise(7, seed=n), name=f"web-{n}") for n in range(1, 30)]
    row = row_of([pod(2 * noise(7)), *followers], "4 1Gi")
    assert row.usage.cpu_p95 < 0.03
    assert 2 < row.recommended.requests.cpu < 2.5


def test_bursts_within_five_minutes_count():
    minutes = np.arange(7 * 24 * 60)
    assert row_of([pod(np.where(minutes % 5, 0.1, 2), step=MINUTE)]).estimate.cpu > 1.9


@pytest.fixture
def jvm():
    """Two cores for a minute after each start, every two hours, and 20m otherwise."""
    cores = np.full(3 * 24 * 60, 0.02)
    cores[::120] = 2
    usage = pod(cores, np.full(len(cores), 0.5), step=MINUTE)
    return usage._replace(starts=tuple(usage.cpu.times[::120] - MINUTE))


def test_start_up_is_reported_apart_from_steady_need(jvm):
    row = row_of([jvm], cpu_risk="0.5%", min_history="1d")
    assert row.usage.cpu_startup == pytest.approx(2)
    assert row.recommended.requests.cpu < 0.03
    assert "starts at 2 CPU" in message(row, "startup")


def test_a_lowered_cpu_limit_still_allows_for_the_start(jvm):
    row = row_of([jvm], "3500m 1Gi 3500m 1Gi", limits="fit")
    assert 2 <= row.recommended.limits.cpu < 3.5


def test_throttled_use_is_a_lower_bound():
    free = pod(0.4 * noise(7))

    def per_second(rate):
        return Rates(free.cpu.times, np.full(7 * DAY, rate), np.full(7 * DAY, STEP))

    throttled = row_of([free._replace(periods=per_second(10.0), throttled=per_second(5.0))])
    assert throttled.estimate.cpu == pytest.approx(1.5 * row_of([free]).estimate.cpu, rel=0.05)
    assert throttled.usage.cpu_throttled == pytest.approx(0.5, abs=0.01)
    assert "throttled" in codes(throttled)


def test_what_a_limit_held_back_counts_only_up_to_half_as_much_again():
    usage = pod(np.full(7 * DAY, 0.4))
    periods = usage.cpu._replace(values=np.full(7 * DAY, 10.0))
    row = row_of([usage._replace(periods=periods, throttled=periods)])
    assert row.estimate.cpu == pytest.approx(0.6, rel=0.01)
    assert "no estimate passes 1.5 times the highest use" in message(row, "estimate")


def test_use_at_the_limit_is_a_lower_bound_even_without_throttling_metrics():
    row = row_of([pod(np.full(7 * DAY, 0.5))], "200m 1Gi 500m 1Gi")
    assert row.recommended.limits.cpu >= row.recommended.requests.cpu > 0.6


def test_an_oom_kill_is_a_lower_bound_on_memory():
    row = row_of([pod((), 0.1 * noise(7))], "1 512Mi - 1Gi", {"kills": [kill("1Gi", "512Mi")]})
    assert row.recommended.requests.memory > GI


def test_a_rise_since_a_rollout_counts_within_hours():
    old = np.concatenate([noise(10), np.full(3 * HOUR, np.nan)])
    row = row_of([pod(old, revision="a"), pod((), old, revision="a", name="web-1"), _new(2)])
    assert row.estimate.cpu > 2
    assert "with the rollout of" in message(row, "estimate")


def _new(level):
    values = level * noise(1)[: 3 * HOUR]
    return pod(values, values, revision="b", name="web-2")


def annotated(annotations, **options):
    fields = {"annotations": {f"trimtab.dev/{key}": text for key, text in annotations.items()}}
    return row_of([pod(noise(14, 0.5), noise(14, 0.1))], fields=fields, **options)


def test_annotations_override_options_which_override_the_preset():
    careful = annotated({}, preset="careful")
    assert careful.estimate.cpu > annotated({}).estimate.cpu
    assert annotated({"preset": "Careful"}, cpu_risk=0.3).estimate == careful.estimate
    mixed = annotated({"preset": "careful", "cpu-risk": "20%"})
    assert mixed.estimate == annotated({}, preset="careful", cpu_risk=0.2).estimate
    assert mixed.estimate.memory == careful.estimate.memory
    assert "CPU risk 20%" in message(mixed, "annotated")


@pytest.mark.parametrize(
    ("annotations", "said"),
    [
        ({"cpu-risk": "5"}, "like 5%"),
        ({"cpu_risk": "1%"}, "did you mean"),
        ({"horizon": "1m"}, "1h"),
    ],
)
def test_a_wrong_annotation_changes_nothing(annotations, said):
    row = annotated(annotations)
    assert said in message(row, "bad-annotation")
    assert row.recommended == row.current


def test_old_history_does_not_forecast_the_next_hour():
    values = np.concatenate([noise(10, 0.3), np.full(6 * HOUR, np.nan)])
    assert pod(values).cpu.times[-1] < NOW
    assert (
        row_of([pod(values)], horizon="1h").estimate == row_of([pod(values)], horizon="1d").estimate
    )
