"""Builds seeded clusters with uneven load, mixed nodes and rules, and misleading requests."""

import random
from typing import NamedTuple

from msgspec import structs

from trimtab.base.resources import GI, MI, RESOURCES, Amounts
from trimtab.features.rebalance.model import (
    EvictionCandidate,
    MeasuredCluster,
    MeasuredNode,
    PodTraits,
)
from trimtab.k8s.scheduling.interpod import ZONE
from trimtab.k8s.snapshot import Node, Taint
from trimtab.k8s.workloads import (
    HOSTNAME,
    Pod,
    PodSpec,
    PodTerm,
    Requirement,
    SharedMetadata,
    Spread,
    Toleration,
)

LOW, HIGH = 0.4, 0.7
# Of every 50 nodes, how many are not ordinary. See _Builder.fill for the roles.
KINDS = {
    "honest": {"fresh": 6, "planted": 4, "crowded": 4, "giant": 1},
    "noisy": {"fresh": 6, "planted": 4, "crowded": 4},
    "misleading": {"fresh": 6, "planted": 4, "hungry": 5, "hoarding": 10, "giant": 1},
    "trapped": {"crowded": 3, "hungry": 6, "hoarding": 14},
}
_USE_PER_REQUEST = {"hungry": 4.0, "hoarding": 0.15}  # use per request


class SeededCluster(NamedTuple):
    kind: str
    cluster: MeasuredCluster
    planted: frozenset[str]  # overloaded by one or two plain pods that fit on a fresh node


def seeded_cluster(
    seed: int, nodes: int = 50, pod_size: float = 1, kind: str = ""
) -> SeededCluster:
    """Builds the cluster of one seed. A node holds about 8 pods of size 1."""
    kind = kind or list(KINDS)[seed % len(KINDS)]
    builder = _Builder(random.Random(seed), nodes, pod_size, 0.6 if kind == "noisy" else 0.1)
    roles = [role for role, count in KINDS[kind].items() for _ in range(count * nodes // 50)]
    roles += ["ordinary"] * (nodes - len(roles))
    builder.random.shuffle(roles)
    nodes = [builder.fill(builder.node(number, role), role) for number, role in enumerate(roles)]
    planted = (
        measured.node.name for measured, role in zip(nodes, roles, strict=True) if role == "planted"
    )
    return SeededCluster(
        kind, MeasuredCluster(tuple(nodes), tuple(builder.pods)), frozenset(planted)
    )


def loads(cluster: MeasuredCluster) -> dict[str, list[float]]:
    """Gives each node's shares of CPU and memory."""
    return {
        measured.node.name: [
            measured.usage[each] / measured.node.allocatable[each] for each in RESOURCES
        ]
        for measured in cluster.nodes
    }


def changed(
    candidate: EvictionCandidate, usage: Amounts | None = None, **fields: str
) -> EvictionCandidate:
    """Gives a copy with another usage, or whose pod has another name or node."""
    pod = structs.replace(candidate.pod, **fields)
    return structs.replace(candidate, pod=pod, usage=usage or candidate.usage)


def _requesting(candidate: EvictionCandidate, requests: dict[str, float]) -> EvictionCandidate:
    return structs.replace(candidate, traits=structs.replace(candidate.traits, requests=requests))


def with_pods(cluster: MeasuredCluster, pods: list[EvictionCandidate]) -> MeasuredCluster:
    """Gives the cluster with these pods instead. A node uses what its pods use."""
    by_node = {measured.node.name: [] for measured in cluster.nodes}
    for each in pods:
        by_node[each.pod.node].append(each)
    nodes = (
        MeasuredNode(measured.node, _usage(by_node[measured.node.name]))
        for measured in cluster.nodes
    )
    return MeasuredCluster(tuple(nodes), tuple(pods), cluster.disruptions_allowed)


def _usage(pods: list[EvictionCandidate]) -> Amounts:
    return Amounts.of(lambda each: sum(pod.usage[each] for pod in pods))


class _Builder:
    def __init__(self, source: random.Random, nodes: int, pod_size: float, error: float) -> None:
        self.random, self.pods = source, []
        self._size, self._error, self._apps = pod_size, error, 0
        count = max(25, round(nodes / pod_size))
        self._templates = {
            role: [
                self._template(_USE_PER_REQUEST.get(role, 1), role == "planted")
                for _ in range(some)
            ]
            for role, some in (
                ("ordinary", count),
                *((role, max(20, count // 4)) for role in ("planted", *_USE_PER_REQUEST)),
            )
        }

    def node(self, number: int, role: str) -> Node:
        name, cores = f"node-{number:04}", self.random.choice((8, 8, 16))
        labels = {
            HOSTNAME: name,
            ZONE: f"zone-{number % 3}",
            "disk": "ssd" if number % 4 else "hdd",
        }
        taints = ()
        if role == "ordinary" and self.random.random() < 0.15:
            taints = (Taint("spot", "PreferNoSchedule"),)
        return Node(name, Amounts(cores, cores * 4 * GI), labels, taints, {"pods": 110})

    def fill(self, node: Node, role: str) -> MeasuredNode:
        """Fills a node for its role. A hungry one uses more than is requested, a hoarder less."""
        here: dict[str, EvictionCandidate] = {}
        span = self.random.uniform
        if role == "planted":
            self._add(node, here, "ordinary", requests=0.8, usage=span(0.55, 0.68))
            self._add(node, here, role, requests=0.95, usage=HIGH - 0.005)
            self._plant(node, here)
        elif role == "giant":
            giant = self._template(1, plain=True)
            usage = Amounts(node.allocatable.cpu * 0.75, 2 * GI)
            requests = {"cpu": usage.cpu, "memory": usage.memory}
            here["giant"] = changed(_requesting(giant, requests), usage, node=node.name)
        else:
            requests, usage = {
                "ordinary": (span(0.35, 0.65), 1),
                "fresh": (span(0, 0.1), 1),
                "crowded": (span(0.75, 0.95), 1),
                "hungry": (1, span(0.65, 0.95)),
                "hoarding": (span(0.55, 0.8), 1),
            }[role]
            self._add(node, here, role if role in _USE_PER_REQUEST else "ordinary", requests, usage)
        for each in here.values():
            self.pods.append(changed(each, name=f"{each.pod.labels['app']}-{len(self.pods)}"))
        return MeasuredNode(node, _usage(list(here.values())))

    def _plant(self, node: Node, here: dict[str, EvictionCandidate]) -> None:
        """Overloads the node with one or two pods, whose eviction would clear it again."""
        used = _usage(list(here.values())).cpu
        lacking = node.allocatable.cpu * (HIGH + self.random.uniform(0.02, 0.12)) - used
        count = self.random.choice((1, 2))
        free = node.allocatable.cpu - sum(each.traits.requests["cpu"] for each in here.values())
        for _ in range(count):
            each = self._template(1, plain=True)
            requests = {"cpu": round(min(lacking, free - 0.01) / count, 3), "memory": GI}
            usage = Amounts(round(lacking / count, 3), GI)
            here[each.pod.name] = changed(_requesting(each, requests), usage, node=node.name)

    def _add(
        self,
        node: Node,
        here: dict[str, EvictionCandidate],
        pool: str,
        requests: float,
        usage: float,
    ) -> None:
        """Adds pods of different workloads up to these shares, until eight have not fitted."""
        cpu, memory = node.allocatable.cpu, node.allocatable.memory
        headroom = [cpu * requests, memory * requests, cpu * usage, memory * usage]
        for each in here.values():
            headroom = [free - taken for free, taken in zip(headroom, _needs(each), strict=True)]
        misses = 0
        while misses < 8 and len(here) < 100:
            each = self.random.choice(self._templates[pool])
            scale = self.random.uniform(0.85, 1.15)
            used = Amounts(round(each.usage.cpu * scale, 3), each.usage.memory * scale // MI * MI)
            each = changed(each, used, node=node.name)
            after = [free - taken for free, taken in zip(headroom, _needs(each), strict=True)]
            if each.pod.name in here or min(after) < 0:
                misses += 1
            else:
                here[each.pod.name], headroom = each, after

    def _template(self, use_per_request: float, plain: bool) -> EvictionCandidate:
        draw, app = self.random, f"app{self._apps}"
        self._apps += 1
        cpu = draw.choice((0.25, 0.5, 0.5, 1, 1, 1.5)) * self._size / max(use_per_request, 1)
        memory = cpu * draw.choice((2, 3, 4)) * GI // MI * MI
        error = [use_per_request * draw.lognormvariate(0, self._error) for _ in RESOURCES]
        namespace = f"team-{self._apps % max(3, self._apps // 40)}"
        own = (Requirement("app", "In", (app,)),)
        spec = PodSpec(
            (), **self._rules(namespace, own, plain), priority=draw.choice((0, 0, 0, 1000))
        )
        requests = {"cpu": round(cpu, 3), "memory": memory}
        return EvictionCandidate(
            Pod(app, spec, metadata=SharedMetadata(namespace, {"app": app})),
            PodTraits(requests=requests, siblings=own, overlaps=draw.random() < 0.7),
            Amounts(cpu * error[0], memory * error[1]),
        )

    def _rules(self, namespace: str, own: tuple[Requirement, ...], plain: bool) -> dict:
        ssd = (Requirement("disk", "In", ("ssd",)),)
        special = [
            {"anti_affinity": (PodTerm(own, (namespace,), HOSTNAME),)},
            {"preferred_pods": ((-50, PodTerm(own, (namespace,), ZONE)),)},
            {"spreads": (Spread(own, ZONE),)},
            {"spreads": (Spread(own, ZONE, required=False),)},
            {"preferred_nodes": ((10, ssd),)},
            {"node_terms": (ssd,)},
            {"host_ports": (f"{1024 + self._apps}/TCP",)},
            {"tolerations": (Toleration("spot", "Exists"),)},
        ]
        return {} if plain or self.random.random() < 0.6 else self.random.choice(special)


def _needs(candidate: EvictionCandidate) -> tuple[float, ...]:
    requests, usage = candidate.traits.requests, candidate.usage
    return requests["cpu"], requests["memory"], usage.cpu, usage.memory
