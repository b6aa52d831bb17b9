"""Tracks the load of each node as pods move, and compares it with the thresholds."""

from collections.abc import Sequence

import numpy as np

from trimtab.base.resources import RESOURCES
from trimtab.base.series import Floats
from trimtab.features.rebalance import model
from trimtab.k8s.scheduling.node_filter import Indices, Mask
from trimtab.k8s.scheduling.nodes import capacity_of

NOISE = 1e-9  # of sums of shares, so that a load exactly at its threshold is not above it


class NodeLoads:
    """Tracks nodes' loads as shares of allocatable, in arrays by resource. NaN means unknown."""

    def __init__(
        self,
        nodes: Sequence[model.MeasuredNode],
        pods: Sequence[model.EvictionCandidate],
        at: Indices,
        goal: model.Goal,
    ) -> None:
        by_query = goal.measure == "query"
        self.resources = [model.QUERY] if by_query else sorted({*RESOURCES, *goal.low, *goal.high})
        rows = [_measure(each, nodes, pods, at, goal) for each in self.resources]
        capacity, self.weights, used, leaving = (np.array(each) for each in zip(*rows, strict=True))
        self._per_unit = np.divide(1, capacity, np.zeros_like(capacity), where=capacity > 0)
        self.current: Floats = np.maximum(used - leaving, 0) * self._per_unit
        # Terminating pods are no reason to evict more, but their capacity is not yet free.
        self._leaving = used * self._per_unit - self.current
        selected = np.array([measured.selected for measured in nodes], bool)
        self.judged: Mask = selected & ~np.isnan(self.current).any(axis=0)
        self.unmeasured = np.isnan(self.weights).any(axis=0) & (not by_query)
        self.low, self.high = dict(goal.low), dict(goal.high)
        if goal.deviation:
            self._deviate((capacity > 0) & self.judged)
        self._low, self._high = self._column(self.low, np.inf), self._column(self.high, np.inf)
        # A node is judged only by the resources that it has.
        self._has_threshold = np.isfinite(self._low) & (capacity > 0)
        reserve = [[getattr(h.reserve, each, None) or 0 for h in nodes] for each in self.resources]
        self._caps = self._column(self.high, 1) - self._leaving - reserve * self._per_unit

    def _deviate(self, counted: Mask) -> None:
        """Turns thresholds that are distances from the mean load into absolute ones."""
        for resource, loads, among in zip(self.resources, self.current, counted, strict=True):
            mean = float(loads[among].mean()) if among.any() else 0
            for thresholds, sign in ((self.low, -1), (self.high, 1)):
                if resource in thresholds:
                    thresholds[resource] = min(1, max(0, mean + sign * thresholds[resource]))

    def _column(self, thresholds: model.Loads, otherwise: float) -> Floats:
        return np.array([[thresholds.get(each, otherwise) + NOISE] for each in self.resources])

    def under(self) -> Mask:
        mask: Mask = self.judged & self._has_threshold.any(axis=0)
        mask &= (self.current <= self._low).all(axis=0)
        return mask

    def over(self) -> Mask:
        mask: Mask = self.judged & (self.current > self._high).any(axis=0)
        return mask

    def excess(self, node: int) -> Floats:
        return np.maximum(self.current[:, node] - self._high[:, 0], 0)

    def fullness(self, node: int) -> float:
        """Returns the node's largest load minus low threshold: at most 0 if it is underused."""
        above = self.current[:, node] - self._low[:, 0]
        return float(above.max(where=self._has_threshold[:, node], initial=-np.inf))

    def shares(self, pods: Sequence[int], node: int) -> Floats:
        return np.asarray(self.weights[:, list(pods)] * self._per_unit[:, node, None])

    def overshoot(self, pod: int, nodes: slice = slice(None)) -> Floats:
        """Returns how far above its high thresholds each node would be with the pod added."""
        past: Floats = self.weights[:, pod, None] * self._per_unit[:, nodes]
        past += self.current[:, nodes]
        past -= self._caps[:, nodes]
        return past

    def move(self, pod: int, source: int, destination: int) -> None:
        weight = np.where(np.isnan(self.weights[:, pod]), 0, self.weights[:, pod])
        self.current[:, source] -= weight * self._per_unit[:, source]
        self.current[:, destination] += weight * self._per_unit[:, destination]

    def readings(self) -> list[model.Loads]:
        """Returns each node's loads by resource, or {} for an unselected or unmeasured node."""
        columns = np.maximum(self.current, 0).round(9).T.tolist()
        return [
            dict(zip(self.resources, column, strict=True)) if known else {}
            for column, known in zip(columns, self.judged, strict=True)
        ]

    def states(self, eligible: Mask) -> list[model.State]:
        """Returns each node's state, such as "over". Only an `eligible` node can be "under"."""
        names: tuple[model.State, ...] = ("unknown", "under", "over", "fine")
        cases = [~self.judged, self.under() & eligible, self.over()]
        return [names[each] for each in np.select(cases, [0, 1, 2], 3)]


def _measure(
    resource: str,
    nodes: Sequence[model.MeasuredNode],
    pods: Sequence[model.EvictionCandidate],
    at: Indices,
    goal: model.Goal,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Returns one resource's capacity by node, load by pod, and total and terminating node load."""
    if resource == model.QUERY:
        figures = np.array([measured.figure for measured in nodes], float)
        return np.ones(len(nodes)), np.full(len(pods), np.nan), figures, np.zeros(len(nodes))
    capacity = np.array([capacity_of(measured.node, resource) or 0 for measured in nodes], float)
    default = resource == "pods"
    weights = requests = np.array([e.traits.requests.get(resource, default) for e in pods], float)
    used = np.bincount(at, weights, len(nodes)).astype(float)
    if resource in RESOURCES:
        if goal.measure == "usage":
            weights = np.array([getattr(pod.usage, resource) for pod in pods], float)
            used = np.array([getattr(measured.usage, resource) for measured in nodes], float)
        used[capacity == 0] = np.nan
    elif resource != "pods":  # a node reports none of a device while its plugin restarts
        used[(capacity == 0) & (used > 0)] = np.nan
    going = np.flatnonzero([each.pod.terminating for each in pods])
    freed = np.where(np.isnan(weights), requests, weights)[going]
    return capacity, weights, used, np.bincount(at[going], freed, len(nodes)).astype(float)
