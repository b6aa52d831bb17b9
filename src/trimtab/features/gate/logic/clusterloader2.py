"""Formats names and numbers as clusterloader2 does, for the tools that parse its output."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from trimtab.features.gate.model import Measured


def unique_names(containers: Sequence[Measured]) -> list[str]:
    """Names each container POD/CONTAINER, or POD.NAMESPACE/CONTAINER where that is ambiguous."""
    uses = Counter(each.name for each in containers)
    return [
        f"{each.pod}.{each.namespace}/{each.container}"
        if uses[each.name] > 1 and each.namespace
        else each.name
        for each in containers
    ]


def in_text(number: float) -> str:
    """Formats a number as Go's %v does."""
    return _shortest(number, range(-4, 6), "+03d")


def in_json(number: float) -> str:
    """Formats a number as Go's encoding/json does."""
    return _shortest(number, range(-6, 21), "+d")


def _shortest(number: float, plain: range, exponent_format: str) -> str:
    mantissa, _, exponent = f"{Decimal(repr(float(number))):e}".partition("e")
    mantissa = mantissa.rstrip("0").rstrip(".") if "." in mantissa else mantissa
    if not number:
        return "0"
    if int(exponent) in plain:
        return f"{Decimal(f'{mantissa}e{exponent}'):f}"
    return f"{mantissa}e{int(exponent):{exponent_format}}"
