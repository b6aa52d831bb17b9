"""Writes the `estimate` note, which explains an estimate by figures on the container's chart."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trimtab.base.resources import Resource, describe
from trimtab.base.times import format_duration, format_time
from trimtab.sizing.risk.forecast import RiskForecast, hindsight_request
from trimtab.sizing.risk.growth import growth_per_day
from trimtab.sizing.risk.history import DAY, HOUR, median
from trimtab.sizing.risk.series import SlotSeries
from trimtab.sizing.risk.shifts import RolloutShift
from trimtab.usage.profile import SLOT

_SHORT_HISTORY_DAYS = 3
_CLEAR_RATIO = 1.15
_NOTABLE_RATIO = 1.02
_THROTTLED_RATIO = 1.05
_SPIKE_RATIO = 1.5
_MANY_TIMES = 3  # beyond which a percentage is hard to read


@dataclass
class Explanation:
    """Explains one resource's estimate: the usage seen, the margin applied to it, and why."""

    resource: Resource
    used: SlotSeries  # as it was measured
    series: SlotSeries  # corrected for throttling, but not yet rescaled for a rollout
    risk: float
    horizon: int  # in slots
    result: RiskForecast | None  # None if the container used nothing
    shift: RolloutShift | None
    replicated: bool  # several pods run, and `series` follows the busiest

    def __str__(self) -> str:
        shifted = self.result and self.result.shifted
        count = len(self.result.past.values) if self.result else len(self.series.values)
        seen = hindsight_request(self.resource, self.series.values[-count:], self.risk)
        if self.resource == "cpu":
            text = "the busiest pod's CPU" if self.replicated else "CPU"
            text += f" was within {self._show(seen)} for {100 * (1 - self.risk):g}% of the time"
        else:
            text = f"memory {'has stayed within' if shifted else 'peaked at'} {self._show(seen)}"
        if shifted:
            text += f" since {_date(self.series.slots.item(-count))}, when its level changed"
        if self._often_throttled():
            text += ", counting what its limit held back"
        if not self.result or not (margin := self._margin(seen)):
            return text
        reason = self._why_less if self.amount < seen else self._why_more
        return f"{text}, {margin} {reason(self.result, seen)}"

    @property
    def amount(self) -> float:
        return self.result.amount if self.result else 0.0

    def _often_throttled(self) -> bool:
        """Whether enough values were corrected for throttling to change the figure shown."""
        if self.series is self.used:
            return False
        return bool((self.series.values > _THROTTLED_RATIO * self.used.values).mean() > self.risk)

    def _show(self, amount: float) -> str:
        text = describe(self.resource, amount)
        is_bare = self.resource == "cpu" and text.isdigit()
        return f"{text} core{'s' * (text != '1')}" if is_bare and amount else text

    def _margin(self, seen: float) -> str | None:
        if self._show(self.amount) == self._show(seen):
            return None
        if self.amount > _MANY_TIMES * seen:
            return f"raised to {self._show(self.amount)}"
        percent = round(100 * (self.amount / seen - 1))
        return f"{'plus' if percent > 0 else 'less'} {abs(percent)}%" if percent else None

    def _why_less(self, result: RiskForecast, seen: float) -> str:
        if result.capped:
            return "as no estimate passes 1.5 times the highest use that was seen"
        if self.shift and self.shift.ratio < 1:
            return _rollout_reason(self.shift)
        if self.horizon < DAY and self.resource == "cpu":
            return self._hourly_reason()
        if self.resource == "memory":
            return self._peak_has_passed(result)
        end = self.series.slots.item(-1) + 1
        last_day = hindsight_request(self.resource, self.series.between(end - DAY, end), self.risk)
        fell = last_day <= self.amount and _CLEAR_RATIO * last_day < seen
        if fell and result.floor != "earlier level":
            return f"as the last 24 hours needed only {self._show(last_day)}"
        return f"as only {self._days_above(result)} needed more than that"

    def _days_above(self, result: RiskForecast) -> str:
        needs = self._daily_needs(result)
        return f"{sum(need > self.amount for need in needs)} of {len(needs)} days"

    def _peak_has_passed(self, result: RiskForecast) -> str:
        counted = self.series.values[-len(result.past.values) :]
        day = _date(self.series.slots.item(int(counted.argmax()) - len(counted)))
        return f"as that was on {day}, and only {self._days_above(result)} needed more"

    def _why_more(self, result: RiskForecast, seen: float) -> str:
        """Says why the estimate exceeds past usage: a rollout, a floor or the likeliest cause."""
        if self.shift and self.shift.ratio > 1:
            return _rollout_reason(self.shift)
        if result.floor:
            return f"as {self._floor_reason(result)}"
        if self.horizon < DAY and self.resource == "cpu":
            return self._hourly_reason()
        if self._last_hours > _CLEAR_RATIO * seen:
            return f"as the last three hours were around {self._show(self._last_hours)}"
        if result.past.length_days < _SHORT_HISTORY_DAYS:
            return f"as that is only {self._history_length(result)} of history"
        needs = self._daily_needs(result)
        if self.resource == "cpu" and max(needs) > _NOTABLE_RATIO * seen:
            raised = self.series.values.max() > _THROTTLED_RATIO * self.used.values.max()
            hidden = raised and not self._often_throttled()
            aside = ", counting what its limit held back" if hidden else ""
            return f"as its busiest day needed {self._show(max(needs))}{aside}"
        if self.resource == "memory" and seen > _SPIKE_RATIO * max(self._usual_levels()):
            return f"as it spikes from a usual {self._show(median(self.series.values))}"
        if self.resource == "memory" and max(needs) > _CLEAR_RATIO * min(needs):
            return f"as its daily peaks differ by up to {1 - min(needs) / max(needs):.0%}"
        return f"as headroom for the next {format_duration(max(self.horizon, DAY) * SLOT)}"

    def _history_length(self, result: RiskForecast) -> str:
        """Formats the history's length. In a coarse export, a value stands for several slots."""
        slots = self.series.slots[-len(result.past.values) :]
        step = min(median(np.diff(slots).astype(np.float64)), HOUR) if len(slots) > 1 else 1
        length = max(result.past.length_days * DAY, len(slots) * step)
        return format_duration(round(length) * SLOT, terms=2)

    def _usual_levels(self) -> tuple[float, float]:
        """Returns median usage overall and in the day around the peak. A spike is above both."""
        at = self.series.slots.item(int(self.series.values.argmax()))
        return median(self.series.values), median(self.series.between(at - DAY // 2, at + DAY // 2))

    def _floor_reason(self, result: RiskForecast) -> str:
        match result.floor:
            case "growth":
                return f"it has been growing by {self._show(growth_per_day(result.past))} a day"
            case "most days" | "earlier level":
                needs = self._daily_needs(result)
                count = sum(_NOTABLE_RATIO * need >= self.amount for need in needs)
                return f"{count} of {len(needs)} days needed that much"
            case "weekly":
                return "it needed that much in each of the last two weeks"
            case "last week":
                return "the last week needed that much"
            case "daily":
                return "it needed that much at this time on each recent day"
            case "mean":
                return "that is its mean use"
        length = format_duration(min(self.horizon, 6 * HOUR) * SLOT)
        return f"it has not been below that for {length}"

    def _hourly_reason(self) -> str:
        ahead, level = format_duration(self.horizon * SLOT), self._show(self._last_hours)
        return f"for the next {ahead}, as the last three hours were around {level}"

    @cached_property
    def _last_hours(self) -> float:
        return median(self.series.values[-3 * HOUR :])

    def _daily_needs(self, result: RiskForecast) -> list[float]:
        share = 1.0 - self.risk if self.resource == "cpu" else 1.0
        return [math.exp(need) for need in result.past.days.quantiles(np.array([share])).flat]


def _rollout_reason(shift: RolloutShift) -> str:
    size = f"{'rose' if shift.ratio > 1 else 'fell'} {abs(shift.ratio - 1):.0%}"
    if shift.ratio > _MANY_TIMES:
        size = f"rose {shift.ratio:.0f} times"
    return f"as it {size} with the rollout of {_date(shift.slot)}"


def _date(slot: int) -> str:
    return format_time(slot * SLOT)[:10]
