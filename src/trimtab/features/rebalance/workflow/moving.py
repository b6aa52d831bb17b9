"""Carries a plan out a pod at a time, and stops where the cluster departs from it."""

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
from trimtab.cluster.guard.model import PastMove, Refusal, Rules, Run
from trimtab.cluster.guard.moves import MoveLog, Moves
from trimtab.cluster.guard.plan import Outcome, Ref, Result
from trimtab.features.rebalance.logic.recent import worth_keeping
from trimtab.features.rebalance.logic.simulation import Rehearsal
from trimtab.features.rebalance.model.planning import EvictionCandidate, Move
from trimtab.features.rebalance.model.report import Eviction, Left
from trimtab.features.rebalance.readers.cluster import read_replicas
from trimtab.features.rebalance.settings import Settings
from trimtab.features.rebalance.workflow.proposal import Proposal, step_for
from trimtab.k8s.workloads import Pod
from trimtab.usage.live.sampler import Sampler

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.1, 2
_PLAN_LIFE = 10 * MINUTE
_LONGEST_GRACE = 10 * MINUTE  # that is waited for; most pods stop long before theirs ends
_ENDS_THE_RUN = (Outcome.RATE_CAP, Outcome.BAD_STATE, Outcome.UNREACHABLE, Outcome.UNKNOWN)


class _Stop(Exception):
    def __init__(self, code: str, message: str) -> None:
        self.note = Note(code, f"Stopped: {message}.")


class Guards(NamedTuple):
    run: Run
    first: Guard
    later: Guard  # for a workload's further pods, which are one change and need no cool-down


async def begin(client: Client, rules: Rules) -> Guards:
    first = Guard(client, rules)
    return Guards(await first.begin(), first, Guard(client, replace(rules, cool_down=0)))


def eviction(move: Move) -> Eviction:
    return Eviction(
        namespace=move.namespace,
        pod=move.pod,
        node=move.node,
        reason=move.reason,
        destination=move.destination,
    )


class Mover:
    def __init__(
        self, sampler: Sampler, settings: Settings, proposal: Proposal, say: Callable[[str], None]
    ) -> None:
        self._sampler, self._settings, self._proposal, self._say = sampler, settings, proposal, say
        self._client, self._log = sampler.client, MoveLog(sampler.client)
        self._known = {each.id for each in proposal.past}
        self._expires = sampler.now() + _PLAN_LIFE
        self._moved: set[Ref] = set()
        self._emptied = {n.name for n in proposal.balance.nodes if n.state_after == "emptied"}
        self.rehearsal = Rehearsal(proposal.cluster, proposal.goal, self._emptied)
        self.evictions: list[Eviction] = []
        self.left: list[Left] = []
        self.stop: Note | None = None

    async def carry_out(self, guards: Guards) -> None:
        for move in self._proposal.balance.moves:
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
                self.left.append(Left(move.namespace, move.pod, move.node, why.code, why.message))

    def notes(self) -> list[Note]:
        """Why the plan was not carried out in full."""
        notes = [
            Note("not-evicted", f"Did not evict {e.namespace}/{e.pod} as planned: {e.reason}.")
            for e in self.left
            if e.code != "stopped"
        ]
        return [*notes, self.stop] if self.stop else notes

    def _objection(self, move: Move) -> Note | None:
        if move.node in self._emptied and any(each.node == move.node for each in self.left):
            return Note("not-emptied", "another pod stays, so its node cannot be emptied")
        return self.rehearsal.objection(move)

    def _candidate(self, move: Move) -> EvictionCandidate:
        return self._proposal.snapshot.pods[move.namespace, move.pod]

    async def _move(self, guards: Guards, move: Move) -> Note | None:
        """Why it was not evicted."""
        if self._sampler.now() > self._expires:
            raise _Stop("outdated", "the plan's figures are too old by now; run it again")
        candidate = self._candidate(move)
        ready = self._proposal.snapshot.ready[candidate.traits.owner]
        before = await read_replicas(self._client, candidate) if candidate.traits.owner else {}
        if candidate.traits.owner and sum(e.ready for e in before.values()) < ready:
            return Note("changed-since", "fewer of its replicas are ready than when it was planned")
        entry = self._entry(move, secrets.token_hex(6), move.destination)
        await self._remember(entry.id, entry, claim=True)
        result = await self._evict(guards, move)
        if result.outcome in (Outcome.DONE, Outcome.UNKNOWN):
            self.evictions.append(eviction(move))
        else:
            await self._remember(entry.id, None)
        if result.outcome in _ENDS_THE_RUN:
            raise _Stop(result.outcome.value, result.message)
        if not result.ok:
            return Note(result.outcome.value, result.message)
        self._say(f"evicted {move.namespace}/{move.pod} from {move.node}")
        if candidate.traits.owner:
            await self._follow(move, entry.id, set(before))
        else:  # it asked to be evicted, and nothing replaces it
            await self._remember(entry.id, replace(entry, failed=False))
        return None

    async def _evict(self, guards: Guards, move: Move) -> Result:
        step = step_for(move, self._proposal.snapshot, self._settings.policy.grace_seconds)
        guard = guards.later if step.workload in self._moved else guards.first
        [result] = await guard.carry_out(guards.run, [step])
        if result.ok:
            self._moved.add(step.workload)
        return result

    async def _follow(self, move: Move, id: str, before: set[str]) -> None:
        name, wait = f"{move.namespace}/{move.pod}", format_duration(self._settings.wait)
        new = await self._replacement(move, before, lambda each: bool(each.node))
        if not new:
            raise _Stop("not-placed", f"no replacement of {name} was scheduled in {wait} (--wait)")
        self.evictions[-1] = replace(self.evictions[-1], landed=new.node)
        entry = self._entry(move, id, new.node)
        await self._remember(id, entry)
        self.rehearsal.landed(move, new.node)
        if new.node == move.node:
            raise _Stop("bounced", f"the replacement of {name} came back to {move.node}")
        states = {each.name: each.state_after for each in self.rehearsal.outcomes()}
        if states.get(new.node) not in ("under", "fine") or new.node in self._emptied:
            raise _Stop(
                "misplaced", f"{name} went to {new.node}, where the plan had no room for it"
            )
        if not await self._replacement(move, before, lambda each: each.ready):
            raise _Stop("not-ready", f"the replacement of {name} was not ready in {wait} (--wait)")
        await self._remember(id, replace(entry, failed=False))

    async def _replacement(
        self, move: Move, before: set[str], is_there: Callable[[Pod], bool]
    ) -> Pod | None:
        candidate, pause = self._candidate(move), _FIRST_POLL_SECONDS
        patience = self._settings.wait + (0 if candidate.traits.overlaps else self._grace(move))
        with suppress(TimeoutError):
            async with asyncio.timeout(patience / SECOND):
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

    def _grace(self, move: Move) -> int:
        return min(self._candidate(move).traits.grace_seconds * SECOND, _LONGEST_GRACE)

    def _entry(self, move: Move, id: str, destination: str) -> PastMove:
        now = self._sampler.now()
        return PastMove(
            id=id,
            time=now,
            owner=self._candidate(move).traits.owner,
            node=move.node,
            destination=destination,
            over=now + self._grace(move),
        )

    async def _remember(self, id: str, entry: PastMove | None, *, claim: bool = False) -> None:
        """A move is noted as failed before it is made, so that a killed run is not repeated."""
        self._known.add(id)

        def edit(moves: Moves) -> Moves:
            if claim and any(each.id not in self._known for each in moves):
                raise _Stop("overtaken", "another rebalance has moved pods since this plan")
            others = worth_keeping((m for m in moves if m.id != id), self._sampler.now())
            return (*others, entry) if entry else others

        await self._log.change(edit)
