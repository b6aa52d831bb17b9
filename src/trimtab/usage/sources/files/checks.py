"""Refuses amounts in a usage file that are well formed but cannot be right.

These are an amount in the wrong unit, an impossible limit, and a last row that was cut off. Each of
them would give a wrong size without a warning.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from trimtab.base.errors import InputError
from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.series import Floats, Mask
from trimtab.usage.sources.files.cells import FileSeries
from trimtab.usage.sources.files.columns import DEFAULT_CONTAINER, NAMES, SETTINGS, Column
from trimtab.usage.sources.files.grouping import ColumnSamples
from trimtab.usage.sources.files.rows import UsageRows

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


def check_units(column: Column, samples: ColumnSamples, series: Sequence[FileSeries]) -> None:
    """Refuses CPU or memory values that are implausible in the column's unit."""
    if not len(samples.values):
        return
    if column.heading.resource == "cpu":
        _check_cpu(column, samples)
    else:
        _check_memory(column, samples, series)


def _check_cpu(column: Column, samples: ColumnSamples) -> None:
    name, values = column.heading.name, samples.values
    peak, row = values.max(), samples.rows[values.argmax()]
    millicores = f"for millicores write 250m, or {column.unit_fix('m')}"
    counter = "for a counter of CPU seconds export its rate"
    if peak > MOST_CORES:
        raise column.error(row, f"is over {MOST_CORES:,} cores; {millicores}; {counter}")
    usual = _USUAL_CORES_SET if name in SETTINGS else _USUAL_CORES_USED
    if peak <= usual or column.heading.scale or column.quote(row).rstrip("'")[-1].isalpha():
        return
    cores = f"if these are cores, {column.unit_fix('cores')}"
    if name not in SETTINGS and _is_counter(samples):
        raise column.error(row, f"tops a column that keeps rising; {counter}; {cores}")
    if peak.is_integer() or peak > _RARE_CORES:
        raise column.error(row, f"looks like millicores; {millicores}; {cores}")


def check_exported_cpu(column: Column, samples: ColumnSamples, *, names_counter: bool) -> None:
    """Refuses an export's CPU that may be a counter or a percentage, as a query's often is."""
    if not len(samples.values) or column.heading.scale:
        return
    row = samples.rows[samples.values.argmax()]
    cores = f"if these are cores in use, {column.unit_fix('cores')}"
    # An idle container's counter hardly rises, so under a counter's name it need only not fall.
    if _is_counter(samples, least_falls=0 if names_counter else 1):
        raise column.error(
            row,
            "tops a column that keeps rising or stands still, as a counter does; export its rate, "
            f"as in rate(container_cpu_usage_seconds_total[5m]); {cores}",
        )
    if samples.values.max() > _USUAL_CORES_USED and not column.quote(row).rstrip("'")[-1].isalpha():
        raise column.error(
            row,
            f"may be cores, millicores or percent; for millicores {column.unit_fix('m')}; "
            f"{cores}; for percent, export cores instead",
        )


def _is_counter(samples: ColumnSamples, least_falls: int = 1) -> bool:
    rises, falls = _count_changes(samples, np.ones(len(samples.bounds) - 1, bool))
    return rises >= _COUNTER_RISES * max(least_falls, falls)


def may_be_counter(cpu: ColumnSamples, selected: Mask, *, at_any_size: bool) -> bool:
    """Whether the CPU column could be refused as a counter, for all that these series show."""
    rises, falls = _count_changes(cpu, selected)
    least = 0 if at_any_size else _USUAL_CORES_USED
    return cpu.values.max(initial=0) > least and rises >= _COUNTER_RISES * falls


def _count_changes(samples: ColumnSamples, among: Mask) -> tuple[int, int]:
    """Counts how often these series rise from one sample to the next, and how often they fall."""
    counted = np.append(np.repeat(among, np.diff(samples.bounds)), False)
    counted[samples.bounds] = False  # from one series to the next
    before, after, counted = samples.values[:-1], samples.values[1:], counted[1:-1]
    return int((counted & (after > before)).sum()), int((counted & (after < before)).sum())


def _check_memory(column: Column, samples: ColumnSamples, series: Sequence[FileSeries]) -> None:
    name, values = column.heading.name, samples.values
    if values.max() > MOST_MEMORY:
        row = samples.rows[values.argmax()]
        raise column.error(row, f"is over {MOST_MEMORY >> 40} TiB; check the column's unit")
    if name in SETTINGS:
        suspects = np.flatnonzero((values > 0) & (values < LEAST_MEMORY))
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
            f"give the unit, as in 512Mi, or {column.unit_fix('MiB')}",
        )


def check_pod_totals(series: Sequence[FileSeries], samples: Mapping[str, ColumnSamples]) -> None:
    """Refuses joined files that hold a workload's usage both by pod and by container."""
    for resource in RESOURCES:
        held = [series[at] for at in np.flatnonzero(np.diff(samples[resource].bounds)).tolist()]
        by_pod = {each[:2] for each in held if each.container == DEFAULT_CONTAINER}
        for each in held:
            if each.container != DEFAULT_CONTAINER and each[:2] in by_pod:
                raise InputError(
                    f"--from has the {resource} of {each.namespace}/{each.workload.name} by "
                    "container in one file and by pod in another, which would count it twice; "
                    "leave out the file that names no containers"
                )


def check_limits(
    table: Mapping[str, Column], rows: UsageRows, samples: Mapping[str, ColumnSamples]
) -> None:
    """Refuses a limit that is under its request, or under half of the row's usage."""
    amounts = rows.amounts
    for resource in RESOURCES:
        limit, request = f"{resource}_limit", f"{resource}_request"
        if limit not in table:
            continue
        if request in table:
            under = (amounts[limit] > 0) & (amounts[limit] < amounts[request])
            if under.any():
                row = int(rows.rows[under].min())
                problem = f"is under its request, {table[request].quote(row)}; {_FIX}"
                raise table[limit].error(row, problem)
        _check_usage_fits(table, resource, amounts[resource], samples[limit])


def may_exceed_limits(rows: UsageRows, among: Mask) -> bool:
    """Whether one of these series has a row whose usage is far over its limit."""
    return any(
        np.repeat(among, np.diff(rows.bounds))[_is_far_over(rows.amounts[resource], limits)].any()
        for resource in RESOURCES
        if (limits := rows.amounts.get(f"{resource}_limit")) is not None
    )


def _is_far_over(used: Floats, limits: Floats) -> Mask:
    return (limits > 0) & (used > _FAR * limits)


def _check_usage_fits(
    table: Mapping[str, Column], resource: Resource, used: Floats, limits: ColumnSamples
) -> None:
    """Refuses a lone limit far under usage. A run of them may be today's limit on old rows."""
    values, bounds = limits.values, limits.bounds
    at = np.flatnonzero(_is_far_over(used[limits.places], values))
    is_first, is_last = np.isin(at, bounds), np.isin(at + 1, bounds)
    before, after = (values.take(at + n, mode="clip") > _FAR * values[at] for n in (-1, 1))
    alone = at[~is_first & before & (is_last | after)]
    if len(alone):
        row = int(limits.rows[alone[0]])
        problem = f"is far under the row's usage, {table[resource].quote(row)}; {_FIX}"
        raise table[f"{resource}_limit"].error(row, problem)


def check_last_row(table: Mapping[str, Column], rows: UsageRows) -> None:
    """Refuses a file whose last cell looks truncated. `csv_rows` refuses incomplete rows."""
    container = rows.series[rows.bounds.searchsorted(rows.rows.argmax(), "right") - 1][:3]
    pods = [at for at, each in enumerate(rows.series) if each[:3] == container]
    start, end = rows.bounds[pods[0]], rows.bounds[pods[-1] + 1]
    places = start + rows.rows[start:end].argsort()  # the container's rows, in the file's order
    last = int(rows.rows[places[-1]])
    for name, column in table.items():
        if name in NAMES:
            cut = column.unterminated and _is_cut_name(column, last)
        elif name in rows.amounts and not np.isnan(rows.amounts[name][places[-1]]):
            known = places[~np.isnan(rows.amounts[name][places])]
            values = rows.amounts[name][known]
            cut = len(known) > 1 and _is_cut_amount(column, values, rows.rows[known[-2]], last)
        else:
            continue
        if cut:
            otherwise = "end it with a line break" if column.unterminated else "remove this row"
            raise column.error(
                last, f"looks cut off; export the file again or, if it is whole, {otherwise}"
            )


def _is_cut_name(column: Column, last: int) -> bool:
    """Whether the last row's name is in no other row, and is the start of a name that is."""
    name = column.cell(last)
    is_new = name and column.find(re.escape(name)) == last
    return bool(is_new) and column.find(f"{re.escape(name)}.+") is not None


def _is_cut_amount(column: Column, values: Floats, previous: int, last: int) -> bool:
    """Whether a container's last value, in the row `last` after `previous`, looks cut off."""
    name, value, earlier = column.heading.name, values[-1], values[:-1]
    if name.startswith("memory") and name in SETTINGS and value >= 1:
        # Nobody resizes from 4294967296 to 429496729, though one may from 4000000000 to 400000000.
        before, now = f"{earlier[-1]:.0f}", f"{value:.0f}"
        if before.startswith(now) and before[len(now) :].strip("0"):
            return True
    if not column.unterminated or value == earlier[-1]:
        return False
    if name == "memory":
        return bool(0 < value < earlier.min() / _DIGIT_LOST)
    if name == "cpu" and value <= _FAR * earlier.max():
        return False
    text, text_before = column.cell(last), column.cell(previous)
    if name in SETTINGS:
        return bool(text_before.startswith(text))
    return bool(text_before[-1:].isalpha() and not text[-1:].isalpha())  # it lost its unit
