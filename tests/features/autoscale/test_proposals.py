"""What `tune` may propose: within `recommend`'s bounds, never dearer, and only once."""

import random

import numpy as np
import pytest
from msgspec import structs

from tests.features.autoscale.proposals import SETTINGS, advise, applied, cost, daily, loads, said
from tests.support.builders import (
    Seen,
    container,
    hpa,
    limit_range,
    node,
    quota,
    surroundings,
    workload,
)
from trimtab.base.times import HOUR, MINUTE
from trimtab.features.autoscale.logic.replay import Demand, Setup, replay
from trimtab.sizing.hpa.metrics import MetricError
from trimtab.usage.profile import SLOT

USED = {"app": loads(daily(3, 0.1), pods=12)}


def web(*containers, target=50, most=40, annotations=None, **fields):
    scaled = hpa("cpu", target, min_replicas=2, max_replicas=most, owner=fields.pop("owner", ""))
    annotations = {f"trimtab.dev/{key}": text for key, text in (annotations or {}).items()}
    containers = containers or ["500m 64Mi"]
    return workload(*containers, autoscalers=scaled, annotations=annotations, **fields)


def within(workload, used=USED, tuning=SETTINGS, **bounds):
    return advise(workload, used, [], tuning, around=surroundings(workload, **bounds))


def pod_quota(pods):
    return structs.replace(quota("- -"), hard_pods=pods)


IDLE = {"app": loads([0.1] * 600, pods=2)}


@pytest.mark.parametrize(
    ("size", "bounds", "request_", "code"),
    [
        ("500m 64Mi", {"ranges": [limit_range(least="250m -")]}, 0.25, "limit-range"),
        ("500m 64Mi", {"ranges": [limit_range("Pod", least="300m -")]}, 0.3, "limit-range"),
        ("500m 64Mi 1 -", {"ranges": [limit_range(ratio="4 -")]}, 0.25, "limit-range"),
        ("2 64Mi 2 64Mi", {}, 2, "guaranteed"),
    ],
)
def test_a_request_falls_no_further_than_its_bounds(size, bounds, request_, code):
    tuning = within(web(size), IDLE, **bounds)
    assert tuning.proposed.request == request_
    assert said(tuning, code)


def test_the_users_minimum_and_maximum_bound_the_request():
    raised = advise(web(), IDLE, min_cpu="200m")
    assert raised.proposed.request == 0.2
    assert said(raised, "minimum")
    lowered = advise(web("2 1Gi", target=20), USED, max_cpu="700m")
    assert lowered.proposed.request == 0.7
    assert said(lowered, "maximum")


def test_a_pod_grows_no_larger_than_a_node():
    overloaded = web("200m 8Gi", most=4)
    tuning = within(overloaded, {"app": loads(daily(3, 0.1))}, nodes=[node("800m 64Gi")])
    assert tuning.proposed.request == 0.8
    assert said(tuning, "node-size")


def test_a_sidecars_spare_request_does_not_raise_the_target():
    idle = container("500m 64Mi", "mesh", injected=True)
    used = USED | {"mesh": loads(np.zeros(864), pods=12)}
    proposed = advise(web("500m 64Mi", idle, target=20), used).proposed
    assert proposed.target_type == "AverageValue"
    assert proposed.target * 1.1 <= proposed.requests["app"]


def test_the_hpa_adds_pods_well_before_the_cpu_limit():
    proposed = advise(
        web("500m 64Mi 500m 64Mi", target=30), {"app": loads(daily(3, 0), 30)}
    ).proposed
    assert 0.4 < proposed.target * 1.1 < 0.46


def test_the_target_leaves_room_for_a_pod_that_gets_more_than_its_share():
    tuning = advise(web(target=20), {"app": loads(daily(3, 0.05), pods=12, hottest=2)})
    assert tuning.proposed.target_type == "AverageValue"
    assert 2 * tuning.proposed.target * 1.1 <= tuning.proposed.request
    assert "2.0 times the mean" in said(tuning, "uneven")


def test_pod_level_requests_stay_and_only_the_hpa_changes():
    own = {"resources": container("1 1Gi").resources}
    tuning = advise(web(pod=own), USED)
    assert (tuning.proposed.request, tuning.proposed.target_type) == (1, "AverageValue")
    assert tuning.containers[0].recommended == tuning.containers[0].current


@pytest.mark.parametrize(
    ("bound", "max_surge", "most"),
    [(pod_quota(30), 0, 30), (pod_quota(30), "25%", 24), (quota("- 1280Mi"), 2, 18)],
)
def test_max_replicas_and_a_rollouts_surge_fit_the_quota(bound, max_surge, most):
    tuning = within(web(max_surge=max_surge), quotas=[bound])
    assert tuning.proposed.max_replicas == most
    assert tuning.proposed.overloaded <= 0.01
    assert f"room for {most} replicas" in said(tuning, "quota")


def test_two_proposals_share_one_quota():
    both = web(), web(name="api")
    around = surroundings(*both, quotas=[pod_quota(40)])
    first, second = (advise(each, USED, around=around).proposed for each in both)
    assert first.most_pods + second.max_replicas == 40


@pytest.mark.parametrize(("flag", "annotated"), [(9, None), (None, "9"), (20, "9"), (9, "20")])
def test_max_replicas_holds_even_if_pods_must_grow(flag, annotated):
    limited = web(annotations=annotated and {"max-replicas": annotated})
    tuning = advise(limited, USED, [], SETTINGS._replace(max_replicas=flag))
    assert tuning.proposed.max_replicas == 9
    assert tuning.proposed.overloaded <= 0.01
    assert said(tuning, "max-replicas")


def test_a_limit_that_is_never_reached_changes_only_max_replicas():
    tuned = applied(web(), advise(web(), USED))
    tuning = advise(tuned, USED, [], SETTINGS._replace(max_replicas=39))
    assert tuning.proposed == structs.replace(tuning.current, max_replicas=39)


@pytest.mark.parametrize("wrong", [{"max-replicas": "many"}, {"max-replica": "9"}])
def test_a_wrong_max_replicas_annotation_is_named(wrong):
    with pytest.raises(MetricError, match=r"annotation trimtab\.dev/max-replica"):
        advise(web(annotations=wrong), USED)


def test_where_no_setup_meets_the_risk_it_says_so():
    tuning = within(web(most=3), quotas=[quota("1500m -")])
    assert tuning.proposed == tuning.current
    assert said(tuning, "risk-unmet")
    assert said(tuning, "quota")


@pytest.mark.parametrize(
    "pod", [["500m 8Gi"], ["500m 64Mi", container("- 8Gi", "mesh", injected=True)]]
)
def test_pods_with_much_memory_are_not_multiplied(pod):
    heavy = structs.replace(
        web(*pod), autoscalers=hpa("cpu", 50, "app", min_replicas=2, max_replicas=40)
    )
    tuning = advise(heavy, USED, cpu_price=0.031611, memory_price=0.004237)
    assert tuning.proposed.mean_pods < tuning.current.mean_pods
    assert tuning.proposed.cost == pytest.approx(cost(tuning.proposed), abs=0.01)
    saved = (tuning.current.cost - tuning.proposed.cost) / 72 * 730
    assert tuning.savings.monthly == pytest.approx(saved, rel=0.01)


def test_the_users_prices_decide_between_cpu_and_memory():
    used = {"app": loads(daily(3, 0.1), pods=3)}
    usual = advise(web("4 32Gi"), used)
    free_memory = advise(web("4 32Gi"), used, cpu_price=0.03, memory_price=0)
    assert free_memory.proposed.request < usual.proposed.request
    assert usual.proposed.cost is None
    assert "from 32Gi to 1Gi" in said(usual, "memory-first")


@pytest.mark.parametrize(
    ("annotations", "typed", "policy", "low", "high"),
    [
        ({}, None, "5%", 0.001, 0.01),
        ({"cpu-risk": "0.1%"}, None, "5%", 0, 0.001),
        ({"cpu-risk": "0.1%"}, 0.1, "5%", 0, 0.001),
        ({"preset": "lean"}, None, "5%", 0.001, 0.01),
        ({}, None, "0.1%", 0, 0.001),
        ({}, 0.1, "0.1%", 0.02, 0.1),
    ],
)
def test_a_workloads_cpu_risk_can_only_tighten_the_risk(annotations, typed, policy, low, high):
    given = SETTINGS._replace(risk=typed or 0.01, risk_given=bool(typed))
    noisy = {"app": loads(daily(3, 0.35), pods=12)}
    tuning = advise(
        web(target=15, most=400, annotations=annotations), noisy, [], given, cpu_risk=policy
    )
    assert low <= tuning.proposed.overloaded <= high


def test_nothing_is_cut_on_history_that_recommend_would_not_trust():
    tuning = advise(web(), IDLE, seen=Seen("1 1Gi", history=HOUR))
    assert tuning.proposed == tuning.current
    assert said(tuning, "thin-history")


def test_an_hpa_that_another_controller_owns_gets_no_patch():
    tuning = advise(web(owner="Kafka/web"), USED)
    assert [(row.target, row.conversions) for row in tuning.containers] == [(None, ())]
    assert "Kafka/web manages it" in said(tuning, "order")


@pytest.mark.parametrize("seed", range(40))
def test_a_second_run_proposes_nothing(seed):
    draw = random.Random(seed)
    cores = daily(4, draw.choice([0, 0.05, 0.15, 0.4]), seed) * draw.choice([0.02, 0.3, 1, 8])
    size = f"{draw.choice(['100m', '500m', '2', '8'])} {draw.choice(['-', '64Mi', '1Gi', '8Gi'])}"
    before = web(size, target=draw.choice([30, 50, 70, 95]), most=draw.choice([10, 1000]))

    def history(workload):
        request = round(1000 * workload.spec.containers[0].resources.requests.cpu)
        demand = Demand(np.rint(cores * 1000), SLOT, MINUTE)
        pods = replay(demand, Setup(request, workload.autoscalers[0])).pods
        return {"app": loads(cores, np.ceil(pods))}

    first = advise(before, history(before))
    if first.current.overloaded <= 0.01:
        assert cost(first.proposed) <= cost(first.current)
    after = before if first.proposed == first.current else applied(before, first)
    for used in (history(before), history(after)):
        second = advise(after, used)
        assert second.proposed == second.current
        assert not any(
            row.conversions or row.recommended != row.current for row in second.containers
        )


@pytest.mark.parametrize(("risk", "stays"), [(0.9, True), (0.7, False)])
def test_a_tuned_hpa_is_not_changed_again_for_missing_the_risk_by_chance(risk, stays):
    noisy = {"app": loads(daily(7, 0.35), pods=12)}
    before = web(target=15, most=400)
    first = advise(before, noisy)
    stricter = SETTINGS._replace(risk=risk * first.proposed.overloaded)
    second = advise(applied(before, first), noisy, [], stricter)
    assert (second.proposed == second.current, bool(said(second, "near-risk"))) == (stays, stays)


def test_a_request_above_the_maximum_falls_even_if_that_saves_nothing():
    tuned = applied(web("2 1Gi"), advise(web("2 1Gi"), USED))
    assert tuned.spec.containers[0].resources.requests.cpu > 0.2
    tuning = advise(tuned, USED, max_cpu="200m")
    assert tuning.proposed.request <= 0.2
    assert "above the maximum" in said(tuning, "dearer")
    again = advise(applied(tuned, tuning), USED, max_cpu="200m")
    assert again.proposed == again.current


def test_bounds_that_no_setup_meets_together_give_no_proposal():
    few = SETTINGS._replace(max_replicas=4)
    tuning = advise(web("2 1Gi"), USED, [], few, max_cpu="200m")
    assert tuning.proposed == tuning.current
    assert said(tuning, "risk-unmet")


def test_a_request_that_stays_above_the_minimum_is_not_said_to_be_at_it():
    idle = {"app": loads([0.002] * 600, pods=2)}
    tuning = within(web(), idle, ranges=[limit_range(least="250m -")])
    assert tuning.proposed.request == 0.25
    assert not said(tuning, "minimum")
