"""Decides which steps revert a run, whether they are safe, and which old runs to delete."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from trimtab.base.notes import some_of
from trimtab.base.quantity import Quantity
from trimtab.base.resources import describe, parse_amount
from trimtab.base.times import DAY
from trimtab.cluster.guard.logic.fields import same, value_at
from trimtab.cluster.guard.logic.pdbs import is_ready
from trimtab.cluster.guard.model import (
    ABSENT,
    MEMORY_HEADROOM,
    Change,
    Json,
    Named,
    Outcome,
    Record,
    Refusal,
    Run,
    Step,
)
from trimtab.k8s.annotations import MANIFEST_RESOURCES
from trimtab.k8s.runtimes.substitution import only_resizes

_KEPT_RUNS = 20
_KEPT_PAGES = 200
_ALWAYS_KEPT = DAY
_UNDOABLE_FIELDS = {"resources", "metrics", "triggers"}
_UNDOABLE_FIELDS |= {"minReplicas", "maxReplicas", "minReplicaCount", "maxReplicaCount"}
MemoryInUse = Mapping[tuple[str, str, str], float]  # by namespace, pod and container

# A limit is raised because use is near it, so the usual headroom would forbid nearly every undo.
_LEAST_HEADROOM = 1.05


class Page(Struct, frozen=True):
    """The undo records of a run that one ConfigMap holds."""

    version: int
    run: str
    started: int
    records: tuple[Record, ...]
    user: str = ""  # as the API server names them; the first release stored none


def may_hold(namespace: str, step: Step) -> bool:
    """Whether undo records in a tenant's `namespace` may hold this step.

    Whoever can write a record there must gain nothing by having an administrator undo it.
    """
    return step.target.namespace == step.workload.namespace == namespace and all(
        (c.path[:1] == ("spec",) and (_UNDOABLE_FIELDS & set(c.path) or _resizes_heap(c)))
        or c.path == ("metadata", "annotations", MANIFEST_RESOURCES)
        for c in step.changes
    )


def _resizes_heap(change: Change) -> bool:
    match change.path:
        case (*_, Named(), "env", Named(variable), "value"):
            return change.token and only_resizes(change.old, change.new, variable)
        case (*_, Named(), "command" | "args", int()):
            return change.token and only_resizes(change.old, change.new, "")
    return False


def own_runs(runs: Sequence[Run], user: str, *, shares_state: bool) -> list[Run]:
    """Picks the runs that count as a user's own. `shares_state` says where new ones are stored.

    A tenant can write any name into a record, so someone who writes in a state namespace owns
    only runs that are stored in one. A run that names nobody counts if it is stored where the
    user's would be, until the user has made a run that names them.
    """
    named = [r for r in runs if user and r.user == user and (r.shared or not shares_state)]
    unnamed = [r for r in runs if not r.user and r.shared == shares_state]
    since = min((run.started for run in named), default=math.inf)
    own = [*named, *(run for run in unnamed if run.damage or run.started < since)]
    return sorted(own, key=lambda run: run.started)


def to_undo(run: Run) -> list[Record]:
    """Lists a run's revertible records, newest first. Those that await rollouts come last."""
    revertible = (e for e in reversed(run.records) if e.step.action != "evict" and not e.undone)
    return sorted(revertible, key=lambda each: awaits_old_pods(each.step))


def is_conversion(step: Step) -> bool:
    return step.target.kind in ("HorizontalPodAutoscaler", "ScaledObject")


def awaits_old_pods(step: Step) -> bool:
    """Whether a step on an HPA came before a rollout, and so is reverted only after that is."""
    return is_conversion(step) and not step.after_rollout


def inverses(step: Step) -> Iterator[Step]:
    """Yields the steps that revert a step. Removals from a pod, which may fail, go separately."""
    changes = [replace(each, old=each.new, new=each.old) for each in reversed(step.changes)]
    removals = [each for each in changes if step.action == "resize" and each.new is ABSENT]
    removals += [each for each in changes if any(_exceeds_limit(each, limit) for limit in removals)]
    for part in ([each for each in changes if each not in removals], removals):
        if part:
            yield replace(step, changes=tuple(part), reason="")


def _exceeds_limit(request: Change, limit: Change) -> bool:
    """Whether a restored request would exceed the current limit, if that cannot be removed."""
    *at, side, resource = request.path
    if side != "requests" or request.new is ABSENT or limit.path != (*at, "limits", resource):
        return False
    return Quantity.parse(str(request.new)).amount > Quantity.parse(str(limit.old)).amount


def has_requests_of(pod: Json, patch: Step) -> bool:
    """Whether a pod that is not terminating still has a request that `patch` changed it to."""
    for change in patch.changes:
        path = ("spec", *change.path[-5:])  # containers, its name, resources, requests, cpu
        moved = "requests" in path and change.old is not ABSENT
        if moved and same(path, value_at(pod, path), change.new):
            return not pod["metadata"].get("deletionTimestamp")
    return False


def later_dependents(run: Run, runs: Sequence[Run]) -> dict[str, str]:
    """Maps the id of each record in `run` that must stay to the later run that relies on it.

    An HPA's converted target must stay for as long as any later change to the requests does. The
    requests must stay for as long as an HPA has settings that suit only them.
    """
    since = [
        (other, each.step)
        for other in runs
        if other.started > run.started
        for each in to_undo(other)
    ]
    later = {str(step.workload): other.name for other, step in since}
    steps = [*(step for _, step in since), *(each.step for each in to_undo(run))]
    tuned = {str(step.workload) for step in steps if step.after_rollout}
    return {
        record.id: later[workload]
        for record in run.records
        if (workload := str(record.step.workload)) in later
        and (is_conversion(record.step) or workload in tuned)
    }


def expired(pages: Iterable[Page], now: int) -> set[str]:
    """Returns the names of old runs to delete. Eviction-only runs have a separate allowance."""
    pages = list(pages)
    others = {p.run for p in pages for record in p.records if record.step.action != "evict"}
    evicting = {page.run for page in pages if page.records} - others
    apart = ([p for p in pages if (p.run in evicting) == side] for side in (True, False))
    return {name for each in apart for name in _beyond_bounds(each, now)}


def _beyond_bounds(pages: Iterable[Page], now: int) -> set[str]:
    sizes = Counter((page.started, page.run) for page in pages)
    names, total = set(), 0
    for rank, (started, name) in enumerate(sorted(sizes, reverse=True), 1):
        total += sizes[started, name]
        if (rank >= _KEPT_RUNS or total > _KEPT_PAGES) and started < now - _ALWAYS_KEPT:
            names.add(name)
    return names


def lowered_limits(step: Step) -> Iterator[tuple[str, float]]:
    """Yields each container whose memory limit a resize lowers, with the new limit."""
    for change in step.changes if step.action == "resize" else ():
        match change.path:
            case (*_, Named(name), "resources", "limits", "memory") if change.new is not ABSENT:
                if change.old is ABSENT or _bytes(change.new) < _bytes(change.old):
                    yield name, _bytes(change.new)


def check_memory(step: Step, pod: Json, memory: MemoryInUse) -> str:
    """Refuses to lower a memory limit unless it stays 5% above known usage. Returns any warning."""
    warnings = []
    for name, limit in lowered_limits(step):
        if _in_force(pod, name) == limit:  # the kubelet never raised it
            continue
        used = memory.get((step.target.namespace, step.target.name, name))
        old = f"the limit of {describe('memory', limit)} that it goes back to"
        if used is None:
            raise Refusal(
                Outcome.MEMORY_IN_USE,
                f"{name} may have outgrown {old}: its use is unknown. Reading it needs `list` on "
                "pods.metrics.k8s.io or `get` on nodes/proxy; undo again with that, or replace "
                "the pod",
            )
        if used * _LEAST_HEADROOM > limit:
            raise Refusal(
                Outcome.MEMORY_IN_USE,
                f"{name} uses {describe('memory', used)}, too much for {old}; undo again when it "
                "uses less, or replace the pod",
            )
        if used * MEMORY_HEADROOM > limit:
            warnings.append(f"{name} uses {describe('memory', used)}, near {old}")
    return "; ".join(warnings)


def replaces_in_order(workload: Json) -> bool:
    parallel = value_at(workload, ("spec", "podManagementPolicy")) == "Parallel"
    return workload["kind"] == "StatefulSet" and not parallel


def warn_of_unready(pods: Sequence[Json]) -> str:
    if not (names := [pod["metadata"]["name"] for pod in pods if not is_ready(pod)]):
        return ""
    return (
        "a StatefulSet replaces no pod while one is unready; if that lasts after the undo, delete "
        f"pod {some_of(names)}"
    )


def _in_force(pod: Json, name: str) -> float | None:
    for statuses in ("containerStatuses", "initContainerStatuses"):
        path = ("status", statuses, Named(name), "resources", "limits", "memory")
        if limit := value_at(pod, path, None):
            return _bytes(limit)
    return None


def _bytes(quantity: object) -> float:
    return parse_amount("memory", str(quantity))
