"""A row whose pods have no series gives the likely cause."""

import pytest
from msgspec import structs

from tests.support import builders
from tests.support.builders import NOW, WINDOW
from trimtab.base.times import DAY, MINUTE
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.features.recommend.logic.namespaces import NamespacePlanner
from trimtab.k8s.missing_series import SeriesCoverage, likely_cause
from trimtab.k8s.snapshot import Namespace, Snapshot, Taint
from trimtab.k8s.workloads import Pod, SharedMetadata
from trimtab.usage.profiling.history import History

WEB = builders.workload("1 1Gi")
POOL = "eks.amazonaws.com/nodegroup"
NODES = {
    name: builders.node("8 32Gi", name, **fields)
    for name, fields in {
        "good": {"labels": {POOL: "main"}},
        "lone": {"labels": {POOL: "main"}},
        "gpu-1": {"labels": {POOL: "gpu"}},
        "gpu-2": {"labels": {POOL: "gpu"}},
        "win": {"labels": {"kubernetes.io/os": "windows"}},
        "far": {"labels": {"eks.amazonaws.com/compute-type": "fargate"}},
        "aci": {"taints": (Taint("virtual-kubelet.io/provider", "NoSchedule", "azure"),)},
        "gk3-auto": {},
        "down": {"ready": False},
    }.items()
}
NAME = WEB.spec.containers[0].name


def pod(node, **fields):
    return Pod("web-0", WEB.spec, node=node, **{"created": NOW - DAY, "running": (NAME,)} | fields)


def of_class(name):
    return pod("good", metadata=SharedMetadata(runtime_class=name))


COVERAGE = SeriesCoverage.of([(pod(name), name == "good") for name in NODES], NODES, NOW - MINUTE)


@pytest.mark.parametrize(
    ("given", "kind", "words"),
    [
        (pod("", running=()), "pending", "not running"),
        (pod("win", started=NOW), "new", "just started"),
        (pod("down"), "node-not-ready", "down"),
        (pod("win"), "windows", "Windows"),
        (pod("far"), "fargate", "Fargate"),
        (pod("aci"), "virtual-node", "aci"),
        (of_class("kata-qemu"), "sandbox", "kata-qemu"),
        (of_class("gvisor"), "sandbox", "gvisor"),
        (of_class("nvidia"), "dropped", "other pods"),
        (pod("gpu-1"), "pool", "pool gpu"),
        (pod("lone"), "node", "lone"),
        (pod("gk3-auto"), "node", "gk3-auto"),
    ],
)
def test_the_cause_follows_from_the_pod_and_its_node(given, kind, words):
    cause = likely_cause(given, COVERAGE)
    assert cause.kind == kind and words in cause.text


def test_a_missing_resource_is_named_whatever_the_node():
    cause = likely_cause(pod("win"), COVERAGE, has=["memory"])
    assert cause.kind == "one-resource" and "no CPU" in cause.text


def test_no_node_is_blamed_if_no_pod_has_series():
    nothing = SeriesCoverage.of([(pod("good"), False)], NODES, NOW)
    assert likely_cause(pod("good"), nothing).kind == "no-series"


def test_fargate_is_known_without_the_right_to_list_nodes():
    coverage = SeriesCoverage.of([], {}, NOW)
    assert likely_cause(pod("fargate-ip-10-0-0-1.ec2.internal"), coverage).kind == "fargate"


def test_the_row_gives_each_cause_once():
    pods = tuple(
        structs.replace(pod(node), name=f"web-{n}") for n, node in enumerate(["win", "win", "far"])
    )
    web = structs.replace(WEB, pods=pods)
    namespace = Namespace("shop", (web,))
    nodes = NodeSizes(Snapshot((namespace,), tuple(NODES.values())))
    [sized] = NamespacePlanner(namespace, [web], nodes, WINDOW, builders.settings()).plan(History())
    [message] = (note.message for note in sized.rows[0].notes if note.code == "no-data")
    assert message.count("Windows node") == message.count("Fargate") == 1
