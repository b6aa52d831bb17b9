"""Tracks space that pods have freed, but that the filesystem's figures may not show yet.

Without this, a pod would be evicted for space that is about to come back anyway.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from trimtab.base.times import MINUTE, to_millis
from trimtab.features.pressure.model import MEASURES, ContainerStop, Measure, NodeDisk

CLEAN_UP = 2 * MINUTE  # a kubelet removes dead containers once a minute


class FreedSpace(NamedTuple):
    """Records space that was freed because a pod went away or deleted files."""

    uid: str
    shown_by: int  # readings of the filesystem from this time on show the space as free
    measure: Measure
    used: int | None = None  # None if the pod went before the first reading
    others: int = 0  # the value of `outside_pods` before the space was freed


def freed_by_stops(stops: Iterable[ContainerStop]) -> list[FreedSpace]:
    return [
        FreedSpace(s.uid, s.time + CLEAN_UP, measure) for s, measure in product(stops, MEASURES)
    ]


def freed_between(before: NodeDisk, node: NodeDisk, now: int) -> Iterator[FreedSpace]:
    """Finds the space that pods freed between two readings of a node."""
    present = {each.uid: each for each in node.pods}
    for measure in MEASURES:
        others = outside_pods(before, measure)
        for old in before.pods:
            new, used = present.get(old.uid), old[measure].held
            if used and not (new and new[measure].used is not None):
                yield FreedSpace(old.uid, now + CLEAN_UP, measure, used, others)
            elif new and new.time and (freed := used - new[measure].held) > 0:
                yield FreedSpace(old.uid, to_millis(new.time), measure, freed, others)


def not_shown(freed_space: Iterable[FreedSpace], node: NodeDisk) -> list[FreedSpace]:
    return [each for each in freed_space if not node.time or to_millis(node.time) < each.shown_by]


def may_return(freed_space: Sequence[FreedSpace], node: NodeDisk, measure: Measure) -> int:
    """Returns the most space that pods have freed but the node's figures may not show yet."""
    due = [each for each in not_shown(freed_space, node) if each.measure == measure]
    sized = {each.uid for each in node.pods if each[measure].used is not None}
    sized |= {each.uid for each in freed_space if each.used is not None}
    due = [each for each in due if each.used is not None or each.uid not in sized]
    outside = outside_pods(node, measure)
    pending = sum(outside if each.used is None else each.used for each in due)
    return max(0, min(pending, outside - min((each.others for each in due), default=0)))


def outside_pods(node: NodeDisk, measure: Measure) -> int:
    """Returns the used bytes or inodes that no pod is known to hold."""
    used = (node[measure].total or 0) - (node[measure].free or 0)
    return max(0, used - sum(each[measure].held for each in node.pods))
