"""Real pods fill real image filesystems: one by bytes and one by inodes, at once."""

import asyncio
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.features.pressure.conftest import marks_on
from tests.lab.kubelab.common import wait_for
from tests.support.lab_prometheus import IMAGE
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.state import LABEL
from trimtab.features.pressure.logic.marks import ANNOTATION, CONDITION, TAINT
from trimtab.features.pressure.readers import read_stops

SPACE, HOLD = "pressure", 4
BYTES, INODES = "node-1", "node-2"
PODS = {
    "held": (BYTES, "fallocate -l 215M f"),
    "filler": (BYTES, "fallocate -l 185M f"),
    "small": (BYTES, "fallocate -l 5M f"),
    "files": (INODES, "seq 27000 | xargs touch"),
    "heavy": (INODES, "fallocate -l 50M f"),
}


def manifest(api_version, kind, name, spec):
    metadata = {"namespace": SPACE, "name": name, "labels": {"app": name}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def pod(name, node, script):
    command = ["sh", "-c", f"cd /tmp; {script}; exec sleep inf"]
    spec = {"nodeName": node, "terminationGracePeriodSeconds": 1}
    spec["containers"] = [{"name": "app", "image": IMAGE, "command": command}]
    return manifest("v1", "Pod", name, spec)


def is_relieved(first, second):
    """A reading may catch the files half removed."""
    free = (first["bytes"]["free"] or 0) > 200 * 2**20 and (second["inodes"]["free"] or 0) > 27000
    return free and not (first["tainted"] or second["tainted"])


async def stops(lab):
    async with Client(load_access(lab.kubeconfig, None)) as client:
        return {(each.node, each.uid) for each in await read_stops(client)}


def play(lab):
    argv = [sys.executable, "-m", "trimtab", "pressure", "--kubeconfig", lab.kubeconfig]
    argv += ["-o", "json", "--max-tainted=100%", "--refresh=1s", "--force"]
    seen = SimpleNamespace(rounds=[])

    def once(*words):
        done = subprocess.run([*argv, *words], capture_output=True, check=False, timeout=400)
        return SimpleNamespace(status=done.returncode, **json.loads(done.stdout))

    def state():
        nodes = json.loads(lab.kubectl("get", "nodes", "-o", "json"))["items"]
        pods = json.loads(lab.kubectl("get", "pods", "-n", SPACE, "-o", "json"))["items"]
        staying = {p["metadata"]["name"] for p in pods if "deletionTimestamp" not in p["metadata"]}
        return [marks_on(each) for each in nodes], staying

    def is_full():
        seen.plan = once()
        large = {p["pod"] for p in seen.plan.nodes[0]["pods"] if (p["bytes"]["used"] or 0) > 2e8}
        return {"held", "filler", "files"} <= large | {each["pod"] for each in seen.plan.evictions}

    budget = {"selector": {"matchLabels": {"app": "held"}}, "minAvailable": 1}
    lab.apply(manifest("policy/v1", "PodDisruptionBudget", "held", budget))
    lab.apply(*(pod(name, *rest) for name, rest in PODS.items()))
    wait_for("full disks", is_full, 180, 2)
    seen.stale, seen.untouched = once("--apply", "--max-age=1ms"), state()
    seen.applied, seen.marked = once("--apply"), state()
    seen.again = once("--apply")
    watch = [*argv, "--apply", "--watch", "--metrics-address=off", f"--hold={HOLD}s"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE) as process:
        try:
            for _, line in zip(range(300), process.stdout, strict=False):
                seen.rounds.append(json.loads(line))
                if is_relieved(*seen.rounds[-1]["nodes"]):
                    break
        finally:
            process.terminate()
        process.communicate()
    seen.status, seen.lifted = process.returncode, state()
    seen.stops = asyncio.run(stops(lab))
    return seen


def clean_up(lab):
    for node in json.loads(lab.kubectl("get", "nodes", "-o", "json"))["items"]:
        if marks_on(node):
            name, taints = node["metadata"]["name"], node["spec"].get("taints", ())
            patch = {"metadata": {"annotations": {ANNOTATION: None}}}
            patch["spec"] = {"taints": [each for each in taints if each["key"] != TAINT]}
            lab.kubectl("patch", "node", name, "-p", json.dumps(patch))
            patch = {"status": {"conditions": [{"type": CONDITION, "$patch": "delete"}]}}
            lab.kubectl("patch", "node", name, "--subresource=status", "-p", json.dumps(patch))
    lab.kubectl("delete", "configmaps", "-n", "kube-system", "-l", LABEL)
    lab.kubectl("delete", "pods", "--all", "-n", SPACE)
    lab.kubectl("delete", "namespace", SPACE, "--wait=false")


@pytest.fixture(scope="module")
def seen(lab):
    lab.kubectl("create", "namespace", SPACE)
    try:
        return play(lab)
    finally:
        clean_up(lab)


def test_a_plan_and_stale_figures_change_nothing(seen):
    assert [each["verdict"] for each in seen.stale.nodes] == ["stale", "stale"]
    assert (seen.stale.status, seen.stale.evictions) == (3, [])
    assert seen.untouched == ([set(), set()], set(PODS))


def test_a_single_run_evicts_only_the_pod_that_filled_the_node_and_leaves_no_taint(seen):
    evicted = [(e["pod"], e["node"], e["measure"], e["outcome"]) for e in seen.applied.evictions]
    assert sorted(evicted) == [
        ("files", INODES, "inodes", "done"),
        ("filler", BYTES, "bytes", "done"),
    ]
    assert seen.applied.status == 0
    assert seen.marked[0] == [{"annotation"}] * 2
    assert seen.lifted[1] == {"held", "small", "heavy"}
    assert not seen.again.evictions and not any(each["evictions"] for each in seen.rounds)


def test_the_kubelets_events_tell_a_later_run_who_has_just_gone(seen):
    gone = {(each["node"], each["uid"]) for each in seen.applied.evictions}
    assert gone and gone <= seen.stops


def test_a_larger_pod_under_a_disruption_budget_is_passed_over(seen):
    pods = {each["pod"]: each for each in seen.plan.nodes[0]["pods"]}
    assert pods["held"]["bytes"]["used"] > pods["filler"]["bytes"]["used"]
    assert pods["held"]["spared"]["code"] == "disruption-budget"


def test_space_returns_and_a_watch_leaves_no_taint(seen):
    assert is_relieved(*seen.rounds[-1]["nodes"])
    assert seen.status == 0 and all(each <= {"annotation"} for each in seen.lifted[0])
