"""Checks and parses a Policy's `automation` block, and tells when its change windows are open."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from typing import get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from trimtab.base.errors import InputError
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, WEEK, Span, parse_duration, to_datetime
from trimtab.k8s.crds.automation import AutomatedMode, AutomationSpec, ChangeWindow, Day, OnDeferred

_DAYS = get_args(Day)
_MOST_OOM_RAISES = 10


@dataclass(frozen=True)
class AutomationSettings:
    """Holds a Policy's mode and its parsed `automation` block."""

    mode: AutomatedMode
    windows: tuple[Span, ...]  # counted from Monday 00:00 in `zone`; empty means always open
    zone: tzinfo
    lower_after: int
    hourly_cpu: bool
    on_deferred: OnDeferred
    startup_cpu: bool
    max_oom_raises: int
    max_growth: int | None

    def without_resizes(self) -> "AutomationSettings":
        """Returns the settings that are safe on a cluster that cannot resize pods in place."""
        return replace(self, mode="AtCreation", hourly_cpu=False, startup_cpu=False)

    def until_window(self, now: int) -> int:
        """Returns the wall-clock time until a change window opens, or 0 while one is open."""
        local = to_datetime(now).astimezone(self.zone)
        at = local.weekday() * DAY + local.hour * HOUR + local.minute * MINUTE
        at += local.second * SECOND
        if any((at - each.start) % WEEK < each.length for each in self.windows):
            return 0
        return min(((each.start - at) % WEEK for each in self.windows), default=0)


def read_automation(mode: AutomatedMode, spec: AutomationSpec) -> AutomationSettings:
    """Parses a Policy's `automation` block, or raises an InputError that names the bad field."""
    try:
        lower_after = parse_duration(spec.lower_after)
    except InputError as error:
        raise InputError(f"automation.lowerAfter: {error}") from None
    if not 1 <= spec.max_oom_raises <= _MOST_OOM_RAISES:
        raise InputError(f"automation.maxOomRaises: give 1 to {_MOST_OOM_RAISES}")
    if spec.max_growth is not None and spec.max_growth < 1:
        raise InputError("automation.maxGrowth: give a whole number of 1 or more")
    if spec.hourly_cpu and mode != "InPlace":
        raise InputError("automation.hourlyCpu resizes running pods; set mode to InPlace")
    if spec.hourly_cpu and spec.windows:
        raise InputError(
            "automation.hourlyCpu must be free to raise at any hour; remove it, or the windows"
        )
    return AutomationSettings(
        mode,
        tuple(span for window in spec.windows for span in _weekly_spans(window)),
        _zone(spec.time_zone),
        lower_after,
        spec.hourly_cpu,
        spec.on_deferred,
        spec.startup_cpu and mode == "InPlace",  # only a resize can remove it again
        spec.max_oom_raises,
        spec.max_growth,
    )


def _weekly_spans(window: ChangeWindow) -> list[Span]:
    start, end = _time_of_day(window.start), _time_of_day(window.end)
    length = (end - start) % DAY or DAY
    starts = (_DAYS.index(day) * DAY + start for day in window.days or _DAYS)
    return [Span(each, each + length) for each in starts]


def _time_of_day(text: str) -> int:
    if not (match := re.fullmatch(r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])", text.strip())):
        raise InputError(f'automation.windows: {text[:80]!r} is not a time; write it like "22:30"')
    return int(match[1]) * HOUR + int(match[2]) * MINUTE


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"automation.timeZone: {name[:80]!r} is not known here; write it like Europe/Berlin"
        ) from None
