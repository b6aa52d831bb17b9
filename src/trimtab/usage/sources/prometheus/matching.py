"""Decides from labels and samples, with no I/O, whether series come from this cluster."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from trimtab.base.grouping import group_by
from trimtab.base.series import Mask, Scraped
from trimtab.base.times import HOUR, SECOND
from trimtab.usage.profiling.duplicates import RUN_LABELS, SCHEME_LABEL
from trimtab.usage.profiling.symptoms import near
from trimtab.usage.samples import LONGEST_SCRAPE
from trimtab.usage.sources.prometheus.live_pods import (
    NODE_LABELS,
    Match,
    container_id,
    pod_uid,
    without_port,
)
from trimtab.usage.sources.prometheus.naming import CLUSTER_LABELS, CPU, SUBJECT_LABELS
from trimtab.usage.sources.prometheus.series import Labels, Matcher

_OF_A_CONTAINER = RUN_LABELS | SUBJECT_LABELS | {"__name__", "cpu", "uid", "pod_uid", "k8s_pod_uid"}
# OpenTelemetry's attributes of a workload, and the metadata that GKE can add.
_OF_A_WORKLOAD = re.compile(
    "k8s[._](namespace|pod|container|deployment|replicaset|statefulset|daemonset|job|cronjob)[._]"
    "|container[._]|service[._](name|namespace|version|instance)|metadata_"
)
_KUBERNETES_OWN = re.compile("kubernetes_io_|k8s_io_")  # a Node's label, copied by the scraper
# Two scrapes of one container differ far less than this.
_OTHER_RATIO, _OTHER_CORES = 1.5, 0.01
# They read the same CPU counter, so over some hours their means are all but equal.
_CLOSE_RATIO, _LONG = 1.1, 3 * HOUR


class PodSeries(NamedTuple):
    """A series' labels, the container that they name, and how they compare with the live pod."""

    namespace: str
    pod: str
    container: str  # empty in kube-state-metrics' series of a pod
    labels: Labels
    match: Match


class Proof(IntEnum):
    """The strength of the evidence that a set of series comes from this cluster."""

    NONE = 0
    NAME = 1  # only a pod's name, which another cluster's StatefulSet may have too
    LIKELY = 2  # the same node, or a random pod name
    ID = 3  # a pod's UID, or a container's id


# The strongest kind of evidence decides, whether it is for or against.
_PROOF_BY_MATCH = {
    Match.SAME_ID: Proof.ID,
    Match.OTHER_UID: Proof.NONE,
    Match.SAME_NODE: Proof.LIKELY,
    Match.OTHER_NODE: Proof.NONE,
    Match.RANDOM_NAME: Proof.LIKELY,
    Match.SAME_NAME: Proof.NAME,
}


def proof_of(series: Iterable[PodSeries]) -> Proof:
    matches = {each.match for each in series}
    return next((proof for match, proof in _PROOF_BY_MATCH.items() if match in matches), Proof.NONE)


@dataclass(frozen=True)
class LabelGroup:
    """The usage series that have one value of a label, or several for the same containers."""

    values: frozenset[str]
    usage: Sequence[PodSeries]
    proof: Proof


def target_of(labels: Labels, *, with_node: bool = False) -> frozenset[tuple[str, str]]:
    """Returns the labels that say who scraped a series, as opposed to what it measures."""
    return frozenset(
        [(name, labels[name]) for name in _target_label_names(tuple(labels), with_node)]
    )


@lru_cache(maxsize=256)
def _target_label_names(names: tuple[str, ...], with_node: bool) -> list[str]:
    """Picks the target labels' names. It is cached, since thousands of series share them."""
    # OpenTelemetry makes `job` of a workload's service.name, so there it does not name a scraper.
    skipped = (SCHEME_LABEL, "job") if SCHEME_LABEL in names else ()
    own = (name for name in names if _is_target_label(name) and name not in skipped)
    return [name for name in own if with_node or not _is_node_label(name)]


def _is_target_label(label: str) -> bool:
    return label not in _OF_A_CONTAINER and not _OF_A_WORKLOAD.match(label)


def _is_node_label(label: str) -> bool:
    return label in NODE_LABELS or label == "instance" or bool(_KUBERNETES_OWN.search(label))


def varying_labels(
    usage: Sequence[PodSeries], state: Sequence[PodSeries], nodes: set[str]
) -> list[str]:
    """Returns the labels whose values differ and so could tell clusters apart, likeliest first."""
    targets = [dict(target) for target in {target_of(each.labels) for each in usage}]
    values = {label: {each.get(label, "") for each in targets} for label in set().union(*targets)}
    varying = (
        k for k, own in values.items() if len(own) > 1 and not nodes & {*map(without_port, own)}
    )
    on_state = {label for each in state for label in each.labels}
    return sorted(
        varying, key=lambda k: (k not in CLUSTER_LABELS, k not in on_state, len(values[k]), k)
    )


def groups_by(
    label: str, usage: Sequence[PodSeries], state: Sequence[PodSeries]
) -> list[LabelGroup]:
    """Groups series by a label's value, with the group that is most surely ours first.

    Values that share a pod's UID or a container's id, as an HA pair's do, form one group.
    """
    joined: dict[str, frozenset[str]] = {}
    first_value: dict[str, str] = {}
    for each in usage:
        value = each.labels.get(label, "")
        joined.setdefault(value, frozenset([value]))
        for key in filter(None, (pod_uid(each.labels), container_id(each.labels))):
            if (other := first_value.setdefault(key, value)) not in joined[value]:
                both = joined[value] | joined[other]
                joined |= dict.fromkeys(both, both)
    by_values = group_by(usage, lambda each: joined[each.labels.get(label, "")])
    # Where no series of kube-state-metrics has the label, its absence from them says nothing.
    state = state if any(label in each.labels for each in state) else ()
    groups = []
    for values, own in by_values.items():
        by_id = (s for s in state if s.match in (Match.SAME_ID, Match.OTHER_UID))
        has_ids = any(each.match in (Match.SAME_ID, Match.OTHER_UID) for each in own)
        more = [] if has_ids else [s for s in by_id if s.labels.get(label, "") in values]
        groups.append(LabelGroup(values, own, proof_of([*own, *more])))
    return sorted(groups, key=lambda group: (-group.proof, sorted(group.values)))


def names_two_clusters(label: str, one: LabelGroup, other: LabelGroup) -> bool:
    """Whether a label tells two groups' clusters apart, with no need of other evidence.

    It does not if it is only missing from one exporter's series, since each has labels of its own.
    """
    ours, theirs = ({s.labels.get(SCHEME_LABEL) for s in group.usage} for group in (one, other))
    is_missing = ours.isdisjoint(theirs) and "" in one.values | other.values
    return label in CLUSTER_LABELS and not is_missing


def may_be_gone_pods(label: str, group: LabelGroup, state: Sequence[PodSeries]) -> bool:
    """Whether a group with no live pod may be our deleted pods, as of a removed node pool."""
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


def listed_separately(
    label: str, one: LabelGroup, other: LabelGroup, state: Sequence[PodSeries]
) -> bool:
    """Whether each group has a kube-state-metrics of its own, with no pod in common."""
    ours, theirs = (
        {
            (s.namespace, s.pod, pod_uid(s.labels))
            for s in state
            if s.labels.get(label, "") in group.values
        }
        for group in (one, other)
    )
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def cluster_matcher(label: str, kept: set[str], dropped: set[str]) -> Matcher:
    """Returns the matcher that keeps our series and drops the other clusters'.

    If we have several values, other namespaces may have yet more, so it names the dropped ones.
    """
    if len(kept) == 1:
        return Matcher(label, "=", min(kept))
    return Matcher.any_of(label, sorted(dropped))._replace(operator="!~")


def are_different(one: Scraped, other: Scraped, least: int) -> bool | None:
    """Whether two series with the same names measure two different containers.

    Returns None if they ran side by side for less than `least` milliseconds.
    """
    shared = _scrapes_beside(one, other), _scrapes_beside(other, one)
    lengths = [
        int(np.diff(s.readings.times)[at].sum()) for s, at in zip((one, other), shared, strict=True)
    ]
    if min(lengths) < max(1, least):
        return None
    for identity in (pod_uid, container_id):
        if all(ids := (identity(one.labels), identity(other.labels))):
            return ids[0] != ids[1]
    values = one.readings.values, other.readings.values
    if one.labels.get("__name__") != CPU:
        medians = [float(np.median(v[1:][at])) for v, at in zip(values, shared, strict=True)]
        return disagree(medians[0], medians[1])
    cores = [
        float(np.diff(v)[at].clip(0).sum()) / length * SECOND
        for v, at, length in zip(values, shared, lengths, strict=True)
    ]
    return disagree(cores[0], cores[1], _CLOSE_RATIO if min(lengths) >= _LONG else _OTHER_RATIO)


def _scrapes_beside(one: Scraped, other: Scraped) -> Mask:
    """Marks the intervals between one series' samples during which the other was scraped too."""
    times, others = one.readings.times, other.readings.times
    seen = near(times, others) & (others[0] <= times) & (times <= others[-1])
    steps = np.diff(times)
    longest = max(LONGEST_SCRAPE, 2 * int(np.median(steps))) if len(steps) else 0
    shared: Mask = seen[:-1] & seen[1:] & (steps <= longest)  # a longer one is a gap
    return shared


def disagree(one: float, other: float, ratio: float = _OTHER_RATIO) -> bool:
    """Whether two means of CPU or memory cannot be of the same container."""
    return max(one, other) > ratio * min(one, other) + _OTHER_CORES
