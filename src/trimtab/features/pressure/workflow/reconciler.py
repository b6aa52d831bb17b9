"""Reconciles one node in one round: updates its taint, condition and annotation, and evicts."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.notes import Note
from trimtab.base.times import format_duration
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Outcome, Result, Run, Step, pod_ref
from trimtab.cluster.guard.nodes import NodeGuard
from trimtab.features.pressure import model
from trimtab.features.pressure.logic import disks, freed_space, marks
from trimtab.features.pressure.logic.freed_space import CLEAN_UP, FreedSpace, may_return
from trimtab.features.pressure.logic.victims import (
    VictimChoice,
    choose,
    figures_lag,
    shortage,
    still_needed,
    why_no_victims,
    with_pod_details,
)
from trimtab.features.pressure.readers import read_pods, read_stops, workload_of
from trimtab.usage.live.model import NodeSample
from trimtab.usage.live.sampler import Sampler

# These refusals concern one pod, so the next pod may be evicted in its place.
_POD_REFUSALS = (
    *(Outcome.DISRUPTION_BUDGET, Outcome.DO_NOT_DISRUPT, Outcome.OPTED_OUT),
    *(Outcome.PROTECTED_NAMESPACE, Outcome.WORKLOAD_CAP, Outcome.REJECTED),
)
_AWAITING_EVICTION = Note("waiting", "Waiting for figures that reflect the last eviction.")
_AWAITING_FIGURES = Note("waiting", "Waiting for newer figures, to be sure of who fills it.")
_AWAITING_SPACE = Note("waiting", "Waiting for space that a pod has just given up to come back.")
_FUTILE = Note(
    "futile",
    "The last eviction gave no space back, so no more pods go until this pressure has ended. "
    "Find what holds the space.",
)
_FIGURES_LAG = Note("figures-lag", "Before any eviction, --apply would wait for newer figures.")
FOREIGN_TAINT = Note("foreign-taint", "Its taint was not set by trimtab, so it stays.")
_DRY_RUN = Note("dry-run", "Its AdminQoSConfiguration asks for a dry run, so nothing is changed.")
_OTHER_FILESYSTEM = Note(
    "would-not-help", "Evicting would not help: its pods write to another filesystem."
)
_NO_EVENTS = Note(
    "no-events",
    "You may not list events, so it cannot wait for a pod that went just before it ran.",
)


class FreedSpaceTracker:
    """Remembers, for each node, the space that pods freed lately, whoever deleted them.

    Readings show what was freed since it started, and kubelets' Events which pods went just before.
    """

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._last: dict[str, tuple[model.NodeDisk, list[FreedSpace]]] = {}
        self._start = 0
        self._stops: list[model.ContainerStop] | None = None

    def observe(self, node: model.NodeDisk) -> None:
        now = self._sampler.now()
        self._start = self._start or now
        before, known = self._last.get(node.name, (node, []))
        freed = [*known, *freed_space.freed_between(before, node, now)]
        self._last[node.name] = node, freed_space.not_shown(freed, node)

    def keep_only(self, names: Collection[str]) -> None:
        self._last = {name: self._last[name] for name in self._last.keys() & names}

    async def on_node(self, node: str) -> tuple[list[FreedSpace], list[Note]]:
        """Returns a node's freed space that may not show yet, and a note if Events are denied."""
        seen = self._last[node][1]
        if self._sampler.now() > self._start + 2 * CLEAN_UP:
            return seen, []
        if self._stops is None:
            self._stops = await read_stops(self._sampler.client)
        if self._stops is None:
            return seen, [_NO_EVENTS]
        # Stops after our start are ignored, or we would wait for ever on a busy node.
        here = (each for each in self._stops if each.node == node and each.time <= self._start)
        return [*freed_space.freed_by_stops(here), *seen], []


class RoundContext(NamedTuple):
    """The sampler, guards and freed-space tracker that one round's NodeReconcilers share."""

    sampler: Sampler
    guard: Guard
    node_guard: NodeGuard
    run: Run
    freed: FreedSpaceTracker


class NodeReconciler:
    """Acts on one node, and collects the notes and evictions for its part of the report."""

    def __init__(
        self,
        context: RoundContext,
        node: model.NodeWithMarks,
        sample: NodeSample,
        disk: model.NodeDisk,
        settings: model.PressureSettings,
        apply: bool,
    ) -> None:
        self._context, self._sample, self._settings = context, sample, settings
        self._apply = apply and not settings.dry_run
        self._now, self._client = context.sampler.now, context.sampler.client
        self.node, self.disk = node, replace(disk, tainted=marks.is_tainted(node))
        self.notes: list[Note] = []
        self.evictions: list[model.DiskEviction] = []
        self.complete, self.awaits_eviction = True, False
        self.has_more = False  # a later round has more to do on this node
        if apply and settings.dry_run and (disk.verdict == "pressure" or self.disk.tainted):
            self.notes.append(_DRY_RUN)

    async def reconcile(self, read_failure: str | None, since: int) -> None:
        """Relieves or releases the node. Without fresh disk figures, it changes nothing."""
        try:
            if read_failure:
                self._fail(Note("node-not-read", f"Could not read it: {read_failure}."))
            elif self.disk.verdict in ("stale", "unknown"):
                self._fail(disks.unjudged(self.disk, self._now()))
            elif self.disk.verdict == "pressure":
                await self._relieve(since)
            else:
                await self._release()
        except SourceError as error:
            self._fail(Note("not-tended", f"Could not go on: {error}."))

    def report(self) -> model.NodeDisk:
        return replace(self.disk, notes=tuple(dict.fromkeys(self.notes)))

    def _fail(self, note: Note) -> None:
        self.notes.append(note)
        self.complete = False

    async def _release(self) -> None:
        """Handles a node without pressure: removes our marks from it once --hold has passed."""
        state = marks.state_of(self.node)
        if foreign := marks.has_foreign_taint(self.node, state):
            self.notes.append(FOREIGN_TAINT)
        if not state:
            return
        if (remaining := marks.held_until(state, self._settings.hold) - self._now()) > 0:
            if self.disk.tainted and not foreign:
                wait = format_duration(max(remaining, 1000), terms=2)
                self.notes.append(Note("held", f"The taint is held for {wait} more."))
            await self._annotate(marks.settled(state, self.disk, {}, self._now()))
            return
        lifted = foreign or await self._taint(None)
        if lifted and await self._patch_node(marks.condition(self.node, None, self._now())):
            await self._annotate(None)

    async def _relieve(self, since: int) -> None:
        """Marks a node under pressure, and evicts if that helps. The pressure began at `since`."""
        state = marks.under_pressure(self.node, self._settings.hold, self._now())
        pods = await read_pods(self._client, self.disk.name)
        state = marks.settled(state, self.disk, pods, self._now())
        if not await self._annotate(state):
            return
        message = shortage(
            self.disk, next(each for each in model.MEASURES if self.disk[each].shortfall)
        )
        await self._taint(message)
        await self._patch_node(marks.condition(self.node, message, self._now()))

        choice, previews = choose(self.disk, pods, self._settings, {}), list[Result]()
        may_evict = not (state.awaited or state.futile) and disks.holds_layers(self._sample)
        if may_evict:
            choice, previews = await self._preview(choice, pods)
        usage = disks.breakdown(self._sample, self.disk, choice.measure, choice.evictable)
        self.disk = replace(with_pod_details(self.disk, pods, choice), usage=usage)
        if state.futile:
            self.notes.append(_FUTILE)
        elif not may_evict:
            self.awaits_eviction = bool(state.awaited)
            self.notes.append(_AWAITING_EVICTION if state.awaited else _OTHER_FILESYSTEM)
        elif self._awaits_figures(since, pods, choice):
            self.has_more = True
        elif not choice.victims:
            self.notes += why_no_victims(self.disk, pods, choice)
        elif (victims := await self._still_needed(choice)) and self._apply:
            await self._evict(state, pods, victims, previews[: len(victims)])
        else:
            self.evictions = list(map(_with_result, victims, previews))

    def _awaits_figures(
        self, since: int, pods: Mapping[str, model.DiskUser], choice: VictimChoice
    ) -> bool:
        """Tells whether evictions must wait for newer disk figures. A dry run only warns."""
        lags = figures_lag(self.disk, pods, since, self._now())
        if lags and (self._apply or choice.victims):
            self.notes.append(_AWAITING_FIGURES if self._apply else _FIGURES_LAG)
        return lags and self._apply

    async def _still_needed(self, choice: VictimChoice) -> list[model.DiskEviction]:
        freed, notes = await self._context.freed.on_node(self.disk.name)
        victims = still_needed(self.disk, choice, may_return(freed, self.disk, choice.measure))
        self.notes += notes
        if len(victims) < len(choice.victims):
            self.has_more |= self._apply
            self.notes.append(_AWAITING_SPACE)
        return victims

    async def _preview(
        self, choice: VictimChoice, pods: Mapping[str, model.DiskUser]
    ) -> tuple[VictimChoice, list[Result]]:
        """Previews the evictions, and chooses again without each pod that the guard refuses."""
        refused: dict[str, Note] = {}
        while True:
            steps = [await self._step(each, pods[each.uid]) for each in choice.victims]
            previews = await self._context.guard.preview(steps)
            if not (blocked := [each for each in previews if each.outcome in _POD_REFUSALS]):
                return choice, previews
            refused |= {r.step.target.uid: Note(str(r.outcome), r.message) for r in blocked}
            choice = choose(self.disk, pods, self._settings, refused)

    async def _step(self, victim: model.DiskEviction, pod: model.DiskUser) -> Step:
        return Step(
            action="evict",
            target=pod_ref(pod),
            workload=await workload_of(self._client, pod),
            impact="emergency",
            node=victim.node,
            grace_seconds=victim.grace_period_seconds,
            reason=victim.reason,
        )

    async def _evict(
        self,
        state: marks.PressureState,
        pods: Mapping[str, model.DiskUser],
        victims: Sequence[model.DiskEviction],
        previews: Sequence[Result],
    ) -> None:
        """Annotates the Node and then evicts, so that a restart or another process also waits."""
        results, batch = list(previews[: self._settings.top]), victims[: self._settings.top]
        if results[0].ok:
            now = self._now()
            if not await self._annotate(marks.awaiting(state, self.disk, batch, pods, now)):
                return
            steps = [each.step for each in results]
            results = await self._context.guard.carry_out(self._context.run, steps)
            tried = map(_with_result, batch, results)
            self.evictions = [each for each in tried if each.was_sent]
            await self._annotate(marks.awaiting(state, self.disk, self.evictions, pods, now))
            self.awaits_eviction = bool(self.evictions)
            self.has_more |= bool(self.evictions) and len(self.evictions) < len(victims)
        for victim, result in zip(batch, results, strict=True):
            if not result.ok:
                message = f"Could not evict {victim.namespace}/{victim.pod}: {result.message}."
                self._fail(Note(str(result.outcome), message))
                self.has_more |= result.outcome in (*_POD_REFUSALS, Outcome.GONE)

    async def _taint(self, shortage: str | None) -> bool:
        step = marks.taint(self.node, shortage)
        if (made := await self._patch_node(step, strict=True)) and step:
            verb = "set" if shortage else "lifted"
            if self._apply:
                self.disk = replace(self.disk, tainted=bool(shortage))
            message = f"The taint {'was' if self._apply else 'would be'} {verb}."
            self.notes.append(Note(f"taint-{verb}", message))
        return made

    async def _annotate(self, state: marks.PressureState | None) -> bool:
        step = marks.annotate(self.node, state)
        if (made := await self._patch_node(step)) and step and self._apply:
            written = {marks.ANNOTATION: step.changes[0].new} if state else {}
            self.node = replace(self.node, annotations=written)
        return made

    async def _patch_node(self, step: Step | None, *, strict: bool = False) -> bool:
        """Applies a step to the Node, and returns whether the reconcile may continue.

        Unless `strict`, a dry run goes on after most refusals, so read-only users see the plan.
        """
        if not step:
            return True
        result = await self._context.node_guard.make(step, dry_run=not self._apply)
        # If the step was already done, another process did it, and that one will also evict.
        if result.outcome in (Outcome.DONE, Outcome.READY):
            return True
        if result.outcome in (Outcome.CHANGED_SINCE, Outcome.ALREADY_DONE):
            self.has_more = self._apply
            self.notes.append(Note("changed-since", "The Node changed meanwhile."))
        elif result.outcome == Outcome.RATE_CAP:
            self.notes.append(Note("taint-cap", f"It gets no taint: {result.message}."))
        else:
            self.notes.append(Note(str(result.outcome), f"Cannot mark it: {result.message}."))
            self.complete &= not self._apply or result.outcome == Outcome.OPTED_OUT
        return not (self._apply or strict or result.outcome == Outcome.OPTED_OUT)


def _with_result(victim: model.DiskEviction, result: Result) -> model.DiskEviction:
    return replace(victim, outcome=result.outcome, message=result.message)
