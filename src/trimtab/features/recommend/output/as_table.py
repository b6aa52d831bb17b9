"""`-o table` and `-o wide`. A name is never cut: one that is too long gets a line to itself."""

from collections import Counter
from collections.abc import Iterator, Sequence

from trimtab.base.output.layout import BOLD, DIM, RED, YELLOW, Terminal, joined, width_of
from trimtab.base.output.text import printable
from trimtab.features.recommend.logic.patches import changed_resources, patchable
from trimtab.features.recommend.model.report import Report
from trimtab.features.recommend.output import savings, wording
from trimtab.features.recommend.output.columns import GAP, Cell, Column, Layout, lay_out, shown_tags

_BULLET, _HANGING = "  · ", "    "


def render(report: Report, *, width: int, color: bool, wide: bool) -> str:
    terminal = Terminal(width, color)
    sections = [_heading(report, terminal)]
    if report.containers:
        layout = lay_out(report, width, wide=wide)
        sections += [
            list(_rows(report, layout, terminal, wide)),
            _legend(report, layout, terminal, wide),
            _conversions(report, terminal),
            _totals(report, terminal),
            [line for each in savings.sentences(report) for line in terminal.wrap(each)],
        ]
    sections += [terminal.notes(report.notes), _next_step(report, terminal, wide)]
    return joined(sections)


def _heading(report: Report, terminal: Terminal) -> list[str]:
    lines = terminal.wrap(f"Recommended requests for {wording.source(report)}", BOLD)
    lines += terminal.wrap(wording.basis(report), DIM)
    for warning in wording.warnings(report):
        lines += terminal.wrap(warning, RED if warning == wording.INCOMPLETE else YELLOW)
    return lines + terminal.wrap(wording.census(report.containers))


def _rows(report: Report, layout: Layout, terminal: Terminal, wide: bool) -> Iterator[str]:
    columns = layout.columns
    yield from _row([Cell(column.title, BOLD) for column in columns], columns, terminal)
    for index, row in enumerate(report.containers):
        yield from _row([column.cells[index] for column in columns], columns, terminal)
        if index in layout.limit_lines:
            yield from _row(layout.limit_lines[index], columns, terminal)
        if wide and layout.left_out:
            yield from _figures_without_a_column(layout.left_out, index, terminal)
        if wide or row.status in wording.URGENT:
            for note in row.notes if wide else wording.essentials(row):
                yield from terminal.wrap(printable(note.message), DIM, _BULLET, _HANGING)


def _row(cells: list[Cell], columns: Sequence[Column], terminal: Terminal) -> Iterator[str]:
    if width_of(cells[0].text) > columns[0].width:
        yield terminal.paint(*cells[0])
        cells = [Cell(), *cells[1:]]
    parts = []
    for (text, style), column in zip(cells, columns, strict=False):
        padding = " " * (column.width - width_of(text))
        painted = terminal.paint(text, style)
        parts.append(padding + painted if column.right else painted + padding)
    yield GAP.join(parts).rstrip()


def _figures_without_a_column(
    columns: Sequence[Column], index: int, terminal: Terminal
) -> list[str]:
    figures = [
        f"{column.title.lower().replace('cpu', 'CPU').replace('oom', 'OOM')} "
        + column.cells[index].text.strip()
        for column in columns
        if column.cells[index].text.strip() != wording.UNSET
    ]
    return terminal.series(figures, DIM, _HANGING)


def _legend(report: Report, layout: Layout, terminal: Terminal, wide: bool) -> list[str]:
    columns = [*layout.columns[1:], *(layout.left_out if wide else ())]
    texts = {cell.text for column in columns for cell in column.cells}
    words = {word for text in texts for word in text.split()}
    used = words | {word[0] for word in words if word[0] == wording.PROVISIONAL}
    marks = [f"{mark} {meaning}" for mark, meaning in wording.MARKS.items() if mark in used]
    lines = terminal.series(marks, DIM) if marks else []
    tags = Counter(tag for row in report.containers for tag in shown_tags(row, wide))
    for (tag, meaning), number in tags.most_common():
        lines += terminal.wrap(f"{meaning}: {number:,}", DIM, f"({tag})".ljust(9), " " * 9)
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
