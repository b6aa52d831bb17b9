"""Reads pods' present usage, from metrics.k8s.io, a metrics backend or Heapster."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from trimtab.base.errors import InputError, SourceError
from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.times import MINUTE, Span, format_time, parse_duration, to_millis
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError, one_line
from trimtab.cluster.client.http import read_body
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.autoscalers import milli
from trimtab.sizing.hpa.metrics import WHOLE_POD, HpaReading, HpaSample, MetricError, PodState
from trimtab.usage.live.metrics import PATH
from trimtab.usage.profiling.rates import pod_usage
from trimtab.usage.samples import PodUsage
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.naming import CPU, MEMORY, Naming
from trimtab.usage.sources.prometheus.series import Matcher, Piece, Selector, whole_series
from trimtab.usage.sources.prometheus.translation import SchemeReader

Samples = dict[str, HpaSample] | MetricError  # by pod, or why the controller gets none either
UsageSource = Callable[[str, Sequence[PodState]], Awaitable[Samples]]  # given a namespace's pods

FRESH = 5 * MINUTE
_RATE_WINDOW = MINUTE
_TO_MILLI: dict[Resource, int] = {"cpu": 1, "memory": 1000}
_RESOLUTION = MINUTE
_LONGEST_LIST = 2000  # characters of pod names in one URL
_MAX_REPLY_BYTES = 32 * 2**20


class _Container(api.Fields):
    name: str
    usage: dict[str, str] | None = None


class _PodMetrics(api.Fields):
    metadata: api.Metadata
    timestamp: datetime
    window: str = "0"
    containers: list[_Container] | None = None


async def from_metrics_api(client: Client, namespace: str, _: Sequence[PodState]) -> Samples:
    try:
        items = await client.list(f"{PATH}/namespaces/{namespace}/pods", _PodMetrics)
        return {item.metadata.name: _sample(item) for item in items}
    except InputError as error:
        raise SourceError(f"metrics.k8s.io gave a wrong figure: {error}") from None
    except HttpError as error:
        if error.status == 404 or error.status >= 500:
            return MetricError(f"metrics.k8s.io answers {error.status}; check metrics-server")
        raise SourceError(
            f"cannot read the usage in {namespace} ({error.status}: {error.detail}); it needs "
            "`list` on pods.metrics.k8s.io, or --source prometheus"
        ) from None


def _sample(item: _PodMetrics) -> HpaSample:
    containers = {
        each.name: {resource: milli(text) for resource, text in (each.usage or {}).items()}
        for each in item.containers or ()
    }
    time, window = to_millis(item.timestamp), parse_duration(item.window)
    return HpaSample(containers, time, window, item.metadata.labels or {})


async def from_backend(
    backend: Backend, naming: Naming, now: int, namespace: str, pods: Sequence[PodState]
) -> Samples:
    names = naming.usage
    matchers = (
        Matcher(names.namespace, "=", namespace),
        Matcher(names.container, "!=", ""),
        *naming.cluster,
    )
    selectors = [Selector(metric, matchers) for metric in (CPU, MEMORY)]
    pieces: dict[tuple[str | None, ...], list[Piece]] = defaultdict(list)
    for piece in await SchemeReader(backend, naming).samples(
        selectors, Span(now - FRESH, now + 1), few=True
    ):
        pieces[tuple(map(piece.labels.get, (names.pod, names.container, "__name__")))].append(piece)

    def usage(pod: str, container: str) -> PodUsage:
        cpu, memory = (list(whole_series(pieces[pod, container, m])) for m in (CPU, MEMORY))
        return pod_usage(pod, "", cpu=cpu, memory=memory)

    return {
        pod.name: _latest(
            {c.name: usage(pod.name, c.name) for c in pod.spec.containers if c.role != "init"}
        )
        for pod in pods
    }


def _latest(containers: dict[str, PodUsage]) -> HpaSample:
    """Builds a pod's sample: the latest memory, and the mean CPU of the last sampled minute."""
    figures: dict[str, dict[str, int]] = {name: {} for name in containers}
    times = []
    for name, usage in containers.items():
        ends, cores, lengths = usage.cpu
        if len(ends):
            recent = ends > ends[-1] - _RATE_WINDOW
            mean = float(np.average(cores[recent], weights=lengths[recent]))
            figures[name]["cpu"] = math.ceil(round(mean * 1000, 6))
            times.append(int(ends[-1]))
        if len(usage.memory.times):
            figures[name]["memory"] = round(usage.memory.values[-1]) * 1000
            times.append(int(usage.memory.times[-1]))
    return HpaSample(figures, min(times, default=0), _RATE_WINDOW)


class _Point(msgspec.Struct):
    timestamp: Annotated[datetime, msgspec.Meta(tz=True)]
    value: Annotated[int, msgspec.Meta(ge=0)]


class _Item(msgspec.Struct):
    metrics: list[_Point] | None = None


class _Reply(msgspec.Struct):
    items: list[_Item] | None


class Heapster(NamedTuple):
    """Reads usage from Heapster's model API, through the API server's service proxy."""

    client: Client
    namespace: str
    service: str  # [SCHEME:]NAME[:PORT]
    now: int

    async def read(self, namespace: str, pods: Sequence[PodState]) -> Samples:
        names = [pod.name for pod in pods if pod.phase == "Running" and not pod.deleted]
        readings: dict[Resource, dict[str, HpaReading]] = {each: {} for each in RESOURCES}
        for resource, found in readings.items():
            for batch in _batches(names):
                found |= newest(await self._get(model_path(namespace, batch, resource)), batch)
        return as_samples(readings)

    async def _get(self, path: str) -> bytes:
        proxy = f"/api/v1/namespaces/{self.namespace}/services/{self.service}/proxy"
        start = [("start", format_time(self.now - FRESH))]
        try:
            async with self.client.request("GET", proxy + path, params=start) as response:
                return await read_body(response, _MAX_REPLY_BYTES)
        except HttpError as error:
            advice = "check --heapster-namespace and --heapster-service"
            if error.status == 403:
                advice = "it needs `get` on services/proxy"
            raise SourceError(
                f"Heapster at {self.namespace}/{self.service} gave no metrics ({error.status}: "
                f"{error.detail}); {advice}"
            ) from None


def model_path(namespace: str, pods: Sequence[str], resource: Resource) -> str:
    names = ",".join(pods)
    return f"/api/v1/model/namespaces/{namespace}/pod-list/{names}/metrics/{resource}-usage"


def newest(body: bytes, pods: Sequence[str]) -> dict[str, HpaReading]:
    """Returns each pod's newest reading from Heapster's reply, which is in the order of `pods`."""
    try:
        items = msgspec.json.decode(body, type=_Reply).items or []
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise SourceError(
            f"the reply is not Heapster's ({one_line(str(error))}); check --heapster-service"
        ) from None
    if len(items) != len(pods):
        raise SourceError(f"Heapster answered for {len(items)} pods when asked for {len(pods)}")
    return {
        pod: HpaReading(point.value, to_millis(point.timestamp))
        for pod, item in zip(pods, items, strict=True)
        if (point := max(item.metrics or (), key=lambda each: each.timestamp, default=None))
    }


def as_samples(readings: dict[Resource, dict[str, HpaReading]]) -> dict[str, HpaSample]:
    samples = {}
    for pod in {pod for found in readings.values() for pod in found}:
        own = {resource: found[pod] for resource, found in readings.items() if pod in found}
        usage = {str(r): reading.value * _TO_MILLI[r] for r, reading in own.items()}
        oldest = min(reading.time for reading in own.values())
        samples[pod] = HpaSample({WHOLE_POD: usage}, oldest, _RESOLUTION)
    return samples


def _batches(names: Sequence[str]) -> Iterator[Sequence[str]]:
    size = _LONGEST_LIST // (max(map(len, names), default=0) + 1)
    return (names[start : start + size] for start in range(0, len(names), size))
