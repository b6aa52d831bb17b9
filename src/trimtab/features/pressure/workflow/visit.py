"""What one round does on one node."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.base.times import format_duration
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Run
from trimtab.cluster.guard.nodes import NodeGuard
from trimtab.cluster.guard.plan import Outcome, Result, Step, pod_ref
from trimtab.features.pressure.logic import disks, explaining, marks
from trimtab.features.pressure.logic.departures import may_return
from trimtab.features.pressure.logic.victims import (
    Choice,
    choose,
    figures_lag,
    shortage,
    still_needed,
)
from trimtab.features.pressure.model import (
    MEASURES,
    DiskUser,
    Eviction,
    NodeDisk,
    NodeWithMarks,
    Settings,
)
from trimtab.features.pressure.readers import read_pods, workload_of
from trimtab.features.pressure.workflow.churn import Churn
from trimtab.usage.live.model import NodeSample
from trimtab.usage.live.sampler import Sampler

# These are about one pod, so the next may go in its place.
_PASSED_OVER = (
    *(Outcome.DISRUPTION_BUDGET, Outcome.DO_NOT_DISRUPT, Outcome.OPTED_OUT),
    *(Outcome.PROTECTED_NAMESPACE, Outcome.WORKLOAD_CAP, Outcome.REJECTED),
)
_APART = Note("would-not-help", "Evicting would not help: its pods write to another filesystem.")


class Means(NamedTuple):
    sampler: Sampler
    guard: Guard
    node_guard: NodeGuard
    run: Run
    churn: Churn


class Visit:
    def __init__(
        self,
        means: Means,
        host: NodeWithMarks,
        sample: NodeSample,
        node: NodeDisk,
        settings: Settings,
        acts: bool,
    ) -> None:
        self._means, self._sample, self._settings, self._acts = means, sample, settings, acts
        self._now, self._client = means.sampler.now, means.sampler.client
        self.host, self.node = host, replace(node, tainted=marks.is_tainted(host))
        self.notes: list[Note] = []
        self.evictions: list[Eviction] = []
        self.complete, self.has_more, self.awaits_eviction = True, False, False

    def report(self) -> NodeDisk:
        return replace(self.node, notes=tuple(dict.fromkeys(self.notes)))

    def fail(self, note: Note) -> None:
        self.notes.append(note)
        self.complete = False

    async def release(self) -> None:
        """With no pressure."""
        mark = marks.mark_of(self.host)
        if foreign := marks.has_foreign_taint(self.host, mark):
            self.notes.append(explaining.FOREIGN_TAINT)
        if not mark:
            return
        if (left := marks.held_until(mark, self._settings.hold) - self._now()) > 0:
            if self.node.tainted and not foreign:
                wait = format_duration(max(left, 1000), terms=2)
                self.notes.append(Note("held", f"The taint is held for {wait} more."))
            await self._annotate(marks.settled(mark, self.node, {}, self._now()))
            return
        lifted = foreign or await self._taint(None)
        if lifted and await self._make(marks.condition(self.host, None, self._now())):
            await self._annotate(None)

    async def relieve(self, since: int) -> None:
        """Under pressure, which a reading made at `since` first showed."""
        mark = marks.under_pressure(self.host, self._settings.hold, self._now())
        pods = await read_pods(self._client, self.node.name)
        mark = marks.settled(mark, self.node, pods, self._now())
        if not await self._annotate(mark):
            return
        words = shortage(self.node, next(each for each in MEASURES if self.node[each].shortfall))
        await self._taint(words)
        await self._make(marks.condition(self.host, words, self._now()))

        choice, previews = choose(self.node, pods, self._settings, {}), list[Result]()
        may_evict = not (mark.awaited or mark.futile) and disks.holds_layers(self._sample)
        if may_evict:
            choice, previews = await self._passing_over(choice, pods)
        usage = disks.breakdown(self._sample, self.node, choice.measure, choice.evictable)
        self.node = replace(explaining.with_pod_details(self.node, pods, choice), usage=usage)
        if mark.futile:
            self.notes.append(explaining.FUTILE)
        elif not may_evict:
            self.awaits_eviction = bool(mark.awaited)
            self.notes.append(explaining.AWAITING_EVICTION if mark.awaited else _APART)
        elif self._awaits_figures(since, pods, choice):
            self.has_more = True
        elif not choice.victims:
            self.notes += explaining.why_nobody_goes(self.node, pods, choice)
        elif (victims := await self._still_needed(choice)) and self._acts:
            await self._evict(mark, pods, victims, previews[: len(victims)])
        else:
            self.evictions = list(map(_with_result, victims, previews))

    def _awaits_figures(self, since: int, pods: Mapping[str, DiskUser], choice: Choice) -> bool:
        """A plan only warns."""
        lags = figures_lag(self.node, pods, since, self._now())
        if lags and (self._acts or choice.victims):
            self.notes.append(explaining.AWAITING_FIGURES if self._acts else explaining.FIGURES_LAG)
        return lags and self._acts

    async def _still_needed(self, choice: Choice) -> list[Eviction]:
        departures, notes = await self._means.churn.on(self.node.name)
        victims = still_needed(self.node, choice, may_return(departures, self.node, choice.measure))
        self.notes += notes
        if len(victims) < len(choice.victims):
            self.has_more |= self._acts
            self.notes.append(explaining.AWAITING_SPACE)
        return victims

    async def _passing_over(
        self, choice: Choice, pods: Mapping[str, DiskUser]
    ) -> tuple[Choice, list[Result]]:
        refused: dict[str, Note] = {}
        while True:
            steps = [await self._step(each, pods[each.uid]) for each in choice.victims]
            previews = await self._means.guard.preview(steps)
            if not (held := [each for each in previews if each.outcome in _PASSED_OVER]):
                return choice, previews
            refused |= {r.step.target.uid: Note(str(r.outcome), r.message) for r in held}
            choice = choose(self.node, pods, self._settings, refused)

    async def _step(self, victim: Eviction, pod: DiskUser) -> Step:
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
        mark: marks.Mark,
        pods: Mapping[str, DiskUser],
        victims: Sequence[Eviction],
        previews: Sequence[Result],
    ) -> None:
        """The Node is marked first, so that no restart and no second copy evicts ahead of time."""
        results, batch = list(previews[: self._settings.top]), victims[: self._settings.top]
        if results[0].ok:
            now = self._now()
            if not await self._annotate(marks.awaiting(mark, self.node, batch, pods, now)):
                return
            results = await self._means.guard.carry_out(self._means.run, [r.step for r in results])
            tried = map(_with_result, batch, results)
            self.evictions = [each for each in tried if each.was_sent]
            await self._annotate(marks.awaiting(mark, self.node, self.evictions, pods, now))
            self.awaits_eviction = bool(self.evictions)
            self.has_more |= bool(self.evictions) and len(self.evictions) < len(victims)
        for victim, result in zip(batch, results, strict=True):
            if not result.ok:
                message = f"Could not evict {victim.namespace}/{victim.pod}: {result.message}."
                self.fail(Note(str(result.outcome), message))
                self.has_more |= result.outcome in (*_PASSED_OVER, Outcome.GONE)

    async def _taint(self, shortage: str | None) -> bool:
        step = marks.taint(self.host, shortage)
        if (made := await self._make(step, even_in_a_plan=True)) and step:
            verb = "set" if shortage else "lifted"
            if self._acts:
                self.node = replace(self.node, tainted=bool(shortage))
            message = f"The taint {'was' if self._acts else 'would be'} {verb}."
            self.notes.append(Note(f"taint-{verb}", message))
        return made

    async def _annotate(self, mark: marks.Mark | None) -> bool:
        step = marks.annotate(self.host, mark)
        if (made := await self._make(step)) and step and self._acts:
            written = {marks.ANNOTATION: step.changes[0].new} if mark else {}
            self.host = replace(self.host, annotations=written)
        return made

    async def _make(self, step: Step | None, *, even_in_a_plan: bool = False) -> bool:
        """False on a refusal. A plan overlooks most, so that a mere reader gets to see it."""
        if not step:
            return True
        result = await self._means.node_guard.make(step, dry_run=not self._acts)
        # What is already done is another copy's work, and so are the evictions that follow it.
        if result.outcome in (Outcome.DONE, Outcome.READY):
            return True
        if result.outcome in (Outcome.CHANGED_SINCE, Outcome.ALREADY_DONE):
            self.has_more = self._acts
            self.notes.append(Note("changed-since", "The Node changed meanwhile."))
        elif result.outcome == Outcome.RATE_CAP:
            self.notes.append(Note("taint-cap", f"It gets no taint: {result.message}."))
        else:
            self.notes.append(Note(str(result.outcome), f"Cannot mark it: {result.message}."))
            self.complete &= not self._acts or result.outcome == Outcome.OPTED_OUT
        return not (self._acts or even_in_a_plan or result.outcome == Outcome.OPTED_OUT)


def _with_result(victim: Eviction, result: Result) -> Eviction:
    return replace(victim, outcome=result.outcome, message=result.message)
