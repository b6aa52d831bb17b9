"""Holds the controller that sizes every namespace on a schedule, and soon after it changes."""

import asyncio
import math
import time
from collections.abc import Collection
from contextlib import aclosing

import msgspec

from trimtab.base.errors import SourceError
from trimtab.base.notes import some_of
from trimtab.base.resources import RESOURCES
from trimtab.base.tasks import together
from trimtab.base.times import SECOND, Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.guard.publishing import Publisher
from trimtab.k8s.crds.automation import read_status
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.workloads import Owner, Workload
from trimtab.operator.controllers import throttle, wait_until
from trimtab.operator.logic.advice import recommendation_name
from trimtab.operator.logic.at_risk import WorkloadAtRisk, at_risk, left_to_automation, listed
from trimtab.operator.logic.statuses import ReportedStatus
from trimtab.operator.logs import log
from trimtab.operator.policies import Policies
from trimtab.operator.sizing.cached import STALE_AFTER
from trimtab.operator.sizing.publish import publish
from trimtab.operator.sizing.sizer import SizedNamespace, describe_error
from trimtab.operator.state import EVERYWHERE, OperatorState
from trimtab.sizing.memory import recorded_size

_FIRST_RETRY_SECONDS = 2.0
_CONFLICT_SECONDS = 15  # shorter runs of 409s are normal: automation writes too, and watches lag
_NO_WORKLOADS = 0  # the `_inputs_hash` of a namespace without workloads
_FIGURES = [(resource, figure) for resource in RESOURCES for figure in ("current", "recommended")]

_OomKill = tuple[Owner, str, float]  # the workload, the container and its memory size


async def size(state: OperatorState) -> None:
    try:
        async with state.client() as client:
            await _SizingController(state, client).run()
    finally:
        state.history_loaded = False
        state.forecasts.clear()
        state.statuses.pop("Sizing", None)


class _SizingController:
    def __init__(self, state: OperatorState, client: Client) -> None:
        self._state, self._sizer = state, state.configuration.sizer()
        self._client = client
        self._publisher = Publisher(client, self._count_write)
        self._inbox = state.inbox("sizing")
        self._writes = 0
        self._has_history = False
        self._publish_lock = asyncio.Lock()
        # By namespace:
        self._pass_began: dict[str, float] = {}  # when the latest pass that sized it began
        self._hashes: dict[str, int] = {}  # its `_inputs_hash` when it was last sized
        self._oom_kills: dict[str, set[_OomKill]] = {}  # those that its last sizing counted
        self._requests: dict[str, list[float]] = {}  # in the order of _FIGURES
        self._at_risk: dict[str, list[WorkloadAtRisk]] = {}
        self._read_until: dict[str, int] = {}  # the end of its history, or of the first failed read
        self._unsized: dict[str, str] = {}  # why its history could not be read
        self._unwritten: dict[str, str] = {}  # why its Recommendations could not be written
        self._failing_since: dict[str, float] = {}  # when those writes began to fail
        self._requeued: set[str] = set()  # to be sized again, whether or not it changes
        self._needs_read: set[str] = set()  # it changed, and cached Profiles are not enough

    async def run(self) -> None:
        await self._pass(None, refresh=False)  # the cache gives the first results soonest
        await together(self._read_source(), self._follow_changes())

    async def _read_source(self) -> None:
        """Reads new history for all namespaces each interval, and sooner for any that need it."""
        interval = self._state.configuration.options.interval / SECOND
        due, retry_at, backoff, next_read_at = 0.0, 0.0, _FIRST_RETRY_SECONDS, 0.0
        while True:
            now, failing = time.monotonic(), self._unsized.keys() | self._unwritten.keys()
            if now >= due:
                self._needs_read = set()
                await self._pass(None, refresh=True)
                due, retry_at = now + interval, time.monotonic() + backoff
            elif failing and now >= retry_at:
                await self._pass(failing, refresh=True)
                backoff = min(2 * backoff, interval)
                retry_at = time.monotonic() + backoff
            elif self._needs_read and now >= next_read_at:
                unread, self._needs_read = self._needs_read, set()
                await self._pass(unread, refresh=True)
                # A busy namespace that needs raw samples would keep the source busy too.
                next_read_at = now + 4 * (time.monotonic() - now)
            if not failing:
                backoff = _FIRST_RETRY_SECONDS
            await asyncio.sleep(1)

    async def _follow_changes(self) -> None:
        """Sizes changed namespaces from the cache alone, so that no slow read delays them."""
        while True:
            cpu_time = time.thread_time()
            if changed := self._changed():
                await self._pass(changed, refresh=False)
            await throttle(cpu_time)

    def _changed(self) -> set[str]:
        """Returns the namespaces to size again now. Replacing or scaling pods is not a change."""
        state, touched = self._state, self._inbox.take()
        if EVERYWHERE in touched:
            touched = touched - {EVERYWHERE} | self._hashes.keys()
        policies, requeued, self._requeued = state.policies(), self._requeued, set()
        changed = requeued | state.deletions.take()
        for name in touched:
            namespace = state.cluster_cache.namespace(name)
            if _inputs_hash(namespace, policies) != self._hashes.get(name, _NO_WORKLOADS):
                changed.add(name)
            is_read = name in self._oom_kills and name not in self._unsized
            if is_read and not _oom_kills(namespace) <= self._oom_kills[name]:
                self._needs_read.add(name)  # an OOM kill counts only in a window that holds it
        return changed

    async def _pass(self, only: Collection[str] | None, *, refresh: bool) -> None:
        state = self._state
        await wait_until(lambda: state.fresh)
        started, writes = time.monotonic(), self._writes
        await state.cluster_cache.read_config_maps(self._client, only)
        snapshot, policies = state.cluster_cache.snapshot(), state.policies()
        seen, workloads, warning = set(), 0, None
        results = self._sizer.size(
            snapshot,
            lambda each: policies.effective(each).settings,
            refresh=refresh,
            only=only,
            callback_for=state.forecasts.collector_factory(policies.automation_of),
            cached_only=only is not None and not refresh,
        )
        async with aclosing(results):
            async for sized in results:
                seen.add(sized.namespace.name)
                workloads, warning = workloads + len(sized.rows), sized.warning or warning
                self._note_source(sized, refresh)
                if self._claim_for_pass(sized.namespace.name, started):
                    self._remember(sized, policies)
                    state.forecasts.update(sized)
                    await self._publish(sized, policies, snapshot)
                    state.newly_sized.add(sized.namespace.name)
        present = {each.name for each in snapshot.namespaces}
        known = {*state.published.namespaces(), *self._hashes, *self._unwritten}
        for name in (known if only is None else {*only}) - seen:
            if name in present:
                self._needs_read.add(name)
            elif self._claim_for_pass(name, started):
                await self._forget(name, policies, snapshot)
        if refresh:  # only a pass that reads the source is slow enough to be overtaken
            self._pass_began = {name: at for name, at in self._pass_began.items() if at > started}
        if warning:
            log("store-unwritable", warning, "warning", duty="sizing")
        if warning or (refresh and only is None):
            state.metrics.writable.set(not warning)
        seconds, ok = time.monotonic() - started, self._report_status()
        state.metrics.record_run("sizing" if only is None else "resizing", ok=ok, seconds=seconds)
        fields: dict[str, int] = {"full": only is None, "refresh": refresh, "namespaces": len(seen)}
        fields |= {"workloads": workloads, "writes": self._writes - writes}
        log("sized", f"sized {workloads} workloads", "info", **fields, seconds=round(seconds, 3))

    def _claim_for_pass(self, name: str, started: float) -> bool:
        """Claims a namespace for a pass, or requeues it if a later pass has already sized it."""
        if self._pass_began.get(name, 0) > started:
            self._requeued.add(name)
            return False
        self._pass_began[name] = started
        return True

    async def _forget(self, name: str, policies: Policies, snapshot: Snapshot) -> None:
        for each in self._hashes, self._oom_kills, self._requests, self._read_until, self._unsized:
            each.pop(name, None)
        self._at_risk.pop(name, None)
        empty = SizedNamespace(Namespace(name, ()), {}, Span(0, 0), "prometheus")
        self._state.forecasts.update(empty)
        await self._publish(empty, policies, snapshot)

    def _note_source(self, sized: SizedNamespace, refreshed: bool) -> None:
        name = sized.namespace.name
        if sized.problem:
            self._unsized[name] = sized.problem
            self._read_until.setdefault(name, sized.window.end)
            return
        self._read_until[name] = sized.window.end
        if refreshed or name not in self._requests:  # the cache does not show that the source works
            self._unsized.pop(name, None)

    def _remember(self, sized: SizedNamespace, policies: Policies) -> None:
        name, inputs = sized.namespace.name, _inputs_hash(sized.namespace, policies)
        if sized.problem and self._hashes.get(name, inputs) != inputs:
            self._requeued.add(name)  # the read failed, so size this change from the cache
        self._hashes[name] = inputs
        self._oom_kills[name] = _oom_kills(sized.namespace, before=sized.window.end)
        if sized.problem:
            return
        self._has_history |= bool(sized.rows)
        rows = [row for rows in sized.rows.values() for row in rows if row.role != "init"]
        self._requests[name] = [
            sum((getattr(row, figure).requests[each] or 0) * (row.replicas or 0) for row in rows)
            for each, figure in _FIGURES
        ]
        self._at_risk[name] = at_risk(
            sized.rows.get(each.key, ())
            for each in sized.namespace.workloads
            if not self._is_automated(each, policies)
        )

    def _is_automated(self, workload: Workload, policies: Policies) -> bool:
        if not policies.automation_of(workload):
            return False
        known = self._state.published.get(workload.namespace, recommendation_name(workload.key))
        return left_to_automation(read_status(known.automation) if known else None)

    async def _publish(self, sized: SizedNamespace, policies: Policies, snapshot: Snapshot) -> None:
        state, name = self._state, sized.namespace.name
        stale = sized.window.end - self._read_until.get(name, 0) > STALE_AFTER
        try:
            async with self._publish_lock:
                await asyncio.sleep(0)  # otherwise a pass from the cache could not be cancelled
                await wait_until(lambda: state.fresh)
                known = state.published.within(name)
                await publish(
                    self._publisher, sized, policies, known, complete=snapshot.complete, stale=stale
                )
        except Exception as error:  # noqa: BLE001 (one odd namespace must not end the pass)
            lasted = time.monotonic() - self._failing_since.setdefault(name, time.monotonic())
            if isinstance(error, HttpError) and error.status == 409 and lasted < _CONFLICT_SECONDS:
                self._requeued.add(name)
            else:
                self._unwritten[name] = (
                    str(error) if isinstance(error, SourceError) else describe_error(error)
                )
        else:
            self._failing_since.pop(name, None)
            self._unwritten.pop(name, None)

    def _count_write(self, verb: str) -> None:
        self._writes += 1
        self._state.metrics.writes.labels(verb).inc()

    def _report_status(self) -> bool:
        """Updates the metrics and the condition Sizing, and returns whether all is sized."""
        state, metrics = self._state, self._state.metrics
        state.history_loaded |= self._has_history or not self._unsized
        metrics.unsized.set(len(self._unsized))
        for resource in RESOURCES:
            metrics.requests[resource].replace(
                {
                    (name, figure): total
                    for name, totals in self._requests.items()
                    for (each, figure), total in zip(_FIGURES, totals, strict=True)
                    if each == resource
                }
            )
        named = listed(self._at_risk[name] for name in sorted(self._at_risk))
        metrics.at_risk.replace(dict.fromkeys(named, 1))
        metrics.unlisted.set(sum(map(len, self._at_risk.values())) - len(named))
        status = ReportedStatus("Sized", "Every namespace is sized.")
        for reason, problems in (("NotWritten", self._unwritten), ("NoHistory", self._unsized)):
            if problems:
                names = sorted(problems)
                status = ReportedStatus(reason, f"{some_of(names)}: {problems[names[0]]}")
        all_sized, refusal = status.reason == "Sized", self._sizer.refusal
        metrics.refused.set(bool(refusal))
        if refusal and status.reason != "NotWritten":
            status = ReportedStatus("StoreRefused", refusal)
        if status.reason != "Sized" and status != state.statuses.get("Sizing"):
            log("unsized", status.message, "warning", duty="sizing", reason=status.reason)
        state.statuses["Sizing"] = status
        return all_sized


def _oom_kills(namespace: Namespace, before: float = math.inf) -> set[_OomKill]:
    """Returns a namespace's OOM kills, one per container and size, as repeats change nothing."""
    ooms = ((w.key, oom) for w in namespace.workloads for pod in w.pods for oom in pod.oom_kills)
    return {(key, oom.container, recorded_size(oom)) for key, oom in ooms if oom.time < before}


def _inputs_hash(namespace: Namespace, policies: Policies) -> int:
    """Hashes the templates, policies and bounds whose change calls for sizing again at once."""
    workloads = namespace.workloads
    parts = [
        (w.key, w.uid, w.spec, w.annotations, w.target, w.autoscalers, r._replace(settings=None))
        for w, r in zip(workloads, map(policies.effective, workloads), strict=True)
    ]
    bounds = namespace.limit_ranges, [quota.hard for quota in namespace.quotas]
    return hash(msgspec.json.encode((parts, bounds))) if parts else _NO_WORKLOADS
