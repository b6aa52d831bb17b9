"""Which of automation's sizes a new pod may have. Its own are always an answer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.base.resources import RESOURCES, SIDES, Resource, Resources
from trimtab.features.apply.logic.desired import resized
from trimtab.features.apply.logic.resizes import SUBSETS, is_scaled
from trimtab.features.apply.model.status import Document
from trimtab.k8s.admission import refusals
from trimtab.k8s.crds.automation import ContainerAutomation
from trimtab.k8s.pods import qos_class, with_defaults
from trimtab.k8s.snapshot import LimitRange
from trimtab.k8s.workloads import PodSpec
from trimtab.operator.webhook.logic.quotas import Room


class IncomingSpec(NamedTuple):
    spec: PodSpec  # without anything that the webhook did to it
    written: Mapping[str, Document]  # each container's `resources` in that spec, as spelt
    sized: PodSpec | None = None  # as it is now, if the webhook has seen it before
    rigid: Collection[str] = ()  # the containers whose CPU cannot be lowered in place
    has_annotations: bool = False


class Choice(NamedTuple):
    reason: str  # sized, partly-sized, or a code for why it keeps its own sizes
    sizes: Mapping[str, Resources] = {}  # of the containers that change
    startup_cpu: Mapping[str, float] = {}  # those among them that are to give some back


@dataclass(frozen=True, kw_only=True)
class Offer:
    """The status's figures, and what may have changed since they were written."""

    containers: Sequence[ContainerAutomation] = ()
    resources: Collection[Resource] = RESOURCES
    pinned: Collection[tuple[Resource, str | None]] = ()  # by HPAs; None is every container
    allow_qos_change: bool = False
    startup_cpu: bool = False
    limit_ranges: Sequence[LimitRange] = ()
    room: Room = field(default_factory=Room)


def choose(pod: IncomingSpec, offer: Offer) -> Choice | str:
    """A Choice replaces what the webhook did before. A code alone says why it is left as it is."""
    own = {each.name: each.resources for each in pod.spec.containers}
    if pod.spec.resources != Resources():
        return "pod-resources"
    if any(own.get(each.name) != each.template for each in offer.containers):
        return "other-template"
    choices = [each for each in _choices(pod, offer) if each.sizes]
    if pod.sized and all(resized(pod.spec, each.sizes) != pod.sized for each in choices):
        return "changed-by-others"
    objections: list[str] = []
    for choice in choices:
        if not (objection := _objection(pod.spec, resized(pod.spec, choice.sizes), offer)):
            return choice._replace(reason="partly-sized") if objections else choice
        objections.append(objection)
    return Choice(objections[0] if objections else "no-change")


def _choices(pod: IncomingSpec, offer: Offer) -> Iterator[Choice]:
    """The best first."""
    for resources in SUBSETS:
        plain, boosted, starts = {}, {}, {}
        for each in offer.containers:
            free = [r for r in resources if _is_free(r, each.name, offer)]
            size = each.template
            for r in free:
                size = size.replace(r, *(each.new_pod[side][r] for side in SIDES))
            if size != each.template:
                plain[each.name] = size
            if each.startup_cpu and "cpu" in free and each.name not in pod.rigid:
                starts[each.name] = each.startup_cpu
                boosted[each.name] = size.replace("cpu", each.startup_cpu, size.limits.cpu)
        if offer.startup_cpu and starts:
            # No resize changes a pod's class, so one that the start changes would be for ever.
            classes = {qos_class(resized(pod.spec, each)) for each in (plain, plain | boosted)}
            if len(classes) == 1:
                yield Choice("sized", plain | boosted, starts)
        yield Choice("sized", plain)


def _is_free(resource: Resource, container: str, offer: Offer) -> bool:
    return resource in offer.resources and not is_scaled(offer.pinned, container, resource)


def _objection(before: PodSpec, after: PodSpec, offer: Offer) -> str:
    # A container that another webhook has just injected is yet to get its defaults.
    before, after = (with_defaults(each, offer.limit_ranges) for each in (before, after))
    old, new = qos_class(before), qos_class(after)
    may_leave = old == "BestEffort" or (old == "Guaranteed" and offer.allow_qos_change)
    if new != old and (new == "BestEffort" or not may_leave):
        return "qos"
    if refusal := next(refusals(after, offer.limit_ranges, offer.room.quotas), None):
        return refusal.code
    return "" if offer.room.allows(before, after) else "quota"
