"""Describes the heaps of JVM, Go and Node.js containers, for all the human-readable formats."""

from typing import NamedTuple

from trimtab.base.notes import Note
from trimtab.base.output.text import count, printable
from trimtab.base.resources import GI
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.features.recommend.output import wording
from trimtab.k8s.runtimes.table import RUNTIMES
from trimtab.sizing.model import Heap

_RUNTIMES: dict[str, str] = {name: rules.title for name, rules in RUNTIMES.items()}
_KEY_NOTES = (
    "heap-too-small",
    "heap-over-limit",
    "heap-unknown",
    "heap-live-zero",
    "heap-no-live-data",
    "heap-holds-limit",
)


class HeapFigures(NamedTuple):
    """The figures of a heap in one pod, as text."""

    runtime: str
    live: str
    size: wording.FigureChange
    needed: str
    frees: str  # empty if a smaller heap would free nothing more than the row does


def figures(heap: Heap) -> HeapFigures:
    live, now, needed, then = (
        wording.amount("memory", each)
        for each in (heap.live, heap.current, heap.needed, heap.recommended)
    )
    return HeapFigures(
        runtime=_RUNTIMES.get(heap.runtime, printable(heap.runtime)),
        live=f"at most {live}" if heap.live and heap.live_is_upper_bound else live,
        size=wording.FigureChange(now, "" if then in (now, wording.UNKNOWN) else then),
        needed=needed,
        frees=wording.amount("memory", frees) if (frees := _still_frees(heap)) else "",
    )


def _still_frees(heap: Heap) -> float:
    """Returns what a smaller heap would free in a pod, unless the row already resizes the heap."""
    return 0 if heap.changes else heap.frees or 0


def phrases(heap: Heap) -> list[str]:
    """Sums up a heap in a few phrases, which a table shows with the container's row."""
    shown = figures(heap)
    size = f"heap too small: {shown.size}" if heap.too_small else f"heap {shown.size}"
    return [
        f"{shown.runtime} {size}",
        *([] if heap.needed is None else [f"needs {shown.needed}"]),
        f"live data {shown.live}",
        *([f"could free {shown.frees} a pod"] if shown.frees else []),
    ]


def facts(heap: Heap) -> list[tuple[str, str]]:
    """Lists a heap's figures with their labels, for the view of a single container."""
    shown = figures(heap)
    found = [("live data", shown.live), ("heap", str(shown.size)), ("heap needed", shown.needed)]
    if shown.frees:
        found.append(("a smaller heap would free", shown.frees))
    if heap.gc_share is not None:
        found.append(("time collecting, worst hour", f"{heap.gc_share:.1%}"))
    return found


def title(heap: Heap) -> str:
    return f"{figures(heap).runtime} heap of one pod{': too small' * heap.too_small}"


def flag_changes(heap: Heap) -> list[str]:
    """Describes each flag that `--resize-heap` rewrites, such as "in JAVA_OPTS, A → B"."""
    return [printable(f"in {each.location}, {each.old} → {each.new}") for each in heap.changes]


def key_notes(row: Recommendation) -> list[Note]:
    """Picks the notes that say what is wrong with a row's heap, or what is missing to size it."""
    return [note for note in row.notes if note.code in _KEY_NOTES]


def saving(report: Report) -> str:
    """Says what smaller heaps would free over all pods, or gives "" if that is nothing."""
    totals = {
        "--resize-heap": _total(report, resizable=True),
        "Heaps changed by hand": _total(report, resizable=False),
    }
    return " ".join(f"{means} would free {total}." for means, total in totals.items() if total)


def _total(report: Report, *, resizable: bool) -> str:
    frees = [
        (_still_frees(heap), row.replicas)
        for row in report.containers
        if (heap := row.heap) and heap.resizable == resizable and row.role != "init"
    ]
    if not (counted := [amount * pods for amount, pods in frees if amount and pods]):
        return ""
    bound = "at least " * any(amount and pods is None for amount, pods in frees)
    gib = max(sum(counted) / GI, 0.01)
    return f"{bound}{gib:,.2f} GiB more, in {count(len(counted), 'container')}"
