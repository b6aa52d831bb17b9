"""A column of CPU or memory, as cores or bytes. NaN is a missing sample."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.base.series import Floats
from trimtab.usage.sources.files.columns import Cells, Column, as_numpy, matches, reject, try_cast
from trimtab.usage.sources.files.header import UNITS, Heading

_EXAMPLES = {"cpu": "0.25 or 250m", "memory": "536870912 or 512Mi"}
_MISSING = r"(?i)|nan|null|none|<none>|na|#?n/a|-"
_SPACE = r"[ \x{a0}\x{202f}]"
_UNIT = rf"{_SPACE}?[a-zA-Z]*"
_EXPONENT = r"(?:[eE][+-]?\d+)?"


def _number(point: str, group: str) -> str:
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+" for mark in (group, _SPACE, "'"))
    return rf"[+-]?(?:(?:{grouped}|\d+)(?:{point}\d*)?|{point}\d+){_EXPONENT}"


def _only_with_decimal(point: str, group: str) -> str:
    """Cells in which `point` cannot be a thousands separator, or `group` must be one."""
    fraction = rf"(?:.*\d)?{point}(?:\d\d?|\d{{4,}}|\d+[eE][+-]?\d+)"
    whole = rf"(?:0?|.*\d{{4}}|.*(?:{group}|{_SPACE}|')\d{{3}}){point}\d+"
    return rf"(?:{fraction}|{whole}|\d+(?:{group}\d{{3}}){{2,}}){_UNIT}"


def read_amounts(column: Column) -> Floats:
    decimal_comma = _has_decimal_comma(column)
    return column.parse(lambda cells: _parse(cells, column.heading, decimal_comma))


def _has_decimal_comma(column: Column) -> bool:
    """Whether 1,234 is a little over one, as the other cells of the column show."""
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


def _parse(cells: Cells, heading: Heading, decimal_comma: bool) -> Floats:
    numbers = None if decimal_comma else try_cast(cells, pa.float64())
    if numbers is None:
        numbers, scales = _from_text(cells, heading, decimal_comma)
    else:
        scales = np.full(len(numbers), heading.scale or 1.0)
    with np.errstate(over="ignore"):
        # Dividing makes 9m the same float as 0.009, which multiplying by 0.001 does not.
        amounts = numbers * np.maximum(scales, 1) / np.maximum(np.rint(1 / scales), 1)
    reject(amounts < 0, "is negative; correct it, or leave the cell empty")
    reject(np.isinf(amounts), "is infinite; correct it, or leave the cell empty")
    return np.asarray(np.rint(amounts) if heading.resource == "memory" else amounts)


def _from_text(cells: Cells, heading: Heading, decimal_comma: bool) -> tuple[Floats, Floats]:
    """Each cell's number and the size of its unit. Its own unit goes before the heading's."""
    point, group = (",", r"\.") if decimal_comma else (r"\.", ",")
    parts = pc.extract_regex(cells, rf"^(?P<number>{_number(point, group)})(?P<unit>{_UNIT})$")
    suffixes = pc.utf8_trim_whitespace(pc.struct_field(parts, "unit"))
    units = {"": heading.scale or 1.0, **UNITS[heading.resource]}
    scales = as_numpy(
        pa.array(list(units.values()), pa.float64()).take(pc.index_in(suffixes, pa.array(units)))
    )
    if heading.resource == "memory":
        reject(
            matches(suffixes.fill_null(""), "m"),
            "is in thousandths of a byte; for mebibytes write Mi, as in 512Mi",
        )
    reject(
        np.isnan(scales) & ~matches(cells, _MISSING),
        f"is not an amount; write it like {_EXAMPLES[heading.resource]}, or leave the cell empty",
    )
    digits = pc.replace_substring_regex(pc.struct_field(parts, "number"), f"{group}|{_SPACE}|'", "")
    return as_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64())), scales
