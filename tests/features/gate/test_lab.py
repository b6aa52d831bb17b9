"""The gate on real kubelets. Its three forms watch the same run, and so share the waiting."""

import json
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.features.gate.helpers import TRIMTAB, names, written
from tests.lab.kubelab.common import HUB_IP, wait_for
from tests.support.lab_prometheus import IMAGE
from tests.usage.live.fake import summary_path, trimtab
from trimtab import gate
from trimtab.base.times import parse_time

NAMESPACE = "gate"
DEAF = "gate-deaf"


def pod(name, script, node, **resources):
    container = {"name": name, "image": IMAGE, "command": ["sh", "-c", script]}
    container["resources"] = {"limits": resources}
    spec = {"terminationGracePeriodSeconds": 0, "nodeName": node, "containers": [container]}
    metadata = {"namespace": NAMESPACE, "name": name}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def cores(lab, node, name):
    """Over the container's life, once that is long enough to give a rate."""
    pods = json.loads(lab.kubectl("get", "--raw", summary_path(node)))["pods"]
    ours = {
        each["podRef"]["name"]: each for each in pods if each["podRef"]["namespace"] == NAMESPACE
    }
    container = (ours[name]["containers"] or [])[0]
    life = (parse_time(container["cpu"]["time"]) - parse_time(container["startTime"])) / 1000
    return life > 11 and container["cpu"]["usageCoreNanoSeconds"] / 1e9 / life


@pytest.fixture(scope="module")
def scenario(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    tight, loose = (
        written(f"burner: {{cpuConstraint: {limit}}}", folder / limit) for limit in ("100m", "300m")
    )
    flags = ["--kubeconfig", lab.kubeconfig, "-n", NAMESPACE, "--period=2s"]
    state = ["--state", folder / "state"]
    with ExitStack() as stack:
        stack.callback(lab.kubectl, "delete", "namespace", NAMESPACE, "--wait=false")
        lab.kubectl("create", "namespace", NAMESPACE)
        wait_for("its account", lambda: lab.kubectl("get", "sa", "-n", NAMESPACE))
        lab.apply(pod("burner", "while :; do :; done", "node-1", cpu="200m"))
        started = trimtab(
            "gate", "start", *flags, *state, "--constraints", loose, "--max-duration=5m"
        )
        assert started.returncode == 0, started.stderr
        words = ["gate", "run", *flags, "-ojson", "--constraints", tight, "sh", "-c", "echo; cat"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        run = stack.enter_context(subprocess.Popen([*TRIMTAB, *words], text=True, **pipes))
        assert run.stderr.readline() == "\n"
        options = {"kubeconfig": lab.kubeconfig, "namespace": NAMESPACE, "period": "2s"}
        with gate(**options, constraints=loose, save=folder / "saved") as block:
            lab.apply(pod("late", "while :; do sleep 0.2; done", "node-2"))
            wait_for("the late pod", lambda: cores(lab, "node-2", "late"), 120, 2)
            wait_for("the burner", lambda: cores(lab, "node-1", "burner") > 0.11, 120, 2)
            out, err = run.communicate(timeout=60)
        gathered = trimtab("gate", "gather", *state, "-ojson")
        yield SimpleNamespace(
            run=SimpleNamespace(status=run.returncode, summary=json.loads(out), err=err),
            gathered=gathered,
            block=block.summary,
            words=["gate", "run", *flags, "-ojson", "--constraints", loose],
        )


def test_a_200m_burner_fails_a_100m_budget(scenario):
    assert scenario.run.status == 1
    assert "violation: container burner/burner is using 0." in scenario.run.err
    assert 0.1 < scenario.run.summary["comparisons"][0]["used"] < 0.25


def test_it_passes_a_300m_budget(scenario):
    assert scenario.gathered.returncode == 0, scenario.gathered.stderr
    assert scenario.block.verdict == "passed" and scenario.block.comparisons[0].used > 0.1


def test_a_pod_created_during_the_run_is_measured(scenario):
    for summary in scenario.run.summary, json.loads(scenario.gathered.stdout):
        assert names(summary) == ["burner/burner", "late/late"]
        assert summary["containers"][1]["cpu"]["p99"] > 0
        assert {"node-1/kubelet", "node-2/pods"} <= set(names(summary, "system"))


def test_an_unreachable_kubelet_is_named_and_the_other_nodes_results_are_kept(scenario, lab):
    """A third Node, at a port where nothing listens: the shared kubelets must stay up."""
    status = {
        "addresses": [{"type": "InternalIP", "address": HUB_IP}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 1}},
    }
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": DEAF}}
    lab.apply(node | {"spec": {"unschedulable": True}, "status": status})
    try:
        done = trimtab(*scenario.words, "true")
    finally:
        lab.kubectl("delete", "node", DEAF)
    summary = json.loads(done.stdout)
    assert done.returncode == 3 and f"could not sample {DEAF}" in done.stderr
    assert list(summary["unreached"]) == [DEAF]
    assert names(summary) == ["burner/burner", "late/late"]
    assert [each["violation"] for each in summary["comparisons"]] == [None]
