"""Reads what disk pressure needs of nodes, their pods and images, and the kubelets' Events."""

from msgspec import field
from msgspec.structs import astuple

from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.model import Ref, pod_ref
from trimtab.cluster.lookups import if_forbidden, tolerating
from trimtab.cluster.owners import OwnerChains
from trimtab.features.pressure.model import ContainerStop, DiskUser, NodeImage, NodeWithMarks
from trimtab.k8s.annotations import MIRROR
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Pod
from trimtab.usage.live.model import Kubelet
from trimtab.usage.live.sampler import Sampler, kubelet_of

_NO_PODS = "you may not list pods in all namespaces; ask for that permission"


async def read_nodes(sampler: Sampler, name: str) -> list[tuple[NodeWithMarks, Kubelet]]:
    """Reads the named node or, without a name, every node."""
    with if_forbidden("you may not list nodes; ask for that permission"):
        listed = await sampler.listed_nodes(name=name)
    return [(_with_marks(e), kubelet_of(e)) for e in listed if name in ("", e.metadata.name)]


def _with_marks(item: api.Node) -> NodeWithMarks:
    return NodeWithMarks(
        *astuple(convert.node(item)),
        annotations=item.metadata.annotations or {},
        written_taints=tuple(item.spec.taints or ()),
        conditions=tuple(item.conditions),
    )


async def read_pods(client: Client, node: str) -> dict[str, DiskUser]:
    """Reads the node's pods by UID. A static pod is also listed under the kubelet's UID for it."""
    with if_forbidden(_NO_PODS):
        items = await client.list("/api/v1/pods", api.Pod, field_selector=f"spec.nodeName={node}")
    pods = {each.metadata.uid: _disk_user(each) for each in items}
    static = {pod.annotations[MIRROR]: pod for pod in pods.values() if MIRROR in pod.annotations}
    return static | pods


def _disk_user(item: api.Pod) -> DiskUser:
    running = (each.state.running for each in item.status.all_containers)
    starts = (api.millis(each.started_at) for each in running if each)
    mounts = (mount for each in item.spec.all_containers for mount in each.volume_mounts or ())
    writable = {each.name for each in mounts if not each.read_only}
    volumes = item.spec.volumes or ()
    return DiskUser(
        *astuple(convert.pod(item)),
        annotations=item.metadata.annotations or {},
        grace_period=item.spec.termination_grace_period_seconds or 0,
        last_start=max(filter(None, starts), default=None),
        host_paths=tuple(v.host_path.path for v in volumes if v.host_path and v.name in writable),
    )


async def read_unschedulable(client: Client) -> list[Pod]:
    """Reads the pods for which the scheduler has found no node."""
    with if_forbidden(_NO_PODS):
        selector = "spec.nodeName=,status.phase=Pending"
        items = await client.list("/api/v1/pods", api.Pod, field_selector=selector)
    tried = ((each, each.status.condition("PodScheduled")) for each in items)
    return [convert.pod(each) for each, c in tried if c and c.reason == "Unschedulable"]


# These fields are not in the shared schema, since every informer would then decode them.
class _ListedImage(api.Fields):
    names: list[str] | None = None
    size_bytes: int = 0


class _UsedImage(api.Fields):
    image: str = ""
    image_id: str = field(default="", name="imageID")


class _ImageFields(api.Fields):
    images: tuple[_ListedImage, ...] = ()
    containers: tuple[_UsedImage, ...] = ()
    container_statuses: tuple[_UsedImage, ...] = ()
    init_container_statuses: tuple[_UsedImage, ...] = ()


class _NodeOrPod(api.Fields):
    spec: _ImageFields = field(default_factory=_ImageFields)
    status: _ImageFields = field(default_factory=_ImageFields)


async def read_images(client: Client, node: str) -> list[NodeImage]:
    """Reads the images that the Node's status lists, and whether a pod on it uses each."""
    nodes = await client.list("/api/v1/nodes", _NodeOrPod, field_selector=f"metadata.name={node}")
    with if_forbidden(_NO_PODS):
        pods = await client.list("/api/v1/pods", _NodeOrPod, field_selector=f"spec.nodeName={node}")
    used = {
        _short_name(name)
        for p in pods
        for c in (
            *p.spec.containers,
            *p.status.container_statuses,
            *p.status.init_container_statuses,
        )
        for name in (c.image, c.image_id)
    }
    return [
        NodeImage(image.size_bytes, not used.isdisjoint(map(_short_name, image.names or ())))
        for each in nodes
        for image in each.status.images
    ]


def _short_name(image: str) -> str:
    """Removes the parts of an image's name that a runtime adds by default."""
    return image.removeprefix("docker.io/").removeprefix("library/").removesuffix(":latest")


async def read_stops(client: Client) -> list[ContainerStop] | None:
    """Reads container stops from `Killing` Events. It returns None if listing is forbidden."""
    with tolerating(403):
        events = await client.list("/api/v1/events", api.Event, field_selector="reason=Killing")
        return [
            ContainerStop((each.source or {}).get("host", ""), each.involved_object.uid, time)
            for each in events
            if (time := api.millis(each.last_timestamp))
        ]
    return None


async def workload_of(client: Client, pod: Pod) -> Ref:
    """Finds the pod's workload. A pod with no owner is its own workload."""
    owner = pod.metadata.reference
    return await OwnerChains(client).workload(pod.namespace, owner) if owner else pod_ref(pod)
