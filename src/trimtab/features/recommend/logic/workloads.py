"""The recommendations for one workload: each container sized, then the pod bounded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, Resources, describe, label
from trimtab.features.recommend.logic.autoscaled import Autoscaled, conversion_note
from trimtab.features.recommend.logic.bounds.allowed_range import Leeway
from trimtab.features.recommend.logic.bounds.caps import (
    NodeSizes,
    QuotaLedger,
    pod_caps,
    with_default_priority,
)
from trimtab.features.recommend.logic.bounds.node_capacity import is_daemon_set, is_tied_to_nodes
from trimtab.features.recommend.logic.bounds.pod import Bounder
from trimtab.features.recommend.logic.bounds.review import Review
from trimtab.features.recommend.logic.replicas import (
    Schedule,
    live_specs,
    mean_requests,
    most_replicas,
    resized_notes,
    schedule_of,
    uneven_note,
)
from trimtab.features.recommend.logic.status import judge
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.pods import as_admitted, pod_requests, qos_class, with_defaults
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import PodSpec, Workload
from trimtab.sizing.evidence import Findings
from trimtab.sizing.model import Usage
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import ContainerSize, SizingContext, size_container

_ROOM_UNKNOWN = Note(
    "room-unknown",
    "The raise lands on every node, and only some namespaces' pods were read: check that the "
    "nodes have room, with a run that reads them all.",
)


class Raise(NamedTuple):
    """A workload whose pods grow, with what it takes to plan it again on nodes with less room."""

    workload: Workload
    before: PodSpec
    after: PodSpec
    nodes: NodeSizes
    replan: Callable[[NodeSizes], "Planned"]


class Planned(NamedTuple):
    rows: list[Recommendation]
    replicas: int | None
    current: Amounts  # the requests of one whole pod
    recommended: Amounts
    reserved: Amounts | None = None  # by an average pod now, where there are pods
    schedule: Schedule = Schedule()
    raised: Raise | None = None


@dataclass(frozen=True)
class Surroundings:
    namespace: Namespace
    nodes: NodeSizes
    quotas: QuotaLedger


def plan_workload(
    workload: Workload, findings: Sequence[Findings], around: Surroundings, settings: Settings
) -> Planned:
    namespace = around.namespace
    template = with_default_priority(workload)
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
        circumstances = SizingContext(
            container.resources, guaranteed, scaled.pinned(container), scaled.busy(container)
        )
        size = size_container(*found, circumstances, settings)
        leeways.append(Leeway(container.resources, size, guaranteed, ranges, settings))
    uneven = [uneven_note(each) if is_daemon_set(workload) else None for each in findings]
    around.quotas.expect(workload, most_replicas(findings))
    bounder, before, after = _bounded(
        workload, template, current, leeways, around, settings, uneven=any(uneven)
    )
    old, new, raised = pod_requests(before), pod_requests(after), None
    if any((new[r] or 0) > (old[r] or 0) for r in RESOURCES):
        quotas = around.quotas.copy()  # as they are before this raise is booked

        def replan(nodes: NodeSizes) -> Planned:
            again = Surroundings(namespace, nodes, quotas.copy())
            return plan_workload(workload, findings, again, settings)

        raised = Raise(workload, before, after, around.nodes, replan)
    obstacle = None
    if workload.target and after != before:
        obstacle = around.quotas.obstacle(workload, after)
    around.quotas.book(workload, before, after)
    rows, specs = [], live_specs(workload)
    for position, (container, found, leeway) in enumerate(
        zip(current.containers, findings, leeways, strict=True)
    ):
        size, now = leeway.sized, container.resources
        recommended = size.resources if container.injected else bounder.sizes[position]
        status, reasons = judge(workload, now, recommended, size, found, settings)
        notes = [*reasons, *size.notes, *bounder.notes[position]]
        notes += _limit_notes(now, size, recommended)
        notes += filter(None, [uneven[position]])
        notes += resized_notes(container, specs) if workload.settings_known else ()
        conversions = scaled.conversions(container, recommended)
        notes += map(conversion_note, conversions)
        if recommended != now and not container.injected:
            notes += _qos_notes(before, after) if workload.settings_known else ()
            notes += [obstacle] if obstacle else []
            notes += _why_no_saving(workload, now, recommended, old, new)
            if raised and is_daemon_set(workload) and not around.nodes.has_every_pod:
                notes.append(_ROOM_UNKNOWN)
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
    schedule = schedule_of(workload, findings)
    return Planned(rows, workload.replicas, old, new, mean_requests(specs), schedule, raised)


def share_nodes(planned: Sequence[Planned]) -> list[Planned]:
    """Makes raises that each fit the nodes alone fit them together.

    Workloads that are tied to their nodes take their room first, the killed ones before the rest.
    The result does not depend on the order in which the workloads were planned.
    """

    def precedence(index: int) -> tuple[object, ...]:
        workload = raises[index].workload
        killed = any(row.status == "oom-killed" for row in planned[index].rows)
        return not is_tied_to_nodes(workload), not killed, workload.namespace, workload.key

    shared = list(planned)
    raises = {index: each.raised for index, each in enumerate(planned) if each.raised}
    nodes: NodeSizes | None = None  # with the raises that have been booked so far
    for index in sorted(raises, key=precedence):
        workload, before, after, alone, replan = raises[index]
        if nodes and not all(cap.holds(after) for cap in nodes.caps(workload, before, after)):
            shared[index] = replan(nodes)
        if raised := shared[index].raised:
            shared[index] = shared[index]._replace(raised=raised._replace(nodes=alone))
            if is_tied_to_nodes(workload):
                nodes = (nodes or alone).with_raise(workload, shared[index].recommended)
    return shared


def leave_workload(workload: Workload, namespace: Namespace, why: Note) -> Planned:
    """Rows that change nothing, for a workload that could not be sized."""
    current = with_defaults(workload.spec, namespace.limit_ranges)
    unknown = {"coverage": None, "provisional": True, "usage": Usage(), "estimate": Amounts()}
    rows = [
        _row(workload, current, i, [why], status="unknown", recommended=each.resources, **unknown)
        for i, each in enumerate(current.containers)
    ]
    requests = pod_requests(as_admitted(workload.spec, namespace.limit_ranges))
    return Planned(rows, workload.replicas, requests, requests, mean_requests(live_specs(workload)))


def _bounded(
    workload: Workload,
    template: PodSpec,
    current: PodSpec,
    leeways: Sequence[Leeway],
    around: Surroundings,
    settings: Settings,
    *,
    uneven: bool,
) -> tuple[Bounder, PodSpec, PodSpec]:
    """With the pod as it is admitted now, and as it will be."""
    namespace = around.namespace
    bounder = Bounder(current, leeways, namespace.limit_ranges)
    for resource in settings.resources:
        bounder.fit_containers(resource)
    wanted = bounder.spec
    caps = list(pod_caps(current, namespace))
    caps += around.nodes.caps(workload, current, wanted, uneven=uneven)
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


def _limit_notes(now: Resources, size: ContainerSize, final: Resources) -> Iterator[Note]:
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


def _why_no_saving(
    workload: Workload, now: Resources, final: Resources, pod_before: Amounts, pod_after: Amounts
) -> Iterator[Note]:
    """Explains a cut of a container's request that does not show in the totals."""
    cuts = [r for r in RESOURCES if (final.requests[r] or 0) < (now.requests[r] or 0)]
    has_init = any(each.role == "init" for each in workload.spec.containers)
    if cuts and workload.replicas == 0:
        message = "It has no pods at the moment, so the cut frees room only while it runs."
        yield Note("no-saving", message)
    elif has_init and (futile := [r for r in cuts if pod_after[r] == pod_before[r]]):
        yield Note(
            "no-saving",
            f"The cut frees no {' or '.join(map(label, futile))}: a pod reserves the larger of "
            "what its init containers and its other containers request, and that stays the same.",
        )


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
