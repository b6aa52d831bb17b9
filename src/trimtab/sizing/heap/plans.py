"""Turns the facts on a heap into floors for its container's memory request and limit."""

import math
from dataclasses import dataclass, replace

from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.resources import MI, Resources, describe, round_up
from trimtab.k8s.runtimes.heap import heap_at
from trimtab.k8s.runtimes.table import RUNTIMES
from trimtab.sizing.cuts import lowest_step
from trimtab.sizing.evidence import Evidence, Findings
from trimtab.sizing.heap import stated
from trimtab.sizing.heap.facts import HeapFacts, memory_limits

_LARGER_HEAP = 1.05  # a heap that took this much more than the planned one had another setting


@dataclass(frozen=True)
class HeapPlan:
    """The memory that a container needs for its present heap, or for the heap `new`."""

    facts: HeapFacts
    now: Resources
    outside: float  # the memory that was measured outside the heap, or 0
    new: float | None = None

    @classmethod
    def of(cls, facts: HeapFacts, evidence: Evidence, now: Resources) -> "HeapPlan":
        return cls(facts, now, _outside_heap(facts, evidence, now))

    @property
    def grows(self) -> bool:
        return (self.new or 0) > (self.facts.current or 0)

    def heap_under(self, limit: float | None) -> float | None:
        """Returns the heap that the container gets when it starts under this memory limit."""
        if self.new or not self.facts.trusted:
            return self.new or self.facts.current
        return heap_at(self.facts.runtime, limit) or self.facts.current

    def with_overhead(self, heap: float) -> float:
        """Returns the memory that the container needs once a heap of this size is full."""
        usual = stated.overhead(self.facts.runtime, heap, self.facts.usage.outside_heap)
        return round_up("memory", heap + max(usual, self.outside * stated.OUTSIDE_HEADROOM))

    @property
    def least_limit(self) -> float:
        """The lowest safe memory limit. It is above the present limit only for a larger heap."""
        facts, old = self.facts, self.now.limits.memory or 0
        if self.new:
            least = self.with_overhead(self.new)
            return least if self.grows or not old else min(old, least)
        if facts.missing or not facts.needed or not old:
            return old
        if facts.runtime.heap == "fixed":
            return min(old, self.with_overhead(facts.current or old))
        unsafe, safe = 0, math.ceil(old / MI)
        while safe - unsafe > 1:
            middle = (unsafe + safe) // 2
            unsafe, safe = (unsafe, middle) if self._holds(middle * MI) else (middle, safe)
        return min(old, max(safe * MI, 0 if facts.whole_week else lowest_step("memory", old)))

    def _holds(self, limit: float) -> bool:
        """Whether the heap that follows this limit is large enough, and fits under the limit."""
        runtime, needed = self.facts.runtime, self.facts.needed or 0
        heap = self.heap_under(limit) or 0
        taken = heap if RUNTIMES[runtime.name].fills_heap else needed
        return heap >= needed and limit >= max(
            self.with_overhead(taken), stated.least_limit(runtime)
        )

    def least_request(self, limit: float | None) -> float:
        """Returns the request that covers the heap which the runtime will grow into, or 0."""
        runtime = self.facts.runtime
        if self.grows:
            return self.with_overhead(self.new or 0)
        heap = self.new or heap_at(runtime, limit)
        if not heap or not RUNTIMES[runtime.name].fills_heap:
            return 0
        full = self.with_overhead(heap)
        return min(full, self.now.requests.memory or full, limit or full)

    def request_note(self, request: float, limit: float | None) -> Note:
        heap = describe("memory", self.heap_under(limit) or 0)
        return Note(
            "heap-request",
            f"Memory is no lower than {describe('memory', request)}, for a "
            f"{RUNTIMES[self.facts.runtime.name].title} heap that may grow to {heap}, and the "
            "memory outside that heap.",
        )

    def without_larger_heaps(self, found: Findings) -> Findings:
        """Returns the findings without the memory that only a larger heap than this one took.

        So the old working set is no floor for a smaller heap, and is no reason for a raise later.
        """
        facts, limit = self.facts, max(memory_limits(found.subject, self.now), default=None)
        heap = self.heap_under(limit)
        bounded = facts.trusted and (self.new or facts.runtime.heap != "default" or facts.needed)
        if not (bounded and heap and facts.largest_seen > heap * _LARGER_HEAP):
            return found
        subject, evidence, estimate = found
        peak, most = heap + self.outside, self.with_overhead(heap)
        usage = evidence.usage
        evidence = replace(
            evidence,
            usage=structs.replace(usage, memory_max=_at_most(usage.memory_max, peak)),
            revision_peak=_at_most(evidence.revision_peak, peak),
        )
        amounts = estimate.amounts.replace("memory", _at_most(estimate.amounts.memory, most))
        return Findings(subject, evidence, replace(estimate, amounts=amounts))


def _at_most(amount: float | None, most: float) -> float | None:
    return amount and min(amount, most)


def _outside_heap(facts: HeapFacts, evidence: Evidence, now: Resources) -> float:
    """Returns the working set outside the heap, most of which no runtime's metrics count."""
    usage, peak = facts.usage, evidence.usage.memory_max or 0
    if not facts.largest_seen:
        return 0
    # Page cache stays covered as far as the request covers it now, and raises nothing.
    if (without_cache := evidence.memory.peak_without_cache) is not None:
        peak = min(peak, max(without_cache, now.requests.memory or 0))
    # A heap that is committed but was never touched is not in the working set.
    resident = facts.largest_seen if peak >= facts.largest_seen else usage.peak_used or 0
    outside = max(0, peak - resident)
    if facts.current and (revision := evidence.revision_peak or 0) < peak:
        outside = max(outside, revision - facts.current)
    return outside
