"""Only the real cause of a shortage is evicted, once, and nothing is lost with it."""

import pytest

from tests.features.pressure.builders import GI
from tests.features.pressure.conftest import codes, names, spared

pytestmark = pytest.mark.lab

EMPTY_DIR = [{"name": "data", "emptyDir": {}}]
BARE = {"ownerReferences": []}


@pytest.mark.parametrize(
    ("free", "used", "images"),
    [
        (19.998, 0.004, {"docker.io/library/old:1": 70}),
        (19, 2, {"docker.io/library/x:latest": 70}),
        (19, 14, {}),  # the Node lists no images
        (12, 14, {"docker.io/library/old:1": 40, "docker.io/library/x:latest": 1}),
    ],
)
def test_what_the_kubelet_will_reclaim_is_no_pressure_by_default(cluster, free, used, images):
    cluster.stored = 0  # as under CRI-O
    cluster.node(free=free, images=images)
    cluster.pod("db-0", used)
    [report] = cluster.watch(lambda tick: False)
    [node] = report["nodes"]
    assert (node["verdict"], codes(node), cluster.writes()) == ("ok", ["left-to-kubelet"], [])
    assert names(cluster.json("--min-free=20%")) == ["db-0"]


def test_images_in_use_are_not_reclaimed_and_unused_ones_shorten_the_shortfall(cluster):
    cluster.node(images={"docker.io/library/x:latest": 40, "docker.io/library/old:1": 4})
    cluster.pod("big", 9)
    cluster.pod("next", 8)
    report = cluster.json()
    assert (report["nodes"][0]["bytes"]["shortfall"], names(report)) == (8 * GI, ["big"])


def test_small_pods_do_not_pay_for_a_disk_that_something_else_filled(cluster):
    cluster.node()
    for name in "abcd":
        cluster.pod(name, 4)
    report = cluster.json("--apply")
    assert (report["nodes"][0]["verdict"], cluster.evicted) == ("pressure", [])


@pytest.mark.parametrize(
    ("pod", "flag", "threshold"),
    [
        ({"metadata": BARE}, "--force", ()),
        ({"volumes": EMPTY_DIR}, "--delete-emptydir-data", ("--min-free=20%",)),
    ],
)
def test_a_cause_that_would_be_lost_is_named_and_needs_the_users_say(cluster, pod, flag, threshold):
    cluster.node()
    cluster.pod("writer", 60, **pod)
    cluster.pod("bystander", 13)
    report = cluster.json("--apply", *threshold)
    assert cluster.evicted == []
    assert spared(report) == {"writer": "data-loss", "bystander": "not-the-cause"}
    [cause] = [each["message"] for each in report["nodes"][0]["notes"] if each["code"] == "cause"]
    assert "/writer" in cause and flag in cause
    assert names(cluster.json("--apply", flag, *threshold)) == cluster.evicted == ["writer"]


def test_a_pod_that_fills_the_disk_through_its_empty_dir_is_the_cause(cluster):
    cluster.node()
    cluster.pod("writer", 0, volumes=EMPTY_DIR)
    cluster.pod("bystander", 13)
    cluster.volumes["writer"] = 60 * GI
    assert "cause" in codes(cluster.json("--apply")["nodes"][0]) and cluster.evicted == []
    assert names(cluster.json("--delete-emptydir-data")) == ["writer"]


@pytest.mark.parametrize("node", ["one", "two"])
def test_a_replacement_that_fills_a_disk_again_is_not_evicted_again(cluster, node):
    cluster.node()
    cluster.node("two", free=22)
    cluster.pod("db-0", 14)
    cluster.run("--apply")
    cluster.pass_time(7200)
    cluster.run("--apply")
    cluster.pod("db-0", 14, node)
    cluster.free[node] = 8 * GI
    report = cluster.json("--apply", "--node=one", "--node=two")
    pods = [pod for each in report["nodes"] for pod in each["pods"]]
    assert (cluster.evicted, pods[0]["spared"]["code"]) == (["db-0"], "evicted-before")


@pytest.mark.parametrize(("node", "evicted"), [("one", []), ("two", ["later"])])
def test_a_daemon_sets_pod_is_replaced_on_its_own_node_however_late(cluster, node, evicted):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "controller": True}
    daemon = {"ownerReferences": [owner | {"uid": "a"}]}
    cluster.node()
    cluster.node("two", free=22)
    cluster.pod("first", 14, metadata=daemon)
    cluster.run("--apply")
    cluster.pass_time(7200)
    cluster.run("--apply")
    cluster.pod("later", 14, node, metadata=daemon)
    cluster.free[node] = 8 * GI
    cluster.run("--apply")
    assert cluster.evicted == ["first", *evicted]


@pytest.mark.parametrize("capacity", [50, 100])
def test_the_filesystem_of_the_writable_layers_is_judged(cluster, capacity):
    cluster.node(free=90)
    cluster.pod("big", 40)
    cluster.filesystems["containerFs"] = {"availableBytes": GI, "capacityBytes": capacity * GI}
    report = cluster.json()
    assert (report["nodes"][0]["verdict"], names(report)) == ("pressure", ["big"])
    assert "the container filesystem has 1Gi free" in report["evictions"][0]["reason"]


def test_a_full_image_filesystem_costs_no_pod_that_writes_elsewhere(full):
    full.filesystems["containerFs"] = {"availableBytes": 60 * GI}
    report = full.json("--min-free=20%")
    assert (report["nodes"][0]["verdict"], names(report)) == ("pressure", [])
