"""Keeps the operator's Snapshot current, rebuilding only changed namespaces."""

import threading
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.watching import WATCH_SECONDS
from trimtab.cluster.informers.informer import Informer, InformerGroup
from trimtab.cluster.snapshot import kinds
from trimtab.cluster.snapshot.builder import NamespaceBuilder
from trimtab.cluster.snapshot.config_maps import read_config_maps
from trimtab.cluster.snapshot.entries import of_scaled_object
from trimtab.k8s.annotations import own_annotations
from trimtab.k8s.runtimes.overrides import with_runtimes
from trimtab.k8s.runtimes.variables import ConfigMaps
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.wire import autoscalers, convert, pod_status
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Incident, Pod

_KINDS = (*kinds.IN_ORDER, *(kind for kind in kinds.KINDS if kind not in kinds.IN_ORDER))
_MOST_EVICTIONS = 200  # that are remembered for each namespace


class _NamespaceEntry(NamedTuple):
    uid: str
    annotations: dict[str, str]


class _Built(NamedTuple):
    namespace: Namespace
    lacks: tuple[
        kinds.Kind, ...
    ]  # rare kinds that own an object here, but whose objects were not listed


class ClusterCache(InformerGroup):
    """Runs an informer for each kind that a Snapshot is built from. Any thread may read it.

    `changed(kind, namespace)` is called on the event loop for every change that a Snapshot could
    show, also during the first list. The namespace of a Node is "".
    """

    def __init__(
        self,
        client: Client,
        job_label: str | None = None,
        *,
        changed: Callable[[str, str], None] = lambda *change: None,
        watch_seconds: int = WATCH_SECONDS,
    ) -> None:
        def informer(
            kind: str, path: str, item: type, keep: Callable[[Any], Any], optional: bool = False
        ) -> Informer[Any]:
            self.informers[kind] = Informer(
                client,
                path,
                item,
                keep,
                optional=optional,
                changed=partial(self._note_change, kind),
                watch_seconds=watch_seconds,
            )
            if optional:
                self._optional.add(kind)
            return self.informers[kind]

        self._job_label, self._changed = job_label, changed
        self.informers: dict[str, Informer[Any]] = {}  # by kind
        self._optional: set[str] = set()
        self._kinds = {k: informer(k.name, k.path(None), k.item, k.keep, k.rare) for k in _KINDS}
        self._nodes = informer("Node", "/api/v1/nodes", api.Node, convert.node)
        self._namespaces = informer("Namespace", "/api/v1/namespaces", api.Object, _namespace_entry)
        path = f"/apis/{autoscalers.KEDA}/scaledobjects"
        self._scaled_objects = informer(
            "ScaledObject", path, autoscalers.ScaledObject, of_scaled_object, optional=True
        )
        self._evictions: dict[str, tuple[Incident, ...]] = {}  # by namespace
        self._config_maps: dict[str, ConfigMaps] = {}  # by namespace
        self._built: dict[str, _Built] = {}
        self._outdated: set[str] = set()
        self._building = threading.Lock()
        super().__init__(self.informers.values())

    def pods(self, namespace: str) -> dict[str, Pod]:
        """Returns the namespace's cached pods by name."""
        return self._kinds[kinds.PODS].within(namespace)

    def namespace(self, name: str) -> Namespace:
        """Returns a namespace's snapshot. It has no workloads if the namespace does not exist."""
        return self._current(name).namespace

    async def read_config_maps(self, client: Client, only: Collection[str] | None) -> None:
        """Reads the ConfigMaps that may set a heap again, in these namespaces or in all.

        They are not watched, since that would need `list` and `watch` on every ConfigMap.
        """
        names = {name for each in self._kinds.values() for name in each.namespaces()}
        names |= self._config_maps.keys()  # so that those of a deleted namespace are forgotten
        namespaces = [self.namespace(name) for name in (names if only is None else only)]
        try:
            found = await read_config_maps(client, namespaces)
        except SourceError:  # what was read last time is better than nothing
            return
        with self._building:
            for name in (each.name for each in namespaces):
                if self._config_maps.pop(name, {}) != found.get(name, {}):
                    self._outdated.add(name)
                if found.get(name):
                    self._config_maps[name] = found[name]

    def snapshot(self) -> Snapshot:
        """Returns the cluster's Snapshot. It may take seconds, so call it off the event loop."""
        names = {name for each in self._kinds.values() for name in each.namespaces()}
        built = {name: self._current(name) for name in sorted(names)}
        with self._building:
            self._built = {name: self._built[name] for name in names & self._built.keys()}
            self._outdated -= self._outdated - self._built.keys()
        damaged = {kind: each.unreadable() for kind, each in self._kinds.items()}
        notes = [
            kinds.unreadable_note(kind, *key, problem)
            for kind in _KINDS
            for key, problem in damaged[kind].items()
        ]
        complete = self.synced and not notes
        for kind in _KINDS:
            if refusal := self._refusal(kind.name):
                missed = {name: refusal for name, each in built.items() if kind in each.lacks}
                notes += kinds.unlisted_notes(kind, missed)
                complete &= not missed or refusal.status < 500
        nodes, system = self._nodes.within(""), self._namespaces.get("", "kube-system")
        return Snapshot(
            tuple(each.namespace for each in built.values()),
            tuple(nodes[name] for name in sorted(nodes)),
            system.uid if system else None,
            tuple(sorted(notes, key=lambda note: note.message)),
            complete,
            has_every_pod=self._kinds[kinds.PODS].synced and not damaged[kinds.PODS],
        )

    def _refusal(self, kind: str) -> HttpError | None:
        """Returns an optional kind's 403 or 5xx error, which a scan also tolerates, or None."""
        error = self.informers[kind].error
        if kind in self._optional and isinstance(error, HttpError):
            return error if error.status == 403 or error.status >= 500 else None
        return None

    def _needed(self) -> list[Informer[Any]]:
        return [each for kind, each in self.informers.items() if not self._refusal(kind)]

    def _note_change(self, kind: str, namespace: str, name: str, old: Any, new: Any) -> None:
        namespace = name if kind == "Namespace" else namespace
        if kind == "Namespace" and new is None:
            self._evictions.pop(namespace, None)
        elif kind == kinds.PODS.name and old and (new is None or new.uid != old.uid):
            self._remember_evictions(namespace, old)
        self._outdated.add(namespace)
        self._changed(kind, namespace)

    def _remember_evictions(self, namespace: str, deleted: Pod) -> None:
        """Keeps a deleted pod's evictions, so that later snapshots still show them.

        A StatefulSet deletes an evicted pod at once, and this cache does not watch Events.
        """
        if evictions := [each for each in deleted.incidents if pod_status.is_eviction(each)]:
            known = (*self._evictions.get(namespace, ()), *evictions)
            self._evictions[namespace] = known[-_MOST_EVICTIONS:]

    def _current(self, name: str) -> _Built:
        with self._building:
            if name in self._outdated or name not in self._built:
                self._built.pop(name, None)
                self._outdated.discard(name)  # first, so that a change meanwhile is not forgotten
                self._built[name] = self._build(name)
            return self._built[name]

    def _build(self, name: str) -> _Built:
        builder = NamespaceBuilder(name, self._job_label)
        for kind, informer in self._kinds.items():
            entries = informer.within(name)
            for key in sorted(entries):  # as the API server lists them
                kind.add(builder, entries[key])
        scaled_objects = self._scaled_objects.within(name)
        for key in sorted(scaled_objects):
            builder.add_scaled_object(scaled_objects[key])
        lacks = tuple(kind for kind in _KINDS if kind.rare and builder.lacks(kind.name))
        entry = self._namespaces.get("", name)
        known = all(
            namespace != name for namespace, _ in self._kinds[kinds.AUTOSCALERS].unreadable()
        )
        annotations, evictions = entry.annotations if entry else {}, self._evictions.get(name, ())
        namespace = builder.build(annotations, evictions, autoscalers_known=known)
        return _Built(with_runtimes(namespace, self._config_maps.get(name, {})), lacks)


def _namespace_entry(item: api.Object) -> _NamespaceEntry:
    return _NamespaceEntry(item.metadata.uid, own_annotations(item.metadata.annotations))
