"""Keeps the ledger, which counts steps for the caps, and the undo records in ConfigMaps."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.times import parse_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import server_time
from trimtab.cluster.guard import location
from trimtab.cluster.guard.logic import ledger
from trimtab.cluster.guard.logic.ledger import EMPTY, Ledger, Reservation, StepCost
from trimtab.cluster.guard.logic.runs import Page, expired, may_hold
from trimtab.cluster.guard.model import (
    Json,
    Outcome,
    Purpose,
    Record,
    Refusal,
    Rules,
    Run,
    Step,
)
from trimtab.cluster.guard.state import LABEL, VERSION, StateConfigMap, config_maps, decode
from trimtab.cluster.guard.writes import as_refusal
from trimtab.cluster.lookups import tolerating
from trimtab.cluster.permissions import user_name
from trimtab.cluster.scope import context_namespace

PAGE_BYTES = 100_000  # every batch rewrites its page
_PREFIX = "trimtab-run-"


class _LedgerPlace(NamedTuple):
    now: int  # by the API server's clock
    namespace: str  # of the ledger's ConfigMap
    elsewhere: list[ledger.Entry]  # the steps that other state namespaces have counted


class SharedLedger:
    """Counts steps in the ledger's ConfigMap, which every running copy of trimtab shares."""

    def __init__(self, client: Client, rules: Rules) -> None:
        self._client, self._rules = client, rules
        self._location = location.StateLocation(client)
        self._kept_in: dict[str, str] = {}  # by the namespace of the last steps reserved
        self._in_memory: dict[str, Ledger] | None = None
        self._read: dict[str, _LedgerPlace] = {}  # in a preview, by the steps' namespace

    def for_preview(self) -> "SharedLedger":
        """Returns a ledger for a preview, which counts in memory and never writes."""
        preview = SharedLedger(self._client, self._rules)
        preview._location, preview._in_memory = self._location, {}
        return preview

    async def namespace_for(self, namespace: str) -> str:
        """Returns where steps in `namespace` are counted, which is where their records go too."""
        return self._kept_in.get(namespace) or await self._choose_namespace(namespace)

    async def _choose_namespace(self, namespace: str) -> str:
        """Returns the ledger's namespace: a state namespace if writable, or else `namespace`."""
        own = _ledger_in(self._client, namespace)
        try:
            return await self._location.writable(own, create=self._in_memory is None)
        except SourceError as error:
            if not location.is_denial(error):
                raise
        await self._location.check_writable(own)
        return namespace

    async def reserve(
        self, run: str, purpose: Purpose, costs: Sequence[StepCost]
    ) -> tuple[Reservation | None, list[Refusal | None]]:
        """Counts the steps that the rules allow. Returns, for each step, its refusal or None."""
        refusals: list[Refusal | None] = []

        def edit(before: Ledger | None) -> Ledger | None:
            # Steps that are counted in another state namespace count here too, but stay there.
            entries = sorted((*elsewhere, *(before or EMPTY).entries), key=lambda each: each.time)
            counted = replace(EMPTY, entries=tuple(entries))
            after, refusals[:] = ledger.reserve(counted, reservation, costs, self._rules)
            foreign = {each.id for each in elsewhere}
            after = replace(after, entries=tuple(e for e in after.entries if e.id not in foreign))
            return after if before or after.entries else None

        try:
            with as_refusal():
                now, kept_in, elsewhere = await self._place(costs[0].step.target.namespace)
                reservation = Reservation(secrets.token_hex(6), now, run, purpose)
                config_map = _ledger_in(self._client, kept_in)
                if self._in_memory is None:
                    await config_map.change(edit)
                else:
                    before = self._in_memory.get(kept_in) or await config_map.read()
                    self._in_memory[kept_in] = _without_pdbs(edit(before) or EMPTY, reservation)
        except Refusal as refusal:
            return None, [refusal] * len(costs)
        return reservation, refusals

    async def _place(self, namespace: str) -> _LedgerPlace:
        """Finds where and when a namespace's steps are counted. A preview does so only once."""
        if place := self._read.get(namespace):
            return place
        now = await server_time(self._client)
        kept_in = self._kept_in[namespace] = await self._choose_namespace(namespace)
        copies = await location.read_elsewhere(self._client, _ledger_in(self._client, kept_in))
        place = _LedgerPlace(now, kept_in, [entry for copy in copies for entry in copy.entries])
        if self._in_memory is not None:
            self._read[namespace] = place
        return place

    async def release(
        self, namespace: str, reservation: Reservation, kept: Sequence[StepCost]
    ) -> None:
        config_map = _ledger_in(self._client, self._kept_in[namespace])
        await config_map.change(lambda before: before and ledger.release(before, reservation, kept))


def _ledger_in(client: Client, namespace: str) -> StateConfigMap[Ledger]:
    return StateConfigMap(client, namespace, "trimtab-ledger", "ledger", Ledger)


def _without_pdbs(state: Ledger, reservation: Reservation) -> Ledger:
    """Drops a previewed entry's PDB counts, since real restarts can use a PDB one after another."""
    entries = (replace(e, pdbs={}) if e.id == reservation.id else e for e in state.entries)
    return replace(state, entries=tuple(entries))


@dataclass
class _Tail:
    """Tracks the ConfigMap to which a run appends undo records in one namespace, and its size."""

    started: int
    user: str
    number: int = 0
    size: int = 0


class UndoRecords:
    """Saves and reads undo records. A run is a series of ConfigMaps, each holding one Page."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._tails: dict[tuple[str, str], _Tail] = {}  # by run and namespace
        self._pages: dict[str, StateConfigMap[Page]] = {}  # by record
        self._written: dict[str, dict[str, Record]] = defaultdict(dict)  # by run, then id
        self._closed: set[str] = set()  # dropped or undone

    def current(self, run: Run) -> Run:
        """Returns `run` with its open records from memory, so that a rollback needs no API read."""
        records = {each.id: each for each in run.records} | self._written[run.name]
        return replace(run, records=tuple(r for r in records.values() if r.id not in self._closed))

    async def add(self, run: Run, kept_in: str, steps: Sequence[Step]) -> list[Record]:
        if (run.name, kept_in) not in self._tails:
            user = await user_name(self._client) or ""
            self._tails[run.name, kept_in] = _Tail(await self._prune(run, kept_in), user)
            revertible = any(step.changes for step in steps)
            if revertible and kept_in in await location.state_namespaces(self._client):
                await location.record_state_namespace(self._client, kept_in)
        tail = self._tails[run.name, kept_in]
        records = [Record(secrets.token_hex(6), step) for step in steps]
        size = len(msgspec.json.encode(records))
        if tail.size and tail.size + size > PAGE_BYTES:
            tail.number, tail.size = tail.number + 1, 0
        tail.size += size
        stored = self._page(kept_in, f"{_PREFIX}{run.name}.{tail.number:04}")

        def append(page: Page | None) -> Page:
            page = page or Page(VERSION, run.name, tail.started, (), tail.user)
            if any(each.id == records[0].id for each in page.records):
                return page
            return replace(page, records=(*page.records, *records))

        await stored.change(append)
        for record in records:
            self._pages[record.id], self._written[run.name][record.id] = stored, record
        return records

    async def drop(self, ids: Iterable[str]) -> None:
        await self._edit(set(ids), lambda record: [])

    async def mark_undone(self, ids: Iterable[str]) -> None:
        await self._edit(set(ids), lambda record: [replace(record, undone=True)])

    async def _edit(self, ids: set[str], edit: Callable[[Record], list[Record]]) -> None:
        def edited(page: Page | None) -> Page | None:
            parts = (edit(r) if r.id in ids else [r] for r in (page.records if page else ()))
            return page and replace(page, records=tuple(r for part in parts for r in part))

        self._closed |= ids
        for stored in {self._pages[each] for each in ids}:
            await stored.change(edited)

    async def read(self, namespaces: Sequence[str]) -> list[Run]:
        """Reads the recorded runs, oldest first. With `namespaces`, other steps are left out."""
        runs: dict[str, Run] = {}
        shared = await location.state_namespaces(self._client)
        items = await self._visible(namespaces, shared)
        for item in sorted(items, key=lambda each: str(each["metadata"]["name"])):
            part = self._part(item, item["metadata"]["namespace"] in shared)
            kept = (r for r in part.records if r.step.target.namespace in namespaces)
            records = tuple(kept) if namespaces else part.records
            if records or part.damage:
                run = runs.get(part.name, replace(part, records=()))
                if part.shared and not part.damage:  # a tenant's page cannot change whose run it is
                    run = replace(run, user=part.user, shared=True)
                damage = run.damage or part.damage
                runs[part.name] = replace(run, records=run.records + records, damage=damage)
        return sorted(runs.values(), key=lambda run: run.started)

    def _part(self, item: Json, shared: bool) -> Run:
        namespace, name = item["metadata"]["namespace"], item["metadata"]["name"]
        try:
            page = decode(item, Page)
            if not (shared or all(may_hold(namespace, each.step) for each in page.records)):
                message = f"trimtab did not write the ConfigMap {namespace}/{name}; delete it"
                raise Refusal(Outcome.BAD_STATE, message)
        except Refusal as refusal:
            created = parse_time(item["metadata"]["creationTimestamp"]) + 999  # last in its second
            run = name.removeprefix(_PREFIX).partition(".")[0]
            return Run(run, created, damage=refusal.message, shared=shared)
        self._pages |= dict.fromkeys((r.id for r in page.records), self._page(namespace, name))
        return Run(page.run, page.started, page.records, user=page.user, shared=shared)

    async def _visible(self, namespaces: Sequence[str], shared: Sequence[str]) -> list[Json]:
        everywhere = None if namespaces else await self._list_if_allowed(None)
        if everywhere is not None:
            return everywhere
        lists = [await self._list_if_allowed(name) for name in shared]
        read = self._list if all(each is None for each in lists) else self._list_if_allowed
        own = set(namespaces or [context_namespace(self._client)]) - set(shared)
        lists += [await read(name) for name in own]
        return [item for each in lists for item in each or ()]

    async def _list_if_allowed(self, namespace: str | None) -> list[Json] | None:
        with tolerating(403):
            return await self._list(namespace)
        return None

    async def _list(self, namespace: str | None) -> list[Json]:
        path = config_maps(namespace)
        return await self._client.list(path, Json, label_selector=f"{LABEL}=run")

    async def _prune(self, run: Run, kept_in: str) -> int:
        """Deletes old runs, and returns a start time for `run` that is after all the others."""
        pages = {}
        for item in await self._list(kept_in):
            with suppress(Refusal):  # never delete a ConfigMap that cannot be decoded
                pages[item["metadata"]["name"]] = decode(item, Page)
        old = expired(pages.values(), run.started)
        with suppress(SourceError):  # the next run tries again
            for name in sorted(name for name, page in pages.items() if page.run in old):
                await self._page(kept_in, name).delete()
        # The server's clock has only whole seconds, so two runs could seem to start together.
        return max([run.started, *(page.started + 1 for page in pages.values())])

    def _page(self, namespace: str, name: str) -> StateConfigMap[Page]:
        return StateConfigMap(self._client, namespace, name, "run", Page)
