"""A metrics store as a source of History: owners, OOM kills and usage, namespace by namespace."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence

from trimtab.base.times import Span
from trimtab.k8s.ownership import Ownership
from trimtab.k8s.snapshot import Namespace
from trimtab.usage.profile import MemoryDetail
from trimtab.usage.profiling.history import Group, History
from trimtab.usage.profiling.sample_counts import SampleCounter, SampleCounts
from trimtab.usage.samples import ContainerKey
from trimtab.usage.sources.prometheus.client import Prometheus
from trimtab.usage.sources.prometheus.memory import MemoryReader
from trimtab.usage.sources.prometheus.naming import ClusterCheck, Naming
from trimtab.usage.sources.prometheus.recount import Recounter
from trimtab.usage.sources.prometheus.state import StateReader
from trimtab.usage.sources.prometheus.usage import UsageReader


class Metrics:
    def __init__(
        self,
        store: Prometheus,
        naming: Naming,
        check: ClusterCheck,
        identity: str,
        job_label: str | None,
    ) -> None:
        self.naming = naming
        self.identity = identity  # for the cache
        self._state = StateReader(store, naming, job_label)
        self._usage = UsageReader(store, naming, check)
        self._recounter = Recounter(store, naming)
        self._memory = MemoryReader(store, naming)

    async def state(self, namespace: str, span: Span, searched: Sequence[Span]) -> History:
        return await self._state.read(namespace, span, searched)

    async def state_samples(self, namespace: str, pods: Sequence[str], span: Span) -> int:
        return await self._recounter.state_samples(namespace, pods, span)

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
        return await self._recounter.has_more(self._usage.selectors(namespace), counts, span)

    async def lost(self, namespace: str, missing: History) -> History:
        return await self._recounter.lost(namespace, missing)

    async def memory_details(
        self, namespace: Namespace, history: History, window: Span
    ) -> Mapping[ContainerKey, MemoryDetail]:
        return await self._memory.read(namespace, history, window)
