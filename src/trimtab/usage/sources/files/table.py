"""Finds the table in a CSV or Parquet file, and yields the known columns in batches."""

import codecs
import csv
import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trimtab.base.errors import InputError
from trimtab.base.series import Ints
from trimtab.usage.sources.files.columns import (
    NAMES,
    REQUIRED,
    Batches,
    Cells,
    FileColumn,
    Heading,
    Table,
    as_numpy,
    count_known,
    joined,
    read_header,
)

MAX_BYTES = 4 * 2**30  # after decompression
MAX_ROWS = 25_000_000

_HEAD_BYTES = 2**16
_HEAD_LINES = 100
_BLOCK_BYTES = 2**17  # Arrow reads 32 blocks ahead
_LONGEST_LINE = 4 * 2**20
_BATCH_ROWS = 2**14
_BATCH_BYTES = 2 * 2**20
_SEPARATORS = ",;\t|"
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}

# Arrow's batches, each with the numbers that its rows have in the file.
_Blocks = Iterator[tuple[Any, Ints]]


class TableFormat(NamedTuple):
    """Says how to recognise and read the header of one kind of table."""

    required: Sequence[str]  # the columns to name in an error
    count_known: Callable[[Sequence[str]], int]
    read_header: Callable[[Sequence[str], str], list[Heading]]


_USAGE = TableFormat(REQUIRED, count_known, read_header)


@contextmanager
def open_table(path: Path) -> Iterator[Batches]:
    """Opens a usage file, which may be compressed or a pipe, to read it any number of times."""
    with ExitStack() as stack:
        stack.enter_context(_system_allocator())
        with _explaining_errors(path):
            source = stack.enter_context(_on_disk(path))
            _check_size(path, source.stat().st_size, 0)
            reopen = functools.partial(_open, source, _CODECS.get(path.suffix.lower()))
            with reopen() as stream:
                head = stream.read(_HEAD_BYTES)
                is_parquet = head.startswith(b"PAR1")
                last_line = b"" if is_parquet else _check_text(path, head, stream)
        # Without a line break after it, the last cell may be only the start of one.
        is_open = bool(last_line.strip(f' `"{_SEPARATORS}'.encode()))

        def batches() -> Iterator[Table]:
            with _explaining_errors(path):
                if is_parquet:
                    with reopen() as stream:
                        yield from _tidy(path, "row", *_parquet(path, stream))
                else:
                    headings, blocks, width = _csv(path, reopen, head, _USAGE)
                    yield from _tidy(path, "line", headings, blocks, width - 1 if is_open else None)

        yield batches


@contextmanager
def _system_allocator() -> Iterator[None]:
    """Has Arrow use malloc. Its own allocator holds on to freed memory, which NumPy cannot use."""
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(usual)
        pa.system_memory_pool().release_unused()


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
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
        reopen = functools.partial(pa.BufferReader, content)
        headings, blocks, _ = _csv(path, reopen, content[:_HEAD_BYTES], table_format)
        return joined(list(_tidy(path, "line", headings, blocks)))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 CSV") from None
    except pa.ArrowException as error:
        raise InputError(f"cannot read {path}: {str(error)[:200]!r}; save it as CSV") from None


@contextmanager
def _on_disk(path: Path) -> Iterator[Path]:
    """Copies a pipe to disk, since text is read more than once and Parquet from its end."""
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


def _parquet(path: Path, stream: Any) -> tuple[list[Heading], _Blocks]:
    from pyarrow.parquet import ParquetFile  # takes 18 MB, which a CSV file can do without

    file = ParquetFile(stream, buffer_size=_BLOCK_BYTES, pre_buffer=False)
    _check_size(path, 0, file.metadata.num_rows)
    names = file.schema_arrow.names
    headings = read_header(names, str(path))

    def blocks() -> _Blocks:
        first, columns = 1, [names[each.position] for each in headings]
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            yield batch, np.arange(first, first + len(batch))
            first += len(batch)

    return [each._replace(position=at) for at, each in enumerate(headings)], blocks()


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
    path: Path, reopen: Callable[[], Any], head: bytes, table_format: TableFormat
) -> tuple[list[Heading], _Blocks, int]:
    """Returns the headings, the rows, and the number of columns."""
    header, separator, cells = _find_header(path, head, table_format)
    headings = table_format.read_header(cells, f"{path}, line {header}")

    def blocks() -> _Blocks:
        done = header
        # Arrow fails on a line, or an open quote, that is longer than a block.
        for size in (_BLOCK_BYTES, _LONGEST_LINE):
            try:
                for batch, lines in _csv_blocks(
                    path, reopen(), size, header, separator, len(cells)
                ):
                    seen = int(lines.searchsorted(done, "right"))
                    yield batch.slice(seen), lines[seen:]
                    done = int(lines.max(initial=done))
            except pa.ArrowInvalid:
                if size == _LONGEST_LINE:
                    raise
            else:
                return

    return headings, _merged(blocks()), len(cells)


def _merged(blocks: _Blocks) -> _Blocks:
    """Joins small blocks into batches, so that the work on each is worth its overhead."""
    batches, lines = [], []
    rows = size = 0
    for batch, numbers in blocks:
        batches.append(batch)
        lines.append(numbers)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if rows >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield _concatenated(batches), np.concatenate(lines)
            batches, lines = [], []
            rows = size = 0
    if batches:
        yield _concatenated(batches), np.concatenate(lines)


def _concatenated(batches: list[Any]) -> Any:
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return pa.record_batch(list(map(pa.concat_arrays, columns)), schema=batches[0].schema)


def _csv_blocks(
    path: Path, stream: Any, size: int, header: int, separator: str, width: int
) -> _Blocks:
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
                use_threads=False, block_size=size, skip_rows=header - 1, column_names=names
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


def _tidy(
    path: Path,
    row_word: str,
    headings: list[Heading],
    blocks: _Blocks,
    unterminated: int | None = None,
) -> Iterator[Table]:
    """Yields batches of the non-empty rows. `unterminated` is the column that the file ends in."""
    size = rows = 0
    is_empty = True
    for batch, numbers in blocks:
        columns = [
            _normalize_cells(heading, batch.column(heading.position)) for heading in headings
        ]
        size += max(batch.nbytes, sum(cells.nbytes for cells in columns))
        rows = int(numbers.max(initial=rows))
        _check_size(path, size, rows)
        filled = np.zeros(len(batch), bool)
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
                    heading, cells, str(path), row_word, numbers, heading.position == unterminated
                )
                for heading, cells in zip(headings, columns, strict=True)
            }
    if is_empty:
        raise InputError(f"{path} has a header but no rows; export it again")
