"""Which labels name a series' namespace, pod, container and cluster in this store."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from trimtab.kube.failures import one_line
from trimtab.model.errors import InputError
from trimtab.model.notes import some_of
from trimtab.model.times import HOUR, Span
from trimtab.sources.prometheus.client import Prometheus
from trimtab.sources.prometheus.series import Labels, Matcher, Selector
from trimtab.tasks import together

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
_CLUSTER_LABELS = (
    *("cluster", "cluster_name", "clusterName", "cluster_id", "k8s_cluster", "k8s_cluster_name"),
    *("kubernetes_cluster", "kube_cluster", "tenant_id", "__tenant_id__"),
)
_SAMPLED_CHARACTERS = 600  # of namespaces' names; with each spelling, the URL stays under 8 KiB


@dataclass(frozen=True)
class Names:
    """The label names of one exporter."""

    namespace: str = "namespace"
    pod: str = "pod"
    container: str = "container"
    found: bool = False  # whether the store has its series at all

    def container_of(self, labels: Mapping[str, str]) -> str:
        # Owner series, from which these names are learnt, have no container of their own.
        spellings = ("exported_container", self.container, *_SPELLINGS["container"])
        return next((labels[each] for each in spellings if each in labels), "")


@dataclass(frozen=True)
class Naming:
    usage: Names = Names()
    state: Names = Names()
    cluster: tuple[Matcher, ...] = ()

    @property
    def identity(self) -> object:
        """All that decides which series are read."""
        names = [(each.namespace, each.pod, each.container) for each in (self.usage, self.state)]
        return names, self.cluster


@dataclass
class ClusterCheck:
    """Refuses to mix the series of several clusters, whenever in the scan they turn up."""

    seen: dict[str, set[str]] = field(default_factory=dict)

    async def ensure_ours(self, label_sets: Iterable[Labels]) -> None:
        self.admit(label_sets)

    def admit(self, label_sets: Iterable[Labels]) -> None:
        for labels in label_sets:
            for label in labels.keys() & _CLUSTER_LABELS:
                self.seen.setdefault(label, set()).add(labels[label])
        for label, values in self.seen.items():
            _refuse_several(label, values)


def _refuse_several(label: str, values: set[str]) -> None:
    if len(values) > 1:
        raise InputError(
            f"the metrics store holds several clusters: {label} is one of {_listed(values)}; "
            f"choose with --cluster-label {label}=VALUE"
        )


def _listed(values: Iterable[str]) -> str:
    return some_of([repr(value) for value in sorted(values)], 50)


async def detect_naming(
    store: Prometheus,
    namespaces: Sequence[str],
    window: Span,
    *,
    chosen: Mapping[str, str],
    cluster: tuple[Matcher, ...],
    check: ClusterCheck,
) -> Naming:
    """Looks at a few series. `namespaces` come busiest first; `chosen` is the user's mapping."""

    async def sample(metric: str, matchers: tuple[Matcher, ...]) -> list[Labels]:
        return await _sample(store, metric, namespaces, window, chosen, matchers)

    usage, state = await together(sample(MEMORY, cluster), sample(POD_OWNER, cluster))
    if cluster and not usage and (stored := _as_stored(cluster, await store.external_labels())):
        cluster = stored
        usage, state = await together(sample(MEMORY, cluster), sample(POD_OWNER, cluster))
    if cluster and not usage and (others := await sample(MEMORY, ())):
        raise _no_such_cluster(cluster, others)
    # Where a store takes in other clusters' series, its own often have no such label.
    for label in _CLUSTER_LABELS:
        _refuse_several(label, {labels.get(label, "") for labels in usage})
    check.admit(usage)
    names = _names(usage, chosen, ROLES)
    if usage and not (names.found and all(getattr(names, r) == chosen[r] for r in chosen)):
        raise InputError(
            f"cannot tell which labels of {MEMORY} name the namespace, pod and container; it has: "
            f"{_labels_of(usage)}. Name them like --label-name pod=LABEL"
        )
    return Naming(names, _names(state, chosen, _STATE_ROLES), cluster)


def _as_stored(cluster: tuple[Matcher, ...], external: Labels) -> tuple[Matcher, ...] | None:
    """An external label stands for the series that lack it. None if no matcher names one."""
    stored = tuple(
        each._replace(value="") if external.get(each.label) == each.value else each
        for each in cluster
    )
    return stored if stored != cluster else None


def _no_such_cluster(cluster: Sequence[Matcher], series: Sequence[Labels]) -> InputError:
    def choices(label: str) -> str:
        values = {labels.get(label, "") for labels in series}
        if any(values):
            return f"{label} is one of {_listed(values)}"
        return f"there is no label {label}, only {_labels_of(series)}"

    found = "; ".join(choices(each.label) for each in cluster)
    return InputError(f"no {MEMORY} matches --cluster-label: {found}. Change it, or leave it out")


def _labels_of(series: Iterable[Labels]) -> str:
    names = sorted({label for labels in series for label in labels} - {"__name__"})
    return one_line(", ".join(names))


def _spellings(role: str, chosen: Mapping[str, str]) -> tuple[str, ...]:
    return (chosen[role], *_SPELLINGS[role]) if role in chosen else _SPELLINGS[role]


def _names(series: Sequence[Labels], chosen: Mapping[str, str], needed: Sequence[str]) -> Names:
    present = {label for labels in series for label in labels}
    names = {
        role: label
        for role in ROLES
        if (label := next((each for each in _spellings(role, chosen) if each in present), None))
    }
    if "container" not in needed:
        names["container"] = chosen.get("container", "container")
    return Names(**names, found=all(role in names for role in needed))


async def _sample(
    store: Prometheus,
    metric: str,
    namespaces: Sequence[str],
    window: Span,
    chosen: Mapping[str, str],
    cluster: tuple[Matcher, ...],
) -> list[Labels]:
    """Widens the search only while it must, since a whole store's list can be huge."""

    def within(names: Sequence[str]) -> list[Selector]:
        return [
            Selector(metric, (Matcher.any_of(label, names), *cluster))
            for label in _spellings("namespace", chosen)
        ]

    lengths = accumulate(len(name) + 3 for name in namespaces)
    several = namespaces[: sum(length <= _SAMPLED_CHARACTERS for length in lengths)]
    lately = Span(max(window.start, window.end - HOUR), window.end)
    anywhere = [Selector(metric, cluster)]
    needed = ROLES if metric == MEMORY else _STATE_ROLES
    found: list[Labels] = []
    for selectors, span in (
        (within(namespaces[:1]), lately),
        (within(namespaces[:1]), window),
        (within(several), window),
        (anywhere, lately),
    ):
        found = await store.label_sets(selectors, span) or found
        # A pod that has not started has series, but none with a container.
        if _names(found, chosen, needed).found:
            break
    return found or await store.label_sets(anywhere, window)
