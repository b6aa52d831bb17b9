"""Fits the tables of both commands to the terminal's width."""

from collections.abc import Sequence

from trimtab.base.output.layout import Terminal


def fitted(rows: Sequence[Sequence[str]], terminal: Terminal) -> list[list[str]]:
    """Lays out a table, and returns each row's lines. A long first cell gets a line of its own."""
    taken = len(terminal.table([("", *figures) for _, *figures in rows])[0])
    label_width = max(terminal.width - taken, len(rows[0][0]))
    short = [(label if len(label) <= label_width else "", *figures) for label, *figures in rows]
    return [
        [line] if len(row[0]) <= label_width else [row[0], line]
        for row, line in zip(rows, terminal.table(short), strict=True)
    ]
