"""Judges a node's filesystem: how full it is, what fills it, and how fast it grows."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.base.times import MINUTE, SECOND, format_duration, to_datetime, to_millis
from trimtab.features.pressure.model import (
    MEASURES,
    DiskBreakdown,
    DiskGauge,
    Filesystem,
    LayerUsage,
    Measure,
    NodeDisk,
    PodDisk,
    PressureSettings,
    Verdict,
)
from trimtab.usage.live.model import Disk, NodeSample, PodSample


def judge(sample: NodeSample, settings: PressureSettings, now: int) -> NodeDisk:
    """Returns a node's disk figures and verdict, from its kubelet's summary and its thresholds.

    Where writable layers have a filesystem of their own, that one is judged. The image filesystem
    takes its place if only that is under pressure.
    """
    images = _judge(sample, "image", settings, now)
    if holds_layers(sample, "image"):
        return images
    layers = _judge(sample, "container", settings, now)
    return images if images.verdict == "pressure" != layers.verdict else layers


def _disk(sample: NodeSample, filesystem: Filesystem) -> Disk | None:
    return sample.image_fs if filesystem == "image" else sample.container_fs


def _judge(
    sample: NodeSample, filesystem: Filesystem, settings: PressureSettings, now: int
) -> NodeDisk:
    disk = _disk(sample, filesystem) or Disk()
    time = min(times_of(sample, filesystem), default=None)
    has_volumes = _is_same(sample.fs, disk)  # logs and volumes are on node.fs
    gauges = {each: _gauge(disk, each, settings) for each in MEASURES}
    oldest = now - settings.max_age
    return NodeDisk(
        name=sample.name,
        verdict=_verdict(gauges, settings, None if time is None else abs(now - time)),
        filesystem=filesystem,
        time=None if time is None else to_datetime(time),
        bytes=gauges["bytes"],
        inodes=gauges["inodes"],
        pods=tuple(_pod(each, oldest, has_volumes) for each in sample.pods if each.uid),
    )


def is_on(settings: PressureSettings) -> bool:
    return settings.enabled and bool(settings.min_free or settings.min_inodes_free)


def times_of(sample: NodeSample, filesystem: Filesystem) -> list[int]:
    """Lists when the filesystem was measured, by the runtime and by cAdvisor."""
    # The runtime dates imageFs, but its free space comes from cAdvisor, which dates node.fs.
    disks = (disk, sample.fs) if (disk := _disk(sample, filesystem)) else ()
    return [each.time for each in disks if each and each.time is not None]


def _gauge(disk: Disk, measure: Measure, settings: PressureSettings) -> DiskGauge:
    free, total = disk.available_bytes, disk.capacity_bytes
    if measure == "inodes":
        free, total = disk.inodes_free, disk.inodes
    threshold = settings.thresholds(measure).min_free
    if free is None or free < 0 or (total is not None and (total < 1 or free > total)):
        return DiskGauge()
    if not threshold or (total is None and (threshold.relative or measure == "bytes")):
        return DiskGauge(free=free, total=total)
    wanted = math.ceil(threshold.of(total or 0))
    return DiskGauge(free=free, total=total, min_free=wanted, shortfall=max(0, wanted - free))


def _verdict(
    gauges: dict[Measure, DiskGauge], settings: PressureSettings, age: int | None
) -> Verdict:
    if not is_on(settings):
        return "disabled"
    if age is None:
        return "unknown"
    if age > settings.max_age:
        return "stale"
    if settings.min_disk:
        if (capacity := gauges["bytes"].total) is None:
            return "unknown"
        if capacity < settings.min_disk:
            return "exempt"
    if any(each.shortfall for each in gauges.values()):
        return "pressure"
    # Some filesystems have no inodes to count, so bytes are enough where they are watched.
    deciding = gauges["bytes" if settings.min_free else "inodes"]
    return "unknown" if deciding.shortfall is None else "ok"


def _used(disks: Iterable[Disk | None], measure: Measure) -> int | None:
    """Sums the used bytes or inodes of these disks. It returns None if no disk reports them."""
    figures = (d.used_bytes if measure == "bytes" else d.inodes_used for d in disks if d)
    known = [each for each in figures if each is not None]
    return sum(known) if known else None


def _pod(pod: PodSample, oldest: int, has_volumes: bool) -> PodDisk:
    layers = [each.rootfs for each in pod.containers if each.rootfs]
    fresh = [each for each in layers if each.time is None or each.time >= oldest]
    time = min((each.time for each in fresh if each.time), default=None)

    def usage(measure: Measure) -> LayerUsage:
        more = _logs_and_volumes(pod, measure) if has_volumes and fresh else None
        return LayerUsage(_used(fresh, measure), logs_and_volumes=more)

    return PodDisk(
        namespace=pod.namespace,
        pod=pod.name,
        uid=pod.uid or "",
        time=None if time is None else to_datetime(time),
        bytes=usage("bytes"),
        inodes=usage("inodes"),
    )


def _is_same(one: Disk | None, other: Disk | None) -> bool:
    """Tells whether two sets of figures are of one filesystem, as a summary names no devices.

    Two disks may have the same size, so their free space must also agree to 1% of that.
    """
    if not (one and other and one.capacity_bytes) or one.capacity_bytes != other.capacity_bytes:
        return False
    if one.available_bytes is None or other.available_bytes is None:
        return True
    return abs(one.available_bytes - other.available_bytes) <= one.capacity_bytes / 100


def holds_layers(sample: NodeSample, filesystem: Filesystem) -> bool:
    """Tells whether the pods' writable layers are on this filesystem, and not on another."""
    layers = sample.container_fs
    return not (layers and layers.capacity_bytes) or _is_same(layers, _disk(sample, filesystem))


def breakdown(
    sample: NodeSample, node: NodeDisk, measure: Measure, evictable: int
) -> DiskBreakdown | None:
    gauge = node[measure]
    if gauge.total is None or gauge.free is None:
        return None
    used = gauge.total - gauge.free
    layers = (each[measure].used or 0 for each in node.pods)
    pods = sum(layers) if holds_layers(sample, node.filesystem) else 0
    stored = _used([sample.image_fs], measure)  # the runtime counts the pods' layers in it
    images = None
    if stored is not None and node.filesystem == "image":
        images = max(0, min(stored, used) - pods)
    known = [n for pod in node.pods if (n := pod[measure].logs_and_volumes) is not None]
    logs_and_volumes = sum(known) if known else None
    return DiskBreakdown(
        measure=measure,
        used=used,
        pods=pods,
        evictable=evictable,
        images=images,
        logs_and_volumes=logs_and_volumes,
        unexplained=max(0, used - pods - (images or 0) - (logs_and_volumes or 0)),
    )


def _logs_and_volumes(pod: PodSample, measure: Measure) -> int | None:
    whole = _used([pod.ephemeral], measure)
    layers = _used((each.rootfs for each in pod.containers), measure)
    return None if whole is None or layers is None else max(0, whole - layers)


class _Point(NamedTuple):
    time: int
    used: int


class Trend(NamedTuple):
    start: _Point  # growth is measured from here
    next_start: _Point  # replaces `start` once it is a minute old


Trends = Mapping[tuple[str, Measure], Trend]  # by a pod's UID, or by "" for the node


def with_growth(node: NodeDisk, before: Trends) -> tuple[NodeDisk, Trends]:
    """Returns the node with growth rates over the last 1-2 minutes, and the next call's trends."""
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

    def gauge(measure: Measure) -> DiskGauge:
        free = node[measure].free
        growth = rate(("", measure), node.time, None if free is None else -free)
        seconds = round(free / growth) if free is not None and growth and growth > 0 else None
        return replace(node[measure], growth=growth, seconds_to_full=seconds)

    def use(pod: PodDisk, measure: Measure) -> LayerUsage:
        return replace(pod[measure], growth=rate((pod.uid, measure), pod.time, pod[measure].used))

    pods = tuple(replace(p, bytes=use(p, "bytes"), inodes=use(p, "inodes")) for p in node.pods)
    return replace(node, bytes=gauge("bytes"), inodes=gauge("inodes"), pods=pods), after


def unjudged(node: NodeDisk, now: int) -> Note:
    """Returns the note that explains why a node's verdict is `unknown` or `stale`."""
    if node.verdict == "unknown" or not node.time:
        message = f"Its kubelet gives too little on the {node.filesystem} filesystem to judge."
        return Note("no-figures", message)
    age = format_duration(abs(now - to_millis(node.time)), terms=2)
    advice = "check its kubelet and its clock, or raise --max-age"
    return Note("stale", f"Its figures are {age} old, so nothing is done; {advice}.")
