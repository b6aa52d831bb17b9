"""Works out which pods the packer must keep on different nodes, for host ports or anti-affinity."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from trimtab.k8s.scheduling.interpod import with_namespaces
from trimtab.k8s.selectors import LabelIndex
from trimtab.k8s.workloads import Labels, PodSpec, PodTerm


class Conflicts(NamedTuple):
    """A pod's conflict keys: it shares no node with a pod that `holds` any that it `avoids`."""

    holds: frozenset[Hashable] = frozenset()
    avoids: frozenset[Hashable] = frozenset()


class ReplicaSpec(NamedTuple):
    """The namespace, labels and spec of identical pods. Shards store it, so keep field order."""

    namespace: str
    labels: Labels
    spec: PodSpec


def conflicts_of(pods: Sequence[ReplicaSpec]) -> list[Conflicts]:
    """Returns each pod's host port and anti-affinity conflicts. Anti-affinity applies both ways.

    To be safe, a port conflicts on every address, and a term counts whatever its topology key.
    """
    holds: dict[int, set[Hashable]] = defaultdict(set)
    avoids: dict[int, set[Hashable]] = defaultdict(set)
    having: dict[PodTerm, list[int]] = defaultdict(list)
    for number, (namespace, _, spec) in enumerate(pods):
        for port in (each.rpartition(":")[2] for each in spec.host_ports):
            holds[number].add(port)
            avoids[number].add(port)
        for term in spec.anti_affinity:
            having[PodTerm(term.selector, with_namespaces(term, namespace).namespaces)].append(
                number
            )
    index = LabelIndex([pod.labels for pod in pods], (pod.namespace for pod in pods))
    for token, (term, own) in enumerate(having.items()):
        for side, numbers in enumerate((own, index.select(term.selector, term.namespaces))):
            for number in numbers:
                holds[number].add((token, side))
                avoids[number].add((token, 1 - side))
    conflicts = [Conflicts()] * len(pods)
    for number, held in holds.items():
        conflicts[number] = Conflicts(frozenset(held), frozenset(avoids[number]))
    return conflicts
