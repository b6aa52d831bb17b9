"""Connects to a server: checks its URL, picks a proxy by Go's rules, and dials through tunnels."""

import asyncio
import ipaddress
import re
import socket
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from trimtab.base.errors import InputError
from trimtab.cluster.client.failures import Unreachable, one_line

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def server_url(text: str, what: str = "the server's URL") -> URL:
    return _parse(text, what, ("https", "http"))


def proxy_url(text: str, what: str = "the proxy's URL") -> URL:
    return _parse(text, what, ("http", "https", "socks5", "socks5h"))


def _parse(text: str, what: str, schemes: tuple[str, ...]) -> URL:
    """Parses a URL. The error does not quote the text, because it may hold a password."""
    try:
        url = URL(text.strip())
        # An unescaped / ? or # in a password moves the rest of it, and the @, out of the host.
        broken = url.user is None and re.match(r"[^/]*//[^/]*:[0-9]*[/?#][^/]*@", text)
        if url.scheme in schemes and re.fullmatch(r"[\w.:%-]+", url.raw_host or "") and not broken:
            (url.raw_host or "").encode("idna")  # as the resolver will
            return url
    except ValueError:
        pass
    raise InputError(
        f"{what} is not valid; write it as {schemes[0]}://HOST:PORT (or {', '.join(schemes[1:])}), "
        "with any password percent-encoded"
    )


def environment_proxy(url: URL, environment: Mapping[str, str]) -> URL | None:
    """Returns the proxy that HTTP_PROXY, HTTPS_PROXY and NO_PROXY select for this URL, if any."""
    name = f"{url.scheme.upper()}_PROXY"
    proxy = environment.get(name) or environment.get(name.lower())
    host = (url.raw_host or "").lower()
    address = _ip_address(host)
    if not proxy or host == "localhost" or (address and address.is_loopback):
        return None
    no_proxy = environment.get("NO_PROXY") or environment.get("no_proxy") or ""
    if any(_matches(entry.strip(), host, url.port) for entry in no_proxy.lower().split(",")):
        return None
    return proxy_url(proxy if "://" in proxy else f"http://{proxy}", name)


def _matches(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    if with_port := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]+)", entry):
        if with_port[3] != str(port):
            return False
        entry = with_port[1] or with_port[2]
    if address := _ip_address(host):
        try:
            return address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))


def _ip_address(host: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


@dataclass(slots=True)
class DialedSocket:
    """Wraps a connected socket. If its tunnel breaks, the tunnel sets `failure` to the reason."""

    socket: socket.socket
    failure: str | None = None


class Dialer(Protocol):
    """Opens connections in place of aiohttp's own TCP connector."""

    async def dial(self, host: str, port: int) -> DialedSocket: ...


class SocksDialer:
    def __init__(self, proxy: URL) -> None:
        self._proxy = proxy

    async def dial(self, host: str, port: int) -> DialedSocket:
        from python_socks import ProxyError, ProxyType
        from python_socks.async_.asyncio import Proxy

        url = self._proxy
        # As in Go, the proxy resolves names, whether the scheme is socks5 or socks5h.
        proxy = Proxy(
            ProxyType.SOCKS5, url.host or "", url.port or 1080, url.user, url.password, rdns=True
        )
        try:
            return DialedSocket(await proxy.connect(host, port))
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
        dialed = await self._dialer.dial(host, req.port or 0)
        context = req.ssl if isinstance(req.ssl, ssl.SSLContext) else None
        try:
            _, handler = await asyncio.get_running_loop().create_connection(
                lambda: _DialedHandler(dialed),
                sock=dialed.socket,
                ssl=context,
                server_hostname=(req.server_hostname or host) if context else None,
            )
        except OSError:
            if dialed.failure:
                raise Unreachable(dialed.failure, connecting=True) from None
            raise
        return handler


class _DialedHandler(ResponseHandler):
    """Raises Unreachable if the tunnel breaks, so that a cut-off reply cannot pass for whole."""

    def __init__(self, dialed: DialedSocket) -> None:
        super().__init__(asyncio.get_running_loop())
        self._dialed = dialed

    def connection_lost(self, exc: BaseException | None) -> None:
        if self._dialed.failure:
            error = Unreachable(self._dialed.failure)
            if self._payload is not None and not self._payload.is_eof():
                self._payload.set_exception(error)
                self._parser = None  # or it would finish the body, or replace the error
            self.set_exception(error)
            self.feed_eof()
        super().connection_lost(exc)
