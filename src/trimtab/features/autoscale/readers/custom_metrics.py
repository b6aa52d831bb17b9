"""Reads custom and external metrics from their APIs or, if that is forbidden, an HPA's status."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from trimtab.base.errors import InputError, SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError, read_body
from trimtab.features.autoscale.readers.objects import resource_of
from trimtab.k8s.autoscaling import Metric
from trimtab.k8s.selectors import selector_text
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.autoscalers import Hpa, MetricSource, milli, source_of
from trimtab.k8s.workloads import ObjectReference
from trimtab.sizing.hpa.controller import MetricValues
from trimtab.sizing.hpa.metrics import HpaReading, MetricError, PodState, Scale

_CUSTOM = ("/apis/custom.metrics.k8s.io/v1beta2", "/apis/custom.metrics.k8s.io/v1beta1")
_EXTERNAL = ("/apis/external.metrics.k8s.io/v1beta1",)
_TIMEOUT_SECONDS = 30
_MAX_REPLY_BYTES = 64 * 2**20


class _Value(api.Fields):
    value: str
    described_object: ObjectReference = ObjectReference()


class _Values(api.Fields):
    items: list[_Value] | None = None


class Found(NamedTuple):
    """The value of a custom or external metric, and where it came from."""

    value: MetricValues
    from_status: bool = False
    unknown: str = ""  # why it cannot be told whether the controller has it


async def read_supplied(
    client: Client, hpa: Hpa, index: int, metric: Metric, scale: Scale, pods: Sequence[PodState]
) -> Found:
    try:
        items = await _ask(client, hpa, index, metric, scale)
        values = [(each.described_object.name, milli(each.value)) for each in items]
    except (SourceError, InputError, ValueError, RecursionError) as error:
        if isinstance(error, HttpError) and error.status != 403:
            return Found(MetricError(f"its API answers {error.status} ({error.detail})"))
        if (value := _in_status(hpa, index, metric, scale, pods)) is not None:
            return Found(value, from_status=True)
        why = error.detail if isinstance(error, HttpError) else str(error)
        unknown = f"is not in the HPA's status and could not be read ({why})"
        return Found(MetricError(unknown), unknown=unknown)
    if not values:
        return Found(MetricError("its API has no value for it"))
    if metric.type == "Pods":
        return Found({pod: HpaReading(value) for pod, value in values})
    return Found(sum(value for _, value in values))


async def _ask(client: Client, hpa: Hpa, index: int, metric: Metric, scale: Scale) -> list[_Value]:
    source = source_of((hpa.spec.metrics or [])[index])
    own = selector_text(source.metric.selector.requirements if source.metric.selector else ())
    roots: Sequence[str] = _CUSTOM
    if metric.type == "External":
        roots, path, query = _EXTERNAL, metric.name, {"labelSelector": own}
    elif metric.type == "Pods":
        path = f"pods/*/{metric.name}"
        query = {"labelSelector": scale.selector, "metricLabelSelector": own}
    else:
        path, query = (
            f"{await _described(client, source)}/{metric.name}",
            {"metricLabelSelector": own},
        )
    params = [(key, value) for key, value in query.items() if value]

    async def ask(root: str) -> list[_Value]:
        url = f"{root}/namespaces/{hpa.metadata.namespace}/{path}"
        async with client.request("GET", url, params=params, timeout=_TIMEOUT_SECONDS) as response:
            body = await read_body(response, _MAX_REPLY_BYTES)
        return msgspec.json.decode(body, type=_Values).items or []

    try:
        return await ask(roots[0])
    except HttpError as error:
        if error.status != 404 or len(roots) == 1:
            raise
    return await ask(roots[1])


async def _described(client: Client, source: MetricSource) -> str:
    target = source.described_object
    group = target.api_version.rpartition("/")[0]
    if (group, target.kind) == ("", "Namespace"):
        return "metrics"
    plural = (await resource_of(client, target)).plural
    return f"{f'{plural}.{group}'.rstrip('.')}/{target.name}"


def _in_status(
    hpa: Hpa, index: int, metric: Metric, scale: Scale, pods: Sequence[PodState]
) -> MetricValues | None:
    reported = hpa.status.current_metrics or []
    if index >= len(reported) or (source := source_of(reported[index])).metric.name != metric.name:
        return None
    total, average = source.current.value, source.current.average_value
    if metric.goal == "Value":
        return milli(total) if total else None
    if not average:
        return None
    if metric.type == "Pods":
        return {pod.name: HpaReading(milli(average)) for pod in pods}
    # The average is over the replicas that there were at the controller's last pass.
    return milli(average) * (hpa.status.current_replicas or scale.running)
