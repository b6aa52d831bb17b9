"""Parses prices and currencies as people type them, and checks that currencies agree."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.times import HOURS_A_MONTH
from trimtab.base.values import as_number

_SYMBOL = r"[A-Z]{0,2}[$€£¥₹₩]"
CURRENCY_PATTERN = rf"{_SYMBOL}|[A-Z]{{3}}|usd|eur|gbp"
# Thousands are set apart in 1,098.32, 1.098,32 and 1 098, which each have only one reading.
_GROUPED = (
    r"[1-9][0-9]{0,2}"
    r"(?:(?:,[0-9]{3})+\.[0-9]+|(?:\.[0-9]{3})+,[0-9]+|(?:[\s'][0-9]{3})+(?:[.,][0-9]+)?)"
)
_PRICE_PATTERN = re.compile(
    rf"(?:(?P<before>{CURRENCY_PATTERN})\s*)?"
    rf"(?P<number>{_GROUPED}|(?:[0-9]+(?:[.,][0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*"
    rf"(?:(?P<after>{CURRENCY_PATTERN})\s*)?"
    r"(?i:(?:/|per)\s*(?:(?:core|v?cpu|gib?)[-/ ])?(?P<period>h|hr|hour|mo|month))?"
)
_HIGHEST_PRICE = 1e9
_CODES = {
    **{"€": "EUR", "£": "GBP", "₹": "INR", "₩": "KRW", "JP¥": "JPY", "CN¥": "CNY", "R$": "BRL"},
    **{"US$": "USD", "CA$": "CAD", "A$": "AUD", "AU$": "AUD", "NZ$": "NZD", "HK$": "HKD"},
}
# Several currencies share these symbols, so they stay symbols unless a code is given too.
_SHARED_SYMBOLS = {
    "$": ("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "TWD", "MXN", "ARS", "CLP", "COP"),
    "¥": ("JPY", "CNY"),
}


class Price(NamedTuple):
    """A price by the hour, and the currency that it was written with, if any."""

    hourly: float
    currency: str | None = None


def parse_price(text: str, *, monthly: bool = False, decimal_comma: bool = False) -> Price:
    """Parses 0.03, $0.03/h, 0,03 € or 22/month. The keywords give what the text may leave open."""
    if not (match := _PRICE_PATTERN.fullmatch(text.strip())):
        raise InputError(f"{text[:80]!r} is not a price; write it like 0.03, or 22/month")
    number = match["number"]
    mark, name = (r"\.", "point") if decimal_comma else (",", "comma")
    if re.fullmatch(rf"[1-9][0-9]{{0,2}}{mark}[0-9]{{3}}", number):
        fix = "use a decimal comma throughout" if decimal_comma else "use a point"
        raise InputError(f"the {name} in {number} can be read two ways; {fix}, or none")
    digits = re.sub(r"[\s']|[.,](?=.*[.,])", "", number)
    price = as_number(digits.replace(",", "."), 0, _HIGHEST_PRICE)
    if period := match["period"]:
        monthly = period.lower().startswith("mo")
    written = {side: parse_currency(match[side]) for side in ("before", "after") if match[side]}
    currency = one_currency({f"the sign {side} {number}": each for side, each in written.items()})
    return Price(price / HOURS_A_MONTH if monthly else price, currency)


def parse_currency(text: str) -> str:
    """Returns a currency's three-letter code, or its symbol where several currencies share that."""
    text = text.strip().upper()
    if not re.fullmatch(CURRENCY_PATTERN, text):
        raise InputError(f"{text[:80]!r} is not a currency; write its code, such as USD or EUR")
    return _CODES.get(text, text)


def one_currency(stated: Mapping[str, str | None]) -> str | None:
    """Returns the currency of one scan's prices, by where each was stated. Refuses a mixture."""
    found, source = None, ""
    for where, currency in stated.items():
        if not currency or currency == found or found in _SHARED_SYMBOLS.get(currency, ()):
            continue
        if found and currency not in _SHARED_SYMBOLS.get(found, ()):
            raise InputError(
                f"{source} is in {found[:80]} but {where} is in {currency[:80]}; "
                "trimtab converts no money, so give all prices in one currency"
            )
        found, source = currency, where
    return found


def check_same_currency(stated: Mapping[str, str | None]) -> None:
    """Refuses reports, by name, whose money cannot be added. A bare $ agrees only with USD."""
    has_code = any(currency not in (None, "$") for currency in stated.values())
    one_currency(
        {name: "USD" if has_code and each == "$" else each for name, each in stated.items()}
    )


def currency_of_sum(currencies: Iterable[str | None]) -> str | None:
    """Returns the currency of a sum of amounts, which has none unless every amount has one."""
    distinct = set(currencies)
    if distinct == {"$", "USD"}:
        return "$"
    return distinct.pop() if len(distinct) == 1 else None
