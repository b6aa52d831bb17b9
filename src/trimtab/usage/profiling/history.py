"""Defines History, which is all that is known of a namespace's past, and builds it from usage."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from trimtab.base.series import within
from trimtab.base.times import HOUR, Span
from trimtab.k8s.attribution import Attribution, OwnerLink, Ownership
from trimtab.k8s.workloads import Incident, OomKill, Owner
from trimtab.usage.profile import SLOT, MemoryDetail, Peaks, Profile, cut_slots
from trimtab.usage.profiling.reduce import memory_by_revision, reduce_usage
from trimtab.usage.profiling.sample_counts import SampleCounts, hours_with_less
from trimtab.usage.samples import LOOKBACK, ContainerKey, PodUsage

Profiles = Mapping[ContainerKey, Profile]

_ABSENCE = HOUR  # a pod's shorter absences are ignored: they cannot empty a whole hour

# Sees each container's raw samples before they are reduced, for the strategies that need them.
Observer = Callable[[ContainerKey, Sequence[PodUsage], Span], None]


class LazyProfiles(Profiles):
    """A mapping that builds each Profile on access, as a namespace's may not fit in memory."""

    def __init__(
        self, candidates: Collection[ContainerKey], make: Callable[[ContainerKey], Profile | None]
    ) -> None:
        """`make` returns None for a candidate key that turns out to have no Profile."""
        self.candidates = candidates
        self._make = make
        self._latest: tuple[ContainerKey | None, Profile | None] = (None, None)

    def __getitem__(self, key: ContainerKey) -> Profile:
        if key != self._latest[0]:  # `items` asks for each twice
            self._latest = key, self._make(key) if key in self.candidates else None
        if (profile := self._latest[1]) is None:
            raise KeyError(key)
        return profile

    def __iter__(self) -> Iterator[ContainerKey]:
        return (key for key in self.candidates if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _candidate_keys(profiles: Profiles) -> Collection[ContainerKey]:
    """Returns the keys that may have a Profile, without making any."""
    return profiles.candidates if isinstance(profiles, LazyProfiles) else profiles.keys()


class UsageGroup(NamedTuple):
    """The raw usage of one container in a workload's pods, or in pods that have no workload."""

    container: str
    pods: Sequence[PodUsage]
    attributions: Sequence[Attribution]


class PodPresence(NamedTuple):
    """The times at which a pod had samples, and the workload that they were attributed to."""

    spans: tuple[Span, ...]  # in order; a StatefulSet's pod may be absent for days between them
    attribution: Attribution

    @property
    def first(self) -> int:
        return self.spans[0].start

    def cut(self, span: Span) -> "PodPresence":
        if span.start <= self.spans[0].start and self.spans[-1].end <= span.end:
            return self
        spans = (period.within(span) for period in self.spans)
        return PodPresence(tuple(period for period in spans if period.length), self.attribution)


@dataclass(frozen=True)
class History:
    """One namespace's Profiles, pods, owner links, OOM kills and incidents over a span of time."""

    profiles: Mapping[ContainerKey, Profile] = field(default_factory=dict)
    pods: Mapping[str, PodPresence] = field(default_factory=dict)
    links: frozenset[OwnerLink] = frozenset()
    oom_kills: tuple[OomKill, ...] = ()
    incidents: tuple[Incident, ...] = ()
    # These describe one whole window, so `join` and `cut` leave them out.
    memory_details: Mapping[ContainerKey, MemoryDetail] = field(default_factory=dict)
    samples: SampleCounts = field(default_factory=SampleCounts)  # counted only for the cache

    @staticmethod
    def join(parts: "Sequence[History]") -> "History":
        """Joins Histories, given oldest first. No two of them may have usage in the same hour."""
        sources = [part.profiles for part in parts]

        def joined(key: ContainerKey) -> Profile | None:
            found = [profile for each in sources if (profile := each.get(key))]
            return Profile.join(found) if found else None

        pods: dict[str, PodPresence] = {}
        for part in parts:
            add_presence(pods, part.pods)
        return History(
            LazyProfiles({key: None for each in sources for key in _candidate_keys(each)}, joined),
            pods,
            frozenset().union(*(part.links for part in parts)),
            tuple(oom_kill for part in parts for oom_kill in part.oom_kills),
            tuple(incident for part in parts for incident in part.incidents),
            samples=SampleCounts.join(part.samples for part in parts),
        )

    def cut(self, span: Span) -> "History":
        """Returns the part of this History that lies in `span`, which must be whole hours."""
        whole = self.profiles

        def within_span(key: ContainerKey) -> Profile | None:
            profile = whole[key].cut(span) if key in whole else Profile()
            return None if profile.empty else profile

        pods = {pod: cut for pod, seen in self.pods.items() if (cut := seen.cut(span)).spans}
        oom_kills = tuple(oom_kill for oom_kill in self.oom_kills if span.holds(oom_kill.time))
        incidents = tuple(each for each in self.incidents if span.holds(each.time))
        named = {
            *pods,
            *(oom_kill.pod for oom_kill in oom_kills),
            *(each.pod for each in incidents),
        }
        return History(
            LazyProfiles(_candidate_keys(whole), within_span),
            pods,
            _links_above(named, self.links),
            oom_kills,
            incidents,
            samples=self.samples.cut(span),
        )

    @property
    def incident_links(self) -> frozenset[OwnerLink]:
        """The owner links of the pods that had an OOM kill or an incident."""
        pods = {oom_kill.pod for oom_kill in self.oom_kills} | {each.pod for each in self.incidents}
        return _links_above(pods, self.links)

    def covering_pods(self) -> list[str]:
        """Returns a few pods whose lifetimes together cover every time at which any pod ran."""
        chosen: list[tuple[Span, str]] = []
        for period, pod in sorted((s, pod) for pod, seen in self.pods.items() for s in seen.spans):
            if chosen and period.end <= chosen[-1][0].end:
                continue
            if chosen and period.start <= (chosen[-2][0].end if chosen[1:] else chosen[0][0].start):
                chosen.pop()
            chosen.append((period, pod))
        return sorted({pod for _, pod in chosen})

    def with_ownership(self, ownership: Ownership) -> "History | None":
        """Returns this History with pods' current owners, less deleted workloads' Profiles.

        Returns None if a pod's owner has changed in any other way, since its samples are already
        part of a Profile and must be read again.
        """
        owners = {pod: ownership.of(pod) for pod in self.pods}
        changed = {pod for pod, seen in self.pods.items() if owners[pod] != seen.attribution}
        if not changed:
            return self
        gone = {self.pods[pod].attribution.workload for pod in changed} - {None}
        if any(owners[pod].workload for pod in changed) or any(
            owner.workload in gone for owner in owners.values()
        ):
            return None
        kept = {key: None for key in _candidate_keys(self.profiles) if key.workload not in gone}
        pods = {pod: PodPresence(seen.spans, owners[pod]) for pod, seen in self.pods.items()}
        return replace(self, profiles=LazyProfiles(kept, self.profiles.get), pods=pods)

    def has_same_owners(self, other: "History") -> bool:
        """Whether the pods that both Histories have were attributed to the same workloads."""
        shared = self.pods.keys() & other.pods.keys()
        return all(self.pods[pod].attribution == other.pods[pod].attribution for pod in shared)


def add_presence(pods: dict[str, PodPresence], later: Mapping[str, PodPresence]) -> None:
    """Extends `pods` in place with the times at which pods were seen in a later stretch."""
    for pod, presence in later.items():
        pods[pod] = _joined_presence(pods.get(pod), presence)


def _joined_presence(earlier: PodPresence | None, later: PodPresence) -> PodPresence:
    if not earlier or earlier.spans == later.spans:
        return later
    spans: list[Span] = []
    for period in sorted((*earlier.spans, *later.spans)):
        if spans and period.start - spans[-1].end < _ABSENCE:
            spans[-1] = Span(spans[-1].start, max(spans[-1].end, period.end))
        else:
            spans.append(period)
    return PodPresence(tuple(spans), later.attribution)


def _sampled_spans(pod: PodUsage, span: Span) -> tuple[Span, ...]:
    times = (within(pod.memory, span) if len(pod.memory.times) else within(pod.cpu, span)).times
    if not len(times):
        return ()
    spans, start, last = [], times.item(0), times.item(-1)
    if last - start > _ABSENCE:  # most pods of Jobs are gone sooner
        for gap in (times[1:] - times[:-1] > _ABSENCE).nonzero()[0].tolist():
            spans.append(Span(start, times.item(gap) + 1))
            start = times.item(gap + 1)
    return (*spans, Span(start, last + 1))


def _links_above(pods: set[str], links: frozenset[OwnerLink]) -> frozenset[OwnerLink]:
    """Returns the links from these pods to their owners, and from those owners to theirs."""
    direct = {link for link in links if link.child.kind == "Pod" and link.child.name in pods}
    owners: set[Owner] = {link.parent for link in direct}
    return frozenset(direct.union(link for link in links if link.child in owners))


class Reduced(NamedTuple):
    """The History of one time range, and the memory peaks just before it, to check the cache."""

    history: History
    overlap: Mapping[ContainerKey, Peaks]  # the memory peaks in `overlap_before(span)`


def overlap_before(span: Span) -> Span:
    """Returns the whole slots of the LOOKBACK before `span`, which are read along with it."""
    return Span(span.start - LOOKBACK // SLOT * SLOT, span.start)


def reduce_groups(
    groups: Iterable[UsageGroup],
    span: Span,
    *,
    observe: Observer | None = None,
    overlap: bool = False,
) -> Reduced:
    """Reduces raw usage to a History. With `overlap`, it also keeps the peaks before `span`."""
    profiles, before = {}, {}
    pods: dict[str, PodPresence] = {}
    for container, usage, attributions in groups:
        for pod, attribution in zip(usage, attributions, strict=True):
            if spans := _sampled_spans(pod, span):
                pods[pod.pod] = _joined_presence(pods.get(pod.pod), PodPresence(spans, attribution))
        if not (workload := attributions[0].workload):
            continue
        key = ContainerKey(workload, container)
        if not (profile := reduce_usage(usage, span)).empty:
            profiles[key] = profile
        if overlap and (memory := memory_by_revision(usage, overlap_before(span))):
            before[key] = Profile(memory=memory).memory_peaks()
        if observe:
            observe(key, usage, span)
    return Reduced(History(profiles, pods), before)


def overlap_matches(history: History, overlap: Mapping[ContainerKey, Peaks], span: Span) -> bool:
    """Whether `history` has the same memory peaks in `span` as were just read again."""
    matched = 0
    for key, profile in history.profiles.items():  # singly, as a cut keeps its Profile in memory
        parts = {name: cut_slots(peaks, span) for name, peaks in profile.memory.items()}
        if memory := {name: peaks for name, peaks in parts.items() if len(peaks.slots)}:
            known = Profile(memory=memory).memory_peaks()
            if key not in overlap or not all(map(np.array_equal, known, overlap[key])):
                return False
            matched += 1
    return matched == len(overlap)


_REPLICAS_DIFFER_BY = 0.2  # at most, in an hour's memory peak, since they scrape at other moments


def with_lost_hours(fresh: History, cached: History, span: Span, window: Span) -> History:
    """Returns the `fresh` usage, with `cached` usage in hours whose samples the backend lost.

    `span` is the whole hours in which the two may be compared.
    """
    old, new = cached.samples.cut(span), fresh.samples.cut(span)
    if not (lost := hours_with_less(old, new)):
        return fresh
    gained = hours_with_less(new, old)
    shared = old.hours & new.hours
    if _is_another_backend(fresh, cached, shared, lost, gained):
        return fresh
    # An hour's figures also depend on the samples just before and after it.
    kept = {hour + step for hour in lost for step in (-1, 0, 1)}
    # An hour that was cached just after a gap is kept with that gap, to be read again with it.
    kept |= {hour for hour in gained if hour + 1 in kept}
    hours, parts = range(window.start // HOUR, -(-window.end // HOUR)), []
    for is_kept, run in groupby(hours, lambda hour: hour in kept and span.holds(hour * HOUR)):
        own = list(run)
        parts.append((cached if is_kept else fresh).cut(Span(own[0] * HOUR, (own[-1] + 1) * HOUR)))
    joined = History.join(parts)
    samples = joined.samples
    if span.end // HOUR - 1 in lost:
        # The next hour was read without it. Counted as the gap that it is in the backend, it will
        # have both hours read again when that gap is filled.
        older, newer = Span(0, span.end - HOUR), Span(span.end - HOUR, window.end + HOUR)
        samples = SampleCounts.join([samples.cut(older), fresh.samples.cut(newer)])
    return History(joined.profiles, joined.pods, samples=samples)


def _is_another_backend(
    fresh: History, cached: History, shared: set[int], lost: set[int], gained: set[int]
) -> bool:
    """Whether `fresh` differs so much from `cached` that it must come from another backend."""
    if len(lost & gained) > len(shared) / 2:
        return True
    if not (comparable := shared - lost - gained or shared - gained):
        return False
    hour = max(comparable)
    span, differ = Span(hour * HOUR, (hour + 1) * HOUR), []
    for key, profile in fresh.profiles.items():
        if known := cached.profiles.get(key):
            old, new = (cut_slots(each.memory_peaks(), span).values for each in (known, profile))
            if len(old) and len(new):
                rise = new.max() - old.max()  # a gap can lower a peak, but never raise it
                change = rise if hour in lost else abs(rise)
                differ.append(bool(change > _REPLICAS_DIFFER_BY * old.max()))
    return sum(differ) > len(differ) / 2
