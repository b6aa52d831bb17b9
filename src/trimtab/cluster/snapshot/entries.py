"""All that is kept of one pod or controller. A scan and a mirror build workloads from these."""

import functools
from collections.abc import Hashable, Mapping
from typing import TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct, structs

from trimtab.k8s.autoscaling import Autoscaler
from trimtab.k8s.owners import API_VERSIONS, key_of
from trimtab.k8s.wire import autoscalers, controllers, convert, owners
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, Pod, PodSpec, Workload

H = TypeVar("H", bound=Hashable)


class Mould(Struct, frozen=True, weakref=True):
    """What replicas have in common. There is one copy for as long as any of them is kept."""

    spec: PodSpec
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    reference: api.OwnerReference | None
    owner: Owner | None
    serves: bool  # it does not run to completion


class PodEntry(Struct, frozen=True, gc=False):
    pod: Pod
    uid: str
    ready: bool
    resize_pending: bool
    mould: Mould
    ordinals: Mapping[str, str] | None  # the labels that `pod` leaves out
    bare: Workload | None  # what it is, if it has no owner

    @property
    def labels(self) -> Mapping[str, str]:
        return {**self.pod.labels, **self.ordinals} if self.ordinals else self.pod.labels


class ControllerEntry(Struct, frozen=True, gc=False):
    workload: Workload
    reference: api.OwnerReference | None
    template_of: Owner | None  # a Rollout's workloadRef
    job_labels: Mapping[str, str] | None  # a Job's, over its template's


class RevisionEntry(Struct, frozen=True, gc=False):
    """A ReplicaSet or ReplicationController that has an owner."""

    key: Owner
    reference: api.OwnerReference
    containers: frozenset[str]


class AutoscalerEntry(Struct, frozen=True, gc=False):
    scaled: Owner
    autoscaler: Autoscaler


_moulds: WeakValueDictionary[int, Mould] = WeakValueDictionary()


def _one_copy(mould: Mould) -> Mould:
    key = hash((mould.spec, *mould.labels.values(), mould.reference and mould.reference.uid))
    known = _moulds.get(key)
    if known is not None and known == mould:
        return known
    _moulds[key] = mould
    return mould


@functools.lru_cache(maxsize=8192, typed=True)
def _recent_copy(value: H) -> H:
    return value


def of_pod(item: api.Pod) -> PodEntry:
    reference = owners.owner_reference(item.metadata)
    pod = convert.pod(item, key_of(reference) if reference else None)
    serves = item.spec.restart_policy == "Always"
    mould = _one_copy(
        Mould(pod.spec, pod.labels, convert.annotations(item), reference, pod.owner, serves)
    )
    labels = item.metadata.labels or {}
    conditions = [each.type for each in item.status.conditions or () if each.status == "True"]
    return PodEntry(
        structs.replace(
            pod,
            spec=mould.spec,
            labels=mould.labels,
            owner=mould.owner,
            node=_recent_copy(pod.node),
            running=_recent_copy(pod.running),
        ),
        item.metadata.uid,
        "Ready" in conditions,
        "PodResizePending" in conditions,
        mould,
        {key: labels[key] for key in labels.keys() - pod.labels.keys()} or None,
        None if reference else controllers.of_bare_pod(item),
    )


def of_controller(kind: str, item: api.Controller) -> ControllerEntry | RevisionEntry:
    reference = owners.owner_reference(item.metadata)
    template = controllers.template_of(item.spec)
    if reference and kind in ("ReplicaSet", "ReplicationController"):
        containers = (*(template.spec.init_containers or ()), *(template.spec.containers or ()))
        names = _recent_copy(frozenset(each.name for each in containers))
        return RevisionEntry(Owner(kind, item.metadata.name), reference, names)
    workload = controllers.of_controller(API_VERSIONS[kind], kind, item, reference)
    return ControllerEntry(
        workload,
        reference,
        key_of(item.spec.workload_ref) if item.spec.workload_ref else None,
        {**(template.metadata.labels or {}), **workload.labels} if kind == "Job" else None,
    )


def of_autoscaler(item: autoscalers.Item) -> AutoscalerEntry:
    return AutoscalerEntry(key_of(item.spec.scale_target_ref), autoscalers.autoscaler(item))
