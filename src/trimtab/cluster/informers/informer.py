"""Defines the informer, which lists and watches one collection and caches compact values."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any, Generic, TypeVar

import msgspec

from trimtab.base.errors import InputError, TrimtabError
from trimtab.base.tasks import together
from trimtab.cluster.client import watching
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError, one_line
from trimtab.cluster.client.fence import uptime

T = TypeVar("T")


class Informer(Generic[T]):
    """Caches an API collection. It decodes each object as `item`, and stores `convert(object)`.

    `changed(namespace, name, old, new)` is called on the event loop when that value differs, also
    during the first list, and when an object becomes or ceases to be unreadable. None stands for
    absent or unreadable. Objects outside namespaces are under "". Any thread may read.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        item: type,
        convert: Callable[[Any], T],
        *,
        optional: bool = False,
        named: str = "",  # only objects of this name, for RBAC rules with resourceNames
        changed: Callable[[str, str, T | None, T | None], None] = lambda *change: None,
        watch_seconds: int = watching.WATCH_SECONDS,
    ) -> None:
        """With `optional`, a collection whose CRD is not installed counts as empty."""
        self._client, self.path, self._watch_seconds = client, path, watch_seconds
        self._named = named
        self._decode: Callable[[msgspec.Raw], Any] = msgspec.json.Decoder(item).decode
        self._convert, self._optional, self._changed = convert, optional, changed
        self._values: dict[str, dict[str, T]] = {}
        self._unreadable: dict[tuple[str, str], str] = {}
        self._unlisted: dict[str, set[str]] = {}  # cached names that the relist has not seen
        self._last_event = 0.0
        self.synced = False  # whether a full list has completed
        self.error: TrimtabError | None = None  # why the list or the watch is failing now
        self.lists = 0

    @property
    def fresh(self) -> bool:
        """Whether the cache is synced, has no error, and has recently heard from the API server."""
        recent = uptime() - self._last_event < self._watch_seconds * watching.SILENCE_FACTOR
        return self.synced and recent and not self.error

    def __len__(self) -> int:
        return sum(map(len, self._values.copy().values()))

    def get(self, namespace: str, name: str) -> T | None:
        return self._values.get(namespace, {}).get(name)

    def namespaces(self) -> list[str]:
        return list(self._values.copy())

    def within(self, namespace: str) -> dict[str, T]:
        """Returns a copy of one namespace's cached values, by object name."""
        return self._values.get(namespace, {}).copy()

    def unreadable(self) -> Mapping[tuple[str, str], str]:
        """Returns the error of each object that could not be decoded, by namespace and name."""
        return self._unreadable.copy()

    async def run(self) -> None:
        """Lists and watches the collection, and updates the cache, until the task is cancelled."""
        following = watching.list_and_watch(
            self._client, self.path, self._watch_seconds, self._named
        )
        async with aclosing(following) as events:
            async for each in events:
                if isinstance(each, watching.WatchEvent):
                    self._update(*each)
                elif each is watching.WatchPhase.LISTING:
                    self._begin_list()
                    continue
                elif each is watching.WatchPhase.LISTED:
                    self._end_list()
                    self.lists += 1
                elif each is watching.WatchPhase.ALIVE:
                    self.error = None
                elif self._optional and isinstance(each, HttpError) and each.status == 404:
                    self._begin_list()
                    self._end_list()
                    self.error = None
                else:
                    self.error = each
                self._last_event = uptime()

    def _begin_list(self) -> None:
        """Notes the cached names, to drop those that a relist lacks without copying the values."""
        self._unlisted = {namespace: set(names) for namespace, names in self._values.items()}
        for namespace, name in self._unreadable:
            self._unlisted.setdefault(namespace, set()).add(name)

    def _end_list(self) -> None:
        unlisted, self._unlisted = self._unlisted, {}
        for namespace, names in unlisted.items():
            for name in names:
                self._update(namespace, name, None)
        self.synced = True

    def _update(self, namespace: str, name: str, json: msgspec.Raw | None) -> None:
        if unlisted := self._unlisted.get(namespace):
            unlisted.discard(name)
        new, problem = None, None
        try:
            new = None if json is None else self._convert(self._decode(json))
        except (msgspec.DecodeError, ValueError, RecursionError, InputError) as error:
            problem = one_line(str(error))
        old = self.get(namespace, name)
        if new == old and problem == self._unreadable.get((namespace, name)):
            return
        # Add before removing, so that another thread always finds the object in one of the maps.
        if problem is not None:
            self._unreadable[namespace, name] = problem
        if new is not None:
            self._values.setdefault(namespace, {})[name] = new
        elif old is not None:
            del self._values[namespace][name]
            if not self._values[namespace]:
                del self._values[namespace]
        if problem is None:
            self._unreadable.pop((namespace, name), None)
        self._changed(namespace, name, old, new)


class InformerGroup:
    """Runs several informers as one, which is synced or fresh only if they all are."""

    def __init__(self, informers: "Iterable[Informer[Any] | InformerGroup]") -> None:
        self._informers = tuple(informers)

    async def run(self) -> None:
        await together(*(each.run() for each in self._informers))

    @property
    def synced(self) -> bool:
        return all(each.synced for each in self._needed())

    @property
    def fresh(self) -> bool:
        return all(each.fresh for each in self._needed())

    @property
    def error(self) -> TrimtabError | None:
        """The error of the first required informer that is failing, or None if none is."""
        return next(filter(None, (each.error for each in self._needed())), None)

    def _needed(self) -> "Iterable[Informer[Any] | InformerGroup]":
        return self._informers
