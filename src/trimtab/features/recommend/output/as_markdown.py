"""Renders `-o markdown`, for use in a pull request."""

from collections.abc import Iterable, Sequence

from trimtab.base.output.markdown import code, collapsible, escape, table
from trimtab.base.output.text import count, name
from trimtab.base.resources import RESOURCES
from trimtab.features.recommend.logic.patches import changed_resources, changes
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.features.recommend.output import groups, heaps, savings, wording

_LABELS = {"cpu": "CPU", "memory": "memory"}
_HEADER = ["Container", "Status", "CPU request", "Memory request", "Limit changes"]
_HEAP_HEADER = ["Container", "Runtime", "Live data", "Heap", "Needed", "A smaller heap would free"]

_NamedRow = tuple[str, Recommendation]


def render(report: Report) -> str:
    rows = report.containers
    named = [
        (code(f"{wording.qualified_namespace(row)}/{workload}/{name(row.container)}"), row)
        for row, workload in zip(rows, wording.workload_names(rows), strict=True)
    ]
    unchanged = [each for each in named if _is_unchanged(each[1])]
    to_review = [each for each in named if not _is_unchanged(each[1])]
    urgent = [each for each in named if each[1].status in wording.URGENT]
    others = [each for each in named if each[1].status not in wording.URGENT]
    blocks = [
        f"## Recommended requests for {escape(wording.source(report))}",
        *(f"> **{warning}**" for warning in wording.warnings(report)),
        f"{escape(wording.basis(report))}. {wording.status_summary(rows)}.",
        table(wording.totals(report), "--:") if rows else "",
        " ".join(map(escape, savings.sentences(report))),
        escape(heaps.saving(report)),
        groups.markdown_table(report),
        _containers(report, to_review),
        _heaps(named),
        ", ".join(f"`{mark}` {meaning}" for mark, meaning in wording.MARKS.items()) if rows else "",
        _conversions(rows),
        _reasons(urgent),
        *(f"**Note:** {escape(note.message)}" for note in report.notes),
        collapsible(
            f"{count(len(unchanged), 'container')} to leave alone", _containers(report, unchanged)
        ),
        collapsible("Reasons for the other figures" if urgent else "Reasons", _reasons(others)),
    ]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _is_unchanged(row: Recommendation) -> bool:
    heap_to_review = row.heap and (row.heap.too_small or row.heap.changes)
    return row.status == "ok" and not changed_resources(row) and not heap_to_review


def _containers(report: Report, named: Sequence[_NamedRow]) -> str:
    lines = [_HEADER]
    for label, row in named:
        status = f"**{row.status}**" if row.status in wording.URGENT else row.status
        if caveats := wording.caveats(row):
            status += f": {caveats}"
        lines.append([label, status, *figures(report, row)])
    return table(lines, "---") if named else ""


def figures(report: Report, row: Recommendation) -> list[str]:
    """Returns the table cells for the CPU request, the memory request and the limits."""
    requests = [str(wording.change(report, row, "requests", each)) for each in RESOURCES]
    limits = ", ".join(
        f"{_LABELS[each]} {wording.change(report, row, 'limits', each)}"
        for each in RESOURCES
        if changes(row, "limits", each)
    )
    return [text.replace("~", r"\~") for text in (*requests, limits)]


def _heaps(named: Sequence[_NamedRow]) -> str:
    lines, flags = [], []
    for label, row in named:
        if heap := row.heap:
            runtime, live, size, needed, frees = heaps.figures(heap)
            flagged = f"{size}{', **too small**' * heap.too_small}"
            lines.append([label, escape(runtime), live, flagged, needed, frees])
            flags += [f"- {label}: {escape(each)}" for each in heaps.flag_changes(heap)]
    if not lines:
        return ""
    blocks = ["**Heaps, in one pod:**", table([_HEAP_HEADER, *lines], "---"), "\n".join(flags)]
    return "\n\n".join(filter(None, blocks))


def _conversions(rows: Sequence[Recommendation]) -> str:
    steps = [f"- {escape(step)}" for step in wording.conversions(rows)]
    return "\n".join([f"**{wording.CONVERT_FIRST}**\n", *steps]) if steps else ""


def _reasons(named: Iterable[_NamedRow]) -> str:
    return "\n".join(
        "\n  - ".join([f"- {label}", *(escape(note.message) for note in row.notes)])
        for label, row in named
        if row.notes
    )
