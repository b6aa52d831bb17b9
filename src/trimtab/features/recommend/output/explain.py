"""Renders `explain`: each container's usage, the steps to its figures, and its backtest."""

from collections.abc import Iterator

from trimtab.base.output.layout import BOLD, DIM, GREEN, RED, YELLOW, Terminal, join_sections
from trimtab.base.output.text import name, printable
from trimtab.base.resources import RESOURCES, Resource, label
from trimtab.base.times import Span, format_duration, to_millis
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.features.recommend.model.study import RowEvidence, RowKey, Study
from trimtab.features.recommend.output import backtest, heaps, terminal_chart, wording
from trimtab.features.recommend.output.terminal_chart import Line
from trimtab.sizing.model import Heap

# Note codes in the order of the sizing steps that add them. Any other note comes last.
_STEPS = (
    *("published", "workload-changed", "recommendation-not-ready", "stale-recommendation"),
    *("policy", "hpa-rescaled"),
    *("annotated", "estimate", "startup", "throttled", "at-cpu-limit", "starved", "memory-peak"),
    *("leak", "page-cache", "pod-memory", "heap"),
    *("oom-floor", "oom-unsized", "oom-raises-capped", "hpa-floor", "minimum", "maximum"),
    "specification",
    *("thin-history", "stale-history", "unhealthy", "unseen-pods", "partial-week"),
    *("memory-shortage", "memory-volume", "hpa-more-load", "small-change", "guaranteed", "hpa"),
)


def render(study: Study, *, width: int, color: bool) -> str:
    report, terminal = study.report, Terminal(width, color)
    heading = terminal.wrap(f"{wording.basis(report)}, in {wording.source(report)}", DIM)
    for warning in wording.warnings(report):
        heading += terminal.wrap(warning, YELLOW)
    sections = [heading]
    for row in report.containers:
        sections += _container(study, row, terminal)
    if study.comparisons:
        sections.append(terminal.wrap(backtest.APPROXIMATE, DIM))
    sections += [terminal.notes([note]) for note in report.notes]
    return join_sections(sections)


def steps(row: Recommendation) -> list[str]:
    """Returns the messages of a row's notes, in the order of the sizing steps that added them."""
    order = {code: index for index, code in enumerate(_STEPS)}
    order |= {note.code: order["heap"] for note in row.notes if note.code.startswith("heap-")}
    notes = sorted(row.notes, key=lambda note: order.get(note.code, len(order)))
    return [printable(note.message) for note in notes]


def _container(study: Study, row: Recommendation, terminal: Terminal) -> Iterator[list[str]]:
    report, detail = study.report, study.details.get(RowKey.of(row), RowEvidence())
    title = f"{name(row.namespace)}/{wording.kind_and_name(row)}, container {name(row.container)}"
    yield terminal.wrap(f"{title}: {row.status}{' (first)' * bool(row.conversions)}", BOLD)
    window = Span(to_millis(report.window.start), to_millis(report.window.end) + 1)
    for resource, chart in detail.charts.items():
        oom_kills = detail.oom_kills if resource == "memory" else ()
        legend = terminal_chart.LEGEND + ", x OOM kill" * bool(oom_kills)
        lines = list(_lines(row, resource))
        yield [
            f"{terminal.paint(label(resource).upper(), BOLD)} of one pod: {legend}",
            *terminal_chart.draw(resource, chart, lines, window, oom_kills, terminal),
        ]
    from_operator = report.cluster.source == "operator"
    if from_operator:
        yield terminal.wrap(_usage(row))
    header, *figures = terminal.table(_figures(report, row))
    yield [terminal.paint(header, BOLD), *figures]
    if row.heap:
        yield _heap(row.heap, terminal)
    yield [
        line
        for number, step in enumerate(steps(row), 1)
        for line in terminal.wrap(step, "", f"{number:>2}. ", "    ")
    ]
    if from_operator:
        yield terminal.wrap("Charts and a backtest need a route to the metrics store.", DIM)
        return
    after = f"Backtest, after the first {format_duration(study.warm_up)}"
    if not detail.comparisons:
        yield terminal.wrap(f"{after}: too little history; a shorter --horizon may help.", DIM)
        return
    yield [terminal.paint(after, BOLD)]
    yield from backtest.comparison_sections(detail.comparisons, terminal)


def _usage(row: Recommendation) -> str:
    """Describes in figures the usage that there is no history to chart."""
    usage = row.usage
    p50, p95, peak = (
        wording.amount("cpu", e) for e in (usage.cpu_p50, usage.cpu_p95, usage.cpu_max)
    )
    memory = wording.amount("memory", usage.memory_max)
    return f"Usage of one pod: CPU p50 {p50}, p95 {p95}, peak {peak}; memory peak {memory}."


def _heap(heap: Heap, terminal: Terminal) -> list[str]:
    return [
        *terminal.wrap(heaps.title(heap), RED if heap.too_small else BOLD),
        *terminal.table(heaps.facts(heap)),
        *(line for each in heaps.flag_changes(heap) for line in terminal.wrap(f"Change {each}.")),
    ]


def _lines(row: Recommendation, resource: Resource) -> Iterator[Line]:
    if wording.has_figure(row, resource) and (amount := row.recommended.requests[resource]):
        yield Line("new", amount, "━", GREEN)
    if amount := row.current.requests[resource]:
        yield Line("now", amount, "╌", YELLOW)
    if amount := row.current.limits[resource]:
        yield Line("limit", amount, "·", RED)


def _figures(report: Report, row: Recommendation) -> list[list[str]]:
    return [
        ["", "ESTIMATE", "REQUEST", "LIMIT"],
        *(
            [
                label(resource),
                wording.amount(resource, row.estimate[resource]),
                *(str(wording.change(report, row, s, resource)) for s in ("requests", "limits")),
            ]
            for resource in RESOURCES
        ),
    ]
