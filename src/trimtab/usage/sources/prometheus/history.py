"""Opens a metrics backend as a source of History for one cluster."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence

from trimtab.base.times import Span
from trimtab.k8s.ownership import Ownership
from trimtab.k8s.snapshot import Namespace
from trimtab.usage.profile import MemoryDetail
from trimtab.usage.profiling.history import Group, History
from trimtab.usage.profiling.sample_counts import SampleCounter, SampleCounts
from trimtab.usage.samples import ContainerKey
from trimtab.usage.sources.prometheus.client import Prometheus
from trimtab.usage.sources.prometheus.clusters import Clusters
from trimtab.usage.sources.prometheus.kube_state import StateReader
from trimtab.usage.sources.prometheus.memory import read_memory_details
from trimtab.usage.sources.prometheus.usage import UsageReader


class Metrics:
    """Reads History from a metrics backend. A scan's `Source` protocol describes the methods."""

    def __init__(
        self, backend: Prometheus, clusters: Clusters, identity: str, job_label: str | None
    ) -> None:
        self.naming = clusters.naming
        self.identity = identity  # the cache's key
        self._backend = backend
        self._state = StateReader(backend, self.naming, job_label)
        self._usage = UsageReader(backend, clusters)

    async def state(self, namespace: str, span: Span, searched: Sequence[Span]) -> History:
        return await self._state.read(namespace, span, searched)

    async def state_samples(self, namespace: str, pods: Sequence[str], span: Span) -> int:
        return await self._state.count_samples(namespace, pods, span)

    async def usage(
        self,
        namespace: Namespace,
        ownership: Ownership,
        counts: list[SampleCounts] | None,
        span: Span,
    ) -> AsyncIterator[tuple[Iterable[Group], Span]]:
        counter = None if counts is None else SampleCounter()
        async for stretch in self._usage.stretches(namespace, span, counter):
            yield stretch.groups(ownership), stretch.span
        if counter and counts is not None:
            counts.append(counter.counts())

    async def has_more(self, namespace: str, counts: SampleCounts, span: Span) -> bool:
        return await self._usage.has_more(namespace, counts, span)

    async def lost(self, namespace: str, missing: History) -> History:
        return await self._state.lost(namespace, missing)

    async def memory_details(
        self, namespace: Namespace, history: History, window: Span
    ) -> Mapping[ContainerKey, MemoryDetail]:
        return await read_memory_details(self._backend, self.naming, namespace, history, window)
