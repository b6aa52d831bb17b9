"""Nodes and money saved. Estimates are given, so that no strategy plays a part."""

import json

import pytest
import yaml
from msgspec import structs

import trimtab
from tests.features.recommend.logic.clusters import nodes, running
from tests.support.builders import amounts, codes, container, node, plan, settings
from trimtab.base.resources import GI, Amounts
from trimtab.features.recommend.logic.savings.occupancy import read_placement
from trimtab.features.recommend.logic.savings.totals import WorkloadRequests, savings, totals
from trimtab.features.recommend.output.savings import sentences
from trimtab.k8s.selectors import parse_selector
from trimtab.k8s.snapshot import Namespace, Snapshot, Taint
from trimtab.k8s.workloads import PodSpec, PodTerm, Toleration

CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


def saved(cluster, *workloads, prices="- -", **fields):
    """A workload that is to be sized comes paired with its estimate."""
    pairs = [each if isinstance(each, tuple) else (each, None) for each in workloads]
    planned = [plan(each, estimate) for each, estimate in pairs if estimate]
    namespace = Namespace("shop", tuple(each for each, _ in pairs))
    snapshot = Snapshot((namespace,), tuple(cluster), **fields)
    prices = Amounts(*(None if word == "-" else float(word) for word in prices.split()))
    loads = [WorkloadRequests.of(each) for each in planned]
    return savings(read_placement(snapshot), loads, totals(loads, settings_known=True), prices)


def counts(*args, **more):
    found = saved(*args, **more).nodes
    assert found.freed == found.current - found.recommended
    return found.current, found.recommended


def shrinking(**fields):
    """Eight pods that need a node each, and will fit four to a node."""
    return running("3 1Gi", **fields), "1 1Gi"


def test_requests_and_nodes_are_priced_apart():
    found = saved(nodes(), shrinking(), prices="0.03 0.004")
    assert (found.requests, found.monthly) == (Amounts(16, 0), pytest.approx(16 * 0.03 * 730))
    assert (found.nodes.freed, found.nodes.allocatable) == (6, amounts("24 96Gi"))
    assert found.nodes.monthly == pytest.approx((24 * 0.03 + 96 * 0.004) * 730)


def test_without_prices_there_is_no_money():
    found = saved(nodes(), shrinking())
    assert (found.monthly, found.nodes.monthly) == (None, None)


def test_nodes_that_are_spare_already_are_not_claimed():
    assert counts(nodes(20), (running("2 1Gi"), "1 1Gi")) == (4, 2)


def test_freeing_the_resource_that_is_not_scarce_frees_no_node():
    assert counts(nodes(), (running("3 9Gi"), "100m 9Gi")) == (8, 8)


def test_growth_may_need_more_nodes_than_there_are():
    two_each = running("2 1Gi", on=["n0", "n1", "n2", "n3"] * 2)
    found = saved(nodes(4), (two_each, "3 1Gi"), prices="1 0")
    assert (found.nodes.total, found.nodes.recommended, found.nodes.freed) == (4, 8, -4)
    assert (found.monthly, found.nodes.monthly) == (-8 * 730, -16 * 730)


@pytest.mark.parametrize(
    "fields", [{"kind": "DaemonSet"}, {"kind": "Pod", "marks": {"static": True}}]
)
def test_daemons_take_capacity_on_each_node_and_go_with_it(fields):
    assert counts(nodes(), shrinking(), running("1 1Gi", name="logs", **fields)) == (8, 3)


def test_a_smaller_daemon_makes_capacity():
    daemon = running("2 1Gi", name="logs", kind="DaemonSet")
    assert counts(nodes(), running("1 1Gi"), (daemon, "1 1Gi")) == (4, 3)


def test_the_pod_limit_counts_daemons_too():
    daemon = running("- -", name="logs", kind="DaemonSet")
    assert counts(nodes(other_allocatable={"pods": 3}), shrinking(), daemon) == (8, 4)


def test_pods_that_are_not_sized_keep_their_requests():
    assert counts(nodes(), shrinking(), running("1 1Gi", name="other")) == (8, 4)


def test_a_pod_with_other_containers_than_were_sized_keeps_its_requests():
    spec = PodSpec((container("3 1Gi", "executor"),))
    assert counts(nodes(), shrinking(marks={"spec": spec})) == (8, 8)


def test_finished_pods_take_no_capacity_and_pending_ones_do():
    done = running("1 1Gi", name="done", marks={"active": False})
    waiting = running("2 1Gi", 2, name="waiting", on=["", ""])
    hopeless = running("99 1Gi", 1, name="hopeless", on=[""])
    assert counts(nodes(), shrinking(), done, waiting, hopeless) == (9, 3)


@pytest.mark.parametrize(
    "rule",
    [{"host_ports": ("80/TCP",)}, {"anti_affinity": (PodTerm(parse_selector("app=web")),)}],
)
def test_pods_that_may_not_share_a_node_free_none(rule):
    assert counts(nodes(), shrinking(pod=rule, marks={"labels": {"app": "web"}})) == (8, 8)


def test_a_pod_that_shares_a_node_against_the_rules_stays_there():
    port = {"host_ports": ("53/UDP",)}  # each on an address of its own
    daemon = running("- -", name="dns", kind="DaemonSet", pod=port)
    odd = running("- -", 1, name="odd", pod=port, on=["n7"])
    assert counts(nodes(), shrinking(), daemon, odd) == (8, 2)


def test_extended_resources_bind():
    cluster = nodes(other_allocatable={"nvidia.com/gpu": 2}) + nodes(prefix="plain")
    assert counts(cluster, shrinking(pod={"other_requests": (("nvidia.com/gpu", 1),)})) == (8, 4)


@pytest.mark.parametrize(("tolerations", "after"), [((), 3), ((Toleration("db", "Exists"),), 2)])
def test_capacity_on_a_tainted_node_is_only_for_pods_that_tolerate_it(tolerations, after):
    pool = nodes(1, "8 16Gi", "db", labels={"pool": "db"}, taints=(Taint("db", "NoSchedule"),))
    rules = {"node_terms": (parse_selector("pool=db"),), "tolerations": (Toleration("db"),)}
    database = running("4 1Gi", 1, name="db", on=["db0"], pod=rules)
    web = shrinking(pod={"tolerations": tolerations})
    assert counts(nodes() + pool, web, database)[1] == after


@pytest.mark.parametrize("fields", [{"kind": "Pod"}, {"pod": {"names_its_node": True}}])
def test_a_pod_that_cannot_move_keeps_its_node(fields):
    assert counts(nodes(), shrinking(), running("- -", 5, name="stuck", **fields)) == (8, 5)


@pytest.mark.parametrize(
    "fields",
    [{"schedulable": False}, {"labels": CONTROL_PLANE, "taints": (Taint("any", "NoSchedule"),)}],
)
def test_closed_nodes_and_their_pods_are_left_out(fields):
    there = running("3 1Gi", 1, name="there", on=["closed0"])
    found = saved(nodes() + nodes(1, "64 64Gi", "closed", **fields), shrinking(), there).nodes
    assert (found.total, found.current, found.recommended) == (8, 8, 2)


def test_a_control_plane_node_that_takes_pods_never_goes():
    assert counts(nodes(3, labels=CONTROL_PLANE), shrinking(replicas=3)) == (3, 3)


def test_the_smallest_nodes_are_the_ones_freed():
    cluster = [*nodes(7), node("8 32Gi", "n7")]
    assert saved(cluster, shrinking()).nodes.allocatable == amounts("24 96Gi")


@pytest.mark.parametrize(("now", "then"), [("1Gi", "512Mi"), ("512Mi", "1Gi")])
def test_the_packers_bad_luck_is_neither_a_saving_nor_a_cost(now, then):
    """The pods fill two nodes exactly, in a way that the packer does not find."""
    halves = running("3 1Gi", 2, name="halves", on=["n0"] * 2)
    thirds = running(f"2 {now}", 3, on=["n1"] * 3)
    assert counts(nodes(4, "6 16Gi"), halves, (thirds, f"2 {then}")) == (2, 2)


@pytest.mark.parametrize(
    ("cluster", "fields", "reason"),
    [
        ([], {}, "no nodes"),
        (nodes(), {"has_every_pod": False}, "every namespace"),
        (nodes(schedulable=False), {}, "cordoned"),
    ],
)
def test_unknown_nodes_come_with_the_reason(cluster, fields, reason):
    found = saved(cluster, shrinking(), **fields)
    assert (found.nodes, found.requests.cpu, codes(found)) == (None, 16, {"nodes-unknown"})
    assert reason in found.notes[0].message


def test_rules_that_are_not_modelled_get_a_note():
    assert not saved(nodes(), shrinking()).notes
    assert codes(saved(nodes(), shrinking(pod={"has_other_rules": True}))) == {"not-modelled"}


@pytest.mark.parametrize(
    "text", [0.03, "0.03", " $0.03 ", ".03", "0,03 €", "3e-2", "0.03 USD/hr", "$21.90 per month"]
)
def test_prices_are_read_as_people_type_them(text):
    assert settings(cpu_price=text, memory_price=0).prices == Amounts(pytest.approx(0.03), 0)


@pytest.mark.parametrize("text", ["", "-1", "nan", "1e999", "3c", "30m", "1,200", "1/day", None])
def test_a_price_that_is_unclear_or_missing_is_refused(text):
    with pytest.raises(trimtab.InputError, match="--cpu-price"):
        settings(cpu_price=text, memory_price="0.004")


@pytest.fixture(scope="module")
def demo():
    return trimtab.recommend(demo=True, cpu_price=0.03, memory_price=0.004)


def test_the_demo_frees_nodes_and_every_format_says_so(demo):
    freed = demo.savings.nodes.freed
    assert freed > 1
    for output in ("table", "markdown"):
        assert f"{freed} nodes could go: " in trimtab.render(demo, output)
    data = json.loads(trimtab.render(demo, "json"))["savings"]
    assert data == yaml.safe_load(trimtab.render(demo, "yaml"))["savings"]
    assert (data["nodes"]["freed"], type(data["requests"]["memory"])) == (freed, int)


def test_the_demo_tells_of_start_up_and_throttling(demo):
    rows = {row.workload: row for row in demo.containers}
    assert "startup" in codes(rows["auth"])
    assert "throttled" in codes(rows["indexer"])


def test_growth_reads_as_a_cost(demo):
    grown = saved(nodes(), (running("2 4Gi"), "3 2Gi"), prices="1 0")
    assert grown.requests == Amounts(-8, 16 * GI)
    assert sentences(structs.replace(demo, savings=grown)) == [
        "Estimated bill: 11,680 a month more.",
        grown.assumes,
        "Requests rise by 8.00 cores and fall by 16.00 GiB.",
        "4 more nodes needed: the pods pack onto 4 of 8 now, and 8 after.",
    ]


def test_a_file_claims_no_nodes_and_says_what_was_not_checked(pytestconfig):
    report = trimtab.recommend(from_file=pytestconfig.rootpath / "examples/usage.csv")
    assert (report.savings.nodes, codes(report.savings)) == (None, {"nodes-unknown"})
    assert "no-cluster" in codes(report)
