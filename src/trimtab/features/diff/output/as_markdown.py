"""Renders a Diff as Markdown, for use in a pull request or a ticket."""

from trimtab.base.output.markdown import code, escape, table
from trimtab.features.diff.model import Diff
from trimtab.features.diff.output import wording


def render(diff: Diff) -> str:
    regressions = [
        f"- {code(wording.container_name(each))}{', resized' * each.resized}: "
        + escape(each.message)
        for each in diff.regressions
    ]
    blocks = [
        f"## {escape(wording.heading(diff))}",
        f"**{escape(wording.headline(diff))}**",
        table([list(map(escape, row)) for row in wording.totals(diff)], "--:"),
        wording.RULE,
        _named_rows(wording.groups(diff)),
        _named_rows(wording.workloads(diff)),
        "\n".join(["**Regressed:**\n", *regressions]) if regressions else wording.NO_REGRESSIONS,
        _named_rows(wording.risks(diff)),
        wording.RISK_RULE if diff.risks else "",
        *(f"**Note:** {escape(note.message)}" for note in diff.notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _named_rows(cells: wording.Table) -> str:
    header, *rows = cells
    lines = [[code(name), *map(escape, figures)] for name, *figures in rows]
    return table([list(map(escape, header)), *lines], "--:") if rows else ""
