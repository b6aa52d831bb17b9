"""The recommendations for one workload: each container sized, then the pod bounded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import structs

from trimtab.model.cluster import Namespace
from trimtab.model.notes import Note
from trimtab.model.report import Recommendation, Usage
from trimtab.model.resources import RESOURCES, Amounts, Resources, describe, label
from trimtab.model.workloads import PodSpec, Workload
from trimtab.planning.autoscaled import Autoscaled, conversion_note
from trimtab.planning.bounds import Bounder
from trimtab.planning.caps import NodeSizes, QuotaLedger, pod_caps
from trimtab.planning.leeway import Leeway
from trimtab.planning.review import Review
from trimtab.planning.status import judge
from trimtab.scheduling.pods import as_admitted, pod_requests, qos_class, with_defaults
from trimtab.sizing.evidence import Findings
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import Circumstances, Sized, size_container


class Planned(NamedTuple):
    rows: list[Recommendation]
    replicas: int | None
    current: Amounts  # the requests of one whole pod
    recommended: Amounts


@dataclass(frozen=True)
class Surroundings:
    namespace: Namespace
    nodes: NodeSizes
    quotas: QuotaLedger


def plan_workload(
    workload: Workload, findings: Sequence[Findings], around: Surroundings, settings: Settings
) -> Planned:
    namespace = around.namespace
    template = _with_default_priority(workload)
    current = with_defaults(template, namespace.limit_ranges)
    # With pod-level resources the class does not depend on the containers' limits.
    guaranteed = (
        qos_class(current) == "Guaranteed"
        and not settings.allow_qos_change
        and current.resources == Resources()
    )
    ranges = [each for each in namespace.limit_ranges if each.scope == "Container"]
    scaled = Autoscaled(workload, current, namespace, [each.evidence.usage for each in findings])
    leeways = []
    for container, found in zip(current.containers, findings, strict=True):
        circumstances = Circumstances(
            container.resources, guaranteed, scaled.pinned(container), scaled.busy(container)
        )
        size = size_container(*found, circumstances, settings)
        leeways.append(Leeway(container.resources, size, guaranteed, ranges, settings))
    bounder, before, after = _bounded(workload, template, current, leeways, around, settings)
    obstacle = None
    if workload.target and after != before:
        obstacle = around.quotas.obstacle(workload, after)
    around.quotas.book(workload, before, after)
    rows = []
    for position, (container, found, leeway) in enumerate(
        zip(current.containers, findings, leeways, strict=True)
    ):
        size, now = leeway.sized, container.resources
        recommended = size.resources if container.injected else bounder.sizes[position]
        status, reasons = judge(workload, now, recommended, size, found, settings)
        notes = [*reasons, *size.notes, *bounder.notes[position]]
        notes += _limit_notes(now, size, recommended)
        conversions = scaled.conversions(container, recommended)
        notes += map(conversion_note, conversions)
        if recommended != now and not container.injected:
            notes += _qos_notes(before, after) if workload.settings_known else ()
            notes += [obstacle] if obstacle else []
        row = _row(
            workload,
            current,
            position,
            notes,
            status=status,
            coverage=found.evidence.coverage,
            provisional=size.provisional,
            usage=found.evidence.usage,
            estimate=_tidy(found.estimate.amounts),
            recommended=recommended,
            conversions=conversions,
        )
        rows.append(structs.replace(row, target=None) if obstacle else row)
    return Planned(rows, workload.replicas, pod_requests(before), pod_requests(after))


def leave_workload(workload: Workload, namespace: Namespace, why: Note) -> Planned:
    """Rows that change nothing, for a workload that could not be sized."""
    current = with_defaults(workload.spec, namespace.limit_ranges)
    unknown = {"coverage": None, "provisional": True, "usage": Usage(), "estimate": Amounts()}
    rows = [
        _row(workload, current, i, [why], status="unknown", recommended=each.resources, **unknown)
        for i, each in enumerate(current.containers)
    ]
    requests = pod_requests(as_admitted(workload.spec, namespace.limit_ranges))
    return Planned(rows, workload.replicas, requests, requests)


def _with_default_priority(workload: Workload) -> PodSpec:
    """The cluster's default class, which quotas select by, shows only in the pods."""
    newest = max(workload.pods, key=lambda pod: pod.created, default=None)
    if workload.spec.priority_class or not newest:
        return workload.spec
    return structs.replace(workload.spec, priority_class=newest.spec.priority_class)


def _bounded(
    workload: Workload,
    template: PodSpec,
    current: PodSpec,
    leeways: Sequence[Leeway],
    around: Surroundings,
    settings: Settings,
) -> tuple[Bounder, PodSpec, PodSpec]:
    """With the pod as it is admitted now, and as it will be."""
    namespace = around.namespace
    bounder = Bounder(current, leeways, namespace.limit_ranges)
    for resource in settings.resources:
        bounder.fit_containers(resource)
    wanted = bounder.spec
    caps = [*pod_caps(current, namespace), *around.nodes.caps(workload, current, wanted)]
    if namespace.quotas:
        caps += around.quotas.caps(workload, as_admitted(template, namespace.limit_ranges), wanted)
    for resource in settings.resources:
        bounder.fit_pod(resource, caps)
    review = Review(template, namespace, leeways, caps, settings.allow_qos_change)
    bounder.withdraw_while(review.objection)
    return bounder, review.current, review.pod(bounder.sizes)


def _tidy(estimate: Amounts) -> Amounts:
    cpu, memory = estimate.cpu, estimate.memory
    return Amounts(cpu and round(cpu, 6), memory and round(memory))


def _limit_notes(now: Resources, size: Sized, final: Resources) -> Iterator[Note]:
    for resource in RESOURCES:
        old, wanted, new = (each.limits[resource] or 0 for each in (now, size.resources, final))
        limit = f"The {label(resource)} limit of {describe(resource, old)}"
        if new > old:
            yield Note("limit-raised", f"{limit} is too low, and is raised.")
        elif new < old:
            yield Note("limit-lowered", f"{limit} comes down to {describe(resource, new)}.")
        elif wanted > old and resource == "memory" and old <= size.memory_seen:
            seen = describe(resource, size.memory_seen)
            message = f"{limit} stays: the bounds allow none that is safely above the {seen} seen."
            yield Note("limit-binding", message)


def _qos_notes(before: PodSpec, after: PodSpec) -> Iterator[Note]:
    old, new = qos_class(before), qos_class(after)
    if old == "BestEffort":
        yield Note("best-effort", "The pod has no requests; giving it some restarts it.")
    elif old != new:
        yield Note("qos-change", f"The pod goes from {old} to {new}, which restarts it.")


def _row(
    workload: Workload, current: PodSpec, position: int, notes: Sequence[Note], **figures: Any
) -> Recommendation:
    container = workload.spec.containers[position]
    where = []
    if container.injected:
        message = "It is injected, not in the template: change the injector's settings."
        where.append(Note("injected", message))
    elif workload.change_at:
        where.append(Note("change-at", workload.change_at))
    elif current.resources.requests != Amounts():
        message = "The pod's own spec.resources decide what it reserves: change those to save."
        where.append(Note("pod-resources", message))
    return Recommendation(
        namespace=workload.namespace,
        kind=workload.kind,
        workload=workload.name,
        container=container.name,
        api_version=workload.api_version,
        uid=workload.uid,
        role="injected" if container.injected else container.role,
        position=position,
        replicas=workload.replicas,
        declared=container.resources,
        current=current.containers[position].resources,
        target=None if container.injected else workload.target,
        notes=(*notes, *where),
        **figures,
    )
