"""Growth that is likely to go on."""

import math
from itertools import combinations, pairwise

import numpy as np

from trimtab.sizing.risk.loops import row_quantiles
from trimtab.sizing.risk.past import DAY, WEEK_DAYS, Past, ascending_rows, median

_MEDIAN = np.array([0.5])
_DAYS_OF_GROWTH = WEEK_DAYS  # fewer could be the rising side of a weekly cycle
_RISING_PAIRS = 0.9
_EVEN_GROWTH = 0.25  # of the usual slope, so that a step is not taken for a trend
_QUARTER = DAY // 4
_NEWEST_DAYS = 3


def growth_per_day(past: Past) -> float:
    """The slope of daily medians that rose evenly for a week, to a new high; otherwise 0."""
    counts, medians = past.days.counts, past.days.quantiles(_MEDIAN)[:, 0].tolist()
    if len(medians) < _DAYS_OF_GROWTH or medians[0] <= max(medians[_NEWEST_DAYS:]):  # as is usual
        return 0
    enough = max(counts) * 0.75
    whole = [
        (age, math.exp(level))
        for age, level, count in zip(past.days.ages.tolist(), medians, counts, strict=True)
        if count >= enough
    ]
    if len(whole) < _DAYS_OF_GROWTH:
        return 0
    lately = _slopes(whole[:_DAYS_OF_GROWTH])
    slope = median(np.array(lately))

    def is_even(slopes: list[float]) -> bool:
        return sum(each > _EVEN_GROWTH * slope for each in slopes) / len(slopes) >= _RISING_PAIRS

    # A cache that fills again after a restart stops where it stood before.
    is_new = whole[0][1] - math.exp(max(medians[_NEWEST_DAYS:])) > slope
    if slope > 0 and is_new and (is_even(lately) or is_even(_slopes(whole))):
        return 0 if _has_stopped(past, slope) else slope
    return 0


def _has_stopped(past: Past, slope: float) -> bool:
    """Whether the last quarter of a day shows much less growth than `slope` a day."""
    quarters = past.grid[:2].reshape(-1, _QUARTER)
    levels = np.exp(row_quantiles(ascending_rows(quarters), _MEDIAN)[:, 0]).tolist()
    if math.inf in levels:
        return False
    newest, *before = (4 * (new - old) / slope for new, old in pairwise(levels))
    # Only a series without a daily cycle can be compared with the quarter just before.
    levelled_off = newest < _EVEN_GROWTH and all(0.5 < step < 2 for step in before[3:])
    return levelled_off or levels[0] - levels[4] < _EVEN_GROWTH * slope


def _slopes(days: list[tuple[int, float]]) -> list[float]:
    """Gives the slope between every two days. Each is an age and a level, newest first."""
    return [(new - old) / (then - age) for (age, new), (then, old) in combinations(days, 2)]
