"""What the recommendations give back: requests, whole nodes, and each of those in money."""

import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import GI, RESOURCES, Amounts, Resource
from trimtab.base.times import HOURS_A_MONTH
from trimtab.features.recommend.logic.savings.occupancy import (
    AFTER,
    BEFORE,
    Changes,
    Layout,
    Occupancy,
    lay_out,
)
from trimtab.features.recommend.logic.savings.packing import pack
from trimtab.features.recommend.logic.summary import Load
from trimtab.features.recommend.model.report import NodeSavings, Savings, Totals
from trimtab.k8s.scheduling.node_filter import Indices
from trimtab.k8s.scheduling.nodes import is_serverless, takes_workloads
from trimtab.k8s.snapshot import Snapshot


def read_layout(snapshot: Snapshot) -> Layout:
    return Layout(unknown=reason) if (reason := _why_unknown(snapshot)) else lay_out(snapshot)


def savings(layout: Layout, loads: Sequence[Load], totals: Totals, prices: Amounts) -> Savings:
    """`prices` are for a core-hour and a GiB-hour."""
    requests = Amounts()
    if totals.current != Amounts():
        net = [(totals.current[r] or 0) - (totals.recommended[r] or 0) for r in RESOURCES]
        requests = Amounts(round(net[0], 3), round(net[1]))
    nodes, notes = None, list[Note]()
    if reason := layout.unknown:
        notes.append(Note("nodes-unknown", f"How many nodes could go is unknown: {reason}."))
    else:
        occupancy = Occupancy(layout, _changes(loads))
        before, after = _packings(occupancy)
        nodes = _node_savings(occupancy, before, after, prices)
        notes += _node_notes(occupancy, before, after)
    monthly = _monthly(_over_time(requests, loads), prices)
    if not math.isclose(monthly or 0, _monthly(requests, prices) or 0, rel_tol=0.01):
        message = (
            "Requests are those of the pods that run now. Their price counts Jobs, and workloads "
            "that scale, for the hours that their pods ran."
        )
        notes.append(Note("running-hours", message))
    return Savings(requests=requests, monthly=monthly, nodes=nodes, notes=tuple(notes))


def _over_time(requests: Amounts, loads: Sequence[Load]) -> Amounts:
    """The requests that are freed on average, given those that are freed at this moment."""

    def mean(resource: Resource) -> float | None:
        if (freed := requests[resource]) is None:
            return None
        return freed + math.fsum(
            operator.sub(*each.change(resource)) * (each.mean_pods - each.replicas)
            for each in loads
            if each.mean_pods is not None and each.replicas is not None
        )

    return Amounts.of(mean)


def _why_unknown(snapshot: Snapshot) -> str:
    if not snapshot.nodes:
        return "no nodes could be read"
    if not snapshot.has_every_pod:
        return "it takes the pods of every namespace, and only some were read"
    billed = [node for node in snapshot.nodes if not is_serverless(node)]
    if not billed:
        return "the cloud makes these nodes and bills for the pods, so the requests are the saving"
    if not any(map(takes_workloads, billed)):
        return "every node is cordoned, unready or kept for the control plane"
    return ""


def _changes(loads: Sequence[Load]) -> Changes:
    return {
        each.key: Amounts(*(_new_request(each, resource) for resource in RESOURCES))
        for each in loads
        if each.key and each.current != each.recommended
    }


def _new_request(load: Load, resource: Resource) -> float | None:
    """The new request, or None. A cut to part-time pods is ignored, as it frees no node."""
    now, then = load.change(resource)
    unchanged = load.recommended[resource] == load.current[resource]
    return None if unchanged or (load.part_time and then < now) else then


def _node_notes(occupancy: Occupancy, before: Indices, after: Indices) -> Iterator[Note]:
    copies = [len(nodes) - len(np.unique(nodes)) for nodes in (before, after)]
    # The count alone can hide this, since small nodes may go while large ones are added.
    if (added := copies[AFTER] - copies[BEFORE]) > 0:
        message = f"Some raised pods fit none of the present nodes: add {added:,} first."
        yield Note("nodes-needed", message)
    if occupancy.shrinks and occupancy.unmodelled:
        message = (
            f"{occupancy.unmodelled:,} of the pods count as staying on their nodes, because of "
            "volumes, placement rules that are not modelled, annotations or no controller."
        )
        yield Note("not-modelled", message)


def _node_savings(
    occupancy: Occupancy, before: Indices, after: Indices, prices: Amounts
) -> NodeSavings:
    millicores, memory = (
        float(amounts[before].sum() - amounts[after].sum()) for amounts in occupancy.allocatable[:2]
    )
    allocatable = Amounts(millicores / 1000, round(memory))
    return NodeSavings(
        total=len(occupancy.nodes),
        current=len(before),
        recommended=len(after),
        freed=len(before) - len(after),
        allocatable=allocatable,
        monthly=_monthly(allocatable, prices),
    )


def _packings(occupancy: Occupancy) -> tuple[Indices, Indices]:
    """Packs before and after. The packer is a heuristic, so a known better packing wins."""
    before = pack(occupancy.space(BEFORE), occupancy.batches(BEFORE))
    after = before
    if occupancy.grows or occupancy.shrinks:
        after = pack(occupancy.space(AFTER), occupancy.batches(AFTER))
    if not occupancy.grows:
        after = min(before, after, key=len)
    elif not occupancy.shrinks:
        before = min(after, before, key=len)
    in_use = occupancy.in_use()
    if in_use is not None and len(after) <= len(before):
        # Nodes that only the packer needed are no saving.
        before = min(before, np.flatnonzero(in_use), key=len)
        after = min(after, before, key=len)
    return before, np.concatenate([after, occupancy.outgrown()])


def _monthly(amounts: Amounts, prices: Amounts) -> float | None:
    if amounts.cpu is None or amounts.memory is None or prices.cpu is None or prices.memory is None:
        return None
    hourly = amounts.cpu * prices.cpu + amounts.memory / GI * prices.memory
    return round(hourly * HOURS_A_MONTH, 2)
