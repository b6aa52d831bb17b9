"""Reconciles one workload: reads its pods, decides, writes its status, and only then acts."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.notes import Note
from trimtab.base.resources import Resources
from trimtab.base.times import MINUTE, SECOND
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Outcome, Result, Rules, Step, Urgency
from trimtab.cluster.guard.publishing import Publisher
from trimtab.features.apply.logic.cautions import Caution
from trimtab.features.apply.logic.desired import SizeChange, WorkloadName, size_changes
from trimtab.features.apply.logic.health import HealthMonitor, lowers
from trimtab.features.apply.logic.resizes import lowers_memory_limit
from trimtab.features.apply.model.status import LiveWorkload
from trimtab.features.apply.readers.memory import memory_in_use
from trimtab.features.apply.readers.status import LiveWorkloadReader
from trimtab.features.recommend.workflow.scan import now
from trimtab.k8s.crds.automation import AUTOMATION_VERSION, AutomationStatus
from trimtab.k8s.crds.drift import Published
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.versions import Version
from trimtab.k8s.workloads import PodSpec, Workload
from trimtab.operator.automation.logic.daily_cpu import at_daily_cpu, daily_cpu_steps
from trimtab.operator.automation.logic.decisions import Decision, decide, must_write, needs_pods
from trimtab.operator.automation.logic.deferred_resizes import AskedRequests, requests_of
from trimtab.operator.automation.logic.inputs import Inputs
from trimtab.operator.automation.logic.rollbacks import OBSERVE, harmful_changes, inherited_watches
from trimtab.operator.logic.advice import recommendation_name
from trimtab.operator.policies import with_field_names

PRIORITIES = URGENT, INCREASE, DECREASE = range(3)  # in the work queue; the lowest goes first

_WHILE_OBSERVING = 15 * SECOND  # this and the next three are requeue delays
_AFTER_A_STEP = 2 * SECOND
_AFTER_A_REFUSAL = MINUTE
_AFTER_A_REFUSED_EVICTION = 5 * MINUTE  # its checks are costly, as they list every pod
_MAX_ROUTINE_STEPS = 20  # in one reconcile, so that a large workload delays nothing urgent
_NOT_REFUSED = (Outcome.DONE, Outcome.ALREADY_DONE, Outcome.CHANGED_SINCE, Outcome.GONE)
_NOT_NOTED = (*_NOT_REFUSED, Outcome.COOL_DOWN, Outcome.RATE_CAP, Outcome.UNREACHABLE)


@dataclass
class ReconcileContext:
    """Holds the clients, callbacks and rate limit that all workloads' reconcilers share."""

    client: Client
    reader: LiveWorkloadReader
    publisher: Publisher
    guard: Guard
    on_status: Callable[[WorkloadName, AutomationStatus | None, AutomationStatus], None]
    on_step: Callable[[Urgency, Result], None]
    capped_until: int = 0  # until then, the guard's rate limit allows no routine resize
    vpas_known: bool = True  # otherwise any pod may be one that a VPA manages
    version: Version | None = None  # of Kubernetes
    can_resize: bool = True  # the cluster resizes pods in place


class Reconciler:
    """Reconciles one workload, and keeps its status and backoff between reconciles."""

    def __init__(self, name: WorkloadName, published: Published, context: ReconcileContext) -> None:
        self.name, self.uid, self._context = name, published.uid, context
        self.may_write, self.status = _decode_status(published.automation)
        self._written, self._is_stored = self.status, bool(published.automation)
        self.due: int | None = None  # when its pods must next be read
        self._watches: list[HealthMonitor] = []
        self._inherited = self.status  # the previous leader's, until the pods have been read
        self._refusal: Note | None = None
        self._backoff_until = 0  # for routine steps; a change of the guard's rules resets it
        self._no_eviction_until = 0
        self._infeasible: set[AskedRequests] = set()
        self._rules: Rules | None = None

    async def stop(self, why: Note | None) -> None:
        """Stops automating the workload. It records `why` in the status, or removes the status."""
        self.due, self._watches = None, []
        if why and self.status:
            await self._set_status(replace(self.status, stands_back=why))
        elif not why and self._is_stored:
            await self._write(None)

    async def end_hourly_cpu(self, workload: Workload, namespace: Namespace) -> Note | None:
        """Raises pods from the hourly to the daily CPU. Returns a note if it must be retried."""
        if not (self.status and self.status.owes_daily_cpu):
            return None
        status = at_daily_cpu(self.status)
        found = await self._context.reader.read_workloads(namespace, [workload])
        if live := found.get(self.name.key):
            waiting: list[Caution] = []
            steps = list(daily_cpu_steps(status, workload, namespace, live, waiting))
            reasons = [
                f" ({result.outcome}); the operator's log says why."
                for result in await self._act(steps, "give-back", live)
                if not (result.ok or result.outcome == Outcome.GONE)
            ]
            if reasons := reasons + [f". {each.message}" for each in waiting]:
                await self._set_status(replace(status, hourly=True))
                message = f"A pod cannot get its daily CPU back yet{reasons[0]}"
                return Note("daily-cpu-refused", message)
        await self._set_status(status)
        return None

    async def reconcile(self, inputs: Inputs, priority: int, *, unsettled: bool) -> int | None:
        """Takes steps at least as urgent as `priority`. Returns the rest's priority, or None."""
        if inputs.rules != self._rules:
            self._rules, self._backoff_until, self._no_eviction_until = inputs.rules, 0, 0
        inputs = dataclasses.replace(inputs, may_evict=self._no_eviction_until <= now())
        live, decision = await self._decide(inputs, force=unsettled)
        status, steps, requeue_at = decision
        if inputs.may_evict and not steps:
            self._refusal = None
        notes = dict.fromkeys(filter(None, (*status.notes, self._refusal)))
        await self._set_status(replace(status, notes=tuple(notes)))
        self.due = requeue_at
        if not inputs.may_evict:
            self._requeue_after(self._no_eviction_until - now())
        if self._watches:
            self._requeue_after(_WHILE_OBSERVING)
        if not live:
            return None
        for urgency in ("harm", "crash-loop", "give-back"):
            await self._act([step for each, step in steps if each == urgency], urgency, live)
        routine = [step for urgency, step in steps if urgency == "routine"]
        if routine and (wait := self._backoff_until - now()) > 0:
            self._requeue_after(wait)
            return None
        routine.sort(key=_priority_of)
        most = 0 if self._context.capped_until > now() else _MAX_ROUTINE_STEPS
        batch = [step for step in routine if _priority_of(step) <= priority][:most]
        await self._act(batch, "routine", live)
        return _priority_of(routine[len(batch)]) if len(routine) > len(batch) else None

    async def _decide(self, inputs: Inputs, force: bool) -> tuple[LiveWorkload | None, Decision]:
        """Returns the live workload and a decision. It reads pods only if needed, else None."""
        decision = decide(inputs, self.status, None, now())
        if decision.status.stands_back:
            self._watches = []
            return None, decision
        is_due = force or (self.due is not None and self.due <= now())
        if not (is_due or needs_pods(inputs, self.status, decision.status)):
            return None, decision._replace(requeue_at=self.due or decision.requeue_at)
        found = await self._context.reader.read_workloads(inputs.namespace, [inputs.workload])
        live = found.get(self.name.key)
        if not live or _declared(live.spec) != _declared(inputs.workload.spec):  # a late informer
            return None, Decision(self.status or decision.status, (), now() + _WHILE_OBSERVING)
        harmful, used = await self._check_health(live), {}
        if inputs.resizes and inputs.settings.limits == "fit":
            targets = {each.name: each.running for each in decision.status.containers}
            shrinking = {
                pod.name: pod.node
                for pod in live.pods
                if any(lowers_memory_limit(s, targets.get(n, s)) for n, s in pod.sizes().items())
            }
            used = await memory_in_use(self._context.client, self.name.namespace, shrinking)
        uids = {pod.uid for pod in live.pods}
        refused = self._infeasible = {each for each in self._infeasible if each.pod_uid in uids}
        return live, decide(
            inputs, self.status, live, now(), harmful=harmful, used=used, infeasible=refused
        )

    async def _check_health(self, live: LiveWorkload) -> list[SizeChange]:
        """Checks the pods' health after recent reductions, and returns those to roll back."""
        if self._inherited:
            self._watches += inherited_watches(self._inherited, live, now())
            self._inherited = None
        if any(watch.needs_eviction_events(live) for watch in self._watches):
            live = await self._context.reader.with_eviction_events(live)
        verdicts = [(watch, harmful_changes(watch, live, now())) for watch in self._watches]
        self._watches = [watch for watch, found in verdicts if found is None]
        return [move for _, found in verdicts for move in found or ()]

    async def _act(
        self, steps: Sequence[Step], urgency: Urgency, live: LiveWorkload
    ) -> list[Result]:
        """Runs steps through the guard, starts health checks of reductions, counts evictions."""
        if not steps:
            return []
        began, evictions = now(), [step for step in steps if step.action == "evict"]
        # This is stored first, so that after a crash the next leader does not evict again.
        if is_awaited := any(step.node for step in evictions):
            await self._set_evicted(began)
        results = await self._context.guard.adjust(steps, urgency)
        for result in results:
            self._context.on_step(urgency, result)
            self._handle_result(result, urgency)
        made = [each.step for each in results if each.may_have_changed]
        if urgency == "routine" and (
            lowering := [s for s in made if any(map(lowers, size_changes(s)))]
        ):
            self._watches.append(HealthMonitor(lowering, live, began, now(), OBSERVE))
        if evictions:
            evicted = sum(step.action == "evict" for step in made)
            await self._set_evicted(began if is_awaited and evicted else None, evicted)
        return results

    async def _set_evicted(self, time: int | None, count: int = 0) -> None:
        """Stores when the eviction was made whose replacement is awaited, and counts evictions."""
        if status := self.status:
            counts = replace(status.counts, evictions=status.counts.evictions + count)
            await self._set_status(replace(status, evicted=time, counts=counts))

    def _handle_result(self, result: Result, urgency: Urgency) -> None:
        """Sets the requeue time and backoff after a step, and notes why the guard refused it."""
        if result.outcome == Outcome.INFEASIBLE:
            self._infeasible.add(requests_of(result.step))
        if result.outcome in (*_NOT_REFUSED, Outcome.INFEASIBLE):
            self._requeue_after(_AFTER_A_STEP)
            return
        wait = result.retry_after or _AFTER_A_REFUSAL
        if result.step.action == "evict":
            self._no_eviction_until = now() + _AFTER_A_REFUSED_EVICTION
        elif urgency == "routine":
            self._backoff_until = now() + wait
            if result.outcome == Outcome.RATE_CAP:
                self._context.capped_until = self._backoff_until
        known = self._refusal and self._refusal.code == result.outcome
        if (result.step.action == "evict" or result.outcome not in _NOT_NOTED) and not known:
            why = with_field_names(result.message)
            self._refusal = Note(result.outcome.value, f"The guard refused a step: {why}")
            wait = _AFTER_A_STEP  # to store the note
        self._requeue_after(wait)

    def _requeue_after(self, wait: int) -> None:
        self.due = min(filter(None, (self.due, now() + wait)))

    async def _set_status(self, status: AutomationStatus) -> None:
        before, self.status = self.status, status
        self._context.on_status(self.name, before, status)
        if must_write(self._written, status):
            announced = self._written.failed_trials if self._written else []
            await self._write(status)
            for each in (e for e in status.failed_trials if e not in announced):
                await self._warn(Note("TrimtabRolledBack", each.message))

    async def _warn(self, note: Note) -> None:
        where = self.name.namespace, recommendation_name(self.name.key)
        with suppress(SourceError):  # the status has the same message, and the rollback must go on
            await self._context.publisher.warn(*where, self.uid, note, now())

    async def _write(self, status: AutomationStatus | None) -> None:
        where = self.name.namespace, recommendation_name(self.name.key)
        await self._context.publisher.set_automation(*where, self.uid, status)
        self.status = self._written = status
        self._is_stored = status is not None


def _declared(spec: PodSpec) -> list[tuple[str, str, Resources]]:
    """Returns a template's containers without their runtimes, which a ConfigMap may decide."""
    return [(e.name, e.role, e.resources) for e in spec.containers if not e.injected]


def _priority_of(step: Step) -> int:
    """Returns a step's queue priority. Increases go first, before cuts use up the rate limit."""
    return DECREASE if step.changes and all(map(lowers, size_changes(step))) else INCREASE


def _decode_status(stored: bytes) -> tuple[bool, AutomationStatus | None]:
    """Returns whether the status may be overwritten (no newer trimtab wrote it), and its value."""
    try:
        fields = msgspec.json.decode(stored, type=dict[str, object])
        if isinstance(version := fields.get("version"), int) and version > AUTOMATION_VERSION:
            return False, None
        return True, msgspec.convert(fields, AutomationStatus)
    except msgspec.DecodeError:
        return True, None
