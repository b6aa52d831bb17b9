"""Sorts series by the labels that may say which cluster they came from. Nothing here does I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from trimtab.model.times import SECOND, Span
from trimtab.profiling.duplicates import RUN_LABELS
from trimtab.profiling.samples import Scraped, within
from trimtab.sources.prometheus.live_pods import NODE_LABELS, Match, container_id, host_of, pod_uid
from trimtab.sources.prometheus.naming import CPU, PLACE_LABELS
from trimtab.sources.prometheus.series import Labels, Matcher

# Series that differ in one of these are of different clusters, unless they share a pod's UID. Any
# other label needs evidence.
CLUSTER_LABELS = (
    *("cluster", "cluster_name", "clusterName", "cluster_id", "k8s_cluster", "k8s_cluster_name"),
    *("kubernetes_cluster", "kube_cluster", "tenant_id", "__tenant_id__"),
)
_OF_A_CONTAINER = RUN_LABELS | PLACE_LABELS | {"__name__", "cpu", "uid", "pod_uid", "k8s_pod_uid"}
_KUBERNETES_OWN = re.compile("kubernetes_io_|k8s_io_")  # a Node's label, copied by the scraper
# Two scrapes of one container differ far less than this.
_OTHER_RATIO, _OTHER_CORES = 1.5, 0.01


class Series(NamedTuple):
    namespace: str
    pod: str
    container: str  # empty in kube-state-metrics' series of a pod
    labels: Labels
    match: Match


class Proof(IntEnum):
    """How well some series are shown to be this cluster's."""

    NONE = 0
    NAME = 1  # which another cluster's StatefulSet may have too
    LIKELY = 2
    ID = 3


# The strongest kind of evidence decides, whether it is for or against.
_PROOFS = {
    Match.SAME_ID: Proof.ID,
    Match.OTHER_UID: Proof.NONE,
    Match.SAME_NODE: Proof.LIKELY,
    Match.OTHER_NODE: Proof.NONE,
    Match.RANDOM_NAME: Proof.LIKELY,
    Match.SAME_NAME: Proof.NAME,
}


def proof_of(series: Iterable[Series]) -> Proof:
    matches = {each.match for each in series}
    return next((proof for match, proof in _PROOFS.items() if match in matches), Proof.NONE)


@dataclass(frozen=True)
class Group:
    """The usage series with some values of one label, which describe the same containers."""

    values: frozenset[str]
    usage: Sequence[Series]
    proof: Proof


def origin_of(labels: Labels, *, with_node: bool = False) -> frozenset[tuple[str, str]]:
    """The labels that say who scraped a series, and not what it measures."""
    return frozenset(
        pair
        for pair in labels.items()
        if _is_scrapers(pair[0]) and (with_node or not _is_nodes(pair[0]))
    )


def _is_scrapers(label: str) -> bool:
    return label not in _OF_A_CONTAINER and not label.startswith("container_label_")


def _is_nodes(label: str) -> bool:
    return label in NODE_LABELS or label == "instance" or bool(_KUBERNETES_OWN.search(label))


def varying_labels(usage: Sequence[Series], state: Sequence[Series], nodes: set[str]) -> list[str]:
    """Those that could tell clusters apart, the likeliest first."""
    origins = [dict(origin) for origin in {origin_of(each.labels) for each in usage}]
    values = {label: {each.get(label, "") for each in origins} for label in set().union(*origins)}
    varying = (k for k, own in values.items() if len(own) > 1 and not nodes & {*map(host_of, own)})
    on_state = {label for each in state for label in each.labels}
    return sorted(
        varying, key=lambda k: (k not in CLUSTER_LABELS, k not in on_state, len(values[k]), k)
    )


def groups_by(label: str, usage: Sequence[Series], state: Sequence[Series]) -> list[Group]:
    """The best proven first. Values that share a pod's UID or a container's id are one group."""
    joined: dict[str, frozenset[str]] = {}
    first_value: dict[str, str] = {}
    for each in usage:
        value = each.labels.get(label, "")
        joined.setdefault(value, frozenset([value]))
        for key in filter(None, (pod_uid(each.labels), container_id(each.labels))):
            if (other := first_value.setdefault(key, value)) not in joined[value]:
                both = joined[value] | joined[other]
                joined |= dict.fromkeys(both, both)
    members = defaultdict(list)
    for each in usage:
        members[joined[each.labels.get(label, "")]].append(each)
    # Where no series of kube-state-metrics has the label, its absence from them says nothing.
    state = state if any(label in each.labels for each in state) else ()
    groups = []
    for values, own in members.items():
        by_id = (s for s in state if s.match in (Match.SAME_ID, Match.OTHER_UID))
        has_ids = any(each.match in (Match.SAME_ID, Match.OTHER_UID) for each in own)
        more = [] if has_ids else [s for s in by_id if s.labels.get(label, "") in values]
        groups.append(Group(values, own, proof_of([*own, *more])))
    return sorted(groups, key=lambda group: (-group.proof, sorted(group.values)))


def may_be_gone_pods(label: str, group: Group, state: Sequence[Series]) -> bool:
    """Whether a group with no live pod can be ours, such as the pods of a removed node pool."""
    ours = {each.labels.get(label, "") for each in state if proof_of([each])} - group.values
    listed = [each for each in state if each.labels.get(label, "") in ours]
    if any(label in s.labels and s.labels[label] in group.values for s in state):
        return False
    uids = {pod_uid(each.labels) for each in listed} - {None}
    names = {(each.namespace, each.pod) for each in listed}
    if all(
        uid in uids if uids and (uid := pod_uid(each.labels)) else each[:2] in names
        for each in group.usage
    ):
        return True
    copies_nodes = any(map(_KUBERNETES_OWN.search, group.usage[0].labels))
    return copies_nodes and not any(label in each.labels for each in state)


def selecting(label: str, kept: set[str], dropped: set[str]) -> Matcher:
    """With several values of our own, as of an HA pair, more may turn up in other namespaces."""
    if len(kept) == 1:
        return Matcher(label, "=", min(kept))
    return Matcher.any_of(label, sorted(dropped))._replace(operator="!~")


def are_different(one: Scraped, other: Scraped, least: int) -> bool | None:
    """Whether two series with the same names measure two containers.

    None if they ran side by side for less than `least` milliseconds.
    """
    times = one.readings.times, other.readings.times
    first, last = max(int(each[0]) for each in times), min(int(each[-1]) for each in times)
    if last - first < least:
        return None
    for identity in (pod_uid, container_id):
        if all(ids := (identity(one.labels), identity(other.labels))):
            return ids[0] != ids[1]
    is_cpu = one.labels.get("__name__") == CPU
    means = []
    for each in (one, other):
        at, values = within(each.readings, Span(first, last + 1))
        if len(at) < 2:
            return None
        used = np.diff(values).clip(0).sum() / (at[-1] - at[0]) * SECOND
        means.append(float(used if is_cpu else np.median(values)))
    return disagree(means[0], means[1])


def disagree(one: float, other: float) -> bool:
    """Whether two means of CPU or memory cannot be of the same container."""
    return max(one, other) > _OTHER_RATIO * min(one, other) + _OTHER_CORES
