"""Makes one workload's rows: it sizes each container, and then fits the pod into its bounds."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, Resources, describe, label
from trimtab.features.recommend.logic.bounds import caps
from trimtab.features.recommend.logic.bounds.node_capacity import is_daemon_set, is_tied_to_nodes
from trimtab.features.recommend.logic.bounds.pod import AllowedRange, PodFitter
from trimtab.features.recommend.logic.hpa import HpaConstraints, conversion_note
from trimtab.features.recommend.logic.replicas import (
    Schedule,
    live_specs,
    mean_requests,
    most_replicas,
    resized_notes,
    schedule_of,
    uneven_note,
)
from trimtab.features.recommend.logic.status import row_status, with_heap
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.pods import as_admitted, pod_requests, qos_class, with_defaults
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import PodSpec, Workload
from trimtab.sizing.evidence import Findings
from trimtab.sizing.heap.rows import size_with_heap
from trimtab.sizing.model import Usage
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import ContainerSize, SizingContext

_CAPACITY_UNKNOWN = Note(
    "room-unknown",
    "The raise lands on every node, and only some namespaces' pods were read: check that the "
    "nodes have room, with a run that reads them all.",
)


class _Raise(NamedTuple):
    """A workload whose requests rise, with a callback to size it again for fuller nodes."""

    workload: Workload
    before: PodSpec
    after: PodSpec
    nodes: caps.NodeSizes
    replan: Callable[[caps.NodeSizes], "SizedWorkload"]


class SizedWorkload(NamedTuple):
    """One workload's rows, and what its whole pod requests."""

    rows: list[Recommendation]
    replicas: int | None
    current: Amounts  # the requests of one whole pod
    recommended: Amounts
    reserved: Amounts | None = None  # by an average pod now, where there are pods
    schedule: Schedule = Schedule()
    raised: _Raise | None = None


@dataclass(frozen=True)
class PlanningContext:
    """The namespace, nodes and quotas that workloads share. Each raise is charged to `quotas`."""

    namespace: Namespace
    nodes: caps.NodeSizes
    quotas: caps.QuotaLedger


def plan_workload(
    workload: Workload,
    findings: Sequence[Findings],
    context: PlanningContext,
    settings: Settings,
    explain: Callable[[Workload, Recommendation], Recommendation] | None = None,
) -> SizedWorkload:
    """Sizes a workload's containers, and fits its pod into bounds. `findings` is in pod order.

    `explain` may add to each row's notes.
    """
    namespace = context.namespace
    template = caps.with_default_priority(workload)
    current = with_defaults(template, namespace.limit_ranges)
    # With pod-level resources the class does not depend on the containers' limits.
    guaranteed = (
        qos_class(current) == "Guaranteed"
        and not settings.allow_qos_change
        and current.resources == Resources()
    )
    limit_ranges = [each for each in namespace.limit_ranges if each.scope == "Container"]
    hpas = HpaConstraints(workload, current, namespace, [each.evidence.usage for each in findings])
    choices = []
    for container, found in zip(current.containers, findings, strict=True):
        given = SizingContext(
            container.resources,
            guaranteed,
            hpas.fixed_requests(container),
            hpas.scale_out_usage(container),
        )
        choices.append(size_with_heap(found, given, settings))
    uneven = [uneven_note(each) if is_daemon_set(workload) else None for each in findings]
    context.quotas.reserve_for_hpa(workload, most_replicas(findings))

    def caps_for(wanted: PodSpec) -> Iterator[caps.Cap]:
        yield from caps.pod_caps(current, namespace)
        yield from context.nodes.caps(workload, current, wanted, uneven=any(uneven))
        if namespace.quotas:
            admitted = as_admitted(template, namespace.limit_ranges)
            yield from context.quotas.caps(workload, admitted, wanted)

    while True:  # a heap change that the bounds do not allow is given up, and the pod fitted again
        ranges = [
            AllowedRange(
                container.resources, choice.chosen.size, guaranteed, limit_ranges, settings
            )
            for container, choice in zip(current.containers, choices, strict=True)
        ]
        fitter = PodFitter(current, ranges, namespace)
        before, after = fitter.fit(template, caps_for, settings)
        tried = choices
        choices = [each.checked(size) for each, size in zip(tried, fitter.sizes, strict=True)]
        if all(map(operator.is_, tried, choices)):
            break
    old, new, raised = pod_requests(before), pod_requests(after), None
    if any((new[r] or 0) > (old[r] or 0) for r in RESOURCES):
        quotas = context.quotas.copy()  # as they are before this raise is charged

        def replan(nodes: caps.NodeSizes) -> SizedWorkload:
            again = PlanningContext(namespace, nodes, quotas.copy())
            return plan_workload(workload, findings, again, settings, explain)

        raised = _Raise(workload, before, after, context.nodes, replan)
    obstacle = None
    if workload.target and after != before:
        obstacle = context.quotas.obstacle(workload, after)
    context.quotas.charge(workload, before, after)
    rows, specs = [], live_specs(workload)
    for position, (container, found, choice) in enumerate(
        zip(current.containers, findings, choices, strict=True)
    ):
        size, now = choice.chosen.size, container.resources
        recommended = size.resources if container.injected else fitter.sizes[position]
        heap, heap_notes = choice.described(recommended)
        status, reasons = row_status(
            workload, now, recommended, size, choice.chosen.found, settings
        )
        status = with_heap(status, heap)
        notes = [*reasons, *heap_notes, *size.notes, *fitter.notes[position]]
        notes += _limit_notes(now, size, recommended)
        notes += filter(None, [uneven[position]])
        notes += resized_notes(container, specs) if workload.settings_known else ()
        conversions = hpas.conversions(container, recommended)
        notes += map(conversion_note, conversions)
        if recommended != now and not container.injected:
            notes += _qos_notes(before, after) if workload.settings_known else ()
            notes += [obstacle] if obstacle else []
            notes += _why_no_saving(workload, now, recommended, old, new)
            if raised and is_daemon_set(workload) and not context.nodes.has_every_pod:
                notes.append(_CAPACITY_UNKNOWN)
        row = _row(
            workload,
            current,
            position,
            notes,
            status=status,
            coverage=found.evidence.coverage,
            provisional=size.provisional,
            usage=found.evidence.usage,
            estimate=_rounded(found.estimate.amounts),
            recommended=recommended,
            conversions=conversions,
            heap=heap,
            track_record=found.evidence.track_record,
        )
        row = explain(workload, row) if explain else row
        rows.append(structs.replace(row, target=None) if obstacle else row)
    schedule = schedule_of(workload, findings)
    return SizedWorkload(rows, workload.replicas, old, new, mean_requests(specs), schedule, raised)


def share_nodes(sized: Sequence[SizedWorkload]) -> list[SizedWorkload]:
    """Sizes again the workloads whose raises no longer fit the nodes after others' raises.

    Workloads that are tied to their nodes go first, and within each group the OOM-killed ones.
    The result does not depend on the order in which the workloads were planned.
    """

    def precedence(index: int) -> tuple[object, ...]:
        workload = raises[index].workload
        oom_killed = any(row.status == "oom-killed" for row in sized[index].rows)
        return not is_tied_to_nodes(workload), not oom_killed, workload.namespace, workload.key

    shared = list(sized)
    raises = {index: each.raised for index, each in enumerate(sized) if each.raised}
    nodes: caps.NodeSizes | None = None  # with the raises that have been granted so far
    for index in sorted(raises, key=precedence):
        workload, before, after, alone, replan = raises[index]
        if nodes and not all(cap.holds(after) for cap in nodes.caps(workload, before, after)):
            shared[index] = replan(nodes)
        if raised := shared[index].raised:
            shared[index] = shared[index]._replace(raised=raised._replace(nodes=alone))
            if is_tied_to_nodes(workload):
                nodes = (nodes or alone).with_raise(workload, shared[index].recommended)
    return shared


def skip_workload(workload: Workload, namespace: Namespace, why: Note) -> SizedWorkload:
    """Returns rows that keep the current resources, for a workload that could not be sized."""
    current = with_defaults(workload.spec, namespace.limit_ranges)
    unknown = {"coverage": None, "provisional": True, "usage": Usage(), "estimate": Amounts()}
    rows = [
        _row(workload, current, i, [why], status="unknown", recommended=each.resources, **unknown)
        for i, each in enumerate(current.containers)
    ]
    requests = pod_requests(as_admitted(workload.spec, namespace.limit_ranges))
    return SizedWorkload(
        rows, workload.replicas, requests, requests, mean_requests(live_specs(workload))
    )


def _rounded(estimate: Amounts) -> Amounts:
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
    """Yields a note if cutting a container's request does not lower the report's totals."""
    cuts = [r for r in RESOURCES if (final.requests[r] or 0) < (now.requests[r] or 0)]
    has_init = any(each.role == "init" for each in workload.spec.containers)
    if cuts and workload.replicas == 0:
        message = "It has no pods at the moment, so the cut frees room only while it runs."
        yield Note("no-saving", message)
    elif has_init and (no_effect := [r for r in cuts if pod_after[r] == pod_before[r]]):
        yield Note(
            "no-saving",
            f"The cut frees no {' or '.join(map(label, no_effect))}: a pod reserves the larger of "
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
        helm_release=workload.helm_release,
        **figures,
    )
