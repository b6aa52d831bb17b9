"""Groups pods that have no lasting controller, such as CI runners, by the value of a label.

A group is a workload of the kind Pod, named LABEL=VALUE. Pods that share the value but differ in
their role, containers or kind of owner form separate groups, named LABEL=VALUE:DIFFERENCE.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trimtab.k8s.owners import API_VERSIONS, without_group
from trimtab.k8s.workloads import Labels, Owner, Pod, Workload

# The labels by which frameworks tell a driver from its workers.
ROLE_LABELS = (
    "spark-role",
    "training.kubeflow.org/replica-type",
    "ray.io/node-type",
    "dask.org/component",
)
TRAITS = "traits"  # the kind of an OwnerLink's parent that holds PodTraits; no object has this kind


class PodTraits(NamedTuple):
    """What decides a pod's group, besides its owner. The metrics may lack the last two fields."""

    label: str  # as LABEL=VALUE
    role: str = ""
    containers: str = ""  # the main containers' names, joined by "+"

    @classmethod
    def of(cls, key: str, labels: Labels, containers: Iterable[str]) -> "PodTraits":
        role = next((labels[each] for each in ROLE_LABELS if labels.get(each)), "")
        return cls(f"{key}={labels.get(key, '')}", role, "+".join(sorted(containers)))

    @classmethod
    def from_parent(cls, parent: Owner) -> "PodTraits":
        return cls(*parent.name.split(":", 2))

    def as_parent(self) -> Owner:
        """Packs the traits as an OwnerLink's parent, so that they are cached with pods' owners."""
        return Owner(TRAITS, ":".join(self))

    def fits(self, group: "PodTraits") -> bool:
        """Whether every trait that is known of a pod is the same in a group."""
        return all(own in ("", other) for own, other in zip(self, group, strict=True))


def is_pod_group(workload: Workload) -> bool:
    return workload.kind == "Pod" and "=" in workload.name  # no real pod has such a name


def may_group(pod: Pod) -> bool:
    """Whether a pod has no owner, is another pod's, or runs once for a custom resource."""
    if pod.static:
        return False
    if not pod.owner or pod.owner.kind == "Pod":
        return True
    return pod.owner.kind not in API_VERSIONS and pod.spec.runs_to_completion


def main_containers(pod: Pod) -> list[str]:
    return [each.name for each in pod.spec.containers if each.role == "main"]


def _owner_kind(pod: Pod) -> str:
    return without_group(pod.owner).kind if pod.owner else ""


def group_pods(pods: Iterable[Pod], label: str) -> dict[Owner, list[Pod]]:
    """Sorts pods that have this label into groups, and returns each under its workload's key."""
    by_value: dict[str, dict[tuple[str, ...], list[Pod]]] = defaultdict(lambda: defaultdict(list))
    for pod in pods:
        traits, kind = PodTraits.of(label, pod.labels, main_containers(pod)), _owner_kind(pod)
        owner = f"of-{kind.lower()}" if kind else "no-owner"
        by_value[traits.label][traits.role, traits.containers, owner].append(pod)
    return {
        Owner("Pod", name): members
        for stem, groups in by_value.items()
        for name, members in zip(_names(stem, list(groups)), groups.values(), strict=True)
    }


def _names(stem: str, groups: Sequence[tuple[str, ...]]) -> list[str]:
    """Names the groups of one label value, by adding only the traits that tell them apart."""
    names = [stem] * len(groups)
    for traits in zip(*groups, strict=True):
        longer = [f"{name}:{trait or 'other'}" for name, trait in zip(names, traits, strict=True)]
        if len(set(longer)) > len(set(names)):
            names = longer
    return names


class PodGroups:
    """Finds the group of a live pod, or of a deleted pod from what the metrics say of it."""

    def __init__(self, workloads: Iterable[Workload]) -> None:
        self.of_live_pod: dict[str, Owner] = {}
        self._by_label: dict[str, list[tuple[Owner, PodTraits, str]]] = defaultdict(list)
        for group in filter(is_pod_group, workloads):
            self.of_live_pod.update((pod.name, group.key) for pod in group.pods)
            for pod in group.pods[:1]:
                traits = PodTraits.of(
                    group.name.partition("=")[0], pod.labels, main_containers(pod)
                )
                self._by_label[traits.label].append((group.key, traits, _owner_kind(pod)))

    def fitting(self, traits: PodTraits, owner_kind: str | None) -> list[Owner]:
        """Returns the groups that a pod may belong to. `owner_kind` is None if it is unknown."""
        return [
            key
            for key, own, kind in self._by_label.get(traits.label, ())
            if traits.fits(own) and owner_kind in (None, kind)
        ]
