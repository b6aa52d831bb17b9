"""Server and proxy URLs, and Go's rules for which proxy the environment selects."""

import ipaddress
import re
from collections.abc import Mapping

from yarl import URL

from trimtab.base.errors import InputError

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def server_url(text: str, what: str = "the server's URL") -> URL:
    return _parse(text, what, ("https", "http"))


def proxy_url(text: str, what: str = "the proxy's URL") -> URL:
    return _parse(text, what, ("http", "https", "socks5", "socks5h"))


def _parse(text: str, what: str, schemes: tuple[str, ...]) -> URL:
    """The error leaves the text out, because it may hold a password."""
    try:
        url = URL(text.strip())
        # An unescaped / ? or # in a password moves the rest of it, and the @, out of the host.
        spilt = url.user is None and re.match(r"[^/]*//[^/]*:[0-9]*[/?#][^/]*@", text)
        if url.scheme in schemes and re.fullmatch(r"[\w.:%-]+", url.raw_host or "") and not spilt:
            (url.raw_host or "").encode("idna")  # as the resolver will
            return url
    except ValueError:
        pass
    raise InputError(
        f"{what} is not valid; write it as {schemes[0]}://HOST:PORT (or {', '.join(schemes[1:])}), "
        "with any password percent-encoded"
    )


def environment_proxy(url: URL, environment: Mapping[str, str]) -> URL | None:
    name = f"{url.scheme.upper()}_PROXY"
    proxy = environment.get(name) or environment.get(name.lower())
    host = (url.raw_host or "").lower()
    address = _address(host)
    if not proxy or host == "localhost" or (address and address.is_loopback):
        return None
    exceptions = environment.get("NO_PROXY") or environment.get("no_proxy") or ""
    if any(_covers(entry.strip(), host, url.port) for entry in exceptions.lower().split(",")):
        return None
    return proxy_url(proxy if "://" in proxy else f"http://{proxy}", name)


def _covers(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    if with_port := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]+)", entry):
        if with_port[3] != str(port):
            return False
        entry = with_port[1] or with_port[2]
    if address := _address(host):
        try:
            return address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))


def _address(host: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
