"""From missing rights to a check, with the RBAC objects that grant exactly those."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from trimtab.base.notes import some_of
from trimtab.features.doctor.model import Check
from trimtab.k8s.rbac import Right

_GROUP = "rbac.authorization.k8s.io"
_UNKNOWN_USER = "YOUR-USER-NAME"

Json = dict[str, Any]


def rights_check(missing: Sequence[Right], user: str | None, *, required: bool) -> Check:
    name = "required-rights" if required else "optional-rights"
    if not missing:
        return Check(name, "ok", "None is missing.")
    fix = "Have an administrator apply this check's RBAC objects."
    if not user:
        fix += f" The server does not say who you are, so replace {_UNKNOWN_USER} first."
    return Check(
        name,
        "failed" if required else "warning",
        "`recommend` cannot work without:" if required else "These would add to the report:",
        tuple(_described(missing)),
        fix,
        grants(missing, user or _UNKNOWN_USER),
    )


def _described(rights: Sequence[Right]) -> Iterator[str]:
    places: dict[Right, list[str]] = defaultdict(list)
    for right in rights:
        places[right._replace(namespace="")] += filter(None, [right.namespace])
    for right, names in places.items():
        what = f"{right.verb} {right.resource}.{right.group}".rstrip(".")
        where = f" in {some_of(names)}" if names else ""
        yield f"{what} {right.name}".rstrip() + f"{where}: {right.purpose}"


def grants(rights: Sequence[Right], user: str) -> Json:
    subject = {"apiGroup": _GROUP, "kind": "User", "name": user}
    match user.split(":"):
        case ["system", "serviceaccount", namespace, name]:
            subject = {"kind": "ServiceAccount", "namespace": namespace, "name": name}
    by_namespace: dict[str, list[Right]] = defaultdict(list)
    for right in rights:
        by_namespace[right.namespace].append(right)
    items = []
    for namespace, wanted in sorted(by_namespace.items()):
        kind, rules = "Role" if namespace else "ClusterRole", _rules(wanted)
        # Named by content, so that applying one fix never replaces another, or another user's.
        name = f"trimtab-{hashlib.sha256(repr((user, rules)).encode()).hexdigest()[:8]}"
        metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
        head = {"apiVersion": f"{_GROUP}/v1", "kind": kind, "metadata": metadata}
        role = {"apiGroup": _GROUP, "kind": kind, "name": name}
        items += [
            {**head, "rules": rules},
            {**head, "kind": f"{kind}Binding", "roleRef": role, "subjects": [subject]},
        ]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _rules(rights: Sequence[Right]) -> list[Json]:
    resources: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for right in rights:
        resources[right.group, right.verb, right.name].append(right.resource)
    return [
        {
            "apiGroups": [group],
            "resources": sorted(set(names)),
            **({"resourceNames": [name]} if name else {}),
            "verbs": [verb],
        }
        for (group, verb, name), names in sorted(resources.items())
    ]
