"""Decides how far the evidence allows a request or a limit to be cut.

A raise that proves needless wastes some money, but a wrong cut harms the workload. So the full cut
is advised only once a whole week has been seen, on every running pod, while the workload was
healthy and showed no sign of a memory shortage. Each thing that is missing is a Note, which tells
the user and also decides `lowest_allowed`. A row's notes are therefore enough to apply the rule.
"""

import math
from collections.abc import Iterable, Iterator

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import MI, RESOURCES, Resource, round_up
from trimtab.base.times import DAY, WEEK, format_duration, format_time
from trimtab.sizing.estimates import Subject
from trimtab.sizing.evidence import Evidence, Extent
from trimtab.sizing.settings import Settings

PARTIAL_WEEK = "partial-week"
# By note code, the resources that may not fall at all.
_BLOCKED_BY: dict[str, tuple[Resource, ...]] = {
    "thin-history": RESOURCES,
    "stale-history": RESOURCES,
    "unseen-pods": RESOURCES,
    "unhealthy": RESOURCES,
    "memory-shortage": ("memory",),
    "memory-volume": ("memory",),
    "oom-unsized": ("memory",),
    "hpa-more-load": ("memory",),
    "heap-unknown": ("memory",),
    "heap-live-zero": ("memory",),
}
# Until a week has been seen, a figure falls only to the next of these sizes, doubled or halved any
# number of times. That takes at most half, and a second run takes nothing, with no record kept of
# the first. They lie just above the round figures that people write, so those lose nearly half.
_STEP_SIZES: dict[Resource, float] = {"cpu": 1.024, "memory": 1040 * MI}

# Rollouts and missed scrapes leave small holes, which must not make a full day count as less.
ENOUGH_SHARE = 0.9
_BATCH_SLOTS = 10
_STALE_AFTER = DAY


def blocks_cut(notes: Iterable[Note], resource: Resource) -> bool:
    """Whether these notes forbid any cut of the resource."""
    return any(resource in _BLOCKED_BY.get(note.code, ()) for note in notes)


def lowest_allowed(notes: Iterable[Note], resource: Resource, old: float) -> float:
    """Returns the lowest request or limit that these notes allow, or 0 if they allow any cut."""
    notes = tuple(notes)
    if not old or blocks_cut(notes, resource):
        return old
    if all(note.code != PARTIAL_WEEK for note in notes):
        return 0
    return lowest_step(resource, old)


def lowest_step(resource: Resource, old: float) -> float:
    """Returns how far a figure may fall before a whole week has been seen."""
    halvings = math.floor(math.log2(old / _STEP_SIZES[resource]))
    return min(old, round_up(resource, math.ldexp(_STEP_SIZES[resource], halvings)))


def missing_evidence(subject: Subject, evidence: Evidence, settings: Settings) -> list[Note]:
    """Returns a note for each reason to limit a cut, such as short history or an unhealthy pod."""
    extents = [found for each in settings.resources if (found := evidence.extents.get(each))]
    missing = [*_pod_problems(subject, extents)]
    thin = (_too_little_history(subject, extent, settings.min_history) for extent in extents)
    missing += [note for note in thin if note][:1]
    if not missing and "min_history" not in settings.explicit:
        missing += _partial_week(subject, extents)
    if "memory" in settings.resources:
        missing += _memory_problems(subject, evidence)
    return missing


def _pod_problems(subject: Subject, extents: list[Extent]) -> Iterator[Note]:
    if pod := next((pod for pod in subject.workload.pods if pod.active and pod.unhealthy), None):
        yield Note(
            "unhealthy",
            f"Pod {pod.name} {pod.unhealthy}, so its usage may not show its need. Nothing is "
            "lowered until the workload is healthy.",
        )
    if unseen := sorted({name for extent in extents for name in extent.coverage.unseen_pods}):
        yield Note(
            "unseen-pods",
            f"These running pods have no recent usage samples: {some_of(unseen)}. Nothing is "
            "lowered until they do.",
        )


def _too_little_history(subject: Subject, extent: Extent, min_history: int) -> Note | None:
    needed = format_duration(min_history)
    if subject.runs_to_completion:
        # It runs only now and then, so what counts is several runs, spread over enough time.
        spread = extent.span.length >= min_history * ENOUGH_SHARE
        if (spread and extent.slots >= _BATCH_SLOTS) or not min_history:
            return None
        have = f"{_roughly(extent.observed)} of samples over {_roughly(extent.span.length)}"
        return _thin_history(
            have, f"{_BATCH_SLOTS} five-minute periods with samples, over {needed}, are"
        )
    crash_time = extent.coverage.crash_loop_time
    if (working := max(0, extent.observed - crash_time)) < min_history * ENOUGH_SHARE:
        kind = "history outside a crash loop" if crash_time else "history"
        return _thin_history(f"{_roughly(working)} of {kind}", f"{needed} is")
    age = subject.window.end - extent.span.end
    if age > _STALE_AFTER and not extent.coverage.usually_at_zero:
        message = f"The newest sample is {_roughly(age)} old, so nothing is lowered."
        return Note("stale-history", message)
    return None


def _partial_week(subject: Subject, extents: list[Extent]) -> Iterator[Note]:
    if not (ends := [time for each in extents if (time := each.coverage.week_complete_at)]):
        return
    seen = min(extent.observed - extent.coverage.crash_loop_time for extent in extents)
    aside = " outside a crash loop" * any(each.coverage.crash_loop_time for each in extents)
    have = f"Its {_roughly(seen)} of history{aside} has not shown a whole week"
    if subject.runs_to_completion:
        have = "Its runs have not been seen for a whole week"
    when = f"The full cut will be advised from {format_time(max(ends))[:10]}"
    if subject.window.length < WEEK:
        when = "For the full cut, give --history 7d or more, or set --min-history"
    yield Note(PARTIAL_WEEK, f"{have}, so no request falls by more than half. {when}.")


def _memory_problems(subject: Subject, evidence: Evidence) -> Iterator[Note]:
    if signs := evidence.shortages:
        worst = max(signs, key=lambda each: (each.memory, each.time))
        others = len({each.pod for each in signs}) - 1
        more = f", and {others:,} more of its pods showed such a sign" if others else ""
        until = max(each.time for each in signs) + subject.window.length
        yield Note(
            "memory-shortage",
            f"On {format_time(worst.time)[:10]}, pod {worst.pod} {worst.sign}{more}. Memory is not "
            f"lowered until {format_time(until)[:10]}, when that leaves the window.",
        )
    yield from (note for note in evidence.hpa.notes if blocks_cut([note], "memory"))
    spec = subject.workload.spec
    filled_early = spec.has_memory_volume and any(each.role == "init" for each in spec.containers)
    if filled_early and subject.container.role == "main" and evidence.memory.held_by_pod is None:
        yield Note(
            "memory-volume",
            "What an init container leaves in a memory-backed emptyDir shows only in the pod's "
            "own cgroup, and the history has no series for that, so memory is not lowered.",
        )


def _roughly(duration: int) -> str:
    unit = 60_000 if duration >= 60_000 else 1000
    return format_duration(round(max(0, duration) / unit) * unit, terms=2)


def _thin_history(have: str, needed: str) -> Note:
    message = f"Only {have}; {needed} needed. Figures are provisional and none is lowered."
    return Note("thin-history", message)
