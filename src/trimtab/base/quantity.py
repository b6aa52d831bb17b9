"""Parses and prints Kubernetes quantities, such as `250m` and `1.5Gi`, as apimachinery does."""

import math
import re
from fractions import Fraction
from typing import Literal, NamedTuple

from trimtab.base.errors import InputError

Format = Literal["DecimalSI", "BinarySI", "DecimalExponent"]

DECIMAL_POWERS = dict(zip([*"num", "", *"kMGTPE"], range(-9, 19, 3), strict=True))
BINARY_POWERS = dict(zip(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], range(10, 61, 10), strict=True))

_DECIMAL_SUFFIXES = {power: suffix for suffix, power in DECIMAL_POWERS.items()}
_NANO = 10**9
_LARGEST_BINARY = 2**63 - 1
# The bounded repeats keep a text such as 1e999999999 from becoming an enormous integer.
_GRAMMAR = re.compile(
    r"([+-]?(?:[0-9]{1,64}\.?[0-9]{0,64}|\.[0-9]{1,64}))"
    r"(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))"
)


def _away_from_zero(amount: Fraction) -> int:
    return math.ceil(amount) if amount >= 0 else math.floor(amount)


class Quantity(NamedTuple):
    """Holds an exact amount and its suffix style, like apimachinery's `resource.Quantity`."""

    amount: Fraction
    format: Format = "DecimalSI"

    @classmethod
    def parse(cls, text: str) -> "Quantity":
        match = _GRAMMAR.fullmatch(text)
        if not match:
            raise InputError(f"{text[:80]!r} is not a quantity; write it like 250m, 1.5 or 512Mi")
        number, exponent, suffix = match.groups()
        amount = Fraction(number)
        form: Format
        if exponent:
            amount, form = amount * Fraction(10) ** int(exponent), "DecimalExponent"
        elif suffix in BINARY_POWERS:
            amount, form = amount * 2 ** BINARY_POWERS[suffix], "BinarySI"
            amount = Fraction(max(-_LARGEST_BINARY, min(amount, _LARGEST_BINARY)))
        else:
            amount, form = amount * Fraction(10) ** DECIMAL_POWERS[suffix], "DecimalSI"
        return cls(Fraction(_away_from_zero(amount * _NANO), _NANO), form)

    @property
    def value(self) -> int:
        return _away_from_zero(self.amount)

    @property
    def milli_value(self) -> int:
        return _away_from_zero(self.amount * 1000)

    def __str__(self) -> str:
        if not self.amount:
            return "0"
        if self.format == "BinarySI" and self.amount.denominator == 1 and abs(self.amount) >= 1024:
            whole = int(self.amount)
            for suffix, power in reversed(BINARY_POWERS.items()):
                if whole % 2**power == 0:
                    return f"{whole >> power}{suffix}"
            return str(whole)
        mantissa, power = _away_from_zero(self.amount * _NANO), -9
        exponential = self.format == "DecimalExponent"
        while mantissa % 1000 == 0 and (exponential or power + 3 in _DECIMAL_SUFFIXES):
            mantissa, power = mantissa // 1000, power + 3
        if exponential:
            return f"{mantissa}e{power}" if power else str(mantissa)
        return f"{mantissa}{_DECIMAL_SUFFIXES[power]}"
