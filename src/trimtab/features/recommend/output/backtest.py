"""Renders a backtest as text: each strategy's outcome, and where trimtab missed or lost."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trimtab.base.output.layout import BOLD, DIM, GREEN, RED, YELLOW, Terminal, join_sections
from trimtab.base.output.text import count, name
from trimtab.base.resources import GI, MI, Resource, describe, label
from trimtab.base.shares import format_share
from trimtab.features.recommend.model import study
from trimtab.features.recommend.output import wording

APPROXIMATE = (
    "vpa, krr and crane are approximate: their default rules, run on hourly summaries. "
    "Reserved is for all pods together. current is today's request, as if it had always been set."
)
EARLIER_DECISIONS = (
    "A backtest judges the requests that each strategy would have chosen earlier, from the history "
    "it had then, and not the figure that trimtab recommends now."
)

_OVER = {"cpu": "time starved", "memory": "days over"}
_EXCEEDED = {"unclear": "exceeded", "missed": "missed"}
_LINES_SHOWN = 10
_FEW_CASES = 10
_VERDICTS = {
    "held": ("held", GREEN),
    "unclear": ("was exceeded, though chance could explain that", YELLOW),
    "missed": ("was missed", RED),
}


def render(backtest: study.Backtest, *, width: int, color: bool, wide: bool) -> str:
    terminal = Terminal(width, color)
    found = shortcomings(backtest.containers) if backtest.comparisons else ()
    sections = [
        _heading(backtest, terminal),
        *comparison_sections(backtest.comparisons, terminal),
        *(list(_listed(each, terminal, wide)) for each in found),
        terminal.wrap(APPROXIMATE, DIM) if backtest.comparisons else [],
        terminal.notes(backtest.notes),
    ]
    return join_sections(sections)


def _heading(backtest: study.Backtest, terminal: Terminal) -> list[str]:
    settings = backtest.settings
    lines = terminal.wrap(f"Backtest of {wording.source(backtest)}", BOLD)
    how = method(settings["warm_up"], settings["horizon"])
    lines += terminal.wrap(f"{wording.history(backtest)}. {how}", DIM)
    for warning in wording.warnings(backtest):
        lines += terminal.wrap(warning, YELLOW)
    return lines


def method(warm_up: object, horizon: object) -> str:
    return (
        f"After the first {warm_up}, each strategy decides every {horizon} from what came before."
    )


def comparison_sections(comparisons: study.Comparisons, terminal: Terminal) -> Iterator[list[str]]:
    if comparisons:
        yield terminal.wrap(EARLIER_DECISIONS, DIM)
    for resource, comparison in comparisons.items():
        outcomes = comparison.outcomes
        rows = [[title.upper() for title in (label(resource), *titles(resource))]]
        rows += [[each, *cells(resource, outcome)] for each, outcome in outcomes.items()]
        styles = [BOLD, *(BOLD if each == "trimtab" else "" for each in outcomes)]
        table = map(terminal.paint, terminal.table(rows), styles)
        yield [
            *table,
            *terminal.wrap(verdict(resource, comparison), _VERDICTS[comparison.verdict][1]),
        ]


def titles(resource: Resource) -> list[str]:
    return ["reserved", "slack", _OVER[resource], "95% interval", "cases", "changes"]


def cells(resource: Resource, outcome: study.StrategyOutcome) -> list[str]:
    over = outcome.over
    return [
        _reserved(resource, outcome.reserved),
        f"{outcome.slack:.0%}",
        f"{over.value:.1%}",
        f"{over.low:.1%} to {over.high:.1%}",
        f"{over.cases:,}",
        f"{outcome.changes:,}",
    ]


def _reserved(resource: Resource, amount: float) -> str:
    """Formats a mean reservation, which unlike a request is rounded to the nearest unit."""
    if resource == "cpu":
        cores = round(amount, 3) or amount
        return f"{cores:,.2f} cores" if cores >= 1 else describe(resource, cores)
    size = round(amount / MI) * MI or amount
    return f"{size / GI:,.2f} GiB" if size >= GI else describe(resource, size)


def verdict(resource: Resource, comparison: study.Comparison, *, brief: bool = False) -> str:
    """Returns sentences on whether usage exceeded trimtab's requests more often than allowed.

    They also name each strategy that was as safe with smaller requests, or safer with no larger
    ones. `brief` leaves out the warnings about few cases and unset requests.
    """
    outcomes = comparison.outcomes
    ours = outcomes["trimtab"]
    risk = f"The {label(resource)} risk of {format_share(comparison.risk)}"
    sentences = [f"{risk} {_VERDICTS[comparison.verdict][0]}."]
    if not brief and comparison.verdict == "held" and ours.over.cases < _FEW_CASES:
        sentences.append("So few cases prove little.")
    if comparison.beaten_by:
        sentences.append(f"trimtab lost to {_winners(comparison)}.")
    if not brief and (current := outcomes.get("current")) and current.containers < ours.containers:
        unset = count(ours.containers - current.containers, "container")
        sentences.append(f"current leaves out {unset} without a request.")
    return " ".join(sentences)


def exceeded(comparisons: study.Comparisons) -> dict[Resource, str]:
    """Returns a short label for each resource whose usage exceeded trimtab's risk."""
    return {
        resource: f"{label(resource)} risk {_EXCEEDED[comparison.verdict]} in backtest"
        for resource, comparison in comparisons.items()
        if comparison.verdict in _EXCEEDED
    }


def _winners(comparison: study.Comparison) -> str:
    ours = comparison.outcomes["trimtab"]

    def how(theirs: study.StrategyOutcome) -> str:
        safety = "safer" if theirs.over.high < ours.over.low else "as safe"
        saved = round(1 - theirs.reserved / (ours.reserved or 1), 2)
        return f"{safety} with {saved:.0%} less" if saved > 0 else f"{safety} with no more"

    return ", ".join(f"{each} ({how(comparison.outcomes[each])})" for each in comparison.beaten_by)


class Shortcoming(NamedTuple):
    """A list of the requests on which trimtab missed its risk, or lost to another strategy."""

    heading: str
    lines: list[str]  # one for each request, worst first
    remark: str = ""


def shortcomings(rows: Sequence[study.ContainerBacktest]) -> tuple[Shortcoming, Shortcoming]:
    """Lists the missed risks and the losses to other strategies that the 95% intervals confirm."""
    judged = [
        (f"{_path(row)}, {label(resource)}", resource, comparison)
        for row in rows
        for resource, comparison in row.comparisons.items()
    ]
    judged.sort(key=lambda each: _severity(each[2]))
    missed = [f"{what}: {_overrun(r, c)}" for what, r, c in judged if c.verdict == "missed"]
    lost = [f"{what}: lost to {_winners(c)}" for what, _, c in judged if c.beaten_by]
    unclear = sum(comparison.verdict == "unclear" for *_, comparison in judged)
    chance = f"That leaves out {unclear:,} that exceeded it by no more than chance could explain."
    few = "Only a loss that the intervals show is counted, and for one container they are wide."
    of_all = f"of {count(len(judged), 'request')}"
    return (
        Shortcoming(
            f"trimtab missed its risk on {len(missed):,} {of_all}", missed, chance * bool(unclear)
        ),
        Shortcoming(f"trimtab lost to another strategy on {len(lost):,} {of_all}", lost, few),
    )


def _path(row: study.ContainerBacktest) -> str:
    return "/".join(map(name, (row.namespace, row.workload, row.container)))


def _overrun(resource: Resource, comparison: study.Comparison) -> str:
    over = comparison.outcomes["trimtab"].over
    whole = "the time" if resource == "cpu" else "days"
    return f"over {over.value:.1%} of {whole} ({over.low:.1%} to {over.high:.1%})"


def _listed(found: Shortcoming, terminal: Terminal, wide: bool) -> Iterator[str]:
    shown = found.lines if wide else found.lines[:_LINES_SHOWN]
    yield from terminal.wrap(found.heading, BOLD)
    for text in shown:
        yield from terminal.wrap(text, "", "  ", "    ")
    if more := len(found.lines) - len(shown):
        yield terminal.paint(f"  and {more:,} more, which -o wide shows", DIM)
    if found.remark:
        yield from terminal.wrap(found.remark, DIM)


def _severity(comparison: study.Comparison) -> tuple[float, float]:
    """Returns a sort key: furthest over the risk first, then most reserved beside a winner."""
    outcomes = comparison.outcomes
    ours = outcomes["trimtab"]
    least = min((outcomes[each].reserved for each in comparison.beaten_by), default=ours.reserved)
    return -max(ours.over.value / comparison.risk, 1), least / (ours.reserved or 1)
