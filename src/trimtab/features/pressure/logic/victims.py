"""Who goes, who is spared, and whether evicting would help at all."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trimtab.base.notes import Note
from trimtab.base.times import MINUTE, to_millis
from trimtab.features.pressure.model import (
    MEASURES,
    DiskUser,
    Eviction,
    Measure,
    NodeDisk,
    Settings,
    spell,
    spell_out,
)
from trimtab.k8s.pods import SYSTEM_PRIORITY

QOS = "katalyst.kubewharf.io/qos_level"
_FIRST_FIGURE = MINUTE  # a container that has none by then may never get one


class Choice(NamedTuple):
    measure: Measure
    ranked: list[Eviction]  # everyone who may go
    spared: dict[str, Note]  # by UID
    victims: list[Eviction]  # the first of `ranked` that clear it; none if all of them would not
    leaving: int  # what pods that are already being deleted hold

    @property
    def evictable(self) -> int:
        return sum(each.used for each in self.ranked)


def choose(
    node: NodeDisk, pods: Mapping[str, DiskUser], settings: Settings, refused: Mapping[str, Note]
) -> Choice:
    """For a node under pressure. `pods` and `refused` are by UID."""
    choices = [_by(m, node, pods, settings, refused) for m in MEASURES if node[m].shortfall]
    helpful = (c for c in choices if c.victims or c.leaving >= (node[c.measure].shortfall or 0))
    return next(helpful, choices[0])


def _by(
    measure: Measure,
    node: NodeDisk,
    pods: Mapping[str, DiskUser],
    settings: Settings,
    refused: Mapping[str, Note],
) -> Choice:
    gauge, limits = node[measure], settings.limits(measure)
    ranked, spared, leaving, total = [], {}, 0, gauge.total or 0
    for pod in node.pods:
        user, used = pods.get(pod.uid), pod[measure].used
        if not user or not user.stays:
            spared[pod.uid] = Note("leaving", "it has ended, or is being deleted")
            leaving += (used or 0) if not user or user.terminating else 0
            continue
        reclaimed = user.annotations.get(QOS) == "reclaimed_cores"
        first = bool(reclaimed and limits.reclaimed and (used or 0) > limits.reclaimed.of(total))
        least = limits.min_use.of(total) if limits.min_use and not first else 0
        if note := refused.get(pod.uid) or _protection(user, settings):
            spared[pod.uid] = note
        elif used is None or not total:
            spared[pod.uid] = Note("no-figure", "its use is not known")
        elif used <= 0 or used < least:
            spared[pod.uid] = Note("uses-little", "it uses too little")
        else:
            reason = f"{shortage(node, measure)}; it uses {spell(measure, used)}"
            ranked.append(
                Eviction(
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
    victims = _enough(ranked, (gauge.shortfall or 0) - leaving)
    return Choice(measure, ranked, spared, victims, leaving)


def still_needed(node: NodeDisk, choice: Choice, returning: int) -> list[Eviction]:
    """The victims that must go even if that much comes back by itself."""
    shortfall = node[choice.measure].shortfall or 0
    return _enough(choice.victims, shortfall - choice.leaving - returning)


def figures_lag(node: NodeDisk, pods: Mapping[str, DiskUser], since: int, now: int) -> bool:
    """By figures of different ages, or none yet, a bystander would go in the culprit's place."""
    if node.time and to_millis(node.time) < since:
        return True
    times = {each.uid: to_millis(each.time) for each in node.pods if each.time}
    staying = {uid: each for uid, each in pods.items() if each.stays}
    new = (e.last_start for uid, e in staying.items() if uid not in times and e.last_start)
    return any(times[uid] < since for uid in times.keys() & staying) or any(
        now - _FIRST_FIGURE < started <= since for started in new
    )


def _enough(ranked: Sequence[Eviction], shortfall: int) -> list[Eviction]:
    victims = []
    for each in ranked:
        if shortfall > 0:
            victims.append(each)
            shortfall -= each.used
    return victims if shortfall <= 0 else []


def _protection(pod: DiskUser, settings: Settings) -> Note | None:
    if pod.static:
        return Note("critical", "it is a static pod")
    if pod.spec.priority >= SYSTEM_PRIORITY:
        return Note("critical", "its priority is critical")
    if pod.annotations.get(QOS) == "system_cores":
        return Note("system", "its QoS level is system_cores")
    keys = settings.skip_label & set(pod.labels) | settings.skip_annotation & set(pod.annotations)
    return Note("skipped", f"it has {min(keys)}") if keys else None


def shortage(node: NodeDisk, measure: Measure) -> str:
    free, wanted = spell_out(measure, node[measure].free or 0), node[measure].min_free or 0
    return f"the image filesystem has {free} free, under {spell(measure, wanted)}"
