"""Opens a metrics backend as a source of History for one cluster."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence

from trimtab.base.notes import Note
from trimtab.base.times import Span
from trimtab.k8s.attribution import Ownership
from trimtab.k8s.snapshot import Namespace
from trimtab.usage.cache.database import identity_of
from trimtab.usage.cache.verified import PodListing, TsdbFingerprint
from trimtab.usage.profile import MemoryDetail
from trimtab.usage.profiling.history import History, UsageGroup
from trimtab.usage.profiling.sample_counts import SampleCounter, SampleCounts
from trimtab.usage.samples import ContainerKey
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.cluster_filter import ClusterFilter
from trimtab.usage.sources.prometheus.connection import Connection
from trimtab.usage.sources.prometheus.detection import detect_naming
from trimtab.usage.sources.prometheus.fingerprint import FingerprintReader
from trimtab.usage.sources.prometheus.incidents import SEARCHED_METRICS
from trimtab.usage.sources.prometheus.kube_state import StateReader
from trimtab.usage.sources.prometheus.live_pods import LivePods
from trimtab.usage.sources.prometheus.memory import PAGE_CACHE_METRICS, read_memory_details
from trimtab.usage.sources.prometheus.naming import MEMORY
from trimtab.usage.sources.prometheus.recounts import has_more
from trimtab.usage.sources.prometheus.runtimes import USED_HEAP_METRICS, RuntimeReader
from trimtab.usage.sources.prometheus.settings import BackendSettings
from trimtab.usage.sources.prometheus.translation import SchemeReader
from trimtab.usage.sources.prometheus.usage import UsageReader, running_containers


class PrometheusSource:
    """Reads History from a metrics backend. A scan's `Source` protocol describes the methods."""

    def __init__(
        self,
        backend: Backend,
        clusters: ClusterFilter,
        identity: str,
        job_label: str | None,
    ) -> None:
        self.naming = clusters.naming
        metrics = self.naming.optional_metrics
        self.identity = identity  # the cache's key
        self._backend = backend
        self._state = StateReader(backend, self.naming, job_label, metrics)
        self._usage = UsageReader(backend, clusters)
        self._runtimes = RuntimeReader(backend, self.naming, metrics)
        self._metrics = metrics
        self._fingerprints = FingerprintReader(backend)

    async def fingerprint(self) -> TsdbFingerprint | None:
        return await self._fingerprints.at_start()

    async def confirm_fingerprint(self) -> bool:
        return await self._fingerprints.is_confirmed()

    async def state(
        self, namespace: str, span: Span, searched: Sequence[Span], earlier: PodListing | None
    ) -> tuple[History, PodListing]:
        return await self._state.read(namespace, span, searched, earlier)

    async def state_samples(self, namespace: str, pods: Sequence[str], span: Span) -> int:
        return await self._state.count_samples(namespace, pods, span)

    async def usage(
        self,
        namespace: Namespace,
        ownership: Ownership,
        counts: list[SampleCounts] | None,
        span: Span,
        *,
        raw: bool,
    ) -> AsyncIterator[tuple[Iterable[UsageGroup], Span]]:
        counter = None if counts is None else SampleCounter()
        async for stretch in self._usage.stretches(
            namespace, span, counter, None if raw else ownership
        ):
            yield stretch.groups(ownership), stretch.span
        if counter and counts is not None:
            counts.append(counter.counts())

    async def has_more(self, namespace: str, counts: SampleCounts, span: Span) -> bool:
        selectors = self._usage.selectors(namespace)
        return await has_more(
            SchemeReader(self._backend, self.naming), self.naming.usage, selectors, counts, span
        )

    async def lost(self, namespace: str, missing: History) -> History:
        return await self._state.lost(namespace, missing)

    async def memory_details(
        self, namespace: Namespace, history: History, window: Span
    ) -> Mapping[ContainerKey, MemoryDetail]:
        details = await read_memory_details(
            self._backend, self.naming, namespace, history, window, self._metrics
        )
        for key, usage in (await self._runtimes.read(namespace, history, window)).items():
            details[key] = details.get(key, MemoryDetail())._replace(runtime=usage)
        return details


NO_USAGE = f"The store has no {MEMORY} in this window"


async def find_series(
    connection: Connection,
    options: BackendSettings,
    namespaces: Sequence[str],
    pods: LivePods,
    window: Span,
) -> ClusterFilter:
    """Learns the backend's schemes and label names, and which of its series are this cluster's."""
    naming = await detect_naming(
        connection.backend,
        namespaces,
        window,
        schemes=options.schemes,
        chosen=options.label_names,
        cluster=options.cluster,
        optional=USED_HEAP_METRICS | PAGE_CACHE_METRICS | SEARCHED_METRICS,
    )
    clusters = ClusterFilter(connection.backend, naming, pods, window, trusted=connection.trusted)
    await clusters.choose()
    return clusters


async def open_prometheus(
    connection: Connection,
    options: BackendSettings,
    cluster: tuple[str, str | None],
    namespaces: Sequence[Namespace],
    pods: LivePods,
    window: Span,
    job_label: str | None,
) -> tuple[PrometheusSource, Note | None]:
    """Returns the source, and any note on other clusters. `cluster` is our API server and UID."""
    names = [each.name for each in sorted(namespaces, key=running_containers, reverse=True)]
    clusters = await find_series(connection, options, names, pods, window)
    naming, account = clusters.naming, options.where.login.account
    identity = identity_of(cluster, connection.address, account, naming.identity, job_label)
    source = PrometheusSource(connection.backend, clusters, identity, job_label)
    return source, clusters.note()
