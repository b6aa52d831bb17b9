"""Reads pods' present usage from Heapster's model API, through the API server's service proxy."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec

from trimtab.base.errors import SourceError
from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.times import MINUTE, format_time, to_millis
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import one_line
from trimtab.cluster.client.http import HttpError, read_body
from trimtab.features.autoscale.readers.usage import FRESH, Samples
from trimtab.sizing.hpa.metrics import WHOLE_POD, HpaReading, HpaSample, PodState

_TO_MILLI: dict[Resource, int] = {"cpu": 1, "memory": 1000}
_RESOLUTION = MINUTE
_LONGEST_LIST = 2000  # characters of pod names in one URL
_MAX_REPLY_BYTES = 32 * 2**20


class _Point(msgspec.Struct):
    timestamp: Annotated[datetime, msgspec.Meta(tz=True)]
    value: Annotated[int, msgspec.Meta(ge=0)]


class _Item(msgspec.Struct):
    metrics: list[_Point] | None = None


class _Reply(msgspec.Struct):
    items: list[_Item] | None


class Heapster(NamedTuple):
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
    """The reply's items have no names, only the order in which they were asked for."""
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
