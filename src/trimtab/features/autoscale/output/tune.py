"""Renders `autoscale tune`: the current and proposed settings, as a table and as charts."""

from collections.abc import Iterator

import numpy as np

from trimtab.base.output.layout import BOLD, DIM, YELLOW, Terminal, join_sections
from trimtab.base.output.text import printable
from trimtab.base.resources import as_quantity
from trimtab.base.shares import format_share
from trimtab.base.times import Span, to_millis
from trimtab.features.autoscale.model import Replay, TuneReport, Tuning
from trimtab.features.autoscale.output import fitted
from trimtab.features.recommend.model.study import Chart
from trimtab.features.recommend.output import terminal_chart, wording


def render(report: TuneReport, *, width: int, color: bool) -> str:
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
    (header,), *body = fitted([["", "CURRENT", "PROPOSED"], *rows], terminal)
    yield [terminal.paint(header, BOLD), *(line for lines in body for line in lines)]
    window = Span(to_millis(tuning.replayed.start), to_millis(tuning.replayed.end))
    for name, each in [("CURRENT", old), ("PROPOSED", new)][: 1 + (old != new)]:
        chart = Chart(np.array(tuning.demand), np.maximum(tuning.demand, each.reserved))
        yield [
            f"{terminal.paint(name, BOLD)} CPU of all pods: █ demand, ░ reserved",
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
