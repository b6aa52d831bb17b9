"""Reads a Snapshot of what the user may list, and notes the permissions that are missing."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note, some_of
from trimtab.base.tasks import together
from trimtab.base.values import check_namespace_names
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import Discovery
from trimtab.cluster.client.failures import HttpError, one_line
from trimtab.cluster.lookups import read_cluster_uid, tolerating
from trimtab.cluster.scope import choose_scope
from trimtab.cluster.snapshot.builder import NamespaceBuilder
from trimtab.cluster.snapshot.config_maps import read_config_maps
from trimtab.cluster.snapshot.entries import of_scaled_object
from trimtab.cluster.snapshot.inherited import InheritedMetadata
from trimtab.cluster.snapshot.kinds import (
    AUTOSCALERS,
    IN_ORDER,
    KINDS,
    NAMESPACE_ANNOTATIONS,
    NODE_SIZES,
    PODS,
    SCALED_OBJECTS,
    Kind,
    forbidden_note,
    unlisted_notes,
    unreadable_note,
)
from trimtab.k8s.annotations import own_annotations
from trimtab.k8s.runtimes.overrides import with_runtimes
from trimtab.k8s.snapshot import Node, Snapshot
from trimtab.k8s.wire import autoscalers, convert, pod_status
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Incident

_CONCURRENT_LISTS = 6
_EVICTED = "reason=Evicted,involvedObject.kind=Pod"
_NAMESPACES = "/api/v1/namespaces"
_FORBIDDEN = (
    "you may not list pods in {}; name a namespace that you may read with -n, or run "
    "`trimtab doctor` for the RBAC rules"
)


async def read_snapshot(
    client: Client,
    namespaces: Sequence[str],
    job_label: str | None = None,
    inherited: InheritedMetadata | None = None,
    *,
    everywhere: bool = False,
) -> Snapshot:
    """Reads a Snapshot of `namespaces` or, if that is empty, of all that the user may read.

    `everywhere` is -A, with which the context's namespace never stands in for all of them.
    """
    check_namespace_names(namespaces)
    snapshot = await _Lister(client, job_label, inherited, everywhere=everywhere).read(namespaces)
    return inherited.applied(snapshot) if inherited else snapshot


class _Lister:
    def __init__(
        self,
        client: Client,
        job_label: str | None,
        inherited: InheritedMetadata | None,
        *,
        everywhere: bool,
    ) -> None:
        self._observe = inherited.add if inherited else lambda kind, item: None
        self._everywhere = everywhere
        self._client = client
        self._job_label = job_label
        self._slots = asyncio.Semaphore(_CONCURRENT_LISTS)
        self._builders: dict[str, NamespaceBuilder] = {}
        self._annotations: dict[str, dict[str, str]] = {}
        self._without_scaled_objects: set[str] = set()
        self._absent: set[str] = set()
        self._refusals: dict[Kind, dict[str, HttpError]] = defaultdict(dict)  # by namespace
        self._damaged: set[tuple[Kind, str]] = set()
        self._notes: list[Note] = []
        self._nodes: list[Node] = []
        self._evictions: dict[str, list[Incident]] = defaultdict(list)  # by namespace
        self._uid: str | None = None
        self._saw_every_namespace = False

    async def read(self, asked: Sequence[str]) -> Snapshot:
        await together(self._read_workloads(asked), self._read_nodes(), self._read_uid())
        names = sorted(self._builders.keys() - self._refusals[PODS].keys())
        await together(
            *(self._read_annotations(n) for n in names if n not in self._annotations),
            self._read_scaled_objects(names, everywhere=not asked),
            self._read_evictions(names, everywhere=not asked),
        )
        missed = {kind: self._missed(kind) for kind in KINDS}
        notes = [*self._notes, *(n for kind in KINDS for n in unlisted_notes(kind, missed[kind]))]
        namespaces = tuple(
            self._builders[name].build(
                self._annotations.get(name, {}),
                self._evictions[name],
                autoscalers_known=name not in missed[AUTOSCALERS]
                and (AUTOSCALERS, name) not in self._damaged,
                scaled_objects_known=name not in self._without_scaled_objects,
            )
            for name in names
        )
        config_maps = await read_config_maps(self._client, namespaces)
        namespaces = tuple(with_runtimes(n, config_maps.get(n.name, {})) for n in namespaces)
        if refused := sorted(name for name, found in config_maps.items() if not found):
            what = f"heap settings in the ConfigMaps of {some_of(refused)}"
            notes.append(forbidden_note(what, "get", "configmaps"))
        empty = {each.name for each in namespaces if not each.workloads}
        if absent := sorted(empty.intersection(self._absent, asked)):
            raise InputError(f"there is no namespace {some_of(absent)}; check -n and --context")
        if bare := [n.name for n in namespaces if n.workloads and n.name not in self._annotations]:
            what = f"{NAMESPACE_ANNOTATIONS} in {some_of(bare)}"
            notes.append(forbidden_note(what, "get", "namespaces"))
        failed = any(error.status >= 500 for each in missed.values() for error in each.values())
        return Snapshot(
            namespaces,
            tuple(self._nodes),
            self._uid,
            tuple(sorted(notes, key=lambda note: note.message)),
            not (failed or self._damaged or missed[PODS].keys() & asked),
            has_every_pod=self._saw_every_namespace
            and not missed[PODS]
            and all(kind is not PODS for kind, _ in self._damaged),
        )

    async def _read_workloads(self, names: Sequence[str]) -> None:
        kinds = list(KINDS)
        if not names:
            both: list[Any] = await together(self._read_namespaces(), self._read_cluster())
            visible, refused = both
            kinds, names = [kind for kind in KINDS if kind in refused], list(self._builders)
            self._saw_every_namespace = visible or PODS not in kinds
            if PODS in kinds:
                others = self._annotations if visible else await self._fall_back()
                names = sorted({*names, *others})
        await together(*(self._read_namespace(name, kinds) for name in names))
        if names and len(self._refusals[PODS]) == len(names):
            raise SourceError(_FORBIDDEN.format(some_of(sorted(names))))

    async def _read_cluster(self) -> list[Kind]:
        """Lists each kind across all namespaces, and returns the kinds that were refused."""

        async def in_order(kinds: Sequence[Kind]) -> list[Kind]:
            async with self._slots:  # kept, so that the pods do not queue behind the other kinds
                return [kind for kind in kinds if await self._list(kind, None)]

        queues = [IN_ORDER, *([kind] for kind in KINDS if kind not in IN_ORDER)]
        return [kind for refused in await together(*map(in_order, queues)) for kind in refused]

    async def _read_namespace(self, name: str, kinds: Sequence[Kind]) -> None:
        async def read(kind: Kind) -> None:
            if kind in kinds:
                async with self._slots:
                    if refusal := await self._list(kind, name):
                        self._refusals[kind][name] = refusal

        builder = self._builder(name)
        for kind in IN_ORDER:
            await read(kind)
        if name not in self._refusals[PODS]:
            await together(*(read(k) for k in KINDS if k not in IN_ORDER and not k.rare))
            # Where only a rare kind is left, asking in each namespace would be most of the work.
            everything = not all(kind.rare for kind in kinds)
            await together(
                *(read(k) for k in KINDS if k.rare and (everything or builder.lacks(k.name)))
            )

    async def _fall_back(self) -> Sequence[str]:
        """Returns the namespaces for a user who may list neither all pods nor Namespaces."""
        scope = await choose_scope(self._client, (), everywhere=self._everywhere)
        self._notes += scope.notes
        if not (scope.namespaces or (self._builders and not self._everywhere)):
            raise SourceError(_FORBIDDEN.format("every namespace"))
        return scope.namespaces

    def _builder(self, name: str) -> NamespaceBuilder:
        if name not in self._builders:
            self._builders[name] = NamespaceBuilder(name, self._job_label)
        return self._builders[name]

    async def _list(self, kind: Kind, namespace: str | None) -> HttpError | None:
        """Lists a kind into the builders. Returns a tolerable error, such as a 403, or None."""
        try:
            async for page in self._client.pages(kind.path(namespace), msgspec.Raw):
                for raw in page:
                    self._add(kind, raw)
        except HttpError as error:
            if error.status == 404 and kind.rare:  # its CRD is not installed
                return None
            unserved = error.status == 404 and kind is not PODS
            if error.status == 403 or unserved or (kind.rare and error.status >= 500):
                return error
            raise
        return None

    def _add(self, kind: Kind, raw: msgspec.Raw) -> None:
        try:
            item = _decoder(kind.item).decode(raw)
            entry = kind.keep(item)
            kind.add(self._builder(item.metadata.namespace), entry)
            self._observe(kind.name, item)
        except (msgspec.ValidationError, InputError) as error:
            metadata = api.Metadata(name="?", namespace="?")
            with suppress(msgspec.ValidationError):
                metadata = _decoder(api.Object).decode(raw).metadata
            self._damaged.add((kind, metadata.namespace))
            problem = one_line(str(error))
            self._notes.append(unreadable_note(kind, metadata.namespace, metadata.name, problem))

    async def _read_namespaces(self) -> bool:
        with tolerating(403, 404):
            for each in await self._client.list(_NAMESPACES, api.Object):
                self._annotations[each.metadata.name] = own_annotations(each.metadata.annotations)
                self._observe("Namespace", each)
            return True
        return False

    async def _read_annotations(self, name: str) -> None:
        try:
            async with self._slots:
                item = await self._client.get(f"{_NAMESPACES}/{name}", api.Object)
        except HttpError as error:
            if error.status not in (403, 404):
                raise
            if error.status == 404:
                self._absent.add(name)
        else:
            self._annotations[name] = own_annotations(item.metadata.annotations)
            self._observe("Namespace", item)

    async def _read_scaled_objects(self, names: Sequence[str], *, everywhere: bool) -> None:
        """Reads KEDA's ScaledObjects if it is installed, and notes where they may not be listed."""

        async def read(scope: str) -> bool:
            with suppress(SourceError):
                async with self._slots:
                    path = f"/apis/{autoscalers.KEDA}{scope}/scaledobjects"
                    for item in await self._client.list(path, autoscalers.ScaledObject):
                        if builder := self._builders.get(item.metadata.namespace):
                            builder.add_scaled_object(of_scaled_object(item))
                return True
            return False

        with suppress(HttpError):  # RBAC refuses a list even of a kind that is not installed
            if not await Discovery(self._client).find(autoscalers.KEDA, "ScaledObject"):
                return
        if everywhere and await read(""):
            return
        listed = await together(*(read(f"/namespaces/{name}") for name in names))
        if missed := [name for name, done in zip(names, listed, strict=True) if not done]:
            self._without_scaled_objects.update(missed)
            what = f"{SCALED_OBJECTS} in {some_of(missed)}"
            self._notes.append(forbidden_note(what, "list", "scaledobjects.keda.sh"))

    async def _read_evictions(self, names: Sequence[str], *, everywhere: bool) -> None:
        """Reads evictions from Events, since a StatefulSet deletes an evicted pod at once."""

        async def read(scope: str) -> bool:
            with suppress(HttpError):
                async with self._slots:
                    path = f"/api/v1{scope}/events"
                    for event in await self._client.list(path, api.Event, field_selector=_EVICTED):
                        self._evictions[event.metadata.namespace] += pod_status.eviction_in(event)
                return True
            return False

        if not (everywhere and await read("")):
            await together(*(read(f"/namespaces/{name}") for name in names))

    async def _read_nodes(self) -> None:
        with tolerating(403, 404):
            async for page in self._client.pages("/api/v1/nodes", api.Node):
                self._nodes += map(convert.node, page)
            return
        self._notes.append(forbidden_note(NODE_SIZES, "list", "nodes"))

    async def _read_uid(self) -> None:
        with suppress(HttpError):
            self._uid = await read_cluster_uid(self._client)

    def _missed(self, kind: Kind) -> dict[str, HttpError]:
        return {
            name: refusal
            for name, refusal in sorted(self._refusals[kind].items())
            if (kind is PODS or name not in self._refusals[PODS])
            and (not kind.rare or self._builders[name].lacks(kind.name))
        }


@functools.cache
def _decoder(item: type[api.Object]) -> msgspec.json.Decoder[api.Object]:
    return msgspec.json.Decoder(item)
