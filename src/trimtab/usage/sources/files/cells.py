"""Parses the cells of a usage file: its times, its names, and its amounts of CPU and memory.

Where a cell could be read in two ways, such as 01/02/2026 or 1,234, the other cells of its column
decide. If they do not, the cell is refused.
"""

import functools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.base.resources import Resource
from trimtab.base.series import Floats, Ints, Mask
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND
from trimtab.k8s.workloads import Owner, plural_of
from trimtab.usage.sources.files.columns import (
    UNITS,
    Cells,
    Column,
    FileColumn,
    Heading,
    Table,
    as_numpy,
    matches,
    reject,
    try_cast,
)
from trimtab.usage.sources.files.zones import utc_offsets

# The years 2000 to 2099: so narrow that the size of a Unix time tells its unit.
_EARLIEST, _LATEST = 946_684_800 * SECOND, 4_102_444_800 * SECOND
_UNIX_UNITS = (SECOND, 1, 1e-3, 1e-6)
_SERIAL_DAYS = (36_526, 73_051)  # the same years in a spreadsheet

_TIME_FIX = "write it like 2026-03-01T12:00:00Z"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NUMBER = r"\d+(?:\.\d*)?(?:e\+?\d+)?"
_DATE = (
    r"^(?P<first>\d{1,4}|[a-z]{3,9})[-/. ](?P<second>\d\d?|[a-z]{3,9}),?[-/. ](?P<third>\d{1,4})"
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
    r"[ \x{a0}\x{202f}]?(?P<half>am|pm)? ?(?:(?P<abbreviation>[a-z]{1,5})|(?:z|utc|gmt)? ?"
    r"(?P<sign>[+-])(?P<zone_hour>[01]?\d):?(?P<zone_minute>[0-5]\d)?(?: [a-z]{3,5}| [+-]\d+)?)?)?$"
)
_ZONE_IN_BRACKETS = r" ?\[(?P<zone>[\w/+-]+)\]$"
# These bring the forms of `date`, JavaScript and Go to that of _DATE.
_REWRITES = {
    r" \(.*\)$| m=[+-][\d.]+$": "",
    r"  +": " ",
    # A weekday stays before a date of digits alone, whose order `is_day_first` would not see.
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ([a-z]|\d\d?[ -][a-z]|\d{4})": r"\1",
    r"^([a-z]+ \d\d?|\d\d? [a-z]+) (\d\d?:.*) (\d{4})$": r"\1 \3 \2",
}
_ANY, _OVER_12, _YEAR = r"\d\d?", r"(?:1[3-9]|[23]\d)", r"\d{4}(?:\D.*)?"

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,251}[A-Za-z0-9])?"
_PATTERNS = {"workload": f"(?:{_NAME}/)?{_NAME}", "kind": f"(?:{_NAME})?"}
_SHORT_KINDS = {
    **{"Deployment": "deploy", "StatefulSet": "sts", "DaemonSet": "ds", "ReplicaSet": "rs"},
    **{"CronJob": "cj", "Job": "job", "Pod": "po"},
    **{"DeploymentConfig": "dc", "ReplicationController": "rc"},
}
_KINDS = {
    spelling: kind
    for kind, short in _SHORT_KINDS.items()
    for spelling in (short, kind.lower(), plural_of(kind))
}

_EXAMPLES = {"cpu": "0.25 or 250m", "memory": "536870912 or 512Mi"}
_MISSING = r"(?i)|-?nan|<?(?:null|none|nil|na)>?|#?n/a|undefined|no data|\\n|--?|\x{2013}|\x{2014}"
# Units that dashboards print in cells, beside those that a heading may also give.
_DISPLAY_UNITS = {
    "cpu": {
        **dict.fromkeys(("CPU", "CPUs", "cpu", "vCPU", "vCPUs", "Cores"), 1.0),
        **dict.fromkeys(("mCPU", "mcpu", "mcore", "mcores", "mCores", "millicore"), 1e-3),
        **{micro + unit: 1e-6 for micro in "\u00b5\u03bc" for unit in ("", "CPU", "cores")},
    },
    "memory": {"Bytes": 1.0, "Mil": 1e6, "Bil": 1e9},
}
_SPACE = r"[ \x{a0}\x{202f}]"
_UNIT = rf"{_SPACE}?[a-zA-Z\x{{b5}}\x{{3bc}}]*"
_EXPONENT = r"(?:[eE][+-]?\d+)?"


def read_times(column: FileColumn, day_first: bool) -> Ints:
    """Parses the time column as Unix milliseconds."""
    return column.parse(lambda cells: _parse_times(cells, day_first))


def is_day_first(column: Column) -> bool:
    """Whether the column's dates put the day before the month. Raises InputError if unclear."""
    example = column.find(f"{_ANY}[-/. ]{_ANY},?[-/. ]{_YEAR}")
    if example is None:
        return False
    day_first = column.find(f"{_OVER_12}[-/. ]{_ANY},?[-/. ]{_YEAR}")
    month_first = column.find(f"{_ANY}[-/. ]{_OVER_12},?[-/. ]{_YEAR}")
    if day_first is None and month_first is None:
        raise column.error(example, f"may have the day or the month first; {_TIME_FIX}")
    if day_first is not None and month_first is not None:
        other = column.cite(month_first)
        raise column.error(day_first, f"has the day first, unlike {other}; {_TIME_FIX}")
    return day_first is not None


def _parse_times(cells: Cells, day_first: bool) -> Ints:
    numbers = try_cast(cells, pa.float64())
    times = _times_from_text(cells, day_first) if numbers is None else _from_unix(numbers)
    reject(np.isnan(times), f"is not a time; {_TIME_FIX} or as Unix seconds, or remove the row")
    reject((times < _EARLIEST) | (times >= _LATEST), f"is not between 2000 and 2099; {_TIME_FIX}")
    return times.astype(np.int64)


def _from_unix(numbers: Floats) -> Floats:
    reject(
        (numbers >= _SERIAL_DAYS[0]) & (numbers < _SERIAL_DAYS[1]),
        f"looks like a spreadsheet's serial date; format the column as dates, or {_TIME_FIX}",
    )
    fits = [numbers < _LATEST / unit for unit in _UNIX_UNITS]
    return np.asarray(np.rint(numbers * np.select(fits, _UNIX_UNITS, 1)))


def _times_from_text(cells: Cells, day_first: bool) -> Floats:
    """Parses dates and Unix times. A cell that is neither gives NaN."""
    for zone in ("UTC", None):
        if (instants := try_cast(cells, pa.timestamp("us", zone))) is not None:
            return np.rint(instants.astype(np.int64) / 1000)
    is_unix = matches(cells, f"(?i){_NUMBER}")
    unix = _from_unix(as_numpy(pc.if_else(is_unix, cells, None).cast(pa.float64())))
    return np.where(is_unix, unix, _from_dates(cells, day_first))


def _from_dates(cells: Cells, day_first: bool) -> Floats:
    zones = pc.struct_field(pc.extract_regex(cells, _ZONE_IN_BRACKETS), "zone").fill_null("")
    cells = pc.utf8_lower(pc.replace_substring_regex(cells, _ZONE_IN_BRACKETS, ""))
    for pattern, replacement in _REWRITES.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    parts = pc.extract_regex(cells, _DATE)

    def text(name: str) -> Cells:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> Floats:
        digits = pc.replace_substring(text(name), ",", ".")
        return as_numpy(pc.if_else(matches(digits, _NUMBER), digits, "0").cast(pa.float64()))

    def month_named(name: str) -> Ints:
        prefix = pc.utf8_slice_codeunits(text(name), 0, 3)
        return as_numpy(pc.add(pc.index_in(prefix, pa.array(_MONTHS)), 1).fill_null(0))

    first, second, third = number("first"), number("second"), number("third")
    first_name, second_name = month_named("first"), month_named("second")
    year_first = first > 31
    month_first = (first_name > 0) | ~(year_first | (second_name > 0) | day_first)
    year = np.where(year_first, first, third)
    month = np.where(month_first, first + first_name, second + second_name)
    day = np.select([year_first, month_first], [third, second], first)
    reject(as_numpy(parts.is_valid()) & (year < 100), f"has no four-digit year; {_TIME_FIX}")

    hour, half = number("hour"), text("half")
    has_half = matches(half, "am|pm")
    clock = np.where(has_half, hour % 12 + 12 * matches(half, "pm"), hour) * HOUR
    clock += number("minute") * MINUTE + np.rint(number("seconds") * SECOND)
    local = np.where(
        hour <= np.where(has_half, 12, 23), _midnight(year, month, day) + clock, np.nan
    )

    offsets = number("zone_hour") * HOUR + number("zone_minute") * MINUTE
    offsets[matches(text("sign"), "-")] *= -1
    lacks_offset = matches(text("sign"), "") & (local >= _EARLIEST - DAY) & (local < _LATEST + DAY)
    return local - offsets - utc_offsets(local, text("abbreviation"), zones, lacks_offset)


def _midnight(year: Floats, month: Floats, day: Floats) -> Floats:
    """Returns the start of each day in Unix milliseconds, or NaN if the calendar lacks that day."""
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    exists = (month >= 1) & (month <= len(_MONTHS)) & (days.astype("datetime64[M]") == months)
    return np.where(exists, days.astype(np.int64) * DAY, np.nan)


class FileSeries(NamedTuple):
    """Identifies one container of one pod in the file."""

    namespace: str
    workload: Owner
    container: str
    pod: str  # empty where the file names no pods


def read_series(table: Table) -> tuple[list[FileSeries], Ints]:
    """Checks a table of names. Returns its series in order, and each row's index in those."""
    columns = dict(table)
    if "pod" in columns and columns["pod"].find(".+") is None:
        del columns["pod"]
    for column in columns.values():
        _check_names(column)
    cells = {name: column.cells.to_pylist() for name, column in columns.items()}
    if "kind" in cells:
        _check_kinds(table["workload"], cells["workload"], cells["kind"])
    owners = [owner for _, owner in read_workloads(table)]
    cells["workload"] = [owner.name for owner in owners]
    cells["kind"] = [owner.kind for owner in owners]
    for name, names in cells.items():
        _check_case(columns.get(name, table["workload"]), names)
    pods = cells.get("pod", [""] * len(owners))
    found = list(map(FileSeries, cells["namespace"], owners, cells["container"], pods))
    index = {each: at for at, each in enumerate(sorted(set(found)))}
    return list(index), np.array([index[each] for each in found])


def read_workloads(table: Table) -> list[tuple[str, Owner]]:
    """Returns each row's namespace and workload, without checking the names."""
    namespaces, workloads = (table[name].cells.to_pylist() for name in ("namespace", "workload"))
    kinds = table["kind"].cells.to_pylist() if "kind" in table else [""] * len(workloads)
    return list(zip(namespaces, map(functools.cache(_owner), workloads, kinds), strict=True))


def _check_names(column: FileColumn) -> None:
    def check(cells: Cells) -> Mask:
        valid = matches(cells, _PATTERNS.get(column.heading.name, _NAME))
        reject(~valid & matches(cells, ""), "is empty; fill it in or remove the row")
        reject(~valid, "is not a Kubernetes name; use only a-z and 0-9, with - or . between them")
        return valid

    column.parse(check)


def _kind(text: str) -> str:
    return _KINDS.get(re.sub(r"\.(apps|batch)$", "", text.lower()), text)


def _owner(workload: str, kind: str) -> Owner:
    prefix, _, name = workload.rpartition("/")
    return Owner(_kind(kind or prefix or "Deployment"), name)


def _check_kinds(column: FileColumn, workloads: list[str], kinds: list[str]) -> None:
    for row, (workload, kind) in enumerate(zip(workloads, kinds, strict=True)):
        prefix = workload.rpartition("/")[0]
        if prefix and kind and _kind(prefix).lower() != _kind(kind).lower():
            raise column.error(row, f"disagrees with the row's kind, {kind!r}; correct one of them")


def _check_case(column: FileColumn, names: list[str]) -> None:
    """Refuses names that differ only in case, since two spellings would split one history."""
    seen: dict[str, int] = {}
    for row, name in enumerate(names):
        first = seen.setdefault(name.lower(), row)
        if names[first] != name:
            other = column.cite(first)
            raise column.error(row, f"differs only in case from {other}; spell them alike")


def _number_pattern(point: str, group: str) -> str:
    """Returns a pattern for a number with this decimal mark and this thousands separator."""
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+" for mark in (group, _SPACE, "'"))
    return rf"[+-]?(?:(?:{grouped}|\d+)(?:{point}\d*)?|{point}\d+){_EXPONENT}"


def _only_with_decimal(point: str, group: str) -> str:
    """Returns a pattern for the cells that prove that `point` is the decimal mark."""
    fraction = rf"(?:.*\d)?{point}(?:\d\d?|\d{{4,}}|\d+[eE][+-]?\d+)"
    whole = rf"(?:0?|.*\d{{4}}|.*(?:{group}|{_SPACE}|')\d{{3}}){point}\d+"
    return rf"(?:{fraction}|{whole}|\d+(?:{group}\d{{3}}){{2,}}){_UNIT}"


def read_amounts(column: FileColumn, decimal_comma: bool) -> Floats:
    """Parses a column of CPU or memory as cores or bytes. A missing sample gives NaN."""
    return column.parse(lambda cells: _parse_amounts(cells, column.heading, decimal_comma))


def has_decimal_comma(column: Column) -> bool:
    """Whether the column's decimal mark is a comma. Raises InputError if that is unclear."""
    doubtful = column.find(rf"[\d ]*(?:,|\.\d{{3}}\.|{_SPACE}\d).*")
    if doubtful is None and column.find(r"[1-9]\d\d") is not None:
        doubtful = column.find(r"[1-9]\d{0,2}\.\d{3}")  # 1.024 beside 512
    if doubtful is None:
        return False
    comma = column.find(_only_with_decimal(",", r"\."))
    point = column.find(_only_with_decimal(r"\.", ","))
    fix = "write numbers with a decimal point and no thousands separators"
    if comma is not None and point is not None:
        raise column.error(comma, f"has another decimal mark than {column.cite(point)}; {fix}")
    if comma is None and point is None:
        either = column.find(rf"[1-9]\d{{0,2}}[.,]\d{{3}}{_UNIT}")
        if either is not None:
            raise column.error(either, f"may be a fraction or thousands; {fix}, like 1234 or 1.25")
    return comma is not None


def _parse_amounts(cells: Cells, heading: Heading, decimal_comma: bool) -> Floats:
    numbers = None if decimal_comma else _plain_numbers(cells)
    if numbers is None:
        numbers, scales = _amounts_from_text(cells, heading, decimal_comma)
    else:
        scales = np.full(len(numbers), heading.scale or 1.0)
    with np.errstate(over="ignore"):
        # Dividing makes 9m the same float as 0.009, which multiplying by 0.001 does not.
        amounts = numbers * np.maximum(scales, 1) / np.maximum(np.rint(1 / scales), 1)
    reject(amounts < 0, "is negative; correct it, or leave the cell empty")
    reject(np.isinf(amounts), "is infinite; correct it, or leave the cell empty")
    if heading.resource == "memory":
        # A fraction of a byte shows a wrong unit, which `checks` would not see in a 0.
        amounts = np.maximum(np.rint(amounts), amounts > 0)
    return np.asarray(amounts)


def _plain_numbers(cells: Cells) -> Floats | None:
    """Parses cells quickly if all are numbers, or gaps as a dashboard's export has many of."""
    numbers = try_cast(cells, pa.float64())
    if numbers is None:
        is_gap = pc.is_in(cells, pa.array(["", "undefined", "null"]))
        numbers = try_cast(pc.if_else(is_gap, None, cells), pa.float64())
    return numbers


def _amounts_from_text(
    cells: Cells, heading: Heading, decimal_comma: bool
) -> tuple[Floats, Floats]:
    """Returns each cell's number and the size of its unit, which overrides the heading's."""
    point, group = (",", r"\.") if decimal_comma else (r"\.", ",")
    parts = pc.extract_regex(
        cells, rf"^(?P<number>{_number_pattern(point, group)})(?P<unit>{_UNIT})$"
    )
    suffixes = pc.utf8_trim_whitespace(pc.struct_field(parts, "unit"))
    units = {"": heading.scale or 1.0, **UNITS[heading.resource]}
    units |= _DISPLAY_UNITS[heading.resource]
    scales = as_numpy(
        pa.array(list(units.values()), pa.float64()).take(pc.index_in(suffixes, pa.array(units)))
    )
    if np.isnan(scales).any():
        _reject_unknown(cells, np.isnan(scales), heading.resource)
    digits = pc.replace_substring_regex(pc.struct_field(parts, "number"), f"{group}|{_SPACE}|'", "")
    return as_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64())), scales


def _reject_unknown(cells: Cells, unknown: Mask, resource: Resource) -> None:
    """Refuses the `unknown` cells, which hold no amount, unless they mark a missing value."""
    unknown = unknown & ~matches(cells, _MISSING)
    if not unknown.any():
        return
    fix = f"write it like {_EXAMPLES[resource]}"
    unit = "cores" if resource == "cpu" else "bytes"
    problems = {".*%": f"is a percentage, and does not say of what; export {unit} instead"}
    if resource == "memory":
        problems |= {
            rf".*\d{_SPACE}?m": "is in thousandths of a byte; for mebibytes write Mi, as in 512Mi",
            rf".*\d{_SPACE}?[kmgtKMGT]i?b": f"may be bits or bytes; {fix}",
        }
    for pattern, problem in problems.items():
        reject(unknown & matches(cells, pattern), problem)
    reject(unknown, f"is not an amount; {fix}, or leave the cell empty")
