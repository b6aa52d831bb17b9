"""Checks, before a step stops a pod, that nothing is lost and that its replacement could run."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from trimtab.base.resources import RESOURCES, describe, label
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.logic import pdbs, protections, replacements
from trimtab.cluster.guard.logic.replacements import as_pod
from trimtab.cluster.guard.model import Json, Outcome, Refusal, Step
from trimtab.cluster.guard.writes import as_refusal, find, write_with_retries
from trimtab.cluster.owners import OwnerChains
from trimtab.k8s.evictions import lost_by_eviction
from trimtab.k8s.pods import UNFINISHED, pod_requests
from trimtab.k8s.scheduling.nodes import is_made_to_fit, selects_a_size
from trimtab.k8s.scheduling.room import NodeTerms, fits_a_node
from trimtab.k8s.selectors import selector_text
from trimtab.k8s.snapshot import Node
from trimtab.k8s.wire import convert, quantities
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Pod

_NODES = "/api/v1/nodes"
_FIT_UNCHECKED = (
    "its last ready pod stops first, and the larger replacement may stay Pending, since you may "
    "not check that a node has room"
)


@contextmanager
def checking(what: str) -> Iterator[None]:
    """Turns the API server's errors into Refusals. A missing permission says what it was for."""
    try:
        with as_refusal():
            yield
    except Refusal as refusal:
        if refusal.outcome != Outcome.FORBIDDEN:
            raise
        message = f"{what} could not be checked: {refusal.message}"
        raise Refusal(Outcome.FORBIDDEN, message) from None


async def try_pod(client: Client, namespace: str, pod: Json) -> Json:
    """Creates a Pod as a dry run. Returns it as admitted, or raises a Refusal."""
    with as_refusal():
        path = f"/api/v1/namespaces/{namespace}/pods"
        return await write_with_retries(client, "POST", path, pod, dry_run=True)


def check_rollback_eviction(step: Step, live: Json) -> None:
    """Refuses a rollback's eviction if it loses data. A pod that never started has none."""
    if _has_started(live):
        _check_losses(step, as_pod(live))


def _check_losses(step: Step, pod: Pod) -> None:
    for reason in lost_by_eviction(pod, step.allowed_losses).values():
        raise Refusal(Outcome.DATA_LOSS, f"{reason}, and no option allows that")


def _has_started(pod: Json) -> bool:
    """Whether a container has run. Init containers do not count, as a new pod runs them again."""
    status = pod.get("status") or {}
    return status.get("phase", "Pending") != "Pending" or any(
        (each.get(state) or {}).keys() & {"running", "terminated"}
        for each in status.get("containerStatuses") or ()
        for state in ("state", "lastState")
    )


class DisruptionChecker:
    """Checks evictions and rollouts. It caches the cluster's nodes and pods, so do not reuse it."""

    def __init__(self, client: Client, chains: OwnerChains) -> None:
        self._client, self._chains = client, chains
        self._cluster: tuple[list[Node], list[Pod]] | None = None
        self._listing = asyncio.Lock()

    async def check_eviction(self, step: Step, live: Json) -> None:
        """Refuses an eviction that would lose data.

        Unless it is an emergency, it is also refused if the Node forbids disruption, the pod is the
        last ready replica, or its replacement would not be admitted or would fit no node.
        """
        pod = as_pod(live)
        _check_losses(step, pod)
        if step.impact == "emergency" or not (pod.active and pod.node):
            return
        with checking("its Node's do-not-disrupt annotation"):
            if node := await self._node_of(pod):
                protections.check_do_not_disrupt([node])
        if not (owner := pod.metadata.reference):
            return  # the user has accepted that nothing replaces it
        with checking("its controller"):
            controller = await self._chains.get(pod.namespace, owner, required=True)
        if not controller:
            raise Refusal(Outcome.DATA_LOSS, f"{pod.owner} is gone, so nothing would replace it")
        if pod.ready and owner.kind != "Job" and "last-replica" not in step.allowed_losses:
            await self._check_other_replicas(pod, controller)
        new = await self._admitted(replacements.replacement_of(live, controller), [pod])
        with checking("whether its replacement fits a node"):
            await self._check_fit(new, [live], node)

    async def check_rollout(self, workload: Json, pods: Sequence[Json], *, is_undo: bool) -> str:
        """Refuses a rollout that would stop ready pods which could not be replaced.

        `workload` has the new template. Room matters only if no ready pod would be left. Returns
        a warning if an undo goes ahead although the user may not check for room, and otherwise "".
        """
        serving = [p for p in pods if pdbs.is_ready(p) and "deletionTimestamp" not in p["metadata"]]
        if not (stopped := serving[: pdbs.down_at_once(workload)]):
            return ""
        old = [as_pod(each) for each in stopped]
        new = await self._admitted(replacements.replacement_of(stopped[0], workload), old)
        if len(stopped) < len(serving):
            return ""
        try:
            with checking("whether the replacement of its last ready pod fits a node"):
                await self._check_fit(new, stopped, await self._node_of(old[0]))
        except Refusal as refusal:
            # A user who may not read nodes can still make a pod smaller, as it frees enough room,
            # and so must also be able to take that back.
            grows = replacements.requests_more(new.spec, old[0].spec)
            if refusal.outcome != Outcome.FORBIDDEN or (grows and not is_undo):
                raise
            return _FIT_UNCHECKED if grows else ""
        return ""

    async def _check_other_replicas(self, pod: Pod, controller: Json) -> None:
        with checking("whether it is the last ready replica"):
            selected = await self._pods(
                f"/api/v1/namespaces/{pod.namespace}/pods",
                labels=selector_text(pdbs.pod_selector(controller)),
            )
        others = (e for e in selected if e.owner == pod.owner and e.uid != pod.uid)
        if not any(each.ready and not each.terminating for each in others):
            message = f"it is the last ready pod of {pod.owner}; wait for another, or add a replica"
            raise Refusal(Outcome.LAST_REPLICA, message)

    async def _admitted(self, new: Json, stopped: Sequence[Pod]) -> Pod:
        """Returns the new pod as the API server would admit it once the `stopped` pods are gone."""
        old = stopped[0]
        with checking("whether its replacement would be admitted"):
            try:
                admitted = as_pod(await try_pod(self._client, old.namespace, new))
                return replacements.as_scheduled(admitted, old)
            except Refusal as refusal:
                if refusal.outcome != Outcome.REJECTED:
                    raise
                if (requested := replacements.requested_over_quota(refusal.message)) is None:
                    message = f"its replacement would be refused; {refusal.message}"
                    raise Refusal(Outcome.NOT_ADMITTED, message) from None
            # Only a quota refused the pod, and that quota still counts the pods that will stop.
            path = f"/api/v1/namespaces/{old.namespace}/resourcequotas"
            quotas = await self._client.list(path, quantities.ResourceQuota)
        declared = as_pod(new)
        likely = replacements.as_likely_admitted(declared, old)
        replacements.check_quotas(quotas, likely.spec, requested, stopped)
        return replacements.as_scheduled(replace(likely, node=declared.node), old)

    async def _node_of(self, pod: Pod) -> Json | None:
        return await find(self._client, f"{_NODES}/{pod.node}") if pod.node else None

    async def _check_fit(self, new: Pod, stopped: Sequence[Json], node: Json | None) -> None:
        """Refuses unless the new pod fits some node once the `stopped` pods are gone.

        `node` is the Node on which the first stopped pod runs.
        """
        if not node:
            return  # the old pod runs on no node, so stopping it gives up no capacity
        old, gone = stopped[0], {each["metadata"]["uid"] for each in stopped}
        # The pod's own node usually has room, and asking it alone spares a list of every pod.
        own = convert.node(api.from_json(node, api.Node))
        beside = await self._pods("/api/v1/pods", fields=f",spec.nodeName={own.name}")
        alone = replace(new, spec=replace(new.spec, spreads=()))  # one node shows no skew
        if fits_a_node(alone, [own], [each for each in beside if each.uid not in gone]):
            return
        volumes = await self._volume_terms(old)
        rules = (replace(new.spec, node_terms=each) for each in (new.spec.node_terms, *volumes))
        if is_made_to_fit(own) and not any(map(selects_a_size, rules)):
            return
        nodes, pods = await self._nodes_and_pods()
        if not fits_a_node(new, nodes, [each for each in pods if each.uid not in gone], volumes):
            requests = pod_requests(new.spec)
            size = " and ".join(f"{describe(r, requests[r] or 0)} {label(r)}" for r in RESOURCES)
            message = (
                f"no node can take its replacement now, which requests {size}; make room first"
            )
            raise Refusal(Outcome.NO_ROOM, message)

    async def _volume_terms(self, pod: Json) -> list[NodeTerms]:
        """Reads the node affinity of each PersistentVolume that the pod has claimed."""
        claims = f"/api/v1/namespaces/{pod['metadata']['namespace']}/persistentvolumeclaims"
        terms = []
        for each in pod["spec"].get("volumes") or ():
            if source := each.get("persistentVolumeClaim"):
                path = f"{claims}/{source['claimName']}"
                if name := (
                    await self._client.get(path, api.PersistentVolumeClaim)
                ).spec.volume_name:
                    path = f"/api/v1/persistentvolumes/{name}"
                    volume = await self._client.get(path, api.PersistentVolume)
                    terms.append(convert.volume_terms(volume))
        return terms

    async def _nodes_and_pods(self) -> tuple[list[Node], list[Pod]]:
        async with self._listing:  # a preview checks several steps at once
            if self._cluster is None:
                pages = self._client.pages(_NODES, api.Node)
                nodes = [convert.node(each) async for page in pages for each in page]
                self._cluster = nodes, await self._pods("/api/v1/pods")
        return self._cluster

    async def _pods(self, path: str, labels: str = "", fields: str = "") -> list[Pod]:
        pages = self._client.pages(
            path, api.Pod, label_selector=labels, field_selector=UNFINISHED + fields
        )
        return [convert.pod(each) async for page in pages for each in page]
