"""Lists every node and bound pod, a page at a time, and keeps little of each."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError
from trimtab.features.rebalance.readers import objects
from trimtab.features.rebalance.readers.references import Surroundings
from trimtab.features.rebalance.readers.templates import Shape, shape_of
from trimtab.k8s.snapshot import Node
from trimtab.k8s.wire import convert, owners
from trimtab.k8s.wire import schema as api
from trimtab.usage.live.model import Identity
from trimtab.usage.live.pods import UNFINISHED

Key = tuple[str, str]  # namespace and name

# Other annotations, such as a network plugin's, differ between replicas and decide nothing.
_HEEDED = ("trimtab.", "descheduler.", "karpenter.", "cluster-autoscaler.", "kubernetes.io/config.")


class Member(NamedTuple):
    node: Node
    identity: Identity
    ready: bool


class Tenant(NamedTuple):
    shape: Shape
    node: str
    identity: Identity
    started: int | None
    terminating: bool


class Census(NamedTuple):
    nodes: dict[str, Member]
    pods: dict[Key, Tenant]
    ready: Counter[str]  # pods, by their controller's UID
    around: Surroundings


class Replica(NamedTuple):
    node: str
    ready: bool


async def take_census(client: Client, grace_seconds: int | None = None) -> Census:
    census = Census({}, {}, Counter(), Surroundings(client))
    with whole_cluster():
        async for page in client.pages("/api/v1/nodes", api.Node):
            census.nodes.update({each.metadata.name: _member(each) for each in page})
        await census.around.read()
        await _add_pods(client, census, grace_seconds)
    return census


@contextmanager
def whole_cluster() -> Iterator[None]:
    try:
        yield
    except HttpError as error:
        if error.status != 403:
            raise
        raise SourceError(
            f"{error.detail}; placing pods takes a view of the whole cluster, so ask for that right"
        ) from None


def _identity(metadata: api.Metadata) -> Identity:
    return Identity(metadata.uid, convert.instant(metadata.creation_timestamp) or 0)


def _member(item: api.Node) -> Member:
    ready = api.node_is_ready(item.status.conditions)
    return Member(convert.node(item), _identity(item.metadata), ready)


async def _add_pods(client: Client, census: Census, grace_seconds: int | None) -> None:
    last: object = None  # a list is in the order of names, so replicas follow each other
    async for page in client.pages("/api/v1/pods", objects.Pod, field_selector=UNFINISHED):
        for pod in page:
            meta, node = pod.metadata, pod.spec.node_name
            if node not in census.nodes:
                continue
            pod.spec.node_name = ""
            heeded = [e for e in (meta.annotations or {}).items() if e[0].startswith(_HEEDED)]
            marks = (meta.labels, heeded, meta.owner_references, meta.generation)
            if (likeness := (meta.namespace, marks, pod.spec)) != last:
                owner, around = owners.owner_reference(meta), census.around
                workload = await around.chains.workload(meta.namespace, owner) if owner else None
                last, shape = likeness, shape_of(pod, around, grace_seconds, workload)
            census.ready[shape.traits.owner] += pod.is_ready()
            census.pods[meta.namespace, meta.name] = Tenant(
                shape,
                node,
                _identity(meta),
                convert.instant(pod.status.start_time),
                bool(meta.deletion_timestamp),
            )


async def replicas(client: Client, shape: Shape) -> dict[str, Replica]:
    """Reads the pods of the same controller that are not being deleted, by UID."""
    equal = (each for each in shape.selector if each.operator == "In" and len(each.values) == 1)
    pods = await client.list(
        f"/api/v1/namespaces/{shape.resident.namespace}/pods",
        objects.Pod,
        label_selector=",".join(f"{each.key}={each.values[0]}" for each in equal),
        field_selector=UNFINISHED,
    )
    return {
        pod.metadata.uid: Replica(pod.spec.node_name, pod.is_ready())
        for pod in pods
        if (owner := owners.owner_reference(pod.metadata))
        and owner.uid == shape.traits.owner
        and not pod.metadata.deletion_timestamp
    }
