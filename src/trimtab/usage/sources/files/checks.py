"""Refuses values in a usage file that are well formed but cannot be right.

These are a row dated far from the rest, an amount in the wrong unit, an impossible limit, and a
last row that was cut off. Each of them would give a wrong size without a warning.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.series import Floats, Ints
from trimtab.base.times import DAY, format_duration
from trimtab.usage.sources.files.cells import FileSeries
from trimtab.usage.sources.files.columns import NAMES, SETTINGS, FileColumn, Table, as_numpy
from trimtab.usage.sources.files.grouping import ColumnSamples

_FEW = 5  # the most distinct times at either end that can be outliers
_UNUSUAL_GAP = 5  # times the longest gap in the rest of the file

MOST_CORES = 1024
LEAST_MEMORY = 64 * 2**10
MOST_MEMORY = 64 * 2**40

# Above these figures, a CPU column with no unit must also look like cores to be accepted.
_USUAL_CORES_USED = 16
_USUAL_CORES_SET = 48
_RARE_CORES = 128
_COUNTER_RISES = 10  # a counter rises this many times for each fall, which is a restart

_FIX = "correct the row, or export the file again if it was cut off"
_FAR = 2  # a value this many times larger or smaller than another is far from it
_DIGIT_LOST = 5  # a number that loses a digit is a tenth of what it was, and usage may vary


def check_time_outliers(column: FileColumn, times: Ints) -> None:
    """Refuses a few rows dated far from the rest, which would pull the window away from the usage.

    They must be set apart by a gap of a day or more. That gap must also be longer than the rest of
    the file, or far longer than any gap in it.
    """
    distinct = np.sort(as_numpy(pc.unique(times)))
    few = min(_FEW, len(distinct) // 5)
    if not few:
        return
    gaps = np.diff(distinct)
    inner = gaps[few:-few]
    usual = min(int(inner.sum()), _UNUSUAL_GAP * int(inner.max()))
    for side, at in (
        ("after", len(gaps) - few + int(gaps[-few:].argmax())),
        ("before", int(gaps[:few].argmax())),
    ):
        if gaps[at] >= DAY and gaps[at] > usual:
            outlier = times > distinct[at] if side == "after" else times <= distinct[at]
            others = f", as are {outlier.sum() - 1:,} more" if outlier.sum() > 1 else ""
            raise column.error(
                int(outlier.argmax()),
                f"is {format_duration(int(gaps[at]), terms=2)} or more {side} the rest of the "
                f"file{others}; correct the date, or remove the row",
            )


def check_units(column: FileColumn, samples: ColumnSamples, series: Sequence[FileSeries]) -> None:
    """Refuses CPU or memory values that are implausible in the column's unit."""
    if not len(samples.values):
        return
    if column.heading.resource == "cpu":
        _check_cpu(column, samples)
    else:
        _check_memory(column, samples, series)


def _check_cpu(column: FileColumn, samples: ColumnSamples) -> None:
    name, values = column.heading.name, samples.values
    peak, row = values.max(), samples.rows[values.argmax()]
    millicores = f"for millicores write 250m, or name the column '{name} (m)'"
    counter = "for a counter of CPU seconds export its rate"
    if peak > MOST_CORES:
        raise column.error(row, f"is over {MOST_CORES:,} cores; {millicores}; {counter}")
    usual = _USUAL_CORES_SET if name in SETTINGS else _USUAL_CORES_USED
    if peak <= usual or column.heading.scale or column.quote(row).rstrip("'")[-1].isalpha():
        return
    cores = f"if these are cores, name the column '{name} (cores)'"
    if name not in SETTINGS and _is_counter(samples):
        raise column.error(row, f"tops a column that keeps rising; {counter}; {cores}")
    if peak.is_integer() or peak > _RARE_CORES:
        raise column.error(row, f"looks like millicores; {millicores}; {cores}")


def _is_counter(samples: ColumnSamples) -> bool:
    changes = np.diff(samples.values, prepend=0, append=0)
    changes[samples.bounds] = 0  # from one series to the next
    return bool((changes > 0).sum() >= _COUNTER_RISES * max(1, (changes < 0).sum()))


def _check_memory(column: FileColumn, samples: ColumnSamples, series: Sequence[FileSeries]) -> None:
    name, values = column.heading.name, samples.values
    if values.max() > MOST_MEMORY:
        row = samples.rows[values.argmax()]
        raise column.error(row, f"is over {MOST_MEMORY >> 40} TiB; check the column's unit")
    if name in SETTINGS:
        suspects = np.arange(len(values))
    else:
        # A pod that has just started may be tiny, so only a container's peak is judged.
        firsts = [at for at, each in enumerate(series) if not at or each[:3] != series[at - 1][:3]]
        edges = np.unique(samples.bounds[[*firsts, len(series)]])
        suspects = np.array([a + values[a:b].argmax() for a, b in pairwise(edges)])
    small = suspects[(values[suspects] > 0) & (values[suspects] < LEAST_MEMORY)]
    if len(small):
        raise column.error(
            samples.rows[small[0]],
            f"is under {LEAST_MEMORY >> 10} KiB, too little for a container; "
            f"give the unit, as in 512Mi, or name the column '{name} (MiB)'",
        )


def check_limits(
    table: Table, amounts: Mapping[str, Floats], samples: Mapping[str, ColumnSamples]
) -> None:
    """Refuses a limit that is under its request, or under half of the row's usage."""
    for resource in RESOURCES:
        limit, request = f"{resource}_limit", f"{resource}_request"
        if limit not in table:
            continue
        if request in table:
            under = (amounts[limit] > 0) & (amounts[limit] < amounts[request])
            if under.any():
                row = int(under.argmax())
                problem = f"is under its request, {table[request].quote(row)}; {_FIX}"
                raise table[limit].error(row, problem)
        _check_usage_fits(table, resource, amounts[resource], samples[limit])


def _check_usage_fits(
    table: Table, resource: Resource, used: Floats, limits: ColumnSamples
) -> None:
    """Refuses a lone limit far under usage. A run of them may be today's limit on old rows."""
    values, bounds = limits.values, limits.bounds
    at = np.flatnonzero((values > 0) & (used[limits.rows] > _FAR * values))
    is_first, is_last = np.isin(at, bounds), np.isin(at + 1, bounds)
    before, after = (values.take(at + n, mode="clip") > _FAR * values[at] for n in (-1, 1))
    alone = at[~is_first & before & (is_last | after)]
    if len(alone):
        row = int(limits.rows[alone[0]])
        problem = f"is far under the row's usage, {table[resource].quote(row)}; {_FIX}"
        raise table[f"{resource}_limit"].error(row, problem)


def check_last_row(
    table: Table, amounts: Mapping[str, Floats], series: Sequence[FileSeries], series_of_row: Ints
) -> None:
    """Refuses a file whose last cell looks truncated. `table` refuses rows that lack cells."""
    last = len(series_of_row) - 1
    container = series[series_of_row[last]][:3]
    earlier = np.flatnonzero(np.array([each[:3] == container for each in series])[series_of_row])
    for name, column in table.items():
        if name in NAMES:
            cut = column.unterminated and _is_cut_name(column, last)
        elif name in amounts and not np.isnan(amounts[name][last]):
            known = earlier[~np.isnan(amounts[name][earlier])][:-1]
            cut = len(known) > 0 and _is_cut_amount(column, amounts[name], known, last)
        else:
            continue
        if cut:
            otherwise = "end it with a line break" if column.unterminated else "remove this row"
            raise column.error(
                last, f"looks cut off; export the file again or, if it is whole, {otherwise}"
            )


def _is_cut_name(column: FileColumn, last: int) -> bool:
    """Whether the last row's name is in no other row, and is the start of a name that is."""
    name = column.cells[last].as_py()
    is_new = name and column.find(re.escape(name)) == last
    return bool(is_new) and column.find(f"{re.escape(name)}.+") is not None


def _is_cut_amount(column: FileColumn, values: Floats, earlier: Ints, last: int) -> bool:
    """Whether the last amount looks cut off, beside the same container's `earlier` rows."""
    name, value, previous = column.heading.name, values[last], int(earlier[-1])
    if name.startswith("memory") and name in SETTINGS and value >= 1:
        # Nobody resizes from 4294967296 to 429496729, though one may from 4000000000 to 400000000.
        before, now = f"{values[previous]:.0f}", f"{value:.0f}"
        if before.startswith(now) and before[len(now) :].strip("0"):
            return True
    if not column.unterminated or value == values[previous]:
        return False
    text, text_before = column.cells[last].as_py(), column.cells[previous].as_py()
    if name in SETTINGS:
        return bool(text_before.startswith(text))
    if name == "memory":
        return bool(0 < value < values[earlier].min() / _DIGIT_LOST)
    lost_its_unit = text_before[-1:].isalpha() and not text[-1:].isalpha()
    return bool(lost_its_unit and value > _FAR * values[earlier].max())
