"""What a series plainly does: shift, grow or repeat. No fitted weight can overrule these."""

import math
from itertools import accumulate, combinations, pairwise
from typing import Literal

import numpy as np

from trimtab.model.usage import Floats
from trimtab.sizing.risk.loops import row_quantiles
from trimtab.sizing.risk.past import DAY, HOUR, WEEK_DAYS, Past, ascending_rows, median, quantiles

Pattern = Literal["level", "daily", "weekly", "most days", "earlier level", "growth", "mean"]

_LEVELS = np.array([0.5, 0.95])
_TOPS = np.array([0.95, 1])
_CLEAR_GAP = float(np.log(1.15))
_LEAST_DAYS_BEFORE = 3
_DAYS_TO_TRUST_A_RISE = 2
_WEEKEND_DAYS = 2
_BUSY_LEVELS = np.array([0.8, 0.95])
_CLEAR_FALL = math.log(1.4)
_ALIKE = 0.2  # how far days may differ and still be at one level, as a logarithm
_NEARLY_ALL = 5  # that is, all but one day in five
_HELD = 6 * HOUR
_REPEATS = 3
_LEEWAY = 1.5  # on the risk: one stretch's quantile is noisy, and the floor need only be safe
_DAILY_JUMP = np.log(1.5)
_LEAST_HEADROOM = 0.04
_HEADROOM_WITHOUT_SPIKES, _SPIKE_WEIGHT = 0.18, 4
_HEADROOM_RISK = 0.02
_DAYS_OF_GROWTH = WEEK_DAYS  # fewer could be the rising side of a weekly cycle
_RISING_PAIRS = 0.9
_EVEN_GROWTH = 0.25  # of the usual slope, so that a step is not taken for a trend
_QUARTER = DAY // 4


def days_since_shift(past: Past, *, healthy: bool) -> int | None:
    """The newest days that all lie clearly above, or below, all the days before them."""
    usual, high = past.days.quantiles(_LEVELS).T.tolist()
    found = [days for days in _apart(usual, high) if days >= _DAYS_TO_TRUST_A_RISE]
    if healthy:
        fell = _apart([-each for each in usual], [-each for each in high])
        found += (days for days in fell if days >= _days_to_trust_a_fall(high))
    if not found or growth_per_day(past):
        return None
    return int(past.days.ages[max(found) - 1]) + 1


def _days_to_trust_a_fall(high: list[float]) -> int:
    """Over a week. If use fell in two steps, the first may have been a weekend, which is added."""
    lately, before = high[: WEEK_DAYS - 1], high[WEEK_DAYS - 1 : WEEK_DAYS + 1]
    in_two_steps = bool(before) and max(before) > _middle(lately) + _CLEAR_FALL
    return WEEK_DAYS + 1 + _WEEKEND_DAYS * in_two_steps


def _apart(*levels: list[float]) -> set[int]:
    """Each number of newest days that lie clearly above the older ones, at every level."""
    if levels[0][0] - max(levels[0][-_LEAST_DAYS_BEFORE:]) <= _CLEAR_GAP:  # as is usual
        return set()
    found = set(range(1, len(levels[0]) - _LEAST_DAYS_BEFORE))
    for daily in levels:
        if found:
            lowest, highest = list(accumulate(daily, min)), list(accumulate(daily[::-1], max))[::-1]
            # The day between the two stretches holds some of each, and belongs to neither.
            found = {days for days in found if lowest[days - 1] - highest[days + 1] > _CLEAR_GAP}
    return found


def floors(
    past: Past, horizon: int, risks: Floats, above: float, *, healthy: bool
) -> dict[Pattern, Floats]:
    """What the horizon needs if the series only carries on. A risk of 0 asks for its peak.

    Floors that cannot pass `above` may be left out, which saves time.
    """
    shares = np.array([max(1 - _LEEWAY * risk, 0.0) for risk in risks.tolist()])
    found: dict[Pattern, Floats | None] = {}
    if len(past.values) >= _HELD:
        found["level"] = np.array([min(past.values[: min(_HELD, horizon)].tolist())] * len(risks))
    if horizon >= DAY:
        needs = past.days.quantiles(1 - risks)
        if needs.item(needs.argmax()) > above:
            fortnight = ascending_rows(needs[: 2 * WEEK_DAYS].T)
            found["most days"] = fortnight[:, fortnight.shape[1] // _NEARLY_ALL]
            found["earlier level"] = _earlier_level(past, needs, horizon, risks, healthy)
            found["weekly"] = _every_time(_same_weekdays(past, -(-horizon // DAY)), 2, shares)
        if growth := growth_per_day(past):
            ahead = past.days.ages[:_REPEATS, None] + horizon / DAY
            grown = np.exp(needs[:_REPEATS]) + growth * ahead
            found["growth"] = np.log([median(each) for each in grown.T])
    elif _jumps_daily(past, coming := past.grid[:WEEK_DAYS, DAY - horizon :]):
        found["daily"] = _every_time(ascending_rows(coming), _REPEATS, shares)
    return {name: floor for name, floor in found.items() if floor is not None}


def _earlier_level(
    past: Past, needs: Floats, horizon: int, risks: Floats, healthy: bool
) -> Floats | None:
    """The highest level that held for most of a week, unless it ended over a week ago.

    This keeps a weekend, a holiday or an outage from lowering the request. A week counts if most
    of its days were alike, or if every day since lies clearly below it. `needs` has a row a day.
    The quiet days of a container that is not healthy prove nothing, however many they are.
    """
    busy, high = past.days.quantiles(_BUSY_LEVELS).T.tolist()
    reach = _days_to_trust_a_fall(high) if healthy else len(high)
    # One day ahead, only a plain fall is doubted: the last days usually tell tomorrow's level.
    tomorrow = healthy and horizon < 2 * DAY
    starts, quiet_days = [], 0
    for start in range(min(reach, len(high) - 1)):
        week = high[start : start + WEEK_DAYS]
        level = _middle(week)
        fell = (
            start > 0
            and max(high[:start]) < level - _CLEAR_FALL
            and max(busy[:start]) < _middle(busy[start : start + WEEK_DAYS]) - _CLEAR_FALL
        )
        if tomorrow and not fell:
            continue
        alike = 2 * sum([abs(each - level) < _ALIKE for each in week]) > len(week)
        if alike or (fell and not tomorrow):
            starts.append(start)
            quiet_days = start if fell else quiet_days
    if not starts:
        return None
    by_risk = needs.T.tolist()
    floor = np.array([max(_middle(days[at : at + WEEK_DAYS]) for at in starts) for days in by_risk])
    if quiet_days:
        before = past.days.ascending[quiet_days : quiet_days + WEEK_DAYS]
        floor = np.maximum(floor, quantiles(before, 1 - risks))
    # If tomorrow's weekday was quiet a week ago too, it is part of the weekly cycle.
    last_week = (past.days.ages == WEEK_DAYS - 1).nonzero()[0].tolist() if tomorrow else []
    reached = [days[last_week[0]] if last_week else max(days[:reach]) for days in by_risk]
    return np.asarray(np.minimum(floor, reached))


def _middle(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]


def _same_weekdays(past: Past, days: int) -> Floats:
    """The coming days' values one and two weeks ago, as two ascending rows."""
    if days == 1:
        return past.sorted_grid[WEEK_DAYS - 1 : 2 * WEEK_DAYS : WEEK_DAYS].copy()
    weeks = np.full((2, WEEK_DAYS, DAY), np.inf)
    weeks.reshape(-1, DAY)[: len(past.grid)] = past.grid[: 2 * WEEK_DAYS]
    return ascending_rows(weeks[:, -days:].reshape(2, -1))


def memory_ceiling(past: Past, horizon: int, risk: float) -> float:
    """Peaks that hardly differ leave little to guard against, however low memory is between them.

    They are the peaks of all days, or of each quarter of the last day once memory has levelled off.
    """
    highs, peaks = past.days.quantiles(_TOPS).T.tolist()
    lowest = min(peaks)
    if past.days.counts[0] == DAY and past.peak - lowest > _LEAST_HEADROOM:
        quarters = past.grid[0].reshape(-1, _QUARTER).max(axis=1).tolist()
        lowest = max(lowest, min(quarters) - _LEAST_HEADROOM)
    doubt = (horizon / DAY) ** 0.25 * max(2 * WEEK_DAYS / past.length_days, 1) ** 0.5
    headroom = (_LEAST_HEADROOM + past.peak - lowest) * doubt
    # Quiet days, such as a weekend's, are no reason to expect much more than the busy ones needed.
    headroom = min(headroom, _HEADROOM_WITHOUT_SPIKES + _SPIKE_WEIGHT * (past.peak - max(highs)))
    return float(past.peak + headroom * math.sqrt(_HEADROOM_RISK / risk))


def _jumps_daily(past: Past, coming: Floats) -> bool:
    """Whether the coming hours rose well above the hour before them, on each recent day."""
    before = past.grid[1 : len(coming) + 1, :HOUR].min(axis=1)
    tops = np.max(coming, axis=1, initial=-np.inf, where=coming < np.inf)[: len(before)]
    seen = np.isfinite(tops) & np.isfinite(before)
    return bool((tops[seen] > before[seen] + _DAILY_JUMP).all())


def _every_time(ascending: Floats, least: int, shares: Floats) -> Floats | None:
    """The least that any of them needed. A row is a stretch."""
    needs = [row for row in row_quantiles(ascending, shares).tolist() if row[0] < np.inf]
    return (
        np.array([min(each) for each in zip(*needs, strict=True)]) if len(needs) >= least else None
    )


def growth_per_day(past: Past) -> float:
    """The slope of daily medians that rose evenly for a week, to a new high; otherwise 0."""
    counts, medians = past.days.counts, past.days.quantiles(_LEVELS)[:, 0].tolist()
    if len(medians) < _DAYS_OF_GROWTH or medians[0] <= max(medians[_REPEATS:]):  # as is usual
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
    is_new = whole[0][1] - math.exp(max(medians[_REPEATS:])) > slope
    if slope > 0 and is_new and (is_even(lately) or is_even(_slopes(whole))):
        return 0 if _has_stopped(past, slope) else slope
    return 0


def _has_stopped(past: Past, slope: float) -> bool:
    """Whether the last quarter of a day shows much less growth than `slope` a day."""
    quarters = past.grid[:2].reshape(-1, _QUARTER)
    levels = np.exp(row_quantiles(ascending_rows(quarters), _LEVELS)[:, 0]).tolist()
    if math.inf in levels:
        return False
    newest, *before = (4 * (new - old) / slope for new, old in pairwise(levels))
    # Only a series without a daily cycle can be compared with the quarter just before.
    levelled_off = newest < _EVEN_GROWTH and all(0.5 < step < 2 for step in before[3:])
    return levelled_off or levels[0] - levels[4] < _EVEN_GROWTH * slope


def _slopes(days: list[tuple[int, float]]) -> list[float]:
    """Between every two of these ages and levels, which come newest first."""
    return [(new - old) / (then - age) for (age, new), (then, old) in combinations(days, 2)]
