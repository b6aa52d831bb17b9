"""No way of stopping strands a taint, and no pod waits on a taint that has done its job."""

import json
import time

import pytest

from tests.cluster.guard.cluster import url
from tests.features.pressure.builders import GI, configuration
from tests.features.pressure.conftest import MARKED, codes
from trimtab.features.pressure.logic.marks import ANNOTATION, TAINT
from trimtab.k8s.annotations import OPT_OUT

pytestmark = pytest.mark.lab


def annotate(cluster, key, value):
    cluster.api.patch("/api/v1/nodes/one", {"metadata": {"annotations": {key: value}}})


def test_a_single_run_evicts_and_leaves_no_taint(full):
    assert (full.run("--apply").status, full.evicted) == (0, ["big"])
    assert not full.marks() & {"taint", "condition"}


def test_an_interrupted_watch_lifts_its_taint_and_remembers_its_eviction(full):
    full.frees, seen = False, []
    full.watch(lambda tick: seen.append(full.marks()) or False)
    assert (seen, full.marks()) == ([MARKED], {"annotation"})
    assert "waiting" in codes(full.json("--apply")["nodes"][0]) and full.evicted == ["big"]


@pytest.mark.parametrize("free", [8, 50])
def test_a_single_run_lifts_the_taint_of_a_watch_only_once_that_has_died(cluster, free):
    cluster.node()
    cluster.crash()
    cluster.free["one"] = free * GI
    cluster.run("--apply")
    assert cluster.marks() == MARKED
    cluster.pass_time(150)
    assert cluster.run("--apply").status == 0
    assert not cluster.marks() & {"taint", "condition"}


def test_a_pause_keeps_no_run_from_lifting_an_abandoned_taint(cluster, run):
    cluster.node()
    cluster.crash()
    run("pause")
    cluster.free["one"] = 50 * GI
    cluster.pass_time(150)
    assert (cluster.run("--apply").status, cluster.marks()) == (0, set())


@pytest.mark.parametrize("way", ["pause", "opt-out", "bad-file", "dry-run"])
def test_a_watch_that_may_no_longer_act_lifts_its_taint(cluster, run, tmp_path, way):
    on = {"enableRootfsPressureEviction": "true", "minimumImageFsFreeThreshold": "20%"}
    file, seen = tmp_path / "qos.yaml", []
    ways = {
        "pause": lambda: run("pause"),
        "opt-out": lambda: annotate(cluster, OPT_OUT, "true"),
        "bad-file": lambda: file.write_text("{"),
        "dry-run": lambda: file.write_text(configuration(on, eviction='dryRun: ["*"]')),
    }

    def between(tick):
        seen.append(cluster.marks())
        if not tick:
            ways[way]()
        cluster.pass_time(30)
        return tick < 1

    cluster.node()
    file.write_text(configuration(on))
    cluster.between = between
    cluster.run("--watch", "--apply", "--metrics-address=off", "--qos-config", file)
    assert seen == [MARKED, set()]


@pytest.mark.parametrize("state", [{"version": 1, "last_met": time.time_ns() // 10**5}, "damaged"])
def test_release_lifts_a_taint_whatever_its_annotation_says(cluster, run, state):
    cluster.node(taints=[{"key": TAINT, "effect": "NoSchedule"}])
    annotate(cluster, ANNOTATION, json.dumps(state))
    done = run("operator", "release", "--lease=default/trimtab")
    assert (done.status, cluster.marks()) == (0, set())


@pytest.mark.parametrize(("pinned_to", "marks"), [("one", set()), ("other", MARKED)])
def test_the_hold_ends_for_a_pod_that_waits_for_the_node(cluster, pinned_to, marks):
    def between(tick):
        seen.append(cluster.marks())
        if not tick:
            spec = {"containers": [{"name": "a", "image": "x"}], "nodeSelector": {"is": pinned_to}}
            pod = cluster.space.create("v1", "Pod", "db-0", spec=spec)
            waits = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            status = {"phase": "Pending", "conditions": [waits]}
            cluster.api.patch(f"{url(pod)}/status", {"status": status})
        return tick < 1

    seen = []
    cluster.node(labels={"is": "one"})
    cluster.api.patch("/api/v1/nodes/one", {"spec": {"taints": None}})
    cluster.pod("db-0", 14)
    cluster.watch(between)
    assert seen == [MARKED, marks]


def test_there_is_no_hold_after_evicting_a_daemon_sets_pod(cluster):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "controller": True}
    cluster.node()
    cluster.pod("agent", 14, metadata={"ownerReferences": [owner | {"uid": "a"}]})
    rounds = cluster.watch(lambda tick: tick < 1)
    assert [each["nodes"][0]["tainted"] for each in rounds] == [True, False]
