"""Holds the Kubernetes objects of a build, and selects and patches them as Kustomize does."""

import functools
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.parsing import ABSENT, MAX_DEPTH, FieldPath, YamlNode, put
from trimtab.k8s.selectors import matches, parse_selector
from trimtab.k8s.workloads import Target

HPA, SCALED_OBJECT = "HorizontalPodAutoscaler", "ScaledObject"

_BUILT_IN_GROUPS = ("", "apps", "batch", "autoscaling")
_SIZING_FIELDS = {"resources", "metrics", "triggers"}
_PARENT_FIELDS = {"spec", "jobTemplate", "template", "containers", "initContainers"}
# Unlike Go, Python can take exponential time on nested or many repeats, so those are refused.
_SLOW_PATTERN = re.compile(r"\)[*+{]|([*+?{][^*+?{]*){5}")
_DIRECTIVE = "$patch"
# A strategic merge leaves these alone, so that a patch with a target may hold placeholders.
_IDENTITY = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))
_MAX_COPIES = 8  # in one patch, since each can double the object


class CannotEdit(Exception):
    """A workload's files cannot be edited. The message says why, and what to do about it."""


class NeedsPatch(CannotEdit):
    """A value cannot be changed where it is written, but a new patch could override it."""


class _Name(NamedTuple):
    namespace: str  # empty where none is written
    name: str


@dataclass(frozen=True, eq=False, slots=True)
class Manifest:
    """Holds a Kubernetes object as the kustomizations so far have patched and renamed it."""

    tree: YamlNode
    written: YamlNode  # before any patch
    kind: str
    api_version: str
    names: tuple[_Name, ...]  # every name that it has had, ending with the present one
    name_for_patches: _Name  # the one that the `patches` of the last kustomization see
    patches: tuple[YamlNode, ...] = ()  # strategic merges and lists of operations, as applied
    uncertainty: str = ""  # why its real values may not be those in `tree`

    @classmethod
    def of(cls, document: YamlNode) -> "Manifest":
        name = _name_in(document)
        kind, version = document.at("kind").text, document.at("apiVersion").text
        return cls(document, document, kind, version, (name,), name)

    @property
    def name(self) -> str:
        return self.names[-1].name

    @property
    def namespace(self) -> str:
        return self.names[-1].namespace

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def custom(self) -> bool:
        """Says whether Kustomize lacks a schema for this kind, so that a merge replaces lists."""
        return self.group not in _BUILT_IN_GROUPS

    def is_a(self, target: Target) -> bool:
        return (self.group, self.kind) == (target.api_version.rpartition("/")[0], target.kind)

    def patched(self, patch: YamlNode, *, renames: bool) -> "Manifest | None":
        """Returns the object after a JSON or strategic merge patch, or None if that deletes it."""
        if patch.items:
            return _apply_json_patch(self, patch)
        if _replaces(patch):
            return self
        tree = _merge(self.tree, patch, by_name=not self.custom)
        if tree is ABSENT:
            return None
        for field in _IDENTITY:
            kept = self.tree.at(*field)
            if tree.at(*field) is not kept:
                tree = put(tree, field, None if kept is ABSENT else kept)
        after = replace(self, tree=tree, patches=(*self.patches, patch))
        return after.renamed(name=_name_in(patch).name) if renames else after

    def renamed(self, **parts: str) -> "Manifest":
        name = self.names[-1]._replace(**parts)
        return self if name == self.names[-1] else replace(self, names=(*self.names, name))

    def marked_uncertain(self, uncertainty: str) -> "Manifest":
        return self if self.uncertainty else replace(self, uncertainty=uncertainty)

    def is_named_by(self, patch: "Manifest") -> bool:
        """Says whether a strategic merge patch that has no `target` applies to this object."""
        return (self.kind, self.api_version) == (patch.kind, patch.api_version) and any(
            name == patch.name and (namespace or "default") == (patch.namespace or "default")
            for namespace, name in self.names
        )

    def is_selected_by(self, target: YamlNode) -> bool:
        ends = (self.names[0], self.names[-1])
        return (
            _matches(target.at("name").text, ends[0].name, ends[1].name)
            and _matches(target.at("kind").text, self.kind)
            and _matches(target.at("namespace").text, *(e.namespace or "default" for e in ends))
            and _matches(target.at("group").text, self.group)
            and _matches(target.at("version").text, self.api_version.rpartition("/")[2])
            and self._selector_matches("labels", target.at("labelSelector").text)
            and self._selector_matches("annotations", target.at("annotationSelector").text)
        )

    def _selector_matches(self, section: str, selector: str) -> bool:
        found = self.tree.at("metadata", section).mapping
        return matches({key: each.text for key, each in found.items()}, parse_selector(selector))


def _name_in(document: YamlNode) -> _Name:
    return _Name(*(document.at("metadata", key).text for key in _Name._fields))


def objects_in(documents: list[YamlNode]) -> list[YamlNode]:
    """Returns the objects in these documents, with each List replaced by its items."""
    found = []
    for document in documents:
        if document.at("kind").text.endswith("List") and "items" in document.mapping:
            found += objects_in(document.at("items").items)
        elif document.mapping:
            found.append(document)
    return found


def affects_sizing(steps: FieldPath) -> bool:
    """Says whether a change at this path can affect a name, resources or an autoscaling target."""
    words = [step for step in steps if isinstance(step, str) and step.isidentifier()]
    if words[:1] == ["metadata"]:
        return words[1:] in ([], ["name"], ["namespace"])
    beyond = [word for word in words if word not in _PARENT_FIELDS]
    return not beyond or beyond[0] in _SIZING_FIELDS or beyond == ["name"]


def _matches(pattern: str, *texts: str) -> bool:
    return not pattern or any(map(_compiled(pattern).fullmatch, texts))


@functools.lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        if len(pattern) < 4096 and "[:" not in pattern and not _SLOW_PATTERN.search(pattern):
            return re.compile(pattern)
    except (re.error, RecursionError):
        pass
    raise InputError("its target has a pattern that trimtab does not evaluate")


def _merge(old: YamlNode, patch: YamlNode, *, by_name: bool) -> YamlNode:
    if patch.value is None or patch.at(_DIRECTIVE).text == "delete":
        return ABSENT
    if isinstance(patch.value, list):
        return _merge_named(old, patch) if by_name and _has_names(old, patch) else patch
    if isinstance(patch.value, str):
        return patch
    if _replaces(patch) or not isinstance(old.value, dict):
        old = ABSENT
    mapping = dict(old.mapping)
    for key, value in patch.value.items():
        if key != _DIRECTIVE:
            mapping[key] = _merge(old.at(key), value, by_name=by_name)
    kept = {key: value for key, value in mapping.items() if value is not ABSENT}
    return YamlNode(kept, merged_from=(*old.parts, patch))


def _replaces(patch: YamlNode) -> bool:
    """Says whether a mapping has `$patch: replace`.

    Kustomize then ignores the mapping if it is a whole patch, or a list's item that already exists.
    """
    return patch.at(_DIRECTIVE).text == "replace"


def has_ignored_items(patch: YamlNode) -> bool:
    """Says whether Kustomize may ignore some of a patch's containers, or other named items."""
    return any(_replaces(i) and not _is_directive(i) for node in patch.walk() for i in node.items)


def _is_directive(item: YamlNode) -> bool:
    return item.mapping.keys() == {_DIRECTIVE}


def _has_names(*lists: YamlNode) -> bool:
    items = [item for each in lists for item in each.items if not _is_directive(item)]
    return all(item.at("name").text for item in items) and any(
        item.at("name").text or _is_directive(item) for each in lists for item in each.items
    )


def _merge_named(old: YamlNode, patch: YamlNode) -> YamlNode:
    """Merges a patch's list into the old list by item name, with the patch's items first."""
    directives = [item.at(_DIRECTIVE).text for item in patch.items if _is_directive(item)]
    if "delete" in directives:
        return ABSENT
    rest = {} if "replace" in directives else {item.at("name").text: item for item in old.items}
    items: dict[str, YamlNode] = {}
    for item in patch.items:
        if not _is_directive(item) and (name := item.at("name").text) not in items:
            base = rest.pop(name, ABSENT)
            ignored = base is not ABSENT and _replaces(item)
            items[name] = base if ignored else _merge(base, item, by_name=True)
    kept = [item for item in items.values() if item is not ABSENT]
    return YamlNode([*kept, *rest.values()], merged_from=(*old.parts, patch))


def _apply_json_patch(manifest: Manifest, operations: YamlNode) -> Manifest:
    tree = manifest.tree
    earlier = [*manifest.patches, operations]
    if sum(each.at("op").text == "copy" for p in earlier for each in p.items) > _MAX_COPIES:
        raise InputError(f"it is one of over {_MAX_COPIES} copies within an object")
    for operation in operations.items:
        steps = _steps(operation.at("path"))
        try:
            tree = _apply_operation(tree, operation, steps)
        except LookupError:  # Other lists are merged only roughly, so a miss there is ignored.
            if affects_sizing(steps):
                raise InputError("one of its operations names a path that is not there") from None
    old, new = manifest.tree.at("metadata"), tree.at("metadata")
    changed = {key: new.at(key).text for key in _Name._fields if new.at(key) is not old.at(key)}
    after = replace(manifest, tree=tree, patches=tuple(earlier))
    if tree.at("kind") is not manifest.tree.at("kind"):
        after = replace(after, kind=tree.at("kind").text)
    return replace(after, api_version=tree.at("apiVersion").text).renamed(**changed)


def _apply_operation(tree: YamlNode, operation: YamlNode, steps: tuple[str, ...]) -> YamlNode:
    verb, value = operation.at("op").text, operation.at("value")
    if verb == "test":
        return tree
    if verb in ("move", "copy"):
        origin = _resolve_steps(tree, _steps(operation.at("from")))
        value = tree.at(*origin)
        if len(steps) > len(origin) and isinstance(value.value, dict | list):
            raise InputError("it moves a part of the object deeper into itself or another")
        if verb == "move":
            tree = put(tree, origin, None)
    field = _resolve_steps(tree, steps)
    if verb == "remove":
        return put(tree, field, None)
    return put(tree, field, value, insert=verb != "replace")


def _steps(pointer: YamlNode) -> tuple[str, ...]:
    steps = pointer.text.split("/")[1:]
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in steps)


def _resolve_steps(tree: YamlNode, steps: tuple[str, ...]) -> FieldPath:
    field: list[str | int] = []
    for step in steps:
        if isinstance(tree.value, dict):
            field.append(step)
        elif isinstance(tree.value, list):
            length = len(tree.value)
            indexes = {str(n): n if n >= 0 else length + n for n in range(-length, length + 1)}
            field.append((indexes | {"-": length})[step])
        else:
            raise KeyError(step)
        tree = tree.at(field[-1])
    if not 0 < len(field) <= MAX_DEPTH:
        raise KeyError(steps)
    return tuple(field)
