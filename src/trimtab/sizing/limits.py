"""What becomes of a container's limit, and of a Guaranteed one, whose request is its limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.base.notes import Note
from trimtab.base.resources import Resource, describe, label, round_down, round_up
from trimtab.sizing.evidence import Evidence
from trimtab.sizing.settings import Settings
from trimtab.sizing.trust import lowest_allowed

NAMES: dict[Resource, str] = {"cpu": "CPU", "memory": "Memory"}  # to begin a sentence

_RAISED_HEADROOM = 1.15
_FITTED_HEADROOM = 1.25
# A CPU sample is a mean over a scrape interval, but a limit throttles every 100 ms. So a lowered
# limit is this many times the highest sample, and at least this many cores above it.
_BURST_RATIO, _BURST_CORES = 2, 0.25
_THROTTLED = 0.01  # of the time; the limit of such a container has no room to give


def has_whole_cores(resource: Resource, amount: float | None) -> bool:
    """The CPU manager pins a Guaranteed container to cores only if it asks for whole ones."""
    return resource == "cpu" and bool(amount) and float(amount or 0).is_integer()


@dataclass(frozen=True)
class Limiter:
    evidence: Evidence
    doubts: Sequence[Note]  # what is missing for the full cut
    oom_floor: float
    memory_seen: float  # the highest peak or kill
    settings: Settings
    notes: list[Note]

    def limit(self, resource: Resource, now: float, request: float, may_lower: bool) -> float:
        if not now:
            message = f"A {label(resource)} limit of 0 means none, and allows no request"
            self.notes.append(Note("limit-binding", f"{message}: remove it."))
            return now
        if (wanted := self._sufficient(resource, now, request)) > now:
            return self._raised(resource, now, wanted)
        if self.settings.limits == "fit" and resource == "memory" and may_lower:
            return self._fitted(resource, now, request)
        return now

    def guaranteed(self, resource: Resource, now: float, request: float, may_lower: bool) -> float:
        """Request and limit move together, so the figure must be safe as a limit."""
        size = self._sufficient(resource, now, request)
        whole = has_whole_cores(resource, now)
        if size > now:
            size = self._within_maximum(resource, now, math.ceil(size) if whole else size, whole)
            return self._raised(resource, now, size) if size > now else now
        if request < now:
            fitted = self._fitted(resource, now, request, whole=whole) if may_lower else now
            if self.settings.limits == "fit":
                size = fitted
            self._note_guaranteed(resource, now, size, fitted, request)
        return size

    def _sufficient(self, resource: Resource, now: float, request: float) -> float:
        """`now` if it will do. A new memory limit has room above every peak and kill."""
        if resource == "cpu":
            return max(now, request)
        peak = self.evidence.needed(self.evidence.usage.memory_max)
        limit = max(request, self.oom_floor)
        if limit <= now and peak < now:
            return now
        limit = max(limit, round_up(resource, peak * _RAISED_HEADROOM))
        if limit <= self.memory_seen:
            return round_up(resource, self.memory_seen * _RAISED_HEADROOM)
        return limit

    def _fitted(
        self, resource: Resource, now: float, request: float, *, whole: bool = False
    ) -> float:
        usage = self.evidence.usage
        if resource == "memory":
            with_cache = (usage.memory_max or 0) + (self.evidence.memory.held_by_pod or 0)
            safe = max(max(self.memory_seen, with_cache) * _FITTED_HEADROOM, self.oom_floor)
        elif (usage.cpu_throttled or 0) >= _THROTTLED:
            return now
        else:
            peak, start = usage.cpu_max or 0, usage.cpu_startup or 0
            serving = (usage.cpu_p99 or 0) if start >= peak else peak  # a start need only fit
            safe = max(serving * _BURST_RATIO, max(peak, start) + _BURST_CORES)
        fitted = max(request, round_up(resource, safe), lowest_allowed(self.doubts, resource, now))
        if whole:
            fitted = math.ceil(fitted)
        return fitted if fitted < now * (1 - self.settings.min_change) else now

    def _raised(self, resource: Resource, now: float, wanted: float) -> float:
        if self.settings.limits != "keep":
            return wanted
        message = (
            f"The {label(resource)} limit of {describe(resource, now)} is too low for a need of "
            f"{describe(resource, wanted)}, and --limits keep leaves it."
        )
        self.notes.append(Note("limit-binding", message))
        return now

    def _within_maximum(self, resource: Resource, now: float, size: float, whole: bool) -> float:
        most = self.settings.maximum[resource]
        if most is None or size <= most:
            return size
        message = (
            f"{NAMES[resource]} needs {describe(resource, size)} to stay Guaranteed, but the "
            f"maximum is {describe(resource, most)}."
        )
        self.notes.append(Note("maximum", message))
        size = math.floor(most) if whole else round_down(resource, most)
        return now if resource == "memory" and size <= self.memory_seen else max(now, size)

    def _note_guaranteed(
        self, resource: Resource, now: float, size: float, fitted: float, request: float
    ) -> None:
        offers = [f"--allow-qos-change would request {describe(resource, request)}"]
        if fitted < size:
            offers.append(f"--limits fit would set both to {describe(resource, fitted)}")
        state = "stays at" if size == now else "goes with its limit to"
        message = f"{NAMES[resource]} {state} {describe(resource, size)} to keep the pod Guaranteed"
        self.notes.append(Note("guaranteed", f"{message}; {', and '.join(offers)}."))
