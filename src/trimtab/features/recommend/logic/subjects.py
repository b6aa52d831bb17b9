"""Which workloads are asked about, and each of their containers with what went wrong in it."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trimtab.base.errors import InputError
from trimtab.base.resources import Amounts, Resources
from trimtab.base.times import Span
from trimtab.features.recommend.logic.shards import shard_of
from trimtab.features.recommend.model.report import Shard
from trimtab.k8s.attribution import Ownership
from trimtab.k8s.incidents import incidents_of, with_health
from trimtab.k8s.oom_kills import before_resize, distinct, within_node
from trimtab.k8s.pods import with_defaults
from trimtab.k8s.selectors import matches
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Incident, OomKill, Owner, PodSpec, Requirement, Workload
from trimtab.sizing.estimates import Subject
from trimtab.usage.samples import ContainerKey

if TYPE_CHECKING:  # it loads Numba, which naming a workload should not wait for
    from trimtab.usage.profiling.history import History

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
    """Each container, with the OOM kills and incidents that its history and its pods show."""
    kills: dict[Owner | None, list[OomKill]] = defaultdict(list)
    incidents: dict[Owner | None, list[Incident]] = defaultdict(list)
    if history.oom_kills or history.incidents or namespace.evictions:
        owner_of = functools.cache(Ownership(namespace, history.links).of)
        for kill in history.oom_kills:
            kills[owner_of(kill.pod).workload].append(kill)
        for incident in (*history.incidents, *namespace.evictions):
            incidents[owner_of(incident.pod).workload].append(incident)
    found = {}
    for listed in workloads:
        workload = with_health(listed, window.end)
        own_kills = _kills(workload, kills[workload.key], namespace, window, allocatable)
        own_incidents = incidents_of(workload, incidents[workload.key], own_kills, window)
        for container in workload.spec.containers:
            found[ContainerKey(workload.key, container.name)] = Subject(
                workload,
                container,
                window,
                tuple(kill for kill in own_kills if kill.container == container.name),
                tuple(each for each in own_incidents if each.container in ("", container.name)),
            )
    return found


def _kills(
    workload: Workload,
    recorded: Sequence[OomKill],
    namespace: Namespace,
    window: Span,
    allocatable: Mapping[str, Amounts],
) -> list[OomKill]:
    """A workload's kills, each at the size that its container really had and could reach."""
    in_status = [kill for pod in workload.pods for kill in pod.oom_kills]
    kills = [kill for kill in distinct(recorded, in_status) if kill.time < window.end]
    if not kills:
        return []
    pods = {pod.name: pod for pod in workload.pods}
    template = _sizes(with_defaults(workload.spec, namespace.limit_ranges))
    if workload.kind == "Pod" or not workload.target:  # its spec is that of a pod as it is now
        template = {}
    memory = {node: amounts.memory or 0 for node, amounts in allocatable.items()}
    # If a kill's node is gone, it was probably like the largest that the workload runs on now.
    in_use = [memory[pod.node] for pod in workload.pods if pod.node in memory]
    usual = max(in_use or memory.values(), default=None)

    def corrected(kill: OomKill) -> OomKill:
        if (pod := pods.get(kill.pod)) and (now := _sizes(pod.spec).get(kill.container)):
            kill = before_resize(kill, now, template.get(kill.container))
        return within_node(kill, memory.get(kill.node, usual))

    return list(map(corrected, kills))


def _sizes(spec: PodSpec) -> dict[str, Resources]:
    return {each.name: each.resources for each in spec.containers if not each.injected}
