"""Nodes and their pods, with the fields that disk pressure needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import msgspec
from msgspec import field

from trimtab.base.errors import SourceError
from trimtab.base.times import to_millis
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.guard.plan import Ref
from trimtab.cluster.owners import OwnerChains
from trimtab.features.pressure.model import Host, Stop, Tenant
from trimtab.k8s.wire import owners
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import MIRROR
from trimtab.usage.live import nodes
from trimtab.usage.live.model import Kubelet
from trimtab.usage.live.sampler import Sampler


class _NodeSpec(api.Fields):
    taints: list[dict[str, Any]] | None = None


class _NodeStatus(api.Fields):
    conditions: list[dict[str, Any]] | None = None
    addresses: Any = None
    daemon_endpoints: dict[str, Any] = field(default_factory=dict)


class _Node(api.Object):
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


class _HostPath(api.Fields):
    path: str = ""


class _Volume(api.Fields):
    name: str = ""
    host_path: _HostPath | None = None


class _Mount(api.Fields):
    name: str = ""
    read_only: bool = False


class _Container(api.Fields):
    volume_mounts: list[_Mount] | None = None


class _PodSpec(api.Fields):
    priority: int = 0
    termination_grace_period_seconds: int = 0
    volumes: list[_Volume] | None = None
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None


class _Metadata(api.Metadata):
    deletion_timestamp: datetime | None = None


class _Running(api.Fields):
    started_at: datetime | None = None


class _State(api.Fields):
    running: _Running = field(default_factory=_Running)


class _ContainerStatus(api.Fields):
    state: _State = field(default_factory=_State)


class _PodStatus(api.Fields):
    phase: str = ""
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None


class _Pod(api.Fields):
    metadata: _Metadata
    spec: _PodSpec = field(default_factory=_PodSpec)
    status: _PodStatus = field(default_factory=_PodStatus)


@contextmanager
def _needing(right: str) -> Iterator[None]:
    try:
        yield
    except HttpError as error:
        if error.status != 403:
            raise
        raise SourceError(f"you may not {right}; ask for that right") from None


async def read_hosts(sampler: Sampler, name: str) -> list[tuple[Host, Kubelet]]:
    """Reads the named node or, without a name, every node."""
    with _needing("list nodes"):
        listed = await sampler.listed_nodes(_Node, name)
    return [(_host(each), _kubelet(each)) for each in listed if name in ("", each.metadata.name)]


def _host(node: _Node) -> Host:
    return Host(
        Ref("v1", "Node", "nodes", "", node.metadata.name, node.metadata.uid),
        node.metadata.labels or {},
        node.metadata.annotations or {},
        tuple(node.spec.taints or ()),
        tuple(node.status.conditions or ()),
    )


def _kubelet(node: _Node) -> Kubelet:
    return nodes.kubelet(msgspec.convert(msgspec.to_builtins(node), nodes.Node))


async def read_tenants(client: Client, node: str) -> dict[str, Tenant]:
    """Reads the node's pods by UID. A static pod is also filed under the kubelet's UID for it."""
    with _needing("list pods in all namespaces"):
        pods = await client.list("/api/v1/pods", _Pod, field_selector=f"spec.nodeName={node}")
    tenants = {each.metadata.uid: _tenant(each) for each in pods}
    return {t.annotations[MIRROR]: t for t in tenants.values() if MIRROR in t.annotations} | tenants


async def read_stops(client: Client) -> list[Stop] | None:
    """Reads when kubelets stopped containers. Gives None without permission to list Events."""
    try:
        events = await client.list("/api/v1/events", api.Event, field_selector="reason=Killing")
    except HttpError as error:
        if error.status != 403:
            raise
        return None
    return [
        Stop(each.source.host, each.involved_object.uid, to_millis(each.last_timestamp))
        for each in events
        if each.last_timestamp
    ]


def _tenant(pod: _Pod) -> Tenant:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    states = [*(status.container_statuses or ()), *(status.init_container_statuses or ())]
    starts = (each.state.running.started_at for each in states)
    containers = [*(spec.containers or ()), *(spec.init_containers or ())]
    written = {m.name for each in containers for m in each.volume_mounts or () if not m.read_only}
    return Tenant(
        ref=Ref("v1", "Pod", "pods", metadata.namespace, metadata.name, metadata.uid),
        owner=owners.owner_reference(metadata),
        labels=metadata.labels or {},
        annotations=metadata.annotations or {},
        priority=spec.priority,
        grace_period=spec.termination_grace_period_seconds,
        leaving=metadata.deletion_timestamp is not None,
        finished=status.phase in ("Succeeded", "Failed"),
        started=max((to_millis(each) for each in starts if each), default=None),
        host_paths=tuple(
            v.host_path.path for v in spec.volumes or () if v.host_path and v.name in written
        ),
    )


async def workload_of(client: Client, pod: Tenant) -> Ref:
    """A pod with no owner is its own workload."""
    return (
        await OwnerChains(client).workload(pod.ref.namespace, pod.owner) if pod.owner else pod.ref
    )
