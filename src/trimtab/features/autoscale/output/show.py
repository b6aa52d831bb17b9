"""Renders `autoscale` as a list of HPAs, or each HPA in detail."""

from collections.abc import Iterator, Sequence

from trimtab.base.output.layout import BOLD, CYAN, DIM, RED, YELLOW, Terminal, join_sections
from trimtab.base.output.text import count, name, printable
from trimtab.base.resources import RESOURCES, label
from trimtab.features.autoscale.model import AutoscaleReport, Scaling
from trimtab.features.autoscale.output.table import fitted
from trimtab.features.recommend.output import wording

_STYLES = {"scaling": CYAN, "stuck": RED, "unknown": YELLOW}
_HEADER = ("NAMESPACE/HPA", "CPU", "MEMORY", "REPLICAS", "BOUNDS", "STATE")


def render(report: AutoscaleReport, *, width: int, color: bool, detailed: bool) -> str:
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
    (header,), *body = fitted([_HEADER, *rows], terminal)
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
