"""Chooses which pods to evict from a node, and explains why the others are spared."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.notes import Note, some_of
from trimtab.base.times import MINUTE, to_millis
from trimtab.features.pressure.logic.replacements import EVICTED_BEFORE
from trimtab.features.pressure.model import (
    CAUSE_SHARE,
    MEASURES,
    DiskEviction,
    DiskUser,
    Measure,
    NodeDisk,
    PodDisk,
    PressureSettings,
    format_amount,
    format_with_unit,
)
from trimtab.k8s.evictions import lost_by_eviction
from trimtab.k8s.pods import SYSTEM_PRIORITY

QOS = "katalyst.kubewharf.io/qos_level"
_FIRST_FIGURE = MINUTE  # a container with no disk figure by this age may never get one
_DATA_LOSS = "data-loss"
_FLAG_BY_LOSS = {"bare-pod": "--force", "empty-dir": "--delete-emptydir-data"}


class VictimChoice(NamedTuple):
    measure: Measure
    ranked: list[DiskEviction]  # every pod that may be evicted, in the order of eviction
    spared: dict[str, Note]  # why each other pod may not be, by UID
    victims: list[DiskEviction]  # the start of `ranked` that frees enough; [] if all would not
    terminating: int  # the space used by pods that are already being deleted
    cause: PodDisk | None = None  # the largest writer, if it may not be evicted

    @property
    def evictable(self) -> int:
        return sum(each.used for each in self.ranked)


def choose(
    node: NodeDisk,
    pods: Mapping[str, DiskUser],
    settings: PressureSettings,
    refused: Mapping[str, Note],
) -> VictimChoice:
    """Chooses the pods to evict from a node. `refused` has other reasons to spare pods, by UID."""
    choices = [_choose_by(m, node, pods, settings, refused) for m in MEASURES if node[m].shortfall]
    helpful = (c for c in choices if c.victims or c.terminating >= (node[c.measure].shortfall or 0))
    return next(helpful, choices[0])


def _choose_by(
    measure: Measure,
    node: NodeDisk,
    pods: Mapping[str, DiskUser],
    settings: PressureSettings,
    refused: Mapping[str, Note],
) -> VictimChoice:
    gauge, thresholds = node[measure], settings.thresholds(measure)
    ranked, spared, terminating, total = [], {}, 0, gauge.total or 0
    default = settings.is_default(measure)
    # Katalyst's thresholds count only writable layers.
    counts_volumes = default or "empty-dir" in settings.allowed_losses
    staying = [each for each in node.pods if each.uid in pods and pods[each.uid].keeps_running]
    protected = {
        each.uid: note
        for each in staying
        if (note := refused.get(each.uid) or _protection(pods[each.uid], settings))
    }
    cause = max(staying, key=lambda each: each[measure].held, default=None)
    if cause and not (cause.uid in protected and cause[measure].held):
        cause = None
    # Under a threshold that the user set, the next pod goes in place of one that is protected.
    shields = cause and (default or protected[cause.uid].code in (_DATA_LOSS, EVICTED_BEFORE))
    least_cause = max(
        CAUSE_SHARE * total if default else 0, cause[measure].held // 2 if cause and shields else 0
    )
    for pod in node.pods:
        user, used = pods.get(pod.uid), pod[measure].used
        if counts_volumes and used is not None:
            used = pod[measure].held
        if not user or not user.keeps_running:
            spared[pod.uid] = Note("leaving", "it has ended, or is being deleted")
            terminating += (used or 0) if not user or user.terminating else 0
            continue
        reclaimed = user.annotations.get(QOS) == "reclaimed_cores"
        first = bool(
            reclaimed and thresholds.reclaimed and (used or 0) > thresholds.reclaimed.of(total)
        )
        least = thresholds.min_use.of(total) if thresholds.min_use and not first else 0
        if note := protected.get(pod.uid):
            spared[pod.uid] = note
        elif used is None or not total:
            spared[pod.uid] = Note("no-figure", "its use is not known")
        elif used <= 0 or used < least:
            spared[pod.uid] = Note("uses-little", "it uses too little")
        elif used < least_cause and not first:
            spared[pod.uid] = Note("not-the-cause", "it is not what fills the disk")
        else:
            reason = f"{shortage(node, measure)}; it uses {format_amount(measure, used)}"
            ranked.append(
                DiskEviction(
                    namespace=user.namespace,
                    pod=user.name,
                    uid=pod.uid,
                    node=node.name,
                    reason=reason + ", and is reclaimed" * first,
                    measure=measure,
                    used=used,
                    capacity=total,
                    priority=first,
                    grace_period_seconds=settings.grace_period,
                )
            )
    ranked.sort(key=lambda each: (not each.priority, -each.used, each.namespace, each.pod))
    victims = _enough(ranked, (gauge.shortfall or 0) - terminating)
    return VictimChoice(measure, ranked, spared, victims, terminating, cause)


def still_needed(node: NodeDisk, choice: VictimChoice, returning: int) -> list[DiskEviction]:
    """Returns the victims still needed once `returning` bytes or inodes become free anyway."""
    shortfall = node[choice.measure].shortfall or 0
    return _enough(choice.victims, shortfall - choice.terminating - returning)


def figures_lag(node: NodeDisk, pods: Mapping[str, DiskUser], since: int, now: int) -> bool:
    """Tells whether a disk reading predates the pressure, or a newly started pod has none yet.

    Ranking by such figures could evict another pod in place of the one that fills the disk.
    """
    if node.time and to_millis(node.time) < since:
        return True
    times = {each.uid: to_millis(each.time) for each in node.pods if each.time}
    staying = {uid: each for uid, each in pods.items() if each.keeps_running}
    new = (e.last_start for uid, e in staying.items() if uid not in times and e.last_start)
    return any(times[uid] < since for uid in times.keys() & staying) or any(
        now - _FIRST_FIGURE < started <= since for started in new
    )


def _enough(ranked: Sequence[DiskEviction], shortfall: int) -> list[DiskEviction]:
    victims = []
    for each in ranked:
        if shortfall > 0:
            victims.append(each)
            shortfall -= each.used
    return victims if shortfall <= 0 else []


def _protection(pod: DiskUser, settings: PressureSettings) -> Note | None:
    if pod.static:
        return Note("critical", "it is a static pod")
    if pod.spec.priority >= SYSTEM_PRIORITY:
        return Note("critical", "its priority is critical")
    if pod.annotations.get(QOS) == "system_cores":
        return Note("system", "its QoS level is system_cores")
    keys = settings.skip_label & set(pod.labels) | settings.skip_annotation & set(pod.annotations)
    if keys:
        return Note("skipped", f"it has {min(keys)}")
    if losses := lost_by_eviction(pod, settings.allowed_losses):
        flags = " and ".join(_FLAG_BY_LOSS[each] for each in losses)
        return Note(_DATA_LOSS, f"{', and '.join(losses.values())}; evicting it needs {flags}")
    return None


def name_the_cause(choice: VictimChoice) -> list[Note]:
    """Returns a note that names the largest writer, if that may not be evicted."""
    if not (pod := choice.cause):
        return []
    held = format_with_unit(choice.measure, pod[choice.measure].held)
    message = f"The largest writer is {pod.namespace}/{pod.pod}, with {held}. It is spared: "
    return [Note("cause", f"{message}{choice.spared[pod.uid].message}.")]


def shortage(node: NodeDisk, measure: Measure) -> str:
    """Returns a message that compares the node's free space with its threshold."""
    free, wanted = format_with_unit(measure, node[measure].free or 0), node[measure].min_free or 0
    return (
        f"the {node.filesystem} filesystem has {free} free, under {format_amount(measure, wanted)}"
    )


def with_pod_details(
    node: NodeDisk, pods: Mapping[str, DiskUser], choice: VictimChoice
) -> NodeDisk:
    detailed = (
        replace(
            each,
            spared=choice.spared.get(each.uid),
            host_paths=pods[each.uid].host_paths if each.uid in pods else (),
        )
        for each in node.pods
    )
    return replace(node, pods=tuple(detailed))


def why_no_victims(
    node: NodeDisk, pods: Mapping[str, DiskUser], choice: VictimChoice
) -> list[Note]:
    measure, shortfall = choice.measure, node[choice.measure].shortfall or 0
    if choice.terminating >= shortfall:
        return [Note("waiting", "Pods that are already being deleted will free enough.")]
    needed, at_most = format_with_unit(measure, shortfall), format_amount(measure, choice.evictable)
    message = f"Evicting would not help: it is {needed} short, and the pods that may go hold "
    notes = [Note("would-not-help", f"{message}{at_most}.")]
    writers = {
        f"{each.namespace}/{each.name} ({some_of(each.host_paths, 2)})"
        for each in pods.values()
        if each.host_paths and each.active
    }
    if writers:
        message = f"What pods write to a hostPath is not measured: {some_of(sorted(writers), 10)}."
        notes.append(Note("host-paths", message))
    return notes
