"""Carries out a proposal a few workloads at a time, and rolls back a change that does harm."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.base.errors import SourceError
from trimtab.base.grouping import group_by
from trimtab.base.tasks import run, together
from trimtab.base.times import MINUTE, SECOND, format_duration
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.field_managers import release_kept_fields
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.logic.sequence import is_settled
from trimtab.cluster.guard.model import Outcome, Ref, Result, Run, Step
from trimtab.features.apply.logic.cautions import delete_command
from trimtab.features.apply.logic.desired import DesiredSizes, Remark, WorkloadName, name_of
from trimtab.features.apply.logic.health import HealthMonitor, HealthVerdict, with_earlier_health
from trimtab.features.apply.logic.trials import on_trial
from trimtab.features.apply.logic.tuned_hpas import has_old_pods
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.features.apply.readers.status import LiveWorkloadReader
from trimtab.features.apply.workflow.proposal import (
    ApplyProposal,
    LivePlanner,
    UnfinishedChange,
    now,
)
from trimtab.features.apply.workflow.request import ApplyRequest
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Workload

_MOST_CHANGING = {"rollout": 3, "in-place": 10}
_MAX_WATCHES = 30  # each costs the API server two reads every few seconds
_HALTS = (Outcome.PAUSED, Outcome.UNREACHABLE, Outcome.UNKNOWN)
_POLL_SECONDS = (0.5, 1, 1, 2, 2, 2, 2, 2, 3)  # seconds between polls; the last repeats
_OUTAGE = 2 * MINUTE  # how long an API server outage is waited out
_SOAK = 15 * SECOND  # how long a workload runs at its new size before the next one begins
_TRANSIENT = (Outcome.UNREACHABLE, Outcome.UNKNOWN)


class ApplyResult(NamedTuple):
    """What a run did: the result of each step, and remarks on its workloads."""

    run: Run
    results: list[Result]
    remarks: list[Remark]

    @property
    def complete(self) -> bool:
        shortfall = any(each.shortfall for each in self.remarks)
        return not shortfall and all(map(is_settled, self.results))

    @property
    def changed(self) -> bool:
        """Whether any change is still in effect, for `undo` to revert."""
        landed = {name_of(each.step.workload) for each in self.results if each.may_have_changed}
        return bool(landed - {each.workload for each in self.remarks if each.code == "rolled-back"})


def carry_out(
    request: ApplyRequest,
    proposal: ApplyProposal,
    begun: Callable[[Run], None],
    tell: Callable[[str], None],
) -> ApplyResult:
    """Makes and watches the changes, calling `begun` before any write, and `tell` with progress."""

    async def work(client: Client) -> ApplyResult:
        async with client:
            planner = LivePlanner(client, request, proposal.version)
            guard = Guard(client, request.rules)
            await release_kept_fields(client, proposal.kept_fields)
            begun(this := await guard.begin())
            shared = _RunState(guard, planner.reader, planner.kubectl_flags, tell)
            return await _Execution(request, proposal, planner, shared, this).finish()

    return run(work(Client(load_access(request.kubeconfig, request.context))))


@dataclass
class _RunState:
    """The state that all workloads of one run share."""

    guard: Guard
    reader: LiveWorkloadReader
    kubectl_flags: Sequence[str]
    tell: Callable[[str], None]
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)  # one call to the guard at a time
    queued: int = 0  # workloads that have yet to begin
    remarks: list[Remark] = field(default_factory=list)
    stopped: str = ""  # why no further workload is begun
    failures: dict[WorkloadName, str] = field(
        default_factory=dict
    )  # why each failed workload failed
    unsettled: set[WorkloadName] = field(default_factory=set)  # their watch ended in a problem

    def say(self, name: WorkloadName, code: str, message: str, *, shortfall: bool = True) -> None:
        self.remarks.append(Remark(name, code, message, shortfall))

    def stop(self, why: str) -> None:
        self.stopped = self.stopped or why


class _Execution:
    def __init__(
        self,
        request: ApplyRequest,
        proposal: ApplyProposal,
        planner: LivePlanner,
        shared: _RunState,
        run: Run,
    ) -> None:
        self._request, self._proposal, self._planner = request, proposal, planner
        self._shared, self._run = shared, run
        rolls = any(step.action == "patch" for step in proposal.ready)  # as a new heap always does
        mode = "rollout" if rolls else request.settings.mode
        self._changing = asyncio.Semaphore(_MOST_CHANGING[mode])
        self._watch_slots = asyncio.Semaphore(_MAX_WATCHES)
        self._beginning = asyncio.Lock()  # keeps the report's order, the most urgent first
        self._shown = group_by(proposal.plan.steps, lambda step: step.target)
        self._resumed = {each.name: asyncio.Event() for each in proposal.unfinished}
        self._failed_trials = {e.workload for e in proposal.remarks if e.code == "trial-failed"}
        self._reported = set(proposal.remarks)
        self._results: list[Result] = []

    async def finish(self) -> ApplyResult:
        agreed = group_by(self._proposal.ready, lambda step: name_of(step.workload))
        all_desired = [desired for desired in self._proposal.all_desired if desired.name in agreed]
        self._shared.queued = len(all_desired)
        if namespaces := sorted({each.name.namespace for each in self._proposal.unfinished}):
            await self._planner.refresh(namespaces)
            await self._shared.guard.runs(namespaces)  # a rollback marks only records already read
        await together(
            *map(self._resume, self._proposal.unfinished),
            *(self._apply(desired, agreed[desired.name]) for desired in all_desired),
        )
        return ApplyResult(self._run, self._results, self._shared.remarks)

    async def _resume(self, earlier: UnfinishedChange) -> None:
        monitor = HealthMonitor(
            earlier.steps, None, earlier.run.started, now(), self._request.observe
        )
        await self._changing.acquire()
        await self._follow(earlier.name, earlier.run, earlier.steps, monitor)
        self._resumed[earlier.name].set()

    async def _apply(self, desired: DesiredSizes, agreed: Sequence[Step]) -> None:
        if desired.name in self._failed_trials and (rollback := self._resumed.get(desired.name)):
            await rollback.wait()  # a new change must not get in its way
        async with self._watch_slots:
            await self._changing.acquire()
            async with self._beginning:
                steps, before, later = await self._change(desired, agreed)
            self._shared.queued -= 1
            monitor = HealthMonitor(steps, before, self._run.started, now(), self._request.observe)
            await self._follow(desired.name, self._run, steps, monitor)
            if later:
                await self._finish_hpa(desired, later)

    async def _finish_hpa(self, desired: DesiredSizes, steps: Sequence[Step]) -> None:
        """Gives a tuned HPA the settings that suit only the new pods, once those have held up.

        That is after the watch, so a rollback always runs under settings that suit both sizes.
        """
        shared, name = self._shared, desired.name
        if resumed := self._resumed.get(name):
            await resumed.wait()
        if name in shared.failures and self._request.observe:  # the rollback has restored the HPA
            return
        try:
            ready = name not in shared.unsettled and await self._has_new_pods(desired, steps[0])
        except SourceError as error:
            shared.say(name, "unwatched", f"It could not be watched to the end: {error}.")
            ready = False
        if ready:
            async with shared.writing:
                self._record(await shared.guard.carry_out(self._run, steps))
        else:
            message = (
                "Its HPA has settings that suit pods of both sizes. Once every pod runs well at "
                "the new size, run this again to give it the proposed ones."
            )
            shared.say(name, "hpa", message)

    async def _has_new_pods(self, desired: DesiredSizes, step: Step) -> bool:
        """Waits until a workload's rollout has finished, and no pod has the old CPU requests."""
        name, began, told = desired.name, now(), False
        if not (workload := self._planner.workload(name)):
            return False
        namespace = self._planner.namespace(name.namespace)
        async for live in _polls(self._shared.reader, namespace, workload, step.workload):
            progress = live.progress
            if not has_old_pods(desired, live) and (progress.finished or not progress.rolls):
                return True
            if not progress.rolls or progress.failure or now() - began > progress.deadline:
                break
            if not told:
                self._shared.tell(
                    f"{name}: its HPA is finished once its pods are replaced; waiting"
                )
                told = True
        return False

    def _record(self, results: Sequence[Result]) -> None:
        self._results += results
        if halt := next((each for each in results if each.outcome in _HALTS), None):
            self._shared.stop(halt.message or halt.outcome)

    async def _follow(
        self, name: WorkloadName, run: Run, steps: Sequence[Step], monitor: HealthMonitor
    ) -> None:
        """Watches a changed workload, and frees its slot for the next one once it is steady."""
        steady, workload = asyncio.Event(), self._planner.workload(name)

        async def release_slot() -> None:
            await steady.wait()
            self._changing.release()

        if workload and (monitor.needs_watching or (monitor.only_paces and self._shared.queued)):
            namespace = self._planner.namespace(name.namespace)
            watcher = _WorkloadWatcher(self._shared, run, steps, monitor, namespace, workload)
            await together(watcher.follow(steady), release_slot())
        else:
            self._changing.release()

    async def _change(
        self, desired: DesiredSizes, agreed: Sequence[Step]
    ) -> tuple[list[Step], LiveWorkload | None, list[Step]]:
        """Runs a workload's steps.

        Returns those that may have applied, its old state, and those that wait for its new pods.
        """
        shared, name = self._shared, desired.name
        steps: list[Step] = []
        before = None
        if not shared.stopped:
            try:
                steps, before = await self._still_agreed(desired, agreed)
            except SourceError as error:
                shared.stop(str(error))
        async with shared.writing:
            if shared.stopped:
                shared.say(name, "not-begun", f"It was not begun, because {shared.stopped}.")
                return [], None, []
            later = [step for step in steps if step.after_rollout and desired.resizes]
            steps = [step for step in steps if step not in later]
            steps = with_earlier_health(steps, before, now()) if before else steps
            results = await shared.guard.carry_out(self._run, steps)
        self._record(results)
        if landed := [each.step for each in results if each.may_have_changed]:
            shared.tell(f"{name}: changed")
        return landed, before, later if all(each.ok for each in results) else []

    async def _still_agreed(
        self, desired: DesiredSizes, agreed: Sequence[Step]
    ) -> tuple[list[Step], LiveWorkload | None]:
        """Plans a workload again, since time has passed, and keeps the steps the user agreed to."""
        await self._planner.refresh([desired.name.namespace])
        for plan, live in await self._planner.plan([desired]):
            shortfalls = (each for each in plan.remarks if each.shortfall)
            self._shared.remarks += (each for each in shortfalls if each not in self._reported)
            by_target = group_by(agreed, lambda step: step.target)
            steps = [step for step in plan.steps if step in by_target.get(step.target, ())]
            others = [step for step in plan.steps if step not in steps]
            if any(s.action == "patch" or s not in self._shown.get(s.target, ()) for s in others):
                message = "It has changed since the diff was made: run this again."
                self._shared.say(desired.name, "changed-since", message)
                # A template never goes without its HPA's conversion. Resizes are independent.
                steps = [step for step in steps if step.action == "resize"]
            return steps, live
        return [], None


class _WorkloadWatcher:
    """Polls one workload after its change, and rolls the change back if it did harm."""

    def __init__(
        self,
        shared: _RunState,
        run: Run,
        steps: Collection[Step],
        monitor: HealthMonitor,
        namespace: Namespace,
        workload: Workload,
    ) -> None:
        self._shared, self._run, self._monitor = shared, run, monitor
        self._namespace, self._listed = namespace, workload
        self._workload = next(iter(steps)).workload
        self._name = name_of(self._workload)
        self._converted = [step.target for step in steps if step.target not in monitor.steps]

    async def follow(self, steady: asyncio.Event) -> None:
        """Watches until there is a verdict, and sets `steady` once the next workload may begin."""
        shared, name = self._shared, self._name
        try:
            if verdict := await self._verdict(steady):
                if verdict.state not in ("healthy", "on-trial"):
                    shared.unsettled.add(name)
                await self._act_on(verdict)
        except SourceError as error:
            shared.unsettled.add(name)
            shared.stop(f"{name} could not be watched")
            shared.say(name, "unwatched", f"It could not be watched to the end: {error}.")
        finally:
            steady.set()

    async def _act_on(self, verdict: HealthVerdict) -> None:
        shared, name, (state, reason) = self._shared, self._name, verdict
        if state == "failed":
            shared.failures[name] = reason
            shared.stop(f"{name} failed")
            if self._monitor.only_paces:
                shared.say(name, "unsettled", f"With --observe 0 the change stays, but {reason}.")
            else:
                await self._roll_back(reason)
        elif state == "healthy":
            message = f"It runs at the new size{f'; {reason}' if reason else ''}."
            shared.say(name, state if self._monitor.observe else "done", message, shortfall=False)
        elif state == "on-trial":
            shared.say(name, state, on_trial(reason), shortfall=False)
        elif state == "reverted":
            shared.stop(f"the change to {name} did not hold")
            shared.say(name, "reverted", f"The change did not hold: {reason}.")
        elif state == "unconfirmed":
            shared.say(name, state, f"The change is made, but {reason}.", shortfall=False)
        else:
            shared.say(name, "unsettled", f"The change stays, but {reason}.")

    def _polls(self) -> AsyncIterator[LiveWorkload]:
        return _polls(self._shared.reader, self._namespace, self._listed, self._workload)

    async def _verdict(self, steady: asyncio.Event) -> HealthVerdict | None:
        """Waits for the final verdict. Returns None if there is nothing more to watch for."""
        moved, announced = now(), False
        async for live in self._polls():
            # Another watcher may have found that an earlier run's change to this workload failed.
            if reason := self._shared.failures.get(self._name):
                return HealthVerdict("failed", reason)
            for pod in self._monitor.refused(live):
                await self._revert_resize(pod)
            if not self._monitor.steps or (self._monitor.only_paces and not self._shared.queued):
                return None
            if self._monitor.needs_eviction_events(live):
                live = await self._shared.reader.with_eviction_events(live)
            verdict = self._monitor.check(live, now())
            if verdict.state == "moving":
                moved = now()
            elif verdict.state != "settled":
                return verdict
            elif now() - moved >= _SOAK:
                steady.set()
            elif not announced:
                announced, time = True, format_duration(self._monitor.observe)
                self._shared.tell(f"{self._name}: has the new size; watching it for {time}")
        return HealthVerdict("troubled", "the workload has been deleted")

    async def _revert_resize(self, pod: ResizablePod) -> None:
        failure = await self._revert([pod.ref])
        self._monitor.forget(pod)
        what = f"The kubelet refused to resize pod {pod.name} ({pod.resize_reason})"
        done = "so its spec is put back"
        if failure:
            done = f"and its spec could not be put back: {failure}"
        self._shared.say(self._name, "infeasible", f"{what}, {done}.")

    async def _revert(self, targets: Collection[Ref]) -> str:
        """Reverts the steps on `targets`. Returns "", or why that failed and what to do."""
        began = now()
        while True:
            async with self._shared.writing:
                results = await self._shared.guard.roll_back(self._run, self._workload, targets)
            refused = [each for each in results if not is_settled(each)]
            if not refused:
                return ""
            if refused[0].outcome not in _TRANSIENT or now() - began > _OUTAGE:
                return f"{_why(refused[0])}; run `trimtab undo {self._run.name}`"
            await asyncio.sleep(_POLL_SECONDS[-1])

    async def _roll_back(self, reason: str) -> None:
        shared, name = self._shared, self._name
        shared.tell(f"{name}: failed; rolling it back")
        if failure := await self._revert(self._monitor.steps):
            shared.say(name, "not-rolled-back", f"The rollback failed, after {reason}: {failure}.")
            return
        shared.say(name, "rolled-back", f"It was rolled back, because {reason}.")
        if self._monitor.in_place:
            return
        # Over pods of the new size, a Utilization target would scale at the wrong load.
        if not await self._has_recovered():
            failure = f"run `trimtab undo {self._run.name}` once the old pods are back"
        elif self._converted:
            failure = await self._revert(self._converted)
        if failure and self._converted:
            shared.say(name, "hpa", f"Its HPA keeps its AverageValue target: {failure}.")

    async def _has_recovered(self) -> bool:
        """Waits for the old size to return, and evicts unready pods that block a StatefulSet."""
        began, evicted = now(), set()
        async for live in self._polls():
            if live.progress.observed and not any(self._monitor.changed(live)):
                return True
            for pod in self._monitor.stuck(live):
                # Evict each pod only once, or a pod that comes back unchanged is evicted for ever.
                if pod.name in evicted or not await self._evict(pod):
                    self._ask_to_delete(live)
                    return False
                evicted.add(pod.name)
            if not (self._converted or live.progress.ordered):
                return True  # its controller replaces the pods, and no HPA restore waits for that
            if now() - began > live.progress.deadline:
                self._shared.say(self._name, "unsettled", "Some pods still have the new size.")
                break
        return False

    async def _evict(self, pod: ResizablePod) -> bool:
        step = Step(
            action="evict",
            target=pod.ref,
            workload=self._workload,
            impact="emergency",
            node=pod.node,
            reason="it is unready, and holds up the rollback of its StatefulSet",
        )
        async with self._shared.writing:
            result = await self._shared.guard.evict_for_rollback(self._run, step)
        said = "evicted" if is_settled(result) else f"not evicted ({_why(result)})"
        self._shared.tell(f"{self._name}: pod {pod.name} held up the rollback, and was {said}")
        return is_settled(result)

    def _ask_to_delete(self, live: LiveWorkload) -> None:
        names = [pod.name for pod in self._monitor.stuck(live)]
        command = delete_command(self._shared.kubectl_flags, self._name.namespace, names)
        message = f"A StatefulSet does not replace an unready pod. To finish, run `{command}`."
        self._shared.say(self._name, "stuck", message)


async def _polls(
    reader: LiveWorkloadReader, namespace: Namespace, workload: Workload, ref: Ref
) -> AsyncIterator[LiveWorkload]:
    """Reads and yields a live workload every few seconds, until it is deleted."""
    answered, pauses = now(), iter(_POLL_SECONDS)
    while True:
        try:
            found = await reader.read_workloads(namespace, [workload])
        except SourceError:
            if now() - answered > _OUTAGE:
                raise
        else:
            live = found.get(workload.key)
            if not live or live.workload != ref:
                return
            yield live
            answered = now()
        await asyncio.sleep(next(pauses, _POLL_SECONDS[-1]))


def _why(result: Result) -> str:
    return result.message or result.outcome
