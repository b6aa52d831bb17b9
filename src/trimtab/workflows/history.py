"""One namespace's History: what the cache has, and the rest from its source."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from trimtab.model.cluster import Namespace
from trimtab.model.profile import MemoryDetail, Peaks
from trimtab.model.times import HOUR, MINUTE, Span
from trimtab.model.usage import LOOKAHEAD, ContainerKey
from trimtab.planning.namespaces import NamespacePlanner
from trimtab.profiling.history import (
    Group,
    History,
    Observer,
    overlap_before,
    overlap_matches,
    reduce_groups,
)
from trimtab.profiling.ownership import Ownership
from trimtab.sources.prometheus.usage import running_containers
from trimtab.store.cache import Cache, Cached
from trimtab.store.spool import Spool
from trimtab.tasks import together

# An hour is cached only once it ended this long ago, since its last samples may be on their way.
SETTLING = LOOKAHEAD + 9 * MINUTE


def whole_hours(span: Span) -> Span:
    return Span(-(-span.start // HOUR) * HOUR, span.end // HOUR * HOUR)


class Source(Protocol):
    @property
    def state_settles(self) -> bool:
        """False if owners and kills may yet be added to past hours, and so are not cached."""

    async def state(self, namespace: str, span: Span) -> History:
        """Owners and kills."""

    def usage(
        self, namespace: Namespace, ownership: Ownership, span: Span
    ) -> AsyncIterator[tuple[Iterable[Group], Span]]:
        """In stretches cut on whole hours, each container's oldest first."""

    async def memory_details(
        self, namespace: Namespace, history: History, window: Span
    ) -> Mapping[ContainerKey, MemoryDetail]:
        """They depend on today's requests, so they are read anew for each window."""


@dataclass(frozen=True)
class HistoryReader:
    source: Source
    cache: Cache | None
    window: Span
    now: int
    advance: Callable[[float], None] = lambda _: None  # by container-milliseconds
    keeps_window: bool = False  # caches the unsettled hours too, to be sized again as they are

    async def read_for(self, planner: NamespacePlanner) -> History:
        observer = planner.observer if planner.needs_samples else None
        return await self.read(planner.namespace, observer)

    async def read(
        self, namespace: Namespace, observer: Callable[[History], Observer] | None = None
    ) -> History:
        """`observer` is given the owners and kills, and then sees every raw sample."""
        cached = self.cache.load(namespace.name) if self.cache and not observer else None
        if cached and (history := await self._around(namespace, cached)):
            return history
        state = await self.source.state(namespace.name, self.window)
        ownership = Ownership(namespace, state.links)
        observe = observer(state) if observer else None
        usage, _ = await self._usage(namespace, ownership, self.window, observe=observe)
        history = await self._detailed(namespace, History.join([state, usage]))
        self._save(namespace, history, None)
        return history

    async def _around(self, namespace: Namespace, cached: Cached) -> History | None:
        """Reads the two ends of the window. None if the cached middle cannot be trusted."""
        middle = cached.span.within(whole_hours(self.window))
        if not middle.length:
            return None
        head, tail = Span(self.window.start, middle.start), Span(middle.end, self.window.end)
        kept, unknown = cached.history.cut(middle), [head, tail]
        if not self.source.state_settles:
            kept, unknown = replace(kept, links=frozenset(), kills=(), incidents=()), [self.window]
        states = await together(
            *(self.source.state(namespace.name, span) for span in unknown if span.length)
        )
        ownership = Ownership(namespace, kept.links.union(*(state.links for state in states)))
        if not (owned := kept.owned_as(ownership)):
            return None
        (before, _), (after, overlap) = await together(
            self._usage(namespace, ownership, head),
            self._usage(namespace, ownership, tail, overlap=True),
        )
        # A difference means late samples, or another server at the same address.
        if not overlap_matches(owned, overlap, overlap_before(tail)):
            return None
        self.advance(middle.length * running_containers(namespace))
        history = await self._detailed(namespace, History.join([*states, before, owned, after]))
        self._save(namespace, history, cached)
        return history

    async def _detailed(self, namespace: Namespace, history: History) -> History:
        details = await self.source.memory_details(namespace, history, self.window)
        return replace(history, memory_details=details)

    async def _usage(
        self,
        namespace: Namespace,
        ownership: Ownership,
        span: Span,
        *,
        overlap: bool = False,
        observe: Observer | None = None,
    ) -> tuple[History, Mapping[ContainerKey, Peaks]]:
        """With `overlap`, also the memory peaks just before `span`."""
        spool = Spool(self.cache.folder if self.cache else None)
        before: dict[ContainerKey, Peaks] = {}
        containers = running_containers(namespace)
        async for groups, stretch in self.source.usage(namespace, ownership, span):
            first = overlap and stretch.start == span.start
            reduced = reduce_groups(groups, stretch, observe=observe, overlap=first)
            spool.add(reduced.history)
            before.update(reduced.overlap)
            self.advance(stretch.length * containers)
        return spool.history(), before

    def _save(self, namespace: Namespace, history: History, old: Cached | None) -> None:
        if not self.cache:
            return
        settled = whole_hours(Span(self.window.start, min(self.window.end, self.now - SETTLING)))
        if self.keeps_window:
            self.cache.save(namespace.name, Cached(settled, history, self.window))
            return
        if not settled.length or (old and settled.within(old.span) == settled):
            return
        parts, span = [history.cut(settled)], settled
        if old and old.history.attributes_like(history):
            # Keep as many hours as before, so that a short run does not undo a long one.
            end = max(settled.end, old.span.end)
            span = Span(min(settled.start, max(old.span.start, end - old.span.length)), end)
            older, newer = Span(span.start, settled.start), Span(settled.end, span.end)
            parts = [old.history.cut(older), *parts, old.history.cut(newer)]
        self.cache.save(namespace.name, Cached(span, History.join(parts)))
