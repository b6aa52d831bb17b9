"""Finds the workload of a pod in the metrics, even if it and its ReplicaSet or Job are gone."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from trimtab.k8s.owners import owner_chain, without_group
from trimtab.k8s.pod_groups import TRAITS, PodGroups, PodTraits
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Labels, Owner

NO_OWNER = Owner("", "")

# Kubernetes draws hashes from an alphabet without vowels, which keeps words from passing as one.
_HASH = "(?:[b-df-hj-np-tv-xz24-9]{1,10}|[0-9a-f]{1,10})"
_REPLICA_SET = re.compile(rf"(.+)-(?=[^-]{{5}}){_HASH}")
_SCHEDULED_JOB = re.compile(r"(.+)-[0-9]{8,10}")
_GENERATED_POD = re.compile(r"(.+)-[a-z0-9]{5}")
_ORDINAL_POD = re.compile(r"(.+)-[0-9]+")
_CUT_HASH = re.compile(rf"{_HASH}?")
_LONGEST_NAME, _LONGEST_PREFIX = 63, 58
_HASH_LABELS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
_RANDOM_SUFFIX = re.compile(rf"-{_RANDOM}{{5}}")
# An ordinal, or a random suffix that may follow a ReplicaSet's hash or a scheduled Job's time.
_GENERATED_END = re.compile(rf"(?:(?:-{_RANDOM}{{6,10}}|-[0-9]{{8,10}})?-{_RANDOM}{{5}}|-[0-9]+)$")
_CUT_END = re.compile(rf"(?:-{_RANDOM}{{0,10}}|-[0-9]{{1,10}})?{_RANDOM}{{5}}$")


class OwnerLink(NamedTuple):
    """An object and its owner, as metrics report them. `parent` is NO_OWNER if it had none.

    A pod that --group-jobs-by may group has a second link, to its PodTraits.
    """

    child: Owner
    parent: Owner


def job_group(label: str, value: str) -> Owner:
    """Returns the workload key that groups all Jobs with this label. No real Job has its name."""
    return Owner("Job", f"{label}={value}")


def likely_parent(child: Owner, pod_labels: Labels) -> Owner | None:
    """Guesses the owner of a ReplicaSet or Job that was not listed, from its name."""
    if child.kind == "ReplicaSet":
        stem, _, suffix = child.name.rpartition("-")
        for label, kind in _HASH_LABELS.items():
            if pod_labels.get(label) == suffix:
                return Owner(kind, stem)
    if child.kind == "Job" and (match := _SCHEDULED_JOB.fullmatch(child.name)):
        return Owner("CronJob", match[1])
    return None


def likely_workload_name(pod: str, node: str = "") -> str:
    """Guesses a workload's name from its pod's alone. A static pod's name ends with its node's."""
    if node and pod.endswith(f"-{node}"):
        return pod.removesuffix(f"-{node}")
    name = _GENERATED_END.sub("", pod)
    return _CUT_END.sub("", pod) if name == pod and len(pod) == _LONGEST_NAME else name


def likely_workload(pod: str) -> Owner:
    """Guesses a pod's workload from its name alone. A Job's pods look like a DaemonSet's."""
    name = likely_workload_name(pod)
    ending = pod.removeprefix(name)
    if not ending:
        return Owner("Pod", pod)
    if _RANDOM_SUFFIX.fullmatch(ending):
        return Owner("DaemonSet", name)
    if re.match("-[0-9]{8}-", ending):  # the minute for which its Job was scheduled
        return Owner("CronJob", name)
    return Owner("StatefulSet" if ending[1:].isdigit() else "Deployment", name)


def is_named_after(pod: str, owner: Owner) -> bool:
    return pod.startswith(owner.name) and bool(_RANDOM_SUFFIX.fullmatch(pod, len(owner.name)))


class Attribution(NamedTuple):
    """The workload that a pod's usage counts for. `workload` is None if it is gone or unknown."""

    workload: Owner | None = None
    revision: str = ""  # the name of its ReplicaSet
    explained: bool = True  # False where we cannot even say that its workload is gone


UNEXPLAINED = Attribution(explained=False)


class Ownership:
    """Finds a pod's workload by live ownerReferences, else by owner metrics, else by its name."""

    def __init__(self, namespace: Namespace, links: Iterable[OwnerLink] = ()) -> None:
        self._workloads = {workload.key for workload in namespace.workloads}
        # Under Flagger, the primary's pods count for the workload, and its own canary pods do not.
        self._counted_as: dict[Owner | None, Owner | None] = {}
        for workload in namespace.workloads:
            if workload.primary:
                self._workloads.add(workload.primary)
                self._counted_as |= {workload.primary: workload.key, workload.key: None}
        self._live_parents = namespace.parents
        self._live_owners = {
            pod.name: pod.owner for workload in namespace.workloads for pod in workload.pods
        }
        self._parents: dict[Owner, tuple[Owner, ...]] = {}
        self._by_owner: dict[Owner, Attribution] = {}  # many pods share an owner
        self._groups = PodGroups(namespace.workloads)
        self._traits: dict[str, list[PodTraits]] = {}
        for child, parent in set(links):
            if parent.kind == TRAITS:
                self._traits.setdefault(child.name, []).append(PodTraits.from_parent(parent))
            else:
                self._parents[child] = (*self._parents.get(child, ()), parent)
        # Neither metrics nor names tell `StatefulSet` from `StatefulSet.apps.kruise.io`.
        self._ambiguous = {
            without_group(key)
            for key in chain(self._workloads, namespace.parents)
            if "." in key.kind
        }

    def of(self, pod: str) -> Attribution:
        if group := self._groups.of_live_pod.get(pod):
            return Attribution(group)
        found = self._traced(pod)
        if pod in self._traits and pod not in self._live_owners:
            found = self._grouped(pod, found)
        if found.workload not in self._counted_as:
            return found
        workload = self._counted_as[found.workload]
        return Attribution(workload, found.revision) if workload else Attribution()

    def _grouped(self, pod: str, traced: Attribution) -> Attribution:
        """Finds the group of a deleted pod, unless the pod belongs to a lasting workload."""
        if traced.workload and traced.workload.kind != "Pod" and "=" not in traced.workload.name:
            return traced
        owners = self._parents.get(Owner("Pod", pod), ())
        kinds: list[str | None] = [owner.kind for owner in owners]
        groups = {
            Attribution(group)
            for traits in self._traits[pod]
            for kind in kinds or [None]
            for group in self._groups.fitting(traits, kind)
        }
        return self._only(groups) if groups else Attribution(explained=traced.explained)

    def _traced(self, pod: str) -> Attribution:
        if owner := self._live_owners.get(pod):
            return self._through(owner)
        itself = Owner("Pod", pod)
        known = self._parents.get(itself) or ()
        if not known and pod not in self._live_owners:
            guesses = {found for found in self._by_name(pod) if found.workload}
            return self._only(guesses) if guesses else UNEXPLAINED
        owners = [owner for owner in known if owner != NO_OWNER]
        if not owners:
            return Attribution(itself if itself in self._workloads else None)
        return self._only({self._through_name(owner) for owner in owners})

    @staticmethod
    def _only(candidates: set[Attribution]) -> Attribution:
        if len(candidates) == 1:
            return candidates.pop()
        if len({candidate.workload for candidate in candidates}) > 1:
            return UNEXPLAINED
        return max(candidates, key=lambda candidate: candidate.revision)

    def _through_name(self, owner: Owner) -> Attribution:
        """Finds the workload of an owner with no known API group, unless its kind is ambiguous."""
        return UNEXPLAINED if owner in self._ambiguous else self._through(owner)

    def _through(self, owner: Owner) -> Attribution:
        if owner not in self._by_owner:
            self._by_owner[owner] = self._walk_up(owner)
        return self._by_owner[owner]

    def _walk_up(self, owner: Owner) -> Attribution:
        revision = owner.name if owner.kind == "ReplicaSet" else ""
        traced: dict[Owner, Owner] = {}
        for each in owner_chain(owner, traced.get):
            if each in self._workloads:
                return Attribution(each, revision)
            parents = self._parents_of(each)
            if len(parents) > 1:  # a CronJob's Job may also carry the label that groups Jobs
                parents = [parent for parent in parents if parent.kind != "Job"] or parents
            if len(parents) != 1:
                return UNEXPLAINED if parents else Attribution()
            traced[each] = parents[0]
        return UNEXPLAINED

    def _parents_of(self, owner: Owner) -> list[Owner]:
        if owner in self._live_parents:
            return [self._live_parents[owner]]
        if owner in self._parents:
            return [parent for parent in self._parents[owner] if parent != NO_OWNER]
        guesses = []
        if owner.kind == "ReplicaSet" and (match := _REPLICA_SET.fullmatch(owner.name)):
            guesses = [Owner("Deployment", match[1]), Owner("Rollout", match[1])]
        elif owner.kind == "Job" and (match := _SCHEDULED_JOB.fullmatch(owner.name)):
            guesses = [Owner("CronJob", match[1])]
        return [guess for guess in guesses if guess in self._workloads]

    def _by_name(self, pod: str) -> Iterator[Attribution]:
        if match := _ORDINAL_POD.fullmatch(pod):
            yield self._through_name(Owner("StatefulSet", match[1]))
        if match := _GENERATED_POD.fullmatch(pod):
            for kind in ("ReplicaSet", "Job", "DaemonSet"):
                yield self._through_name(Owner(kind, match[1]))
        if len(pod) == _LONGEST_NAME:
            yield from self._by_cut_name(pod[:_LONGEST_PREFIX])

    def _by_cut_name(self, prefix: str) -> Iterator[Attribution]:
        """Yields the workloads that could have made a pod whose name was cut to 63 characters."""
        for workload in self._workloads:
            stem = f"{workload.name}-"
            hashed = workload.kind in ("Deployment", "Rollout", "CronJob")
            if workload.kind not in ("StatefulSet", "Pod") and (
                stem.startswith(prefix)
                or (hashed and prefix.startswith(stem) and _CUT_HASH.fullmatch(prefix[len(stem) :]))
            ):
                yield Attribution(workload)
