"""Upper bounds on a whole pod: its own pod-level resources, LimitRanges, quotas and nodes."""

import copy
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, SIDES, Amounts, Resource, Side, describe, round_down
from trimtab.features.recommend.logic.bounds.node_capacity import NodeRoom, is_tied_to_nodes
from trimtab.features.recommend.logic.replicas import live_specs, mean_requests
from trimtab.k8s.admission import quota_covers
from trimtab.k8s.pods import as_admitted, containers_total, pod_requests, pod_total
from trimtab.k8s.scheduling.node_filter import NodeIndex
from trimtab.k8s.scheduling.nodes import (
    LARGEST_FARGATE_POD,
    is_fargate,
    is_for_fargate,
    is_made_to_fit,
    selects_a_size,
)
from trimtab.k8s.snapshot import Namespace, Quota, Snapshot
from trimtab.k8s.workloads import Owner, Pod, PodSpec, Workload

_Entry = tuple[str, Side, Resource]  # one figure of the quota with this name


class Cap(NamedTuple):
    """The most that a pod's containers may have together."""

    code: str
    side: Side
    resource: Resource
    amount: float
    reason: str

    def holds(self, spec: PodSpec) -> bool:
        return (containers_total(spec, self.side, self.resource) or 0) <= round(self.amount, 6)


def _overhead(spec: PodSpec, resource: Resource) -> float:
    return spec.overhead[resource] or 0


def pod_caps(spec: PodSpec, namespace: Namespace) -> Iterator[Cap]:
    for resource in RESOURCES:
        room = spec.resources.requests.otherwise(spec.resources.limits)[resource]
        if room is not None:
            reason = f"the pod's own spec.resources allow {describe(resource, room)}"
            yield Cap("pod-resources", "requests", resource, room, reason)
        for limit_range in namespace.limit_ranges:
            most = limit_range.maximum[resource]
            if limit_range.scope == "Pod" and most is not None:
                reason = f"LimitRange {limit_range.name} allows a pod {describe(resource, most)}"
                for side in SIDES:
                    if spec.resources[side][resource] is None:
                        yield Cap("limit-range", side, resource, most, reason)


class QuotaLedger:
    """Books each increase against a namespace's quotas, and keeps room for HPAs to scale out.

    Reductions are not credited, because the patches may be applied in any order, or only some.
    """

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._quotas = namespace.quotas
        self._room = {
            (quota.name, side, resource): hard - _used(quota, side, resource, namespace)
            for quota in namespace.quotas
            for side in SIDES
            for resource in RESOURCES
            if (hard := quota.hard[side][resource]) is not None
        }
        self._set_aside = dict.fromkeys(self._room, 0.0)  # for the replicas that HPAs will add
        self._added: dict[Owner, int] = {}  # how many those are
        for workload in namespace.workloads:
            self.expect(workload, 0)

    def copy(self) -> "QuotaLedger":
        twin = copy.copy(self)
        twin._room, twin._set_aside = dict(self._room), dict(self._set_aside)
        return twin

    def expect(self, workload: Workload, seen: int) -> None:
        """Sets room aside for the replicas that its HPA needs. `seen` is its history's most."""
        if not (self._room and workload.autoscalers):
            return
        needed = max(
            max(each.replicas, min(max(seen, each.min_replicas), each.max_replicas))
            for each in workload.autoscalers
        )
        earlier = self._added.get(workload.key, 0)
        if (more := needed - _replicas(workload) - earlier) > 0:
            self._added[workload.key] = earlier + more
            spec = as_admitted(with_default_priority(workload), self._namespace.limit_ranges)
            for entry in self._entries(spec):
                self._set_aside[entry] += more * (pod_total(spec, *entry[1:]) or 0)

    def caps(self, workload: Workload, current: PodSpec, wanted: PodSpec) -> Iterator[Cap]:
        replicas = _replicas(workload)
        needed = replicas + self._added.get(workload.key, 0)
        # Pods that do not exist yet, and the one that a rollout starts first, need room as well.
        unborn = max(0, replicas - sum(pod.active for pod in workload.pods))
        extra = unborn + (workload.surges and unborn < replicas)
        for entry in self._entries(wanted):
            name, side, resource = entry
            if wanted.resources[side][resource] is None:
                now, then = (pod_total(spec, side, resource) or 0 for spec in (current, wanted))
                room = self._room[entry] - self._set_aside[entry] - extra * now
                most = now + max(0, room + self._resized(workload, entry, now)) / needed
                reason = (
                    f"ResourceQuota {name} has {describe(resource, max(0, self._room[entry]))} of "
                    f"{side}.{resource} left"
                )
                if workload.autoscalers:
                    reason += (
                        f", and is too small for the {needed} replicas that its HPA has needed, "
                        f"which would take {describe(resource, needed * then)}"
                    )
                elif self._set_aside[entry]:
                    kept = describe(resource, self._set_aside[entry])
                    reason += f", and HPAs need {kept} to add replicas"
                yield Cap("quota", side, resource, most - _overhead(wanted, resource), reason)

    def _resized(self, workload: Workload, entry: _Entry, template: float) -> float:
        """How much more of the quota its pods hold than they would at the template's size."""
        return sum(
            ((pod_total(spec, *entry[1:]) or 0) - template) * pods
            for spec, pods in live_specs(workload)
            if entry in self._entries(spec) and any(pod.active for pod in workload.pods)
        )

    def obstacle(self, workload: Workload, final: PodSpec) -> Note | None:
        """Why not even the first pod of the new size could be created."""
        freed = [] if workload.surges else [pod.spec for pod in workload.pods if pod.active]
        for entry in self._entries(final):
            name, side, resource = entry
            need = pod_total(final, side, resource) or 0
            room = self._room[entry] + min(
                (
                    (pod_total(spec, side, resource) or 0) * (entry in self._entries(spec))
                    for spec in freed
                ),
                default=0,
            )
            if need > max(0, round(room, 6)):
                return Note(
                    "quota-full",
                    f"A new pod needs {describe(resource, need)} of {side}.{resource} and "
                    f"ResourceQuota {name} has room for {describe(resource, max(0, room))}, so "
                    "there is no patch: make room in the quota first.",
                )
        return None

    def book(self, workload: Workload, current: PodSpec, final: PodSpec) -> None:
        for entry in self._entries(final):
            before, after = (pod_total(spec, *entry[1:]) or 0 for spec in (current, final))
            if after > before:
                resized = self._resized(workload, entry, before)
                self._room[entry] -= max(0, (after - before) * _replicas(workload) - resized)
                self._set_aside[entry] += (after - before) * self._added.get(workload.key, 0)

    def _entries(self, spec: PodSpec) -> list[_Entry]:
        covering = {quota.name for quota in self._quotas if quota_covers(quota, spec)}
        return [entry for entry in self._room if entry[0] in covering]


def _newest_pod(workload: Workload) -> Pod | None:
    return max(workload.pods, key=lambda pod: pod.created, default=None)


def with_default_priority(workload: Workload) -> PodSpec:
    """The template with the cluster's default priority class, which quotas can select by.

    Admission writes that class into each pod as it is created, so the newest pod has today's.
    """
    newest = _newest_pod(workload)
    if workload.spec.priority_class or not newest:
        return workload.spec
    return structs.replace(workload.spec, priority_class=newest.spec.priority_class)


def _replicas(workload: Workload) -> int:
    return max(1, workload.replicas or 0)


def _used(quota: Quota, side: Side, resource: Resource, namespace: Namespace) -> float:
    if (used := quota.used[side][resource]) is not None:
        return used
    return sum(
        pod_total(pod.spec, side, resource) or 0
        for workload in namespace.workloads
        for pod in workload.pods
        if pod.active and quota_covers(quota, pod.spec)
    )


class NodeSizes:
    """How large the nodes allow a workload's pods to be."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.allocatable = {node.name: node.allocatable for node in snapshot.nodes}
        self.has_every_pod = snapshot.has_every_pod
        self._room = NodeRoom(snapshot)
        self._fargate = {node.name for node in snapshot.nodes if is_fargate(node)}
        # A pod gets a Fargate node only through a profile, whatever it tolerates.
        self._made_to_fit = {
            node.name: node
            for node in snapshot.nodes
            if is_made_to_fit(node) and not is_fargate(node)
        }
        self._made_to_fit_index = NodeIndex(list(self._made_to_fit.values()))
        self._suitable: dict[object, list[Amounts]] = {}

    def with_raise(self, workload: Workload, size: Amounts) -> "NodeSizes":
        """A copy in which this workload, which is tied to its nodes, has grown to `size`."""
        after = copy.copy(self)
        after._room, after._suitable = self._room.with_raise(workload, size), {}
        return after

    def caps(
        self, workload: Workload, current: PodSpec, wanted: PodSpec, *, uneven: bool = False
    ) -> Iterator[Cap]:
        """`uneven` says that some of its pods use far more than the others."""
        room, reason = self._bound(workload, current, wanted, uneven)
        for resource in RESOURCES:
            amount = room[resource]
            if amount is not None and wanted.resources.requests[resource] is None:
                said = reason.format(describe(resource, max(0, round_down(resource, amount))))
                yield Cap(
                    "node-size", "requests", resource, amount - _overhead(wanted, resource), said
                )

    def _bound(
        self, workload: Workload, current: PodSpec, wanted: PodSpec, uneven: bool
    ) -> tuple[Amounts, str]:
        """The most that a pod can request, and the reason, with a place for the amount."""
        if uneven and not self.has_every_pod:
            sizes = (pod_requests(current), mean_requests(live_specs(workload)) or Amounts())
            return Amounts.of(lambda resource: max(each[resource] or 0 for each in sizes)), (
                "a raise for its busiest pod would land on every node, and it takes the pods of "
                "every namespace to tell whether those have room"
            )
        if is_tied_to_nodes(workload) and (
            room := self._room.largest(workload, pod_requests(wanted))
        ):
            return room, "above {} for each of its pods, some pod would be left with no node"
        if self._on_fargate(workload):
            return LARGEST_FARGATE_POD, "Fargate gives a pod at most {}"
        if not selects_a_size(current) and any(p.node in self._made_to_fit for p in workload.pods):
            return Amounts(), ""
        current = _with_resource_tolerations(current, workload)
        return (
            _best(self._largest_nodes(workload, current), current, wanted),
            "the largest node that suits it has {} beside its DaemonSets",
        )

    def _on_fargate(self, workload: Workload) -> bool:
        return any(pod.node in self._fargate or is_for_fargate(pod) for pod in workload.pods)

    def _largest_nodes(self, workload: Workload, spec: PodSpec) -> list[Amounts]:
        """The sizes that bound the pod. There are none if a node of any size can be had."""
        key = (spec.node_terms, spec.tolerations, spec.other_requests)
        if key not in self._suitable:
            if not selects_a_size(spec) and self._made_to_fit_index.suitable(spec).any():
                self._suitable[key] = []
            elif (suitable := self._room.index.suitable(spec)).any() or not spec.other_requests:
                self._suitable[key] = _largest(compress(self._room.beside_daemons(), suitable))
            else:
                return self._largest_hosts(workload, spec)
        return self._suitable[key]

    def _largest_hosts(self, workload: Workload, spec: PodSpec) -> list[Amounts]:
        """A node that runs such a pod has its GPUs, even while the device plugin lists none."""
        hosts = {p.node for p in workload.pods if p.spec.other_requests == spec.other_requests}
        suitable = self._room.index.suitable(structs.replace(spec, other_requests=()))
        rooms = compress(zip(self._room.nodes, self._room.beside_daemons(), strict=True), suitable)
        return _largest(room for node, room in rooms if node.name in hosts)


def _with_resource_tolerations(spec: PodSpec, workload: Workload) -> PodSpec:
    """Admission lets a pod tolerate the taint that is named after a resource which it requests."""
    if not (spec.other_requests and (newest := _newest_pod(workload))):
        return spec
    added = (each for each in newest.spec.tolerations if each.key in dict(spec.other_requests))
    return structs.replace(spec, tolerations=(*spec.tolerations, *added))


def _best(rooms: list[Amounts], current: PodSpec, wanted: PodSpec) -> Amounts:
    """Prefers a node that holds the pod now, then the best for memory, then for CPU."""
    if len(rooms) == 1:
        return rooms[0]
    now, then = pod_requests(current), pod_requests(wanted)

    def merit(room: Amounts) -> tuple[float, ...]:
        holds = all((room[r] or 0) >= min(now[r] or 0, then[r] or 0) for r in RESOURCES)
        return holds, *(min(room[r] or 0, then[r] or 0) for r in reversed(RESOURCES))

    return max(rooms, key=merit, default=Amounts())


def _largest(rooms: Iterable[Amounts]) -> list[Amounts]:
    """Keeps the sizes that no other beats in both resources, which are few."""
    kept: list[Amounts] = []
    for room in sorted(set(rooms), key=lambda room: (room.memory, room.cpu), reverse=True):
        if not kept or (room.cpu or 0) > (kept[-1].cpu or 0):
            kept.append(room)
    return kept
