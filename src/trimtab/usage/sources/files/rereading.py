"""Gives access to any cell of a file without holding its text, by reading the batches again."""

from collections.abc import Iterator
from typing import Any

from trimtab.base.errors import InputError
from trimtab.usage.sources.files.columns import Batches, Column, FileColumn, Table, height


class Rereader:
    """Reads a file's batches as often as needed, and remembers the first and the latest."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self.first = next(batches())
        self._latest = 0, self.first
        self.columns = {name: WholeColumn(self, each) for name, each in self.first.items()}

    def __iter__(self) -> Iterator[tuple[int, Table]]:
        """Yields each batch, after the index of its first row."""
        start = 0
        for batch in self._batches():
            self._latest = start, batch
            yield start, batch
            start += height(batch)

    def locate(self, name: str, row: int) -> tuple[FileColumn, int]:
        """Returns the batch's column that holds a row of the file, and the row's index in it."""
        for batches in ([self._latest, (0, self.first)], self):
            for start, batch in batches:
                if start <= row < start + height(batch):
                    return batch[name], row - start
        raise InputError(f"{self.first[name].file} changed while it was read; try again")


class WholeColumn(Column):
    """One column of the whole file. Rows are counted from 0, without the empty ones."""

    def __init__(self, source: Rereader, first: FileColumn) -> None:
        self.heading, self.file, self.unterminated = first.heading, first.file, first.unterminated
        self.has_own_heading = first.has_own_heading
        self._source, self._first = source, first
        self._found: dict[str, int | None] = {}

    def cell(self, row: int) -> Any:
        column, index = self._source.locate(self.heading.name, row)
        return column.cell(index)

    def line_of(self, row: int) -> str:
        column, index = self._source.locate(self.heading.name, row)
        return column.line_of(index)

    def find(self, pattern: str) -> int | None:
        if pattern not in self._found:
            self._found[pattern] = self._first.find(pattern)
            if self._found[pattern] is None and self._first.is_text:
                for start, batch in self._source:
                    self.search(start, batch[self.heading.name], [pattern])
                    if self._found[pattern] is not None:
                        break
        return self._found[pattern]

    def search(self, start: int, column: FileColumn, patterns: list[str]) -> None:
        """Looks for patterns in one batch. Once it has seen all, `find` need not read for them."""
        missing = [each for each in patterns if self._found.setdefault(each, None) is None]
        if missing and column.find("|".join(missing)) is not None:
            for pattern in missing:
                if (row := column.find(pattern)) is not None:
                    self._found[pattern] = start + row
