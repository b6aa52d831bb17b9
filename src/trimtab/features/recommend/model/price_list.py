"""Defines a price list: what a node costs, by its instance type, capacity type and place."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

CapacityType = Literal["on-demand", "spot", "reserved"]


class ListedPrice(NamedTuple):
    """What a node costs for an hour in one region or zone. An empty place stands for any."""

    region: str
    zone: str
    hourly: float
    line: int  # in the file


class PriceList(NamedTuple):
    """The prices in the file that --price-list names. All names are in lower case."""

    file: str
    prices: Mapping[tuple[str, CapacityType], Sequence[ListedPrice]]  # by instance type
    currency: str | None
    digest: str  # of the prices, so that `merge` can tell whether shards used the same ones
