"""What is kept on the Node: the taint, the condition, and an annotation that outlives a restart."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.times import MINUTE, SECOND, format_time, to_millis
from trimtab.cluster.guard.plan import ABSENT, Change, FieldPath, Step
from trimtab.features.pressure.logic.departures import CLEAN_UP, outside_pods
from trimtab.features.pressure.model import DiskUser, Eviction, Measure, NodeDisk, NodeWithMarks
from trimtab.k8s.workloads import ANNOTATION_PREFIX

CONDITION = "SystemRootfs"
TAINT = f"node.katalyst.kubewharf.io/{CONDITION}"  # Katalyst's, so that tolerations still match
ANNOTATION = f"{ANNOTATION_PREFIX}rootfs-pressure"

_VERSION = 1
_LANDING = MINUTE  # an eviction that has not begun by then was never made


class Awaited(Struct, frozen=True):
    """Evictions that the figures do not show yet."""

    uids: tuple[str, ...]
    time: int
    due: int  # when the pods should be gone
    measure: Measure
    free: int  # the least that shows them
    outside_pods: int = -1  # or the most in use by no pod, where other pods refill the disk


class Mark(Struct, frozen=True, omit_defaults=True):
    version: int
    last_met: int
    awaited: Awaited | None = None
    foreign_taint: bool = False  # it was there first, as Katalyst's own would be
    futile: bool = False  # an eviction under this pressure gave no space back


def mark_of(host: NodeWithMarks) -> Mark | None:
    if (text := host.annotations.get(ANNOTATION)) is None:
        return None
    try:
        if (mark := msgspec.json.decode(text, type=Mark)).version <= _VERSION:
            return mark
    except (msgspec.DecodeError, RecursionError):
        pass
    problem = f"its annotation {ANNOTATION} is damaged or from a newer trimtab"
    raise SourceError(f"{problem}; upgrade, or remove it and the taint")


def _renewal(hold: int) -> int:
    """How far `last_met` may lag, so that not every round writes to the Node."""
    return max(hold // 10, SECOND)


def renewed(mark: Mark | None, hold: int, now: int) -> Mark:
    if mark and now - mark.last_met < _renewal(hold):
        return mark
    return replace(mark, last_met=now) if mark else Mark(_VERSION, now)


def under_pressure(host: NodeWithMarks, hold: int, now: int) -> Mark:
    mark = mark_of(host)
    return replace(renewed(mark, hold, now), foreign_taint=has_foreign_taint(host, mark))


def has_foreign_taint(host: NodeWithMarks, mark: Mark | None) -> bool:
    return is_tainted(host) and (not mark or mark.foreign_taint)


def held_until(mark: Mark, hold: int) -> int:
    return mark.last_met + hold + _renewal(hold)


def awaiting(
    mark: Mark, node: NodeDisk, victims: Sequence[Eviction], pods: Mapping[str, DiskUser], now: int
) -> Mark:
    if not victims:
        return replace(mark, awaited=None)
    measure, used = victims[0].measure, [each.used for each in victims]
    # Others go on writing, so half of the smallest victim's space may be missing.
    slack = min(used) // 2
    shown_by = (node[measure].free or 0) + sum(used) - slack, outside_pods(node, measure) + slack
    grace = max(each.grace_period_seconds or pods[each.uid].grace_period for each in victims)
    uids = tuple(each.uid for each in victims)
    return replace(mark, awaited=Awaited(uids, now, now + grace * SECOND, measure, *shown_by))


def settled(mark: Mark, node: NodeDisk, pods: Mapping[str, DiskUser], now: int) -> Mark:
    """Without `awaited` once the pods are gone, and a later reading has their space back."""
    mark = replace(mark, futile=mark.futile and node.verdict == "pressure")
    if not (awaited := mark.awaited) or not node.time:
        return mark
    unmoved = {uid for uid in awaited.uids if uid in pods and not pods[uid].terminating}
    if unmoved:
        if now - awaited.time < _LANDING:
            return mark
        if unmoved == set(awaited.uids):
            return replace(mark, awaited=None)
    if {each.uid for each in node.pods} & set(awaited.uids) - unmoved:
        late = replace(awaited, due=now + _LANDING // 2)
        return replace(mark, awaited=late) if now > awaited.due else mark
    time, free = to_millis(node.time), node[awaited.measure].free or 0
    back = free >= awaited.free or outside_pods(node, awaited.measure) <= awaited.outside_pods
    shown = (time > awaited.time and back) or time > awaited.due + CLEAN_UP
    futile = not back and node.verdict == "pressure"
    return replace(mark, awaited=None, futile=futile) if shown else mark


def is_tainted(host: NodeWithMarks) -> bool:
    return any(map(_is_ours, host.written_taints))


def _is_ours(taint: dict[str, Any]) -> bool:
    return (taint.get("key"), taint.get("effect")) == (TAINT, "NoSchedule")


def _step(
    host: NodeWithMarks, path: FieldPath, old: Any, new: Any, reason: str = ""
) -> Step | None:
    if old == new:
        return None
    changes = (Change(path, old or ABSENT, new or ABSENT),)
    ref = host.ref
    return Step(
        action="patch", target=ref, workload=ref, impact="harmless", changes=changes, reason=reason
    )


def annotate(host: NodeWithMarks, mark: Mark | None) -> Step | None:
    text = msgspec.json.encode(mark).decode() if mark else None
    path = ("metadata", "annotations", ANNOTATION)
    return _step(host, path, host.annotations.get(ANNOTATION), text)


def taint(host: NodeWithMarks, shortage: str | None) -> Step | None:
    """With no `shortage`, it lifts the taint."""
    if is_tainted(host) == bool(shortage):
        return None
    taints = [each for each in host.written_taints if not _is_ours(each)]
    taints += [{"key": TAINT, "effect": "NoSchedule"}] if shortage else []
    reason = f"set the taint {TAINT}: {shortage}" if shortage else f"lifted the taint {TAINT}"
    return _step(host, ("spec", "taints"), list(host.written_taints), taints, reason)


def condition(host: NodeWithMarks, shortage: str | None, now: int) -> Step | None:
    """With no `shortage`, it removes the condition."""
    ours = [each for each in host.conditions if each.get("type") == CONDITION]
    if shortage and any(each.get("status") == "True" for each in ours):
        return None
    conditions = [each for each in host.conditions if each not in ours]
    if shortage:
        times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), format_time(now))
        facts = {"status": "True", "reason": "ImageFilesystemPressure", "message": shortage}
        conditions.append({"type": CONDITION, **facts, **times})
    return _step(host, ("status", "conditions"), list(host.conditions), conditions)
