"""`-o markdown`, for a job's summary or a pull request."""

from collections.abc import Sequence
from itertools import groupby

from trimtab.base.output.markdown import code, escape, table
from trimtab.features.gate.model import GateSummary
from trimtab.features.gate.output import wording

_MOST_ROWS = 300  # a GitHub comment holds 65,536 characters
_MOST_ITEMS = 30


def render(summary: GateSummary) -> str:
    rows = wording.rows(summary)
    by_weight = sorted(enumerate(rows), key=lambda pair: not pair[1].over)
    shown = [row for _, row in sorted(by_weight[:_MOST_ROWS])]
    blocks = [
        "## Usage gate",
        f"**{wording.outcome(summary)}**",
        _list([*summary.violations, *(gap.message for gap in summary.gaps)]),
    ]
    for group, members in groupby(shown, key=lambda row: row.group):
        lines = [(code(row.name), *row.cells, "**over**" if row.over else "") for row in members]
        blocks.append(table([(escape(group), *wording.HEADER, ""), *lines], "--:"))
    if len(rows) > len(shown):
        blocks.append(f"{len(rows) - len(shown):,} more rows are in the JSON summary.")
    blocks += [f"**Note:** {escape(note.message)}" for note in summary.notes]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _list(items: Sequence[str]) -> str:
    more = [f"and {len(items) - _MOST_ITEMS:,} more"] if len(items) > _MOST_ITEMS else []
    return "\n".join(f"- {escape(item)}" for item in (*items[:_MOST_ITEMS], *more))
