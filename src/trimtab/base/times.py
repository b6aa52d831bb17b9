"""Parses and prints durations and times. Both are whole milliseconds, and times are Unix times."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from trimtab.base.errors import InputError

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
HOURS_A_MONTH = 730

_UNITS = {
    **{"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "ms": 1, "s": SECOND, "m": MINUTE, "h": HOUR},
    **{"d": DAY, "w": WEEK, "y": 365 * DAY},
}
_TERM = re.compile(r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})(ns|us|µs|ms|[smhdwy])")
_LONGEST = 100 * 365 * DAY
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = 2**33 * SECOND  # the year 2242; a larger number is Unix milliseconds by mistake


class Span(NamedTuple):
    """Covers the time from `start`, which is included, to `end`, which is not."""

    start: int
    end: int

    @property
    def length(self) -> int:
        return max(0, self.end - self.start)

    def holds(self, time: int) -> bool:
        return self.start <= time < self.end

    def within(self, other: "Span") -> "Span":
        """Returns the overlap of two spans, whose length is 0 if they do not meet."""
        return Span(max(self.start, other.start), min(self.end, other.end))


def parse_duration(text: str) -> int:
    """Parses a duration as Prometheus and Go write it: `14d`, `1h30m` or `1.5h`."""
    if text != "0" and (not text or _TERM.sub("", text)):
        raise InputError(f"{text[:80]!r} is not a duration; write it like 14d, 36h or 1h30m")
    total = round(sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text)))
    if total > _LONGEST:
        raise InputError(f"{text[:80]!r} is over 100 years; give a shorter duration")
    return total


def format_duration(duration: int, *, terms: int = 5) -> str:
    """Formats a duration exactly or, with `terms=2`, in its two largest units."""
    parts: list[str] = []
    if terms < 5 and duration >= SECOND:
        duration -= duration % SECOND
    for unit in ("d", "h", "m", "s", "ms"):
        count, duration = divmod(duration, int(_UNITS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:terms]) or "0s"


def parse_time(text: str) -> int:
    """Parses an RFC 3339 time, or Unix seconds, into Unix milliseconds."""
    if re.fullmatch(r"[0-9]{1,20}(\.[0-9]*)?", text):
        time = round(float(text) * SECOND)
    else:
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            raise InputError(
                f"{text[:80]!r} is not a time; write 2026-03-01T12:00:00Z or Unix seconds"
            ) from None
        if moment.tzinfo is None:
            raise InputError(f"{text!r} has no time zone; end it with Z or an offset like +01:00")
        time = to_millis(moment)
    if not 0 <= time < _LATEST:
        raise InputError(f"{text!r} is not between 1970 and 2242; Unix times are in seconds")
    return time


def to_millis(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=time)


def format_time(time: int) -> str:
    return to_datetime(time).strftime("%Y-%m-%dT%H:%M:%SZ")
