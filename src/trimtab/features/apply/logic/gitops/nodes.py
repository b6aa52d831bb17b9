"""YAML values that remember where they were written, through aliases, merges and patches."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

Route = tuple[str | int, ...]  # keys and indexes, from a document's top


class Left(Exception):
    """Why a workload's files stay as they are, and what to do about it."""


class Absent(Left):
    """The folder does not hold the workload."""


class Source(NamedTuple):
    path: str  # absolute, with symbolic links resolved
    text: str
    encoding: str = "utf-8"


class Entry(NamedTuple):
    key: "Node"
    value: "Node"
    end: int  # of the value, or of the alias that stands for it


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """Scalars stay text. An alias is the very node that it names."""

    value: "str | dict[str, Node] | list[Node] | None"
    source: Source | None = None  # None where a patch put it together
    start: int = 0
    end: int = 0
    style: str = ""  # a quote, | or >, or { for any flow collection
    fixed: bool = False  # its place in the text is not exactly known, or a tag sets its type
    parent: "Node | None" = None
    key: "Node | None" = None
    entries: tuple[Entry, ...] = ()  # a mapping's own, as written
    inherits: tuple["Node", ...] = ()  # through <<
    merged: tuple["Node", ...] = field(default=())  # the written collections behind it, in order
    size: int = 1  # with aliases expanded
    height: int = 0

    @property
    def parts(self) -> tuple["Node", ...]:
        return (self,) if self.source else self.merged

    @property
    def mapping(self) -> dict[str, "Node"]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list["Node"]:
        return self.value if isinstance(self.value, list) else []

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def at(self, *route: str | int) -> "Node":
        """ABSENT where the route leads nowhere."""
        node = self
        for step in route:
            if isinstance(step, int):
                node = node.items[step] if step < len(node.items) else ABSENT
            else:
                node = node.mapping.get(step, ABSENT)
        return node

    def entry(self, key: str) -> Entry | None:
        return next((each for each in self.entries if each.key.value == key), None)

    def walk(self) -> Iterator["Node"]:
        """Each written node behind it, once for every time that it is used."""
        stack = [self]
        while stack:
            node = stack.pop()
            written = list(node.parts)
            while written:
                yield (part := written.pop())
                written += part.inherits
            stack += node.mapping.values() or node.items


ABSENT = Node(None)


def put(tree: Node, route: Route, value: Node | None, *, insert: bool = False) -> Node:
    """A copy with that value set, or removed. Missing mappings are made on the way."""
    step, rest = route[0], route[1:]
    if rest:
        value, insert = put(tree.at(step), rest, value, insert=insert), False
    if isinstance(step, int):
        items = list(tree.items)
        items[step : step + (not insert)] = [value] if value else []
        return Node(items, merged=tree.parts)
    mapping = {**tree.mapping, step: value or ABSENT}
    if not value:
        del mapping[step]
    return Node(mapping, merged=tree.parts)


def same(one: Node, other: Node) -> bool:
    """An empty value is the same as an absent one, as it is to Kubernetes."""
    if one is other:
        return True
    if one.text != other.text or len(one.items) != len(other.items):
        return False
    keys = one.mapping.keys() | other.mapping.keys()
    return all(map(same, one.items, other.items)) and all(
        same(one.at(key), other.at(key)) for key in keys
    )
