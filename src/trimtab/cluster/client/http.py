"""Sends streamed HTTP requests to one server, for the API client and the metrics clients."""

import asyncio
import os
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from types import MappingProxyType
from typing import Any, Protocol, Self, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from trimtab.base.errors import InputError
from trimtab.cluster.client import failures
from trimtab.cluster.client.connections import (
    Dialer,
    DialingConnector,
    SocksDialer,
    environment_proxy,
    proxy_url,
    server_url,
)
from trimtab.cluster.client.credentials import Authorizer, BasicAuth
from trimtab.cluster.client.tls import Tls, ssl_context

_READ_BUFFER_BYTES = 4 * 2**20
_ERROR_BODY_BYTES = 2**16
_CONNECT_SECONDS = 30
_NO_HEADERS: Mapping[str, str] = MappingProxyType({})
_DEFAULT_TLS = Tls()
_BROKEN_REPLY = (aiohttp.ClientError, HttpProcessingError)

_Reply = TypeVar("_Reply")


class HttpEndpoint(Protocol):
    """Sends HTTP requests to one server, directly or through the API server's proxy."""

    def request(
        self,
        method: str,
        path: str,
        *,
        params: Sequence[tuple[str, str]] = (),
        headers: Mapping[str, str] = _NO_HEADERS,
        body: bytes | None = None,
        timeout: float = 120,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Sends a request. It retries once if refused credentials can be renewed.

        It raises HttpError or Unreachable, also while the body is read inside the block. `timeout`
        limits each silence, not the total time.
        """


async def read_body(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """Reads a whole reply, or raises TooLarge if it decompresses to over `limit` bytes."""
    chunks = []
    size = 0
    async for chunk in response.content.iter_any():
        size += len(chunk)
        if size > limit:
            raise failures.TooLarge(
                f"the reply from {response.url.with_query(None)} is over {limit:,} bytes; "
                "ask for less at once"
            )
        chunks.append(chunk)
    return b"".join(chunks)


class HttpClient:
    """Sends requests to a base URL. With a `tunnel`, the host is used only for TLS and `Host`."""

    def __init__(
        self,
        url: str,
        *,
        tls: Tls = _DEFAULT_TLS,
        headers: Mapping[str, str] = _NO_HEADERS,
        authorize: Authorizer | None = None,
        proxy: str | None = None,
        tunnel: Dialer | None = None,
        renew_on: Sequence[int] = (401,),
    ) -> None:
        base = server_url(url)
        self.url = str(base.with_user(None).with_query(None).with_fragment(None)).rstrip("/")
        self._base_params = list(base.query.items())
        self._secure = base.scheme == "https"
        self._tls = tls
        self._context: tuple[Tls, ssl.SSLContext] | None = None
        self._headers = CIMultiDict({"Accept-Encoding": "identity", "User-Agent": "trimtab"})
        self._headers.update(_valid_headers(headers))
        if base.user or base.password:
            login = BasicAuth(base.user or "", base.password or "")
            self._headers.setdefault("Authorization", login.header)
        self._authorizer = authorize
        self._renew_on = renew_on
        self._dialer = tunnel
        self._where = self.url
        self._proxy_options: dict[str, Any] = {}
        if not tunnel:
            self._use_proxy(proxy_url(proxy) if proxy else environment_proxy(base, os.environ))

    def _use_proxy(self, proxy: URL | None) -> None:
        if proxy is None:
            return
        self._where = f"{self.url} through the proxy {proxy.origin()}"
        if proxy.scheme.startswith("socks"):
            self._dialer = SocksDialer(proxy)
            return
        self._proxy_options["proxy"] = proxy.origin()
        if proxy.user or proxy.password:
            login = {
                "Proxy-Authorization": BasicAuth(proxy.user or "", proxy.password or "").header
            }
            if self._secure:
                self._proxy_options["proxy_headers"] = login
            else:  # there is no CONNECT, so the proxy reads it from each request
                self._headers.update(login)

    async def __aenter__(self) -> Self:
        hooks = aiohttp.TraceConfig()
        hooks.on_request_headers_sent.append(_run_check)  # despite its name, before sending
        self._session = aiohttp.ClientSession(
            connector=(
                DialingConnector(self._dialer) if self._dialer else aiohttp.TCPConnector(limit=0)
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=(_raise_for_status,),
            read_bufsize=_READ_BUFFER_BYTES,
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            trace_configs=[hooks],
            trust_env=False,  # it would read ~/.netrc, and its proxy rules are not Go's
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    @asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Sequence[tuple[str, str]] = (),
        headers: Mapping[str, str] = _NO_HEADERS,
        body: bytes | None = None,
        timeout: float = 120,
        check: Callable[[], None] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Implements HttpEndpoint. `check` runs just before each send, and may raise to stop it."""
        url = self._url_of(path, params)
        limits = aiohttp.ClientTimeout(connect=min(timeout, _CONNECT_SECONDS), sock_read=timeout)

        async def send(options: dict[str, Any]) -> aiohttp.ClientResponse:
            return await self._session.request(
                method,
                url,
                data=body,
                timeout=limits,
                trace_request_ctx={"check": check},
                **options,
            )

        async with await self._authorized(send, method, url, headers, body) as response:
            with self._as_unreachable(*_BROKEN_REPLY):
                yield response

    async def websocket(
        self, path: str, params: Sequence[tuple[str, str]], protocol: str
    ) -> aiohttp.ClientWebSocketResponse:
        """Opens a WebSocket, which the caller must close."""
        url = self._url_of(path, params)

        async def send(options: dict[str, Any]) -> aiohttp.ClientWebSocketResponse:
            async with asyncio.timeout(_CONNECT_SECONDS):
                socket: aiohttp.ClientWebSocketResponse = await self._session.ws_connect(
                    url, protocols=[protocol], timeout=aiohttp.ClientWSTimeout(None, 1), **options
                )
            return socket

        return await self._authorized(send, "GET", url, _NO_HEADERS, None)

    def _url_of(self, path: str, params: Sequence[tuple[str, str]]) -> URL:
        path = quote(path.removeprefix("/"), safe="/%:@")
        query = urlencode([*self._base_params, *params], quote_via=quote)
        return URL(f"{self.url}/{path}?{query}".removesuffix("?"), encoded=True)

    async def _authorized(
        self,
        send: Callable[[dict[str, Any]], Awaitable[_Reply]],
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> _Reply:
        authorizer = self._authorizer
        may_refresh = True
        while True:
            merged = self._headers.copy()
            merged.update(_valid_headers(headers))
            auth = await authorizer.authorize(method, str(url), merged, body) if authorizer else {}
            merged.update(auth)
            failures.hide_credentials((*merged.items(), *self._base_params))
            options = {"headers": merged, **self._proxy_options, **self._tls_options()}
            try:
                with self._as_unreachable(*_BROKEN_REPLY, OSError):
                    return await send(options)
            except failures.Unreachable as error:
                if error.permanent:  # as when the CA file has been rotated since it was read
                    self._context = None
                raise
            except failures.HttpError as error:
                refreshable = error.status in self._renew_on and may_refresh
                if not (refreshable and authorizer and await authorizer.rejected(auth)):
                    raise
            may_refresh = False

    def _current_tls(self) -> Tls:
        return self._tls

    def _tls_options(self) -> dict[str, Any]:
        """Returns aiohttp's TLS options, with a new SSL context if the certificate has changed."""
        if not self._secure:
            return {}
        tls = self._current_tls()
        if self._context is None or self._context[0] != tls:
            self._context = (tls, ssl_context(tls))
        return {"ssl": self._context[1], "server_hostname": tls.server_name}

    @contextmanager
    def _as_unreachable(self, *kinds: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            raise failures.connection_error(error, self._where) from None


async def _run_check(session: object, context: Any, headers: object) -> None:
    if check := (context.trace_request_ctx or {}).get("check"):
        check()


async def _raise_for_status(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Raises HttpError for a status outside 2xx, also for redirects and failed WebSockets."""
    response = await send(request)
    if 200 <= response.status < 300 or (response.status == 101 and "Upgrade" in request.headers):
        return response
    body = b""
    async with response:
        with suppress(
            *_BROKEN_REPLY, failures.Unreachable
        ):  # the status matters more than its reason
            while chunk := await response.content.read(_ERROR_BODY_BYTES - len(body)):
                body += chunk
    raise failures.http_error(response, body)


def _valid_headers(headers: Mapping[str, str]) -> Mapping[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise InputError("a header's name is not valid; use letters, digits and hyphens")
        if not value.isprintable():
            raise InputError(f"the header {name} holds a line break or control code; remove it")
    return headers
