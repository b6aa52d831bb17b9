"""Reads every input of one namespace's HPAs, custom and external metrics included."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.http import read_body
from trimtab.cluster.permissions import server_version
from trimtab.features.autoscale.logic.assessment import ObservedHpa, Rescale
from trimtab.features.autoscale.logic.explanation import name_of
from trimtab.features.autoscale.readers import objects
from trimtab.features.autoscale.readers.usage import Samples, UsageSource
from trimtab.k8s.autoscaling import Metric
from trimtab.k8s.selectors import LabelIndex, parse_selector, selector_text
from trimtab.k8s.versions import parse_version
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.autoscalers import Hpa, MetricSource, autoscaler, milli, source_of
from trimtab.k8s.wire.schema import Condition, millis
from trimtab.k8s.workloads import ObjectReference, Requirement
from trimtab.sizing.hpa.controller import HpaInputs, MetricValues, may_wake, reads_metrics
from trimtab.sizing.hpa.metrics import (
    WHOLE_POD,
    HpaReading,
    HpaSample,
    MetricError,
    PodState,
    Scale,
    readings_of,
)

_CUSTOM = ("/apis/custom.metrics.k8s.io/v1beta2", "/apis/custom.metrics.k8s.io/v1beta1")
_EXTERNAL = ("/apis/external.metrics.k8s.io/v1beta1",)
_TIMEOUT_SECONDS = 30
_MAX_REPLY_BYTES = 64 * 2**20
_CONCURRENT_SCALES = 8


class _Value(api.Fields):
    value: str
    described_object: ObjectReference = ObjectReference()


class _Values(api.Fields):
    items: list[_Value] | None = None


class SuppliedMetric(NamedTuple):
    """The value of a custom or external metric, and where it came from."""

    value: MetricValues
    from_status: bool = False
    unknown: str = ""  # why it cannot be told whether the controller has it


async def read_supplied(
    client: Client, hpa: Hpa, index: int, metric: Metric, scale: Scale, pods: Sequence[PodState]
) -> SuppliedMetric:
    """Reads a custom or external metric from its API or, if forbidden, from the HPA's status."""
    try:
        items = await _ask(client, hpa, index, metric, scale)
        values = [(each.described_object.name, milli(each.value)) for each in items]
    except (SourceError, InputError, ValueError, RecursionError) as error:
        if isinstance(error, HttpError) and error.status != 403:
            return SuppliedMetric(MetricError(f"its API answers {error.status} ({error.detail})"))
        if (value := _in_status(hpa, index, metric, scale, pods)) is not None:
            return SuppliedMetric(value, from_status=True)
        why = error.detail if isinstance(error, HttpError) else str(error)
        unknown = f"is not in the HPA's status and could not be read ({why})"
        return SuppliedMetric(MetricError(unknown), unknown=unknown)
    if not values:
        return SuppliedMetric(MetricError("its API has no value for it"))
    if metric.type == "Pods":
        return SuppliedMetric({pod: HpaReading(value) for pod, value in values})
    return SuppliedMetric(sum(value for _, value in values))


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
    """Gives the part of the API's path that names the object of an Object metric."""
    target = source.described_object
    group = target.api_version.rpartition("/")[0]
    if (group, target.kind) == ("", "Namespace"):
        return "metrics"
    plural = (await objects.resource_of(client, target)).plural
    return f"{f'{plural}.{group}'.rstrip('.')}/{target.name}"


def _in_status(
    hpa: Hpa, index: int, metric: Metric, scale: Scale, pods: Sequence[PodState]
) -> MetricValues | None:
    """Returns the metric's value from the HPA's status, or None if the status lacks it."""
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


class NamespaceReader:
    """Reads a namespace's scales, pods and usage once, for all of its HPAs."""

    def __init__(self, client: Client, name: str, hpas: Sequence[Hpa]) -> None:
        self._client, self._name, self._hpas = client, name, hpas
        self.pods: dict[str, PodState] = {}
        self.samples: Samples = {}
        self.events: Mapping[str, Sequence[Rescale]] | None = {}
        self._scales: dict[str, Scale | Note] = {}
        self._selectors: dict[str, tuple[Requirement, ...]] = {}
        self._hpas_by_pod: dict[str, list[str]] = defaultdict(list)  # the HPAs of each pod
        self._pod_list: list[PodState] = []
        self._sampled: list[str] = []  # the names of the pods in `samples`
        self._pod_index = self._sample_index = LabelIndex([])

    async def read(self) -> None:
        """Reads the namespace's pods, Events and every HPA's scale, as HPAs may share pods."""
        slots = asyncio.Semaphore(_CONCURRENT_SCALES)

        async def scale(hpa: Hpa) -> None:
            async with slots:
                found = await objects.read_scale(
                    self._client, self._name, hpa.spec.scale_target_ref
                )
            self._scales[hpa.metadata.name] = found

        await together(*map(scale, self._hpas))
        self._pod_list = await objects.read_pods(self._client, self._name)
        self.pods = {pod.name: pod for pod in self._pod_list}
        self._pod_index = LabelIndex([pod.labels for pod in self._pod_list])
        if self._hpas:
            self.events = await objects.read_rescales(self._client, self._name)
        for hpa in self._hpas:
            name, found = hpa.metadata.name, self._scales[hpa.metadata.name]
            if isinstance(found, Scale):
                with suppress(InputError):
                    self._selectors[name] = parse_selector(found.selector)
                for pod in self.pods_of(hpa) if reads_metrics(autoscaler(hpa), found) else ():
                    self._hpas_by_pod[pod.name].append(name)

    async def measure(self, source: UsageSource, pods: Sequence[PodState]) -> None:
        self.samples = await source(self._name, pods)
        if not isinstance(self.samples, MetricError):
            self._sampled = list(self.samples)
            self._sample_index = LabelIndex([each.labels for each in self.samples.values()])

    def matching(self, selector: Sequence[Requirement]) -> list[PodState]:
        return [self._pod_list[number] for number in self._pod_index.select(selector)]

    def pods_of(self, hpa: Hpa) -> list[PodState]:
        selector = self._selectors.get(hpa.metadata.name)
        return self.matching(selector) if selector else []

    async def observe(self, hpa: Hpa, clock: Callable[[], int], *, own_source: bool) -> ObservedHpa:
        """Gathers one HPA's inputs. `own_source` is True if usage came from metrics.k8s.io."""
        name, target, spec = hpa.metadata.name, hpa.spec.scale_target_ref, autoscaler(hpa)
        scale, workload = self._scales[name], f"{target.kind}/{target.name}"
        if isinstance(scale, Note):
            return ObservedHpa(self._name, workload, spec, scale)
        pods = self.pods_of(hpa)
        samples = self._samples_of(name, pods)
        found = {
            index: await read_supplied(self._client, hpa, index, metric, scale, pods)
            for index, metric in enumerate(spec.metrics)
            if not metric.of_resource
        }
        unknown = {index: each.unknown for index, each in found.items() if each.unknown}
        if not own_source and isinstance(samples, dict) and any(p.phase == "Running" for p in pods):
            unknown |= _lacking(spec.metrics, samples)
        overlapping = {other for pod in pods for other in self._hpas_by_pod[pod.name]} - {name}
        seen = HpaInputs(
            clock(),
            scale if self._selectors.get(name) else scale._replace(selector=""),
            pods,
            samples,
            {index: each.value for index, each in found.items()},
            sorted(overlapping),
            not scale.replicas and await self._may_wake(hpa),
        )
        conditions = filter(None, map(hpa.status.condition, ("AbleToScale", "ScalingActive")))
        return ObservedHpa(
            self._name,
            workload,
            spec,
            seen,
            (self.events or {}).get(hpa.metadata.uid, ()),
            millis(hpa.status.last_scale_time),
            next((each.message for each in conditions if each.status == "False"), ""),
            unknown,
            [
                f"The value of {name_of(spec.metrics[index])} is from the HPA's status."
                for index, each in found.items()
                if each.from_status
            ],
        )

    async def _may_wake(self, hpa: Hpa) -> bool:
        marked = (hpa.status.condition("ScaledToZero") or Condition()).status == "True"
        spec = autoscaler(hpa)
        if spec.min_replicas and not marked:  # no release wakes it
            return False
        version = parse_version(await server_version(self._client))
        return may_wake(spec, version, scaled_to_zero=marked)

    def _samples_of(self, hpa: str, pods: Sequence[PodState]) -> Samples:
        """Gives the pods' samples, with those of deleted pods that the metrics API still has."""
        if isinstance(self.samples, MetricError):
            return self.samples
        selector = self._selectors.get(hpa)
        labelled = (
            [self._sampled[i] for i in self._sample_index.select(selector)] if selector else []
        )
        names = {*(n for n in labelled if n not in self.pods), *(pod.name for pod in pods)}
        return {name: self.samples[name] for name in names if name in self.samples}


def _lacking(metrics: Sequence[Metric], samples: Mapping[str, HpaSample]) -> dict[int, str]:
    """Maps the index of each resource metric that `samples` lacks to the reason for the gap."""
    whole = any(WHOLE_POD in sample.containers for sample in samples.values())
    return {
        index: "is not told apart by this source"
        if whole and metric.container
        else "is not in this source"
        for index, metric in enumerate(metrics)
        if metric.of_resource and not readings_of(samples, metric.name, metric.container)
    }
