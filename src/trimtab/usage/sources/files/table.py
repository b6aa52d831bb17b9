"""Finds the table in a CSV or Parquet file, and loads the columns that trimtab knows."""

import codecs
import csv
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from trimtab.base.errors import InputError
from trimtab.base.series import Ints
from trimtab.usage.sources.files.columns import (
    NAMES,
    REQUIRED,
    Cells,
    FileColumn,
    Heading,
    Table,
    as_numpy,
    count_known,
    read_header,
)

MAX_BYTES = 4 * 2**30  # after decompression
MAX_ROWS = 25_000_000

_HEAD_BYTES = 2**16
_HEAD_LINES = 100
_BLOCK_BYTES = 4 * 2**20
_BLOCK_ROWS = 2**16
_SEPARATORS = ",;\t|"
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}

# Batches of rows, each with the numbers that its rows have in the file.
Batches = Iterator[tuple[Any, Ints]]


class TableFormat(NamedTuple):
    """Says how to recognise and read the header of one kind of table."""

    required: Sequence[str]  # the columns to name in an error
    count_known: Callable[[Sequence[str]], int]
    read_header: Callable[[Sequence[str], str], list[Heading]]


_USAGE = TableFormat(REQUIRED, count_known, read_header)


def read_table(path: Path) -> Table:
    """Loads a file, which may be compressed or a pipe. Returns its columns by standard name."""
    try:
        with _on_disk(path) as source:
            _check_size(path, source.stat().st_size, 0)
            codec = _CODECS.get(path.suffix.lower())
            with _open(source, codec) as stream:
                head = stream.read(_HEAD_BYTES)
                if head.startswith(b"PAR1"):
                    return _gather(path, "row", *_parquet(path, stream))
                last_line = _check_text(path, head, stream)
            with _open(source, codec) as stream:
                headings, batches, width = _csv(path, stream, head, _USAGE)
                # Without a line break after it, the last cell may be only the start of one.
                is_open = last_line.strip(f' `"{_SEPARATORS}'.encode())
                return _gather(path, "line", headings, batches, width - 1 if is_open else None)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 CSV") from None
    except (OSError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or repr(str(error)[:200])
        raise InputError(
            f"cannot read {path}: {cause}; give the path of a whole CSV (UTF-8) or Parquet file"
        ) from None


def parse_csv(path: Path, content: bytes, table_format: TableFormat) -> Table:
    """Parses a small CSV file of another kind than usage, which the caller has read."""
    try:
        content.decode()
        stream = pa.BufferReader(content)
        headings, batches, _ = _csv(path, stream, content[:_HEAD_BYTES], table_format)
        return _gather(path, "line", headings, batches)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 CSV") from None
    except pa.ArrowException as error:
        raise InputError(f"cannot read {path}: {str(error)[:200]!r}; save it as CSV") from None


@contextmanager
def _on_disk(path: Path) -> Iterator[Path]:
    """Copies a pipe to disk, since the header is read twice and Parquet is read from its end."""
    if path.is_file():
        yield path
        return
    with path.open("rb") as pipe, tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "usage")
        with copy.open("wb") as file:
            while block := pipe.read(_BLOCK_BYTES):
                file.write(block)
                _check_size(path, file.tell(), 0)
        yield copy


def _open(source: Path, codec: str | None) -> Any:
    file = pa.OSFile(os.fsencode(source))
    file.seek(0)  # on macOS, every opening of /dev/stdin shares one position
    return pa.input_stream(file, compression=codec)


def _check_size(path: Path, size: int, rows: int) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        limit = f"{MAX_BYTES / 2**30:g} GiB" if size > MAX_BYTES else f"{MAX_ROWS:,} rows"
        raise InputError(f"{path} holds over {limit}; split it by namespace or use a longer step")


def _check_text(path: Path, block: bytes, rest: Any) -> bytes:
    """Checks a CSV's size and UTF-8 encoding. Returns the bytes after its last line break."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    size = lines = 0
    tail = b""
    while block:
        decoder.decode(block)
        size, lines = size + len(block), lines + block.count(b"\n")
        _check_size(path, size, lines - _HEAD_LINES)
        tail = (tail + block[-_HEAD_BYTES:])[-_HEAD_BYTES:]
        block = rest.read(_BLOCK_BYTES)
    return tail.rpartition(b"\n")[2].rpartition(b"\r")[2]


def _parquet(path: Path, stream: Any) -> tuple[list[Heading], Batches]:
    file = pyarrow.parquet.ParquetFile(stream)
    _check_size(path, 0, file.metadata.num_rows)
    names = file.schema_arrow.names
    headings = read_header(names, str(path))

    def batches() -> Batches:
        first = 1
        for batch in file.iter_batches(_BLOCK_ROWS, columns=[names[h.position] for h in headings]):
            yield batch, np.arange(first, first + len(batch))
            first += len(batch)

    return [each._replace(position=at) for at, each in enumerate(headings)], batches()


def _find_header(path: Path, head: bytes, table_format: TableFormat) -> tuple[int, str, list[str]]:
    """Returns the header's line number, separator and cells. A title may come before it."""
    candidates = [
        (number, separator, next(csv.reader([text], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(head.splitlines()[:_HEAD_LINES], 1)
        if (text := line.decode("utf-8-sig", "replace"))
        for separator in _SEPARATORS
    ]
    best = max(candidates, key=lambda each: table_format.count_known(each[2]), default=None)
    if best is None or not table_format.count_known(best[2]):
        raise InputError(
            f"{path} {'has no header' if best else 'is empty'}; give a CSV (UTF-8) "
            f"{'or Parquet ' * (table_format is _USAGE)}file with the columns "
            f"{', '.join(table_format.required)}"
        )
    return best


def _csv(
    path: Path, stream: Any, head: bytes, table_format: TableFormat
) -> tuple[list[Heading], Batches, int]:
    """Returns the headings, the rows, and the number of columns."""
    line, separator, cells = _find_header(path, head, table_format)
    headings = table_format.read_header(cells, f"{path}, line {line}")
    return headings, _csv_batches(path, stream, line, separator, len(cells)), len(cells)


def _csv_batches(path: Path, stream: Any, header: int, separator: str, width: int) -> Batches:
    """Yields the rows. The header is read as a row too, so that Arrow accepts it on its own."""
    skipped: list[int] = []
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f" `{_SEPARATORS}"):
            ragged.append(row)
            return "error"
        skipped.append(row.number)
        return "skip"

    names = [str(position) for position in range(width)]
    first = header
    try:
        for batch in pyarrow.csv.open_csv(
            stream,
            # One thread and no dropped lines, so that rows can be numbered.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, skip_rows=header - 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
        ):
            lines = np.arange(first, first + len(batch) + len(skipped))
            lines = lines[~np.isin(lines, skipped)][: len(batch)]
            _check_quotes(path, batch, lines)
            below = int(first == header)
            yield batch.slice(below), lines[below:]
            first = int(lines.max(initial=first - 1)) + 1
            skipped[:] = [number for number in skipped if number >= first]
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{path}, line {row.number}: {row.text[:120]!r} has {row.actual_columns} cells and the "
            f"header {width}; complete or remove the line, and quote cells that hold {separator!r}"
        ) from None


def _check_quotes(path: Path, batch: Any, lines: Ints) -> None:
    """Refuses an open quote, which would swallow the rows below it even in an ignored column."""
    for cells in batch.columns:
        text = cells.buffers()[2].to_pybytes()
        if b"\n" in text or b"\r" in text:
            row = pc.index(pc.match_substring_regex(cells, "[\r\n]"), True).as_py()
            raise InputError(
                f"{path}, line {lines[row]}: a quoted cell runs past the end of the line; "
                "close the quote or remove the line break"
            )


def _normalize_cells(heading: Heading, cells: Cells) -> Cells:
    """Keeps numbers, turns timestamps into Unix milliseconds, and the rest into trimmed text."""
    if heading.name == "time" and pa.types.is_timestamp(cells.type):
        return cells.cast(pa.timestamp("ms", cells.type.tz), safe=False).cast(pa.int64())
    is_number = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    if is_number and heading.name not in NAMES:
        return cells
    return pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))


def _gather(
    path: Path,
    row_word: str,
    headings: list[Heading],
    batches: Batches,
    unterminated: int | None = None,
) -> Table:
    """Builds a Table of the non-empty rows. `unterminated` is the column the file ends in."""
    chunks: list[list[Cells]] = [[] for _ in headings]
    numbers: list[Ints] = []
    size = rows = 0
    for batch, batch_numbers in batches:
        columns = [
            _normalize_cells(heading, batch.column(heading.position)) for heading in headings
        ]
        size += max(batch.nbytes, sum(cells.nbytes for cells in columns))
        rows = int(batch_numbers.max(initial=rows))
        _check_size(path, size, rows)
        filled = np.zeros(len(batch), bool)
        for cells in columns:
            is_text = cells.type == pa.string()
            filled |= as_numpy(pc.not_equal(cells, "") if is_text else cells.is_valid())
        if not filled.any():
            continue
        numbers.append(batch_numbers[filled])
        for kept, cells in zip(chunks, columns, strict=True):
            cells = cells if filled.all() else cells.filter(filled)
            kept.append(cells.dictionary_encode() if cells.type == pa.string() else cells)
    if not numbers:
        raise InputError(f"{path} has a header but no rows; export it again")
    row_numbers = np.concatenate(numbers)
    return {
        heading.name: FileColumn(
            heading,
            pa.chunked_array(kept),
            str(path),
            row_word,
            row_numbers,
            heading.position == unterminated,
        )
        for heading, kept in zip(headings, chunks, strict=True)
    }
