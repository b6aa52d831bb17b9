"""Packs pods onto few nodes.

The pods with the fewest suitable nodes go first. The packer opens the fewest nodes that could hold
their sum. It then puts each pod, largest first, on the node with most free capacity of the kind
that the pod takes. That mixes CPU-heavy, memory-heavy and tiny pods, where first-fit strands one
resource on every node. It opens another node only for a pod that fits nowhere.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.grouping import group_by
from trimtab.base.series import Floats
from trimtab.k8s.scheduling.conflicts import Conflicts
from trimtab.k8s.scheduling.node_filter import Indices, Mask


class Batch(NamedTuple):
    """A number of identical pods to pack. One must fit a suitable node with only DaemonSets."""

    need: tuple[float, ...]  # of each resource, in whole units so that sums are exact
    pods: int
    suitable: Mask  # one array for all batches with the same nodes
    conflicts: Conflicts = Conflicts()


class NodeSpace(NamedTuple):
    """The nodes to pack onto, in order of preference. Capacities are by resource, then node."""

    empty_free: Floats  # what DaemonSets leave, as on a new node of the same kind
    free: Floats  # what is left of that by the pods that cannot move
    kept: Mask  # needed whatever else happens
    nodes_holding: Mapping[Hashable, Sequence[int]] = {}  # each token of Conflicts


def pack(space: NodeSpace, batches: Sequence[Batch]) -> Indices:
    """Packs the pods, and returns the used nodes' indexes. A repeated index is an added node."""
    pools = group_by(batches, lambda batch: id(batch.suitable))
    packer = _Packer(space)
    for pool in sorted(pools.values(), key=lambda each: np.count_nonzero(each[0].suitable)):
        packer.place(pool)
    return packer.originals[packer.used]


class _Packer:
    def __init__(self, space: NodeSpace) -> None:
        self._empty_free = space.empty_free
        self._free = space.free.copy()
        self._scale = np.maximum(space.empty_free.mean(axis=1), 1)
        self._nodes_holding = defaultdict(
            list, {token: list(at) for token, at in space.nodes_holding.items()}
        )
        self.originals = np.arange(len(space.kept))  # the actual node that each is, or copies
        self.used = space.kept.copy()

    def place(self, pool: Sequence[Batch]) -> None:
        """Places batches that all have the same suitable nodes."""
        needs = np.array([batch.need for batch in pool], float)
        total = np.array([batch.pods for batch in pool]) @ needs
        suitable = pool[0].suitable[self.originals]
        opened = self._opened(suitable, total)
        shares = needs / self._scale
        # A resource weighs as much as it is scarce.
        scarcity = total / np.maximum(self._free[:, opened].sum(axis=1), 1)
        weights = shares * scarcity / self._scale
        for index in np.argsort(-(shares * scarcity).max(axis=1), kind="stable").tolist():
            batch, need = pool[index], needs[index, :, None]
            remaining = batch.pods
            while remaining:
                fitting = self._fitting(batch, need, opened).nonzero()[0]
                if len(fitting):
                    remaining -= self._spread(batch, need, weights[index], fitting, remaining)
                else:
                    node = self._open_node(batch, need)
                    opened = np.append(opened, np.zeros(len(self.used) - len(opened), bool))
                    opened[node] = True
                    remaining -= self._fill(batch, need, node, remaining)

    def _opened(self, suitable: Mask, total: Floats) -> Mask:
        """Returns a mask of the suitable nodes in use, plus enough spare ones to fit `total`."""
        opened = suitable & self.used
        spare = np.flatnonzero(suitable & ~self.used)
        lacking = total - self._free[:, opened].sum(axis=1)
        free = self._free[:, spare]
        before = free.cumsum(axis=1) - free
        opened[spare[(before < lacking[:, None]).any(axis=0)]] = True
        return opened

    def _spread(
        self, batch: Batch, need: Floats, weights: Floats, nodes: Indices, pods: int
    ) -> int:
        """Puts one pod on each of the `nodes` with most free capacity, and returns the count."""
        if len(nodes) > pods:
            score = weights.dot(self._free)[nodes]
            best = score.argmax() if pods == 1 else score.argpartition(-pods)[-pods:]
            nodes = nodes[best].reshape(-1)
        self._put(batch, need, nodes.tolist())
        return len(nodes)

    def _fill(self, batch: Batch, need: Floats, node: int, pods: int) -> int:
        taken = need[:, 0] > 0
        pods = min(pods, int((self._free[taken, node] // need[taken, 0]).min()))
        if not batch.conflicts.holds.isdisjoint(batch.conflicts.avoids):
            pods = 1
        self._put(batch, need * pods, [node])
        return pods

    def _fitting(self, batch: Batch, need: Floats, among: Mask) -> Mask:
        fits: Mask = np.logical_and.reduce(self._free >= need) & among
        for token in batch.conflicts.avoids:
            if at := self._nodes_holding.get(token):
                fits[at] = False
        return fits

    def _put(self, batch: Batch, need: Floats, nodes: list[int]) -> None:
        # A slice is several times quicker than a list, and most batches are small.
        at = slice(nodes[0], nodes[0] + 1) if len(nodes) == 1 else np.array(nodes)
        self._free[:, at] -= need
        self.used[at] = True
        for token in batch.conflicts.holds:
            self._nodes_holding[token] += nodes

    def _open_node(self, batch: Batch, need: Floats) -> int:
        """Returns the index of the first spare node that fits the pod, adding one if none does."""
        fits = self._fitting(batch, need, batch.suitable[self.originals])
        if fits.any():
            return int(fits.argmax())
        original = ((self._empty_free >= need).all(axis=0) & batch.suitable).argmax()
        self._free = np.column_stack([self._free, self._empty_free[:, original]])
        self.originals = np.append(self.originals, original)
        self.used = np.append(self.used, False)
        return len(self.used) - 1
