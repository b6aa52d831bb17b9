"""Tells whether any node could take one more pod now, which is checked before an eviction."""

from collections import defaultdict
from functools import cache
from itertools import compress

from trimtab.base.resources import RESOURCES
from trimtab.k8s.pods import all_requests, reserved_by
from trimtab.k8s.scheduling.node_filter import NodeIndex
from trimtab.k8s.scheduling.nodes import capacity_of
from trimtab.k8s.snapshot import Node, Snapshot
from trimtab.k8s.workloads import PodSpec


class FreeCapacity:
    """Compares each node's allocatable resources with the requests of its pods."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._nodes = [node for node in snapshot.nodes if node.schedulable]
        self._index = NodeIndex(self._nodes)
        self._requested = defaultdict[tuple[str, str], float](float)
        needs = cache(_needs)
        for workload in (each for namespace in snapshot.namespaces for each in namespace.workloads):
            for pod in (each for each in workload.pods if each.active):
                held = reserved_by(pod) if pod.held else {}
                for resource, amount in (needs(pod.spec) | held).items():
                    self._requested[pod.node, resource] += amount

    def fit(self, spec: PodSpec) -> bool:
        """Whether some node passes the node filter and has room for one more pod of this spec."""
        needs, suitable = _needs(spec), self._index.suitable(spec, now=True)
        return any(self._has_capacity(node, needs) for node in compress(self._nodes, suitable))

    def _has_capacity(self, node: Node, needs: dict[str, float]) -> bool:
        return all(
            self._requested[node.name, resource] + amount <= (capacity_of(node, resource) or 0)
            for resource, amount in needs.items()
        )


def _needs(spec: PodSpec) -> dict[str, float]:
    return {"pods": 1, **dict.fromkeys(RESOURCES, 0), **all_requests(spec)}
