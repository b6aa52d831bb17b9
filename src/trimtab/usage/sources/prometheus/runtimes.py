"""Reads the heap metrics that JVM, Go and Node.js containers export, reduced to hours by the store.

One request finds out whether the store has any. If so, a namespace takes one list of series, and
three queries for each client library that it uses, however many pods it has. Go programs are read
only in workloads whose heap has a bound, since all others are sized by their working set.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from os.path import commonprefix
from typing import NamedTuple

from trimtab.base.errors import SourceError
from trimtab.base.grouping import group_by
from trimtab.base.tasks import together
from trimtab.base.times import Span
from trimtab.k8s.runtimes.heap import is_unbounded
from trimtab.k8s.runtimes.metrics import LIBRARIES, ClientLibrary, Figure, HeapMetric
from trimtab.k8s.runtimes.model import Runtime
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner
from trimtab.usage.profile import RuntimeUsage
from trimtab.usage.profiling.history import History
from trimtab.usage.profiling.runtimes import (
    COLLECTIONS,
    NO_LIMIT,
    ProcessReadings,
    bounds_heap,
    runtime_usage,
)
from trimtab.usage.samples import LOOKBACK, ContainerKey
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.naming import CLUSTER_LABELS, Naming
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector, label_list

USED_HEAP_METRICS = frozenset(library.metrics["used"].name for library in LIBRARIES)
# Apps are scraped by other jobs than cAdvisor, with other labels. The plain names come last, since
# they name the collector if one passes the metrics on.
_NAMESPACE = ("exported_namespace", "k8s_namespace_name", "kubernetes_namespace", "namespace")
_POD = ("exported_pod", "k8s_pod_name", "kubernetes_pod_name", "pod_name", "pod")
_CONTAINER = (
    *("exported_container", "k8s_container_name", "kubernetes_container_name"),
    *("container_name", "container"),
)
_PREFIX_CHARACTERS = 300  # a query repeats them for each metric, and its URL must stay under 8 KiB
_FIGURE = "trimtab_figure"  # the label that tells the figures of one query apart


class _Target(NamedTuple):
    """The scrape target that a series came from, and what its labels say that it describes."""

    namespace_label: str
    namespace: str
    pod_label: str
    pod: str
    container: str
    instance: str


class RuntimeReader:
    """Reads the RuntimeUsage of a namespace's containers."""

    def __init__(self, backend: Backend, naming: Naming, metrics: Collection[str]) -> None:
        """`metrics` has those of USED_HEAP_METRICS that the backend may have."""
        self._backend = backend
        self._metrics = sorted(USED_HEAP_METRICS.intersection(metrics))
        self._cluster = tuple(each for each in naming.cluster if each.label not in _NAMESPACE)
        names = naming.usage
        self._namespace_labels = tuple(dict.fromkeys((*_NAMESPACE, names.namespace)))
        self._pod_labels = tuple(dict.fromkeys((*_POD, names.pod)))
        self._container_labels = tuple(dict.fromkeys((*_CONTAINER, names.container)))
        # Another cluster may send its apps' metrics to this store, without its cAdvisor's.
        self._cluster_names = {
            label: values
            for label in CLUSTER_LABELS
            if "" not in (values := {labels.get(label, "") for labels in naming.sample}) and values
        }
        self._target_labels = {
            *(*self._namespace_labels, *self._pod_labels, *self._container_labels),
            *(*self._cluster_names, "instance", "exported_instance"),
        }

    async def read(
        self, namespace: Namespace, history: History, window: Span
    ) -> dict[ContainerKey, RuntimeUsage]:
        """Raises SourceError if the series cannot be listed, as any container may then be a JVM."""
        if not (self._metrics and history.pods):
            return {}
        selectors = [
            Selector(metric, (Matcher(label, "=", namespace.name), *self._cluster))
            for metric in self._metrics
            for label in self._namespace_labels
        ]
        listed: dict[tuple[int, str], list[Labels]] = defaultdict(list)
        for labels in await self._backend.label_sets(selectors, window):
            target = self._target(labels)
            if target and target.namespace == namespace.name and target.pod in history.pods:
                for at, library in enumerate(LIBRARIES):
                    if _selects(library.metrics["used"], labels):
                        listed[at, target.namespace_label].append(labels)

        async def read(
            library: ClientLibrary, label: str, series: list[Labels]
        ) -> list[ProcessReadings]:
            scope: tuple[Matcher, ...] = (Matcher(label, "=", namespace.name), *self._cluster)
            by_workload = group_by(series, lambda labels: self._workload(labels, history))
            wanted = {w.key for w in namespace.workloads if bounds_heap(w, library.runtime)}
            if is_unbounded(Runtime(library.runtime)) and by_workload.keys() - wanted:
                limited = await self._with_ceiling(library, scope, series, window)
                wanted.update(filter(None, (self._workload(each, history) for each in limited)))
                series = [each for key in by_workload if key in wanted for each in by_workload[key]]
                scope += self._named_like(by_workload[key] for key in by_workload if key in wanted)
            return await self._processes(library, scope, series, window) if series else []

        found = await together(
            *(read(LIBRARIES[at], label, series) for (at, label), series in listed.items())
        )
        return runtime_usage(namespace, history, (each for own in found for each in own))

    def _workload(self, labels: Labels, history: History) -> Owner | None:
        target = self._target(labels)
        presence = history.pods.get(target.pod) if target else None
        return presence.attribution.workload if presence else None

    async def _with_ceiling(
        self, library: ClientLibrary, scope: Sequence[Matcher], series: list[Labels], window: Span
    ) -> list[Labels]:
        """Returns the labels of the targets that may have reported a ceiling in the window."""
        ceiling = _selector(library.metrics["ceiling"], scope)
        try:
            rows = await self._backend.summaries(
                lambda period: f"min_over_time({ceiling}{period})<{NO_LIMIT}",
                window,
                overlap=LOOKBACK,
            )
        except SourceError:
            return series
        return [labels for labels, _ in rows]

    def _named_like(self, workloads: Iterable[list[Labels]]) -> tuple[Matcher, ...]:
        """Returns a matcher on the name prefixes of these workloads' pods, if it fits a URL."""
        labels: set[str] = set()
        prefixes = set()
        for series in workloads:
            targets = list(filter(None, map(self._target, series)))
            labels.update(each.pod_label for each in targets)
            prefixes.add(commonprefix([each.pod for each in targets]))  # noqa: RUF071 (not paths)
        pattern = Matcher.any_of("", sorted(prefixes)).value
        if len(labels) != 1 or len(pattern) > _PREFIX_CHARACTERS:
            return ()
        return (Matcher(labels.pop(), "=~", f"({pattern}).*"),)

    def _target(self, labels: Labels) -> _Target | None:
        """Returns a series' target, or None if it is another cluster's or does not name its pod."""
        namespace, pod, container = (
            next((label for label in spellings if label in labels), "")
            for spellings in (self._namespace_labels, self._pod_labels, self._container_labels)
        )
        if not (namespace and pod) or (pod == "pod" and "exported_instance" in labels):
            return None
        if any(k in labels and labels[k] not in ours for k, ours in self._cluster_names.items()):
            return None
        if container == "container" and labels.get("pod", labels[pod]) != labels[pod]:
            container = ""  # it is the collector's
        instance = labels.get("exported_instance") or labels.get("instance", "")
        return _Target(
            namespace, labels[namespace], pod, labels[pod], labels.get(container, ""), instance
        )

    async def _processes(
        self,
        library: ClientLibrary,
        scope: Sequence[Matcher],
        series: Sequence[Labels],
        window: Span,
    ) -> list[ProcessReadings]:
        """Reads the figures of the targets that gave these series of one library."""
        periods: dict[_Target | None, dict[Span, dict[str, float]]]
        periods = {self._target(labels): defaultdict(dict) for labels in series}
        by = sorted(self._target_labels.intersection(set().union(*series)))
        query = partial(_query, library, scope, by)
        try:
            rows = await self._backend.hourly(partial(query, "1m"), partial(query, "10s"), window)
        except SourceError:
            rows, refused = [], True
        else:
            refused = False
        for labels, readings in rows:
            if (own := periods.get(self._target(labels))) is not None:
                figure = labels[_FIGURE]
                for period, amount in readings:
                    if math.isfinite(amount):
                        own[period][figure] = max(amount, own[period].get(figure, amount))
        targets = [target for target, own in periods.items() if target and (own or refused)]
        # A scrape job may read one port once for each container, under that container's name.
        ports = group_by(targets, lambda target: (target.pod, target.instance))
        return [
            ProcessReadings(library, target.pod, _container_of(target, same), periods[target])
            for same in ports.values()
            for target in same
        ]


def _container_of(target: _Target, same_port: Iterable[_Target]) -> str:
    names = {each.container for each in same_port} - {""}
    return target.container if len(names) == 1 or not target.instance else ""


def _selects(metric: HeapMetric, labels: Labels) -> bool:
    def matches(label: str, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, labels.get(label, ""), re.IGNORECASE))

    return (
        labels.get("__name__") == metric.name
        and all(matches(*each) for each in metric.only.items())
        and not any(matches(*each) for each in metric.without.items())
    )


def _selector(metric: HeapMetric, scope: Sequence[Matcher]) -> Selector:
    only = (Matcher(label, "=~", pattern) for label, pattern in metric.only.items())
    without = (Matcher(label, "!~", pattern) for label, pattern in metric.without.items())
    return Selector(metric.name, (*scope, *only, *without))


def _query(
    library: ClientLibrary, scope: Sequence[Matcher], by: Sequence[str], step: str, period: str
) -> str:
    """Builds the query for all of a library's figures over a `period` such as `[3600s]`.

    `by` has the labels that name a scrape target. Pools that peak in turn are added every `step`.
    """
    target, parts = label_list(by), label_list((*by, *library.parts))

    def added(pools: str) -> str:
        """Adds up a process's pools. Two scrapes of one pool count once."""
        once = f"max by({parts})({pools})"
        return f"sum by({target})({once})" if library.parts else once

    def expression(figure: Figure, series: Selector) -> str:
        match figure:
            case "used" | "committed" if library.parts:
                return f"max_over_time({added(str(series))}{period[:-1]}:{step}])"
            case "ceiling":  # its last value; a pool without a maximum gives -1
                return added(f"({series} or max_over_time({series}{period}))>0")
            case "growth":
                return added(f"min_over_time({series}{period})")
            case "pauses":
                return added(f"increase({series}{period})")
            case "old":  # its low if a collection has shrunk it, and otherwise its peak
                low = f"min_over_time({series}{period}) and resets({series}{period})>0"
                return added(f"{low} or max_over_time({series}{period})")
            case _:
                return added(f"max_over_time({series}{period})")

    figures: dict[str, str] = {
        figure: expression(figure, _selector(metric, scope))
        for figure, metric in library.metrics.items()
    }
    if live := library.metrics.get("live"):
        figures[COLLECTIONS] = added(f"changes({_selector(live, scope)}{period})")
    return " or ".join(
        f'label_replace({query},"{_FIGURE}","{figure}","","")' for figure, query in figures.items()
    )
