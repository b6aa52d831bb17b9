"""Builds the planner's input from a snapshot, plans, and has the guard dry-run the plan."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, get_args
from urllib.parse import quote

from msgspec.structs import replace

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.times import format_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.logic.protections import check_namespace
from trimtab.cluster.guard.model import Outcome, PastMove, Ref, Refusal, Result, Step, pod_ref
from trimtab.cluster.guard.pause import is_cluster_paused
from trimtab.features.rebalance import model
from trimtab.features.rebalance.logic.evictable import EvictorInput, why_not_evictable
from trimtab.features.rebalance.logic.past_moves import back_offs, recent_arrivals, settled_at
from trimtab.features.rebalance.logic.planner import make_plan
from trimtab.features.rebalance.readers.cluster import RebalanceSnapshot
from trimtab.features.rebalance.settings import RebalanceSettings
from trimtab.features.rebalance.workflow.meter import Meter, query_loads, usage_and_reserve
from trimtab.k8s.evictions import Loss
from trimtab.k8s.pods import SYSTEM_PRIORITY
from trimtab.k8s.selectors import matches
from trimtab.k8s.wire import schema as api
from trimtab.usage.live.feed import Feed
from trimtab.usage.live.model import EXPIRY

# Each refusal takes a new plan. A cycle makes from 5 to 100, and fewer the more pods there are.
_FEWEST_PLANS, _MOST_PLANS, _PODS_IN_ALL_PLANS = 5, 100, 100_000
# These refusals concern the whole run, so choosing other pods would not avoid them.
_RUN_WIDE = (
    *(Outcome.FORBIDDEN, Outcome.RATE_CAP, Outcome.BAD_STATE),
    *(Outcome.UNREACHABLE, Outcome.SKIPPED),
)


class RebalanceProposal(NamedTuple):
    """An eviction plan that the guard has dry-run, with the snapshot and loads behind it."""

    snapshot: RebalanceSnapshot
    past: tuple[PastMove, ...]
    cluster: model.MeasuredCluster
    goal: model.Goal
    evictor: model.Evictor
    plan: model.RebalancePlan
    notes: list[Note]
    complete: bool  # every node that should have a figure has one
    refusals: list[Result]  # from the dry runs, including those that led to a new plan


def step_for(
    move: model.PodMove,
    snapshot: RebalanceSnapshot,
    grace_seconds: int | None,
    allowed_losses: tuple[Loss, ...] = (),
) -> Step:
    """Builds the eviction Step that asks the guard to make a planned move."""
    candidate = snapshot.pods[move.namespace, move.pod]
    target = pod_ref(candidate.pod)
    return Step(
        action="evict",
        target=target,
        workload=candidate.traits.workload or target,
        impact="restart",
        node=move.node,
        reason=f"rebalance: {move.reason}",
        grace_seconds=grace_seconds,
        allowed_losses=get_args(Loss) if candidate.traits.has_evict_annotation else allowed_losses,
    )


class Proposer:
    """Plans evictions from one snapshot, and plans again without pods that the guard refuses."""

    def __init__(
        self,
        feed: Feed,
        meter: Meter,
        settings: RebalanceSettings,
        snapshot: RebalanceSnapshot,
        past: tuple[PastMove, ...],
        refused_lately: Sequence[Result],
    ) -> None:
        self._refused_lately = refused_lately
        self._feed, self._meter, self._settings = feed, meter, settings
        self._snapshot, self._past, self._client = snapshot, past, feed.sampler.client

    async def propose(self, strategy: model.Strategy) -> RebalanceProposal:
        goal, now = strategy.goal, self._feed.sampler.now()
        nodes, notes, complete = await self._nodes(strategy, now)
        evictor = await _with_priority(self._client, strategy.evictor)
        pods = tuple(
            self._with_refusals(self._candidates(evictor, goal, now), self._refused_lately)
        )
        cluster = model.MeasuredCluster(
            nodes, pods, self._disruptions_allowed(), self._snapshot.version
        )
        most = min(_MOST_PLANS, max(_FEWEST_PLANS, _PODS_IN_ALL_PLANS // (len(pods) or 1)))
        refused: list[Result] = []
        for attempt in range(1, most + 1):
            plan = make_plan(cluster, goal)
            refusals = await self._refusals(plan, evictor)
            refused += refusals
            paused = bool(refusals) and await is_cluster_paused(self._client)
            avoidable = [each for each in refusals if each.outcome not in _RUN_WIDE]
            if paused or not avoidable or attempt == most:
                break
            cluster = replace(cluster, pods=tuple(self._with_refusals(cluster.pods, avoidable)))
        by_outcome = {each.outcome: each.message for each in refusals}
        notes += [Note(o.value, f"The guard would refuse: {m}.") for o, m in by_outcome.items()]
        return RebalanceProposal(
            self._snapshot, self._past, cluster, goal, evictor, plan, notes, complete, refused
        )

    async def _nodes(
        self, strategy: model.Strategy, now: int
    ) -> tuple[tuple[model.MeasuredNode, ...], list[Note], bool]:
        """Returns the nodes with their loads, notes, and whether no expected load is missing."""
        settings, measure = self._settings, strategy.goal.measure
        settled = settled_at(self._past, settings.settle)
        nodes = [
            model.MeasuredNode(
                each,
                selected=each.ready and matches(each.labels, settings.policy.nodes),
                receives=matches(each.labels, strategy.evictor.destinations),
            )
            for each in self._snapshot.nodes.values()
        ]
        if settings.policy.nodes and not any(each.selected for each in nodes):
            raise InputError("no ready node has the labels of the node selector; check it")
        if measure == "requests":
            return tuple(nodes), [], True
        if measure == "usage":
            notes = await self._meter.read(self._snapshot, settled)
            nodes = self._measured(nodes, strategy.goal, now, notes)
            unknown = [each for each in nodes if None in (each.usage.cpu, each.usage.memory)]
        else:
            figures, notes = await query_loads(
                self._feed, settings.options, settings.policy, strategy.query
            )
            figures = {n: f for n, f in figures.items() if settled.get(n, 0) <= now}
            nodes = [replace(each, figure=figures.get(each.node.name)) for each in nodes]
            unknown = [each for each in nodes if each.figure is None]
        names = [each.node.name for each in unknown if each.selected]
        lag = EXPIRY if measure == "usage" else 0  # the next reading may take that long
        waiting = [name for name in names if now < settled.get(name, 0) + lag]
        if waiting:
            until = format_time(max(settled[name] for name in waiting))
            message = f"Pods moved lately on {some_of(waiting)}; figures count again from {until}."
            notes.append(Note("settling", message))
        if missing := sorted(set(names) - set(waiting)):
            advice = "check its metrics" if lag else "the query's `instance` must be its name"
            notes.append(Note("no-reading", f"No figure for {some_of(missing)}; {advice}."))
        return tuple(nodes), notes, not missing

    def _measured(
        self, nodes: list[model.MeasuredNode], goal: model.Goal, now: int, notes: list[Note]
    ) -> list[model.MeasuredNode]:
        """Returns the nodes with their usage, and notes any capacity reserved for new pods."""
        figures = self._meter.nodes(self._snapshot, now - self._settings.settle, now)
        if names := [
            each.node.name for each in nodes if each.selected and figures[each.node.name].arriving
        ]:
            message = f"Room is kept on {some_of(names)} for new pods that have no figures yet."
            notes.append(Note("new-pods", message))
        amounts = (
            usage_and_reserve(each.node, figures[each.node.name], goal.mode == "pack")
            for each in nodes
        )
        return [
            replace(measured, usage=usage, reserve=reserve)
            for measured, (usage, reserve) in zip(nodes, amounts, strict=True)
        ]

    def _disruptions_allowed(self) -> dict[str, int]:
        """Returns how many evictions each PDB and each workload's rate limit allow."""
        cap = self._settings.rules.caps_for("restart").workload
        workloads = {each.traits.workload for each in self._snapshot.pods.values()}
        return self._snapshot.related.allowed | {_cap_of(each): cap for each in workloads if each}

    def _candidates(
        self, evictor: model.Evictor, goal: model.Goal, now: int
    ) -> Iterator[model.EvictionCandidate]:
        """Yields every pod with its usage and, if it is not evictable, the reason."""
        snapshot, backing_off = self._snapshot, back_offs(self._past, now)
        moved_here = recent_arrivals(self._past, now) if goal.measure == "query" else {}
        protected = dict(_protected(self._settings))
        for key, each in snapshot.pods.items():
            pod, traits = each.pod, each.traits
            age = None if pod.started is None else now - pod.started
            labels = snapshot.related.namespace_labels.get(key[0], {})
            facts = EvictorInput(pod, traits, snapshot.ready[traits.owner], age, labels)
            why = why_not_evictable(facts, evictor) or protected.get(key[0])
            why = why or snapshot.protected_nodes.get(pod.node)
            why = why or backing_off.get(traits.owner) or backing_off.get(pod.node)
            why = why or moved_here.get((traits.owner, pod.node))
            own = (_cap_of(traits.workload),) if traits.workload and not why else ()
            usage = self._meter.pod(key, pod.terminating)
            yield model.EvictionCandidate(pod, traits, usage, why, traits.pdbs + own)

    async def _refusals(self, plan: model.RebalancePlan, evictor: model.Evictor) -> list[Result]:
        """Returns the guard's refusals of each workload's first move. Later ones skip cool-down."""
        steps: dict[Ref, Step] = {}
        grace_seconds = self._settings.policy.grace_seconds
        for move in plan.moves:
            step = step_for(move, self._snapshot, grace_seconds, evictor.allowed_losses)
            steps.setdefault(step.workload, step)
        results = await Guard(self._client, self._settings.rules).preview(list(steps.values()))
        return [each for each in results if not each.ok]

    def _with_refusals(
        self, pods: Iterable[model.EvictionCandidate], refusals: Sequence[Result]
    ) -> Iterator[model.EvictionCandidate]:
        notes: Mapping[object, Note] = {
            _scope(each): Note(each.outcome.value, each.message) for each in refusals
        }
        for each in pods:
            keys = (each.pod.uid, each.traits.workload, each.pod.node, (each.pod.namespace,))
            why = next((notes[key] for key in keys if key in notes), None)
            yield replace(each, blocked_by=why) if why and not each.blocked_by else each


def _scope(refusal: Result) -> object:
    """Returns the key of the pod, node, namespace or workload to which a refusal applies."""
    step = refusal.step
    return {
        Outcome.GONE: step.target.uid,
        Outcome.DATA_LOSS: step.target.uid,
        Outcome.NODE_CAP: step.node,
        Outcome.PAUSED: (step.target.namespace,),
    }.get(refusal.outcome, step.workload)


def _cap_of(workload: Ref) -> str:
    return f"{workload} (--max-restarts-per-workload)"


def _protected(settings: RebalanceSettings) -> Iterator[tuple[str, Note]]:
    for namespace in settings.rules.protected:
        try:
            check_namespace(namespace, settings.rules)
        except Refusal as refusal:
            yield namespace, Note(refusal.outcome.value, refusal.message)


async def _with_priority(client: Client, evictor: model.Evictor) -> model.Evictor:
    """Returns the evictor with its priority threshold read from the PriorityClass that it names."""
    if not (name := evictor.priority_class):
        return evictor
    try:
        path = f"/apis/scheduling.k8s.io/v1/priorityclasses/{quote(name)}"
        value = (await client.get(path, api.PriorityClass)).value
    except HttpError as error:
        if error.status != 404:
            raise
        raise InputError(f"there is no PriorityClass {name}; check priorityThreshold") from None
    if value > SYSTEM_PRIORITY:
        raise InputError(f"the priority of {name} is over {SYSTEM_PRIORITY}; name a lower class")
    return replace(evictor, priority_threshold=value)
