"""The compiled loops of the estimate. On so few values, NumPy's calls cost more than their work.

Give each contiguous, writable arrays of the types named, or it is compiled a second time.
"""

import numpy as np

from trimtab.base.compiling import bounds_checked, compiled, inlined
from trimtab.base.series import Array, Floats, Ints

WEEK_DAYS = 7


@bounds_checked
def add_up(buckets: Array, counts: Array, totals: Ints) -> None:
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
def arrange(slots: Ints, logs: Floats, ages: Ints, values: Floats, grid: Floats) -> None:
    """Fills the last three, newest first. `grid` has infinity for what is missing."""
    for at in range(len(grid)):
        grid[at] = np.inf
    for at in range(len(slots)):
        ages[at] = slots[-1] - slots[len(slots) - 1 - at]
        grid[ages[at]] = values[at] = logs[len(slots) - 1 - at]


@compiled
def row_quantiles(ascending: Floats, shares: Floats) -> Floats:
    """A column a share. Infinity stands for what is missing, and is the answer of an empty row."""
    found = np.empty((len(ascending), len(shares)))
    for row in range(len(ascending)):
        count = _count_below(ascending[row], np.inf)
        for at in range(len(shares)):
            rank = int(count * shares[at])
            found[row, at] = ascending[row, rank if rank < count else count - 1]
    return found


@compiled
def decayed_quantiles(
    order: Ints, ages: Ints, values: Floats, decay: Floats, shares: Floats
) -> Floats:
    """`order` sorts `values`. Each row of `decay` has a weight for each age, and gives a row."""
    found, below = np.empty((len(decay), len(shares))), np.empty((len(decay), len(order)))
    for rank, place in enumerate(order):
        for row in range(len(decay)):
            below[row, rank] = decay[row, ages[place]] + (below[row, rank - 1] if rank else 0.0)
    for row in range(len(decay)):
        for at, share in enumerate(shares):
            found[row, at] = values[order[_count_below(below[row], share * below[row, -1])]]
    return found


@inlined
def _median_in_place(values: Floats, count: int) -> float:
    """Of the first `count`, which are few."""
    for done in range(1, count):
        value, at = values[done], done
        while at and values[at - 1] > value:
            values[at] = values[at - 1]
            at -= 1
        values[at] = value
    return float(values[count // 2] + values[(count - 1) // 2]) / 2


@compiled
def interpolated(order: Ints, values: Floats, weights: Floats, shares: Floats) -> Floats:
    """`order` sorts `values`. Each stands at the middle of its weight."""
    found, middles, total = np.empty(len(shares)), np.empty(len(order)), 0.0
    for rank, place in enumerate(order):
        total += weights[place]
        middles[rank] = total - weights[place] / 2
    for at, share in enumerate(shares):
        above = _count_below(middles, share * total)
        found[at] = values[order[above if above < len(order) else -1]]
        if 0 < above < len(order):
            low, gap = values[order[above - 1]], middles[above] - middles[above - 1]
            found[at] = (found[at] - low) / gap * (share * total - middles[above - 1]) + low
    return found


@compiled
def day_weights(ages: Ints, half_life: float) -> Floats:
    weights, total = np.empty(len(ages)), 0.0
    for day, age in enumerate(ages):
        weights[day] = 2.0 ** (-age / half_life)
        total += weights[day]
    for day in range(len(ages)):
        weights[day] /= total
    return weights


# The rows of `summarise`: where the days lie, and then how they vary.
NEWEST, MEAN, MOST, LEAST, MEDIAN, WEEK_AGO, DEVIATION, USUAL_STEP, LATE_STEP = range(9)
_LATE_STEPS = 3


@compiled
def summarise(daily: Floats, ages: Ints, weights: Floats, days_ahead: int) -> Floats:
    """Each column of `daily`, whose newest day is first.

    WEEK_AGO is the highest figure of the weekdays that lie ahead.
    """
    days, columns = daily.shape
    found, spare = np.empty((LATE_STEP + 1, columns)), np.empty(days)
    for column in range(columns):
        mean, week_ago = 0.0, -np.inf
        for day in range(days):
            spare[day] = value = daily[day, column]
            mean += weights[day] * value
            if ages[day] % WEEK_DAYS >= WEEK_DAYS - days_ahead and value > week_ago:
                week_ago = value
        found[NEWEST, column], found[MEAN, column] = daily[0, column], mean
        found[MEDIAN, column] = _median_in_place(spare, days)
        found[LEAST, column], found[MOST, column] = spare[0], spare[days - 1]
        found[WEEK_AGO, column] = week_ago if week_ago > -np.inf else spare[days - 1]
        variance = late_step = 0.0
        for day in range(days):
            off = daily[day, column] - mean
            variance += weights[day] * (off * off)
            if day:
                spare[day - 1] = step = abs(daily[day, column] - daily[day - 1, column])
                if day <= _LATE_STEPS and step > late_step:
                    late_step = step
        found[DEVIATION, column], found[LATE_STEP, column] = variance**0.5, late_step
        found[USUAL_STEP, column] = _median_in_place(spare, days - 1) if days > 1 else 0.0
    return found
