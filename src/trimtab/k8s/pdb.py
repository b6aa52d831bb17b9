"""A PodDisruptionBudget, as the guard, `rebalance` and `autoscale` read it from the API."""

from typing import Any

from msgspec import Struct

from trimtab.k8s.workloads import Requirement, Selector, equalities


class _Metadata(Struct, frozen=True):
    name: str
    namespace: str = ""
    generation: int = 0


class _Spec(Struct, frozen=True, rename="camel"):
    selector: dict[str, Any] | None = None
    min_available: int | str | None = None


class _Status(Struct, frozen=True, rename="camel"):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    expected_pods: int = 0


class Pdb(Struct, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def selector(self) -> Selector | None:
        """An empty selector covers every pod of the namespace, and a missing one covers none."""
        return None if self.spec.selector is None else selector_of(self.spec.selector)

    @property
    def allowed(self) -> int:
        """The disruptions that it allows now, which is none while its status is out of date."""
        current = self.status.observed_generation >= self.metadata.generation
        return self.status.disruptions_allowed if current else 0


def pdbs_path(namespace: str = "") -> str:
    return f"/apis/policy/v1{namespace and f'/namespaces/{namespace}'}/poddisruptionbudgets"


def selector_of(labels: dict[str, Any]) -> Selector:
    """Reads the JSON of a label selector."""
    expressions = [
        Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
        for each in labels.get("matchExpressions") or ()
    ]
    return (*equalities(labels.get("matchLabels")), *expressions)
