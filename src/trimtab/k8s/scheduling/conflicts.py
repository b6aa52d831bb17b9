"""Which pods the packer must keep on different nodes, for host ports or anti-affinity."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trimtab.k8s.selectors import matches
from trimtab.k8s.workloads import AntiAffinityTerm, PodSpec


class Marks(NamedTuple):
    """A pod marks its node with `leaves`, and may not join one that has a mark in `shuns`."""

    leaves: frozenset[Hashable] = frozenset()
    shuns: frozenset[Hashable] = frozenset()


class PodInfo(NamedTuple):
    namespace: str
    labels: Mapping[str, str]
    spec: PodSpec


def marks_of(pods: Sequence[PodInfo]) -> list[Marks]:
    """Gives each pod's marks. Anti-affinity binds both its holder and the pods it selects."""
    leaves: dict[int, set[Hashable]] = defaultdict(set)
    shuns: dict[int, set[Hashable]] = defaultdict(set)
    holders: dict[AntiAffinityTerm, list[int]] = defaultdict(list)
    for index, (namespace, _, spec) in enumerate(pods):
        for port in spec.host_ports:
            leaves[index].add(port)
            shuns[index].add(port)
        for each in spec.aversions:
            namespaces = (namespace,) if each.namespaces == () else each.namespaces
            holders[AntiAffinityTerm(each.selector, namespaces)].append(index)
    pairs = zip(holders.values(), _targets(list(holders), pods), strict=True)
    for number, sides in enumerate(pairs):
        for side, indices in enumerate(sides):
            for index in indices:
                leaves[index].add((number, side))
                shuns[index].add((number, 1 - side))
    marks = [Marks()] * len(pods)
    for index, left in leaves.items():
        marks[index] = Marks(frozenset(left), frozenset(shuns[index]))
    return marks


def _targets(terms: Sequence[AntiAffinityTerm], pods: Sequence[PodInfo]) -> Iterator[list[int]]:
    """Yields the pods that each term selects, trying only those with its rarest label."""
    keys = {clause.key for each in terms for clause in each.selector}
    found: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
    for index, (namespace, labels, _) in enumerate(pods if terms else ()):
        for scope in (namespace, None):
            found[scope,].append(index)
            for key in labels.keys() & keys:
                found[scope, key, labels[key]].append(index)
    for each in terms:
        scopes = each.namespaces or (None,)
        choices = [
            [found[scope, clause.key, value] for scope in scopes for value in clause.values]
            for clause in each.selector
            if clause.operator == "In"
        ] or [[found[scope,] for scope in scopes]]
        fewest = min(choices, key=lambda parts: sum(map(len, parts)))
        yield [i for part in fewest for i in part if matches(pods[i].labels, each.selector)]
