"""Strategic merges and JSON patches as Kustomize applies them, keeping track of who set what."""

from dataclasses import replace

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.nodes import ABSENT, Node, Route, put
from trimtab.features.apply.logic.gitops.objects import Manifest, concerns_us, name_in
from trimtab.features.apply.logic.gitops.parsing import MAX_DEPTH

_DIRECTIVE = "$patch"
_MAX_COPIES = 8  # in one patch, since each can double the object


def merged(manifest: Manifest, patch: Node, *, renames: bool = False) -> Manifest | None:
    """None if the patch deletes the object."""
    tree = _merge(manifest.tree, patch, by_name=not manifest.custom)
    if tree is ABSENT:
        return None
    manifest = replace(manifest, tree=tree, patches=(*manifest.patches, patch))
    if renames:
        return manifest.renamed(manifest.names[-1]._replace(name=name_in(patch).name))
    return manifest


def _merge(old: Node, patch: Node, *, by_name: bool) -> Node:
    if patch.value is None or patch.at(_DIRECTIVE).text == "delete":
        return ABSENT
    if isinstance(patch.value, list):
        return _merge_named(old, patch) if by_name and _has_names(old, patch) else patch
    if isinstance(patch.value, str):
        return patch
    if patch.at(_DIRECTIVE).text == "replace" or not isinstance(old.value, dict):
        old = ABSENT
    mapping = dict(old.mapping)
    for key, value in patch.value.items():
        if key != _DIRECTIVE:
            mapping[key] = _merge(old.at(key), value, by_name=by_name)
    kept = {key: value for key, value in mapping.items() if value is not ABSENT}
    return Node(kept, merged=(*old.parts, patch))


def _is_directive(item: Node) -> bool:
    return item.mapping.keys() == {_DIRECTIVE}


def _has_names(*lists: Node) -> bool:
    items = [item for each in lists for item in each.items if not _is_directive(item)]
    return all(item.at("name").text for item in items) and any(
        item.at("name").text or _is_directive(item) for each in lists for item in each.items
    )


def _merge_named(old: Node, patch: Node) -> Node:
    """The patch's items come first, in its order."""
    directives = [item.at(_DIRECTIVE).text for item in patch.items if _is_directive(item)]
    if "delete" in directives:
        return ABSENT
    rest = {} if "replace" in directives else {item.at("name").text: item for item in old.items}
    items = [
        _merge(rest.pop(item.at("name").text, ABSENT), item, by_name=True)
        for item in patch.items
        if not _is_directive(item)
    ]
    kept = [item for item in items if item is not ABSENT]
    return Node([*kept, *rest.values()], merged=(*old.parts, patch))


def operated(manifest: Manifest, operations: Node) -> Manifest:
    """An operation that fails elsewhere is passed over, since other lists are merged roughly."""
    tree = manifest.tree
    earlier = [*manifest.patches, operations]
    if sum(each.at("op").text == "copy" for p in earlier for each in p.items) > _MAX_COPIES:
        raise InputError(f"it is one of over {_MAX_COPIES} copies within an object")
    for operation in operations.items:
        steps = _steps(operation.at("path"))
        try:
            tree = _operate(tree, operation, steps)
        except LookupError:
            if concerns_us(steps):
                raise InputError("one of its operations names a path that is not there") from None
    name = manifest.names[-1]
    for key in name._fields:
        if (new := tree.at("metadata", key)) is not manifest.tree.at("metadata", key):
            name = name._replace(**{key: new.text})
    return replace(manifest, tree=tree, patches=tuple(earlier)).renamed(name)


def _operate(tree: Node, operation: Node, steps: tuple[str, ...]) -> Node:
    verb, value = operation.at("op").text, operation.at("value")
    if verb == "test":
        return tree
    if verb in ("move", "copy"):
        origin = _route(tree, _steps(operation.at("from")))
        value = tree.at(*origin)
        if len(steps) > len(origin) and isinstance(value.value, dict | list):
            raise InputError("it moves a part of the object deeper into itself or another")
        if verb == "move":
            tree = put(tree, origin, None)
    route = _route(tree, steps)
    if verb == "remove":
        return put(tree, route, None)
    return put(tree, route, value, insert=verb != "replace")


def _steps(pointer: Node) -> tuple[str, ...]:
    steps = pointer.text.split("/")[1:]
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in steps)


def _route(tree: Node, steps: tuple[str, ...]) -> Route:
    route: list[str | int] = []
    for step in steps:
        if isinstance(tree.value, dict):
            route.append(step)
        elif isinstance(tree.value, list):
            indexes = {str(n): n for n in range(len(tree.value) + 1)}
            route.append((indexes | {"-": len(tree.value), "-1": len(tree.value) - 1})[step])
        else:
            raise KeyError(step)
        tree = tree.at(route[-1])
    if not 0 < len(route) <= MAX_DEPTH or -1 in route:
        raise KeyError(steps)
    return tuple(route)
