"""What `apply` says about workloads, beside the diff and the outcomes of its steps."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from trimtab.base.output.layout import BOLD, DIM, GREEN, RED, YELLOW, Terminal
from trimtab.base.output.text import count, printable
from trimtab.base.times import DAY, format_duration, to_millis
from trimtab.cluster.guard.plan import Outcome, Result
from trimtab.features.apply.logic.desired import Remark
from trimtab.features.apply.output.plan import render_plan
from trimtab.features.recommend.model.report import Report
from trimtab.features.recommend.output import wording

_THIN = ("no-data", "thin-history", "stale-history", "partial-week")
_STYLES = {
    "healthy": GREEN,
    "done": GREEN,
    "rolled-back": RED,
    "not-rolled-back": RED,
    "stuck": RED,
}


def render_heading(report: Report, now: int, terminal: Terminal) -> str:
    warnings = wording.warnings(report)
    if (days := (now - to_millis(report.window.end)) // DAY) > 0:
        warnings.append(f"OLD: the usage of the last {format_duration(days * DAY)} is not in it.")
    held = [row for row in report.containers if row.provisional and row.recommended == row.current]
    if thin := sum(any(note.code in _THIN for note in row.notes) for row in held):
        warnings.append(f"There is too little history to lower {count(thin, 'container')}.")
    if others := len(held) - thin:
        warnings.append(f"The evidence does not yet allow lowering {count(others, 'container')}.")
    lines = [
        *terminal.wrap(f"Changes to {wording.source(report)}", BOLD),
        *terminal.wrap(wording.basis(report), DIM),
        *(line for text in warnings for line in terminal.wrap(text, YELLOW)),
    ]
    return "\n".join([*lines, "", ""])


def render_proposal(
    previews: Sequence[Result], remarks: Sequence[Remark], terminal: Terminal
) -> str:
    """Renders the diff and the remarks, with the counts last, just before the question."""
    body, _, tally = render_plan(previews, terminal).rpartition("\n\n")
    blocks = [body and body + "\n", render_remarks(remarks, terminal), tally]
    if any(each.retry_after for each in previews if each.outcome != Outcome.READY):
        advice = "Some steps must wait. Run the same command again then: it skips what is done."
        blocks.append("\n".join([*terminal.wrap(advice), ""]))
    return "\n".join(filter(None, blocks))


def render_remarks(remarks: Iterable[Remark], terminal: Terminal) -> str:
    """Renders each message once, above the workloads that it is about."""
    groups: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for each in remarks:
        groups[each.code, each.message][printable(str(each.workload))] = None
    lines = []
    for (code, message), names in groups.items():
        style = _STYLES.get(code, YELLOW)
        lines += terminal.wrap(printable(f"{code}: {message}"), style, "", "  ")
        lines += [*terminal.series(list(names), "", "  "), ""]
    return "\n".join(lines)
