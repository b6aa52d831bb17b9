"""Undo records in the cluster: a run is a series of ConfigMaps, each a Page."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.times import parse_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import has_status
from trimtab.cluster.guard.logic.runs import Page, expired, may_hold
from trimtab.cluster.guard.model import STATE_NAMESPACE, Json, Record, Refusal, Run
from trimtab.cluster.guard.plan import Outcome, Step
from trimtab.cluster.guard.state import LABEL, VERSION, Stored, config_maps, decode

PAGE_BYTES = 100_000  # every batch rewrites its page
_PREFIX = "trimtab-run-"


@dataclass
class _Tail:
    started: int
    number: int = 0
    size: int = 0


class Records:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._tails: dict[tuple[str, str], _Tail] = {}  # by run and namespace
        self._pages: dict[str, Stored[Page]] = {}  # by record
        self._written: dict[str, dict[str, Record]] = defaultdict(dict)  # by run, then id
        self._closed: set[str] = set()  # dropped or undone

    def current(self, run: Run) -> Run:
        """From memory, so that a rollback needs no record to be readable."""
        records = {each.id: each for each in run.records} | self._written[run.name]
        return replace(run, records=tuple(r for r in records.values() if r.id not in self._closed))

    async def add(self, run: Run, home: str, steps: Sequence[Step]) -> list[Record]:
        if (run.name, home) not in self._tails:
            self._tails[run.name, home] = _Tail(await self._make_room(run, home))
        tail = self._tails[run.name, home]
        records = [Record(secrets.token_hex(6), step) for step in steps]
        size = len(msgspec.json.encode(records))
        if tail.size and tail.size + size > PAGE_BYTES:
            tail.number, tail.size = tail.number + 1, 0
        tail.size += size
        stored = self._page(home, f"{_PREFIX}{run.name}.{tail.number:04}")

        def append(page: Page | None) -> Page:
            page = page or Page(VERSION, run.name, tail.started, ())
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
        """Oldest first. With `namespaces`, only what the runs did there."""
        runs: dict[str, Run] = {}
        items = await self._visible(namespaces)
        for item in sorted(items, key=lambda each: str(each["metadata"]["name"])):
            part = self._part(item)
            kept = (r for r in part.records if r.step.target.namespace in namespaces)
            records = tuple(kept) if namespaces else part.records
            if records or part.damage:
                run = runs.get(part.name, replace(part, records=()))
                damage = run.damage or part.damage
                runs[part.name] = replace(run, records=run.records + records, damage=damage)
        return sorted(runs.values(), key=lambda run: run.started)

    def _part(self, item: Json) -> Run:
        namespace, name = item["metadata"]["namespace"], item["metadata"]["name"]
        try:
            page = decode(item, Page)
            if not all(may_hold(namespace, each.step) for each in page.records):
                message = f"trimtab did not write the ConfigMap {namespace}/{name}; delete it"
                raise Refusal(Outcome.BAD_STATE, message)
        except Refusal as refusal:
            created = parse_time(item["metadata"]["creationTimestamp"]) + 999  # last in its second
            return Run(name.removeprefix(_PREFIX).partition(".")[0], created, (), refusal.message)
        self._pages |= dict.fromkeys((r.id for r in page.records), self._page(namespace, name))
        return Run(page.run, page.started, page.records)

    async def _visible(self, namespaces: Sequence[str]) -> list[Json]:
        everywhere = None if namespaces else await self._list_if_allowed(None)
        if everywhere is not None:
            return everywhere
        shared = await self._list_if_allowed(STATE_NAMESPACE)
        read = self._list if shared is None else self._list_if_allowed
        own = set(namespaces or [self._client.access.namespace or "default"]) - {STATE_NAMESPACE}
        return [*(shared or ()), *[item for name in own for item in await read(name) or ()]]

    async def _list_if_allowed(self, namespace: str | None) -> list[Json] | None:
        try:
            return await self._list(namespace)
        except SourceError as error:
            if has_status(error, 403):
                return None
            raise

    async def _list(self, namespace: str | None) -> list[Json]:
        path = config_maps(namespace)
        return await self._client.list(path, dict[str, Any], label_selector=f"{LABEL}=run")

    async def _make_room(self, run: Run, home: str) -> int:
        """Deletes old runs. Gives a start after all the others, as the clock has only seconds."""
        pages = {}
        for item in await self._list(home):
            with suppress(Refusal):  # what cannot be read is not ours to delete
                pages[item["metadata"]["name"]] = decode(item, Page)
        old = expired(pages.values(), run.started)
        with suppress(SourceError):  # the next run tries again
            for name in sorted(name for name, page in pages.items() if page.run in old):
                await self._page(home, name).delete()
        return max([run.started, *(page.started + 1 for page in pages.values())])

    def _page(self, namespace: str, name: str) -> Stored[Page]:
        return Stored(self._client, namespace, name, "run", Page)
