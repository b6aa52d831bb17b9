"""Arranges a usage series by age and by day, and computes its quantiles.

Infinity or NaN stands for a missing value, and sorts last. Only the loops that NumPy runs much more
slowly are compiled, since each one delays the first run. Give each loop contiguous, writable arrays
of the types named, or it is compiled a second time.
"""

from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np

from trimtab.base.compiling import compiled, inlined
from trimtab.base.series import Floats, Ints

Table = Annotated[Floats, 2]  # an array of two dimensions, for a compiled loop

HOUR = 12  # in five-minute slots
DAY = 24 * HOUR
WEEK_DAYS = 7

# Use far below the mean costs nothing to cover, and its logarithm would swamp the rest.
_MIN_SHARE_OF_MEAN = 0.05
_MIN_SHARE_OF_DAY = 0.25  # of the fullest day's values, for a day to count


class DailyValues(NamedTuple):
    """Usage grouped by day, counted back from the newest value. Sparse days are left out."""

    ages: tuple[int, ...]  # in days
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
        self.ages: Ints = slots.item(-1) - slots[::-1]
        self.values: Floats = logarithms[::-1].astype(np.float64)
        self.grid: Floats = np.empty((days, DAY))
        self.grid.fill(np.inf)
        has_gaps = self.ages.item(-1) >= len(slots)
        self.grid.ravel()[self.ages if has_gaps else slice(len(slots))] = self.values
        edges = self.ages.searchsorted(np.arange(0, (days + 1) * DAY, DAY)).tolist()
        counts = [stop - first for first, stop in pairwise(edges)]
        enough = min(max(counts) * _MIN_SHARE_OF_DAY, counts[0])
        kept = [age for age, count in enumerate(counts) if count >= enough]
        ascending = ascending_rows(self.grid if len(kept) == days else self.grid[kept])
        self.days = DailyValues(tuple(kept), ascending, [counts[age] for age in kept])
        self.peak: float = logarithms.item(logarithms.argmax())
        # A job that runs once a day has little time on record, but many days.
        self.length_days = max(len(self.values) / DAY, len(kept) - 1.0)

    @classmethod
    def of(cls, slots: Ints, values: Floats) -> "LogHistory":
        """Builds a LogHistory by taking the logarithms of usage values.

        `slots` must ascend, and at least one value must be above zero.
        """
        least = _MIN_SHARE_OF_MEAN * (values.sum() / len(values))
        return cls(slots.astype(np.int64, copy=False), np.log(np.maximum(values, least)))

    def period_means(self, weights: Floats) -> Floats:
        """Returns the weighted mean of each period, newest first, or NaN for one without values.

        A period has as many slots as there are `weights`, and must divide a day.
        """
        sums, totals = self._values_and_presence.reshape(2, -1, len(weights)) @ weights
        totals[totals == 0] = np.nan
        return np.asarray(sums / totals)

    @cached_property
    def _values_and_presence(self) -> Floats:
        both, known = np.zeros((2, *self.grid.shape)), self.grid < np.inf
        np.copyto(both[0], self.grid, where=known)
        both[1] = known
        return both

    def recent_quantiles(self, half_lives: tuple[int, ...], q: Floats) -> Floats:
        """Returns a row of quantiles for each half-life, weighting recent values more heavily."""
        decay = _decay(half_lives, self.grid.size)
        below, found = np.empty((len(decay), len(self.ages))), np.empty((len(decay), len(q)))
        _decayed_quantiles(_order(self.values), self.ages, self.values, decay, q, below, found)
        return found


@lru_cache(maxsize=32)
def _decay(half_lives: tuple[int, ...], length: int) -> Floats:
    halvings: Floats = np.arange(length) / np.array(half_lives)[:, None]
    return np.asarray(np.exp2(-halvings.clip(max=900)))


def _order(values: Floats) -> Ints:
    """Returns the indexes that sort finite values, in half the time of `argsort`.

    Each index replaces the last bits of its value, and is sorted along with it. So values that
    agree in about ten digits count as equal.
    """
    mask = (1 << len(values).bit_length()) - 1
    bits = values.view(np.int64) & ~mask
    bits |= np.arange(len(values))
    bits.view(np.float64).sort()
    bits &= mask
    return bits


def ascending_rows(rows: Floats) -> Floats:
    ascending = rows.astype(np.float64, order="C")
    ascending.sort()
    return ascending


def row_quantiles(ascending: Floats, q: Floats) -> Floats:
    """Returns the quantiles of each sorted row. Those of an empty row are infinite."""
    found = np.empty((len(ascending), len(q)))
    _row_quantiles(ascending, q, found)
    return found


def quantiles(values: Floats, q: Floats) -> Floats:
    """Returns the quantiles of the finite values. If there are none, they are not finite."""
    work = values.astype(np.float64).ravel()
    count, found = int(np.count_nonzero(work < np.inf)), []
    for share in q.tolist():  # selecting a few ranks is quicker than sorting
        rank = min(int(count * share), count - 1)
        work.partition(rank)
        found.append(work.item(rank))
    return np.array(found)


def weighted_quantiles(values: Floats, weights: Floats, q: Floats) -> Floats:
    """Returns weighted quantiles, which are interpolated since there are few values."""
    order = values.argsort()
    weights = weights[order]
    below = weights.cumsum()
    return np.asarray(np.interp(q * below.item(-1), below - weights / 2, values[order]))


def median(values: Floats) -> float:
    """Returns the median. np.median takes ten times as long on so few values."""
    work, middle = values.astype(np.float64), len(values) // 2
    work.partition(middle)
    lower = work[: (len(values) + 1) // 2]
    return float(work.item(middle) + lower.item(lower.argmax())) / 2


def known_peaks(rows: Floats) -> list[float]:
    """Returns the highest of each row's finite values, or minus infinity if it has none."""
    peaks: list[float] = np.maximum.reduce(rows, 1, initial=-np.inf, where=rows < np.inf).tolist()
    return peaks


@inlined
def _count_below(ascending: Table, row: int, bound: float) -> int:
    low, high = 0, ascending.shape[1]
    while low < high:
        middle = (low + high) >> 1
        if ascending[row, middle] < bound:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def _row_quantiles(ascending: Table, q: Floats, found: Table) -> None:
    for row in range(len(ascending)):
        count = _count_below(ascending, row, np.inf)
        for at in range(len(q)):
            rank = np.int64(count * q[at])
            found[row, at] = ascending[row, rank if rank < count else count - 1]


@compiled
def _decayed_quantiles(
    order: Ints, ages: Ints, values: Floats, decay: Table, q: Floats, below: Table, found: Table
) -> None:
    """Fills `found` with quantiles for each row of `decay`, a weight by age.

    `order` sorts `values`, and `below` is room for the running sums of the weights.
    """
    for row in range(len(decay)):
        total = 0.0
        for rank in range(len(order)):
            total += decay[row, ages[order[rank]]]
            below[row, rank] = total
        for at in range(len(q)):
            found[row, at] = values[order[_count_below(below, row, q[at] * total)]]
