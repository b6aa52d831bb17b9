"""Renders the diff of `apply --files`, and its Markdown summary for a pull request.

The diff may go to a log, so it hides what may be credentials.
"""

import difflib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from trimtab.base.output.markdown import code, collapsible, escape, table
from trimtab.base.output.text import count, name, printable
from trimtab.base.resources import GI, RESOURCES, SIDES, Resource, label
from trimtab.features.apply.model.file_plan import EditOutcome, FileChange, FilePlan, State
from trimtab.features.apply.output.masking import MaskedText
from trimtab.features.recommend.logic.hpa import describe_conversion
from trimtab.features.recommend.logic.patches import (
    by_workload,
    changes,
    describe_heap_changes,
    staged_patches,
    tuned_change,
)
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.features.recommend.output import wording
from trimtab.features.recommend.output.as_markdown import figures

_CHANGES = ["Container", "CPU request", "Memory request", "Limit changes", "Files"]
_EVIDENCE = ["Container", "Status", "CPU p95", "CPU peak", "Memory peak", "OOM kills", "Coverage"]
_UNCHANGED: dict[State, str] = {
    "already": "already as recommended",
    "skipped": "left",
    "absent": "not in the folder",
    "elsewhere": "to change elsewhere",
}


def headline(plan: FilePlan) -> str:
    """Counts the workloads by outcome, in one sentence."""
    counts = Counter(outcome.state for outcome in plan.outcomes)
    changed = f"Changes {count(counts['changed'], 'workload')} in {count(len(plan.files), 'file')}"
    others = (f"{counts[state]:,} {words}" for state, words in _UNCHANGED.items() if counts[state])
    return "; ".join([changed if plan.files else "Changes nothing", *others]) + "."


def summary(report: Report, plan: FilePlan) -> str:
    def having(state: State) -> list[EditOutcome]:
        return [each for each in plan.outcomes if each.state == state]

    def unchanged(state: State) -> str:
        return "\n\n".join(_unchanged(report, each) for each in having(state))

    rows = [row for each in having("changed") for row in each.rows]
    blocks = [
        f"## Resource requests for {escape(wording.source(report))}",
        *(f"> **{warning}**" for warning in wording.warnings(report)),
        f"{headline(plan)} Based on {escape(wording.basis(report))}.",
        _totals(report, rows),
        _changes(report, having("changed")),
        _heaps(rows),
        _conversions(rows),
        _evidence(rows),
        *(f"**Note:** {escape(note.message)}" for note in report.notes),
        *(f"**Note:** {escape(printable(note))}" for note in plan.notes),
        f"### Left as they are\n\n{unchanged('skipped')}" if having("skipped") else "",
        collapsible("Not in the folder", unchanged("absent")),
        collapsible("To change elsewhere", unchanged("elsewhere")),
        collapsible("Already as recommended", ", ".join(map(_workload, having("already")))),
    ]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _container(row: Recommendation) -> str:
    return code(f"{name(row.namespace)}/{name(row.workload)}/{name(row.container)}")


def _workload(outcome: EditOutcome) -> str:
    row = outcome.rows[0]
    return code(f"{name(row.kind)} {name(row.namespace)}/{name(row.workload)}")


def _totals(report: Report, rows: Sequence[Recommendation]) -> str:
    """States the total change in requests, summed anew as an edited report's totals are stale."""
    running = [row for row in rows if row.role != "init" and row.replicas]

    def change(resource: Resource) -> float:
        return sum(
            ((row.recommended.requests[resource] or 0) - (row.current.requests[resource] or 0))
            * (row.replicas or 0)
            for row in running
        )

    unknown = any(row.current.requests[each] is None for row in running for each in RESOURCES)
    if tuned_change(rows):  # the number of replicas changes too
        return ""
    if not running or (unknown and report.cluster.source == "file"):
        return ""
    return (
        f"Over the present replicas, requests change by {change('cpu'):+,.2f} cores and "
        f"{change('memory') / GI:+,.2f} GiB, not counting init containers."
    )


def _changes(report: Report, outcomes: Sequence[EditOutcome]) -> str:
    lines = [_CHANGES]
    for outcome in outcomes:
        files = ", ".join(code(printable(each)) for each in outcome.files)
        lines += ([_container(row), *figures(report, row), files] for row in outcome.rows)
    visible_changes = ", ".join(f"`{mark}` {meaning}" for mark, meaning in wording.MARKS.items())
    return f"{table(lines, '---')}\n\n{visible_changes}" if outcomes else ""


def _heaps(rows: Sequence[Recommendation]) -> str:
    steps = [
        f"- {_container(row)}: {escape(printable(each))}"
        for row in rows
        for each in describe_heap_changes(row)
    ]
    heading = "**The new memory sizes are safe only with these heaps. Deploy them together:**\n"
    return "\n".join([heading, *steps]) if steps else ""


def _conversions(rows: Sequence[Recommendation]) -> str:
    if tuned_change(rows):
        return "\n".join(
            ["### Autoscalers\n", *(e for own in by_workload(rows) for e in _tuned(own))]
        )
    steps = [f"- {escape(step)}" for step in wording.conversions(rows)]
    heading = "**So that scaling stays as it is, these are converted too. Deploy them together:**\n"
    return "\n".join([heading, *steps]) if steps else ""


def _tuned(rows: Sequence[Recommendation]) -> Iterator[str]:
    """Describes the change to a tuned HPA, and the order in which it is safe to deploy."""
    yield from (f"- {escape(step[0].upper() + step[1:])}." for step in wording.conversions(rows))
    if not any(changes(row, "requests", "cpu") for row in rows):
        return
    first, last = staged_patches(rows)
    if not last:
        yield "  - Deploy the autoscaler first, and then the workload."
    elif not first:
        yield "  - Deploy the workload first, and the autoscaler once every pod has the new size."
    else:
        early = "; ".join(describe_conversion(e) for patch in first for e in patch.conversions)
        yield (
            f"  - Before deploying the workload, change only {escape(printable(early))}. Deploy "
            "the rest once every pod has the new size."
        )


def _evidence(rows: Sequence[Recommendation]) -> str:
    lines, reasons = [_EVIDENCE], []
    for row in rows:
        usage = row.usage
        amounts = [wording.amount("cpu", each) for each in (usage.cpu_p95, usage.cpu_max)]
        amounts.append(wording.amount("memory", usage.memory_max))
        oom_kills = wording.UNKNOWN if usage.oom_kills is None else str(usage.oom_kills)
        coverage = wording.UNKNOWN if row.coverage is None else f"{row.coverage:.0%}"
        lines.append([_container(row), row.status, *amounts, oom_kills, coverage])
        if notes := [escape(each.message) for each in row.notes if each.code != "hpa-convert"]:
            reasons.append("\n  - ".join([f"- {_container(row)}", *notes]))
    blocks = ["### Evidence", table(lines, "---"), collapsible("Reasons", "\n".join(reasons))]
    return "\n\n".join(filter(None, blocks)) if rows else ""


def _unchanged(report: Report, outcome: EditOutcome) -> str:
    lines = [f"- {_workload(outcome)}: {escape(outcome.reason)}"]
    for row in outcome.rows:
        wanted = [
            f"{label(resource)} {side[:-1]} {wording.change(report, row, side, resource)}"
            for side in SIDES
            for resource in RESOURCES
            if changes(row, side, resource)
        ]
        wanted += map(printable, describe_heap_changes(row))
        lines.append(f"  - {code(name(row.container))}: {escape(', '.join(wanted))}")
    verb = "Change" if tuned_change(outcome.rows) else "First convert"
    lines += [f"  - {verb}, {escape(step)}" for step in wording.conversions(outcome.rows)]
    if outcome.suggestion:
        patch = ["```yaml", *map(printable, outcome.suggestion.splitlines()), "```"]
        lines += ["", *(f"  {line}" for line in patch)]
    return "\n".join(lines)


_CONTEXT = 3


@dataclass
class _Passage:
    """A range of lines around nearby edits, with the characters added before its start and end."""

    first: int
    end: int
    growth_before: int
    growth_after: int


def diff(plan: FilePlan) -> str:
    lines: list[str] = []
    for file in plan.files:
        lines += [f"--- a/{file.name}", f"+++ b/{file.name}", *_hunks(file)]
    return "".join(printable(line.expandtabs()) + "\n" for line in lines)


def _hunks(file: FileChange) -> Iterator[str]:
    """Diffs each passage separately, as difflib takes seconds over a long, repetitive file."""
    starts = [0, *accumulate(len(line) + 1 for line in file.before.split("\n"))]
    gained = 0
    before, after = _masked(file)
    for each in _passages(file, starts):
        start, end = starts[each.first], starts[each.end]
        old = _lines(file.before[start:end])
        new = _lines(file.after[start + each.growth_before : end + each.growth_after])
        for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
            (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
            line = each.first + 1
            yield f"@@ -{line + a},{a_end - a} +{line + gained + b},{b_end - b} @@"
            for tag, a, a_end, b, b_end in group:
                changed = tag != "equal"
                for number in range(each.first + a, each.first + a_end):
                    yield ("-" if changed else " ") + before.line(number, changed=changed)
                for number in range(each.first + b, each.first + b_end) if changed else ():
                    yield "+" + after.line(number + gained, changed=True)
        gained += len(new) - len(old)


def _passages(file: FileChange, starts: list[int]) -> list[_Passage]:
    passages: list[_Passage] = []
    growth = 0
    for start, end, text in file.edits:
        first = max(0, bisect_right(starts, start) - 1 - _CONTEXT)
        if not passages or first > passages[-1].end:
            passages.append(_Passage(first, first, growth, growth))
        growth += len(text) - (end - start)
        passages[-1].end = min(len(starts) - 1, bisect_right(starts, end) + _CONTEXT)
        passages[-1].growth_after = growth
    return passages


def _lines(text: str) -> list[str]:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n").split("\n")


def _masked(file: FileChange) -> tuple[MaskedText, MaskedText]:
    """Returns the file's text before and after its edits, with what may be secret hidden."""
    old, new, growth = [], [], 0
    for start, end, text in file.edits:
        old.append((start, end))
        new.append((start + growth, start + growth + len(text)))
        growth += len(text) - (end - start)
    return (
        MaskedText(file.before, old, file.heap_flags, file.parsed.get(file.before)),
        MaskedText(file.after, new, file.heap_flags, file.parsed.get(file.after)),
    )
