"""Reduces workload controllers and HPAs to the fields that a namespace's snapshot needs."""

import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeVar

from msgspec import Struct

from trimtab.k8s.autoscaling import Autoscaler
from trimtab.k8s.owners import REPLICA_SETS, key_of, owner_chain
from trimtab.k8s.wire import autoscalers, controllers
from trimtab.k8s.workloads import Labels, ObjectReference, Owner, Workload

H = TypeVar("H", bound=Hashable)


class ControllerEntry(Struct, frozen=True, gc=False):
    workload: Workload
    reference: ObjectReference | None  # to its owner
    template_of: Owner | None  # a Rollout's workloadRef
    job_labels: Labels | None  # only a Job has them


class RevisionEntry(Struct, frozen=True, gc=False):
    """A ReplicaSet or ReplicationController that has an owner."""

    key: Owner
    reference: ObjectReference
    containers: frozenset[str]


class AutoscalerEntry(Struct, frozen=True, gc=False):
    scaled: Owner
    autoscaler: Autoscaler


@functools.lru_cache(maxsize=4096, typed=True)
def _interned(value: H) -> H:
    return value


def of_controller(kind: str, item: controllers.Controller) -> ControllerEntry | RevisionEntry:
    reference, borrowed = item.metadata.owner, item.spec.workload_ref
    if reference and kind in REPLICA_SETS:
        names = _interned(frozenset(each.name for each in item.template.spec.all_containers))
        return RevisionEntry(Owner(kind, item.metadata.name), reference, names)
    workload, labels = (
        controllers.of_controller(kind, item),
        item.job_labels if kind == "Job" else None,
    )
    return ControllerEntry(workload, reference, key_of(borrowed) if borrowed else None, labels)


def of_autoscaler(item: autoscalers.Hpa) -> AutoscalerEntry:
    return AutoscalerEntry(key_of(item.spec.scale_target_ref), autoscalers.autoscaler(item))


def of_scaled_object(item: autoscalers.ScaledObject) -> AutoscalerEntry:
    return AutoscalerEntry(key_of(autoscalers.scaled_by(item)), autoscalers.keda_autoscaler(item))


class Parents(Mapping[Owner, Owner]):
    """Maps each ReplicaSet or Job to its parent workload, and keeps its containers' names."""

    def __init__(self) -> None:
        # By kind and then by name: the parent, and the containers of the child's template.
        self._children: dict[str, dict[str, tuple[Owner, frozenset[str] | None]]] = {}

    def __getitem__(self, child: Owner) -> Owner:
        return self._children[child.kind][child.name][0]

    def __iter__(self) -> Iterator[Owner]:
        return (Owner(kind, name) for kind, names in self._children.items() for name in names)

    def __len__(self) -> int:
        return sum(map(len, self._children.values()))

    def add(self, child: Owner, parent: Owner, containers: frozenset[str] | None = None) -> None:
        self._children.setdefault(child.kind, {})[child.name] = _interned((parent, containers))

    def top(self, owner: Owner) -> Owner:
        return [*owner_chain(owner, self.get)][-1]

    def containers(self, child: Owner | None) -> frozenset[str] | None:
        """Returns the container names in the child's template, or None if that was not read."""
        return self._children[child.kind][child.name][1] if child and child in self else None
