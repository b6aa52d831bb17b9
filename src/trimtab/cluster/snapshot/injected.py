"""Joins a workload with its live pods, which show what admission injects into its template."""

from collections.abc import Sequence

from msgspec import structs

from trimtab.base.resources import Resources
from trimtab.cluster.snapshot.entries import Parents
from trimtab.k8s.wire import patch_targets
from trimtab.k8s.workloads import Pod, PodSpec, Workload


def with_pods(
    workload: Workload, pods: Sequence[Pod], parents: Parents, example: Pod | None
) -> Workload:
    """Adds the pods to a workload. `example` stands in for a template that was not read."""
    spec, remarks = workload.spec, [workload.change_at]
    newest = max(pods, key=lambda pod: (pod.active, pod.created), default=None)
    if newest and not spec.containers:
        example = example or newest
    if example:
        spec = _with_injected_marked(example.spec, parents.containers(example.owner))
        if others := _other_containers(spec, pods):
            remarks.append(patch_targets.of_other_containers(others))
    elif newest:
        spec = _as_admitted(spec, newest, parents.containers(newest.owner))
    if workload.change_at and spec.resources != Resources():
        remarks.append(patch_targets.POD_LEVEL)
    active = sum(pod.active for pod in pods)
    return structs.replace(
        workload,
        spec=spec,
        pods=tuple(pods),
        replicas=active if workload.replicas is None else workload.replicas,
        change_at=" ".join(filter(None, remarks)),
    )


def _with_injected_marked(spec: PodSpec, made_with: frozenset[str] | None) -> PodSpec:
    containers = (
        structs.replace(each, injected=made_with is not None and each.name not in made_with)
        for each in spec.containers
    )
    return structs.replace(spec, containers=tuple(containers))


def _as_admitted(template: PodSpec, pod: Pod, made_with: frozenset[str] | None) -> PodSpec:
    """Adds the pod's injected containers and its overhead to the template.

    `made_with` names the containers of the template, perhaps an older one, that made the pod.
    """
    known = {container.name for container in template.containers} | (made_with or set())
    # An init container runs beside the sidecars before it, so an injected one keeps its place.
    containers = list(template.containers)
    place = len(containers)
    for each in reversed(_with_injected_marked(pod.spec, frozenset(known)).containers):
        names = [container.name for container in containers]
        if each.injected:
            containers.insert(place, each)
        elif each.name in names:
            place = names.index(each.name)
    containers.sort(key=lambda container: container.role == "main")
    return structs.replace(template, containers=tuple(containers), overhead=pod.spec.overhead)


def _other_containers(spec: PodSpec, pods: Sequence[Pod]) -> list[str]:
    live = {each.name for pod in pods if pod.active for each in pod.spec.containers}
    return sorted(live - {each.name for each in spec.containers})
