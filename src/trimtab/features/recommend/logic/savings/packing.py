"""Packs pods onto few nodes.

The pods with the fewest suitable nodes go first. For them it opens the nodes that their sum needs
at the least, and deals them out, largest first, each to the node with most room of the kind that it
takes. That mixes CPU-heavy, memory-heavy and tiny pods, where first-fit strands one resource on
every node. It opens another node only for a pod that fits nowhere.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.series import Floats
from trimtab.k8s.scheduling.conflicts import Conflicts
from trimtab.k8s.scheduling.node_filter import Indices, Mask


class Batch(NamedTuple):
    """Identical pods. Each must fit on some suitable node that holds only its daemons."""

    need: tuple[float, ...]  # of each resource, in whole units so that sums are exact
    pods: int
    suitable: Mask  # one array for all batches with the same nodes
    marks: Conflicts = Conflicts()


class NodeSpace(NamedTuple):
    """Nodes, in the order in which to use them. Arrays of room are by resource, then node."""

    fresh: Floats  # room beside the daemons, as a new node of the same kind would have
    room: Floats  # beside the pods that cannot move as well
    kept: Mask  # needed whatever else happens
    marked: Mapping[Hashable, Sequence[int]] = {}  # by the pods that are there already


def pack(space: NodeSpace, batches: Sequence[Batch]) -> Indices:
    """Returns the nodes that are needed. A repeated node stands for a new one like it."""
    pools: dict[int, list[Batch]] = defaultdict(list)
    for batch in batches:
        pools[id(batch.suitable)].append(batch)
    packer = _Packer(space)
    for pool in sorted(pools.values(), key=lambda each: np.count_nonzero(each[0].suitable)):
        packer.place(pool)
    return packer.models[packer.used]


class _Packer:
    def __init__(self, space: NodeSpace) -> None:
        self._fresh = space.fresh
        self._room = space.room.copy()
        self._scale = np.maximum(space.fresh.mean(axis=1), 1)
        self._marked = defaultdict(list, {mark: list(at) for mark, at in space.marked.items()})
        self.models = np.arange(len(space.kept))  # the actual node that each is, or copies
        self.used = space.kept.copy()

    def place(self, pool: Sequence[Batch]) -> None:
        """Places batches that all have the same suitable nodes."""
        needs = np.array([batch.need for batch in pool], float)
        total = np.array([batch.pods for batch in pool]) @ needs
        suitable = pool[0].suitable[self.models]
        opened = self._opened(suitable, total)
        shares = needs / self._scale
        # A resource weighs as much as it is scarce.
        scarcity = total / np.maximum(self._room[:, opened].sum(axis=1), 1)
        weights = shares * scarcity / self._scale
        for index in np.argsort(-(shares * scarcity).max(axis=1), kind="stable").tolist():
            batch, need = pool[index], needs[index, :, None]
            left = batch.pods
            while left:
                fitting = self._fitting(batch, need, opened).nonzero()[0]
                if len(fitting):
                    left -= self._deal(batch, need, weights[index], fitting, left)
                else:
                    node = self._another(batch, need)
                    opened = np.append(opened, np.zeros(len(self.used) - len(opened), bool))
                    opened[node] = True
                    left -= self._fill(batch, need, node, left)

    def _opened(self, suitable: Mask, total: Floats) -> Mask:
        """The nodes in use, and as many more as it takes to hold the total."""
        opened = suitable & self.used
        spare = np.flatnonzero(suitable & ~self.used)
        lacking = total - self._room[:, opened].sum(axis=1)
        room = self._room[:, spare]
        before = room.cumsum(axis=1) - room
        opened[spare[(before < lacking[:, None]).any(axis=0)]] = True
        return opened

    def _deal(self, batch: Batch, need: Floats, weights: Floats, nodes: Indices, pods: int) -> int:
        """Puts one pod on each of the best of these nodes, and returns how many it placed."""
        if len(nodes) > pods:
            merit = weights.dot(self._room)[nodes]
            best = merit.argmax() if pods == 1 else merit.argpartition(-pods)[-pods:]
            nodes = nodes[best].reshape(-1)
        self._put(batch, need, nodes.tolist())
        return len(nodes)

    def _fill(self, batch: Batch, need: Floats, node: int, pods: int) -> int:
        taken = need[:, 0] > 0
        pods = min(pods, int((self._room[taken, node] // need[taken, 0]).min()))
        if not batch.marks.holds.isdisjoint(batch.marks.avoids):
            pods = 1
        self._put(batch, need * pods, [node])
        return pods

    def _fitting(self, batch: Batch, need: Floats, among: Mask) -> Mask:
        fits: Mask = np.logical_and.reduce(self._room >= need) & among
        for mark in batch.marks.avoids:
            if at := self._marked.get(mark):
                fits[at] = False
        return fits

    def _put(self, batch: Batch, need: Floats, nodes: list[int]) -> None:
        # A slice is several times quicker than a list, and most batches are small.
        at = slice(nodes[0], nodes[0] + 1) if len(nodes) == 1 else np.array(nodes)
        self._room[:, at] -= need
        self.used[at] = True
        for mark in batch.marks.holds:
            self._marked[mark] += nodes

    def _another(self, batch: Batch, need: Floats) -> int:
        """The first spare node that can take the pod, or else a new one."""
        fits = self._fitting(batch, need, batch.suitable[self.models])
        if fits.any():
            return int(fits.argmax())
        model = ((self._fresh >= need).all(axis=0) & batch.suitable).argmax()
        self._room = np.column_stack([self._room, self._fresh[:, model]])
        self.models = np.append(self.models, model)
        self.used = np.append(self.used, False)
        return len(self.used) - 1
