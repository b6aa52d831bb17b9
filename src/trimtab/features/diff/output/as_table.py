"""Renders a Diff for a terminal."""

from trimtab.base.output.layout import BOLD, DIM, RED, Terminal, join_sections, width_of
from trimtab.base.output.text import printable
from trimtab.features.diff.model import Diff
from trimtab.features.diff.output import wording

_MOST_ROWS = 30


def render(diff: Diff, *, width: int, color: bool) -> str:
    terminal = Terminal(width, color)
    risks = _table(wording.risks(diff), terminal, _MOST_ROWS)
    return join_sections(
        [
            terminal.wrap(wording.heading(diff)) + terminal.wrap(wording.headline(diff), BOLD),
            _table(wording.totals(diff), terminal) + terminal.wrap(wording.RULE, DIM),
            _table(wording.groups(diff), terminal),
            _table(wording.workloads(diff), terminal, _MOST_ROWS),
            _regressions(diff, terminal),
            risks and risks + terminal.wrap(wording.RISK_RULE, DIM),
            terminal.notes(diff.notes),
        ]
    )


def _regressions(diff: Diff, terminal: Terminal) -> list[str]:
    if not diff.regressions:
        return terminal.wrap(wording.NO_REGRESSIONS)
    lines = [terminal.paint("Regressed", RED)]
    for each in diff.regressions:
        name = wording.container_name(each) + ", resized" * each.resized
        lines += terminal.wrap(f"{name}: {printable(each.message)}", "", "  ", "    ")
    return lines


def _table(table: wording.Table, terminal: Terminal, most: int | None = None) -> list[str]:
    """Aligns a table. A name that leaves its figures no room gets a line of its own."""
    header, *rows = table
    if not rows:
        return []
    shown = [header, *rows[:most]]
    _, *widths = (max(map(width_of, column)) for column in zip(*shown, strict=True))
    room = max(0, terminal.width - sum(width + 2 for width in widths))
    first = max((size for row in shown if (size := width_of(row[0])) <= room), default=0)
    lines = []
    for row in shown:
        label, *figures = row
        style = BOLD if row is header else ""
        if width_of(label) > first:
            lines += terminal.wrap(label, style)
            label = ""
        cells = [label + " " * (first - width_of(label)), *map(str.rjust, figures, widths)]
        lines.append(terminal.paint("  ".join(cells), style))
    if hidden := len(table) - len(shown):
        lines += terminal.wrap(f"And {hidden:,} more, which -o markdown and -o json list.", DIM)
    return lines
