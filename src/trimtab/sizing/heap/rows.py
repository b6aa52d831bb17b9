"""Decides whether a heap is resized, and describes the heap in its container's row."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from trimtab.base.notes import Note
from trimtab.base.resources import Resources, describe
from trimtab.base.shares import format_share
from trimtab.k8s.runtimes.rewriting import token_for_size
from trimtab.k8s.runtimes.table import RUNTIMES
from trimtab.sizing.cuts import PARTIAL_WEEK, lowest_step
from trimtab.sizing.evidence import Findings
from trimtab.sizing.heap.facts import BUSY_COLLECTING, heap_facts
from trimtab.sizing.heap.plans import HeapPlan
from trimtab.sizing.model import Heap, HeapChange
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import ContainerSize, SizingContext, size_container

_LEAST_CUT = 0.2  # of the heap, so that a forecast which narrows over time causes no more rollouts


@dataclass(frozen=True)
class SizedWithHeap:
    """A container's size for one heap, with the findings that still apply at that heap."""

    size: ContainerSize
    found: Findings
    plan: HeapPlan | None = None


@dataclass(frozen=True)
class HeapChoice:
    """A container's size with the heap that it has, and with the heap that it needs."""

    kept: SizedWithHeap
    resized: SizedWithHeap | None = None
    obstacle: str = ""  # a sentence on why `--resize-heap` cannot change this heap
    resizes: bool = False

    @property
    def chosen(self) -> SizedWithHeap:
        return self.resized if self.resized and self.resizes else self.kept

    def checked(self, final: Resources) -> "HeapChoice":
        """Returns this choice, or keeps the heap if the pod's final sizes do not suit a new one."""
        if not (self.resizes and (plan := self.chosen.plan)):
            return self
        request, limit = final.requests.memory or 0, final.limits.memory or math.inf
        if plan.grows:
            if limit >= plan.least_limit and request >= plan.least_request(None):
                return self
            why = "Its memory may not rise far enough for that, so the heap stays."
        else:
            kept = self.kept.size.resources
            if request < (kept.requests.memory or 0) or limit < (kept.limits.memory or 0):
                return self
            why = "Its memory request and limit may not fall, so the heap stays too."
        return replace(self, resizes=False, obstacle=why)

    def described(self, final: Resources) -> tuple[Heap | None, list[Note]]:
        """Returns the row's heap and the notes on it, once the container's size is final."""
        if not (plan := self.chosen.plan):
            return None, []
        facts, limit = plan.facts, final.limits.memory
        heap = Heap(
            runtime=facts.runtime.name,
            live=facts.usage.peak_live,
            live_is_upper_bound=facts.usage.live_is_upper_bound,
            resizable=not self.obstacle,
            current=facts.current,
            needed=facts.needed,
            recommended=plan.heap_under(limit),
            frees=self._frees(),
            too_small=facts.too_small,
            gc_share=facts.usage.gc_share,
            least_limit=plan.least_limit or None,
            changes=tuple(_changes(plan, limit)),
        )
        return heap, list(self._notes(plan, heap, limit))

    def _frees(self) -> float | None:
        if not self.resized:
            return None
        kept = self.kept.size
        before = min(kept.resources.requests.memory or 0, kept.need.memory or 0)
        after = self.resized.size.need.memory or before
        return before - after if after < before else None

    def _limit_with_new_heap(self) -> float:
        return (self.resized and self.resized.size.resources.limits.memory) or math.inf

    def _notes(self, plan: HeapPlan, heap: Heap, limit: float | None) -> Iterator[Note]:
        facts, smaller = plan.facts, self.resized and self.resized.plan
        live, current = _text(heap.live), _text(heap.current)
        live = f"at most {live}" if facts.usage.live_is_upper_bound else live
        share = format_share(round(heap.gc_share or 0, 2))
        advice = self.obstacle or "--resize-heap would make the change."
        if heap.too_small:
            text = f"Its heap of {current} is too small for {live} of live data"
            if heap.gc_share and heap.gc_share >= BUSY_COLLECTING:
                text += f", and it spends {share} of its time collecting"
            text += f"; it needs {_text(heap.needed)}."
            yield Note("heap-too-small", f"{text} {advice}" if smaller and not plan.new else text)
        elif heap.needed and (heap.gc_share or 0) >= BUSY_COLLECTING:
            text = f"It spends up to {share} of its time collecting, so its heap is not shrunk."
            yield Note("heap-busy", text)
        if plan.new:
            flags = " and ".join(f"{each.old} becomes {each.new}" for each in heap.changes)
            text = f"The heap goes from {current} to {_text(plan.new)}, for {live} of live data"
            yield Note("heap-resized", f"{text}: {flags}. That restarts its pods.")
        elif smaller and heap.frees:
            text = f"A heap of {_text(smaller.new)} rather than {current} would hold its {live}"
            text += f" of live data, and free {_text(heap.frees)} a pod."
            yield Note("heap-oversized", f"{text} {advice}")
        elif smaller and (lower := self._limit_with_new_heap()) < (limit or 0) * (1 - _LEAST_CUT):
            text = f"A heap of {_text(smaller.new)} rather than {current} would let its limit fall"
            text += f" to {_text(lower)}. That would free no requested memory."
            yield Note("heap-holds-limit", f"{text} {advice}")
        if limit and facts.runtime.heap == "fixed" and (heap.recommended or 0) >= limit:
            text = f"Its heap of {_text(heap.recommended)} does not fit its limit of {_text(limit)}"
            yield Note("heap-over-limit", f"{text}, so it is OOM-killed before the heap is full.")


def size_with_heap(found: Findings, context: SizingContext, settings: Settings) -> HeapChoice:
    """Sizes a container. With a managed runtime, it is also sized for the heap that it needs."""
    subject, evidence, _ = found
    facts = None
    if "memory" in settings.resources:
        facts = heap_facts(subject, evidence, context.current, settings)
    if not facts:
        return HeapChoice(SizedWithHeap(size_container(*found, context, settings), found))

    def sized(plan: HeapPlan) -> SizedWithHeap:
        applies = plan.without_larger_heaps(found)
        return SizedWithHeap(size_container(*applies, context, settings, plan), applies, plan)

    plan = HeapPlan.of(facts, evidence, context.current)
    kept = sized(plan)
    if not (new := _new_heap(plan, kept.size, settings)):
        return HeapChoice(kept)
    obstacle = _obstacle(plan, found, context)
    resizes = settings.resize_heap and not obstacle
    return HeapChoice(kept, sized(replace(plan, new=new)), obstacle, resizes)


def _new_heap(plan: HeapPlan, kept: ContainerSize, settings: Settings) -> float | None:
    """Returns the heap to change to, as far as the evidence allows, or None to keep the heap."""
    facts = plan.facts
    current, new = facts.current, facts.needed
    if not (current and new) or not facts.certain:
        return None
    if facts.too_small:
        return new if new > current else None
    if "memory" not in kept.may_lower or kept.oom_killed:
        return None
    if not facts.whole_week or any(note.code == PARTIAL_WEEK for note in kept.notes):
        new = max(new, lowest_step("memory", current))
    return new if new < current * (1 - max(settings.min_change, _LEAST_CUT)) else None


def _obstacle(plan: HeapPlan, found: Findings, context: SizingContext) -> str:
    """Says why a heap cannot be rewritten and where to change it, or returns "" if it can be."""
    runtime = plan.facts.runtime
    if "memory" in context.fixed or "memory" in context.scale_out_usage:
        return "An HPA scales on its memory, so the heap is left."
    if found.subject.container.injected:
        return "Change the heap in the injector's settings."
    if not (flag := runtime.flag):
        rules = RUNTIMES[runtime.name]
        name = rules.flags[0].name if rules.flags else rules.variables[0]
        return f"Its spec has no heap flag for --resize-heap to rewrite; add {name}."
    is_percentage = runtime.heap == "share" and "percentage" in flag.token.lower()
    fixed = [each for each in (flag, *runtime.initial) if each.size and not each.rewritable]
    if not (flag.rewritable and (flag.size or (is_percentage and plan.now.limits.memory))):
        fixed.append(flag)
    if fixed:
        return f"Change {fixed[0].name or 'the heap'} by hand, in {fixed[0].location}."
    return ""


def _changes(plan: HeapPlan, limit: float | None) -> Iterator[HeapChange]:
    """Yields the flags that give the new heap under this limit. No initial heap stays above it."""
    runtime, new = plan.facts.runtime, plan.new
    if not (new and (flag := runtime.flag)):
        return
    if flag.size or not limit:
        token = token_for_size(flag, new)
    else:
        token = f"{flag.token.rpartition('=')[0]}={math.ceil(1000 * new / limit) / 10}"
    yield HeapChange(flag.location, flag.token, token)
    for each in runtime.initial:
        # An initial heap that equals the largest is meant to, so that the heap never has to grow.
        if each.size and (each.size > new or each.size == flag.size):
            yield HeapChange(each.location, each.token, token_for_size(each, new))


def _text(amount: float | None) -> str:
    return describe("memory", amount or 0)
