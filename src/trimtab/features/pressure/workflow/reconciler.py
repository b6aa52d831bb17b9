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
from trimtab.features.pressure.logic import disks, freed_space, marks, reclaim, replacements
from trimtab.features.pressure.logic.freed_space import CLEAN_UP, FreedSpace, may_return
from trimtab.features.pressure.logic.victims import (
    VictimChoice,
    choose,
    figures_lag,
    name_the_cause,
    shortage,
    still_needed,
    why_no_victims,
    with_pod_details,
)
from trimtab.features.pressure.readers import (
    read_images,
    read_pods,
    read_stops,
    read_unschedulable,
    workload_of,
)
from trimtab.features.pressure.workflow.marker import NodeMarker
from trimtab.usage.live.model import NodeSample
from trimtab.usage.live.sampler import Sampler

# These refusals concern one pod, so the next pod may be evicted in its place.
_POD_REFUSALS = (
    *(Outcome.DISRUPTION_BUDGET, Outcome.DO_NOT_DISRUPT, Outcome.OPTED_OUT),
    *(Outcome.PROTECTED_NAMESPACE, Outcome.WORKLOAD_CAP, Outcome.REJECTED, Outcome.DATA_LOSS),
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
_FOREIGN_TAINT = Note("foreign-taint", "Its taint was not set by trimtab, so it stays.")
_DRY_RUN = Note("dry-run", "Its AdminQoSConfiguration asks for a dry run, so no pod is evicted.")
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
    """Holds what one round's NodeReconcilers share."""

    sampler: Sampler
    guard: Guard
    node_guard: NodeGuard
    run: Run
    freed: FreedSpaceTracker
    past: Sequence[replacements.PastEviction]  # from all nodes
    watching: bool  # more rounds will follow, which can lift a taint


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
        self._marker = NodeMarker(context.node_guard, node, self._apply)
        self._notes = self._marker.notes
        self._failed = self._has_more = False
        self.disk = disk
        self.evictions: list[model.DiskEviction] = []
        self.awaits_eviction = False
        if apply and settings.dry_run and (disk.verdict == "pressure" or marks.is_tainted(node)):
            self._notes.append(_DRY_RUN)

    @property
    def node(self) -> model.NodeWithMarks:
        return self._marker.node

    @property
    def complete(self) -> bool:
        return self._marker.complete and not self._failed

    @property
    def has_more(self) -> bool:
        """Tells whether a later round has more to do on this node."""
        return self._has_more or self._marker.raced

    async def reconcile(self, read_failure: str | None, since: int) -> None:
        """Relieves or releases the node. Without fresh disk figures, it does neither."""
        try:
            if self.disk.verdict == "pressure":
                await self._leave_out_reclaimable()
            if read_failure:
                self._fail(Note("node-not-read", f"Could not read it: {read_failure}."))
            elif self.disk.verdict in ("stale", "unknown"):
                self._fail(disks.unjudged(self.disk, self._now()))
            elif self.disk.verdict == "pressure":
                await self._relieve(since)
            else:
                await self._release()
            if self._apply:
                await self._tend_marks()
        except SourceError as error:
            self._fail(Note("not-tended", f"Could not go on: {error}."))

    def report(self) -> model.NodeDisk:
        notes = tuple(dict.fromkeys(self._notes))
        return replace(self.disk, tainted=marks.is_tainted(self.node), notes=notes)

    def _fail(self, note: Note) -> None:
        self._notes.append(note)
        self._failed = True

    async def _leave_out_reclaimable(self) -> None:
        """Judges the disk again without the space that the kubelet will reclaim."""
        pods_write = disks.holds_layers(self._sample, self.disk.filesystem)
        disk = reclaim.clear_shortfall_without_cause(self.disk, self._settings, pods_write)
        if disk.filesystem == "image" and reclaim.short_by_default(disk, self._settings):
            images = await read_images(self._client, disk.name)
            disk = reclaim.subtract_unused_images(disk, self._settings, images)
        if disk.verdict == "ok":
            self._notes.append(reclaim.LEFT_TO_KUBELET)
        self.disk = disk

    async def _tend_marks(self) -> None:
        """Shows that a watch will lift the node's taint, or lifts a taint that no watch will."""
        marker, now = self._marker, self._now()
        await marker.remember(replacements.past_evictions(self.node, now), removing=True)
        state = marks.state_of(self.node)
        if marker.raced or not state or not marks.is_marked(self.node, state):
            return
        if self._context.watching and not marker.stopped:
            await marker.annotate(marks.watched(state, now))
        if marker.stopped or not (self._context.watching or marks.is_watched(state, now)):
            await marker.unmark()

    async def _release(self) -> None:
        """Handles a node without pressure: removes our marks from it once --hold has passed."""
        state, now = marks.state_of(self.node), self._now()
        if foreign := marks.has_foreign_taint(self.node, state):
            self._notes.append(_FOREIGN_TAINT)
        if not state:
            return
        remaining = marks.hold_left(state, self._settings.hold, now)
        holds = bool(remaining) and marks.is_tainted(self.node) and not foreign
        if not remaining or (holds and await self._is_needed(state)):
            await self._marker.unmark(forget=True)
            return
        if holds and (self._context.watching or marks.is_watched(state, now)):
            wait = format_duration(max(remaining, 1000), terms=2)
            self._notes.append(Note("held", f"The taint is held for {wait} more."))
        await self._marker.annotate(marks.settled(state, self.disk, {}, now))

    async def _is_needed(self, state: marks.PressureState) -> bool:
        """Tells whether a pod waits for the node, so that holding the taint would keep it down."""
        # A DaemonSet makes no pod for a tainted node, so there is no Pending pod to see.
        lately = state.last_met - self._settings.hold
        past = replacements.past_evictions(self.node, self._now())
        if any(each.owner_kind == "DaemonSet" and each.time >= lately for each in past):
            return True
        return marks.keeps_out(self.node, await read_unschedulable(self._client))

    async def _relieve(self, since: int) -> None:
        """Marks a node under pressure, and evicts if that helps. The pressure began at `since`."""
        state = marks.under_pressure(self.node, self._settings.hold, self._now())
        pods = await read_pods(self._client, self.disk.name)
        state = marks.settled(state, self.disk, pods, self._now())
        if self._context.watching:
            state = marks.watched(state, self._now())
        if not await self._marker.annotate(state):
            return
        # A single run sets no taint, since nothing would lift it. A plan shows what a watch sets.
        if self._context.watching or not self._apply:
            measure = next(each for each in model.MEASURES if self.disk[each].shortfall)
            await self._marker.mark(shortage(self.disk, measure), self._now())

        refused = replacements.replacements(pods, self._context.past)
        choice, previews = choose(self.disk, pods, self._settings, refused), list[Result]()
        pods_write = disks.holds_layers(self._sample, self.disk.filesystem)
        may_evict = not (state.awaited or state.futile) and pods_write
        if may_evict:
            choice, previews = await self._preview(choice, pods, refused)
            self._notes += name_the_cause(choice)
        usage = disks.breakdown(self._sample, self.disk, choice.measure, choice.evictable)
        self.disk = replace(with_pod_details(self.disk, pods, choice), usage=usage)
        if state.futile:
            self._notes.append(_FUTILE)
        elif not may_evict:
            self.awaits_eviction = bool(state.awaited)
            self._notes.append(_AWAITING_EVICTION if state.awaited else _OTHER_FILESYSTEM)
        elif self._awaits_figures(since, pods, choice):
            self._has_more = True
        elif not choice.victims:
            self._notes += why_no_victims(self.disk, pods, choice)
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
            self._notes.append(_AWAITING_FIGURES if self._apply else _FIGURES_LAG)
        return lags and self._apply

    async def _still_needed(self, choice: VictimChoice) -> list[model.DiskEviction]:
        freed, notes = await self._context.freed.on_node(self.disk.name)
        victims = still_needed(self.disk, choice, may_return(freed, self.disk, choice.measure))
        self._notes += notes
        if len(victims) < len(choice.victims):
            self._has_more |= self._apply
            self._notes.append(_AWAITING_SPACE)
        return victims

    async def _preview(
        self, choice: VictimChoice, pods: Mapping[str, model.DiskUser], refused: dict[str, Note]
    ) -> tuple[VictimChoice, list[Result]]:
        """Previews the evictions, and chooses again without each pod that the guard refuses."""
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
            allowed_losses=self._settings.allowed_losses,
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
            past = replacements.past_evictions(self.node, now)

            async def record(evicted: Sequence[model.DiskEviction]) -> bool:
                awaiting = marks.awaiting(state, self.disk, evicted, pods, now)
                records = [*past, *replacements.records_of(evicted, pods, now)]
                return await self._marker.annotate(awaiting) and await self._marker.remember(
                    records
                )

            if not await record(batch):
                return
            steps = [each.step for each in results]
            results = await self._context.guard.carry_out(self._context.run, steps)
            tried = map(_with_result, batch, results)
            self.evictions = [each for each in tried if each.was_sent]
            await record(self.evictions)
            self.awaits_eviction = bool(self.evictions)
            self._has_more |= bool(self.evictions) and len(self.evictions) < len(victims)
        for victim, result in zip(batch, results, strict=True):
            if not result.ok:
                message = f"Could not evict {victim.namespace}/{victim.pod}: {result.message}."
                self._fail(Note(str(result.outcome), message))
                self._has_more |= result.outcome in (*_POD_REFUSALS, Outcome.GONE)


def _with_result(victim: model.DiskEviction, result: Result) -> model.DiskEviction:
    return replace(victim, outcome=result.outcome, message=result.message)
