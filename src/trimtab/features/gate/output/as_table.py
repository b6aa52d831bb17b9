"""The default output. Violations and notes go to stderr, whatever the format."""

from itertools import groupby

from trimtab.base.output.layout import BOLD, GREEN, RED, YELLOW, Terminal
from trimtab.features.gate.model import GateSummary
from trimtab.features.gate.output import wording

_STYLES = {"passed": GREEN, "failed": RED}


def render(summary: GateSummary, width: int, color: bool) -> str:
    terminal = Terminal(width, color)
    rows = wording.rows(summary)
    lines = []
    for group, members in groupby(rows, key=lambda row: row.group):
        shown = list(members)
        cells = [(row.name if n % 2 == 0 else "", *row.cells) for n, row in enumerate(shown)]
        header, *body = terminal.table([(group, *wording.HEADER), *cells])
        lines.append(terminal.paint(header, BOLD))
        for row, line in zip(shown, body, strict=True):
            lines.append(terminal.paint(f"{line}  OVER", RED) if row.over else line)
        lines.append("")
    style = RED if summary.command_status else _STYLES.get(summary.verdict, YELLOW)
    return "\n".join([*lines, *terminal.wrap(wording.outcome(summary), style), ""])
