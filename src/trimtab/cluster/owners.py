"""Follows owner references through the API server, for the guard, evictions and the recorder."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress

import msgspec

from trimtab.base.tasks import as_finished
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import ApiResource, Discovery, is_path_segment
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.guard.model import Ref
from trimtab.cluster.lookups import tolerating
from trimtab.k8s.owners import INTERMEDIATE, is_part_of, key_of, managing_owner, owner_chain
from trimtab.k8s.wire.schema import Json
from trimtab.k8s.workloads import ObjectReference

_Key = tuple[str, str, str, str]  # namespace, kind, name and UID
_CONCURRENT_READS = 8


class OwnerChains:
    """Follows and caches ownerReferences. A chain ends at an owner that is gone or forbidden."""

    def __init__(self, client: Client, keep: Callable[[Json], Json] = lambda item: item) -> None:
        """`keep` reduces each fetched object to the fields that are cached."""
        self._client, self._discovery, self._keep = client, Discovery(client), keep
        self._read: dict[
            _Key, tuple[ObjectReference | None, Json | None]
        ] = {}  # each with its owner
        self._read_earlier = self._read

    def add_listed(
        self, namespace: str, child: ObjectReference, owner: ObjectReference | None
    ) -> None:
        """Caches the owner of an object that the caller has listed, so that it needs no GET."""
        self._read[_key(namespace, child)] = owner, None

    def next_round(self) -> None:
        """Drops the cached objects that have not been looked up since the previous call."""
        self._read_earlier, self._read = self._read, {}

    async def get(
        self, namespace: str, reference: ObjectReference, *, required: bool = False
    ) -> Json | None:
        """Returns an object, or None if it is gone or forbidden. With `required`, a 403 raises."""
        key = _key(namespace, reference)
        known = self._read.get(key) or self._read_earlier.get(key)
        if known is None or (required and known[1] is None):
            item = await self._fetch(namespace, reference, required)
            known = (_owner_of(item), self._keep(item)) if item else (None, None)
        self._read[key] = known
        return known[1]

    async def read_ahead(self, owners: Iterable[tuple[str, ObjectReference]]) -> None:
        """Reads, several at a time, what `to_workload` would for pods' namespaces and owners."""
        reads = (
            self.to_workload(namespace, owner)
            for key, (namespace, owner) in {_key(*each): each for each in owners}.items()
            if key_of(owner).kind in INTERMEDIATE
            if key not in self._read and key not in self._read_earlier
        )
        async for _ in as_finished(reads, _CONCURRENT_READS):
            pass

    def owner_of(self, namespace: str, child: ObjectReference) -> ObjectReference | None:
        """Returns the cached owner of an object that was read or listed, or None if it has none."""
        return self._read[_key(namespace, child)][0]

    async def above(self, item: Json) -> AsyncIterator[Json]:
        """Yields the object's owner, that one's owner, and so on."""
        namespace = item["metadata"].get("namespace", "")
        for each in owner_chain(_owner_of(item), lambda child: self.owner_of(namespace, child)):
            if owner := await self.get(namespace, each):
                yield owner

    async def to_workload(self, namespace: str, owner: ObjectReference) -> list[ObjectReference]:
        """Returns the owner references from a pod's direct owner up to its workload."""

        def part_of(child: ObjectReference) -> ObjectReference | None:
            kind = key_of(child).kind
            parent = self.owner_of(namespace, child) if kind in INTERMEDIATE else None
            return parent if parent and is_part_of(kind, key_of(parent).kind) else None

        chain = []
        for each in owner_chain(owner, part_of):
            chain.append(each)
            if key_of(each).kind in INTERMEDIATE:
                await self.get(namespace, each)
        return chain

    async def workload(self, namespace: str, owner: ObjectReference) -> Ref:
        """Returns a reference to a pod's workload, given the pod's direct owner."""
        top, found = (await self.to_workload(namespace, owner))[-1], None
        with suppress(HttpError):  # the guard asks again, and refuses only that workload's steps
            found = await self._discovery.find(top.api_version, top.kind)
        version, plural, _ = found or ApiResource(top.api_version, "")
        return Ref(version, top.kind, plural, namespace, top.name, top.uid)

    async def _fetch(
        self, namespace: str, reference: ObjectReference, required: bool
    ) -> Json | None:
        with tolerating(404) if required else tolerating(403, 404):
            found = await self._discovery.find(reference.api_version, reference.kind)
            if found and is_path_segment(reference.name):
                return await self._client.get(found.path(namespace, reference.name), Json)
        return None


def _key(namespace: str, reference: ObjectReference) -> _Key:
    return namespace, *key_of(reference), reference.uid


def _owner_of(item: Json) -> ObjectReference | None:
    references = item["metadata"].get("ownerReferences") or []
    return managing_owner(msgspec.convert(references, list[ObjectReference]))
