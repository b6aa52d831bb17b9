"""Keeps the guard's state as versioned JSON in ConfigMaps, updated by compare-and-swap."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import one_line
from trimtab.cluster.client.writing import ApiBackoff, write
from trimtab.cluster.guard.logic.fields import map_at
from trimtab.cluster.guard.model import Json, Outcome, Refusal
from trimtab.cluster.guard.writes import find, write_with_retries
from trimtab.cluster.lookups import tolerating
from trimtab.k8s.workloads import ANNOTATION_PREFIX

VERSION = 1
LABEL = f"{ANNOTATION_PREFIX}state"
_KEY = "state.json"

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    version: int


def config_maps(namespace: str | None) -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps" if namespace else "/api/v1/configmaps"


def labels_for(role: str) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": "trimtab", LABEL: role}


def decode(item: Json, type: type[T]) -> T:
    text = map_at(item, "data").get(_KEY, "")
    where = "the ConfigMap {namespace}/{name}".format_map(item["metadata"])
    try:
        if msgspec.json.decode(text, type=_Versioned).version > VERSION:
            raise Refusal(Outcome.BAD_STATE, f"{where} is from a newer trimtab; upgrade this one")
        return msgspec.json.decode(text, type=type)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Refusal(
            Outcome.BAD_STATE,
            f"{where} is damaged ({one_line(str(error))}); fix it, or delete it to start afresh",
        ) from None


class StateConfigMap(Generic[T]):
    """Stores a value of `type` as JSON in one ConfigMap. `role` is the value of its state label."""

    def __init__(self, client: Client, namespace: str, name: str, role: str, type: type[T]) -> None:
        self._client, self._role, self._type = client, role, type
        self.namespace, self._name = namespace, name
        self.path = f"{config_maps(namespace)}/{name}"

    def moved_to(self, namespace: str) -> "StateConfigMap[T]":
        """Returns the ConfigMap of the same name in another namespace."""
        return StateConfigMap(self._client, namespace, self._name, self._role, self._type)

    async def read(self) -> T | None:
        item = await find(self._client, self.path)
        return decode(item, self._type) if item else None

    async def change(self, edit: Callable[[T | None], T | None]) -> None:
        """Replaces the value with `edit(value)`, unless that is None, and retries on a conflict.

        After a lost reply, `edit` may be given its own earlier result.
        """
        backoff = ApiBackoff()
        while True:
            item = await find(self._client, self.path)
            before = decode(item, self._type) if item else None
            after = edit(before)
            if after is None or after == before:
                return
            try:
                await write(self._client, *self._request(item, msgspec.json.encode(after).decode()))
                return
            except SourceError as error:
                await backoff.wait_or_raise(error)

    async def check_writable(self) -> None:
        item = await find(self._client, self.path)
        with tolerating(409):  # the server reports a conflict only after checking permission
            await write_with_retries(self._client, *self._request(item, "{}"), dry_run=True)

    async def delete(self) -> bool:
        """Deletes the ConfigMap, and returns whether it existed."""
        with tolerating(404):
            await write_with_retries(self._client, "DELETE", self.path, {})
            return True
        return False

    def _request(self, item: Json | None, text: str) -> tuple[str, str, Json]:
        if item:  # its resourceVersion makes this a compare-and-swap
            return "PUT", self.path, item | {"data": {_KEY: text}}
        metadata = {"name": self._name, "labels": labels_for(self._role)}
        return "POST", config_maps(self.namespace), {"metadata": metadata, "data": {_KEY: text}}
