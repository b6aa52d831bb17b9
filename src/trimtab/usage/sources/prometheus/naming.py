"""Describes the metrics and labels under which a backend has this cluster's series."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from trimtab.base.notes import some_of
from trimtab.usage.sources.prometheus.series import Labels, Matcher

CPU = "container_cpu_usage_seconds_total"
MEMORY = "container_memory_working_set_bytes"
START_TIME = "container_start_time_seconds"
PERIODS = "container_cpu_cfs_periods_total"
THROTTLED = "container_cpu_cfs_throttled_periods_total"
RSS = "container_memory_rss"
ACTIVE_FILE = "container_memory_total_active_file_bytes"
CACHE = "container_memory_cache"
POD_MEMORY = "pod_memory_working_set_bytes"
# The names by which trimtab's code asks for usage, whichever scheme the backend has it under.
USAGE_METRICS = (CPU, MEMORY, START_TIME, PERIODS, THROTTLED, RSS, ACTIVE_FILE, CACHE, POD_MEMORY)
POD_OWNER = "kube_pod_owner"
CADVISOR = "cadvisor"

LABEL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_./-]*")

# Without honor_labels, `namespace` is the scraper's own and the real one is `exported_namespace`.
_SPELLINGS = {
    "namespace": (
        *("exported_namespace", "container_label_io_kubernetes_pod_namespace", "namespace"),
        *("k8s_namespace_name", "kubernetes_namespace", "k8s.namespace.name"),
    ),
    "pod": (
        *("exported_pod", "container_label_io_kubernetes_pod_name", "pod"),
        *("pod_name", "k8s_pod_name", "kubernetes_pod_name", "k8s.pod.name"),
    ),
    "container": (
        *("exported_container", "container_label_io_kubernetes_container_name", "container"),
        *("container_name", "k8s_container_name", "k8s.container.name"),
    ),
}
ROLES = tuple(_SPELLINGS)
SUBJECT_LABELS = frozenset(label for labels in _SPELLINGS.values() for label in labels)
NOT_EXPORTED = Matcher("exported_namespace", "=", "")
_SAMPLED_CHARACTERS = 600  # of namespaces' names; with each spelling, the URL stays under 8 KiB


@dataclass(frozen=True)
class LabelNames:
    """The labels that name a namespace, pod and container in the series of one exporter."""

    namespace: str = "namespace"
    pod: str = "pod"
    container: str = "container"
    found: bool = False  # whether the backend has its series at all

    def subject_of(self, labels: Mapping[str, str]) -> tuple[str, str, str]:
        """Returns the namespace, pod and container that a series is about."""
        get = labels.get
        return get(self.namespace, ""), get(self.pod, ""), get(self.container, "")

    @property
    def only_containers(self) -> tuple[Matcher, ...]:
        """The matchers that leave out the pod's own cgroup and the pause container."""
        return Matcher(self.container, "!=", ""), Matcher(self.container, "!=", "POD")

    def container_of(self, labels: Mapping[str, str]) -> str:
        # Owner series, from which these names are learnt, have no container of their own.
        spellings = ("exported_container", self.container, *_SPELLINGS["container"])
        return next((labels[each] for each in spellings if each in labels), "")


class StoredMetric(NamedTuple):
    """A usage metric's name in the backend, and what its values mean."""

    name: str
    scale: float = 1  # turns a value into seconds, cores or bytes
    is_rate: bool = False  # CPU as a gauge of cores, rather than a counter of seconds
    matchers: tuple[Matcher, ...] = ()


class Exporter(NamedTuple):
    """A naming scheme that the backend has series of, with the labels that those series have."""

    scheme: str
    metrics: Mapping[str, StoredMetric]  # by their names in USAGE_METRICS
    names: LabelNames
    run: str = ""  # the label that does the work of cAdvisor's `id`


class ReceiverNames(NamedTuple):
    """The metrics and labels of OpenTelemetry's k8s_cluster receiver in this backend."""

    restarts: str
    limit: str
    request: str
    labels: LabelNames


@dataclass(frozen=True)
class Naming:
    """How to select this cluster's series: the names of each exporter, and fixed matchers."""

    exporters: tuple[Exporter, ...]  # of usage; if none was found, only cAdvisor
    state: LabelNames  # kube-state-metrics'
    receiver: ReceiverNames | None  # only where there is no kube-state-metrics
    cluster: tuple[Matcher, ...]  # every selector has these
    # The usage series that were examined.
    sample: Sequence[Labels] = field(default=(), compare=False)
    optional_metrics: frozenset[str] = frozenset()  # of those asked about, what it may have
    problems: tuple[str, ...] = ()  # sentences on usage series that cannot be used, with the fix

    @property
    def usage(self) -> LabelNames:
        """The first exporter's label names, to which those of the others are translated."""
        return self.exporters[0].names

    @property
    def schemes(self) -> tuple[str, ...]:
        """The names of the schemes that were found."""
        return tuple(dict.fromkeys(each.scheme for each in self.exporters if each.names.found))

    def has(self, metric: str) -> bool:
        """Whether a scheme in use has a name for this one of USAGE_METRICS."""
        return any(metric in each.metrics for each in self.exporters)

    @property
    def identity(self) -> object:
        """Everything here that decides which series are read, for the cache's key."""
        names = [(each.namespace, each.pod, each.container) for each in (self.usage, self.state)]
        others = [repr(each) for each in self.exporters if each.scheme != CADVISOR]
        if others or self.receiver:
            return names, sorted(self.cluster), self.schemes, others, repr(self.receiver)
        return names, sorted(self.cluster)

    def scope(self, names: LabelNames, namespace: str) -> tuple[Matcher, ...]:
        """Returns the matchers for one exporter's series of a namespace in this cluster."""
        return Matcher(names.namespace, "=", namespace), *self.cluster


def quoted_list(values: Iterable[str]) -> str:
    return some_of([repr(value) for value in sorted(values)], 50)


def spellings(role: str, chosen: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the labels that may name a namespace, pod or container, the user's choice first."""
    return (chosen[role], *_SPELLINGS[role]) if role in chosen else _SPELLINGS[role]


def guess_subject(labels: Labels, chosen: Mapping[str, str]) -> tuple[str, str, str]:
    """Returns a series' namespace, pod and container, before the label names are known."""
    namespace, pod, container = (
        next((labels[each] for each in spellings(role, chosen) if each in labels), "")
        for role in ROLES
    )
    return namespace, pod, container


def fitting_a_url(namespaces: Sequence[str]) -> Sequence[str]:
    """Returns as many of the first namespaces as one request can name."""
    lengths = accumulate(len(name) + 3 for name in namespaces)
    return namespaces[: sum(length <= _SAMPLED_CHARACTERS for length in lengths)]


# Series that differ in one of these are of different clusters, unless they share a pod's UID. Any
# other label needs evidence.
CLUSTER_LABELS = (
    *("cluster", "cluster_name", "clusterName", "cluster_id", "k8s_cluster", "k8s_cluster_name"),
    *("kubernetes_cluster", "kube_cluster", "tenant_id", "__tenant_id__"),
    *("k8s.cluster.name", "k8s_cluster_uid", "k8s.cluster.uid"),
)
