"""How fast disks and pods grow, over the last one to two minutes of readings."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.times import MINUTE, SECOND, to_millis
from trimtab.features.pressure.model import Gauge, Measure, NodeDisk, PodDisk, Use


class _Point(NamedTuple):
    time: int
    used: int


class Trend(NamedTuple):
    start: _Point
    next_start: _Point


Trends = Mapping[tuple[str, Measure], Trend]  # by a pod's UID, or empty for the node


def with_growth(node: NodeDisk, before: Trends) -> tuple[NodeDisk, Trends]:
    """The Trends are for this node's next reading."""
    after: dict[tuple[str, Measure], Trend] = {}

    def rate(key: tuple[str, Measure], time: datetime | None, used: int | None) -> float | None:
        if time is None or used is None:
            return None
        point = _Point(to_millis(time), used)
        start, next_start = before.get(key, (point, point))
        if point.time - next_start.time >= MINUTE:
            start, next_start = next_start, point
        after[key] = Trend(start, next_start)
        elapsed = point.time - start.time
        return (point.used - start.used) * SECOND / elapsed if elapsed > 0 else None

    def gauge(measure: Measure) -> Gauge:
        free = node[measure].free
        growth = rate(("", measure), node.time, None if free is None else -free)
        left = round(free / growth) if free is not None and growth and growth > 0 else None
        return replace(node[measure], growth=growth, seconds_to_full=left)

    def use(pod: PodDisk, measure: Measure) -> Use:
        return Use(pod[measure].used, rate((pod.uid, measure), pod.time, pod[measure].used))

    pods = tuple(replace(p, bytes=use(p, "bytes"), inodes=use(p, "inodes")) for p in node.pods)
    return replace(node, bytes=gauge("bytes"), inodes=gauge("inodes"), pods=pods), after
