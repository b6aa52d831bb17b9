"""Decides which field manager gets each field that trimtab has patched.

The API server makes whoever changes a field its only manager. A server-side apply of another value,
as in the next `helm upgrade`, then fails with a conflict. So trimtab keeps no field of a workload
or an autoscaler: it rewrites `metadata.managedFields` after each patch.
"""

from collections.abc import Iterable, Iterator

from trimtab.cluster.guard.model import Json, Step

FIELD_MANAGER = "trimtab"

_Field = tuple[str, ...]  # a path of keys in `fieldsV1`, such as f:spec, f:replicas
_OTHER_SIDE = {"f:requests": "f:limits", "f:limits": "f:requests"}


def patches_applied_object(step: Step) -> bool:
    """Whether a step patches a workload or an autoscaler, whose manifest may be applied again.

    A pod keeps trimtab's entry, since that is how its resizes are told from anyone else's.
    """
    return step.action == "patch" and step.target.kind not in ("Pod", "Node")


def without_trimtab_entry(before: Json, after: Json) -> list[Json] | None:
    """Returns the managedFields of `after` with trimtab's fields handed back.

    `before` is the object as it was before the patch. It returns None if trimtab has no field.
    """
    entries = after["metadata"].get("managedFields") or ()
    kept = {_identity(each): each for each in entries if not _is_ours(each)}
    if len(kept) == len(entries) or not kept:  # an empty list would reset the server's tracking
        return None
    earlier = before["metadata"].get("managedFields") or ()
    for ours in filter(_is_ours, entries):
        managers = [
            (each, set(_fields(each.get("fieldsV1") or {})))
            for each in earlier
            if each.get("apiVersion") == ours.get("apiVersion")
            and not (_is_ours(each) or each.get("subresource"))
        ]
        for field in _fields(ours.get("fieldsV1") or {}):
            for manager in _next_managers(field, managers):
                entry = kept.get(_identity(manager), manager | {"fieldsV1": {}})
                fields = _tree([*_fields(entry["fieldsV1"]), field])
                kept[_identity(manager)] = entry | {"fieldsV1": fields}
    return list(kept.values())


def _next_managers(field: _Field, managers: list[tuple[Json, set[_Field]]]) -> list[Json]:
    """Chooses who gets a field. With no manager, any applier may set it without a conflict."""
    if not any(map(_applies, (entry for entry, _ in managers))):
        return []  # the first server-side apply would conflict with whoever had the field
    owners = [entry for entry, fields in managers if field in fields]
    if owners and not any(map(_applies, owners)):
        return owners
    if not owners and len(field) > 1 and field[-2] in _OTHER_SIDE:
        # An applier that restores its limit must remove a request that was added under the new
        # limit, or the request may exceed it. The same goes for an added limit.
        pair = (*field[:-2], _OTHER_SIDE[field[-2]], field[-1])
        owners = [entry for entry, fields in managers if pair in fields]
    appliers = list(filter(_applies, owners))
    return appliers if len(appliers) == 1 else []  # two would conflict with each other


def _applies(entry: Json) -> bool:
    return entry.get("operation") == "Apply"


def _is_ours(entry: Json) -> bool:
    return entry.get("manager") == FIELD_MANAGER and not entry.get("subresource")


def _identity(entry: Json) -> tuple[object, ...]:
    version = None if _applies(entry) else entry.get("apiVersion")
    return entry.get("manager"), entry.get("operation"), entry.get("subresource"), version


def _fields(tree: Json, at: _Field = ()) -> Iterator[_Field]:
    """Yields the fields in a `fieldsV1` tree, where the key `.` stands for its parent."""
    for key, below in tree.items():
        if below:
            yield from _fields(below, (*at, key))
        else:
            yield at if key == "." else (*at, key)


def _tree(fields: Iterable[_Field]) -> Json:
    tree: Json = {}
    for field in fields:
        node = tree
        for key in field:
            node = node.setdefault(key, {})
        node["."] = {}
    return tree
