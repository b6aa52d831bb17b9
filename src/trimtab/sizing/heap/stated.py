"""Works out what a heap setting alone demands of its container's memory limit."""

from typing import NamedTuple

from trimtab.base.resources import MI, round_up
from trimtab.k8s.runtimes.model import Runtime, RuntimeName


class HeapNeeds(NamedTuple):
    room: float  # the heap that is collected at a usual rate, as a multiple of the live data
    overhead: float  # the usual memory outside the heap
    overhead_share: float  # of the heap, on top of that, for the collector's own structures
    fills: bool  # the runtime grows into its whole heap, however little data is live


NEEDS: dict[RuntimeName, HeapNeeds] = {
    "jvm": HeapNeeds(room=2.5, overhead=160 * MI, overhead_share=0.08, fills=True),
    "go": HeapNeeds(room=2.5, overhead=16 * MI, overhead_share=0.1, fills=False),
    "node": HeapNeeds(room=2, overhead=128 * MI, overhead_share=0.1, fills=False),
}
OUTSIDE_HEADROOM = 1.25  # over the memory that was measured outside the heap


def overhead(runtime: Runtime, heap: float, reported: float | None = None) -> float:
    """Returns the memory to allow outside a heap. `reported` is what the runtime counts there."""
    needs = NEEDS[runtime.name]
    # Neither metrics nor flags count stacks and malloc, which are about half the usual overhead.
    counted = max((reported or 0) * OUTSIDE_HEADROOM, runtime.off_heap)
    return needs.overhead_share * heap + max(needs.overhead, counted + needs.overhead / 2)


def least_limit(runtime: Runtime | None) -> float:
    """Returns the largest heap that a spec states plus its overhead, or 0 if it states none."""
    if not runtime:
        return 0
    heap = max([runtime.size or 0, *(each.size or 0 for each in runtime.initial)])
    return heap and round_up("memory", heap + overhead(runtime, heap))
