"""Versioned JSON in ConfigMaps, changed only by compare-and-swap."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import one_line
from trimtab.cluster.client.writing import ApiBackoff, has_status, write
from trimtab.cluster.guard.api import find, write_patiently
from trimtab.cluster.guard.logic.fields import map_at
from trimtab.cluster.guard.model import Json, Refusal
from trimtab.cluster.guard.plan import Outcome
from trimtab.k8s.workloads import ANNOTATION_PREFIX

VERSION = 1
LABEL = f"{ANNOTATION_PREFIX}state"
_KEY = "state.json"

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    version: int


def config_maps(namespace: str | None) -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps" if namespace else "/api/v1/configmaps"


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
            f"{where} is damaged ({one_line(str(error))}); mend it, or delete it to start afresh",
        ) from None


class Stored(Generic[T]):
    def __init__(self, client: Client, namespace: str, name: str, role: str, type: type[T]) -> None:
        self._client, self._role, self._type = client, role, type
        self.namespace, self._name = namespace, name
        self.path = f"{config_maps(namespace)}/{name}"

    async def read(self) -> T | None:
        item = await find(self._client, self.path)
        return decode(item, self._type) if item else None

    async def change(self, edit: Callable[[T | None], T | None]) -> None:
        """After a lost reply, `edit` may be given its own result. None from it writes nothing."""
        patience = ApiBackoff()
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
                await patience.wait_or_raise(error)

    async def check_writable(self) -> None:
        item = await find(self._client, self.path)
        try:
            await write_patiently(self._client, *self._request(item, "{}"), dry_run=True)
        except SourceError as error:
            if not has_status(error, 409):  # a conflict comes only after permission
                raise

    async def delete(self) -> bool:
        """False if it was not there."""
        try:
            await write_patiently(self._client, "DELETE", self.path, {})
        except SourceError as error:
            if has_status(error, 404):
                return False
            raise
        return True

    def _request(self, item: Json | None, text: str) -> tuple[str, str, Json]:
        if item:  # its resourceVersion makes this a compare-and-swap
            return "PUT", self.path, item | {"data": {_KEY: text}}
        labels = {"app.kubernetes.io/managed-by": "trimtab", LABEL: self._role}
        metadata = {"name": self._name, "labels": labels}
        return "POST", config_maps(self.namespace), {"metadata": metadata, "data": {_KEY: text}}
