"""Finds the cluster's metrics store, and a route to it that the user's rights allow."""

from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from trimtab.kube.client import Client
from trimtab.kube.http import Endpoint, HttpError, read_body
from trimtab.model.errors import SourceError
from trimtab.model.times import SECOND
from trimtab.sources.prometheus import replies
from trimtab.sources.prometheus.client import Manners, Prometheus
from trimtab.sources.prometheus.discovery import USUAL_NAMESPACES, Address, Service, candidates
from trimtab.sources.prometheus.naming import MEMORY
from trimtab.sources.prometheus.refusals import Refusal, meaning
from trimtab.sources.prometheus.routes import Login, Route, open_route, open_url
from trimtab.tasks import together

_MOST_CANDIDATES = 8
_PROBE_SECONDS = 10
_PROBE_BYTES = 2**20
_ROUTE_NAMES = {
    "proxy": "service proxy",
    "port-forward": "port-forward",
    "direct": "cluster network",
}


@dataclass(frozen=True)
class Whereabouts:
    """A URL, a Service, or None to search the cluster."""

    store: str | Address | None
    routes: tuple[Route, ...]
    login: Login

    @property
    def names_a_store(self) -> bool:
        """Whether one was meant, so that a recording must not stand in for it."""
        return bool(self.store or self.login.holds_secret)


@dataclass(frozen=True)
class Connection:
    store: Prometheus
    address: str  # without credentials
    route: str = ""

    def __str__(self) -> str:
        way = f"{self.address} by {self.route}" if self.route else self.address
        reason = self.store.fallback_reason
        return f"{way}, with range queries since {reason}" if reason else way


class NoStoreError(SourceError):
    """`refused` has the routes that the API server forbade."""

    def __init__(self, message: str, refused: list[tuple[Address, Route]]) -> None:
        super().__init__(message)
        self.refused = refused


async def connect(
    stack: AsyncExitStack,
    client: Client,
    where: Whereabouts,
    manners: Manners,
    now: int,
    preferred: str | None = None,
) -> Connection:
    """While the `preferred` address is still found, no other stands in for it."""
    if isinstance(where.store, str):
        server = await open_url(stack, where.store, where.login)
        return Connection(Prometheus(server, manners), server.url)
    routes = [route for route in where.routes if route != "proxy" or where.login.survives_proxy]
    addresses = [where.store] if where.store else await _discover(client, where.login)
    addresses = [each for each in addresses if str(each) == preferred] or addresses
    problems: list[str] = []
    refused: list[tuple[Address, Route]] = []
    answering: list[Connection] = []
    for address in addresses:
        for route in routes:
            try:
                endpoint = await open_route(stack, client, address, route, where.login)
                await _has_result(endpoint, "vector(1)", now)
                has_usage = len(addresses) == 1 or await _has_usage(endpoint, now)
            except SourceError as error:
                problems.append(f"\n  {address} by {_ROUTE_NAMES[route]}: {_reason(error)}")
                if isinstance(error, HttpError) and error.status == 403:
                    refused.append((address, route))
                continue
            answering.append(
                Connection(Prometheus(endpoint, manners), str(address), _ROUTE_NAMES[route])
            )
            if has_usage:
                return answering[-1]
            break
    if answering:
        return answering[0]
    raise NoStoreError(
        f"cannot reach the cluster's metrics store:{''.join(problems)}\n"
        "Give --prometheus URL, or run `trimtab doctor` for the rights that are missing",
        refused,
    )


def _reason(error: SourceError) -> str:
    if not isinstance(error, HttpError):
        return str(error)
    advice = "; give --tenant, or --prometheus with its credentials" if error.status == 401 else ""
    return f"{error.status} {error.detail}{advice}"


async def _discover(client: Client, login: Login) -> list[Address]:
    async def listed(namespace: str) -> list[Service]:
        with suppress(HttpError):
            return await client.list(f"/api/v1/namespaces/{namespace}/services", Service)
        return []

    where = "among the cluster's Services"
    try:
        services = await client.list("/api/v1/services", Service)
    except HttpError as error:
        if error.status != 403:
            raise
        namespaces = dict.fromkeys((*USUAL_NAMESPACES, client.access.namespace or "default"))
        services = [each for found in await together(*map(listed, namespaces)) for each in found]
        where = "among the Services that you may list"
    found = candidates(services, login.tenant)[:_MOST_CANDIDATES]
    if not found:
        raise NoStoreError(
            f"found no Prometheus, Thanos, Mimir or VictoriaMetrics {where}; give --prometheus "
            "URL or --prometheus NAMESPACE/SERVICE:PORT, or try --demo",
            [],
        )
    # Anyone who can create a Service can call it "prometheus".
    if login.holds_secret:
        raise NoStoreError(
            "credentials and headers go only to a store that you name, and these Services look "
            f"like one: {', '.join(map(str, found))}; name yours with --prometheus",
            [],
        )
    return found


async def _has_usage(endpoint: Endpoint, now: int) -> bool:
    """A cluster may run several stores, and only one scrape the kubelets."""
    try:
        return await _has_result(endpoint, f"count({MEMORY})", now)
    except SourceError as error:
        if meaning(error) in (Refusal.TOO_LARGE, Refusal.TOO_SLOW):  # too many series to count
            return True
        raise


async def _has_result(endpoint: Endpoint, query: str, now: int) -> bool:
    """Raises if this is no store."""
    params = [("query", query), ("time", str(now // SECOND))]
    async with endpoint.request(
        "GET", "/api/v1/query", params=params, timeout=_PROBE_SECONDS
    ) as response:
        return replies.has_result(await read_body(response, _PROBE_BYTES))
