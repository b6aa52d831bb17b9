"""Parses and prints shares of a whole, such as `5%`."""

import math

from trimtab.base.errors import InputError


def parse_share(text: str) -> float:
    """Parses `5%` or `0.05`. A bare 5 is refused, since it could mean 5% or 500%."""
    text = text.strip()
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise InputError(f"{text[:80]!r} is not a share below 100%; write it like 5% or 0.05")
    return share


def format_share(share: float) -> str:
    return f"{share * 100:.3g}%"
