"""Draws usage in the terminal as columns of blocks, with requests and limits as lines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.output.layout import CYAN, DIM, RED, Terminal
from trimtab.base.resources import Resource, describe
from trimtab.base.series import Floats
from trimtab.base.times import DAY, Span, to_datetime
from trimtab.features.recommend.model.study import Chart

LEGEND = "█ usual, ░ peak"

_HEIGHT = 10
_WIDEST = 140
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_HIGHEST_LINE = 2.5  # times the peak; a line above that would flatten the usage


class Line(NamedTuple):
    """A horizontal line that marks a request or a limit."""

    name: str
    amount: float
    mark: str
    style: str


def draw(
    resource: Resource,
    chart: Chart,
    lines: Sequence[Line],
    window: Span,
    oom_kills: Sequence[int],
    terminal: Terminal,
) -> list[str]:
    peak = float(np.nanmax(chart.peak))
    near = [line.amount for line in lines if line.amount <= _HIGHEST_LINE * peak]
    top = 1.02 * max(peak, *near, 1e-3)
    rows: dict[int, list[Line]] = {}
    for line in sorted(lines, key=lambda line: -line.amount):
        rows.setdefault(min(int(line.amount / top * _HEIGHT), _HEIGHT), []).append(line)
    labels = {row: _label(resource, each) for row, each in rows.items()}
    beyond = labels.pop(_HEIGHT, None)
    axis = {_HEIGHT - 1: describe(resource, top), 0: "0"}
    left = max(map(len, axis.values()))
    free = terminal.width - left - 3 - max(map(len, labels.values()), default=0)
    width = min(max(free, 20), _WIDEST)
    usual, peaks = (_columns(values, width) / top * _HEIGHT for values in chart)

    text = [" " * (left + 2) + terminal.paint(f"↑ above the chart: {beyond}", DIM)] * bool(beyond)
    for row in reversed(range(_HEIGHT)):
        line = rows.get(row, [Line("", 0, " ", "")])[0]
        cells = (_cell(u - row, p - row, line, terminal) for u, p in zip(usual, peaks, strict=True))
        tick = f"{axis[row]:>{left}} ┤" if row in axis else f"{'':>{left}} │"
        label = terminal.paint(labels.get(row, ""), line.style)
        text.append(f"{tick}{''.join(cells)} {label}".rstrip())
    oom_columns = {(time - window.start) * width // window.length for time in oom_kills}
    x_axis = (terminal.paint("x", RED) if column in oom_columns else "─" for column in range(width))
    return [*text, f"{'':>{left}} └{''.join(x_axis)}", " " * (left + 2) + _dates(window, width)]


def _label(resource: Resource, lines: Sequence[Line]) -> str:
    by_amount: dict[str, list[str]] = {}
    for line in lines:
        by_amount.setdefault(describe(resource, line.amount), []).append(line.name)
    return ", ".join(f"{' = '.join(names)} {amount}" for amount, names in by_amount.items())


def _columns(values: Floats, width: int) -> Floats:
    return np.fmax.reduceat(values, np.arange(width) * len(values) // width)


def _cell(usual: float, peak: float, line: Line, terminal: Terminal) -> str:
    """Picks one cell's character. `usual` and `peak` are heights, in rows, above its bottom."""
    if usual >= 1 or (usual > 0 and (usual >= 0.5 or peak < 1)):
        return terminal.paint(_EIGHTHS[min(8, max(1, round(usual * 8)))], CYAN)
    if peak >= 0.5:
        return terminal.paint("░", CYAN)
    return terminal.paint(line.mark, line.style)


def _dates(window: Span, width: int) -> str:
    form = "%b %d" if window.length > 3 * DAY else "%b %d %H:%M"
    first, last = (to_datetime(time).strftime(form) for time in (window.start, window.end - 1))
    return f"{first} {last:>{width - len(first) - 1}}"
