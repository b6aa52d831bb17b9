"""Keeps the default thresholds from counting space that the kubelet will reclaim by itself.

A stock kubelet lets unused images fill 85% of a disk, and then deletes them only down to 80%, so
healthy nodes have less free than the default threshold. The runtime's `usedBytes` is not used here,
since CRI-O leaves image layers out of it.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction

from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.features.pressure.logic.freed_space import outside_pods
from trimtab.features.pressure.model import (
    CAUSE_SHARE,
    MEASURES,
    DiskGauge,
    Measure,
    NodeDisk,
    NodeImage,
    PressureSettings,
)

LEFT_TO_KUBELET = Note(
    "left-to-kubelet",
    "It has little free, but no pod fills it, or the kubelet can make room by deleting unused "
    "images. That is pressure only under a threshold that you set.",
)
# With more free than this, a stock kubelet has not begun to delete unused images.
_COLLECTS_BELOW = {"bytes": Fraction(15, 100), "inodes": Fraction(5, 100)}
# It collects every 5 minutes, and at once only with less free than this.
_COLLECTS_AT_ONCE_BELOW = {"bytes": Fraction(10, 100), "inodes": Fraction(5, 100)}
_MAX_LISTED_IMAGES = 50  # a stock kubelet lists only this many images in its Node's status


def short_by_default(node: NodeDisk, settings: PressureSettings) -> list[Measure]:
    """Lists the measures in which the node is under a threshold that the user did not set."""
    return [each for each in MEASURES if node[each].shortfall and settings.is_default(each)]


def clear_shortfall_without_cause(
    node: NodeDisk, settings: PressureSettings, pods_write: bool
) -> NodeDisk:
    """Clears a shortfall that no pod causes, unless the kubelet should have reclaimed space by now.

    `pods_write` tells whether the pods' writable layers are on this filesystem.
    """
    gauges = {}
    for measure in short_by_default(node, settings):
        gauge = node[measure]
        largest = max((each[measure].held for each in node.pods if pods_write), default=0)
        caused = largest >= CAUSE_SHARE * (gauge.total or 0)
        if not caused and _has_free(gauge, _COLLECTS_AT_ONCE_BELOW[measure]):
            gauges[measure] = replace(gauge, shortfall=0)
    return _with_gauges(node, gauges)


def subtract_unused_images(
    node: NodeDisk, settings: PressureSettings, images: Sequence[NodeImage]
) -> NodeDisk:
    """Takes the images that no pod uses off the node's shortfall."""
    gauges = {}
    for measure in short_by_default(node, settings):
        unused = _unused(node, measure, images)
        shortfall = max(0, (node[measure].shortfall or 0) - unused)
        gauges[measure] = replace(node[measure], shortfall=shortfall, reclaimable=unused)
    return _with_gauges(node, gauges)


def _unused(node: NodeDisk, measure: Measure, images: Sequence[NodeImage]) -> int:
    """Estimates the bytes or inodes of unused images."""
    outside = outside_pods(node, measure)
    if not 0 < len(images) < _MAX_LISTED_IMAGES and _has_free(
        node[measure], _COLLECTS_BELOW[measure]
    ):
        return outside  # the list is not whole, so all of this may be unused images
    unused = sum(each.size for each in images if not each.in_use)
    if measure == "bytes":
        return min(unused, outside)
    return outside * unused // max(1, sum(each.size for each in images))


def _has_free(gauge: DiskGauge, share: Fraction) -> bool:
    return (gauge.free or 0) >= share * (gauge.total or 0)


def _with_gauges(node: NodeDisk, gauges: Mapping[Measure, DiskGauge]) -> NodeDisk:
    node = replace(node, **{str(measure): gauge for measure, gauge in gauges.items()})
    return node if any(node[each].shortfall for each in MEASURES) else replace(node, verdict="ok")
