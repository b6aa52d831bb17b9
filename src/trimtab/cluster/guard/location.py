"""Finds the state namespaces, in which all copies of trimtab keep what they share.

An annotation on a ClusterRole names trimtab's own namespace. A ClusterRole serves because every
cluster has the kind, and no tenant can write one. Without such a role, the state is in kube-system.
"""

import secrets
from collections.abc import Sequence
from typing import TypeVar

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.writing import has_status
from trimtab.cluster.guard.logic.fields import map_at
from trimtab.cluster.guard.model import Json
from trimtab.cluster.guard.state import StateConfigMap, labels_for
from trimtab.cluster.guard.writes import find, write_with_retries
from trimtab.cluster.lookups import tolerating
from trimtab.cluster.permissions import Reviewer
from trimtab.k8s.rbac import Permission
from trimtab.k8s.workloads import ANNOTATION_PREFIX

DEFAULT_NAMESPACE = "kube-system"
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
_DENIED = (400, 403, 404, 422)

T = TypeVar("T")


async def state_namespaces(client: Client) -> tuple[str, ...]:
    """Returns the namespaces whose state is trusted: the preferred one first, kube-system last."""
    paths = (f"{_ROLES}/{name}" for name in (_CHART_ROLE, _CLI_ROLE))
    roles = await together(*(find(client, path, or_forbidden=True) for path in paths))
    named = (map_at(role or {}, "metadata", "annotations").get(_ANNOTATION) for role in roles)
    return tuple(dict.fromkeys([*filter(None, named), DEFAULT_NAMESPACE]))


class StateLocation:
    """Chooses the state namespace that this user writes in, by trying each with a dry run."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._writable: set[str] = set()  # a denial is not remembered, as it may end at any time

    async def writable(self, config_map: StateConfigMap[T], *, create: bool) -> str:
        """Returns the first state namespace that takes `config_map`, or raises the first denial.

        With `create`, a cluster that has only kube-system, and denies it, gets a new namespace.
        """
        namespaces = await state_namespaces(self._client)
        denials = []
        for namespace in namespaces:
            try:
                await self.check_writable(config_map.moved_to(namespace))
                return namespace
            except SourceError as error:
                if not is_denial(error):
                    raise
                denials.append(error)
        if create and namespaces == (DEFAULT_NAMESPACE,):
            with tolerating(*_DENIED):
                if await _may_create_cluster_roles(self._client):
                    return await _create_state_namespace(self._client)
        raise denials[0]

    async def check_writable(self, config_map: StateConfigMap[T]) -> None:
        if config_map.namespace not in self._writable:
            await config_map.check_writable()
            self._writable.add(config_map.namespace)


def is_denial(error: SourceError) -> bool:
    return has_status(error, *_DENIED)


async def may_write_state(client: Client) -> bool:
    """Whether the user may write in a state namespace, which a tenant may not."""
    probe = StateConfigMap(client, DEFAULT_NAMESPACE, "trimtab-ledger", "ledger", Json)
    with tolerating(*_DENIED):
        return bool(await StateLocation(client).writable(probe, create=False))
    return False


async def read_copies(
    config_map: StateConfigMap[T], namespaces: Sequence[str], *, required: bool = False
) -> list[T]:
    """Reads a ConfigMap's value in each of these namespaces where it exists and may be read.

    With `required`, it raises the first 403 if the user may read in none of them.
    """
    values, denials = [], []
    for namespace in namespaces:
        try:
            values.append(await config_map.moved_to(namespace).read())
        except HttpError as error:
            if error.status != 403:
                raise
            denials.append(error)
    if required and not values:
        raise denials[0]
    return [each for each in values if each is not None]


async def read_elsewhere(client: Client, config_map: StateConfigMap[T]) -> list[T]:
    """Reads what the state namespaces other than a ConfigMap's own hold under its name."""
    others = [each for each in await state_namespaces(client) if each != config_map.namespace]
    return await read_copies(config_map, others)


async def record_state_namespace(client: Client, namespace: str) -> None:
    """Records the state namespace in the CLI's ClusterRole, which `helm uninstall` leaves."""
    if namespace != DEFAULT_NAMESPACE:
        with tolerating(409, *_DENIED):
            if await _may_create_cluster_roles(client):
                await _create_cli_role(
                    client, await client.get(f"/api/v1/namespaces/{namespace}", Json)
                )


async def let_users_read(client: Client) -> None:
    """Lets users find the state namespaces and read the cluster's pause, also after an uninstall.

    The users are those whom the chart binds, or all authenticated users if there is no chart.
    """
    by_chart, bound = await together(*(_readers(client, r) for r in (_CHART_ROLE, _READER_ROLE)))
    wanted = by_chart or [_EVERYONE]
    if any(each not in bound for each in wanted):
        with tolerating(*(_DENIED if by_chart else ())):  # the chart's role already lets them read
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


async def _may_create_cluster_roles(client: Client) -> bool:
    needed = Permission("create", "clusterroles", "naming the state namespace", _GROUP)
    return await Reviewer(client).allows(needed)


async def _create_state_namespace(client: Client) -> str:
    """Creates a state namespace. An existing `trimtab` is not used, as it may be a tenant's."""

    async def create(name: str) -> Json:
        metadata = {"name": name, "labels": labels_for("namespace")}
        return await write_with_retries(
            client, "POST", "/api/v1/namespaces", {"metadata": metadata}
        )

    namespace = None
    with tolerating(409):
        namespace = await create("trimtab")
    namespace = namespace or await create(f"trimtab-{secrets.token_hex(3)}")
    with tolerating(409):  # another copy was first, so its namespace is used
        await _create_cli_role(client, namespace)
    with tolerating(*_DENIED):  # `pause` tries again, and reports a failure
        await let_users_read(client)
    return (await state_namespaces(client))[0]


async def _create_cli_role(client: Client, namespace: Json) -> None:
    """Creates the CLI's role. It is deleted with the namespace, whose name a tenant could reuse."""
    name, uid = namespace["metadata"]["name"], namespace["metadata"]["uid"]
    metadata = {
        "name": _CLI_ROLE,
        "labels": labels_for("location"),
        "annotations": {_ANNOTATION: name},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": uid}],
    }
    await write_with_retries(client, "POST", _ROLES, {"metadata": metadata})
