"""Empties underused nodes, the emptiest first. No pod moves unless all the pods of its node do."""

import numpy as np

from trimtab.base.notes import Note
from trimtab.features.rebalance.logic import reasons
from trimtab.features.rebalance.logic.simulation import Rehearsal


def pack(stage: Rehearsal) -> dict[int, Note]:
    """Makes the moves, and says which pods keep their nodes from emptying.

    Each move changes what the scheduler prefers, so rounds go on until one finds nothing.
    """
    sources = sorted(np.flatnonzero(stage.scales.under()).tolist(), key=stage.scales.fullness)
    receivers: set[int] = set()  # any node that a pod may reach must stay
    while True:
        made = len(stage.steps)
        left: dict[int, Note] = {}
        for node in sources:
            if node not in receivers and not stage.emptying[node] and stage.pods_to_drain(node):
                start = len(stage.steps)
                left |= _empty(stage, node)
                receivers.update(*(step.landings for step in stage.steps[start:]))
        if len(stage.steps) == made:
            return left


def _empty(stage: Rehearsal, node: int) -> dict[int, Note]:
    """Moves every pod off the node, or moves none and returns the pods that are in the way."""
    start, leaving = len(stage.steps), set(stage.pods_to_drain(node))
    pods = [pod for pod in stage.pods_on(node) if pod in leaving]
    if barred := {pod: note for pod in pods if (note := stage.barred(pod))}:
        return barred
    if stage.exhausted():
        return {pods[0]: reasons.CUT_SHORT}
    # The largest go first, while there is most room.
    for index in np.argsort(-stage.scales.shares(pods, node).max(axis=0), kind="stable"):
        verdict = stage.judge(pods[index])
        if isinstance(verdict, Note):
            stage.rewind(start)
            return {pods[index]: verdict}
        stage.take(verdict)
    stage.emptying[node] = True
    return {}
