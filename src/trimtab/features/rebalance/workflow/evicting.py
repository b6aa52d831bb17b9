"""Carries out a plan one pod at a time, and stops when the cluster departs from the plan."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.notes import Note
from trimtab.base.times import MINUTE, SECOND, format_duration
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Outcome, PastMove, Ref, Refusal, Result, Rules, Run
from trimtab.cluster.guard.moves import MoveLog, Moves
from trimtab.features.rebalance.logic.past_moves import worth_keeping
from trimtab.features.rebalance.logic.simulation import Simulation
from trimtab.features.rebalance.model import EvictionCandidate, PodMove, SkippedPod
from trimtab.features.rebalance.readers.cluster import read_replicas
from trimtab.features.rebalance.settings import RebalanceSettings
from trimtab.features.rebalance.workflow.proposal import RebalanceProposal, step_for
from trimtab.k8s.workloads import Pod
from trimtab.usage.live.sampler import Sampler

Say = Callable[[str], None]  # shows a line of progress

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.1, 2
_PLAN_LIFE = 10 * MINUTE
_LONGEST_GRACE = 10 * MINUTE  # caps the wait; most pods stop long before their grace period ends
_ENDS_THE_RUN = (Outcome.RATE_CAP, Outcome.BAD_STATE, Outcome.UNREACHABLE, Outcome.UNKNOWN)


class _Stop(Exception):
    def __init__(self, code: str, message: str) -> None:
        self.note = Note(code, f"Stopped: {message}.")


class EvictionGuards(NamedTuple):
    """The guards through which evictions go, and the run under which they are recorded."""

    run: Run
    first: Guard
    later: Guard  # for a workload's further pods, which are one change and need no cool-down


async def begin(client: Client, rules: Rules) -> EvictionGuards:
    first = Guard(client, rules)
    return EvictionGuards(await first.begin(), first, Guard(client, replace(rules, cool_down=0)))


class Mover:
    """Evicts each planned pod, and waits for its replacement to be ready before the next."""

    def __init__(
        self, sampler: Sampler, settings: RebalanceSettings, proposal: RebalanceProposal, say: Say
    ) -> None:
        self._sampler, self._settings, self._proposal, self._say = sampler, settings, proposal, say
        self._client, self._log = sampler.client, MoveLog(sampler.client)
        self._known = {each.id for each in proposal.past}
        self._expires = sampler.now() + _PLAN_LIFE
        self._moved: set[Ref] = set()
        self._emptied = {n.name for n in proposal.plan.nodes if n.state_after == "emptied"}
        self.simulation = Simulation(proposal.cluster, proposal.goal, self._emptied)
        self.evictions: list[PodMove] = []
        self.skipped: list[SkippedPod] = []
        self.refusals: list[Result] = []
        self.stop: Note | None = None

    async def carry_out(self, guards: EvictionGuards) -> None:
        for move in self._proposal.plan.moves:
            made, why = len(self.evictions), None
            try:
                if not self.stop:
                    why = self._objection(move) or await self._move(guards, move)
            except _Stop as stop:
                self.stop = stop.note
            except (Refusal, SourceError) as error:
                self.stop = Note("failed", f"Stopped: {error}.")
            if len(self.evictions) == made:
                why = why or Note("stopped", "the run stopped before its turn")
                self.skipped.append(
                    SkippedPod(move.namespace, move.pod, move.node, why.code, why.message)
                )

    def notes(self) -> list[Note]:
        """Returns notes on why the plan was not carried out in full, or none if it was."""
        notes = [
            Note("not-evicted", f"Did not evict {e.namespace}/{e.pod} as planned: {e.reason}.")
            for e in self.skipped
            if e.code != "stopped"
        ]
        return [*notes, self.stop] if self.stop else notes

    def _objection(self, move: PodMove) -> Note | None:
        if move.node in self._emptied and any(each.node == move.node for each in self.skipped):
            return Note("not-emptied", "another pod stays, so its node cannot be emptied")
        return self.simulation.objection(move)

    def _candidate(self, move: PodMove) -> EvictionCandidate:
        return self._proposal.snapshot.pods[move.namespace, move.pod]

    async def _move(self, guards: EvictionGuards, move: PodMove) -> Note | None:
        """Evicts one pod and awaits its replacement. Returns None, or why it was not evicted."""
        if self._sampler.now() > self._expires:
            raise _Stop("outdated", "the plan's figures are too old by now; run it again")
        candidate = self._candidate(move)
        ready = self._proposal.snapshot.ready[candidate.traits.owner]
        before = await read_replicas(self._client, candidate) if candidate.traits.owner else {}
        if candidate.traits.owner and sum(e.ready for e in before.values()) < ready:
            return Note("changed-since", "fewer of its replicas are ready than when it was planned")
        entry = self._entry(move, secrets.token_hex(6), move.destination)
        await self._log_move(entry.id, entry, claim=True)
        result = await self._evict(guards, move)
        if result.outcome in (Outcome.DONE, Outcome.UNKNOWN):
            self.evictions.append(move)
        else:
            await self._log_move(entry.id, None)
        if result.outcome in _ENDS_THE_RUN:
            raise _Stop(result.outcome.value, result.message)
        if not result.ok:
            return Note(result.outcome.value, result.message)
        self._say(f"evicted {move.namespace}/{move.pod} from {move.node}")
        if candidate.traits.owner:
            await self._follow(move, entry.id, set(before))
        else:  # a bare pod with the `evict` annotation: nothing replaces it
            await self._log_move(entry.id, replace(entry, failed=False))
        return None

    async def _evict(self, guards: EvictionGuards, move: PodMove) -> Result:
        proposal, grace_seconds = self._proposal, self._settings.policy.grace_seconds
        step = step_for(move, proposal.snapshot, grace_seconds, proposal.evictor.allowed_losses)
        guard = guards.later if step.workload in self._moved else guards.first
        [result] = await guard.carry_out(guards.run, [step])
        if result.ok:
            self._moved.add(step.workload)
        else:
            self.refusals.append(result)
        return result

    async def _follow(self, move: PodMove, id: str, before: set[str]) -> None:
        """Waits for the replacement pod. Stops the run unless it gets ready on a suitable node."""
        name, wait = f"{move.namespace}/{move.pod}", format_duration(self._settings.wait)
        new = await self._replacement(move, before, lambda each: bool(each.node))
        if not new:
            raise _Stop("not-placed", f"no replacement of {name} was scheduled in {wait} (--wait)")
        self.evictions[-1] = replace(self.evictions[-1], landed=new.node)
        entry = self._entry(move, id, new.node)
        await self._log_move(id, entry)
        self.simulation.landed(move, new.node)
        if new.node == move.node:
            raise _Stop("bounced", f"the replacement of {name} came back to {move.node}")
        states = {each.name: each.state_after for each in self.simulation.outcomes()}
        if states.get(new.node) not in ("under", "fine") or new.node in self._emptied:
            raise _Stop(
                "misplaced", f"{name} went to {new.node}, where the plan had no room for it"
            )
        if not await self._replacement(move, before, lambda each: each.ready):
            raise _Stop("not-ready", f"the replacement of {name} was not ready in {wait} (--wait)")
        await self._log_move(id, replace(entry, failed=False))

    async def _replacement(
        self, move: PodMove, before: set[str], is_there: Callable[[Pod], bool]
    ) -> Pod | None:
        candidate, pause = self._candidate(move), _FIRST_POLL_SECONDS
        timeout = self._settings.wait + (0 if candidate.traits.overlaps else self._grace(move))
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout / SECOND):
                while True:
                    found = await read_replicas(self._client, candidate)
                    new = [found[uid] for uid in found.keys() - before if is_there(found[uid])]
                    if new:  # among several, as in a scale-up, assume the worst
                        return max(
                            new, key=lambda e: (e.node == move.node, e.node != move.destination)
                        )
                    await asyncio.sleep(pause)
                    pause = min(2 * pause, _LAST_POLL_SECONDS)
        return None

    def _grace(self, move: PodMove) -> int:
        return min(self._candidate(move).traits.grace_seconds * SECOND, _LONGEST_GRACE)

    def _entry(self, move: PodMove, id: str, destination: str) -> PastMove:
        now = self._sampler.now()
        return PastMove(
            id=id,
            time=now,
            owner=self._candidate(move).traits.owner,
            node=move.node,
            destination=destination,
            stopped_by=now + self._grace(move),
        )

    async def _log_move(self, id: str, entry: PastMove | None, *, claim: bool = False) -> None:
        """Writes or removes a move's log entry. With `claim`, stops if another run has moved pods.

        A move is logged as failed before it is made, so that an interrupted one is not repeated.
        """
        self._known.add(id)

        def edit(moves: Moves) -> Moves:
            if claim and any(each.id not in self._known for each in moves):
                raise _Stop("overtaken", "another rebalance has moved pods since this plan")
            others = worth_keeping((m for m in moves if m.id != id), self._sampler.now())
            return (*others, entry) if entry else others

        await self._log.change(edit)
