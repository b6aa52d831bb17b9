"""Runs automation's work queue on the leader, and reports its work in logs and metrics.

Where the chart does not allow automation, it only gives pods their daily CPU back, and removes the
statuses that were written earlier.
"""

import asyncio
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec.structs import asdict

from trimtab.base.errors import SourceError
from trimtab.base.resources import RESOURCES, Resource, quantity_or_unset
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Result, Urgency
from trimtab.cluster.guard.publishing import Publisher
from trimtab.cluster.informers.informer import Informer
from trimtab.cluster.permissions import server_version
from trimtab.features.apply.logic.desired import WorkloadName, size_changes
from trimtab.features.apply.readers.status import LiveWorkloadReader
from trimtab.k8s.crds.automation import AutomationStatus, Counts
from trimtab.k8s.versions import parse_version
from trimtab.k8s.wire.autoscalers import VPA_PATH, vpa_target
from trimtab.k8s.wire.schema import Json
from trimtab.k8s.workloads import Owner
from trimtab.operator.automation.reconciler import ReconcileContext
from trimtab.operator.automation.work_queue import WorkQueue
from trimtab.operator.controllers import POLL_SECONDS
from trimtab.operator.logic.statuses import InPlaceSupport
from trimtab.operator.logs import log
from trimtab.operator.metrics import OperatorMetrics
from trimtab.operator.policies import with_field_names
from trimtab.operator.state import EVERYWHERE, OperatorState

_STATES = ("AtCreation", "InPlace", "standing-back")
_VERSION_SECONDS = 600
_TOTALS_SECONDS = 5
_TOTALS_SHARE = 0.01  # of a core that summing the metrics may take, however many workloads exist


async def automate(state: OperatorState) -> None:
    try:
        async with state.client() as client:
            await _Controller(state, client).run()
    finally:
        _set_totals(state.metrics, {})


class _Controller:
    """Feeds the work queue from the informers and drains it, for one term of leadership."""

    def __init__(self, state: OperatorState, client: Client) -> None:
        self._state, self._client, self._inbox = state, client, state.inbox("automation")
        self._allowed = "automation" in state.configuration.allowed
        self._vpas = Informer[Owner | None](
            client,
            VPA_PATH,
            Json,
            vpa_target,
            optional=True,
            changed=lambda namespace, *_: self._inbox.add(namespace),
        )
        self._rules = state.policies().cluster.rules
        publisher = Publisher(client, lambda verb: state.metrics.writes.labels(verb).inc())
        reader, guard = LiveWorkloadReader(client), Guard(client, self._rules)
        self._context = ReconcileContext(
            client, reader, publisher, guard, self._on_status, self._on_step
        )
        self._queue = WorkQueue(state, self._vpas, self._context)
        self._last_error = ""

    async def run(self) -> None:
        if not self._allowed:
            await self._loop()
            return
        await self._read_version()
        await together(self._loop(), self._vpas.run(), self._follow_upgrades())

    async def _read_version(self) -> None:
        version = parse_version(await server_version(self._client))
        support = InPlaceSupport(version, await self._context.reader.can_resize())
        self._context.version, self._context.can_resize = version, support.can_resize
        self._state.set_in_place(support)

    async def _follow_upgrades(self) -> None:
        while True:
            await asyncio.sleep(_VERSION_SECONDS)
            with suppress(SourceError):  # the last answer holds
                await self._read_version()

    async def _loop(self) -> None:
        state, seen, totals_due = self._state, None, 0.0
        while True:
            spent = time.thread_time()
            # Without a current list of VPAs, it might resize a pod that a VPA manages.
            known = self._context.vpas_known = self._vpas.fresh or not self._allowed
            if not known and self._vpas.error:
                self._fail(f"nothing is automated, as VPAs cannot be read: {self._vpas.error}")
            if state.fresh and (known or self._vpas.error):
                touched = self._inbox.take() | state.newly_sized.take()
                if EVERYWHERE in touched or seen != (state.history_loaded, known):
                    touched, seen = {*state.published.namespaces()}, (state.history_loaded, known)
                self._queue.add_changed(touched)
                self._queue.add_due()
                if await self._work(max(POLL_SECONDS, 3 * (time.thread_time() - spent))):
                    continue
            if time.monotonic() > totals_due:
                began = time.thread_time()
                _set_totals(state.metrics, self._queue.statuses())
                pause = (time.thread_time() - began) / _TOTALS_SHARE
                totals_due = time.monotonic() + max(_TOTALS_SECONDS, pause)
            await asyncio.sleep(max(POLL_SECONDS, min(2, 3 * (time.thread_time() - spent))))

    async def _work(self, seconds: float) -> bool:
        """Reconciles workloads for up to `seconds`, and returns whether more may be queued."""
        if (rules := self._state.policies().cluster.rules) != self._rules:
            self._rules = rules
            self._context.guard, self._context.capped_until = Guard(self._client, rules), 0
        end = time.monotonic() + seconds
        while (started := time.monotonic()) < end:
            try:
                if not await self._queue.reconcile_next():
                    return False
            except SourceError as error:
                self._fail(str(error))
            except Exception:  # noqa: BLE001 (one odd workload must not stop the others)
                self._fail(traceback.format_exc())
            else:
                if not self._context.vpas_known:
                    continue  # all that it did was end hourly CPU
                self._last_error = ""
                self._state.metrics.record_run(
                    "automation", ok=True, seconds=time.monotonic() - started
                )
            await asyncio.sleep(0)
        return True

    def _fail(self, message: str) -> None:
        self._state.metrics.record_run("automation", ok=False)
        if message != self._last_error:
            log("failed", message, "warning", duty="automation")
        self._last_error = message

    def _on_status(
        self, name: WorkloadName, last: AutomationStatus | None, new: AutomationStatus
    ) -> None:
        old = asdict(last.counts if last else Counts())
        for kind, count in asdict(new.counts).items():
            self._state.metrics.count_events(name.namespace, kind, count - old[kind])
            if count > old[kind]:
                message = f"{name}: {kind.replace('_', ' ')} are now {count}"
                log("automation", message, "warning", duty="automation", subject=str(name))

    def _on_step(self, urgency: Urgency, result: Result) -> None:
        step = result.step
        self._state.metrics.automation_steps.labels(step.action, urgency, result.outcome).inc()
        changes = [
            f"{m.container} {m.side}.{m.resource} {quantity_or_unset(m.resource, m.old)} -> "
            f"{quantity_or_unset(m.resource, m.new)}"
            for m in size_changes(step)
        ]
        refusal = with_field_names(result.message)
        message = "; ".join(filter(None, [step.reason, *changes, refusal]))
        fields = {"duty": "automation", "subject": str(step.target), "outcome": result.outcome}
        log(step.action, message, "info", **fields)


def _set_totals(
    metrics: OperatorMetrics, statuses: Mapping[WorkloadName, AutomationStatus]
) -> None:
    """Sets automation's gauges, and drops the series of namespaces that are no longer automated."""
    namespaces = defaultdict[str, list[AutomationStatus]](list)
    for name, status in statuses.items():
        namespaces[name.namespace].append(status)
    automated: dict[tuple[str, ...], float] = {}
    at_ceiling: dict[tuple[str, ...], float] = {}
    for namespace, own in namespaces.items():
        states = Counter("standing-back" if each.stands_back else each.mode for each in own)
        automated |= {(namespace, state): states[state] for state in _STATES}
        held = Counter(resource for each in own for resource in each.at_ceiling)
        at_ceiling |= {(namespace, resource): held[resource] for resource in RESOURCES}
    metrics.automated.replace(automated)
    metrics.at_ceiling.replace(at_ceiling)
    for r in RESOURCES:
        metrics.automation_saved[r].replace(
            {(name,): sum(each.saved[r] or 0 for each in own) for name, own in namespaces.items()}
        )
    metrics.keep_events_of(namespaces)
    _set_risk(metrics, statuses.values())


def _set_risk(metrics: OperatorMetrics, statuses: Iterable[AutomationStatus]) -> None:
    """Sets the risk that was asked for and the risk that came true, over the whole cluster."""
    sums = defaultdict[tuple[Resource, str], float](float)
    for status in statuses:
        for each in filter(None, (container.outcomes for container in status.containers)):
            counts = (
                (each.cpu_periods, each.cpu_periods_over),
                (each.memory_days, each.memory_days_over),
            )
            for r, (periods, over) in zip(RESOURCES, counts, strict=True):
                sums[r, "all"] += periods
                sums[r, "true"] += over
                sums[r, "asked"] += periods * (status.asked_risk[r] or 0)
    metrics.automation_risk.clear()
    for r in RESOURCES:
        for figure in ("asked", "true") if sums[r, "all"] else ():
            metrics.automation_risk.labels(r, figure).set(sums[r, figure] / sums[r, "all"])
