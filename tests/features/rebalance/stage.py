"""Runs a real API server behind a proxy that plays metrics-server, controllers and scheduler.

That lets a test choose each reading, and where a replacement lands.
"""

import itertools
import json
import time

import httpx

from trimtab.base.times import format_time

SPACE = "shop"
PODS = f"/api/v1/namespaces/{SPACE}/pods"
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


class Stage:
    """Creates the objects of one test. Nodes have 10 cores, so a core is 10%."""

    def __init__(self, api, proxy):
        self.api, self.proxy, self.numbers = api, proxy, itertools.count()
        self.cores, self.extra, self.unread = {}, {}, set()  # by pod; by node; nodes and pods
        self.lands, self.becomes_ready = "b", True
        self.read_at = None
        self.evicted = []
        proxy.answer = self.answer

    def create(self, version, kind, name, metadata=(), **fields):
        metadata = {"name": name, "namespace": SPACE, **dict(metadata)}
        return self.api.create(
            {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
        )

    def nodes(self, *names):
        size = {"cpu": "10", "memory": "10Gi", "pods": "110"}
        for name in names:
            labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": name}
            self.create(
                "v1", "Node", name, {"labels": labels}, status={"allocatable": size} | READY
            )
            self.api.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})
            self.extra[name] = 0

    def workload(self, name, node, *cores, request="1", ready=None, annotations=None, **spec):
        """A Deployment, with a pod on `node` for each figure of `cores`."""
        labels = {"app": name}
        requests = {"cpu": request, "memory": f"{request}Gi"}
        container = {"name": "app", "image": "app", "resources": {"requests": requests}}
        spec = {"containers": [container], "terminationGracePeriodSeconds": 0, **spec}
        made = {"replicas": len(cores), "selector": {"matchLabels": labels}}
        made["template"] = {"metadata": {"labels": labels}, "spec": spec}
        top = self.create("apps/v1", "Deployment", name, {"annotations": annotations}, spec=made)
        owner = self.create("apps/v1", "ReplicaSet", name, owned_by(top), spec=made)
        for number, used in enumerate(cores):
            metadata = {"labels": labels, **owned_by(owner)}
            self.pod(name, metadata, spec, node, used, ready is None or number < ready)

    def pod(self, stem, metadata, spec, node, cores, ready=True):
        name = f"{stem}-{next(self.numbers)}"
        status = {"phase": "Running", **(READY if ready else {})}
        self.create("v1", "Pod", name, metadata, spec=spec | {"nodeName": node}, status=status)
        self.cores[name] = cores

    def answer(self, request):
        path = request.path.partition("?")[0]
        if path.startswith("/apis/metrics.k8s.io"):
            return httpx.Response(200, json={"items": self.readings(path.endswith("nodes"))})
        if not (request.writes and path.endswith("/eviction")):
            return request.forward()
        pod = self.api.send("GET", path.removesuffix("/eviction"))
        reply, metadata = request.forward(), pod["metadata"]
        if reply.is_success:
            self.evicted.append((metadata["uid"], json.loads(request.body)["deleteOptions"]))
            kept = {key: metadata[key] for key in ("labels", "ownerReferences")}
            used = self.cores[metadata["name"]]
            self.pod(kept["labels"]["app"], kept, pod["spec"], self.lands, used, self.becomes_ready)
        return reply

    def readings(self, of_nodes):
        pods = {
            p["metadata"]["name"]: p["spec"].get("nodeName")
            for p in self.api.send("GET", PODS)["items"]
        }
        stamp = format_time(int((self.read_at or time.time() + self.proxy.ahead + 1) * 1000))

        def item(name, cores):
            usage = {"usage": {"cpu": f"{cores * 1000:.0f}m", "memory": "1Mi"}}
            parts = [] if name in self.unread else [{"name": "app", **usage}]
            metadata = {"name": name, "namespace": SPACE}
            return {"metadata": metadata, "timestamp": stamp, "containers": parts, **usage}

        if not of_nodes:
            return [item(name, self.cores[name]) for name in pods]
        return [
            item(node, extra + sum(self.cores[name] for name in pods if pods[name] == node))
            for node, extra in self.extra.items()
            if node not in self.unread
        ]


def owned_by(owner):
    reference = {key: owner["metadata"][key] for key in ("name", "uid")}
    reference |= {"apiVersion": "apps/v1", "kind": owner["kind"], "controller": True}
    return {"ownerReferences": [reference]}
