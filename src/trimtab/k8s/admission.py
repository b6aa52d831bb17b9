"""Predicts whether the API server would admit a pod, by its own rules, LimitRanges and quotas."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trimtab.base.resources import (
    MI,
    RESOURCES,
    SIDES,
    Resource,
    Resources,
    describe,
    round_down,
    round_up,
)
from trimtab.k8s.pods import containers_total, pod_total, qos_class
from trimtab.k8s.selectors import matches
from trimtab.k8s.snapshot import LimitRange, Quota
from trimtab.k8s.workloads import PodSpec

_STEP: dict[Resource, float] = {"cpu": 0.001, "memory": MI}


class AdmissionFailure(NamedTuple):
    code: str  # for a note
    reason: str


def ratio_holds(request: float | None, limit: float | None, ratio: float) -> bool:
    """Whether limit / request is within `ratio` as the API server rounds (2007m / 1 > 2.007)."""
    if not request or not limit:
        return False
    return round(limit * 1000) / round(request * 1000) * 1000 <= round(ratio * 1000)


def smallest_request(resource: Resource, limit: float, ratio: float) -> float:
    """Gives the smallest request that a maxLimitRequestRatio allows with this limit."""
    request = round_up(resource, limit / ratio)
    if not ratio_holds(request, limit, ratio):
        request = round_up(resource, request + _STEP[resource])
    return min(limit, request)


def largest_limit(resource: Resource, request: float, ratio: float) -> float:
    """Gives the largest limit that a maxLimitRequestRatio allows with this request."""
    limit = round_down(resource, request * ratio)
    if not ratio_holds(request, limit, ratio):
        limit = round_down(resource, limit - _STEP[resource])
    return max(request, limit)


def quota_covers(quota: Quota, spec: PodSpec) -> bool:
    """Whether the pod is within the scopes of the quota, and so counts against it."""
    scopes = {
        "Terminating" if spec.has_deadline else "NotTerminating": "",
        "BestEffort" if qos_class(spec) == "BestEffort" else "NotBestEffort": "",
    }
    if spec.priority_class:
        scopes["PriorityClass"] = spec.priority_class
    if spec.cross_namespace_affinity:
        scopes["CrossNamespacePodAffinity"] = ""
    return matches(scopes, quota.scopes)


def refusals(
    spec: PodSpec, limit_ranges: Sequence[LimitRange], quotas: Sequence[Quota]
) -> Iterator[AdmissionFailure]:
    """Yields each reason why the API server would reject this spec, except a used-up quota."""
    for resource in RESOURCES:
        yield from _inconsistencies(spec, resource)
        yield from _unspecified(spec, resource, quotas)
        for limit_range in limit_ranges:
            pairs = {
                f"container {each.name}": tuple(each.resources[side][resource] for side in SIDES)
                for each in spec.containers
            }
            if limit_range.scope == "Pod":
                totals = (pod_total(spec, side, resource, overhead=False) for side in SIDES)
                pairs = {"the pod": tuple(totals)}
            for who, (request, limit) in pairs.items():
                if rule := _broken_rule(limit_range, resource, request, limit):
                    reason = f"{who} is outside LimitRange {limit_range.name}'s {rule}"
                    yield AdmissionFailure("limit-range", reason)


def _inconsistencies(spec: PodSpec, resource: Resource) -> Iterator[AdmissionFailure]:
    pod_request, pod_limit = (spec.resources[side][resource] for side in SIDES)
    for container in spec.containers:
        request, limit = (container.resources[side][resource] for side in SIDES)
        who = f"container {container.name} has a {resource}"
        if _above(request, limit):
            yield AdmissionFailure("limit-binding", f"{who} request above its limit")
        if container.role == "main" and _above(limit, pod_limit):
            yield AdmissionFailure("pod-resources", f"{who} limit above the pod's")
    if _above(containers_total(spec, "requests", resource), pod_request):
        yield AdmissionFailure(
            "pod-resources", f"the containers request more {resource} than the pod"
        )
    if _above(pod_request, pod_limit):
        yield AdmissionFailure("pod-resources", f"the pod's {resource} request is above its limit")


def _above(amount: float | None, most: float | None) -> bool:
    return amount is not None and most is not None and amount > most


def _unspecified(
    spec: PodSpec, resource: Resource, quotas: Sequence[Quota]
) -> Iterator[AdmissionFailure]:
    """Yields a failure where a quota counts a request or limit that a container leaves unset."""
    if spec.resources != Resources():
        return
    for quota in quotas:
        for side in SIDES:
            unset = [
                each.name for each in spec.containers if each.resources[side][resource] is None
            ]
            if unset and quota.hard[side][resource] is not None and quota_covers(quota, spec):
                reason = f"ResourceQuota {quota.name} demands {side}.{resource} of {unset[0]}"
                yield AdmissionFailure("quota", reason)


def _broken_rule(
    limit_range: LimitRange, resource: Resource, request: float | None, limit: float | None
) -> str:
    least, most = limit_range.minimum[resource], limit_range.maximum[resource]
    ratio = limit_range.max_ratio[resource]
    if least is not None and (request is None or request < least or _above(least, limit)):
        return f"{resource} minimum of {describe(resource, least)}"
    if most is not None and (limit is None or max(limit, request or 0) > most):
        return f"{resource} maximum of {describe(resource, most)}"
    if ratio is not None and not ratio_holds(request, limit, ratio):
        return f"{resource} limit-to-request ratio of {ratio:g}"
    return ""
