"""Renders `autoscale tune` as a ranking of HPAs, or each proposal in detail with charts."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from trimtab.base.grouping import group_by
from trimtab.base.output.layout import BOLD, DIM, YELLOW, Terminal, join_sections
from trimtab.base.output.text import count, name, printable
from trimtab.base.resources import GI, as_quantity
from trimtab.base.shares import format_share
from trimtab.base.times import Span, to_millis
from trimtab.features.autoscale.model import NOT_TUNED, Replay, TuneReport, Tuning, UntunedHpa
from trimtab.features.autoscale.output.table import fitted
from trimtab.features.recommend.model.report import Savings
from trimtab.features.recommend.model.study import Chart
from trimtab.features.recommend.output import terminal_chart, wording
from trimtab.features.recommend.output.savings import a_month, money, requests_sentence


def render(report: TuneReport, *, width: int, color: bool, detailed: bool) -> str:
    terminal = Terminal(width, color)
    basis = f"risk {format_share(report.risk)}, start-up {report.startup}"
    heading = terminal.wrap(f"{_history(report)}, in {wording.source(report)}; {basis}", DIM)
    for warning in wording.warnings(report):
        heading += terminal.wrap(warning, YELLOW)
    changing = [each for each in report.autoscalers if each.proposed != each.current]
    if detailed:
        sections = [lines for each in report.autoscalers for lines in _detail(each, terminal)]
    else:
        sections = [list(_ranking(changing, report.savings, terminal))]
    return join_sections(
        [
            heading,
            *sections,
            list(_untuned(report.untuned, terminal)),
            _summary(report, len(changing), terminal),
            terminal.notes(note for note in report.notes if note.code != NOT_TUNED),
            _next_steps(report, changing, terminal, detailed=detailed),
        ]
    )


def _history(report: TuneReport) -> str:
    """Says how much usage was seen. A report that was saved without that has its replays' times."""
    window, replays = report.window, [each.replayed for each in report.autoscalers]
    if replays and not window.seen:
        seen = min(r.start for r in replays), min(window.end, max(r.end for r in replays))
        window = structs.replace(window, seen=seen)
    return wording.history(structs.replace(report, window=window))


def _ranking(tunings: Sequence[Tuning], total: Savings, terminal: Terminal) -> Iterator[str]:
    if not tunings:
        return
    saved = ["CORES", "GiB", *["A MONTH"] * (total.monthly is not None)]
    rows = [
        ["NAMESPACE/WORKLOAD", "REQUEST", "MEAN PODS", "OVERLOAD", *saved],
        *([_label(each), *_changes(each), *_saved(each.savings)] for each in tunings),
        ["Total", "", "", "", *_saved(total)],
    ]
    (header,), *body, (footer,) = fitted(rows, terminal)
    indent = header.index("CORES")
    yield " " * indent + terminal.paint(" SAVED ".center(len(header) - indent, "─"), BOLD)
    yield terminal.paint(header, BOLD)
    yield from (line for lines in body for line in lines)
    yield terminal.paint(footer, BOLD)


def _label(each: Tuning | UntunedHpa) -> str:
    return f"{name(each.namespace)}/{name(each.workload.partition('/')[2])}"


def _changes(tuning: Tuning) -> list[str]:
    before, after = (
        (
            as_quantity("cpu", each.request),
            f"{each.mean_pods:.{each.mean_pods < 10:d}f}",
            f"{100 * each.overloaded:.{each.overloaded < 0.1:d}f}",
        )
        for each in (tuning.current, tuning.proposed)
    )
    request, pods, overloaded = (
        old if old == new else f"{old} → {new}" for old, new in zip(before, after, strict=True)
    )
    return [request, pods, f"{overloaded}%"]


def _saved(savings: Savings) -> list[str]:
    cores, memory, monthly = savings.requests.cpu, savings.requests.memory, savings.monthly
    return [
        wording.UNKNOWN if cores is None else f"{cores:z,.2f}",
        wording.UNKNOWN if memory is None else f"{memory / GI:z,.1f}",
        *([] if monthly is None else [money(monthly, savings.currency, signed=True)]),
    ]


def _untuned(untuned: Sequence[UntunedHpa], terminal: Terminal) -> Iterator[str]:
    for reason, same in group_by(untuned, lambda each: each.reason).items():
        yield from terminal.wrap(printable(f"Not tuned: {reason}."), YELLOW, "", "  ")
        yield from terminal.series([_label(each) for each in same], indent="  ")


def _summary(report: TuneReport, changing: int, terminal: Terminal) -> list[str]:
    counts = {
        "to change": changing,
        "best left alone": len(report.autoscalers) - changing,
        "not tuned": len(report.untuned),
    }
    sentences = []
    if (total := sum(counts.values())) > 1 or counts["best left alone"]:
        parts = ", ".join(f"{number:,} {what}" for what, number in counts.items() if number)
        sentences.append(f"{count(total, 'workload')}: {parts}.")
    if changing and report.savings.requests.cpu is not None:
        sentences += [requests_sentence(report.savings), "That is the mean over the replay."]
    return terminal.wrap(" ".join(sentences)) if sentences else []


def _next_steps(
    report: TuneReport, changing: Sequence[Tuning], terminal: Terminal, *, detailed: bool
) -> list[str]:
    if not changing:
        return []
    steps = []
    if not detailed:
        first = changing[0]
        example = printable(f"{first.workload.lower()} -n {first.namespace}")
        steps.append(f"add `{example}` or -o wide, for targets, charts and notes.")
    if report.cluster.source == "demo":
        steps.append("-o patch shows the changes, ready for kubectl.")
    else:
        steps.append("-o patch gives the changes, ready for kubectl. Or, to roll them out safely:")
    lines = [
        line
        for number, step in enumerate(steps)
        for line in terminal.wrap(step, "", " " * 6 if number else "Next: ", " " * 6)
    ]
    if report.cluster.source != "demo":
        lines += ["        add -o json > tune.json", "        trimtab apply --report tune.json"]
    return lines


def _detail(tuning: Tuning, terminal: Terminal) -> Iterator[list[str]]:
    old, new = tuning.current, tuning.proposed
    title = f"{tuning.workload} in {tuning.namespace}, HPA {tuning.name}: {_verdict(tuning)}"
    yield terminal.wrap(printable(title), BOLD)
    before, after = _figures(old), _figures(new)
    rows = [[printable(key), before[key], after[key]] for key in before]
    (header,), *body = fitted([["", "CURRENT", "PROPOSED"], *rows], terminal)
    yield [terminal.paint(header, BOLD), *(line for lines in body for line in lines)]
    window = Span(to_millis(tuning.replayed.start), to_millis(tuning.replayed.end))
    for heading, each in [("CURRENT", old), ("PROPOSED", new)][: 1 + (old != new)]:
        chart = Chart(np.array(tuning.demand), np.maximum(tuning.demand, each.reserved))
        yield [
            f"{terminal.paint(heading, BOLD)} CPU of all pods: █ demand, ░ reserved",
            *terminal_chart.draw("cpu", chart, (), window, (), terminal),
        ]
    yield terminal.notes(tuning.notes)


def _verdict(tuning: Tuning) -> str:
    old, new = tuning.current, tuning.proposed
    if old == new:
        return "its settings are the best found"
    if not old.core_hours:
        return "it reserves next to nothing"
    change = new.core_hours / old.core_hours - 1
    verdict = f"{abs(change):.0%} {'more' if change > 0 else 'fewer'} core-hours"
    if monthly := tuning.savings.monthly:
        verdict += f", {a_month(monthly, tuning.savings.currency)}"
    return verdict


def _figures(replay: Replay) -> dict[str, str]:
    target, memory = f"{replay.target:g}%", replay.memory_byte_hours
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
        "GiB-hours of memory": wording.UNKNOWN if memory is None else f"{memory / GI:,.1f}",
        "Time overloaded": f"{replay.overloaded:.2%}",
        "Scalings": f"{replay.scalings:,}",
    }
