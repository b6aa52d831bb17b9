"""The totals and savings of reports that share no pod. A sum with an unknown part is unknown."""

import math
from collections.abc import Iterable, Sequence

from trimtab.base.resources import Amounts
from trimtab.features.recommend.model.report import NodeSavings, Report, Savings, Totals


def sum_totals(reports: Sequence[Report]) -> Totals:
    totals = [report.totals for report in _not_empty(reports)]
    fields = Totals.__struct_fields__
    return Totals(*(_amounts([getattr(each, field) for each in totals]) for field in fields))


def sum_savings(reports: Sequence[Report]) -> Savings:
    """Without notes."""
    savings = [report.savings for report in _not_empty(reports)]
    nodes = [report.savings.nodes for report in reports if report.savings.nodes]
    return Savings(
        requests=_amounts([each.requests for each in savings]),
        monthly=_sum((each.monthly for each in savings), 2),
        nodes=_nodes(nodes) if len(nodes) == len(reports) else None,
    )


def _not_empty(reports: Sequence[Report]) -> list[Report]:
    return [report for report in reports if report.containers or report.totals != Totals()]


def _nodes(nodes: Sequence[NodeSavings]) -> NodeSavings:
    return NodeSavings(
        total=sum(each.total for each in nodes),
        current=sum(each.current for each in nodes),
        recommended=sum(each.recommended for each in nodes),
        freed=sum(each.freed for each in nodes),
        allocatable=_amounts([each.allocatable for each in nodes]),
        monthly=_sum((each.monthly for each in nodes), 2),
    )


def _amounts(amounts: Sequence[Amounts]) -> Amounts:
    return Amounts(_sum((a.cpu for a in amounts), 3), _sum((a.memory for a in amounts), None))


def _sum(figures: Iterable[float | None], digits: int | None) -> float | None:
    known = []
    for figure in figures:
        if figure is None:
            return None
        known.append(figure)
    return round(math.fsum(known), digits) if known else None
