"""Connects to the metrics backend that the user named, or searches the cluster for one."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import aiohttp
import msgspec
from yarl import URL

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import Secret
from trimtab.cluster.client.http import Authorizer, Endpoint, Server, Tls
from trimtab.cluster.client.portforward import forward
from trimtab.k8s.wire import schema as api
from trimtab.usage.sources.prometheus.discovery import Address, BackendService, ServicePort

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
        in_header = any(isinstance(value, Secret) for value in self.headers.values())
        return bool(self.authorizer or self.tls.cert_file or in_header)

    @property
    def survives_proxy(self) -> bool:
        """Whether it works by the service proxy, which drops `Authorization` and TLS settings."""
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


async def open_url(stack: AsyncExitStack, url: str, login: Login, **more: Any) -> Server:
    server = Server(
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
) -> Endpoint:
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


class _NamedPort(api.Port):
    name: str = ""


class _Container(api.Fields):
    ports: Sequence[_NamedPort] = ()


class _Pod(api.Fields):
    """A pod with its IP address and the names of its ports, which the shared schema leaves out."""

    class Spec(api.Fields):
        containers: list[_Container]

    class Status(api.Fields):
        conditions: Sequence[api.Condition] = ()
        pod_ip: str = msgspec.field(default="", name="podIP")

    metadata: api.PodMetadata
    spec: Spec
    status: Status


async def _service(client: Client, address: Address) -> tuple[BackendService, ServicePort]:
    path = f"/api/v1/namespaces/{address.namespace}/services/{address.service}"
    service = await client.get(path, BackendService)
    for port in service.spec.ports or []:
        if address.port in (str(port.port), port.name):
            return service, port
    raise SourceError(f"the Service has no port {address.port}; check --prometheus")


async def _ready_pod(
    client: Client, service: BackendService, port: ServicePort
) -> tuple[_Pod, int]:
    """Returns a ready pod behind the Service, and the port on it."""
    selector = ",".join(f"{key}={value}" for key, value in (service.spec.selector or {}).items())
    pods: Sequence[_Pod] = ()
    if selector:
        path = f"/api/v1/namespaces/{service.metadata.namespace}/pods"
        pods = await client.list(path, _Pod, label_selector=selector)
    for pod in pods:
        named = {p.name: p.container_port for each in pod.spec.containers for p in each.ports}
        target = port.target_port
        number = named.get(target) if isinstance(target, str) else target or port.port
        ready = api.Condition("Ready", "True") in pod.status.conditions
        if number and ready and not pod.metadata.deletion_timestamp:
            return pod, number
    raise SourceError("the Service has no ready pod; check it, or give --prometheus URL")
