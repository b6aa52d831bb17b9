"""Writes a cluster's history twice: whole in the operator's cache, and its two ends in Prometheus.

A pass reads only the first and the last hours of its window, so the store holds only those. The
samples agree with the cache wherever both have them. The newer ones hold each container's peaks.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trimtab.base.times import HOUR, SECOND, Span
from trimtab.features.recommend.workflow.history import SETTLING, whole_hours
from trimtab.k8s.attribution import Attribution, OwnerLink, Ownership
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner, Pod, Workload
from trimtab.usage.cache.database import Cache, Cached
from trimtab.usage.profile import SLOT, Profile
from trimtab.usage.profiling.history import History, PodPresence
from trimtab.usage.profiling.sample_counts import DayCounts, SampleCounter, SampleCounts, StateCount
from trimtab.usage.samples import ContainerKey
from trimtab.usage.sources.prometheus.naming import CPU, MEMORY, START_TIME

from ..fleet.blocks import Block
from ..fleet.common import FleetError, Floats, Ints, Labels
from ..fleet.recorder import STATE_TARGET, owned_by
from .manifests import digest
from .profiles import SCRAPE, synthetic_history

_DISTINCT = 50
_NEW_PEAK = 1.01  # times the cached one
_CADVISOR = {
    "endpoint": "https-metrics",
    "job": "kubelet",
    "metrics_path": "/metrics/cadvisor",
    "service": "kube-prometheus-stack-kubelet",
}


class NewPeaks(NamedTuple):
    cores: float
    memory: float


class Histories:
    """Deals out synthetic Profiles of the window that the previous pass cached."""

    def __init__(self, cached: Span) -> None:
        self.cached = cached
        self._profiles = [synthetic_history(seed, cached)[0] for seed in range(_DISTINCT)]
        self._profiles = [p._replace(memory={"": p.memory_peaks()}) for p in self._profiles]

    def _profile(self, workload: str, container: str) -> Profile:
        return self._profiles[int(digest(workload, container), 16) % _DISTINCT]

    def new_peaks(self, workload: str, container: str) -> NewPeaks:
        """Returns the peaks that only a pass which reads the newest samples can find."""
        profile = self._profile(workload, container)
        cores, memory = profile.pooled.peaks.max(), profile.memory[""].values.max()
        return NewPeaks(float(cores * _NEW_PEAK), round(memory * _NEW_PEAK))

    def write_block(self, namespaces: Sequence[Namespace], tsdb: Path, span: Span) -> None:
        """Writes what cAdvisor and kube-state-metrics would have reported in `span`."""
        block, times = Block(tsdb, *span), np.arange(span.start + SECOND, span.end, SCRAPE)
        for workload in (each for namespace in namespaces for each in namespace.workloads):
            for name, labels, values in self._series(workload, times):
                pairs = sorted({"__name__": name, **labels}.items())
                flat = tuple([sys.intern(text) for pair in pairs for text in pair])
                block.add(flat, times, values.view(np.int64))
        block.close()

    def _series(self, workload: Workload, times: Ints) -> Iterator[tuple[str, Labels, Floats]]:
        zeros, ones = np.zeros(len(times)), np.ones(len(times))
        started = ones * (self.cached.start - HOUR) / SECOND
        state = STATE_TARGET | {"namespace": workload.namespace}
        for child, parent in _links(workload):
            named = {child.kind.lower(): child.name} | owned_by(*parent)
            yield f"kube_{child.kind.lower()}_owner", state | named, ones
        for container in (each.name for each in workload.spec.containers):
            usage = zip(workload.pods, *self._usage(workload, container, times), strict=True)
            for pod, seconds, memory in usage:
                labels = _cadvisor_labels(workload, pod, container)
                yield CPU, labels | {"cpu": "total"}, seconds
                yield MEMORY, labels, memory
                yield START_TIME, labels, started
                named = {"pod": pod.name, "uid": pod.uid or "", "container": container}
                yield "kube_pod_container_status_restarts_total", state | named, zeros

    def _usage(self, workload: Workload, container: str, times: Ints) -> tuple[Floats, Floats]:
        """Returns each pod's CPU counter and working set. The first pod has the memory peaks."""
        profile = self._profile(workload.name, container)
        random = np.random.default_rng(len(workload.pods))
        shares = random.uniform(0.7, 1, (len(workload.pods), len(times)))
        load, peaks = profile.load, profile.memory[""]
        cores = shares * np.interp(times // SLOT, load.slots, load.cores / load.pods)
        shares[0] = 1
        memory = (shares * np.interp(times // SLOT, *peaks)).round()
        if len(new := np.flatnonzero(times > self.cached.end + SLOT)):
            cores[-1, new[0]], memory[-1, new[0]] = self.new_peaks(workload.name, container)
        return (cores * SCRAPE / SECOND).cumsum(axis=1), memory

    def write_cache(self, namespaces: Sequence[Namespace], cache: Cache) -> None:
        """Caches what the previous pass would have, with its counts of samples."""
        window = self.cached
        settled = whole_hours(Span(window.start, window.end - SETTLING))
        for namespace in namespaces:
            history = self._history(namespace)
            pods = history.covering_pods()
            count = StateCount(pods, settled, len(pods) * settled.length // SCRAPE)
            cache.save(namespace.name, Cached(settled, history, window, count))
            if cache.problem:
                raise FleetError(cache.problem)

    def _history(self, namespace: Namespace) -> History:
        links = frozenset(link for each in namespace.workloads for link in _links(each))
        ownership, profiles, pods, series = Ownership(namespace, links), {}, {}, []
        for workload in namespace.workloads:
            owner: Attribution = ownership.of(workload.pods[0].name)
            pods |= {pod.name: PodPresence((self.cached,), owner) for pod in workload.pods}
            for container in (each.name for each in workload.spec.containers):
                profile = self._profile(workload.name, container)
                memory = {owner.revision: profile.memory[""]}
                profiles[ContainerKey(workload.key, container)] = profile._replace(memory=memory)
                for metric in (CPU, MEMORY, START_TIME):
                    series += ((metric, pod.name, container) for pod in workload.pods)
        return History(profiles, pods, links, samples=self._counts(series))

    def _counts(self, series: list[tuple[str, str, str]]) -> SampleCounts:
        """Gives every series the same counts."""
        counter, rows = SampleCounter(), np.arange(len(series))
        times = np.arange(self.cached.start + SECOND, self.cached.end, SCRAPE)
        counter.add(series[0], times, self.cached)
        days = counter.counts().days.items()
        return SampleCounts(series, {day: DayCounts(rows, one.of(rows * 0)) for day, one in days})


def _links(workload: Workload) -> set[OwnerLink]:
    links = {OwnerLink(Owner("Pod", pod.name), pod.owner) for pod in workload.pods if pod.owner}
    return links | {OwnerLink(each, workload.key) for _, each in links if each != workload.key}


def _cadvisor_labels(workload: Workload, pod: Pod, container: str) -> Labels:
    name = digest(pod.uid, container)
    return _CADVISOR | {
        "instance": f"{pod.node}:10250",
        "node": pod.node or "",
        "namespace": workload.namespace,
        "pod": pod.name,
        "container": container,
        "image": f"example.com/{workload.name}/{container}:1.4.0",
        "id": f"/kubepods.slice/kubepods-pod{pod.uid}.slice/cri-containerd-{name}.scope",
        "name": name,
    }
