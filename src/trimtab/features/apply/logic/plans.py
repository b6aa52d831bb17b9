"""Plans the changes in one namespace, from the report and the objects as they are now."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from msgspec import structs

from trimtab.base.resources import RESOURCES, Resource
from trimtab.cluster.guard.model import Step
from trimtab.features.apply.logic.cautions import Caution, conflict_cautions, limit_cautions
from trimtab.features.apply.logic.desired import (
    DesiredSizes,
    Remark,
    Skip,
    WorkloadPlan,
    wanted_sizes,
)
from trimtab.features.apply.logic.heaps import check_heaps
from trimtab.features.apply.logic.resizes import ResizePlanner, is_short, lowers_memory_limit
from trimtab.features.apply.logic.rollouts import TemplatePlanner
from trimtab.features.apply.logic.unread import check_scaled_objects, check_vpas, unread_policy
from trimtab.features.apply.model.status import LiveWorkload, OtherControllers, ResizablePod
from trimtab.features.recommend.logic.bounds.caps import NodeSizes, QuotaLedger
from trimtab.features.recommend.logic.patches import changed_resources
from trimtab.features.recommend.model.report import UNREAD_POLICY
from trimtab.k8s.pod_groups import is_pod_group
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.versions import Version
from trimtab.k8s.workloads import Container, Owner, Workload

Mode = Literal["in-place", "rollout"]


@dataclass(frozen=True)
class PlanSettings:
    """The settings that apply to every workload of a report."""

    mode: Mode
    reported: int | None = None  # when the report was made, if not just now
    managed: tuple[Resource, ...] = RESOURCES
    min_change: float = 0
    version: Version | None = None  # of the cluster
    kubectl_flags: Sequence[str] = ()  # name the cluster in printed commands
    rolls_heaps: bool = False  # a workload whose heap changes is rolled out, whatever the mode

    def for_workload(self, desired: DesiredSizes) -> "PlanSettings":
        return replace(self, mode="rollout") if self.rolls_heaps and desired.changes_heap else self


class NamespaceState(NamedTuple):
    """One namespace's live objects, as read just before planning."""

    namespace: Namespace
    nodes: NodeSizes
    controllers: OtherControllers
    live_workloads: Mapping[Owner, LiveWorkload] = {}
    memory: Mapping[tuple[str, str], float] = {}  # in use, by pod and container


def needs_planning(
    desired: DesiredSizes, workload: Workload | None, settings: PlanSettings
) -> bool:
    """Whether a workload may need a change or a remark, and so must be read."""
    if desired.changes or settings.mode == "rollout" or not workload:
        return desired.changes
    return can_act(workload, settings) and any(
        is_short(row, each.resources, resource)
        for pod in workload.pods
        for each in pod.spec.containers
        if pod.active and (row := desired.rows.get(each.name))
        for resource in settings.managed
    )


def can_act(workload: Workload, settings: PlanSettings) -> bool:
    """Whether `apply` may change a workload. It skips pods that an operator owns and may reset."""
    if workload.primary and settings.mode != "rollout":  # only a canary may change Flagger's pods
        return False
    if workload.target or settings.mode == "rollout":
        return workload.target is not None
    alone = [pod for pod in workload.pods if not (pod.owner or pod.static)]
    return workload.kind == "Pod" and bool(alone) and not is_pod_group(workload)


def to_measure(desired: DesiredSizes, live: LiveWorkload) -> Iterator[ResizablePod]:
    """Yields the pods whose memory limit a resize may lower, so that their usage is read."""
    for pod in live.pods:
        pairs = ((now, desired.rows.get(name)) for name, now in pod.sizes().items())
        if any(row and lowers_memory_limit(now, row.recommended) for now, row in pairs):
            yield pod


def plan_namespace(
    all_desired: Sequence[DesiredSizes], state: NamespaceState, settings: PlanSettings
) -> list[WorkloadPlan]:
    namespace, reported = state.namespace, settings.reported
    quotas, details = QuotaLedger(namespace), (reported, settings.managed, settings.min_change)
    planners: dict[Mode, TemplatePlanner | ResizePlanner] = {
        "rollout": TemplatePlanner(
            namespace, state.controllers, state.nodes, quotas, reported, settings.kubectl_flags
        ),
        "in-place": ResizePlanner(namespace, state.memory, *details, version=settings.version),
    }
    workloads = {each.key: each for each in namespace.workloads}
    plans = []
    for desired in all_desired:
        workload = workloads.get(desired.name.key)
        if not needs_planning(desired, workload, settings):
            continue
        own = settings.for_workload(desired)
        try:
            steps, cautions = _plan(desired, workload, state, own, planners[own.mode])
        except Skip as skip:
            steps, cautions = [], [Caution(skip.code, skip.message, skip.shortfall)]
        if not (steps or desired.changes):  # its pods were only looked at
            cautions = []
        remarks = (Remark(desired.name, *each) for each in dict.fromkeys(cautions))
        plans.append(WorkloadPlan(desired.name, tuple(steps), tuple(remarks)))
    return plans


def _without_runtimes(containers: Iterable[Container]) -> list[Container]:
    """Drops each container's runtime, which a snapshot also works out from ConfigMaps."""
    return [structs.replace(each, runtime=None) for each in containers]


def _plan(
    desired: DesiredSizes,
    workload: Workload | None,
    state: NamespaceState,
    settings: PlanSettings,
    planner: TemplatePlanner | ResizePlanner,
) -> tuple[list[Step], list[Caution]]:
    gone = Skip("gone", "It has gone since the report, or may not be read.")
    if not workload:
        raise gone
    changing = [row for row in desired.rows.values() if changed_resources(row)]
    if not can_act(workload, settings):
        expected = any(row.target for row in changing) or desired.tuned is not None
        raise Skip("change-at", workload.change_at, shortfall=expected)
    for owner in (workload.key, workload.target or workload.key):
        if vpa := state.controllers.vpas.get((owner.kind, owner.name)):
            message = (
                f"VerticalPodAutoscaler {vpa} manages it, and would overrule any change. To size "
                "it with trimtab, set its updateMode to Off."
            )
            raise Skip("vpa", message, shortfall=False)
    check_vpas(workload, state.controllers)
    if not (live := state.live_workloads.get(workload.key)):
        raise gone
    declared = _without_runtimes(each for each in workload.spec.containers if not each.injected)
    if live.workload.uid != workload.uid or _without_runtimes(live.spec.containers) != declared:
        raise Skip("changed-since", "Someone changed it just now.")
    check_heaps(desired, workload)
    wanted = wanted_sizes(desired, workload, state.namespace)
    steps, cautions = planner.plan(desired, workload, live, wanted)
    if steps and (reason := unread_policy(desired.rows.values(), steps)):
        raise Skip(UNREAD_POLICY, reason)
    check_scaled_objects(workload, state.namespace, steps)
    for row in (each for each in changing if each.role == "injected"):
        message = f"Container {row.container} is injected: change the injector's settings."
        cautions.append(Caution("injected", message))
    if steps:
        cautions += limit_cautions(desired.rows, steps)
        cautions += conflict_cautions(live, steps, state.controllers)
    return steps, cautions
