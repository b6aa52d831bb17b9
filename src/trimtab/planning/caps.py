"""Upper bounds on a whole pod: its own pod-level resources, LimitRanges, quotas and nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from trimtab.model.cluster import Namespace, Node, Quota, Snapshot
from trimtab.model.notes import Note
from trimtab.model.resources import RESOURCES, SIDES, Amounts, Resource, Side, describe
from trimtab.model.workloads import PodSpec, Workload
from trimtab.scheduling.admission import quota_covers
from trimtab.scheduling.placement import suits
from trimtab.scheduling.pods import containers_total, pod_requests, pod_total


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
    """Books each increase against a namespace's quotas.

    Reductions are not credited, because the patches may be applied in any order, or only some.
    """

    def __init__(self, namespace: Namespace) -> None:
        self._quotas = namespace.quotas
        self._room = {
            (quota.name, side, resource): hard - _used(quota, side, resource, namespace)
            for quota in namespace.quotas
            for side in SIDES
            for resource in RESOURCES
            if (hard := quota.hard[side][resource]) is not None
        }

    def caps(self, workload: Workload, current: PodSpec, wanted: PodSpec) -> Iterator[Cap]:
        replicas = max(1, workload.replicas or 0)
        # Pods that do not exist yet, and the one that a rollout starts first, need room as well.
        unborn = max(0, replicas - sum(pod.active for pod in workload.pods))
        extra = unborn + (workload.surges and unborn < replicas)
        for name, side, resource in self._entries(wanted):
            if wanted.resources[side][resource] is None:
                now = pod_total(current, side, resource) or 0
                room = self._room[name, side, resource]
                most = now + max(0, room - extra * now) / replicas
                reason = (
                    f"ResourceQuota {name} has {describe(resource, max(0, room))} of "
                    f"{side}.{resource} left"
                )
                yield Cap("quota", side, resource, most - _overhead(wanted, resource), reason)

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
        for name, side, resource in self._entries(final):
            before, after = (pod_total(spec, side, resource) or 0 for spec in (current, final))
            self._room[name, side, resource] -= max(0, after - before) * max(
                1, workload.replicas or 0
            )

    def _entries(self, spec: PodSpec) -> list[tuple[str, Side, Resource]]:
        covering = {quota.name for quota in self._quotas if quota_covers(quota, spec)}
        return [entry for entry in self._room if entry[0] in covering]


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
    """What one pod can have of each node: its allocatable, less what DaemonSets take."""

    def __init__(self, snapshot: Snapshot) -> None:
        taken: dict[tuple[str, Resource], float] = defaultdict(float)
        for namespace in snapshot.namespaces:
            daemons = (each for each in namespace.workloads if each.kind == "DaemonSet")
            for pod in (pod for each in daemons for pod in each.pods if pod.active):
                for resource in RESOURCES:
                    taken[pod.node, resource] += pod_total(pod.spec, "requests", resource) or 0
        self._rooms: list[tuple[Node, Amounts]] = [
            (node, Amounts(cpu - taken[node.name, "cpu"], memory - taken[node.name, "memory"]))
            for node in snapshot.nodes
            if (cpu := node.allocatable.cpu) and (memory := node.allocatable.memory)
        ]
        self.allocatable = {node.name: node.allocatable for node in snapshot.nodes}
        self._suitable: dict[object, list[Amounts]] = {}

    def caps(self, workload: Workload, current: PodSpec, wanted: PodSpec) -> Iterator[Cap]:
        if workload.kind == "DaemonSet":
            room, which = self._on_every_node(workload), "its smallest node"
        else:
            room, which = self._on_best_node(current, wanted), "the largest node that suits it"
        for resource in RESOURCES:
            amount = room[resource]
            if amount is not None and wanted.resources.requests[resource] is None:
                reason = f"{which} has {describe(resource, max(0, amount))} beside its DaemonSets"
                yield Cap(
                    "node-size", "requests", resource, amount - _overhead(wanted, resource), reason
                )

    def _on_every_node(self, workload: Workload) -> Amounts:
        pods = {pod.node: pod.spec for pod in workload.pods if pod.active}
        return Amounts.of(
            lambda resource: min(
                (
                    (room[resource] or 0) + (pod_total(pods[node.name], "requests", resource) or 0)
                    for node, room in self._rooms
                    if node.name in pods
                ),
                default=None,
            )
        )

    def _on_best_node(self, current: PodSpec, wanted: PodSpec) -> Amounts:
        key = (current.node_terms, current.tolerations)
        if key not in self._suitable:
            self._suitable[key] = _largest(
                room for node, room in self._rooms if suits(node, current)
            )
        if len(rooms := self._suitable[key]) == 1:
            return rooms[0]
        now, then = pod_requests(current), pod_requests(wanted)

        def merit(room: Amounts) -> tuple[float, ...]:
            """A node that holds the pod now; then the one that best meets memory, then CPU."""
            holds = all((room[r] or 0) >= min(now[r] or 0, then[r] or 0) for r in RESOURCES)
            return holds, *(min(room[r] or 0, then[r] or 0) for r in reversed(RESOURCES))

        return max(rooms, key=merit, default=Amounts())


def _largest(rooms: Iterable[Amounts]) -> list[Amounts]:
    """Those that no other beats in both resources. Thousands of nodes leave only a few."""
    kept: list[Amounts] = []
    for room in sorted(set(rooms), key=lambda room: (room.memory, room.cpu), reverse=True):
        if not kept or (room.cpu or 0) > (kept[-1].cpu or 0):
            kept.append(room)
    return kept
