"""Finds the cluster's metrics store, and a route to it that the user's rights allow."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.base.times import HOUR, SECOND, Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import Endpoint, HttpError
from trimtab.usage.sources.prometheus import replies
from trimtab.usage.sources.prometheus.client import Manners, Prometheus
from trimtab.usage.sources.prometheus.discovery import (
    MONITORING_NAMESPACES,
    USUAL_NAMESPACES,
    Address,
    Service,
    candidates,
)
from trimtab.usage.sources.prometheus.live_pods import LivePods
from trimtab.usage.sources.prometheus.routes import Login, Route, open_route, open_url
from trimtab.usage.sources.prometheus.vetting import Knowledge, Vetting, probe

_MOST_CANDIDATES = 8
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
    trusted: bool = True  # False if the search found it outside the monitoring namespaces

    def __str__(self) -> str:
        way = f"{self.address} by {self.route}" if self.route else self.address
        reason = self.store.fallback_reason
        return f"{way}, with range queries since {reason}" if reason else way


class NoStoreError(SourceError):
    """`refused` has the routes that the API server forbade."""

    def __init__(self, message: str, refused: list[tuple[Address, Route]]) -> None:
        super().__init__(message)
        self.refused = refused


class DoubtedStoreError(NoStoreError):
    """Services answered, but none can be taken for this cluster's store."""


async def connect(
    stack: AsyncExitStack,
    client: Client,
    where: Whereabouts,
    manners: Manners,
    now: int,
    preferred: str | None = None,
    vetting: Vetting | None = None,
) -> Connection:
    """Opens the store that was named, or else the one that shows that it knows this cluster.

    While the `preferred` address is found but does not answer, no other stands in for it. Without
    `vetting`, some pods are listed to ask the stores about.
    """
    if isinstance(where.store, str):
        server = await open_url(stack, where.store, where.login)
        return Connection(Prometheus(server, manners), server.url)
    search = _Search(stack, client, where, manners, now)
    if where.store:
        if reached := await search.reach(where.store):
            return reached.connection
        raise search.failure()
    addresses = await _discover(client, where.login)
    vetting = vetting or Vetting(await LivePods.listed(client), Span(now - HOUR, now), now, {})
    known = [each for each in addresses if str(each) == preferred]
    if known and (found := await search.among(known, vetting)):
        return found
    if not known or search.doubted:
        # A Service elsewhere can then neither stand in for the monitoring's nor get it refused.
        rest = (each for each in addresses if each not in known)
        for _, rank in groupby(rest, lambda each: each.namespace in MONITORING_NAMESPACES):
            if found := await search.among(list(rank), vetting):
                return found
        if search.doubted and (found := await _search_again(search, client, addresses, vetting)):
            return found
    if search.without_usage:
        return search.without_usage
    raise search.failure()


async def _search_again(
    search: "_Search", client: Client, addresses: Sequence[Address], vetting: Vetting
) -> Connection | None:
    """Tries the weaker evidence that is left when no store has shown a pod's UID or the like."""
    if not vetting.has_running_pods:
        return await search.among(addresses, replace(vetting, pods=await LivePods.listed(client)))
    # Series with no id and no node can show nothing of a StatefulSet's pod but its name.
    trusted = [each for each in addresses if each.namespace in MONITORING_NAMESPACES]
    return await search.among(trusted, replace(vetting, names_suffice=True))


class _Reached(NamedTuple):
    connection: Connection
    endpoint: Endpoint


class _Search:
    """Tries Services, and keeps the reason why each one would not do."""

    def __init__(
        self, stack: AsyncExitStack, client: Client, where: Whereabouts, manners: Manners, now: int
    ) -> None:
        self._stack, self._client, self._manners, self._now = stack, client, manners, now
        self._login, self._is_named = where.login, bool(where.store)
        self._routes = [r for r in where.routes if r != "proxy" or where.login.survives_proxy]
        self._problems: list[str] = []
        self._refused: list[tuple[Address, Route]] = []
        self.doubted = False  # one answered, but did not know the cluster's pods
        self.without_usage: Connection | None = None  # it knows them, but scrapes no kubelet

    async def reach(self, address: Address) -> _Reached | None:
        params = [("query", "vector(1)"), ("time", str(self._now // SECOND))]
        for route in self._routes:
            try:
                endpoint = await open_route(self._stack, self._client, address, route, self._login)
                replies.has_result(await probe(endpoint, "query", params))
            except SourceError as error:
                self._problems.append(f"{address} by {_ROUTE_NAMES[route]}: {_reason(error)}")
                if isinstance(error, HttpError) and error.status == 403:
                    self._refused.append((address, route))
            else:
                store = Prometheus(endpoint, self._manners)
                trusted = self._is_named or address.namespace in MONITORING_NAMESPACES
                connection = Connection(store, str(address), _ROUTE_NAMES[route], trusted)
                return _Reached(connection, endpoint)
        return None

    async def among(self, addresses: Sequence[Address], vetting: Vetting) -> Connection | None:
        """The first that knows the cluster, unless one in another namespace contradicts it."""
        knowing: dict[str, tuple[_Reached, Knowledge]] = {}
        for address in addresses:
            if address.namespace not in knowing and (found := await self._vet(address, vetting)):
                knowing[address.namespace] = found
        if not knowing:
            return None
        (first, shown), *others = knowing.values()
        for other, _ in others:
            with suppress(SourceError):
                if await vetting.agree(first.endpoint, other.endpoint, shown):
                    continue
            choices = ", ".join(each.connection.address for each, _ in knowing.values())
            raise DoubtedStoreError(
                f"several stores could be meant, and their figures differ: {choices}; "
                "choose one with --prometheus",
                [],
            )
        return first.connection

    async def _vet(self, address: Address, vetting: Vetting) -> tuple[_Reached, Knowledge] | None:
        if not (reached := await self.reach(address)):
            return None
        try:
            shown = await vetting.knowledge(reached.endpoint, address.namespace)
        except SourceError as error:
            self._problems.append(f"{address}: {_reason(error)}")
            return None
        if not shown:
            self.doubted = True
            self._problems.append(f"{address}: it does not show that it knows this cluster's pods")
        elif shown.has_usage:
            return reached, shown
        self.without_usage = self.without_usage or (reached.connection if shown else None)
        return None

    def failure(self) -> NoStoreError:
        problems = "".join(f"\n  {each}" for each in dict.fromkeys(self._problems))
        if self.doubted:
            return DoubtedStoreError(
                f"found no metrics store that can be taken for this cluster's:{problems}\n"
                "Name yours with --prometheus URL or --prometheus NAMESPACE/SERVICE:PORT",
                self._refused,
            )
        return NoStoreError(
            f"cannot reach the cluster's metrics store:{problems}\n"
            "Give --prometheus URL, or run `trimtab doctor` for the rights that are missing",
            self._refused,
        )


def _reason(error: SourceError) -> str:
    if not isinstance(error, HttpError):
        return str(error)
    advice = (
        "; give --tenant, or --prometheus and --prometheus-token" if error.status == 401 else ""
    )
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
