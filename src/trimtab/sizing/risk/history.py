"""Arranges a usage series by age and by day, and computes its quantiles.

Infinity stands for a missing value, so that it sorts last. The loops are compiled, since on so few
values NumPy's calls cost more than their work. Give each loop contiguous, writable arrays of the
types named, or it is compiled a second time.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trimtab.base.compiling import bounds_checked, compiled, inlined
from trimtab.base.series import Array, Floats, Ints

HOUR = 12  # in five-minute slots
DAY = 24 * HOUR
WEEK_DAYS = 7

# Use far below the mean costs nothing to cover, and its logarithm would swamp the rest.
_MIN_SHARE_OF_MEAN = 0.05
_MIN_SHARE_OF_DAY = 0.25  # of the fullest day's values, for a day to count


class DailyValues(NamedTuple):
    """Usage grouped by day, counted back from the newest value. Sparse days are left out."""

    ages: Ints  # in days
    ascending: Floats  # one sorted row for each day
    counts: list[int]  # how many values each day has

    def quantiles(self, q: Floats) -> Floats:
        """Returns one row of quantiles for each day."""
        return row_quantiles(self.ascending, q)


class LogHistory:
    """A usage history in logarithms, so that a difference is a ratio and units do not matter.

    `values` come newest first, and `ages` has the age of each in slots. `grid` has the same values
    in the same order, with one row for each day and one column for each slot.
    """

    def __init__(self, slots: Ints, logarithms: Floats) -> None:
        days = (slots.item(-1) - slots.item(0)) // DAY + 1
        self.ages, self.values = np.empty(len(slots), np.int64), np.empty(len(slots))
        self.grid: Floats = np.empty((days, DAY))
        _arrange(slots, logarithms, self.ages, self.values, self.grid.ravel())
        self.sorted_grid = ascending_rows(self.grid)
        edges = self.ages.searchsorted(np.arange(0, (days + 1) * DAY, DAY)).tolist()
        counts = [stop - first for first, stop in pairwise(edges)]
        enough = min(max(counts) * _MIN_SHARE_OF_DAY, counts[0])
        kept = [age for age, count in enumerate(counts) if count >= enough]
        ascending = self.sorted_grid if len(kept) == days else self.sorted_grid[kept]
        self.days = DailyValues(np.array(kept, np.int64), ascending, [counts[age] for age in kept])
        self.peak: float = logarithms.item(logarithms.argmax())
        # A job that runs once a day has little time on record, but many days.
        self.length_days = max(len(self.values) / DAY, len(kept) - 1.0)

    @classmethod
    def of(cls, slots: Ints, values: Floats) -> "LogHistory":
        """Builds a LogHistory by taking the logarithms of usage values.

        `slots` must ascend, and at least one value must be above zero.
        """
        least = _MIN_SHARE_OF_MEAN * (values.sum() / len(values))
        logarithms = np.log(np.maximum(values, least))
        return cls(slots.astype(np.int64), logarithms.astype(np.float64, copy=False))

    def recent_quantiles(self, half_lives: tuple[int, ...], q: Floats) -> Floats:
        """Returns a row of quantiles for each half-life, weighting recent values more heavily."""
        decay = _decay(half_lives, self.grid.size)
        return _decayed_quantiles(self.values.argsort(), self.ages, self.values, decay, q)


@lru_cache(maxsize=32)
def _decay(half_lives: tuple[int, ...], length: int) -> Floats:
    halvings: Floats = np.arange(length) / np.array(half_lives)[:, None]
    return np.asarray(np.exp2(-halvings.clip(max=900)))


def ascending_rows(rows: Floats) -> Floats:
    ascending = rows.astype(np.float64, order="C")
    ascending.sort()
    return ascending


def quantiles(values: Floats, q: Floats) -> Floats:
    """Returns the quantiles of the finite values, of which there must be at least one."""
    return row_quantiles(ascending_rows(values.reshape(1, -1)), q).ravel()


def weighted_quantiles(values: Floats, weights: Floats, q: Floats) -> Floats:
    """Returns weighted quantiles, which are interpolated since there are few values."""
    return _interpolated_quantiles(values.argsort(), values, weights, q)


def median(values: Floats) -> float:
    """Returns the median. np.median takes ten times as long on so few values."""
    ascending = ascending_rows(values)
    return float(ascending.item(len(values) // 2) + ascending.item((len(values) - 1) // 2)) / 2


@bounds_checked
def add_counts(buckets: Array, counts: Array, totals: Ints) -> None:
    for at, bucket in enumerate(buckets):
        totals[bucket] += counts[at]


@inlined
def _count_below(ascending: Floats, bound: float) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < bound:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def _arrange(slots: Ints, logs: Floats, ages: Ints, values: Floats, grid: Floats) -> None:
    """Fills `ages`, `values` and `grid` for a LogHistory."""
    for at in range(len(grid)):
        grid[at] = np.inf
    for at in range(len(slots)):
        ages[at] = slots[-1] - slots[len(slots) - 1 - at]
        grid[ages[at]] = values[at] = logs[len(slots) - 1 - at]


@compiled
def row_quantiles(ascending: Floats, q: Floats) -> Floats:
    """Returns the quantiles of each sorted row. Those of an empty row are infinite."""
    found = np.empty((len(ascending), len(q)))
    for row in range(len(ascending)):
        count = _count_below(ascending[row], np.inf)
        for at in range(len(q)):
            rank = int(count * q[at])
            found[row, at] = ascending[row, rank if rank < count else count - 1]
    return found


@compiled
def _decayed_quantiles(order: Ints, ages: Ints, values: Floats, decay: Floats, q: Floats) -> Floats:
    """Returns quantiles for each row of `decay`, a weight by age. `order` sorts `values`."""
    found, below = np.empty((len(decay), len(q))), np.empty((len(decay), len(order)))
    for rank, index in enumerate(order):
        for row in range(len(decay)):
            below[row, rank] = decay[row, ages[index]] + (below[row, rank - 1] if rank else 0.0)
    for row in range(len(decay)):
        for at, share in enumerate(q):
            found[row, at] = values[order[_count_below(below[row], share * below[row, -1])]]
    return found


@compiled
def _interpolated_quantiles(order: Ints, values: Floats, weights: Floats, q: Floats) -> Floats:
    """Interpolates between the middles of the values' weights. `order` sorts `values`."""
    found, middles, total = np.empty(len(q)), np.empty(len(order)), 0.0
    for rank, index in enumerate(order):
        total += weights[index]
        middles[rank] = total - weights[index] / 2
    for at, share in enumerate(q):
        above = _count_below(middles, share * total)
        found[at] = values[order[above if above < len(order) else -1]]
        if 0 < above < len(order):
            low, gap = values[order[above - 1]], middles[above] - middles[above - 1]
            found[at] = (found[at] - low) / gap * (share * total - middles[above - 1]) + low
    return found
