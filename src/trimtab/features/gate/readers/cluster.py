"""Counts the usable nodes and lists where pods run, for clusterloader2's node modes."""

from collections.abc import Sequence

from trimtab.cluster.client.api import Client
from trimtab.features.gate.logic.scope import PodLocation
from trimtab.k8s.pods import UNFINISHED
from trimtab.k8s.wire.schema import Node, Pod

_CONDITION_TAINTS = {
    f"node.kubernetes.io/{name}"
    for name in (
        *("not-ready", "unreachable", "unschedulable", "network-unavailable"),
        *("memory-pressure", "disk-pressure", "pid-pressure"),
    )
}


async def count_nodes(client: Client) -> int:
    return sum([sum(map(_is_usable, page)) async for page in client.pages("/api/v1/nodes", Node)])


def _is_usable(node: Node) -> bool:
    conditions = {each.get("type"): each.get("status") for each in node.conditions}
    return (
        conditions.get("Ready") == "True"
        and conditions.get("NetworkUnavailable", "False") == "False"
        and not node.spec.unschedulable
        and not any(
            taint["key"] in _CONDITION_TAINTS and taint["effect"] != "PreferNoSchedule"
            for taint in node.spec.taints or ()
        )
    )


async def pod_locations(client: Client, namespaces: Sequence[str]) -> list[PodLocation]:
    """Lists the unfinished pods of these namespaces or, without any, of every namespace."""
    paths = [f"/api/v1/namespaces/{each}/pods" for each in namespaces] or ["/api/v1/pods"]
    return [
        _location(pod)
        for path in paths
        async for page in client.pages(path, Pod, field_selector=UNFINISHED)
        for pod in page
    ]


def _location(pod: Pod) -> PodLocation:
    controllers = (each.kind for each in pod.metadata.owner_references or () if each.controller)
    return PodLocation(
        pod.metadata.namespace, pod.metadata.name, pod.spec.node_name, next(controllers, None)
    )
