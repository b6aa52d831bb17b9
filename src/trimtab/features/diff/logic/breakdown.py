"""Splits the change of a workload's requests by its cause, and sums such parts."""

import math
from collections.abc import Sequence

from trimtab.base.resources import Amounts
from trimtab.features.diff.logic.sizes import WorkloadSize
from trimtab.features.diff.model import Breakdown, Figures, Presence
from trimtab.features.recommend.logic.savings.prices import monthly_cost

Parts = dict[str, Figures]  # by the names of Breakdown's fields

_NOTHING = WorkloadSize(Amounts(), Amounts(), 0, 0)
_PART_OF = {"both": "replicas", "added": "added", "removed": "removed", "unknown": "unknown"}


def split(
    before: WorkloadSize | None, after: WorkloadSize | None, presence: Presence, prices: Amounts
) -> Parts:
    """Returns a workload's Breakdown.

    Where both changed, the change of requests counts for the pods of the later report, and the
    change of replicas at the requests of the earlier one. Each product is rounded before any is
    subtracted, so that the parts add up exactly.
    """
    old, new = before or _NOTHING, after or _NOTHING
    if old.paid_pods is None or new.paid_pods is None:
        prices = Amounts()
    start, end = _total(old.pod, old, prices), _total(new.pod, new, prices)
    without_resize = _total(old.pod, new, prices) if presence == "both" else end
    return dict.fromkeys(Breakdown.__struct_fields__, _less(end, end)) | {
        "before": start,
        "after": end,
        "saved": _less(without_resize, end),
        _PART_OF[presence]: _less(start, without_resize),
        "available": _less(end, _total(new.recommended, new, prices)),
    }


def add_up(workloads: Sequence[Parts]) -> Parts:
    """Sums each part. Money leaves out workloads without a price, and is None if none has one."""

    def total(terms: Sequence[Figures]) -> Figures:
        priced = [each.monthly for each in terms if each.monthly is not None]
        return _rounded(
            math.fsum(each.cpu for each in terms),
            math.fsum(each.memory for each in terms),
            math.fsum(priced) if priced else None,
        )

    return {name: total([each[name] for each in workloads]) for name in Breakdown.__struct_fields__}


def _total(pod: Amounts, count: WorkloadSize, prices: Amounts) -> Figures:
    cpu, memory = pod.cpu or 0, pod.memory or 0
    cost = monthly_cost(Amounts(cpu, memory), prices)
    monthly = None if cost is None else cost * (count.paid_pods or 0)
    return _rounded(cpu * count.pods, memory * count.pods, monthly)


def _less(one: Figures, other: Figures) -> Figures:
    monthly = None if one.monthly is None or other.monthly is None else one.monthly - other.monthly
    return _rounded(one.cpu - other.cpu, one.memory - other.memory, monthly)


def _rounded(cpu: float, memory: float, monthly: float | None) -> Figures:
    """Rounds money far below a cent, since thousands of small workloads may be summed."""
    return Figures(round(cpu, 3), round(memory), None if monthly is None else round(monthly, 6))
