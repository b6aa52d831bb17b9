"""Reads current usage from metrics.k8s.io or kubelets. Nothing is retried before the next poll."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import msgspec

from trimtab.base.errors import InputError, SourceError
from trimtab.base.tasks import together
from trimtab.base.times import SECOND, format_duration
from trimtab.cluster.client.api import Client, KubeletClient, decode_reply
from trimtab.cluster.client.failures import HttpError, Unreachable, http_date, one_line
from trimtab.cluster.client.http import HttpClient, read_body
from trimtab.cluster.lookups import if_forbidden
from trimtab.k8s.wire import schema as api
from trimtab.usage.live import metrics, model
from trimtab.usage.live.options import KubeletOptions
from trimtab.usage.live.summary import Summary, YoungRates, node_sample

_MAX_SUMMARY_BYTES = 32 * 2**20
_MAX_LIST_BYTES = 512 * 2**20
_LIST_TIMEOUTS = 3  # a list covers the whole cluster, so it gets this many times as long
_CLOCK_NOISE = 5 * SECOND  # a Date header has whole seconds, and takes a while to arrive
_JSON = "application/json"
_ONLY_METADATA = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{_JSON}"

_ADDRESS_TYPES = ("InternalIP", "InternalDNS", "Hostname", "ExternalDNS", "ExternalIP")
_USUAL_PORT = 10250

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Settings for reading kubelets. Route `auto` is direct in a pod, else by the API proxy."""

    route: model.KubeletRoute = "auto"
    kubelet_port: int | None = None  # None: the one that each Node names
    kubelet_ca_file: Path | None = None  # None: the cluster's CA
    kubelet_insecure_tls: bool = False
    timeout: int = 10 * SECOND  # for one kubelet's whole reply
    concurrency: int = 32
    expiry: int = model.EXPIRY

    @classmethod
    def of(cls, options: KubeletOptions) -> Self:
        ca_file, insecure = options.kubelet_ca_file, options.kubelet_insecure_tls
        if ca_file and insecure:
            raise InputError("--kubelet-ca-file and --kubelet-insecure-tls conflict; keep one")
        return cls(
            route=options.kubelet_route,
            kubelet_port=options.kubelet_port,
            kubelet_ca_file=ca_file,
            kubelet_insecure_tls=insecure,
        )


class _List(msgspec.Struct, Generic[T]):
    items: list[T] | None


def kubelet_of(node: api.Node) -> model.Kubelet:
    """Finds the address and port of a node's kubelet."""
    metadata, known = node.metadata, node.status.addresses or ()
    addresses = (
        a.get("address") for kind in _ADDRESS_TYPES for a in known if a.get("type") == kind
    )
    endpoint = (node.status.daemon_endpoints or {}).get("kubeletEndpoint", {})
    port, labels = endpoint.get("Port") or _USUAL_PORT, metadata.labels or {}
    return model.Kubelet(
        metadata.name, metadata.uid, labels, next(addresses, None), port, node.ready
    )


class Sampler:
    """Reads nodes, metrics.k8s.io and the kubelets' summaries, with bounded concurrency."""

    def __init__(self, client: Client, sampling: Sampling | None = None) -> None:
        self.client = client
        self.sampling = sampling or Sampling()
        self._semaphore = asyncio.Semaphore(self.sampling.concurrency)
        self._stack = AsyncExitStack()
        self._direct: KubeletClient | None = None
        self._clock_offset = 0
        self._young = YoungRates()

    async def __aenter__(self) -> Self:
        sampling, access = self.sampling, self.client.access
        in_cluster = access.context == "in-cluster"
        if sampling.route == "direct" or (sampling.route == "auto" and in_cluster):
            direct = KubeletClient(access, sampling.kubelet_ca_file, sampling.kubelet_insecure_tls)
            self._direct = await self._stack.enter_async_context(direct)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    def now(self) -> int:
        """Returns the time by the API server's clock, since readings carry the cluster's time."""
        return time.time_ns() // 10**6 + self._clock_offset

    async def kubelets(self, selector: str = "") -> list[model.Kubelet]:
        """Lists the kubelets of the nodes that match a label selector, ready or not."""
        return [kubelet_of(each) for each in await self.listed_nodes(selector)]

    async def node_identities(self, selector: str = "") -> dict[str, model.ObjectIdentity]:
        """Lists nodes' UIDs and creation times by name. It transfers far less than `kubelets`."""
        listed = await self._nodes(api.Object, selector, _ONLY_METADATA)
        return {
            e.metadata.name: model.ObjectIdentity(e.metadata.uid, e.metadata.created)
            for e in listed
        }

    async def listed_nodes(self, selector: str = "", name: str = "") -> list[api.Node]:
        """Lists the Nodes that match a label selector, or only the named one."""
        return await self._nodes(api.Node, selector, _JSON, name)

    async def node_metrics(self, selector: str = "") -> dict[str, model.Reading]:
        """Reads the nodes' usage from metrics.k8s.io in one call, however old the readings are."""
        listed = await self._metrics("nodes", selector)
        return {e.metadata.name: reading for e in listed if (reading := metrics.node_reading(e))}

    async def pod_metrics(self, namespace: str | None, selector: str = "") -> list[model.PodSample]:
        """Reads pods' usage from metrics.k8s.io, in one namespace or, without one, in all."""
        path = f"namespaces/{namespace}/pods" if namespace else "pods"
        return [metrics.pod_sample(each) for each in await self._metrics(path, selector)]

    async def summaries(
        self,
        kubelets: Iterable[model.Kubelet],
        *,
        disks: bool = False,
        take: Callable[[model.NodeSample], None] | None = None,
    ) -> model.KubeletReplies:
        """Reads each kubelet's /stats/summary, and lists failures. `disks` costs it more work.

        `take` gets each sample as it arrives, so none is held in memory or lost by a cancellation.
        """
        began = self.now()
        samples: list[model.NodeSample] = []
        failures: dict[str, str] = {}

        async def read(kubelet: model.Kubelet) -> None:
            try:
                sample = await self.summary(kubelet, disks=disks)
            except SourceError as error:
                failures[kubelet.name] = str(error)
            else:
                (take or samples.append)(sample)

        # Unready nodes go last, since they are likely to hold the semaphore until a timeout.
        await together(*map(read, sorted(kubelets, key=lambda each: not each.ready)))
        samples.sort(key=lambda each: each.name)
        return model.KubeletReplies(began, tuple(samples), dict(sorted(failures.items())))

    async def summary(self, kubelet: model.Kubelet, *, disks: bool = False) -> model.NodeSample:
        query = {} if disks else {"only_cpu_and_memory": "true"}
        async with self._semaphore:
            summary = await self._by_route(kubelet, query)
        if summary.node.node_name not in ("", kubelet.name):
            other = one_line(summary.node.node_name)
            raise SourceError(f"the kubelet of {other} answered; check the Node's address and port")
        sample = node_sample(kubelet.name, summary, self.sampling.expiry)
        if sample.usage and (age := self.now() - sample.usage.time) > self.sampling.expiry:
            raise SourceError(
                f"its readings are {format_duration(age, terms=2)} old; "
                "check the node's clock and its kubelet"
            )
        return self._young.corrected(sample, self.now())

    async def _by_route(self, kubelet: model.Kubelet, query: Mapping[str, str]) -> Summary:
        if not self._direct:
            return await self._by_proxy(kubelet, query)
        try:
            return await self._directly(self._direct, kubelet, query)
        except SourceError as error:
            if self.sampling.route == "direct":
                raise
            try:
                return await self._by_proxy(kubelet, query)
            except SourceError:
                raise error from None

    async def _by_proxy(self, kubelet: model.Kubelet, query: Mapping[str, str]) -> Summary:
        port = f":{self.sampling.kubelet_port}" if self.sampling.kubelet_port else ""
        path = f"/api/v1/nodes/{kubelet.name}{port}/proxy/stats/summary"
        return await self._summary(self.client, path, query, "nodes/proxy")

    async def _directly(
        self, client: KubeletClient, kubelet: model.Kubelet, query: Mapping[str, str]
    ) -> Summary:
        if not kubelet.address:
            raise SourceError("its Node has no address; use --kubelet-route proxy")
        server = client.at(kubelet.address, self.sampling.kubelet_port or kubelet.port)
        try:
            return await self._summary(server, "/stats/summary", query, "nodes/stats")
        except Unreachable as error:
            if not error.permanent:
                raise
            raise SourceError(
                f"{error} (--kubelet-ca-file), or use --kubelet-route proxy"
            ) from None

    async def _summary(
        self, server: HttpClient, path: str, query: Mapping[str, str], resource: str
    ) -> Summary:
        with if_forbidden(f"reading a kubelet needs `get` on {resource}"):
            return await self._get(
                server, path, query, Summary, _JSON, self.sampling.timeout, _MAX_SUMMARY_BYTES
            )

    async def _nodes(self, item: type[T], selector: str, accept: str, name: str = "") -> list[T]:
        # Version 0 is answered from the API server's memory, and spares etcd.
        query = {"labelSelector": selector, "resourceVersion": "0"}
        query["fieldSelector"] = name and f"metadata.name={name}"
        return await self._list("/api/v1/nodes", query, item, accept)

    async def _metrics(self, path: str, selector: str) -> list[metrics.MetricsItem]:
        query = {"labelSelector": selector}
        try:
            return await self._list(f"{metrics.PATH}/{path}", query, metrics.MetricsItem, _JSON)
        except HttpError as error:
            if error.status not in (404, 503):
                raise
            raise SourceError(
                f"metrics.k8s.io answered {error.status}; install or fix metrics-server"
            ) from None

    async def _list(
        self, path: str, query: Mapping[str, str], item: type[T], accept: str
    ) -> list[T]:
        whole: Any = _List[item]  # type: ignore[valid-type]
        timeout = _LIST_TIMEOUTS * self.sampling.timeout
        try:
            found = await self._get(
                self.client, path, query, whole, accept, timeout, _MAX_LIST_BYTES
            )
        except HttpError as error:
            if error.status == 400 and query["labelSelector"]:
                raise InputError(f"the selector is not valid: {error.detail}") from None
            raise
        return found.items or []

    async def _get(
        self,
        server: HttpClient,
        path: str,
        query: Mapping[str, str],
        type: type[T],
        accept: str,
        timeout: int,
        limit: int,
    ) -> T:
        encoding = "gzip" if self.client.access.compression else "identity"
        headers = {"Accept": accept, "Accept-Encoding": encoding}
        params = [(name, value) for name, value in query.items() if value]
        try:
            async with (
                asyncio.timeout(timeout / SECOND),
                server.request("GET", path, params=params, headers=headers) as response,
            ):
                if path == "/api/v1/nodes" or path.startswith(metrics.PATH):
                    self._set_clock(response.headers.get("Date", ""))
                body = await read_body(response, limit)
        except TimeoutError:
            raise Unreachable(
                f"{server.url}{path} gave no whole answer in {format_duration(timeout)}",
                timed_out=True,
            ) from None
        return decode_reply(body, type, f"{server.url}{path}")

    def _set_clock(self, date: str) -> None:
        if (seconds := http_date(date)) is not None:
            offset = seconds * SECOND - time.time_ns() // 10**6
            self._clock_offset = offset if abs(offset) > _CLOCK_NOISE else 0
