"""Counts the nodes that a cluster's pods need, before and after the recommendations."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain
from operator import le
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field, structs

from trimtab.base.resources import GI, Amounts
from trimtab.base.series import Floats
from trimtab.features.recommend.logic.bounds.node_capacity import can_move, is_daemon_set
from trimtab.features.recommend.logic.replicas import container_names
from trimtab.features.recommend.logic.savings.packing import Batch, NodeSpace, pack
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
    """Identical pods of one workload. Shards store it by position."""

    pod: ReplicaSpec
    daemon: bool  # they come and go with their nodes
    movable: bool
    sized_as: Owner | None  # the workload whose recommendation applies to them, if any
    nodes: list[int]


class PodPlacement(Struct, frozen=True):
    """Records each pod's node. Shards store it, so raise DATA_VERSION if its types change."""

    nodes: tuple[Node, ...] = ()
    groups: tuple[_PodGroup, ...] = field(default=(), name="flocks")
    unknown: str = ""  # the reason, if the placement is not known


class Occupancy:
    """Packs a cluster's movable pods around the fixed ones, with current and with new requests."""

    def __init__(self, placement: PodPlacement, changes: Changes) -> None:
        self.nodes, groups = placement.nodes, placement.groups
        self._changes = changes
        self._extended = sorted({n for g in groups for n, _ in g.pod.spec.other_requests})
        self.allocatable = np.array([self._capacity(node) for node in self.nodes], float).T
        self._kept = np.array([node.kept or is_control_plane(node) for node in self.nodes])
        self._nodes_holding: dict[Hashable, list[int]] = defaultdict(list)
        self._batches: tuple[dict[Hashable, Batch], ...] = ({}, {})
        # By side, resource and node: what DaemonSets leave, and what pods that stay take of it.
        self._empty_free = np.stack([self.allocatable] * len(SIDES))
        self._pinned = np.zeros_like(self._empty_free)
        self._occupied: set[int] = set()
        self.grows = self.shrinks = False  # whether any pod does, in any resource
        self.unmodelled = 0  # pods that count as staying, since it is not known that they can move
        self._add_pods(groups)

    def packings(self) -> tuple[Indices, Indices]:
        """Returns the nodes needed before and after, using any known packing that needs fewer."""
        before = pack(self._space(BEFORE), self.batches(BEFORE))
        after = before
        if self.grows or self.shrinks:
            after = pack(self._space(AFTER), self.batches(AFTER))
        if not self.grows:
            after = min(before, after, key=len)
        elif not self.shrinks:
            before = min(after, before, key=len)
        in_use = self._in_use()
        if in_use is not None and len(after) <= len(before):
            # Nodes that only the packer needed are no saving.
            before = min(before, np.flatnonzero(in_use), key=len)
            after = min(after, before, key=len)
        return before, np.concatenate([after, self._outgrown()])

    def _space(self, side: int) -> NodeSpace:
        empty_free = self._empty_free[side]
        free = np.maximum(empty_free - self._pinned[side], 0)
        return NodeSpace(empty_free, free, self._kept, self._nodes_holding)

    def batches(self, side: int) -> list[Batch]:
        return list(self._batches[side].values())

    def _outgrown(self) -> Indices:
        """Returns the nodes whose unmovable pods fit now, but not with their new requests."""
        before, after = (each.any(axis=0) for each in self._pinned > self._empty_free)
        return np.flatnonzero(after & ~before)

    def _in_use(self) -> Mask | None:
        """Returns a mask of the nodes that are in use or kept, or None if a pod is pending."""
        if _PENDING in self._occupied:
            return None
        mask = self._kept.copy()
        mask[list(self._occupied)] = True
        return mask

    def _add_pods(self, groups: Sequence[_PodGroup]) -> None:
        conflicts = conflicts_of([group.pod for group in groups])
        needs = [self._needs(group) for group in groups]
        if groups:
            change = np.diff(np.array(needs, float), axis=1)
            self.grows, self.shrinks = bool((change > 0).any()), bool((change < 0).any())
        for group, need, conflict in zip(groups, needs, conflicts, strict=True):
            if group.daemon:
                self._pin(self._empty_free, -np.array(need, float), conflict, group.nodes)
        np.maximum(self._empty_free, 0, out=self._empty_free)
        index, empty_nodes = NodeIndex(self.nodes), _EmptyNodes(self._empty_free)
        for group, need, conflict in zip(groups, needs, conflicts, strict=True):
            if group.daemon:
                continue
            staying, moving = group.nodes, list[int]()
            if not group.movable or group.pod.spec.has_other_rules:
                self.unmodelled += len(staying)
            elif empty_nodes.fit(suitable := index.suitable(group.pod.spec), need):
                staying, moving = self._split(group.nodes, suitable, conflict)
            if staying:
                self._kept[self._pin(self._pinned, np.array(need, float), conflict, staying)] = True
            if moving:
                self._occupied.update(moving)
                for batches, each in zip(self._batches, need, strict=True):
                    key = (each, id(suitable), conflict)
                    earlier = batches[key].pods if key in batches else 0
                    batches[key] = Batch(each, earlier + len(moving), suitable, conflict)

    def _split(
        self, nodes: list[int], suitable: Mask, conflicts: Conflicts
    ) -> tuple[list[int], list[int]]:
        """Splits pods' nodes into (staying, moving). A pod that breaks its rules now stays."""
        barred = {node for token in conflicts.avoids for node in self._nodes_holding.get(token, ())}
        staying, moving = [], []
        for node in nodes:
            if node == _PENDING or (suitable[node] and node not in barred):
                moving.append(node)
            else:
                staying.append(node)
        return staying, moving

    def _pin(self, into: Floats, need: Floats, conflicts: Conflicts, nodes: list[int]) -> list[int]:
        """Adds unmovable pods' requests to their nodes' sums in `into`. Returns those nodes."""
        bound = [node for node in nodes if node != _PENDING]
        distinct, counts = np.unique(np.array(bound, np.intp), return_counts=True)
        into[..., distinct] += need[..., None] * counts
        for token in conflicts.holds:
            self._nodes_holding[token] += bound
        return bound

    def _capacity(self, node: Node) -> Need:
        others = node.other_allocatable
        pods = others.get("pods", _UNLIMITED_PODS)
        return (
            *_integers(node.allocatable),
            pods,
            *(others.get(name, 0) for name in self._extended),
        )

    def _needs(self, group: _PodGroup) -> list[Need]:
        others = dict(group.pod.spec.other_requests)
        rest = (1, *[others.get(name, 0) for name in self._extended])
        before = pod_requests(group.pod.spec)
        change = group.sized_as and self._changes.get((group.pod.namespace, group.sized_as))
        after = change.otherwise(before) if change else before
        return [_integers(before) + rest, _integers(after) + rest]


class _EmptyNodes:
    """Tells whether a pod fits a suitable node that holds only DaemonSets, before and after."""

    def __init__(self, empty_free: Floats) -> None:
        self._empty_free = empty_free
        self._first: dict[int, list[list[float]]] = {}

    def fit(self, suitable: Mask, needs: Sequence[Need]) -> bool:
        if id(suitable) not in self._first:
            free = self._empty_free[..., suitable.argmax()]
            self._first[id(suitable)] = free.tolist() if suitable.any() else []
        first = self._first[id(suitable)]  # the largest, which settles it for nearly every pod
        if first and all(map(le, chain(*needs), chain(*first))):
            return True
        fits = (self._empty_free >= np.array(needs, float)[..., None]).all(axis=1) & suitable
        return bool(fits.any(axis=1).all())


def _integers(amounts: Amounts) -> tuple[float, float]:
    return round((amounts.cpu or 0) * 1000), round(amounts.memory or 0)


def _keep_first(node: Node) -> tuple[object, ...]:
    """Returns a sort key that puts ordinary, large nodes first, so the others count as freed."""
    size = (node.allocatable.cpu or 0) + (node.allocatable.memory or 0) / (8 * GI)
    devices = any("/" in name and amount for name, amount in node.other_allocatable.items())
    return bool(node.taints), devices, -size, node.name


def read_placement(snapshot: Snapshot) -> PodPlacement:
    """Returns which node each pod is on or, in `unknown`, why nodes cannot be counted."""
    return (
        PodPlacement(unknown=reason)
        if (reason := _why_unknown(snapshot))
        else placement_of(snapshot)
    )


def _why_unknown(snapshot: Snapshot) -> str:
    if not snapshot.nodes:
        return "no nodes could be read"
    if not snapshot.has_every_pod:
        return "it takes the pods of every namespace, and only some were read"
    billed = [node for node in snapshot.nodes if not is_serverless(node)]
    if not billed:
        return "the cloud makes these nodes and bills for the pods, so the requests are the saving"
    if not any(map(takes_workloads, billed)):
        return "every node is cordoned, unready or kept for the control plane"
    return ""


def placement_of(snapshot: Snapshot) -> PodPlacement:
    billed = (node for node in snapshot.nodes if not is_serverless(node))
    nodes = sorted(filter(takes_workloads, billed), key=_keep_first)
    stored = (structs.replace(node, uid="", created=0) for node in nodes)  # keeps shards small
    return PodPlacement(tuple(stored), tuple(_groups(snapshot, nodes)))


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
