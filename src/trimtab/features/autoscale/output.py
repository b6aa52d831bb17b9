"""Renders `autoscale` as a list or in detail, and `autoscale tune` as a table and charts."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from trimtab.base.output.as_json import dumps
from trimtab.base.output.layout import BOLD, CYAN, DIM, RED, YELLOW, Terminal, join_sections
from trimtab.base.output.text import count, name, printable
from trimtab.base.resources import RESOURCES, as_quantity, label
from trimtab.base.shares import format_share
from trimtab.base.times import Span, to_millis
from trimtab.features.autoscale.model import AutoscaleReport, Replay, Scaling, TuneReport, Tuning
from trimtab.features.recommend.model.study import Chart
from trimtab.features.recommend.output import terminal_chart, wording

_STYLES = {"scaling": CYAN, "stuck": RED, "unknown": YELLOW}
_HEADER = ("NAMESPACE/HPA", "CPU", "MEMORY", "REPLICAS", "BOUNDS", "STATE")


def as_text(report: AutoscaleReport | TuneReport, format: str) -> str:
    data = msgspec.to_builtins(report)
    if format == "json":
        return dumps(data)
    from trimtab.base.output.as_yaml import dump

    return dump(data)


def _fitted(rows: Sequence[Sequence[str]], terminal: Terminal) -> list[list[str]]:
    """Lays out a table, and returns each row's lines. A long first cell gets a line of its own."""
    taken = len(terminal.table([("", *figures) for _, *figures in rows])[0])
    label_width = max(terminal.width - taken, len(rows[0][0]))
    short = [(label if len(label) <= label_width else "", *figures) for label, *figures in rows]
    return [
        [line] if len(row[0]) <= label_width else [row[0], line]
        for row, line in zip(rows, terminal.table(short), strict=True)
    ]


def render_report(report: AutoscaleReport, *, width: int, color: bool, detailed: bool) -> str:
    terminal, entries = Terminal(width, color), report.autoscalers
    basis = f"Cluster {printable(report.context)}, from {report.source}, at {report.time:%H:%M:%S}"
    sections = [terminal.wrap(f"{basis} UTC", DIM)]
    if not entries:
        sections.append(["No HPA was found."])
    elif detailed:
        sections += [lines for entry in entries for lines in _detail(entry, terminal)]
    else:
        with_findings = sum(bool(entry.findings) for entry in entries)
        summary = f"{count(len(entries), 'HPA')}, {with_findings:,} with findings."
        advice = "Next: `trimtab autoscale hpa/NAME` or -o wide, for the reasons."
        sections += [list(_rows(entries, terminal)), terminal.wrap(f"{summary} {advice}")]
    shown = {f"{e.namespace}/{e.name}: {note.message}" for e in entries for note in e.findings}
    notes = (note for note in report.notes if note.message not in shown)
    return join_sections([*sections, terminal.notes(notes)])


def _percent(value: float | None) -> str:
    return wording.UNKNOWN if value is None else f"{value}%"


def _replicas(entry: Scaling) -> str:
    now, then = entry.current_replicas, entry.desired_replicas
    if now is None:
        return wording.UNKNOWN
    return str(now) if then in (None, now) else f"{now} → {then}"


def _findings(entry: Scaling, terminal: Terminal) -> Iterator[str]:
    for note in entry.findings:
        yield from terminal.wrap(printable(note.message), YELLOW, "  ! ", "    ")


def _rows(entries: Sequence[Scaling], terminal: Terminal) -> Iterator[str]:
    rows = [
        (
            f"{name(entry.namespace)}/{name(entry.name)}",
            *(_percent(entry.utilization[resource]) for resource in RESOURCES),
            _replicas(entry),
            f"{entry.min_replicas}-{entry.max_replicas}",
            entry.state,
        )
        for entry in entries
    ]
    (header,), *body = _fitted([_HEADER, *rows], terminal)
    yield terminal.paint(header, BOLD)
    for entry, lines in zip(entries, body, strict=True):
        yield from (terminal.paint(line, _STYLES.get(entry.state, "")) for line in lines)
        yield from _findings(entry, terminal)


def _detail(entry: Scaling, terminal: Terminal) -> Iterator[list[str]]:
    title = f"{entry.workload or f'Pods with {entry.name}'} in {entry.namespace}"
    if entry.max_replicas is None:
        title += f": {count(entry.current_replicas or 0, 'pod')}"
        if entry.state == "unknown":
            title += ", HPA unknown"
        elif entry.workload and not entry.workload.startswith("Pod/"):  # its owner may have one
            title += ", no HPA"
    else:
        bounds = f"{entry.min_replicas} to {entry.max_replicas}"
        title += f", HPA {entry.name}: {entry.state}, replicas {_replicas(entry)} ({bounds})"
    yield terminal.wrap(printable(title), BOLD)
    figures = [
        [
            label(resource),
            wording.amount(resource, entry.average_usage[resource]),
            wording.amount(resource, entry.average_request[resource]),
            _percent(entry.utilization[resource]),
        ]
        for resource in RESOURCES
    ]
    if known := [row for row in figures if set(row[1:]) != {wording.UNKNOWN}]:
        header, *lines = terminal.table([["Per pod", "USAGE", "REQUEST", "UTILISATION"], *known])
        yield [terminal.paint(header, BOLD), *lines]
    said = " ".join(note.message for note in entry.findings)
    steps = (each for each in entry.explanation if each.rpartition(": ")[2] not in said)
    lines = [line for each in steps for line in terminal.wrap(printable(each), "", "  · ", "    ")]
    yield [*_findings(entry, terminal), *lines]


def render_tuning(report: TuneReport, *, width: int, color: bool) -> str:
    terminal = Terminal(width, color)
    basis = f"risk {format_share(report.risk)}, start-up {report.startup}"
    heading = terminal.wrap(f"{wording.history(report)}, in {wording.source(report)}; {basis}", DIM)
    for warning in wording.warnings(report):
        heading += terminal.wrap(warning, YELLOW)
    sections = [lines for each in report.autoscalers for lines in _tuning(each, terminal)]
    return join_sections([heading, *sections, terminal.notes(report.notes)])


def _tuning(tuning: Tuning, terminal: Terminal) -> Iterator[list[str]]:
    old, new = tuning.current, tuning.proposed
    title = f"{tuning.workload} in {tuning.namespace}, HPA {tuning.name}: {_verdict(old, new)}"
    yield terminal.wrap(printable(title), BOLD)
    before, after = _figures(old), _figures(new)
    rows = [[printable(key), before[key], after[key]] for key in before]
    (header,), *body = _fitted([["", "CURRENT", "PROPOSED"], *rows], terminal)
    yield [terminal.paint(header, BOLD), *(line for lines in body for line in lines)]
    window = Span(to_millis(tuning.replayed.start), to_millis(tuning.replayed.end))
    for heading, each in [("CURRENT", old), ("PROPOSED", new)][: 1 + (old != new)]:
        chart = Chart(np.array(tuning.demand), np.maximum(tuning.demand, each.reserved))
        yield [
            f"{terminal.paint(heading, BOLD)} CPU of all pods: █ demand, ░ reserved",
            *terminal_chart.draw("cpu", chart, (), window, (), terminal),
        ]
    yield terminal.notes(tuning.notes)


def _verdict(old: Replay, new: Replay) -> str:
    if old == new:
        return "its settings are the best found"
    if not old.core_hours:
        return "it reserves next to nothing"
    change = new.core_hours / old.core_hours - 1
    return f"{abs(change):.0%} {'more' if change > 0 else 'fewer'} core-hours"


def _figures(replay: Replay) -> dict[str, str]:
    target = f"{replay.target}%"
    if replay.target_type != "Utilization":
        target = (
            f"{as_quantity('cpu', replay.target)} per pod ({replay.target / replay.request:.0%})"
        )
    return {
        **{f"CPU request, {key}": as_quantity("cpu", v) for key, v in replay.requests.items()},
        "Target type": replay.target_type,
        "Target": target,
        "Replicas allowed": f"{replay.min_replicas} to {replay.max_replicas}",
        "Pods, mean and most": f"{replay.mean_pods:.1f}, {replay.most_pods}",
        "Core-hours": f"{replay.core_hours:,.1f}",
        "Time overloaded": f"{replay.overloaded:.2%}",
        "Scalings": f"{replay.scalings:,}",
    }
