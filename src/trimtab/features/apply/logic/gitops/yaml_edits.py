"""Edits YAML by splicing its text in the file's own style, so that nothing else in it changes."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from trimtab.base.resources import RESOURCES
from trimtab.features.apply.logic.gitops.manifests import CannotEdit
from trimtab.features.apply.logic.gitops.parsing import FieldPath, MappingEntry, YamlNode

Data: TypeAlias = "str | dict[str, Data] | list[Data] | None"

_WORD = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/][\w./-]*", re.ASCII)
_QUANTITY = re.compile(r"[0-9]+([mkMGT]|[KMGT]i)")
_AMOUNTS = (*RESOURCES, "averageValue", "value")
_LINE_END = re.compile(r"\r\n?|\n")
_COMMENT_OR_BLANK = re.compile(r"(?:\r\n?|\n)([ \t]*)(?:(#+[ \t]*)([^\r\n]*))?(?![^\r\n])")


class CannotSplice(CannotEdit):
    """A value cannot be written at its path. The message says why."""


class PlainScalar(str):
    """Marks text to write without quotes, so that a number is written as a number."""


NULL = PlainScalar("null")  # for `set_values`: a written null, which hides a chart's default


class WithNewFlags(str):
    """Marks the new value of a variable or an argument, in which only heap flags change."""

    flags: tuple[tuple[str, str], ...]  # each flag's old and new text

    def __new__(cls, text: str, flags: tuple[tuple[str, str], ...]) -> "WithNewFlags":
        value = super().__new__(cls, text)
        value.flags = flags
        return value


class YamlStyle(NamedTuple):
    """Formats new values with a document's indentation and quotes."""

    step: int = 2  # from a key to the keys below it
    dash: int = 0  # from a key to the dashes below it
    quote: str = ""  # around quantities
    json: bool = False

    def scalar(self, text: str | None, key: str = "") -> str:
        if text is None:
            return "null"
        if isinstance(text, PlainScalar) and (not self.json or text.isdigit()):
            return text
        amount = key in _AMOUNTS and (text.isdigit() or _QUANTITY.fullmatch(text))
        if amount and self.quote and not self.json:
            return f"{self.quote}{text}{self.quote}"
        plain = not self.json and (_WORD.fullmatch(text) or _QUANTITY.fullmatch(text))
        return text if plain else json.dumps(text)

    def block(self, data: Data) -> list[str]:
        """Formats a mapping or a list as lines in block style."""
        lines = []
        for item in data if isinstance(data, list) else ():
            first, *rest = self.block(item) if _nests(item) else [self.flow(item)]
            lines += [f"- {first}", *indented(rest, 2)]
        for key, value in data.items() if isinstance(data, dict) else ():
            if _nests(value):
                inset = self.dash if isinstance(value, list) else self.step
                lines += [f"{self.scalar(key)}:", *indented(self.block(value), inset)]
            else:
                lines.append(f"{self.scalar(key)}: {self.flow(value, key)}")
        return lines

    def flow(self, data: Data, key: str = "", margin: str = "") -> str:
        """Formats data in flow style: on one line, or with `margin` (a line break and indent)."""
        if not isinstance(data, dict | list):
            return self.scalar(data, key)
        opening, closing = "{}" if isinstance(data, dict) else "[]"
        inner = margin + ("\t" if "\t" in margin else " ") * self.step if margin and data else ""
        return f"{opening}{inner}{self.join_items(data, inner)}{inner and margin}{closing}"

    def join_items(self, data: "dict[str, Data] | list[Data]", margin: str) -> str:
        if isinstance(data, dict):
            each = [f"{self.scalar(k)}: {self.flow(v, k, margin)}" for k, v in data.items()]
        else:
            each = [self.flow(item, "", margin) for item in data]
        return f",{margin or ' '}".join(each)


def _nests(data: Data) -> bool:
    return bool(data) and not isinstance(data, str)


def indented(lines: list[str], spaces: int) -> list[str]:
    return [" " * spaces + line for line in lines]


def as_data(node: YamlNode) -> Data:
    if isinstance(node.value, dict):
        return {key: as_data(value) for key, value in node.value.items()}
    if isinstance(node.value, list):
        return [as_data(item) for item in node.value]
    return PlainScalar(node.value) if node.source and node.value and not node.style else node.value


def _column(node: YamlNode, offset: int | None = None) -> int:
    assert node.source
    offset = node.start if offset is None else offset
    text = node.source.text
    start = text.rfind("\n", 0, offset) + 1
    return offset - max(start, text.rfind("\r", start, offset) + 1, text.startswith("\ufeff"))


def _dash_column(sequence: YamlNode) -> int:
    """Returns the column of a list's dashes. The list's own start may be an anchor above them."""
    assert sequence.source
    dash = re.compile(r"(?:[&!]\S*|#.*|\s)*").match(sequence.source.text, sequence.start)
    return _column(sequence, dash.end() if dash else None)


def _style_around(node: YamlNode) -> YamlStyle:
    """Infers the indentation and quotes for a new value from the nearest nodes that show them."""
    step = dash = quote = None
    around: YamlNode | None = node
    while around:
        quote = around.quote if quote is None else quote
        if around.key and around.entries and step is None:
            first = around.entries[0].key
            if first.start - _column(first) > around.key.start:  # It is on a later line.
                step = _column(first) - _column(around.key)
        if around.key and around.items and not around.style and dash is None:
            dash = _dash_column(around) - _column(around.key)
        around = around.parent
    keys = [*(entry.key for entry in node.entries[:1]), node.key]
    keys += [entry.key for item in node.items[:1] for entry in item.entries]
    within_flow = "{" in (node.style, node.parent and node.parent.style)
    as_json = within_flow and next((key.style == '"' for key in keys if key), False)
    return YamlStyle(step if step and step > 0 else 2, dash or 0, quote or "", as_json)


class Splice(NamedTuple):
    """Replaces a span of a file's text. Splices sort by position, then deepest insertion first."""

    path: str
    start: int
    end: int
    shallowness: int  # the negated indentation
    text: str


@dataclass
class YamlEdits:
    """Collects edits to YAML nodes, and turns them into splices."""

    values: dict[YamlNode, str | None] = field(default_factory=dict)  # of scalars
    added: dict[YamlNode, dict[str, Data]] = field(default_factory=dict)  # to mappings
    removed: dict[YamlNode, list[str]] = field(default_factory=dict)
    appended: dict[YamlNode, list[Data]] = field(default_factory=dict)  # to lists

    def splices(self) -> Iterator[Splice]:
        for scalar, value in self.values.items():
            if isinstance(value, WithNewFlags):
                yield from _set_flags(scalar, value)
            else:
                yield _set(scalar, value)
        for sequence, items in self.appended.items():
            yield _append(sequence, items)
        for mapping in dict.fromkeys([*self.added, *self.removed]):
            yield from _change(mapping, self.added.get(mapping, {}), self.removed.get(mapping, []))


def set_values(root: YamlNode, values: Mapping[FieldPath, Data]) -> list[Splice]:
    """Returns the splices that set values under `root`, and add the mappings that lead to them.

    None removes a key, and NULL writes a null. A value behind an alias is edited at its anchor.
    """
    edits = YamlEdits()
    for path, value in values.items():
        depth = next(n for n in range(len(path), -1, -1) if not n or _is_set(root.at(*path[:n])))
        node, rest = root.at(*path[:depth]), path[depth:]
        if value is None and not root.at(*path).source:
            continue
        what = ".".join(map(str, path[:depth])) or "The document of values"
        if node.read_only or not node.source:
            raise CannotSplice(
                f"{what} is written with invalid bytes, a tag, escapes or folded lines."
            )
        if value is None:
            parent = root.at(*path[:-1])
            if not parent.entry(str(path[-1])):
                raise CannotSplice(f"{what} is in a list or comes from an anchor.")
            edits.removed.setdefault(parent, []).append(str(path[-1]))
        elif rest:
            if isinstance(node.value, str | list) or any(isinstance(step, int) for step in rest):
                raise CannotSplice(f"{what} has no place for {'.'.join(map(str, rest))}.")
            added: Any = edits.added.setdefault(node, {})
            for step in rest[:-1]:
                added = added.setdefault(step, {})
            added[rest[-1]] = None if value is NULL else value
        elif isinstance(value, WithNewFlags) or (isinstance(value, str) and is_rewritable(node)):
            edits.values[node] = None if value is NULL else value
        else:
            raise CannotSplice(f"{what} is not a single value on one line.")
    return list(edits.splices())


def _is_set(node: YamlNode) -> bool:
    return node.style in ("|", ">") or node.value not in (None, "", [])


def new_patch(kustomization: YamlNode, lines: list[str]) -> list[Splice]:
    """Returns splices that append an entry to `patches`. A missing key is added only once."""
    patches, entry = kustomization.at("patches"), kustomization.entry("patches")
    if patches.items:
        return [_lines_below(patches, patches.end, lines, _dash_column(patches))]
    key, _, end = entry or _last_entry(kustomization)
    if entry:
        opening = _splice(key, _after_colon(key), end, "")
    else:
        opening = _lines_below(key, end, ["patches:"], _column(key))
        end = opening.end
    inset = _column(key) + _style_around(kustomization.at("resources")).dash
    return [opening, _lines_after(key, end, lines, inset)._replace(shallowness=1)]


def spliced(text: str, splices: Iterable[Splice]) -> str:
    pieces, at = [], 0
    for each in sorted(set(splices)):
        pieces += [text[at : each.start], each.text]
        at = each.end
    return "".join([*pieces, text[at:]])


def is_rewritable(scalar: YamlNode) -> bool:
    """Says whether a scalar is written literally on one line, so that it can be replaced."""
    written = f"{scalar.style}{scalar.text}{scalar.style}"
    literal = isinstance(scalar.value, str) and not scalar.read_only
    return literal and _text(scalar).endswith(written, scalar.start, scalar.end)


def _text(node: YamlNode) -> str:
    assert node.source
    return node.source.text


def _splice(node: YamlNode, start: int, end: int, text: str, depth: int = 0) -> Splice:
    assert node.source
    return Splice(node.source.path, start, end, -depth, text)


def _end_of_line(node: YamlNode, offset: int) -> int:
    match = _LINE_END.search(_text(node), offset)
    return match.start() if match else len(_text(node))


def _after_colon(key: YamlNode) -> int:
    return _text(key).find(":", key.end) + 1 or key.end


def _line_end(node: YamlNode, offset: int) -> str:
    match = _LINE_END.search(_text(node), offset) or _LINE_END.search(_text(node))
    return match[0] if match else "\n"


def _set(scalar: YamlNode, value: str | None) -> Splice:
    """Replaces a scalar's value, and keeps its quotes and any anchor or tag in front of it."""
    quote = scalar.style
    start = scalar.end - len(scalar.text) - 2 * len(quote)
    if not quote and not isinstance(value, PlainScalar) and _style_around(scalar).json:
        quote = '"'
    return _splice(scalar, start, scalar.end, "null" if value is None else quote + value + quote)


def _set_flags(scalar: YamlNode, value: WithNewFlags) -> Iterator[Splice]:
    """Replaces only the flags, so that a scalar keeps its quotes, escapes and line breaks."""
    in_block = scalar.style in ("|", ">")  # Its first line may have a comment.
    start = _end_of_line(scalar, scalar.start) if in_block else scalar.start
    for old, new in value.flags:
        flag = re.compile(rf"(?:(?<![\w.])|(?<=\\[nrt])){re.escape(old)}(?![\w.])")
        for match in flag.finditer(_text(scalar), start, scalar.end):
            yield _splice(scalar, *match.span(), new)


def _lines_after(node: YamlNode, offset: int, lines: list[str], indent: int) -> Splice:
    while _text(node)[offset - 1].isspace():  # A block scalar ends at the start of a later line.
        offset -= 1
    at = _end_of_line(node, offset)
    text = "".join(_line_end(node, at) + line for line in indented(lines, indent))
    return _splice(node, at, at, text, indent)


def _lines_below(node: YamlNode, offset: int, lines: list[str], indent: int) -> Splice:
    """Adds a key or an item after the one that ends at `offset`, and after that one's comments.

    Those are the comments that are indented under it or hold commented-out items, and those that
    follow it directly without heading the next line.
    """
    text = _text(node)
    at = end = _lines_after(node, offset, [], indent).end
    attached = True
    while line := _COMMENT_OR_BLANK.match(text, at):
        if not line[2]:
            end, attached = at if attached else end, False
        else:
            column, words = len(line[1]), len(line[1] + line[2])
            is_item = line[3].startswith("- ")
            if column < node.margin or words < indent + (not is_item):
                break
            if column > indent or is_item or words > indent + 2:
                end, attached = line.end(), True
            elif column < indent:
                attached = False
        at = line.end()
    return _lines_after(node, at if attached and at == len(text) else end, lines, indent)


def _change(mapping: YamlNode, added: dict[str, Data], removed: list[str]) -> Iterator[Splice]:
    added, removals = dict(added), [each for each in mapping.entries if each.key.value in removed]
    new = [key for key, value in added.items() if isinstance(value, str) and not mapping.entry(key)]
    if new and removals and is_rewritable(removals[0].key) and removals[0].value.parent is mapping:
        entry = removals.pop(0)  # One key takes the other's place.
        yield _set(entry.key, new[0])
        yield _set(entry.value, str(added.pop(new[0])))
    for entry in mapping.entries:
        if entry.key.text in added:
            yield from _fill(entry.value, added.pop(entry.key.text))
    if removals:
        yield from (_remove_from_flow if mapping.style else _remove_from_block)(mapping, removals)
    if added:
        yield from _add(mapping, added)


def _add(mapping: YamlNode, added: dict[str, Data]) -> Iterator[Splice]:
    if not mapping.entries:
        yield from _fill(mapping, added)
    elif mapping.style:
        last = mapping.entries[-1]
        yield _join_flow(mapping, last.key.start, last.end, added)
    else:
        last, lines = _last_entry(mapping), _style_around(mapping).block(added)
        if _ends_in_block(last.value) and not _survives_lines_below(last.value):
            first = mapping.entries[0].key
            margin = _line_end(first, first.start) + " " * _column(first)
            yield _splice(first, first.start, first.start, margin.join([*lines, ""]))
        else:
            yield _lines_below(mapping, last.end, lines, _column(last.key))


def _survives_lines_below(node: YamlNode) -> bool:
    """Says whether a block scalar that ends a value would keep its final line breaks."""
    written = _text(node)[node.start : node.end]
    return not re.search(r"[|>]\d?\+", written) and written.rstrip(" ").endswith(("\n", "\r"))


def _last_entry(mapping: YamlNode) -> MappingEntry:
    """Returns the entry to add lines after, avoiding a block scalar, which they could change."""
    safe = [each for each in mapping.entries if not _ends_in_block(each.value)]
    return (safe or mapping.entries)[-1]


def _ends_in_block(node: YamlNode) -> bool:
    while children := node.items or [entry.value for entry in node.entries]:
        node = children[-1]
    return node.style in ("|", ">")


def _fill(empty: YamlNode, data: Data) -> Iterator[Splice]:
    """Writes data in place of `{}`, `null` or an omitted value."""
    key, parent = empty.key, empty.parent
    if not (key and parent):
        yield from _fill_without_key(empty, data)
        return
    style, after_colon = _style_around(empty), _after_colon(key)
    if isinstance(data, dict | list) and not parent.style and not style.json:
        inset = style.dash if isinstance(data, list) else style.step
        comments = _text(empty)[after_colon : empty.start].rstrip()
        yield _splice(empty, after_colon + len(comments), empty.end, "")
        yield _lines_after(empty, empty.end, style.block(data), _column(key) + inset)
    else:
        text = style.flow(data, key.text, _margin(key, key.start) if parent.style else "")
        yield _splice(empty, after_colon, empty.end, f" {text}")


def _fill_without_key(empty: YamlNode, data: Data) -> Iterator[Splice]:
    """Writes data in place of an empty item or document, or in a string that holds no values."""
    assert empty.source
    lines, string = YamlStyle().block(data), empty.parent
    if string and string.key and not string.items:
        if string.style != "|":
            yield _splice(string, _after_colon(string.key), string.end, " |")
            yield _lines_after(string, string.end, lines, _column(string.key) + 2)
            return
        first = re.compile(r"[\r\n]( *)\S").search(_text(string), string.start, string.end)
        indent = len(first[1]) if first else _column(string.key) + 2
    elif empty.source.path.lower().endswith(".json"):
        yield _splice(empty, empty.start, empty.end, YamlStyle(json=True).flow(data))
        return
    elif string or (empty.style and _column(empty) != empty.margin):
        yield _splice(empty, empty.start, empty.end, _style_around(empty).flow(data))
        return
    else:
        indent = empty.margin
    line_end = _line_end(empty, empty.end)
    if empty.start < empty.end or not empty.end:
        text = (line_end + " " * indent).join(lines) + ("" if _text(empty) else line_end)
        yield _splice(empty, empty.start, empty.end, text)
    else:
        yield _lines_after(empty, empty.end, lines, indent)


def _margin(node: YamlNode, offset: int) -> str:
    """Returns the line break and indentation of the item at `offset`, if it begins its line."""
    before = _text(node)[offset - _column(node, offset) : offset]
    return "" if before.strip() else _line_end(node, offset) + before


def _join_flow(node: YamlNode, start: int, end: int, data: dict[str, Data] | list[Data]) -> Splice:
    margin = _margin(node, start)
    text = f",{margin or ' '}{_style_around(node).join_items(data, margin)}"
    return _splice(node, end, end, text, _column(node, start))


def _append(sequence: YamlNode, items: list[Data]) -> Splice:
    if not sequence.style:
        lines = _style_around(sequence).block(items)
        return _lines_below(sequence, sequence.end, lines, _dash_column(sequence))
    if sequence.items:
        return _join_flow(sequence, sequence.items[-1].start, sequence.items[-1].end, items)
    return _splice(sequence, sequence.start, sequence.end, _style_around(sequence).flow(items))


def _remove_from_block(mapping: YamlNode, removals: list[MappingEntry]) -> Iterator[Splice]:
    text = _text(mapping)
    for key, _, end in removals:
        rest = text[end : _end_of_line(mapping, end)]
        if rest.strip():  # The comment stays.
            yield _splice(mapping, key.start, end + len(rest) - len(rest.lstrip()), "")
        else:
            line = key.start - _column(key)
            start = line - (2 if text.endswith("\r\n", 0, line) else 1)
            yield _splice(mapping, start, end + len(rest), "")
    if len(removals) == len(mapping.entries) and mapping.key:
        at = _after_colon(mapping.key)
        yield _splice(mapping, at, at, " {}")


def _remove_from_flow(mapping: YamlNode, removals: list[MappingEntry]) -> Iterator[Splice]:
    """Yields the splices that remove entries, and their commas, from a flow-style mapping."""
    entries = mapping.entries
    last = max((n for n, each in enumerate(entries) if each not in removals), default=-1)
    spans = [
        (each.key.start, entries[n + 1].key.start)
        for n, each in enumerate(entries)
        if each in removals and n < last
    ]
    if last < len(entries) - 1:
        spans.append((entries[last].end if last >= 0 else entries[0].key.start, entries[-1].end))
    for start, end in spans:
        comments = re.findall(r"\s#[^\n]*\n[ ]*", _text(mapping)[start:end])
        yield _splice(mapping, start, end, "".join(comments))
