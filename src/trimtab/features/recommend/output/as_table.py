"""Renders `-o table` and `-o wide`. A name is never truncated: a long one gets its own line."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trimtab.base.output.layout import (
    BOLD,
    CYAN,
    DIM,
    GREEN,
    RED,
    YELLOW,
    Terminal,
    join_sections,
    width_of,
)
from trimtab.base.output.text import name, printable
from trimtab.base.resources import RESOURCES, Resource, Side
from trimtab.features.recommend.logic.patches import changed_resources, changes, patchable
from trimtab.features.recommend.model.report import Recommendation, Report, Status
from trimtab.features.recommend.output import groups, heaps, savings, wording

_BULLET, _HANGING = "  · ", "    "
_GAP = "  "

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


class _Cell(NamedTuple):
    text: str = ""
    style: str = ""


class _Column(NamedTuple):
    title: str
    cells: list[_Cell]
    width: int
    right: bool = False


class _Layout(NamedTuple):
    columns: list[_Column]
    limit_lines: dict[int, list[_Cell]]  # limit changes that have no column, by row index
    omitted: list[_Column]  # the columns that do not fit


def render(report: Report, *, width: int, color: bool, wide: bool) -> str:
    terminal = Terminal(width, color)
    sections = [_heading(report, terminal)]
    if report.containers:
        layout = _lay_out(report, width, wide=wide)
        sections += [
            list(_rows(report, layout, terminal, wide)),
            _legend(report, layout, terminal, wide),
            _conversions(report, terminal),
            groups.terminal_lines(report, terminal),
            _totals(report, terminal),
            [line for each in savings.sentences(report) for line in terminal.wrap(each)],
        ]
    if heap_saving := heaps.saving(report):
        sections.append(terminal.wrap(heap_saving))
    sections += [terminal.notes(report.notes), _next_step(report, terminal, wide)]
    return join_sections(sections)


def _heading(report: Report, terminal: Terminal) -> list[str]:
    lines = terminal.wrap(f"Recommended requests for {wording.source(report)}", BOLD)
    lines += terminal.wrap(wording.basis(report), DIM)
    for warning in wording.warnings(report):
        lines += terminal.wrap(warning, RED if warning == wording.INCOMPLETE else YELLOW)
    return lines + terminal.wrap(wording.status_summary(report.containers))


def _rows(report: Report, layout: _Layout, terminal: Terminal, wide: bool) -> Iterator[str]:
    columns = layout.columns
    yield from _row([_Cell(column.title, BOLD) for column in columns], columns, terminal)
    for index, row in enumerate(report.containers):
        yield from _row([column.cells[index] for column in columns], columns, terminal)
        if index in layout.limit_lines:
            yield from _row(layout.limit_lines[index], columns, terminal)
        if row.heap:
            style = RED if row.heap.too_small else ""
            yield from terminal.series(heaps.phrases(row.heap), style, _HANGING)
        if wide and layout.omitted:
            yield from _figures_without_a_column(layout.omitted, index, terminal)
        for reason in _reasons(row, wide):
            yield from terminal.wrap(printable(reason), DIM, _BULLET, _HANGING)


def _reasons(row: Recommendation, wide: bool) -> list[str]:
    """Returns what to list under a row: everything for `-o wide`, or else what needs attention."""
    if wide:
        flags = heaps.flag_changes(row.heap) if row.heap else []
        return [*(note.message for note in row.notes), *(f"Change {each}." for each in flags)]
    urgent = wording.key_notes(row) if row.status in wording.URGENT else []
    return [note.message for note in dict.fromkeys([*urgent, *heaps.key_notes(row)])]


def _row(cells: list[_Cell], columns: Sequence[_Column], terminal: Terminal) -> Iterator[str]:
    if width_of(cells[0].text) > columns[0].width:
        yield terminal.paint(*cells[0])
        cells = [_Cell(), *cells[1:]]
    parts = []
    for (text, style), column in zip(cells, columns, strict=False):
        padding = " " * (column.width - width_of(text))
        painted = terminal.paint(text, style)
        parts.append(padding + painted if column.right else painted + padding)
    yield _GAP.join(parts).rstrip()


def _figures_without_a_column(
    columns: Sequence[_Column], index: int, terminal: Terminal
) -> list[str]:
    figures = [
        f"{column.title.lower().replace('cpu', 'CPU').replace('oom', 'OOM')} "
        + column.cells[index].text.strip()
        for column in columns
        if column.cells[index].text.strip() != wording.UNSET
    ]
    return terminal.series(figures, DIM, _HANGING)


def _legend(report: Report, layout: _Layout, terminal: Terminal, wide: bool) -> list[str]:
    columns = [*layout.columns[1:], *(layout.omitted if wide else ())]
    texts = {cell.text for column in columns for cell in column.cells}
    texts.update(text for row in report.containers if row.heap for text in heaps.phrases(row.heap))
    words = {word for text in texts for word in text.split()}
    used = words | {word[0] for word in words if word[0] == wording.PROVISIONAL}
    marks = [f"{mark} {meaning}" for mark, meaning in wording.MARKS.items() if mark in used]
    lines = terminal.series(marks, DIM) if marks else []
    tags = Counter(tag for row in report.containers for tag in _shown_tags(row, wide))
    for (tag, meaning), number in tags.most_common():
        lines += terminal.wrap(f"{meaning}: {number:,}", DIM, f"({tag}) ".ljust(9), " " * 9)
    return lines


def _conversions(report: Report, terminal: Terminal) -> list[str]:
    steps = wording.conversions(report.containers)
    lines = [line for step in steps for line in terminal.wrap(step, "", _BULLET, _HANGING)]
    return terminal.wrap(wording.CONVERT_FIRST, YELLOW) + lines if lines else []


def _totals(report: Report, terminal: Terminal) -> list[str]:
    lines = terminal.table(wording.totals(report))
    return [terminal.paint(lines[0], BOLD), *lines[1:]]


def _next_step(report: Report, terminal: Terminal, wide: bool) -> list[str]:
    steps = []
    if report.containers and not wide:
        steps.append("-o wide for every reason")
    changing = any(patchable(row) and changed_resources(row) for row in report.containers)
    if changing and not report.members:
        steps.append("-o patch for the changes, ready for kubectl")
    return terminal.wrap(f"Next: {', or '.join(steps)}.") if steps else []


def _lay_out(report: Report, width: int, *, wide: bool) -> _Layout:
    """Chooses the columns that fit the terminal's width.

    It fits 90% of the names, and then adds limits, usage, the longest names and workload kinds.
    """
    rows = report.containers
    names = [_joined_names(rows)]
    requests, under = zip(*(_request_column(report, each) for each in RESOURCES), strict=True)
    status = _column("STATUS", [_status(row, wide) for row in rows])
    free = width + len(_GAP) - _total_width([*names, *requests, status])
    sizes = sorted(width_of(cell.text) for cell in names[0].cells)
    borrowable = names[0].width - max(sizes[len(sizes) * 9 // 10], len(names[0].title))

    limits = _limit_columns(report, wide)
    usage = _usage_columns(rows, wide)
    shown: list[_Column] = []
    omitted: list[_Column] = []
    for group in (limits, *usage):
        fits = _total_width(group) <= free + borrowable and not omitted
        (shown if fits else omitted).extend(group)
        free -= _total_width(group) if fits else 0
    if free < 0:
        names = [names[0]._replace(width=max(_NARROWEST_NAME, names[0].width + free))]
    elif not omitted and _total_width(split := _split_names(rows)) <= free + _total_width(names):
        names = split

    limit_lines = {}
    if not wide and not shown:
        for index in under[0].keys() | under[1].keys():
            limit_lines[index] = [_Cell("  limit", DIM), *(u.get(index, _Cell()) for u in under)]
    return _Layout([*names, *requests, *shown, status], limit_lines, omitted)


def _total_width(columns: Sequence[_Column]) -> int:
    return sum(column.width + len(_GAP) for column in columns)


def _column(title: str, cells: list[_Cell], *, right: bool = False) -> _Column:
    texts = {title, *(cell.text for cell in cells)}
    return _Column(title, cells, max(map(width_of, texts)), right)


def _joined_names(rows: Sequence[Recommendation]) -> _Column:
    cells = [
        _Cell(f"{wording.qualified_namespace(row)}/{workload}/{name(row.container)}")
        for row, workload in zip(rows, wording.workload_names(rows), strict=True)
    ]
    cluster = "" if rows[0].cluster is None else "CLUSTER/"
    return _column(f"{cluster}NAMESPACE/WORKLOAD/CONTAINER", cells)


def _split_names(rows: Sequence[Recommendation]) -> list[_Column]:
    roles = ["" if row.role == "main" else f" ({row.role})" for row in rows]
    containers = [_Cell(name(row.container) + role) for row, role in zip(rows, roles, strict=True)]
    clusters = [_Cell(name(row.cluster)) for row in rows if row.cluster is not None]
    return [
        *([_column("CLUSTER", clusters)] if clusters else []),
        _column("NAMESPACE", [_Cell(name(row.namespace)) for row in rows]),
        _column("WORKLOAD", [_Cell(wording.kind_and_name(row)) for row in rows]),
        _column("CONTAINER", containers),
    ]


def _shown_tags(row: Recommendation, wide: bool) -> list[tuple[str, str]]:
    """Returns the tags after a row's status. Printed notes replace the constraint's tag."""
    return wording.tags(row, with_constraint=not wide and row.status not in wording.URGENT)


def _status(row: Recommendation, wide: bool) -> _Cell:
    text = " ".join([row.status, *(f"({tag})" for tag, _ in _shown_tags(row, wide))])
    return _Cell(text, _STATUS_STYLES[row.status])


def _figures(
    report: Report, resource: Resource, wanted: Sequence[tuple[Recommendation, Side]]
) -> list[_Cell]:
    """Returns "old → new" cells, padded so that their arrows line up."""
    figures = [wording.change(report, row, side, resource) for row, side in wanted]
    left = max(len(figure.now) for figure in figures)
    return [
        _Cell(" " * (left - len(figure.now)) + str(figure), _change_style(row, side, resource))
        for figure, (row, side) in zip(figures, wanted, strict=True)
    ]


def _change_style(row: Recommendation, side: Side, resource: Resource) -> str:
    if not changes(row, side, resource):
        return DIM
    old, new = row.current[side][resource], row.recommended[side][resource]
    if old is None or new is None:
        return ""
    return GREEN if new < old else YELLOW


def _request_column(report: Report, resource: Resource) -> tuple[_Column, dict[int, _Cell]]:
    """Returns a resource's request column, and cells for its changed limits by row index."""
    rows = report.containers
    limited = [index for index, row in enumerate(rows) if changes(row, "limits", resource)]
    wanted: list[tuple[Recommendation, Side]] = [(row, "requests") for row in rows]
    wanted += [(rows[index], "limits") for index in limited]
    column = _column(f"{_LABELS[resource]} REQUEST", _figures(report, resource, wanted))
    under = dict(zip(limited, column.cells[len(rows) :], strict=True))
    return column._replace(cells=column.cells[: len(rows)]), under


def _limit_columns(report: Report, wide: bool) -> list[_Column]:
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


def _usage_columns(rows: Sequence[Recommendation], wide: bool) -> list[list[_Column]]:
    """Returns the usage columns in groups that are shown together, the most useful first."""

    def used(title: str, resource: Resource, field: str) -> _Column:
        cells = [_Cell(wording.amount(resource, getattr(row.usage, field))) for row in rows]
        return _column(title, cells, right=True)

    def counted(title: str, values: Sequence[float | None], form: str = "") -> _Column:
        cells = [_Cell(wording.UNKNOWN if v is None else format(v, form)) for v in values]
        return _column(title, cells, right=True)

    peak = used("MEMORY MAX", "memory", "memory_max")
    pods = counted("PODS", [row.replicas for row in rows])
    if not wide:
        return [[used("CPU P95", "cpu", "cpu_p95"), peak], [pods]]
    cpu = [used(f"CPU {q.upper()}", "cpu", f"cpu_{q}") for q in ("p50", "p95", "p99", "max")]
    oom_kills = counted("OOM KILLS", [row.usage.oom_kills for row in rows])
    coverage = counted("COVERAGE", [row.coverage for row in rows], ".1%")
    return [[*cpu, peak], [oom_kills, pods, coverage]]
