"""Opens a usage file as a raw table: CSV or Parquet, compressed or not, a pipe or a folder."""

import functools
import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from trimtab.base.errors import InputError
from trimtab.base.text import encoding_of, open_text
from trimtab.usage.sources.files.csv_layout import CountKnown, check_line_count, find_layout
from trimtab.usage.sources.files.csv_rows import csv_table
from trimtab.usage.sources.files.parquet import parquet_parts, parquet_table
from trimtab.usage.sources.files.raw import RawTable, check_size, explaining_errors

_COPY_BYTES = 2**17
# By the bytes that a compressed file starts with.
_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b'\x04"M\x18': "lz4"}
_UNREADABLE = {
    b"PK\x03\x04": "is a ZIP archive or an Excel workbook; unpack it, or save the sheet as CSV",
    b"\xfd7zXZ": "is compressed with xz; unpack it first",
}


@contextmanager
def open_file(path: Path, count_known: CountKnown = lambda _: 0) -> Iterator[RawTable]:
    """Opens a table. `count_known` counts a line's known headings, to tell it from a title."""
    with ExitStack() as stack:
        stack.enter_context(_system_allocator())
        stack.enter_context(explaining_errors(path))
        if path.is_dir():
            yield parquet_table(path, parquet_parts(path))
        else:
            yield _read(path, count_known, lambda blocks: stack.enter_context(_copy(path, blocks)))


def _read(path: Path, count_known: CountKnown, copy: Callable[[Iterable[bytes]], Path]) -> RawTable:
    """Reads a file's layout. What cannot be read in place is first copied to a temporary file."""
    source = path
    if not path.is_file():  # text is read more than once, and Parquet from its end
        with path.open("rb") as pipe:
            source = copy(_blocks(pipe))
    check_size(path, source.stat().st_size, 0)
    codec = _by_start(_CODECS, _start(source, None))
    start = _start(source, codec)
    if problem := _by_start(_UNREADABLE, start):
        raise InputError(f"{path} {problem}")
    if start.startswith(b"PAR1"):
        if codec:
            source = copy(_blocks(_open(source, codec)))
        return parquet_table(path, {source: {}})
    layout = None
    if encoding_of(start).startswith("utf-8"):
        if not codec:
            check_line_count(path, source)
        layout = find_layout(path, _open(source, codec), count_known)
    if not layout or not layout.is_verbatim or (codec and len(layout.sections) > 1):
        with open_text(io.BufferedReader(_open(source, codec))) as text:
            source, codec = copy(block.encode() for block in _blocks(text)), None
        layout = find_layout(path, _open(source, codec), count_known)
    return csv_table(path, layout, functools.partial(_open_range, source, codec))


def _by_start(table: dict[bytes, str], start: bytes) -> str | None:
    return next((value for magic, value in table.items() if start.startswith(magic)), None)


def _start(source: Path, codec: str | None) -> bytes:
    with _open(source, codec) as stream:
        return bytes(stream.read(8))


def _open(source: Path, codec: str | None) -> Any:
    file = pa.OSFile(os.fsencode(source))
    file.seek(0)  # on macOS, every opening of /dev/stdin shares one position
    return pa.input_stream(file, compression=codec)


def _open_range(source: Path, codec: str | None, start: int, end: int) -> Any:
    """Opens a range of a file's bytes. That of a compressed file must run to the file's end."""
    stream = _open(source, codec)
    if not codec:
        return stream.get_stream(start, end - start)
    stream.read(start)
    return stream


def _blocks(stream: Any) -> Iterator[Any]:
    while block := stream.read(_COPY_BYTES):
        yield block


@contextmanager
def _copy(path: Path, blocks: Iterable[bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "usage")
        with copy.open("wb") as file:
            for block in blocks:
                file.write(block)
                check_size(path, file.tell(), 0)
        yield copy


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
