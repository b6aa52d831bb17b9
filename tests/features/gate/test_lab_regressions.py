"""The gate catches real regressions on real kubelets, with the file that `gate init` wrote."""

import json
import shlex

import pytest

from benchmarks.fleet.servers import program
from tests.features.gate.helpers import written
from tests.lab.kubelab.common import wait_for
from tests.support.lab_prometheus import IMAGE
from tests.usage.live.fake import summary_path, trimtab
from trimtab.base.resources import MI

NAMESPACE, NODE = "gate-regressions", "node-1"
MEBIBYTES = {"api": 51, "cart": 6, "cache": 6, "queue": 6}
FILL = "dd if=/dev/zero of=/dev/shm/data bs=1M count={}"
# The main process itself must be killed, or the container goes on.
BURST = "until [ -e /dev/burst ]; do sleep 0.2; done; exec dd if=/dev/zero of=/dev/null bs=200M"


def deployment(name, mebibytes):
    container = {
        "name": "app",
        "image": IMAGE,
        "command": ["sh", "-c", f"{FILL.format(mebibytes)}; {BURST}"],
        "resources": {"limits": {"memory": "96Mi"}},
    }
    spec = {"terminationGracePeriodSeconds": 0, "nodeName": NODE, "containers": [container]}
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def wait_until_used(lab, mebibytes):
    def is_used():
        used = {
            pod["podRef"]["name"].partition("-")[0]: each["memory"]["workingSetBytes"]
            for pod in json.loads(lab.kubectl("get", "--raw", summary_path(NODE)))["pods"]
            if pod["podRef"]["namespace"] == NAMESPACE
            for each in pod["containers"] or ()
        }
        return all(used.get(name, 0) >= least * MI for name, least in mebibytes.items())

    wait_for(f"the kubelet to measure {mebibytes}", is_used, 120, 1)


@pytest.fixture
def kubectl(lab):
    """Deploys the workloads, and gives the start of a kubectl command in their namespace."""
    lab.kubectl("create", "namespace", NAMESPACE)
    try:
        lab.apply(*(deployment(*each) for each in MEBIBYTES.items()))
        wait_until_used(lab, MEBIBYTES)
        flags = f"--kubeconfig={lab.kubeconfig}", "--cache-dir=cache", f"--namespace={NAMESPACE}"
        yield shlex.join([str(program("kubectl")), *flags])
    finally:
        lab.kubectl("delete", "namespace", NAMESPACE, "--wait=false")


def test_a_small_workloads_growth_and_kills_between_samples_fail_the_gate(lab, kubectl):
    def gate(script, *flags):
        """The period is so long that only the run's start and end are sampled."""
        where = "--kubeconfig", lab.kubeconfig, "-n", NAMESPACE
        done = trimtab("gate", "run", *where, "--period=1h", "-ojson", *flags, "sh", "-ec", script)
        return done, json.loads(done.stdout)

    done, _ = gate("true", "--save=first.json")
    assert done.returncode == 0, done.stderr
    budgets = "--constraints", written(trimtab("gate", "init", "first.json").stdout)

    lab.kubectl("-n", NAMESPACE, "exec", "deploy/cart", "--", *FILL.format(54).split())
    wait_until_used(lab, {"cart": 54})
    done, summary = gate("true", *budgets)
    over = [e for e in summary["comparisons"] if e["violation"] and e["resource"] == "memory"]
    assert done.returncode == 1 and [each["name"].partition("-")[0] for each in over] == ["cart"]
    assert over[0]["used"] < 1.5 * MEBIBYTES["api"] * MI  # it fits the large workload's budget

    restarted = "jsonpath={.status.containerStatuses[0].restartCount}=1"
    script = f"""
        {kubectl} delete pod -l app=cart
        {kubectl} exec deploy/cache -- touch /dev/burst
        {kubectl} wait pod -l app=cache --for={restarted}
        {kubectl} delete pod -l app=cache
        {kubectl} exec deploy/queue -- touch /dev/burst
    """
    done, summary = gate(script, *budgets)
    found = sorted((each["workload"], each["kind"]) for each in summary["interruptions"])
    assert found == [("cache", "oom-kill"), ("queue", "oom-kill")] and summary["pods_watched"]
    assert done.returncode == 1 and "OOM-killed, with a memory limit of 96Mi" in done.stderr
