"""The duty that sizes: everything each interval, and a namespace soon after it changes."""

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
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.guard.publishing import Publisher
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.workloads import Owner
from trimtab.operator.controllers import rest, until
from trimtab.operator.logic.statuses import Standing
from trimtab.operator.logs import log
from trimtab.operator.policies import Policies
from trimtab.operator.sizing.publish import publish
from trimtab.operator.sizing.sizer import SizedNamespace, problem_of
from trimtab.operator.sizing.stored import STALE_AFTER
from trimtab.operator.state import EVERYWHERE, State
from trimtab.sizing.memory import recorded_size

_FIRST_RETRY_SECONDS = 2.0
_CONFLICT_SECONDS = 15  # briefer ones are routine: automation writes too, and the watch lags
_EMPTY = 0  # the shape of a namespace without workloads
_FIGURES = [(resource, figure) for resource in RESOURCES for figure in ("current", "recommended")]

_Killed = tuple[Owner, str, float]  # a workload's container, and its memory


async def size(state: State) -> None:
    try:
        async with state.client() as client:
            await _Sizing(state, client).run()
    finally:
        state.history_loaded = False
        state.outlooks.clear()
        state.standings.pop("Sizing", None)


class _Sizing:
    def __init__(self, state: State, client: Client) -> None:
        self._state, self._sizer = state, state.configuration.sizer()
        self._publisher = Publisher(client, self._count)
        self._inbox = state.inbox("sizing")
        self._writes = 0
        self._has_history = False
        self._turn = asyncio.Lock()  # to publish
        # By namespace:
        self._as_of: dict[str, float] = {}  # when the latest pass that sized it began
        self._shapes: dict[str, int] = {}  # as it was when last sized
        self._kills: dict[str, set[_Killed]] = {}  # likewise
        self._requests: dict[str, list[float]] = {}  # in the order of _FIGURES
        self._read_until: dict[str, int] = {}  # or when reading first failed
        self._unsized: dict[str, str] = {}
        self._unwritten: dict[str, str] = {}
        self._failing_since: dict[str, float] = {}  # to be written
        self._again: set[str] = set()  # to be sized, changed or not
        self._unread: set[str] = set()  # changed, and stored Profiles won't do

    async def run(self) -> None:
        await self._pass(None, refresh=False)  # what is stored is ready soonest
        await together(self._read_source(), self._follow_changes())

    async def _read_source(self) -> None:
        interval = self._state.configuration.options.interval / SECOND
        due, retry_at, patience, rested_at = 0.0, 0.0, _FIRST_RETRY_SECONDS, 0.0
        while True:
            now, owed = time.monotonic(), self._unsized.keys() | self._unwritten.keys()
            if now >= due:
                self._unread = set()
                await self._pass(None, refresh=True)
                due, retry_at = now + interval, time.monotonic() + patience
            elif owed and now >= retry_at:
                await self._pass(owed, refresh=True)
                patience = min(2 * patience, interval)
                retry_at = time.monotonic() + patience
            elif self._unread and now >= rested_at:
                unread, self._unread = self._unread, set()
                await self._pass(unread, refresh=True)
                # A busy namespace that needs raw samples would keep the source busy too.
                rested_at = now + 4 * (time.monotonic() - now)
            if not owed:
                patience = _FIRST_RETRY_SECONDS
            await asyncio.sleep(1)

    async def _follow_changes(self) -> None:
        """From stored Profiles alone, so that no slow read holds it up."""
        while True:
            spent = time.thread_time()
            if changed := self._changed():
                await self._pass(changed, refresh=False)
            await rest(spent)

    def _changed(self) -> set[str]:
        """Pods come and go, and replicas are scaled, without changing any advice at once."""
        state, touched = self._state, self._inbox.take()
        if EVERYWHERE in touched:
            touched = touched - {EVERYWHERE} | self._shapes.keys()
        policies, again, self._again = state.policies(), self._again, set()
        changed = again | state.deletions.take()
        for name in touched:
            namespace = state.mirror.namespace(name)
            if _shape(namespace, policies) != self._shapes.get(name, _EMPTY):
                changed.add(name)
            is_read = name in self._kills and name not in self._unsized
            if is_read and not _kills(namespace) <= self._kills[name]:
                self._unread.add(name)  # a kill counts only in a window that holds it
        return changed

    async def _pass(self, only: Collection[str] | None, *, refresh: bool) -> None:
        state = self._state
        await until(lambda: state.fresh)
        started, writes = time.monotonic(), self._writes
        snapshot, policies = state.mirror.snapshot(), state.policies()
        seen, workloads, warning = set(), 0, None
        results = self._sizer.size(
            snapshot,
            lambda each: policies.ruling(each).settings,
            refresh=refresh,
            only=only,
            witness_for=state.outlooks.witnesses(policies.terms),
            stored_only=only is not None and not refresh,
        )
        async with aclosing(results):
            async for sized in results:
                seen.add(sized.namespace.name)
                workloads, warning = workloads + len(sized.rows), sized.warning or warning
                self._note_source(sized, refresh)
                if self._is_latest(sized.namespace.name, started):
                    self._remember(sized, policies)
                    state.outlooks.take(sized)
                    await self._publish(sized, policies, snapshot)
                    state.resized.add(sized.namespace.name)
        present = {each.name for each in snapshot.namespaces}
        known = {*state.published.namespaces(), *self._shapes, *self._unwritten}
        for name in (known if only is None else {*only}) - seen:
            if name in present:
                self._unread.add(name)
            elif self._is_latest(name, started):
                await self._forget(name, policies, snapshot)
        if refresh:  # only such a pass is slow enough to be overtaken
            self._as_of = {name: at for name, at in self._as_of.items() if at > started}
        if warning:
            log("store-unwritable", warning, "warning", duty="sizing")
        if warning or (refresh and only is None):
            state.metrics.writable.set(not warning)
        seconds, ok = time.monotonic() - started, self._tell()
        state.metrics.ran("sizing" if only is None else "resizing", ok=ok, seconds=seconds)
        facts: dict[str, int] = {"full": only is None, "refresh": refresh, "namespaces": len(seen)}
        facts |= {"workloads": workloads, "writes": self._writes - writes}
        log("sized", f"sized {workloads} workloads", "info", **facts, seconds=round(seconds, 3))

    def _is_latest(self, name: str, started: float) -> bool:
        """A slow pass must not undo one that saw a later template or policy."""
        if self._as_of.get(name, 0) > started:
            self._again.add(name)
            return False
        self._as_of[name] = started
        return True

    async def _forget(self, name: str, policies: Policies, snapshot: Snapshot) -> None:
        for each in (self._shapes, self._kills, self._requests, self._read_until, self._unsized):
            each.pop(name, None)
        empty = SizedNamespace(Namespace(name, ()), {}, Span(0, 0), "prometheus")
        self._state.outlooks.take(empty)
        await self._publish(empty, policies, snapshot)

    def _note_source(self, sized: SizedNamespace, refreshed: bool) -> None:
        name = sized.namespace.name
        if sized.problem:
            self._unsized[name] = sized.problem
            self._read_until.setdefault(name, sized.window.end)
            return
        self._read_until[name] = sized.window.end
        if refreshed or name not in self._requests:  # stored Profiles say nothing of the source
            self._unsized.pop(name, None)

    def _remember(self, sized: SizedNamespace, policies: Policies) -> None:
        name, shape = sized.namespace.name, _shape(sized.namespace, policies)
        if sized.problem and self._shapes.get(name, shape) != shape:
            self._again.add(name)  # the read that saw this change failed, but stored history serves
        self._shapes[name] = shape
        self._kills[name] = _kills(sized.namespace, before=sized.window.end)
        if sized.problem:
            return
        self._has_history |= bool(sized.rows)
        rows = [row for rows in sized.rows.values() for row in rows if row.role != "init"]
        self._requests[name] = [
            sum((getattr(row, figure).requests[each] or 0) * (row.replicas or 0) for row in rows)
            for each, figure in _FIGURES
        ]

    async def _publish(self, sized: SizedNamespace, policies: Policies, snapshot: Snapshot) -> None:
        state, name = self._state, sized.namespace.name
        stale = sized.window.end - self._read_until.get(name, 0) > STALE_AFTER
        try:
            async with self._turn:
                await asyncio.sleep(0)  # or a stored pass could not be cancelled
                await until(lambda: state.fresh)
                known = state.published.within(name)
                await publish(
                    self._publisher, sized, policies, known, complete=snapshot.complete, stale=stale
                )
        except Exception as error:  # noqa: BLE001 (one odd namespace must not end the pass)
            lasted = time.monotonic() - self._failing_since.setdefault(name, time.monotonic())
            if isinstance(error, HttpError) and error.status == 409 and lasted < _CONFLICT_SECONDS:
                self._again.add(name)
            else:
                self._unwritten[name] = (
                    str(error) if isinstance(error, SourceError) else problem_of(error)
                )
        else:
            self._failing_since.pop(name, None)
            self._unwritten.pop(name, None)

    def _count(self, verb: str) -> None:
        self._writes += 1
        self._state.metrics.writes.labels(verb).inc()

    def _tell(self) -> bool:
        """Whether all is well."""
        state, metrics = self._state, self._state.metrics
        state.history_loaded |= self._has_history or not self._unsized
        metrics.unsized.set(len(self._unsized))
        for at, (resource, figure) in enumerate(_FIGURES):
            total = sum(each[at] for each in self._requests.values())
            metrics.requests[resource].labels(figure).set(total)
        standing = Standing("Sized", "Every namespace is sized.")
        for reason, troubles in (("NotWritten", self._unwritten), ("NoHistory", self._unsized)):
            if troubles:
                names = sorted(troubles)
                standing = Standing(reason, f"{some_of(names)}: {troubles[names[0]]}")
        if standing.reason != "Sized" and standing != state.standings.get("Sizing"):
            log("unsized", standing.message, "warning", duty="sizing", reason=standing.reason)
        state.standings["Sizing"] = standing
        return standing.reason == "Sized"


def _kills(namespace: Namespace, before: float = math.inf) -> set[_Killed]:
    """One more at the same size would change no figure."""
    kills = ((w.key, kill) for w in namespace.workloads for pod in w.pods for kill in pod.oom_kills)
    return {(key, kill.container, recorded_size(kill)) for key, kill in kills if kill.time < before}


def _shape(namespace: Namespace, policies: Policies) -> int:
    """A hash of what calls for new advice at once."""
    workloads = namespace.workloads
    parts = [
        (w.key, w.uid, w.spec, w.annotations, w.target, w.autoscalers, r._replace(settings=None))
        for w, r in zip(workloads, map(policies.ruling, workloads), strict=True)
    ]
    bounds = namespace.limit_ranges, [quota.hard for quota in namespace.quotas]
    return hash(msgspec.json.encode((parts, bounds))) if parts else _EMPTY
