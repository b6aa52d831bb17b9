"""From a look at the cluster to a plan that the guard has seen."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.times import format_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.logic.protections import check_namespace
from trimtab.cluster.guard.model import PastMove, Refusal
from trimtab.cluster.guard.pause import is_cluster_paused
from trimtab.cluster.guard.plan import Outcome, Ref, Result, Step, pod_ref
from trimtab.features.rebalance.logic.evictable import Candidate, why_held
from trimtab.features.rebalance.logic.planner import plan
from trimtab.features.rebalance.logic.recent import back_offs, brought, settled_at
from trimtab.features.rebalance.model.planning import (
    Balance,
    Cluster,
    EvictionCandidate,
    Goal,
    MeasuredNode,
    Move,
)
from trimtab.features.rebalance.model.report import Evictor, Strategy
from trimtab.features.rebalance.readers.cluster import RebalanceSnapshot
from trimtab.features.rebalance.settings import Settings
from trimtab.features.rebalance.workflow.churn import usage_and_reserve
from trimtab.features.rebalance.workflow.meter import Meter, ask
from trimtab.k8s.pods import SYSTEM_PRIORITY
from trimtab.k8s.selectors import matches
from trimtab.k8s.wire import schema as api
from trimtab.usage.live.feed import Feed
from trimtab.usage.live.model import EXPIRY

_MOST_PLANS = 5
# No other choice of pods would get round these.
_OF_THE_RUN = (
    *(Outcome.FORBIDDEN, Outcome.RATE_CAP, Outcome.BAD_STATE),
    *(Outcome.UNREACHABLE, Outcome.SKIPPED),
)


class Proposal(NamedTuple):
    snapshot: RebalanceSnapshot
    past: tuple[PastMove, ...]
    cluster: Cluster
    goal: Goal
    balance: Balance
    notes: list[Note]
    complete: bool  # every node that should have a figure has one


def step_for(move: Move, snapshot: RebalanceSnapshot, grace_seconds: int | None) -> Step:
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
    )


class Proposer:
    def __init__(
        self,
        feed: Feed,
        meter: Meter,
        settings: Settings,
        snapshot: RebalanceSnapshot,
        past: tuple[PastMove, ...],
    ) -> None:
        self._feed, self._meter, self._settings = feed, meter, settings
        self._snapshot, self._past, self._client = snapshot, past, feed.sampler.client

    async def propose(self, strategy: Strategy) -> Proposal:
        goal, now = strategy.goal, self._feed.sampler.now()
        hosts, notes, complete = await self._hosts(strategy, now)
        evictor = await _with_priority(self._client, strategy.evictor)
        pods = tuple(self._candidates(evictor, goal, now))
        cluster = Cluster(hosts, pods, self._budgets())
        for attempt in range(1, _MOST_PLANS + 1):
            balance = plan(cluster, goal)
            refusals = await self._refusals(balance)
            paused = bool(refusals) and await is_cluster_paused(self._client)
            avoidable = [each for each in refusals if each.outcome not in _OF_THE_RUN]
            if paused or not avoidable or attempt == _MOST_PLANS:
                break
            cluster = replace(cluster, pods=tuple(self._holding(cluster.pods, avoidable)))
        by_outcome = {each.outcome: each.message for each in refusals}
        notes += [Note(o.value, f"The guard would refuse: {m}.") for o, m in by_outcome.items()]
        return Proposal(self._snapshot, self._past, cluster, goal, balance, notes, complete)

    async def _hosts(
        self, strategy: Strategy, now: int
    ) -> tuple[tuple[MeasuredNode, ...], list[Note], bool]:
        settings, measure = self._settings, strategy.goal.measure
        settled = settled_at(self._past, settings.settle)
        hosts = [
            MeasuredNode(
                each,
                selected=each.ready and matches(each.labels, settings.policy.nodes),
                receives=matches(each.labels, strategy.evictor.destinations),
            )
            for each in self._snapshot.nodes.values()
        ]
        if settings.policy.nodes and not any(each.selected for each in hosts):
            raise InputError("no ready node has the labels of the node selector; check it")
        if measure == "requests":
            return tuple(hosts), [], True
        if measure == "usage":
            notes = await self._meter.read(self._snapshot, settled)
            hosts = self._measured(hosts, strategy.goal, now, notes)
            unknown = [h for h in hosts if None in (h.usage.cpu, h.usage.memory)]
        else:
            figures, notes = await ask(
                self._feed, settings.options, settings.policy, strategy.query
            )
            figures = {n: f for n, f in figures.items() if settled.get(n, 0) <= now}
            hosts = [replace(each, figure=figures.get(each.node.name)) for each in hosts]
            unknown = [each for each in hosts if each.figure is None]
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
        return tuple(hosts), notes, not missing

    def _measured(
        self, hosts: list[MeasuredNode], goal: Goal, now: int, notes: list[Note]
    ) -> list[MeasuredNode]:
        """Adds to `notes` where room is kept."""
        figures = self._meter.nodes(self._snapshot, now - self._settings.settle, now)
        if names := [h.node.name for h in hosts if h.selected and figures[h.node.name].arriving]:
            message = f"Room is kept on {some_of(names)} for new pods that have no figures yet."
            notes.append(Note("new-pods", message))
        amounts = (
            usage_and_reserve(h.node, figures[h.node.name], goal.mode == "pack") for h in hosts
        )
        return [
            replace(host, usage=usage, reserve=reserve)
            for host, (usage, reserve) in zip(hosts, amounts, strict=True)
        ]

    def _budgets(self) -> dict[str, int]:
        """The disruption budgets, and the guard's cap for each workload."""
        cap = self._settings.rules.caps_for("restart").workload
        workloads = {each.traits.workload for each in self._snapshot.pods.values()}
        return self._snapshot.related.allowed | {_cap_of(each): cap for each in workloads if each}

    def _candidates(self, evictor: Evictor, goal: Goal, now: int) -> Iterator[EvictionCandidate]:
        snapshot, backing_off = self._snapshot, back_offs(self._past, now)
        suspects = brought(self._past, now) if goal.measure == "query" else {}
        protected = dict(_protected(self._settings))
        for key, each in snapshot.pods.items():
            pod, traits = each.pod, each.traits
            age = None if pod.started is None else now - pod.started
            labels = snapshot.related.namespace_labels.get(key[0], {})
            held = why_held(
                Candidate(pod, traits, snapshot.ready[traits.owner], age, labels), evictor
            )
            held = held or protected.get(key[0]) or backing_off.get(traits.owner)
            held = held or backing_off.get(pod.node) or suspects.get((traits.owner, pod.node))
            own = (_cap_of(traits.workload),) if traits.workload and not held else ()
            usage = self._meter.pod(key, pod.terminating)
            yield EvictionCandidate(pod, traits, usage, held, traits.pdbs + own)

    async def _refusals(self, balance: Balance) -> list[Result]:
        """Only each workload's first move is tried, since the later ones skip its cool-down."""
        steps: dict[Ref, Step] = {}
        for move in balance.moves:
            step = step_for(move, self._snapshot, self._settings.policy.grace_seconds)
            steps.setdefault(step.workload, step)
        results = await Guard(self._client, self._settings.rules).preview(list(steps.values()))
        return [each for each in results if not each.ok]

    def _holding(
        self, pods: tuple[EvictionCandidate, ...], refusals: list[Result]
    ) -> Iterator[EvictionCandidate]:
        notes: Mapping[object, Note] = {
            _scope(each): Note(each.outcome.value, each.message) for each in refusals
        }
        for each in pods:
            keys = (each.pod.uid, each.traits.workload, each.pod.node, (each.pod.namespace,))
            held = next((notes[key] for key in keys if key in notes), None)
            yield replace(each, held=held) if held and not each.held else each


def _scope(refusal: Result) -> object:
    """What else the guard would refuse for the same reason."""
    step = refusal.step
    return {
        Outcome.GONE: step.target.uid,
        Outcome.NODE_CAP: step.node,
        Outcome.PAUSED: (step.target.namespace,),
    }.get(refusal.outcome, step.workload)


def _cap_of(workload: Ref) -> str:
    return f"{workload} (--max-restarts-per-workload)"


def _protected(settings: Settings) -> Iterator[tuple[str, Note]]:
    for namespace in settings.rules.protected:
        try:
            check_namespace(namespace, settings.rules)
        except Refusal as refusal:
            yield namespace, Note(refusal.outcome.value, refusal.message)


async def _with_priority(client: Client, evictor: Evictor) -> Evictor:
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
