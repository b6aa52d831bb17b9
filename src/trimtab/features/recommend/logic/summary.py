"""The order of a report's rows, and its totals."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, get_args

from trimtab.base.resources import GI, RESOURCES, Amounts, Resource
from trimtab.features.recommend.model.report import Recommendation, Status, Totals
from trimtab.k8s.workloads import Owner

if TYPE_CHECKING:
    from trimtab.features.recommend.logic.workloads import Planned

# Clouds charge about as much for a core as for 8 GiB, which lets the two be ranked together.
_WORTH: dict[Resource, float] = {"cpu": 1.0, "memory": 1 / (8 * GI)}
_URGENCY = {status: rank for rank, status in enumerate(get_args(Status))}


class Load(NamedTuple):
    """What one workload requests. Shards store it by position, so new fields go last."""

    key: tuple[str, Owner] | None  # with its namespace; None if it has no containers
    replicas: int | None
    current: Amounts  # of one whole pod that is made from the template
    recommended: Amounts
    reserved: Amounts | None = None  # by an average pod now, where there are pods
    mean_pods: float | None = None  # over its history, where that is not simply its replicas
    part_time: bool = False

    @classmethod
    def of(cls, planned: "Planned") -> "Load":
        keys = ((row.namespace, Owner(row.kind, row.workload)) for row in planned.rows)
        sizes = (planned.current, planned.recommended, planned.reserved)
        return cls(next(keys, None), planned.replicas, *sizes, *planned.schedule)

    def change(self, resource: Resource) -> tuple[float, float]:
        """What a pod reserves now, and after the advice. Without advice, it stays as it is."""
        now = (self.reserved or self.current)[resource] or 0
        advised = self.recommended[resource]
        return now, now if advised == self.current[resource] else advised or 0


def most_urgent_first(rows: Iterable[Recommendation]) -> tuple[Recommendation, ...]:
    return tuple(sorted(rows, key=_rank))


def _rank(row: Recommendation) -> tuple[object, ...]:
    changes = [
        ((row.recommended.requests[r] or 0) - (row.current.requests[r] or 0)) * _WORTH[r]
        for r in RESOURCES
    ]
    direction = -1 if row.status == "oversized" else 1
    stake = sum(max(0, direction * change) for change in changes) * max(1, row.replicas or 0)
    kills = row.usage.oom_kills or 0
    name = (row.namespace, row.workload, row.kind, row.position)
    return _URGENCY[row.status], -kills, -round(stake, 9), name


def totals(loads: Sequence[Load], *, settings_known: bool) -> Totals:
    counted = [each for each in loads if each.replicas is not None]

    def total(per_pod: Callable[[float, float], float]) -> Amounts:
        def of(resource: Resource) -> float:
            amount = math.fsum(  # exact, so the same in any order
                per_pod(*each.change(resource)) * (each.replicas or 0) for each in counted
            )
            return round(amount, 3) if resource == "cpu" else round(amount)

        return Amounts.of(of)

    if not counted:
        return Totals()
    recommended = total(lambda _, after: after)
    if not settings_known:
        return Totals(recommended=recommended)
    return Totals(
        total(lambda before, _: before),
        recommended,
        freed=total(lambda before, after: max(0, before - after)),
        added=total(lambda before, after: max(0, after - before)),
    )
