"""From a file's bytes to Nodes. Errors never quote the content, which may hold credentials."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.nodes import Entry, Node, Source

MAX_DEPTH = 100  # schemas in CRDs reach about 40
MAX_ALIASED = 100_000  # values that a file's aliases may add

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = {"", "~", "null", "Null", "NULL"}
_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_BOM = "\ufeff"

Locate = Callable[[int, int], int]  # from a line and a column to an offset in the file


def decode(path: str, content: bytes) -> Source:
    """The BOM stays in the text, so that encoding it again gives the same bytes."""
    try:
        reader = Reader(content)
    except ReaderError:
        raise InputError("it is not UTF-8 text") from None
    return Source(path, reader.buffer.removesuffix("\0"), str(reader.encoding))


def parse(source: Source) -> list[Node]:
    """The documents that are not empty."""
    starts = _line_starts(source.text)
    text = source.text.removeprefix(_BOM)
    return _Composer(source, lambda line, column: starts[line] + column).documents(text)


def parse_inline(scalar: Node) -> list[Node]:
    """A patch within a kustomization, with positions in that file."""
    assert scalar.source
    source, text = scalar.source, scalar.text
    if scalar.style == "|":
        written = source.text[scalar.start : scalar.end]
        starts = [scalar.start + each for each in _line_starts(written)[1:]]
        first = next((n for n, line in enumerate(_BREAK.split(text)) if line.strip()), 0)
        indent = _indent(source.text, starts[first]) - _indent(text, _line_starts(text)[first])
        locate = lambda line, column: starts[line] + indent + column  # noqa: E731
        return _Composer(source, locate).documents(text)
    offset = source.text.find(text.rstrip("\n"), scalar.start, scalar.end)
    starts = _line_starts(text)
    if offset < 0:  # It is folded or has escapes.
        return _Composer(source, lambda *_: scalar.start, fixed=True).documents(text)
    return _Composer(source, lambda line, column: offset + starts[line] + column).documents(text)


def _line_starts(text: str) -> list[int]:
    """With one more, since the parser ends a last line that has no break."""
    return [int(text.startswith(_BOM)), *(m.end() for m in _BREAK.finditer(text)), len(text)]


def _indent(text: str, start: int) -> int:
    return re.compile(" *").match(text, start).end() - start  # type: ignore[union-attr]


class _Composer:
    def __init__(self, source: Source, locate: Locate, *, fixed: bool = False) -> None:
        self._source, self._locate, self._fixed = source, locate, fixed
        self._anchors: dict[str, Node] = {}
        self._aliased = 0
        self._events: Iterator[Any] = iter(())

    def documents(self, text: str) -> list[Node]:
        try:
            self._events = iter(yaml.parse(text, _Loader))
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

    def _node(self, event: Any, depth: int) -> tuple[Node, int]:
        """With the offset at which it, or its alias, ends."""
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth), self._at(event.end_mark)
        if depth > MAX_DEPTH:
            raise self._error(event.start_mark, f"it nests over {MAX_DEPTH} levels deep")
        node = Node(None, self._source, self._at(event.start_mark), self._at(event.end_mark))
        node.fixed = self._fixed or event.tag not in (None, "tag:yaml.org,2002:str")
        if isinstance(event, yaml.ScalarEvent):
            node.style = event.style or ""
            node.value = event.value if node.style or event.value not in _NULLS else None
        else:
            self._fill(node, event, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node, node.end

    def _alias(self, event: Any, depth: int) -> Node:
        if not (node := self._anchors.get(event.anchor)):
            raise self._error(event.start_mark, "an alias names no finished anchor")
        self._aliased += node.size
        if self._aliased > MAX_ALIASED or depth + node.height > MAX_DEPTH:
            raise self._error(event.start_mark, "its aliases expand to too many values")
        return node

    def _fill(self, node: Node, opening: Any, depth: int) -> None:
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
            return
        pairs = zip(children[::2], children[1::2], strict=True)
        node.entries = tuple(Entry(key, *value) for (key, _), value in pairs)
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
