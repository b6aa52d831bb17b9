"""Reads what a working set hides: page cache, and memory that belongs to the pod as a whole.

Few containers are affected, and only a peak is needed of each, so the backend computes those.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from os.path import commonprefix

from trimtab.base.tasks import together
from trimtab.base.times import MINUTE, Span
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner, Workload
from trimtab.usage.profile import MemoryDetail
from trimtab.usage.profiling.duplicates import SCHEME_LABEL
from trimtab.usage.profiling.history import History
from trimtab.usage.profiling.memory import CacheSuspect, cache_suspects, pod_memory_details
from trimtab.usage.samples import ContainerKey
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.naming import (
    ACTIVE_FILE,
    CACHE,
    CADVISOR,
    MEMORY,
    POD_MEMORY,
    RSS,
    Naming,
)
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector, label_list
from trimtab.usage.sources.prometheus.translation import SchemeReader, SchemeTranslator

PAGE_CACHE_METRICS = frozenset({RSS, ACTIVE_FILE, CACHE})

_LATELY = 30 * MINUTE
_PROBED_PODS = 10  # are enough to tell which of these metrics the backend keeps


async def read_memory_details(
    backend: Backend,
    naming: Naming,
    namespace: Namespace,
    history: History,
    window: Span,
    metrics: Collection[str],
) -> dict[ContainerKey, MemoryDetail]:
    """Returns a MemoryDetail for each container whose advice it could change.

    `metrics` has those of PAGE_CACHE_METRICS that the backend may have.
    """
    queries = _Queries(backend, naming, namespace.name, history, window)
    elsewhere = any(RSS in each.metrics for each in naming.exporters if each.scheme != CADVISOR)
    may_have = elsewhere or PAGE_CACHE_METRICS.intersection(metrics)
    peaks = await queries.peaks_without_cache(namespace) if may_have else {}
    details = {key: MemoryDetail(peak_without_cache=peak) for key, peak in peaks.items()}
    with_volumes = [w for w in namespace.workloads if w.spec.has_memory_volume]
    amounts = await together(*map(queries.held_by_pods, with_volumes))
    for workload, held in zip(with_volumes, amounts, strict=True):
        if held is not None:
            details |= pod_memory_details(workload, held, history, details)
    return details


class _Queries:
    """Runs the queries about one namespace in one window."""

    def __init__(
        self, backend: Backend, naming: Naming, namespace: str, history: History, window: Span
    ) -> None:
        self._backend = backend
        self._schemes = SchemeReader(backend, naming)
        self._names = naming.usage
        self._scope = naming.scope(naming.usage, namespace)
        self._containers = naming.usage.only_containers
        self._history = history
        self._window = window
        self._lately = Span(window.end - _LATELY, window.end).within(window)
        self._pods: dict[Owner | None, list[str]] = defaultdict(list)
        for pod, presence in history.pods.items():
            self._pods[presence.attribution.workload].append(pod)

    async def peaks_without_cache(self, namespace: Namespace) -> dict[ContainerKey, float]:
        """Returns the memory peak without page cache of each CacheSuspect that has the metrics."""
        suspects = [
            each
            for each in cache_suspects(namespace, self._history)
            if each.key.workload in self._pods
        ]
        if not suspects or not (metrics := await self._metrics_kept(suspects)):
            return {}
        # Files in a memory-backed volume count as cache, but the kernel cannot take them back.
        tells_files = all(ACTIVE_FILE in own for own in metrics.values())
        suspects = [each for each in suspects if tells_files or not each.has_memory_volume]
        lately = await self._without_cache(metrics, self._containers, self._lately)

        async def peak_of(suspect: CacheSuspect) -> float | None:
            key, found = suspect.key, lately.get(suspect.key, 0)
            own = (
                self._named_like(key.workload),
                Matcher(self._names.container, "=", key.container),
            )
            for span in (suspect.peak_time.within(self._window), self._window):
                if not suspect.is_much_cache(found):
                    break
                if key not in (peaks := await self._without_cache(metrics, own, span)):
                    return None
                found = max(found, peaks[key])
            return found if suspect.is_much_cache(found) else suspect.peak

        peaks = zip(suspects, await together(*map(peak_of, suspects)), strict=True)
        return {suspect.key: peak for suspect, peak in peaks if peak is not None}

    async def held_by_pods(self, workload: Workload) -> float | None:
        """Returns the most bytes that a pod's cgroup used beyond its containers, or None."""
        if workload.key not in self._pods:
            return None
        found = await together(*(self._held(each, workload) for each in self._schemes.translators))
        return max((held for own in found for held in own), default=None)

    async def _held(self, scheme: SchemeTranslator, workload: Workload) -> list[float]:
        own = (*self._scope, self._named_like(workload.key))
        whole = Selector(POD_MEMORY, own)
        if scheme.exporter.scheme == CADVISOR:
            whole = Selector(MEMORY, (*own, Matcher(self._names.container, "=", "")))
        wanted = [whole, Selector(MEMORY, (*own, *self._containers))]
        if len(both := scheme.selectors(wanted)) < len(wanted):
            return []
        names, (cgroup, parts) = scheme.exporter.names, both
        pod, each = label_list([names.pod]), label_list([names.pod, names.container])
        beyond = f"max by ({pod}) ({cgroup}) - sum by ({pod}) (max by ({each}) ({parts}))"

        async def usual(span: Span, step: str) -> list[tuple[Labels, float]]:
            """Queries the p90 of that excess, which is noisy as its sides are sampled apart."""
            return await self._backend.summaries(
                lambda duration: f"quantile_over_time(0.9, ({beyond}){_every(duration, step)})",
                span,
            )

        step = "1m" if workload.batch else "5m"
        rows = await together(usual(self._window, step), usual(self._lately, "15s"))
        pods = set(self._pods[workload.key])
        return [held for labels, held in rows[0] + rows[1] if labels.get(names.pod) in pods]

    async def _metrics_kept(self, suspects: Iterable[CacheSuspect]) -> dict[str, set[str]]:
        """Returns those of the page cache metrics that the backend has, by their scheme's mark."""
        newest = {
            max(self._pods[each.key.workload], key=lambda pod: self._history.pods[pod].spans[-1])
            for each in suspects
        }
        matchers = (*self._scope, Matcher.any_of(self._names.pod, sorted(newest)[:_PROBED_PODS]))
        selectors = [Selector(metric, matchers) for metric in sorted(PAGE_CACHE_METRICS)]
        kept = defaultdict(set)
        for labels in await self._schemes.label_sets(selectors, self._window):
            kept[labels.get(SCHEME_LABEL, "")].add(labels.get("__name__", ""))
        return dict(kept)

    async def _without_cache(
        self, metrics: Mapping[str, set[str]], matchers: tuple[Matcher, ...], span: Span
    ) -> dict[ContainerKey, float]:
        """Returns each container's highest use in `span` that was not page cache."""
        schemes = self._schemes.translators
        found = await together(
            *(self._peaks(each, metrics.get(each.mark, ()), matchers, span) for each in schemes)
        )
        told: dict[tuple[str, str], float] = {}
        untold: dict[tuple[str, str], float] = {}
        for scheme, rows in zip(schemes, found, strict=True):
            into = told if scheme.mark in metrics else untold
            for subject, amount in rows:
                into[subject] = max(amount, into.get(subject, 0))
        peaks: dict[ContainerKey, float] = {}
        known = set()
        # A pod of which no scheme shows the cache may have used its whole working set.
        for (pod, container), amount in (untold | told).items():
            presence = self._history.pods.get(pod)
            if presence and (workload := presence.attribution.workload):
                key = ContainerKey(workload, container)
                peaks[key] = max(amount, peaks.get(key, 0))
                if (pod, container) in told:
                    known.add(key)
        return {key: peaks[key] for key in known}

    async def _peaks(
        self,
        scheme: SchemeTranslator,
        metrics: Collection[str],
        matchers: tuple[Matcher, ...],
        span: Span,
    ) -> list[tuple[tuple[str, str], float]]:
        """Returns one scheme's peaks by pod and container, less the cache that `metrics` show."""
        names, stored = scheme.exporter.names, scheme.exporter.metrics
        labels = label_list([names.pod, names.container])

        def series(metric: str) -> Selector:
            return scheme.selectors([Selector(metric, (*self._scope, *matchers))])[0]

        def peak(metric: str) -> Callable[[str], str]:
            return lambda duration: f"max by ({labels}) (max_over_time({series(metric)}{duration}))"

        def working_set_less(metric: str) -> Callable[[str], str]:
            # The subtraction pairs series with equal labels, so both sides are from one scrape.
            # Another job's working set may be newer, and cache read since then would count as used.
            rest = f"max by ({labels}) ({series(MEMORY)} - {series(metric)})"
            return lambda duration: f"max_over_time(({rest}){_every(duration, '1m')})"

        queries = [peak(RSS)] if RSS in metrics else []
        scale = 1.0
        # RSS leaves out shared memory, such as a database's buffers, which is no page cache.
        if ACTIVE_FILE in metrics or (metrics and RSS not in metrics):
            queries.append(working_set_less(ACTIVE_FILE if ACTIVE_FILE in metrics else CACHE))
        elif not metrics and MEMORY in stored:
            queries, scale = [peak(MEMORY)], stored[MEMORY].scale
        found = await together(*(self._backend.summaries(query, span) for query in queries))
        return [(names.subject_of(of)[1:], most * scale) for rows in found for of, most in rows]

    def _named_like(self, workload: Owner) -> Matcher:
        """Returns a matcher on the name prefix of a workload's pods. It may match others too."""
        shared = commonprefix(self._pods[workload])  # noqa: RUF071 (these are not paths)
        prefix = Matcher.any_of(self._names.pod, [shared])
        return prefix._replace(value=f"{prefix.value}.*")


def _every(duration: str, step: str) -> str:
    """Turns a range such as `[3600s]` into a subquery's, `[3600s:1m]`."""
    return f"{duration[:-1]}:{step}]"
