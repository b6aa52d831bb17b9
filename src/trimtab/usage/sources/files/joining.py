"""Joins the checked rows of several usage files, as if they had been the rows of one."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trimtab.base.errors import InputError
from trimtab.usage.sources.files import timeline
from trimtab.usage.sources.files.columns import AMOUNTS, Column
from trimtab.usage.sources.files.rows import UsageRows, check_series_count


def join_rows(parts: Sequence[UsageRows]) -> UsageRows:
    """Returns the rows of all files. Each file's rows are numbered after those of the last."""
    series = sorted({each for part in parts for each in part.series})
    check_series_count("--from", len(series))
    index = {each: at for at, each in enumerate(series)}
    selected = np.zeros(len(series), bool)
    all_keys, kept_keys, rows = [], [], []
    for part, start in zip(parts, _starts(parts), strict=False):
        numbers = np.array([index[each] for each in part.series])
        selected[numbers] = part.selected
        all_keys.append(part.timeline.keys.copy())
        timeline.renumber(all_keys[-1], numbers)
        owners = np.repeat(numbers, np.diff(part.bounds))
        keys = timeline.make_keys(owners, part.times, part.amounts["cpu"], part.amounts["memory"])
        kept_keys.append(timeline.without_flags(keys))
        rows.append(part.rows + np.int32(start))
    keys = np.concatenate(kept_keys)
    del kept_keys
    order = keys.argsort(kind="stable")
    keys.sort()
    amounts = {
        name: np.concatenate(
            [p.amounts[name] if name in p.amounts else np.full(len(p.rows), np.nan) for p in parts]
        )[order]
        for name in AMOUNTS
        if any(name in part.amounts for part in parts)
    }
    return UsageRows(
        series,
        selected,
        timeline.Timeline(series, np.concatenate(all_keys)),
        timeline.bounds_of(keys, len(series)),
        np.concatenate(rows)[order],
        timeline.times_of(keys),
        amounts,
    )


def join_columns(
    tables: Sequence[Mapping[str, Column]], parts: Sequence[UsageRows]
) -> dict[str, Column]:
    """Returns the columns in which an error finds the rows of `join_rows`."""
    names = {name for table in tables for name in table}
    return {name: _JoinedColumn(name, tables, _starts(parts)) for name in names}


def _starts(parts: Sequence[UsageRows]) -> list[int]:
    return [0, *np.cumsum([len(part.timeline.keys) for part in parts]).tolist()]


class _JoinedColumn(Column):
    """One column of several files, some of which may lack it."""

    def __init__(
        self, name: str, tables: Sequence[Mapping[str, Column]], starts: list[int]
    ) -> None:
        self._columns = [table[name] for table in tables if name in table]
        self._starts = [at for at, table in zip(starts, tables, strict=False) if name in table]

    def _locate(self, row: int) -> tuple[Column, int]:
        at = bisect_right(self._starts, row) - 1
        return self._columns[at], row - self._starts[at]

    def cell(self, row: int) -> Any:
        column, index = self._locate(row)
        return column.cell(index)

    def line_of(self, row: int) -> str:
        column, index = self._locate(row)
        return f"{column.line_of(index)} of {column.file}"

    def find(self, pattern: str) -> int | None:
        found = ((s, c.find(pattern)) for s, c in zip(self._starts, self._columns, strict=True))
        return next((start + row for start, row in found if row is not None), None)

    def error(self, row: int, problem: str) -> InputError:
        column, index = self._locate(row)
        return column.error(index, problem)
