"""Decides whether a larger pod fits ResourceQuotas, whose status may lag behind a burst of pods."""

from collections.abc import Sequence
from typing import NamedTuple

from trimtab.base.resources import RESOURCES, SIDES, Amounts, Resources
from trimtab.base.times import SECOND
from trimtab.k8s.admission import quota_covers
from trimtab.k8s.pods import pod_total
from trimtab.k8s.snapshot import Quota
from trimtab.k8s.workloads import PodSpec

# The webhook's two replicas do not see each other's pods, so each may fill half of what is left.
_SHARE_OF_HEADROOM = 0.5
_MAX_LAG = 5 * SECOND


class QuotaHeadroom(NamedTuple):
    """What a namespace's quotas have left for a new pod."""

    quotas: Sequence[Quota] = ()
    reserved: Resources = Resources()  # for new pods that a quota's status may not show yet
    pods_to_create: int = 1  # by the pod's controller, including this one

    def allows(self, before: PodSpec, after: PodSpec) -> bool:
        for quota in self.quotas:
            covers = quota_covers(quota, after)
            if covers and not quota_covers(quota, before):
                return False  # the pod would enter its scope, and it may limit anything
            if covers and not self._fits(quota, _totals(before), _totals(after)):
                return False
        return True

    def _fits(self, quota: Quota, before: Resources, after: Resources) -> bool:
        for side in SIDES:
            for r in RESOURCES:
                hard, used, size = quota.hard[side][r], quota.used[side][r], after[side][r] or 0
                if hard is not None and size > (before[side][r] or 0):
                    need = (self.reserved[side][r] or 0) + size * self.pods_to_create
                    if used is None or need > _SHARE_OF_HEADROOM * (hard - used):
                        return False
        return True


def _totals(spec: PodSpec) -> Resources:
    return Resources(*(Amounts(*(pod_total(spec, side, r) for r in RESOURCES)) for side in SIDES))


def _sum(one: Resources, other: Resources) -> Resources:
    return Resources(
        *(Amounts(*((one[s][r] or 0) + (other[s][r] or 0) for r in RESOURCES)) for s in SIDES)
    )


class QuotaReservations:
    """Remembers what each namespace's new pods take, for one to two times _MAX_LAG."""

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
