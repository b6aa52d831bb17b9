"""The rows and sentences that the table and Markdown share."""

from typing import NamedTuple

from trimtab.base.output.text import count, printable
from trimtab.base.resources import MI, RESOURCES, Resource, label, round_up
from trimtab.base.times import format_duration, to_millis
from trimtab.features.gate.logic.spelling import unique_names
from trimtab.features.gate.model import PERCENTILES, Comparison, GateSummary

HEADER = ("Resource", "Samples", *(f"p{each}" for each in PERCENTILES), "Allowed")


class Row(NamedTuple):
    group: str
    name: str
    cells: tuple[str, ...]
    over: bool


def amount(resource: Resource, figure: float) -> str:
    whole = round_up(resource, figure)
    return f"{whole * 1000:.0f}m" if resource == "cpu" else f"{whole / MI:.0f}Mi"


def rows(summary: GateSummary) -> list[Row]:
    """Two for each container. Of a budget and a baseline, the lower is what is allowed."""
    by_limit = sorted(summary.comparisons, key=lambda each: -each.limit)
    tightest = {(each.name, each.resource): each for each in by_limit}
    found = []
    for name, each in zip(unique_names(summary.containers), summary.containers, strict=True):
        group = {"system": "System containers", "process": "Processes"}.get(each.kind)
        for resource in RESOURCES:
            figures, comparison = each[resource], tightest.get((name, resource))
            shown = [amount(resource, figures[p]) if figures else "?" for p in PERCENTILES]
            samples = str(figures.samples if figures else 0)
            found.append(
                Row(
                    group or f"Namespace {printable(each.namespace)}",
                    printable(each.name),
                    (label(resource), samples, *shown, _allowed(comparison)),
                    bool(comparison and comparison.violation),
                )
            )
    return found


def _allowed(comparison: Comparison | None) -> str:
    return amount(comparison.resource, comparison.limit) if comparison else "-"


def seconds(summary: GateSummary) -> int:
    if not (summary.start and summary.end):
        return 0
    return max(0, round((to_millis(summary.end) - to_millis(summary.start)) / 1000))


def outcome(summary: GateSummary) -> str:
    checks = count(len(summary.comparisons), "limit")
    length = format_duration(seconds(summary) * 1000)
    sentence = {
        "passed": f"Passed: within {checks} over {length}."
        if summary.comparisons
        else f"Measured for {length}.",
        "failed": f"Failed: {len(summary.violations):,} of {checks} exceeded over {length}.",
        "incomplete": "Incomplete: not everything could be measured or checked.",
        "skipped": "Skipped: nothing was measured.",
    }[summary.verdict]
    status = summary.command_status
    return f"The command failed with status {status}. {sentence}" if status else sentence
