"""LimitRanges, quotas, nodes and pod-level resources, and the note that says which decided."""

import pytest
from msgspec import structs

from tests.support.builders import (
    Seen,
    amounts,
    codes,
    container,
    hpa,
    kill,
    limit_range,
    message,
    node,
    plan,
    plan_one,
    quota,
    resources,
    spelled,
    surroundings,
    workload,
)
from trimtab.base.times import HOUR
from trimtab.features.recommend.logic.patches import plan_patch
from trimtab.k8s.snapshot import Taint
from trimtab.k8s.workloads import Requirement


def sizes(planned):
    return [spelled(row.recommended) for row in planned.rows]


@pytest.mark.parametrize(
    ("now", "seen", "bounds", "then"),
    [
        ("1 1Gi", "20m 1Gi", {"least": "100m -"}, "100m 1Gi"),
        ("105m 1Gi", "20m 1Gi", {"least": "100m -"}, "105m 1Gi"),
        ("1 1Gi - 2Gi", "1 100Mi", {"ratio": "- 8"}, "1 256Mi - 2Gi"),
        ("1 1Gi - 2Gi", "1 3Gi", {"most": "- 2560Mi"}, "1 2560Mi - 2560Mi"),
        ("1 1Gi - 2Gi", "1 4Gi", {"most": "- 2560Mi"}, "1 2Gi - 2Gi"),
        ("2 1Gi 2 1Gi", "5 1Gi", {"most": "3500m -"}, "3 1Gi 3 1Gi"),
        ("- -", "1 3Gi", {"most": "- 1Gi", "defaults": "100m 512Mi - 1Gi"}, "1 1Gi - 1Gi"),
        # It is outside the range already.
        ("1 1Gi - 8Gi", "1 500Mi", {"most": "- 2Gi"}, "1 500Mi - 2Gi"),
        ("1 1Gi - 8Gi", "1 3Gi", {"most": "- 2Gi"}, "1 1Gi - 8Gi"),
        ("4 1Gi 4 -", Seen("1 2Gi", history=HOUR), {"most": "2 -"}, "4 1Gi 4 -"),
        ("1 1Gi", "1 1Gi", {"most": "2 -"}, "1 1Gi"),
    ],
)
def test_a_containers_limit_range(now, seen, bounds, then):
    row = plan_one(now, seen, ranges=[limit_range(**bounds)])
    assert spelled(row.recommended) == then
    assert "LimitRange bounds" in message(row, "limit-range")


def test_a_limit_that_is_known_to_be_too_small_is_not_proposed():
    row = plan_one("1 1Gi - 2Gi", Seen("1 4Gi", "1 3Gi"), ranges=[limit_range(most="- 2560Mi")])
    assert "safely above the 3Gi seen" in message(row, "limit-binding")
    assert "limit-raised" not in codes(row)


def test_after_an_oom_kill_even_a_small_raise_is_taken():
    seen = Seen("1 100Mi", kills=[kill("1000Mi")])
    row = plan_one("1 1000Mi - 1000Mi", seen, ranges=[limit_range(most="- 1Gi")])
    assert spelled(row.recommended) == "1 1Gi - 1Gi"


def test_a_ratio_does_not_move_a_request_that_an_hpa_scales_on():
    scaled = workload("1 500Mi - 900Mi", autoscalers=hpa("memory", owner="Kafka/web"))
    row = plan_one(
        scaled, Seen("1 500Mi", kills=[kill("900Mi")]), ranges=[limit_range(ratio="- 2")]
    )
    assert spelled(row.recommended) == "1 500Mi - 1000Mi"


def test_a_request_that_an_hpa_scales_on_is_not_cut_to_a_default_limit():
    scaled = workload("2 1Gi", autoscalers=hpa("cpu", owner="Kafka/web"))
    row = plan_one(scaled, "3 1Gi", ranges=[limit_range(defaults="1 - 1 -")], limits="keep")
    assert row.recommended == row.current
    assert "request above its limit" in message(row, "limit-binding")


def test_a_pods_maximum_is_shared_out_over_the_increases():
    web = workload("1 1Gi 1 -", container("1 1Gi 1 -", "other"))
    planned = plan(web, "3 1Gi", "5 1Gi", ranges=[limit_range("Pod", most="5 -")])
    assert sizes(planned) == ["2 1Gi 2 -", "3 1Gi 3 -"]


@pytest.mark.parametrize("bounds", [{"least": "1 -"}, {"ratio": "4 -"}])
def test_a_pods_minimum_and_ratio_hold_the_reductions_back(bounds):
    web = workload("1 1Gi 2 -", container("1 1Gi 2 -", "other"))
    planned = plan(web, "100m 1Gi", "100m 1Gi", ranges=[limit_range("Pod", **bounds)])
    assert sizes(planned) == ["500m 1Gi 2 -"] * 2


def test_a_greedy_init_container_costs_the_others_nothing():
    web = workload(container("1 1Gi", "setup", role="init"), "1 1Gi")
    assert sizes(plan(web, "20 1Gi", "3 1Gi", nodes=[node("4 8Gi")])) == ["4 1Gi", "3 1Gi"]


@pytest.mark.parametrize(("roles", "setup"), [("sidecar init", "3 1Gi"), ("init sidecar", "4 1Gi")])
def test_an_init_container_shares_the_node_only_with_earlier_sidecars(roles, setup):
    early = [container("1 1Gi", role, role=role) for role in roles.split()]
    needs = [{"sidecar": "1 1Gi", "init": "20 1Gi"}[role] for role in roles.split()]
    planned = plan(workload(*early, "1 1Gi"), *needs, "1 1Gi", nodes=[node("4 8Gi")])
    assert sizes(planned)[roles.split().index("init")] == setup


def test_an_injected_container_and_the_overhead_take_their_share_of_the_node():
    proxy = container("500m 1Gi", "proxy", injected=True)
    web = workload("1 1Gi", proxy, pod={"overhead": amounts("250m -")})
    planned = plan(web, "9 1Gi", "50m 1Gi", nodes=[node("4 8Gi")])
    assert sizes(planned) == ["3250m 1Gi", "50m 1Gi"]
    assert planned.recommended.cpu == 4
    assert [edit.row.container for edit in plan_patch(planned.rows).edits] == ["app"]


def test_only_nodes_that_suit_the_pod_count_and_daemon_sets_come_first():
    nodes = [
        node("2 8Gi", "a"),
        node("4 8Gi", "b"),
        node("64 8Gi", taints=(Taint("gpu", "NoSchedule"),)),
    ]
    agent = workload("500m 1Gi", kind="DaemonSet", name="agent", replicas=2)
    pods = (structs.replace(pod, node=name) for pod, name in zip(agent.pods, "ab", strict=True))
    agent, web = structs.replace(agent, pods=tuple(pods)), workload("1 1Gi")
    around = surroundings(web, agent, nodes=nodes)
    assert sizes(plan(web, "9 1Gi", around=around)) == ["3500m 1Gi"]
    assert sizes(plan(agent, "9 1Gi", around=around)) == ["2 1Gi"]


@pytest.mark.parametrize(("surges", "then"), [(False, "3 1Gi"), (True, "2500m 1Gi")])
def test_a_quota_must_hold_every_replica_and_a_rollouts_extra_pod(surges, then):
    row = plan_one(workload("1 1Gi", replicas=2, surges=surges), "9 1Gi", quotas=[quota("6 -")])
    assert spelled(row.recommended) == then
    assert "ResourceQuota budget has 4 of requests.cpu left" in message(row, "quota")


def test_workloads_share_a_quota_and_count_on_no_others_reduction():
    shrinks, first, second = (workload("1 1Gi", name=name) for name in "abc")
    around = surroundings(shrinks, first, second, quotas=[quota("6 -")])
    needs = ((shrinks, "100m 1Gi"), (first, "3 1Gi"), (second, "3 1Gi"))
    planned = [sizes(plan(each, need, around=around))[0] for each, need in needs]
    assert planned == ["100m 1Gi", "3 1Gi", "2 1Gi"]


@pytest.mark.parametrize(("surges", "used"), [(True, "4 -"), (False, "5 -")])
def test_no_patch_is_offered_whose_first_pod_the_quota_would_refuse(surges, used):
    planned = plan(workload("1 1Gi", surges=surges), "500m 1Gi", quotas=[quota("4 -", used)])
    assert sizes(planned) == ["500m 1Gi"]
    assert plan_patch(planned.rows) is None
    assert "make room in the quota" in message(planned.rows[0], "quota-full")


def test_a_full_quota_allows_a_reduction_where_the_old_pod_goes_first():
    assert plan_patch(plan(workload("1 1Gi"), "500m 1Gi", quotas=[quota("4 -", "4 -")]).rows)


def test_a_best_effort_pod_is_not_moved_under_a_quota_that_demands_limits():
    scoped = quota("9 9Gi 9 9Gi", scopes=[Requirement("NotBestEffort", "Exists")])
    row = plan_one("- -", "100m 100Mi", quotas=[scoped])
    assert spelled(row.recommended) == "- -"
    assert "demands limits.cpu" in message(row, "quota")


def test_a_quota_for_the_default_priority_class_binds():
    web = workload("1 1Gi")
    classed = workload("1 1Gi", pod={"priority_class": "usual"})
    scoped = quota("2 -", scopes=[Requirement("PriorityClass", "In", ("usual",))])
    assert sizes(plan(web, "9 1Gi", quotas=[scoped])) == ["9 1Gi"]
    web = structs.replace(web, pods=classed.pods)
    assert sizes(plan(web, "9 1Gi", quotas=[scoped])) == ["2 1Gi"]


def test_containers_stay_within_the_pods_own_request():
    planned = plan(workload("1 1Gi", pod={"resources": resources("2 2Gi")}), "9 500Mi")
    assert sizes(planned) == ["2 500Mi"]
    assert planned.current == planned.recommended == amounts("2 2Gi")


def test_a_pod_that_is_guaranteed_by_its_own_limits_stays_so():
    web = workload("- -", pod={"resources": resources("- - 2 2Gi")})
    assert sizes(plan(web, "100m 100Mi")) == ["- -"]
    changed = plan(web, "100m 100Mi", allow_qos_change=True)
    assert (changed.current, changed.recommended) == (amounts("2 2Gi"), amounts("100m 100Mi"))


def test_thin_history_does_not_lower_the_request_that_a_pods_limit_implies():
    web = workload("- -", pod={"resources": resources("- - - 2Gi")})
    assert sizes(plan(web, Seen("100m 100Mi", history=HOUR))) == ["100m -"]
