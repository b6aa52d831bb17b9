"""Reads one namespace's usage History from the cache, and the uncached hours from its source.

A metrics backend may be partly down without saying so. If it now has more samples than when they
were cached, the namespace is read again. If it has fewer, the cache fills in the lost hours.
Only a single Prometheus can show that its old samples are unchanged, which saves that check.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together, with_pauses
from trimtab.base.times import HOUR, MINUTE, Span
from trimtab.features.recommend.logic.namespaces import NamespacePlanner
from trimtab.k8s.attribution import Ownership
from trimtab.k8s.snapshot import Namespace
from trimtab.usage.cache.database import Cache, Cached
from trimtab.usage.cache.spool import Spool
from trimtab.usage.cache.verified import PodListing, TsdbFingerprint, VerifiedWindow
from trimtab.usage.profile import MemoryDetail, Peaks
from trimtab.usage.profiling.history import (
    History,
    Observer,
    UsageGroup,
    overlap_before,
    overlap_matches,
    reduce_groups,
    with_lost_hours,
)
from trimtab.usage.profiling.sample_counts import SampleCounts, StateCount
from trimtab.usage.samples import LOOKAHEAD, ContainerKey
from trimtab.usage.sources.prometheus.usage import CONTAINERS_AT_ONCE, running_containers

# An hour is cached only once it ended this long ago, since its last samples may be on their way.
SETTLING = LOOKAHEAD + 9 * MINUTE


def whole_hours(span: Span) -> Span:
    return Span(-(-span.start // HOUR) * HOUR, span.end // HOUR * HOUR)


class HistorySource(Protocol):
    """Supplies the history of a live cluster's pods, from a metrics backend or a recording."""

    async def fingerprint(self) -> TsdbFingerprint | None:
        """Returns the source's fingerprint at the start of the scan, if it has one."""

    async def confirm_fingerprint(self) -> bool:
        """Tells whether all that was read so far came from the source with that fingerprint."""

    async def state(
        self, namespace: str, span: Span, searched: Sequence[Span], earlier: PodListing | None
    ) -> tuple[History, PodListing]:
        """Reads pod owners and OOM kills in `span`, and incidents in the `searched` spans.

        The span of an `earlier` listing need not be listed again.
        """

    async def state_samples(self, namespace: str, pods: Sequence[str], span: Span) -> int:
        """Counts the samples of pod state for `pods`, and for any pod that restarted."""

    def usage(
        self,
        namespace: Namespace,
        ownership: Ownership,
        counts: list[SampleCounts] | None,
        span: Span,
        *,
        raw: bool,
    ) -> AsyncIterator[tuple[Iterable[UsageGroup], Span]]:
        """Yields usage samples in parts that are cut on whole hours, each container's oldest first.

        A source whose replies may lack samples appends to `counts` how many it returned.
        Unless they must be `raw`, memory samples may hold their revision's peak in their slot.
        """

    async def has_more(self, namespace: str, counts: SampleCounts, span: Span) -> bool:
        """Tells whether the source now has more usage samples in `span` than `counts` lists."""

    async def lost(self, namespace: str, missing: History) -> History:
        """Returns which cached OOM kills and incidents to keep, of those the source now lacks."""

    async def memory_details(
        self, namespace: Namespace, history: History, window: Span
    ) -> Mapping[ContainerKey, MemoryDetail]:
        """Reads each container's memory breakdown. It depends on requests, so is not cached."""


@dataclass(frozen=True)
class HistoryReader:
    """Reads a namespace's History for a window, using and updating the cache if there is one."""

    source: HistorySource
    cache: Cache | None
    window: Span
    now: int
    advance: Callable[[float], None] = lambda _: None  # progress, in containers times milliseconds
    keeps_window: bool = False  # caches the unsettled hours too, to be sized again as they are
    # One reply is reduced at a time, so that the next request goes out as soon as it can.
    _reducing: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    async def read_for(self, planner: NamespacePlanner) -> History:
        observer = planner.observer if planner.needs_samples else None
        return await self.read(planner.namespace, observer)

    async def read(
        self, namespace: Namespace, observer: Callable[[History], Observer] | None = None
    ) -> History:
        """Reads a namespace's History. `observer` gets owners and OOM kills, then raw samples."""
        name = namespace.name
        cached = self.cache.load(name) if self.cache else None
        fingerprint = await self.source.fingerprint() if self.cache else None
        verified = cached.verified if cached and not observer else None
        if not (verified and fingerprint and verified.applies_to(fingerprint, self.window)):
            verified = None
        middle, searched = (
            await self._valid_hours(name, cached, verified) if cached else (None, None)
        )
        verified = verified if middle else None
        state, listing = await self._state(name, cached, searched, verified)
        ownership = Ownership(namespace, state.links)
        known = self._cached_usage(cached, ownership) if cached else None
        fresh = None
        if known and middle and not observer:
            fresh = await self._read_ends(namespace, ownership, known.history, middle)
        extended = cached if fresh else None
        if not fresh:
            observe = observer(state) if observer else None
            fresh, _ = await self._usage(namespace, ownership, self.window, observe=observe)
        usage = fresh
        if known:
            usage = with_lost_hours(fresh, known.history, self._common_hours(known), self.window)
        history = History.join([state, usage])
        details = await self.source.memory_details(namespace, history, self.window)
        history = replace(history, memory_details=details)
        if usage is not fresh or (verified and not extended):
            verified = None  # the cache and the source differ, so the next run checks in full
        elif fingerprint and not verified:
            verified = await self._verify(fingerprint, listing)
        if not (extended and searched and self._adds_nothing(extended, history, verified)):
            await self._save(name, history, extended, verified)
        return history

    async def _valid_hours(
        self, namespace: str, cached: Cached, verified: VerifiedWindow | None
    ) -> tuple[Span | None, Span | None]:
        """Returns the spans in which cached usage, and cached incidents, are valid, or None."""
        middle = Span(cached.span.start + HOUR, cached.span.end).within(whole_hours(self.window))
        unchecked = Span(verified.pods.span.end, middle.end).within(middle) if verified else middle
        # An hour's first CPU rates need the hour before it, so that one must be checked too.
        checked, count = Span(unchecked.start - HOUR, middle.end), cached.state_count
        try:
            samples = cached.history.samples
            if not middle.length or (
                unchecked.length and await self.source.has_more(namespace, samples, checked)
            ):
                return None, None
            if verified and (searched := middle.within(verified.pods.span)).length:
                return middle, searched
            if not count or not (searched := middle.within(count.span)).length:
                return middle, None
            if await self.source.state_samples(namespace, count.pods, count.span) > count.samples:
                return middle, None
        except SourceError:  # a backend that refuses to count may still be read
            return None, None
        return middle, searched

    async def _verify(
        self, fingerprint: TsdbFingerprint, listing: PodListing
    ) -> VerifiedWindow | None:
        """Records that this window was read or checked in full, if all came from one Prometheus."""
        until = whole_hours(Span(0, min(fingerprint.until - LOOKAHEAD, self._settled.end))).end
        fixed = Span(self.window.start, until)
        if not (fixed.length and await self.source.confirm_fingerprint()):
            return None
        return VerifiedWindow(fingerprint.digest, self.window, listing._replace(span=fixed))

    async def _state(
        self,
        namespace: str,
        cached: Cached | None,
        searched: Span | None,
        verified: VerifiedWindow | None,
    ) -> tuple[History, PodListing]:
        """Reads the window's owners, OOM kills and incidents, and restores those the source lost.

        The incidents in `searched`, which an earlier run queried, come from the cache.
        """
        window, earlier = self.window, verified.pods if verified else None
        ends = searched and [Span(window.start, searched.start), Span(searched.end, window.end)]
        state, listing = await self.source.state(namespace, window, ends or [window], earlier)
        if not cached:
            return state, listing
        old = replace(cached.history, samples=SampleCounts())
        if old.links <= state.links:  # as none is to be restored, they need not be cut
            old = History(oom_kills=old.oom_kills, incidents=old.incidents)
        old = old.cut(window)
        kept = (each for each in old.incidents if searched and searched.holds(each.time))
        incidents = {*state.incidents, *kept}
        oom_kills, children = set(state.oom_kills), {link.child for link in state.links}
        missing = History(
            oom_kills=tuple(each for each in old.oom_kills if each not in oom_kills),
            incidents=tuple(each for each in old.incidents if each not in incidents),
        )
        lost = await self.source.lost(namespace, missing)
        restored = History(
            links=state.links.union(link for link in old.links if link.child not in children),
            oom_kills=state.oom_kills + lost.oom_kills,
            incidents=tuple(sorted(incidents.union(lost.incidents))),
        )
        return restored, listing

    def _common_hours(self, cached: Cached) -> Span:
        """Returns the window's whole hours for which the source should match the cache."""
        hours = whole_hours(self.window)
        if cached.window and cached.window.end <= self.window.end:
            return Span(max(hours.start, cached.span.start), -(-cached.window.end // HOUR) * HOUR)
        return cached.span.within(hours)

    def _cached_usage(self, cached: Cached, ownership: Ownership) -> Cached | None:
        """Returns the window's cached usage, or None if there is none or a pod's owner changed."""
        shared = self._common_hours(cached)
        whole = cached.history
        # Profiles are cut where they are used, since each cut takes time.
        pods = History(pods=whole.pods).cut(shared).pods
        usage = History(whole.profiles, pods).with_ownership(ownership)
        if not (usage and shared.length):
            return None
        return cached._replace(history=replace(usage, samples=whole.samples))

    async def _read_ends(
        self, namespace: Namespace, ownership: Ownership, known: History, middle: Span
    ) -> History | None:
        """Adds the usage before and after the cached `middle`. None means the cache is stale."""
        head, tail = Span(self.window.start, middle.start), Span(middle.end, self.window.end)
        read = partial(self._usage, namespace, ownership)
        if 2 * running_containers(namespace) <= CONTAINERS_AT_ONCE:
            (before, _), (after, overlap) = await together(read(head), read(tail, overlap=True))
        else:
            (before, _), (after, overlap) = await read(head), await read(tail, overlap=True)
        # A difference means late samples, an outage, or another server at the same address.
        if not overlap_matches(known, overlap, overlap_before(tail)):
            return None
        self.advance(middle.length * running_containers(namespace))
        return History.join([before, known.cut(middle), after])

    async def _usage(
        self,
        namespace: Namespace,
        ownership: Ownership,
        span: Span,
        *,
        overlap: bool = False,
        observe: Observer | None = None,
    ) -> tuple[History, Mapping[ContainerKey, Peaks]]:
        """Reads the usage in `span` and, with `overlap`, the memory peaks just before it."""
        spool = Spool(self.cache.folder if self.cache else None)
        before: dict[ContainerKey, Peaks] = {}
        counts: list[SampleCounts] | None = [] if self.cache else None
        containers = running_containers(namespace)
        parts = self.source.usage(namespace, ownership, counts, span, raw=bool(observe))
        async for groups, part in parts:
            first = overlap and part.start == span.start
            # Other namespaces' requests go on meanwhile, so that the backend is not left idle.
            async with self._reducing:
                async for group in with_pauses(groups):
                    reduced = reduce_groups([group], part, observe=observe, overlap=first)
                    spool.add(reduced.history)
                    before.update(reduced.overlap)
            self.advance(part.length * containers)
        return replace(spool.history(), samples=SampleCounts.join(counts or ())), before

    @property
    def _settled(self) -> Span:
        return whole_hours(Span(self.window.start, min(self.window.end, self.now - SETTLING)))

    def _adds_nothing(self, old: Cached, history: History, verified: VerifiedWindow | None) -> bool:
        settled = self._settled
        if self.keeps_window or not old.state_count or (verified and verified is not old.verified):
            return False
        covered = old.span if verified else old.state_count.span
        found = {each for each in history.oom_kills if settled.holds(each.time)}
        return settled.within(covered) == settled and found <= {*old.history.oom_kills}

    async def _save(
        self, namespace: str, history: History, old: Cached | None, verified: VerifiedWindow | None
    ) -> None:
        settled = self._settled
        if not (self.cache and (settled.length or self.keeps_window)):
            return
        # Counting takes the whole window, and only the next full check needs the result.
        count = old.state_count if old and verified and verified is old.verified else None
        if not count:
            with suppress(SourceError):
                pods = history.covering_pods() if settled.length else []
                samples = await self.source.state_samples(namespace, pods, settled)
                count = StateCount(pods, settled, samples)
        if self.keeps_window:
            self.cache.save(namespace, Cached(settled, history, self.window, count, verified))
            return
        parts, span = [history.cut(settled)], settled
        if old and old.history.has_same_owners(history):
            # Keep as many hours as before, so that a short run does not undo a long one.
            end = max(settled.end, old.span.end)
            span = Span(min(settled.start, max(old.span.start, end - old.span.length)), end)
            older, newer = Span(span.start, settled.start), Span(settled.end, span.end)
            parts = [old.history.cut(older), *parts, old.history.cut(newer)]
        self.cache.save(namespace, Cached(span, History.join(parts), None, count, verified))
