"""Declares the PodDisruptionBudget, as the guard, `rebalance` and `autoscale` read it."""

from msgspec import field

from trimtab.k8s.selectors import LabelSelector
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Selector


class _Spec(api.Fields):
    selector: LabelSelector | None = None
    min_available: int | str | None = None


class _Status(api.Fields):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    expected_pods: int = 0


class Pdb(api.Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def selector(self) -> Selector | None:
        """The PDB's selector. An empty one covers the whole namespace, and None covers no pod."""
        return self.spec.selector.requirements if self.spec.selector else None

    @property
    def allowed(self) -> int:
        """How many disruptions the PDB allows now, or 0 while its status is out of date."""
        current = self.status.observed_generation >= self.metadata.generation
        return self.status.disruptions_allowed if current else 0


def pdbs_path(namespace: str = "") -> str:
    return f"/apis/policy/v1{namespace and f'/namespaces/{namespace}'}/poddisruptionbudgets"
