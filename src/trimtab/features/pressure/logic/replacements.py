"""Remembers whose pods were evicted from a node, so that their replacements are not evicted too.

A replacement that fills a disk again shows that an eviction does not cure the cause.
"""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.times import DAY, SECOND, format_time
from trimtab.features.pressure.logic.freed_space import CLEAN_UP
from trimtab.features.pressure.model import DiskEviction, DiskUser, NodeWithMarks
from trimtab.k8s.workloads import ANNOTATION_PREFIX

EVICTIONS = f"{ANNOTATION_PREFIX}rootfs-evictions"
EVICTED_BEFORE = "evicted-before"


class PastEviction(Struct, frozen=True):
    """Records an eviction, with what is needed to recognise the pod's replacement."""

    pod: str
    uid: str
    owner_kind: str
    owner_uid: str
    time: int
    replaced_from: int  # the owner's pods that are created in this span count as replacements
    replaced_by: int
    node: str = ""


class _Stored(Struct, frozen=True):
    version: int
    evictions: tuple[PastEviction, ...]


def past_evictions(node: NodeWithMarks, now: int) -> list[PastEviction]:
    """Returns the last day's evictions from a node. A damaged annotation counts as none."""
    if EVICTIONS not in node.annotations:
        return []
    try:
        stored = msgspec.json.decode(node.annotations[EVICTIONS], type=_Stored)
    except (msgspec.DecodeError, RecursionError):
        return []
    return [each for each in stored.evictions if abs(now - each.time) < DAY]


def as_annotation(evictions: Sequence[PastEviction]) -> str | None:
    return msgspec.json.encode(_Stored(1, tuple(evictions))).decode() if evictions else None


def records_of(
    victims: Iterable[DiskEviction], pods: Mapping[str, DiskUser], now: int
) -> list[PastEviction]:
    # Creation times are whole seconds, and a pod that is already on the node replaces nothing.
    start = max([now - now % SECOND, *(each.created + SECOND for each in pods.values())])
    records = []
    for victim in victims:
        pod = pods[victim.uid]
        if owner := pod.metadata.reference:
            end = now + (victim.grace_period_seconds or pod.grace_period) * SECOND + CLEAN_UP
            records.append(
                PastEviction(pod.name, pod.uid, owner.kind, owner.uid, now, start, end, pod.node)
            )
    return records


def replacements(pods: Mapping[str, DiskUser], past: Iterable[PastEviction]) -> dict[str, Note]:
    """Returns, by UID, the reason to spare each pod that replaces an evicted pod."""
    return {
        uid: Note(
            EVICTED_BEFORE,
            f"it replaces a pod that was evicted for filling a disk at {format_time(each.time)}, "
            "so another eviction would cure nothing; limit what it writes",
        )
        for each in past
        for uid, pod in pods.items()
        if _replaces(pod, each)
    }


def _replaces(pod: DiskUser, evicted: PastEviction) -> bool:
    owner = pod.metadata.reference
    if not owner or owner.uid != evicted.owner_uid or pod.uid == evicted.uid:
        return False
    if owner.kind == "DaemonSet":  # its new pod is created only once our taint has been lifted
        return pod.node == evicted.node
    return pod.name == evicted.pod or evicted.replaced_from <= pod.created <= evicted.replaced_by
