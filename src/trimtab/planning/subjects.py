"""Which workloads are asked about, and each of their containers with its kills."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trimtab.model.cluster import Namespace
from trimtab.model.errors import InputError
from trimtab.model.report import Shard
from trimtab.model.resources import Amounts
from trimtab.model.times import Span
from trimtab.model.usage import ContainerKey
from trimtab.model.workloads import Kill, Owner, Requirement, Workload
from trimtab.planning.shards import shard_of
from trimtab.profiling.kills import distinct
from trimtab.profiling.ownership import Ownership
from trimtab.scheduling.selectors import matches
from trimtab.sizing.estimates import Subject

if TYPE_CHECKING:  # it loads Numba, which naming a workload should not wait for
    from trimtab.profiling.history import History

_SHORT_KINDS = {"deploy": "deployment", "sts": "statefulset", "ds": "daemonset", "cj": "cronjob"}
_SHORT_KINDS |= {"rs": "replicaset", "po": "pod", "ro": "rollout", "rc": "replicationcontroller"}


def parse_workload(text: str) -> Owner:
    kind, _, name = text.partition("/")
    if not kind or not name:
        raise InputError(f"{text[:80]!r} is not KIND/NAME; write it like deployment/api")
    kind = kind.partition(".")[0].lower()
    return Owner(_SHORT_KINDS.get(kind, kind), name)


def is_named(workload: Workload, name: Owner) -> bool:
    """A workload also answers to the object that holds its template, and to Flagger's primary."""
    if workload.primary and spells(name, workload.primary):
        return True
    target = workload.target
    return spells(name, workload.key) or bool(
        target and spells(name, Owner(target.kind, target.name))
    )


def spells(typed: Owner, key: Owner) -> bool:
    kind = key.kind.partition(".")[0].lower()
    return typed.name == key.name and typed.kind in (kind, f"{kind}s", f"{kind}es")


@dataclass(frozen=True)
class Selection:
    namespaces: tuple[str, ...] = ()
    labels: tuple[Requirement, ...] = ()
    names: tuple[Owner, ...] = ()
    scaled_only: bool = False  # those that have an HPA
    shard: Shard | None = None

    def in_shard(self, namespace: str) -> bool:
        return not self.shard or shard_of(namespace, self.shard.count) in self.shard.indexes

    def of(self, namespace: Namespace) -> list[Workload]:
        """Whatever its shard."""
        if self.namespaces and namespace.name not in self.namespaces:
            return []
        return [
            workload
            for workload in namespace.workloads
            if matches(workload.labels, self.labels)
            and (workload.autoscalers or not self.scaled_only)
            and (not self.names or any(is_named(workload, name) for name in self.names))
        ]


def subjects(
    namespace: Namespace,
    workloads: Sequence[Workload],
    history: "History",
    window: Span,
    allocatable: Mapping[str, Amounts],
) -> dict[ContainerKey, Subject]:
    def by_container(found: Iterable[tuple[Owner | None, Kill]]) -> dict[ContainerKey, list[Kill]]:
        kills = defaultdict(list)
        for owner, kill in found:
            if owner and kill.time < window.end:
                kills[ContainerKey(owner, kill.container)].append(kill)
        return kills

    recorded = {}
    if history.kills:
        ownership = Ownership(namespace, history.links)
        recorded = by_container((ownership.of(kill.pod).workload, kill) for kill in history.kills)
    in_status = by_container((w.key, kill) for w in workloads for p in w.pods for kill in p.kills)
    return {
        (key := ContainerKey(workload.key, container.name)): Subject(
            workload, container, window, distinct(recorded.get(key, ()), in_status.get(key, ()))
        )
        for workload in workloads
        for container in workload.spec.containers
    }
