"""Whether a larger pod is safe under quotas whose status may lag behind a burst of new pods."""

from collections.abc import Sequence
from typing import NamedTuple

from trimtab.base.resources import RESOURCES, SIDES, Amounts, Resources
from trimtab.base.times import SECOND
from trimtab.k8s.admission import quota_covers
from trimtab.k8s.pods import pod_total
from trimtab.k8s.snapshot import Quota
from trimtab.k8s.workloads import PodSpec

# The webhook's two replicas do not see each other's pods, so each may fill half of what is left.
_SHARE_OF_ROOM = 0.5
_LONGEST_LAG = 5 * SECOND


class Room(NamedTuple):
    quotas: Sequence[Quota] = ()
    booked: Resources = Resources()  # for pods that their status may not show yet
    unborn: int = 1  # the pods that its controller has yet to make, with this one

    def allows(self, before: PodSpec, after: PodSpec) -> bool:
        for quota in self.quotas:
            covers = quota_covers(quota, after)
            if covers and not quota_covers(quota, before):  # it may count pods, or anything else
                return False
            if covers and not self._holds(quota, _totals(before), _totals(after)):
                return False
        return True

    def _holds(self, quota: Quota, before: Resources, after: Resources) -> bool:
        for side in SIDES:
            for r in RESOURCES:
                hard, used, size = quota.hard[side][r], quota.used[side][r], after[side][r] or 0
                if hard is not None and size > (before[side][r] or 0):
                    need = (self.booked[side][r] or 0) + size * self.unborn
                    if used is None or need > _SHARE_OF_ROOM * (hard - used):
                        return False
        return True


def _totals(spec: PodSpec) -> Resources:
    return Resources(*(Amounts(*(pod_total(spec, side, r) for r in RESOURCES)) for side in SIDES))


def _sum(one: Resources, other: Resources) -> Resources:
    return Resources(
        *(Amounts(*((one[s][r] or 0) + (other[s][r] or 0) for r in RESOURCES)) for s in SIDES)
    )


class Bookings:
    """Remembers what each namespace's new pods take, for one to two times _LONGEST_LAG."""

    def __init__(self) -> None:
        self._periods: dict[int, dict[str, Resources]] = {}

    def booked(self, namespace: str, now: int) -> Resources:
        period = now // _LONGEST_LAG
        last, this = (self._periods.get(each, {}) for each in (period - 1, period))
        return _sum(last.get(namespace, Resources()), this.get(namespace, Resources()))

    def book(self, namespace: str, spec: PodSpec, now: int) -> None:
        period = now // _LONGEST_LAG
        self._periods = {each: self._periods.get(each, {}) for each in (period - 1, period)}
        this = self._periods[period]
        this[namespace] = _sum(this.get(namespace, Resources()), _totals(spec))
