"""A column of a table, which can say where in the file each of its cells stands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trimtab.base.errors import InputError
from trimtab.base.series import Ints
from trimtab.usage.sources.files.header import Heading

Cells = Any  # a pyarrow array, of trimmed text or of numbers
Mask = NDArray[np.bool_]


class _BadCellError(Exception):
    def __init__(self, index: int, problem: str) -> None:
        self.index, self.problem = index, problem


def reject(bad: Mask, problem: str) -> None:
    """For a parser under `Column.parse`: refuse the first bad cell, if there is one."""
    if bad.any():
        raise _BadCellError(int(bad.argmax()), problem)


def as_numpy(cells: Cells) -> NDArray[Any]:
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def matches(cells: Cells, pattern: str) -> Mask:
    return as_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def try_cast(cells: Cells, to: Any) -> NDArray[Any] | None:
    """The quick way, for when every cell is written plainly. Otherwise None."""
    try:
        cells[:16].cast(to, safe=False)  # Arrow is slow to fail, so try a few first
        return as_numpy(cells.cast(to, safe=False))
    except pa.ArrowInvalid:
        return None


@dataclass(frozen=True)
class Column:
    """Text is held in dictionary-encoded chunks, so a repeated cell is parsed once a chunk."""

    heading: Heading
    cells: Cells
    file: str
    row_word: str  # "line" or "row"
    row_numbers: Ints
    unterminated: bool = False  # the file ends in its last cell, with no line break

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_dictionary(self.cells.type))

    def parse(self, parser: Callable[[Cells], NDArray[Any]]) -> NDArray[Any]:
        parts: list[NDArray[Any]] = []
        for chunk in self.cells.chunks:
            distinct = chunk.dictionary if self.is_text else chunk
            indices = as_numpy(chunk.indices) if self.is_text else np.arange(len(chunk))
            try:
                parts.append(parser(distinct)[indices])
            except _BadCellError as bad:
                row = sum(map(len, parts)) + int((indices == bad.index).argmax())
                raise self.error(row, bad.problem) from None
        return np.concatenate(parts)

    def find(self, pattern: str) -> int | None:
        """The first row whose whole text matches."""
        start = 0
        for chunk in self.cells.chunks if self.is_text else ():
            found = matches(chunk.dictionary, pattern)
            if found.any():
                return start + int(found[as_numpy(chunk.indices)].argmax())
            start += len(chunk)
        return None

    def quote(self, row: int) -> str:
        value = self.cells[row].as_py()
        return repr(value[:80] if isinstance(value, str) else value)

    def place(self, row: int) -> str:
        return f"{self.row_word} {self.row_numbers[row]}"

    def cite(self, row: int) -> str:
        return f"{self.quote(row)} on {self.place(row)}"

    def error(self, row: int, problem: str) -> InputError:
        return InputError(
            f"{self.file}, {self.place(row)}: {self.heading.name} {self.quote(row)} {problem}"
        )


Table = dict[str, Column]
