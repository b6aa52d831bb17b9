"""Parses batches of tidy rows into compact arrays, with all amounts of selected workloads only."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from trimtab.base.errors import InputError
from trimtab.base.resources import RESOURCES
from trimtab.base.series import Floats, Ints, Mask
from trimtab.k8s.workloads import Owner
from trimtab.usage.sources.files import cells, timeline
from trimtab.usage.sources.files.cells import FileSeries
from trimtab.usage.sources.files.columns import AMOUNTS, NAMES, FileColumn, Table, as_numpy, joined
from trimtab.usage.sources.files.outliers import check_time_outliers
from trimtab.usage.sources.files.rereading import Rereader, WholeColumn

MAX_SERIES = 500_000
_THIN_AT = 2**16  # rows of unselected workloads

# Says whether a workload, given with its namespace, is selected.
WorkloadFilter = Callable[[str, Owner], bool]
_Arrays = dict[str, NDArray[Any]]  # of equal length: "row", "series", and each column of amounts


@dataclass(frozen=True)
class UsageRows:
    """The rows that were kept, in order of series, time and row, with the whole file's times.

    These are all rows of the selected series, and of the others those that `_telling` picks.
    """

    series: list[FileSeries]  # all in the file, in order
    selected: Mask  # by series
    timeline: timeline.Timeline
    bounds: Ints  # series i runs from bounds[i] to bounds[i + 1]
    rows: NDArray[np.int32]  # each row's index in the file
    times: Ints
    amounts: dict[str, Floats]  # NaN is a missing value


def check_series_count(file: str, count: int) -> None:
    if count > MAX_SERIES:
        raise InputError(
            f"{file} has over {MAX_SERIES:,} containers, counting each pod's; split it by namespace"
        )


def read_rows(source: Rereader, wanted: WorkloadFilter) -> UsageRows:
    """Reads and checks every cell. Of several faults, that of the times is named first."""
    parsers = {
        name: _ColumnParser(source.columns[name], source.first[name])
        for name in ("time", *AMOUNTS)
        if name in source.columns
    }
    keys, kept, names = _read(source, parsers, wanted)
    if sum(each.settle_notation() for each in parsers.values()):
        del keys, kept
        keys, kept, names = _read(source, parsers, wanted)
    parsers["time"].raise_error()
    distinct = timeline.distinct_times(keys)
    check_time_outliers(source.columns["time"], distinct, lambda: timeline.times_of(keys))
    series, numbers = cells.read_series(joined(names.first_rows))
    for each in parsers.values():
        each.raise_error()
    timeline.renumber(keys, numbers)
    selected = np.zeros(len(series), bool)
    selected[numbers] = names.selected

    kept_keys = timeline.without_flags(keys[kept["row"]])
    order = kept_keys.argsort(kind="stable").astype(np.int32)
    for name in kept:  # one at a time, so that only one array is ever held twice
        kept[name] = kept[name][order]
    del order
    kept_keys.sort()
    bounds, times = timeline.bounds_of(kept_keys, len(series)), timeline.times_of(kept_keys)
    all_times = timeline.Timeline(series, keys)
    return UsageRows(series, selected, all_times, bounds, kept.pop("row"), times, kept)


def _read(
    source: Rereader, parsers: dict[str, "_ColumnParser"], wanted: WorkloadFilter
) -> tuple[Ints, _Arrays, "_SeriesNames"]:
    """Reads the file once. Returns every row's key, the rows to keep, and the series' names."""
    names, keys = _SeriesNames(wanted), array("q")
    # An `array` grows in place, whereas joining the batches' arrays would hold all of them twice.
    kept: dict[str, array[Any]] = {name: array("d") for name in parsers if name != "time"}
    kept["row"] = array("i")
    others: list[_Arrays] = []
    waiting, thin_at = 0, _THIN_AT

    def keep(rows: _Arrays) -> None:
        for name, values in kept.items():
            values.frombytes(rows[name].tobytes())

    for start, batch in source:
        rows = {name: each.parse(start, batch[name]) for name, each in parsers.items()}
        series, times = names.number(batch), rows.pop("time").astype(np.int64)
        keys.frombytes(timeline.make_keys(series, times, rows["cpu"], rows["memory"]).tobytes())
        rows |= {"row": np.arange(start, start + len(series), dtype=np.int32), "series": series}
        selected = names.selected[series]
        keep(_taken(rows, selected))
        others.append(_taken(rows, ~selected))
        waiting += len(others[-1]["row"])
        if waiting > thin_at:
            others = [_telling(others)]
            waiting = len(others[0]["row"])
            thin_at = max(_THIN_AT, 2 * waiting)
    keep(_telling(others))
    return np.asarray(keys), {name: np.asarray(values) for name, values in kept.items()}, names


def _taken(rows: _Arrays, which: Mask) -> _Arrays:
    return {name: values[which] for name, values in rows.items()}


def _telling(parts: list[_Arrays]) -> _Arrays:
    """Picks the rows of each series by which the checks would see a fault in its amounts.

    These are its last two values in each column, and the row at which each of `_extremes` peaks.
    """
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    series = rows["series"]
    picked = np.zeros(len(series), bool)
    count = int(series.max(initial=0)) + 1

    def pick_last(among: Mask) -> Ints:
        at, lasts = np.flatnonzero(among), np.full(count, -1)
        np.maximum.at(lasts, series[at], at)
        lasts = lasts[lasts >= 0]
        picked[lasts] = True
        return lasts

    pick_last(~picked)
    for name in rows.keys() & AMOUNTS:
        known = ~np.isnan(rows[name])
        known[pick_last(known)] = False
        pick_last(known)
    for values in _extremes(rows):
        peaks = np.full(count, -np.inf)
        np.fmax.at(peaks, series, values)
        pick_last(values == peaks[series])
    return _taken(rows, picked)


def _extremes(rows: _Arrays) -> Iterator[Floats]:
    """Yields each amount, its inverse, and the ratios of usage and requests to their limits."""
    inverses = {}
    for name in rows.keys() & AMOUNTS:
        inverses[name] = 1 / np.where(rows[name] > 0, rows[name], np.nan)
        yield from (rows[name], inverses[name])
    for resource in RESOURCES:
        for name in rows.keys() & {resource, f"{resource}_request"}:
            if f"{resource}_limit" in rows:
                yield rows[name] * inverses[f"{resource}_limit"]


class _ColumnParser:
    """Parses the batches of one column of times or amounts, and holds back the first error.

    Whether days come first, or decimal marks are commas, is decided by the whole column. It is
    guessed from the first batch, and the file must be read again if that guess was wrong.
    """

    def __init__(self, column: WholeColumn, first: FileColumn) -> None:
        self._column = column
        self._decide: Callable[[Any], bool] = cells.has_decimal_comma
        self._parse: Callable[[FileColumn, bool], NDArray[Any]] = cells.read_amounts
        if column.heading.name == "time":
            self._decide, self._parse = cells.is_day_first, cells.read_times
        self._notation = False
        self._error: InputError | None = None
        with suppress(InputError):
            self._notation = self._decide(first)
        self._patterns = list(first.searched)  # the whole column will be searched for the same

    def parse(self, start: int, batch: FileColumn) -> NDArray[Any]:
        """Returns a batch's values, or zeros once the column has an error."""
        self._column.search(start, batch, self._patterns)
        if not self._error:
            try:
                return self._parse(batch, self._notation)
            except InputError as error:
                self._error = error
        return np.zeros(len(batch.cells))

    def settle_notation(self) -> bool:
        """Decides the notation, once all batches were seen. Returns whether the guess was wrong."""
        guess = self._notation
        try:
            self._notation = self._decide(self._column)
        except InputError as error:
            self._error = error
        if self._notation != guess:
            self._error = None
        return self._notation != guess

    def raise_error(self) -> None:
        if self._error:
            raise self._error


class _SeriesNames:
    """Numbers the distinct sets of names as they appear, and keeps the first row of each."""

    def __init__(self, wanted: WorkloadFilter) -> None:
        self._wanted = wanted
        self._numbers: dict[str, int] = {}
        self.first_rows: list[Table] = []
        self.selected: Mask = np.zeros(0, bool)  # by number

    def number(self, batch: Table) -> Ints:
        """Returns the number of each row's names."""
        columns = {name: batch[name] for name in NAMES if name in batch}
        texts = pc.binary_join_element_wise(*(each.cells for each in columns.values()), "\n")
        encoded, known = texts.dictionary_encode(), len(self._numbers)
        numbers = self._number_all(encoded.dictionary.to_pylist())
        check_series_count(batch["container"].file, len(self._numbers))
        indices = as_numpy(encoded.indices)
        if len(new := np.flatnonzero(numbers >= known)):
            # Arrow also gives out its indices in order of first appearance.
            rows = np.searchsorted(np.maximum.accumulate(indices), new)
            self.first_rows.append({name: each.take(rows) for name, each in columns.items()})
            workloads = cells.read_workloads(self.first_rows[-1])
            self.selected = np.append(self.selected, [self._wanted(*each) for each in workloads])
        return np.asarray(numbers[indices])

    def _number_all(self, texts: Iterable[str]) -> Ints:
        numbers = self._numbers
        return np.array([numbers.setdefault(text, len(numbers)) for text in texts], np.int64)
