"""Filters and scores nodes by their requests, as kube-scheduler's NodeResources plugins do.

The result for a node depends only on its own requests and on the size of the pod. So it is kept for
each size, and worked out again only for the nodes that a pod has since left or reached.
"""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trimtab.base.resources import RESOURCES
from trimtab.base.series import Floats
from trimtab.features.rebalance.model import PodTraits
from trimtab.k8s.scheduling.node_filter import Indices, Mask
from trimtab.k8s.scheduling.nodes import capacity_of
from trimtab.k8s.snapshot import Node
from trimtab.k8s.versions import Version

# These are the releases in which NodeResourcesBalancedAllocation changed.
_SKIPS_PODS_WITHOUT_REQUESTS = Version(1, 33)
_SCORES_CHANGE_IN_BALANCE = Version(1, 36)
_PRESUMED_VERSION = Version(1, 34)  # where the API server does not give its version
_SIZES_KEPT = 512  # each takes 45 kB on 5,000 nodes


class _Totals(NamedTuple):
    """The capacity and requests of one resource, in whole units as in the scheduler."""

    capacity: Floats  # by node
    requested: Floats  # by node
    requests: Floats  # by pod


@dataclass
class _Ratings:
    """Which nodes have room for a pod of one size, and their scores."""

    fits: Mask
    scores: Floats
    changes: int | None = None  # how many changes to nodes it has seen, or None if it is new


class NodeResources:
    """Tracks the requests on each node as pods move. Pods and nodes are given by index."""

    def __init__(
        self,
        nodes: Sequence[Node],
        traits: Sequence[PodTraits],
        at: Indices,
        packs: bool,
        version: Version | None,
    ) -> None:
        self._nodes, self._traits, self._at, self._packs = nodes, traits, at, packs
        self._version = version or _PRESUMED_VERSION
        self._by_resource: dict[tuple[str, bool], _Totals] = {}
        self._changed: list[int] = []  # the nodes whose ratings went out of date, in order
        self._ratings = functools.lru_cache(_SIZES_KEPT)(self._new_ratings)

    def move(self, pod: int, node: int) -> None:
        """Moves a pod's requests. The caller then updates `at`."""
        source = int(self._at[pod])
        for _, requested, requests in self._by_resource.values():
            requested[source] -= requests[pod]
            requested[node] += requests[pod]
        self._changed += source, node

    def requested(self, resource: str, node: int) -> float:
        capacity, requested, _ = self._totals(resource)
        return float(requested[node] / max(capacity[node], 1))

    def rate(self, pod: int, lingers: bool) -> tuple[Mask, Floats]:
        """Returns the nodes with room for a pod's replacement, and the scores, as shared arrays."""
        traits, source = self._traits[pod], int(self._at[pod])
        ratings = self._ratings((*traits.requests.items(), traits.assumed))
        if ratings.changes is None or len(self._changed) - ratings.changes > len(self._nodes) // 4:
            nodes = np.arange(len(self._nodes))
        else:
            nodes = np.array([*self._changed[ratings.changes :], source])
        # Each node gains the replacement, and one also loses the old pod unless that lingers.
        gain = np.where(nodes == source, float(lingers), 1.0)
        fits = np.ones(len(nodes), bool)
        for totals in map(self._totals, ("pods", *traits.requests)):
            if totals.requests[pod]:
                fits &= _requests_with(totals, pod, nodes, gain) <= totals.capacity[nodes]
        sizes = [each[nodes] for each in self._sizes]
        scores = self._allocation_score(pod, nodes, gain, sizes)
        scores += self._balance_score(pod, nodes, gain, sizes)
        ratings.fits[nodes], ratings.scores[nodes] = fits, scores
        ratings.changes = len(self._changed)
        if not lingers:  # the rating of the pod's own node holds for no other pod
            self._changed.append(source)
        return ratings.fits, ratings.scores

    def _new_ratings(self, _size: Hashable) -> _Ratings:
        return _Ratings(np.zeros(len(self._nodes), bool), np.zeros(len(self._nodes)))

    def _totals(self, resource: str, assumed: bool = False) -> _Totals:
        """Returns a resource's capacity and requests. `assumed` adds scoring's default requests."""
        if (resource, assumed) not in self._by_resource:
            requests = np.array([each.requests.get(resource, 0) for each in self._traits], float)
            if assumed:
                requests += [getattr(each.assumed, resource) or 0 for each in self._traits]
            capacity = [capacity_of(node, resource) or 0 for node in self._nodes]
            unit = 1000 if resource == "cpu" else 1
            requests = np.ones_like(requests) if resource == "pods" else np.rint(requests * unit)
            requested = np.bincount(self._at, requests, len(self._nodes)).astype(float)
            whole = np.rint(np.array(capacity, float) * unit)
            self._by_resource[resource, assumed] = _Totals(whole, requested, requests)
        return self._by_resource[resource, assumed]

    @functools.cached_property
    def _sizes(self) -> list[Floats]:
        return [np.maximum(self._totals(each).capacity, 1) for each in RESOURCES]

    def _allocation_score(
        self, pod: int, nodes: Indices, gain: Floats, sizes: list[Floats]
    ) -> Floats:
        """Scores as NodeResourcesFit does, by LeastAllocated or MostAllocated."""
        parts = []
        for resource, size in zip(RESOURCES, sizes, strict=True):
            with_pod = _requests_with(self._totals(resource, True), pod, nodes, gain)
            requested = np.minimum(with_pod, size)
            parts.append(np.floor((requested if self._packs else size - requested) * 100 / size))
        score: Floats = np.floor((parts[0] + parts[1]) * 0.5)
        return score

    def _balance_score(
        self, pod: int, nodes: Indices, gain: Floats, sizes: list[Floats]
    ) -> Floats | float:
        """Scores as NodeResourcesBalancedAllocation does in the cluster's version."""
        all_totals = [self._totals(each) for each in RESOURCES]
        has_requests = any(each.requests[pod] for each in all_totals)
        if not has_requests and self._version >= _SKIPS_PODS_WITHOUT_REQUESTS:
            return 0
        with_pod = [_requests_with(each, pod, nodes, gain) for each in all_totals]
        balance = _balance(with_pod, sizes)
        if self._version < _SCORES_CHANGE_IN_BALANCE:
            return balance
        without = [r - each.requests[pod] for r, each in zip(with_pod, all_totals, strict=True)]
        score: Floats = 50 + np.floor((50 + balance - _balance(without, sizes)) * 0.5)
        return score


def _requests_with(totals: _Totals, pod: int, nodes: Indices, gain: Floats) -> Floats:
    """Returns these nodes' total requests if the pod's replacement were scheduled there."""
    requested: Floats = totals.requested[nodes] + totals.requests[pod] * gain
    return requested


def _balance(requested: Sequence[Floats], sizes: Sequence[Floats]) -> Floats:
    """Rates how evenly each node's CPU and memory are requested, from 50 to 100."""
    cpu, memory = (np.minimum(each / size, 1) for each, size in zip(requested, sizes, strict=True))
    score: Floats = np.floor((1 - np.abs((cpu - memory) * 0.5)) * 100)
    return score
