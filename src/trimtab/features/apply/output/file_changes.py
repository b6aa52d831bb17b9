"""Writes the Markdown summary of `apply --files`, for a pull request."""

from collections import Counter
from collections.abc import Sequence

from trimtab.base.output.markdown import code, collapsible, escape, table
from trimtab.base.output.text import count, name, printable
from trimtab.base.resources import GI, RESOURCES, SIDES, Resource, label
from trimtab.features.apply.model.file_plan import EditOutcome, FilePlan, State
from trimtab.features.recommend.logic.patches import changes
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
        _conversions(rows),
        _evidence(rows),
        *(f"**Note:** {escape(note.message)}" for note in report.notes),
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
    """Sums the change in requests from the rows, since an edited report's totals are stale."""
    running = [row for row in rows if row.role != "init" and row.replicas]

    def change(resource: Resource) -> float:
        return sum(
            ((row.recommended.requests[resource] or 0) - (row.current.requests[resource] or 0))
            * (row.replicas or 0)
            for row in running
        )

    unknown = any(row.current.requests[each] is None for row in running for each in RESOURCES)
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


def _conversions(rows: Sequence[Recommendation]) -> str:
    steps = [f"- {escape(step)}" for step in wording.conversions(rows)]
    heading = "**So that scaling stays as it is, these are converted too. Deploy them together:**\n"
    return "\n".join([heading, *steps]) if steps else ""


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
        lines.append(f"  - {code(name(row.container))}: {escape(', '.join(wanted))}")
    lines += [f"  - First convert, {escape(step)}" for step in wording.conversions(outcome.rows)]
    if outcome.suggestion:
        patch = ["```yaml", *map(printable, outcome.suggestion.splitlines()), "```"]
        lines += ["", *(f"  {line}" for line in patch)]
    return "\n".join(lines)
