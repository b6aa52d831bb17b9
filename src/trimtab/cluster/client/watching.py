"""Lists and watches one collection for ever, and lists it again when the watch expires.

The server remembers changes for little more than a minute, and a large list can take longer. So the
watch opens after the first page, and its events are read between the pages.
"""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from enum import Enum, auto
from typing import NamedTuple, TypeVar

import msgspec

from trimtab.base.errors import SourceError, TrimtabError
from trimtab.cluster.client.api import PAGE_SIZE, Client
from trimtab.cluster.client.failures import HttpError, TooLarge, one_line

# A quiet collection may get no bookmarks. So the server is asked to end each watch within this
# time, and a stream that is silent for longer is dead.
WATCH_SECONDS = 60
SILENCE_FACTOR = 1.25
_LONGEST_BACKOFF_SECONDS = 10
_LONGEST_EVENT_BYTES = 32 * 2**20
_EVENTS_PER_BATCH = 100  # before other tasks get to run

T = TypeVar("T")


class WatchEvent(NamedTuple):
    """Reports an object that was listed, added, modified or deleted."""

    namespace: str
    name: str
    json: msgspec.Raw | None  # None if it was deleted. It pins its whole page, so do not keep it.


class WatchPhase(Enum):
    """Tells the informer how far the list and the watch have come."""

    LISTING = auto()  # every object follows
    LISTED = auto()  # objects not reported since LISTING have been deleted
    ALIVE = auto()  # the list is whole, a watch is open, and the server has just been heard


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next: str | None = msgspec.field(default=None, name="continue")


class _Object(msgspec.Struct, gc=False):
    metadata: _Metadata


class _Page(_Object):
    items: list[msgspec.Raw] | None


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 500
    message: str = ""


def list_and_watch(
    client: Client, path: str, watch_seconds: int = WATCH_SECONDS, named: str = ""
) -> AsyncGenerator[WatchEvent | WatchPhase | TrimtabError]:
    """Lists and watches a path for ever. A failure is yielded, and retried after a backoff."""
    return _ListWatcher(client, path, watch_seconds, named).events()


class _ListWatcher:
    def __init__(self, client: Client, path: str, watch_seconds: int, named: str) -> None:
        self._selector = {"fieldSelector": f"metadata.name={named}"} if named else {}
        self._client, self._path, self._seconds = client, path, watch_seconds
        self._version = ""  # the resourceVersion to watch from; empty if a list is needed
        self._next_page = ""  # the token for the rest of the list under way
        self._changed: set[tuple[str, str]] = set()  # the objects changed since that list began
        self._failures = 0  # attempts in a row that made no progress

    async def events(self) -> AsyncGenerator[WatchEvent | WatchPhase | TrimtabError]:
        yielded = 0
        while True:
            self._failures += 1
            try:
                async with aclosing(self._attempt()) as attempt:
                    async for each in attempt:
                        yield each
                        if not (yielded := (yielded + 1) % _EVENTS_PER_BATCH):
                            await asyncio.sleep(0)
            except TrimtabError as error:
                if isinstance(error, HttpError) and error.status in (404, 410):
                    self._version = ""
                yield error.with_traceback(None)
            if self._failures:
                wait = min(0.1 * 2 ** min(self._failures, 10), _LONGEST_BACKOFF_SECONDS)
                await asyncio.sleep(wait * random.uniform(0.5, 1))

    async def _attempt(self) -> AsyncGenerator[WatchEvent | WatchPhase]:
        if not self._version:
            yield WatchPhase.LISTING
            self._next_page = ""
            async for each in self._page():
                yield each
        seconds = random.randint(-(-self._seconds * 3 // 4), self._seconds)
        params = {"watch": "true", "allowWatchBookmarks": "true", **self._selector}
        params |= {"resourceVersion": self._version, "timeoutSeconds": str(seconds)}
        async with self._client.request(
            "GET",
            self._path,
            params=list(params.items()),
            headers={"Accept": "application/json"},
            timeout=self._seconds * SILENCE_FACTOR,
        ) as response:
            opened, rest = time.monotonic(), b""
            if not self._next_page:
                yield WatchPhase.ALIVE
            while not response.content.at_eof():
                if self._next_page:
                    async for each in self._page():
                        yield each
                    if not self._next_page:
                        yield WatchPhase.ALIVE
                    chunk = response.content.read_nowait()
                else:
                    chunk = await response.content.readany()
                *lines, rest = (rest + chunk).split(b"\n")
                if len(rest) > _LONGEST_EVENT_BYTES:
                    self._version = ""
                    raise TooLarge(f"an event of {self._path} has no end; check any proxy")
                for line in filter(None, lines):
                    if event := self._handle_event(line):
                        yield event
        if time.monotonic() - opened > seconds / 2:
            self._failures = 0

    async def _page(self) -> AsyncIterator[WatchEvent | WatchPhase]:
        token, version = self._next_page, self._version
        self._version = ""  # if this fails, the list starts again
        if not token:
            self._changed.clear()
        params = {
            "limit": str(PAGE_SIZE),
            **self._selector,
            **({"continue": token} if token else {}),
        }
        page = await self._client.get(self._path, _Page, list(params.items()))
        if token and page.metadata.next == token:
            raise SourceError(f"{self._path} gave the same page twice; check any proxy")
        for raw in page.items or ():
            metadata = self._decode(raw, _Object).metadata
            if (metadata.namespace, metadata.name) not in self._changed:
                yield WatchEvent(metadata.namespace, metadata.name, raw)
        self._version = version or page.metadata.resource_version
        self._next_page = page.metadata.next or ""
        if not self._next_page:
            self._changed.clear()
            yield WatchPhase.LISTED

    def _handle_event(self, line: bytes) -> WatchEvent | WatchPhase | None:
        """Parses a watch event and saves its resourceVersion. A bookmark mid-list returns None."""
        event = self._decode(line, _Event)
        if event.type == "ERROR":
            status = self._decode(event.object, _Status)
            if status.code != 429:  # the same watch would meet the same error
                self._version = ""
            raise HttpError(status.code, one_line(status.message), where=f"the watch {self._path}")
        metadata = self._decode(event.object, _Object).metadata
        self._version = metadata.resource_version
        if self._next_page:
            self._changed.add((metadata.namespace, metadata.name))
        else:
            self._failures = 0
        if event.type == "BOOKMARK":
            return None if self._next_page else WatchPhase.ALIVE
        deleted = event.type == "DELETED"
        return WatchEvent(metadata.namespace, metadata.name, None if deleted else event.object)

    def _decode(self, json: bytes | msgspec.Raw, type: type[T]) -> T:
        try:
            return msgspec.json.decode(json, type=type)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            self._version = ""
            raise SourceError(
                f"{self._path} sent what is not an API object ({one_line(str(error))}); "
                "check any proxy"
            ) from None
