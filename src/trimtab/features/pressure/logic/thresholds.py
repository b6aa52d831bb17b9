"""Parses thresholds as users write them (`10%`, `200Gi`), and Katalyst's AdminQoSConfiguration."""

import re
from fractions import Fraction

from trimtab.base.errors import InputError
from trimtab.base.quantity import Quantity
from trimtab.features.pressure.model import Threshold

_PERCENTAGE = re.compile(r"((?:[0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(?:[eE][-+]?[0-9])?)\s?%")


def parse_percentage(text: str) -> Fraction:
    match = _PERCENTAGE.fullmatch(text.strip())
    if not match or Fraction(match[1]) > 100:
        raise InputError(f"{text[:80]!r} is not a percentage from 0 to 100; write it like 12.5%")
    return Fraction(match[1]) / 100


def parse_size(text: str) -> int:
    text = text.strip()
    try:
        quantity = Quantity.parse(text)
    except InputError:
        raise InputError(
            f"{text[:80]!r} is not an amount; write it like 200Gi, 500M or 100000"
        ) from None
    if text.endswith(("m", "u", "n")):
        raise InputError(f"{text!r} is in fractions of one; for millions write M or Mi")
    if quantity.amount < 1:
        raise InputError(f"{text!r} is less than one; write an amount like 200Gi, or a percentage")
    return quantity.value


def parse_threshold(text: str) -> Threshold | None:
    """Parses an amount or a percentage. 0% and 100% give None, which turns the threshold off."""
    if "%" not in text:
        return Threshold(Fraction(parse_size(text)))
    share = parse_percentage(text)
    return Threshold(share, relative=True) if 0 < share < 1 else None
