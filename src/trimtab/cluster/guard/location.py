"""Finds the state namespaces, in which all copies of trimtab keep what they share.

An annotation on a ClusterRole names trimtab's own namespace (see `roles`). Without such a role,
the state is in kube-system.
"""

import secrets
from collections.abc import Sequence
from typing import TypeVar

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.writing import has_status
from trimtab.cluster.guard import roles
from trimtab.cluster.guard.model import Json
from trimtab.cluster.guard.state import StateConfigMap, labels_for
from trimtab.cluster.guard.writes import write_with_retries
from trimtab.cluster.lookups import tolerating

DEFAULT_NAMESPACE = "kube-system"

T = TypeVar("T")


async def state_namespaces(client: Client) -> tuple[str, ...]:
    """Returns the namespaces whose state is trusted: the preferred one first, kube-system last."""
    return tuple(dict.fromkeys([*await roles.named_namespaces(client), DEFAULT_NAMESPACE]))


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
            with tolerating(*roles.DENIED):
                if await roles.may_create(self._client):
                    return await _create_state_namespace(self._client)
        raise denials[0]

    async def check_writable(self, config_map: StateConfigMap[T]) -> None:
        if config_map.namespace not in self._writable:
            await config_map.check_writable()
            self._writable.add(config_map.namespace)


def is_denial(error: SourceError) -> bool:
    return has_status(error, *roles.DENIED)


async def may_write_state(client: Client) -> bool:
    """Whether the user may write in a state namespace, which a tenant may not."""
    probe = StateConfigMap(client, DEFAULT_NAMESPACE, "trimtab-ledger", "ledger", Json)
    with tolerating(*roles.DENIED):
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
        with tolerating(409, *roles.DENIED):
            if await roles.may_create(client):
                await roles.create_cli_role(
                    client, await client.get(f"/api/v1/namespaces/{namespace}", Json)
                )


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
        await roles.create_cli_role(client, namespace)
    with tolerating(*roles.DENIED):  # `pause` tries again, and reports a failure
        await roles.let_users_read(client)
    return (await state_namespaces(client))[0]
