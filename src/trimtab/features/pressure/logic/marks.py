"""Decides the marks that `pressure` keeps on a Node: a taint, a condition and an annotation.

The annotation holds the state that must survive a restart. Changes are given as guard steps.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.times import MINUTE, SECOND, format_time, to_millis
from trimtab.cluster.guard.model import ABSENT, Change, FieldPath, Step
from trimtab.features.pressure.logic.freed_space import CLEAN_UP, outside_pods
from trimtab.features.pressure.model import DiskEviction, DiskUser, Measure, NodeDisk, NodeWithMarks
from trimtab.k8s.workloads import ANNOTATION_PREFIX

CONDITION = "SystemRootfs"
TAINT = f"node.katalyst.kubewharf.io/{CONDITION}"  # Katalyst's, so that tolerations still match
ANNOTATION = f"{ANNOTATION_PREFIX}rootfs-pressure"

_VERSION = 1
_EVICTION_TIMEOUT = MINUTE  # if no deletion has begun by then, the eviction was never made


class AwaitedEvictions(Struct, frozen=True):
    """Describes evictions whose freed space the node's figures do not show yet."""

    uids: tuple[str, ...]
    time: int
    due: int  # when the pods should be gone
    measure: Measure
    free: int  # their space is back once at least this much is free
    outside_pods: int = -1  # or at most this is used outside pods, as other pods may refill it


class PressureState(Struct, frozen=True, omit_defaults=True):
    """The state stored in the annotation of a node that is, or lately was, under disk pressure."""

    version: int
    last_met: int  # when the pressure was last seen
    awaited: AwaitedEvictions | None = None
    foreign_taint: bool = False  # the taint was there before us, perhaps set by Katalyst
    futile: bool = False  # an eviction under this pressure gave no space back


def state_of(node: NodeWithMarks) -> PressureState | None:
    if (text := node.annotations.get(ANNOTATION)) is None:
        return None
    try:
        if (state := msgspec.json.decode(text, type=PressureState)).version <= _VERSION:
            return state
    except (msgspec.DecodeError, RecursionError):
        pass
    problem = f"its annotation {ANNOTATION} is damaged or from a newer trimtab"
    raise SourceError(f"{problem}; upgrade, or remove it and the taint")


def _renewal(hold: int) -> int:
    """Returns how old `last_met` may get before it is rewritten, to limit writes to the Node."""
    return max(hold // 10, SECOND)


def renewed(state: PressureState | None, hold: int, now: int) -> PressureState:
    if state and now - state.last_met < _renewal(hold):
        return state
    return replace(state, last_met=now) if state else PressureState(_VERSION, now)


def under_pressure(node: NodeWithMarks, hold: int, now: int) -> PressureState:
    """Returns the state to store for a node under pressure now, with `last_met` renewed if due."""
    state = state_of(node)
    return replace(renewed(state, hold, now), foreign_taint=has_foreign_taint(node, state))


def has_foreign_taint(node: NodeWithMarks, state: PressureState | None) -> bool:
    return is_tainted(node) and (not state or state.foreign_taint)


def held_until(state: PressureState, hold: int) -> int:
    return state.last_met + hold + _renewal(hold)


def awaiting(
    state: PressureState,
    disk: NodeDisk,
    victims: Sequence[DiskEviction],
    pods: Mapping[str, DiskUser],
    now: int,
) -> PressureState:
    """Returns the state with the victims as `awaited`, and the free space to expect after them."""
    if not victims:
        return replace(state, awaited=None)
    measure, used = victims[0].measure, [each.used for each in victims]
    # Other pods keep writing, so allow half of the smallest victim's space not to show.
    slack = min(used) // 2
    shown_by = (disk[measure].free or 0) + sum(used) - slack, outside_pods(disk, measure) + slack
    grace = max(each.grace_period_seconds or pods[each.uid].grace_period for each in victims)
    uids = tuple(each.uid for each in victims)
    awaited = AwaitedEvictions(uids, now, now + grace * SECOND, measure, *shown_by)
    return replace(state, awaited=awaited)


def settled(
    state: PressureState, disk: NodeDisk, pods: Mapping[str, DiskUser], now: int
) -> PressureState:
    """Clears `awaited` once its pods are gone and a later reading shows their space as free.

    If the space does not come back in time, it sets `futile`, which stops further evictions.
    """
    state = replace(state, futile=state.futile and disk.verdict == "pressure")
    if not (awaited := state.awaited) or not disk.time:
        return state
    not_deleted = {uid for uid in awaited.uids if uid in pods and not pods[uid].terminating}
    if not_deleted:
        if now - awaited.time < _EVICTION_TIMEOUT:
            return state
        if not_deleted == set(awaited.uids):
            return replace(state, awaited=None)
    if {each.uid for each in disk.pods} & set(awaited.uids) - not_deleted:
        late = replace(awaited, due=now + _EVICTION_TIMEOUT // 2)
        return replace(state, awaited=late) if now > awaited.due else state
    time, free = to_millis(disk.time), disk[awaited.measure].free or 0
    back = free >= awaited.free or outside_pods(disk, awaited.measure) <= awaited.outside_pods
    shown = (time > awaited.time and back) or time > awaited.due + CLEAN_UP
    futile = not back and disk.verdict == "pressure"
    return replace(state, awaited=None, futile=futile) if shown else state


def is_tainted(node: NodeWithMarks) -> bool:
    return any(map(_is_ours, node.written_taints))


def _is_ours(taint: dict[str, Any]) -> bool:
    return (taint.get("key"), taint.get("effect")) == (TAINT, "NoSchedule")


def _step(
    node: NodeWithMarks, path: FieldPath, old: Any, new: Any, reason: str = ""
) -> Step | None:
    if old == new:
        return None
    changes = (Change(path, old or ABSENT, new or ABSENT),)
    ref = node.ref
    return Step(
        action="patch", target=ref, workload=ref, impact="harmless", changes=changes, reason=reason
    )


def annotate(node: NodeWithMarks, state: PressureState | None) -> Step | None:
    text = msgspec.json.encode(state).decode() if state else None
    path = ("metadata", "annotations", ANNOTATION)
    return _step(node, path, node.annotations.get(ANNOTATION), text)


def taint(node: NodeWithMarks, shortage: str | None) -> Step | None:
    """Returns the step that sets the taint, or removes it if `shortage` is None; None if done."""
    if is_tainted(node) == bool(shortage):
        return None
    taints = [each for each in node.written_taints if not _is_ours(each)]
    taints += [{"key": TAINT, "effect": "NoSchedule"}] if shortage else []
    reason = f"set the taint {TAINT}: {shortage}" if shortage else f"lifted the taint {TAINT}"
    return _step(node, ("spec", "taints"), list(node.written_taints), taints, reason)


def condition(node: NodeWithMarks, shortage: str | None, now: int) -> Step | None:
    """Returns the step that sets the Node's SystemRootfs condition, or removes it.

    It removes it if `shortage` is None, and returns None if the condition is already as wanted.
    """
    ours = [each for each in node.conditions if each.get("type") == CONDITION]
    if shortage and any(each.get("status") == "True" for each in ours):
        return None
    conditions = [each for each in node.conditions if each not in ours]
    if shortage:
        times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), format_time(now))
        facts = {"status": "True", "reason": "ImageFilesystemPressure", "message": shortage}
        conditions.append({"type": CONDITION, **facts, **times})
    return _step(node, ("status", "conditions"), list(node.conditions), conditions)
