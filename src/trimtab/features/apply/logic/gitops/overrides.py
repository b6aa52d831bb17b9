"""Wishes as a patch, for values that can't be changed where they are written."""

import re
from typing import Any

from trimtab.features.apply.logic.gitops.desired import Wishes
from trimtab.features.apply.logic.gitops.nodes import Node, Route, put
from trimtab.features.apply.logic.gitops.objects import HPA, Manifest
from trimtab.features.apply.logic.gitops.spelling import Data, Style, as_data, indented


def granted(tree: Node, wishes: Wishes) -> Node:
    for route, value in wishes.items():
        tree = put(tree, route, None if value is None else Node(value))
    return tree


def as_merge(manifest: Manifest, wishes: Wishes) -> dict[str, Data]:
    """Containers ahead of a changed one are named too, or Kustomize would move it to the front."""
    if manifest.kind == HPA:  # A merge replaces the whole list.
        return {"spec": {"metrics": as_data(granted(manifest.tree, wishes).at("spec", "metrics"))}}
    merge: dict[str, Data] = {}
    for route, value in wishes.items():
        place: Any = merge
        for depth, step in enumerate(route[:-1]):
            if isinstance(step, int):
                ahead = manifest.tree.at(*route[:depth]).items[len(place) : step + 1]
                place += [{"name": each.at("name").text} for each in ahead]
                place = place[step]
            else:
                place = place.setdefault(step, [] if isinstance(route[depth + 1], int) else {})
        place[route[-1]] = value
    return merge


def as_operations(manifest: Manifest, wishes: Wishes) -> list[Data]:
    after = granted(manifest.tree, wishes)
    operations: dict[Route, Data] = {}
    for route, value in wishes.items():
        route = route[: known_depth(manifest.tree, route) + 1]
        pointer = "/".join(map(str, ("", *route)))
        if value is None:
            operations[route] = {"op": "remove", "path": pointer}
        else:
            operations[route] = {"op": "add", "path": pointer, "value": as_data(after.at(*route))}
    return list(operations.values())


def known_depth(tree: Node, route: Route) -> int:
    """How many of the steps before the last lead to something."""
    return next(
        n for n in reversed(range(len(route))) if isinstance(tree.at(*route[:n]).value, dict)
    )


def as_entry(manifest: Manifest, wishes: Wishes) -> list[str]:
    """The lines of an entry for `patches`."""
    namespace, name = manifest.entered
    target: dict[str, Data] = {"kind": manifest.kind, "name": re.sub(r"\.", "[.]", name)}
    if namespace:
        target["namespace"] = namespace
    patch: Data = as_operations(manifest, wishes)
    if not manifest.custom:
        head: dict[str, Data] = {"apiVersion": manifest.api_version, "kind": manifest.kind}
        patch = {**head, "metadata": {"name": name}, **as_merge(manifest, wishes)}
    style = Style()
    return [*style.block([{"target": target}]), "  patch: |-", *indented(style.block(patch), 4)]
