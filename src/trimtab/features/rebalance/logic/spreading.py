"""Brings overloaded nodes under their thresholds with the fewest, then the least harmful, moves."""

import itertools
from collections.abc import Iterator

import numpy as np

from trimtab.base.notes import Note
from trimtab.features.rebalance.logic import reasons
from trimtab.features.rebalance.logic.simulation import Rehearsal, Step

# A move that leaves its node overloaded must take at least this share of the node off the excess.
WORTHWHILE = 0.01
_PAIRS_TRIED = 40


def spread(stage: Rehearsal) -> dict[int, Note]:
    """Makes the moves, and says for pods that were considered why they stay.

    Nodes that one move clears go first, then two, so that a hopeless node cannot use up their room.
    Each move changes what the scheduler prefers, so rounds go on until one finds nothing.
    """
    scales = stage.scales
    left: dict[int, Note] = {}
    for depth in itertools.count(1):
        made = len(stage.steps)
        sources = np.flatnonzero(scales.over()).tolist()
        for node in sorted(sources, key=lambda each: -round(scales.excess(each).max(), 9)):
            if not stage.exhausted():
                _Source(stage, node, left).relieve(depth)
        if depth > 2 and len(stage.steps) == made:
            break
    return left


class _Source:
    def __init__(self, stage: Rehearsal, node: int, left: dict[int, Note]) -> None:
        self._stage, self._node, self._left = stage, node, left
        self._pods = [pod for pod in stage.pods_on(node) if not stage.barred(pod)]
        self._shares = stage.scales.shares(self._pods, node)
        self._refused: set[int] = set()

    def relieve(self, depth: int) -> None:
        if self._stage.goal.measure == "query":
            for pod in self._pods:
                self._move(pod)
        elif not any(self._move_all(group) for group in self._enough(depth)) and depth > 2:
            self._chip_away()

    def _enough(self, depth: int) -> Iterator[tuple[int, ...]]:
        """Pods, then pairs, that would clear the node; the least harmful first."""
        pods, shares = self._pods, self._shares
        excess = self._stage.scales.excess(self._node)[:, None]
        for index in np.flatnonzero((shares >= excess).all(axis=0)):
            yield (pods[index],)
        if depth > 1:
            clears = (shares[:, :, None] + shares[:, None, :] >= excess[:, :, None]).all(axis=0)
            pairs = ((pods[i], pods[j]) for j, i in np.argwhere(np.tril(clears, -1)).tolist())
            hopeful = (pair for pair in pairs if self._refused.isdisjoint(pair))
            for pair in itertools.islice(hopeful, len(pods) + _PAIRS_TRIED):
                yield pair
                if self._refused.isdisjoint(pair[1:]):
                    yield pair[::-1]

    def _move_all(self, group: tuple[int, ...]) -> bool:
        start = len(self._stage.steps)
        for pod in group:
            if pod in self._refused or not self._move(pod):
                if len(self._stage.steps) == start:
                    self._refused.add(pod)
                self._stage.rewind(start)
                return False
        return True

    def _chip_away(self) -> None:
        """The greatest relief first. Small moves are kept only if they end by clearing the node."""
        stage = self._stage
        keep = len(stage.steps)
        waiting = np.array([pod not in self._refused for pod in self._pods], bool)
        while (excess := stage.scales.excess(self._node)).any():
            relief = np.minimum(self._shares, excess[:, None]).sum(axis=0).round(9) * waiting
            hopeless = (self._shares @ waiting < excess).any()
            if relief.max(initial=0) < (WORTHWHILE if hopeless else 1e-9):
                stage.rewind(keep)
                for index in np.flatnonzero(waiting):
                    self._left[self._pods[index]] = reasons.NO_HELP
                return
            best = int(relief.argmax())
            waiting[best] = False
            if self._move(self._pods[best]) and relief[best] >= WORTHWHILE:
                keep = len(stage.steps)

    def _move(self, pod: int) -> bool:
        verdict = self._stage.judge(pod)
        if isinstance(verdict, Step):
            self._stage.take(verdict)
        self._left[pod] = verdict if isinstance(verdict, Note) else reasons.NO_HELP
        return isinstance(verdict, Step)
