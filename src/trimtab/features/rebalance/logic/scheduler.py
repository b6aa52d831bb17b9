"""Predicts where kube-scheduler, with its default profile, puts a pod's replacement."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.series import Floats
from trimtab.features.rebalance.logic.node_resources import NodeResources
from trimtab.features.rebalance.model import EvictionCandidate
from trimtab.k8s.scheduling.interpod import InterPodRules, PodIndex
from trimtab.k8s.scheduling.node_filter import Indices, Mask, NodeIndex
from trimtab.k8s.scheduling.nodes import tolerates
from trimtab.k8s.snapshot import Node, Taint
from trimtab.k8s.versions import Version
from trimtab.k8s.workloads import PodSpec

_NEGLIGIBLE = 1e-3
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Forecast(NamedTuple):
    """The nodes that the scheduler may choose, likeliest first, or none if nothing fits."""

    nodes: Indices
    chances: Floats
    sampled: bool = False  # the scheduler scores only some of the nodes that fit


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
        numbers = {node.name: number for number, node in enumerate(nodes)}
        self._pods, self._traits = [each.pod for each in pods], [each.traits for each in pods]
        self.at = np.array([numbers[pod.node] for pod in self._pods], np.intp)
        self.schedulable = np.array([node.schedulable for node in nodes], bool)
        self._index = NodeIndex(nodes)
        self._sample = sample_size(len(nodes))
        self._others = PodIndex(self._index, self._pods, self.at, len(nodes))
        self._resources = NodeResources(nodes, self._traits, self.at, packs, version)

    def move(self, pod: int, node: int) -> None:
        self._resources.move(pod, node)
        self.at[pod] = node

    def requested(self, resource: str, node: int) -> float:
        """Returns the requests on a node, as a share of its allocatable."""
        return self._resources.requested(resource, node)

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
        fits, resource_scores = self._resources.rate(pod, lingers)
        feasible = self.suitable(pod) & fits
        if not tolerates(spec.tolerations, _CORDON):
            feasible &= self.schedulable
        feasible = interpod.allowed(feasible)
        nodes = np.flatnonzero(feasible)
        if not len(nodes):
            return Forecast(nodes, np.zeros(0))
        scores = resource_scores + 2 * (
            interpod.spread_score(feasible, traits.siblings) + interpod.affinity_score(feasible)
        )
        scores += self._node_score(spec, feasible)
        return _selection_odds(nodes, scores[nodes], self._sample)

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
