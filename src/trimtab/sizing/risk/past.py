"""One series of five-minute values, arranged for questions about its quantiles."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trimtab.base.series import Floats, Ints
from trimtab.sizing.risk.loops import WEEK_DAYS as WEEK_DAYS
from trimtab.sizing.risk.loops import arrange, decayed_quantiles, interpolated, row_quantiles

# In this package a time is a number of five-minute slots.
HOUR = 12
DAY = 24 * HOUR

# Use far below the mean costs nothing to cover, and its logarithm would swamp the rest.
_LEAST_SHARE_OF_MEAN = 0.05
_LEAST_SHARE_OF_DAY = 0.25


class Days(NamedTuple):
    """The 24-hour periods before the newest value that have enough values, newest first."""

    ages: Ints
    ascending: Floats  # a row a day, with infinity for what is missing
    counts: list[int]

    def quantiles(self, shares: Floats) -> Floats:
        """A row a day, and a column a share."""
        return row_quantiles(self.ascending, shares)


class Past:
    """Holds logarithms, so that a difference is a ratio and nothing depends on the unit."""

    def __init__(self, slots: Ints, logarithms: Floats) -> None:
        days = (slots.item(-1) - slots.item(0)) // DAY + 1
        self.ages, self.values = np.empty(len(slots), np.int64), np.empty(len(slots))
        # A row a day, newest first both ways, with infinity for what is missing.
        self.grid: Floats = np.empty((days, DAY))
        arrange(slots, logarithms, self.ages, self.values, self.grid.ravel())
        self.sorted_grid = ascending_rows(self.grid)
        edges = self.ages.searchsorted(np.arange(0, (days + 1) * DAY, DAY)).tolist()
        counts = [stop - first for first, stop in pairwise(edges)]
        enough = min(max(counts) * _LEAST_SHARE_OF_DAY, counts[0])
        kept = [age for age, count in enumerate(counts) if count >= enough]
        ascending = self.sorted_grid if len(kept) == days else self.sorted_grid[kept]
        self.days = Days(np.array(kept, np.int64), ascending, [counts[age] for age in kept])
        self.peak: float = logarithms.item(logarithms.argmax())
        # A job that runs once a day has little time on record, but many days.
        self.length_days = max(len(self.values) / DAY, len(kept) - 1.0)

    @classmethod
    def of(cls, slots: Ints, values: Floats) -> "Past":
        """`slots` ascend, and some value is above zero."""
        least = _LEAST_SHARE_OF_MEAN * (values.sum() / len(values))
        logarithms = np.log(np.maximum(values, least))
        return cls(slots.astype(np.int64), logarithms.astype(np.float64, copy=False))

    def recent_quantiles(self, half_lives: tuple[int, ...], shares: Floats) -> Floats:
        """A row for each half-life of the values' weight, and a column a share."""
        decay = _decay(half_lives, self.grid.size)
        return decayed_quantiles(self.values.argsort(), self.ages, self.values, decay, shares)


@lru_cache(maxsize=32)
def _decay(half_lives: tuple[int, ...], length: int) -> Floats:
    halvings: Floats = np.arange(length) / np.array(half_lives)[:, None]
    return np.asarray(np.exp2(-halvings.clip(max=900)))


def ascending_rows(rows: Floats) -> Floats:
    ascending = rows.astype(np.float64, order="C")
    ascending.sort()
    return ascending


def quantiles(values: Floats, shares: Floats) -> Floats:
    """Of the values that are known, of which there is at least one."""
    return row_quantiles(ascending_rows(values.reshape(1, -1)), shares).ravel()


def weighted_quantiles(values: Floats, weights: Floats, shares: Floats) -> Floats:
    """Interpolated, since there are few values."""
    return interpolated(values.argsort(), values, weights, shares)


def median(values: Floats) -> float:
    """np.median takes ten times as long on so few values."""
    ascending = ascending_rows(values)
    return float(ascending.item(len(values) // 2) + ascending.item((len(values) - 1) // 2)) / 2
