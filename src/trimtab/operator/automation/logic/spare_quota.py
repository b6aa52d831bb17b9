"""Holds in-place increases to the ResourceQuota room that no missing replica needs.

After an eviction the API server would give the freed room to whichever request came first, so an
increase could take it, and the evicted pod's replacement would then be refused.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import product

from trimtab.base.resources import RESOURCES, SIDES, Resource, Resources, Side, label
from trimtab.features.apply.logic.cautions import Caution
from trimtab.features.apply.logic.desired import resized
from trimtab.features.recommend.logic.bounds.caps import with_default_priority
from trimtab.k8s.admission import quota_covers
from trimtab.k8s.pods import as_admitted, pod_total
from trimtab.k8s.snapshot import Namespace, Quota
from trimtab.k8s.workloads import PodSpec

NO_QUOTA = "quota"  # the code of the caution about an increase that has to wait

_Entry = tuple[Quota, Side, Resource]  # one figure of a quota
_Pods = Counter[PodSpec]


class SpareQuota:
    """Tracks what one reconcile's resizes may still take of a namespace's ResourceQuotas."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._spare: dict[_Entry, float] = {}  # each is worked out when an increase first needs it

    def fitted(
        self, spec: PodSpec, sizes: Mapping[str, Resources], cautions: list[Caution]
    ) -> dict[str, Resources]:
        """Returns a pod's new sizes, without the increases that a quota cannot spare.

        The other resource still changes, and a limit still rises if only its request has to wait.
        """
        own, fitted = {each.name: each.resources for each in spec.containers}, dict(sizes)
        for (quota, side, r), more in self._increases(spec, sizes):
            if round(more - self._spare[quota, side, r], 6) <= 0:
                continue
            for name, size in fitted.items():
                request, limit = own[name].requests[r], own[name].limits[r]
                if side == "requests" and limit:
                    limit = max(limit, size.limits[r] or 0)
                fitted[name] = size.replace(r, request, limit)
            message = (
                f"More {label(r)} has to wait, as ResourceQuota {quota.name} has too little "
                f"{side}.{r} left once every workload has all its replicas; raise the quota."
            )
            cautions.append(Caution(NO_QUOTA, message, shortfall=True))
        return fitted

    def charge(self, spec: PodSpec, sizes: Mapping[str, Resources]) -> None:
        """Counts a planned resize. A reduction is not credited, as it may yet be refused."""
        for entry, more in self._increases(spec, sizes):
            self._spare[entry] -= more

    def _increases(
        self, spec: PodSpec, sizes: Mapping[str, Resources]
    ) -> Iterator[tuple[_Entry, float]]:
        for quota in (each for each in self._namespace.quotas if quota_covers(each, spec)):
            after = resized(spec, sizes)
            for side, r in product(SIDES, RESOURCES):
                more = (pod_total(after, side, r) or 0) - (pod_total(spec, side, r) or 0)
                if more > 0 and (hard := quota.hard[side][r]) is not None:
                    if (entry := (quota, side, r)) not in self._spare:
                        self._spare[entry] = hard - self._needed(*entry)
                    yield entry, more

    def _needed(self, quota: Quota, side: Side, resource: Resource) -> float:
        """Returns a quota's use now or, if that is more, once the missing replicas exist."""
        present, coming = (
            sum(
                count * (pod_total(spec, side, resource) or 0)
                for spec, count in pods.items()
                if quota_covers(quota, spec)
            )
            for pods in self._pods
        )
        # The quota's status and the pods come from two watches, and either may be behind.
        return max(present, quota.used[side][resource] or 0) + max(0, coming - present)

    @cached_property
    def _pods(self) -> tuple[_Pods, _Pods]:
        """The pods now, and those once terminating pods have gone and missing ones have come."""
        present, coming = _Pods(), _Pods()
        for workload in self._namespace.workloads:
            active = [pod for pod in workload.pods if pod.active]
            staying = [pod.spec for pod in active if not pod.terminating]
            present.update(pod.spec for pod in active)
            coming.update(staying)
            if not workload.batch and (missing := (workload.replicas or 0) - len(staying)) > 0:
                # The webhook enlarges no pod in a tight quota, so the template is the most needed.
                ranges = self._namespace.limit_ranges
                coming[as_admitted(with_default_priority(workload), ranges)] += missing
        return present, coming
