"""Raises that must leave every pod a node, and every HPA enough quota."""

import pytest
from msgspec import structs

from tests.features.recommend.logic.clusters import (
    changes_nothing,
    nodes,
    row_of,
    running,
    scan,
    uses,
    with_advice,
)
from tests.support.builders import amounts, codes, hpa, kill, message, node, quota
from trimtab.base.resources import GI, MI
from trimtab.base.times import DAY, HOUR
from trimtab.k8s.selectors import parse_selector
from trimtab.k8s.snapshot import Taint
from trimtab.k8s.workloads import Toleration

HUNGRY = [uses("1200m 2560Mi")]
COMPUTE_TYPE = "eks.amazonaws.com/compute-type"


def agent(replicas=6, name="agent", **fields):
    return running("100m 256Mi", replicas, name=name, kind="DaemonSet", **fields)


def requests(report, name):
    return row_of(report, name).recommended.requests


def test_a_daemon_set_takes_only_the_capacity_that_its_nodes_have():
    cluster = [*nodes(5, "2 4Gi"), node("16 64Gi", "n5")]
    workloads = [agent(), running("1700m 3Gi", 5)]
    usage = {"agent": [uses("80m 200Mi")] * 5 + HUNGRY}
    report = scan(cluster, workloads, usage)
    assert requests(report, "agent") == amounts("300m 1Gi")
    assert "no node" in message(row_of(report, "agent"), "node-size")
    assert "1200m of CPU and the others 80m" in message(row_of(report, "agent"), "pods-differ")
    assert changes_nothing(scan(cluster, with_advice(workloads, report), usage))


@pytest.mark.parametrize(
    ("spare", "neighbour", "is_whole"),
    [
        ({"size": "16 64Gi"}, {}, True),
        ({"size": "4 8Gi"}, {}, False),
        ({"size": "4 8Gi", "labels": {"karpenter.sh/nodepool": "default"}}, {}, True),
        ({"size": "16 64Gi", "taints": (Taint("gpu", "NoSchedule"),)}, {}, False),
        ({"size": "16 64Gi"}, {"has_other_rules": True}, False),
        ({"size": "16 64Gi"}, {"priority": 1000}, False),
    ],
)
def test_a_daemon_set_displaces_only_pods_that_it_can_preempt_and_that_fit_elsewhere(
    spare, neighbour, is_whole
):
    cluster = nodes(5, "2 4Gi") + nodes(1, prefix="spare", **spare)
    workloads = [agent(5, pod={"priority": 1000}), running("1700m 3Gi", 5, pod=neighbour)]
    given = requests(scan(cluster, workloads, {"agent": HUNGRY * 5}), "agent")
    assert given.memory > 2560 * MI if is_whole else given == amounts("300m 1Gi")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("namespace", ["shop", "logging"])
def test_daemon_sets_that_rise_at_once_share_the_capacity(namespace, order):
    cluster = nodes(2, "4 8Gi")
    workloads = [agent(2), agent(2, "logs", namespace=namespace), running("2 4Gi", 2)][::order]
    usage = {"agent": HUNGRY * 2, "logs": HUNGRY * 2}
    report = scan(cluster, workloads, usage)
    names = ("agent", "logs") if namespace == "shop" else ("logs", "agent")
    first, second = (requests(report, name) for name in names)
    assert first.memory > 2560 * MI
    assert (first.cpu + second.cpu, first.memory + second.memory) == (pytest.approx(2), 4 * GI)
    assert changes_nothing(scan(cluster, with_advice(workloads, report), usage))


def test_a_raise_to_the_whole_node_leaves_capacity_for_a_daemon_sets_raise():
    workloads = [running("100m 1Gi", 1, name="a"), agent(1, namespace="system")]
    report = scan(nodes(1, "4 8Gi"), workloads, {"agent": HUNGRY, "a": [uses("100m 9Gi")]})
    assert requests(report, "a").memory + requests(report, "agent").memory == 8 * GI


def test_a_daemon_sets_pending_pod_counts_for_the_node_that_it_waits_for():
    workloads = [agent(2, on=["", "n1"]), running("1700m 3Gi", 1)]
    report = scan(nodes(2, "2 4Gi"), workloads, {"agent": HUNGRY})
    assert requests(report, "agent") == amounts("300m 1Gi")


def test_a_pod_that_selects_its_node_by_name_gets_only_what_is_free_there():
    cluster = nodes(1, "2 4Gi", labels={"kubernetes.io/hostname": "n0"})
    rule = {"node_terms": (parse_selector("kubernetes.io/hostname=n0"),)}
    workloads = [running("100m 256Mi", 1, name="db", pod=rule), running("1700m 3Gi", 1)]
    assert requests(scan(cluster, workloads, {"db": HUNGRY}), "db") == amounts("300m 1Gi")


def test_one_busy_pod_raises_no_daemon_set_whose_neighbours_were_not_read():
    def row(usage):
        return row_of(scan(nodes(3), [agent(3)], {"agent": usage}, has_every_pod=False), "agent")

    uneven, even = row([uses("80m 200Mi")] * 2 + HUNGRY), row(HUNGRY * 3)
    assert uneven.recommended == uneven.current
    assert even.recommended.requests.cpu > 1.2
    assert "room-unknown" in codes(even)


@pytest.mark.parametrize("rules", [{}, {"has_other_rules": True}])
def test_full_nodes_do_not_stop_an_ordinary_raise_but_more_are_asked_for(rules):
    web = running("1 1Gi", 4, on=["n0", "n1"] * 2, pod=rules)
    report = scan(nodes(2, "2 4Gi"), [web], {"web": HUNGRY * 4})
    assert requests(report, "web").memory > 2560 * MI
    assert (report.savings.nodes.current, report.savings.nodes.recommended) == (2, 4)


def test_large_nodes_that_must_be_added_are_named_even_if_small_ones_go():
    cluster = [*nodes(5, "2 4Gi", labels={"pool": "small"}), node("8 32Gi", "n5")]
    small = {"node_terms": (parse_selector("pool=small"),)}
    workloads = [
        running("1500m 3Gi", 2, name="db", on=["n5"] * 2),
        running("1900m 1Gi", 5, pod=small),
    ]
    report = scan(cluster, workloads, {"db": [uses("1 20Gi")] * 2, "web": [uses("50m 1Gi")] * 5})
    assert report.savings.nodes.freed > 0
    assert "add 1 first" in message(report.savings, "nodes-needed")


def killed_at_4gi(**fields):
    return running("1 4Gi - 4Gi", 1, kills=[kill("4Gi", "4Gi", ago=HOUR)], **fields)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("fargate-ip-1", {"labels": {COMPUTE_TYPE: "fargate"}}),
        ("fargate-ip-1", {"taints": (Taint(COMPUTE_TYPE, "NoSchedule", "fargate"),)}),
        ("virtual", {"labels": {"type": "virtual-kubelet"}}),
        ("virtual", {"taints": (Taint("virtual-kubelet.io/provider", "NoSchedule", "azure"),)}),
        ("gk3-shop-pool-2-1", {}),
        ("gke-shop-nap-1", {"labels": {"cloud.google.com/gke-nodepool": "nap-e2-standard-2-1x"}}),
        ("ip-1", {"labels": {"karpenter.sh/nodepool": "default"}}),
        ("i-1", {"labels": {COMPUTE_TYPE: "auto"}}),
    ],
)
def test_todays_nodes_are_no_bound_where_one_is_made_to_fit(name, fields):
    cluster = [node("2 3300Mi", "plain"), node("2 4200Mi", name, **fields)]
    report = scan(cluster, [killed_at_4gi(on=[name])], {"web": [uses("900m 4000Mi")]})
    assert requests(report, "web").memory > 4.5 * GI
    assert "node-size" not in codes(row_of(report, "web"))


def test_a_fargate_pod_is_known_without_its_node_and_stays_within_fargates_sizes():
    web = running("1 4Gi", 1, on=[""], marks={"labels": {"eks.amazonaws.com/fargate-profile": "a"}})
    report = scan(nodes(1, "2 3300Mi"), [web], {"web": [uses("20 5Gi")]})
    assert requests(report, "web").cpu == 16
    assert requests(report, "web").memory > 5 * GI


@pytest.mark.parametrize(
    ("other", "rules"),
    [
        ({"labels": {COMPUTE_TYPE: "fargate"}}, {"tolerations": (Toleration("", "Exists"),)}),
        ({"labels": {"karpenter.sh/nodepool": "a"}, "taints": (Taint("a", "NoSchedule"),)}, {}),
        (
            {"labels": {"karpenter.sh/nodepool": "a"}},
            {"node_terms": (parse_selector("node.kubernetes.io/instance-type=small"),)},
        ),
    ],
)
def test_a_pod_that_would_get_no_larger_node_is_still_bounded(other, rules):
    small = node("2 4Gi", "n0", labels={"node.kubernetes.io/instance-type": "small"})
    web = running("1 1Gi", 1, pod=rules)
    report = scan([small, node("8 32Gi", **other)], [web], {"web": [uses("900m 6Gi")]})
    assert requests(report, "web").memory == 4 * GI


def scaled(**fields):
    return running("100m 512Mi", 2, surges=True, autoscalers=hpa("cpu", "100m", **fields))


NOON = [uses("95m 3Gi")] * 2 + [uses("95m 3Gi", lambda ago: (ago + HOUR) % DAY > 21 * HOUR)] * 4


def test_a_quota_keeps_capacity_for_the_replicas_in_an_hpas_history():
    def asked(workloads):
        return scan([], workloads, {"web": NOON}, quotas=[quota("- 6Gi")], resource="memory")

    workloads = [scaled(max_replicas=12)]
    report = asked(workloads)
    assert requests(report, "web").memory == 938 * MI  # six of them, and an old one in a rollout
    assert "too small for the 6 replicas" in message(row_of(report, "web"), "quota")
    assert changes_nothing(asked(with_advice(workloads, report)))
    assert requests(asked(with_advice(workloads, report, in_place=True)), "web").memory == 938 * MI


@pytest.mark.parametrize(
    ("fields", "usage"), [({"min_replicas": 4}, NOON[:2]), ({"max_replicas": 4}, NOON)]
)
def test_an_hpas_own_bounds_decide_how_many_replicas_it_needs(fields, usage):
    report = scan([], [scaled(**fields)], {"web": usage}, quotas=[quota("- 6Gi")])
    assert requests(report, "web").memory == 1408 * MI


def test_a_neighbours_raise_leaves_an_hpa_its_capacity_in_the_quota():
    workloads = [running("100m 1Gi", 1, name="cache"), structs.replace(scaled(), surges=False)]
    usage = {"cache": [uses("95m 9Gi")], "web": NOON}
    report = scan([], workloads, usage, quotas=[quota("- 6Gi")])
    assert requests(report, "cache").memory == 3 * GI
    assert "HPAs need 2Gi" in message(row_of(report, "cache"), "quota")
