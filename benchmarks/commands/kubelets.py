"""Adds kubelets and metrics.k8s.io to the simulated API server. Their figures never change."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cache

import msgspec
from aiohttp import web

from trimtab.base.resources import GI, MI, RESOURCES, Amounts, parse_amount

from ..fleet.common import Json
from ..operator.manifests import TIME
from ..operator.simulated import Simulated

_SUMMARY = re.compile(r"/api/v1/nodes/([^/]+)/proxy/stats/summary")
_METRICS = re.compile(r"/apis/metrics\.k8s\.io/v1beta1(?:/namespaces/([^/]+))?/(nodes|pods)")
_SCALE = re.compile(r"/apis/apps/v1/namespaces/[^/]+/deployments/([^/]+)/scale")
_NOW = "<now>"
_DISK = 200 * GI
_FULL_DISKS = 10  # one node in this many is under disk pressure

Usage = Callable[[Json, Json], Amounts]  # of a pod's container


def part_of_requests(seed: int) -> Usage:
    """Has each container use between a tenth and nine tenths of its requests."""

    def usage(pod: Json, container: Json) -> Amounts:
        draw = random.Random(f"{seed}/{pod['metadata']['name']}/{container['name']}")
        requests = container["resources"]["requests"]
        return Amounts.of(lambda r: parse_amount(r, requests[r]) * draw.uniform(0.1, 0.9))

    return usage


class WithKubelets(Simulated):
    """A simulated API server that also proxies to kubelets, and allows whatever is asked."""

    def run(self, objects: Iterable[Json], usage: Usage) -> None:
        """Starts the kubelets of the nodes among `objects`, with the pods among them."""
        self._usage, self._text = usage, cache(self._encode)
        self._nodes: dict[str, list[Json]] = {}
        self._namespaces: dict[str, list[Json]] = defaultdict(list)
        self._deployments: dict[str, Json] = {}
        for each in objects:
            if each["kind"] == "Deployment":
                self._deployments[each["metadata"]["name"]] = each["spec"]
            elif each["kind"] == "Node":
                self._nodes[each["metadata"]["name"]] = []
            elif each["kind"] == "Pod":
                self._nodes[each["spec"]["nodeName"]].append(each)
                self._namespaces[each["metadata"]["namespace"]].append(each)
        self._full = set(list(self._nodes)[::_FULL_DISKS])
        # Encoding beforehand keeps this server's work out of the wall times.
        for node in self._nodes:
            self._text("summary", node)
        for namespace in (None, *self._namespaces):
            self._text("pods", namespace)
        self._text("nodes", None)

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if found := _SUMMARY.fullmatch(request.path):
            text = self._text("summary", found[1])
        elif found := _METRICS.fullmatch(request.path):
            text = self._text(found[2], found[1])
        elif found := re.search(r"spec\.nodeName=([^,]+)", request.query.get("fieldSelector", "")):
            text = msgspec.json.encode({"metadata": {}, "items": self._nodes[found[1]]})
        elif found := _SCALE.fullmatch(request.path):
            return web.json_response(_scale(self._deployments[found[1]]))
        elif request.path.endswith(("/selfsubjectaccessreviews", "/eviction")):
            return web.json_response({"status": {"allowed": True}}, status=201)
        elif "dryRun" in request.query:
            return web.json_response(await request.json())
        else:
            return await super().answer(request)
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        return web.json_response(body=text.replace(_NOW.encode(), now.encode()))

    def _encode(self, what: str, name: str | None) -> bytes:
        if what == "summary":
            return msgspec.json.encode(self._summary(name))
        if what == "nodes":
            items = [
                {"metadata": {"name": node}, "usage": _quantities(self._total(node))}
                for node in self._nodes
            ]
        else:
            namespaces = [name] if name else list(self._namespaces)
            items = [self._metrics(pod) for each in namespaces for pod in self._namespaces[each]]
        fresh = {"timestamp": _NOW, "window": "15s"}
        return msgspec.json.encode({"items": [each | fresh for each in items]})

    def _containers(self, pod: Json) -> dict[str, Amounts]:
        return {each["name"]: self._usage(pod, each) for each in pod["spec"]["containers"]}

    def _total(self, node: str) -> Amounts:
        used = [each for pod in self._nodes[node] for each in self._containers(pod).values()]
        return Amounts(*(sum(each[resource] for each in used) for resource in RESOURCES))

    def _metrics(self, pod: Json) -> Json:
        return {
            "metadata": {key: pod["metadata"][key] for key in ("namespace", "name", "labels")},
            "containers": [
                {"name": name, "usage": _quantities(used)}
                for name, used in self._containers(pod).items()
            ],
        }

    def _summary(self, node: str) -> Json:
        full = node in self._full
        free = 39 * GI if full else _DISK // 2
        disk = {"time": _NOW, "capacityBytes": _DISK, "availableBytes": free}
        disk |= {"usedBytes": _DISK - free, "inodes": 10**7, "inodesFree": 9 * 10**6}
        written = {"time": _NOW, "usedBytes": 3 * GI if full else 50 * MI, "inodesUsed": 100}
        pods = [
            {
                "podRef": {key: pod["metadata"][key] for key in ("namespace", "name", "uid")},
                "containers": [
                    {"name": name, **_stats(used), "rootfs": written}
                    for name, used in self._containers(pod).items()
                ],
                "ephemeral-storage": written,
            }
            for pod in self._nodes[node]
        ]
        own = {"nodeName": node, "fs": disk, "runtime": {"imageFs": disk}}
        return {"node": own | _stats(self._total(node)), "pods": pods}


def _scale(spec: Json) -> Json:
    selector = ",".join(map("=".join, spec["selector"]["matchLabels"].items()))
    replicas = {"replicas": spec["replicas"]}
    return {"spec": replicas, "status": replicas | {"selector": selector}}


def _quantities(used: Amounts) -> Json:
    return {"cpu": f"{used.cpu * 1e9:.0f}n", "memory": f"{used.memory / 1024:.0f}Ki"}


def _stats(used: Amounts) -> Json:
    return {
        "startTime": TIME,
        "cpu": {"time": _NOW, "usageNanoCores": round(used.cpu * 1e9)},
        "memory": {"time": _NOW, "workingSetBytes": round(used.memory)},
    }
