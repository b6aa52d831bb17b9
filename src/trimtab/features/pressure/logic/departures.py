"""Space that has left the pods' figures, but may not have come back to the disk's yet."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from trimtab.base.times import MINUTE, to_millis
from trimtab.features.pressure.model import MEASURES, Measure, NodeDisk, Stop

CLEAN_UP = 2 * MINUTE  # a kubelet removes dead containers once a minute


class Departure(NamedTuple):
    """Of a pod, or of files that it deleted."""

    uid: str
    shown_by: int  # a reading of the disk from then on has the space back
    measure: Measure
    used: int | None = None  # None if it went before the first reading
    others: int = 0  # what was in use outside the pods before it went


def from_stops(stops: Iterable[Stop]) -> list[Departure]:
    return [Departure(s.uid, s.time + CLEAN_UP, measure) for s, measure in product(stops, MEASURES)]


def between(before: NodeDisk, node: NodeDisk, now: int) -> Iterator[Departure]:
    present = {each.uid: each for each in node.pods}
    for measure in MEASURES:
        others = outside_pods(before, measure)
        for old in before.pods:
            new, used = present.get(old.uid), old[measure].used or 0
            if used and not (new and new[measure].used is not None):
                yield Departure(old.uid, now + CLEAN_UP, measure, used, others)
            elif new and new.time and (freed := used - (new[measure].used or 0)) > 0:
                yield Departure(old.uid, to_millis(new.time), measure, freed, others)


def not_shown(departures: Iterable[Departure], node: NodeDisk) -> list[Departure]:
    return [each for each in departures if not node.time or to_millis(node.time) < each.shown_by]


def may_return(departures: Sequence[Departure], node: NodeDisk, measure: Measure) -> int:
    """The most that may still come back by itself."""
    due = [each for each in not_shown(departures, node) if each.measure == measure]
    sized = {each.uid for each in node.pods if each[measure].used is not None}
    sized |= {each.uid for each in departures if each.used is not None}
    due = [each for each in due if each.used is not None or each.uid not in sized]
    outside = outside_pods(node, measure)
    held = sum(outside if each.used is None else each.used for each in due)
    return max(0, min(held, outside - min((each.others for each in due), default=0)))


def outside_pods(node: NodeDisk, measure: Measure) -> int:
    used = (node[measure].total or 0) - (node[measure].free or 0)
    return max(0, used - sum(each[measure].used or 0 for each in node.pods))
