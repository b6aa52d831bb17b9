"""The rules of ownership: which owner manages an object, and which one is a pod's workload.

They are the same whether the objects come from a snapshot, an informer or a GET.
"""

from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct

from trimtab.k8s.workloads import Owner

API_VERSIONS = {
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Pod", "ReplicationController"), "v1"),
    "Rollout": "argoproj.io/v1alpha1",
}
INTERMEDIATE = ("ReplicaSet", "ReplicationController", "Job")  # between a pod and its workload
LONGEST_CHAIN = 8  # objects can own each other, so every walk needs a bound


class OwnerReference(Struct, rename="camel", gc=False):
    kind: str
    name: str
    api_version: str = ""
    uid: str = ""
    controller: bool | None = None


class _Reference(Protocol):
    kind: str
    name: str
    api_version: str


def is_read(kind: str) -> bool:
    """Whether trimtab lists objects of this kind."""
    return kind in API_VERSIONS


def is_well_known(api_version: str, kind: str) -> bool:
    """Whether this is a kind that trimtab lists, and not its namesake in another API group."""
    group = api_version.rpartition("/")[0]
    # A custom group has a dot. Without one it is a built-in, perhaps by an old name.
    return is_read(kind) and ("." not in group or API_VERSIONS[kind].startswith(f"{group}/"))


def key_of(reference: _Reference) -> Owner:
    """Names the object, and keeps apart kinds of one name in different API groups.

    OpenKruise's StatefulSet, for example, gets the kind `StatefulSet.apps.kruise.io`.
    """
    kind, group = reference.kind, reference.api_version.rpartition("/")[0]
    foreign = is_read(kind) and not is_well_known(reference.api_version, kind)
    return Owner(f"{kind}.{group}" if foreign else kind, reference.name)


def managing_owner(references: Iterable[OwnerReference] | None) -> OwnerReference | None:
    """Picks the controller, or else the first likely owner: not every operator marks itself."""
    likely = filter(_may_manage, references or ())
    return max(likely, key=lambda each: bool(each.controller), default=None)


def _may_manage(reference: OwnerReference) -> bool:
    """A node "owns" its static pods, and a ConfigMap or the like owns things only for clean-up."""
    group = reference.api_version.rpartition("/")[0]
    if "." in group and not group.endswith(".k8s.io"):
        return True
    if reference.controller:
        return reference.kind != "Node"
    return is_read(reference.kind) and reference.kind != "Pod"


def is_part_of(kind: str, owner_kind: str) -> bool:
    """Whether the pods of an object count as its owner's. Both kinds are as `key_of` gives them.

    A StatefulSet is a workload even where an operator's resource owns it. So is a Job that a
    Deployment owns, such as a migration.
    """
    if kind == "Job":
        return owner_kind == "CronJob" or not is_read(owner_kind)
    return kind in INTERMEDIATE
