"""Runs a real API server with no kubelets. A proxy simulates them, and the passing of time."""

import json
import re

import httpx
import pytest

from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.cluster.guard.conftest import new_space, own_server, proxy, space  # noqa: F401 (fixtures)
from tests.cluster.guard.proxy import failure
from tests.features.pressure.builders import GI
from tests.usage.live.fake import stamp
from trimtab.features.pressure.logic.marks import ANNOTATION, CONDITION, TAINT

MARKED = {"taint", "condition", "annotation"}


class Cluster:
    """Each node has 100Gi. An evicted pod is gone at once, and gives its space back if `frees`."""

    def __init__(self, space, proxy, run):  # noqa: F811
        self.space, self.api, self.proxy, self._run = space, space.api, proxy, run
        self.free, self.pods, self.evicted = {}, {}, []
        self.frees, self.age, self.pods_age = True, 0, 0
        self.stored, self.filesystems, self.volumes = 30 * GI, {}, {}
        proxy.answer = self.answer

    def node(self, name="one", free=8, labels=None, images=None, **spec):
        self.free[name] = int(free * GI)
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        images = {"x": 1} if images is None else images
        ready["images"] = [{"names": [k], "sizeBytes": v * GI} for k, v in images.items()]
        metadata = {"name": name, "labels": labels}
        self.api.create(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": metadata,
                "spec": spec,
                "status": ready,
            }
        )

    def pod(self, name, used, node="one", metadata=None, mounts=(), **spec):
        spec |= {
            "nodeName": node,
            "containers": [{"name": "a", "image": "x", "volumeMounts": mounts}],
        }
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "controller": True}
        owners = [owner | {"uid": f"{self.space.name}-{name}"}]
        metadata = {"labels": {"app": name}, "ownerReferences": owners, **(metadata or {})}
        item = self.space.create("v1", "Pod", name, metadata, spec=spec, status=ready)
        self.pods[name] = node, item["metadata"]["uid"], int(used * GI)
        return item

    def answer(self, request):
        if match := re.search(r"/nodes/(.+)/proxy/", request.path):
            return self._summary(match[1])
        reply = request.forward()
        match = re.search(r"/pods/(.+)/eviction", request.path)
        if match and request.writes and reply.is_success:
            self.evicted.append(match[1])
            self.remove(match[1])
        return reply

    def remove(self, name):
        node, _, used = self.pods.pop(name)
        self.free[node] += used * self.frees
        self.api.send(
            "DELETE", f"/api/v1/namespaces/{self.space.name}/pods/{name}?gracePeriodSeconds=0"
        )

    def _summary(self, node):
        if self.free[node] is None:
            return httpx.Response(503, json={"message": "no route to the kubelet"})
        now, then = (stamp(age - self.proxy.ahead) for age in (self.age, self.age + self.pods_age))
        disk = {"time": now, "availableBytes": self.free[node], "capacityBytes": 100 * GI}
        pods = [
            {
                "podRef": {"namespace": self.space.name, "name": name, "uid": uid},
                "containers": [{"name": "a", "rootfs": {"time": then, "usedBytes": used}}],
                "ephemeral-storage": {"usedBytes": used + self.volumes.get(name, 0)},
            }
            for name, (at, uid, used) in self.pods.items()
            if at == node
        ]
        runtime = {"imageFs": disk | {"usedBytes": self.stored}}
        runtime |= {name: disk | figures for name, figures in self.filesystems.items()}
        figures = {"runtime": runtime, "fs": disk if self.volumes else None}
        return httpx.Response(200, json={"node": figures, "pods": pods})

    def run(self, *words):
        return self._run("pressure", "--kubeconfig", self.proxy.kubeconfig, *words)

    def json(self, *words):
        return json.loads(self.run("-o", "json", *words).out)

    def watch(self, between, *words, address="off"):
        """Calls `between` after each round, and is interrupted when that returns False."""
        self.between = between
        done = self.run("--watch", "--apply", "-o", "json", "--metrics-address", address, *words)
        self.between = None
        assert done.status == 0, done
        return [json.loads(line) for line in done.out.splitlines()]

    def crash(self, *words):
        """Leaves the marks of a watch that was killed after its first round."""

        def cut_off(tick):
            self.proxy.answer = lambda request: failure(403)
            return False

        self.between = cut_off
        self.run("--watch", "--apply", "--metrics-address=off", *words)
        self.between, self.proxy.answer = None, self.answer

    def get(self, node="one"):
        return self.api.send("GET", f"/api/v1/nodes/{node}")

    def marks(self, node="one"):
        return marks_on(self.get(node))

    def writes(self):
        return [each for each in self.proxy.requests if each.writes]

    def pass_time(self, seconds):
        self.proxy.ahead += seconds


def codes(node):
    return [each["code"] for each in node["notes"]]


def names(report):
    return [each["pod"] for each in report["evictions"]]


def spared(report):
    pods = report["nodes"][0]["pods"]
    return {each["pod"]: each["spared"]["code"] for each in pods if each["spared"]}


def marks_on(node):
    found = {
        "taint": {"key": TAINT, "effect": "NoSchedule"} in node["spec"].get("taints", ()),
        "condition": any(each["type"] == CONDITION for each in node["status"]["conditions"]),
        "annotation": ANNOTATION in node["metadata"].get("annotations", ()),
    }
    return {name for name in found if found[name]}


@pytest.fixture
def cluster(space, proxy, run, monkeypatch):  # noqa: F811
    """Between rounds, ten seconds pass at once."""
    made = Cluster(space, proxy, run)

    async def ticks(period, stop=None):
        for tick in range(1000):
            yield tick
            made.pass_time(10)
            if made.between and made.between(tick) is False:
                return

    made.between = None
    monkeypatch.setattr("trimtab.features.pressure.workflow.running.ticks", ticks)
    yield made
    space.api.send("DELETE", "/api/v1/nodes")
    space.api.send("DELETE", f"/api/v1/namespaces/{space.name}/pods?gracePeriodSeconds=0")
    space.api.send("DELETE", f"/api/v1/namespaces/{space.name}/events")


@pytest.fixture
def full(cluster):
    """12Gi short."""
    cluster.node()
    cluster.pod("big", 14)
    cluster.pod("next", 13)
    return cluster
