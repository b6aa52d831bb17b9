"""Yields the known columns of a raw table in batches, without the empty rows."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.base.errors import InputError
from trimtab.base.text import decode_text
from trimtab.usage.sources.files.columns import (
    NAMES,
    Cells,
    FileColumn,
    Heading,
    Table,
    as_numpy,
    joined,
)
from trimtab.usage.sources.files.csv_layout import CountKnown, find_layout
from trimtab.usage.sources.files.csv_rows import csv_table
from trimtab.usage.sources.files.raw import RawTable, check_size


class TableFormat(NamedTuple):
    """Says how to recognise and read the header of one kind of table."""

    required: Sequence[str]  # the columns to name in an error
    count_known: CountKnown
    read_header: Callable[[Sequence[str], str], list[Heading]]


def parse_csv(path: Path, content: bytes, table_format: TableFormat) -> Table:
    """Parses a small CSV file of another kind than usage, which the caller has read."""
    text = decode_text(content).encode()
    try:
        layout = find_layout(path, pa.BufferReader(text), table_format.count_known)
    except InputError as error:
        raise InputError(f"{error}; it needs {', '.join(table_format.required)}") from None
    raw = csv_table(path, layout, lambda start, end: pa.BufferReader(text[start:end]))
    return joined(list(tidy_batches(raw, table_format.read_header(raw.headings, raw.where))))


def normalize_cells(heading: Heading, cells: Cells) -> Cells:
    """Keeps numbers, turns timestamps into Unix milliseconds, and the rest into trimmed text."""
    if heading.name == "time" and pa.types.is_timestamp(cells.type):
        return cells.cast(pa.timestamp("ms", cells.type.tz), safe=False).cast(pa.int64())
    is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    if is_number and heading.name not in NAMES:
        return cells
    return pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))


def tidy_batches(raw: RawTable, headings: list[Heading]) -> Iterator[Table]:
    """Yields batches of the rows that have a cell under any of these headings."""
    size = rows = 0
    is_empty = True
    for found, numbers in raw.blocks([each.position for each in headings]):
        columns = list(map(normalize_cells, headings, found))
        size += sum(cells.nbytes for cells in columns)
        rows = int(numbers.max(initial=rows))
        check_size(raw.path, size, rows)
        filled = np.zeros(len(numbers), bool)
        for cells in columns:
            is_text = cells.type == pa.string()
            filled |= as_numpy(pc.not_equal(cells, "") if is_text else cells.is_valid())
            if filled.all():
                break
        else:
            columns, numbers = [cells.filter(filled) for cells in columns], numbers[filled]
        if len(numbers):
            is_empty = False
            yield {
                heading.name: FileColumn(
                    heading,
                    cells,
                    str(raw.path),
                    raw.row_word,
                    numbers,
                    heading.position == raw.unterminated,
                )
                for heading, cells in zip(headings, columns, strict=True)
            }
    if is_empty:
        raise InputError(f"{raw.path} has a header but no rows; export it again")
