"""Finds the nodes that a pod's node affinity and tolerations allow, ignoring the pods on them.

The size cap, the packer, the scheduler's simulation and automation all ask `NodeIndex`.
"""

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from trimtab.base.series import Floats
from trimtab.k8s.scheduling.nodes import tolerates, tolerates_all
from trimtab.k8s.selectors import matches
from trimtab.k8s.snapshot import Node
from trimtab.k8s.workloads import NODE_NAME, PodSpec, Requirement, Selector, Toleration

Mask = NDArray[np.bool_]  # by node
Indices = NDArray[np.intp]
_T = TypeVar("_T")


class Topology(NamedTuple):
    """The nodes, grouped by the value of one label. Those without it are one more group."""

    domains: Indices  # by node
    size: int
    labelled: Mask


class NodeIndex:
    """Evaluates selectors and taints on all nodes at once. Do not modify the cached results."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._taints = _numbered([node.taints for node in nodes])
        self._distinct: dict[bytes, Mask] = {}
        self._answers: dict[Hashable, Mask] = {}
        self._values = functools.cache(self._label_values)
        self._meeting = functools.cache(self._meeting_clause)
        self._allocatable = functools.cache(self._allocatable_of)
        self.selected = functools.cache(self._selected)
        self.tolerated = functools.cache(self._tolerated)
        self.soft_taints = functools.cache(self._soft_taints)
        self.topology = functools.cache(self._topology)

    def __reduce__(self) -> tuple[type["NodeIndex"], tuple[Sequence[Node]]]:
        """Pickles the index for worker processes without its caches, which cannot be pickled."""
        return NodeIndex, (self._nodes,)

    def suitable(self, spec: PodSpec, *, now: bool = False) -> Mask:
        """Returns a mask of nodes that fit the pod's affinity, tolerations and extended resources.

        Temporary taints count only with `now`. Equal results are the same array.
        """
        key = (spec.node_terms, spec.tolerations, spec.other_requests, now)
        if (mask := self._answers.get(key)) is None:
            mask = self.selected(spec.node_terms) & self.tolerated(spec.tolerations, now)
            for name, amount in spec.other_requests:
                mask &= self._allocatable(name) >= amount
            mask = self._answers[key] = self._distinct.setdefault(mask.tobytes(), mask)
        return mask

    def _selected(self, terms: tuple[Selector, ...]) -> Mask:
        """Gives the nodes that meet every clause of at least one term."""
        mask = np.zeros(len(self._nodes), bool)
        for term in terms:
            mask |= functools.reduce(np.logical_and, map(self._meeting, term), np.ones_like(mask))
        return mask

    def _meeting_clause(self, clause: Requirement) -> Mask:
        values, numbers = self._values(clause.key)
        if clause.operator == "In":  # by look-up, since a hostname has as many values as nodes
            return np.isin(numbers, [values[each] for each in clause.values if each in values])
        met = [matches({} if each is None else {clause.key: each}, [clause]) for each in values]
        return np.array(met, bool)[numbers]

    def _label_values(self, key: str) -> tuple[dict[str | None, int], Indices]:
        return _numbered(n.name if key == NODE_NAME else n.labels.get(key) for n in self._nodes)

    def _allocatable_of(self, resource: str) -> Floats:
        return np.array([node.other_allocatable.get(resource, 0) for node in self._nodes], float)

    def _tolerated(self, tolerations: tuple[Toleration, ...], now: bool) -> Mask:
        sets, numbers = self._taints
        return np.array([tolerates_all(tolerations, each, now=now) for each in sets], bool)[numbers]

    def _soft_taints(self, tolerations: tuple[Toleration, ...]) -> Floats:
        """Counts each node's PreferNoSchedule taints that are not tolerated."""
        sets, numbers = self._taints
        counts = [
            sum(t.effect == "PreferNoSchedule" and not tolerates(tolerations, t) for t in each)
            for each in sets
        ]
        return np.array(counts, float)[numbers]

    def _topology(self, key: str) -> Topology:
        values, domains = self._values(key)
        return Topology(domains, len(values), domains != values.get(None, -1))


def _numbered(values: Iterable[_T]) -> tuple[dict[_T, int], Indices]:
    """Gives each distinct value a number, and returns the number of every value in order."""
    distinct: dict[_T, int] = {}
    numbers = [distinct.setdefault(each, len(distinct)) for each in values]
    return distinct, np.array(numbers, np.intp)
