"""Defines the table that an opened file gives, whatever its headings are, and its size limits."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from trimtab.base.errors import InputError
from trimtab.base.series import Ints
from trimtab.usage.sources.files.columns import Cells

MAX_BYTES = 4 * 2**30  # after decompression
MAX_ROWS = 25_000_000
MAX_COLUMNS = 50_000

BATCH_ROWS = 2**14

# Batches of rows: the cells of each column that was asked for, and each row's number in the file.
Blocks = Iterator[tuple[list[Cells], Ints]]


class RawTable(NamedTuple):
    """Holds a file's headings, and reads the cells under any of them as often as needed.

    Exports that were joined, and the parts of a folder, make one table with all their headings.
    """

    path: Path
    headings: list[str]
    where: str  # the header's place, for an error
    row_word: str  # "line" or "row"
    blocks: Callable[[Sequence[int]], Blocks]  # takes the positions of the columns to read
    unterminated: int | None = None  # the column in which the file ends, with no line break


class JoinedHeadings:
    """Collects the headings of a table's parts. Those that differ only in case are one column."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._positions: dict[tuple[str, int], int] = {}

    def add(self, headings: Sequence[str], where: str) -> dict[int, int]:
        """Adds a part. Returns its columns' positions, by their position in the whole table."""
        seen: Counter[str] = Counter()
        positions = {}
        for at, heading in enumerate(headings):
            name = heading.strip().lower()
            seen[name] += 1
            position = self._positions.setdefault((name, seen[name]), len(self.texts))
            if position == len(self.texts):
                self.texts.append(heading.strip())
                check_width(where, len(self.texts))
            positions[position] = at
        return positions


def check_size(path: Path, size: int, rows: int) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        limit = f"{MAX_BYTES / 2**30:g} GiB" if size > MAX_BYTES else f"{MAX_ROWS:,} rows"
        raise InputError(f"{path} holds over {limit}; split it by namespace or use a longer step")


def check_width(where: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{where}: the header has over {MAX_COLUMNS:,} columns; split the export by namespace"
        )


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    """Turns a failure to read a file into an InputError that names the file."""
    try:
        yield
    except MemoryError:
        raise InputError(
            f"there is not enough memory to read {path}; allow more, select a namespace with -n, "
            "or split it by namespace"
        ) from None
    except (OSError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or repr(str(error)[:200])
        raise InputError(
            f"cannot read {path}: {cause}; give the path of a whole CSV or Parquet file"
        ) from None
