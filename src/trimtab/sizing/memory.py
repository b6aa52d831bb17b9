"""Adjusts a memory estimate for peaks, page cache, pod-level memory, OOM kills and evictions.

The working set includes page cache that the kernel can take back, and leaves out what the pod holds
outside its containers. A container that was OOM-killed or evicted needed more than its samples
show, which is often no spike at all.
"""

from typing import NamedTuple

from trimtab.base.notes import Note
from trimtab.base.resources import MI, Resources, describe, round_up
from trimtab.base.times import DAY, format_duration, format_time
from trimtab.k8s.workloads import OomKill
from trimtab.sizing.estimates import Subject
from trimtab.sizing.evidence import Evidence
from trimtab.sizing.settings import Settings

_MIN_BUMP = 100 * MI
_MAX_RAISES = 3
_HEADROOM = 1.15  # over a peak that the estimate did not see


class OomFloor(NamedTuple):
    amount: float  # the least memory that its OOM kills call for
    note: Note


def memory_need(
    estimate: float | None,
    evidence: Evidence,
    current: Resources,
    oom: OomFloor | None,
    notes: list[Note],
    leaking: bool,
) -> float | None:
    """Returns the memory to request, or None to keep the present request. Explains in `notes`."""
    if oom:
        notes.append(oom.note)
        if oom.note.code == "oom-raises-capped":
            return None
    used = evidence.memory_in_shortages
    floor = max(oom.amount if oom else 0, used * _HEADROOM)
    if estimate is None and not floor:
        return None
    amount = max(estimate or 0, evidence.revision_peak or 0)
    if amount > (estimate or 0) and amount > floor:
        message = f"Memory is no lower than the current revision's peak, {_text(amount)}."
        notes.append(Note("memory-peak", message))
    amount = _without_cache(amount, evidence, current, notes, short=bool(floor) or leaking)
    if held := evidence.memory.held_by_pod:
        message = (
            f"Its pod holds {_text(held)} more than its containers show, as files in a "
            "memory-backed emptyDir do, and this request covers that too."
        )
        notes.append(Note("pod-memory", message))
        amount += held
    return max(amount, floor)


def _without_cache(
    amount: float, evidence: Evidence, current: Resources, notes: list[Note], *, short: bool
) -> float:
    """Caps the amount so that page cache causes no raise. Nor is cache cut: databases need it."""
    request, limit = current.requests.memory or 0, current.limits.memory
    peak, without = evidence.usage.memory_max or 0, evidence.memory.peak_without_cache
    if without is not None and without < peak:
        message = (
            f"About {_text(peak - without)} of its {_text(peak)} working set is page cache, which "
            f"the kernel can take back. That raises nothing, and is not cut; the rest is at most "
            f"{_text(without)}."
        )
        notes.append(Note("page-cache", message))
        return min(amount, max(request, without * _HEADROOM))
    survives = evidence.near_memory_limit >= DAY and not (short or evidence.shortages)
    if without is None and survives and limit and peak <= limit < amount:
        message = (
            f"It has run close to its memory limit for "
            f"{format_duration(evidence.near_memory_limit, terms=1)} with no OOM kill, as page "
            "cache does, so the limit stays. The metric container_memory_rss would tell."
        )
        notes.append(Note("page-cache", message))
        return limit
    return amount


def relevant_oom_kills(
    subject: Subject, settings: Settings, *, thin_history: bool
) -> list[OomKill]:
    """Returns the OOM kills within --oom-history, or else the window (all, if history is thin)."""
    if settings.oom_history is not None:
        oldest = subject.window.end - 1 - settings.oom_history
    else:
        oldest = 0 if thin_history else subject.window.start
    return [each for each in subject.oom_kills if each.time >= oldest]


def recorded_size(oom_kill: OomKill) -> float:
    """Returns the limit (or request) at an OOM kill, or 0 if unknown or the node ran short."""
    return 0 if oom_kill.node_memory else oom_kill.limit or oom_kill.request or 0


def _likely_size(oom_kill: OomKill, subject: Subject, peak: float | None) -> float:
    """Estimates memory at an OOM kill from the peak and that time's pods, so no raise compounds."""
    if oom_kill.node_memory:
        return peak or oom_kill.request or 0
    then = (
        each.resources.limits.memory or each.resources.requests.memory or 0
        for pod in subject.workload.pods
        if pod.created <= oom_kill.time and not pod.resized
        for each in pod.spec.containers
        if each.name == oom_kill.container
    )
    return max([peak or 0, *then])


def oom_floor(
    oom_kills: list[OomKill], subject: Subject, peak: float | None, ratio: float
) -> OomFloor | None:
    """Returns a memory floor: the largest size at an OOM kill, raised by `ratio`, or None."""
    sizes = (recorded_size(each) or _likely_size(each, subject, peak) for each in oom_kills)
    sized = [(size, each) for size, each in zip(sizes, oom_kills, strict=True) if size]
    raised_to = max((each.raised_to for each in oom_kills), default=0)
    if not sized:
        return _already_raised(raised_to) if raised_to else None
    size, oom_kill = max(sized, key=lambda pair: (pair[0], pair[1].time))
    if _raises_tried(oom_kills) >= _MAX_RAISES:
        message = (
            f"Still OOM-killed at {_text(size)} after {_MAX_RAISES} raises of its "
            "limit, which suggests a leak, so memory is not raised again."
        )
        return OomFloor(size, Note("oom-raises-capped", message))
    amount = round_up("memory", max(size + _MIN_BUMP, size * ratio))
    if raised_to > amount:
        return _already_raised(raised_to)
    count = "once" if len(oom_kills) == 1 else f"{len(oom_kills)} times"
    used, day = _text(size), format_time(oom_kill.time)[:10]
    how = f"at {'a limit of' if oom_kill.limit else 'about'} {used} on {day}"
    if oom_kill.node_memory:
        how = (
            f"on {day}, when its node ran short: a node with {_text(oom_kill.node_memory)}"
            f" can hardly give it its limit. It {'was seen to use' if peak else 'requested'} {used}"
        )
    message = f"OOM-killed {count}, {how}, so memory needs at least {_text(amount)}."
    return OomFloor(amount, Note("oom-floor", message))


def _already_raised(request: float) -> OomFloor:
    message = f"OOM-killed, and since resized in place to {_text(request)}"
    return OomFloor(request, Note("oom-floor", f"{message}, so memory is no lower than that."))


def _raises_tried(oom_kills: list[OomKill]) -> int:
    """Counts the limit raises that failed: OOM kills at a higher limit than every earlier one."""
    raises, highest = 0, None
    for limit in (each.limit for each in oom_kills if each.limit):
        if highest is None or limit > highest:
            raises, highest = raises + (highest is not None), limit
    return raises


def _text(amount: float) -> str:
    return describe("memory", amount)
