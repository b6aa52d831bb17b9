"""Real kubelets and the real scheduler, on a lab of its own: any other pod would count as load."""

import json
import subprocess
import sys

import pytest

from tests.lab.kubelab.common import wait_for
from tests.support.lab_prometheus import IMAGE

pytestmark = pytest.mark.lab

SOURCE = "--source=kubelets"  # its figures come sooner than those of metrics.k8s.io
BUSY = 0.1  # a busy machine may grant a burner much less than its 300m


def workload(kind, app, number, script, size):
    """One pod each, since the scheduler would part replicas whatever their requests."""
    name = f"{app}-{number}"
    container = {"name": "app", "image": IMAGE, "command": ["sh", "-c", script]}
    container["resources"] = {"limits": size}
    labels = {"app": app, "name": name}
    pod = {"terminationGracePeriodSeconds": 0, "containers": [container]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


BALLAST = workload("Deployment", "ballast", 1, "exec sleep inf", {"cpu": "1", "memory": "2Gi"})
BURNERS = [
    workload(kind, "burner", number, "while :; do :; done", {"cpu": "300m"})
    for number, kind in enumerate(("StatefulSet", "Deployment"))
]


class Stage:
    def __init__(self, lab):
        self.lab = lab

    def put_on(self, node, other, app, *workloads):
        self.lab.kubectl("cordon", other)
        self.lab.apply(*workloads)
        wait_for("its pods", lambda: self.places(app) == [node] * len(workloads), step=0.3)
        self.lab.kubectl("uncordon", other)

    def places(self, app):
        pods = json.loads(self.lab.kubectl("get", "pods", "-l", f"app={app}", "-o", "json"))
        return sorted(each["spec"].get("nodeName", "") for each in pods["items"])

    def trimtab(self, *words):
        argv = [sys.executable, "-m", "trimtab", *words, "--kubeconfig", self.lab.kubeconfig]
        done = subprocess.run([*argv, "-ojson"], capture_output=True, text=True, timeout=300)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def burning(self):
        """The cores of the lesser burner, once both have a figure."""
        rows = self.trimtab("top", "pods", "-l", "app=burner", SOURCE)["items"]
        least = min(((row["usage"] or {}).get("cpu") or 0 for row in rows), default=0)
        return least > BUSY and least


def test_crowded_burners_are_spread_and_a_second_run_evicts_nothing(_servers):
    with _servers.lab() as lab:
        stage = Stage(lab)
        act = ("rebalance", "--apply", "--smooth=0", "--cool-down=0", "--min-ready=1", SOURCE)
        stage.put_on("node-2", "node-1", "ballast", BALLAST)
        stage.put_on("node-1", "node-2", "burner", *BURNERS)
        lab.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=120s")

        # Told wrongly how the scheduler ranks nodes, it sees the first pod come back.
        pack = (*act, "--pack", "--by=requests", "--low=40%", "--high=100%")
        assert stage.trimtab(*pack)["evictions"] == []
        report = stage.trimtab(*pack, "--scoring=most-allocated")
        assert [each["landed"] for each in report["evictions"]] == ["node-1"], report
        assert "bounced" in {each["code"] for each in report["notes"]}
        lab.kubectl("delete", "configmap", "trimtab-rebalance", "-n", "kube-system")

        def threshold():
            """Between one burner's load and two's, once the nodes' figures show them."""
            if not (cores := stage.burning()):
                return None
            busy, idle = stage.trimtab("top", "nodes", SOURCE)["items"]
            loads = [(each["usage"] or {}).get("cpu") for each in (busy, idle)]
            if None in loads:
                return None
            share = (sum(loads) / 2 + cores / 2) / busy["allocatable"]["cpu"]
            return loads[0] - loads[1] > 1.6 * cores and f"--high=cpu={share:.4f}"

        def attempt():
            """Loads waver on a busy machine, so a run may find no overload, or no room."""
            if not (high := threshold()):
                return None
            report = stage.trimtab(*act, high)
            whys = {each["code"] for each in report["left"]}
            telling = report["evictions"] or (
                whys and not whys & {"too-big", "no-usage", "no-help"}
            )
            return telling and (report, high)

        # The idle node is heavily requested, so an evicted burner would come straight back.
        report, _ = wait_for("the burners' load", attempt, 180, 2)
        assert report["evictions"] == [], report
        assert all("trimtab recommend" in each["reason"] for each in report["left"]), report
        assert len(report["left"]) == 2, report

        lab.kubectl("delete", "deploy/ballast-1", "--cascade=foreground")
        report, high = wait_for("the burners' load", attempt, 180, 2)
        assert [each["landed"] for each in report["evictions"]] == ["node-2"], report
        assert stage.places("burner") == ["node-1", "node-2"]

        def settled():
            report = stage.trimtab(*act, high, "--settle=12s")
            assert report["evictions"] == [], report
            return all(each["before"] for each in report["nodes"])

        wait_for("figures from after the move", settled, 120, 3)
        assert stage.places("burner") == ["node-1", "node-2"]
