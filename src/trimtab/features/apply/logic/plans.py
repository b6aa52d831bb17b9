"""The plan for one namespace, from the report's wishes and the objects as they are now."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from trimtab.base.resources import RESOURCES, Resource
from trimtab.cluster.guard.plan import Step
from trimtab.features.apply.logic.cautions import Caution, limit_cautions, rival_cautions
from trimtab.features.apply.logic.desired import Intent, Left, Remark, Wish, wanted_sizes
from trimtab.features.apply.logic.resizes import ResizePlanner, is_short, lowers_memory_limit
from trimtab.features.apply.logic.rollouts import TemplatePlanner
from trimtab.features.apply.model.status import LiveWorkload, OtherControllers, ResizablePod
from trimtab.features.recommend.logic.bounds.caps import NodeSizes, QuotaLedger
from trimtab.features.recommend.logic.patches import changed_resources
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner, Workload

Mode = Literal["in-place", "rollout"]


@dataclass(frozen=True)
class Terms:
    """What holds for all of a report's wishes."""

    mode: Mode
    reported: int | None = None  # when the report was made, if not just now
    managed: tuple[Resource, ...] = RESOURCES
    min_change: float = 0


@dataclass(frozen=True)
class Scene:
    """One namespace at the moment of acting."""

    namespace: Namespace
    nodes: NodeSizes
    company: OtherControllers
    standings: Mapping[Owner, LiveWorkload]
    memory: Mapping[tuple[str, str], float]


def concerns(wish: Wish, workload: Workload | None, terms: Terms) -> bool:
    """Whether there may be anything to do, or to say."""
    if wish.changes or terms.mode == "rollout" or not workload:
        return wish.changes
    return can_act(workload, terms) and any(
        is_short(row, each.resources, resource)
        for pod in workload.pods
        for each in pod.spec.containers
        if pod.active and (row := wish.rows.get(each.name))
        for resource in terms.managed
    )


def can_act(workload: Workload, terms: Terms) -> bool:
    """An operator may replace a pod that differs from its own template, so those are left too."""
    if workload.primary and terms.mode != "rollout":  # only a canary may change Flagger's pods
        return False
    if workload.target or terms.mode == "rollout":
        return workload.target is not None
    alone = [pod for pod in workload.pods if not (pod.owner or pod.static)]
    return workload.kind == "Pod" and bool(alone)


def to_measure(wish: Wish, standing: LiveWorkload) -> Iterator[ResizablePod]:
    """The pods whose memory limit a resize may lower."""
    for pod in standing.pods:
        pairs = ((now, wish.rows.get(name)) for name, now in pod.sizes().items())
        if any(row and lowers_memory_limit(now, row.recommended) for now, row in pairs):
            yield pod


def plan_namespace(wishes: Sequence[Wish], scene: Scene, terms: Terms) -> list[Intent]:
    namespace = scene.namespace
    planner: TemplatePlanner | ResizePlanner
    if terms.mode == "rollout":
        quotas = QuotaLedger(namespace)
        planner = TemplatePlanner(namespace, scene.company, scene.nodes, quotas, terms.reported)
    else:
        details = (terms.reported, terms.managed, terms.min_change)
        planner = ResizePlanner(namespace, scene.memory, *details)
    workloads = {each.key: each for each in namespace.workloads}
    intents = []
    for wish in wishes:
        workload = workloads.get(wish.name.key)
        if not concerns(wish, workload, terms):
            continue
        try:
            steps, cautions = _plan(wish, workload, scene, terms, planner)
        except Left as left:
            steps, cautions = [], [Caution(left.code, left.message, left.shortfall)]
        if not (steps or wish.changes):  # its pods were only looked at
            cautions = []
        remarks = (Remark(wish.name, *each) for each in dict.fromkeys(cautions))
        intents.append(Intent(wish.name, tuple(steps), tuple(remarks)))
    return intents


def _plan(
    wish: Wish,
    workload: Workload | None,
    scene: Scene,
    terms: Terms,
    planner: TemplatePlanner | ResizePlanner,
) -> tuple[list[Step], list[Caution]]:
    gone = Left("gone", "It has gone since the report, or may not be read.")
    if not workload:
        raise gone
    changing = [row for row in wish.rows.values() if changed_resources(row)]
    if not can_act(workload, terms):
        expected = any(row.target for row in changing)
        raise Left("change-at", workload.change_at, shortfall=expected)
    if not (standing := scene.standings.get(workload.key)):
        raise gone
    declared = tuple(each for each in workload.spec.containers if not each.injected)
    if standing.workload.uid != workload.uid or standing.spec.containers != declared:
        raise Left("changed-since", "Someone changed it just now.")
    wanted = wanted_sizes(wish, workload, scene.namespace)
    steps, cautions = planner.plan(wish, workload, standing, wanted)
    for row in (each for each in changing if each.role == "injected"):
        message = f"Container {row.container} is injected: change the injector's settings."
        cautions.append(Caution("injected", message))
    if steps:
        cautions += limit_cautions(wish.rows, steps)
        cautions += rival_cautions(standing, steps, scene.company)
    return steps, cautions
