"""Runs a real API server with no kubelets. A proxy simulates them, and the passing of time."""

import json
import re

import httpx
import pytest

from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.cluster.guard.conftest import new_space, own_server, proxy, space  # noqa: F401 (fixtures)
from tests.features.pressure.builders import GI
from tests.usage.live.fake import stamp
from trimtab.features.pressure.logic.marks import ANNOTATION, CONDITION, TAINT


class Cluster:
    """Each node has 100Gi. An evicted pod is gone at once, and gives its space back if `frees`."""

    def __init__(self, space, proxy, run):  # noqa: F811
        self.space, self.api, self.proxy, self._run = space, space.api, proxy, run
        self.free, self.pods, self.evicted = {}, {}, []
        self.frees, self.age, self.pods_age = True, 0, 0
        proxy.answer = self.answer

    def node(self, name="one", free=8, labels=None, **spec):
        self.free[name] = int(free * GI)
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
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
        metadata = {"labels": {"app": name}, **(metadata or {})}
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
            }
            for name, (at, uid, used) in self.pods.items()
            if at == node
        ]
        runtime = {"imageFs": disk | {"usedBytes": 30 * GI}}
        return httpx.Response(200, json={"node": {"runtime": runtime}, "pods": pods})

    def run(self, *words):
        return self._run("pressure", "--kubeconfig", self.proxy.kubeconfig, *words)

    def json(self, *words):
        return json.loads(self.run("-o", "json", *words).out)

    def get(self, node="one"):
        return self.api.send("GET", f"/api/v1/nodes/{node}")

    def marks(self, node="one"):
        return marks_on(self.get(node))

    def writes(self):
        return [each for each in self.proxy.requests if each.writes]

    def pass_time(self, seconds):
        self.proxy.ahead += seconds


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
