"""Adds up the figures of reports or groups that share no pod. An unknown term gives no sum."""

import math
from collections.abc import Iterable, Sequence

from trimtab.base.resources import Amounts
from trimtab.features.recommend.model.report import Totals


def add_totals(totals: Sequence[Totals]) -> Totals:
    fields = Totals.__struct_fields__
    return Totals(*(add_amounts([getattr(each, field) for each in totals]) for field in fields))


def add_amounts(amounts: Sequence[Amounts]) -> Amounts:
    cpu, memory = (each.cpu for each in amounts), (each.memory for each in amounts)
    return Amounts(known_sum(cpu, 3), known_sum(memory, None))


def known_sum(figures: Iterable[float | None], digits: int | None) -> float | None:
    """Returns the rounded sum, or None if there are no figures or any of them is unknown."""
    known = []
    for figure in figures:
        if figure is None:
            return None
        known.append(figure)
    return round(math.fsum(known), digits) if known else None
