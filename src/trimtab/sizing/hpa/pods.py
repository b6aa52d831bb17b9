"""Decides which pods the controller counts, and what each uses and requests."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trimtab.base.resources import RESOURCES, Amounts, Resource, label
from trimtab.k8s.pods import pod_total
from trimtab.k8s.workloads import PodSpec
from trimtab.sizing.hpa.observed import Controller, PodState, Reading, Sample, Unmeasured


class PodGroups(NamedTuple):
    ready: list[PodState]
    unready: list[PodState]
    missing: list[PodState]
    ignored: list[PodState]


def as_resource(name: str) -> Resource | None:
    return next((each for each in RESOURCES if each == name), None)


def readings_of(
    samples: Mapping[str, Sample], resource: str, container: str | None = None
) -> dict[str, Reading]:
    """Sums each pod's usage. A pod is left out unless each container that counts has a value."""
    found = {}
    for pod, sample in samples.items():
        usage = [each for name, each in sample.containers.items() if container in (None, name)]
        if usage and all(resource in each for each in usage):
            found[pod] = Reading(sum(each[resource] for each in usage), sample.time, sample.window)
    return found


def request_of(pod: str, spec: PodSpec, resource: Resource, container: str | None = None) -> int:
    """Returns the request that the controller divides a pod's or a container's usage by."""
    if container is None and spec.resources.requests != Amounts():
        if (total := pod_total(spec, "requests", resource)) is None:
            raise Unmeasured(f"pod {pod} has no pod-level {label(resource)} request")
        return round(total * 1000)
    summed = 0
    for each in spec.containers:
        if each.role != "init" and container in (None, each.name):
            if (amount := each.resources.requests[resource]) is None:
                raise Unmeasured(
                    f"container {each.name} of pod {pod} has no {label(resource)} request"
                )
            summed += round(amount * 1000)
    return summed


def group(
    pods: Sequence[PodState],
    readings: Mapping[str, Reading],
    now: int,
    flags: Controller,
    *,
    cpu: bool,
) -> PodGroups:
    """Sorts pods into ready, unready, missing metrics and ignored, as the controller does."""
    groups = PodGroups([], [], [], [])
    for pod in pods:
        if pod.deleted or pod.phase == "Failed":
            groups.ignored.append(pod)
        elif pod.phase == "Pending":
            groups.unready.append(pod)
        elif pod.name not in readings:
            groups.missing.append(pod)
        elif cpu and _is_initializing(pod, readings[pod.name], now, flags):
            groups.unready.append(pod)
        else:
            groups.ready.append(pod)
    return groups


def _is_initializing(pod: PodState, reading: Reading, now: int, flags: Controller) -> bool:
    if pod.ready is None or pod.started is None:
        return True
    if now < pod.started + flags.cpu_initialization:
        return pod.ready == "False" or reading.time < pod.ready_changed + reading.window
    return pod.ready == "False" and pod.ready_changed < pod.started + flags.readiness_delay
