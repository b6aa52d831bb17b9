"""Facts about one node: its taints, its capacity and whether it takes workloads."""

from collections.abc import Sequence

from trimtab.base.resources import RESOURCES
from trimtab.k8s.snapshot import Node, Taint
from trimtab.k8s.workloads import Toleration

# Kubernetes sets these for temporary states, such as a cordon, that say nothing of a node's size.
_TEMPORARY_TAINTS = "node.kubernetes.io/"
_CONTROL_PLANE = tuple(
    f"node-role.kubernetes.io/{role}"
    for role in ("control-plane", "controlplane", "master", "etcd")
)


def capacity_of(node: Node, resource: str) -> float | None:
    if resource in RESOURCES:
        return node.allocatable.cpu if resource == "cpu" else node.allocatable.memory
    return node.other_allocatable.get(resource)


def tolerates_all(tolerations: Sequence[Toleration], taints: Sequence[Taint], *, now: bool) -> bool:
    """Whether no taint keeps the pod away. Temporary taints count only with `now`."""
    return all(
        tolerates(tolerations, taint)
        for taint in taints
        if taint.effect != "PreferNoSchedule"
        and (now or not taint.key.startswith(_TEMPORARY_TAINTS))
    )


def is_control_plane(node: Node) -> bool:
    return any(label in node.labels for label in _CONTROL_PLANE)


def takes_workloads(node: Node) -> bool:
    """Whether the node is schedulable, of a known size, and not reserved for the control plane."""
    reserved = is_control_plane(node) and not tolerates_all((), node.taints, now=False)
    return (
        node.schedulable and not reserved and bool(node.allocatable.cpu and node.allocatable.memory)
    )


def tolerates(tolerations: Sequence[Toleration], taint: Taint) -> bool:
    return any(_covers(each, taint) for each in tolerations)


def _covers(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )
