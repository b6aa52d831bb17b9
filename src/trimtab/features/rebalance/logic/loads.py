"""How loaded each node is, what each pod weighs, and the thresholds that they are held to."""

from collections.abc import Sequence

import numpy as np

from trimtab.base.resources import RESOURCES
from trimtab.base.series import Floats
from trimtab.features.rebalance.model.planning import (
    QUERY,
    EvictionCandidate,
    Goal,
    Loads,
    MeasuredNode,
    State,
)
from trimtab.k8s.scheduling.node_filter import Indices, Mask
from trimtab.k8s.scheduling.nodes import capacity_of

NOISE = 1e-9  # of sums of shares, so that a load exactly at its threshold is not above it


class NodeLoads:
    """Tracks node loads. Arrays are by resource, then by node or pod, and NaN is unknown."""

    def __init__(
        self,
        hosts: Sequence[MeasuredNode],
        pods: Sequence[EvictionCandidate],
        at: Indices,
        goal: Goal,
    ) -> None:
        by_query = goal.measure == "query"
        self.resources = [QUERY] if by_query else sorted({*RESOURCES, *goal.low, *goal.high})
        rows = [_measure(each, hosts, pods, at, goal) for each in self.resources]
        capacity, self.weights, used, leaving = (np.array(each) for each in zip(*rows, strict=True))
        self._per_unit = np.divide(1, capacity, np.zeros_like(capacity), where=capacity > 0)
        self.loads: Floats = np.maximum(used - leaving, 0) * self._per_unit
        # Terminating pods are no reason to evict more, but their room is not yet free.
        self._leaving = used * self._per_unit - self.loads
        selected = np.array([host.selected for host in hosts], bool)
        self.judged: Mask = selected & ~np.isnan(self.loads).any(axis=0)
        self.unweighed = np.isnan(self.weights).any(axis=0) & (not by_query)
        self.low, self.high = dict(goal.low), dict(goal.high)
        if goal.deviation:
            self._deviate((capacity > 0) & self.judged)
        self._low, self._high = self._column(self.low, np.inf), self._column(self.high, np.inf)
        reserve = [[getattr(h.reserve, each, None) or 0 for h in hosts] for each in self.resources]
        self._caps = self._column(self.high, 1) - self._leaving - reserve * self._per_unit

    def _deviate(self, counted: Mask) -> None:
        for resource, loads, among in zip(self.resources, self.loads, counted, strict=True):
            mean = float(loads[among].mean()) if among.any() else 0
            for thresholds, sign in ((self.low, -1), (self.high, 1)):
                if resource in thresholds:
                    thresholds[resource] = min(1, max(0, mean + sign * thresholds[resource]))

    def _column(self, thresholds: Loads, otherwise: float) -> Floats:
        return np.array([[thresholds.get(each, otherwise) + NOISE] for each in self.resources])

    def under(self) -> Mask:
        mask: Mask = self.judged & (self.loads <= self._low).all(axis=0)
        return mask

    def over(self) -> Mask:
        mask: Mask = self.judged & (self.loads > self._high).any(axis=0)
        return mask

    def excess(self, node: int) -> Floats:
        return np.maximum(self.loads[:, node] - self._high[:, 0], 0)

    def fullness(self, node: int) -> float:
        """How far it is past the nearest of the low thresholds; below 0 if it is underused."""
        return float((self.loads[:, node] - self._low[:, 0]).max())

    def shares(self, pods: Sequence[int], node: int) -> Floats:
        return np.asarray(self.weights[:, list(pods)] * self._per_unit[:, node, None])

    def overshoot(self, pod: int, nodes: slice = slice(None)) -> Floats:
        """How far above its cap the pod would take each node."""
        past: Floats = self.weights[:, pod, None] * self._per_unit[:, nodes]
        past += self.loads[:, nodes]
        past -= self._caps[:, nodes]
        return past

    def move(self, pod: int, source: int, destination: int) -> None:
        weight = np.nan_to_num(self.weights[:, pod])
        self.loads[:, source] -= weight * self._per_unit[:, source]
        self.loads[:, destination] += weight * self._per_unit[:, destination]

    def readings(self) -> list[Loads]:
        columns = np.maximum(self.loads, 0).round(9).T.tolist()
        return [
            dict(zip(self.resources, column, strict=True)) if known else {}
            for column, known in zip(columns, self.judged, strict=True)
        ]

    def states(self, eligible: Mask) -> list[State]:
        """Only an eligible node counts as underused."""
        names: tuple[State, ...] = ("unknown", "under", "over", "fine")
        cases = [~self.judged, self.under() & eligible, self.over()]
        return [names[each] for each in np.select(cases, [0, 1, 2], 3)]


def _measure(
    resource: str,
    hosts: Sequence[MeasuredNode],
    pods: Sequence[EvictionCandidate],
    at: Indices,
    goal: Goal,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each node's capacity, each pod's weight, each node's use, and how much of that is leaving."""
    if resource == QUERY:
        figures = np.array([host.figure for host in hosts], float)
        return np.ones(len(hosts)), np.full(len(pods), np.nan), figures, np.zeros(len(hosts))
    capacity = np.array([capacity_of(host.node, resource) or 0 for host in hosts], float)
    default = resource == "pods"
    weights = requests = np.array([e.traits.requests.get(resource, default) for e in pods], float)
    used = np.bincount(at, weights, len(hosts)).astype(float)
    if resource in RESOURCES:
        if goal.measure == "usage":
            weights = np.array([getattr(pod.usage, resource) for pod in pods], float)
            used = np.array([getattr(host.usage, resource) for host in hosts], float)
        used[capacity == 0] = np.nan
    going = np.flatnonzero([each.pod.terminating for each in pods])
    freed = np.where(np.isnan(weights), requests, weights)[going]
    return capacity, weights, used, np.bincount(at[going], freed, len(hosts)).astype(float)
