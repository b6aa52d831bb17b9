"""Chooses which of automation's sizes a new pod gets. It can always keep its template's.

A larger pod must fit the ResourceQuotas, whose status may lag behind a burst of pods.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.base.resources import RESOURCES, SIDES, Amounts, Resource, Resources
from trimtab.base.times import SECOND
from trimtab.features.apply.logic.desired import resized
from trimtab.features.apply.logic.resizes import SUBSETS, is_scaled, lowers_memory_limit
from trimtab.features.apply.model.status import Document
from trimtab.k8s.admission import quota_covers, refusals
from trimtab.k8s.crds.automation import ContainerAutomation
from trimtab.k8s.pods import pod_total, qos_class, with_defaults
from trimtab.k8s.snapshot import LimitRange, Quota
from trimtab.k8s.workloads import PodSpec
from trimtab.sizing.heap.stated import least_limit

# The webhook's two replicas do not see each other's pods, so each may fill half of what is left.
_SHARE_OF_HEADROOM = 0.5
_MAX_LAG = 5 * SECOND


class QuotaHeadroom(NamedTuple):
    """Checks whether a namespace's ResourceQuotas have room for a pod that the webhook enlarges."""

    quotas: Sequence[Quota] = ()
    reserved: Resources = Resources()  # for new pods that a quota's status may not show yet
    pods_to_create: int = 1  # by the pod's controller, including this one
    missing: Sequence[tuple[PodSpec, int]] = ()  # other workloads' replicas, which come first

    def allows(self, before: PodSpec, after: PodSpec) -> bool:
        for quota in self.quotas:
            covers = quota_covers(quota, after)
            if covers and not quota_covers(quota, before):
                return False  # the pod would enter its scope, and it may limit anything
            if covers and not self._fits(quota, _totals(before), _totals(after)):
                return False
        return True

    def _fits(self, quota: Quota, before: Resources, after: Resources) -> bool:
        missing = [(spec, count) for spec, count in self.missing if quota_covers(quota, spec)]
        for side in SIDES:
            for r in RESOURCES:
                hard, used, size = quota.hard[side][r], quota.used[side][r], after[side][r] or 0
                if hard is not None and size > (before[side][r] or 0):
                    need = (self.reserved[side][r] or 0) + size * self.pods_to_create
                    kept = sum(count * (pod_total(spec, side, r) or 0) for spec, count in missing)
                    if used is None or need > _SHARE_OF_HEADROOM * (hard - used - kept):
                        return False
        return True


def _totals(spec: PodSpec) -> Resources:
    return Resources(*(Amounts(*(pod_total(spec, side, r) for r in RESOURCES)) for side in SIDES))


def _sum(one: Resources, other: Resources) -> Resources:
    return Resources(
        *(Amounts(*((one[s][r] or 0) + (other[s][r] or 0) for r in RESOURCES)) for s in SIDES)
    )


class QuotaReservations:
    """Sums each namespace's requests and limits of newly admitted pods for 5 to 10 seconds.

    A ResourceQuota's status may not count those pods yet.
    """

    def __init__(self) -> None:
        self._periods: dict[int, dict[str, Resources]] = {}

    def reserved(self, namespace: str, now: int) -> Resources:
        period = now // _MAX_LAG
        last, this = (self._periods.get(each, {}) for each in (period - 1, period))
        return _sum(last.get(namespace, Resources()), this.get(namespace, Resources()))

    def reserve(self, namespace: str, spec: PodSpec, now: int) -> None:
        period = now // _MAX_LAG
        self._periods = {each: self._periods.get(each, {}) for each in (period - 1, period)}
        this = self._periods[period]
        this[namespace] = _sum(this.get(namespace, Resources()), _totals(spec))


class IncomingSpec(NamedTuple):
    """A new pod's spec, as the AdmissionReview gives it."""

    spec: PodSpec  # without anything that the webhook did to it
    written: Mapping[str, Document]  # each container's `resources` in that spec, as written
    sized: PodSpec | None = None  # as it is now, if the webhook has seen it before
    fixed_cpu: Collection[str] = ()  # the containers whose CPU cannot be lowered in place
    has_annotations: bool = False


class ChosenSizes(NamedTuple):
    reason: str  # sized, partly-sized, or a code for why it keeps its own sizes
    sizes: Mapping[str, Resources] = {}  # of the containers that change
    startup_cpu: Mapping[str, float] = {}  # those among them that get extra CPU to start


@dataclass(frozen=True, kw_only=True)
class SizingInputs:
    """Automation's published sizes, and the constraints that may have changed since."""

    containers: Sequence[ContainerAutomation] = ()
    resources: Collection[Resource] = RESOURCES
    hpa_scaled: Collection[tuple[Resource, str | None]] = ()  # None is every container
    allow_qos_change: bool = False
    startup_cpu: bool = False
    limit_ranges: Sequence[LimitRange] = ()
    headroom: QuotaHeadroom = field(default_factory=QuotaHeadroom)


def choose(pod: IncomingSpec, inputs: SizingInputs) -> ChosenSizes | str:
    """Picks the best allowed sizes, which replace any that the webhook set in an earlier call.

    A string in their place is the code for why the pod must be left exactly as it arrived.
    """
    own = {each.name: each.resources for each in pod.spec.containers}
    if pod.spec.resources != Resources():
        return "pod-resources"
    if any(own.get(each.name) != each.template for each in inputs.containers):
        return "other-template"
    choices = [each for each in _choices(pod, inputs) if each.sizes]
    if pod.sized and all(resized(pod.spec, each.sizes) != pod.sized for each in choices):
        return "changed-by-others"
    rejections: list[str] = []
    for choice in choices:
        if not (rejection := _why_rejected(pod.spec, resized(pod.spec, choice.sizes), inputs)):
            return choice._replace(reason="partly-sized") if rejections else choice
        rejections.append(rejection)
    return ChosenSizes(rejections[0] if rejections else "no-change")


def _choices(pod: IncomingSpec, inputs: SizingInputs) -> Iterator[ChosenSizes]:
    """Yields the candidates, best first: all resources before one, and start-up CPU before none."""
    for resources in SUBSETS:
        plain, boosted, startup_cpu = {}, {}, {}
        for each in inputs.containers:
            changeable = [r for r in resources if _may_change(r, each, inputs)]
            size = each.template
            for r in changeable:
                size = size.replace(r, *(each.new_pod[side][r] for side in SIDES))
            if size != each.template:
                plain[each.name] = size
            if each.startup_cpu and "cpu" in changeable and each.name not in pod.fixed_cpu:
                startup_cpu[each.name] = each.startup_cpu
                boosted[each.name] = size.replace("cpu", each.startup_cpu, size.limits.cpu)
        if inputs.startup_cpu and startup_cpu:
            # A resize cannot change the QoS class, so start-up CPU that does could not be removed.
            classes = {qos_class(resized(pod.spec, each)) for each in (plain, plain | boosted)}
            if len(classes) == 1:
                yield ChosenSizes("sized", plain | boosted, startup_cpu)
        yield ChosenSizes("sized", plain)


def _may_change(resource: Resource, container: ContainerAutomation, inputs: SizingInputs) -> bool:
    """Whether a resource may be sized. Under an HPA a memory limit may, as it reads no limit."""
    same_request = container.new_pod.requests.memory == container.template.requests.memory
    is_free = not is_scaled(inputs.hpa_scaled, container.name, resource)
    return resource in inputs.resources and (is_free or (resource == "memory" and same_request))


def _why_rejected(before: PodSpec, after: PodSpec, inputs: SizingInputs) -> str:
    """Returns the code for why the pod may not have its new sizes, or "" if it may."""
    # A container that another webhook has just injected is yet to get its defaults.
    before, after = (with_defaults(each, inputs.limit_ranges) for each in (before, after))
    old, new = qos_class(before), qos_class(after)
    may_leave = old == "BestEffort" or (old == "Guaranteed" and inputs.allow_qos_change)
    if new != old and (new == "BestEffort" or not may_leave):
        return "qos"
    for own, sized in zip(before.containers, after.containers, strict=True):
        limit = sized.resources.limits.memory or 0
        if lowers_memory_limit(own.resources, sized.resources) and limit < least_limit(own.runtime):
            return "heap"
    if refusal := next(refusals(after, inputs.limit_ranges, inputs.headroom.quotas), None):
        return refusal.code
    return "" if inputs.headroom.allows(before, after) else "quota"
