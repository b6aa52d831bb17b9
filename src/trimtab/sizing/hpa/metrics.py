"""Defines what the HPA controller reads, and computes the replicas that one metric asks for.

Amounts are whole thousandths of a core or byte. Floats appear only where the controller has them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from trimtab.base.resources import RESOURCES, Amounts, Resource, label
from trimtab.base.times import MINUTE, SECOND
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.k8s.pods import pod_total
from trimtab.k8s.workloads import PodSpec

WHOLE_POD = ""  # in place of a container's name, where the source gives none


class HpaFlags(NamedTuple):
    """The HPA flags of kube-controller-manager, which no API shows."""

    tolerance: float = 0.1
    downscale_window: int = 5 * MINUTE
    sync: int = 15 * SECOND
    cpu_initialization: int = 5 * MINUTE
    readiness_delay: int = 30 * SECOND


class PodState(NamedTuple):
    """What the controller reads from a pod."""

    name: str
    spec: PodSpec
    labels: Mapping[str, str] = {}
    phase: str = "Running"
    deleted: bool = False
    started: int | None = 0
    ready: str | None = "True"  # the status of its Ready condition
    ready_changed: int = 0


class HpaSample(NamedTuple):
    """One pod's usage, as the metrics API reports it."""

    containers: Mapping[str, Mapping[str, int]]  # each one's usage, by resource
    time: int
    window: int = 0
    labels: Mapping[str, str] = {}


class HpaReading(NamedTuple):
    """One pod's value of one metric, measured over `window` up to `time`."""

    value: int
    time: int = 0
    window: int = 0


class Scale(NamedTuple):
    """A workload's scale subresource."""

    replicas: int  # spec.replicas
    running: int  # status.replicas
    selector: str = ""


class MetricError(Exception):
    """The controller can get no value for a metric. The message says why."""


class PodGroups(NamedTuple):
    ready: list[PodState]
    unready: list[PodState]
    missing: list[PodState]
    ignored: list[PodState]


def as_resource(name: str) -> Resource | None:
    return next((each for each in RESOURCES if each == name), None)


def readings_of(
    samples: Mapping[str, HpaSample], resource: str, container: str | None = None
) -> dict[str, HpaReading]:
    """Returns each pod's usage of a resource, omitting pods where a counted container has none."""
    found = {}
    for pod, sample in samples.items():
        usage = [each for name, each in sample.containers.items() if container in (None, name)]
        if usage and all(resource in each for each in usage):
            found[pod] = HpaReading(
                sum(each[resource] for each in usage), sample.time, sample.window
            )
    return found


def request_of(pod: str, spec: PodSpec, resource: Resource, container: str | None = None) -> int:
    """Returns the request that the controller divides a pod's or a container's usage by."""
    if container is None and spec.resources.requests != Amounts():
        if (total := pod_total(spec, "requests", resource)) is None:
            raise MetricError(f"pod {pod} has no pod-level {label(resource)} request")
        return round(total * 1000)
    summed = 0
    for each in spec.containers:
        if each.role != "init" and container in (None, each.name):
            if (amount := each.resources.requests[resource]) is None:
                raise MetricError(
                    f"container {each.name} of pod {pod} has no {label(resource)} request"
                )
            summed += round(amount * 1000)
    return summed


def group_pods(
    pods: Sequence[PodState],
    readings: Mapping[str, HpaReading],
    now: int,
    flags: HpaFlags,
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


def _is_initializing(pod: PodState, reading: HpaReading, now: int, flags: HpaFlags) -> bool:
    if pod.ready is None or pod.started is None:
        return True
    if now < pod.started + flags.cpu_initialization:
        return pod.ready == "False" or reading.time < pod.ready_changed + reading.window
    return pod.ready == "False" and pod.ready_changed < pod.started + flags.readiness_delay


# How a proposal came about. `tolerated`: the ratio is within the tolerance. `filled`: a usage was
# assumed for missing or unready pods. `damped`: that assumption cancelled the change.
Branch = Literal["tolerated", "plain", "filled", "damped"]
Band = tuple[float, float]  # the ratios of value to target that are within the tolerance


class Sum(NamedTuple):
    """The number, total usage and total request of a group of pods."""

    pods: int = 0
    usage: int = 0
    request: int = 0


class HpaProposal(NamedTuple):
    """The replicas that one metric asks for."""

    replicas: int
    value: int  # in the target's unit, before any usage is assumed
    branch: Branch


NO_PODS = Sum()


def tolerance_band(autoscaler: Autoscaler, flags: HpaFlags) -> Band:
    behavior = autoscaler.behavior
    own = (behavior.down.tolerance, behavior.up.tolerance) if behavior else (None, None)
    down, up = (flags.tolerance if each is None else each for each in own)
    return 1.0 - down, 1.0 + up


def from_sums(
    metric: Metric, band: Band, current: int, ready: int, read: Sum, missing: Sum, unready: Sum
) -> HpaProposal:
    """Proposes replicas from pods' summed usage. `missing.usage` counts only when scaling down."""
    utilization = metric.goal == "Utilization"
    pods, usage, request = read
    value = usage * 100 // request if utilization else usage // pods
    ratio = value / metric.target
    if not missing.pods and not (unready.pods and ratio > 1):
        if band[0] <= ratio <= band[1]:
            return HpaProposal(current, value, "tolerated")
        return HpaProposal(math.ceil(ratio * ready), value, "plain")
    if ratio < 1:
        pods, usage, request = pods + missing.pods, usage + missing.usage, request + missing.request
    elif ratio > 1:
        pods += missing.pods + unready.pods
        request += missing.request + unready.request
    filled = (usage * 100 // request if utilization else usage // pods) / metric.target
    replicas = math.ceil(filled * pods)
    flipped = ratio < 1 < filled or filled < 1 < ratio
    backwards = replicas > current if filled < 1 else replicas < current
    if band[0] <= filled <= band[1] or flipped or backwards:
        return HpaProposal(current, value, "tolerated" if filled == ratio else "damped")
    return HpaProposal(replicas, value, "filled")


def from_pods(
    metric: Metric, band: Band, current: int, groups: PodGroups, readings: Mapping[str, HpaReading]
) -> HpaProposal:
    """Proposes replicas for a per-pod metric. As in Kubernetes, unlisted pods' readings count."""
    if not any(groups):
        raise MetricError("no pod matches the selector")
    dropped = {pod.name for pod in (*groups.unready, *groups.ignored)}
    kept = [each.value for name, each in readings.items() if name not in dropped]
    if not kept:
        names = {c.name for pods in groups for pod in pods for c in pod.spec.containers}
        if metric.container and metric.container not in names:
            raise MetricError("no pod has a container of that name")
        raise MetricError("no ready pod has metrics")
    ready, absent = len(groups.ready), len(groups.missing)
    if metric.goal != "Utilization":
        missing, unready = Sum(absent, absent * metric.target), Sum(len(groups.unready))
        return from_sums(metric, band, current, ready, Sum(len(kept), sum(kept)), missing, unready)
    if not (resource := as_resource(metric.name)):
        raise MetricError(f"no usage of {metric.name} is reported")
    # Even an ignored pod must have a request.
    counted, initializing, unmeasured, _ = (
        [request_of(pod.name, pod.spec, resource, metric.container) for pod in pods]
        for pods in groups
    )
    if not sum(counted):
        raise MetricError("the pods that have metrics request nothing")
    read = Sum(len(kept), sum(readings[pod.name].value for pod in groups.ready), sum(counted))
    assumed = sum(request * max(100, metric.target) // 100 for request in unmeasured)
    missing = Sum(absent, assumed, sum(unmeasured))
    unready = Sum(len(initializing), 0, sum(initializing))
    return from_sums(metric, band, current, ready, read, missing, unready)


def from_total(
    metric: Metric, band: Band, scale: Scale, pods: Sequence[PodState], total: int
) -> HpaProposal:
    """Proposes replicas for an Object or External metric."""
    if metric.goal == "AverageValue":
        wanted = math.ceil(total / metric.target)
        if not scale.running:
            return HpaProposal(wanted, total, "plain")
        each = math.ceil(total / scale.running)
        if band[0] <= total / (metric.target * scale.running) <= band[1]:
            return HpaProposal(scale.running, each, "tolerated")
        return HpaProposal(wanted, each, "plain")
    ratio = total / metric.target
    if not scale.replicas:
        return HpaProposal(math.ceil(ratio), total, "plain")
    if band[0] <= ratio <= band[1]:
        return HpaProposal(scale.replicas, total, "tolerated")
    if not pods:
        raise MetricError("no pod matches the selector")
    ready = sum(pod.phase == "Running" and pod.ready == "True" for pod in pods)
    return HpaProposal(math.ceil(ratio * ready), total, "plain")
