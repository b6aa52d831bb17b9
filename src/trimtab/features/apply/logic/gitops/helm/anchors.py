"""Edits values in a file so that no change spreads to another key through an anchor."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from trimtab.base.resources import RESOURCES, SIDES
from trimtab.features.apply.logic.gitops.parsing import ABSENT, FieldPath, MappingEntry, YamlNode
from trimtab.features.apply.logic.gitops.yaml_edits import (
    CannotSplice,
    Data,
    PlainScalar,
    Splice,
    YamlEdits,
    YamlStyle,
    as_data,
    set_values,
)

_Changes = dict[FieldPath, Data]


def set_only(root: YamlNode, changes: _Changes) -> list[Splice]:
    """Returns the splices that change the values at these paths, and at no others.

    An alias stays if it is to change just as its anchor does. Otherwise it gets its own values.
    """
    return _Aliases(root, changes).splices()


class _Aliases:
    def __init__(self, root: YamlNode, changes: _Changes) -> None:
        self._root, self._changes = root, changes
        self._in_place = dict(changes)
        self._written_at: dict[YamlNode, FieldPath] = {}
        self._edits, self._replaced = YamlEdits(), list[Splice]()

    def splices(self) -> list[Splice]:
        self._visit(self._root, ())
        self._check_rest_of_document()
        in_place = set_values(self._root, self._in_place) if self._in_place else []
        return [*in_place, *self._edits.splices(), *self._replaced]

    def _below(self, path: FieldPath | None) -> _Changes:
        if path is None:
            return {}
        return {p[len(path) :]: v for p, v in self._changes.items() if p[: len(path)] == path}

    def _visit(self, node: YamlNode, path: FieldPath) -> None:
        """Walks the file in order, so that each anchor is seen before its aliases."""
        self._written_at[node] = path
        for index, item in enumerate(node.items):
            if item.parent is node and item not in self._written_at:
                self._visit(item, (*path, index))
            elif self._diverges((*path, index), self._written_at.get(item)):
                raise CannotSplice("An anchor shares one of them with an item of a list.")
        for entry in node.entries:
            key, value = entry.key.text, entry.value
            if key == "<<":
                continue
            if value.start >= entry.key.end:  # An alias stands for an earlier value.
                self._visit(value, (*path, key))
            elif self._diverges((*path, key), self._written_at.get(value)):
                self._replace_alias(node, entry, self._below((*path, key)))
        for key, origin in self._inherited(node).items():
            if self._diverges((*path, key), origin):
                own = _changed(node.at(key), self._below((*path, key)))
                self._edits.added.setdefault(node, {})[key] = own

    def _inherited(self, node: YamlNode) -> dict[str, FieldPath | None]:
        """Maps each key that a mapping will get through `<<` to where that key is written."""
        found: dict[str, FieldPath | None] = {}
        for base in node.inherits:
            origin = self._written_at.get(base)
            for key in (*base.mapping, *(str(path[0]) for path in self._below(origin))):
                if not node.entry(key):
                    found.setdefault(key, None if origin is None else (*origin, key))
        return found

    def _diverges(self, alias: FieldPath, anchor: FieldPath | None) -> bool:
        """Says whether an alias is to end up unlike its anchor. No edit is made through it."""
        wanted = self._below(alias)
        for path in wanted:
            self._in_place.pop((*alias, *path), None)
        return wanted != self._below(anchor)

    def _replace_alias(self, mapping: YamlNode, entry: MappingEntry, wanted: _Changes) -> None:
        source, value = mapping.source, entry.value
        assert source
        start = source.text.rfind("*", entry.key.end, entry.end)
        own = _changed(value, wanted)
        if isinstance(own, dict) and not value.mapping.keys() <= {*SIDES, *RESOURCES}:
            # The rest of a whole container stays in one place.
            differing = (*wanted, *self._below(self._written_at.get(value)))
            keys = {str(path[0]): own.get(str(path[0]), {}) for path in differing}
            own = {PlainScalar("<<"): PlainScalar(source.text[start : entry.end]), **keys}
        hole = YamlNode(None, source, start, entry.end, parent=mapping, key=entry.key)
        if isinstance(own, dict):
            self._edits.added[hole] = own
        else:
            text = YamlStyle().flow(own, entry.key.text)
            self._replaced.append(Splice(source.path, start, entry.end, 0, text))

    def _check_rest_of_document(self) -> None:
        top = self._root
        while top.parent:
            top = top.parent
        if top is not self._root:
            inside, anywhere = Counter(self._root.walk()), Counter(top.walk())
            if any(anywhere[each] > inside[each] for each in self._touched()):
                raise CannotSplice("An anchor shares one of them with a field outside them.")

    def _touched(self) -> Iterator[YamlNode]:
        for path in self._in_place:
            nodes = (self._root.at(*path[:depth]) for depth in range(len(path) + 1))
            yield from (each for each in nodes if each is not ABSENT)


def _changed(node: YamlNode, changes: _Changes) -> Data:
    """Returns a copy of a value with the changes made. An absent value counts as a mapping."""
    if () in changes:
        return changes[()]
    return with_changes({} if node.value is None else as_data(node), changes)


def with_changes(data: Data, changes: _Changes) -> Data:
    """Makes changes to a mapping or a list in place, and returns it. None removes a key."""
    for path, value in changes.items():
        parent: Any = data
        for step in path[:-1]:
            if isinstance(step, str) and not parent.get(step):
                parent[step] = {}
            parent = parent[step]
        if value is None:
            parent.pop(path[-1], None)
        else:
            parent[path[-1]] = value
    return data
