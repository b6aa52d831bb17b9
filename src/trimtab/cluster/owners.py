"""Follows owner references through the API server, for the guard and for commands that evict."""

from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import ApiResource, Discovery, is_path_segment
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.guard.model import Json
from trimtab.cluster.guard.plan import Ref
from trimtab.k8s.owners import (
    INTERMEDIATE,
    LONGEST_CHAIN,
    OwnerReference,
    is_part_of,
    key_of,
    managing_owner,
)
from trimtab.k8s.workloads import Owner


class OwnerChains:
    """Reads each owner once. A chain ends at an owner that is gone, or that may not be read."""

    def __init__(self, client: Client) -> None:
        self._client, self._discovery = client, Discovery(client)
        self._objects: dict[tuple[str, Owner], Json | None] = {}
        # The owners of objects that the caller has listed, by UID. Those objects need no GET.
        self.listed: dict[str, OwnerReference | None] = {}

    def add(self, item: Json) -> None:
        """Takes an object that the caller has already read."""
        key = key_of(OwnerReference(item["kind"], item["metadata"]["name"], item["apiVersion"]))
        self._objects[item["metadata"].get("namespace", ""), key] = item

    async def above(self, item: Json) -> AsyncIterator[Json]:
        """Yields the object's owner, that one's owner, and so on."""
        namespace = item["metadata"].get("namespace", "")
        for _ in range(LONGEST_CHAIN):
            reference = _owner_of(item)
            if not (reference and (owner := await self._get(namespace, reference))):
                return
            yield owner
            item = owner

    async def workload(self, namespace: str, owner: OwnerReference) -> Ref:
        """Gives the workload of a pod that has this owner."""
        for _ in range(LONGEST_CHAIN):
            kind = key_of(owner).kind
            parent = await self._parent(namespace, owner) if kind in INTERMEDIATE else None
            if not (parent and is_part_of(kind, key_of(parent).kind)):
                break
            owner = parent
        found = None
        with suppress(HttpError):  # the guard asks again, and refuses only that workload's steps
            found = await self._discovery.find(owner.api_version, owner.kind)
        version, plural, _ = found or ApiResource(owner.api_version, "")
        return Ref(version, owner.kind, plural, namespace, owner.name, owner.uid)

    async def _parent(self, namespace: str, child: OwnerReference) -> OwnerReference | None:
        if child.uid in self.listed:
            return self.listed[child.uid]
        item = await self._get(namespace, child)
        return _owner_of(item) if item else None

    async def _get(self, namespace: str, reference: OwnerReference) -> Json | None:
        key = namespace, key_of(reference)
        if key not in self._objects:
            item = None
            try:
                found = await self._discovery.find(reference.api_version, reference.kind)
                if found and is_path_segment(reference.name):
                    item = await self._client.get(found.path(namespace, reference.name), Json)
            except HttpError as error:
                if error.status not in (403, 404):
                    raise
            self._objects[key] = item
        return self._objects[key]


def _owner_of(item: Json) -> OwnerReference | None:
    references = item["metadata"].get("ownerReferences") or []
    return managing_owner(msgspec.convert(references, list[OwnerReference]))
