"""The time column, as Unix milliseconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.base.series import Floats, Ints
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND
from trimtab.usage.sources.files.columns import Cells, Column, as_numpy, matches, reject, try_cast

# The years 2000 to 2099: so narrow that the size of a Unix time tells its unit.
_EARLIEST, _LATEST = 946_684_800 * SECOND, 4_102_444_800 * SECOND
_UNIX_UNITS = (SECOND, 1, 1e-3, 1e-6)
_SERIAL_DAYS = (36_526, 73_051)  # the same years in a spreadsheet

_FIX = "write it like 2026-03-01T12:00:00Z"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NUMBER = r"\d+(?:\.\d*)?(?:e\+?\d+)?"
_DATE = (
    r"^(?P<first>\d{1,4}|[a-z]{3,9})[-/. ](?P<second>\d\d?|[a-z]{3,9}),?[-/. ](?P<third>\d{1,4})"
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r"[ \x{a0}\x{202f}]?(?P<half>am|pm)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<zone_hour>[01]\d):?(?P<zone_minute>[0-5]\d)?(?: [a-z]{3,5})?)?)?$"
)
_ANY, _OVER_12, _YEAR = r"\d\d?", r"(?:1[3-9]|[23]\d)", r"\d{4}\b.*"


def read_times(column: Column) -> Ints:
    day_first = _is_day_first(column)
    return column.parse(lambda cells: _parse(cells, day_first))


def _is_day_first(column: Column) -> bool:
    """Whether 01/02/2026 is in February, as the other dates of the column show."""
    example = column.find(f"{_ANY}[-/. ]{_ANY},?[-/. ]{_YEAR}")
    if example is None:
        return False
    day_first = column.find(f"{_OVER_12}[-/. ]{_ANY},?[-/. ]{_YEAR}")
    month_first = column.find(f"{_ANY}[-/. ]{_OVER_12},?[-/. ]{_YEAR}")
    if day_first is None and month_first is None:
        raise column.error(example, f"may have the day or the month first; {_FIX}")
    if day_first is not None and month_first is not None:
        other = column.cite(month_first)
        raise column.error(day_first, f"has the day first, unlike {other}; {_FIX}")
    return day_first is not None


def _parse(cells: Cells, day_first: bool) -> Ints:
    numbers = try_cast(cells, pa.float64())
    times = _from_text(cells, day_first) if numbers is None else _from_unix(numbers)
    reject(np.isnan(times), f"is not a time; {_FIX} or as Unix seconds, or remove the row")
    reject((times < _EARLIEST) | (times >= _LATEST), f"is not between 2000 and 2099; {_FIX}")
    return times.astype(np.int64)


def _from_unix(numbers: Floats) -> Floats:
    reject(
        (numbers >= _SERIAL_DAYS[0]) & (numbers < _SERIAL_DAYS[1]),
        f"looks like a spreadsheet's serial date; format the column as dates, or {_FIX}",
    )
    fits = [numbers < _LATEST / unit for unit in _UNIX_UNITS]
    return np.asarray(np.rint(numbers * np.select(fits, _UNIX_UNITS, 1)))


def _from_text(cells: Cells, day_first: bool) -> Floats:
    """NaN where a cell is not a time."""
    for zone in ("UTC", None):
        if (instants := try_cast(cells, pa.timestamp("us", zone))) is not None:
            return np.rint(instants.astype(np.int64) / 1000)
    cells = pc.utf8_lower(cells)
    is_unix = matches(cells, _NUMBER)
    unix = _from_unix(as_numpy(pc.if_else(is_unix, cells, None).cast(pa.float64())))
    return np.where(is_unix, unix, _from_dates(cells, day_first))


def _from_dates(cells: Cells, day_first: bool) -> Floats:
    parts = pc.extract_regex(cells, _DATE)

    def text(name: str) -> Cells:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> Floats:
        digits = pc.if_else(matches(text(name), _NUMBER), text(name), "0")
        return as_numpy(digits.cast(pa.float64()))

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
    reject(as_numpy(parts.is_valid()) & (year < 100), f"has no four-digit year; {_FIX}")

    hour, half = number("hour"), text("half")
    has_half = matches(half, "am|pm")
    clock = np.where(has_half, hour % 12 + 12 * matches(half, "pm"), hour) * HOUR
    clock += number("minute") * MINUTE + np.rint(number("seconds") * SECOND)
    zone = number("zone_hour") * HOUR + number("zone_minute") * MINUTE
    times = _midnight(year, month, day) + clock + np.where(matches(text("sign"), "-"), zone, -zone)
    return np.where(hour <= np.where(has_half, 12, 23), times, np.nan)


def _midnight(year: Floats, month: Floats, day: Floats) -> Floats:
    """NaN for a day that the calendar lacks."""
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    exists = (month >= 1) & (month <= len(_MONTHS)) & (days.astype("datetime64[M]") == months)
    return np.where(exists, days.astype(np.int64) * DAY, np.nan)
