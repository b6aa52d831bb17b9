"""Pads, wraps and colours terminal text. Rich's Table would take seconds on a large cluster."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from trimtab.base.notes import Note
from trimtab.base.output.text import printable

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "1;31", "32", "33", "36"


def width_of(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def join_sections(sections: Iterable[Sequence[str]]) -> str:
    """Joins sections of lines with a blank line between them, and leaves out empty sections."""
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


class Terminal:
    """Lays out text for a terminal of a given width, with or without colour."""

    def __init__(self, width: int, color: bool) -> None:
        self.width = width
        self._color = color

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._color and style and text else text

    def wrap(self, text: str, style: str = "", first: str = "", rest: str = "") -> list[str]:
        """Wraps text between words. `first` prefixes the first line, and `rest` the others."""
        return self._fill(text.split(" "), style, first, rest)

    def series(self, items: Sequence[str], style: str = "", indent: str = "") -> list[str]:
        """Joins items with commas, and wraps the result only between items."""
        return self._fill([*(f"{item}," for item in items[:-1]), items[-1]], style, indent, indent)

    def notes(self, notes: Iterable[Note]) -> list[str]:
        wrapped = (self.wrap(printable(note.message), "", "Note: ", " " * 6) for note in notes)
        return [line for lines in wrapped for line in lines]

    def table(self, rows: Sequence[Sequence[str]]) -> list[str]:
        """Aligns rows of a label, on the left, and figures, on the right."""
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return [
            "  ".join([label.ljust(first), *map(str.rjust, figures, widths)])
            for label, *figures in rows
        ]

    def _fill(self, pieces: Sequence[str], style: str, first: str, rest: str) -> list[str]:
        available = self.width - max(len(first), len(rest))
        measure = len if "".join(pieces).isascii() else cell_len
        lines: list[list[str]] = [[]]
        used = -1
        for piece in pieces:
            size = 1 + measure(piece)
            if used + size > available and lines[-1]:
                lines.append([])
                used = -1
            lines[-1].append(piece)
            used += size
        return [
            (rest if number else first) + self.paint(" ".join(line), style)
            for number, line in enumerate(lines)
        ]
