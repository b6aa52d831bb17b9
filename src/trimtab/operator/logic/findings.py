"""Turns a cycle of rebalancing or disk pressure into findings for the ClusterPolicy's status."""

from collections.abc import Iterable, Iterator

from trimtab.base.notes import Note
from trimtab.base.shares import format_share
from trimtab.cluster.guard.model import Outcome
from trimtab.features.pressure.logic.victims import shortage
from trimtab.features.pressure.model import MEASURES, Pressure
from trimtab.features.rebalance.model.report import RebalanceReport
from trimtab.k8s.crds.policies import Finding


def of_rebalancing(report: RebalanceReport) -> Iterator[Finding]:
    for each in report.evictions:
        where = f"From {each.node} to {each.landed or each.destination}: {each.reason}"
        yield _eviction(each.namespace, each.pod, where, made=report.applied)
    for node in report.nodes:
        if node.state_before == "over":
            loads = ", ".join(f"{k} {format_share(round(v, 2))}" for k, v in node.before.items())
            why = f"; {node.why.message}" if node.why else ""
            yield Finding("overloaded", loads + why, f"node/{node.name}")
    yield from _of_notes(report.notes, "", report.applied)


def of_pressure(report: Pressure) -> Iterator[Finding]:
    for each in report.evictions:
        where = f"From {each.node}: {each.reason}"
        yield _eviction(each.namespace, each.pod, where, made=each.was_sent)
    for node in report.nodes:
        if node.verdict == "pressure":
            measure = next(each for each in MEASURES if node[each].shortfall)
            yield Finding("pressure", shortage(node, measure), f"node/{node.name}")
    for node in report.nodes:
        yield from _of_notes(node.notes, f"node/{node.name}", report.applied)
    yield from _of_notes(report.notes, "", report.applied)


def _eviction(namespace: str, pod: str, message: str, *, made: bool) -> Finding:
    return Finding("evicted" if made else "would-evict", message, f"pod/{namespace}/{pod}")


def _of_notes(notes: Iterable[Note], subject: str, acts: bool) -> Iterator[Finding]:
    """Converts notes. Missing permissions to act are expected in Report mode, and are left out."""
    for note in notes:
        if acts or note.code != Outcome.FORBIDDEN.value:
            yield Finding(note.code, note.message, subject)
