"""Reads typed objects and paged lists from the API server or a kubelet, and retries failures."""

import asyncio
import builtins
import copy
import random
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import msgspec
from multidict import CIMultiDict
from yarl import URL

from trimtab.base.errors import InputError, SourceError
from trimtab.cluster.client.credentials import ExecPlugin
from trimtab.cluster.client.failures import HttpError, Unreachable, announce_wait, one_line
from trimtab.cluster.client.fence import Fence
from trimtab.cluster.client.http import HttpClient, read_body
from trimtab.cluster.client.kubeconfig import Access
from trimtab.cluster.client.tls import Tls

PAGE_SIZE = 500
BACKOFF_SECONDS = (0.25, 0.5, 1, 2)
_MAX_RETRY_AFTER_SECONDS = 30
_MAX_REPLY_BYTES = 512 * 2**20  # aggregated APIs may ignore the page size
_TRANSIENT_STATUSES = {429, 500, 502, 503, 504}

T = TypeVar("T")


class _ListMeta(msgspec.Struct):
    next: str | None = msgspec.field(default=None, name="continue")


class _Page(msgspec.Struct, Generic[T]):
    items: list[T] | None
    metadata: _ListMeta | None = None


class _Status(msgspec.Struct):
    metadata: _ListMeta


class _ListExpired(SourceError):
    """A list's continue token expired, and the server offered no new one."""


def decode_reply(body: bytes | bytearray, type: type[T], url: str, advice: str = "") -> T:
    """Decodes a JSON reply, or raises a SourceError that names `url` and ends with `advice`."""
    try:
        return msgspec.json.decode(body, type=type)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise SourceError(
            f"the reply from {url} is not the expected JSON ({one_line(str(error))}){advice}"
        ) from None


class Client(HttpClient):
    """Reads from an API server. A `fence` stops writes through it once leadership is lost."""

    def __init__(self, access: Access, fence: Fence | None = None) -> None:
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
        body = await self._read_with_retries(path, params)
        advice = "; check that this is a Kubernetes API server"
        return decode_reply(body, type, f"{self.url}{path}", advice)

    async def list(
        self, path: str, item: type[T], *, label_selector: str = "", field_selector: str = ""
    ) -> builtins.list[T]:
        """Lists all objects at a path. If the continue token expires, it may restart once."""
        selectors = {"label_selector": label_selector, "field_selector": field_selector}

        async def read_all() -> builtins.list[T]:
            return [each async for page in self.pages(path, item, **selectors) for each in page]

        try:
            return await read_all()
        except _ListExpired:
            return await read_all()

    async def pages(
        self, path: str, item: type[T], *, label_selector: str = "", field_selector: str = ""
    ) -> AsyncIterator[builtins.list[T]]:
        """Yields a list page by page. Each object that exists throughout appears exactly once.

        If the list's snapshot expires midway, the remaining objects come from a newer one.
        """
        page_type: Any = _Page[item]  # type: ignore[valid-type]
        query = {"labelSelector": label_selector, "fieldSelector": field_selector}
        query["limit"] = str(PAGE_SIZE)
        tokens: set[str] = set()
        just_resumed = False
        while True:
            try:
                page = await self.get(path, page_type, [(k, v) for k, v in query.items() if v])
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

    async def _read_with_retries(self, path: str, params: Sequence[tuple[str, str]]) -> bytes:
        for attempt, backoff in enumerate(BACKOFF_SECONDS):
            try:
                return await self._read_once(path, params)
            except HttpError as error:
                self._has_answered = True
                if error.status not in _TRANSIENT_STATUSES:
                    raise
                wait = retry_delay(backoff, error)
            except Unreachable as error:
                never_reached = error.connecting and not self._has_answered
                if error.permanent or never_reached or (error.timed_out and attempt > 0):
                    raise
                wait = retry_delay(backoff, error)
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


def retry_delay(backoff: float, error: SourceError) -> float:
    """Returns the seconds to wait: `backoff` with jitter, or Retry-After if that is longer."""
    asked = min(getattr(error, "retry_after", None) or 0, _MAX_RETRY_AFTER_SECONDS)
    wait = max(asked, backoff * random.uniform(1, 1.5))
    announce_wait(wait, error, "the API server")
    return wait


def _resume_token(expired: HttpError) -> str | None:
    """Returns the new continue token that the API server may offer in a 410 reply."""
    try:
        return msgspec.json.decode(expired.body, type=_Status).metadata.next
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


class KubeletClient(Client):
    """Reads from kubelets directly, with the API server's credentials and one TLS context.

    Unless `insecure` is set, a kubelet gets the credentials only after its certificate is verified.
    """

    def __init__(self, access: Access, ca_file: Path | None, insecure: bool) -> None:
        if access.impersonation:
            raise InputError(
                "kubelets ignore the kubeconfig's `as`, and would act as the real user; "
                "use --kubelet-route proxy"
            )
        # The kubeconfig's server name and its `insecure-skip-tls-verify` are about the API server.
        tls = replace(access.tls, server_name=None, insecure=insecure)
        if ca_file:
            tls = replace(tls, ca_file=ca_file, ca_data=None)
        super().__init__(replace(access, server="https://kubelet", tls=tls, proxy=None))
        # Thousands of idle connections would use up the process's files.
        self._headers["Connection"] = "close"

    def at(self, address: str, port: int) -> Self:
        """Returns a client for one kubelet. It shares this client's session, and ends with it."""
        try:
            url = str(URL.build(scheme="https", host=address, port=port))
        except ValueError:
            raise SourceError(f"{address[:80]!r} is no address; check the Node's status") from None
        self._tls_options()  # so that the copies share one context
        one = copy.copy(self)
        one.url = one._where = url
        return one

    def _use_proxy(self, proxy: URL | None) -> None:
        """Ignores HTTP proxies, since a proxy that leads out of a cluster cannot reach nodes."""
