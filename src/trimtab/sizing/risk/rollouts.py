"""Changes of level that came with a rollout, which count sooner than other changes do."""

from typing import NamedTuple

import numpy as np

from trimtab.base.series import Floats
from trimtab.sizing.risk.past import DAY, HOUR, WEEK_DAYS, median, quantiles
from trimtab.sizing.risk.series import Series
from trimtab.usage.profile import Profile

_CLEARLY = 1.15
_MOST_ADDED = 4
_WEEK = WEEK_DAYS * DAY
_FRESH_ROLLOUT = 3 * DAY  # after which the series shows a rise by itself
_TRIAL = 2 * DAY - HOUR  # how long a rollout must have run before its fall counts
_AROUND = 2 * HOUR
_SHAPE = np.array([0.5, 0.95, 0.99])


class Change(NamedTuple):
    slot: int  # of the rollout
    ratio: float  # use after it, over use before it


def rollouts(profile: Profile) -> list[int]:
    """The slot in which each revision but the oldest first ran, newest first."""
    return sorted((int(peaks.slots.item(0)) for peaks in profile.memory.values()), reverse=True)[
        :-1
    ]


def rise_since(series: Series, rollout: int) -> Change | None:
    """Use since a fresh rollout, over the most at the same hours of any recent day."""
    slots, values = series
    if not HOUR <= slots.item(-1) - rollout <= _FRESH_ROLLOUT:
        return None
    end = slots.item(-1) + 1
    start = max(rollout, end - DAY)
    ages = [age for age in range(0, _WEEK + DAY, DAY) if not age or end - age <= rollout]
    edges = np.array([(start - age, end - age) for age in ages], slots.dtype)
    now, *earlier = (
        median(values[first:stop])
        for first, stop in slots.searchsorted(edges).tolist()
        if first < stop
    )
    before = max(earlier, default=0)
    return Change(rollout, now / before) if before and now > _CLEARLY * before else None


def fall_since(series: Series, rollout: int) -> Change | None:
    """A fall that a rollout caused, and not a weekend or a holiday that came at about that time.

    Each day since must lie clearly below the same weekday before the rollout, and use must have
    dropped at the rollout itself. The ratio is that of the day that fell least.
    """
    end = series.slots.item(-1) + 1
    if not _TRIAL <= end - rollout <= _WEEK + DAY:
        return None
    today, last_week = (series.between(stop - DAY, stop) for stop in (end, end - _WEEK))
    if not len(last_week) or _CLEARLY * median(today) > median(last_week):  # as is usual
        return None
    settled = rollout + HOUR  # old pods run beside the new ones for a while
    ratio = 0.0
    for stop in range(min(end, rollout + _WEEK), settled, -DAY):
        ratio = max(ratio, _against_last_week(series, max(stop - DAY, settled), stop).max())
        if not ratio * _CLEARLY < 1:
            return None
    before = _against_last_week(series, rollout - _AROUND, rollout).item(0)
    after = _against_last_week(series, settled, settled + _AROUND).item(0)
    # Nearer to its old level just before the rollout, and to its new one just after.
    return Change(rollout, float(ratio)) if after < ratio**0.5 < before < np.inf else None


def _against_last_week(series: Series, start: int, stop: int) -> Floats:
    """The ratio of each quantile in _SHAPE. It is infinite where either stretch is unknown."""
    now, then = series.between(start, stop), series.between(start - _WEEK, stop - _WEEK)
    if 2 * min(len(now), len(then)) < stop - start or not (base := quantiles(then, _SHAPE)).all():
        return np.full(len(_SHAPE), np.inf)
    return quantiles(now, _SHAPE) / base


def rescaled(series: Series, change: Change) -> Series:
    """Older history keeps its shape, at the new level."""
    slots, values = series
    scaled = values * change.ratio
    if change.ratio < 1:
        return Series(slots, np.where(slots < change.slot + HOUR, scaled, values))
    # A rise from next to nothing is a large ratio, which must not multiply the old bursts.
    old = slots < change.slot
    added = median(values[~old]) * (1 - 1 / change.ratio)
    return Series(slots, np.where(old, np.minimum(scaled, values + _MOST_ADDED * added), values))
