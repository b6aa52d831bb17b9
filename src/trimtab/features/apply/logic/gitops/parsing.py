"""Parses YAML into nodes that remember their place in the text, through aliases and patches."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from trimtab.base.errors import InputError
from trimtab.base.resources import RESOURCES
from trimtab.base.text import UNREADABLE, decode_for_editing, readable
from trimtab.base.yaml_limits import Loader, check_limits

FieldPath = tuple[str | int, ...]  # keys and indexes, from a document's top
MAX_DEPTH = 100  # schemas in CRDs reach about 40
MAX_FILE_VALUES = 1_000_000  # with keys; a Deployment has a few hundred
MAX_ALIASED = 100_000  # values that a file's aliases may add

_NULLS = {"", "~", "null", "Null", "NULL"}
_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_BOM = "\ufeff"
_DOCUMENT_END = re.compile(r"^ *\.\.\.(?!\S)", re.MULTILINE)
_NULL_LINE = re.compile(r"^ *(~|null|Null|NULL)(?!\S)", re.MULTILINE)

_Locate = Callable[[int, int], int]  # from a line and a column to an offset in the file


class SourceFile(NamedTuple):
    path: str  # absolute, with symbolic links resolved
    text: str
    encoding: str = "utf-8"


class ChartOutput(SourceFile):
    """Marks YAML that a chart of Applications has rendered. Its `path` is the chart's templates."""


class MappingEntry(NamedTuple):
    """Holds one key of a mapping and its value, as they are written."""

    key: "YamlNode"
    value: "YamlNode"
    end: int  # of the value, or of the alias that stands for it


@dataclass(eq=False, slots=True, repr=False)
class YamlNode:
    """Holds a YAML value and its position. Scalars stay text, and an alias is the anchor's node."""

    value: "str | dict[str, YamlNode] | list[YamlNode] | None"
    source: SourceFile | None = None  # None where a patch put it together
    start: int = 0
    end: int = 0
    style: str = ""  # a quote, | or >, or { for any flow collection
    read_only: bool = False  # its exact position or text is unknown, or a tag sets its type
    parent: "YamlNode | None" = None
    key: "YamlNode | None" = None
    entries: tuple[MappingEntry, ...] = ()  # a mapping's own, as written
    inherits: tuple["YamlNode", ...] = ()  # through <<
    merged_from: tuple["YamlNode", ...] = ()  # the collections that patches merged into it
    size: int = 1  # with aliases expanded
    height: int = 0
    quote: str | None = None  # around the first CPU or memory quantity in it, if it has any
    margin: int = 0  # the indentation of the block scalar that its document is written in

    @property
    def parts(self) -> tuple["YamlNode", ...]:
        """The nodes in files that this value comes from: itself, or the nodes merged into it."""
        return (self,) if self.source else self.merged_from

    @property
    def mapping(self) -> dict[str, "YamlNode"]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list["YamlNode"]:
        return self.value if isinstance(self.value, list) else []

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def at(self, *field: str | int) -> "YamlNode":
        """Returns the node at a path of keys and indexes, or ABSENT if there is none."""
        node = self
        for step in field:
            if isinstance(step, int):
                node = node.items[step] if step < len(node.items) else ABSENT
            else:
                node = node.mapping.get(step, ABSENT)
        return node

    def entry(self, key: str) -> MappingEntry | None:
        return next((each for each in self.entries if each.key.value == key), None)

    def walk(self) -> Iterator["YamlNode"]:
        """Yields the file nodes of this value and all its descendants, again for each alias."""
        stack = [self]
        while stack:
            node = stack.pop()
            written = list(node.parts)
            while written:
                yield (part := written.pop())
                written += part.inherits
            stack += node.mapping.values() or node.items

    def with_values(self, values: dict[FieldPath, str | None]) -> "YamlNode":
        """Returns a copy with these scalars set, or removed where they are None."""
        tree = self
        for field, value in values.items():
            tree = put(tree, field, None if value is None else YamlNode(value))
        return tree


ABSENT = YamlNode(None)


def put(
    tree: YamlNode, field: FieldPath, value: YamlNode | None, *, insert: bool = False
) -> YamlNode:
    """Returns a copy of the tree with a value set or removed, and adds any missing mappings."""
    step, rest = field[0], field[1:]
    if rest:
        value, insert = put(tree.at(step), rest, value, insert=insert), False
    if isinstance(step, int):
        items = list(tree.items)
        items[step : step + (not insert)] = [value] if value else []
        return YamlNode(items, merged_from=tree.parts)
    mapping = {**tree.mapping, step: value or ABSENT}
    if not value:
        del mapping[step]
    return YamlNode(mapping, merged_from=tree.parts)


def same(one: YamlNode, other: YamlNode) -> bool:
    """Whether two YAML trees are equal. An empty value equals an absent one, as in Kubernetes."""
    if one is other:
        return True
    if one.text != other.text or len(one.items) != len(other.items):
        return False
    keys = one.mapping.keys() | other.mapping.keys()
    return all(map(same, one.items, other.items)) and all(
        same(one.at(key), other.at(key)) for key in keys
    )


def decode(path: str, content: bytes) -> SourceFile:
    """Decodes a file. Its BOM and invalid bytes stay in the text, so that an edit keeps them."""
    try:
        return SourceFile(path, *decode_for_editing(content))
    except UnicodeDecodeError:
        raise InputError("it is damaged, or is not text") from None


def parse(source: SourceFile) -> list[YamlNode]:
    """Parses a file, and returns its documents that are not empty."""
    starts = _line_starts(source.text)
    text = source.text.removeprefix(_BOM)
    return _Composer(source, lambda line, column: starts[line] + column).documents(text)


def parse_inline(scalar: YamlNode) -> list[YamlNode]:
    """Parses YAML that is written inside a string, with positions in the string's file."""
    assert scalar.source
    source, text = scalar.source, scalar.text
    if not text.strip():
        return []
    if scalar.style == "|":
        written = source.text[scalar.start : scalar.end]
        starts = [scalar.start + each for each in _line_starts(written)[1:]]
        first = next((n for n, line in enumerate(_BREAK.split(text)) if line.strip()), 0)
        indent = _indent(source.text, starts[first]) - _indent(text, _line_starts(text)[first])
        locate = lambda line, column: min(starts[line] + indent + column, scalar.end)  # noqa: E731
        return _Composer(source, locate, margin=indent).documents(text)
    offset = source.text.find(text.rstrip("\n"), scalar.start, scalar.end)
    starts = _line_starts(text)
    if offset < 0:  # It is folded or has escapes.
        return _Composer(source, lambda *_: scalar.start, read_only=True).documents(text)
    return _Composer(source, lambda line, column: offset + starts[line] + column).documents(text)


def parse_values(source: SourceFile) -> YamlNode:
    """Parses a file of Helm values. A file that has none gives a null that marks their place."""
    return next(iter(parse(source)), None) or _vacancy(source, 0, len(source.text))


def parse_inline_values(scalar: YamlNode) -> YamlNode:
    """Parses Helm values that are written inside a string, as `parse_values` does a file."""
    assert scalar.source
    if documents := parse_inline(scalar):
        return documents[0]
    node = _vacancy(scalar.source, scalar.start, scalar.end)
    node.parent = scalar
    node.read_only = scalar.read_only or not scalar.key or bool(scalar.text and scalar.style != "|")
    return node


def _vacancy(source: SourceFile, start: int, end: int) -> YamlNode:
    """Returns a null for a document without content: the one written, or one after the comments."""
    if written := _NULL_LINE.search(source.text, start, end):
        return YamlNode(None, source, *written.span(1))
    if marker := _DOCUMENT_END.search(source.text, start, end):
        end = marker.start()
    end = start + len(source.text[start:end].rstrip())
    return YamlNode(None, source, end, end)


def _line_starts(text: str) -> list[int]:
    """Lists the offset of each line, and of the text's end, where the parser may add a line."""
    return [int(text.startswith(_BOM)), *(m.end() for m in _BREAK.finditer(text)), len(text)]


def _indent(text: str, start: int) -> int:
    return re.compile(" *").match(text, start).end() - start  # type: ignore[union-attr]


class _Composer:
    """Builds YamlNodes from PyYAML's events. Errors never quote the file: it may hold secrets."""

    def __init__(
        self, source: SourceFile, locate: _Locate, *, read_only: bool = False, margin: int = 0
    ) -> None:
        self._margin = margin
        self._source, self._locate, self._read_only = source, locate, read_only
        self._anchors: dict[str, YamlNode] = {}
        self._aliased = 0
        self._events: Iterator[Any] = iter(())

    def documents(self, text: str) -> list[YamlNode]:
        text = readable(text)
        try:
            if len(text) > MAX_FILE_VALUES:
                check_limits(text, "it", MAX_DEPTH + 1, MAX_FILE_VALUES)
            self._events = iter(yaml.parse(text, Loader))
            found = [
                self._node(next(self._events), 0)[0]
                for event in self._events
                if isinstance(event, yaml.DocumentStartEvent)
            ]
        except yaml.MarkedYAMLError as error:
            raise self._error(error.problem_mark, f"not valid YAML ({error.problem})") from None
        except yaml.YAMLError:
            raise InputError("it holds control characters") from None
        return [each for each in found if each.value is not None]

    def _error(self, mark: Any, cause: str) -> InputError:
        line = self._source.text.count("\n", 0, self._at(mark)) + 1
        return InputError(f"line {line}: {cause}")

    def _at(self, mark: Any) -> int:
        return self._locate(mark.line, mark.column)

    def _node(self, event: Any, depth: int) -> tuple[YamlNode, int]:
        """Builds a node, and returns it with the offset at which it, or its alias, ends."""
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth), self._at(event.end_mark)
        if depth > MAX_DEPTH:
            raise self._error(event.start_mark, f"it nests over {MAX_DEPTH} levels deep")
        node = YamlNode(None, self._source, self._at(event.start_mark), self._at(event.end_mark))
        node.margin = self._margin
        node.read_only = self._read_only or event.tag not in (None, "tag:yaml.org,2002:str")
        if isinstance(event, yaml.ScalarEvent):
            node.style = event.style or ""
            node.read_only |= UNREADABLE in event.value  # Rewriting it would lose an invalid byte.
            node.value = event.value if node.style or event.value not in _NULLS else None
        else:
            self._fill(node, event, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node, node.end

    def _alias(self, event: Any, depth: int) -> YamlNode:
        if not (node := self._anchors.get(event.anchor)):
            raise self._error(event.start_mark, "an alias names no finished anchor")
        self._aliased += node.size
        if self._aliased > MAX_ALIASED or depth + node.height > MAX_DEPTH:
            raise self._error(event.start_mark, "its aliases expand to too many values")
        return node

    def _fill(self, node: YamlNode, opening: Any, depth: int) -> None:
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            child, end = self._node(event, depth + 1)
            child.parent = child.parent or node
            node.size += child.size
            node.height = max(node.height, child.height + 1)
            children.append((child, end))
        node.style = "{" if opening.flow_style else ""
        node.end = self._at(event.end_mark) if node.style else children[-1][1]
        if isinstance(opening, yaml.SequenceStartEvent):
            node.value = [child for child, _ in children]
            node.quote = _first_quote(node.value)
            return
        pairs = zip(children[::2], children[1::2], strict=True)
        node.entries = tuple(MappingEntry(key, *value) for (key, _), value in pairs)
        if any(key.height or key.style == "{" for key, _, _ in node.entries):
            raise self._error(opening.start_mark, "a key is not plain text, as in a template")
        own = {}
        for key, value, _ in node.entries:
            value.key = value.key or key
            if key.value == "<<" and not key.style:
                node.inherits += tuple(value.items or [value])
            else:
                own[key.text] = value
        inherited = {k: v for base in reversed(node.inherits) for k, v in base.mapping.items()}
        node.value = inherited | own
        for resource in RESOURCES:
            if (amount := own.get(resource)) and amount.text and not amount.text.isdigit():
                amount.quote = amount.style if amount.style in "'\"" else ""
        node.quote = _first_quote(node.value.values())


def _first_quote(nodes: Iterable[YamlNode]) -> str | None:
    return next((each.quote for each in nodes if each.quote is not None), None)
