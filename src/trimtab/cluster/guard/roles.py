"""Keeps the ClusterRoles that name the state namespace and let users read the cluster's pause.

A ClusterRole serves for the name because every cluster has the kind, and no tenant can write one.
"""

from collections.abc import Sequence

from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.logic.fields import map_at
from trimtab.cluster.guard.model import Json
from trimtab.cluster.guard.state import labels_for
from trimtab.cluster.guard.writes import find, write_with_retries
from trimtab.cluster.lookups import tolerating
from trimtab.cluster.permissions import Reviewer
from trimtab.k8s.rbac import Permission
from trimtab.k8s.workloads import ANNOTATION_PREFIX

CLUSTER_PAUSE = "trimtab-cluster-pause"

_ANNOTATION = f"{ANNOTATION_PREFIX}state-namespace"
# Helm refuses to install over an object that it did not create, so the CLI uses other names.
_CHART_ROLE, _CLI_ROLE, _READER_ROLE = "trimtab-state", "trimtab-cli-state", "trimtab-pause-reader"
_GROUP = "rbac.authorization.k8s.io"
_ROLES, _BINDINGS = (
    f"/apis/{_GROUP}/v1/{each}" for each in ("clusterroles", "clusterrolebindings")
)
_EVERYONE = {"apiGroup": _GROUP, "kind": "Group", "name": "system:authenticated"}
_READER_RULES = [
    {"apiGroups": [group], "resources": resources, "resourceNames": names, "verbs": ["get"]}
    for group, resources, names in (
        ("", ["configmaps"], [CLUSTER_PAUSE]),
        (_GROUP, ["clusterroles", "clusterrolebindings"], [_CHART_ROLE, _CLI_ROLE, _READER_ROLE]),
    )
]
# RBAC answers 403, admission also 400 or 422, and a namespace that was deleted 404.
DENIED = (400, 403, 404, 422)


async def named_namespaces(client: Client) -> list[str]:
    """Lists the state namespaces that the chart's role and the CLI's role name, in that order."""
    paths = (f"{_ROLES}/{name}" for name in (_CHART_ROLE, _CLI_ROLE))
    roles = await together(*(find(client, path, or_forbidden=True) for path in paths))
    named = (map_at(role or {}, "metadata", "annotations").get(_ANNOTATION) for role in roles)
    return list(filter(None, named))


async def create_cli_role(client: Client, namespace: Json) -> None:
    """Creates the CLI's role. It is deleted with the namespace, whose name a tenant could reuse."""
    name, uid = namespace["metadata"]["name"], namespace["metadata"]["uid"]
    metadata = {
        "name": _CLI_ROLE,
        "labels": labels_for("location"),
        "annotations": {_ANNOTATION: name},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid}],
    }
    await write_with_retries(client, "POST", _ROLES, {"metadata": metadata})


async def let_users_read(client: Client) -> None:
    """Lets users find the state namespaces and read the cluster's pause, also after an uninstall.

    The users are those whom the chart binds, or all authenticated users if there is no chart.
    """
    by_chart, bound = await together(*(_readers(client, r) for r in (_CHART_ROLE, _READER_ROLE)))
    wanted = by_chart or [_EVERYONE]
    if any(each not in bound for each in wanted):
        with tolerating(*(DENIED if by_chart else ())):  # the chart's role already lets them read
            await _write_reader_role(client, wanted)


async def _readers(client: Client, name: str) -> list[Json]:
    """Lists the subjects that the ClusterRole and binding of this name let read the pause."""
    role = await find(client, f"{_ROLES}/{name}", or_forbidden=True) or {}
    binding = await find(client, f"{_BINDINGS}/{name}", or_forbidden=True) or {}
    grants = all(rule in (role.get("rules") or ()) for rule in _READER_RULES)
    return list(binding.get("subjects") or ()) if grants else []


async def _write_reader_role(client: Client, subjects: Sequence[Json]) -> None:
    metadata = {"name": _READER_ROLE, "labels": labels_for("reader")}
    role_ref = {"apiGroup": _GROUP, "kind": "ClusterRole", "name": _READER_ROLE}
    for path, body in (
        (_ROLES, {"metadata": metadata, "rules": _READER_RULES}),
        (_BINDINGS, {"metadata": metadata, "roleRef": role_ref, "subjects": subjects}),
    ):
        with tolerating(409):
            await write_with_retries(client, "POST", path, body)
            continue
        await write_with_retries(client, "PUT", f"{path}/{_READER_ROLE}", body)


async def may_create(client: Client) -> bool:
    """Whether the user may create ClusterRoles."""
    needed = Permission("create", "clusterroles", "naming the state namespace", _GROUP)
    return await Reviewer(client).allows(needed)
