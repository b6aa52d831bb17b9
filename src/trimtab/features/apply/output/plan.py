"""Renders a plan as a diff, the results of its steps, notes on workloads, and past runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from trimtab.base.notes import some_of
from trimtab.base.output.layout import BOLD, DIM, GREEN, RED, YELLOW, Terminal
from trimtab.base.output.text import count, printable
from trimtab.base.times import DAY, MINUTE, format_duration, to_millis
from trimtab.cluster.guard.logic.fields import same, spelled
from trimtab.cluster.guard.model import ABSENT, FieldPath, Named, Outcome, Result, Run, Step
from trimtab.features.apply.logic.desired import Remark
from trimtab.features.recommend.model.report import Report
from trimtab.features.recommend.output import wording
from trimtab.k8s.annotations import MANIFEST_RESOURCES

_EFFECTS = {
    ("patch", "restart"): "replaces its pods",
    ("resize", "resize"): "in place",
    ("resize", "restart"): "in place, with a restart",
}


def render_plan(previews: Sequence[Result], terminal: Terminal) -> str:
    """Renders the steps that are ready as a diff, and then the others with their reasons."""
    ready = [each.step for each in previews if each.outcome == Outcome.READY]
    alike: dict[tuple[Any, ...], list[Step]] = defaultdict(list)
    for step in ready:
        diff = tuple(_diff(step))
        alike[step.workload, step.target.kind, step.action, step.impact, diff].append(step)
    lines = []
    for (*_, diff), steps in alike.items():
        step = steps[0]
        effect = "evict" if step.action == "evict" else _EFFECTS.get((step.action, step.impact))
        lines += terminal.wrap(_subject(steps) + (f" ({effect})" if effect else ""), BOLD, "", "  ")
        if step.reason:
            lines += terminal.wrap(printable(step.reason), DIM, "  ", "  ")
        lines += [terminal.paint(each, RED if each[2] == "-" else GREEN) for each in diff]
        lines.append("")
    return "\n".join([*lines, *_reasons(previews, terminal), *_tally(previews, terminal), ""])


def render_results(results: Sequence[Result], terminal: Terminal) -> str:
    return "\n".join([*_reasons(results, terminal), *_tally(results, terminal), ""])


def render_runs(runs: Sequence[Run], terminal: Terminal) -> str:
    if not runs:
        return "No run is on record.\n"
    rows = [["RUN (UTC)", "WORKLOADS", "STEPS", "UNDONE"]]
    namespace_cells = ["NAMESPACES"]
    for run in reversed(runs):
        steps = [record.step for record in run.records]
        figures = len({s.workload for s in steps}), len(steps), sum(r.undone for r in run.records)
        rows.append([printable(run.name), *(f"{figure:,}" for figure in figures)])
        namespaces = some_of(sorted({step.target.namespace for step in steps}), 2)
        namespace_cells.append("(cannot be read)" if run.damage else printable(namespaces))
    return "".join(
        f"{a}  {b}\n" for a, b in zip(terminal.table(rows), namespace_cells, strict=True)
    )


def _subject(steps: Sequence[Step]) -> str:
    """Names the objects of steps that share a workload and a kind of target."""
    workload, target = steps[0].workload, steps[0].target
    if (target.kind, target.name) == (workload.kind, workload.name):
        return printable(str(workload))
    kind = target.kind if len(steps) == 1 else count(len(steps), target.kind) + ":"
    return printable(f"{workload}, {kind} {some_of([each.target.name for each in steps], 3)}")


def _diff(step: Step) -> Iterator[str]:
    for change in step.changes:
        old, new = dict(_leaves(change.path, change.old)), dict(_leaves(change.path, change.new))
        for path in old | new:
            if not same(path, old.get(path, ABSENT), new.get(path, ABSENT)):
                for sign, side in (("-", old), ("+", new)):
                    if path in side:
                        yield printable(f"  {sign} {_field(path)}: {_value(side[path])}")


def _leaves(path: FieldPath, value: Any) -> Iterator[tuple[FieldPath, Any]]:
    if value and isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves((*path, key), inner)
    elif value is not ABSENT:
        yield path, value


def _field(path: FieldPath) -> str:
    if path[-1] == MANIFEST_RESOURCES:
        return MANIFEST_RESOURCES
    match path:
        case (*_, Named(name), "env", Named(variable), "value"):
            return f"{name} heap in {variable}"
        case (*_, Named(name), "command" | "args" as where, int()):
            return f"{name} heap in {where}"
    for at, part in enumerate(path):
        if isinstance(part, Named) and path[at + 1 : at + 2] == ("resources",):
            return f"{part.name} {spelled(path[at + 2 :]) or 'resources'}"
    return spelled(path).removeprefix("spec.")


def _value(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _reasons(results: Sequence[Result], terminal: Terminal) -> list[str]:
    groups: dict[tuple[Outcome, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.message or not result.ok:
            groups[result.outcome, result.message].append(result)
    lines = []
    for (outcome, message), group in groups.items():
        if waits := [each.retry_after for each in group if each.retry_after]:
            wait = max(waits) if max(waits) < MINUTE else -(-max(waits) // MINUTE) * MINUTE
            message += f" (try again in {format_duration(wait)})"
        lines += terminal.wrap(printable(f"{outcome}: {message}"), YELLOW, "", "  ")
        subjects: dict[tuple[str, str], list[Step]] = defaultdict(list)
        for each in group:
            subjects[str(each.step.workload), each.step.target.kind].append(each.step)
        for steps in subjects.values():
            lines += terminal.wrap(_subject(steps), "", "  ", "    ")
        lines.append("")
    return lines


def _tally(results: Sequence[Result], terminal: Terminal) -> list[str]:
    if not results:
        return ["Nothing to change."]
    counts = Counter(each.outcome for each in results)
    parts = [f"{counts[outcome]:,} {outcome}" for outcome in Outcome if counts[outcome]]
    return terminal.wrap(f"{count(len(results), 'step')}: {', '.join(parts)}.")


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
    """Renders the plan's diff, the remarks and the count of steps, for the user to confirm."""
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
