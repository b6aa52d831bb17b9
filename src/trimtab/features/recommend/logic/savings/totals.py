"""Sums the requests of all workloads, and works out what the recommendations save."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, Resource
from trimtab.features.recommend.logic.savings.headline import with_headline
from trimtab.features.recommend.logic.savings.occupancy import Changes, Occupancy, PodPlacement
from trimtab.features.recommend.logic.savings.prices import (
    NodePrices,
    monthly_cost,
    monthly_cost_of_nodes,
)
from trimtab.features.recommend.logic.savings.sums import known_sum
from trimtab.features.recommend.model.report import NodeSavings, Savings, Totals, WorkloadShare
from trimtab.k8s.scheduling.node_filter import Indices
from trimtab.k8s.workloads import Owner

if TYPE_CHECKING:
    from trimtab.features.recommend.logic.workloads import SizedWorkload


class WorkloadRequests(NamedTuple):
    """A workload's current and new pod requests. Shards store it by position: add fields last."""

    key: tuple[str, Owner] | None  # with its namespace; None if it has no containers
    replicas: int | None
    current: Amounts  # of one whole pod that is made from the template
    recommended: Amounts
    reserved: Amounts | None = None  # by an average pod now, where there are pods
    mean_pods: float | None = None  # over its history, where that is not simply its replicas
    part_time: bool = False
    prices: Amounts | None = None  # of its pods' nodes, if there is a price list

    @classmethod
    def of(cls, sized: "SizedWorkload") -> "WorkloadRequests":
        keys = ((row.namespace, Owner(row.kind, row.workload)) for row in sized.rows)
        sizes = (sized.current, sized.recommended, sized.reserved)
        return cls(next(keys, None), sized.replicas, *sizes, *sized.schedule)

    def change(self, resource: Resource) -> tuple[float, float]:
        """Returns one pod's request now, and its request once the recommendation is applied."""
        now = (self.reserved or self.current)[resource] or 0
        recommended = self.recommended[resource]
        return now, now if recommended == self.current[resource] else recommended or 0

    def share(self, prices: Amounts, *, settings_known: bool) -> WorkloadShare:
        """Returns what the workload adds to a report's totals and to its monthly saving."""
        # Rounding drops only the noise of floating point from an average over pods.
        before = Amounts.of(lambda resource: round(self.change(resource)[0], 9))
        after = Amounts.of(lambda resource: round(self.change(resource)[1], 9))
        return WorkloadShare(
            current=before if settings_known else Amounts(),
            recommended=after,
            pods=self.replicas,
            mean_pods=self.mean_pods,
            monthly=self.monthly(prices) if settings_known else None,
            prices=self.prices,
        )

    def monthly(self, flat: Amounts, *, now: bool = False) -> float | None:
        """Returns the monthly saving for the mean number of pods or, with `now`, the replicas."""
        if self.replicas is None:
            return None
        pods = self.replicas if now or self.mean_pods is None else self.mean_pods
        saved = Amounts.of(lambda resource: operator.sub(*self.change(resource)) * pods)
        if self.prices is None:
            return monthly_cost(saved, flat)
        # A workload that does not change saves nothing, even on a node that has no price.
        return monthly_cost(saved, self.prices) if saved.cpu or saved.memory else 0.0


def totals(workloads: Sequence[WorkloadRequests], *, settings_known: bool) -> Totals:
    """Sums the current and recommended requests over every replica."""
    counted = [each for each in workloads if each.replicas is not None]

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
        # With no request to fall back on, a sum of zero means that nothing was sized.
        return Totals(recommended=Amounts.of(lambda resource: recommended[resource] or None))
    return Totals(
        total(lambda before, _: before),
        recommended,
        freed=total(lambda before, after: max(0, before - after)),
        added=total(lambda before, after: max(0, after - before)),
    )


def savings(
    placement: PodPlacement,
    workloads: Sequence[WorkloadRequests],
    totals: Totals,
    prices: Amounts,
    listed: NodePrices | None = None,
) -> Savings:
    """Works out the requests, nodes and money saved. `prices` are per core-hour and GiB-hour."""
    requests = Amounts()
    if totals.current != Amounts():
        net = [(totals.current[r] or 0) - (totals.recommended[r] or 0) for r in RESOURCES]
        requests = Amounts(round(net[0], 3), round(net[1]))
    listed = listed or NodePrices()
    nodes, notes = None, list(listed.notes)
    if reason := placement.unknown:
        notes.append(Note("nodes-unknown", f"How many nodes could go is unknown: {reason}."))
    else:
        occupancy = Occupancy(placement, _new_requests(workloads))
        before, after = occupancy.packings()
        nodes = _node_savings(occupancy, before, after, prices, listed)
        notes += _node_notes(occupancy, before, after)
    monthly = None if requests.cpu is None else _monthly(workloads, prices)
    if monthly is not None and not math.isclose(
        monthly, _monthly(workloads, prices, now=True) or 0, rel_tol=0.01
    ):
        message = (
            "Requests are those of the pods that run now. Their price counts Jobs, and workloads "
            "that scale, for the hours that their pods ran."
        )
        notes.append(Note("running-hours", message))
    return with_headline(
        Savings(requests=requests, monthly=monthly, nodes=nodes, notes=tuple(notes))
    )


def _monthly(
    workloads: Sequence[WorkloadRequests], flat: Amounts, *, now: bool = False
) -> float | None:
    counted = (each for each in workloads if each.replicas is not None)
    return known_sum((each.monthly(flat, now=now) for each in counted), 2)


def _new_requests(workloads: Sequence[WorkloadRequests]) -> Changes:
    return {
        each.key: Amounts(*(_new_request(each, resource) for resource in RESOURCES))
        for each in workloads
        if each.key and each.current != each.recommended
    }


def _new_request(workload: WorkloadRequests, resource: Resource) -> float | None:
    """Returns a pod's new request, or None if unchanged or a part-time pod's cut frees no node."""
    now, then = workload.change(resource)
    unchanged = workload.recommended[resource] == workload.current[resource]
    return None if unchanged or (workload.part_time and then < now) else then


def _node_notes(occupancy: Occupancy, before: Indices, after: Indices) -> Iterator[Note]:
    new_before, new_after = (len(nodes) - len(np.unique(nodes)) for nodes in (before, after))
    # The count alone can hide this, since small nodes may go while large ones are added.
    if (added := new_after - new_before) > 0:
        message = f"Some raised pods fit none of the present nodes: add {added:,} first."
        yield Note("nodes-needed", message)
    if occupancy.shrinks and occupancy.unmodelled:
        message = (
            f"{occupancy.unmodelled:,} of the pods count as staying on their nodes, because of "
            "volumes, placement rules that are not modelled, annotations or no controller."
        )
        yield Note("not-modelled", message)


def _node_savings(
    occupancy: Occupancy, before: Indices, after: Indices, prices: Amounts, listed: NodePrices
) -> NodeSavings:
    millicores, memory = (
        float(amounts[before].sum() - amounts[after].sum()) for amounts in occupancy.allocatable[:2]
    )
    allocatable = Amounts(millicores / 1000, round(memory))
    needed = (np.bincount(each, minlength=len(occupancy.nodes)) for each in (before, after))
    freed = zip(occupancy.nodes, operator.sub(*needed).tolist(), strict=True)
    return NodeSavings(
        total=len(occupancy.nodes),
        current=len(before),
        recommended=len(after),
        freed=len(before) - len(after),
        allocatable=allocatable,
        monthly=monthly_cost_of_nodes(freed, listed, prices),
    )
