"""Decides the marks that `pressure` keeps on a Node: a taint, a condition and an annotation.

The annotation holds the state that must survive a restart. Changes are given as guard steps.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.times import MINUTE, SECOND, format_time, to_millis
from trimtab.cluster.guard.model import ABSENT, Change, FieldPath, Step
from trimtab.features.pressure.logic.freed_space import CLEAN_UP, outside_pods
from trimtab.features.pressure.model import DiskEviction, DiskUser, Measure, NodeDisk, NodeWithMarks
from trimtab.k8s.scheduling.node_filter import NodeIndex
from trimtab.k8s.workloads import ANNOTATION_PREFIX, Pod

CONDITION = "SystemRootfs"
TAINT = f"node.katalyst.kubewharf.io/{CONDITION}"  # Katalyst's, so that tolerations still match
ANNOTATION = f"{ANNOTATION_PREFIX}rootfs-pressure"

_VERSION = 1
_WATCH_LIFE = 2 * MINUTE  # a watch that has not renewed `watched_until` for this long has died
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
    watched_until: int = 0  # renewed by the watch or operator that will lift the taint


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
    if state and abs(now - state.last_met) < _renewal(hold):
        return state
    return replace(state, last_met=now) if state else PressureState(_VERSION, now)


def under_pressure(node: NodeWithMarks, hold: int, now: int) -> PressureState:
    """Returns the state to store for a node under pressure now, with `last_met` renewed if due."""
    state = state_of(node)
    return replace(renewed(state, hold, now), foreign_taint=has_foreign_taint(node, state))


def watched(state: PressureState, now: int) -> PressureState:
    """Returns the state with `watched_until` renewed, if half of its time has passed."""
    if _WATCH_LIFE // 2 < state.watched_until - now <= _WATCH_LIFE:
        return state
    return replace(state, watched_until=now + _WATCH_LIFE)


def is_watched(state: PressureState, now: int) -> bool:
    return 0 < state.watched_until - now <= 2 * _WATCH_LIFE


def is_marked(node: NodeWithMarks, state: PressureState) -> bool:
    """Tells whether the Node has a taint or a condition that trimtab must remove some day."""
    has_condition = any(each.get("type") == CONDITION for each in node.conditions)
    return has_condition or (is_tainted(node) and not state.foreign_taint)


def keeps_out(node: NodeWithMarks, pods: Iterable[Pod]) -> bool:
    """Tells whether our taint alone keeps one of these pods off the node, if it has room."""
    others = tuple(each for each in node.taints if each.key != TAINT)
    index = NodeIndex([node, replace(node, taints=others)])
    return any(index.suitable(pod.spec, now=True).tolist() == [False, True] for pod in pods)


def has_foreign_taint(node: NodeWithMarks, state: PressureState | None) -> bool:
    return is_tainted(node) and (not state or state.foreign_taint)


def hold_left(state: PressureState, hold: int, now: int) -> int:
    """Returns how much longer the taint is held. A `last_met` from a wrong clock holds nothing."""
    if state.last_met > now + _WATCH_LIFE:
        return 0
    return max(0, state.last_met + hold + _renewal(hold) - now)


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
    return set_annotation(node, ANNOTATION, msgspec.json.encode(state).decode() if state else None)


def set_annotation(node: NodeWithMarks, key: str, text: str | None) -> Step | None:
    return _step(node, ("metadata", "annotations", key), node.annotations.get(key), text)


def patched(node: NodeWithMarks, step: Step) -> NodeWithMarks:
    """Returns the Node as it is after one of this module's steps."""
    [change] = step.changes
    key, new = str(change.path[-1]), None if change.new is ABSENT else change.new
    if key == "taints":
        return replace(node, written_taints=tuple(new or ()))
    if key == "conditions":
        return replace(node, conditions=tuple(new or ()))
    annotations = {**node.annotations, key: new}
    return replace(node, annotations={k: v for k, v in annotations.items() if v is not None})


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
