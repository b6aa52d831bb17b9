"""Formats the result of `pressure` as tables for a terminal."""

from collections.abc import Sequence

from trimtab.base.output.layout import BOLD, DIM, RED, YELLOW, Terminal, join_sections
from trimtab.base.output.text import count, printable
from trimtab.base.times import DAY, SECOND, format_duration
from trimtab.features.pressure.model import (
    MEASURES,
    DiskEviction,
    Measure,
    NodeDisk,
    PodDisk,
    Pressure,
    format_amount,
    format_with_unit,
)

_MOST_PODS = 5
_SOON = DAY // SECOND
_STYLES = {"pressure": RED, "stale": YELLOW, "unknown": YELLOW}
_VERBS = {"ready": "Would evict", "done": "Evicted", "unknown": "May have evicted"}


def change_key(result: Pressure) -> object:
    """Returns a summary of the result. When it changes, --watch prints a new table at once."""
    nodes = [(n.name, n.verdict, n.tainted, [e.code for e in n.notes]) for n in result.nodes]
    return nodes, result.notes, [(each.uid, each.outcome) for each in result.evictions]


def as_table(result: Pressure, terminal: Terminal, *, watch: bool) -> str:
    blocks = [_nodes(result.nodes, terminal, watch)] if result.nodes else []
    for node in result.nodes:
        evictions = [each for each in result.evictions if each.node == node.name]
        detailed = node.verdict == "pressure" or len(result.nodes) == 1 or _is_filling(node)
        lines = _pods(node, terminal, watch) if detailed else []
        lines += [line for each in evictions for line in _eviction(each, terminal)]
        for note in node.notes:
            lines += terminal.wrap(printable(note.message), YELLOW, "  ", "    ")
        if lines:
            blocks.append([*terminal.wrap(_heading(node), BOLD, "", "  "), *lines])
    blocks.append(_footer(result, terminal, watch))
    return join_sections(blocks)


def _aligned(rows: Sequence[Sequence[str]], terminal: Terminal, indent: str = "") -> list[str]:
    """Aligns rows in columns. A long name gets its own line, uncut so that it can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][1:]
    name_width = terminal.width - len(indent) - sum(widths) - 2 * len(widths)
    first = max((len(row[0]) for row in rows if len(row[0]) <= name_width), default=0)
    lines = []
    for name, *figures in rows:
        start = name.ljust(first) if len(name) <= first else f"{name}\n{indent}{' ' * first}"
        lines.append((indent + "  ".join([start, *map(str.rjust, figures, widths)])).rstrip())
    return [terminal.paint(lines[0], BOLD), *lines[1:]]


def _nodes(nodes: Sequence[NodeDisk], terminal: Terminal, watch: bool) -> list[str]:
    rows = [["NODE", "VERDICT", "FREE", "INODES FREE", *["FULL IN"] * watch, "TAINT"]]
    for node in nodes:
        seconds = _seconds_to_full(node)
        steady = "?" if node.bytes.growth is None or node.verdict == "stale" else "-"
        full = steady if seconds is None else format_duration(seconds * SECOND, terms=2)
        figures = [*(_free(node, each) for each in MEASURES), *[full] * watch]
        rows.append([printable(node.name), node.verdict, *figures, "yes" if node.tainted else "no"])
    title, *lines = _aligned(rows, terminal)
    styles = (_STYLES.get(each.verdict, "") for each in nodes)
    return [title, *map(terminal.paint, lines, styles)]


def _free(node: NodeDisk, measure: Measure) -> str:
    gauge = node[measure]
    if gauge.free is None or node.verdict == "stale":
        return "-" if node.verdict == "disabled" else "?"
    share = f" {100 * gauge.free // gauge.total:3}%" if gauge.total else ""
    return format_amount(measure, gauge.free) + share


def _seconds_to_full(node: NodeDisk) -> int | None:
    times = (node[each].seconds_to_full for each in MEASURES if node.verdict != "stale")
    return min((each for each in times if each is not None), default=None)


def _is_filling(node: NodeDisk) -> bool:
    return (seconds := _seconds_to_full(node)) is not None and seconds < _SOON


def _heading(node: NodeDisk) -> str:
    short = [
        f"{format_with_unit(m, g.free or 0)} free, under {format_amount(m, g.min_free or 0)}"
        for m in MEASURES
        if node.verdict == "pressure" and (g := node[m]).shortfall
    ]
    if short and node.filesystem == "container":
        short[-1] += ", on the container filesystem"
    return printable(node.name) + (f": {'; '.join(short)}" if short else "")


def _pods(node: NodeDisk, terminal: Terminal, watch: bool) -> list[str]:
    lines: list[str] = []
    measure = node.usage.measure if node.usage else "bytes"
    if usage := node.usage:
        parts = {"pods": usage.pods, "images": usage.images}
        parts |= {"logs and volumes": usage.logs_and_volumes, "unexplained": usage.unexplained}
        known = (
            f"{name} {format_amount(measure, n)}" for name, n in parts.items() if n is not None
        )
        text = f"{format_with_unit(measure, usage.used)} in use: {', '.join(known)}."
        lines += terminal.wrap(text, "", "  ", "    ")
    pods = sorted(node.pods, key=lambda p: (-p[measure].held, p.namespace, p.pod))
    growing = sorted(pods, key=lambda pod: -(pod[measure].growth or 0))[:1]
    shown = list(dict.fromkeys([*pods[:_MOST_PODS], *growing]))
    if not shown or node.verdict == "stale":
        return lines
    titles = ["POD", "USED", *["A MINUTE"] * watch, "INODES", *["A MINUTE"] * watch]
    title, *rows = _aligned([titles, *(_pod(each, watch) for each in shown)], terminal, "  ")
    lines.append(title)
    for pod, row in zip(shown, rows, strict=True):
        lines.append(row)
        if pod.spared:
            reason = printable(f"spared: {pod.spared.message}")
            lines += terminal.wrap(reason, DIM, "    ", "      ")
    if rest := len(pods) - len(shown):
        more = f"  and {count(rest, 'smaller pod')}; -o json has them all"
        lines.append(terminal.paint(more, DIM))
    return lines


def _pod(pod: PodDisk, watch: bool) -> list[str]:
    cells = [printable(f"{pod.namespace}/{pod.pod}")]
    for measure in MEASURES:
        used, growth = pod[measure].used, pod[measure].growth
        rate = "?"
        if growth is not None:
            rate = "+" * (growth > 0) + format_amount(measure, round(growth * 60))
        cells += ["?" if used is None else format_amount(measure, used), *[rate] * watch]
    return cells


def _eviction(victim: DiskEviction, terminal: Terminal) -> list[str]:
    verb = _VERBS.get(victim.outcome, "Would evict")
    text = f"{verb} {victim.namespace}/{victim.pod}, which uses "
    text += format_with_unit(victim.measure, victim.used) + " and is reclaimed" * victim.priority
    text += f" ({victim.outcome}: {victim.message})." if victim.message else "."
    return terminal.wrap(printable(text), RED, "  ", "    ")


def _footer(result: Pressure, terminal: Terminal, watch: bool) -> list[str]:
    short = sum(each.verdict == "pressure" for each in result.nodes)
    text = f"{short:,} of {count(len(result.nodes), 'node')} under pressure"
    unjudged = sum(each.verdict in ("stale", "unknown") for each in result.nodes)
    text += f" at {result.time:%H:%M:%S} UTC"
    text += f", and {unjudged:,} not known" * bool(unjudged) + "."
    codes = {note.code for node in result.nodes for note in node.notes}
    if not result.applied and (result.evictions or codes & {"taint-set", "taint-lifted"}):
        text += " Nothing was changed" + ("." if result.notes else "; --apply does that.")
    lines = terminal.wrap(text)
    if not watch:
        hint = "--watch shows growth and the time until full. Only --watch --apply sets a taint."
        lines += terminal.wrap(hint, DIM)
    for note in result.notes:
        lines += terminal.wrap(printable(note.message), YELLOW)
    return lines
