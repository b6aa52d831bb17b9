"""Decides a row's status, which sums up how its present size compares with its need."""

from collections.abc import Iterator

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, SIDES, Resource, Resources, describe
from trimtab.features.recommend.model.report import Status
from trimtab.k8s.workloads import Workload
from trimtab.sizing.cuts import blocks_cut
from trimtab.sizing.estimates import Estimate
from trimtab.sizing.evidence import Evidence, Findings
from trimtab.sizing.model import Heap
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import ContainerSize

_STARVED_CPU = 1.05  # of the request, at the 95th percentile


def row_status(
    workload: Workload,
    now: Resources,
    recommended: Resources,
    size: ContainerSize,
    found: Findings,
    settings: Settings,
) -> tuple[Status, list[Note]]:
    """Returns a container's status, such as "oversized", and notes on usage above its requests."""
    starvation = list(_starvation(now, found, settings))
    at_limit = not found.evidence.hpa.enough_cpu and _held_at_limit(now, size, found.estimate)
    starved = bool(starvation) or at_limit
    return _status(workload, now, recommended, size, starved=starved), starvation


def with_heap(status: Status, heap: Heap | None) -> Status:
    """Returns a container's status, given what only its runtime's metrics show."""
    if heap and heap.too_small and status != "oom-killed":
        return "starved"
    return "oversized" if heap and heap.frees and status == "ok" else status


def _starvation(now: Resources, found: Findings, settings: Settings) -> Iterator[Note]:
    """Yields a note for usage above the request, unless the estimate expects that to end."""
    evidence = found.evidence
    p95, peak = evidence.usage.cpu_p95 or 0, evidence.memory_to_cover(evidence.revision_peak)
    used = evidence.memory_in_shortages
    cpu, memory = now.requests.cpu, now.requests.memory
    short = [r for r in settings.resources if _expects_over(found.estimate, r, now.requests[r])]
    if "memory" in settings.resources and memory and used > memory:
        message = f"It used {describe('memory', used)} of memory"
        yield Note("starved", f"{message}, above its request of {describe('memory', memory)}.")
    elif memory and peak > memory and ("memory" in short or evidence.memory.held_by_pod):
        message = f"{_peak_name(evidence)} peaks at {describe('memory', peak)}"
        yield Note("starved", f"{message}, above its request of {describe('memory', memory)}.")
    if "cpu" in short and cpu and p95 > cpu * _STARVED_CPU:
        message = f"CPU's 95th percentile is {describe('cpu', p95)}"
        yield Note("starved", f"{message}, above its request of {describe('cpu', cpu)}.")


def _peak_name(evidence: Evidence) -> str:
    """Returns a note's words for the memory peak, which may not be the working set's maximum."""
    if evidence.memory.held_by_pod:
        return "With what its pod holds, memory"
    if evidence.memory_to_cover(evidence.revision_peak) < (evidence.revision_peak or 0):
        return "Without page cache, memory"
    current = evidence.revision_peak != evidence.usage.memory_max
    return "In the current revision, memory" if current else "Memory"


def _held_at_limit(now: Resources, size: ContainerSize, estimate: Estimate) -> bool:
    """Whether a container is at its CPU limit, with an estimate near or above its request."""
    nearly = (now.requests.cpu or 0) / _STARVED_CPU
    at_limit = any(note.code == "at-cpu-limit" for note in size.notes)
    return at_limit and _expects_over(estimate, "cpu", nearly)


def _expects_over(estimate: Estimate, resource: Resource, amount: float | None) -> bool:
    expected = estimate.amounts[resource]
    return expected is None or expected > (amount or 0)


def _status(
    workload: Workload,
    now: Resources,
    recommended: Resources,
    size: ContainerSize,
    *,
    starved: bool,
) -> Status:
    if size.oom_killed:
        return "oom-killed"
    if size.placeholder:
        return "ok"
    if starved:
        return "starved"
    needs = [now.requests[r] for r in RESOURCES if size.need[r] is not None]
    if not needs or not workload.settings_known:
        return "unknown"
    if not all(needs):
        return "unset"
    if blocks_cut(size.notes, "cpu"):
        return "unknown"
    changes = [
        (new[side][r] or 0) - (now[side][r] or 0)
        for new in (size.resources, recommended)
        for side in SIDES
        for r in RESOURCES
    ]
    # A row that needs more of one resource and less of the other goes by the one that can hurt.
    if size.undersized or max(changes) > 0:
        return "undersized"
    if blocks_cut(size.notes, "memory"):
        if blocks_cut((note for note in size.notes if note.code != "hpa-more-load"), "memory"):
            return "unknown"
        # The history is whole and healthy. Memory only waits to be measured under the new load.
        return "oversized" if min(changes) < 0 else "ok"
    return "oversized" if size.oversized or min(changes) < 0 else "ok"
