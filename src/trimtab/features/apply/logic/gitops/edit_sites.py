"""Chooses where to write each value: in place, or in a patch if other objects share the YAML."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any

from trimtab.features.apply.logic.gitops.catalog import BuiltObject, Catalog
from trimtab.features.apply.logic.gitops.desired import DesiredValues
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.manifests import (
    HPA,
    CannotEdit,
    Manifest,
    NeedsPatch,
    has_ignored_items,
)
from trimtab.features.apply.logic.gitops.parsing import FieldPath, YamlNode
from trimtab.features.apply.logic.gitops.substitution import is_substituted
from trimtab.features.apply.logic.gitops.yaml_edits import (
    Data,
    WithNewFlags,
    YamlEdits,
    YamlStyle,
    as_data,
    indented,
    is_rewritable,
)


class SharingIndex:
    """Records which deployed objects use each YAML node, so that no edit changes another object."""

    def __init__(self, cache: FileCache, catalog: Catalog, deployed: Iterable[BuiltObject]) -> None:
        self._cache, self._catalog = cache, catalog
        self._users: dict[YamlNode, list[BuiltObject]] = defaultdict(list)
        self._sharers: dict[YamlNode, list[BuiltObject]] = {}
        for found in deployed:
            manifest = found.manifest
            if manifest.kind != "CustomResourceDefinition":
                nodes = [*manifest.tree.walk(), *(p for p in manifest.patches if p.items)]
                cache.count_values(len(nodes) // 4)
                merges = {patch for patch in manifest.patches if patch.mapping}
                for node in (*nodes, *merges.difference(nodes)):
                    self._users[node].append(found)

    def obstacle(
        self, node: YamlNode, owner: BuiltObject, uses: int = 1, *, whole: bool = True
    ) -> str:
        """Says why `owner` may not edit a node that it uses `uses` times, or "" if it may.

        Only an edit that replaces a `whole` scalar needs that scalar to be on one line.
        """
        assert node.source
        if len(self._users[node]) > uses:
            if others := self._other_users(node, owner):
                return f"is shared with {others}"
            return "is shared, through an anchor, with another field or container"
        if not self._cache.is_in_folder(node.source.path):
            return "is outside the folder"
        if node.read_only or (whole and node.text and not is_rewritable(node)):
            return "is written with invalid bytes, a tag, escapes or folded lines"
        return ""

    def _other_users(self, node: YamlNode, owner: BuiltObject) -> str:
        """Names a few of the other builds that use a node or, if there are none, other objects."""
        if node not in self._sharers:
            by_build = {each.build: each for each in self._users[node]}
            unique = by_build.values() if len(by_build) > 1 else dict.fromkeys(self._users[node])
            self._sharers[node] = list(unique)
        users = self._sharers[node]
        if users[0].build is users[-1].build:
            few = list(islice((each for each in users if each != owner), 3))
            names = [f"{each.manifest.kind} {each.manifest.name}" for each in few]
        else:
            few = list(islice((each for each in users if each.build is not owner.build), 3))
            names = self._catalog.names(few)
        more = len(users) - len(few) - 1
        return ", ".join(dict.fromkeys(names)) + (f" and {more} more" if more > 0 else "")


class ManifestEditor:
    """Finds the YAML edits that set one Kubernetes object's fields to their desired values."""

    def __init__(self, cache: FileCache, users: SharingIndex, found: BuiltObject) -> None:
        self._cache, self._users, self._found, self._edits = cache, users, found, YamlEdits()
        self._manifest, self._tree = found.manifest, found.manifest.tree

    def set_values(self, desired: DesiredValues) -> YamlEdits:
        """Edits each value in place or in an existing patch, or else raises NeedsPatch."""
        for field in desired:
            self._refuse_duplicate_keys(field)
            if is_substituted(leaf := self._tree.at(*field)):  # A patch would hide the variable.
                raise CannotEdit(
                    f"The figure at {self._cache.location(leaf)} comes from a postBuild variable "
                    "of Flux. Change it where the variable is set."
                )
        sites = {field: self._site(field, desired) for field in desired}
        blocked = {field: site for field, site in sites.items() if site[1]}
        # A patch replaces an HPA's whole list of metrics, so no part may be changed below it.
        overridden = list(desired if blocked and self._manifest.kind == HPA else blocked)
        if overridden and not self._override({field: desired[field] for field in overridden}):
            field, (node, obstacle) = next(iter(blocked.items()))
            what = "/".join(map(str, field[-2:])).replace("/", ".")
            raise NeedsPatch(
                f"{self._cache.location(node)} decides {what} for {self._manifest.kind} "
                f"{self._manifest.name}, and {obstacle}."
            )
        for field, (node, _) in sites.items():
            if field not in overridden:
                self._edit(node, field, desired[field])
        return self._edits

    def _refuse_duplicate_keys(self, field: FieldPath) -> None:
        for depth, step in enumerate(field):
            for part in self._tree.at(*field[:depth]).parts:
                keys = [entry.key for entry in part.entries if entry.key.value == step]
                if len(keys) > 1:
                    where = self._cache.location(keys[1])
                    raise CannotEdit(f"{where} sets {step} twice. Keep one.")

    def _site(self, field: FieldPath, desired: DesiredValues) -> tuple[YamlNode, str]:
        """Returns the scalar or mapping to edit for a field, and any obstacle to editing it."""
        leaf, value = self._tree.at(*field), desired[field]
        if leaf.text and value is not None:
            uses = sum(self._tree.at(*each) is leaf and desired[each] == value for each in desired)
            whole = not isinstance(value, WithNewFlags)
            return leaf, self._users.obstacle(leaf, self._found, uses, whole=whole)
        depth = _existing_depth(self._tree, field)
        parts, key = self._tree.at(*field[:depth]).parts, str(field[depth])
        holders = [part for part in parts if part.at(key).value is not None]
        if value is None:
            if not holders or not (entry := holders[-1].entry(key)) or entry.value is not leaf:
                return leaf, "can't be removed there"
            # Only a null hides what an earlier layer sets.
            site = leaf if len(holders) > 1 else holders[0]
            shared = self._users.obstacle(leaf, self._found)
            return site, shared or self._users.obstacle(holders[-1], self._found)
        if holders:
            return holders[-1], "is undone by a later patch"
        sites = [(part, self._obstacle_to_adding(part, key)) for part in reversed(parts)]
        return next((site for site in sites if not site[1]), sites[0])

    def _obstacle_to_adding(self, mapping: YamlNode, key: str) -> str:
        entry = mapping.entry(key)
        obstacle = self._users.obstacle(mapping, self._found)
        return obstacle or (self._users.obstacle(entry.value, self._found) if entry else "")

    def _edit(self, node: YamlNode, field: FieldPath, value: str | None) -> None:
        if node.text:
            self._edits.values[node] = value
        elif value is None:
            self._edits.removed.setdefault(node, []).append(str(field[-1]))
        else:
            parent: Any = self._edits.added.setdefault(node, {})
            for step in field[_existing_depth(self._tree, field) : -1]:
                parent = parent.setdefault(step, {})
            parent[field[-1]] = value

    def _override(self, desired: DesiredValues) -> bool:
        """Adds the values to the last patch that only this object uses, and returns True.

        It returns False if no such patch can take them, or a later patch would override them.
        """
        deciding = {self._tree.at(*field) for field in desired}
        for patch in reversed(self._manifest.patches):
            decides = not deciding.isdisjoint(patch.walk())
            if not self._users.obstacle(patch, self._found):
                if patch.items:
                    self._edits.appended[patch] = _as_json_patch(self._manifest, desired)
                    return True
                if not (decides or self._manifest.custom or has_ignored_items(patch)):
                    self._extend_patch(patch, _as_merge_patch(self._manifest, desired))
                    return True
            if decides:
                break
        return False

    def _extend_patch(self, node: YamlNode, data: Data) -> None:
        if obstacle := self._users.obstacle(node, self._found):
            raise NeedsPatch(f"The patch at {self._cache.location(node)} {obstacle}.")
        if isinstance(data, list):
            named = {each.at("name").text: each for each in node.items}
            for item in data:
                assert isinstance(item, dict)
                if (name := str(item.get("name"))) in named:
                    self._extend_patch(named[name], {k: v for k, v in item.items() if k != "name"})
                else:
                    self._edits.appended.setdefault(node, []).append(item)
        elif isinstance(data, dict):
            for key, value in data.items():
                if node.at(key).value is None:
                    _deep_merge(self._edits.added.setdefault(node, {}), {key: value})
                else:
                    self._extend_patch(node.at(key), value)
        else:
            self._edits.values[node] = data


def _deep_merge(into: dict[str, Data], more: dict[str, Data]) -> None:
    for key, value in more.items():
        if isinstance(old := into.get(key), dict) and isinstance(value, dict):
            _deep_merge(old, value)
        else:
            into[key] = value


def _as_merge_patch(manifest: Manifest, desired: DesiredValues) -> dict[str, Data]:
    """Builds the body of a strategic merge patch that sets the desired values."""
    if manifest.kind == HPA:  # A merge replaces the whole list.
        spec = manifest.tree.with_values(desired).at("spec")
        keys = dict.fromkeys(str(field[1]) for field in desired)
        return {"spec": {key: as_data(spec.at(key)) for key in keys}}
    merge: dict[str, Data] = {}
    for field, text in desired.items():
        parent: Any = merge
        value: Data = text
        if isinstance(field[-1], int):  # A merge replaces the whole list of arguments.
            field = field[:-1]
            value = as_data(manifest.tree.with_values(desired).at(*field))
        for depth, step in enumerate(field[:-1]):
            if isinstance(step, int):  # Unless earlier containers are named, Kustomize reorders.
                ahead = manifest.tree.at(*field[:depth]).items[len(parent) : step + 1]
                parent += [{"name": each.at("name").text} for each in ahead]
                parent = parent[step]
            else:
                parent = parent.setdefault(step, [] if isinstance(field[depth + 1], int) else {})
        parent[field[-1]] = value
    return merge


def _as_json_patch(manifest: Manifest, desired: DesiredValues) -> list[Data]:
    after = manifest.tree.with_values(desired)
    operations: dict[FieldPath, Data] = {}
    for field, value in desired.items():
        field = field[: _existing_depth(manifest.tree, field) + 1]
        pointer = "/".join(map(str, ("", *field)))
        if value is None:
            operations[field] = {"op": "remove", "path": pointer}
        else:
            operations[field] = {"op": "add", "path": pointer, "value": as_data(after.at(*field))}
    return list(operations.values())


def _existing_depth(tree: YamlNode, field: FieldPath) -> int:
    """Counts the steps of a field's path, short of the last, that lead to an existing mapping."""
    return next(
        n for n in reversed(range(len(field))) if isinstance(tree.at(*field[:n]).value, dict)
    )


def patch_entry(manifest: Manifest, desired: DesiredValues) -> list[str]:
    """Formats an entry for a kustomization's `patches` that sets the desired values."""
    namespace, name = manifest.name_for_patches
    target: dict[str, Data] = {"kind": manifest.kind, "name": re.sub(r"\.", "[.]", name)}
    if namespace:
        target["namespace"] = namespace
    patch: Data = _as_json_patch(manifest, desired)
    if not manifest.custom:
        head: dict[str, Data] = {"apiVersion": manifest.api_version, "kind": manifest.kind}
        patch = {**head, "metadata": {"name": name}, **_as_merge_patch(manifest, desired)}
    style = YamlStyle()
    return [*style.block([{"target": target}]), "  patch: |-", *indented(style.block(patch), 4)]
