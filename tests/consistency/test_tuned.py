"""Once a proposal of `autoscale tune` is applied, `recommend` and automation agree with it.

Days of history under an HPA cannot be had from a real controller, so the pods here are simulated.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
import pytest
from msgspec import structs

from tests.operator.automation.world import World
from tests.support import builders
from tests.support.builders import NOW, codes, container, hpa, message
from trimtab.base.resources import MI
from trimtab.base.series import Rates, Readings
from trimtab.base.times import DAY, HOUR, MINUTE, Span
from trimtab.features.autoscale.logic.advice import TuningSettings, advise
from trimtab.features.recommend.logic import backtest
from trimtab.features.recommend.model.report import Cluster
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.recommend import from_recording
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.wire import autoscalers
from trimtab.operator.automation.logic.forecast import forecast_usage
from trimtab.sizing.hpa.metrics import HpaFlags
from trimtab.usage.samples import ContainerKey, PodUsage, Recording

TIMES = np.arange(NOW - 9 * DAY + MINUTE, NOW + 1, MINUTE)
DAILY = 2.5 + 1.5 * np.cos((TIMES - NOW) / DAY * 2 * np.pi)  # cores; now is the busiest time


def web(requests, scaled, *, age=0, pods=2):
    """A workload whose pods are `age` old. `requests` is the app's CPU, and then a sidecar's."""
    parts = zip(requests.split(), ("app", "mesh"), ("main", "sidecar"), strict=False)
    containers = [container(f"{cpu} 1Gi", name, role=role) for cpu, name, role in parts]
    made = builders.workload(*containers, autoscalers=scaled, replicas=pods)
    state = {"created": NOW - age, "running": tuple(each.name for each in containers)}
    return structs.replace(made, pods=tuple(structs.replace(pod, **state) for pod in made.pods))


def bounded(target, least=2, most=100, **fields):
    return hpa("cpu", target, min_replicas=least, max_replicas=most, **fields)


BEFORE = web("1", bounded(50))
TUNED = web("143m", bounded("128m"))


def pod_counts(demand, workload):
    """The ready pods in each minute, under an HPA with the default tolerance and windows."""
    (scaler,) = workload.autoscalers
    metric = scaler.metrics[0]
    request = sum(each.resources.requests.cpu for each in workload.spec.containers)
    target = metric.target * (request / 100 if metric.goal == "Utilization" else 0.001)
    wanted, counts = [math.ceil(demand[0] / target)], []
    for cores in demand.tolist():
        pods = min(max(*wanted[-5:], scaler.min_replicas), scaler.max_replicas)
        counts.append(pods)
        wanted.append(pods if abs(cores / pods / target - 1) <= 0.1 else math.ceil(cores / target))
    return np.array(counts)


class Scan(NamedTuple):
    rows: list
    examined: object
    seen: list  # each container's Subject and Profile


def scan(workload, demand, counts, *, hot=1, throttled=False, **options):
    """Sizes a workload whose pods shared the demand. The first takes `hot` times its share."""
    random, usage = np.random.default_rng(0), {}
    shares = (0.85, 0.15) if len(workload.spec.containers) > 1 else (1,)
    for part, share in zip(workload.spec.containers, shares, strict=True):
        pods = usage[ContainerKey(workload.key, part.name)] = []
        for number in range(counts.max()):
            runs = counts > number
            times, steps = TIMES[runs], np.full(runs.sum(), MINUTE)
            cores = share * (demand / (counts + hot - 1))[runs] * (1 if number else hot)
            cpu = Rates(times, cores * random.normal(1, 0.08, len(times)), steps)
            pod = PodUsage(f"web-{number}", cpu, Readings(times, np.full(len(times), 200.0 * MI)))
            pod = pod._replace(starts=tuple(times[1:][np.diff(times) > MINUTE] - MINUTE))
            if throttled:
                periods, stalled = (
                    Rates(times, np.full(len(times), n), steps) for n in (10.0, 6.0)
                )
                pod = pod._replace(periods=periods, throttled=stalled)
            pods.append(pod)
    examined, seen = [], []
    request = replace(
        read_request(RecommendOptions({"history": "9d"} | options)),
        on_workload=examined.append,
        on_profile=lambda subject, profile, _: seen.append((subject, profile)),
    )
    snapshot = Snapshot((Namespace("shop", (workload,)),))
    recording = Recording(snapshot, {"shop": usage}, Span(NOW - 9 * DAY, NOW + 1))
    report = from_recording(recording, Cluster(source="prometheus", name="test"), request)
    return Scan(sorted(report.containers, key=lambda row: row.position), examined[0], seen)


def changed(before, after, ago, demand=DAILY):
    """The pod counts of a workload whose set-up changed that long ago."""
    return np.where(NOW - ago < TIMES, pod_counts(demand, after), pod_counts(demand, before))


def cpu_of(rows, side="recommended"):
    return [getattr(row, side).requests.cpu for row in rows]


def generated(seed):
    random = np.random.default_rng(seed)
    demand = random.uniform(0.5, 1.5) * (2.5 + random.uniform(0, 1.2) * (DAILY - 2.5))
    demand *= np.repeat(random.lognormal(0, random.choice([0.01, 0.1]), len(TIMES) // 5), 5)
    for start in random.integers(0, len(TIMES), random.choice([0, 10, 80])):
        demand[start : start + random.integers(5, 40)] *= random.uniform(1.3, 2)
    requests = ("2", "1 200m", "250m", "500m 50m")[seed % 4]
    scaled = bounded(int(random.choice([20, 35, 50])), int(random.choice([2, 6])), 40)
    return web(requests, scaled), demand


@pytest.mark.parametrize("seed", range(8))
def test_recommend_keeps_the_cpu_that_tune_proposed(seed):
    before, demand = generated(seed)
    rows, examined, _ = scan(before, demand, pod_counts(demand, before))
    tuning = advise(examined, rows, [], TuningSettings(0.01, MINUTE, HpaFlags()))
    new = tuning.proposed
    assert new != tuning.current
    metric = Metric("cpu", new.target_type, round(new.target * 1000))
    requests = " ".join(str(new.requests[row.container]) for row in rows)
    after = web(requests, (Autoscaler("web", (metric,), new.min_replicas, new.max_replicas),))
    for ago in (0, 3 * DAY, 9 * DAY):
        rows = scan(after, demand, changed(before, after, ago, demand)).rows
        assert cpu_of(rows) == cpu_of(rows, "current"), (ago, new.target, rows)
        assert all(row.status != "starved" for row in rows)


def test_the_row_and_its_backtest_show_the_rescaled_history():
    (row,), _, ((subject, profile),) = scan(TUNED, DAILY, pod_counts(DAILY, BEFORE))
    assert cpu_of([row]) == [0.143]
    assert "as it is now would run 20.0" in message(row, "hpa-rescaled")
    assert 0.115 < row.usage.cpu_p50 < 0.13
    assert row.usage.cpu_p95 < 0.15
    assert row.usage.memory_max == 200 * MI
    replayed = backtest.replay(subject, profile, builders.settings(), 3 * DAY)
    cpu = backtest.compare([replayed])["cpu"]
    assert (cpu.verdict, cpu.outcomes["current"].over.value) == ("held", 0)
    assert cpu.outcomes["trimtab"].reserved == cpu.outcomes["current"].reserved


@pytest.mark.parametrize("ago", [0, 2 * DAY])
def test_hourly_and_start_up_cpu_leave_a_tuned_request(ago):
    world = World("143m 1Gi", hourly_cpu=True, startup_cpu=True, options={"min_change": "0"})
    world.template = structs.replace(world.template, autoscalers=TUNED.autoscalers)
    (row,), _, (seen,) = scan(TUNED, DAILY, changed(BEFORE, TUNED, ago))
    forecast = forecast_usage(*seen, world.settings.risk, hourly=True, counted=None)
    world.forecasts = {"app": forecast._replace(daily=row.estimate)}
    world.reconcile(0)
    state = world.state
    assert (state.running.requests.cpu, state.new_pod.requests.cpu) == (0.143, 0.143)
    assert state.startup_cpu is None


def test_automation_does_not_use_a_forecast_from_before_the_proposal_was_applied():
    world = World("143m 1Gi")
    world.template = structs.replace(world.template, autoscalers=TUNED.autoscalers)
    (row,), _, (seen,) = scan(BEFORE, DAILY, pod_counts(DAILY, BEFORE))
    forecast = forecast_usage(*seen, world.settings.risk, hourly=False, counted=None)
    world.forecasts = {"app": forecast._replace(daily=row.estimate)}
    assert world.reconcile(0) == []
    assert world.new_pod == "143m 1Gi"


def test_memory_is_not_cut_until_larger_pods_have_been_measured():
    larger = web("1500m", bounded("1350m"))
    (row,) = scan(larger, DAILY, changed(BEFORE, larger, 0)).rows
    assert (row.recommended, "hpa-more-load" in codes(row)) == (row.current, True)
    (row,) = scan(larger, DAILY, changed(BEFORE, larger, 2 * DAY)).rows
    assert cpu_of([row]) == [1.5]
    assert row.recommended.requests.memory < 300 * MI


def test_a_high_minimum_for_bursts_does_not_make_the_request_look_oversized():
    demand = np.where(TIMES % DAY < 10 * MINUTE, 4, 0.5)
    ready = web("400m", bounded("150m", least=10))
    assert cpu_of(scan(ready, demand, pod_counts(demand, ready)).rows) == [0.4]


def test_the_room_that_a_hot_pod_needs_is_not_cut():
    demand = np.where(TIMES % DAY < 10 * MINUTE, 4, 1)
    roomy = web("600m", bounded("200m", least=10))
    assert cpu_of(scan(roomy, demand, pod_counts(demand, roomy), hot=1.6).rows) == [0.6]


def test_a_request_far_above_the_target_and_every_burst_is_still_cut():
    large = web("2", bounded("500m"))
    assert 0.55 <= cpu_of(scan(large, DAILY, pod_counts(DAILY, large)).rows)[0] < 0.8


@pytest.mark.parametrize(
    ("workload", "ran_as", "more"),
    [
        pytest.param(web("143m", bounded("128m", most=16)), None, {}, id="at its maximum"),
        pytest.param(web("143m", bounded("128m", most=16)), BEFORE, {}, id="a new, low maximum"),
        pytest.param(TUNED, None, {"hot": 1.6}, id="one hot pod"),
        pytest.param(TUNED, BEFORE, {"hot": 2}, id="one hot pod before the change"),
        pytest.param(web("143m", bounded("300m")), BEFORE, {}, id="a target above the request"),
        pytest.param(TUNED, None, {"throttled": True}, id="throttled"),
        pytest.param(web("143m", bounded("128m", failing=True)), BEFORE, {}, id="failing"),
        pytest.param(web("143m", bounded("128m"), age=DAY), BEFORE, {}, id="no pods are added"),
        pytest.param(web("143m", hpa("memory", "800Mi")), BEFORE, {}, id="another metric"),
    ],
)
def test_a_real_shortage_is_still_found(workload, ran_as, more):
    (row,) = scan(workload, DAILY, pod_counts(DAILY, ran_as or workload), **more).rows
    assert row.status in ("starved", "undersized")
    assert row.recommended.requests.cpu > 0.18


def test_pods_that_cannot_start_are_a_shortage_even_if_no_pod_has_the_templates_size():
    resized = web("150m", bounded("128m"), age=DAY, pods=9).pods
    pending = structs.replace(resized[-1], running=())
    stuck = structs.replace(TUNED, pods=(*resized[:-1], pending))
    (row,) = scan(stuck, DAILY, pod_counts(DAILY, BEFORE)).rows
    assert "hpa-rescaled" not in codes(row)
    assert row.recommended.requests.cpu > 0.18


def test_history_that_lacks_some_pods_is_not_spread_over_all_of_them():
    ten = web("1", bounded("600m", least=10), age=9 * DAY, pods=10)
    (row,) = scan(ten, np.full(len(TIMES), 2.0), np.full(len(TIMES), 4)).rows
    assert "hpa-rescaled" not in codes(row)
    assert row.usage.cpu_p50 == pytest.approx(0.5, rel=0.05)


def test_a_brief_failure_of_the_hpa_does_not_bring_back_the_old_history():
    failing = web("143m", bounded("128m", failing=True))
    assert cpu_of(scan(failing, DAILY, changed(BEFORE, TUNED, 30 * HOUR)).rows) == [0.143]


@pytest.mark.parametrize(
    "counts",
    [
        pytest.param(pod_counts(DAILY, BEFORE), id="followed"),
        pytest.param(np.full(len(TIMES), 3), id="never followed"),
        pytest.param(np.where(DAILY > 3.5, 8, 1), id="followed only at the busiest times"),
    ],
)
def test_an_unchanged_utilization_target_leaves_the_history_as_it_is(counts):
    (row,), (alone,) = (scan(each, DAILY, counts).rows for each in (BEFORE, web("1", ())))
    assert (row.usage, row.estimate) == (alone.usage, alone.estimate)


def test_a_changed_utilization_target_is_seen_once_the_pods_follow_it():
    after = web("143m", bounded(89))
    (row,) = scan(after, DAILY, changed(BEFORE, after, 3 * HOUR)).rows
    assert (cpu_of([row]), "hpa-rescaled" in codes(row)) == ([0.143], True)


@pytest.mark.parametrize(
    ("condition", "failing"),
    [("ScalingActive", True), ("AbleToScale", True), ("ScalingLimited", False)],
)
def test_an_hpa_is_failing_if_it_cannot_read_its_metrics_or_scale(condition, failing):
    status = {"conditions": [{"type": condition, "status": "False"}]}
    read = msgspec.convert({"metadata": {"name": "web"}, "status": status}, autoscalers.Hpa)
    assert autoscalers.autoscaler(read).failing is failing


def test_a_row_that_only_waits_for_memory_under_the_new_load_is_ok():
    larger = web("1500m", bounded("1350m"))
    (row,) = scan(larger, DAILY, changed(BEFORE, larger, 0)).rows
    assert (row.status, "hpa-more-load" in codes(row)) == ("ok", True)
