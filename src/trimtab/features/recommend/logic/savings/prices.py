"""Prices nodes, and the requests of the workloads that run on them."""

from trimtab.base.resources import GI, Amounts
from trimtab.base.times import HOURS_A_MONTH


def monthly_cost(amounts: Amounts, prices: Amounts) -> float | None:
    """Returns what cores and bytes cost for a month, unrounded, or None if a term is unknown."""
    if amounts.cpu is None or amounts.memory is None or prices.cpu is None or prices.memory is None:
        return None
    return (amounts.cpu * prices.cpu + amounts.memory / GI * prices.memory) * HOURS_A_MONTH
