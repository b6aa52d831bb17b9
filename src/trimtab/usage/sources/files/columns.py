"""Defines the columns of a usage file: the known headings, and access to their cells."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trimtab.base.errors import InputError
from trimtab.base.quantity import BINARY_POWERS, DECIMAL_POWERS
from trimtab.base.resources import Resource
from trimtab.base.series import Ints, Mask

REQUIRED = ("time", "namespace", "workload", "container", "cpu", "memory")
NAMES = ("namespace", "workload", "container", "pod", "kind")
SETTINGS = ("cpu_request", "memory_request", "cpu_limit", "memory_limit")
AMOUNTS = ("cpu", "memory", *SETTINGS)
DEFAULT_CONTAINER = "all-containers"  # stands for a whole pod, in an export that names no container

_DECIMAL = {suffix: 10.0**power for suffix, power in DECIMAL_POWERS.items()}
_BYTE_PREFIXES = {
    **{suffix: _DECIMAL[suffix] for suffix in "kMGT"},
    **{suffix: 2.0**power for suffix, power in BINARY_POWERS.items()},
    "K": 1e3,
}
# Cores or bytes in each unit that a cell or a heading may give.
UNITS: dict[Resource, dict[str, float]] = {
    "cpu": {
        **{suffix: _DECIMAL[suffix] for suffix in "num"},
        **{"core": 1, "cores": 1, "millicores": 1e-3, "nanocores": 1e-9},
        **{"mcores": 1e-3, "millicpu": 1e-3},
    },
    "memory": {
        **_BYTE_PREFIXES,
        **{f"{prefix}B": size for prefix, size in _BYTE_PREFIXES.items()},
        **{"B": 1, "bytes": 1},
    },
}

# If most of a batch's first cells differ, finding the repeats would cost more than it saves.
_SAMPLE, _MOSTLY = 1024, 0.9

Cells = Any  # a pyarrow array, of trimmed text or of numbers


class Heading(NamedTuple):
    """A known column: its standard name, and its position in the file."""

    name: str
    position: int
    scale: float | None = None  # the cores or bytes in its unit, if the heading gives one

    @property
    def resource(self) -> Resource:
        return "cpu" if self.name.startswith("cpu") else "memory"


def normalize_heading(text: str) -> str:
    return re.sub(r"[\s_.()\[\]-]", "", text).lower()


def _spellings() -> dict[str, tuple[str, float | None]]:
    """Maps each accepted heading, as `normalize_heading` writes it, to its column and unit."""
    known: dict[str, tuple[str, float | None]] = {}
    for word in ("time", "timestamp"):
        known |= {word + unit: ("time", None) for unit in ("", "utc", "s", "ms")}
    for name in NAMES:
        known |= {name: (name, None), f"{name}name": (name, None)}
    for name in AMOUNTS:
        units = {"": None, **UNITS[Heading(name, 0).resource]}
        for word in (name, name.replace("memory", "mem")):
            for ending in ("", "s" if name in SETTINGS else "usage"):
                known |= {
                    normalize_heading(word + ending + unit): (name, units[unit]) for unit in units
                }
    return known


_SPELLINGS = _spellings()


def known_heading(cell: str) -> Heading | None:
    """Returns the column and unit that a heading gives, or None if it is not one of trimtab's."""
    name, scale = _SPELLINGS.get(normalize_heading(cell), ("", None))
    return Heading(name, 0, scale) if name else None


def read_header(
    cells: Sequence[str], where: str, required: Sequence[str] = REQUIRED
) -> list[Heading]:
    """Returns the headings that trimtab knows, and ignores the others."""
    found: dict[str, Heading] = {}
    for position, cell in enumerate(cells):
        if normalize_heading(cell) in _SPELLINGS:
            name, scale = _SPELLINGS[normalize_heading(cell)]
            if name in found:
                first = cells[found[name].position]
                raise InputError(f"{where}: {first!r} and {cell!r} both give {name}; keep one")
            found[name] = Heading(name, position, scale)
    for cell in cells:
        name, _ = _SPELLINGS.get(normalize_heading(re.split(r"[(\[%]", cell)[0]), ("", None))
        # In a wide table, `cpu (web-0)` is the legend of a series.
        if name and name not in found and (required or name == "time" or found.keys() - {"time"}):
            raise InputError(
                f"{where}: cannot read the unit of column {cell[:80]!r}; "
                "convert it to one like time (UTC), cpu (cores) or memory (MiB)"
            )
    if missing := [name for name in required if name not in found]:
        raise InputError(
            f"{where}: no column named {', '.join(missing)} among {', '.join(cells)[:200]!r}; "
            f"the header needs {', '.join(REQUIRED)}"
        )
    return list(found.values())


class _BadCellError(Exception):
    def __init__(self, index: int, problem: str) -> None:
        self.index, self.problem = index, problem


def reject(bad: Mask, problem: str) -> None:
    """Refuses the first bad cell, if any. `FileColumn.parse` adds its line to the message."""
    if bad.any():
        raise _BadCellError(int(bad.argmax()), problem)


def as_numpy(cells: Cells) -> NDArray[Any]:
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def matches(cells: Cells, pattern: str) -> Mask:
    return as_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def try_cast(cells: Cells, to: Any) -> NDArray[Any] | None:
    """Casts cells to the Arrow type `to`, as a NumPy array. Returns None if any cell fails."""
    try:
        cells[:16].cast(to, safe=False)  # Arrow is slow to fail, so try a few first
        return as_numpy(cells.cast(to, safe=False))
    except pa.ArrowInvalid:
        return None


class Column(ABC):
    """A column whose cells can be searched, and pointed at in an error."""

    heading: Heading
    file: str
    unterminated: bool  # the file ends in this column's last cell, with no line break
    has_own_heading: bool = True  # False where the cells came from columns with other names

    @abstractmethod
    def cell(self, row: int) -> Any: ...

    @abstractmethod
    def line_of(self, row: int) -> str: ...

    @abstractmethod
    def find(self, pattern: str) -> int | None:
        """Returns the first row whose whole text matches `pattern`, or None if none does."""

    def quote(self, row: int) -> str:
        value = self.cell(row)
        return repr(value[:80] if isinstance(value, str) else value)

    def cite(self, row: int) -> str:
        return f"{self.quote(row)} on {self.line_of(row)}"

    def unit_fix(self, unit: str) -> str:
        """Says how to state the unit of the column's plain numbers."""
        heading = f"{self.heading.name} ({unit})"
        if self.has_own_heading:
            return f"name the column '{heading}'"
        return f"write --from {shlex.quote(f'{heading}={self.file}')}"

    def error(self, row: int, problem: str) -> InputError:
        return InputError(
            f"{self.file}, {self.line_of(row)}: {self.heading.name} {self.quote(row)} {problem}"
        )


@dataclass
class FileColumn(Column):
    """The cells of one column in a batch of rows, and the line of each."""

    heading: Heading
    cells: Cells
    file: str
    row_word: str  # "line" or "row"
    row_numbers: Ints
    unterminated: bool = False
    has_own_heading: bool = True
    searched: list[str] = field(default_factory=list, init=False)  # the patterns given to `find`

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.cells.type))

    @cached_property
    def _distinct(self) -> tuple[Cells, Ints]:
        """The cells to parse, and each row's index in them. Text that repeats is listed once."""
        some = self.cells[:_SAMPLE]
        if not self.is_text or len(some.unique()) > len(some) * _MOSTLY:
            return self.cells, np.arange(len(self.cells))
        encoded = self.cells.dictionary_encode()
        return encoded.dictionary, as_numpy(encoded.indices)

    def parse(self, parser: Callable[[Cells], NDArray[Any]]) -> NDArray[Any]:
        """Applies `parser` to the distinct cells, and returns its result for every row."""
        distinct, indices = self._distinct
        try:
            return np.asarray(parser(distinct)[indices])
        except _BadCellError as bad:
            raise self.error(int((indices == bad.index).argmax()), bad.problem) from None

    def find(self, pattern: str) -> int | None:
        self.searched.append(pattern)
        if not self.is_text:
            return None
        distinct, indices = self._distinct
        found = matches(distinct, pattern)
        return int(found[indices].argmax()) if found.any() else None

    def cell(self, row: int) -> Any:
        return self.cells[row].as_py()

    def line_of(self, row: int) -> str:
        return f"{self.row_word} {self.row_numbers[row]}"

    def take(self, rows: Ints) -> "FileColumn":
        return replace(self, cells=self.cells.take(rows), row_numbers=self.row_numbers[rows])


Table = dict[str, FileColumn]  # by standard name
# Yields a file's rows from the start, each time it is called. There is at least one batch, none is
# empty, and all have the same columns. This is all that `recording` knows of a file.
Batches = Callable[[], Iterator[Table]]


def height(table: Table) -> int:
    return len(next(iter(table.values())).cells)


def joined(tables: Sequence[Table]) -> Table:
    """Joins batches that have the same columns."""
    return {
        name: replace(
            first,
            cells=pa.concat_arrays([table[name].cells for table in tables]),
            row_numbers=np.concatenate([table[name].row_numbers for table in tables]),
        )
        for name, first in tables[0].items()
    }
