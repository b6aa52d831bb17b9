"""Computes how many replicas one metric asks for."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.sizing.hpa.observed import Controller, PodState, Reading, Scale, Unmeasured
from trimtab.sizing.hpa.pods import PodGroups, as_resource, request_of

# How a proposal came about. `tolerated`: the ratio is within the tolerance. `filled`: a usage was
# assumed for missing or unready pods. `damped`: that assumption cancelled the change.
Branch = Literal["tolerated", "plain", "filled", "damped"]
Band = tuple[float, float]  # the ratios of value to target that are within the tolerance


class Sum(NamedTuple):
    """The totals of a group of pods."""

    pods: int = 0
    usage: int = 0
    request: int = 0


class Proposal(NamedTuple):
    """The replicas that one metric asks for."""

    replicas: int
    value: int  # in the target's unit, before any usage is assumed
    branch: Branch


NO_PODS = Sum()


def band_of(autoscaler: Autoscaler, flags: Controller) -> Band:
    behavior = autoscaler.behavior
    own = (behavior.down.tolerance, behavior.up.tolerance) if behavior else (None, None)
    down, up = (flags.tolerance if each is None else each for each in own)
    return 1.0 - down, 1.0 + up


def from_sums(
    metric: Metric, band: Band, current: int, ready: int, read: Sum, missing: Sum, unready: Sum
) -> Proposal:
    """Proposes replicas from totals. `missing.usage` is assumed only when scaling down."""
    utilization = metric.goal == "Utilization"
    pods, usage, request = read
    value = usage * 100 // request if utilization else usage // pods
    ratio = value / metric.target
    if not missing.pods and not (unready.pods and ratio > 1):
        if band[0] <= ratio <= band[1]:
            return Proposal(current, value, "tolerated")
        return Proposal(math.ceil(ratio * ready), value, "plain")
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
        return Proposal(current, value, "tolerated" if filled == ratio else "damped")
    return Proposal(replicas, value, "filled")


def from_pods(
    metric: Metric, band: Band, current: int, groups: PodGroups, readings: Mapping[str, Reading]
) -> Proposal:
    """Proposes replicas for a per-pod metric. Readings of unlisted pods count, as upstream."""
    if not any(groups):
        raise Unmeasured("no pod matches the selector")
    dropped = {pod.name for pod in (*groups.unready, *groups.ignored)}
    kept = [each.value for name, each in readings.items() if name not in dropped]
    if not kept:
        names = {c.name for pods in groups for pod in pods for c in pod.spec.containers}
        if metric.container and metric.container not in names:
            raise Unmeasured("no pod has a container of that name")
        raise Unmeasured("no ready pod has metrics")
    ready, absent = len(groups.ready), len(groups.missing)
    if metric.goal != "Utilization":
        missing, unready = Sum(absent, absent * metric.target), Sum(len(groups.unready))
        return from_sums(metric, band, current, ready, Sum(len(kept), sum(kept)), missing, unready)
    if not (resource := as_resource(metric.name)):
        raise Unmeasured(f"no usage of {metric.name} is reported")
    # Even an ignored pod must have a request.
    counted, initializing, unmeasured, _ = (
        [request_of(pod.name, pod.spec, resource, metric.container) for pod in pods]
        for pods in groups
    )
    if not sum(counted):
        raise Unmeasured("the pods that have metrics request nothing")
    read = Sum(len(kept), sum(readings[pod.name].value for pod in groups.ready), sum(counted))
    assumed = sum(request * max(100, metric.target) // 100 for request in unmeasured)
    missing = Sum(absent, assumed, sum(unmeasured))
    unready = Sum(len(initializing), 0, sum(initializing))
    return from_sums(metric, band, current, ready, read, missing, unready)


def from_total(
    metric: Metric, band: Band, scale: Scale, pods: Sequence[PodState], total: int
) -> Proposal:
    """Proposes replicas for an Object or External metric."""
    if metric.goal == "AverageValue":
        wanted = math.ceil(total / metric.target)
        if not scale.running:
            return Proposal(wanted, total, "plain")
        each = math.ceil(total / scale.running)
        if band[0] <= total / (metric.target * scale.running) <= band[1]:
            return Proposal(scale.running, each, "tolerated")
        return Proposal(wanted, each, "plain")
    ratio = total / metric.target
    if not scale.replicas:
        return Proposal(math.ceil(ratio), total, "plain")
    if band[0] <= ratio <= band[1]:
        return Proposal(scale.replicas, total, "tolerated")
    if not pods:
        raise Unmeasured("no pod matches the selector")
    ready = sum(pod.phase == "Running" and pod.ready == "True" for pod in pods)
    return Proposal(math.ceil(ratio * ready), total, "plain")
