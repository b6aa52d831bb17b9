"""The little of a Node that says where its kubelet is."""

from datetime import datetime

from msgspec import field

from trimtab.k8s.wire.convert import instant
from trimtab.k8s.wire.schema import Condition, Fields, node_is_ready
from trimtab.usage.live.model import Identity, Kubelet

_ADDRESS_TYPES = ("InternalIP", "InternalDNS", "Hostname", "ExternalDNS", "ExternalIP")
_USUAL_PORT = 10250


class _Identity(Fields):
    name: str
    uid: str = ""
    creation_timestamp: datetime | None = None


class Identified(Fields):
    metadata: _Identity


class _Labelled(_Identity):
    labels: dict[str, str] | None = None


class _Address(Fields):
    type: str = ""
    address: str = ""


class _Endpoint(Fields):
    port: int = field(default=0, name="Port")


class _Endpoints(Fields):
    kubelet_endpoint: _Endpoint = field(default_factory=_Endpoint)


class _Status(Fields):
    addresses: list[_Address] | None = None
    conditions: list[Condition] | None = None
    daemon_endpoints: _Endpoints = field(default_factory=_Endpoints)


class Node(Fields):
    metadata: _Labelled
    status: _Status = field(default_factory=_Status)


def identity(node: Identified) -> Identity:
    return Identity(node.metadata.uid, instant(node.metadata.creation_timestamp) or 0)


def kubelet(node: Node) -> Kubelet:
    status = node.status
    addresses = (
        a.address for kind in _ADDRESS_TYPES for a in status.addresses or () if a.type == kind
    )
    return Kubelet(
        node.metadata.name,
        node.metadata.uid,
        node.metadata.labels or {},
        next(addresses, None),
        status.daemon_endpoints.kubelet_endpoint.port or _USUAL_PORT,
        ready=node_is_ready(status.conditions),
    )
