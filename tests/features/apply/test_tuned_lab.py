"""A proposal of `autoscale tune`, carried out under the real HPA controller and a real load.

The history is generated, since a replay needs days of it. The load then repeats its two levels.
"""

import json
import statistics
import time
from pathlib import Path

import numpy as np
import pytest

from tests.lab.kubelab.check import python_pod_spec
from tests.lab.kubelab.common import Lab, wait_for
from tests.support import history
from trimtab.base.times import DAY, HOUR, SECOND

SPACE = "tuned"
LOW, HIGH = 0.065, 0.16  # cores, of all pods together
# Each pod marks itself as alive in a shared folder, and burns its share of the demand there.
# It counts its own CPU time and catches up, so that a busy machine does not lower its usage.
WORKER = """
import os, time
own, goal, last = "/shared/pods/" + os.uname().nodename, time.process_time(), time.time()
while True:
    open(own, "w").close()
    now = time.time()
    pods = sum(each.stat().st_mtime > now - 4 for each in os.scandir("/shared/pods"))
    goal += (now - last) * float(open("/shared/demand").read()) / max(1, pods)
    last, goal = now, max(goal, time.process_time() - 0.05)
    while time.process_time() < goal:
        pass
    time.sleep(0.5)
"""


def manifests(shared):
    pod, labels = python_pod_spec("-S", "-c", WORKER), {"app": "web"}
    container = pod["containers"][0]
    container |= {"name": "app", "resources": {"requests": {"cpu": "200m", "memory": "100Mi"}}}
    container["volumeMounts"].append({"name": "shared", "mountPath": "/shared"})
    pod["volumes"].append({"name": "shared", "hostPath": {"path": str(shared)}})
    pod["terminationGracePeriodSeconds"] = 0
    template = {"metadata": {"labels": labels}, "spec": pod}
    deployment = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    target = {"type": "Utilization", "averageUtilization": 50}
    hpa = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "minReplicas": 2,
        "maxReplicas": 3,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
    }
    metadata = {"namespace": SPACE, "name": "web"}
    for version, kind, spec in [
        ("apps/v1", "Deployment", deployment),
        ("autoscaling/v2", "HorizontalPodAutoscaler", hpa),
    ]:
        yield {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def past(pods):
    """Eight days in which these pods shared a load that was high for six hours a day."""
    end = int(time.time()) * SECOND
    times = history.scrapes(end - 8 * DAY, end)
    cores = np.where((end - times) % DAY // (6 * HOUR) == 1, HIGH, LOW) / len(pods)
    for pod in pods:
        yield from history.container(SPACE, pod, times, cores=cores, memory=80 * history.MI)
        yield from history.owners(SPACE, pod, times, "Deployment/web")


def predicted(tuning, demand):
    """The replicas that the replay kept while the demand was at this level."""
    proposed = tuning["proposed"]
    steps = zip(tuning["demand"], proposed["reserved"], strict=True)
    reserved = statistics.median(cores for level, cores in steps if abs(level - demand) < 0.003)
    return round(reserved / proposed["request"])


@pytest.fixture
def shared(lab, tmp_path):
    """The folder that the pods share. The nodes get more of a busy machine meanwhile."""
    roots = Lab(lab.kubeconfig.parent).state["cgroups"]
    (shares,) = (Path(root, "cpu.shares") for key, root in roots.items() if "cpu" in key.split(","))
    usual = shares.read_text()
    shares.write_text("8192")
    (tmp_path / "shared" / "pods").mkdir(parents=True)
    lab.kubectl("create", "namespace", SPACE)
    yield tmp_path / "shared"
    lab.kubectl("delete", "namespace", SPACE, "--wait=false")
    shares.write_text(usual)


def test_the_replicas_follow_the_replay_and_undo_restores_both(lab, shared, prometheus_with, run):
    def get(what):
        return json.loads(lab.kubectl("get", what, "-n", SPACE, "-o", "json"))

    def trimtab(*words):
        done = run(*words, "-n", SPACE, "--kubeconfig", lab.kubeconfig)
        assert done.status == 0, done.out + done.err
        return done

    def demand(cores):
        (shared / "next").write_text(str(cores))
        (shared / "next").replace(shared / "demand")

    def settles_at(replicas, cores):
        """The controller has measured the whole load on that many pods, and keeps that count."""
        status = get("hpa/web")["status"]
        metric = (status.get("currentMetrics") or [{}])[0].get("resource", {}).get("current", {})
        each = int(metric.get("averageValue", "0").removesuffix("m")) / 1000
        counts = {status.get("currentReplicas"), status["desiredReplicas"]}
        return counts == {replicas} and each * replicas == pytest.approx(cores, rel=0.2)

    def specs():
        return get("deploy/web")["spec"]["template"], get("hpa/web")["spec"]

    demand(LOW)
    lab.apply(*manifests(shared))
    lab.kubectl("rollout", "status", "deploy/web", "-n", SPACE, "--timeout=120s")
    original, pods = specs(), [each["metadata"]["name"] for each in get("pods")["items"]]
    prometheus = prometheus_with(history.once(past(pods)))
    source = ("--prometheus", prometheus.url, "--history=8d", "--no-cache", "-o", "json")
    tuned = trimtab("autoscale", "tune", "--min-request=50m", *source)
    (tuning,) = tuned.report["autoscalers"]
    few, many = predicted(tuning, LOW), predicted(tuning, HIGH)
    assert few < many and many > original[1]["maxReplicas"]

    (saved := shared.parent / "tune.json").write_text(tuned.out)
    demand(HIGH)
    trimtab("apply", "--report", saved, "--observe=5s", "--yes")
    assert specs()[1]["maxReplicas"] == tuning["proposed"]["max_replicas"]
    wait_for(f"{many} replicas", lambda: settles_at(many, HIGH), 240, 2)
    demand(LOW)
    wait_for(f"{few} replicas", lambda: settles_at(few, LOW), 240, 2)

    (row,) = trimtab("recommend", "--resource=cpu", *source).report["containers"]
    assert row["current"]["requests"]["cpu"] == tuning["proposed"]["request"]
    assert row["recommended"] == row["current"], row["notes"]
    assert "Nothing to change" in trimtab("apply", "--report", saved, "--yes").out
    trimtab("undo", "--yes")
    assert specs() == original
