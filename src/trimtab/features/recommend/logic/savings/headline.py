"""Chooses the one saving to quote, since freed nodes and freed requests are the same saving."""

from msgspec import structs

from trimtab.base.times import HOURS_A_MONTH
from trimtab.features.recommend.model.report import Savings

_ASSUMES = (
    "This assumes that every recommendation is applied, that {}, and that the given prices hold "
    f"for a month of {HOURS_A_MONTH} hours."
)
_BY_NODES = _ASSUMES.format("nodes are then removed or added as counted")
_BY_REQUESTS = _ASSUMES.format("the bill follows the capacity that pods request")


def with_headline(savings: Savings) -> Savings:
    """Fills in the headline: the freed nodes' price if that is known, or else the requests'."""
    if savings.nodes and savings.nodes.monthly is not None:
        return structs.replace(savings, headline=savings.nodes.monthly, assumes=_BY_NODES)
    assumes = None if savings.monthly is None else _BY_REQUESTS
    return structs.replace(savings, headline=savings.monthly, assumes=assumes)
