"""Looks at the pod that a patch would really give, after the API server has filled it in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Resource, Resources, label
from trimtab.features.recommend.logic.bounds.allowed_range import Leeway
from trimtab.features.recommend.logic.bounds.caps import Cap
from trimtab.k8s.admission import refusals
from trimtab.k8s.pods import as_admitted, containers_total, qos_class, with_resources
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import PodSpec


@dataclass(frozen=True)
class Review:
    template: PodSpec
    namespace: Namespace
    leeways: Sequence[Leeway]
    caps: Sequence[Cap]
    allow_qos_change: bool

    @cached_property
    def current(self) -> PodSpec:
        return as_admitted(self.template, self.namespace.limit_ranges)

    def pod(self, sizes: Sequence[Resources]) -> PodSpec:
        """With these sizes patched in."""
        triples = zip(self.template.containers, self.leeways, sizes, strict=True)
        patched = [_patched(each.resources, leeway.now, size) for each, leeway, size in triples]
        return as_admitted(with_resources(self.template, patched), self.namespace.limit_ranges)

    def objection(self, sizes: Sequence[Resources]) -> Note | None:
        return next(self._objections(self.current, self.pod(sizes)), None)

    def _objections(self, before: PodSpec, after: PodSpec) -> Iterator[Note]:
        for code, reason in refusals(after, self.namespace.limit_ranges, self.namespace.quotas):
            yield Note(code, f"a new pod would be refused: {reason}")
        for cap in self.caps:
            totals = [containers_total(pod, cap.side, cap.resource) or 0 for pod in (before, after)]
            if totals[1] > totals[0] and not cap.holds(after):
                yield Note(cap.code, cap.reason)
        if before.resources == after.resources:
            return
        # The pod's own request was left out, so it follows its containers' requests.
        if qos_class(before) == "Guaranteed" != qos_class(after) and not self.allow_qos_change:
            yield Note("guaranteed", "the pod would cease to be Guaranteed")
        for resource in RESOURCES:
            if self._lowers_blindly(before, after, resource):
                message = f"the pod's {label(resource)} request would fall on too little history"
                yield Note("pod-resources", message)

    def _lowers_blindly(self, before: PodSpec, after: PodSpec, resource: Resource) -> bool:
        declared = containers_total(self.template, "requests", resource)
        old, new = (pod.resources.requests[resource] or 0 for pod in (before, after))
        trusted = all(resource in each.sized.may_lower for each in self.leeways)
        return declared is None and new < old and not trusted


def _patched(declared: Resources, now: Resources, size: Resources) -> Resources:
    """A patch writes the request of a resource that changes, and its limit only if that does."""
    for resource in RESOURCES:
        request, limit = size.requests[resource], size.limits[resource]
        if limit != now.limits[resource]:
            declared = declared.replace(resource, request, limit)
        elif request != now.requests[resource]:
            declared = declared.replace(resource, request, declared.limits[resource])
    return declared
