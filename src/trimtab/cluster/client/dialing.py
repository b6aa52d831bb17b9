"""HTTP over sockets that something else opens: a port-forward or a SOCKS proxy."""

import asyncio
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from trimtab.cluster.client.failures import Unreachable, one_line


@dataclass(slots=True)
class Link:
    """A connected socket. Whoever holds the far end sets `failure` before closing it early."""

    socket: socket.socket
    failure: str | None = None


class Dialer(Protocol):
    async def dial(self, host: str, port: int) -> Link: ...


class SocksDialer:
    def __init__(self, proxy: URL) -> None:
        self._proxy = proxy

    async def dial(self, host: str, port: int) -> Link:
        from python_socks import ProxyError, ProxyType
        from python_socks.async_.asyncio import Proxy

        url = self._proxy
        # As in Go, the proxy resolves names, whether the scheme is socks5 or socks5h.
        proxy = Proxy(
            ProxyType.SOCKS5, url.host or "", url.port or 1080, url.user, url.password, rdns=True
        )
        try:
            return Link(await proxy.connect(host, port))
        except (ProxyError, OSError) as error:
            raise Unreachable(
                f"cannot reach {host}:{port} through the proxy {url.origin()}: "
                f"{one_line(str(error))}; check the proxy and its credentials",
                connecting=True,
            ) from None


class DialingConnector(aiohttp.BaseConnector):
    def __init__(self, dialer: Dialer) -> None:
        super().__init__(limit=0)
        self._dialer = dialer

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: Sequence[object], timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        host = req.url.raw_host or ""
        link = await self._dialer.dial(host, req.port or 0)
        context = req.ssl if isinstance(req.ssl, ssl.SSLContext) else None
        try:
            _, handler = await asyncio.get_running_loop().create_connection(
                lambda: _LinkHandler(link),
                sock=link.socket,
                ssl=context,
                server_hostname=(req.server_hostname or host) if context else None,
            )
        except OSError:
            if link.failure:
                raise Unreachable(link.failure, connecting=True) from None
            raise
        return handler


class _LinkHandler(ResponseHandler):
    """A reply without a length ends when its socket does, so a failed link must say otherwise."""

    def __init__(self, link: Link) -> None:
        super().__init__(asyncio.get_running_loop())
        self._link = link

    def connection_lost(self, exc: BaseException | None) -> None:
        if self._link.failure:
            error = Unreachable(self._link.failure)
            if self._payload is not None and not self._payload.is_eof():
                self._payload.set_exception(error)
                self._parser = None  # or it would finish the body, or replace the error
            self.set_exception(error)
            self.feed_eof()
        super().connection_lost(exc)
