"""Refuses rows that cannot be true, and a last row that shows signs of having been cut off."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.series import Floats, Ints
from trimtab.usage.sources.files.columns import Column, Table
from trimtab.usage.sources.files.header import NAMES, SETTINGS
from trimtab.usage.sources.files.names import Series
from trimtab.usage.sources.files.samples import Samples

_FIX = "correct the row, or export the file again if it was cut off"
_FAR = 2  # times more or less
_DIGIT_LOST = 5  # a number that loses a digit is a tenth of what it was, and usage may vary


def check_limits(
    table: Table, amounts: Mapping[str, Floats], samples: Mapping[str, Samples]
) -> None:
    """Kubernetes admits no limit under its request, and lets no container use twice its limit."""
    for resource in RESOURCES:
        limit, request = f"{resource}_limit", f"{resource}_request"
        if limit not in table:
            continue
        if request in table:
            under = (amounts[limit] > 0) & (amounts[limit] < amounts[request])
            if under.any():
                row = int(under.argmax())
                problem = f"is under its request, {table[request].quote(row)}; {_FIX}"
                raise table[limit].error(row, problem)
        _check_usage_fits(table, resource, amounts[resource], samples[limit])


def _check_usage_fits(table: Table, resource: Resource, used: Floats, limits: Samples) -> None:
    """Only a limit that stands alone counts: exports may repeat today's beside older usage."""
    values, bounds = limits.values, limits.bounds
    at = np.flatnonzero((values > 0) & (used[limits.rows] > _FAR * values))
    is_first, is_last = np.isin(at, bounds), np.isin(at + 1, bounds)
    before, after = (values.take(at + n, mode="clip") > _FAR * values[at] for n in (-1, 1))
    alone = at[~is_first & before & (is_last | after)]
    if len(alone):
        row = int(limits.rows[alone[0]])
        problem = f"is far under the row's usage, {table[resource].quote(row)}; {_FIX}"
        raise table[f"{resource}_limit"].error(row, problem)


def check_last_row(
    table: Table, amounts: Mapping[str, Floats], series: Sequence[Series], series_of_row: Ints
) -> None:
    """A cut in any cell but the last leaves too few cells, which reading the table refuses."""
    last = len(series_of_row) - 1
    container = series[series_of_row[last]][:3]
    earlier = np.flatnonzero(np.array([each[:3] == container for each in series])[series_of_row])
    for name, column in table.items():
        if name in NAMES:
            cut = column.unterminated and _is_cut_name(column, last)
        elif name in amounts and not np.isnan(amounts[name][last]):
            known = earlier[~np.isnan(amounts[name][earlier])][:-1]
            cut = len(known) > 0 and _is_cut_amount(column, amounts[name], known, last)
        else:
            continue
        if cut:
            otherwise = "end it with a line break" if column.unterminated else "remove this row"
            raise column.error(
                last, f"looks cut off; export the file again or, if it is whole, {otherwise}"
            )


def _is_cut_name(column: Column, last: int) -> bool:
    """The name is in no other row, and is the start of one that is."""
    name = column.cells[last].as_py()
    is_new = name and column.find(re.escape(name)) == last
    return bool(is_new) and column.find(f"{re.escape(name)}.+") is not None


def _is_cut_amount(column: Column, values: Floats, earlier: Ints, last: int) -> bool:
    """`earlier` are the rows that give this amount for the same container."""
    name, value, previous = column.heading.name, values[last], int(earlier[-1])
    if name.startswith("memory") and name in SETTINGS and value >= 1:
        # Nobody resizes from 4294967296 to 429496729, though one may from 4000000000 to 400000000.
        before, now = f"{values[previous]:.0f}", f"{value:.0f}"
        if before.startswith(now) and before[len(now) :].strip("0"):
            return True
    if not column.unterminated or value == values[previous]:
        return False
    text, text_before = column.cells[last].as_py(), column.cells[previous].as_py()
    if name in SETTINGS:
        return bool(text_before.startswith(text))
    if name == "memory":
        return bool(0 < value < values[earlier].min() / _DIGIT_LOST)
    lost_its_unit = text_before[-1:].isalpha() and not text[-1:].isalpha()
    return bool(lost_its_unit and value > _FAR * values[earlier].max())
