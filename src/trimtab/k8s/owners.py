"""Decides which owner manages an object, and walks from a pod's owner up to its workload.

The rules and the walk are the same whether the objects come from a snapshot, an informer or a GET.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from trimtab.k8s.workloads import ObjectReference, Owner

T = TypeVar("T")

API_VERSIONS = {  # of the kinds that trimtab lists
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Pod", "ReplicationController"), "v1"),
    "Rollout": "argoproj.io/v1alpha1",
}
REPLICA_SETS = ("ReplicaSet", "ReplicationController")
INTERMEDIATE = (*REPLICA_SETS, "Job")  # between a pod and its workload
_LONGEST_CHAIN = 8  # objects can own each other, so the walk needs a bound


def owner_chain(start: T | None, owner_of: Callable[[T], T | None]) -> Iterator[T]:
    """Yields `start`, its owner, that one's owner, and so on.

    It asks for an object's owner only after yielding the object, so the caller can fetch it first.
    """
    for _ in range(_LONGEST_CHAIN):
        if start is None:
            return
        yield start
        start = owner_of(start)


def is_well_known(api_version: str, kind: str) -> bool:
    """Whether trimtab lists this kind. A kind of the same name in another API group is not it."""
    group = api_version.rpartition("/")[0]
    # A custom group has a dot. Without one it is a built-in, perhaps by an old name.
    return kind in API_VERSIONS and ("." not in group or API_VERSIONS[kind].startswith(f"{group}/"))


def key_of(reference: ObjectReference) -> Owner:
    """Returns the object's kind and name, with the API group if the kind only looks built-in.

    OpenKruise's StatefulSet, for example, gets the kind `StatefulSet.apps.kruise.io`.
    """
    kind, group = reference.kind, reference.api_version.rpartition("/")[0]
    foreign = kind in API_VERSIONS and not is_well_known(reference.api_version, kind)
    return Owner(f"{kind}.{group}" if foreign else kind, reference.name)


def without_group(key: Owner) -> Owner:
    return Owner(key.kind.partition(".")[0], key.name)


def managing_owner(references: Iterable[ObjectReference] | None) -> ObjectReference | None:
    """Returns the controller reference, else the first likely owner (some operators mark none)."""
    likely = filter(_may_manage, references or ())
    return max(likely, key=lambda each: bool(each.controller), default=None)


def _may_manage(reference: ObjectReference) -> bool:
    """Whether this owner can be a controller. Nodes and clean-up owners like ConfigMaps cannot."""
    group = reference.api_version.rpartition("/")[0]
    if "." in group and not group.endswith(".k8s.io"):
        return True
    if reference.controller:
        return reference.kind != "Node"
    return reference.kind in API_VERSIONS and reference.kind != "Pod"


def is_part_of(kind: str, owner_kind: str) -> bool:
    """Whether the pods of an object count as its owner's. Both kinds are as `key_of` gives them.

    A StatefulSet is a workload even where an operator's resource owns it. So is a Job that a
    Deployment owns, such as a migration.
    """
    if kind == "Job":
        return owner_kind == "CronJob" or owner_kind not in API_VERSIONS
    return kind in INTERMEDIATE
