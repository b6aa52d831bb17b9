"""The figures that only the page shows."""

from typing import NamedTuple

from trimtab.base.resources import GI, RESOURCES, Resource, Side
from trimtab.features.recommend.logic.patches import changes
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.features.recommend.output import wording

_UNITS = {"cpu": "cores", "memory": "GiB"}


class Total(NamedTuple):
    resource: Resource
    unit: str
    now: str
    recommended: str
    freed: str
    added: str
    trend: str  # empty where there is nothing to compare


class Difference(NamedTuple):
    value: float | None
    text: str


def totals(report: Report) -> list[Total]:
    found = []
    for resource, cells in zip(RESOURCES, wording.totals(report)[1:], strict=True):
        now, then = report.totals.current[resource], report.totals.recommended[resource]
        trend = _trend(then / now - 1) if now and then is not None else ""
        _, before, after, freed, added = cells
        found.append(Total(resource, _UNITS[resource], before, after, freed, added, trend))
    return found


def _trend(share: float) -> str:
    if abs(share) <= 0.005:
        return "about the same"
    return f"{abs(share):,.0%} {'less' if share < 0 else 'more'}"


def change(report: Report, row: Recommendation, side: Side, resource: Resource) -> wording.Change:
    """With a word for "not set", since a dash beside an arrow reads as part of it."""
    ends = wording.change(report, row, side, resource)
    return wording.Change(*("none" if end == wording.UNSET else end for end in ends))


def difference(report: Report, row: Recommendation, resource: Resource) -> Difference:
    """How much more all of a container's pods would request."""
    old, new = row.current.requests[resource], row.recommended.requests[resource]
    if row.role == "init":  # a pod reserves for it only what its other containers do not
        return Difference(None, "init")
    if not wording.has_figure(row, resource):
        return Difference(None, wording.UNKNOWN)
    if not changes(row, "requests", resource) or row.replicas == 0:
        return Difference(0, "0")
    if row.replicas is None or (old is None and report.cluster.source == "file"):
        return Difference(None, wording.UNKNOWN)
    value = ((new or 0) - (old or 0)) * row.replicas
    size = abs(value) / (1 if resource == "cpu" else GI)
    text = f"{size:,.2f} {_UNITS[resource]}" if size >= 1 else wording.amount(resource, abs(value))
    return Difference(round(value, 3), ("+" if value > 0 else "\N{MINUS SIGN}") + text)
