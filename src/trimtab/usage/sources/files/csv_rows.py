"""Reads the rows of a CSV file in batches, and numbers them by their lines."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trimtab.base.errors import InputError
from trimtab.base.series import Ints
from trimtab.usage.sources.files import raw
from trimtab.usage.sources.files.csv_layout import MAX_LINE_BYTES, SEPARATORS, Layout, Section
from trimtab.usage.sources.files.raw import Blocks, JoinedHeadings, RawTable

_BLOCK_BYTES = 2**17  # Arrow reads 32 blocks ahead
_COLUMNS_PER_BLOCK = 256  # a wider table gets larger blocks, since each costs time for every column
_BATCH_BYTES = 2 * 2**20
_PREAMBLE = re.compile(r'"?(?:#TYPE |sep=)')  # what PowerShell and Excel put above a header

# Opens the bytes of a file from one offset to another.
OpenRange = Callable[[int, int], Any]


def csv_table(path: Path, layout: Layout, open_range: OpenRange) -> RawTable:
    """Joins the sections of a CSV file. A column that a section lacks is empty there."""
    headings = JoinedHeadings()
    positions = [
        headings.add(each.header.cells, f"{path}, line {each.line}") for each in layout.sections
    ]

    def blocks(wanted: Sequence[int]) -> Blocks:
        with raw.explaining_errors(path):
            for section, own in zip(layout.sections, positions, strict=True):
                for batch, lines in _merged(_rows(path, section, layout.titles, open_range)):
                    empty = pa.repeat("", len(batch))
                    yield (
                        [batch[own[at]].view(pa.string()) if at in own else empty for at in wanted],
                        lines,
                    )

    where = f"{path}, line {layout.sections[0].line}"
    unterminated = list(positions[-1])[-1] if layout.is_open else None
    return RawTable(path, headings.texts, where, "line", blocks, unterminated)


def _rows(
    path: Path, section: Section, titles: set[str], open_range: OpenRange
) -> Iterator[tuple[Any, Ints]]:
    """Yields a section's rows, without the lines that repeat its header."""
    if section.start == section.end:
        return
    done, repeats = section.line, np.array(section.repeats, np.int64)
    usual = min(
        _BLOCK_BYTES * (1 + len(section.header.cells) // _COLUMNS_PER_BLOCK), MAX_LINE_BYTES
    )
    # Arrow fails on a line, or an open quote, that is longer than a block.
    for size in (usual, MAX_LINE_BYTES + 2):
        try:
            stream = open_range(section.start, section.end)
            for batch, lines in _blocks(path, stream, size, section, titles):
                is_new = (lines > done) & ~_among(lines, repeats)
                yield (batch, lines) if is_new.all() else (batch.filter(is_new), lines[is_new])
                done = int(lines.max(initial=done))
        except pa.ArrowInvalid as error:
            if size <= MAX_LINE_BYTES:
                continue
            if "straddl" in str(error):
                raise _open_quote(f"{path}, after line {done}") from None
            raise
        return


def _among(lines: Ints, ordered: Ints) -> Any:
    return ordered.searchsorted(lines, "right") > ordered.searchsorted(lines)


def _merged(blocks: Iterator[tuple[Any, Ints]]) -> Iterator[tuple[Any, Ints]]:
    """Joins small blocks into batches, so that the work on each is worth its overhead."""
    batches, lines = [], []
    rows = size = 0
    for batch, numbers in blocks:
        batches.append(batch)
        lines.append(numbers)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if rows >= raw.BATCH_ROWS or size >= _BATCH_BYTES:
            yield _concatenated(batches), np.concatenate(lines)
            batches, lines = [], []
            rows = size = 0
    if rows:
        yield _concatenated(batches), np.concatenate(lines)


def _concatenated(batches: list[Any]) -> Any:
    if len(batches) == 1:
        return batches[0]
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return pa.record_batch(list(map(pa.concat_arrays, columns)), schema=batches[0].schema)


def _blocks(
    path: Path, stream: Any, size: int, section: Section, titles: set[str]
) -> Iterator[tuple[Any, Ints]]:
    """Yields Arrow's batches, each with its rows' line numbers."""
    separator, width = section.header.separator, len(section.header.cells)
    skipped: list[int] = []
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        text = row.text.strip("\ufeff \r\n")
        if text.strip(f" `{SEPARATORS}") and text not in titles and not _PREAMBLE.match(text):
            ragged.append(row)
            return "error"
        skipped.append(section.line + row.number)
        return "skip"

    names = [str(position) for position in range(width)]
    first = section.line + 1
    try:
        for batch in pyarrow.csv.open_csv(
            stream,
            # One thread and no dropped lines, so that rows can be numbered.
            pyarrow.csv.ReadOptions(use_threads=False, block_size=size, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
        ):
            lines = np.arange(first, first + len(batch) + len(skipped))
            if skipped:
                lines = lines[~np.isin(lines, skipped)][: len(batch)]
            _check_quotes(path, batch, lines)
            yield batch, lines
            first = int(lines.max(initial=first - 1)) + 1
            skipped[:] = [number for number in skipped if number >= first]
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{path}, line {section.line + row.number}: {row.text[:120]!r} has "
            f"{row.actual_columns} cells and the header {width}; complete or remove the line, "
            f"and quote cells that hold {separator!r}"
        ) from None


def _check_quotes(path: Path, batch: Any, lines: Ints) -> None:
    """Refuses an open quote, which would swallow the rows below it even in an ignored column."""
    for cells in batch.columns:
        text = cells.buffers()[2].to_pybytes()
        if b"\n" in text or b"\r" in text:
            row = pc.index(pc.match_substring_regex(cells, "[\r\n]"), True).as_py()
            raise _open_quote(f"{path}, line {lines[row]}")


def _open_quote(where: str) -> InputError:
    return InputError(
        f"{where}: a quoted cell runs past the end of the line; "
        "close the quote or remove the line break"
    )
