"""Connects to the metrics backend that the user named, or searches the cluster for one."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from itertools import groupby

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.base.times import HOUR, SECOND, Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError
from trimtab.usage.sources.prometheus import replies
from trimtab.usage.sources.prometheus.client import Manners, Prometheus
from trimtab.usage.sources.prometheus.discovery import (
    MONITORING_NAMESPACES,
    USUAL_NAMESPACES,
    Address,
    BackendService,
    candidates,
)
from trimtab.usage.sources.prometheus.live_pods import LivePods
from trimtab.usage.sources.prometheus.routes import Login, Route, open_route, open_url
from trimtab.usage.sources.prometheus.vetting import KnownPods, Vetting, probe

_MOST_CANDIDATES = 8
_ROUTE_NAMES = {"proxy": "service proxy", "direct": "cluster network"}


@dataclass(frozen=True)
class Whereabouts:
    """Where the backend is, the routes to try, and the credentials to use."""

    store: str | Address | None  # a URL, a Service, or None to search the cluster
    routes: tuple[Route, ...]
    login: Login

    @property
    def names_a_store(self) -> bool:
        """Whether the user means a particular backend, so that no recording may replace it."""
        return bool(self.store or self.login.holds_secret)


@dataclass(frozen=True)
class Connection:
    """An open client, and the address and route by which it reaches the backend."""

    store: Prometheus
    address: str  # without credentials
    route: str = ""
    trusted: bool = True  # False if the search found it outside the monitoring namespaces

    def __str__(self) -> str:
        way = f"{self.address} by {self.route}" if self.route else self.address
        reason = self.store.fallback_reason
        return f"{way}, with range queries since {reason}" if reason else way


class NoStoreError(SourceError):
    """No backend was found or reached. `refused` has the routes that were answered with 403."""

    def __init__(self, message: str, refused: list[tuple[Address, Route]]) -> None:
        super().__init__(message)
        self.refused = refused


class DoubtedStoreError(NoStoreError):
    """Some Services answered, but none was shown to be this cluster's one backend."""


async def connect(
    stack: AsyncExitStack,
    client: Client,
    location: Whereabouts,
    settings: Manners,
    now: int,
    preferred: str | None = None,
    vetting: Vetting | None = None,
) -> Connection:
    """Opens the backend that was named, or else the one that shows that it knows this cluster.

    While the `preferred` address is found but does not answer, no other is used in its place.
    Without a verifier, some pods are listed to ask the backends about.
    """
    if isinstance(location.store, str):
        server = await open_url(stack, location.store, location.login)
        return Connection(Prometheus(server, settings), server.url)
    search = _Search(stack, client, location, settings, now)
    if location.store:
        if reached := await search.reach(location.store):
            return reached
        raise search.failure()
    addresses = await _discover(client, location.login)
    vetting = vetting or Vetting(await LivePods.listed(client), Span(now - HOUR, now), now, {})
    known = [each for each in addresses if str(each) == preferred]
    if known and (found := await search.among(known, vetting)):
        return found
    if not known or search.unverified:
        # Monitoring namespaces go first, so that no other Service can replace or contradict theirs.
        rest = (each for each in addresses if each not in known)
        for _, rank in groupby(rest, lambda each: each.namespace in MONITORING_NAMESPACES):
            if found := await search.among(list(rank), vetting):
                return found
        if search.unverified and (found := await _search_again(search, client, addresses, vetting)):
            return found
    if search.without_usage:
        return search.without_usage
    raise search.failure()


async def _search_again(
    search: "_Search", client: Client, addresses: Sequence[Address], vetting: Vetting
) -> Connection | None:
    """Accepts weaker evidence, once no backend has shown a pod's UID, id or random name."""
    if not vetting.has_running_pods:
        return await search.among(addresses, replace(vetting, pods=await LivePods.listed(client)))
    # Series with no id and no node can show nothing of a StatefulSet's pod but its name.
    trusted = [each for each in addresses if each.namespace in MONITORING_NAMESPACES]
    return await search.among(trusted, replace(vetting, names_suffice=True))


class _Search:
    """Tries Services, and keeps the reason why each one was not accepted."""

    def __init__(
        self,
        stack: AsyncExitStack,
        client: Client,
        location: Whereabouts,
        settings: Manners,
        now: int,
    ) -> None:
        self._stack, self._client, self._settings, self._now = stack, client, settings, now
        self._login, self._is_named = location.login, bool(location.store)
        self._routes = [r for r in location.routes if r != "proxy" or location.login.survives_proxy]
        self._problems: list[str] = []
        self._refused: list[tuple[Address, Route]] = []
        self.unverified = False  # a backend answered, but did not know the cluster's pods
        self.without_usage: Connection | None = None  # it knows them, but scrapes no kubelet

    async def reach(self, address: Address) -> Connection | None:
        """Tries each route in order, and returns the first on which a query is answered."""
        params = [("query", "vector(1)"), ("time", str(self._now // SECOND))]
        for route in self._routes:
            way = _ROUTE_NAMES.get(route, route)
            try:
                endpoint = await open_route(self._stack, self._client, address, route, self._login)
                replies.has_result(await probe(endpoint, "query", params))
            except SourceError as error:
                self._problems.append(f"{address} by {way}: {_reason(error)}")
                if isinstance(error, HttpError) and error.status == 403:
                    self._refused.append((address, route))
            else:
                backend = Prometheus(endpoint, self._settings)
                trusted = self._is_named or address.namespace in MONITORING_NAMESPACES
                return Connection(backend, str(address), way, trusted)
        return None

    async def among(self, addresses: Sequence[Address], vetting: Vetting) -> Connection | None:
        """Returns the first that knows the cluster. Raises if one elsewhere contradicts it."""
        passed: dict[str, tuple[Connection, KnownPods]] = {}
        for address in addresses:
            if address.namespace not in passed and (found := await self._verify(address, vetting)):
                passed[address.namespace] = found
        if not passed:
            return None
        (first, known_pods), *others = passed.values()
        for other, _ in others:
            with suppress(SourceError):
                if await vetting.agree(first.store.endpoint, other.store.endpoint, known_pods):
                    continue
            choices = ", ".join(each.address for each, _ in passed.values())
            raise DoubtedStoreError(
                f"several stores could be meant, and their figures differ: {choices}; "
                "choose one with --prometheus",
                [],
            )
        return first

    async def _verify(
        self, address: Address, vetting: Vetting
    ) -> tuple[Connection, KnownPods] | None:
        if not (reached := await self.reach(address)):
            return None
        try:
            known_pods = await vetting.verify(reached.store.endpoint, address.namespace)
        except SourceError as error:
            self._problems.append(f"{address}: {_reason(error)}")
            return None
        if not known_pods:
            self.unverified = True
            self._problems.append(f"{address}: it does not show that it knows this cluster's pods")
        elif known_pods.has_usage:
            return reached, known_pods
        self.without_usage = self.without_usage or (reached if known_pods else None)
        return None

    def failure(self) -> NoStoreError:
        problems = "".join(f"\n  {each}" for each in dict.fromkeys(self._problems))
        if self.unverified:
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
    """Lists the likely Services, in the usual namespaces if the whole cluster may not be listed."""

    async def listed(namespace: str) -> list[BackendService]:
        with suppress(HttpError):
            return await client.list(f"/api/v1/namespaces/{namespace}/services", BackendService)
        return []

    scope = "among the cluster's Services"
    try:
        services = await client.list("/api/v1/services", BackendService)
    except HttpError as error:
        if error.status != 403:
            raise
        namespaces = dict.fromkeys((*USUAL_NAMESPACES, client.access.namespace or "default"))
        services = [each for found in await together(*map(listed, namespaces)) for each in found]
        scope = "among the Services that you may list"
    found = candidates(services, login.tenant)[:_MOST_CANDIDATES]
    if not found:
        raise NoStoreError(
            f"found no Prometheus, Thanos, Mimir or VictoriaMetrics {scope}; give --prometheus "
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
