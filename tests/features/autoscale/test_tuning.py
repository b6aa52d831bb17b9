import random

import numpy as np
import pytest

import trimtab
from tests.features.autoscale.proposals import SETTINGS, advise, daily, loads, said
from tests.features.autoscale.stage import Stage
from tests.support.builders import container, hpa, workload
from trimtab.base.series import Rates
from trimtab.base.tasks import run as wait_for
from trimtab.base.times import DAY, MINUTE, SECOND, Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.features.autoscale.logic.advice import MinAvailablePdb
from trimtab.features.autoscale.logic.replay import Demand, Setup, replay
from trimtab.features.autoscale.readers.objects import read_pdbs
from trimtab.k8s.autoscaling import Behavior, Metric, ScalingPolicy, ScalingRules
from trimtab.k8s.workloads import PodSpec
from trimtab.sizing.hpa.controller import HpaInputs, ScaleLimiter, decide
from trimtab.sizing.hpa.metrics import HpaSample, MetricError, PodState, Scale
from trimtab.usage.profile import SLOT
from trimtab.usage.profiling.reduce import reduce_usage
from trimtab.usage.samples import PodUsage

SLOW = Behavior(
    ScalingRules((ScalingPolicy("Pods", 2, 50 * SECOND),), 40 * SECOND),
    ScalingRules((ScalingPolicy("Percent", 20, 2 * MINUTE),), 70 * SECOND, tolerance=0.02),
)


def pod_by_pod(demand, setup, first):
    """Every sync, through the function that is checked against the real controller."""
    controller, spec = demand.controller, PodSpec((container(f"{setup.request}m -"),))
    limiter, ready_at = ScaleLimiter(setup.autoscaler, controller), [0] * first
    limiter.record_recommendation(-controller.sync, first)
    for now in range(0, len(demand.millicores) * demand.step, controller.sync):
        load, ready = demand.millicores[now // demand.step], sum(at <= now for at in ready_at)
        load, short = min(load, ready * setup.limit), load
        phases = ["Running" if at <= now else "Pending" for at in ready_at]
        pods = [PodState(str(n), spec, phase=phase) for n, phase in enumerate(phases)]
        samples = {
            str(n): HpaSample({"app": {"cpu": (load + n) // ready}}, now) for n in range(ready)
        }
        seen = HpaInputs(now, Scale(len(pods), len(pods), "app"), pods, samples)
        count = decide(setup.autoscaler, seen, limiter, controller).replicas
        limiter.record_scale_event(now, count - len(pods))
        ready_at = (ready_at + [now + demand.startup] * count)[:count]
        yield count, short > min(ready, count) * setup.request, count != len(pods)


def any_rules(draw):
    policies = (
        ScalingPolicy(kind, draw.choice(values), draw.choice([15, 50, 120, 900]) * SECOND)
        for kind, values in draw.choices([("Pods", [1, 4]), ("Percent", [10, 35, 100])], k=2)
    )
    window, select = draw.choice([0, 40, 300, 700]), draw.choice(["Max", "Min"] * 3 + ["Disabled"])
    return ScalingRules(tuple(policies), window * SECOND, select, draw.choice([None, 0.0, 0.3]))


@pytest.mark.parametrize("seed", range(60))
def test_the_compiled_replay_agrees_with_the_controller_at_every_sync(seed):
    draw = random.Random(seed)
    loads = [1400, *(round(1400 * draw.lognormvariate(0, 0.2 + seed % 2)) for _ in range(40))]
    behavior = [None, Behavior(), SLOW, *[Behavior(any_rules(draw), any_rules(draw))] * 2][seed % 5]
    goal = draw.choice([70, "350m"])
    (autoscaler,) = hpa("cpu", goal, min_replicas=2, max_replicas=20, behavior=behavior)
    demand, setup = (
        Demand(loads, SLOT, draw.choice([15, 45, 60, 420]) * SECOND),
        Setup(500, autoscaler, draw.choice([500, 900, 10**6])),
    )
    pods, short, changed = np.array(list(pod_by_pod(demand, setup, 4))).reshape(41, 20, 3).T
    result = replay(demand, setup)
    assert result.pods == pytest.approx(pods.mean(0))
    assert result.overloaded == pytest.approx(short.mean(0))
    assert result.scalings.tolist() == changed.sum(0).tolist()
    assert result.most_pods == pods.max()


def test_a_jump_overloads_until_the_new_pods_are_ready():
    result = replay(Demand([1000, 3000, 3000], SLOT, 50 * SECOND), Setup(1000, hpa("cpu", 50)[0]))
    assert result.overloaded.tolist() == [0, 50 / 300, 0]


def test_pods_that_start_at_once_still_wait_for_the_next_sync():
    result = replay(Demand([1000, 16_000], SLOT, 0), Setup(1000, hpa("cpu", 50)[0]))
    assert result.overloaded.tolist() == [0, 30 / 300]  # from 2 pods to 4, 8 and 16, a sync apart


def tuned(cores, pdbs=(), least=4, **settings):
    web = workload("2 1Gi", autoscalers=hpa("cpu", 50, min_replicas=least, max_replicas=12))
    return advise(web, {"app": loads(cores)}, pdbs, SETTINGS._replace(**settings))


def test_the_risk_holds_on_other_days_and_more_risk_reserves_less():
    careful, lean = (tuned(daily(3, 0.2), risk=risk).proposed for risk in (0.005, 0.05))
    assert careful.overloaded <= 0.005 < lean.overloaded <= 0.05
    assert lean.core_hours < careful.core_hours
    bounds = {"min_replicas": lean.min_replicas, "max_replicas": lean.max_replicas}
    setup = Setup(round(lean.request * 1000), hpa("cpu", str(lean.target), **bounds)[0])
    later = Demand((daily(3, 0.2, seed=2) * 1000).astype(int).tolist(), SLOT, MINUTE)
    assert np.mean(replay(later, setup).overloaded) < 0.06
    assert lean.max_replicas * lean.request >= 12 * 2


def test_bursts_from_idle_are_met_by_replicas_that_wait():
    proposed = tuned(np.tile([0.001] * 5 + [4], 48)).proposed
    assert proposed.overloaded <= 0.01
    assert proposed.min_replicas * proposed.request > 1


@pytest.mark.parametrize(
    ("given", "least"),
    [
        ({}, 2),
        ({"least": 1}, 1),
        ({"min_replicas": 1}, 1),
        ({"pdbs": None}, 4),
        ({"pdbs": [MinAvailablePdb("b", (), 2)]}, 3),
        ({"pdbs": [MinAvailablePdb("b", (), "75%")], "least": 6}, 4),
        ({"pdbs": [MinAvailablePdb("b", (), "100%")], "least": 6}, 6),
        ({"pdbs": [MinAvailablePdb("b", (), 2)], "min_replicas": 1}, 1),
    ],
)
def test_min_replicas_stays_safe_unless_asked(given, least):
    assert tuned([0.001] * 288, **given).proposed.min_replicas == least


@pytest.mark.lab
def test_budgets_are_read_from_the_cluster(plane):
    stage = Stage(plane)
    for name, rule in {"some": {"minAvailable": "75%"}, "any": {"maxUnavailable": 1}}.items():
        stage.add("policy/v1", "PodDisruptionBudget", name, {"selector": {}, **rule})

    async def read():
        async with Client(load_access(plane.kubeconfig, None)) as client:
            return await read_pdbs(client, stage.name)

    assert wait_for(read()) == [MinAvailablePdb("some", (), "75%")]


def test_a_sidecar_shares_the_request_by_its_use_and_thin_history_is_refused():
    web = workload("1 1Gi", container("1 1Gi", "mesh", role="sidecar"), autoscalers=hpa("cpu", 30))
    used = {"app": loads([3.0] * 288), "mesh": loads([1.0] * 288)}
    proposed = advise(web, used, [], SETTINGS, min_change="0%").proposed
    assert sum(proposed.requests.values()) == pytest.approx(proposed.request)
    assert proposed.requests["mesh"] == pytest.approx(proposed.request / 4, abs=0.001)
    with pytest.raises(MetricError, match="has 1h of CPU history"):
        advise(web, used | {"mesh": loads([1.0] * 12)}, [], SETTINGS)


def test_a_rollout_is_no_burst_and_a_missed_scrape_no_lull():
    def pod(name, start, end):
        times = np.arange(start, end, 30 * SECOND)
        return PodUsage(
            name, cpu=Rates(times, np.ones(len(times)), np.full(len(times), 30 * SECOND))
        )

    handover = 12 * SLOT + SLOT // 2
    pods = [pod("old", SLOT // 2, handover), pod("new", handover, 24 * SLOT)]
    used = {"app": reduce_usage(pods, Span(0, DAY)).load}
    tuning = advise(workload("2 1Gi", autoscalers=hpa()), used, [], SETTINGS, min_history="0s")
    assert set(tuning.demand) == {1}


def test_a_container_target_pays_for_the_rest_of_each_pod():
    web = workload("2 1Gi", container("4 1Gi", "mesh"), autoscalers=hpa("cpu", 50, "app"))
    tuning = advise(web, {"app": loads(daily(1, 0))}, [], SETTINGS)
    for each in (tuning.current, tuning.proposed):
        assert each.core_hours == pytest.approx(24 * each.mean_pods * (each.request + 4), rel=0.01)
    assert tuning.proposed.mean_pods < tuning.current.mean_pods


def test_a_larger_request_raises_the_limit_and_other_metrics_keep_their_room():
    queue = Metric("queue", "AverageValue", 10_000, "External")
    scaled = hpa("cpu", 50, None, queue, min_replicas=0, max_replicas=40)
    used = {"app": loads([0.0] * 144 + [1.0] * 144)}
    web = workload("500m 1Gi 1 -", autoscalers=scaled)
    tuning = advise(web, used, [], SETTINGS._replace(min_request=2))
    assert (tuning.proposed.request, tuning.proposed.max_replicas) == (2, 40)
    assert tuning.containers[0].recommended.limits.cpu == 2
    assert "its request is below --min-request" in said(tuning)


def test_what_else_a_new_request_touches_is_told():
    second = Metric("cpu", "Utilization", 70, "ContainerResource", "app")
    mesh = container("1 1Gi", "mesh", injected=True)
    web = workload("2 1Gi", mesh, autoscalers=hpa("cpu", 50, None, second))
    tuning = advise(web, dict.fromkeys(("app", "mesh"), loads([1.0] * 288)), [], SETTINGS)
    app, mesh = tuning.containers
    assert [(each.index, each.utilization) for each in app.conversions] == [(0, 50), (1, 70)]
    assert mesh.recommended == mesh.current
    assert "mesh: It is injected" in said(tuning)


def test_the_demo_shows_both_settings_and_says_that_the_replay_is_coarse(run):
    text = run("autoscale", "tune", "--demo", "--history", "2d", "-o", "wide").out
    for expected in (
        "fewer core-hours",
        "Time overloaded",
        "Scalings",
        "PROPOSED CPU",
        "░",
        "coarser",
    ):
        assert expected in text
    (tuning,) = trimtab.tune(demo=True, history="2d").autoscalers
    assert f"{tuning.proposed.core_hours:,.1f}" in text
