"""The words of the `estimate` note. Each figure in it can be read off the container's chart."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trimtab.base.resources import Resource, describe
from trimtab.base.times import format_duration, format_time
from trimtab.sizing.risk.forecast import Forecast, just_enough
from trimtab.sizing.risk.growth import growth_per_day
from trimtab.sizing.risk.past import DAY, HOUR, median
from trimtab.sizing.risk.rollouts import Change
from trimtab.sizing.risk.series import Series
from trimtab.usage.profile import SLOT

_SHORT_HISTORY_DAYS = 3
_CLEARLY = 1.15
_NOTABLY = 1.02
_SPIKY = 1.5
_MANY_TIMES = 3  # beyond which a percentage is hard to read


@dataclass
class Explanation:
    """One resource's clause: what was seen, what was added or taken off, and why."""

    resource: Resource
    series: Series  # as it was seen, before a rollout rescaled it
    risk: float
    horizon: int  # in slots
    answer: Forecast | None  # None if it used nothing
    change: Change | None
    held_back: bool  # `series` counts what a CPU limit held back
    throttled: bool  # it does so at all, if too seldom to change the figure that was seen
    replicated: bool

    def __str__(self) -> str:
        shifted = self.answer and self.answer.shifted
        count = len(self.answer.past.values) if self.answer else len(self.series.values)
        seen = just_enough(self.resource, self.series.values[-count:], self.risk)
        if self.resource == "cpu":
            text = "the busiest pod's CPU" if self.replicated else "CPU"
            text += f" was within {self._show(seen)} for {100 * (1 - self.risk):g}% of the time"
        else:
            text = f"memory {'has stayed within' if shifted else 'peaked at'} {self._show(seen)}"
        if shifted:
            text += f" since {_date(self.series.slots.item(-count))}, when its level changed"
        if self.held_back:
            text += ", counting what its limit held back"
        if not self.answer or not (margin := self._margin(seen)):
            return text
        reason = self._why_less if self._amount < seen else self._why_more
        return f"{text}, {margin} {reason(self.answer, seen)}"

    @property
    def _amount(self) -> float:
        return self.answer.amount if self.answer else 0

    def _show(self, amount: float) -> str:
        text = describe(self.resource, amount)
        is_bare = self.resource == "cpu" and text.isdigit()
        return f"{text} core{'s' * (text != '1')}" if is_bare and amount else text

    def _margin(self, seen: float) -> str | None:
        if self._show(self._amount) == self._show(seen):
            return None
        if self._amount > _MANY_TIMES * seen:
            return f"raised to {self._show(self._amount)}"
        change = round(100 * (self._amount / seen - 1))
        return f"{'plus' if change > 0 else 'less'} {abs(change)}%" if change else None

    def _why_less(self, answer: Forecast, seen: float) -> str:
        if answer.capped:
            return "as no estimate passes 1.5 times the highest use that was seen"
        if self.change and self.change.ratio < 1:
            return _rollout(self.change)
        if self.horizon < DAY and self.resource == "cpu":
            return self._for_hours()
        if self.resource == "memory":
            return self._peak_has_passed(answer)
        end = self.series.slots.item(-1) + 1
        last_day = just_enough(self.resource, self.series.between(end - DAY, end), self.risk)
        if (
            last_day <= self._amount
            and _CLEARLY * last_day < seen
            and answer.pattern != "earlier level"
        ):
            return f"as the last 24 hours needed only {self._show(last_day)}"
        return f"as only {self._days_above(answer)} needed more than that"

    def _days_above(self, answer: Forecast) -> str:
        needs = self._daily_needs(answer)
        return f"{sum(need > self._amount for need in needs)} of {len(needs)} days"

    def _peak_has_passed(self, answer: Forecast) -> str:
        counted = self.series.values[-len(answer.past.values) :]
        day = _date(self.series.slots.item(int(counted.argmax()) - len(counted)))
        return f"as that was on {day}, and only {self._days_above(answer)} needed more"

    def _why_more(self, answer: Forecast, seen: float) -> str:
        if self.change and self.change.ratio > 1:
            return _rollout(self.change)
        if answer.pattern:
            return f"as {self._pattern(answer)}"
        if self.horizon < DAY and self.resource == "cpu":
            return self._for_hours()
        if self._last_hours > _CLEARLY * seen:
            return f"as the last three hours were around {self._show(self._last_hours)}"
        if answer.past.length_days < _SHORT_HISTORY_DAYS:
            return f"as that is only {self._length(answer)} of history"
        needs = self._daily_needs(answer)
        if self.resource == "cpu" and max(needs) > _NOTABLY * seen:
            hidden = self.throttled and not self.held_back
            aside = ", counting what its limit held back" if hidden else ""
            return f"as its busiest day needed {self._show(max(needs))}{aside}"
        if self.resource == "memory" and seen > _SPIKY * max(self._usual_levels()):
            return f"as it spikes from a usual {self._show(median(self.series.values))}"
        if self.resource == "memory" and max(needs) > _CLEARLY * min(needs):
            return f"as its daily peaks differ by up to {1 - min(needs) / max(needs):.0%}"
        return f"as headroom for the next {format_duration(max(self.horizon, DAY) * SLOT)}"

    def _length(self, answer: Forecast) -> str:
        """In an export with coarse steps, each value stands for more than five minutes."""
        slots = self.series.slots[-len(answer.past.values) :]
        step = min(median(np.diff(slots).astype(np.float64)), HOUR) if len(slots) > 1 else 1
        length = max(answer.past.length_days * DAY, len(slots) * step)
        return format_duration(round(length) * SLOT, terms=2)

    def _usual_levels(self) -> tuple[float, float]:
        """The usual level overall, and in the day around the peak. A spike stands out from both."""
        at = self.series.slots.item(int(self.series.values.argmax()))
        return median(self.series.values), median(self.series.between(at - DAY // 2, at + DAY // 2))

    def _pattern(self, answer: Forecast) -> str:
        match answer.pattern:
            case "growth":
                return f"it has been growing by {self._show(growth_per_day(answer.past))} a day"
            case "most days" | "earlier level":
                needs = self._daily_needs(answer)
                count = sum(_NOTABLY * need >= self._amount for need in needs)
                return f"{count} of {len(needs)} days needed that much"
            case "weekly":
                return "it needed that much in each of the last two weeks"
            case "last week":
                return "the last week needed that much"
            case "daily":
                return "it needed that much at this time on each recent day"
            case "mean":
                return "that is its mean use"
        return (
            f"it has not been below that for {format_duration(min(self.horizon, 6 * HOUR) * SLOT)}"
        )

    def _for_hours(self) -> str:
        ahead, level = format_duration(self.horizon * SLOT), self._show(self._last_hours)
        return f"for the next {ahead}, as the last three hours were around {level}"

    @cached_property
    def _last_hours(self) -> float:
        return median(self.series.values[-3 * HOUR :])

    def _daily_needs(self, answer: Forecast) -> list[float]:
        share = 1.0 - self.risk if self.resource == "cpu" else 1.0
        return [math.exp(need) for need in answer.past.days.quantiles(np.array([share])).flat]


def _rollout(change: Change) -> str:
    size = f"{'rose' if change.ratio > 1 else 'fell'} {abs(change.ratio - 1):.0%}"
    if change.ratio > _MANY_TIMES:
        size = f"rose {change.ratio:.0f} times"
    return f"as it {size} with the rollout of {_date(change.slot)}"


def _date(slot: int) -> str:
    return format_time(slot * SLOT)[:10]
