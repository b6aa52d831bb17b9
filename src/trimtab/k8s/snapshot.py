"""Defines the Snapshot, which is the cluster at one moment, with its Nodes and Namespaces."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts, Resources
from trimtab.k8s.workloads import Incident, Owner, Requirement, Workload


class Taint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""


class Node(Struct, frozen=True, omit_defaults=True):
    """The fields of a node that trimtab uses. Shards store it, so keep its field names."""

    name: str
    allocatable: Amounts
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    other_allocatable: Mapping[str, float] = {}  # `pods`, GPUs and so on
    schedulable: bool = True  # neither cordoned nor unready
    kept: bool = False  # an annotation forbids autoscalers to remove it
    ready: bool = True
    uid: str = ""
    created: int = 0


class LimitRange(Struct, frozen=True, kw_only=True):
    """One item of a LimitRange object."""

    name: str
    scope: Literal["Container", "Pod"]
    minimum: Amounts = Amounts()
    maximum: Amounts = Amounts()
    max_ratio: Amounts = Amounts()  # of limit to request
    defaults: Resources = Resources()


class Quota(Struct, frozen=True):
    name: str
    hard: Resources
    used: Resources = Resources()
    scopes: tuple[Requirement, ...] = ()
    hard_pods: int | None = None  # the limit on the number of pods
    used_pods: int | None = None


class Namespace(Struct, frozen=True):
    name: str
    workloads: tuple[Workload, ...]
    limit_ranges: tuple[LimitRange, ...] = ()
    quotas: tuple[Quota, ...] = ()
    # Maps each live ReplicaSet and Job to its owner.
    parents: Mapping[Owner, Owner] = {}
    autoscalers_known: bool = True
    evictions: tuple[Incident, ...] = ()  # for memory, which still count once the pod is deleted
    scaled_objects_known: bool = True  # false where KEDA is installed and they were not listed


class Snapshot(Struct, frozen=True):
    namespaces: tuple[Namespace, ...]
    nodes: tuple[Node, ...] = ()
    uid: str | None = None  # of kube-system, the usual identity of a cluster
    notes: tuple[Note, ...] = ()
    complete: bool = True
    has_every_pod: bool = True  # of the whole cluster
