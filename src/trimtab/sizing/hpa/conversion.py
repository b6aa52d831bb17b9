"""Works out what an HPA means for a container's request.

A Utilization target is a share of the request, so it must be converted to an AverageValue before
the request changes. The usage at which the HPA scales out is also a floor under the request.
"""

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import json, structs

from trimtab.base.resources import Amounts, Resource
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.k8s.workloads import PodSpec, Target, Workload
from trimtab.sizing.hpa.metrics import (
    HpaFlags,
    MetricError,
    as_resource,
    request_of,
    tolerance_band,
)
from trimtab.sizing.model import Conversion, HpaSettings


class HpaTarget(NamedTuple):
    """One HPA target on the CPU or memory of a pod, or of one container."""

    autoscaler: str
    resource: Resource
    container: str | None
    scale_out_usage: float | None = None  # what a pod may use before the HPA adds another
    conversion: Conversion | None = None
    obstacle: str = ""  # why a Utilization target cannot be converted


def hpa_targets(
    workload: Workload, admitted: PodSpec, shared: Collection[str] = ()
) -> Iterator[HpaTarget]:
    """Yields the CPU and memory targets of a workload's HPAs. `shared` HPAs also scale others."""
    for autoscaler in workload.autoscalers:
        margin = tolerance_band(autoscaler, HpaFlags())[1]
        for index, metric in enumerate(autoscaler.metrics):
            if not (resource := metric.of_resource and as_resource(metric.name)):
                continue
            target = HpaTarget(autoscaler.name, resource, metric.container)
            if metric.goal != "Utilization":
                yield target._replace(scale_out_usage=margin * metric.target / 1000)
                continue
            try:
                if autoscaler.name in shared:
                    raise MetricError("its owner has other workloads, whose pods may count too")
                request = _request(workload, admitted, resource, metric.container)
                conversion = _conversion(autoscaler, index, resource, request)
            except MetricError as error:
                yield target._replace(obstacle=str(error))
            else:
                usage = margin * conversion.average_value
                yield target._replace(scale_out_usage=usage, conversion=conversion)


def container_shares(target: HpaTarget, spec: PodSpec, used: Sequence[Amounts]) -> dict[str, float]:
    """Returns each measured container's share of an HPA target, in proportion to its usage."""
    weights = {
        each.name: usage[target.resource] or 0
        for each, usage in zip(spec.containers, used, strict=True)
        if each.role != "init" and target.container in (None, each.name)
    }
    total = sum(weights.values())
    return {name: weight / total if total else 1 for name, weight in weights.items()}


def tuned_conversion(
    autoscaler: Autoscaler, metric: Metric, request: int, proposed: HpaSettings
) -> Conversion:
    """Returns the change that gives an HPA's CPU metric and bounds the `proposed` settings.

    `request` is what the metric's pod or container requests today, in millicores. Raises
    MetricError if the HPA cannot be changed, as when a controller other than KEDA manages it.
    """
    equal = _conversion(autoscaler, autoscaler.metrics.index(metric), "cpu", request)
    least = autoscaler.min_replicas
    return structs.replace(
        equal,
        average_value=proposed.average_value,
        # A replay counts a minReplicas of 0 as 1, so proposing 1 does not end scaling to zero.
        min_replicas=least if proposed.min_replicas == max(1, least) else proposed.min_replicas,
        max_replicas=proposed.max_replicas,
        previous=HpaSettings(equal.average_value, least, autoscaler.max_replicas),
        digest=digest_of(autoscaler),
    )


def digest_of(autoscaler: Autoscaler) -> str:
    """Hashes the settings of an HPA that a proposal relies on and does not change."""
    others = [each for each in autoscaler.metrics if each.name != "cpu"]
    return hashlib.sha256(json.encode([autoscaler.behavior, others])).hexdigest()[:16]


def new_settings(tuned: Conversion) -> HpaSettings:
    """Returns the target and the bounds that a tuned conversion sets."""
    assert tuned.min_replicas is not None and tuned.max_replicas is not None
    return HpaSettings(tuned.average_value, tuned.min_replicas, tuned.max_replicas)


def during_rollout(tuned: Conversion) -> HpaSettings:
    """Returns the HPA settings that are safe for pods of both the old and the new size.

    They have the lower of the two targets and the higher of each bound, so the HPA never runs
    fewer pods than either size needs.
    """
    assert tuned.previous
    old, new = tuned.previous, new_settings(tuned)
    return HpaSettings(
        min(old.average_value, new.average_value),
        max(old.min_replicas, new.min_replicas),
        max(old.max_replicas, new.max_replicas),
    )


def stages(conversion: Conversion) -> tuple[Conversion, Conversion]:
    """Splits a conversion into the parts to make before and after the requests change."""
    if not conversion.previous:
        return conversion, structs.replace(conversion, utilization=None)
    interim = during_rollout(conversion)
    return (
        structs.replace(conversion, **structs.asdict(interim)),
        structs.replace(conversion, utilization=None, previous=interim),
    )


def is_done(conversion: Conversion) -> bool:
    """Whether a conversion, or a stage of one, leaves the HPA as it is."""
    previous = conversion.previous
    return conversion.utilization is None and (not previous or previous == new_settings(conversion))


def _request(
    workload: Workload, admitted: PodSpec, resource: Resource, container: str | None
) -> int:
    """Returns the request that the HPA divides by, which is the live pods', not the template's."""
    specs = {pod.spec: pod.name for pod in workload.pods if pod.active}
    if not specs and container is None:
        raise MetricError("no pod is running to show whether a sidecar is injected")
    specs = specs or {admitted: workload.name}
    if container is None and any(spec.resources.requests != Amounts() for spec in specs):
        raise MetricError("the pod has requests of its own")
    requests = {request_of(name, spec, resource, container) for spec, name in specs.items()}
    if len(requests) > 1:
        raise MetricError("its pods' requests differ, as during a rollout")
    if requests == {0}:
        raise MetricError("its pods request nothing")
    return requests.pop()


def _conversion(autoscaler: Autoscaler, index: int, resource: Resource, request: int) -> Conversion:
    metric = autoscaler.metrics[index]
    percent = metric.target if metric.goal == "Utilization" else None
    value = metric.target * (100 if percent is None else request)
    target, legacy = Target("autoscaling/v2", "HorizontalPodAutoscaler", autoscaler.name), False
    if autoscaler.scaled_object:
        target = Target("keda.sh/v1alpha1", "ScaledObject", autoscaler.scaled_object)
        index, legacy = _trigger(autoscaler, metric)
    elif autoscaler.owner:
        raise MetricError(f"{autoscaler.owner} manages it, so set an AverageValue target there")
    return Conversion(
        target=target,
        index=index,
        resource=resource,
        container=metric.container,
        utilization=percent,
        average_value=math.ceil(value / 100) / 1000 if resource == "cpu" else -(-value // 100_000),
        legacy_type=legacy,
        metrics=() if autoscaler.scaled_object else autoscaler.declared,
    )


def _trigger(autoscaler: Autoscaler, metric: Metric) -> tuple[int, bool]:
    """Returns the index of the KEDA trigger behind a metric, and whether it has the legacy form."""
    if autoscaler.triggers is None:
        raise MetricError("its ScaledObject was not read; it needs `list` on scaledobjects.keda.sh")
    found = [each for each in autoscaler.triggers if each.metric == metric]
    if len(found) != 1:
        raise MetricError(f"no single trigger of {autoscaler.owner} has that target")
    return found[0].index, found[0].legacy
