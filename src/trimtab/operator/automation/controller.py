"""The duty that automates. Without the rights, it only removes what an earlier one has stored."""

import asyncio
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import asdict

from trimtab.base.errors import SourceError
from trimtab.base.resources import RESOURCES, Resource, quantity_or_unset
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Haste
from trimtab.cluster.guard.plan import Result
from trimtab.cluster.guard.publishing import Publisher
from trimtab.cluster.informers.informer import Informer
from trimtab.features.apply.logic.desired import Name, moves
from trimtab.features.apply.readers.status import LiveWorkloadReader
from trimtab.k8s.crds.automation import AutomationStatus, Counts
from trimtab.k8s.wire.autoscalers import VPA_PATH, vpa_target
from trimtab.k8s.wire.schema import Json
from trimtab.k8s.workloads import Owner
from trimtab.operator.automation.reconciler import Crew
from trimtab.operator.automation.work_queue import Fleet, View
from trimtab.operator.controllers import POLL_SECONDS
from trimtab.operator.logs import log
from trimtab.operator.metrics import Metrics
from trimtab.operator.policies import with_field_names
from trimtab.operator.state import EVERYWHERE, State

_TOTALS_SECONDS = 5
_TOTALS_SHARE = 0.01  # of a core, however many workloads there are


async def automate(state: State) -> None:
    try:
        async with state.client() as client:
            await _Automating(state, client).run()
    finally:
        _set_totals(state.metrics, ())


class _Automating:
    def __init__(self, state: State, client: Client) -> None:
        self._state, self._client, self._inbox = state, client, state.inbox("automation")
        self._allowed = "automation" in state.configuration.allowed
        self._resizers = Informer[Owner | None](
            client,
            VPA_PATH,
            Json,
            vpa_target,
            optional=True,
            changed=lambda namespace, *_: self._inbox.add(namespace),
        )
        self._rules = state.policies().cluster.rules
        publisher = Publisher(client, lambda verb: state.metrics.writes.labels(verb).inc())
        guard = Guard(client, self._rules)
        self._crew = Crew(
            client, LiveWorkloadReader(client), publisher, guard, self._stored, self._acted
        )
        view = View(
            state.mirror,
            state.policies,
            state.published,
            self._resizers,
            state.outlooks,
            lambda: state.history_loaded,
        )
        self._fleet = Fleet(view, self._crew)
        self._trouble = ""

    async def run(self) -> None:
        await together(self._follow(), *([self._resizers.run()] if self._allowed else []))

    async def _follow(self) -> None:
        state, loaded, totals_due = self._state, None, 0.0
        while True:
            spent = time.thread_time()
            # Blind to VPAs, it might fight one.
            if state.fresh and (self._resizers.fresh or not self._allowed):
                touched = self._inbox.take() | state.resized.take()
                if EVERYWHERE in touched or loaded != state.history_loaded:
                    touched, loaded = {*state.published.namespaces()}, state.history_loaded
                self._fleet.notice(touched)
                self._fleet.wake()
                if await self._work(max(POLL_SECONDS, 3 * (time.thread_time() - spent))):
                    continue
            elif self._resizers.error:
                self._fail(f"nothing is automated, as VPAs cannot be read: {self._resizers.error}")
            if time.monotonic() > totals_due:
                began = time.thread_time()
                _set_totals(state.metrics, self._fleet.statuses())
                pause = (time.thread_time() - began) / _TOTALS_SHARE
                totals_due = time.monotonic() + max(_TOTALS_SECONDS, pause)
            await asyncio.sleep(max(POLL_SECONDS, min(2, 3 * (time.thread_time() - spent))))

    async def _work(self, seconds: float) -> bool:
        """Whether more is waiting after that long."""
        if (rules := self._state.policies().cluster.rules) != self._rules:
            self._rules = rules
            self._crew.guard, self._crew.capped_until = Guard(self._client, rules), 0
        end = time.monotonic() + seconds
        while (started := time.monotonic()) < end:
            try:
                if not await self._fleet.take_turn():
                    return False
            except SourceError as error:
                self._fail(str(error))
            except Exception:  # noqa: BLE001 (one odd workload must not stop the others)
                self._fail(traceback.format_exc())
            else:
                self._trouble = ""
                self._state.metrics.ran("automation", ok=True, seconds=time.monotonic() - started)
            await asyncio.sleep(0)
        return True

    def _fail(self, message: str) -> None:
        self._state.metrics.ran("automation", ok=False)
        if message != self._trouble:
            log("failed", message, "warning", duty="automation")
        self._trouble = message

    def _stored(self, name: Name, before: AutomationStatus | None, after: AutomationStatus) -> None:
        old = asdict(before.counts if before else Counts())
        for kind, count in asdict(after.counts).items():
            self._state.metrics.automation_events.labels(kind).inc(count - old[kind])
            if count > old[kind]:
                message = f"{name}: {kind.replace('_', ' ')} are now {count}"
                log("automation", message, "warning", duty="automation", subject=str(name))

    def _acted(self, haste: Haste, result: Result) -> None:
        step = result.step
        self._state.metrics.automation_steps.labels(step.action, haste, result.outcome).inc()
        changes = [
            f"{m.container} {m.side}.{m.resource} {quantity_or_unset(m.resource, m.old)} -> "
            f"{quantity_or_unset(m.resource, m.new)}"
            for m in moves(step)
        ]
        refusal = with_field_names(result.message)
        message = "; ".join(filter(None, [step.reason, *changes, refusal]))
        facts = {"duty": "automation", "subject": str(step.target), "outcome": result.outcome}
        log(step.action, message, "info", **facts)


def _set_totals(metrics: Metrics, statuses: Iterable[AutomationStatus]) -> None:
    sums = defaultdict[tuple[Resource, str], float](float)
    states = Counter[str]()
    for status in statuses:
        states["standing-back" if status.stands_back else status.mode] += 1
        for each in filter(None, (container.outcomes for container in status.containers)):
            counts = (
                (each.cpu_periods, each.cpu_periods_over),
                (each.memory_days, each.memory_days_over),
            )
            for r, (periods, over) in zip(RESOURCES, counts, strict=True):
                sums[r, "all"] += periods
                sums[r, "true"] += over
                sums[r, "asked"] += periods * (status.asked_risk[r] or 0)
        for r in RESOURCES:
            sums[r, "saved"] += status.saved[r] or 0
    for state in ("AtCreation", "InPlace", "standing-back"):
        metrics.automated.labels(state).set(states[state])
    metrics.automation_risk.clear()
    for r in RESOURCES:
        metrics.automation_saved[r].set(sums[r, "saved"])
        for figure in ("asked", "true") if sums[r, "all"] else ():
            metrics.automation_risk.labels(r, figure).set(sums[r, figure] / sums[r, "all"])
