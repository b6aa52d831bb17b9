"""Reads the CSV file of --price-list: skypilot-catalog's vms.csv, or one that was made by hand."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from trimtab.base.documents import read_file
from trimtab.base.errors import InputError
from trimtab.base.money import CURRENCY_PATTERN, Price, one_currency, parse_currency, parse_price
from trimtab.features.recommend.model.price_list import CapacityType, ListedPrice, PriceList
from trimtab.usage.sources.files.columns import FileColumn, Heading, Table
from trimtab.usage.sources.files.table import TableFormat, parse_csv

MAX_BYTES = 16 * 2**20

# By column: the headings that give it, in lower case and without spaces or punctuation.
_HEADINGS = {
    "instance_type": "(?:instance|machine|node|vm)(?:type|size)|instance",
    "capacity_type": "capacity(?:type)?|lifecycle",
    "region": "region",
    "zone": "(?:availability)?zone",
    "currency": "currency",
    "price": "(?:ondemand)?(?:price|cost)|ondemand",
    "spot_price": "spot(?:price|cost)",
}
_PRICE_COLUMNS = ("price", "spot_price")
_CURRENCY_IN_HEADING = rf"(?<![A-Za-z])(?!PER)(?:{CURRENCY_PATTERN})(?![A-Za-z])"
_PERIOD = r"hourly|monthly|(?:per|/)[\W_]*(?:hour|hr|h|month|mo)|\b(?:hour|month)\b"
_CAPACITY_TYPES: dict[str, CapacityType] = {
    **dict.fromkeys(("", "ondemand", "regular", "standard"), "on-demand"),
    **dict.fromkeys(("spot", "preemptible"), "spot"),
    "reserved": "reserved",
}
_NO_PRICE = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_DECIMAL_COMMA = r"(?:\D*0,\d+|.*,(?:\d\d?|\d{4,}))(?:\D.*)?"


def read_price_list(path: Path) -> PriceList:
    """Reads a price list. Anything wrong or ambiguous raises InputError, with a way to fix it."""
    header = _Header()
    content = read_file(path, f"the price list {path}", MAX_BYTES)
    table = parse_csv(path, content, TableFormat(("InstanceType", "Price"), _count, header.read))
    currencies = header.currencies() | _stated_currencies(table)
    prices = defaultdict(list)
    for key, listed, currency in _rows(table, header):
        prices[key].append(listed)
        if currency:
            currencies.setdefault(currency, f"the {key[1]} price on line {listed.line}")
    if not prices:
        raise InputError(f"{path} has no row with both an instance type and a price; add one")
    currency = one_currency({f"{where} of {path}": each for each, where in currencies.items()})
    distinct = {(key, row[:3]) for key, rows in prices.items() for row in rows}
    digest = hashlib.sha256(repr(sorted(distinct)).encode()).hexdigest()[:12]
    return PriceList(str(path), dict(prices), currency, digest)


def _plain(text: str) -> str:
    return re.sub(r"[\s_.()\[\]-]", "", text).lower()


def _column_of(heading: str) -> str | None:
    """Returns the column that a heading gives. A price's may add a currency and a period."""
    bare = re.sub(_PERIOD, "", re.sub(_CURRENCY_IN_HEADING, "", heading), flags=re.IGNORECASE)
    for name, pattern in _HEADINGS.items():
        if re.fullmatch(pattern, _plain(bare if name in _PRICE_COLUMNS else heading)):
            return name
    return None


def _count(cells: Sequence[str]) -> int:
    return len({_column_of(cell) for cell in cells} - {None})


class _Header:
    """Finds a price list's columns, and keeps what their headings say of the prices."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def read(self, cells: Sequence[str], where: str) -> list[Heading]:
        headings = []
        for position, cell in enumerate(cells):
            if name := _column_of(cell):
                if name in self._texts:
                    first = self._texts[name]
                    raise InputError(f"{where}: {first!r} and {cell!r} both give {name}; keep one")
                self._texts[name] = cell
                headings.append(Heading(name, position))
        if "instance_type" not in self._texts or self._texts.keys().isdisjoint(_PRICE_COLUMNS):
            raise InputError(
                f"{where}: a price list needs the columns InstanceType and Price, but this has "
                f"{', '.join(cells)[:200]!r}; rename or add them"
            )
        return headings

    def is_monthly(self, name: str) -> bool:
        return bool(re.search(r"month|/\W*mo", self._texts[name], re.IGNORECASE))

    def currencies(self) -> dict[str, str]:
        """Returns the currencies that the headings name, each with its place in the file."""
        return {
            parse_currency(found): f"the column {name}"
            for name in _PRICE_COLUMNS
            for found in re.findall(_CURRENCY_IN_HEADING, self._texts.get(name, ""))
        }


def _stated_currencies(table: Table) -> dict[str, str]:
    """Returns the currencies in the Currency column, each with its first line."""
    found: dict[str, str] = {}
    for row, cell in enumerate(_cells(table, "currency")):
        try:
            if cell:
                found.setdefault(parse_currency(cell), table["currency"].line_of(row))
        except InputError:
            raise table["currency"].error(row, "is not a currency; write it like USD") from None
    return found


def _cells(table: Table, name: str) -> list[str]:
    """Returns a column's cells, which are all empty if the file lacks that column."""
    if name not in table:
        return [""] * len(table["instance_type"].cells)
    return list(table[name].cells.cast("string").to_pylist())


def _rows(
    table: Table, header: _Header
) -> Iterator[tuple[tuple[str, CapacityType], ListedPrice, str | None]]:
    """Yields each price, with its instance and capacity type and the currency in its cell."""
    types, regions, zones = (
        [cell.lower() for cell in _cells(table, name)]
        for name in ("instance_type", "region", "zone")
    )
    capacities = _capacity_types(table)
    lines = table["instance_type"].row_numbers.tolist()
    columns = {name: table[name] for name in _PRICE_COLUMNS if name in table}
    decimal_comma = any(each.find(_DECIMAL_COMMA) is not None for each in columns.values())
    for name, column in columns.items():
        parsed: dict[str, Price] = {}
        for row, cell in enumerate(_cells(table, name)):
            # Google's GPUs have rows without an instance type, and a spreadsheet may have a total.
            if types[row] in ("", "total") or cell.lower() in _NO_PRICE:
                continue
            if cell not in parsed:
                parsed[cell] = _price(column, row, cell, header.is_monthly(name), decimal_comma)
            hourly, currency = parsed[cell]
            if hourly:  # catalogs write 0 where they know no price
                capacity = "spot" if name == "spot_price" else capacities[row]
                listed = ListedPrice(regions[row], zones[row], hourly, lines[row])
                yield (types[row], capacity), listed, currency


def _price(column: FileColumn, row: int, cell: str, monthly: bool, decimal_comma: bool) -> Price:
    try:
        return parse_price(cell, monthly=monthly, decimal_comma=decimal_comma)
    except InputError as error:
        raise InputError(f"{column.file}, {column.line_of(row)}: {error}") from None


def _capacity_types(table: Table) -> list[CapacityType]:
    cells = _cells(table, "capacity_type")
    known = {cell: _CAPACITY_TYPES.get(_plain(cell)) for cell in set(cells)}
    found = []
    for row, cell in enumerate(cells):
        if not (capacity := known[cell]):
            raise table["capacity_type"].error(row, "is unknown; write on-demand, spot or reserved")
        found.append(capacity)
    return found
