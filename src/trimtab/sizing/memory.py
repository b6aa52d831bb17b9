"""Turns a memory estimate into a need, since a working set is not the whole truth.

The working set includes page cache that the kernel can take back, and leaves out what the pod
holds outside its containers. A container that was killed or evicted needed more than it shows.
"""

from trimtab.base.notes import Note
from trimtab.base.resources import Resources, describe
from trimtab.base.times import DAY, format_duration
from trimtab.sizing.evidence import Evidence
from trimtab.sizing.oom import OomFloor

_HEADROOM = 1.15  # over a peak that the estimate did not see


def memory_need(
    estimate: float | None,
    evidence: Evidence,
    current: Resources,
    killed: OomFloor | None,
    notes: list[Note],
    *,
    leaking: bool,
) -> float | None:
    """None means that memory stays as it is. Each step that decides adds to `notes`."""
    if killed:
        notes.append(killed.note)
        if killed.note.code == "oom-raises-capped":
            return None
    used = evidence.memory_in_shortages
    floor = max(killed.amount if killed else 0, used * _HEADROOM)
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
    """Page cache raises nothing. It is not cut either, since a database is slow without it."""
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


def _text(amount: float) -> str:
    return describe("memory", amount)
