"""Probes the metrics backend for `doctor`. It reads recent samples, never the whole window's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

import numpy as np

from trimtab.base.resources import Resource
from trimtab.base.series import Scraped, within
from trimtab.base.times import HOUR, MINUTE, Span
from trimtab.cluster.client.http import read_body
from trimtab.features.doctor.logic.checks import RECENT
from trimtab.features.doctor.model import ExpectedMetric, PodContainer, RecentUsage
from trimtab.k8s.workloads import Workload
from trimtab.usage.profiling.duplicates import RUN_LABELS
from trimtab.usage.samples import LOOKBACK
from trimtab.usage.sources.prometheus import replies
from trimtab.usage.sources.prometheus.client import PROBE_QUERY, Backend, QuerySettings
from trimtab.usage.sources.prometheus.connection import Connection, Login, open_url
from trimtab.usage.sources.prometheus.naming import (
    CPU,
    MEMORY,
    POD_OWNER,
    START_TIME,
    THROTTLED,
    USAGE_METRICS,
    Naming,
)
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector, whole_series
from trimtab.usage.sources.prometheus.translation import SchemeReader

_MAX_CONTAINERS = 5000
_NAMESPACES_PER_REQUEST = 15  # keeps the URL short
_PROBED = 3  # how many namespaces or workloads are queried to judge the whole backend
_PROBE_BYTES = 2**20
# These labels tell a container's restarts and CPU cores apart, so they don't indicate duplicates.
_RUN_LABELS = RUN_LABELS | {"cpu"}


class _MetricSpec(NamedTuple):
    name: str
    purpose: str
    expected_of: Callable[[Workload], bool] = lambda _: True


def _owned_by(kind: str) -> Callable[[Workload], bool]:
    return lambda workload: any(p.owner and p.owner.kind == kind for p in workload.pods)


def _limits(resource: str) -> Callable[[Workload], bool]:
    return lambda workload: any(
        getattr(each.resources.limits, resource) and each.name in pod.running
        for pod in workload.pods
        for each in pod.spec.containers
    )


_USAGE = (_MetricSpec(CPU, "CPU usage"), _MetricSpec(MEMORY, "memory usage"))
_OTHERS = (
    _MetricSpec(START_TIME, "restarts and start-up"),
    _MetricSpec(THROTTLED, "CPU throttling", _limits("cpu")),
    _MetricSpec(POD_OWNER, "the owners of deleted pods, otherwise matched by name"),
    _MetricSpec(
        "kube_replicaset_owner", "the owners of deleted ReplicaSets", _owned_by("ReplicaSet")
    ),
    _MetricSpec("kube_job_owner", "the owners of deleted Jobs", _owned_by("Job")),
    _MetricSpec("kube_pod_container_status_restarts_total", "the count of past OOM kills"),
    _MetricSpec(
        "kube_pod_container_resource_limits", "the limit at a past OOM kill", _limits("memory")
    ),
    _MetricSpec(
        "kube_pod_container_status_last_terminated_reason",
        "past OOM kills",
        lambda workload: any(
            pod.running and (pod.oom_kills or pod.explained_since) for pod in workload.pods
        ),
    ),
    _MetricSpec(
        "kube_pod_container_status_terminated_reason",
        "OOM kills of Jobs' pods, once those are deleted",
        lambda workload: workload.kind == "CronJob" or (workload.batch and not workload.replicas),
    ),
    _MetricSpec(
        "kube_job_labels",
        "the group of deleted Jobs",
        lambda workload: workload.kind == "Job" and "=" in workload.name,
    ),
)


async def try_url(
    stack: AsyncExitStack, url: str, login: Login, settings: QuerySettings
) -> Connection:
    """Connects to a URL without retrying, so that a wrong address is reported at once."""
    server = await open_url(stack, url, login)
    async with server.request(
        "GET", "/api/v1/query", params=[("query", PROBE_QUERY)], timeout=settings.timeout
    ) as response:
        replies.has_result(await read_body(response, _PROBE_BYTES))
    return Connection(Backend(server, settings), server.url)


class BackendProbe:
    """Finds which metrics and how much history the backend has for workloads, in small queries."""

    def __init__(
        self, backend: Backend, naming: Naming, workloads: Sequence[Workload], window: Span
    ) -> None:
        self._backend = SchemeReader(backend, naming)
        self._naming = naming
        self._workloads = workloads
        self._window = window
        self.label_sets: list[Labels] = []  # of the series that `sample` read
        self._sizes: Counter[str] = Counter()
        for workload in workloads:
            self._sizes[workload.namespace] += sum(len(pod.running) for pod in workload.pods)

    async def sample(self) -> RecentUsage:
        """Reads recent usage as a scan would, which also shows whether remote read works."""
        names: list[str] = []
        total = 0
        for name in self._smallest_first(self._sizes):
            total += self._sizes[name]
            if total <= _MAX_CONTAINERS or not names:
                names.append(name)
        for length in (RECENT, HOUR):
            span, series = Span(self._window.end - length, self._window.end), []
            for first in range(0, len(names), _NAMESPACES_PER_REQUEST):
                matchers = self._containers_in(names[first : first + _NAMESPACES_PER_REQUEST])
                selectors = [Selector(metric, matchers) for metric in (CPU, MEMORY)]
                series += await self._series(selectors, span, few=False)
            if any(len(each.readings.times) > 1 for each in series):
                break
        self.label_sets = [dict(each.labels) for each in series]
        return self._summary(names, series)

    async def metrics(self, sample: RecentUsage, *, usage: bool) -> list[ExpectedMetric]:
        """Returns the expected usage metrics (or other metrics), each marked as found or not."""
        wanted = {
            each: self._selector(each.name, names)
            for each in (_USAGE if usage else _OTHERS)
            if self._is_expected(each.name)
            and (names := {w.namespace for w in self._workloads if each.expected_of(w)})
        }
        found, end = set(sample.metrics), self._window.end
        for span in (Span(end - HOUR, end), self._window):
            if selectors := [s for each, s in wanted.items() if each.name not in found]:
                label_sets = await self._backend.label_sets(selectors, span)
                found.update(labels.get("__name__", "") for labels in label_sets)
        metrics = [
            ExpectedMetric(self._stored_as(m.name), m.purpose, m.name in found) for m in wanted
        ]
        if not usage and (receiver := self._naming.receiver):
            metrics.append(ExpectedMetric(receiver.restarts, "restarts", found=True))
        return metrics

    def _is_expected(self, metric: str) -> bool:
        """Whether the exporters that are in use can give this metric at all."""
        return self._naming.has(metric) if metric in USAGE_METRICS else not self._naming.receiver

    def _stored_as(self, metric: str) -> str:
        """Returns the names that the schemes in use have for a metric."""
        names = (
            each.metrics[metric].name for each in self._naming.exporters if metric in each.metrics
        )
        return " or ".join(dict.fromkeys(names)) or metric

    async def oldest(self, sample: RecentUsage) -> int | None:
        """Estimates when the oldest workloads' samples begin in the window, or None if unknown."""
        seen = {(key.namespace, key.container) for key in sample.last_seen}
        candidates = dict.fromkeys(
            (workload.namespace, container.name)
            for workload in sorted(self._workloads, key=lambda w: w.created or self._window.end)
            for container in workload.spec.containers
            if (workload.namespace, container.name) in seen and not workload.batch
        )
        if not candidates:
            return None
        label, window = self._naming.usage.container, self._window
        selectors = [
            Selector(MEMORY, (*self._containers_in([namespace]), Matcher(label, "=", container)))
            for namespace, container in list(candidates)[:_PROBED]
        ]

        async def has_samples(end: int) -> bool:
            span = Span(end - max(LOOKBACK, sample.interval or 0), end)
            return bool(await self._series(selectors, span, few=True))

        low, high = window.start + max(LOOKBACK, window.length // 20), window.end
        if await has_samples(min(low, high)):
            return window.start
        while high - low > max(MINUTE, (window.end - high) // 20):
            middle = (low + high) // 2
            low, high = (low, middle) if await has_samples(middle) else (middle, high)
        return (low + high) // 2

    def _smallest_first(self, names: Iterable[str]) -> list[str]:
        """Sorts namespaces by their running containers, fewest first, but empty ones last."""
        return sorted(names, key=lambda name: (not self._sizes[name], self._sizes[name], name))

    def _containers_in(self, namespaces: Sequence[str]) -> tuple[Matcher, ...]:
        names = self._naming.usage
        return (
            Matcher.any_of(names.namespace, namespaces),
            *(Matcher(names.container, "!=", other) for other in ("", "POD")),
            *self._naming.cluster,
        )

    def _selector(self, metric: str, namespaces: Iterable[str]) -> Selector:
        few = self._smallest_first(namespaces)[:_PROBED]
        if metric in USAGE_METRICS:
            return Selector(metric, self._containers_in(few))
        scope = Matcher.any_of(self._naming.state.namespace, few)
        return Selector(metric, (scope, *self._naming.cluster))

    async def _series(self, selectors: list[Selector], span: Span, *, few: bool) -> list[Scraped]:
        pieces = await self._backend.samples(selectors, span, few=few)
        cut = (Scraped(each.labels, within(each.readings, span)) for each in whole_series(pieces))
        return [each for each in cut if len(each.readings.times)]

    def _summary(self, namespaces: Sequence[str], series: Sequence[Scraped]) -> RecentUsage:
        names = self._naming.usage
        last_seen: dict[PodContainer, int] = {}
        counters: dict[PodContainer, list[Scraped]] = defaultdict(list)
        resources: dict[PodContainer, set[Resource]] = defaultdict(set)
        steps = []
        for labels, readings in series:
            roles = (names.namespace, names.pod, names.container)
            key = PodContainer(*(labels.get(label, "") for label in roles))
            last_seen[key] = max(last_seen.get(key, 0), int(readings.times[-1]))
            resources[key].add("cpu" if labels.get("__name__") == CPU else "memory")
            if labels.get("__name__") == CPU:
                counters[key].append(Scraped(labels, readings))
            if len(readings.times) > 1:
                steps.append(np.median(np.diff(readings.times)))
        copies = [found for each in counters.values() if (found := set(_differences(each)))]
        return RecentUsage(
            tuple(namespaces),
            frozenset(each.labels.get("__name__", "") for each in series),
            last_seen,
            dict(resources),
            int(np.median(steps)) if steps else None,
            len(copies),
            tuple(sorted(set().union(*copies))),
        )


def _differences(series: Sequence[Scraped]) -> Iterator[str]:
    """Yields the labels that differ among a container's concurrent series, ignoring ended ones."""
    start = max(each.readings.times[0] for each in series)
    current = [each.labels for each in series if each.readings.times[-1] >= start]
    for label in {label for labels in current for label in labels} - _RUN_LABELS:
        if len({labels.get(label) for labels in current}) > 1:
            yield label
