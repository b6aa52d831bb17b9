"""Lists every node and bound pod, a page at a time, as the snapshot that `rebalance` plans from."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.cluster.client.api import Client
from trimtab.cluster.lookups import if_forbidden
from trimtab.cluster.permissions import server_version
from trimtab.features.rebalance.model import EvictionCandidate
from trimtab.features.rebalance.readers.related import RelatedObjects
from trimtab.features.rebalance.readers.traits import during_resize, traits_of
from trimtab.k8s.annotations import do_not_disrupt_key
from trimtab.k8s.pods import UNFINISHED
from trimtab.k8s.scheduling.interpod import resolved_spec
from trimtab.k8s.selectors import selector_text
from trimtab.k8s.snapshot import Node
from trimtab.k8s.versions import Version, parse_version
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Pod

Key = tuple[str, str]  # namespace and name

NEEDS_WHOLE_CLUSTER = (
    "{detail}; placing pods takes a view of the whole cluster, so ask for that permission"
)


class RebalanceSnapshot(NamedTuple):
    """The cluster as it was listed at the start of a cycle."""

    nodes: dict[str, Node]
    pods: dict[Key, EvictionCandidate]  # as yet without their usage
    ready: Counter[str]  # the number of ready pods, by their controller's UID
    related: RelatedObjects
    version: Version | None
    protected_nodes: dict[str, Note]  # those whose annotation forbids routine evictions


async def read_cluster(client: Client, grace_seconds: int | None = None) -> RebalanceSnapshot:
    version = parse_version(await server_version(client))
    snapshot = RebalanceSnapshot({}, {}, Counter(), RelatedObjects(client), version, {})
    with if_forbidden(NEEDS_WHOLE_CLUSTER):
        async for page in client.pages("/api/v1/nodes", api.Node):
            for each in page:
                name = each.metadata.name
                snapshot.nodes[name] = convert.node(each)
                if key := do_not_disrupt_key(each.metadata.annotations or {}):
                    snapshot.protected_nodes[name] = Note("do-not-disrupt", f"its node has {key}")
        await snapshot.related.read()
        await _add_pods(client, snapshot, grace_seconds)
    return snapshot


async def _add_pods(client: Client, snapshot: RebalanceSnapshot, grace_seconds: int | None) -> None:
    related, last = snapshot.related, None
    async for page in client.pages("/api/v1/pods", api.Pod, field_selector=UNFINISHED):
        for item in page:
            if item.spec.node_name not in snapshot.nodes:
                continue
            pod = convert.pod(item)
            # A list is in the order of names, so replicas follow each other and can share traits.
            if (inputs := _inputs_of_traits(pod, item, related)) != last:
                last, owner = inputs, pod.metadata.reference
                workload = await related.chains.workload(pod.namespace, owner) if owner else None
                traits = traits_of(pod, item, related, grace_seconds, workload)
                spec = resolved_spec(pod, related.namespace_labels)
            pod = pod if spec is pod.spec else replace(pod, spec=spec)
            snapshot.ready[traits.owner] += pod.ready and not pod.terminating
            own = during_resize(pod, traits) if pod.held else traits
            snapshot.pods[pod.metadata.namespace, pod.name] = EvictionCandidate(pod, own)


def _inputs_of_traits(pod: Pod, item: api.Pod, related: RelatedObjects) -> object:
    """Returns a key that is equal for pods with the same traits, so replicas can share them."""
    spec, metadata = item.spec, item.metadata
    ordinals_matter = pod.spec.spreads or not related.selected_keys.isdisjoint(pod.ordinals or ())
    ordinals = pod.ordinals if ordinals_matter else None
    storage = [
        each
        for each in spec.volumes or ()
        if each.empty_dir or each.host_path or each.persistent_volume_claim or each.ephemeral
    ]
    return (
        (pod.spec, pod.metadata, ordinals, metadata.owner_references, metadata.generation),
        (storage, spec.scheduler_name, spec.termination_grace_period_seconds, spec.resource_claims),
    )


async def read_replicas(client: Client, candidate: EvictionCandidate) -> dict[str, Pod]:
    """Lists the pods of the candidate's controller by UID, except finished and terminating ones."""
    items = await client.list(
        f"/api/v1/namespaces/{candidate.pod.namespace}/pods",
        api.Pod,
        label_selector=selector_text(candidate.traits.selector),
        field_selector=UNFINISHED,
    )
    return {
        pod.uid: pod
        for pod in map(convert.pod, items)
        if (owner := pod.metadata.reference) and owner.uid == candidate.traits.owner
        if not pod.terminating
    }
