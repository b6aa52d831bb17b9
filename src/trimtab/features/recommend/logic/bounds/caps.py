"""Works out a whole pod's upper bounds, from pod-level resources, LimitRanges, quotas and nodes."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, SIDES, Amounts, Resource, Side, describe, round_down
from trimtab.features.recommend.logic.bounds.node_capacity import NodeCapacity, is_tied_to_nodes
from trimtab.features.recommend.logic.replicas import live_specs, mean_requests
from trimtab.k8s.admission import quota_covers
from trimtab.k8s.pods import as_admitted, containers_total, pod_requests, pod_total
from trimtab.k8s.scheduling import nodes
from trimtab.k8s.scheduling.node_filter import NodeIndex
from trimtab.k8s.snapshot import Namespace, Quota, Snapshot
from trimtab.k8s.workloads import Owner, Pod, PodSpec, Workload

_Entry = tuple[str, Side, Resource]  # one figure of the quota with this name


class Cap(NamedTuple):
    """An upper bound on the sum of a pod's container requests or limits, for one resource."""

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
    """Yields the caps from the pod's own spec.resources, and from LimitRanges for whole pods."""
    for resource in RESOURCES:
        free = spec.resources.requests.otherwise(spec.resources.limits)[resource]
        if free is not None:
            reason = f"the pod's own spec.resources allow {describe(resource, free)}"
            yield Cap("pod-resources", "requests", resource, free, reason)
        for limit_range in namespace.limit_ranges:
            most = limit_range.maximum[resource]
            if limit_range.scope == "Pod" and most is not None:
                reason = f"LimitRange {limit_range.name} allows a pod {describe(resource, most)}"
                for side in SIDES:
                    if spec.resources[side][resource] is None:
                        yield Cap("limit-range", side, resource, most, reason)


class QuotaLedger:
    """Tracks what is left of a namespace's ResourceQuotas after increases and HPA scale-outs.

    Reductions are not credited, because the patches may be applied in any order, or only some.
    """

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._quotas = namespace.quotas
        self._remaining = {
            (quota.name, side, resource): hard - _used(quota, side, resource, namespace)
            for quota in namespace.quotas
            for side in SIDES
            for resource in RESOURCES
            if (hard := quota.hard[side][resource]) is not None
        }
        self._reserved = dict.fromkeys(self._remaining, 0.0)  # for the replicas that HPAs will add
        self._added: dict[Owner, int] = {}  # how many replicas those are, by workload
        self._tuned_replicas: dict[Owner, int] = {}  # the most pods of each proposal of `tune`
        for workload in namespace.workloads:
            self.reserve_for_hpa(workload, 0)

    def copy(self) -> "QuotaLedger":
        other = copy.copy(self)
        other._remaining, other._reserved = dict(self._remaining), dict(self._reserved)
        other._tuned_replicas = dict(self._tuned_replicas)
        return other

    def reserve_for_hpa(self, workload: Workload, seen: int) -> None:
        """Reserves quota for the replicas that an HPA may add. `seen` is the peak pod count."""
        if not (self._quotas and workload.autoscalers):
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
                self._reserved[entry] += more * (pod_total(spec, *entry[1:]) or 0)

    def caps(self, workload: Workload, current: PodSpec, wanted: PodSpec) -> Iterator[Cap]:
        """Yields the caps on one pod at which all the workload's replicas fit the quotas."""
        replicas = _replicas(workload)
        needed = replicas + self._added.get(workload.key, 0)
        # Pods that do not exist yet, and the one that a rollout starts first, need quota as well.
        missing = max(0, replicas - sum(pod.active for pod in workload.pods))
        extra = missing + (workload.surges and missing < replicas)
        for entry in self._entries(wanted):
            name, side, resource = entry
            if wanted.resources[side][resource] is None:
                now, then = (pod_total(spec, side, resource) or 0 for spec in (current, wanted))
                free = self._remaining[entry] - self._reserved[entry] - extra * now
                most = now + max(0, free + self._resized(workload, entry, now)) / needed
                remaining = describe(resource, max(0, self._remaining[entry]))
                reason = f"ResourceQuota {name} has {remaining} of {side}.{resource} left"
                if workload.autoscalers:
                    reason += (
                        f", and is too small for the {needed} replicas that its HPA has needed, "
                        f"which would take {describe(resource, needed * then)}"
                    )
                elif self._reserved[entry]:
                    kept = describe(resource, self._reserved[entry])
                    reason += f", and HPAs need {kept} to add replicas"
                yield Cap("quota", side, resource, most - _overhead(wanted, resource), reason)

    def _resized(self, workload: Workload, entry: _Entry, template: float) -> float:
        """Returns how much more quota a workload's pods use than at the template's size."""
        return sum(
            ((pod_total(spec, *entry[1:]) or 0) - template) * pods
            for spec, pods in live_specs(workload)
            if entry in self._entries(spec) and any(pod.active for pod in workload.pods)
        )

    def obstacle(self, workload: Workload, final: PodSpec) -> Note | None:
        """Returns a "quota-full" note if a quota would refuse the first new pod, or else None."""
        freed = [] if workload.surges else [pod.spec for pod in workload.pods if pod.active]
        for entry in self._entries(final):
            name, side, resource = entry
            need = pod_total(final, side, resource) or 0
            free = self._remaining[entry] + min(
                (
                    (pod_total(spec, side, resource) or 0) * (entry in self._entries(spec))
                    for spec in freed
                ),
                default=0,
            )
            if need > max(0, round(free, 6)):
                return Note(
                    "quota-full",
                    f"A new pod needs {describe(resource, need)} of {side}.{resource} and "
                    f"ResourceQuota {name} has room for {describe(resource, max(0, free))}, so "
                    "there is no patch: make room in the quota first.",
                )
        return None

    def charge(self, workload: Workload, current: PodSpec, final: PodSpec) -> None:
        for entry in self._entries(final):
            before, after = (pod_total(spec, *entry[1:]) or 0 for spec in (current, final))
            if after > before:
                resized = self._resized(workload, entry, before)
                self._remaining[entry] -= max(0, (after - before) * _replicas(workload) - resized)
                self._reserved[entry] += (after - before) * self._added.get(workload.key, 0)

    def free_for(self, workload: Workload, spec: PodSpec) -> Iterator[tuple[int, str]]:
        """Yields how many pods of this spec each quota leaves a workload, and which quota that is.

        These pods would replace the workload's own, and the replicas reserved for its HPA.
        """
        hard = {quota.name: quota.hard for quota in self._quotas}
        for entry in self._entries(spec):
            name, side, resource = entry
            if each := pod_total(spec, side, resource):
                free = self._remaining[entry] - self._reserved[entry] + self._held(workload, entry)
                pods = math.floor(round(min(free, hard[name][side][resource] or 0) / each, 6))
                yield pods, f"ResourceQuota {name}'s {side}.{resource}"
        for quota in self._quotas:
            if quota.hard_pods is not None and quota_covers(quota, spec):
                pods = quota.hard_pods - self._pods_of_others(workload, quota)
                yield pods, f"ResourceQuota {quota.name}'s count of pods"

    def reserve_for_tuning(self, workload: Workload, spec: PodSpec, replicas: int) -> None:
        """Reserves what a workload needs beyond today's share, to run `replicas` of a new spec."""
        for entry in self._entries(spec):
            need = replicas * (pod_total(spec, *entry[1:]) or 0)
            self._reserved[entry] += max(0, need - self._held(workload, entry))
        self._tuned_replicas[workload.key] = replicas

    def _held(self, workload: Workload, entry: _Entry) -> float:
        """Returns the quota that a workload's pods use, plus what is reserved for its HPA."""
        template = as_admitted(with_default_priority(workload), self._namespace.limit_ranges)
        pods = Counter(pod.spec for pod in workload.pods if pod.active)
        pods[template] += self._added.get(workload.key, 0)
        return sum(
            count * (pod_total(spec, *entry[1:]) or 0)
            for spec, count in pods.items()
            if entry in self._entries(spec)
        )

    def _pods_of_others(self, workload: Workload, quota: Quota) -> int:
        """Returns how many of a quota's pods other workloads have, or their HPAs will need."""
        running = {
            each.key: sum(pod.active and quota_covers(quota, pod.spec) for pod in each.pods)
            for each in self._namespace.workloads
        }
        used = max(quota.used_pods or 0, sum(running.values())) - running.pop(workload.key, 0)
        return used + sum(
            max(self._added.get(key, 0), self._tuned_replicas.get(key, 0) - pods)
            for key, pods in running.items()
            if pods
        )

    def _entries(self, spec: PodSpec) -> list[_Entry]:
        covering = {quota.name for quota in self._quotas if quota_covers(quota, spec)}
        return [entry for entry in self._remaining if entry[0] in covering]


def _newest_pod(workload: Workload) -> Pod | None:
    return max(workload.pods, key=lambda pod: pod.created, default=None)


def with_default_priority(workload: Workload) -> PodSpec:
    """Returns a workload's pod spec with the default priority class, which quotas select by.

    Admission writes that class into each pod as it is created, so it is copied from the newest pod.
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
    """Works out how large the nodes allow a workload's pods to be."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.by_name = {node.name: node for node in snapshot.nodes}
        self.allocatable = {node.name: node.allocatable for node in snapshot.nodes}
        self.has_every_pod = snapshot.has_every_pod
        self._capacity = NodeCapacity(snapshot)
        self._fargate = {node.name for node in snapshot.nodes if nodes.is_fargate(node)}
        # A pod gets a Fargate node only through a profile, whatever it tolerates.
        self._made_to_fit = {
            node.name: node
            for node in snapshot.nodes
            if nodes.is_made_to_fit(node) and not nodes.is_fargate(node)
        }
        self._made_to_fit_index = NodeIndex(list(self._made_to_fit.values()))
        self._suitable: dict[object, list[Amounts]] = {}

    def with_raise(self, workload: Workload, size: Amounts) -> "NodeSizes":
        """Returns a copy in which the pods of a workload tied to its nodes request `size`."""
        after = copy.copy(self)
        after._capacity, after._suitable = self._capacity.with_raise(workload, size), {}
        return after

    def caps(
        self, workload: Workload, current: PodSpec, wanted: PodSpec, *, uneven: bool = False
    ) -> Iterator[Cap]:
        """Yields the nodes' caps on a pod's requests. `uneven` says one pod uses far more CPU."""
        free, reason = self._bound(workload, current, wanted, uneven)
        for resource in RESOURCES:
            amount = free[resource]
            if amount is not None and wanted.resources.requests[resource] is None:
                message = reason.format(describe(resource, max(0, round_down(resource, amount))))
                yield Cap(
                    "node-size", "requests", resource, amount - _overhead(wanted, resource), message
                )

    def _bound(
        self, workload: Workload, current: PodSpec, wanted: PodSpec, uneven: bool
    ) -> tuple[Amounts, str]:
        """Returns a pod's largest requests (None if unbounded), and a reason with {} to fill."""
        if uneven and not self.has_every_pod:
            sizes = (pod_requests(current), mean_requests(live_specs(workload)) or Amounts())
            return Amounts.of(lambda resource: max(each[resource] or 0 for each in sizes)), (
                "a raise for its busiest pod would land on every node, and it takes the pods of "
                "every namespace to tell whether those have room"
            )
        if is_tied_to_nodes(workload) and (
            free := self._capacity.largest(workload, pod_requests(wanted))
        ):
            return free, "above {} for each of its pods, some pod would be left with no node"
        if self._on_fargate(workload):
            return nodes.LARGEST_FARGATE_POD, "Fargate gives a pod at most {}"
        if not nodes.selects_a_size(current) and any(
            p.node in self._made_to_fit for p in workload.pods
        ):
            return Amounts(), ""
        current = _with_resource_tolerations(current, workload)
        return (
            _best(self._largest_nodes(workload, current), current, wanted),
            "the largest node that suits it has {} beside its DaemonSets",
        )

    def _on_fargate(self, workload: Workload) -> bool:
        return any(pod.node in self._fargate or nodes.is_for_fargate(pod) for pod in workload.pods)

    def _largest_nodes(self, workload: Workload, spec: PodSpec) -> list[Amounts]:
        """Returns the largest suitable nodes' capacity beside DaemonSets, or [] for no bound."""
        key = (spec.node_terms, spec.tolerations, spec.other_requests)
        if key not in self._suitable:
            if not nodes.selects_a_size(spec) and self._made_to_fit_index.suitable(spec).any():
                self._suitable[key] = []
            elif (suitable := self._capacity.index.suitable(spec)).any() or not spec.other_requests:
                self._suitable[key] = _largest(
                    compress(self._capacity.free_beside_daemons(), suitable)
                )
            else:
                return self._largest_in_use(workload, spec)
        return self._suitable[key]

    def _largest_in_use(self, workload: Workload, spec: PodSpec) -> list[Amounts]:
        """Returns the largest nodes that run the workload, for GPUs that no node advertises."""
        in_use = {p.node for p in workload.pods if p.spec.other_requests == spec.other_requests}
        suitable = self._capacity.index.suitable(structs.replace(spec, other_requests=()))
        sizes = compress(
            zip(self._capacity.nodes, self._capacity.free_beside_daemons(), strict=True), suitable
        )
        return _largest(free for node, free in sizes if node.name in in_use)


def _with_resource_tolerations(spec: PodSpec, workload: Workload) -> PodSpec:
    """Adds the tolerations that admission gives a pod for the extended resources it requests."""
    if not (spec.other_requests and (newest := _newest_pod(workload))):
        return spec
    added = (each for each in newest.spec.tolerations if each.key in dict(spec.other_requests))
    return structs.replace(spec, tolerations=(*spec.tolerations, *added))


def _best(sizes: list[Amounts], current: PodSpec, wanted: PodSpec) -> Amounts:
    """Picks the node size that bounds a pod: one that fits it now, then by memory, then by CPU."""
    if len(sizes) == 1:
        return sizes[0]
    now, then = pod_requests(current), pod_requests(wanted)

    def score(free: Amounts) -> tuple[float, ...]:
        holds = all((free[r] or 0) >= min(now[r] or 0, then[r] or 0) for r in RESOURCES)
        return holds, *(min(free[r] or 0, then[r] or 0) for r in reversed(RESOURCES))

    return max(sizes, key=score, default=Amounts())


def _largest(sizes: Iterable[Amounts]) -> list[Amounts]:
    """Returns the node sizes for which no other size has as much of both CPU and memory."""
    kept: list[Amounts] = []
    for free in sorted(set(sizes), key=lambda free: (free.memory, free.cpu), reverse=True):
        if not kept or (free.cpu or 0) > (kept[-1].cpu or 0):
            kept.append(free)
    return kept
