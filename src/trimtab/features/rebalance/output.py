"""Renders the report of one cycle as text: the nodes, the evictions and the skipped pods."""

from collections import defaultdict
from collections.abc import Iterator

from trimtab.base.notes import some_of
from trimtab.base.output.layout import BOLD, DIM, GREEN, RED, YELLOW, Terminal, join_sections
from trimtab.base.output.text import count, printable
from trimtab.base.shares import format_share
from trimtab.features.rebalance.model import QUERY, Loads, NodeOutcome, RebalanceReport

_MOST_IDLE_NODES = 20  # in a larger cluster, only overloaded and affected nodes are listed
_MOST_REASONS = 20
_STATES = {"over": "overloaded", "under": "has room", "fine": "", "emptied": "emptied"}
_STYLES = {"over": RED, "emptied": GREEN, "unknown": YELLOW}
_MEASURES = {"usage": "usage", "requests": "requests", "query": "the query"}


def as_table(report: RebalanceReport, terminal: Terminal) -> str:
    notes = (terminal.wrap(_sentence(n.message), YELLOW) for n in report.notes)
    blocks = [
        terminal.wrap(_heading(report)) if report.low else [],
        list(_nodes(report, terminal)),
        list(_moves(report, terminal)),
        list(_skipped(report, terminal)),
        [line for note in notes for line in note],
        terminal.wrap(_ending(report), BOLD),
    ]
    return join_sections(blocks)


def _sentence(message: str) -> str:
    text = printable(" ".join(message.split()))
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def _title(resource: str) -> str:
    return {"cpu": "CPU", QUERY: "load"}.get(resource, printable(resource))


def _limits(loads: Loads, word: str) -> str:
    return f" {word} ".join(f"{format_share(loads[name])} {_title(name)}" for name in loads)


def _heading(report: RebalanceReport) -> str:
    when = f"By {_MEASURES[report.measure]} at {report.time:%H:%M:%S} UTC"
    if report.mode == "pack":
        return f"{when}. A node is to be emptied at or below {_limits(report.low, 'and')}."
    return f"{when}. A node is overloaded above {_limits(report.high, 'or')}."


def _load(node: NodeOutcome, resource: str) -> str:
    before, after = (
        f"{each[resource]:.0%}" if resource in each else "?" for each in (node.before, node.after)
    )
    return f"{before:>4}" + (f" → {after:>4}" if after != before else "")


def _state(node: NodeOutcome, packing: bool) -> str:
    words = _STATES | {"unknown": "no figures"} | ({"under": "underused"} if packing else {})
    if node.state_before == "over" != node.state_after:
        return "relieved"
    return words[node.state_after]


def _nodes(report: RebalanceReport, terminal: Terminal) -> Iterator[str]:
    def matters(node: NodeOutcome) -> bool:
        explained = node.why and node.why not in report.notes
        return bool(explained or node.before != node.after or node.state_after == "over")

    few = len(report.nodes) <= _MOST_IDLE_NODES
    nodes = [each for each in report.nodes if few or matters(each)]
    resources = list({**report.high, **report.low})
    rows = [[_load(node, each) for each in resources] for node in nodes]
    titles = [_title(each).upper().rjust(4) for each in resources]
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    available = terminal.width - sum(widths) - 2 * len(widths) - len("  overloaded")
    first = max(4, min(available, max((len(node.name) for node in nodes), default=0)))

    def line(name: str, cells: list[str]) -> str:
        return "  ".join([name.ljust(first), *map(str.ljust, cells, widths)])

    if nodes:
        yield terminal.paint(line("NODE", titles).rstrip(), BOLD)
    for node, cells in zip(nodes, rows, strict=True):
        name = printable(node.name)
        if len(name) > first:  # a name is never cut, since it is there to be copied
            yield name
            name = ""
        state = terminal.paint(
            _state(node, report.mode == "pack"), _STYLES.get(node.state_after, "")
        )
        yield f"{line(name, cells)}  {state}".rstrip()
        if node.why and node.why not in report.notes:
            yield from terminal.wrap(printable(node.why.message), DIM, "  ", "  ")
    if others := len(report.nodes) - len(nodes):
        yield from terminal.wrap(f"{count(others, 'node')} not shown; -o json has them all.", DIM)


def _moves(report: RebalanceReport, terminal: Terminal) -> Iterator[str]:
    if report.evictions:
        yield terminal.paint("Evicted" if report.applied else "To evict", BOLD)
    for each in report.evictions:
        to = each.landed or "?" if report.applied else each.destination
        planned = f" (planned: {each.destination})" if to != each.destination else ""
        text = f"{each.namespace}/{each.pod}: {each.node} → {to}{planned}"
        yield from terminal.wrap(printable(text), "", "  ", "    ")
        yield from terminal.wrap(printable(each.reason), DIM, "    ", "    ")


def _skipped(report: RebalanceReport, terminal: Terminal) -> Iterator[str]:
    groups = defaultdict(list)
    for each in report.skipped:
        groups[each.reason].append(f"{each.namespace}/{each.pod}")
    if groups:
        yield terminal.paint("Left in place", BOLD)
    for reason, pods in list(groups.items())[:_MOST_REASONS]:
        yield from terminal.wrap(printable(some_of(pods, 3)), "", "  ", "  ")
        yield from terminal.wrap(printable(reason), DIM, "    ", "    ")
    if rest := sum(map(len, list(groups.values())[_MOST_REASONS:])):
        yield from terminal.wrap(f"and {count(rest, 'pod')} more; -o json has them all.", DIM, "  ")


def _ending(report: RebalanceReport) -> str:
    pods = count(len(report.evictions), "pod")
    if not report.evictions:
        return "Nothing was evicted." if report.applied else "Nothing to evict."
    return (
        f"Evicted {pods}." if report.applied else f"This is a plan. To evict {pods}, add --apply."
    )
