"""One namespace's History: what the cache has, and the rest from its source.

A store may be partly down without saying so. If it turns out to have more than it once gave, the
namespace is read again. If it has less, the cache fills in what it lost.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from trimtab.model.cluster import Namespace
from trimtab.model.errors import SourceError
from trimtab.model.profile import MemoryDetail, Peaks
from trimtab.model.times import HOUR, MINUTE, Span
from trimtab.model.usage import LOOKAHEAD, ContainerKey
from trimtab.model.workloads import Incident, Kill
from trimtab.planning.namespaces import NamespacePlanner
from trimtab.profiling.history import (
    Group,
    History,
    Observer,
    overlap_before,
    overlap_matches,
    reduce_groups,
)
from trimtab.profiling.losses import with_lost_hours
from trimtab.profiling.ownership import Ownership
from trimtab.profiling.sample_counts import SampleCounts
from trimtab.sources.prometheus.usage import running_containers
from trimtab.store.cache import Cache, Cached
from trimtab.store.spool import Spool
from trimtab.tasks import together

# An hour is cached only once it ended this long ago, since its last samples may be on their way.
SETTLING = LOOKAHEAD + 9 * MINUTE


def whole_hours(span: Span) -> Span:
    return Span(-(-span.start // HOUR) * HOUR, span.end // HOUR * HOUR)


class Source(Protocol):
    async def state(self, namespace: str, span: Span) -> History:
        """Owners, kills and incidents."""

    def usage(
        self,
        namespace: Namespace,
        ownership: Ownership,
        counts: list[SampleCounts] | None,
        span: Span,
    ) -> AsyncIterator[tuple[Iterable[Group], Span]]:
        """In stretches cut on whole hours, each container's oldest first.

        A source whose answers may lack samples adds to `counts` how many it gave.
        """

    async def has_more(self, namespace: str, counts: SampleCounts, span: Span) -> bool:
        """Whether it now has usage in `span` that it did not give when `counts` were taken."""

    async def lost(self, namespace: str, missing: History) -> History:
        """Of the kills and incidents that it no longer reports, those that still hold."""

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
        cached = self.cache.load(namespace.name) if self.cache else None
        state = await self._state(namespace.name, cached)
        ownership = Ownership(namespace, state.links)
        known = cached and self._known(cached, ownership)
        usage = await self._around(namespace, ownership, known) if known and not observer else None
        extended = cached if usage else None
        if not usage:
            observe = observer(state) if observer else None
            usage, _ = await self._usage(namespace, ownership, self.window, observe=observe)
        if known:
            usage = with_lost_hours(usage, known.history, self._shared(known), self.window)
        history = History.join([state, usage])
        details = await self.source.memory_details(namespace, history, self.window)
        history = replace(history, memory_details=details)
        self._save(namespace, history, extended)
        return history

    async def _state(self, namespace: str, cached: Cached | None) -> History:
        """Reads the window's owners, kills and incidents, and adds those that the source lost."""
        state = await self.source.state(namespace, self.window)
        if not cached:
            return state
        old = replace(cached.history, samples=SampleCounts()).cut(self.window)
        reported = {*state.kills, *state.incidents}
        missing = History(
            kills=tuple(each for each in old.kills if each not in reported),
            incidents=tuple(each for each in old.incidents if each not in reported),
        )
        children = {link.child for link in state.links}
        links = frozenset(link for link in old.links if link.child not in children)
        return History.join(
            [state, replace(await self.source.lost(namespace, missing), links=links)]
        )

    def _shared(self, cached: Cached) -> Span:
        """The whole hours in which the source should now have all that was cached."""
        hours = whole_hours(self.window)
        if cached.window and cached.window.end <= self.window.end:
            return Span(max(hours.start, cached.span.start), -(-cached.window.end // HOUR) * HOUR)
        return cached.span.within(hours)

    def _known(self, cached: Cached, ownership: Ownership) -> Cached | None:
        """The cached usage that bears on the window. None if one of its pods has changed hands."""
        shared = self._shared(cached)
        whole = cached.history
        usage = History(whole.profiles, whole.pods).cut(shared).owned_as(ownership)
        if not (usage and shared.length):
            return None
        return cached._replace(history=replace(usage, samples=whole.samples))

    async def _around(
        self, namespace: Namespace, ownership: Ownership, known: Cached
    ) -> History | None:
        """Reads the two ends of the window. None if the cached middle cannot be trusted."""
        # An hour's first CPU rates need the hour before it, so that one must be checked too.
        middle = Span(known.span.start + HOUR, known.span.end).within(whole_hours(self.window))
        checked = Span(middle.start - HOUR, middle.end)
        if not middle.length or await self._has_more(namespace.name, known.history, checked):
            return None
        head, tail = Span(self.window.start, middle.start), Span(middle.end, self.window.end)
        (before, _), (after, overlap) = await together(
            self._usage(namespace, ownership, head),
            self._usage(namespace, ownership, tail, overlap=True),
        )
        kept = known.history.cut(middle)
        # A difference means late samples, an outage, or another server at the same address.
        if not overlap_matches(kept, overlap, overlap_before(tail)):
            return None
        self.advance(middle.length * running_containers(namespace))
        return History.join([before, kept, after])

    async def _has_more(self, namespace: str, known: History, span: Span) -> bool:
        try:
            return await self.source.has_more(namespace, known.samples, span)
        except SourceError:  # a store that refuses to count may still be read
            return True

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
        counts: list[SampleCounts] | None = [] if self.cache else None
        containers = running_containers(namespace)
        async for groups, stretch in self.source.usage(namespace, ownership, counts, span):
            first = overlap and stretch.start == span.start
            reduced = reduce_groups(groups, stretch, observe=observe, overlap=first)
            spool.add(reduced.history)
            before.update(reduced.overlap)
            self.advance(stretch.length * containers)
        return replace(spool.history(), samples=SampleCounts.join(counts or ())), before

    def _save(self, namespace: Namespace, history: History, old: Cached | None) -> None:
        if not self.cache:
            return
        settled = whole_hours(Span(self.window.start, min(self.window.end, self.now - SETTLING)))
        if self.keeps_window:
            self.cache.save(namespace.name, Cached(settled, history, self.window))
            return
        if not settled.length or (old and not _adds_to(old, history, settled)):
            return
        parts, span = [history.cut(settled)], settled
        if old and old.history.attributes_like(history):
            # Keep as many hours as before, so that a short run does not undo a long one.
            end = max(settled.end, old.span.end)
            span = Span(min(settled.start, max(old.span.start, end - old.span.length)), end)
            older, newer = Span(span.start, settled.start), Span(settled.end, span.end)
            parts = [old.history.cut(older), *parts, old.history.cut(newer)]
        self.cache.save(namespace.name, Cached(span, History.join(parts)))


def _adds_to(old: Cached, history: History, settled: Span) -> bool:
    if settled.within(old.span) != settled:
        return True
    known = {*old.history.kills, *old.history.incidents}
    events: list[Kill | Incident] = [*history.kills, *history.incidents]
    return any(settled.holds(each.time) and each not in known for each in events)
