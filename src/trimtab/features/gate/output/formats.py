"""Formats a GateSummary as a table, as Markdown, as JUnit XML or as clusterloader2's JSON."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple
from xml.etree import ElementTree

from trimtab.base.output.as_yaml import dump
from trimtab.base.output.layout import BOLD, GREEN, RED, YELLOW, Terminal
from trimtab.base.output.markdown import code, escape, table
from trimtab.base.output.text import count, printable
from trimtab.base.resources import MI, RESOURCES, Resource, label, round_up
from trimtab.base.times import format_duration, to_millis
from trimtab.features.gate.logic.clusterloader2 import in_json, unique_names
from trimtab.features.gate.logic.constraints import FIELDS
from trimtab.features.gate.model import PERCENTILES, GateSummary, UsageBudgets

_HEADER = ("Resource", "Samples", *(f"p{each}" for each in PERCENTILES), "Allowed")
_GROUPS = {"system": "System containers", "process": "Processes"}
_VERDICT_STYLES = {"passed": GREEN, "failed": RED}
_MAX_MARKDOWN_ROWS = 300  # a GitHub comment holds 65,536 characters
_MAX_BULLETS = 30
_JUNIT_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Row(NamedTuple):
    group: str
    name: str
    cells: tuple[str, ...]
    over: bool


def format_amount(resource: Resource, figure: float) -> str:
    whole = round_up(resource, figure)
    return f"{whole * 1000:.0f}m" if resource == "cpu" else f"{whole / MI:.0f}Mi"


def _rows(summary: GateSummary) -> list[_Row]:
    """Builds a CPU and a memory row per container, with the lower of budget and baseline limit."""
    by_limit = sorted(summary.comparisons, key=lambda each: -each.limit)
    tightest = {(each.name, each.resource): each for each in by_limit}
    found = []
    for name, each in zip(unique_names(summary.containers), summary.containers, strict=True):
        group = _GROUPS.get(each.kind, f"Namespace {printable(each.namespace)}")
        for resource in RESOURCES:
            figures, comparison = each[resource], tightest.get((name, resource))
            shown = [format_amount(resource, figures[p]) if figures else "?" for p in PERCENTILES]
            samples = str(figures.samples if figures else 0)
            allowed = format_amount(resource, comparison.limit) if comparison else "-"
            cells = (label(resource), samples, *shown, allowed)
            over = bool(comparison and comparison.violation)
            found.append(_Row(group, printable(each.name), cells, over))
    return found


def _seconds(summary: GateSummary) -> int:
    if not (summary.start and summary.end):
        return 0
    return max(0, round((to_millis(summary.end) - to_millis(summary.start)) / 1000))


def _outcome(summary: GateSummary) -> str:
    checks = count(len(summary.comparisons), "limit")
    length = format_duration(_seconds(summary) * 1000)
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
    rows = _rows(summary)
    violations_first = sorted(enumerate(rows), key=lambda pair: not pair[1].over)
    shown = [row for _, row in sorted(violations_first[:_MAX_MARKDOWN_ROWS])]
    blocks = [
        "## Usage gate",
        f"**{_outcome(summary)}**",
        _bullets([*summary.violations, *(gap.message for gap in summary.gaps)]),
    ]
    for group, grouped in groupby(shown, key=lambda row: row.group):
        lines = [(code(row.name), *row.cells, "**over**" if row.over else "") for row in grouped]
        blocks.append(table([(escape(group), *_HEADER, ""), *lines], "--:"))
    if len(rows) > len(shown):
        blocks.append(f"{len(rows) - len(shown):,} more rows are in the JSON summary.")
    blocks += [f"**Note:** {escape(note.message)}" for note in summary.notes]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _bullets(items: Sequence[str]) -> str:
    more = [f"and {len(items) - _MAX_BULLETS:,} more"] if len(items) > _MAX_BULLETS else []
    return "\n".join(f"- {escape(item)}" for item in (*items[:_MAX_BULLETS], *more))


def as_junit(summary: GateSummary) -> str:
    """Formats a test case for each limit, and an error for each thing that was not measured."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="trimtab gate")

    def case(group: str, name: str, outcome: str | None, message: str) -> None:
        attributes = {"classname": printable(f"trimtab.{group}"), "name": printable(name)}
        element = ElementTree.SubElement(suite, "testcase", attributes)
        details = {"message": printable(message)} if outcome else {}
        ElementTree.SubElement(element, outcome or "system-out", details).text = printable(message)

    for each in summary.comparisons:
        used, limit = (format_amount(each.resource, figure) for figure in (each.used, each.limit))
        case(
            f"{each.against}.{each.namespace}".rstrip("."),
            f"{each.name} {each.resource}",
            "failure" if each.violation else None,
            each.violation or f"p99 is {used} of {limit}",
        )
    for number, gap in enumerate(summary.gaps, 1):
        outcome = "skipped" if summary.verdict == "passed" else "error"
        case("measurement", f"{gap.code} {number}", outcome, gap.message)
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
    lines = [f"# The highest 99th percentile of each container, and {headroom:.0%} more."]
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
