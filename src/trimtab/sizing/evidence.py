"""Summarises a container's Profile as usage statistics, and measures how much history it has."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.resources import Resource, describe
from trimtab.base.series import Array, Ints
from trimtab.base.times import HOUR, Span
from trimtab.k8s.workloads import Incident
from trimtab.sizing.coverage import Coverage, coverage_of
from trimtab.sizing.estimates import Estimate, HpaEffect, Subject
from trimtab.sizing.model import TrackRecord, Usage
from trimtab.usage.profile import (
    BUCKET_CORES,
    SLOT,
    SLOTS_PER_HOUR,
    MemoryDetail,
    Peaks,
    Profile,
    SlotTotals,
    Throttling,
)

AT_LIMIT = 0.95  # CPU usage at this share of its limit is taken to be throttled
_NEAR_MEMORY_LIMIT = 0.9
_CFS_PERIOD = 100  # milliseconds, the kubelet's default


@dataclass(frozen=True)
class Extent:
    """How much history one resource has."""

    observed: int  # the time that its samples cover
    span: Span  # from the first sample to the last
    slots: int  # how many five-minute periods have samples
    coverage: Coverage = field(default_factory=Coverage)


@dataclass(frozen=True)
class ReplicaStats:
    """How many pods ran the container, and how evenly they shared the work."""

    pod_time: int  # milliseconds, summed over its pods
    max_pods: int  # the most pods that ran for at least half of any one hour
    mean_cpu: float  # of an average pod
    busiest_cpu: float  # of the busiest pod at each moment, on average
    longest_gap: int = 0  # the longest time between two samples in which no pod ran


@dataclass(frozen=True)
class Evidence:
    """What a container's history shows, whichever strategy makes the estimate."""

    usage: Usage
    extents: dict[Resource, Extent]  # without the resources that have no samples
    revision_peak: float | None  # of memory, in the revisions that run now
    coverage: float  # the share of the window that has samples
    duplicated: bool  # the container is scraped more than once
    replicas: ReplicaStats | None = None  # None without CPU samples
    shortages: tuple[Incident, ...] = ()  # signs of too little memory, other than OOM kills
    memory: MemoryDetail = field(default_factory=MemoryDetail)
    near_memory_limit: int = 0  # for how long its working set was within a tenth of the limit
    hpa: HpaEffect = field(default_factory=HpaEffect)
    track_record: TrackRecord | None = None  # for the report; sizing does not read it

    @property
    def memory_in_shortages(self) -> int:
        """The container's highest reported memory use in a shortage, such as an eviction, or 0."""
        return max((each.memory for each in self.shortages), default=0)

    def memory_to_cover(self, peak: float | None) -> float:
        """Returns how much of a working-set peak a request or limit has to cover.

        Page cache is left out, and what its pod holds outside the containers is added.
        """
        without_cache, held = self.memory.peak_without_cache, self.memory.held_by_pod
        return min(peak or 0, math.inf if without_cache is None else without_cache) + (held or 0)


class Findings(NamedTuple):
    """One container with its evidence and its estimate, ready for `size_container`."""

    subject: Subject
    evidence: Evidence
    estimate: Estimate


def gather_evidence(subject: Subject, profile: Profile) -> Evidence:
    evidence = basic_evidence(subject, profile, profile.memory_peaks())
    observed = next((extent.observed for extent in evidence.extents.values()), 0)
    usage = structs.replace(
        evidence.usage,
        cpu_startup=_startup_cores(profile),
        cpu_throttled=_throttled_share(profile, observed),
    )
    if not len(profile.load.slots):
        return replace(evidence, usage=usage)
    cumulative = profile.pooled.totals().astype(np.int64).cumsum()
    peak = _highest(profile.pooled.peaks)
    p50, p95, p99 = (round(min(peak, _quantile(cumulative, q)), 6) for q in (0.5, 0.95, 0.99))
    usage = structs.replace(
        usage,
        cpu_p50=p50,
        cpu_p95=p95,
        cpu_p99=p99,
        cpu_max=round(peak, 6),
        cpu_samples=cumulative.item(-1),
    )
    return replace(evidence, usage=usage, replicas=_replicas(profile.load))


def basic_evidence(subject: Subject, profile: Profile, memory_peaks: Peaks) -> Evidence:
    """Gathers the evidence without the statistics of CPU and replicas, which take most time.

    Sizing reads those statistics only to set a CPU limit, and to recognise a placeholder.
    """
    extents: dict[Resource, Extent] = {}
    memory_max = revision_peak = None
    near_limit = 0
    if len(profile.load.slots):
        observed = round(float(profile.load.observed.sum(dtype=np.float64)))
        extents["cpu"] = _extent(subject, profile.load.slots, observed)
    if profile.memory:
        slots, values = memory_peaks
        if limit := subject.container.resources.limits.memory:
            near_limit = int(np.count_nonzero(values >= _NEAR_MEMORY_LIMIT * limit)) * SLOT
        extents["memory"] = _extent(subject, slots, _time_between(slots))
        peaks = {name: math.ceil(_highest(each.values)) for name, each in profile.memory.items()}
        memory_max = max(peaks.values())
        running = {pod.owner.name for pod in subject.workload.pods if pod.active and pod.owner}
        # A revision that we could not name may be the current one.
        current = running & peaks.keys() and (running | {""}) & peaks.keys()
        revision_peak = max((peaks[name] for name in current), default=memory_max)
    oom_kills = sum(subject.window.holds(each.time) for each in subject.oom_kills)
    observed = next((extent.observed for extent in extents.values()), 0)
    return Evidence(
        Usage(cpu_samples=0, memory_max=memory_max, oom_kills=oom_kills),
        extents,
        revision_peak,
        round(min(1.0, observed / subject.window.length), 4),
        bool(len(profile.duplicated)),
        None,
        tuple(each for each in subject.incidents if each.kind == "memory-shortage"),
        subject.memory,
        near_limit,
        subject.hpa,
    )


def _replicas(load: SlotTotals) -> ReplicaStats:
    pods = load.pods.astype(np.float64)
    # A rollout has old and new pods in the same few slots, which is no need for more replicas.
    hours = np.resize(pods, (-(-len(pods) // SLOTS_PER_HOUR), SLOTS_PER_HOUR))
    hours.sort()
    top = np.fmax(load.top, load.cores / pods)
    return ReplicaStats(
        round(float(pods @ load.observed)),
        int(hours[:, SLOTS_PER_HOUR // 2].max()),
        float(load.cores.sum() / pods.sum()),
        float(top.sum() / len(top)),
        (int(np.diff(load.slots).max(initial=1)) - 1) * SLOT,
    )


def _highest(values: Array) -> float:
    return float(values.item(values.argmax()))  # three times as fast as `max`


def _quantile(cumulative: Ints, share: float) -> float:
    """Returns a quantile of a histogram, interpolated between samples as Prometheus does."""
    rank = share * (cumulative.item(-1) - 1)
    low = BUCKET_CORES.item(cumulative.searchsorted(math.floor(rank), "right"))
    high = BUCKET_CORES.item(cumulative.searchsorted(math.ceil(rank), "right"))
    return low + (high - low) * (rank % 1)


def _extent(subject: Subject, slots: Array, observed: int) -> Extent:
    span = Span(slots.item(0) * SLOT, (slots.item(-1) + 1) * SLOT)
    return Extent(observed, span, len(slots), coverage_of(subject, slots))


def _time_between(slots: Array) -> int:
    """Returns the time that the slots cover. A gap counts only as the usual step between slots."""
    if slots.item(-1) - slots.item(0) == len(slots) - 1:  # no gap at all
        return max(1, len(slots) - 1) * SLOT
    steps = slots[1:] - slots[:-1]
    usual = min(int(np.partition(steps, len(steps) // 2)[len(steps) // 2]), SLOTS_PER_HOUR)
    return int(np.minimum(steps, usual).sum()) * SLOT


def _startup_cores(profile: Profile) -> float | None:
    """Returns the 90th percentile of the container's start-up CPU peaks, or None without starts."""
    peaks = np.sort(profile.startup.peaks)
    return round(float(peaks[len(peaks) * 9 // 10]), 6) if len(peaks) else None


def _throttled_share(profile: Profile, observed: int) -> float | None:
    """Returns the share of time that the most throttled pod was throttled, or None without data."""
    if not len(profile.throttling.hours) or not observed:
        return None
    return round(min(1.0, float(throttled_time(profile.throttling).sum()) / observed), 4)


def throttled_time(throttling: Throttling) -> Array:
    """Returns the milliseconds for which each hour's most throttled pod was throttled."""
    # A shorter period than the default shows as more of them than an hour holds.
    period = np.minimum(_CFS_PERIOD, HOUR / np.maximum(throttling.periods, 1))
    return np.asarray(throttling.throttled * period)


_NOTABLE_STARTUP_RATIO = 2
_NOTABLE_STARTUP_CORES = 0.1
NOTABLE_THROTTLING = 0.05


def cpu_notes(usage: Usage, steady_cores: float | None, *, batch: bool) -> Iterator[Note]:
    """Yields notes on CPU problems that no request solves: a start-up spike, and throttling."""
    startup = usage.cpu_startup
    if not batch and startup and steady_cores is not None:
        notable = max(_NOTABLE_STARTUP_RATIO * steady_cores, _NOTABLE_STARTUP_CORES)
        if startup > notable:
            yield Note(
                "startup",
                f"It starts at {describe('cpu', startup)} CPU and then needs "
                f"{describe('cpu', steady_cores)}; a CPU limit must allow for the start.",
            )
    if usage.cpu_throttled and usage.cpu_throttled >= NOTABLE_THROTTLING:
        seen = f"Its CPU limit throttled it for {usage.cpu_throttled:.0%} of the time"
        advice = "a higher request does not cure that, a higher limit does"
        yield Note("throttled", f"{seen}; {advice}.")
