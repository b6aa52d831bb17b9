"""Lists of allowed CPU and memory pairs, in crane's spelling: `0.5c1g,1c2g`."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.resources import GI

_DEFAULT_GIB_BY_CORES = {
    0.25: (0.25, 0.5, 1),
    0.5: (0.5, 1),
    1: (1, 2, 4, 8),
    2: (2, 4, 8, 16),
    4: (4, 8, 16, 32),
    8: (8, 16, 32, 64),
    16: (32, 64, 128),
    32: (64, 128, 256),
    64: (128, 256),
}
DEFAULT_SPECIFICATIONS = ",".join(
    f"{cores}c{gib}g" for cores, sizes in _DEFAULT_GIB_BY_CORES.items() for gib in sizes
)

_NUMBER = r"([0-9]{1,6}(?:\.[0-9]{1,12})?|\.[0-9]{1,12})"
_ENTRY = re.compile(f"{_NUMBER}c{_NUMBER}g", re.IGNORECASE)
_WITHOUT_FLOAT_NOISE = 1 - 1e-13


class Specification(NamedTuple):
    cpu: float  # cores
    memory: float  # bytes


def parse_specifications(text: str) -> tuple[Specification, ...]:
    """Sorted by CPU, then memory. `default` stands for crane's own list."""
    if text.strip().lower() == "default":
        text = DEFAULT_SPECIFICATIONS
    return tuple(sorted({_parse_entry(entry.strip()) for entry in text.split(",")}))


def smallest_fit(
    specifications: Iterable[Specification], cpu: float, memory: float
) -> Specification | None:
    """Of the entries that hold both amounts, the one with the least CPU, then the least memory."""
    cpu, memory = cpu * _WITHOUT_FLOAT_NOISE, memory * _WITHOUT_FLOAT_NOISE
    return min(
        (each for each in specifications if each.cpu >= cpu and each.memory >= memory), default=None
    )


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
