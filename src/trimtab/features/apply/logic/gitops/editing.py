"""Edits to nodes, turned into splices of the text around which nothing else moves."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.features.apply.logic.gitops.nodes import Entry, Node
from trimtab.features.apply.logic.gitops.spelling import (
    Data,
    column,
    dash_column,
    indented,
    style_around,
)

_REST_OF_LINE = re.compile(r"[^\r\n]*")
_LINE_END = re.compile(r"\r\n?|\n")


class Splice(NamedTuple):
    """In order of position. At one position, a deeper insertion comes first."""

    path: str
    start: int
    end: int
    shallowness: int
    text: str


@dataclass
class Edits:
    values: dict[Node, str | None] = field(default_factory=dict)  # of scalars
    added: dict[Node, dict[str, Data]] = field(default_factory=dict)  # to mappings
    removed: dict[Node, list[str]] = field(default_factory=dict)
    appended: dict[Node, list[Data]] = field(default_factory=dict)  # to lists

    def splices(self) -> Iterator[Splice]:
        for scalar, value in self.values.items():
            yield _set(scalar, value)
        for sequence, items in self.appended.items():
            yield _append(sequence, items)
        for mapping in dict.fromkeys([*self.added, *self.removed]):
            yield from _change(mapping, self.added.get(mapping, {}), self.removed.get(mapping, []))


def new_patch(kustomization: Node, lines: list[str]) -> list[Splice]:
    """At the end of `patches`. The splice that opens that list is the same for every entry."""
    patches, entry = kustomization.at("patches"), kustomization.entry("patches")
    if patches.items:
        return [_lines_after(patches, patches.end, lines, dash_column(patches))]
    key, _, end = entry or _last_entry(kustomization)
    if entry:
        opening = _splice(key, _after_colon(key), end, "")
    else:
        opening = _lines_after(key, end, ["patches:"], column(key))
    inset = column(key) + style_around(kustomization.at("resources")).dash
    return [opening, _lines_after(key, end, lines, inset)._replace(shallowness=1)]


def spliced(text: str, splices: Iterable[Splice]) -> str:
    pieces, at = [], 0
    for each in sorted(set(splices)):
        pieces += [text[at : each.start], each.text]
        at = each.end
    return "".join([*pieces, text[at:]])


def is_rewritable(scalar: Node) -> bool:
    """Not if it is a block, has escapes, or runs over several lines."""
    written = f"{scalar.style}{scalar.text}{scalar.style}"
    return not scalar.fixed and _text(scalar).endswith(written, scalar.start, scalar.end)


def _text(node: Node) -> str:
    assert node.source
    return node.source.text


def _splice(node: Node, start: int, end: int, text: str, depth: int = 0) -> Splice:
    assert node.source
    return Splice(node.source.path, start, end, -depth, text)


def _end_of_line(node: Node, offset: int) -> int:
    match = _REST_OF_LINE.match(_text(node), offset)
    return match.end() if match else offset


def _after_colon(key: Node) -> int:
    return _text(key).find(":", key.end) + 1 or key.end


def _line_end(node: Node, offset: int) -> str:
    match = _LINE_END.search(_text(node), offset) or _LINE_END.search(_text(node))
    return match[0] if match else "\n"


def _set(scalar: Node, value: str | None) -> Splice:
    """An anchor or tag in front of it stays, and so do its quotes."""
    quote = scalar.style
    start = scalar.end - len(scalar.text) - 2 * len(quote)
    if not quote and style_around(scalar).json:
        quote = '"'
    return _splice(scalar, start, scalar.end, "null" if value is None else quote + value + quote)


def _lines_after(node: Node, offset: int, lines: list[str], indent: int) -> Splice:
    while _text(node)[offset - 1].isspace():  # A block scalar ends at the start of a later line.
        offset -= 1
    at = _end_of_line(node, offset)
    text = "".join(_line_end(node, at) + line for line in indented(lines, indent))
    return _splice(node, at, at, text, indent)


def _change(mapping: Node, added: dict[str, Data], removed: list[str]) -> Iterator[Splice]:
    added, gone = dict(added), [each for each in mapping.entries if each.key.value in removed]
    new = [key for key, value in added.items() if isinstance(value, str) and not mapping.entry(key)]
    if new and gone and is_rewritable(gone[0].key) and gone[0].value.parent is mapping:
        entry = gone.pop(0)  # One key takes the other's place.
        yield _set(entry.key, new[0])
        yield _set(entry.value, str(added.pop(new[0])))
    for entry in mapping.entries:
        if entry.key.text in added:
            yield from _fill(entry.value, added.pop(entry.key.text))
    if gone:
        yield from (_remove_from_flow if mapping.style else _remove_from_block)(mapping, gone)
    if added:
        yield from _add(mapping, added)


def _add(mapping: Node, added: dict[str, Data]) -> Iterator[Splice]:
    if not mapping.entries:
        yield from _fill(mapping, added)
    elif mapping.style:
        last = mapping.entries[-1]
        yield _join_flow(mapping, last.key.start, last.end, added)
    else:
        last, lines = _last_entry(mapping), style_around(mapping).block(added)
        yield _lines_after(mapping, last.end, lines, column(last.key))


def _last_entry(mapping: Node) -> Entry:
    """A line after a block scalar would change that scalar's trailing blank lines."""
    safe = [each for each in mapping.entries if not _ends_in_block(each.value)]
    return (safe or mapping.entries)[-1]


def _ends_in_block(node: Node) -> bool:
    while children := node.items or [entry.value for entry in node.entries]:
        node = children[-1]
    return node.style in ("|", ">")


def _fill(empty: Node, data: Data) -> Iterator[Splice]:
    """In place of `{}`, `null` or nothing."""
    style, key, parent = style_around(empty), empty.key, empty.parent
    if not (key and parent):
        yield _splice(empty, empty.start, empty.end, style.flow(data))
        return
    after_colon = _after_colon(key)
    if isinstance(data, dict | list) and not parent.style and not style.json:
        inset = style.dash if isinstance(data, list) else style.step
        yield _splice(empty, after_colon, empty.end, "")
        yield _lines_after(empty, empty.end, style.block(data), column(key) + inset)
    else:
        text = style.flow(data, key.text, _margin(key, key.start) if parent.style else "")
        yield _splice(empty, after_colon, empty.end, f" {text}")


def _margin(node: Node, offset: int) -> str:
    """What puts a new member under the one at `offset`, if that one begins its line."""
    before = _text(node)[offset - column(node, offset) : offset]
    return "" if before.strip() else _line_end(node, offset) + before


def _join_flow(node: Node, start: int, end: int, data: dict[str, Data] | list[Data]) -> Splice:
    margin = _margin(node, start)
    text = f",{margin or ' '}{style_around(node).members(data, margin)}"
    return _splice(node, end, end, text, column(node, start))


def _append(sequence: Node, items: list[Data]) -> Splice:
    if not sequence.style:
        lines = style_around(sequence).block(items)
        return _lines_after(sequence, sequence.end, lines, dash_column(sequence))
    if sequence.items:
        return _join_flow(sequence, sequence.items[-1].start, sequence.items[-1].end, items)
    return _splice(sequence, sequence.start, sequence.end, style_around(sequence).flow(items))


def _remove_from_block(mapping: Node, gone: list[Entry]) -> Iterator[Splice]:
    text = _text(mapping)
    for key, _, end in gone:
        rest = text[end : _end_of_line(mapping, end)]
        if rest.strip():  # The comment stays.
            yield _splice(mapping, key.start, end + len(rest) - len(rest.lstrip()), "")
        else:
            line = key.start - column(key)
            start = line - (2 if text.endswith("\r\n", 0, line) else 1)
            yield _splice(mapping, start, end + len(rest), "")
    if len(gone) == len(mapping.entries) and mapping.key:
        at = _after_colon(mapping.key)
        yield _splice(mapping, at, at, " {}")


def _remove_from_flow(mapping: Node, gone: list[Entry]) -> Iterator[Splice]:
    """Each goes with the comma after it, or at the end with the one before."""
    entries = mapping.entries
    last = max((n for n, each in enumerate(entries) if each not in gone), default=-1)
    spans = [
        (each.key.start, entries[n + 1].key.start)
        for n, each in enumerate(entries)
        if each in gone and n < last
    ]
    if last < len(entries) - 1:
        spans.append((entries[last].end if last >= 0 else entries[0].key.start, entries[-1].end))
    for start, end in spans:
        comments = re.findall(r"\s#[^\n]*\n[ ]*", _text(mapping)[start:end])
        yield _splice(mapping, start, end, "".join(comments))
