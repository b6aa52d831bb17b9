"""One workload's turns: read its pods, decide, store the state, and only then act."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.base.times import MINUTE, SECOND
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Haste, Rules
from trimtab.cluster.guard.plan import Outcome, Result, Step
from trimtab.cluster.guard.publishing import Publisher
from trimtab.features.apply.logic.desired import Move, Name, moves
from trimtab.features.apply.logic.health import Watch, lowers
from trimtab.features.apply.logic.resizes import lowers_memory_limit
from trimtab.features.apply.model.status import LiveWorkload
from trimtab.features.apply.readers.memory import memory_in_use
from trimtab.features.apply.readers.status import LiveWorkloadReader
from trimtab.features.recommend.workflow.scan import now
from trimtab.k8s.crds.automation import AUTOMATION_VERSION, AutomationStatus
from trimtab.k8s.crds.drift import Published
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Workload
from trimtab.operator.automation.logic.decisions import (
    Decision,
    decide,
    is_worth_writing,
    needs_a_look,
)
from trimtab.operator.automation.logic.inputs import Case
from trimtab.operator.automation.logic.leaving_hourly import at_daily_cpu, parting_steps
from trimtab.operator.automation.logic.rollbacks import OBSERVE, harm_of, inherited_watches
from trimtab.operator.logic.advice import name_of
from trimtab.operator.policies import with_field_names

PRESSING, RISING, FALLING = range(3)  # the lanes, first served first

_WHILE_OBSERVING = 15 * SECOND
_AFTER_A_STEP = 2 * SECOND
_AFTER_A_REFUSAL = MINUTE
_ROUTINE_A_TURN = 20  # so that a large workload holds up nothing pressing
_OVERTAKEN = (Outcome.DONE, Outcome.ALREADY_DONE, Outcome.CHANGED_SINCE, Outcome.GONE)
_PASSING = (Outcome.PAUSED, Outcome.UNREACHABLE, Outcome.UNKNOWN, Outcome.CHANGED_SINCE)
_NOT_NOTED = (*_OVERTAKEN, Outcome.COOL_DOWN, Outcome.RATE_CAP, Outcome.UNREACHABLE)


@dataclass
class Crew:
    """What all the workloads share."""

    client: Client
    reader: LiveWorkloadReader
    publisher: Publisher
    guard: Guard
    stored: Callable[[Name, AutomationStatus | None, AutomationStatus], None]
    acted: Callable[[Haste, Result], None]
    capped_until: int = 0  # the cluster's cap on routine resizes is reached


class Pilot:
    def __init__(self, name: Name, published: Published, crew: Crew) -> None:
        self.name, self.uid, self._crew = name, published.uid, crew
        self.is_ours, self.status = _read(published.automation)
        self._written, self._is_stored = self.status, bool(published.automation)
        self.due: int | None = None  # when its pods must be read
        self._watches: list[Watch] = []
        self._inherited = self.status  # until its pods have been read
        self._refusal: Note | None = None
        self._rests_until = 0  # no routine step before then, under these rules
        self._rules: Rules | None = None

    async def leave(self, why: Note | None) -> None:
        """With a reason its state is kept, and without one it is removed."""
        self.due, self._watches = None, []
        if why and self.status:
            await self._store(replace(self.status, stands_back=why))
        elif not why and self._is_stored:
            await self._write(None)

    async def end_hourly_cpu(self, workload: Workload, namespace: Namespace) -> bool:
        """False while that has to be tried again."""
        if not self.status or (status := at_daily_cpu(self.status)) == self.status:
            return True
        found = await self._crew.reader.read_workloads(namespace, [workload])
        if standing := found.get(self.name.key):
            steps = list(parting_steps(status, workload, namespace, standing))
            results = await self._act(steps, "harm", standing)
            if any(each.outcome in _PASSING for each in results):
                return False
        await self._store(status)
        return True

    async def turn(self, case: Case, lane: int, *, unsettled: bool) -> int | None:
        """Takes the steps of `lane` and those before it. Gives the lane of any that are left."""
        if case.rules != self._rules:
            self._rules, self._rests_until = case.rules, 0
        standing, decision = await self._decide(case, unsettled=unsettled)
        status, steps, again = decision
        if not steps:
            self._refusal = None
        notes = dict.fromkeys(filter(None, (*status.notes, self._refusal)))
        await self._store(replace(status, notes=tuple(notes)))
        self.due = again
        if self._watches:
            self._come_back(_WHILE_OBSERVING)
        if not standing:
            return None
        for haste in ("harm", "crash-loop", "give-back"):
            await self._act([step for each, step in steps if each == haste], haste, standing)
        routine = [step for haste, step in steps if haste == "routine"]
        if routine and (wait := self._rests_until - now()) > 0:
            self._come_back(wait)
            return None
        routine.sort(key=_lane_of)
        most = 0 if self._crew.capped_until > now() else _ROUTINE_A_TURN
        taken = [step for step in routine if _lane_of(step) <= lane][:most]
        await self._act(taken, "routine", standing)
        return _lane_of(routine[len(taken)]) if len(routine) > len(taken) else None

    async def _decide(self, case: Case, *, unsettled: bool) -> tuple[LiveWorkload | None, Decision]:
        decision = decide(case, self.status, None, now())
        if decision.status.stands_back:
            self._watches = []
            return None, decision
        called = unsettled or (self.due is not None and self.due <= now())
        if not (called or needs_a_look(case, self.status, decision.status)):
            return None, decision._replace(again=self.due or decision.again)
        found = await self._crew.reader.read_workloads(case.namespace, [case.workload])
        standing = found.get(self.name.key)
        declared = tuple(each for each in case.workload.spec.containers if not each.injected)
        if not standing or standing.spec.containers != declared:  # the watch will soon show that
            return None, Decision(self.status or decision.status, (), now() + _WHILE_OBSERVING)
        harmful, used = self._harm(standing), {}
        if case.resizes and case.settings.limits == "fit":
            aims = {each.name: each.running for each in decision.status.containers}
            shrinking = {
                pod.name: pod.node
                for pod in standing.pods
                if any(lowers_memory_limit(s, aims.get(n, s)) for n, s in pod.sizes().items())
            }
            used = await memory_in_use(self._crew.client, self.name.namespace, shrinking)
        return standing, decide(case, self.status, standing, now(), harmful=harmful, used=used)

    def _harm(self, standing: LiveWorkload) -> list[Move]:
        if self._inherited:
            self._watches += inherited_watches(self._inherited, standing, now())
            self._inherited = None
        verdicts = [(watch, harm_of(watch, standing, now())) for watch in self._watches]
        self._watches = [watch for watch, harm in verdicts if harm is None]
        return [move for _, harm in verdicts for move in harm or ()]

    async def _act(self, steps: Sequence[Step], haste: Haste, before: LiveWorkload) -> list[Result]:
        if not steps:
            return []
        began = now()
        results = await self._crew.guard.adjust(steps, haste)
        for result in results:
            self._crew.acted(haste, result)
            self._heed(result, haste)
        made = [each.step for each in results if each.may_have_changed]
        if haste == "routine" and (lowering := [s for s in made if any(map(lowers, moves(s)))]):
            self._watches.append(Watch(lowering, before, began, now(), OBSERVE))
        if self.status and any(step.action == "evict" for step in made):
            counts = replace(self.status.counts, evictions=self.status.counts.evictions + 1)
            await self._store(replace(self.status, evicted=began, counts=counts))
        return results

    def _heed(self, result: Result, haste: Haste) -> None:
        if result.outcome in _OVERTAKEN:
            self._come_back(_AFTER_A_STEP)
            return
        wait = result.retry_after or _AFTER_A_REFUSAL
        if haste == "routine" and result.step.action == "resize":
            self._rests_until = now() + wait
            if result.outcome == Outcome.RATE_CAP:
                self._crew.capped_until = self._rests_until
        elif haste == "routine":
            self._rests_until = now() + _AFTER_A_REFUSAL
        known = self._refusal and self._refusal.code == result.outcome
        if result.outcome not in _NOT_NOTED and not known:
            why = with_field_names(result.message)
            self._refusal = Note(result.outcome.value, f"The guard refused a step: {why}")
            wait = _AFTER_A_STEP  # to store the note
        self._come_back(wait)

    def _come_back(self, wait: int) -> None:
        self.due = min(filter(None, (self.due, now() + wait)))

    async def _store(self, status: AutomationStatus) -> None:
        before, self.status = self.status, status
        self._crew.stored(self.name, before, status)
        if is_worth_writing(self._written, status):
            await self._write(status)

    async def _write(self, status: AutomationStatus | None) -> None:
        where = self.name.namespace, name_of(self.name.key)
        await self._crew.publisher.set_automation(*where, self.uid, status)
        self.status = self._written = status
        self._is_stored = status is not None


def _lane_of(step: Step) -> int:
    """Under a cap, an increase must not find that reductions have used it up."""
    return FALLING if step.changes and all(map(lowers, moves(step))) else RISING


def _read(stored: bytes) -> tuple[bool, AutomationStatus | None]:
    """Whether it may be written. A newer trimtab's is left alone, and a damaged one replaced."""
    try:
        fields = msgspec.json.decode(stored, type=dict[str, object])
        if isinstance(version := fields.get("version"), int) and version > AUTOMATION_VERSION:
            return False, None
        return True, msgspec.convert(fields, AutomationStatus)
    except msgspec.DecodeError:
        return True, None
