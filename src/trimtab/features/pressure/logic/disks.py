"""One kubelet's summary, judged: is the filesystem too full, and what is on it?"""

import math
from collections.abc import Iterable

from trimtab.base.times import to_datetime
from trimtab.features.pressure.model import (
    MEASURES,
    Breakdown,
    Gauge,
    Measure,
    NodeDisk,
    PodDisk,
    Settings,
    Use,
    Verdict,
)
from trimtab.usage.live.model import Disk, NodeSample, PodSample


def judge(sample: NodeSample, settings: Settings, now: int) -> NodeDisk:
    disk, time = sample.image_fs or Disk(), min(times_of(sample), default=None)
    gauges = {each: _gauge(disk, each, settings) for each in MEASURES}
    oldest = now - settings.max_age
    return NodeDisk(
        name=sample.name,
        verdict=_verdict(gauges, settings, None if time is None else abs(now - time)),
        time=None if time is None else to_datetime(time),
        bytes=gauges["bytes"],
        inodes=gauges["inodes"],
        pods=tuple(_pod(each, oldest) for each in sample.pods if each.uid),
    )


def is_on(settings: Settings) -> bool:
    return settings.enabled and bool(settings.min_free or settings.min_inodes_free)


def times_of(sample: NodeSample) -> list[int]:
    """The runtime dates imageFs, but its free space comes from cAdvisor, which dates node.fs."""
    disks = (sample.image_fs, sample.fs) if sample.image_fs else ()
    return [each.time for each in disks if each and each.time is not None]


def _gauge(disk: Disk, measure: Measure, settings: Settings) -> Gauge:
    free, total = disk.available_bytes, disk.capacity_bytes
    if measure == "inodes":
        free, total = disk.inodes_free, disk.inodes
    threshold = settings.limits(measure).min_free
    if free is None or free < 0 or (total is not None and (total < 1 or free > total)):
        return Gauge()
    if not threshold or (total is None and (threshold.relative or measure == "bytes")):
        return Gauge(free=free, total=total)
    wanted = math.ceil(threshold.of(total or 0))
    return Gauge(free=free, total=total, min_free=wanted, shortfall=max(0, wanted - free))


def _verdict(gauges: dict[Measure, Gauge], settings: Settings, age: int | None) -> Verdict:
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
    return (
        "unknown" if gauges["bytes" if settings.min_free else "inodes"].shortfall is None else "ok"
    )


def _used(disks: Iterable[Disk | None], measure: Measure) -> int | None:
    """The sum of what is reported."""
    figures = (d.used_bytes if measure == "bytes" else d.inodes_used for d in disks if d)
    known = [each for each in figures if each is not None]
    return sum(known) if known else None


def _pod(pod: PodSample, oldest: int) -> PodDisk:
    layers = [each.rootfs for each in pod.containers if each.rootfs]
    fresh = [each for each in layers if each.time is None or each.time >= oldest]
    time = min((each.time for each in fresh if each.time), default=None)
    return PodDisk(
        namespace=pod.namespace,
        pod=pod.name,
        uid=pod.uid or "",
        time=None if time is None else to_datetime(time),
        bytes=Use(_used(fresh, "bytes")),
        inodes=Use(_used(fresh, "inodes")),
    )


def _is_image_fs(other: Disk | None, sample: NodeSample) -> bool:
    """The summary names no devices, so one of the same size is taken to be the same."""
    return bool(
        other and sample.image_fs and other.capacity_bytes == sample.image_fs.capacity_bytes
    )


def holds_layers(sample: NodeSample) -> bool:
    """Not where the runtime keeps them apart from its images."""
    apart = sample.container_fs
    return not (apart and apart.capacity_bytes) or _is_image_fs(apart, sample)


def breakdown(
    sample: NodeSample, node: NodeDisk, measure: Measure, evictable: int
) -> Breakdown | None:
    gauge = node[measure]
    if gauge.total is None or gauge.free is None:
        return None
    used = gauge.total - gauge.free
    pods = sum(each[measure].used or 0 for each in node.pods) if holds_layers(sample) else 0
    stored = _used([sample.image_fs], measure)  # the runtime counts the pods' layers in it
    images = None if stored is None else max(0, min(stored, used) - pods)
    beside = None
    if _is_image_fs(sample.fs, sample):
        known = [extra for pod in sample.pods if (extra := _beside(pod, measure)) is not None]
        beside = sum(known) if known else None
    return Breakdown(
        measure=measure,
        used=used,
        pods=pods,
        evictable=evictable,
        images=images,
        logs_and_volumes=beside,
        unexplained=max(0, used - pods - (images or 0) - (beside or 0)),
    )


def _beside(pod: PodSample, measure: Measure) -> int | None:
    whole = _used([pod.ephemeral], measure)
    layers = _used((each.rootfs for each in pod.containers), measure)
    return None if whole is None or layers is None else max(0, whole - layers)
