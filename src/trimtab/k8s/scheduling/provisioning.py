"""Recognises the nodes that a cloud or an autoscaler makes to fit the pods that wait for one."""

from trimtab.base.resources import GI, Amounts
from trimtab.k8s.snapshot import Node
from trimtab.k8s.workloads import HOSTNAME, NODE_NAME, Pod, PodSpec

# Fargate's largest size is 16 vCPU and 120 GB, of which it adds 256 MB to the pod's request.
LARGEST_FARGATE_POD = Amounts(16, 119.75 * GI)

_COMPUTE_TYPE = "eks.amazonaws.com/compute-type"
_GKE_POOL = "cloud.google.com/gke-nodepool"
# EKS Auto Mode and AKS's node auto-provisioning are Karpenter too.
_KARPENTER = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name")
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


def is_fargate(node: Node) -> bool:
    return node.labels.get(_COMPUTE_TYPE) == "fargate" or any(
        (taint.key, taint.value) == (_COMPUTE_TYPE, "fargate") for taint in node.taints
    )


def is_for_fargate(pod: Pod) -> bool:
    """The label is there before the pod has a node, and after that node has gone."""
    return "eks.amazonaws.com/fargate-profile" in pod.labels


def is_serverless(node: Node) -> bool:
    """Whether its pods are billed and the node is not: Fargate, virtual-kubelet and Autopilot."""
    return (
        is_fargate(node)
        or node.labels.get("type") == "virtual-kubelet"
        or any(taint.key == "virtual-kubelet.io/provider" for taint in node.taints)
        or node.name.startswith("gk3-")  # the nodes of a standard GKE cluster start with gke-
    )


def is_made_to_fit(node: Node) -> bool:
    """Whether whatever made this node would make a larger one for a larger pod."""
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
