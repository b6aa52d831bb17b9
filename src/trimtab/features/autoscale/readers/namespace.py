"""One namespace's HPAs, each joined with all that the controller goes by."""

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
from trimtab.features.autoscale.logic.labels import LabelIndex
from trimtab.features.autoscale.readers.custom_metrics import read_supplied
from trimtab.features.autoscale.readers.objects import Hpa, read_pods, read_rescales, read_scale
from trimtab.features.autoscale.readers.usage import Samples, UsageSource
from trimtab.k8s.autoscaling import Metric
from trimtab.k8s.selectors import parse_selector
from trimtab.k8s.wire.autoscalers import autoscaler
from trimtab.k8s.wire.convert import instant
from trimtab.k8s.workloads import Requirement
from trimtab.sizing.hpa.decision import Situation, measures
from trimtab.sizing.hpa.observed import WHOLE_POD, PodState, Sample, Scale, Unmeasured
from trimtab.sizing.hpa.pods import readings_of

_CONCURRENT_SCALES = 8


class NamespaceReader:
    def __init__(self, client: Client, name: str, hpas: Sequence[Hpa]) -> None:
        self._client, self._name, self._hpas = client, name, hpas
        self.pods: dict[str, PodState] = {}
        self.samples: Samples = {}
        self.events: Mapping[str, Sequence[Rescale]] | None = {}
        self._scales: dict[str, Scale | Note] = {}
        self._selectors: dict[str, tuple[Requirement, ...]] = {}
        self._claims: dict[str, list[str]] = defaultdict(list)  # the HPAs of each pod
        self._pod_index = self._sample_index = LabelIndex({})

    async def read(self) -> None:
        """Also the HPAs that were not asked about, since one may claim the same pods."""
        turns = asyncio.Semaphore(_CONCURRENT_SCALES)

        async def scale(hpa: Hpa) -> None:
            async with turns:
                found = await read_scale(self._client, self._name, hpa.spec.scale_target_ref)
            self._scales[hpa.metadata.name] = found

        await together(*map(scale, self._hpas))
        self.pods = {pod.name: pod for pod in await read_pods(self._client, self._name)}
        self._pod_index = LabelIndex({name: pod.labels for name, pod in self.pods.items()})
        if self._hpas:
            self.events = await read_rescales(self._client, self._name)
        for hpa in self._hpas:
            name, found = hpa.metadata.name, self._scales[hpa.metadata.name]
            if isinstance(found, Scale):
                with suppress(InputError):
                    self._selectors[name] = parse_selector(found.selector)
                for pod in self.pods_of(hpa) if measures(autoscaler(hpa), found) else ():
                    self._claims[pod.name].append(name)

    async def measure(self, source: UsageSource, pods: Sequence[PodState]) -> None:
        self.samples = await source(self._name, pods)
        if not isinstance(self.samples, Unmeasured):
            self._sample_index = LabelIndex({pod: s.labels for pod, s in self.samples.items()})

    def matching(self, selector: Sequence[Requirement]) -> list[PodState]:
        return [self.pods[name] for name in self._pod_index.matching(selector)]

    def pods_of(self, hpa: Hpa) -> list[PodState]:
        selector = self._selectors.get(hpa.metadata.name)
        return self.matching(selector) if selector else []

    async def watched(self, hpa: Hpa, clock: Callable[[], int], *, own_source: bool) -> Watched:
        """`own_source` is whether the usage was read where the controller reads it."""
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
        seen = Situation(
            clock(),
            scale if self._selectors.get(name) else scale._replace(selector=""),
            pods,
            samples,
            {index: each.value for index, each in found.items()},
            sorted(rivals),
            hpa.condition("ScaledToZero").status == "True",
        )
        conditions = map(hpa.condition, ("AbleToScale", "ScalingActive"))
        return Watched(
            self._name,
            workload,
            spec,
            seen,
            (self.events or {}).get(hpa.metadata.uid, ()),
            instant(hpa.status.last_scale_time),
            next((each.message for each in conditions if each.status == "False"), ""),
            unknown,
            [
                f"The value of {name_of(spec.metrics[index])} is from the HPA's status."
                for index, each in found.items()
                if each.from_status
            ],
        )

    def _samples_of(self, hpa: str, pods: Sequence[PodState]) -> Samples:
        """With those of pods that are gone, for as long as the metrics API still has them."""
        if isinstance(self.samples, Unmeasured):
            return self.samples
        selector = self._selectors.get(hpa)
        labelled = self._sample_index.matching(selector) if selector else ()
        names = {*(n for n in labelled if n not in self.pods), *(pod.name for pod in pods)}
        return {name: self.samples[name] for name in names if name in self.samples}


def _lacking(metrics: Sequence[Metric], samples: Mapping[str, Sample]) -> dict[int, str]:
    """What another source has no figure for, the controller may well have."""
    whole = any(WHOLE_POD in sample.containers for sample in samples.values())
    return {
        index: "is not told apart by this source"
        if whole and metric.container
        else "is not in this source"
        for index, metric in enumerate(metrics)
        if metric.of_resource and not readings_of(samples, metric.name, metric.container)
    }
