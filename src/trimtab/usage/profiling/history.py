"""Everything that is known about one namespace's past, in reduced form."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trimtab.base.series import within
from trimtab.base.times import HOUR, Span
from trimtab.k8s.ownership import Attribution, Link, Ownership
from trimtab.k8s.workloads import Incident, Kill, Owner
from trimtab.usage.profile import SLOT, MemoryDetail, Peaks, Profile, cut_slots
from trimtab.usage.profiling.lazy import LazyProfiles, candidates
from trimtab.usage.profiling.reduce import memory_by_revision, reduce_usage
from trimtab.usage.profiling.sample_counts import SampleCounts
from trimtab.usage.samples import LOOKBACK, ContainerKey, PodUsage

_ABSENCE = HOUR  # a shorter one cannot empty a window of whole hours

Observer = Callable[[ContainerKey, Sequence[PodUsage], Span], None]


class Group(NamedTuple):
    """The raw usage of one container in the pods of one workload, or of none."""

    container: str
    pods: Sequence[PodUsage]
    attributions: Sequence[Attribution]


class Sighting(NamedTuple):
    """When a pod had samples, and whose they were taken to be."""

    stays: tuple[Span, ...]  # in order; a StatefulSet's pod may be away for days between them
    attribution: Attribution

    @property
    def first(self) -> int:
        return self.stays[0].start

    def cut(self, span: Span) -> "Sighting":
        if span.start <= self.stays[0].start and self.stays[-1].end <= span.end:
            return self
        stays = (stay.within(span) for stay in self.stays)
        return Sighting(tuple(stay for stay in stays if stay.length), self.attribution)


@dataclass(frozen=True)
class History:
    profiles: Mapping[ContainerKey, Profile] = field(default_factory=dict)
    pods: Mapping[str, Sighting] = field(default_factory=dict)
    links: frozenset[Link] = frozenset()
    kills: tuple[Kill, ...] = ()
    incidents: tuple[Incident, ...] = ()
    # These describe one whole window, so `join` and `cut` leave them out.
    memory_details: Mapping[ContainerKey, MemoryDetail] = field(default_factory=dict)
    samples: SampleCounts = field(default_factory=SampleCounts)  # counted only for the cache

    @staticmethod
    def join(parts: "Sequence[History]") -> "History":
        """`parts` come oldest first, and no two have usage in the same hour."""
        sources = [part.profiles for part in parts]

        def joined(key: ContainerKey) -> Profile | None:
            found = [profile for each in sources if (profile := each.get(key))]
            return Profile.join(found) if found else None

        pods: dict[str, Sighting] = {}
        for part in parts:
            add_sightings(pods, part.pods)
        return History(
            LazyProfiles({key: None for each in sources for key in candidates(each)}, joined),
            pods,
            frozenset().union(*(part.links for part in parts)),
            tuple(kill for part in parts for kill in part.kills),
            tuple(incident for part in parts for incident in part.incidents),
            samples=SampleCounts.join(part.samples for part in parts),
        )

    def cut(self, span: Span) -> "History":
        """`span` is whole hours."""
        whole = self.profiles

        def within_span(key: ContainerKey) -> Profile | None:
            profile = whole[key].cut(span) if key in whole else Profile()
            return None if profile.empty else profile

        pods = {pod: cut for pod, seen in self.pods.items() if (cut := seen.cut(span)).stays}
        kills = tuple(kill for kill in self.kills if span.holds(kill.time))
        incidents = tuple(each for each in self.incidents if span.holds(each.time))
        named = {*pods, *(kill.pod for kill in kills), *(each.pod for each in incidents)}
        return History(
            LazyProfiles(candidates(whole), within_span),
            pods,
            _links_above(named, self.links),
            kills,
            incidents,
            samples=self.samples.cut(span),
        )

    @property
    def links_of_troubled(self) -> frozenset[Link]:
        """The owners of the pods that had an OOM kill or an Incident."""
        pods = {kill.pod for kill in self.kills} | {each.pod for each in self.incidents}
        return _links_above(pods, self.links)

    def pods_throughout(self) -> list[str]:
        """A few pods, of which one was running whenever any was."""
        chosen: list[tuple[Span, str]] = []
        for stay, pod in sorted((s, pod) for pod, seen in self.pods.items() for s in seen.stays):
            if chosen and stay.end <= chosen[-1][0].end:
                continue
            if chosen and stay.start <= (chosen[-2][0].end if chosen[1:] else chosen[0][0].start):
                chosen.pop()
            chosen.append((stay, pod))
        return sorted({pod for _, pod in chosen})

    def owned_as(self, ownership: Ownership) -> "History | None":
        """Without the workloads that are gone. None if a pod has changed hands in another way."""
        owners = {pod: ownership.of(pod) for pod in self.pods}
        changed = {pod for pod, seen in self.pods.items() if owners[pod] != seen.attribution}
        if not changed:
            return self
        gone = {self.pods[pod].attribution.workload for pod in changed} - {None}
        if any(owners[pod].workload for pod in changed) or any(
            owner.workload in gone for owner in owners.values()
        ):
            return None
        kept = {key: None for key in candidates(self.profiles) if key.workload not in gone}
        pods = {pod: Sighting(seen.stays, owners[pod]) for pod, seen in self.pods.items()}
        return replace(self, profiles=LazyProfiles(kept, self.profiles.get), pods=pods)

    def attributes_like(self, other: "History") -> bool:
        """Whether the pods that both have went to the same workloads."""
        shared = self.pods.keys() & other.pods.keys()
        return all(self.pods[pod].attribution == other.pods[pod].attribution for pod in shared)


def add_sightings(pods: dict[str, Sighting], later: Mapping[str, Sighting]) -> None:
    for pod, sighting in later.items():
        pods[pod] = _widened(pods.get(pod), sighting)


def _widened(earlier: Sighting | None, later: Sighting) -> Sighting:
    if not earlier:
        return later
    if earlier.stays == later.stays:
        return later
    stays: list[Span] = []
    for stay in sorted((*earlier.stays, *later.stays)):
        if stays and stay.start - stays[-1].end < _ABSENCE:
            stays[-1] = Span(stays[-1].start, max(stays[-1].end, stay.end))
        else:
            stays.append(stay)
    return Sighting(tuple(stays), later.attribution)


def _stays(pod: PodUsage, span: Span) -> tuple[Span, ...]:
    times = (within(pod.memory, span) if len(pod.memory.times) else within(pod.cpu, span)).times
    if not len(times):
        return ()
    gaps = (times[1:] - times[:-1] > _ABSENCE).nonzero()[0].tolist()
    return tuple(
        Span(times.item(before + 1), times.item(last) + 1)
        for before, last in pairwise((-1, *gaps, len(times) - 1))
    )


def _links_above(pods: set[str], links: frozenset[Link]) -> frozenset[Link]:
    direct = {link for link in links if link.child.kind == "Pod" and link.child.name in pods}
    owners: set[Owner] = {link.parent for link in direct}
    return frozenset(direct.union(link for link in links if link.child in owners))


class Reduced(NamedTuple):
    history: History
    overlap: Mapping[ContainerKey, Peaks]  # memory in `overlap_before(span)`


def overlap_before(span: Span) -> Span:
    """The whole slots of the LOOKBACK, which were read along with `span`."""
    return Span(span.start - LOOKBACK // SLOT * SLOT, span.start)


def reduce_groups(
    groups: Iterable[Group], span: Span, *, observe: Observer | None = None, overlap: bool = False
) -> Reduced:
    profiles, before = {}, {}
    pods: dict[str, Sighting] = {}
    for container, usage, attributions in groups:
        for pod, attribution in zip(usage, attributions, strict=True):
            if stays := _stays(pod, span):
                pods[pod.pod] = _widened(pods.get(pod.pod), Sighting(stays, attribution))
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
    known = {}
    for key, profile in history.profiles.items():
        parts = {name: cut_slots(peaks, span) for name, peaks in profile.memory.items()}
        if memory := {name: peaks for name, peaks in parts.items() if len(peaks.slots)}:
            known[key] = Profile(memory=memory).memory_peaks()
    return known.keys() == overlap.keys() and all(
        all(map(np.array_equal, known[key], overlap[key])) for key in known
    )
