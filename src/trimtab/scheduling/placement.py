"""Which nodes a pod may run on."""

from collections.abc import Sequence

from trimtab.model.cluster import Node, Taint
from trimtab.model.resources import RESOURCES
from trimtab.model.workloads import PodSpec, Toleration
from trimtab.scheduling.selectors import matches

# Kubernetes sets these for a passing state, such as a cordon, which says nothing of a node's size.
_PASSING_TAINTS = "node.kubernetes.io/"
_CONTROL_PLANE = tuple(
    f"node-role.kubernetes.io/{role}"
    for role in ("control-plane", "controlplane", "master", "etcd")
)


def suits(node: Node, spec: PodSpec) -> bool:
    """By its node selector, required node affinity and tolerations."""
    return any(matches(node.labels, term) for term in spec.node_terms) and tolerates(
        spec.tolerations, node.taints
    )


def admits_now(node: Node, spec: PodSpec) -> bool:
    """It suits, and no passing state keeps the pod away either."""
    barring = (taint for taint in node.taints if taint.effect != "PreferNoSchedule")
    is_open = all(bears(spec.tolerations, taint) for taint in barring)
    return node.schedulable and is_open and suits(node, spec)


def capacity_of(node: Node, resource: str) -> float | None:
    if resource in RESOURCES:
        return node.allocatable.cpu if resource == "cpu" else node.allocatable.memory
    return node.other_allocatable.get(resource)


def tolerates(tolerations: Sequence[Toleration], taints: Sequence[Taint]) -> bool:
    return all(
        bears(tolerations, taint)
        for taint in taints
        if taint.effect != "PreferNoSchedule" and not taint.key.startswith(_PASSING_TAINTS)
    )


def is_control_plane(node: Node) -> bool:
    return any(label in node.labels for label in _CONTROL_PLANE)


def takes_workloads(node: Node) -> bool:
    """It is open to new pods, of a known size, and not kept for the control plane."""
    reserved = is_control_plane(node) and not tolerates((), node.taints)
    return (
        node.schedulable and not reserved and bool(node.allocatable.cpu and node.allocatable.memory)
    )


def bears(tolerations: Sequence[Toleration], taint: Taint) -> bool:
    return any(_covers(each, taint) for each in tolerations)


def _covers(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )
