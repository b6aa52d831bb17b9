"""Where kube-scheduler 1.34, with its default profile, would put an evicted pod's replacement."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.resources import RESOURCES
from trimtab.base.series import Floats
from trimtab.features.rebalance.model.planning import EvictionCandidate
from trimtab.k8s.scheduling.interpod import InterPodRules, PodIndex
from trimtab.k8s.scheduling.node_filter import Indices, Mask, NodeIndex
from trimtab.k8s.scheduling.nodes import capacity_of, tolerates
from trimtab.k8s.snapshot import Node, Taint
from trimtab.k8s.workloads import PodSpec

_NEGLIGIBLE = 1e-3
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Forecast(NamedTuple):
    """The nodes that the scheduler may choose, likeliest first, or none if nothing fits."""

    nodes: Indices
    chances: Floats
    sampled: bool = False  # it looks at only some of the nodes that fit


class _Account(NamedTuple):
    """The capacity and requests of one resource, in whole units as in the scheduler."""

    capacity: Floats  # by node
    taken: Floats  # by node
    asked: Floats  # by pod


def sample_size(nodes: int) -> int:
    """How many feasible nodes the scheduler finds before it stops looking."""
    return max(100, nodes * max(5, 50 - nodes // 125) // 100)


class Scheduler:
    """Pods and nodes are known by their numbers. `at` holds each pod's node."""

    def __init__(
        self, nodes: Sequence[Node], pods: Sequence[EvictionCandidate], packs: bool
    ) -> None:
        numbers = {node.name: number for number, node in enumerate(nodes)}
        self._pods, self._traits = [each.pod for each in pods], [each.traits for each in pods]
        self.at = np.array([numbers[pod.node] for pod in self._pods], np.intp)
        self.open = np.array([node.schedulable for node in nodes], bool)
        self._index = NodeIndex(nodes)
        self._nodes, self._packs = nodes, packs
        self._others = PodIndex(self._index, self._pods, self.at, len(nodes))
        self._accounts: dict[tuple[str, bool], _Account] = {}

    def move(self, pod: int, node: int) -> None:
        for _, taken, asked in self._accounts.values():
            taken[self.at[pod]] -= asked[pod]
            taken[node] += asked[pod]
        self.at[pod] = node

    def requested(self, resource: str, node: int) -> float:
        """The requests on a node, as a share of its allocatable."""
        capacity, taken, _ = self._account(resource)
        return float(taken[node] / max(capacity[node], 1))

    def suitable(self, pod: int) -> Mask:
        """The nodes that pass the node filter and can reach the pod's volumes."""
        mask = self._index.suitable(self._pods[pod].spec, now=True)
        for terms in self._traits[pod].volume_terms:
            mask = mask & self._index.selected(terms)
        return mask

    def keeping_affinity(self, pod: int, among: Mask) -> Mask:
        return InterPodRules(self._others, pod, lingers=False).keeping_affinity(among)

    def forecast(self, pod: int) -> Forecast:
        overlaps = self._traits[pod].overlaps
        found = self._forecast(pod, overlaps)
        # It would wait for the old pod to go, unless its priority let it preempt others.
        if not len(found.nodes) and overlaps and self._pods[pod].spec.priority <= 0:
            return self._forecast(pod, lingers=False)
        return found

    def _forecast(self, pod: int, lingers: bool) -> Forecast:
        spec, traits = self._pods[pod].spec, self._traits[pod]
        interpod = InterPodRules(self._others, pod, lingers=lingers)
        feasible = self.suitable(pod) & (self.open | tolerates(spec.tolerations, _CORDON))
        for resource in ("pods", *traits.requests):
            account = self._account(resource)
            if account.asked[pod]:
                feasible &= self._with(account, pod, lingers) <= account.capacity
        feasible = interpod.allowed(feasible)
        nodes = np.flatnonzero(feasible)
        if not len(nodes):
            return Forecast(nodes, np.zeros(0))
        scores = self._allocation_score(pod, lingers) + self._balance_score(pod, lingers)
        scores += 2 * interpod.spread_score(feasible, traits.siblings)
        scores += 2 * interpod.affinity_score(feasible)
        scores += self._node_score(spec, feasible)
        return _lottery(nodes, scores[nodes], sample_size(len(self._nodes)))

    def _account(self, resource: str, assumed: bool = False) -> _Account:
        """With `assumed`, a container without requests counts for the scoring's defaults."""
        if (resource, assumed) not in self._accounts:
            asked = np.array([each.requests.get(resource, 0) for each in self._traits], float)
            if assumed:
                asked += [getattr(each.assumed, resource) or 0 for each in self._traits]
            capacity = [capacity_of(node, resource) or 0 for node in self._nodes]
            unit = 1000 if resource == "cpu" else 1
            asked = np.ones_like(asked) if resource == "pods" else np.rint(asked * unit)
            taken = np.bincount(self.at, asked, len(self._nodes)).astype(float)
            whole = np.rint(np.array(capacity, float) * unit)
            self._accounts[resource, assumed] = _Account(whole, taken, asked)
        return self._accounts[resource, assumed]

    def _with(self, account: _Account, pod: int, lingers: bool) -> Floats:
        """What each node's requests would add up to if the replacement were put there."""
        taken: Floats = account.taken + account.asked[pod]
        if not lingers:
            taken[self.at[pod]] -= account.asked[pod]
        return taken

    @functools.cached_property
    def _sizes(self) -> list[Floats]:
        return [np.maximum(self._account(each).capacity, 1) for each in RESOURCES]

    def _allocation_score(self, pod: int, lingers: bool) -> Floats:
        """NodeResourcesFit: LeastAllocated or MostAllocated."""
        parts = []
        for resource, size in zip(RESOURCES, self._sizes, strict=True):
            taken = np.minimum(self._with(self._account(resource, True), pod, lingers), size)
            parts.append(np.floor((taken if self._packs else size - taken) * 100 / size))
        score: Floats = np.floor((parts[0] + parts[1]) * 0.5)
        return score

    def _balance_score(self, pod: int, lingers: bool) -> Floats | float:
        """NodeResourcesBalancedAllocation, which passes over pods without requests."""
        accounts = [self._account(each) for each in RESOURCES]
        if not any(each.asked[pod] for each in accounts):
            return 0
        cpu, memory = (
            np.minimum(self._with(account, pod, lingers) / size, 1)
            for account, size in zip(accounts, self._sizes, strict=True)
        )
        score: Floats = np.floor((1 - np.abs((cpu - memory) * 0.5)) * 100)
        return score

    def _node_score(self, spec: PodSpec, feasible: Mask) -> Floats | float:
        """NodeAffinity and TaintToleration, with their weights."""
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


def _lottery(nodes: Indices, scores: Floats, sample: int) -> Forecast:
    """Gives each node's chance: the best of a random sample wins, and ties are drawn."""
    unseen = max(0, 1 - sample / len(nodes))
    # It is all but sure to see one of this many best nodes.
    best = min(len(nodes), math.ceil(math.log(_NEGLIGIBLE, unseen))) if unseen else 1
    likely = np.flatnonzero(scores >= np.partition(scores, -best)[-best])
    likely = likely[np.argsort(-scores[likely], kind="stable")]
    ranked = -scores[likely]
    better, as_good = ranked.searchsorted(ranked), ranked.searchsorted(ranked, "right")
    chances = (unseen**better - unseen**as_good) / (as_good - better)
    return Forecast(nodes[likely], chances, unseen > 0)
