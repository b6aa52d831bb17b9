"""Reads one namespace's HPAs, each with all the inputs that the HPA controller uses."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.features.autoscale.logic.assessment import Watched
from trimtab.features.autoscale.logic.controller_state import Rescale
from trimtab.features.autoscale.logic.explanation import name_of
from trimtab.features.autoscale.readers.custom_metrics import read_supplied
from trimtab.features.autoscale.readers.objects import read_pods, read_rescales, read_scale
from trimtab.features.autoscale.readers.usage import Samples, UsageSource
from trimtab.k8s.autoscaling import Metric
from trimtab.k8s.selectors import LabelIndex, parse_selector
from trimtab.k8s.wire.autoscalers import Hpa, autoscaler
from trimtab.k8s.wire.schema import Condition, millis
from trimtab.k8s.workloads import Requirement
from trimtab.sizing.hpa.controller import HpaInputs, reads_metrics
from trimtab.sizing.hpa.metrics import (
    WHOLE_POD,
    HpaSample,
    MetricError,
    PodState,
    Scale,
    readings_of,
)

_CONCURRENT_SCALES = 8


class NamespaceReader:
    """Reads a namespace's scales, pods and usage once, for all of its HPAs."""

    def __init__(self, client: Client, name: str, hpas: Sequence[Hpa]) -> None:
        self._client, self._name, self._hpas = client, name, hpas
        self.pods: dict[str, PodState] = {}
        self.samples: Samples = {}
        self.events: Mapping[str, Sequence[Rescale]] | None = {}
        self._scales: dict[str, Scale | Note] = {}
        self._selectors: dict[str, tuple[Requirement, ...]] = {}
        self._claims: dict[str, list[str]] = defaultdict(list)  # the HPAs of each pod
        self._pod_list: list[PodState] = []
        self._sampled: list[str] = []  # the names of the pods in `samples`
        self._pod_index = self._sample_index = LabelIndex([])

    async def read(self) -> None:
        """Reads every HPA's scale, even one not asked about, since it may select the same pods."""
        slots = asyncio.Semaphore(_CONCURRENT_SCALES)

        async def scale(hpa: Hpa) -> None:
            async with slots:
                found = await read_scale(self._client, self._name, hpa.spec.scale_target_ref)
            self._scales[hpa.metadata.name] = found

        await together(*map(scale, self._hpas))
        self._pod_list = await read_pods(self._client, self._name)
        self.pods = {pod.name: pod for pod in self._pod_list}
        self._pod_index = LabelIndex([pod.labels for pod in self._pod_list])
        if self._hpas:
            self.events = await read_rescales(self._client, self._name)
        for hpa in self._hpas:
            name, found = hpa.metadata.name, self._scales[hpa.metadata.name]
            if isinstance(found, Scale):
                with suppress(InputError):
                    self._selectors[name] = parse_selector(found.selector)
                for pod in self.pods_of(hpa) if reads_metrics(autoscaler(hpa), found) else ():
                    self._claims[pod.name].append(name)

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

    async def watched(self, hpa: Hpa, clock: Callable[[], int], *, own_source: bool) -> Watched:
        """Gathers one HPA's inputs. `own_source` means the controller's source of usage."""
        name, target, spec = hpa.metadata.name, hpa.spec.scale_target_ref, autoscaler(hpa)
        scale, workload = self._scales[name], f"{target.kind}/{target.name}"
        if isinstance(scale, Note):
            return Watched(self._name, workload, spec, scale)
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
        rivals = {rival for pod in pods for rival in self._claims[pod.name]} - {name}
        seen = HpaInputs(
            clock(),
            scale if self._selectors.get(name) else scale._replace(selector=""),
            pods,
            samples,
            {index: each.value for index, each in found.items()},
            sorted(rivals),
            (hpa.status.condition("ScaledToZero") or Condition()).status == "True",
        )
        conditions = filter(None, map(hpa.status.condition, ("AbleToScale", "ScalingActive")))
        return Watched(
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
    """Names the metrics that this source lacks, though the controller's source may have them."""
    whole = any(WHOLE_POD in sample.containers for sample in samples.values())
    return {
        index: "is not told apart by this source"
        if whole and metric.container
        else "is not in this source"
        for index, metric in enumerate(metrics)
        if metric.of_resource and not readings_of(samples, metric.name, metric.container)
    }
