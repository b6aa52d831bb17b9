"""Connects to the metrics backend that the user named, or searches the cluster for one."""

from collections.abc import Awaitable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

import aiohttp
from yarl import URL

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.base.times import HOUR, SECOND, Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.credentials import Authorizer
from trimtab.cluster.client.failures import HttpError, SecretValue, is_denial
from trimtab.cluster.client.http import HttpClient, HttpEndpoint
from trimtab.cluster.client.portforward import forward
from trimtab.cluster.client.tls import Tls
from trimtab.k8s.wire import schema as api
from trimtab.usage.sources.prometheus import replies
from trimtab.usage.sources.prometheus.client import PROBE_QUERY, Backend, QuerySettings
from trimtab.usage.sources.prometheus.discovery import (
    MONITORING_NAMESPACES,
    USUAL_NAMESPACES,
    Address,
    KnownPods,
    Verifier,
    candidates,
    probe,
)
from trimtab.usage.sources.prometheus.live_pods import LivePods

Route = Literal["proxy", "port-forward", "direct"]


@dataclass(frozen=True)
class Login:
    """The credentials, headers and TLS settings that the backend itself requires."""

    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    authorizer: Authorizer | None = field(default=None, repr=False)
    tls: Tls = field(default_factory=Tls)
    account: str = ""  # who is asking, without the secret; part of the cache's key
    tenant: str = ""

    @property
    def holds_secret(self) -> bool:
        in_header = any(isinstance(value, SecretValue) for value in self.headers.values())
        return bool(self.authorizer or self.tls.cert_file or in_header)

    @property
    def survives_proxy(self) -> bool:
        """Whether this login works by the service proxy, which drops `Authorization` and TLS."""
        authorized = self.authorizer or any(key.lower() == "authorization" for key in self.headers)
        return not authorized and self.tls == Tls()


@dataclass(frozen=True)
class ServiceProxy:
    """Sends requests to a Service through the API server's proxy."""

    client: Client
    address: Address
    headers: Mapping[str, str]

    def request(
        self, method: str, path: str, **options: Any
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        namespace, service, port, prefix, scheme = self.address
        name = f"{'https:' if scheme == 'https' else ''}{service}:{port}"
        options["headers"] = {**self.headers, **options.get("headers", {})}
        base = f"/api/v1/namespaces/{namespace}/services/{name}/proxy{prefix}"
        return self.client.request(method, base + path, **options)


async def open_url(stack: AsyncExitStack, url: str, login: Login, **more: Any) -> HttpClient:
    server = HttpClient(
        url,
        tls=login.tls,
        headers=login.headers,
        authorize=login.authorizer,
        renew_on=(401, 403),  # AWS answers 403 to credentials that have expired
        **more,
    )
    return await stack.enter_async_context(server)


async def open_route(
    stack: AsyncExitStack, client: Client, address: Address, route: Route, login: Login
) -> HttpEndpoint:
    """Reaches a Service by the API server's proxy, by port-forward or over the pod network."""
    if route == "proxy":
        return ServiceProxy(client, address, login.headers)
    if login.tls != Tls():
        address = address._replace(scheme="https")
    elif not login.holds_secret:
        # As with the service proxy, the API server gives the address, and no secret is sent.
        login = replace(login, tls=Tls(insecure=True))
    name = f"{address.service}.{address.namespace}.svc"
    service, port = await _service(client, address)
    if route == "direct":
        host, number = service.spec.cluster_ip, port.port
        if host in ("", "None"):
            pod, number = await _ready_pod(client, service, port)
            host = pod.status.pod_ip
        # By address, so that the search domains of a pod's DNS cannot lead anywhere else.
        url = URL.build(scheme=address.scheme, host=host, port=number, path=address.prefix)
        login = replace(login, tls=replace(login.tls, server_name=name))
        return await open_url(stack, str(url), login)
    pod, number = await _ready_pod(client, service, port)
    opened = forward(client, address.namespace, pod.metadata.name, number)
    tunnel = await stack.enter_async_context(opened)
    base = f"{address.scheme}://{name}:{number}{address.prefix}"
    return await open_url(stack, base, login, tunnel=tunnel)


async def _service(client: Client, address: Address) -> tuple[api.Service, api.ServicePort]:
    path = f"/api/v1/namespaces/{address.namespace}/services/{address.service}"
    service = await client.get(path, api.Service)
    for port in service.spec.ports or []:
        if address.port in (str(port.port), port.name):
            return service, port
    raise SourceError(f"the Service has no port {address.port}; check --prometheus")


async def _ready_pod(
    client: Client, service: api.Service, port: api.ServicePort
) -> tuple[api.Pod, int]:
    """Returns a ready pod behind the Service, and the port on it."""
    selector = ",".join(f"{key}={value}" for key, value in (service.spec.selector or {}).items())
    pods: Sequence[api.Pod] = ()
    if selector:
        path = f"/api/v1/namespaces/{service.metadata.namespace}/pods"
        pods = await client.list(path, api.Pod, label_selector=selector)
    for pod in pods:
        containers = pod.spec.containers or ()
        named = {p.name: p.container_port for each in containers for p in each.ports or ()}
        target = port.target_port
        number = named.get(target) if isinstance(target, str) else target or port.port
        ready = pod.status.condition("Ready")
        if number and ready and ready.status == "True" and not pod.metadata.deletion_timestamp:
            return pod, number
    raise SourceError("the Service has no ready pod; check it, or give --prometheus URL")


_MOST_CANDIDATES = 8
_ROUTE_NAMES = {"proxy": "service proxy", "direct": "cluster network"}


@dataclass(frozen=True)
class BackendLocation:
    """Where the backend is, the routes to try, and the credentials to use."""

    address: str | Address | None  # a URL, a Service, or None to search the cluster
    routes: tuple[Route, ...]
    login: Login

    @property
    def is_explicit(self) -> bool:
        """Whether the user means a particular backend, so that no recording may replace it."""
        return bool(self.address or self.login.holds_secret)


@dataclass(frozen=True)
class Connection:
    """An open client, and the address and route by which it reaches the backend."""

    backend: Backend
    address: str  # without credentials
    route: str = ""
    trusted: bool = True  # False if the search found it outside the monitoring namespaces
    denials: tuple[str, ...] = ()  # from other Services, if this backend has no usage

    def __str__(self) -> str:
        way = f"{self.address} by {self.route}" if self.route else self.address
        reason = self.backend.fallback_reason
        return f"{way}, with range queries since {reason}" if reason else way


class NoBackendError(SourceError):
    """No backend was found or reached. `refused` has the routes that were answered with 403.

    `denials` describes each attempt that ended in 401, 403 or a TLS failure.
    """

    def __init__(
        self, message: str, refused: list[tuple[Address, Route]], denials: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.refused = refused
        self.denials = denials


class UnverifiedBackendError(NoBackendError):
    """Some Services answered, but none was shown to be this cluster's one backend."""


async def connect(
    stack: AsyncExitStack,
    client: Client,
    location: BackendLocation,
    settings: QuerySettings,
    now: int,
    preferred: str | None = None,
    verifier: Verifier | Awaitable[Verifier] | None = None,
) -> Connection:
    """Opens the backend that was named, or else the one that shows that it knows this cluster.

    While the `preferred` address is found but does not answer, no other is used in its place.
    Without a verifier, some pods are listed to ask the backends about.
    """
    if isinstance(location.address, str):
        server = await open_url(stack, location.address, location.login)
        return Connection(Backend(server, settings), server.url)
    search = _Search(stack, client, location, settings, now)
    if location.address:
        if reached := await search.reach(location.address):
            return reached
        raise search.failure()
    addresses = await _discover(client, location.login)
    verifier = await verifier if isinstance(verifier, Awaitable) else verifier
    verifier = verifier or Verifier(await LivePods.listed(client), Span(now - HOUR, now), now, {})
    known = [each for each in addresses if str(each) == preferred]
    if known and (found := await search.among(known, verifier)):
        return found
    if not known or search.unverified:
        # Monitoring namespaces go first, so that no other Service can replace or contradict theirs.
        rest = (each for each in addresses if each not in known)
        for _, rank in groupby(rest, lambda each: each.namespace in MONITORING_NAMESPACES):
            if found := await search.among(list(rank), verifier):
                return found
        if search.unverified and (
            found := await _search_again(search, client, addresses, verifier)
        ):
            return found
    if search.without_usage:
        return replace(search.without_usage, denials=tuple(search.denials))
    raise search.failure()


async def _search_again(
    search: "_Search", client: Client, addresses: Sequence[Address], verifier: Verifier
) -> Connection | None:
    """Repeats the search with newly listed pods if none ran, or else accepting bare pod names."""
    if not verifier.has_running_pods:
        return await search.among(addresses, replace(verifier, pods=await LivePods.listed(client)))
    # Series with no id and no node can show nothing of a StatefulSet's pod but its name.
    trusted = [each for each in addresses if each.namespace in MONITORING_NAMESPACES]
    return await search.among(trusted, replace(verifier, names_suffice=True))


class _Search:
    """Tries Services as the metrics backend, and records why each was rejected."""

    def __init__(
        self,
        stack: AsyncExitStack,
        client: Client,
        location: BackendLocation,
        settings: QuerySettings,
        now: int,
    ) -> None:
        self._stack, self._client, self._settings, self._now = stack, client, settings, now
        self._login, self._is_named = location.login, bool(location.address)
        self._routes = [r for r in location.routes if r != "proxy" or location.login.survives_proxy]
        self._problems: list[str] = []
        self._refused: list[tuple[Address, Route]] = []
        self.denials: list[str] = []
        self.unverified = False  # a backend answered, but did not know the cluster's pods
        self.without_usage: Connection | None = None  # it knows them, but scrapes no kubelet

    async def reach(self, address: Address) -> Connection | None:
        """Connects to a Service by the first route that answers a query, or returns None."""
        params = [("query", PROBE_QUERY), ("time", str(self._now // SECOND))]
        for route in self._routes:
            way = _ROUTE_NAMES.get(route, route)
            try:
                endpoint = await open_route(self._stack, self._client, address, route, self._login)
                replies.has_result(await probe(endpoint, "query", params))
            except SourceError as error:
                self._note_failure(f"{address} by {way}", error)
                if isinstance(error, HttpError) and error.status == 403:
                    self._refused.append((address, route))
            else:
                backend = Backend(endpoint, self._settings)
                trusted = self._is_named or address.namespace in MONITORING_NAMESPACES
                return Connection(backend, str(address), way, trusted)
        return None

    async def among(self, addresses: Sequence[Address], verifier: Verifier) -> Connection | None:
        """Returns the first backend that knows our pods, or None. Raises if another disagrees."""
        passed: dict[str, tuple[Connection, KnownPods]] = {}
        for address in addresses:
            if address.namespace not in passed and (found := await self._verify(address, verifier)):
                passed[address.namespace] = found
        if not passed:
            return None
        (first, known_pods), *others = passed.values()
        for other, _ in others:
            with suppress(SourceError):
                if await verifier.agree(first.backend.endpoint, other.backend.endpoint, known_pods):
                    continue
            choices = ", ".join(each.address for each, _ in passed.values())
            raise UnverifiedBackendError(
                f"several stores could be meant, and their figures differ: {choices}; "
                "choose one with --prometheus",
                [],
            )
        return first

    async def _verify(
        self, address: Address, verifier: Verifier
    ) -> tuple[Connection, KnownPods] | None:
        if not (reached := await self.reach(address)):
            return None
        try:
            known_pods = await verifier.verify(reached.backend.endpoint, address.namespace)
        except SourceError as error:
            self._note_failure(str(address), error)
            return None
        if not known_pods:
            self.unverified = True
            self._problems.append(f"{address}: it does not show that it knows this cluster's pods")
        elif known_pods.has_usage:
            return reached, known_pods
        self.without_usage = self.without_usage or (reached if known_pods else None)
        return None

    def _note_failure(self, attempt: str, error: SourceError) -> None:
        self._problems.append(f"{attempt}: {_reason(error)}")
        if is_denial(error):
            self.denials.append(self._problems[-1])

    def failure(self) -> NoBackendError:
        problems = "".join(f"\n  {each}" for each in dict.fromkeys(self._problems))
        if self.unverified:
            return UnverifiedBackendError(
                f"found no metrics store that can be taken for this cluster's:{problems}\n"
                "Name yours with --prometheus URL or --prometheus NAMESPACE/SERVICE:PORT",
                self._refused,
                self.denials,
            )
        return NoBackendError(
            f"cannot reach the cluster's metrics store:{problems}\n"
            "Give --prometheus URL, or run `trimtab doctor` for the permissions that are missing",
            self._refused,
            self.denials,
        )


def _reason(error: SourceError) -> str:
    if not isinstance(error, HttpError):
        return str(error)
    advice = (
        "; give --tenant, or --prometheus and --prometheus-token" if error.status == 401 else ""
    )
    return f"{error.status} {error.detail}{advice}"


async def _discover(client: Client, login: Login) -> list[Address]:
    """Lists Services that look like a backend, in the usual namespaces if RBAC forbids all."""

    async def listed(namespace: str) -> list[api.Service]:
        with suppress(HttpError):
            return await client.list(f"/api/v1/namespaces/{namespace}/services", api.Service)
        return []

    scope = "among the cluster's Services"
    try:
        services = await client.list("/api/v1/services", api.Service)
    except HttpError as error:
        if error.status != 403:
            raise
        namespaces = dict.fromkeys((*USUAL_NAMESPACES, client.access.namespace or "default"))
        services = [each for found in await together(*map(listed, namespaces)) for each in found]
        scope = "among the Services that you may list"
    found = candidates(services, login.tenant)[:_MOST_CANDIDATES]
    if not found:
        raise NoBackendError(
            f"found no Prometheus, Thanos, Mimir or VictoriaMetrics {scope}; give --prometheus "
            "URL or --prometheus NAMESPACE/SERVICE:PORT, or try --demo",
            [],
        )
    # Anyone who can create a Service can call it "prometheus".
    if login.holds_secret:
        raise NoBackendError(
            "credentials and headers go only to a store that you name, and these Services look "
            f"like one: {', '.join(map(str, found))}; name yours with --prometheus",
            [],
        )
    return found
