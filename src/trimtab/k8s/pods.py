"""Works out what a pod reserves, what admission fills in, and its QoS class."""

from collections.abc import Sequence
from typing import Literal

from msgspec import structs

from trimtab.base.resources import RESOURCES, Amounts, Resource, Resources, Side
from trimtab.k8s.snapshot import LimitRange
from trimtab.k8s.workloads import Pod, PodSpec

QosClass = Literal["Guaranteed", "Burstable", "BestEffort"]

SYSTEM_PRIORITY = 2_000_000_000  # that of system-cluster-critical
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector


def containers_total(spec: PodSpec, side: Side, resource: Resource) -> float | None:
    """Returns the peak sum of the containers' requests or limits, or None if none sets a value."""
    running = starting = 0.0
    any_set = False
    for container in spec.containers:
        amount = container.resources[side][resource]
        if amount is None:
            continue
        any_set = True
        if container.role == "init":  # it runs beside the sidecars that come before it
            starting = max(starting, running + amount)
        else:
            running += amount
    return _exact(max(running, starting)) if any_set else None


def pod_total(
    spec: PodSpec, side: Side, resource: Resource, *, overhead: bool = True
) -> float | None:
    """Returns the effective request or limit that the scheduler and quotas count; None if unset."""
    total = spec.resources[side][resource]
    if total is None:
        total = containers_total(spec, side, resource)
    extra = spec.overhead[resource] if overhead else None
    if extra is None or (total is None and side == "limits"):
        return total
    return _exact((total or 0) + extra)


def pod_requests(spec: PodSpec) -> Amounts:
    return Amounts(pod_total(spec, "requests", "cpu"), pod_total(spec, "requests", "memory"))


def all_requests(spec: PodSpec) -> dict[str, float]:
    """Gives the pod's effective request of every resource that it requests, by name."""
    return _by_name(pod_requests(spec), spec)


def reserved_requests(pod: Pod) -> Amounts:
    """Returns the CPU and memory that the scheduler counts for a pod, also during a resize."""
    return pod.held or pod_requests(pod.spec)


def reserved_by(pod: Pod) -> dict[str, float]:
    """Gives what the scheduler counts for a pod, of every resource that it requests, by name."""
    return _by_name(reserved_requests(pod), pod.spec)


def _by_name(usual: Amounts, spec: PodSpec) -> dict[str, float]:
    named: dict[str, float] = {each: amount for each in RESOURCES if (amount := usual[each])}
    return named | dict(spec.other_requests)


def _exact(amount: float) -> float:
    """Removes the float noise from a sum of millicores."""
    return round(amount, 6)


def with_resources(spec: PodSpec, resources: Sequence[Resources]) -> PodSpec:
    containers = (
        structs.replace(container, resources=each)
        for container, each in zip(spec.containers, resources, strict=True)
    )
    return structs.replace(spec, containers=tuple(containers))


def with_defaults(spec: PodSpec, limit_ranges: Sequence[LimitRange]) -> PodSpec:
    """Fills in a missing request from its limit, and what is still missing from LimitRanges."""

    def filled(declared: Resources) -> Resources:
        requests, limits = declared.requests.otherwise(declared.limits), declared.limits
        for limit_range in limit_ranges:
            if limit_range.scope == "Container":
                requests = requests.otherwise(limit_range.defaults.requests)
                limits = limits.otherwise(limit_range.defaults.limits)
        return Resources(requests, limits)

    return with_resources(spec, [filled(container.resources) for container in spec.containers])


def as_admitted(template: PodSpec, limit_ranges: Sequence[LimitRange]) -> PodSpec:
    """Returns a template's spec as admitted, with defaults and any implied pod-level request.

    A pod-level limit implies a request: the containers' sum before any LimitRange, else the limit.
    """
    own = template.resources
    if own.limits != Amounts():
        declared = with_defaults(template, ())
        summed = Amounts.of(lambda resource: containers_total(declared, "requests", resource))
        own = Resources(own.requests.otherwise(summed).otherwise(own.limits), own.limits)
    return structs.replace(with_defaults(template, limit_ranges), resources=own)


def qos_class(spec: PodSpec) -> QosClass:
    """Returns an admitted spec's QoS class. Pod-level resources, if set, override containers'."""
    sets = [container.resources for container in spec.containers]
    if spec.resources != Resources():
        sets = [spec.resources]
    pairs = [(each.requests[r], each.limits[r]) for each in sets for r in RESOURCES]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return (
        "Guaranteed" if all(limit and request == limit for request, limit in pairs) else "Burstable"
    )
