"""Predicts where kube-scheduler, with its default profile, puts a pod's replacement."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.resources import RESOURCES
from trimtab.base.series import Floats
from trimtab.features.rebalance.model import EvictionCandidate
from trimtab.k8s.scheduling.interpod import InterPodRules, PodIndex
from trimtab.k8s.scheduling.node_filter import Indices, Mask, NodeIndex
from trimtab.k8s.scheduling.nodes import capacity_of, tolerates
from trimtab.k8s.snapshot import Node, Taint
from trimtab.k8s.versions import Version
from trimtab.k8s.workloads import PodSpec

_NEGLIGIBLE = 1e-3
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
# These are the releases in which NodeResourcesBalancedAllocation changed.
_SKIPS_PODS_WITHOUT_REQUESTS = Version(1, 33)
_SCORES_CHANGE_IN_BALANCE = Version(1, 36)
_PRESUMED_VERSION = Version(1, 34)  # where the API server does not give its version


class Forecast(NamedTuple):
    """The nodes that the scheduler may choose, likeliest first, or none if nothing fits."""

    nodes: Indices
    chances: Floats
    sampled: bool = False  # the scheduler scores only some of the nodes that fit


class _Totals(NamedTuple):
    """The capacity and requests of one resource, in whole units as in the scheduler."""

    capacity: Floats  # by node
    requested: Floats  # by node
    requests: Floats  # by pod


def sample_size(nodes: int) -> int:
    """Returns how many feasible nodes kube-scheduler finds before it stops looking."""
    return max(100, nodes * max(5, 50 - nodes // 125) // 100)


class Scheduler:
    """Filters and scores nodes as kube-scheduler does. `at` has each pod's node, both by index."""

    def __init__(
        self,
        nodes: Sequence[Node],
        pods: Sequence[EvictionCandidate],
        packs: bool,
        version: Version | None = None,
    ) -> None:
        self._version = version or _PRESUMED_VERSION
        numbers = {node.name: number for number, node in enumerate(nodes)}
        self._pods, self._traits = [each.pod for each in pods], [each.traits for each in pods]
        self.at = np.array([numbers[pod.node] for pod in self._pods], np.intp)
        self.schedulable = np.array([node.schedulable for node in nodes], bool)
        self._index = NodeIndex(nodes)
        self._nodes, self._packs = nodes, packs
        self._others = PodIndex(self._index, self._pods, self.at, len(nodes))
        self._by_resource: dict[tuple[str, bool], _Totals] = {}

    def move(self, pod: int, node: int) -> None:
        for _, requested, requests in self._by_resource.values():
            requested[self.at[pod]] -= requests[pod]
            requested[node] += requests[pod]
        self.at[pod] = node

    def requested(self, resource: str, node: int) -> float:
        """Returns the requests on a node, as a share of its allocatable."""
        capacity, requested, _ = self._totals(resource)
        return float(requested[node] / max(capacity[node], 1))

    def suitable(self, pod: int) -> Mask:
        """Returns the nodes that the pod's node affinity, tolerations and volumes allow."""
        mask = self._index.suitable(self._pods[pod].spec, now=True)
        for terms in self._traits[pod].volume_terms:
            mask = mask & self._index.selected(terms)
        return mask

    def keeping_affinity(self, pod: int, among: Mask) -> Mask:
        return InterPodRules(self._others, pod, lingers=False).keeping_affinity(among)

    def forecast(self, pod: int) -> Forecast:
        overlaps = self._traits[pod].overlaps
        found = self._forecast(pod, overlaps)
        # A replacement that fits nowhere waits for the old pod to go, unless it can preempt others.
        if not len(found.nodes) and overlaps and self._pods[pod].spec.priority <= 0:
            return self._forecast(pod, lingers=False)
        return found

    def _forecast(self, pod: int, lingers: bool) -> Forecast:
        spec, traits = self._pods[pod].spec, self._traits[pod]
        interpod = InterPodRules(self._others, pod, lingers=lingers)
        feasible = self.suitable(pod) & (self.schedulable | tolerates(spec.tolerations, _CORDON))
        for resource in ("pods", *traits.requests):
            totals = self._totals(resource)
            if totals.requests[pod]:
                feasible &= self._requests_with(totals, pod, lingers) <= totals.capacity
        feasible = interpod.allowed(feasible)
        nodes = np.flatnonzero(feasible)
        if not len(nodes):
            return Forecast(nodes, np.zeros(0))
        scores = self._allocation_score(pod, lingers) + self._balance_score(pod, lingers)
        scores += 2 * interpod.spread_score(feasible, traits.siblings)
        scores += 2 * interpod.affinity_score(feasible)
        scores += self._node_score(spec, feasible)
        return _selection_odds(nodes, scores[nodes], sample_size(len(self._nodes)))

    def _totals(self, resource: str, assumed: bool = False) -> _Totals:
        """Returns a resource's capacity and requests. `assumed` adds scoring's default requests."""
        if (resource, assumed) not in self._by_resource:
            requests = np.array([each.requests.get(resource, 0) for each in self._traits], float)
            if assumed:
                requests += [getattr(each.assumed, resource) or 0 for each in self._traits]
            capacity = [capacity_of(node, resource) or 0 for node in self._nodes]
            unit = 1000 if resource == "cpu" else 1
            requests = np.ones_like(requests) if resource == "pods" else np.rint(requests * unit)
            requested = np.bincount(self.at, requests, len(self._nodes)).astype(float)
            whole = np.rint(np.array(capacity, float) * unit)
            self._by_resource[resource, assumed] = _Totals(whole, requested, requests)
        return self._by_resource[resource, assumed]

    def _requests_with(self, totals: _Totals, pod: int, lingers: bool) -> Floats:
        """Returns each node's total requests if the pod's replacement were scheduled there."""
        requested: Floats = totals.requested + totals.requests[pod]
        if not lingers:
            requested[self.at[pod]] -= totals.requests[pod]
        return requested

    @functools.cached_property
    def _sizes(self) -> list[Floats]:
        return [np.maximum(self._totals(each).capacity, 1) for each in RESOURCES]

    def _allocation_score(self, pod: int, lingers: bool) -> Floats:
        """Scores as NodeResourcesFit does, by LeastAllocated or MostAllocated."""
        parts = []
        for resource, size in zip(RESOURCES, self._sizes, strict=True):
            requested = np.minimum(
                self._requests_with(self._totals(resource, True), pod, lingers), size
            )
            parts.append(np.floor((requested if self._packs else size - requested) * 100 / size))
        score: Floats = np.floor((parts[0] + parts[1]) * 0.5)
        return score

    def _balance_score(self, pod: int, lingers: bool) -> Floats | float:
        """Scores as NodeResourcesBalancedAllocation does in the cluster's version."""
        all_totals = [self._totals(each) for each in RESOURCES]
        has_requests = any(each.requests[pod] for each in all_totals)
        if not has_requests and self._version >= _SKIPS_PODS_WITHOUT_REQUESTS:
            return 0
        with_pod = [self._requests_with(each, pod, lingers) for each in all_totals]
        if self._version < _SCORES_CHANGE_IN_BALANCE:
            return self._balance(with_pod)
        without = [r - each.requests[pod] for r, each in zip(with_pod, all_totals, strict=True)]
        score: Floats = 50 + np.floor((50 + self._balance(with_pod) - self._balance(without)) * 0.5)
        return score

    def _balance(self, requested: Sequence[Floats]) -> Floats:
        """Rates how evenly each node's CPU and memory are requested, from 50 to 100."""
        cpu, memory = (
            np.minimum(each / size, 1) for each, size in zip(requested, self._sizes, strict=True)
        )
        score: Floats = np.floor((1 - np.abs((cpu - memory) * 0.5)) * 100)
        return score

    def _node_score(self, spec: PodSpec, feasible: Mask) -> Floats | float:
        """Scores as NodeAffinity and TaintToleration do, with their weights."""
        score = -3 * _normalized(self._index.soft_taints(spec.tolerations), feasible)
        if spec.preferred_nodes:
            liked = [
                weight * self._index.selected((term,)) for weight, term in spec.preferred_nodes
            ]
            score = score + 2 * _normalized(np.sum(liked, axis=0), feasible)
        return score


def _normalized(points: Floats, feasible: Mask) -> Floats | float:
    most = (points * feasible).max()
    return np.floor(100 * points / most) if most else 0


def _selection_odds(nodes: Indices, scores: Floats, sample: int) -> Forecast:
    """Returns each node's chance to be chosen: the best of a random sample wins, ties at random."""
    unseen = max(0, 1 - sample / len(nodes))
    # The scheduler is all but sure to see one of this many best nodes.
    best = min(len(nodes), math.ceil(math.log(_NEGLIGIBLE, unseen))) if unseen else 1
    likely = np.flatnonzero(scores >= np.partition(scores, -best)[-best])
    likely = likely[np.argsort(-scores[likely], kind="stable")]
    ranked = -scores[likely]
    better, as_good = ranked.searchsorted(ranked), ranked.searchsorted(ranked, "right")
    chances = (unseen**better - unseen**as_good) / (as_good - better)
    return Forecast(nodes[likely], chances, unseen > 0)
