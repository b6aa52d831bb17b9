"""Generates the API writes that create a seeded cluster of any size, and its churn."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from . import manifests
from .manifests import Json

WORKLOADS_PER_NODE, PODS_PER_NODE = 3, 30
_DAEMON_SETS = 2
_KEPT_REVISIONS = 4
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class Write(NamedTuple):
    verb: Literal["create", "replace", "status", "delete"]
    item: Json


@dataclass
class _Workload:
    kind: str
    namespace: str
    name: str
    sizes: list[tuple[str, int, int]]  # each container's name, millicores and MiB
    replicas: int = 1
    revision: int = _KEPT_REVISIONS
    pods: list[Json] = field(default_factory=list)  # without their status


class Cluster:
    def __init__(self, nodes: int, seed: int = 1) -> None:
        self._random = draw = random.Random(seed)
        self._serial = itertools.count()
        self._nodes = [f"ip-10-0-{n // 250}-{n % 250}.west.example.com" for n in range(nodes)]
        self._namespaces = [f"team-{number}" for number in range(max(1, nodes // 10))]
        count = WORKLOADS_PER_NODE * nodes
        weights = [1 / (rank + 3) for rank in range(len(self._namespaces))]
        self._workloads = []
        for number, namespace in enumerate(draw.choices(self._namespaces, weights, k=count)):
            kind = "StatefulSet" if number % 8 == 7 else "Deployment"
            sizes = [("app", draw.randrange(100, 2000, 50), draw.randrange(256, 4096, 64))]
            sizes += [("proxy", 100, 128)] * (number % 3 == 0)
            self._workloads.append(_Workload(kind, namespace, f"service-{number}", sizes))
        for each in self._workloads[:_DAEMON_SETS]:
            each.kind, each.replicas = "DaemonSet", nodes
        self._scaled = self._workloads[_DAEMON_SETS:]
        spare = PODS_PER_NODE * nodes - sum(each.replicas for each in self._workloads)
        weights = [draw.lognormvariate(0, 1) for _ in self._scaled]
        for each in draw.choices(self._scaled, weights, k=spare):
            each.replicas += 1

    def at_rest(self) -> Iterator[Write]:
        for name in ("kube-system", *self._namespaces):
            own = manifests.metadata("Namespace", "", name)
            yield Write("create", {"apiVersion": "v1", "kind": "Namespace", "metadata": own})
        for number, name in enumerate(self._nodes):
            yield Write("create", manifests.node(name, number))
        for each in sorted(self._workloads, key=lambda each: each.kind):
            yield Write("create", self._controller(each))
        for each in self._workloads:
            if each.kind == "Deployment":
                for revision in range(1, each.revision + 1):
                    yield Write("create", self._replica_set(each, revision))
        for each in self._workloads:
            each.pods = self._pods(each, range(each.replicas))
            yield from (Write("create", manifests.running(pod)) for pod in each.pods)

    def churn(self) -> tuple[int, list[Write]]:
        """Replaces one pod, or now and then rolls a Deployment out. Gives the count of new pods."""
        each, writes = self._random.choice(self._scaled), []
        places = [self._random.randrange(each.replicas)]
        if each.kind == "Deployment" and self._random.random() < 0.05:
            each.revision += 1
            places = list(range(each.replicas))
            if self._random.random() < 0.05:  # this calls for a new Recommendation
                name, millicores, mebibytes = each.sizes[0]
                each.sizes[0] = name, millicores + 50, mebibytes
            writes += [
                Write("replace", self._controller(each)),
                Write("create", self._replica_set(each, each.revision)),
                Write("delete", self._replica_set(each, each.revision - _KEPT_REVISIONS)),
            ]
        for place, pod in zip(places, self._pods(each, places), strict=True):
            writes += [Write("delete", each.pods[place]), Write("create", pod)]
            writes.append(Write("status", manifests.running(pod)))
            each.pods[place] = pod
        return len(places), writes

    def _suffix(self) -> str:
        number, base = next(self._serial), len(_LETTERS)
        return "".join(_LETTERS[number // base**place % base] for place in range(5))

    def _template(self, each: _Workload, revision: int, labels: Json) -> Json:
        labels = labels | {
            "app.kubernetes.io/name": each.name,
            "app.kubernetes.io/instance": f"{each.namespace}-{each.name}",
            "app.kubernetes.io/version": f"1.{revision}.0",
            "app.kubernetes.io/managed-by": "Helm",
            "team": each.namespace,
        }
        containers = [
            manifests.container(name, f"{each.name}/{name}:1.{revision}.0", *size, variables=12)
            for name, *size in each.sizes
        ]
        return manifests.template(each.name, labels, containers)

    def _controller(self, each: _Workload) -> Json:
        pods = self._template(each, each.revision, {})
        return manifests.controller(each.kind, each.namespace, each.name, pods, each.replicas)

    def _replica_set(self, each: _Workload, revision: int) -> Json:
        mark = "".join(random.Random(f"{each.name}/{revision}").choices(_LETTERS[-10:], k=10))
        pods = self._template(each, revision, {"pod-template-hash": mark})
        replicas = each.replicas * (revision == each.revision)
        name = f"{each.name}-{mark}"
        item = manifests.controller("ReplicaSet", each.namespace, name, pods, replicas)
        owner = manifests.metadata(each.kind, each.namespace, each.name)
        references = manifests.reference({"kind": each.kind, "metadata": owner})
        item["metadata"]["ownerReferences"] = references
        return item

    def _pods(self, each: _Workload, places: range | list[int]) -> list[Json]:
        rolls = each.kind == "Deployment"
        owner = self._replica_set(each, each.revision) if rolls else self._controller(each)
        fields, pods = manifests.pod_fields(owner["spec"]["template"]), []
        for place in places:
            name = f"{owner['metadata']['name']}-{self._suffix()}"
            labels = {}
            if each.kind == "StatefulSet":
                name = f"{each.name}-{place}"
                labels = {"statefulset.kubernetes.io/pod-name": name}
                labels |= {"apps.kubernetes.io/pod-index": str(place)}
            on_each = each.kind == "DaemonSet"
            node = self._nodes[place] if on_each else self._random.choice(self._nodes)
            pods.append(manifests.pod(owner, name, node, fields, labels))
        return pods
