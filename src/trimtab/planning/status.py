"""The status of a row, which sums up how its present size compares with its need."""

from collections.abc import Iterator

from trimtab.model.notes import Note
from trimtab.model.report import Status
from trimtab.model.resources import RESOURCES, Resource, Resources, describe
from trimtab.model.workloads import Workload
from trimtab.sizing.estimates import Estimate
from trimtab.sizing.evidence import Findings
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import Sized

_STARVED_CPU = 1.05  # of the request, at the 95th percentile


def judge(
    workload: Workload,
    now: Resources,
    recommended: Resources,
    size: Sized,
    found: Findings,
    settings: Settings,
) -> tuple[Status, list[Note]]:
    """Gives the status, and the notes that explain it."""
    starvation = list(_starvation(now, found, settings))
    starved = bool(starvation) or _held_at_limit(now, size, found.estimate)
    return _status(workload, now, size, starved=starved), starvation


def _starvation(now: Resources, found: Findings, settings: Settings) -> Iterator[Note]:
    """Usage above the request, unless the estimate says that it is over."""
    p95, peak = found.evidence.usage.cpu_p95 or 0, found.evidence.revision_peak or 0
    cpu, memory = now.requests.cpu, now.requests.memory
    short = [r for r in settings.resources if _expects_over(found.estimate, r, now.requests[r])]
    if "memory" in short and memory and peak > memory:
        message = f"Memory peaks at {describe('memory', peak)}"
        yield Note("starved", f"{message}, above its request of {describe('memory', memory)}.")
    if "cpu" in short and cpu and p95 > cpu * _STARVED_CPU:
        message = f"CPU's 95th percentile is {describe('cpu', p95)}"
        yield Note("starved", f"{message}, above its request of {describe('cpu', cpu)}.")


def _held_at_limit(now: Resources, size: Sized, estimate: Estimate) -> bool:
    """A request that equals the limit caps usage, and so an estimate can only come near it."""
    nearly = (now.requests.cpu or 0) / _STARVED_CPU
    at_limit = any(note.code == "at-cpu-limit" for note in size.notes)
    return at_limit and _expects_over(estimate, "cpu", nearly)


def _expects_over(estimate: Estimate, resource: Resource, amount: float | None) -> bool:
    expected = estimate.amounts[resource]
    return expected is None or expected > (amount or 0)


def _status(workload: Workload, current: Resources, size: Sized, *, starved: bool) -> Status:
    if size.killed:
        return "oom-killed"
    if starved:
        return "starved"
    needs = [current.requests[r] for r in RESOURCES if size.need[r] is not None]
    if not needs or not workload.settings_known:
        return "unknown"
    if not all(needs):
        return "unset"
    if size.provisional:
        return "unknown"
    new, old = (each.limits.memory or 0 for each in (size.resources, current))
    if size.spare or new < old:
        return "oversized"
    return "undersized" if size.short or new > old else "ok"
