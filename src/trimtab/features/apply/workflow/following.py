"""Follows one workload after its change, and takes the change back if it did harm."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass, field

from trimtab.base.errors import SourceError
from trimtab.base.times import MINUTE, SECOND, format_duration
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.logic.sequence import is_settled
from trimtab.cluster.guard.model import Run
from trimtab.cluster.guard.plan import Outcome, Ref, Result, Step
from trimtab.features.apply.logic.cautions import delete_command
from trimtab.features.apply.logic.desired import Name, Remark
from trimtab.features.apply.logic.health import Verdict, Watch
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.features.apply.readers.status import LiveWorkloadReader
from trimtab.features.apply.workflow.proposal import name_of, now
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Workload

_PAUSES = (0.5, 1, 1, 2, 2, 2, 2, 2, 3)  # seconds between looks; the last repeats
_OUTAGE = 2 * MINUTE  # of the API server, which is waited through
_SOAK = 15 * SECOND  # of running at the new size, before the next workload's turn
_PASSING = (Outcome.UNREACHABLE, Outcome.UNKNOWN)


@dataclass
class Desk:
    """What the workloads of one run share."""

    guard: Guard
    reader: LiveWorkloadReader
    tell: Callable[[str], None]
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)  # one call to the guard at a time
    queued: int = 0  # workloads that wait for their turn
    remarks: list[Remark] = field(default_factory=list)
    stopped: str = ""  # why no further workload is begun
    condemned: dict[Name, str] = field(default_factory=dict)  # with the reason

    def say(self, name: Name, code: str, message: str, *, shortfall: bool = True) -> None:
        self.remarks.append(Remark(name, code, message, shortfall))

    def stop(self, why: str) -> None:
        self.stopped = self.stopped or why


class Follower:
    def __init__(
        self,
        desk: Desk,
        run: Run,
        steps: Collection[Step],
        watch: Watch,
        place: Namespace,
        live: Workload,
    ) -> None:
        self._desk, self._run, self._watch = desk, run, watch
        self._namespace, self._live = place, live
        self._workload = next(iter(steps)).workload
        self._name = name_of(self._workload)
        self._converted = [step.target for step in steps if step.target not in watch.steps]

    async def follow(self, steady: asyncio.Event) -> None:
        """`steady` is set once the next workload may begin."""
        desk, name = self._desk, self._name
        try:
            if verdict := await self._verdict(steady):
                await self._act_on(verdict)
        except SourceError as error:
            desk.stop(f"{name} could not be watched")
            desk.say(name, "unwatched", f"It could not be watched to the end: {error}.")
        finally:
            steady.set()

    async def _act_on(self, verdict: Verdict) -> None:
        desk, name, (state, reason) = self._desk, self._name, verdict
        if state == "failed":
            desk.condemned[name] = reason
            desk.stop(f"{name} failed")
            if self._watch.only_paces:
                desk.say(name, "unsettled", f"With --observe 0 the change stays, but {reason}.")
            else:
                await self._roll_back(reason)
        elif state == "healthy":
            message = f"It runs at the new size{f'; {reason}' if reason else ''}."
            desk.say(name, state if self._watch.observe else "done", message, shortfall=False)
        elif state == "reverted":
            desk.stop(f"the change to {name} did not hold")
            desk.say(name, "reverted", f"The change did not hold: {reason}.")
        elif state == "unconfirmed":
            desk.say(name, state, f"The change is made, but {reason}.", shortfall=False)
        else:
            desk.say(name, "unsettled", f"The change stays, but {reason}.")

    async def _looks(self) -> AsyncIterator[LiveWorkload]:
        """Ends if the workload is deleted."""
        answered, pauses = now(), iter(_PAUSES)
        while True:
            try:
                found = await self._desk.reader.read_workloads(self._namespace, [self._live])
            except SourceError:
                if now() - answered > _OUTAGE:
                    raise
            else:
                standing = found.get(self._live.key)
                if not standing or standing.workload != self._workload:
                    return
                yield standing
                answered = now()
            await asyncio.sleep(next(pauses, _PAUSES[-1]))

    async def _verdict(self, steady: asyncio.Event) -> Verdict | None:
        """None once there is nothing to watch for."""
        moved, announced = now(), False
        async for standing in self._looks():
            if reason := self._desk.condemned.get(self._name):  # by another run's share of its pods
                return Verdict("failed", reason)
            for pod in self._watch.refused(standing):
                await self._take_back(pod)
            if not self._watch.steps or (self._watch.only_paces and not self._desk.queued):
                return None
            verdict = self._watch.look(standing, now())
            if verdict.state == "moving":
                moved = now()
            elif verdict.state != "settled":
                return verdict
            elif now() - moved >= _SOAK:
                steady.set()
            elif not announced:
                announced, time = True, format_duration(self._watch.observe)
                self._desk.tell(f"{self._name}: has the new size; watching it for {time}")
        return Verdict("troubled", "the workload has been deleted")

    async def _take_back(self, pod: ResizablePod) -> None:
        failure = await self._revert([pod.ref])
        self._watch.forget(pod)
        what = f"The kubelet refused to resize pod {pod.name} ({pod.resize_reason})"
        done = (
            f"and its spec could not be put back: {failure}"
            if failure
            else "so its spec is put back"
        )
        self._desk.say(self._name, "infeasible", f"{what}, {done}.")

    async def _revert(self, targets: Collection[Ref]) -> str:
        """Gives what stood in the way, and what to do about it."""
        began = now()
        while True:
            async with self._desk.writing:
                results = await self._desk.guard.roll_back(self._run, self._workload, targets)
            refused = [each for each in results if not is_settled(each)]
            if not refused:
                return ""
            if refused[0].outcome not in _PASSING or now() - began > _OUTAGE:
                return f"{_why(refused[0])}; run `trimtab undo {self._run.name}`"
            await asyncio.sleep(_PAUSES[-1])

    async def _roll_back(self, reason: str) -> None:
        desk, name = self._desk, self._name
        desk.tell(f"{name}: failed; rolling it back")
        if failure := await self._revert(self._watch.steps):
            desk.say(name, "not-rolled-back", f"The rollback failed, after {reason}: {failure}.")
            return
        desk.say(name, "rolled-back", f"It was rolled back, because {reason}.")
        if self._watch.in_place:
            return
        # Over pods of the new size, a Utilization target would scale at the wrong load.
        if not await self._has_recovered():
            failure = f"run `trimtab undo {self._run.name}` once the old pods are back"
        elif self._converted:
            failure = await self._revert(self._converted)
        if failure and self._converted:
            desk.say(name, "hpa", f"Its HPA keeps the equal AverageValue target: {failure}.")

    async def _has_recovered(self) -> bool:
        began, evicted = now(), set()
        async for standing in self._looks():
            if standing.progress.seen and not any(self._watch.changed(standing)):
                return True
            for pod in self._watch.stuck(standing):
                # A pod that comes back as it was would only be evicted for ever.
                if pod.name in evicted or not await self._evict(pod):
                    self._ask_to_delete(standing)
                    return False
                evicted.add(pod.name)
            if not (self._converted or standing.progress.ordered):
                return True  # it heals by itself, and nothing waits for that
            if now() - began > standing.progress.deadline:
                self._desk.say(self._name, "unsettled", "Some pods still have the new size.")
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
        async with self._desk.writing:
            (result,) = await self._desk.guard.carry_out(self._run, [step])
        said = "evicted" if is_settled(result) else f"not evicted ({_why(result)})"
        self._desk.tell(f"{self._name}: pod {pod.name} held up the rollback, and was {said}")
        return is_settled(result)

    def _ask_to_delete(self, standing: LiveWorkload) -> None:
        names = [pod.name for pod in self._watch.stuck(standing)]
        command = delete_command(self._name.namespace, names)
        message = f"A StatefulSet does not replace an unready pod. To finish, run `{command}`."
        self._desk.say(self._name, "stuck", message)


def _why(result: Result) -> str:
    return result.message or result.outcome
