"""Reads a table with a column for each series, as Grafana and Google Cloud Monitoring save it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.base.errors import InputError
from trimtab.base.series import Ints
from trimtab.usage.sources.files.columns import Cells, FileColumn, Heading, Table, as_numpy
from trimtab.usage.sources.files.raw import RawTable, check_size
from trimtab.usage.sources.files.shapes.labels import read_legend
from trimtab.usage.sources.files.shapes.series import (
    ListedSeries,
    SeriesTable,
    ShapedFile,
    shows_bytes,
)
from trimtab.usage.sources.files.table import normalize_cells

_BATCH_CELLS = 2**15
_NO_SAMPLE = pa.array(["", "undefined", "null", "NaN"])
_VALUE = Heading("value", 0)


@dataclass
class _StackedColumn(FileColumn):
    """Cells from many columns of the file. An error names the column as well as the line."""

    titles: Sequence[str] = ()
    series: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # each cell's title

    def line_of(self, row: int) -> str:
        return f"{super().line_of(row)}, column {self.titles[self.series[row]][:200]!r}"


def read_wide(raw: RawTable, time: Heading, given: Heading | None, namespace: str) -> ShapedFile:
    """Turns each filled cell of the columns that hold usage into a tidy row."""
    positions = [at for at, title in enumerate(raw.headings) if title and at != time.position]
    titles, file = [raw.headings[at] for at in positions], str(raw.path)
    if not titles:
        raise InputError(f"{raw.where}: no column holds usage; export one for each pod")
    table = SeriesTable(file, [ListedSeries(t, read_legend(t)) for t in titles], namespace)

    def stacked() -> Iterator[tuple[FileColumn, _StackedColumn]]:
        kept = np.flatnonzero(table.kept)
        count = 0
        for (times, *columns), lines in raw.blocks([time.position, *(positions[i] for i in kept)]):
            times, cells = normalize_cells(time, times), _stack(columns)
            is_text = cells.type == pa.string()
            filled = as_numpy(
                pc.invert(pc.is_in(cells, _NO_SAMPLE)) if is_text else cells.is_valid()
            )
            places = np.flatnonzero(filled.reshape(len(kept), len(lines)).T)  # line by line
            count += len(places)
            check_size(raw.path, 0, count)
            for start in range(0, len(places), _BATCH_CELLS):
                rows, at = np.divmod(places[start : start + _BATCH_CELLS], len(kept))
                where = file, raw.row_word, lines[rows]
                values = cells.take(at * len(lines) + rows)
                yield (
                    FileColumn(time, times.take(rows), *where),
                    _StackedColumn(_VALUE, values, *where, titles=titles, series=kept[at]),
                )
        if not count:
            raise InputError(f"{file} has a header but no rows with usage; export it again")

    def batches() -> Iterator[Table]:
        for times, values in stacked():
            series = values.series
            yield {"time": times} | table.names(times, series) | table.amounts(values, series)

    table.find_resources(given, shows_bytes(next(stacked())[1]))
    return ShapedFile(
        batches,
        tuple(table.notes),
        guessed=table.guessed,
        names_counter=table.names_counter,
        clusters=table.clusters,
    )


def _stack(columns: Sequence[Cells]) -> Cells:
    """Joins columns end to end. Those of a Parquet file may differ in type."""
    if len({each.type for each in columns}) > 1:
        columns = [each.cast(pa.string()) for each in columns]
    return normalize_cells(_VALUE, pa.concat_arrays(columns))
