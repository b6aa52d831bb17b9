"""The table's columns, and which of them a width has room for."""

from collections.abc import Sequence
from typing import NamedTuple

from trimtab.base.output.layout import CYAN, DIM, GREEN, RED, YELLOW, width_of
from trimtab.base.output.text import name
from trimtab.base.resources import RESOURCES, Resource, Side
from trimtab.features.recommend.logic.patches import changes
from trimtab.features.recommend.model.report import Recommendation, Report, Status
from trimtab.features.recommend.output import wording

GAP = "  "

_NARROWEST_NAME = 12
_LABELS = {"cpu": "CPU", "memory": "MEMORY"}
_STATUS_STYLES: dict[Status, str] = {
    "oom-killed": RED,
    "starved": RED,
    "oversized": CYAN,
    "undersized": YELLOW,
    "unset": YELLOW,
    "unknown": DIM,
    "ok": DIM,
}


class Cell(NamedTuple):
    text: str = ""
    style: str = ""


class Column(NamedTuple):
    title: str
    cells: list[Cell]
    width: int
    right: bool = False


class Layout(NamedTuple):
    columns: list[Column]
    limit_lines: dict[int, list[Cell]]  # by row: limit changes that have no column
    left_out: list[Column]


def lay_out(report: Report, width: int, *, wide: bool) -> Layout:
    """Room goes to most names, then limits, then usage, then the few longest names, then kinds."""
    rows = report.containers
    names = [_joined_names(rows)]
    requests, under = zip(*(_request_column(report, each) for each in RESOURCES), strict=True)
    status = _column("STATUS", [_status(row, wide) for row in rows])
    room = width + len(GAP) - _span([*names, *requests, status])
    sizes = sorted(width_of(cell.text) for cell in names[0].cells)
    borrowable = names[0].width - max(sizes[len(sizes) * 9 // 10], len(names[0].title))

    limits = _limit_columns(report, wide)
    usage = _usage_columns(rows, wide)
    shown: list[Column] = []
    left_out: list[Column] = []
    for group in (limits, *usage):
        fits = _span(group) <= room + borrowable and not left_out
        (shown if fits else left_out).extend(group)
        room -= _span(group) if fits else 0
    if room < 0:
        names = [names[0]._replace(width=max(_NARROWEST_NAME, names[0].width + room))]
    elif not left_out and _span(split := _split_names(rows)) <= room + _span(names):
        names = split

    limit_lines = {}
    if not wide and not shown:
        for index in under[0].keys() | under[1].keys():
            limit_lines[index] = [Cell("  limit", DIM), *(u.get(index, Cell()) for u in under)]
    return Layout([*names, *requests, *shown, status], limit_lines, left_out)


def _span(columns: Sequence[Column]) -> int:
    return sum(column.width + len(GAP) for column in columns)


def _column(title: str, cells: list[Cell], *, right: bool = False) -> Column:
    texts = {title, *(cell.text for cell in cells)}
    return Column(title, cells, max(map(width_of, texts)), right)


def _joined_names(rows: Sequence[Recommendation]) -> Column:
    cells = [
        Cell(f"{wording.place(row)}/{workload}/{name(row.container)}")
        for row, workload in zip(rows, wording.workload_names(rows), strict=True)
    ]
    cluster = "" if rows[0].cluster is None else "CLUSTER/"
    return _column(f"{cluster}NAMESPACE/WORKLOAD/CONTAINER", cells)


def _split_names(rows: Sequence[Recommendation]) -> list[Column]:
    roles = ["" if row.role == "main" else f" ({row.role})" for row in rows]
    containers = [Cell(name(row.container) + role) for row, role in zip(rows, roles, strict=True)]
    clusters = [Cell(name(row.cluster)) for row in rows if row.cluster is not None]
    return [
        *([_column("CLUSTER", clusters)] if clusters else []),
        _column("NAMESPACE", [Cell(name(row.namespace)) for row in rows]),
        _column("WORKLOAD", [Cell(wording.kind_and_name(row)) for row in rows]),
        _column("CONTAINER", containers),
    ]


def shown_tags(row: Recommendation, wide: bool) -> list[tuple[str, str]]:
    """A row whose reasons are printed under it needs no tag for what held it back."""
    return wording.tags(row, with_hold=not wide and row.status not in wording.URGENT)


def _status(row: Recommendation, wide: bool) -> Cell:
    text = " ".join([row.status, *(f"({tag})" for tag, _ in shown_tags(row, wide))])
    return Cell(text, _STATUS_STYLES[row.status])


def _figures(
    report: Report, resource: Resource, wanted: Sequence[tuple[Recommendation, Side]]
) -> list[Cell]:
    """Cells whose arrows line up."""
    figures = [wording.change(report, row, side, resource) for row, side in wanted]
    left = max(len(figure.now) for figure in figures)
    return [
        Cell(" " * (left - len(figure.now)) + str(figure), _direction(row, side, resource))
        for figure, (row, side) in zip(figures, wanted, strict=True)
    ]


def _direction(row: Recommendation, side: Side, resource: Resource) -> str:
    if not changes(row, side, resource):
        return DIM
    old, new = row.current[side][resource], row.recommended[side][resource]
    if old is None or new is None:
        return ""
    return GREEN if new < old else YELLOW


def _request_column(report: Report, resource: Resource) -> tuple[Column, dict[int, Cell]]:
    """With the changed limits, by row, aligned to stand under their requests."""
    rows = report.containers
    limited = [index for index, row in enumerate(rows) if changes(row, "limits", resource)]
    wanted: list[tuple[Recommendation, Side]] = [(row, "requests") for row in rows]
    wanted += [(rows[index], "limits") for index in limited]
    column = _column(f"{_LABELS[resource]} REQUEST", _figures(report, resource, wanted))
    under = dict(zip(limited, column.cells[len(rows) :], strict=True))
    return column._replace(cells=column.cells[: len(rows)]), under


def _limit_columns(report: Report, wide: bool) -> list[Column]:
    rows = report.containers
    return [
        _column(
            f"{_LABELS[resource]} LIMIT",
            _figures(report, resource, [(row, "limits") for row in rows]),
        )
        for resource in RESOURCES
        if any(
            changes(row, "limits", resource) or (wide and row.current.limits[resource] is not None)
            for row in rows
        )
    ]


def _usage_columns(rows: Sequence[Recommendation], wide: bool) -> list[list[Column]]:
    """In groups that are shown together, the most useful first."""

    def used(title: str, resource: Resource, field: str) -> Column:
        cells = [Cell(wording.amount(resource, getattr(row.usage, field))) for row in rows]
        return _column(title, cells, right=True)

    def counted(title: str, values: Sequence[float | None], form: str = "") -> Column:
        cells = [Cell(wording.UNKNOWN if v is None else format(v, form)) for v in values]
        return _column(title, cells, right=True)

    peak = used("MEMORY MAX", "memory", "memory_max")
    pods = counted("PODS", [row.replicas for row in rows])
    if not wide:
        return [[used("CPU P95", "cpu", "cpu_p95"), peak], [pods]]
    cpu = [used(f"CPU {q.upper()}", "cpu", f"cpu_{q}") for q in ("p50", "p95", "p99", "max")]
    kills = counted("OOM KILLS", [row.usage.oom_kills for row in rows])
    coverage = counted("COVERAGE", [row.coverage for row in rows], ".1%")
    return [[*cpu, peak], [kills, pods, coverage]]
