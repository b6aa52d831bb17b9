"""Answers questions about one node: its taints, its capacity, and how it is provisioned."""

from collections.abc import Sequence

from trimtab.base.resources import GI, RESOURCES, Amounts
from trimtab.k8s.snapshot import Node, Taint
from trimtab.k8s.workloads import HOSTNAME, NODE_NAME, Pod, PodSpec, Toleration

# Kubernetes sets these for temporary states, such as a cordon, that say nothing of a node's size.
_TEMPORARY_TAINTS = "node.kubernetes.io/"
_CONTROL_PLANE = tuple(
    f"node-role.kubernetes.io/{role}"
    for role in ("control-plane", "controlplane", "master", "etcd")
)
# Fargate's largest size is 16 vCPU and 120 GB, of which it adds 256 MB to the pod's request.
LARGEST_FARGATE_POD = Amounts(16, 119.75 * GI)

_COMPUTE_TYPE = "eks.amazonaws.com/compute-type"
_GKE_POOL = "cloud.google.com/gke-nodepool"
# EKS Auto Mode and AKS's node auto-provisioning are Karpenter too.
_KARPENTER = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name")
_POOL_LABELS = (
    *_KARPENTER,
    _GKE_POOL,
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
)
_SIZE_LABELS = (
    "/instance-type",
    "/instance-size",
    "/instance-cpu",
    "/instance-memory",
    "/sku-name",
    "/sku-cpu",
    "/sku-memory",
    _GKE_POOL,
    HOSTNAME,
    NODE_NAME,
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
    return any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (each.operator == "Exists" or each.value == taint.value)
        for each in tolerations
    )


def is_fargate(node: Node) -> bool:
    return node.labels.get(_COMPUTE_TYPE) == "fargate" or any(
        (taint.key, taint.value) == (_COMPUTE_TYPE, "fargate") for taint in node.taints
    )


def is_for_fargate(pod: Pod) -> bool:
    """Whether the pod runs on Fargate. The label says so even while the pod has no node."""
    return "eks.amazonaws.com/fargate-profile" in pod.metadata.labels


def is_virtual(node: Node) -> bool:
    """Whether virtual-kubelet stands in for the node, as for Azure's container instances."""
    return node.labels.get("type") == "virtual-kubelet" or any(
        taint.key == "virtual-kubelet.io/provider" for taint in node.taints
    )


def pool_of(node: Node) -> str | None:
    """Returns the name of the node's pool or node group, if a provisioner's label gives it."""
    return next((node.labels[key] for key in _POOL_LABELS if key in node.labels), None)


def is_serverless(node: Node) -> bool:
    """Whether its pods are billed and the node is not: Fargate, virtual-kubelet and Autopilot."""
    return (
        is_fargate(node)
        or is_virtual(node)
        or node.name.startswith("gk3-")  # the nodes of a standard GKE cluster start with gke-
    )


def is_made_to_fit(node: Node) -> bool:
    """Whether this node's provisioner would create a larger node for a larger pod."""
    return (
        is_serverless(node)
        or any(label in node.labels for label in _KARPENTER)
        or node.labels.get(_COMPUTE_TYPE) == "auto"
        or node.labels.get(_GKE_POOL, "").startswith("nap-")
    )


def selects_a_size(spec: PodSpec) -> bool:
    """Whether the pod names the types of node that it accepts, so that no larger one would do."""
    return all(
        any(each.operator == "In" and each.key.endswith(_SIZE_LABELS) for each in term)
        for term in spec.node_terms
    )
