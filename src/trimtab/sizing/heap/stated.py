"""Works out what a heap setting alone demands of its container's memory limit."""

from trimtab.base.resources import round_up
from trimtab.k8s.runtimes.model import Runtime
from trimtab.k8s.runtimes.table import RUNTIMES

OUTSIDE_HEADROOM = 1.25  # over the memory that was measured outside the heap


def overhead(runtime: Runtime, heap: float, reported: float | None = None) -> float:
    """Returns the memory to allow outside a heap. `reported` is what the runtime counts there."""
    rules = RUNTIMES[runtime.name]
    # Neither metrics nor flags count stacks and malloc, which are about half the usual overhead.
    counted = max((reported or 0) * OUTSIDE_HEADROOM, runtime.off_heap)
    return rules.overhead_share * heap + max(rules.overhead, counted + rules.overhead / 2)


def least_limit(runtime: Runtime | None) -> float:
    """Returns the largest heap that a spec states plus its overhead, or 0 if it states none."""
    if not runtime:
        return 0
    heap = max([runtime.size or 0, *(each.size or 0 for each in runtime.initial)])
    return heap and round_up("memory", heap + overhead(runtime, heap))
