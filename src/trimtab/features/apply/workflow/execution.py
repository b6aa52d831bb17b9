"""Carries a proposal out, a few workloads at a time, each planned again when its turn comes."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from trimtab.base.errors import SourceError
from trimtab.base.tasks import run, together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.logic.sequence import is_settled
from trimtab.cluster.guard.model import Run
from trimtab.cluster.guard.plan import Outcome, Ref, Result, Step
from trimtab.features.apply.logic.desired import Name, Remark, Wish
from trimtab.features.apply.logic.health import Watch
from trimtab.features.apply.model.status import LiveWorkload
from trimtab.features.apply.workflow.following import Desk, Follower
from trimtab.features.apply.workflow.proposal import Proposal, Unfinished, name_of, now
from trimtab.features.apply.workflow.request import Order
from trimtab.features.apply.workflow.survey import Survey

_MOST_CHANGING = {"rollout": 3, "in-place": 10}
_MOST_WATCHED = 30  # each costs the API server two reads every few seconds
_HALTS = (Outcome.PAUSED, Outcome.UNREACHABLE, Outcome.UNKNOWN)


class Ending(NamedTuple):
    run: Run
    results: list[Result]
    remarks: list[Remark]

    @property
    def complete(self) -> bool:
        shortfall = any(each.shortfall for each in self.remarks)
        return not shortfall and all(map(is_settled, self.results))

    @property
    def changed(self) -> bool:
        """Whether anything is left for `undo`."""
        landed = {name_of(each.step.workload) for each in self.results if each.may_have_changed}
        return bool(landed - {each.workload for each in self.remarks if each.code == "rolled-back"})


def carry_out(
    order: Order, proposal: Proposal, begun: Callable[[Run], None], tell: Callable[[str], None]
) -> Ending:
    """`begun` learns the run's name before anything is written. `tell` is given the progress."""

    async def work(client: Client) -> Ending:
        async with client:
            survey, guard = Survey(client, order), Guard(client, order.rules)
            begun(this := await guard.begin())
            desk = Desk(guard, survey.reader, tell)
            return await _Execution(order, proposal, survey, desk, this).finish()

    return run(work(Client(load_access(order.kubeconfig, order.context))))


class _Execution:
    def __init__(
        self, order: Order, proposal: Proposal, survey: Survey, desk: Desk, run: Run
    ) -> None:
        self._order, self._proposal, self._survey = order, proposal, survey
        self._desk, self._run = desk, run
        self._changing = asyncio.Semaphore(_MOST_CHANGING[order.terms.mode])
        self._watched = asyncio.Semaphore(_MOST_WATCHED)
        self._beginning = asyncio.Lock()  # keeps the report's order, the most urgent first
        self._shown = {step.target: step for step in proposal.plan.steps}
        self._told = set(proposal.remarks)
        self._results: list[Result] = []

    async def finish(self) -> Ending:
        agreed: dict[Name, dict[Ref, Step]] = defaultdict(dict)
        for step in self._proposal.ready:
            agreed[name_of(step.workload)][step.target] = step
        wishes = [wish for wish in self._proposal.wishes if wish.name in agreed]
        self._desk.queued = len(wishes)
        if places := sorted({each.name.namespace for each in self._proposal.unfinished}):
            await self._survey.refresh(places)
            await self._desk.guard.runs(places)  # it can mark as undone only what it has read
        await together(
            *map(self._resume, self._proposal.unfinished),
            *(self._apply(wish, agreed[wish.name]) for wish in wishes),
        )
        return Ending(self._run, self._results, self._desk.remarks)

    async def _resume(self, earlier: Unfinished) -> None:
        watch = Watch(earlier.steps, None, earlier.run.started, now(), self._order.observe)
        await self._changing.acquire()
        await self._follow(earlier.name, earlier.run, earlier.steps, watch)

    async def _apply(self, wish: Wish, agreed: Mapping[Ref, Step]) -> None:
        async with self._watched:
            await self._changing.acquire()
            async with self._beginning:
                steps, before = await self._change(wish, agreed)
            self._desk.queued -= 1
            watch = Watch(steps, before, self._run.started, now(), self._order.observe)
            await self._follow(wish.name, self._run, steps, watch)

    async def _follow(self, name: Name, run: Run, steps: Sequence[Step], watch: Watch) -> None:
        """Gives its turn on as soon as the workload is steady."""
        steady, live = asyncio.Event(), self._survey.workload(name)

        async def give_way() -> None:
            await steady.wait()
            self._changing.release()

        if live and (watch.is_worthwhile or (watch.only_paces and self._desk.queued)):
            place = self._survey.namespace(name.namespace)
            follower = Follower(self._desk, run, steps, watch, place, live)
            await together(follower.follow(steady), give_way())
        else:
            self._changing.release()

    async def _change(
        self, wish: Wish, agreed: Mapping[Ref, Step]
    ) -> tuple[list[Step], LiveWorkload | None]:
        """Gives the steps that landed, and the workload as it was before them."""
        desk, name = self._desk, wish.name
        steps: list[Step] = []
        before = None
        if not desk.stopped:
            try:
                steps, before = await self._still_agreed(wish, agreed)
            except SourceError as error:
                desk.stop(str(error))
        async with desk.writing:
            if desk.stopped:
                desk.say(name, "not-begun", f"It was not begun, because {desk.stopped}.")
                return [], None
            results = await desk.guard.carry_out(self._run, steps)
        self._results += results
        if halt := next((each for each in results if each.outcome in _HALTS), None):
            desk.stop(halt.message or halt.outcome)
        if landed := [each.step for each in results if each.may_have_changed]:
            desk.tell(f"{name}: changed")
        return landed, before

    async def _still_agreed(
        self, wish: Wish, agreed: Mapping[Ref, Step]
    ) -> tuple[list[Step], LiveWorkload | None]:
        """Minutes may have passed since the diff. Nothing is written that it did not show."""
        await self._survey.refresh([wish.name.namespace])
        for intent, standing in await self._survey.plan([wish]):
            self._desk.remarks += (r for r in intent.remarks if r.shortfall and r not in self._told)
            steps = [step for step in intent.steps if agreed.get(step.target) == step]
            left = [step for step in intent.steps if step not in steps]
            if any(s.action == "patch" or self._shown.get(s.target) != s for s in left):
                message = "It has changed since the diff was made: run this again."
                self._desk.say(wish.name, "changed-since", message)
                # A template never goes without its HPA's conversion. Pods stand alone.
                steps = [step for step in steps if step.action == "resize"]
            return steps, standing
        return [], None
