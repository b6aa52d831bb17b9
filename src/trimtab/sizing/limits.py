"""Decides a container's limit, and the shared request and limit of a Guaranteed container."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.base.notes import Note
from trimtab.base.resources import Resource, describe, label, round_down, round_up
from trimtab.sizing.cuts import lowest_allowed
from trimtab.sizing.evidence import Evidence
from trimtab.sizing.settings import Settings

NAMES: dict[Resource, str] = {"cpu": "CPU", "memory": "Memory"}  # to begin a sentence

_RAISED_HEADROOM = 1.15
_FITTED_HEADROOM = 1.25
# A CPU sample is a mean over a scrape interval, but a limit throttles every 100 ms. So a lowered
# limit is this many times the highest sample, and at least this many cores above it.
_BURST_RATIO, _BURST_CORES = 2, 0.25
_THROTTLED_SHARE = 0.01  # a CPU limit that throttles this share of the time is not lowered


def has_whole_cores(resource: Resource, amount: float | None) -> bool:
    """Whether this is a whole number of cores, which the CPU manager needs to pin a container."""
    return resource == "cpu" and bool(amount) and float(amount or 0).is_integer()


@dataclass(frozen=True)
class Limiter:
    """Decides one container's limits. In each method, `old` is the present limit."""

    evidence: Evidence
    missing: Sequence[Note]  # the evidence that the full cut still needs
    oom_floor: float
    memory_seen: float  # the highest peak, or size at an OOM kill
    settings: Settings
    notes: list[Note]  # the Limiter appends the notes that explain its decisions
    heap_floor: float = 0  # the lowest memory limit that its runtime's heap allows

    def limit(self, resource: Resource, old: float, request: float, may_lower: bool) -> float:
        """Returns the limit: raised if it is too low, or for memory lowered by `--limits fit`."""
        if not old:
            message = f"A {label(resource)} limit of 0 means none, and allows no request"
            self.notes.append(Note("limit-binding", f"{message}: remove it."))
            return old
        if (wanted := self._sufficient(resource, old, request)) > old:
            return self._raised(resource, old, wanted)
        if self.settings.limits == "fit" and resource == "memory" and may_lower:
            return self._fitted(resource, old, request)
        return old

    def lowest_for_memory(self, old: float, request: float, may_lower: bool) -> float:
        """Returns the memory limit that `--limits fit` would leave, without adding any note."""
        fits = self.settings.limits == "fit" and may_lower
        return self._fitted("memory", old, request) if fits else old

    def guaranteed(self, resource: Resource, old: float, request: float, may_lower: bool) -> float:
        """Returns a Guaranteed container's new request, which is also its limit."""
        size = self._sufficient(resource, old, request)
        whole = has_whole_cores(resource, old)
        if size > old:
            size = self._within_maximum(resource, old, math.ceil(size) if whole else size, whole)
            return self._raised(resource, old, size) if size > old else old
        if request < old:
            fitted = self._fitted(resource, old, request, whole=whole) if may_lower else old
            if self.settings.limits == "fit":
                size = fitted
            self._note_guaranteed(resource, old, size, fitted, request)
        return size

    def _sufficient(self, resource: Resource, old: float, request: float) -> float:
        """Returns `old`, or a higher limit that covers the request, memory peak and OOM kills."""
        if resource == "cpu":
            return max(old, request)
        peak = self.evidence.memory_to_cover(self.evidence.usage.memory_max)
        limit = max(request, self.oom_floor, self.heap_floor)
        if limit <= old and peak < old:
            return old
        limit = max(limit, round_up(resource, peak * _RAISED_HEADROOM))
        if limit <= self.memory_seen:
            return round_up(resource, self.memory_seen * _RAISED_HEADROOM)
        return limit

    def _fitted(
        self, resource: Resource, old: float, request: float, *, whole: bool = False
    ) -> float:
        """Returns the lowest safe limit for `--limits fit`, or `old` if the cut is too small."""
        usage = self.evidence.usage
        if resource == "memory":
            with_cache = (usage.memory_max or 0) + (self.evidence.memory.held_by_pod or 0)
            safe = max(max(self.memory_seen, with_cache) * _FITTED_HEADROOM, self.oom_floor)
            safe = max(safe, self.heap_floor)
        elif (usage.cpu_throttled or 0) >= _THROTTLED_SHARE:
            return old
        else:
            peak, start = usage.cpu_max or 0, usage.cpu_startup or 0
            serving = (usage.cpu_p99 or 0) if start >= peak else peak  # start-up is not doubled
            safe = max(serving * _BURST_RATIO, max(peak, start) + _BURST_CORES)
        fitted = max(request, round_up(resource, safe), lowest_allowed(self.missing, resource, old))
        if whole:
            fitted = math.ceil(fitted)
        return fitted if fitted < old * (1 - self.settings.min_change) else old

    def _raised(self, resource: Resource, old: float, wanted: float) -> float:
        if self.settings.limits != "keep":
            return wanted
        message = (
            f"The {label(resource)} limit of {describe(resource, old)} is too low for a need of "
            f"{describe(resource, wanted)}, and --limits keep leaves it."
        )
        self.notes.append(Note("limit-binding", message))
        return old

    def _within_maximum(self, resource: Resource, old: float, size: float, whole: bool) -> float:
        maximum = self.settings.maximum[resource]
        if maximum is None or size <= maximum:
            return size
        message = (
            f"{NAMES[resource]} needs {describe(resource, size)} to stay Guaranteed, but the "
            f"maximum is {describe(resource, maximum)}."
        )
        self.notes.append(Note("maximum", message))
        size = math.floor(maximum) if whole else round_down(resource, maximum)
        return old if resource == "memory" and size <= self.memory_seen else max(old, size)

    def _note_guaranteed(
        self, resource: Resource, old: float, size: float, fitted: float, request: float
    ) -> None:
        offers = [f"--allow-qos-change would request {describe(resource, request)}"]
        if fitted < size:
            offers.append(f"--limits fit would set both to {describe(resource, fitted)}")
        state = "stays at" if size == old else "goes with its limit to"
        message = f"{NAMES[resource]} {state} {describe(resource, size)} to keep the pod Guaranteed"
        self.notes.append(Note("guaranteed", f"{message}; {', and '.join(offers)}."))
