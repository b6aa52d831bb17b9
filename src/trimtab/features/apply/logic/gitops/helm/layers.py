"""Chooses the layer of a release's values in which each new value is written."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.features.apply.logic.gitops.deployments.model import HelmRelease, ValuesLayer
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.helm.anchors import set_only, with_changes
from trimtab.features.apply.logic.gitops.helm.keys import NewValues
from trimtab.features.apply.logic.gitops.helm.values import (
    above_lists,
    dotted,
    is_chart_default,
    leaves,
    parameter_path,
    with_layer,
    yaml_in_strings,
)
from trimtab.features.apply.logic.gitops.manifests import CannotEdit
from trimtab.features.apply.logic.gitops.parsing import ABSENT, FieldPath, YamlNode, put
from trimtab.features.apply.logic.gitops.yaml_edits import (
    NULL,
    CannotSplice,
    Data,
    Splice,
    YamlEdits,
    as_data,
    is_rewritable,
)

_OUTSIDE = "is outside the folder"
_Position = tuple[str, int, int]


class ReleaseSharing:
    """Records which releases use each part of a file, in this cluster or in any other."""

    def __init__(self, cache: FileCache, releases: Iterable[HelmRelease]) -> None:
        self._cache = cache
        self._users: dict[_Position | str, dict[HelmRelease, None]] = defaultdict(dict)
        for release in releases:
            used: list[YamlNode | str] = [*release.declaration.parts]
            used += [f"{release.chart.path}/values.yaml"] if release.chart.path else []
            for layer in release.layers:
                used += [layer.path] if layer.path else layer.values.walk()
                used += (each.value for each in layer.parameters)
            used += (node for each in release.post_renderers for node in _with_inline(cache, each))
            for each in used:
                self._users[each if isinstance(each, str) else _position(each)][release] = None

    def obstacle(self, node: YamlNode, release: HelmRelease) -> str:
        """Says why a release may not edit a node, or returns "" if it may."""
        if not node.source:
            return "is not written in a file"
        users = self._users.get(_position(node), {}) | self._users.get(node.source.path, {})
        if others := [_other_user(each, release) for each in users if each is not release]:
            return f"is shared with {some_of([*dict.fromkeys(others)], 3)}"
        if not self._cache.is_in_folder(node.source.path):
            return _OUTSIDE
        if node.read_only and "${" in node.source.text[node.start : node.end]:
            return "comes from a postBuild variable of Flux"
        return "is written with a tag, escapes or folded lines" if node.read_only else ""


def _position(node: YamlNode) -> _Position:
    """Identifies a node by where it is written, since a layer may hold a copy of a mapping."""
    return node.source.path if node.source else "", node.start, node.end


def _with_inline(cache: FileCache, config: YamlNode) -> Iterator[YamlNode]:
    """Yields the nodes of a post-renderer, and those of the patches that it holds as text."""
    for node in config.walk():
        yield node
        if node.text and node.key and node.key.text == "patch":
            with contextlib.suppress(InputError):
                yield from (each for document in cache.inline(node) for each in document.walk())


def _other_user(other: HelmRelease, release: HelmRelease) -> str:
    """Names a release that shares a file with `release`, by what tells the two apart."""
    cluster = other.destination.name
    if other.origin != release.origin:
        return f"{other.origin} for cluster {cluster}" if cluster else other.origin
    if cluster and cluster != release.destination.name:
        return f"cluster {cluster}"
    if other.namespace != release.namespace:
        return f"its release in namespace {other.namespace}"
    return "another of its releases"


class _Place(NamedTuple):
    """Describes a part of a file that holds values, or that could hold them."""

    layer: ValuesLayer
    node: YamlNode
    prefix: FieldPath = ()  # the path in the values that `node` stands for
    new_key: FieldPath = ()  # set if the values would go under this key of `node`, which lacks it

    def inside(self, path: FieldPath) -> FieldPath:
        return (*self.new_key, *path) if self.new_key else path[len(self.prefix) :]

    def depth(self, path: FieldPath) -> int:
        """Counts the steps of a path that are already written here."""
        steps = range(len(self.prefix), len(path) + 1)
        written = (n for n in steps if self.node.at(*self.inside(path[:n])) is not ABSENT)
        return -1 if self.new_key else max(written, default=0)

    def decides(self, path: FieldPath) -> bool:
        """Says whether this place sets the value, or replaces a list or a mapping above it."""
        depth = self.depth(path)
        reached = self.node.at(*self.inside(path[: max(depth, 0)]))
        is_mapping = isinstance(reached.value, dict)
        return depth >= len(above_lists(path)) or (depth > 0 and not is_mapping)


class ValuesEditor:
    """Turns a release's new values into splices of the user's own files."""

    def __init__(
        self, cache: FileCache, sharing: ReleaseSharing, release: HelmRelease, defaults: YamlNode
    ) -> None:
        self._cache, self._sharing, self._release = cache, sharing, release
        self._below: dict[ValuesLayer, YamlNode] = {}  # the values that each layer overrides
        self.values, self.own_values = defaults, YamlNode({})
        for layer in release.layers:
            self._below[layer] = YamlNode({}) if is_chart_default(release, layer) else self.values
            self.values = with_layer(self.values, layer)
            self.own_values = with_layer(self.own_values, layer)
        self._inline = list(self._new_inline_values())
        self._place_for = functools.cache(self._choose_place)  # Every trial asks again.
        self.strings = yaml_in_strings(self.values)
        for path, inner in self.strings.items():
            self.values = put(self.values, path, inner)

    def splices(self, new: NewValues) -> list[Splice]:
        """Returns the splices that set the values, or raises CannotEdit."""
        changes: dict[_Place, dict[FieldPath, Data]] = defaultdict(dict)
        for path, value in new.items():
            if string := next((e for e in self.strings if path[: len(e)] == e), None):
                changes[self._place_in_string(string)][path[len(string) :]] = value
            else:
                place = self._place_for(path)
                self._add(changes[place], place, path, value)
        splices: list[Splice] = []
        for place, each in changes.items():
            try:
                if () in each:
                    splices += YamlEdits(values={place.node: str(each[()] or "null")}).splices()
                else:
                    splices += set_only(place.node, each)
            except CannotSplice as error:
                raise CannotEdit(
                    f"{place.layer.name} cannot be edited. {error} Change the values by hand."
                ) from None
        return splices

    def patch_splices(self, scalar: YamlNode, value: str | None) -> list[Splice]:
        """Returns the splices that change a figure in a patch that is applied after rendering."""
        obstacle = self._sharing.obstacle(scalar, self._release)
        if obstacle or value is None:
            raise CannotEdit(
                f"The patch at {self._cache.location(scalar)} decides a figure after rendering, "
                f"and {obstacle or 'must be removed'}. Change it by hand."
            )
        return list(YamlEdits(values={scalar: value}).splices())

    def _add(
        self, changes: dict[FieldPath, Data], place: _Place, path: FieldPath, value: Data
    ) -> None:
        below, start = self._below.get(place.layer, self.values), above_lists(path)
        if start != path and place.depth(path) <= len(start):  # Helm replaces a list whole.
            whole = changes.setdefault(place.inside(start), as_data(self.values.at(*start)))
            with_changes(whole, {path[len(start) :]: value})
            return
        written = place.node.at(*place.inside(path)) is not ABSENT
        earlier = (each for each in self._places(path) if each != place and each.decides(path))
        hides = start == path and (below.at(*path).text or any(earlier) or not written)
        changes[place.inside(path)] = NULL if value is None and hides else value
        depth = place.depth(path)
        if 0 < depth < len(path) and place.node.at(*place.inside(path[:depth])).value is None:
            # The null that is filled in has been hiding these.
            for hidden, node in leaves(below.at(*path[:depth]), path[:depth]):
                if node.text and above_lists(hidden) == hidden:
                    changes.setdefault(place.inside(hidden), NULL)

    def _choose_place(self, path: FieldPath) -> _Place:
        """Returns the place that decides a value or, if that is not editable, one above it."""
        places = list(self._places(path))
        deciding = [n for n, each in enumerate(places) if each.layer.unread or each.decides(path)]
        places = places[max(deciding, default=0) :]
        obstacles = {each: self._obstacle(each, path) for each in places}
        if free := [each for each in places if not obstacles[each]]:
            if deciding and free[0] == places[0]:
                return places[0]
            return max(reversed(free), key=lambda each: each.depth(path))
        origin = self._release.origin
        advice = (
            f"Give {'this release' if places and origin in places[0].layer.name else origin} "
            "values of its own in the folder, after the others, or change it by hand."
        )
        if not places:
            raise CannotEdit(f"There are no values in which to set {dotted(path)}. {advice}")
        if obstacles[places[0]] == _OUTSIDE:
            advice = "Give --files a folder that holds it."
        verb = "decides" if deciding and not places[0].layer.unread else "could set"
        raise CannotEdit(
            f"{places[0].layer.name} {verb} {dotted(path)}, and {obstacles[places[0]]}. {advice}"
        )

    def _place_in_string(self, path: FieldPath) -> _Place:
        place = self._place_for(path)
        if not place.node.at(*place.inside(path)).text:
            raise CannotEdit(
                f"{dotted(path)} is one text, which cannot be overridden in part. Copy it into "
                f"{place.layer.name}, and run this again."
            )
        return _Place(place.layer, self.strings[path], path)

    def _obstacle(self, place: _Place, path: FieldPath) -> str:
        if place.layer.read_only:
            return place.layer.read_only
        inside = place.inside(path)
        nodes = [place.node.at(*inside[:depth]) for depth in range(1, len(inside) + 1)]
        for node in (place.node, *(each for each in nodes if each is not ABSENT)):
            if obstacle := self._sharing.obstacle(node, self._release):
                return obstacle
        if not inside and not is_rewritable(place.node):
            return "is written with a tag, escapes or folded lines"
        return ""

    def _places(self, path: FieldPath) -> Iterator[_Place]:
        """Yields the places that could set a value, each overriding those before it."""
        release, inline = self._release, iter(self._inline)
        for layer in release.layers:
            if layer.path and not layer.values.parts and not layer.read_only:
                yield _Place(layer, self._cache.values(layer.path))
            elif layer.values.parts or not layer.parameters:
                yield from _written_parts(layer, path)
            if layer.parameters:
                yield from inline
            for each in layer.parameters:
                if parameter_path(each) == path:
                    yield _Place(layer, each.value, path)
        yield from inline

    def _new_inline_values(self) -> Iterator[_Place]:
        key = tuple(self._release.inline_key.split("."))
        for part in self._release.declaration.parts if self._release.inline_key else ():
            if part.at(*key) is ABSENT:
                yield _Place(ValuesLayer(self._cache.location(part)), part, new_key=key)


def _written_parts(layer: ValuesLayer, path: FieldPath) -> list[_Place]:
    """Lists where a layer is written. Patches may have put it together from several files."""
    places: list[_Place] = []
    for depth in range(len(path) + 1):
        prefix = path[:depth]
        for part in layer.values.at(*prefix).parts:
            if not any(each.node.at(*each.inside(prefix)) is part for each in places):
                places.append(_Place(layer, part, prefix))
    return places or [_Place(layer, layer.values)]
