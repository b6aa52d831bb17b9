"""Parses the settings of crane's Resource recommender, and matches the rules that override them."""

from collections.abc import Mapping
from dataclasses import dataclass

from trimtab.k8s.selectors import matches
from trimtab.k8s.workloads import Requirement, Workload


@dataclass(frozen=True)
class ResourceSelector:
    kind: str
    api_version: str = ""
    name: str = ""
    labels: tuple[Requirement, ...] = ()

    def matches(self, workload: Workload) -> bool:
        return (
            self.kind.lower() == workload.kind.lower()
            and self.name in ("", workload.name)
            and _same_group(self.api_version, workload.api_version)
            and matches(workload.labels, self.labels)
        )


@dataclass(frozen=True)
class CraneRule:
    """A RecommendationRule of crane: the workloads that it selects, and their settings."""

    name: str
    selectors: tuple[ResourceSelector, ...]
    namespaces: frozenset[str] | None  # None means all namespaces
    settings: Mapping[str, str]

    def matches(self, workload: Workload) -> bool:
        in_namespace = self.namespaces is None or workload.namespace in self.namespaces
        return in_namespace and any(each.matches(workload) for each in self.selectors)


def _same_group(one: str, other: str | None) -> bool:
    """Compares only the API groups, since every version of a group serves the same objects."""
    return not one or not other or one.rpartition("/")[0] == other.rpartition("/")[0]
