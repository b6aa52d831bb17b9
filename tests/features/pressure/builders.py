"""Builds nodes, pods and readings, and runs the pure decisions on them."""

from trimtab.base.documents import parse_documents
from trimtab.features.pressure.logic.configuration import (
    parse_configurations,
    parse_threshold,
    settings_for,
)
from trimtab.features.pressure.logic.disks import judge
from trimtab.features.pressure.logic.victims import QOS, choose
from trimtab.features.pressure.model import DiskUser, PressureSettings
from trimtab.k8s.annotations import is_static
from trimtab.k8s.workloads import ObjectReference, PodSpec, SharedMetadata
from trimtab.usage.live.model import ContainerSample, Disk, NodeSample, PodSample

GI, NOW = 2**30, 1_800_000_000_000
RECLAIMED, SYSTEM = {QOS: "reclaimed_cores"}, {QOS: "system_cores"}


def settings(min_free="10%", **more):
    given = {"min_free": min_free, **more}
    return PressureSettings(
        **{k: parse_threshold(v) if isinstance(v, str) else v for k, v in given.items()}
    )


def configuration(fields, spec="", eviction=""):
    lines = "".join(f"        {key}: {value}\n" for key, value in fields.items())
    return (
        "apiVersion: config.katalyst.kubewharf.io/v1alpha1\nkind: AdminQoSConfiguration\n"
        f"spec:\n  {spec}\n  config:\n    evictionConfig:\n      {eviction}\n"
        f"      rootfsPressureEvictionConfig:\n{lines}"
    )


def configured(text, labels=None, flags=None):
    found = parse_configurations(parse_documents(text, "the file"))
    return settings_for(labels or {}, flags or PressureSettings(), found)


def pod(name, used=None, inodes=None, time=NOW, **more):
    layer = Disk(time, used_bytes=used, inodes_used=inodes)
    return PodSample("shop", name, (ContainerSample("app", rootfs=layer),), name, **more)


def sample(*pods, free=GI, size=100 * GI, inodes_free=900, inodes=1000, time=NOW, **more):
    disk = Disk(time, more.pop("stored", None), free, size, None, inodes_free, inodes)
    return NodeSample("one", pods=pods, image_fs=disk, **more)


def disk_user(name, namespace="shop", labels=(), annotations=(), priority=0, **fields):
    annotations, spec = dict(annotations), PodSpec((), priority=priority)
    owner = ObjectReference("StatefulSet", name, "apps/v1", name, controller=True)
    metadata = SharedMetadata(
        namespace, dict(labels), reference=owner, static=is_static(annotations)
    )
    return DiskUser(name, spec, uid=name, metadata=metadata, annotations=annotations, **fields)


def disk_users(reading, **special):
    return {p.uid: disk_user(p.name, p.namespace, **special.get(p.name, {})) for p in reading.pods}


def choice(reading, given=None, refused=None, **special):
    given = given or settings()
    node = judge(reading, given, NOW)
    assert node.verdict == "pressure"
    return choose(node, disk_users(reading, **special), given, refused or {})


def names(evictions):
    return [each.pod for each in evictions]
