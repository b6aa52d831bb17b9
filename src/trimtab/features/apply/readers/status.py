"""Reads the live status of workloads and their pods, and the autoscalers that act on them."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

import msgspec

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import ApiResource, Discovery
from trimtab.cluster.client.failures import one_line
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.guard.plan import Ref
from trimtab.cluster.identity import read_cluster_uid
from trimtab.cluster.snapshot.automated import read_automated
from trimtab.cluster.snapshot.kinds import AUTOSCALERS, PODS
from trimtab.features.apply.model.status import Company, Document, Held, PodStanding, Standing
from trimtab.features.apply.readers.pods import claimants, pod_standing
from trimtab.features.apply.readers.rollouts import progress_of
from trimtab.features.apply.readers.sandboxes import with_sandbox_failures
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.wire import constraints, convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.autoscalers import KEDA
from trimtab.k8s.wire.vpa import VPA_VERSION, resized_by
from trimtab.k8s.workloads import Owner, Target, Workload

_CONCURRENT_READS = 6
_MOST_SELECTED = 5  # for more workloads, one list of the namespace's pods costs the server less
_NAMESPACES = "/api/v1/namespaces"
_WORDS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


class _Resources(api.Fields):
    resources: list[api.Reference]


class StandingReader:
    def __init__(self, client: Client) -> None:
        self._client, self._discovery = client, Discovery(client)
        self._turns = asyncio.Semaphore(_CONCURRENT_READS)

    async def can_resize(self) -> bool:
        served = await self._client.get("/api/v1", _Resources)
        return any(each.name == "pods/resize" for each in served.resources)

    async def cluster_uid(self) -> str | None:
        with suppress(HttpError):
            return await read_cluster_uid(self._client)
        return None

    async def existing(self, namespaces: Sequence[str]) -> list[str]:
        """Leaves out the namespaces that are known to have been deleted."""

        async def exists(name: str) -> bool:
            try:
                async with self._turns:
                    await self._client.get(f"{_NAMESPACES}/{name}", api.Object)
            except HttpError as error:
                return error.status != 404
            return True

        return list(compress(namespaces, await together(*map(exists, namespaces))))

    async def standings(
        self, namespace: Namespace, workloads: Sequence[Workload]
    ) -> dict[Owner, Standing]:
        """Reads each workload with its pods. One that has been deleted is left out."""
        listed = None
        if len(workloads) > _MOST_SELECTED:
            listed = await self._pods(namespace)

        async def read(workload: Workload) -> Standing | None:
            own = Target(workload.api_version or "", workload.kind, workload.name)
            target = workload.target or own
            itself = await self._object(namespace.name, own)
            holder = itself if target == own else await self._object(namespace.name, target)
            if not (itself and holder):
                return None
            pods = listed
            if pods is None and not (workload.batch and workload.target):
                pods = await self._pods(namespace, **_selectors(itself, holder))
            standing = _standing(itself, holder, (pods or {}).get(workload.key, ()))
            async with self._turns:
                return await with_sandbox_failures(self._client, standing)

        found = await together(*map(read, workloads))
        return {w.key: each for w, each in zip(workloads, found, strict=True) if each}

    async def company(self, namespace: Namespace) -> Company:
        autoscalers = [each for workload in namespace.workloads for each in workload.autoscalers]
        scalers = []
        if autoscalers:
            scalers += await self._all(namespace.name, AUTOSCALERS.api_version, AUTOSCALERS.name)
        if any(each.scaled_object for each in autoscalers):
            scalers += await self._all(namespace.name, KEDA, "ScaledObject")
        resizers: dict[tuple[str, str], str] = {}
        for vpa in await self._all(namespace.name, VPA_VERSION, "VerticalPodAutoscaler"):
            if target := resized_by(vpa.body):
                resizers[target] = vpa.ref.name
        by_target = {Target(e.ref.api_version, e.ref.kind, e.ref.name): e for e in scalers}
        async with self._turns:
            automated = await read_automated(self._client, namespace.name)
        return Company(by_target, resizers, frozenset(automated))

    async def _object(self, namespace: str, target: Target) -> Held | None:
        try:
            async with self._turns:
                if not (found := await self._discovery.find(target.api_version, target.kind)):
                    return None
                body = await self._client.get(found.path(namespace, target.name), Document)
            return _held(found, target.kind, body)
        except HttpError as error:
            if error.status != 404:
                raise
            return None

    async def _all(self, namespace: str, api_version: str, kind: str) -> list[Held]:
        """Lists a kind. The list is empty where it is not installed, or may not be listed."""
        with suppress(HttpError):
            async with self._turns:
                if found := await self._discovery.find(api_version, kind):
                    bodies = await self._client.list(found.path(namespace), Document)
                    return [_held(found, kind, body) for body in bodies]
        return []

    async def _pods(self, namespace: Namespace, **selectors: str) -> dict[Owner, list[msgspec.Raw]]:
        async with self._turns:
            listed = await self._client.list(PODS.path(namespace.name), msgspec.Raw, **selectors)
        pods = defaultdict(list)
        for raw in listed:
            owners = claimants(raw)
            for key in {*owners, *(namespace.parents.get(each, each) for each in owners)}:
                pods[key].append(raw)
        return pods


def _held(resource: ApiResource, kind: str, body: Document) -> Held:
    meta = msgspec.convert(body, api.Object).metadata
    ref = Ref(resource.api_version, kind, resource.plural, meta.namespace, meta.name, meta.uid)
    return Held(ref, body, convert.instant(meta.creation_timestamp) or 0)


def _selectors(itself: Held, holder: Held) -> dict[str, str]:
    if itself.ref.kind == "Pod":
        return {"field_selector": f"metadata.name={itself.ref.name}"}
    given = itself.body["spec"].get("selector") or holder.body["spec"].get("selector") or {}
    if itself.ref.kind == "ReplicationController":
        given = {"matchLabels": given}
    clauses = constraints.label_requirements(msgspec.convert(given, api.LabelSelector))
    words = (_WORDS[each.operator].format(each.key, ",".join(each.values)) for each in clauses)
    return {"label_selector": ",".join(words)}


def _standing(itself: Held, holder: Held, listed: Sequence[msgspec.Raw]) -> Standing:
    template = holder.body
    if holder.ref.kind != "Pod":
        spec = template["spec"]
        template = (spec["jobTemplate"]["spec"] if "jobTemplate" in spec else spec)["template"]
    try:
        pods: list[PodStanding] = [pod for raw in listed if (pod := pod_standing(raw))]
        return Standing(
            workload=itself.ref,
            holder=holder,
            template=template,
            spec=convert.pod_spec(msgspec.convert(template["spec"], api.PodSpec)),
            progress=progress_of(itself.ref.kind, itself.body, holder.body),
            pods=tuple(sorted(pods, key=lambda pod: pod.ref.name)),
        )
    except msgspec.ValidationError as error:
        raise SourceError(
            f"{itself.ref} could not be read ({one_line(str(error))}); mend it, or leave it out"
        ) from None
