"""A cluster's nodes and pods as the packer takes them, before and after the recommendations."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain
from operator import le
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from trimtab.base.resources import GI, Amounts
from trimtab.base.series import Floats
from trimtab.features.recommend.logic.bounds.node_capacity import can_move, is_daemon_set
from trimtab.features.recommend.logic.replicas import container_names
from trimtab.features.recommend.logic.savings.packing import Batch, NodeSpace
from trimtab.k8s.pods import pod_requests
from trimtab.k8s.scheduling.conflicts import Conflicts, ReplicaSpec, conflicts_of
from trimtab.k8s.scheduling.node_filter import Indices, Mask, NodeIndex
from trimtab.k8s.scheduling.nodes import (
    is_control_plane,
    is_for_fargate,
    is_serverless,
    takes_workloads,
)
from trimtab.k8s.snapshot import Node, Snapshot
from trimtab.k8s.workloads import Owner, Pod, Workload

# By namespace and workload: a pod's new requests, with None for those that stay.
Changes = Mapping[tuple[str, Owner], Amounts]
Need = tuple[float, ...]

BEFORE, AFTER = SIDES = (0, 1)
_PENDING = -1
_UNLIMITED_PODS = 10_000


class _PodGroup(NamedTuple):
    """Identical pods of one workload."""

    pod: ReplicaSpec
    daemon: bool  # they come and go with their nodes
    movable: bool
    sized_as: Owner | None  # None where the advice for its workload does not count for it
    nodes: list[int]


class Layout(Struct, frozen=True):
    """Where the pods are. Shards store it: a change to its types needs a new TALLY_VERSION."""

    nodes: tuple[Node, ...] = ()
    flocks: tuple[_PodGroup, ...] = ()  # shards store this name
    unknown: str = ""  # why there is none


class Occupancy:
    def __init__(self, layout: Layout, changes: Changes) -> None:
        self.nodes, groups = layout.nodes, layout.flocks
        self._changes = changes
        self._others = sorted({n for f in groups for n, _ in f.pod.spec.other_requests})
        self.allocatable = np.array([self._capacity(node) for node in self.nodes], float).T
        self._kept = np.array([node.kept or is_control_plane(node) for node in self.nodes])
        self._marked: dict[Hashable, list[int]] = defaultdict(list)
        self._batches: tuple[dict[Hashable, Batch], ...] = ({}, {})
        self._fresh = np.stack([self.allocatable] * len(SIDES))
        self._held = np.zeros_like(self._fresh)
        self._occupied: set[int] = set()
        self.grows = self.shrinks = False  # whether any pod does, in any resource
        self.unmodelled = 0  # pods that count as staying, since it is not known that they can move
        self._settle(groups)

    def space(self, side: int) -> NodeSpace:
        fresh = self._fresh[side]
        return NodeSpace(fresh, np.maximum(fresh - self._held[side], 0), self._kept, self._marked)

    def batches(self, side: int) -> list[Batch]:
        return list(self._batches[side].values())

    def outgrown(self) -> Indices:
        """The nodes that can no longer hold the pods that stay on them."""
        before, after = ((self._held[side] > self._fresh[side]).any(axis=0) for side in SIDES)
        return np.flatnonzero(after & ~before)

    def in_use(self) -> Mask | None:
        """The nodes that hold the pods now. None if some pod still waits for one."""
        if _PENDING in self._occupied:
            return None
        mask = self._kept.copy()
        mask[list(self._occupied)] = True
        return mask

    def _settle(self, groups: Sequence[_PodGroup]) -> None:
        marks = conflicts_of([group.pod for group in groups])
        needs = [self._needs(group) for group in groups]
        if groups:
            change = np.diff(np.array(needs, float), axis=1)
            self.grows, self.shrinks = bool((change > 0).any()), bool((change < 0).any())
        for group, need, mark in zip(groups, needs, marks, strict=True):
            if group.daemon:
                self._stay(self._fresh, -np.array(need, float), mark, group.nodes)
        np.maximum(self._fresh, 0, out=self._fresh)
        index, empty = NodeIndex(self.nodes), _EmptyNodes(self._fresh)
        for group, need, mark in zip(groups, needs, marks, strict=True):
            if group.daemon:
                continue
            staying, moving = group.nodes, list[int]()
            if not group.movable or group.pod.spec.has_other_rules:
                self.unmodelled += len(staying)
            elif empty.hold(suitable := index.suitable(group.pod.spec), need):
                staying, moving = self._split(group.nodes, suitable, mark)
            if staying:
                self._kept[self._stay(self._held, np.array(need, float), mark, staying)] = True
            if moving:
                self._occupied.update(moving)
                for batches, each in zip(self._batches, need, strict=True):
                    key = (each, id(suitable), mark)
                    earlier = batches[key].pods if key in batches else 0
                    batches[key] = Batch(each, earlier + len(moving), suitable, mark)

    def _split(
        self, nodes: list[int], suitable: Mask, marks: Conflicts
    ) -> tuple[list[int], list[int]]:
        """Splits pods into staying and moving. One that breaks its own rules now must stay."""
        barred = {node for mark in marks.avoids for node in self._marked.get(mark, ())}
        staying, moving = [], []
        for node in nodes:
            if node == _PENDING or (suitable[node] and node not in barred):
                moving.append(node)
            else:
                staying.append(node)
        return staying, moving

    def _stay(self, ledger: Floats, need: Floats, marks: Conflicts, nodes: list[int]) -> list[int]:
        bound = [node for node in nodes if node != _PENDING]
        distinct, counts = np.unique(np.array(bound, np.intp), return_counts=True)
        ledger[..., distinct] += need[..., None] * counts
        for mark in marks.holds:
            self._marked[mark] += bound
        return bound

    def _capacity(self, node: Node) -> Need:
        others = node.other_allocatable
        pods = others.get("pods", _UNLIMITED_PODS)
        return (*_whole(node.allocatable), pods, *(others.get(name, 0) for name in self._others))

    def _needs(self, group: _PodGroup) -> list[Need]:
        others = dict(group.pod.spec.other_requests)
        rest = (1, *[others.get(name, 0) for name in self._others])
        before = pod_requests(group.pod.spec)
        change = group.sized_as and self._changes.get((group.pod.namespace, group.sized_as))
        after = change.otherwise(before) if change else before
        return [_whole(before) + rest, _whole(after) + rest]


class _EmptyNodes:
    """Whether a pod fits any suitable node that holds only its daemons, on both sides."""

    def __init__(self, fresh: Floats) -> None:
        self._fresh = fresh
        self._first: dict[int, list[list[float]]] = {}

    def hold(self, suitable: Mask, needs: Sequence[Need]) -> bool:
        if id(suitable) not in self._first:
            rooms = self._fresh[..., suitable.argmax()]
            self._first[id(suitable)] = rooms.tolist() if suitable.any() else []
        first = self._first[id(suitable)]  # the largest, which settles it for nearly every pod
        if first and all(map(le, chain(*needs), chain(*first))):
            return True
        fits = (self._fresh >= np.array(needs, float)[..., None]).all(axis=1) & suitable
        return bool(fits.any(axis=1).all())


def _whole(amounts: Amounts) -> tuple[float, float]:
    return round((amounts.cpu or 0) * 1000), round(amounts.memory or 0)


def _keep_first(node: Node) -> tuple[object, ...]:
    """Sorts ordinary and large nodes first, so that the cheapest ones count as freed."""
    size = (node.allocatable.cpu or 0) + (node.allocatable.memory or 0) / (8 * GI)
    devices = any("/" in name and amount for name, amount in node.other_allocatable.items())
    return bool(node.taints), devices, -size, node.name


def lay_out(snapshot: Snapshot) -> Layout:
    billed = (node for node in snapshot.nodes if not is_serverless(node))
    nodes = sorted(filter(takes_workloads, billed), key=_keep_first)
    stored = (structs.replace(node, uid="", created=0) for node in nodes)  # keeps shards small
    return Layout(tuple(stored), tuple(_groups(snapshot, nodes)))


def _groups(snapshot: Snapshot, nodes: Sequence[Node]) -> Iterator[_PodGroup]:
    numbers = {"": _PENDING} | {node.name: number for number, node in enumerate(nodes)}
    for namespace in snapshot.namespaces:
        for workload in namespace.workloads:
            groups: dict[Hashable, _PodGroup] = {}
            for pod in workload.pods:
                if pod.active and pod.node in numbers and not is_for_fargate(pod):
                    # Replicas share these objects, and identity is far quicker than equality.
                    key = (id(pod.spec), id(pod.metadata), not pod.owner)
                    if key not in groups:
                        groups[key] = _group(workload, pod)
                    groups[key].nodes.append(numbers[pod.node])
            yield from groups.values()


def _group(workload: Workload, pod: Pod) -> _PodGroup:
    # No node is freed or added for good by a Job that happens to be running.
    sized = not workload.batch and container_names(pod.spec) == container_names(workload.spec)
    daemon = pod.static or is_daemon_set(workload)
    info = ReplicaSpec(workload.namespace, pod.metadata.labels, pod.spec)
    return _PodGroup(info, daemon, can_move(workload, pod), workload.key if sized else None, [])
