"""The command on real kubelets. Each scenario has a workload of its own, and all run at once."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.conftest import Done
from tests.features.apply.shop import UTILIZATION, app, edited, said
from tests.lab.kubelab.common import wait_for
from tests.support.lab_prometheus import IMAGE
from trimtab.base.resources import parse_amount

SPACE = "apply"
SIZE = "20m 32Mi 500m 128Mi"
CGROUP = "cd /sys/fs/cgroup; cat cpu/cpu.shares cpu/cpu.cfs_quota_us memory/memory.limit_in_bytes"
ROOMY = "[ $(cat /sys/fs/cgroup/memory/memory.limit_in_bytes) -gt 100000000 ]"
SPIKE = "dd if=/dev/zero of=/dev/null bs=64M count=1"
HOLD = "dd if=/dev/zero bs=64M count=1 | sleep inf"
# Process 1 itself takes the memory, since under cgroup v1 a child's death ends no container.
HOG = f"{ROOMY} && exec sleep inf; exec {SPIKE}"
# containerd can miss the OOM event of a process that dies as it starts, and then reports `Error`.
KILLED_AT_START = "app (was OOM-killed at 32Mi|exited with an error)"
SERVER = "echo ok > /tmp/index.html; exec httpd -f -p 8080 -h /tmp"
CLIENT = "while :; do timeout 20 wget -qO- $SERVED_SERVICE_HOST || echo failed; sleep 0.2; done"
SERVING = {
    "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
    "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
}
ZONE = "topology.kubernetes.io/zone"
# Its port opens only while it has enough memory.
FUSSY = f"{ROOMY} && {{ {SERVER}; }}; exec sleep inf"


def manifest(api_version, kind, name, spec):
    metadata = {"namespace": SPACE, "name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def workload(name, script="exec sleep inf", kind="Deployment", container=(), pod=(), **spec):
    running = app(SIZE, image=IMAGE, command=["sh", "-c", script], **dict(container))
    pod = {"containers": [running], "terminationGracePeriodSeconds": 0, **dict(pod)}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec |= {"selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", kind, name, spec)


def everything(first, second):
    """A deferred resize makes its node look full to the scheduler, so the rest use the other."""
    probed = {"readinessProbe": SERVING["readinessProbe"]}
    made = [
        workload("resized"),
        workload("served", SERVER, container=SERVING, replicas=2),
        workload("client", CLIENT),
        workload("hog", HOG),
        workload("tiny"),
        workload("ordered", HOG, "StatefulSet", minReadySeconds=5),
        workload("spiky", f"until [ -e /tmp/go ]; do sleep 1; done; exec {SPIKE}"),
        workload("holder", HOLD),
        workload("huge"),
        workload("deferred", replicas=2),
        workload("crowded"),
        workload("crashing", f"{ROOMY} && exec sleep inf; exit 1"),
        workload("stalled", FUSSY, container=probed),
        workload("broken", "exit 1"),
    ]
    for each in made:
        # Each node has a zone of its own. A pod tied to a node by name is never raised past it.
        zone = first if each["metadata"]["name"] == "deferred" else second
        each["spec"]["template"]["spec"]["nodeSelector"] = {ZONE: zone}
    made[1]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 6
    scaled = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "served"}
    metric = {"type": "Resource", "resource": {"name": "memory", "target": UTILIZATION}}
    hpa = {"scaleTargetRef": scaled, "minReplicas": 2, "maxReplicas": 3, "metrics": [metric]}
    service = {"selector": {"app": "served"}, "ports": [{"port": 80, "targetPort": 8080}]}
    return [
        manifest("v1", "Service", "served", service),
        manifest("autoscaling/v2", "HorizontalPodAutoscaler", "served", hpa),
        *made,
    ]


class Stage:
    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder
        nodes = json.loads(lab.kubectl("get", "nodes", "-o", "json"))["items"]
        self.whole_node = nodes[0]["status"]["allocatable"]["memory"]
        lab.kubectl("create", "namespace", SPACE)
        lab.apply(*everything(*(each["metadata"]["labels"][ZONE] for each in nodes)))
        wait_for("the workloads", self._is_up, 180, 1)
        source = ("--prometheus", lab.prometheus, "--history=10m", "--no-cache")
        self.report = self.trimtab("recommend", "-n", SPACE, *source, "-o", "json").report

    def _is_up(self):
        made = self.get("deployments,statefulsets")["items"]
        down = (e for e in made if e["status"].get("availableReplicas") != e["spec"]["replicas"])
        return {each["metadata"]["name"] for each in down} <= {"broken"}

    def kubectl(self, *words):
        return self.lab.kubectl("-n", SPACE, *words)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "-o", "json"))

    def pods(self, name):
        return self.get("pods", "-l", f"app={name}")["items"]

    def shell(self, name, script):
        return self.kubectl("exec", f"deploy/{name}", "--", "sh", "-c", script).split()

    def trimtab(self, *words):
        argv = [sys.executable, "-m", "trimtab", *words, "--kubeconfig", self.lab.kubeconfig]
        done = subprocess.run(argv, capture_output=True, text=True, check=False, timeout=300)
        return Done(done.returncode, done.stdout, done.stderr)

    def apply(self, name, size, mode="in-place", observe="2m"):
        rows = [dict(row) for row in self.report["containers"] if row["workload"] == name]
        file = self.folder / f"{name}.json"
        file.write_text(json.dumps(edited(self.report | {"containers": rows}, {name: size})))
        return self.trimtab("apply", "--report", file, "--mode", mode, "--observe", observe, "-y")

    def undo(self, done):
        return self.trimtab("undo", re.search(r"this is run (\S+)", done.err)[1], "--yes")

    def rolled_back(self, name, size, cause, kind="deployment", observe="2m"):
        before = self.get(kind, name)["spec"]
        done = self.apply(name, size, "rollout", observe)
        assert done.status == 3 and re.search(f"rolled back, because .*{cause}", said(done)), done
        assert self.get(kind, name)["spec"] == before
        self.kubectl("rollout", "status", f"{kind}/{name}", "--timeout=120s")


def resources_of(pod):
    return pod["spec"]["containers"][0]["resources"]


def in_place_changes_the_cgroup_with_no_restart_and_undo_restores_it(stage):
    (before,), size = stage.pods("resized"), "125m 48Mi 250m 256Mi"
    cgroup = stage.shell("resized", CGROUP)
    done = stage.apply("resized", size, observe="2s")
    assert done.status == 0 and "It runs at the new size" in done.out, done
    assert stage.shell("resized", CGROUP) == ["128", "25000", str(256 * 2**20)] != cgroup
    again = stage.apply("resized", size)
    assert (again.status, again.out.splitlines()[-1]) == (0, "Nothing to change.")
    assert stage.undo(done).status == 0
    wait_for("the old cgroup", lambda: stage.shell("resized", CGROUP) == cgroup, step=1)
    (after,) = stage.pods("resized")
    assert after["spec"] == before["spec"]
    first, last = (each["status"]["containerStatuses"][0] for each in (before, after))
    assert (last["containerID"], last["restartCount"]) == (first["containerID"], 0)


def a_rollout_keeps_its_service_answering_and_undo_restores_it(stage):
    def answers():
        return stage.kubectl("logs", "deploy/client").splitlines()

    def specs():
        return [each["spec"] for each in stage.get("deploy/served", "hpa/served")["items"]]

    wait_for("the Service", lambda: answers()[-1:] == ["ok"], step=1)
    before, start, size = specs(), len(answers()), "30m 24Mi 500m 128Mi"
    done = stage.apply("served", size, "rollout", "6s")
    assert done.status == 0, done
    heard = answers()[start:]
    assert set(heard) == {"ok"} and len(heard) > 10
    pods = [pod for pod in stage.pods("served") if "deletionTimestamp" not in pod["metadata"]]
    assert [resources_of(pod) for pod in pods] == [app(size)["resources"]] * 2
    assert specs()[1]["metrics"][0]["resource"]["target"]["averageValue"] == "16Mi"
    again = stage.apply("served", size, "rollout")
    assert (again.status, again.out.splitlines()[-1]) == (0, "Nothing to change.")
    assert stage.undo(done).status == 0
    assert specs() == before


def too_low_a_limit_is_killed_and_rolled_back(stage):
    stage.rolled_back("hog", "20m 32Mi 500m 32Mi", KILLED_AT_START)


def a_limit_too_low_for_the_sandbox_is_rolled_back(stage):
    stage.rolled_back("tiny", "20m 1Mi 500m 1Mi", "1Mi is too low to start app", observe="1s")


def a_stateful_set_is_freed_of_the_pod_that_blocks_its_rollback(stage):
    stage.rolled_back("ordered", "20m 32Mi 500m 32Mi", KILLED_AT_START, "statefulset")
    assert [resources_of(pod) for pod in stage.pods("ordered")] == [app(SIZE)["resources"]]


def a_crash_loop_is_rolled_back(stage):
    stage.rolled_back("crashing", "20m 32Mi 500m 64Mi", "app (exited with an error|keeps crashing)")


def a_pod_that_fits_nowhere_is_rolled_back(stage):
    size = f"20m {stage.whole_node} 500m {stage.whole_node}"
    stage.rolled_back("crowded", size, "cannot be scheduled", observe="3s")


def a_stalled_rollout_is_rolled_back(stage):
    stage.kubectl("patch", "deploy/stalled", "-p", '{"spec": {"progressDeadlineSeconds": 20}}')
    stage.rolled_back("stalled", "20m 32Mi 500m 64Mi", "its rollout has stalled", observe="1s")


def a_workload_that_was_already_crashing_keeps_the_change(stage):
    done = stage.apply("broken", "10m 32Mi 500m 128Mi", "rollout", "30s")
    assert done.status == 3 and "The change stays, but" in said(done), done
    assert resources_of(stage.get("deploy/broken")["spec"]["template"])["requests"]["cpu"] == "10m"


def measured(stage, name, least):
    """Waits for the kubelet's figure, which is some seconds old."""

    def enough():
        path = f"/apis/metrics.k8s.io/v1beta1/namespaces/{SPACE}/pods?labelSelector=app%3D{name}"
        pod = json.loads(stage.kubectl("get", "--raw", path))["items"][0]
        return parse_amount("memory", pod["containers"][0]["usage"]["memory"]) > least

    wait_for(f"the memory of {name}", enough, step=2)


def a_limit_near_the_memory_in_use_is_not_lowered(stage):
    measured(stage, "holder", 64 * 2**20)
    done = stage.apply("holder", "40m 32Mi 500m 70Mi", observe="0")
    assert done.status == 3 and "which is too near" in said(done), done
    assert stage.shell("holder", CGROUP) == ["40", "50000", str(128 * 2**20)]


def a_resize_that_leads_to_a_kill_is_rolled_back(stage):
    measured(stage, "spiky", 0)
    (before,) = stage.pods("spiky")
    with ThreadPoolExecutor(1) as thread:
        applying = thread.submit(stage.apply, "spiky", "20m 32Mi 500m 48Mi")
        lowered = str(48 * 2**20)
        wait_for("the new limit", lambda: stage.shell("spiky", CGROUP)[2] == lowered, step=2)
        stage.shell("spiky", "touch /tmp/go")
    assert "rolled back, because app was OOM-killed at 48Mi" in said(applying.result())
    assert stage.pods("spiky")[0]["spec"] == before["spec"]


def an_infeasible_resize_is_taken_back(stage):
    done = stage.apply("huge", "20m 1Ti 500m 1Ti")
    assert done.status == 3 and "The kubelet refused to resize" in said(done), done
    assert resources_of(*stage.pods("huge")) == app(SIZE)["resources"]


def a_deferred_resize_is_left_to_the_kubelet(stage):
    done = stage.apply("deferred", f"20m {stage.whole_node} 500m {stage.whole_node}", observe="0")
    assert done.status == 3 and "is deferred (" in said(done), done
    assert stage.undo(done).status == 0
    assert [resources_of(pod) for pod in stage.pods("deferred")] == [app(SIZE)["resources"]] * 2


SCENARIOS = [
    in_place_changes_the_cgroup_with_no_restart_and_undo_restores_it,
    a_rollout_keeps_its_service_answering_and_undo_restores_it,
    too_low_a_limit_is_killed_and_rolled_back,
    a_limit_too_low_for_the_sandbox_is_rolled_back,
    a_stateful_set_is_freed_of_the_pod_that_blocks_its_rollback,
    a_crash_loop_is_rolled_back,
    a_pod_that_fits_nowhere_is_rolled_back,
    a_stalled_rollout_is_rolled_back,
    a_workload_that_was_already_crashing_keeps_the_change,
    a_limit_near_the_memory_in_use_is_not_lowered,
    a_resize_that_leads_to_a_kill_is_rolled_back,
    an_infeasible_resize_is_taken_back,
    a_deferred_resize_is_left_to_the_kubelet,
]


@pytest.fixture(scope="module")
def played(lab, tmp_path_factory):
    try:
        stage = Stage(lab, tmp_path_factory.mktemp("reports"))
        with ThreadPoolExecutor(len(SCENARIOS)) as threads:
            return {each: threads.submit(each, stage) for each in SCENARIOS}
    finally:
        lab.kubectl("delete", "namespace", SPACE, "--wait=false")


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_the_lab(played, scenario):
    played[scenario].result()
