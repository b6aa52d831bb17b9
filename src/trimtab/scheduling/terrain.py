"""What nodes' labels and taints mean for a pod, for all nodes at once."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from trimtab.model.balance import NODE_NAME, Rules, Selector
from trimtab.model.cluster import Node, Taint
from trimtab.model.usage import Floats
from trimtab.model.workloads import Toleration
from trimtab.scheduling.fit import Mask, NodeIndex, numbered
from trimtab.scheduling.packing import Indices
from trimtab.scheduling.placement import bears

CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Topology(NamedTuple):
    """The nodes, grouped by the value of one label. Those without it are one more group."""

    domains: Indices  # by node
    size: int
    labelled: Mask


class Terrain:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._index = NodeIndex(
            [structs.replace(node, labels={**node.labels, NODE_NAME: node.name}) for node in nodes]
        )
        self._taints = numbered([node.taints for node in nodes])
        self.selected = functools.cache(self._selected)
        self.tolerated = functools.cache(self._tolerated)
        self.disliked = functools.cache(self._disliked)
        self.topology = functools.cache(self._topology)

    def suitable(self, rules: Rules) -> Mask:
        mask = self.selected(rules.node_terms) & self.tolerated(rules.tolerations)
        for terms in rules.volume_terms:
            mask &= self.selected(terms)
        return mask

    def _selected(self, terms: tuple[Selector, ...]) -> Mask:
        mask = np.zeros(len(self._nodes), bool)
        for term in terms:
            mask |= self._index.selected(term)
        return mask

    def _tolerated(self, tolerations: tuple[Toleration, ...]) -> Mask:
        return np.logical_not(self._untolerated(tolerations, ("NoSchedule", "NoExecute")))

    def _disliked(self, tolerations: tuple[Toleration, ...]) -> Floats:
        return self._untolerated(tolerations, ("PreferNoSchedule",))

    def _untolerated(self, tolerations: Sequence[Toleration], effects: Sequence[str]) -> Floats:
        sets, numbers = self._taints
        counts = [
            sum(each.effect in effects and not bears(tolerations, each) for each in taints)
            for taints in sets
        ]
        return np.array(counts, float)[numbers]

    def _topology(self, key: str) -> Topology:
        values, domains = numbered([node.labels.get(key) for node in self._nodes])
        return Topology(domains, len(values), domains != values.get(None, -1))
