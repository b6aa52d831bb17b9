"""Which workload a pod belonged to, even if the pod and its ReplicaSet or Job are gone."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner

NOBODY = Owner("", "")

# Kubernetes draws hashes from an alphabet without vowels, which keeps words from passing as one.
_HASH = "(?:[b-df-hj-np-tv-xz24-9]{1,10}|[0-9a-f]{1,10})"
_REPLICA_SET = re.compile(rf"(.+)-(?=[^-]{{5}}){_HASH}")
SCHEDULED_JOB = re.compile(r"(.+)-[0-9]{8,10}")
_GENERATED_POD = re.compile(r"(.+)-[a-z0-9]{5}")
_ORDINAL_POD = re.compile(r"(.+)-[0-9]+")
_CUT_HASH = re.compile(rf"{_HASH}?")
_LONGEST_NAME, _LONGEST_PREFIX = 63, 58
_DEEPEST_CHAIN = 8


class Link(NamedTuple):
    """What the metrics say owned an object. `parent` is NOBODY for one that had no owner."""

    child: Owner
    parent: Owner


def job_group(label: str, value: str) -> Owner:
    """The workload of all Jobs with this label. No real Job can have such a name."""
    return Owner("Job", f"{label}={value}")


class Attribution(NamedTuple):
    workload: Owner | None = None
    revision: str = ""
    explained: bool = True  # False where we cannot even say that its workload is gone


UNEXPLAINED = Attribution(explained=False)


class Ownership:
    """Live owner references first, then the metrics'. Names are a last resort, if only one fits."""

    def __init__(self, namespace: Namespace, links: Iterable[Link] = ()) -> None:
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
        for child, parent in set(links):
            self._parents[child] = (*self._parents.get(child, ()), parent)
        # Neither metrics nor names tell `StatefulSet` from `StatefulSet.apps.kruise.io`.
        self._namesakes = {
            Owner(key.kind.partition(".")[0], key.name)
            for key in chain(self._workloads, namespace.parents)
            if "." in key.kind
        }

    def of(self, pod: str) -> Attribution:
        found = self._traced(pod)
        if found.workload not in self._counted_as:
            return found
        workload = self._counted_as[found.workload]
        return Attribution(workload, found.revision) if workload else Attribution()

    def _traced(self, pod: str) -> Attribution:
        if owner := self._live_owners.get(pod):
            return self._through(owner)
        itself = Owner("Pod", pod)
        known = self._parents.get(itself) or ()
        if not known and pod not in self._live_owners:
            guesses = {found for found in self._by_name(pod) if found.workload}
            return self._only(guesses) if guesses else UNEXPLAINED
        owners = [owner for owner in known if owner != NOBODY]
        if not owners:
            return Attribution(itself if itself in self._workloads else None)
        return self._only({self._through_name(owner) for owner in owners})

    @staticmethod
    def _only(candidates: set[Attribution]) -> Attribution:
        if len({candidate.workload for candidate in candidates}) > 1:
            return UNEXPLAINED
        return max(candidates, key=lambda candidate: candidate.revision)

    def _through_name(self, owner: Owner) -> Attribution:
        """For an owner whose API group is not known."""
        return UNEXPLAINED if owner in self._namesakes else self._through(owner)

    def _through(self, owner: Owner) -> Attribution:
        revision = owner.name if owner.kind == "ReplicaSet" else ""
        for _ in range(_DEEPEST_CHAIN):
            if owner in self._workloads:
                return Attribution(owner, revision)
            parents = self._parents_of(owner)
            if len(parents) > 1:  # a CronJob's Job may also carry the label that groups Jobs
                parents = [each for each in parents if each.kind != "Job"] or parents
            if len(parents) != 1:
                return UNEXPLAINED if parents else Attribution()
            owner = parents[0]
        return UNEXPLAINED

    def _parents_of(self, owner: Owner) -> list[Owner]:
        if owner in self._live_parents:
            return [self._live_parents[owner]]
        if owner in self._parents:
            return [parent for parent in self._parents[owner] if parent != NOBODY]
        guesses = []
        if owner.kind == "ReplicaSet" and (match := _REPLICA_SET.fullmatch(owner.name)):
            guesses = [Owner("Deployment", match[1]), Owner("Rollout", match[1])]
        elif owner.kind == "Job" and (match := SCHEDULED_JOB.fullmatch(owner.name)):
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
        """A long generated name loses the end of its hash, or even of its workload's name."""
        for workload in self._workloads:
            stem = f"{workload.name}-"
            hashed = workload.kind in ("Deployment", "Rollout", "CronJob")
            if workload.kind not in ("StatefulSet", "Pod") and (
                stem.startswith(prefix)
                or (hashed and prefix.startswith(stem) and _CUT_HASH.fullmatch(prefix[len(stem) :]))
            ):
                yield Attribution(workload)
