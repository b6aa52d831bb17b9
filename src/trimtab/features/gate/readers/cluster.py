"""What clusterloader2's node modes go by: the number of usable nodes, and where pods run."""

from collections.abc import Sequence

from msgspec import field

from trimtab.cluster.client.api import Client
from trimtab.features.gate.logic.scope import Placed
from trimtab.k8s.wire.schema import Fields, Node, Object
from trimtab.usage.live.pods import UNFINISHED

_CONDITION_TAINTS = {
    f"node.kubernetes.io/{name}"
    for name in (
        *("not-ready", "unreachable", "unschedulable", "network-unavailable"),
        *("memory-pressure", "disk-pressure", "pid-pressure"),
    )
}


class _Spec(Fields):
    node_name: str = ""


class _Pod(Object):
    spec: _Spec = field(default_factory=_Spec)


async def count_nodes(client: Client) -> int:
    return sum([sum(map(_is_usable, page)) async for page in client.pages("/api/v1/nodes", Node)])


def _is_usable(node: Node) -> bool:
    conditions = {each.type: each.status for each in node.status.conditions or ()}
    return (
        conditions.get("Ready") == "True"
        and conditions.get("NetworkUnavailable", "False") == "False"
        and not node.spec.unschedulable
        and not any(
            taint.key in _CONDITION_TAINTS and taint.effect != "PreferNoSchedule"
            for taint in node.spec.taints or ()
        )
    )


async def placed_pods(client: Client, namespaces: Sequence[str]) -> list[Placed]:
    """No namespace is every namespace."""
    paths = [f"/api/v1/namespaces/{each}/pods" for each in namespaces] or ["/api/v1/pods"]
    return [
        _placed(pod)
        for path in paths
        async for page in client.pages(path, _Pod, field_selector=UNFINISHED)
        for pod in page
    ]


def _placed(pod: _Pod) -> Placed:
    controllers = (each.kind for each in pod.metadata.owner_references or () if each.controller)
    return Placed(
        pod.metadata.namespace, pod.metadata.name, pod.spec.node_name, next(controllers, None)
    )
