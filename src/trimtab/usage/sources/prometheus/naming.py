"""Finds out which labels name a series' namespace, pod and container in this metrics backend."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.base.tasks import together
from trimtab.base.times import HOUR, Span
from trimtab.cluster.client.failures import one_line
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.series import Labels, Matcher, Selector

CPU = "container_cpu_usage_seconds_total"
MEMORY = "container_memory_working_set_bytes"
START_TIME = "container_start_time_seconds"
POD_OWNER = "kube_pod_owner"

LABEL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")

# Without honor_labels, `namespace` is the scraper's own and the real one is `exported_namespace`.
_SPELLINGS = {
    "namespace": (
        *("exported_namespace", "container_label_io_kubernetes_pod_namespace", "namespace"),
        *("k8s_namespace_name", "kubernetes_namespace"),
    ),
    "pod": (
        *("exported_pod", "container_label_io_kubernetes_pod_name", "pod"),
        *("pod_name", "k8s_pod_name", "kubernetes_pod_name"),
    ),
    "container": (
        *("exported_container", "container_label_io_kubernetes_container_name", "container"),
        *("container_name", "k8s_container_name"),
    ),
}
ROLES = tuple(_SPELLINGS)
_STATE_ROLES = ("namespace", "pod")
SUBJECT_LABELS = frozenset(label for labels in _SPELLINGS.values() for label in labels)
_EXPORTED = frozenset({"exported_namespace", "exported_pod"})
_NOT_EXPORTED = Matcher("exported_namespace", "=", "")
# kube-state-metrics has these, and the exporters that repeat some of its series do not.
_ONLY_STATE_METRICS = (
    *("kube_pod_info", "kube_replicaset_owner", "kube_job_owner"),
    "kube_pod_container_status_last_terminated_reason",
)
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


@dataclass(frozen=True)
class Naming:
    """How to select this cluster's series: the label names of each exporter, and fixed matchers."""

    usage: LabelNames = LabelNames()  # cAdvisor's
    state: LabelNames = LabelNames()  # kube-state-metrics'
    cluster: tuple[Matcher, ...] = ()  # every selector has these
    sample: Sequence[Labels] = field(
        default=(), compare=False
    )  # the usage series that were examined

    @property
    def identity(self) -> object:
        """Everything here that decides which series are read, for the cache's key."""
        names = [(each.namespace, each.pod, each.container) for each in (self.usage, self.state)]
        return names, sorted(self.cluster)

    def scope(self, names: LabelNames, namespace: str) -> tuple[Matcher, ...]:
        """Returns the matchers for one exporter's series of a namespace in this cluster."""
        return Matcher(names.namespace, "=", namespace), *self.cluster


def quoted_list(values: Iterable[str]) -> str:
    return some_of([repr(value) for value in sorted(values)], 50)


async def detect_naming(
    backend: Backend,
    namespaces: Sequence[str],
    window: Span,
    *,
    chosen: Mapping[str, str],
    cluster: tuple[Matcher, ...],
) -> Naming:
    """Detects the backend's label names. `namespaces` go busiest first; `chosen` is the user's."""

    async def sample(metric: str, matchers: tuple[Matcher, ...]) -> list[Labels]:
        return await _sample(backend, metric, namespaces, window, chosen, matchers)

    usage, state = await together(sample(MEMORY, cluster), sample(POD_OWNER, cluster))
    if cluster and not usage and (stored := _as_stored(cluster, await backend.external_labels())):
        cluster = stored
        usage, state = await together(sample(MEMORY, cluster), sample(POD_OWNER, cluster))
    if cluster and not usage and (others := await sample(MEMORY, ())):
        raise _no_such_cluster(cluster, others)
    every_series = usage
    usage = _without_repeats(usage, namespaces, chosen, ())
    if any(labels.keys() & _EXPORTED for labels in state):
        exclusive = await _only_state_metrics(backend, namespaces, window, cluster)
        if any(not labels.keys() & _EXPORTED for labels in exclusive):
            state = [*state, *await sample(POD_OWNER, (*cluster, _NOT_EXPORTED))]
        state = _without_repeats(state, namespaces, chosen, exclusive)
    names = _names(usage, chosen, ROLES)
    if usage and not (names.found and all(getattr(names, r) == chosen[r] for r in chosen)):
        raise InputError(
            f"cannot tell which labels of {MEMORY} name the namespace, pod and container; it has: "
            f"{_labels_of(usage)}. Name them like --label-name pod=LABEL"
        )
    state_names = _names(state, chosen, _STATE_ROLES)
    if _NOT_EXPORTED.label not in (names.namespace, state_names.namespace):
        # Repeated series would pass for those of the pod that repeats them.
        cluster = (*cluster, _NOT_EXPORTED)
    return Naming(names, state_names, cluster, every_series)


def _without_repeats(
    series: list[Labels],
    namespaces: Sequence[str],
    chosen: Mapping[str, str],
    exclusive: Sequence[Labels],
) -> list[Labels]:
    """Keeps the real exporter's series, where some have `exported_*` labels and some do not.

    OpenCost, for one, repeats a few series of kube-state-metrics, and either may be scraped without
    honor_labels. `exclusive` has series that only the real exporter gives.
    """

    def target(labels: Labels) -> tuple[str | None, ...]:
        return tuple(map(labels.get, ("job", "instance", "namespace", "pod")))

    exported = [labels for labels in series if labels.keys() & _EXPORTED]
    # A series about no pod, such as the node's own cgroup, has only its scrape target's labels.
    targets = set(map(target, exported))
    plain = [s for s in series if not s.keys() & _EXPORTED and target(s) not in targets]

    def weight(own: list[Labels]) -> tuple[bool, int, int]:
        is_exported = own is exported
        metrics = {
            s.get("__name__") for s in exclusive if bool(s.keys() & _EXPORTED) == is_exported
        }
        subjects = (guess_subject(labels, chosen) for labels in own)
        return bool(own), len(metrics), len({at[:2] for at in subjects if at[0] in namespaces})

    return max(plain, exported, key=weight) if exported else series


async def _only_state_metrics(
    backend: Backend, namespaces: Sequence[str], window: Span, cluster: tuple[Matcher, ...]
) -> list[Labels]:
    selectors = [
        Selector(metric, (Matcher.any_of(label, namespaces[:3]), *cluster))
        for metric in _ONLY_STATE_METRICS
        for label in ("namespace", "exported_namespace")
    ]
    return await backend.label_sets(
        selectors, Span(max(window.start, window.end - HOUR), window.end)
    )


def _as_stored(cluster: tuple[Matcher, ...], external: Labels) -> tuple[Matcher, ...] | None:
    """Empties the matchers on external labels, which stored series lack. None if there are none."""
    stored = tuple(
        each._replace(value="") if external.get(each.label) == each.value else each
        for each in cluster
    )
    return stored if stored != cluster else None


def _no_such_cluster(cluster: Sequence[Matcher], series: Sequence[Labels]) -> InputError:
    def choices(label: str) -> str:
        values = {labels.get(label, "") for labels in series}
        if any(values):
            return f"{label} is one of {quoted_list(values)}"
        return f"there is no label {label}, only {_labels_of(series)}"

    found = "; ".join(choices(each.label) for each in cluster)
    return InputError(f"no {MEMORY} matches --cluster-label: {found}. Change it, or leave it out")


def _labels_of(series: Iterable[Labels]) -> str:
    names = sorted({label for labels in series for label in labels} - {"__name__"})
    return one_line(", ".join(names))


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


def _names(
    series: Sequence[Labels], chosen: Mapping[str, str], needed: Sequence[str]
) -> LabelNames:
    present = {label for labels in series for label in labels}
    names = {
        role: label
        for role in ROLES
        if (label := next((each for each in spellings(role, chosen) if each in present), None))
    }
    if "container" not in needed:
        names["container"] = chosen.get("container", "container")
    return LabelNames(**names, found=all(role in names for role in needed))


async def _sample(
    backend: Backend,
    metric: str,
    namespaces: Sequence[str],
    window: Span,
    chosen: Mapping[str, str],
    cluster: tuple[Matcher, ...],
) -> list[Labels]:
    """Lists some label sets of a metric, widening the search only as needed, as lists are huge."""

    def within(names: Sequence[str]) -> list[Selector]:
        return [
            Selector(metric, (Matcher.any_of(label, names), *cluster))
            for label in spellings("namespace", chosen)
        ]

    lately = Span(max(window.start, window.end - HOUR), window.end)
    anywhere = [Selector(metric, cluster)]
    needed = ROLES if metric == MEMORY else _STATE_ROLES
    found: list[Labels] = []
    for selectors, span in (
        (within(namespaces[:1]), lately),
        (within(namespaces[:1]), window),
        (within(fitting_a_url(namespaces)), window),
        (anywhere, lately),
    ):
        found = await backend.label_sets(selectors, span) or found
        # A pod that has not started has series, but none with a container.
        if _names(found, chosen, needed).found:
            break
    return found or await backend.label_sets(anywhere, window)


# Series that differ in one of these are of different clusters, unless they share a pod's UID. Any
# other label needs evidence.
CLUSTER_LABELS = (
    *("cluster", "cluster_name", "clusterName", "cluster_id", "k8s_cluster", "k8s_cluster_name"),
    *("kubernetes_cluster", "kube_cluster", "tenant_id", "__tenant_id__"),
)
