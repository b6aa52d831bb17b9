"""Renders the diff of `apply --files`. It may go to a log, so it hides what may be credentials."""

import difflib
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from trimtab.base.output.text import printable
from trimtab.features.apply.model.file_plan import FileChange, FilePlan

_CONTEXT = 3
_HARMLESS = re.compile(
    r"""[][{},\s-]*(["']?[\w.]+["']?: *[{[]?|"""  # brackets, or a key alone
    r"""["']?(name|kind|cpu|memory|type|op)["']?: *["']?[\w.-]+["']?,?)?"""
)
# A line in flow style or compact JSON may hold a whole container.
_SECRETIVE = re.compile(r"""\b(env|args|command|annotations|httpHeaders|data|stringData)["']? *:""")
_FIGURE = re.compile(r"""["']?\b(cpu|memory|average\w+)["']? *: *["']?[\d.]+[A-Za-z]{0,2}\b["']?""")


@dataclass
class _Passage:
    """The lines around some edits, with how much longer the text has become at either end."""

    first: int
    end: int
    growth_before: int
    growth_after: int


def diff(plan: FilePlan) -> str:
    lines: list[str] = []
    for file in plan.files:
        lines += [f"--- a/{file.name}", f"+++ b/{file.name}", *_hunks(file)]
    return "".join(printable(line.expandtabs()) + "\n" for line in lines)


def _hunks(file: FileChange) -> Iterator[str]:
    """Diffs each passage separately, as difflib takes seconds over a long, repetitive file."""
    starts = [0, *accumulate(len(line) + 1 for line in file.before.split("\n"))]
    gained = 0
    for each in _passages(file, starts):
        start, end = starts[each.first], starts[each.end]
        old = _lines(file.before[start:end])
        new = _lines(file.after[start + each.growth_before : end + each.growth_after])
        for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
            (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
            line = each.first + 1
            yield f"@@ -{line + a},{a_end - a} +{line + gained + b},{b_end - b} @@"
            for tag, a, a_end, b, b_end in group:
                if tag == "equal":
                    yield from (f" {_neighbour(line)}" for line in old[a:a_end])
                else:
                    yield from (f"-{_changed(line)}" for line in old[a:a_end])
                    yield from (f"+{_changed(line)}" for line in new[b:b_end])
        gained += len(new) - len(old)


def _passages(file: FileChange, starts: list[int]) -> list[_Passage]:
    passages: list[_Passage] = []
    growth = 0
    for start, end, text in file.edits:
        first = max(0, bisect_right(starts, start) - 1 - _CONTEXT)
        if not passages or first > passages[-1].end:
            passages.append(_Passage(first, first, growth, growth))
        growth += len(text) - (end - start)
        passages[-1].end = min(len(starts) - 1, bisect_right(starts, end) + _CONTEXT)
        passages[-1].growth_after = growth
    return passages


def _lines(text: str) -> list[str]:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n").split("\n")


def _neighbour(line: str) -> str:
    """Shows an unchanged line only if it can hold no credential."""
    return line if _HARMLESS.fullmatch(line) else f"{_indent(line)}…"


def _changed(line: str) -> str:
    """Shows a changed line, or only its resource figures if it may hold a credential."""
    if not _SECRETIVE.search(line):
        return line
    return _indent(line) + "".join(f"… {each[0]} " for each in _FIGURE.finditer(line)) + "…"


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t-"))]
