"""Formats a GateSummary as a table, as Markdown, as JUnit XML or as clusterloader2's JSON."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from xml.etree import ElementTree

from trimtab.base.output.as_yaml import dump
from trimtab.base.output.layout import BOLD, GREEN, RED, YELLOW, Terminal
from trimtab.base.output.markdown import code, escape, table
from trimtab.base.output.text import count, printable
from trimtab.base.resources import MI, RESOURCES, Resource, label, round_down, round_up
from trimtab.base.times import format_duration, to_millis
from trimtab.features.gate.logic.clusterloader2 import in_json, unique_names
from trimtab.features.gate.logic.constraints import FIELDS
from trimtab.features.gate.logic.names import WorkloadNames
from trimtab.features.gate.model import (
    PERCENTILES,
    GateSummary,
    LimitCheck,
    Percentiles,
    UsageBudgets,
)

_HEADER = ("Resource", "Samples", *(f"p{each}" for each in PERCENTILES), "Allowed")
_GROUPS = {"system": "System containers", "process": "Processes"}
_VERDICT_STYLES = {"passed": GREEN, "failed": RED}
_MAX_MARKDOWN_ROWS = 300  # a GitHub comment holds 65,536 characters
_MAX_BULLETS = 30
_JUNIT_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_KILLS_UNSEEN = "kills-unseen"
_CAVEATS = {  # by the code of the note that gives the details
    _KILLS_UNSEEN: "OOM kills and evictions may have been missed.",
    "unchecked-kill": "A container that is not checked was killed or evicted.",
    "restarts": "Some containers restarted.",
    "no-request": "Some containers have no request to check.",
}


class _Row(NamedTuple):
    group: str
    name: str
    key: str  # the name that replicas share
    cells: tuple[str, ...]
    over: bool
    p99: float


def format_amount(resource: Resource, figure: float) -> str:
    whole = round_up(resource, figure)
    return f"{whole * 1000:.0f}m" if resource == "cpu" else f"{whole / MI:.0f}Mi"


def _rows(summary: GateSummary) -> list[_Row]:
    """Builds a CPU and a memory row, with the lowest limit, per container and per checked total."""
    tightest = {
        (each.against == "total", each.namespace, each.name, each.resource): each
        for each in sorted(summary.comparisons, key=_severity)
    }
    names, found = WorkloadNames(summary.containers), []
    for name, each in zip(unique_names(summary.containers), summary.containers, strict=True):
        group = _GROUPS.get(each.kind, f"Namespace {printable(each.namespace)}")
        for resource in RESOURCES:
            check = tightest.get((False, each.namespace, name, resource))
            found.append(_row(group, each.name, names.key(each), resource, each[resource], check))
    for total in summary.totals:
        group, name = (
            f"Totals in {printable(total.namespace)}",
            f"{total.workload}/{total.container}",
        )
        checks = {r: tightest.get((True, total.namespace, name, r)) for r in RESOURCES}
        if any(checks.values()):
            found += [_row(group, name, name, r, total[r], checks[r]) for r in RESOURCES]
    return found


def _row(
    group: str,
    name: str,
    key: str,
    resource: Resource,
    figures: Percentiles | None,
    check: LimitCheck | None,
) -> _Row:
    shown = [format_amount(resource, figures[p]) if figures else "?" for p in PERCENTILES]
    allowed = _allowed(check) if check else "-"
    cells = (label(resource), str(figures.samples if figures else 0), *shown, allowed)
    over, p99 = bool(check and check.violation), figures.p99 if figures else -1
    return _Row(group, printable(name), printable(key), cells, over, p99)


def _allowed(check: LimitCheck) -> str:
    """Formats a limit, without rounding it up to the usage that exceeds it."""
    resource, limit = check.resource, check.limit
    if not (lower := round_down(resource, limit)):  # as when its unit was forgotten
        return f"{limit * 1000:g}m" if resource == "cpu" else f"{limit:,.0f} bytes"
    hides_excess = check.violation and round_up(resource, limit) == round_up(resource, check.used)
    return format_amount(resource, lower if hides_excess else limit)


def _severity(check: LimitCheck) -> tuple[float, float]:
    return check.used / check.limit, -check.limit


def _worst_of_replicas(checks: Iterable[LimitCheck]) -> list[LimitCheck]:
    """Keeps, for each limit of a workload's container, the replica that used the most of it."""
    worst = {(e.against, e.namespace, e.key, e.resource): e for e in sorted(checks, key=_severity)}
    return [worst[key] for key in sorted(worst)]


def _kills(summary: GateSummary) -> dict[tuple[str, str], list[str]]:
    """Lists the kills and evictions that fail the run, by namespace and WORKLOAD/CONTAINER."""
    names, found = WorkloadNames(summary.containers), defaultdict(list)
    for each in summary.interruptions:
        if each.fails:
            found[each.namespace, names.key(each)].append(each.message)
    return {place: list(dict.fromkeys(messages)) for place, messages in found.items()}


def _seconds(summary: GateSummary) -> int:
    if not (summary.start and summary.end):
        return 0
    return max(0, round((to_millis(summary.end) - to_millis(summary.start)) / 1000))


def _outcome(summary: GateSummary) -> str:
    checks = count(len(summary.comparisons), "limit")
    length = format_duration(_seconds(summary) * 1000)
    failures = []
    if killed := {(each.namespace, each.name) for each in summary.interruptions if each.fails}:
        failures.append(f"{count(len(killed), 'container')} OOM-killed or evicted")
    if exceeded := sum(bool(each.violation) for each in summary.comparisons):
        failures.append(f"{exceeded:,} of {checks} exceeded")
    sentence = {
        "passed": f"Passed: within {checks} over {length}."
        if summary.comparisons
        else f"Measured for {length}.",
        "failed": f"Failed: {' and '.join(failures)} over {length}.",
        "incomplete": "Incomplete: not everything could be measured or checked.",
        "skipped": "Skipped: nothing was measured.",
    }[summary.verdict]
    noted = {note.code for note in summary.notes}
    sentence = " ".join([sentence, *(text for key, text in _CAVEATS.items() if key in noted)])
    status = summary.command_status
    return f"The command failed with status {status}. {sentence}" if status else sentence


def as_table(summary: GateSummary, width: int, color: bool) -> str:
    """Formats the default output. The command prints violations and notes to stderr itself."""
    terminal = Terminal(width, color)
    rows = _rows(summary)
    lines = []
    for group, grouped in groupby(rows, key=lambda row: row.group):
        shown = list(grouped)
        cells = [(row.name if n % 2 == 0 else "", *row.cells) for n, row in enumerate(shown)]
        header, *body = terminal.table([(group, *_HEADER), *cells])
        lines.append(terminal.paint(header, BOLD))
        for row, line in zip(shown, body, strict=True):
            lines.append(terminal.paint(f"{line}  OVER", RED) if row.over else line)
        lines.append("")
    style = RED if summary.command_status else _VERDICT_STYLES.get(summary.verdict, YELLOW)
    return "\n".join([*lines, *terminal.wrap(_outcome(summary), style), ""])


def as_markdown(summary: GateSummary) -> str:
    """Formats a job summary or pull request comment. If rows must be cut, violations are kept."""
    of_pods = _rows(summary)
    worst: dict[tuple[str, ...], _Row] = {}
    for row in of_pods:
        place = row.group, row.key, row.cells[0]
        worst[place] = max(worst.get(place, row), row, key=lambda each: (each.over, each.p99))
    rows = list(worst.values())
    violations_first = sorted(enumerate(rows), key=lambda pair: not pair[1].over)
    shown = [row for _, row in sorted(violations_first[:_MAX_MARKDOWN_ROWS])]
    blocks = [
        "## Usage gate",
        f"**{_outcome(summary)}**",
        _bullets([*_failures(summary), *(gap.message for gap in summary.gaps)]),
    ]
    for group, grouped in groupby(shown, key=lambda row: row.group):
        lines = [(code(row.key), *row.cells, "**over**" if row.over else "") for row in grouped]
        blocks.append(table([(escape(group), *_HEADER, ""), *lines], "--:"))
    if len(of_pods) > len(rows):
        blocks.append("Of several replicas, a row shows the one with the highest p99.")
    if len(rows) > len(shown):
        blocks.append(f"{len(rows) - len(shown):,} more rows are in the JSON summary.")
    blocks += [f"**Note:** {escape(note.message)}" for note in summary.notes]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _failures(summary: GateSummary) -> Iterator[str]:
    several = len({each.namespace for each in summary.containers} - {""}) > 1

    def named(namespace: str, key: str) -> str:
        return f"{namespace}/{key}" if several and namespace else key

    for place, messages in _kills(summary).items():
        yield from (f"{named(*place)} {message}" for message in messages)
    for each in _worst_of_replicas(summary.comparisons):
        if each.violation:
            yield each.describe(named(each.namespace, each.key))


def _bullets(items: Sequence[str]) -> str:
    more = [f"and {len(items) - _MAX_BULLETS:,} more"] if len(items) > _MAX_BULLETS else []
    return "\n".join(f"- {escape(item)}" for item in (*items[:_MAX_BULLETS], *more))


def as_junit(summary: GateSummary) -> str:
    """Formats a test case for each limit, and an error for each kind of gap.

    CI keeps a test's history by its name, so no name depends on the pods or nodes of one run.
    """
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="trimtab gate")

    def case(group: str, name: str, outcome: str | None, message: str) -> None:
        attributes = {
            "classname": printable(f"trimtab.{group}".rstrip(".")),
            "name": printable(name),
        }
        element = ElementTree.SubElement(suite, "testcase", attributes)
        details = {"message": printable(message)} if outcome else {}
        ElementTree.SubElement(element, outcome or "system-out", details).text = printable(message)

    for each in _worst_of_replicas(summary.comparisons):
        outcome = "failure" if each.violation else None
        name, message = f"{each.key} {each.resource}", each.describe(each.key)
        case(f"{each.against}.{each.namespace}", name, outcome, message)
    kills = _kills(summary)
    checked = {(each.namespace, each.key) for each in summary.comparisons if each.namespace}
    for namespace, key in sorted(kills.keys() | (checked if summary.pods_watched else set())):
        happened = kills.get((namespace, key))
        message = f"{key} {' and '.join(happened or ['was neither OOM-killed nor evicted'])}"
        case(f"kills.{namespace}", key, "failure" if happened else None, message)
    skipped = [note for note in summary.notes if note.code in (_KILLS_UNSEEN, "no-request")]
    problems = defaultdict(list)
    for note in (*summary.gaps, *skipped):
        problems[note.code].append(note.message)
    errors = set() if summary.verdict == "passed" else {gap.code for gap in summary.gaps}
    for name, messages in problems.items():
        case("measurement", name, "error" if name in errors else "skipped", ". ".join(messages))
    if status := summary.command_status:
        case("command", "status", "failure", f"the command failed with status {status}")
    notes = "\n".join(printable(note.message) for note in summary.notes)
    if not summary.comparisons and not summary.gaps:
        case("measurement", "limits", "skipped", notes)
    suite.set("tests", str(len(suite)))
    for attribute, tag in _JUNIT_COUNTS.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("time", str(_seconds(summary)))
    if notes:
        ElementTree.SubElement(suite, "system-out").text = notes
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def as_clusterloader2(summary: GateSummary) -> str:
    """Formats clusterloader2's ResourceUsageSummary, byte for byte."""
    named = zip(unique_names(summary.containers), summary.containers, strict=True)
    rows = [
        (json.dumps(name), each.cpu, each.memory)
        for name, each in sorted(named, key=lambda pair: pair[0])
        if each.cpu and each.memory  # this format has no way to say "unknown"
    ]
    if not rows:
        return "{}\n"
    lists = []
    for percentile in sorted(PERCENTILES, key=str):
        entries = ",\n".join(
            f'    {{\n      "Name": {name},\n      "CPU": {in_json(cpu[percentile])},\n'
            f'      "Mem": {int(memory[percentile])}\n    }}'
            for name, cpu, memory in rows
        )
        lists.append(f'  "{percentile}": [\n{entries}\n  ]')
    return "{\n" + ",\n".join(lists) + "\n}\n"


def constraints_file(budgets: UsageBudgets, system: UsageBudgets, headroom: float) -> str:
    """Formats a constraints file. `system` budgets are commented out if there are others."""
    lines = [
        f"# The highest 99th percentile among each workload's replicas, and {headroom:.0%} more."
    ]
    lines += _entries(budgets or system)
    if budgets and system:
        lines.append("\n# The nodes' own containers also work for other namespaces:")
        lines += [f"# {line}" for line in _entries(system)]
    return "\n".join(lines) + "\n"


def _entries(budgets: UsageBudgets) -> list[str]:
    lines = []
    for name, budget in budgets.items():
        lines.append(dump({name: None}).rstrip().removesuffix(" null"))
        for resource in RESOURCES:
            if limit := budget[resource]:
                lines.append(
                    f"  {FIELDS[resource]}: {in_json(limit)} # {format_amount(resource, limit)}"
                )
    return lines
