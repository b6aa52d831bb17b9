"""Computes the largest heap that a runtime takes under a memory limit."""

from trimtab.k8s.runtimes.model import Runtime
from trimtab.k8s.runtimes.table import RUNTIMES


def heap_at(runtime: Runtime, limit: float | None) -> float | None:
    """Returns the largest heap under a memory limit, or None if that is unknown or unbounded."""
    if runtime.heap == "fixed":
        return runtime.size
    if runtime.heap == "unknown" or limit is None:
        return None
    default = RUNTIMES[runtime.name].default
    if runtime.share and (runtime.exact_share or not (default and default.small_share)):
        return limit * runtime.share
    if default is None:
        return None
    heap = min(max(limit * (runtime.share or default.share), default.least), default.most)
    small_share = runtime.small_share or default.small_share
    if small_share and limit * small_share < default.least:
        heap = limit * small_share
    # The JVM raises a heap that it derived to the stated initial size.
    return max([heap, *(each.size for each in runtime.initial if each.size)])


def is_unbounded(runtime: Runtime) -> bool:
    """Whether neither a setting nor the limit bounds the heap, as in Go without GOMEMLIMIT."""
    return runtime.heap == "default" and not RUNTIMES[runtime.name].default
