"""Reading from the API server: typed objects and paged lists, with retries."""

import asyncio
import builtins
import random
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import msgspec
from multidict import CIMultiDict

from trimtab.base.errors import SourceError
from trimtab.cluster.client.exec_plugin import ExecPlugin
from trimtab.cluster.client.failures import one_line
from trimtab.cluster.client.fence import Fence
from trimtab.cluster.client.http import HttpError, Server, Tls, Unreachable, read_body
from trimtab.cluster.client.kubeconfig import Access
from trimtab.cluster.client.waiting import announce_wait

PAGE_SIZE = 500
BACKOFF_SECONDS = (0.25, 0.5, 1, 2)
_MAX_WAIT_SECONDS = 30
_MAX_REPLY_BYTES = 512 * 2**20  # aggregated APIs may ignore the page size
_PASSING_STATUSES = {429, 500, 502, 503, 504}

T = TypeVar("T")


class _ListMeta(msgspec.Struct):
    next: str | None = msgspec.field(default=None, name="continue")


class _Page(msgspec.Struct, Generic[T]):
    items: list[T] | None
    metadata: _ListMeta | None = None


class _Status(msgspec.Struct):
    metadata: _ListMeta


class _ListExpired(SourceError):
    pass


class Client(Server):
    def __init__(self, access: Access, fence: Fence | None = None) -> None:
        """With a `fence`, no write is sent once that has ended."""
        super().__init__(
            access.server,
            tls=access.tls,
            headers=CIMultiDict(access.impersonation),
            authorize=access.authorizer,
            proxy=access.proxy,
        )
        self.access, self.fence = access, fence
        self._has_answered = False

    async def get(self, path: str, type: type[T], params: Sequence[tuple[str, str]] = ()) -> T:
        return await self._read(path, params, type)

    async def list(
        self, path: str, item: type[T], *, label_selector: str = "", field_selector: str = ""
    ) -> builtins.list[T]:
        selectors = {"label_selector": label_selector, "field_selector": field_selector}

        async def whole() -> builtins.list[T]:
            return [each async for page in self.pages(path, item, **selectors) for each in page]

        try:
            return await whole()
        except _ListExpired:
            return await whole()

    async def pages(
        self, path: str, item: type[T], *, label_selector: str = "", field_selector: str = ""
    ) -> AsyncIterator[builtins.list[T]]:
        """Gives each object that exists throughout the listing exactly once.

        If the list's snapshot expires midway, the remaining keys come from a newer one.
        """
        page_type: Any = _Page[item]  # type: ignore[valid-type]
        query = {"labelSelector": label_selector, "fieldSelector": field_selector}
        query["limit"] = str(PAGE_SIZE)
        tokens: set[str] = set()
        just_resumed = False
        while True:
            try:
                page = await self._read(path, [(k, v) for k, v in query.items() if v], page_type)
            except HttpError as error:
                if error.status != 410 or not tokens:
                    raise
                token = None if just_resumed else _resume_token(error)
                if not token:
                    raise _ListExpired(f"the list of {path} expired midway; try again") from None
                just_resumed = True
            else:
                yield page.items or []
                token = page.metadata and page.metadata.next
                if not token:
                    return
                if token in tokens:
                    raise SourceError(f"{path} gave the same page twice; check any proxy or cache")
                tokens.add(token)
                just_resumed = False
            query["continue"] = token

    async def _read(self, path: str, params: Sequence[tuple[str, str]], type: type[T]) -> T:
        body = await self._read_patiently(path, params)
        try:
            return msgspec.json.decode(body, type=type)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise SourceError(
                f"the reply from {self.url}{path} is not the expected JSON "
                f"({one_line(str(error))}); check that this is a Kubernetes API server"
            ) from None

    async def _read_patiently(self, path: str, params: Sequence[tuple[str, str]]) -> bytes:
        for attempt, backoff in enumerate(BACKOFF_SECONDS):
            wait = backoff * random.uniform(1, 1.5)
            try:
                return await self._read_once(path, params)
            except HttpError as error:
                self._has_answered = True
                if error.status not in _PASSING_STATUSES:
                    raise
                wait = max(wait, min(error.retry_after or 0, _MAX_WAIT_SECONDS))
                announce_wait(wait, error, "the API server")
            except Unreachable as error:
                never_there = error.connecting and not self._has_answered
                if error.lasting or never_there or (error.timed_out and attempt > 0):
                    raise
            await asyncio.sleep(wait)
        return await self._read_once(path, params)

    async def _read_once(self, path: str, params: Sequence[tuple[str, str]]) -> bytes:
        encoding = "gzip" if self.access.compression else "identity"
        headers = {"Accept": "application/json", "Accept-Encoding": encoding}
        async with self.request("GET", path, params=params, headers=headers) as response:
            self._has_answered = True
            return await read_body(response, _MAX_REPLY_BYTES)

    def _current_tls(self) -> Tls:
        plugin = self.access.authorizer
        if isinstance(plugin, ExecPlugin) and plugin.certificate:
            return replace(self._tls, cert_data=plugin.certificate, key_data=None, key_file=None)
        return self._tls


def _resume_token(expired: HttpError) -> str | None:
    try:
        return msgspec.json.decode(expired.body, type=_Status).metadata.next
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
