"""Judges whether a pod is evictable, by the rules of the descheduler's DefaultEvictor.

By default it also protects a lone replica. The guard checks again before each eviction.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trimtab.base.notes import Note
from trimtab.features.rebalance.model import Evictor, PodTraits
from trimtab.k8s.pods import SYSTEM_PRIORITY
from trimtab.k8s.selectors import matches
from trimtab.k8s.workloads import Pod


class EvictorInput(NamedTuple):
    """A pod with all the facts that the evictor's rules look at."""

    pod: Pod
    traits: PodTraits
    ready_replicas: int  # of its controller, without those that are terminating
    age: int | None  # since it started
    namespace_labels: Mapping[str, str]


def why_not_evictable(candidate: EvictorInput, evictor: Evictor) -> Note | None:
    """Returns the first reason why the pod may not be evicted, or None if it is evictable."""
    pod, traits = candidate.pod, candidate.traits
    if pod.static:
        return Note("static", "it is a static pod")
    if pod.terminating:
        return Note("terminating", "it is terminating")
    if (
        pod.namespace in evictor.excluded
        or (evictor.namespaces and pod.namespace not in evictor.namespaces)
        or not matches(candidate.namespace_labels, evictor.namespace_selector)
    ):
        return Note("not-selected", "its namespace is not selected")
    if evictor.only and not matches(pod.labels, evictor.only):
        return Note("not-selected", "its labels are not selected")
    if evictor.must_request and not evictor.must_request & traits.listed_requests:
        return Note("not-selected", "it requests no resource that has a threshold")
    if not traits.has_evict_annotation:  # the annotation overrides only these rules
        for rule in (_by_kind, _by_storage, _by_setting):
            if note := next(rule(candidate, evictor), None):
                return note
    return traits.obstacle


def _by_kind(candidate: EvictorInput, evictor: Evictor) -> Iterator[Note]:
    kinds, priority = candidate.traits.owner_kinds, candidate.pod.spec.priority
    if not kinds:  # FailedBarePods frees only finished pods, which are no load
        yield Note("bare", "it has no controller to replace it")
    if "DaemonSet" in kinds and "DaemonSetPods" in evictor.protections:
        yield Note("daemon", "it belongs to a DaemonSet")
    if evictor.spares_jobs and ("Job" in kinds or candidate.pod.spec.runs_to_completion):
        yield Note("job", "it runs to completion, as in a Job, and would lose its work")
    if priority >= SYSTEM_PRIORITY and "SystemCriticalPods" in evictor.protections:
        yield Note("priority", "it is critical to the system")
    if evictor.priority_threshold is not None and priority >= evictor.priority_threshold:
        yield Note("priority", f"its priority is {evictor.priority_threshold} or more")


def _by_storage(candidate: EvictorInput, evictor: Evictor) -> Iterator[Note]:
    traits, named = candidate.traits, evictor.storage_classes
    if traits.local_storage and "PodsWithLocalStorage" in evictor.protections:
        yield Note("local-storage", "it has an emptyDir or hostPath (--allow-local-storage)")
    claims = (not named or not each or each in named for each in traits.storage_classes)
    if "PodsWithPVC" in evictor.protections and any(claims):
        yield Note("volume-claim", "the policy protects its volume claim")
    if traits.resource_claims and "PodsWithResourceClaims" in evictor.protections:
        yield Note("resource-claim", "the policy protects its resource claim")


def _by_setting(candidate: EvictorInput, evictor: Evictor) -> Iterator[Note]:
    pod, age, least = candidate.pod, candidate.age, evictor.min_replicas
    if not candidate.traits.pdbs and "PodsWithoutPDB" in evictor.protections:
        yield Note("no-budget", "the policy protects pods without a PodDisruptionBudget")
    if evictor.selector and not matches(pod.labels, evictor.selector):
        yield Note("not-selected", "its labels are not selected")
    if least > 1 and candidate.ready_replicas < least:
        yield Note("few-replicas", f"fewer than {least} replicas are ready (--min-ready)")
    if evictor.min_age is not None and (age is None or age < evictor.min_age):
        yield Note("young", "it is younger than the policy's minPodAge")
    if candidate.traits.prefers_to_stay and evictor.obeys_preference:
        yield Note("prefers-to-stay", "it has the prefer-no-eviction annotation")
