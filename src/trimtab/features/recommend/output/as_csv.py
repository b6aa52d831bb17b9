"""Renders `-o csv`: one row for each container, or for each group, in cores and bytes."""

import csv
import io
import re
from collections.abc import Iterator
from operator import attrgetter

from trimtab.base.output.text import printable
from trimtab.base.resources import RESOURCES, SIDES
from trimtab.features.recommend.logic.hpa import describe_conversion
from trimtab.features.recommend.model.report import Report, Totals
from trimtab.features.recommend.output.heaps import flag_changes
from trimtab.sizing.model import Heap, Usage

_PLAIN = "namespace kind workload container role status replicas coverage provisional"
_COLUMNS = {
    **{field: field for field in _PLAIN.split()},
    **{
        f"{when}_{resource}_{side.removesuffix('s')}": f"{when}.{side}.{resource}"
        for side in SIDES
        for resource in RESOURCES
        for when in ("current", "recommended")
    },
    **{field: f"usage.{field}" for field in Usage.__struct_fields__},
}
# Finds where a formula could start. In many locales a semicolon also starts a spreadsheet cell.
_FORMULA = re.compile(r'(^|;)(?=[ "]*[=+@-])')

_Line = list[str | float | None]


def render(report: Report) -> str:
    output = io.StringIO()
    lines = _groups(report) if report.group_by else _containers(report)
    csv.writer(output, lineterminator="\n").writerows(map(_cell, line) for line in lines)
    return output.getvalue()


def _groups(report: Report) -> Iterator[_Line]:
    sums = [(field, resource) for field in Totals.__struct_fields__ for resource in RESOURCES]
    yield ["group", *(f"{field}_{resource}" for field, resource in sums), "monthly", "currency"]
    for group in report.groups:
        amounts = (getattr(group.totals, field)[resource] for field, resource in sums)
        yield [group.name, *amounts, group.monthly, report.savings.currency]


def _containers(report: Report) -> Iterator[_Line]:
    columns = ({"cluster": "cluster"} if report.members else {}) | _COLUMNS
    heap_fields = Heap.__struct_fields__ if any(row.heap for row in report.containers) else ()
    heap_columns = [f"heap_{field}" for field in heap_fields]
    yield [*columns, "note_codes", "notes", "convert_first", *heap_columns]
    values = attrgetter(*columns.values())
    for row in report.containers:
        codes = " ".join(note.code for note in row.notes)
        messages = " | ".join(note.message for note in row.notes)
        first = " | ".join(map(describe_conversion, row.conversions))
        heap = [_heap_value(row.heap, field) for field in heap_fields]
        yield [*values(row), codes, messages, first, *heap]


def _heap_value(heap: Heap | None, field: str) -> str | float | None:
    if heap is None:
        return None
    return " | ".join(flag_changes(heap)) if field == "changes" else getattr(heap, field)


def _cell(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        return _FORMULA.sub(r"\1'", printable(value))
    if isinstance(value, bool):
        return str(value).lower()
    return int(value) if isinstance(value, float) and value.is_integer() else value
