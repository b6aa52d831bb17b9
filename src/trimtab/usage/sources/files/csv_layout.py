"""Scans a CSV file once, to check its size and to find its headers.

A title may stand above the first header. Exports that were joined with `cat` each bring their own.
"""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.base.errors import InputError
from trimtab.base.text import decode_text
from trimtab.usage.sources.files import raw

MAX_LINE_BYTES = 8 * 2**20
MAX_SECTIONS = 1000
SEPARATORS = ",;\t|"

_TITLE_BYTES, _TITLE_LINES = 2**16, 100
_READ_BYTES = 2**18
_BOM = "\ufeff".encode()
_TIME_WORDS = ("time", "interval_start", "date")
_AFTER_TIME_WORD = r"(?:stamp)?(?:[ _]?[(\[]?(?:utc|ms|s)[)\]]?)?"
_TIME_HEADING = re.compile(
    rf"(?i)(?:(?:date|unix)[ _]?)?(?P<word>{'|'.join(_TIME_WORDS)}){_AFTER_TIME_WORD}"
)
_EXCELS_LINE = re.compile(rb"(?:%b)?sep=.\r?\n\Z" % _BOM)
_NUMBER_CELL = rf'(?:^|[{SEPARATORS}])[" ]*\d[\d.:TZ -]*[" ]*(?:[{SEPARATORS}\r\n]|$)'
_NUMBER_OR_TIME = re.compile(
    r"\d[\d.,e+-]*(?: ?[a-zA-Z]{1,5})?$|\d+[-/.]\d+[-/.]\d+[ T]|.{0,30} \d\d?:\d\d"
)

# Counts the known headings among a line's cells.
CountKnown = Callable[[Sequence[str]], int]


class Header(NamedTuple):
    separator: str
    cells: list[str]


@dataclass
class Section:
    """Locates the rows under one header."""

    header: Header
    line: int  # the header's number
    start: int  # the offset of the first row
    end: int = 0
    repeats: list[int] = field(default_factory=list)  # the lines that give the same header again


class Layout(NamedTuple):
    """Says where a CSV file's rows are."""

    sections: list[Section]
    titles: set[str]  # the lines above the first header
    is_open: bool  # no line break follows the last cell, which may thus be only the start of one
    is_verbatim: bool  # the rows' bytes are their text in UTF-8, and can be parsed as they are


def check_line_count(path: Path, source: Path) -> None:
    """Refuses a large file with too many lines, in a fraction of the time that a scan takes."""
    buffer, lines = np.empty(_READ_BYTES, np.uint8), 0
    total = source.stat().st_size
    with source.open("rb", buffering=0) as file:
        file.seek(0)  # on macOS, every opening of /dev/stdin shares one position
        while size := file.readinto(buffer.data):
            lines += int(np.count_nonzero(buffer[:size] == ord("\n")))
            raw.check_size(path, 0, lines - _TITLE_LINES)
            if lines * total / file.tell() < raw.MAX_ROWS / 2:
                return  # at this rate the file is far from the limit


def find_layout(path: Path, stream: Any, count_known: CountKnown) -> Layout:
    """Scans a stream of UTF-8 text. `path` is the file's name in errors."""
    chunks, head = _whole_lines(path, stream), b""
    for _, chunk in chunks:
        head += chunk
        if len(head) > _TITLE_BYTES:
            break
    first, titles = _first_section(path, head, count_known)
    sections, offset, last = [first], first.start, b""
    is_verbatim, word = True, _time_word(first.header)
    for line, chunk in itertools.chain([(first.line + 1, head[first.start :])], chunks):
        is_verbatim &= chunk.isascii() or "\ufffd" not in decode_text(chunk)
        counted, number = 0, line
        for start, end, header in _later_headers(chunk, first.header, word) if word else ():
            number, counted = number + _count_lines(chunk[counted:start]), start
            above = _EXCELS_LINE.search(chunk, max(0, start - 16), start)
            if header == sections[-1].header and not above and chunk[start - 1 : start] in b"\r\n":
                sections[-1].repeats.append(number)
                continue
            sections[-1].end = offset + (above.start() if above else start)
            sections.append(Section(header, number, offset + end))
            if len(sections) > MAX_SECTIONS:
                raise InputError(f"{path} joins over {MAX_SECTIONS:,} different exports; split it")
        offset, last = offset + len(chunk), chunk or last
    sections[-1].end = offset
    last_line = last.rpartition(b"\n")[2].rpartition(b"\r")[2]
    is_open = bool(last_line.strip(f' `"{SEPARATORS}'.encode()))
    return Layout(sections, titles, is_open, is_verbatim)


def _count_lines(text: bytes) -> int:
    codes = np.frombuffer(text, np.uint8)
    return int(np.count_nonzero(codes == ord("\n")) or np.count_nonzero(codes == ord("\r")))


def _whole_lines(path: Path, stream: Any) -> Iterator[tuple[int, bytes]]:
    """Yields chunks of whole lines, each after the number of its first line."""
    line, size, rest = 1, 0, b""
    while block := stream.read(_READ_BYTES):
        size += len(block)
        raw.check_size(path, size, line - _TITLE_LINES)
        first_break = re.search(rb"[\r\n]|$", block)
        if first_break and len(rest) + first_break.start() > MAX_LINE_BYTES:
            raise InputError(
                f"{path}, line {line}: the line is over {MAX_LINE_BYTES >> 20} MiB long; remove "
                "its longest cell or, if it has a column for each pod, export fewer pods at a time"
            )
        rest += block
        if end := rest.rfind(b"\n") + 1 or rest.rfind(b"\r", 0, -1) + 1:
            chunk, rest = rest[:end], rest[end:]
            yield line, chunk
            line += _count_lines(chunk)
    raw.check_size(path, size, line - _TITLE_LINES)
    yield line, rest


def _splits(line: bytes) -> Iterator[Header]:
    """Yields a line's cells by each separator that it holds, unless a cell would be too long."""
    text = decode_text(_BOM + line.removeprefix(_BOM)).rstrip("\r\n")
    for separator in [each for each in SEPARATORS if each in text] or ",":
        try:
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        yield Header(separator, cells)


def _time_word(header: Header) -> str | None:
    """Returns the word by which a header names its column of times, if it has that column."""
    found = (_TIME_HEADING.fullmatch(cell.strip()) for cell in header.cells)
    words = {each["word"].lower() for each in found if each}
    return next((word for word in _TIME_WORDS if word in words), None)


def _has_values(header: Header) -> bool:
    return any(_NUMBER_OR_TIME.match(cell.strip()) for cell in header.cells)


def _first_section(path: Path, head: bytes, count_known: CountKnown) -> tuple[Section, set[str]]:
    """Finds the line that looks most like a header. Also returns the lines above it."""
    candidates, offset = [], 0
    lines = head.splitlines(keepends=True)[:_TITLE_LINES]
    too_long = None
    for number, line in enumerate(lines, 1):
        if offset > _TITLE_BYTES:
            break
        offset += len(line)
        headers = list(_splits(line))
        if not headers:
            too_long = too_long or number
        for header in headers:
            raw.check_width(f"{path}, line {number}", len(header.cells))
            is_wordy = len(header.cells) > 1 and not _has_values(header)
            known = count_known(header.cells) + bool(is_wordy and _time_word(header))
            if known or is_wordy:
                candidates.append(((known, len(header.cells)), Section(header, number, offset)))
    if too_long and not any(known for (known, _), _ in candidates):
        raise InputError(
            f"{path}, line {too_long}: a heading is over {csv.field_size_limit() >> 10} KiB long; "
            "shorten it, and check that the file is CSV"
        )
    if not candidates:
        problem = "has no header" if head.removeprefix(_BOM).strip() else "is empty"
        raise InputError(f"{path} {problem}; give a CSV file whose first line names its columns")
    (most, _), best = max(candidates, key=lambda each: each[0])
    # The header of a second export may have more columns than that of the first.
    for (known, _), each in candidates:
        if each.line < best.line and 2 * known >= most and _time_word(each.header):
            best = each
    return best, {decode_text(line).strip() for line in lines[: best.line - 1]}


def _later_headers(chunk: bytes, first: Header, word: str) -> Iterator[tuple[int, int, Header]]:
    """Yields the headers among a chunk's rows, each after its start and end.

    A header names its times by the same `word` as the first, and holds no number or time. After an
    export with no last line break, it starts within a line, at a BOM or the file's first heading.
    """
    # RE2 finds a pattern that starts with one word several times faster than a choice of words.
    pattern = rf'(?i){word}{_AFTER_TIME_WORD}[" ]{{0,9}}(?:[{SEPARATORS}\r\n]|$)'
    if not pc.match_substring_regex(pa.scalar(chunk), pattern).as_py():
        return
    lines = chunk.splitlines(keepends=True)
    ends = list(itertools.accumulate(map(len, lines)))
    texts = pa.array(lines)
    # Ordinary rows are ruled out at once, since many may hold a name such as `runtime`.
    is_whole = pc.equal(pc.count_substring(texts, first.separator), len(first.cells) - 1)
    is_row = pc.and_(is_whole, pc.match_substring_regex(texts, _NUMBER_CELL))
    is_row = pc.and_not(is_row, pc.match_substring(texts, _BOM))
    found = pc.and_not(pc.match_substring_regex(texts, pattern), is_row)
    heading = first.cells[0].encode()
    for at in pc.indices_nonzero(found).to_pylist():
        line = lines[at]
        marks = (_BOM, b'"%b"' % heading, heading + first.separator.encode())
        for start in sorted({0, *(max(0, line.find(mark)) for mark in marks)}):
            header = max(_splits(line[start:]), key=lambda each: len(each.cells), default=None)
            if header and _is_later_header(header, first, start > 0 and _BOM not in line):
                yield ends[at] - len(line) + start, ends[at], header
                break


def _is_later_header(header: Header, first: Header, is_doubtful: bool) -> bool:
    """Whether cells are a header. They are doubtful if they may be just the end of a row."""
    if len(header.cells) < 2 or not _time_word(header) or _has_values(header):
        return False
    # Of a row with a workload named `runtime`, the end would hold names and no other heading.
    is_wide = len(header.cells) > len(first.cells) or header.cells[0] == "Time"
    return not is_doubtful or is_wide or not set(header.cells[1:]).isdisjoint(first.cells)
