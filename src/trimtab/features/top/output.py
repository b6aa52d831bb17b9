"""Formats the result of `top` as a table with usage bars."""

from collections.abc import Sequence

from trimtab.base.output.layout import BOLD, DIM, GREEN, RED, YELLOW, Terminal
from trimtab.base.output.text import printable
from trimtab.base.resources import GI, MI, RESOURCES, Resource
from trimtab.base.times import SECOND, format_duration, to_millis
from trimtab.features.top.model import Top, TopRow

_USED, _RESERVED, _FREE = "█", "░", "·"
_NARROWEST_BAR, _WIDEST_BAR = 6, 20
_HIGH, _FULL = 0.8, 1.0
_UNKNOWN, _UNSET = "?", "-"
_GAP = "  "
_LEGENDS = {
    "nodes": f"{_USED} used  {_RESERVED} requested but idle  {_FREE} free. % is of allocatable.",
    "pods": f"{_USED} used  {_RESERVED} requested but idle. % is of the request.",
}


def as_table(top: Top, *, width: int, color: bool, height: int | None = None) -> str:
    """Renders the table. With `height`, it drops the rows that do not fit in that many lines."""
    terminal = Terminal(width, color)
    lines = _Table(top, terminal).lines() if top.items else []
    source = "the kubelets" if top.source == "kubelets" else "metrics.k8s.io"
    footer = ["", *terminal.wrap(_LEGENDS[top.kind], DIM)] if lines else []
    footer += terminal.wrap(f"From {source} at {top.time:%H:%M:%S} UTC.", DIM)
    for note in top.notes:
        footer += terminal.wrap(printable(" ".join(note.message.split())), YELLOW)
    if height and len(lines) + len(footer) > height:
        kept = max(2, height - len(footer) - 1)
        lines[kept:] = terminal.wrap("More rows do not fit; use -n, -l or --sort-by.", DIM)
    return "\n".join([*lines, *footer]) + "\n"


class _Table:
    def __init__(self, top: Top, terminal: Terminal) -> None:
        self._top = top
        self._terminal = terminal
        more = ["REQ", "ALLOC"] if top.kind == "nodes" else ["REQ"]
        self._titles = [["CPU", "%", *more], ["MEMORY", "%", *more]]
        self._figures = [[_figures(row, each) for each in RESOURCES] for row in top.items]
        self._widths = [
            [max(map(len, column)) for column in zip(*side, strict=True)]
            for side in zip(self._titles, *self._figures, strict=True)
        ]
        self._indent = _GAP if top.kind == "pods" else ""
        longest = max(4, *(len(self._name(row)) for row in top.items))
        available = terminal.width - sum(len(_GAP) + sum(side) + len(side) for side in self._widths)
        self._bar = max(_NARROWEST_BAR, min(_WIDEST_BAR, (available - longest) // len(RESOURCES)))
        self._name_width = max(4, min(longest, available - self._bar * len(RESOURCES)))

    def _name(self, row: TopRow) -> str:
        return self._indent + printable(row.name)

    def lines(self) -> list[str]:
        paint, blank = self._terminal.paint, " " * self._bar
        title = self._top.kind[:-1].upper().ljust(self._name_width)
        lines = [paint(title + self._cells(self._titles, [blank, blank]), BOLD)]
        namespace = None
        for row, figures in zip(self._top.items, self._figures, strict=True):
            if row.namespace != namespace:
                namespace = row.namespace
                lines.append(paint(f"{printable(namespace or '')}/", BOLD))
            name = self._name(row)
            if len(name) > self._name_width:  # a name is never cut, since it is there to be copied
                lines.append(name)
                name = ""
            if row.usage and row.usage.stale:
                age = abs(to_millis(self._top.time) - to_millis(row.usage.time)) // SECOND * SECOND
                rest = _GAP + paint(f"stale: last read {format_duration(age, terms=2)} ago", YELLOW)
            else:
                rest = self._cells(figures, [self._draw_bar(row, each) for each in RESOURCES])
            lines.append(name.ljust(self._name_width) + rest)
        return lines

    def _cells(self, sides: Sequence[Sequence[str]], bars: Sequence[str]) -> str:
        text = ""
        for figures, widths, bar in zip(sides, self._widths, bars, strict=True):
            used, *rest = map(str.rjust, figures, widths)
            text += _GAP + " ".join([used, bar, *rest])
        return text

    def _draw_bar(self, row: TopRow, resource: Resource) -> str:
        used, whole = _used(row, resource), _bar_total(row, resource)
        if used is None or not whole:
            return " " * self._bar
        share = used / whole
        filled = min(self._bar, round(share * self._bar))
        requested = min(self._bar, round((row.requests[resource] or 0) / whole * self._bar))
        style = RED if share > _FULL else YELLOW if share > _HIGH else GREEN
        rest = (_RESERVED * (requested - filled)).ljust(self._bar - filled, _FREE)
        return self._terminal.paint(_USED * filled, style) + self._terminal.paint(rest, DIM)


def _used(row: TopRow, resource: Resource) -> float | None:
    if not row.usage:
        return None
    return row.usage.cpu if resource == "cpu" else row.usage.memory


def _bar_total(row: TopRow, resource: Resource) -> float | None:
    return (row.allocatable or row.requests)[resource]


def _figures(row: TopRow, resource: Resource) -> list[str]:
    used, whole = _used(row, resource), _bar_total(row, resource)
    share = "" if used is None or not whole else f"{used / whole:.0%}"
    figures = [_amount(resource, used) or _UNKNOWN, share]
    if row.allocatable is None:
        return [*figures, _amount(resource, row.requests[resource]) or _UNSET]
    return figures + [
        _amount(resource, each) or _UNKNOWN for each in (row.requests[resource], whole)
    ]


def _amount(resource: Resource, amount: float | None) -> str:
    if amount is None:
        return ""
    if resource == "cpu":
        return f"{amount * 1000:.0f}m" if amount < 0.9995 else f"{_three_digits(amount)}"
    if 0 < amount < MI:
        return f"{amount / 1024:.0f}Ki"
    return f"{amount / MI:.0f}Mi" if amount < 999.5 * MI else f"{_three_digits(amount / GI)}Gi"


def _three_digits(number: float) -> str:
    return f"{number:.3g}" if number < 999.5 else f"{number:.0f}"
