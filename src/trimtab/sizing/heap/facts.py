"""Joins a container's heap setting with its runtime's metrics, and works out the heap it needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import MI, Resources, describe, round_up
from trimtab.base.times import DAY, HOUR, MINUTE, WEEK, format_duration
from trimtab.k8s.runtimes.detection import detect
from trimtab.k8s.runtimes.heap import heap_at, is_unbounded
from trimtab.k8s.runtimes.metrics import LIBRARIES
from trimtab.k8s.runtimes.model import Runtime
from trimtab.k8s.runtimes.overrides import is_unmanaged, overridden
from trimtab.k8s.runtimes.table import RUNTIMES
from trimtab.k8s.runtimes.variables import ConfigMaps
from trimtab.k8s.workloads import ANNOTATION_PREFIX
from trimtab.sizing.cuts import ENOUGH_SHARE
from trimtab.sizing.estimates import Subject
from trimtab.sizing.evidence import Evidence
from trimtab.sizing.settings import Risk, Settings
from trimtab.usage.profile import SLOTS_PER_HOUR, RuntimeUsage

BUSY_COLLECTING = 0.05  # a heap that is collected for this share of the time is never shrunk
_ADDED_COLLECTING = 0.05  # the most that a smaller heap may add to that share
_THRASHING = 0.10  # a heap that lacks room and is collected for this share of the time is too small
_FULL = 0.7  # a heap is too small if live data fills more of it than this
_LEAST_ROOM = 2  # times the peak of live data, however high a risk the user accepts
_MOST_OVER_PEAK = 1.25  # the room to collect absorbs rarer peaks than that
_MOST_GROWTH = 1.5
_ROOM_WITHOUT_GC_TIME = 1.2
_LEAST_HEAP = 64 * MI
# A JVM reports up to a sixth less than its setting, since one survivor space is always empty.
_CEILING_RANGE = (0.8, 1.1)
_FIRST_SCRAPE = 15 * MINUTE

_WHY_UNKNOWN = {
    "missing": "The metric {} would show its live data, and allow more.",
    "refused": "The store refused the query for {}, which would show its live data.",
    "ambiguous": "The metric {} needs a `container` label to show this container's live data.",
}


@dataclass(frozen=True)
class HeapFacts:
    """What a container's spec and metrics show about its heap. None means unknown."""

    runtime: Runtime
    usage: RuntimeUsage
    current: float | None  # the most that the heap may grow to
    needed: float | None
    too_small: bool
    whole_week: bool  # the live data has been seen for long enough to allow the full cut
    trusted: bool  # `current` is the heap that a new pod gets
    certain: bool  # the spec tells the heap, and the metrics do not contradict it
    missing: tuple[Note, ...]  # why the heap or its live data is unknown

    @property
    def largest_seen(self) -> float:
        """The most memory that the heap took in the window, or 0 if that is unknown."""
        return max(self.usage.peak_committed or 0, self.usage.peak_used or 0)


def heap_facts(
    subject: Subject, evidence: Evidence, now: Resources, settings: Settings
) -> HeapFacts | None:
    """Returns the facts on a container's heap, or None if its working set shows its need."""
    usage = evidence.memory.runtime
    if not (runtime := subject.container.runtime or _shown_by_metrics(subject, usage)):
        return None
    if not usage or usage.runtime != runtime.name:
        usage = RuntimeUsage(runtime.name, why_unknown="missing")
    if is_unbounded(runtime) and not usage.ceiling:
        return None
    current = heap_at(runtime, now.limits.memory)
    doubt = _doubt_about_heap(runtime, usage, subject, now)
    # Just after a rollout, the newest metrics may still be those of the old pods.
    trusted = not doubt or (runtime.heap in ("fixed", "share") and _just_rolled_out(subject))
    if not trusted or current is None:
        current = usage.ceiling or current
    live = usage.live or ()
    lacking = _lacking_live_data(runtime, usage, subject, settings)
    too_small = _is_too_small(usage, current)
    needed = None
    if live and (too_small or not lacking):
        needed = _needed_heap(runtime, usage, current, settings.risk, too_small=too_small)
    whole_week = "min_history" in settings.explicit or _span(live) >= WEEK * ENOUGH_SHARE
    notes = tuple(filter(None, [doubt, lacking]))
    return HeapFacts(
        runtime, usage, current, needed, too_small, whole_week, trusted, not doubt, notes
    )


def _shown_by_metrics(subject: Subject, usage: RuntimeUsage | None) -> Runtime | None:
    """Returns the runtime that only the metrics show, unless an annotation says there is none."""
    container, annotations = subject.container, subject.workload.annotations
    if not usage or is_unmanaged(annotations, container):
        return None
    name = next(name for name in RUNTIMES if name == usage.runtime)
    runtime = Runtime(name)
    if container.clues and (usage.ceiling or not is_unbounded(runtime)):
        # A script, a Secret or an unread ConfigMap may set the heap. Those that were read do not,
        # or the spec would have shown the runtime.
        without_flags: ConfigMaps = {each: {} for each in subject.workload.config_maps_read}
        runtime = detect(container.clues, without_flags, name) or runtime
    return overridden(runtime, container, annotations)


def _doubt_about_heap(
    runtime: Runtime, usage: RuntimeUsage, subject: Subject, now: Resources
) -> Note | None:
    """Returns a note if the spec does not tell which heap a new pod would get."""
    if runtime.heap == "unknown":
        why = runtime.reason or "cannot be read"
        return Note("heap-unknown", f"The heap {why}. Memory is not lowered.")
    seen = f"Its metrics show a heap of {_text(usage.ceiling or 0)}, which its spec does not set"
    if is_unbounded(runtime):
        return Note("heap-in-code", f"{seen}, so its memory limit is not lowered.")
    if usage.ceiling and _contradicts(usage.ceiling, runtime, subject, now):
        fix = f"If its image sets the heap, say so in the annotation {ANNOTATION_PREFIX}heap."
        return Note("heap-unknown", f"{seen}, so memory is not lowered. {fix}")
    return None


def _contradicts(ceiling: float, runtime: Runtime, subject: Subject, now: Resources) -> bool:
    """Whether the runtime reports another heap than its spec gives, as when its image sets one."""
    heaps = [
        heap for limit in memory_limits(subject, now) or [None] if (heap := heap_at(runtime, limit))
    ]
    low, high = _CEILING_RANGE
    return bool(heaps) and not any(low * heap <= ceiling <= high * heap for heap in heaps)


def memory_limits(subject: Subject, now: Resources) -> set[float]:
    """Returns the template's memory limit, and any others that automation gave its pods."""
    limits = (
        each.resources.limits.memory
        for pod in subject.workload.pods
        for each in pod.spec.containers
        if pod.active and each.name == subject.container.name
    )
    return set(filter(None, [now.limits.memory, *limits]))


def _just_rolled_out(subject: Subject) -> bool:
    since = subject.window.end - _FIRST_SCRAPE
    return any(pod.active and pod.created > since for pod in subject.workload.pods)


def _lacking_live_data(
    runtime: Runtime, usage: RuntimeUsage, subject: Subject, settings: Settings
) -> Note | None:
    """Returns a note if the live data is unknown, or its history is too short or too old."""
    usual = (each.live_metric for each in LIBRARIES if each.runtime == runtime.name)
    metric = usage.live_metric or " or ".join(dict.fromkeys(usual))
    if usage.why_unknown == "zero":
        return Note(
            "heap-live-zero",
            f"The metric {metric} reads 0, as it does until the old generation is collected. "
            "The live data is unknown, so memory is not lowered.",
        )
    if not usage.live:
        why = _WHY_UNKNOWN[usage.why_unknown or "missing"].format(metric)
    elif subject.window.end - (usage.live[-1][0] + 1) * HOUR > DAY:
        why = f"The metric {metric} has had no samples for over a day."
    elif _span(usage.live) < settings.min_history * ENOUGH_SHARE:
        have, needed = format_duration(_span(usage.live)), format_duration(settings.min_history)
        why = f"The metric {metric} covers at most {have}, and {needed} is needed."
    else:
        return None
    held = f"Its {RUNTIMES[runtime.name].title} heap is not sized, and no memory limit is lowered."
    return Note("heap-no-live-data", f"{held} {why}")


def _span(live: Sequence[tuple[int, float]]) -> int:
    return (live[-1][0] + 1 - live[0][0]) * HOUR if live else 0


def _is_too_small(usage: RuntimeUsage, current: float | None) -> bool:
    if not (current and (live := usage.peak_live)):
        return False
    full, thrashing = live > _FULL * current, (usage.gc_share or 0) >= _THRASHING
    if usage.live_is_upper_bound:  # a heap that is full of garbage is no trouble
        return full and thrashing
    return full or (thrashing and current < _LEAST_ROOM * live)


def _needed_heap(
    runtime: Runtime, usage: RuntimeUsage, current: float | None, risk: Risk, *, too_small: bool
) -> float:
    """Returns the heap that holds the forecast live data, and is not collected much more often."""
    live, share = usage.peak_live or 0, usage.gc_share
    room = RUNTIMES[runtime.name].room * (_ROOM_WITHOUT_GC_TIME if share is None else 1)
    needed = max(room * _forecast(usage.live or (), risk), _LEAST_ROOM * live, _LEAST_HEAP)
    if share and current and not too_small:
        # Collections are as frequent as the free part of the heap is small. The share was measured
        # at the heap of that time, so a second run starts from the same figures as the first.
        free = (usage.peak_committed or current) - live
        slowed = live + free * share / (share + _ADDED_COLLECTING)
        needed = max(needed, current if share >= BUSY_COLLECTING else min(slowed, current))
    return round_up("memory", needed)


def _forecast(live: Sequence[tuple[int, float]], risk: Risk) -> float:
    """Returns the live data to expect at the user's memory risk, from its hourly peaks."""
    from trimtab.sizing.risk.forecast import ForecastTask, forecast  # deferred, for a quick start
    from trimtab.sizing.risk.series import SlotSeries

    hours, peaks = np.array(live, np.float64).T
    slots = hours.astype(np.int64)[:, None] * SLOTS_PER_HOUR + np.arange(SLOTS_PER_HOUR)
    series = SlotSeries(slots.ravel(), peaks.repeat(SLOTS_PER_HOUR))
    horizon = risk.horizon // HOUR * SLOTS_PER_HOUR
    result = forecast(ForecastTask("memory", series, horizon, risk.memory_risk))
    most = _MOST_GROWTH if result.floor == "growth" else _MOST_OVER_PEAK
    return min(result.amount, most * float(peaks.max()))


def _text(amount: float) -> str:
    return describe("memory", amount)
