"""Rounds CPU and memory up to one of the allowed sizes, listed as in crane: `0.5c1g,1c2g`."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.resources import GI

DEFAULT_SPECIFICATIONS = (
    "0.25c0.25g,0.25c0.5g,0.25c1g,0.5c0.5g,0.5c1g,1c1g,1c2g,1c4g,1c8g,2c2g,2c4g,2c8g,2c16g,"
    "4c4g,4c8g,4c16g,4c32g,8c8g,8c16g,8c32g,8c64g,16c32g,16c64g,16c128g,"
    "32c64g,32c128g,32c256g,64c128g,64c256g"
)

_NUMBER = r"([0-9]{1,6}(?:\.[0-9]{1,12})?|\.[0-9]{1,12})"
_ENTRY = re.compile(f"{_NUMBER}c{_NUMBER}g", re.IGNORECASE)
_WITHOUT_FLOAT_NOISE = 1 - 1e-13


class Specification(NamedTuple):
    cpu: float  # cores
    memory: float  # bytes


def parse_specifications(text: str) -> tuple[Specification, ...]:
    """Parses sizes such as `0.5c1g,1c2g`, sorted by CPU, then memory. `default` is crane's list."""
    if text.strip().lower() == "default":
        text = DEFAULT_SPECIFICATIONS
    return tuple(sorted({_parse_entry(entry.strip()) for entry in text.split(",")}))


def smallest_fit(
    specifications: Iterable[Specification], cpu: float, memory: float
) -> Specification | None:
    """Returns the smallest size (by CPU, then memory) that covers both amounts, or None."""
    cpu, memory = cpu * _WITHOUT_FLOAT_NOISE, memory * _WITHOUT_FLOAT_NOISE
    large_enough = (each for each in specifications if each.cpu >= cpu and each.memory >= memory)
    return min(large_enough, default=None)


def _parse_entry(entry: str) -> Specification:
    if not entry:
        raise InputError("the specification list has an empty entry; write it like 0.5c1g,2c4g")
    match = _ENTRY.fullmatch(entry)
    if not match:
        raise InputError(
            f"{entry[:80]!r} is not a specification; write cores, then GiB, like 0.5c1g,2c4g"
        )
    cores, gib = map(Fraction, match.groups())
    if not cores or not gib:
        raise InputError(f"specification {entry!r} has a zero; give both amounts above 0")
    return Specification(math.ceil(cores * 1000) / 1000, math.ceil(gib * GI))
