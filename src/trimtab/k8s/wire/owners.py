"""Finds the owners of listed objects, and guesses by name those that were not listed."""

import re
from collections import Counter
from collections.abc import Mapping

from msgspec import structs

from trimtab.k8s.owners import managing_owner
from trimtab.k8s.ownership import SCHEDULED_JOB
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, Pod

_HASH_LABELS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
_RANDOM_SUFFIX = re.compile(r"-[bcdfghjklmnpqrstvwxz2456789]{5}")


def without_group(key: Owner) -> Owner:
    return Owner(key.kind.partition(".")[0], key.name)


def owner_reference(metadata: api.Metadata) -> api.OwnerReference | None:
    return managing_owner(metadata.owner_references)


def likely_parent(child: Owner, pod_labels: Mapping[str, str]) -> Owner | None:
    """Guesses the owner of a ReplicaSet or Job that was not listed, from its name."""
    if child.kind == "ReplicaSet":
        stem, _, suffix = child.name.rpartition("-")
        for label, kind in _HASH_LABELS.items():
            if pod_labels.get(label) == suffix:
                return Owner(kind, stem)
    if child.kind == "Job" and (match := SCHEDULED_JOB.fullmatch(child.name)):
        return Owner("CronJob", match[1])
    return None


def is_named_after(pod: str, owner: Owner) -> bool:
    return pod.startswith(owner.name) and bool(_RANDOM_SUFFIX.fullmatch(pod, len(owner.name)))


def with_plain_kinds(namespace: Namespace) -> Namespace:
    """A kind keeps its API group only where two workloads would otherwise share a name."""
    plain = [without_group(each.key) for each in namespace.workloads]
    counts = Counter(plain)
    renamed = {
        workload.key: key
        for workload, key in zip(namespace.workloads, plain, strict=True)
        if key != workload.key and counts[key] == 1 and key not in namespace.parents
    }
    if not renamed:
        return namespace

    def moved(pod: Pod) -> Pod:
        return structs.replace(pod, owner=renamed[pod.owner]) if pod.owner in renamed else pod

    workloads = (
        structs.replace(w, kind=renamed.get(w.key, w.key).kind, pods=tuple(map(moved, w.pods)))
        for w in namespace.workloads
    )
    parents = {child: renamed.get(parent, parent) for child, parent in namespace.parents.items()}
    return structs.replace(namespace, workloads=tuple(workloads), parents=parents)
