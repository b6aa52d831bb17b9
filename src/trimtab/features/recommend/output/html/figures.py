"""Computes what only the HTML page shows: trends, changes over all pods, and chart.js's data."""

from typing import NamedTuple

import msgspec
import numpy as np

from trimtab.base.output.text import name
from trimtab.base.resources import GI, MI, RESOURCES, Resource, Side
from trimtab.base.series import Floats
from trimtab.features.recommend.logic.patches import changes
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.features.recommend.model.study import RowEvidence
from trimtab.features.recommend.output import wording

_UNITS = {"cpu": "cores", "memory": "GiB"}
_CHART_UNITS: dict[Resource, tuple[str, float]] = {"cpu": ("m", 0.001), "memory": ("Mi", MI)}
_HIGHEST_LINE = 6  # times the peak; a line above that would flatten the usage


class Total(NamedTuple):
    """The total CPU or memory requests, as text for a summary card on the page."""

    resource: Resource
    unit: str
    now: str
    recommended: str
    freed: str
    added: str
    trend: str  # empty where there is nothing to compare


class Difference(NamedTuple):
    """The change in a container's request over all its pods, as a sort key and as text."""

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


def change(
    report: Report, row: Recommendation, side: Side, resource: Resource
) -> wording.FigureChange:
    """Formats a request or limit's change, with "none" for unset: a dash blends into "→"."""
    ends = wording.change(report, row, side, resource)
    return wording.FigureChange(*("none" if end == wording.UNSET else end for end in ends))


def difference(report: Report, row: Recommendation, resource: Resource) -> Difference:
    """Returns the change in a container's request, multiplied by its number of replicas."""
    old, new = row.current.requests[resource], row.recommended.requests[resource]
    if row.role == "init":  # it counts only where it exceeds the other containers' sum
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


def path(row: Recommendation) -> str:
    """Returns the name by which a link opens a row."""
    parts = (row.cluster, row.namespace, row.kind, row.workload, row.container)
    return "/".join(name(part) for part in parts if part is not None)


class Level(NamedTuple):
    """A horizontal line that marks a request or a limit."""

    key: str
    title: str
    amount: str
    drawn: bool


class Plot(NamedTuple):
    """The chart of one resource of one container: its legend, and the data for chart.js."""

    peak: str
    levels: list[Level]
    oom_kills: int
    data: str  # JSON, in whole millicores or MiB, with null for a step without samples


def plot(row: Recommendation, resource: Resource, detail: RowEvidence) -> Plot:
    chart, (suffix, unit) = detail.charts[resource], _CHART_UNITS[resource]
    peak = float(np.nanmax(chart.peak))
    recommended = row.recommended.requests[resource] if wording.has_figure(row, resource) else None
    candidates = (
        ("new", "recommended", recommended),
        ("now", "request now", row.current.requests[resource]),
        ("limit", "limit now", row.current.limits[resource]),
    )
    lines = [(key, title, amount) for key, title, amount in candidates if amount]
    drawn = {key: amount / unit for key, _, amount in lines if amount <= _HIGHEST_LINE * peak}
    oom_kills = detail.oom_kills if resource == "memory" else ()
    data = {
        "suffix": suffix,
        "usual": _whole(chart.usual / unit),
        "peak": _whole(chart.peak / unit),
        "levels": drawn,
        "oomKills": oom_kills,
    }
    return Plot(
        wording.amount(resource, peak),
        [Level(key, title, wording.amount(resource, at), key in drawn) for key, title, at in lines],
        len(oom_kills),
        msgspec.json.encode(data).decode(),
    )


def _whole(values: Floats) -> list[int | None]:
    rounded = np.ceil(np.nan_to_num(values).round(6)).astype(np.int64)
    steps: list[int | None] = np.where(np.isnan(values), np.array(None), rounded).tolist()
    return steps
