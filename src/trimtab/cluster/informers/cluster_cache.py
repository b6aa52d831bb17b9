"""Everything that a Snapshot is made of, watched. Only changed namespaces are built again."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec import structs

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.watching import WATCH_SECONDS
from trimtab.cluster.informers.group import Watches
from trimtab.cluster.informers.informer import Watched
from trimtab.cluster.snapshot import gaps
from trimtab.cluster.snapshot.assemble import NamespaceBuilder
from trimtab.cluster.snapshot.entries import PodEntry
from trimtab.cluster.snapshot.kinds import AUTOSCALERS, IN_ORDER, KINDS, PODS, Kind
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.wire import autoscalers, convert
from trimtab.k8s.wire import pod_status as troubles
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Incident

_KINDS = (*IN_ORDER, *(kind for kind in KINDS if kind not in IN_ORDER))
_MOST_EVICTIONS = 200  # that are remembered for each namespace


class _Space(NamedTuple):
    uid: str
    annotations: dict[str, str]


class _Built(NamedTuple):
    namespace: Namespace
    lacks: tuple[Kind, ...]  # rare kinds that something here belongs to, but that were not seen


class Mirror(Watches):
    """Any thread may read it. The callbacks run on the event loop, also during the first list.

    `changed(kind, namespace)` hears of every change that a Snapshot could show. The namespace of a
    Node is "". `pod_changed(namespace, old, new)` has None for a pod that is absent.
    """

    def __init__(
        self,
        client: Client,
        job_label: str | None = None,
        *,
        changed: Callable[[str, str], None] = lambda *change: None,
        pod_changed: Callable[[str, PodEntry | None, PodEntry | None], None] = lambda *change: None,
        watch_seconds: int = WATCH_SECONDS,
    ) -> None:
        def watched(
            kind: str, path: str, item: type, keep: Callable[[Any], Any], optional: bool = False
        ) -> Watched[Any]:
            self.watches[kind] = Watched(
                client,
                path,
                item,
                keep,
                optional=optional,
                changed=partial(self._note_change, kind),
                watch_seconds=watch_seconds,
            )
            if optional:
                self._dispensable.add(kind)
            return self.watches[kind]

        self._job_label, self._changed, self._pod_changed = job_label, changed, pod_changed
        self.watches: dict[str, Watched[Any]] = {}  # by kind
        self._dispensable: set[str] = set()
        self._kinds = {k: watched(k.name, k.path(None), k.item, k.keep, k.rare) for k in _KINDS}
        self._nodes = watched("Node", "/api/v1/nodes", api.Node, convert.node)
        self._spaces = watched("Namespace", "/api/v1/namespaces", api.Object, _space)
        path = f"/apis/{autoscalers.KEDA}/scaledobjects"
        self._triggers = watched(
            "ScaledObject", path, autoscalers.ScaledObject, autoscalers.triggers, optional=True
        )
        self._evictions: dict[str, tuple[Incident, ...]] = {}  # by namespace
        self._built: dict[str, _Built] = {}
        self._outdated: set[str] = set()
        self._building = threading.Lock()
        super().__init__(self.watches.values())

    def pods(self, namespace: str) -> dict[str, PodEntry]:
        """By name."""
        return self._kinds[PODS].within(namespace)

    def namespace(self, name: str) -> Namespace:
        """It has no workloads if it does not exist."""
        return self._current(name).namespace

    def snapshot(self) -> Snapshot:
        """It may take seconds, so call it off the event loop."""
        names = {name for each in self._kinds.values() for name in each.namespaces()}
        built = {name: self._current(name) for name in sorted(names)}
        with self._building:
            self._built = {name: self._built[name] for name in names & self._built.keys()}
            self._outdated -= self._outdated - self._built.keys()
        damaged = {kind: each.unreadable() for kind, each in self._kinds.items()}
        notes = [
            gaps.left_out(kind, *key, flaw)
            for kind in _KINDS
            for key, flaw in damaged[kind].items()
        ]
        complete = self.synced and not notes
        for kind in _KINDS:
            if refusal := self._refusal(kind.name):
                missed = {name: refusal for name, each in built.items() if kind in each.lacks}
                notes += gaps.skipped(kind, missed)
                complete &= not missed or refusal.status < 500
        nodes, system = self._nodes.within(""), self._spaces.get("", "kube-system")
        return Snapshot(
            tuple(each.namespace for each in built.values()),
            tuple(nodes[name] for name in sorted(nodes)),
            system.uid if system else None,
            tuple(sorted(notes, key=lambda note: note.message)),
            complete,
            has_every_pod=self._kinds[PODS].synced and not damaged[PODS],
        )

    def _refusal(self, kind: str) -> HttpError | None:
        """One that a scan would bear, too."""
        error = self.watches[kind].error
        if kind in self._dispensable and isinstance(error, HttpError):
            return error if error.status == 403 or error.status >= 500 else None
        return None

    def _needed(self) -> list[Watched[Any]]:
        return [each for kind, each in self.watches.items() if not self._refusal(kind)]

    def _note_change(self, kind: str, namespace: str, name: str, old: Any, new: Any) -> None:
        namespace = name if kind == "Namespace" else namespace
        if kind == "Namespace" and new is None:
            self._evictions.pop(namespace, None)
        elif kind == PODS.name and old and (new is None or new.uid != old.uid):
            self._remember_evictions(namespace, old)
        self._outdated.add(namespace)
        if kind == PODS.name:
            self._pod_changed(namespace, old, new)
        self._changed(kind, namespace)

    def _remember_evictions(self, namespace: str, deleted: PodEntry) -> None:
        """A StatefulSet deletes an evicted pod at once, and a mirror does not watch Events."""
        if evictions := [each for each in deleted.pod.incidents if troubles.is_eviction(each)]:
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
        for kind, watched in self._kinds.items():
            entries = watched.within(name)
            for key in sorted(entries):  # as the API server lists them
                kind.add(builder, entries[key])
        if builder.needs_scaled_objects:
            for key, triggers in self._triggers.within(name).items():
                builder.add_triggers(key, triggers)
        lacks = tuple(kind for kind in _KINDS if kind.rare and builder.lacks(kind.name))
        space = self._spaces.get("", name)
        known = all(namespace != name for namespace, _ in self._kinds[AUTOSCALERS].unreadable())
        namespace = builder.build(space.annotations if space else {}, autoscalers_known=known)
        return _Built(structs.replace(namespace, evictions=self._evictions.get(name, ())), lacks)


def _space(item: api.Object) -> _Space:
    return _Space(item.metadata.uid, convert.annotations(item))
