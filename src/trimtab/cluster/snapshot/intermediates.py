"""The ReplicaSets and Jobs between pods and their workloads. Little but a name is kept of each."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trimtab.k8s.owners import LONGEST_CHAIN
from trimtab.k8s.workloads import Owner


class _Child(NamedTuple):
    parent: Owner
    containers: frozenset[str] | None  # of its template, where that was read


@functools.lru_cache(maxsize=1024)
def _shared(child: _Child) -> _Child:
    return child


class Lineage(Mapping[Owner, Owner]):
    """Maps each ReplicaSet or Job to the owner that it is part of."""

    def __init__(self) -> None:
        self._children: dict[str, dict[str, _Child]] = {}  # by kind, then by name

    def __getitem__(self, child: Owner) -> Owner:
        return self._children[child.kind][child.name].parent

    def __iter__(self) -> Iterator[Owner]:
        return (Owner(kind, name) for kind, names in self._children.items() for name in names)

    def __len__(self) -> int:
        return sum(map(len, self._children.values()))

    def add(self, child: Owner, parent: Owner, names: frozenset[str] | None = None) -> None:
        """`names` are those of the containers in the child's template."""
        self._children.setdefault(child.kind, {})[child.name] = _shared(_Child(parent, names))

    def top(self, owner: Owner) -> Owner:
        for _ in range(LONGEST_CHAIN):
            if owner not in self:
                break
            owner = self[owner]
        return owner

    def containers(self, child: Owner | None) -> frozenset[str] | None:
        if child and child in self:
            return self._children[child.kind][child.name].containers
        return None
