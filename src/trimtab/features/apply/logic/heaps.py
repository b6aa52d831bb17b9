"""Plans the change of a container's heap flag, and keeps new sizes away from any other heap."""

import math
from collections.abc import Iterator, Mapping

from trimtab.base.resources import Resources
from trimtab.cluster.guard.logic.fields import value_at
from trimtab.cluster.guard.model import Change, FieldPath, Named
from trimtab.features.apply.logic.desired import DesiredSizes, Skip
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.features.recommend.logic.patches import changed_resources, heap_changes
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.runtimes.substitution import substituted
from trimtab.k8s.workloads import Container, Workload, template_path
from trimtab.sizing.heap.stated import least_limit

# A runtime's own figure for its heap, which a report may hold, is up to this much below the flag's.
_REPORTED_SHARE = 0.85


def check_heaps(desired: DesiredSizes, workload: Workload) -> None:
    """Raises Skip if a container's new memory was sized for a heap that it no longer has."""
    for container in workload.spec.containers:
        row = desired.rows.get(container.name)
        if row and "memory" in changed_resources(row) and _has_other_heap(container, row):
            raise _changed_since(row)


def _has_other_heap(container: Container, row: Recommendation) -> bool:
    runtime, heap = container.runtime, row.heap
    if not runtime:
        return False
    if heap and heap.changes:
        tokens = {token for each in heap.changes for token in (each.old, each.new)}
        outgrown = (
            each.token not in tokens and (each.size or 0) > (heap.recommended or 0)
            for each in runtime.initial
        )
        return not (runtime.flag and runtime.flag.token in tokens) or any(outgrown)
    if heap and heap.current == runtime.size:
        return False
    limit, old = row.recommended.limits.memory, row.current.limits.memory or math.inf
    if limit and limit < min(old, least_limit(runtime)):
        return True
    # A row's heap may come from metrics that contradict the flag, so a raise is never held back.
    lowers = (row.recommended.requests.memory or 0) < (row.current.requests.memory or 0)
    reported = (heap.current if heap else None) or math.inf
    return lowers and (runtime.size or 0) * _REPORTED_SHARE > reported


def _changed_since(row: Recommendation) -> Skip:
    message = f"Someone changed the heap setting of {row.container} since the report."
    return Skip("changed-since", message)


def flag_changes(desired: DesiredSizes, live: LiveWorkload) -> Iterator[Change]:
    """Yields the Changes to the heap flags that a template still lacks."""
    for row in desired.rows.values():
        for each in heap_changes(row):
            place, path = each.location, _container_path(live, row)
            if place.field == "env":
                path += ("env", Named(place.variable), "value")
            else:
                path += (place.field, place.index)
            text = value_at(live.holder.body, path)
            if (new := substituted(text, each.old, each.new)) is None:
                raise _changed_since(row)
            if new != text:
                yield Change(path, each.old, each.new, token=True)


def unchanged_requests(desired: DesiredSizes, live: LiveWorkload) -> Iterator[Change]:
    """Yields the memory requests as preconditions, so that a change of heap alone is watched."""
    for row in filter(heap_changes, desired.rows.values()):
        path = (*_container_path(live, row), "resources", "requests", "memory")
        value = value_at(live.holder.body, path)
        yield Change(path, value, value)


def _container_path(live: LiveWorkload, row: Recommendation) -> FieldPath:
    section = "containers" if row.role == "main" else "initContainers"
    return (*template_path(live.holder.ref.kind), "spec", section, Named(row.container))


def check_pod_heaps(pod: ResizablePod, live: LiveWorkload, goals: Mapping[str, Resources]) -> None:
    """Raises Skip if a resize would change the memory of a pod that has an earlier heap flag."""
    template = {each.name: _flag(each) for each in live.spec.containers}
    for each in pod.spec.containers:
        now, new = each.resources, goals.get(each.name, each.resources)
        same = (now.requests.memory, now.limits.memory) == (new.requests.memory, new.limits.memory)
        if not same and template.get(each.name) not in (None, _flag(each)):
            message = f"Pod {pod.name} has another heap setting than its template: replace the pod."
            raise Skip("heap", message)


def _flag(container: Container) -> str | None:
    flag = container.runtime and container.runtime.flag
    return flag.token if flag else None
