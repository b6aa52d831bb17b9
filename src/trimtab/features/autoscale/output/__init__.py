"""Renders the results of `autoscale` and `autoscale tune`. This module has what both share."""

from collections.abc import Sequence

import msgspec

from trimtab.base.output.as_json import dumps
from trimtab.base.output.layout import Terminal
from trimtab.features.autoscale.model import AutoscaleReport, TuneReport


def as_text(report: AutoscaleReport | TuneReport, format: str) -> str:
    data = msgspec.to_builtins(report)
    if format == "json":
        return dumps(data)
    from trimtab.base.output.as_yaml import dump

    return dump(data)


def fitted(rows: Sequence[Sequence[str]], terminal: Terminal) -> list[list[str]]:
    """Lays out a table, as each row's lines. A label that does not fit gets a line of its own."""
    taken = len(terminal.table([("", *figures) for _, *figures in rows])[0])
    label_width = max(terminal.width - taken, len(rows[0][0]))
    short = [(label if len(label) <= label_width else "", *figures) for label, *figures in rows]
    return [
        [line] if len(row[0]) <= label_width else [row[0], line]
        for row, line in zip(rows, terminal.table(short), strict=True)
    ]
