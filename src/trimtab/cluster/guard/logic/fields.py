"""Reads and compares an object's fields by path, and builds the JSON Patch that changes them."""

import copy
from typing import Any

from msgspec.structs import replace

from trimtab.base.errors import InputError
from trimtab.base.quantity import Quantity
from trimtab.cluster.guard import model
from trimtab.k8s.runtimes.substitution import settings_of, substituted

_MAPS_OF_QUANTITIES = ("requests", "limits", "target")  # the last is an HPA's


def _key_in(parent: Any, part: str | int | model.Named) -> Any:
    """Finds the key or index that a part of a path selects, or None if there is none."""
    if isinstance(part, str):
        return part if isinstance(parent, dict) and part in parent else None
    if not isinstance(parent, list):
        return None
    if isinstance(part, int):
        return part if 0 <= part < len(parent) else None
    names = [each.get("name") if isinstance(each, dict) else None for each in parent]
    return names.index(part.name) if part.name in names else None


def value_at(item: Any, path: model.FieldPath, default: Any = model.ABSENT) -> Any:
    for part in path:
        if (key := _key_in(item, part)) is None:
            return default
        item = item[key]
    return item


def map_at(item: Any, *path: str) -> model.Json:
    found = value_at(item, path)
    return found if isinstance(found, dict) else {}


def same(path: model.FieldPath, one: Any, other: Any) -> bool:
    """Compares two values at `path`. Quantities go by amount, as the API server respells them."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same((*path, k), one[k], other[k]) for k in one)
    if isinstance(one, list) and isinstance(other, list):
        pairs = zip(one, other, strict=False)
        return len(one) == len(other) and all(same((*path, 0), *pair) for pair in pairs)
    if one != other and len(path) > 1 and path[-2] in _MAPS_OF_QUANTITIES:
        try:
            return Quantity.parse(str(one)).amount == Quantity.parse(str(other)).amount
        except InputError:
            return False
    return bool(one == other)


def outstanding(step: model.Step, live: model.Json) -> tuple[model.Change, ...]:
    """Returns the changes that `live` still lacks. Refuses a field that someone else changed."""
    changes = []
    for change in step.changes:
        found = value_at(live, change.path)
        if change.token:
            if (text := substituted(found, change.old, change.new)) is None:
                raise _changed_since(change)
            changes += [change] if text != found else []
            continue
        if same(change.path, found, change.new):
            continue
        missing = _missing_parents(live, change.path)
        addable = all(isinstance(part, str) for part in change.path[-1 - missing :])
        if not same(change.path, found, change.old) or (found is model.ABSENT and not addable):
            raise _changed_since(change)
        parents = missing if found is model.ABSENT else change.missing_parents
        changes.append(model.Change(change.path, found, change.new, parents))
    return tuple(changes)


def _changed_since(change: model.Change) -> model.Refusal:
    return model.Refusal(
        model.Outcome.CHANGED_SINCE,
        f"someone has changed {spelled(change.path)}; look at it, then plan again",
    )


def combined(earlier: model.Step, step: model.Step) -> model.Step:
    """Returns one step that does the work of two on the same object, for a dry run of both."""
    changes = {each.path: each for each in earlier.changes}
    for each in step.changes:
        changes[each.path] = replace(each, old=changes.get(each.path, each).old)
    return replace(step, changes=tuple(changes.values()))


def _missing_parents(live: model.Json, path: model.FieldPath) -> int:
    return sum(value_at(live, path[:end], None) is None for end in range(1, len(path)))


def as_admitted(
    changes: tuple[model.Change, ...], admitted: model.Json
) -> tuple[model.Change, ...]:
    """Returns the changes with the dry run's values, which a webhook may alter. No-ops drop out."""
    tokens = [each for each in changes if each.token]
    for each in tokens:
        if settings_of(each.new, str(value_at(admitted, each.path))) != {each.new}:
            message = "the API server would not keep the new heap; look for a webhook that sets it"
            raise model.Refusal(model.Outcome.REJECTED, message)
    stored = (e if e.token else replace(e, new=value_at(admitted, e.path)) for e in changes)
    kept = [each for each in stored if not same(each.path, each.old, each.new)]
    # An undo must not bring a larger heap back under a limit that someone has lowered since.
    for path in dict.fromkeys(map(_memory_limit_beside, tokens)):
        if all(each.path != path for each in kept):
            kept.append(model.Change(path, value_at(admitted, path), value_at(admitted, path)))
    return tuple(kept)


def _memory_limit_beside(token: model.Change) -> model.FieldPath:
    container = token.path[: -3 if token.path[-1] == "value" else -2]
    return (*container, "resources", "limits", "memory")


def json_patch(live: model.Json, changes: tuple[model.Change, ...]) -> list[model.Json]:
    """Builds the JSON Patch for the changes. Its list indexes fit only this version of `live`."""
    item, operations = copy.deepcopy(live), []
    for change in changes:
        path, value = change.path, copy.deepcopy(change.new)
        if change.token:
            value = substituted(value_at(item, path), change.old, change.new)
        elif value is model.ABSENT:
            for _ in range(change.missing_parents):
                if len(path) > 1 and len(value_at(item, path[:-1])) == 1:
                    path = path[:-1]
        else:
            for _ in range(_missing_parents(item, path)):
                path, value = path[:-1], {path[-1]: value}
        operations.append(_set(item, path, value))
    return operations


def _set(item: Any, path: model.FieldPath, value: Any) -> model.Json:
    pointer = ""
    for part in path:
        parent, key = item, _key_in(item, part)
        item = None if key is None else parent[key]
        pointer += "/" + str(part if key is None else key).replace("~", "~0").replace("/", "~1")
    if value is model.ABSENT:
        del parent[key]
        return {"op": "remove", "path": pointer}
    parent[part if key is None else key] = copy.deepcopy(value)
    return {"op": "add" if key is None else "replace", "path": pointer, "value": value}


def spelled(path: model.FieldPath) -> str:
    parts = (
        f".{part}" if isinstance(part, str) else f"[{getattr(part, 'name', part)}]" for part in path
    )
    return "".join(parts).removeprefix(".")
