"""A Policy's `automation` block, checked and parsed, with its change windows."""

import re
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import NamedTuple, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from trimtab.base.errors import InputError
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, parse_duration, to_datetime
from trimtab.k8s.crds.automation import AutomatedMode, AutomationSpec, ChangeWindow, Day, OnDeferred

_WEEK = 7 * DAY
_DAYS = get_args(Day)
_MOST_OOM_RAISES = 10


class Opening(NamedTuple):
    start: int  # since Monday began, by the wall clock
    length: int


@dataclass(frozen=True)
class Terms:
    mode: AutomatedMode
    openings: tuple[Opening, ...]  # none is always
    zone: tzinfo
    lower_after: int
    hourly_cpu: bool
    on_deferred: OnDeferred
    startup_cpu: bool
    max_oom_raises: int

    def closed_for(self, now: int) -> int:
        """Until a change window opens, by the wall clock; 0 while one is open."""
        local = to_datetime(now).astimezone(self.zone)
        at = local.weekday() * DAY + local.hour * HOUR + local.minute * MINUTE
        at += local.second * SECOND
        if any((at - start) % _WEEK < length for start, length in self.openings):
            return 0
        return min(((start - at) % _WEEK for start, _ in self.openings), default=0)


def read_terms(mode: AutomatedMode, spec: AutomationSpec) -> Terms:
    """Raises InputError, which names the field."""
    try:
        lower_after = parse_duration(spec.lower_after)
    except InputError as error:
        raise InputError(f"automation.lowerAfter: {error}") from None
    if not 1 <= spec.max_oom_raises <= _MOST_OOM_RAISES:
        raise InputError(f"automation.maxOomRaises: give 1 to {_MOST_OOM_RAISES}")
    if spec.hourly_cpu and mode != "InPlace":
        raise InputError("automation.hourlyCpu resizes running pods; set mode to InPlace")
    if spec.hourly_cpu and spec.windows:
        raise InputError(
            "automation.hourlyCpu must be free to raise at any hour; remove it, or the windows"
        )
    return Terms(
        mode,
        tuple(opening for window in spec.windows for opening in _openings(window)),
        _zone(spec.time_zone),
        lower_after,
        spec.hourly_cpu,
        spec.on_deferred,
        spec.startup_cpu and mode == "InPlace",  # nothing else would give it back
        spec.max_oom_raises,
    )


def _openings(window: ChangeWindow) -> list[Opening]:
    start, end = _time_of_day(window.start), _time_of_day(window.end)
    length = (end - start) % DAY or DAY
    return [Opening(_DAYS.index(day) * DAY + start, length) for day in window.days or _DAYS]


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
