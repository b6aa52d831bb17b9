"""Works out how far pods can grow on nodes that they cannot leave, as with a DaemonSet."""

import copy
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.resources import RESOURCES, Amounts, round_down
from trimtab.base.series import Floats
from trimtab.k8s.pods import reserved_requests
from trimtab.k8s.scheduling.node_filter import Indices, Mask, NodeIndex
from trimtab.k8s.scheduling.nodes import is_made_to_fit, is_serverless, takes_workloads
from trimtab.k8s.snapshot import Snapshot
from trimtab.k8s.workloads import HOSTNAME, Pod, PodSpec, Workload

_BISECTIONS = 16
_NOISE = 1e-6


class _NodePod(NamedTuple):
    """A pod that runs on a node, and might be preempted."""

    need: tuple[float, ...]  # of each resource
    spec: PodSpec
    movable: bool  # if it were preempted, its replacement could run on any suitable node


class _WorkloadNodes(NamedTuple):
    """The nodes of one workload's pods."""

    nodes: Indices
    pods: Floats  # how many are on each
    requested: Floats  # what they request now, by resource and node
    priority: int


def is_daemon_set(workload: Workload) -> bool:
    return workload.kind.partition(".")[0] == "DaemonSet"


def is_tied_to_nodes(workload: Workload) -> bool:
    """Whether a workload's pods must stay on their nodes, so that a new node would not help."""
    by_name = workload.spec.names_its_node or all(
        any(each.key == HOSTNAME and each.operator == "In" for each in term)
        for term in workload.spec.node_terms
    )
    return by_name or is_daemon_set(workload) or any(pod.static for pod in workload.pods[:1])


def can_move(workload: Workload, pod: Pod) -> bool:
    """Whether an evicted pod would be recreated elsewhere, under rules that trimtab models."""
    bare = workload.kind == "Pod" and not pod.owner
    pinned = pod.spec.names_its_node or workload.spec.names_its_node
    return not (bare or pinned or pod.metadata.blocks_drain or pod.spec.has_other_rules)


class NodeCapacity:
    """Tracks the free capacity of each node. Arrays are by resource, then node."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.nodes = [
            node
            for node in snapshot.nodes
            if node.allocatable.cpu and node.allocatable.memory and not is_serverless(node)
        ]
        self._numbers = {node.name: number for number, node in enumerate(self.nodes)}
        self.index = NodeIndex(self.nodes)
        self._schedulable = np.array([takes_workloads(node) for node in self.nodes], bool)
        self._replaceable = np.array([is_made_to_fit(node) for node in self.nodes], bool)
        self._pods: list[list[_NodePod]] = [[] for _ in self.nodes]
        daemons: list[list[_NodePod]] = [[] for _ in self.nodes]
        for workload in (each for namespace in snapshot.namespaces for each in namespace.workloads):
            daemon, known = is_daemon_set(workload), dict[tuple[int, Amounts | None], _NodePod]()
            for pod in workload.pods:
                if pod.active and (number := self._numbers.get(pod.node)) is not None:
                    if (key := (id(pod.spec), pod.held)) not in known:  # replicas share their spec
                        known[key] = _node_pod(workload, pod)
                    self._pods[number].append(known[key])
                    if daemon:
                        daemons[number].append(known[key])
        self._free = self._free_beside(self._pods)
        self._free_beside_daemons = self._free_beside(daemons)
        self._granted = np.zeros_like(self._free)

    def _free_beside(self, pods: Sequence[Sequence[_NodePod]]) -> Floats:
        remaining = [
            [
                (node.allocatable[resource] or 0) - sum(each.need[row] for each in there)
                for node, there in zip(self.nodes, pods, strict=True)
            ]
            for row, resource in enumerate(RESOURCES)
        ]
        return np.array(remaining, float).round(6)

    def free_beside_daemons(self) -> list[Amounts]:
        """Returns each node's allocatable, less DaemonSet requests and the raises granted."""
        return [Amounts(*each) for each in (self._free_beside_daemons - self._granted).T.tolist()]

    def with_raise(self, workload: Workload, size: Amounts) -> "NodeCapacity":
        """Returns a copy in which each of the workload's pods requests `size`."""
        after = copy.copy(self)
        if own := self._nodes_of(workload):
            after._granted = self._granted + self._growth(own, np.array(_need(size)))
        return after

    def largest(self, workload: Workload, wanted: Amounts) -> Amounts | None:
        """Returns the most that a workload's pods can each request and leave no pod unschedulable.

        Capacity that needs a preemption is counted only up to `wanted`, and for memory first.
        It returns None if none of the workload's pods has a node.
        """
        if not (own := self._nodes_of(workload)):
            return None
        free = np.maximum(self._free - self._granted, 0)[:, own.nodes]
        most = ((free + own.requested) / own.pods).min(axis=1)
        goal = np.array(_need(wanted))
        for row in reversed(range(len(RESOURCES))):
            size, refused = np.minimum(most, goal), goal[row]
            size[row] = refused
            for _ in range(_BISECTIONS):
                if size[row] <= most[row]:
                    break
                if self._all_find_a_node(own, size):
                    most[row] = size[row]
                else:
                    refused = size[row]
                size[row] = round_down(RESOURCES[row], (most[row] + refused) / 2)
        return Amounts(*most.tolist())

    def _nodes_of(self, workload: Workload) -> _WorkloadNodes | None:
        active = [pod for pod in workload.pods if pod.active]
        pods, requested = np.zeros(len(self.nodes)), np.zeros_like(self._free)
        for pod in active:
            if (number := self._numbers.get(pod.node)) is not None:
                pods[number] += 1
                requested[:, number] += _need(reserved_requests(pod))
        if self.nodes and is_daemon_set(workload) and not all(pod.node for pod in active):
            # A pending pod waits for one of the suitable nodes that have none.
            pods = np.maximum(pods, self.index.suitable(workload.spec))
        if not len(nodes := np.flatnonzero(pods)):
            return None
        return _WorkloadNodes(
            nodes, pods[nodes], requested[:, nodes], min(p.spec.priority for p in active)
        )

    def _growth(self, own: _WorkloadNodes, size: Floats) -> Floats:
        growth = np.zeros_like(self._free)
        growth[:, own.nodes] = np.maximum(size[:, None] * own.pods - own.requested, 0)
        return growth

    def _all_find_a_node(self, own: _WorkloadNodes, size: Floats) -> bool:
        """Whether a workload's pods fit at `size`, and the pods they preempt fit elsewhere."""
        free = np.maximum(self._free, 0) - self._granted - self._growth(own, size)
        preempted = []
        for node in np.flatnonzero((free < -_NOISE).any(axis=0)).tolist():
            remaining = free[:, node].tolist()
            for each in self._preemptible(node, own.priority, remaining.index(min(remaining))):
                preempted.append(each)
                remaining = list(map(operator.add, remaining, each.need))
                if min(remaining) >= -_NOISE:
                    break
            else:
                return False
            free[:, node] = remaining
        alike = defaultdict(list)
        for each in sorted(preempted, key=lambda each: each.need[::-1], reverse=True):
            alike[each.need, each.spec.node_terms, each.spec.tolerations].append(each)
        return all(self._place(pods[0], len(pods), free) for pods in alike.values())

    def _preemptible(self, node: int, priority: int, scarce: int) -> list[_NodePod]:
        """Returns a node's preemptible pods, by lowest priority and then most of `scarce`."""
        return sorted(
            (
                each
                for each in self._pods[node]
                if each.movable and each.spec.priority < priority and any(each.need)
            ),
            key=lambda each: (each.spec.priority, -each.need[scarce]),
        )

    def _place(self, pod: _NodePod, count: int, free: Floats) -> bool:
        """Subtracts `count` such pods from `free`. True means they fit or would get new nodes."""
        suitable: Mask = self.index.suitable(pod.spec) & self._schedulable
        if (suitable & self._replaceable).any():
            return True
        need = np.array(pod.need)[:, None]
        asked = np.flatnonzero(need)
        holds = ((free[asked] + _NOISE) // need[asked]).min(axis=0).clip(0) * suitable
        added = np.diff(np.minimum(holds.cumsum(), count), prepend=0)
        free -= need * added
        return bool(added.sum() == count)


def _node_pod(workload: Workload, pod: Pod) -> _NodePod:
    spec = pod.spec
    clashes = spec.host_ports or spec.anti_affinity or spec.other_requests
    movable = can_move(workload, pod) and not (clashes or is_tied_to_nodes(workload))
    return _NodePod(_need(reserved_requests(pod)), spec, movable)


def _need(requests: Amounts) -> tuple[float, ...]:
    return tuple(float(requests[resource] or 0) for resource in RESOURCES)
