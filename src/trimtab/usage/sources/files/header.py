"""Which column each heading names, and in what unit."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.quantity import BINARY_POWERS, DECIMAL_POWERS
from trimtab.base.resources import Resource

REQUIRED = ("time", "namespace", "workload", "container", "cpu", "memory")
NAMES = ("namespace", "workload", "container", "pod", "kind")
SETTINGS = ("cpu_request", "memory_request", "cpu_limit", "memory_limit")
AMOUNTS = ("cpu", "memory", *SETTINGS)

_DECIMAL = {suffix: 10.0**power for suffix, power in DECIMAL_POWERS.items()}
_BYTE_PREFIXES = {
    **{suffix: _DECIMAL[suffix] for suffix in "kMGT"},
    **{suffix: 2.0**power for suffix, power in BINARY_POWERS.items()},
    "K": 1e3,
}
# Cores or bytes in each unit that a cell or a heading may give.
UNITS: dict[Resource, dict[str, float]] = {
    "cpu": {
        **{suffix: _DECIMAL[suffix] for suffix in "num"},
        **{"core": 1, "cores": 1, "millicores": 1e-3, "nanocores": 1e-9},
    },
    "memory": {
        **_BYTE_PREFIXES,
        **{f"{prefix}B": size for prefix, size in _BYTE_PREFIXES.items()},
        **{"B": 1, "bytes": 1},
    },
}


class Heading(NamedTuple):
    name: str
    position: int
    scale: float | None = None  # of the unit that it gives

    @property
    def resource(self) -> Resource:
        return "cpu" if self.name.startswith("cpu") else "memory"


def _squash(text: str) -> str:
    return re.sub(r"[\s_.()\[\]-]", "", text).lower()


def _spellings() -> dict[str, tuple[str, float | None]]:
    known: dict[str, tuple[str, float | None]] = {}
    for word in ("time", "timestamp"):
        known |= {word + unit: ("time", None) for unit in ("", "utc", "s", "ms")}
    for name in NAMES:
        known |= {name: (name, None), f"{name}name": (name, None)}
    for name in AMOUNTS:
        units = {"": None, **UNITS[Heading(name, 0).resource]}
        for word in (name, name.replace("memory", "mem")):
            for ending in ("", "s" if name in SETTINGS else "usage"):
                known |= {_squash(word + ending + unit): (name, units[unit]) for unit in units}
    return known


_SPELLINGS = _spellings()


def count_known(cells: Sequence[str]) -> int:
    return sum(_squash(cell) in _SPELLINGS for cell in cells)


def read_header(cells: Sequence[str], where: str) -> list[Heading]:
    """The headings that trimtab reads. Other columns are ignored."""
    found: dict[str, Heading] = {}
    for position, cell in enumerate(cells):
        if _squash(cell) in _SPELLINGS:
            name, scale = _SPELLINGS[_squash(cell)]
            if name in found:
                first = cells[found[name].position]
                raise InputError(f"{where}: {first!r} and {cell!r} both give {name}; keep one")
            found[name] = Heading(name, position, scale)
    for cell in cells:
        name, _ = _SPELLINGS.get(_squash(re.split(r"[(\[%]", cell)[0]), ("", None))
        if name and name not in found:
            raise InputError(
                f"{where}: cannot read the unit of column {cell[:80]!r}; "
                "convert it to one like time (UTC), cpu (cores) or memory (MiB)"
            )
    if missing := [name for name in REQUIRED if name not in found]:
        raise InputError(
            f"{where}: no column named {', '.join(missing)} among {', '.join(cells)[:200]!r}; "
            f"the header needs {', '.join(REQUIRED)}"
        )
    return list(found.values())
