"""What an undo may run into, since pods have gone on living after the change."""

from collections.abc import Iterator, Mapping, Sequence

from trimtab.base.notes import some_of
from trimtab.base.resources import describe, parse_amount
from trimtab.cluster.guard.logic.disruption import is_ready
from trimtab.cluster.guard.logic.fields import value_at
from trimtab.cluster.guard.model import MEMORY_HEADROOM, Json, Refusal
from trimtab.cluster.guard.plan import ABSENT, Named, Outcome, Step

MemoryInUse = Mapping[tuple[str, str, str], float]  # by namespace, pod and container

# A limit is raised because use is near it, so the usual headroom would forbid nearly every undo.
_LEAST_HEADROOM = 1.05


def lowered_limits(step: Step) -> Iterator[tuple[str, float]]:
    """The memory limits that a resize brings down, by container."""
    for change in step.changes if step.action == "resize" else ():
        match change.path:
            case (*_, Named(name), "resources", "limits", "memory") if change.new is not ABSENT:
                if change.old is ABSENT or _bytes(change.new) < _bytes(change.old):
                    yield name, _bytes(change.new)


def check_memory(step: Step, pod: Json, memory: MemoryInUse) -> str:
    """Refuses a limit that the container has outgrown, and gives a warning of one that it may."""
    warnings = []
    for name, limit in lowered_limits(step):
        if _in_force(pod, name) == limit:  # the kubelet never raised it
            continue
        used = memory.get((step.target.namespace, step.target.name, name))
        old = f"the limit of {describe('memory', limit)} that it goes back to"
        if used is None:
            warnings.append(f"{name} may have outgrown {old}: its use is unknown")
        elif used * _LEAST_HEADROOM > limit:
            raise Refusal(
                Outcome.MEMORY_IN_USE,
                f"{name} uses {describe('memory', used)}, too much for {old}; undo again when it "
                "uses less, or replace the pod",
            )
        elif used * MEMORY_HEADROOM > limit:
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
