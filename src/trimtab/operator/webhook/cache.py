"""Keeps the webhook's view of the cluster with informers, and traces pods to workloads by UID."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from trimtab.base.errors import TrimtabError
from trimtab.base.resources import Resource
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard import pause
from trimtab.cluster.guard.location import state_namespaces
from trimtab.cluster.guard.logic.protections import has_copied_opt_out
from trimtab.cluster.informers.informer import Informer, InformerGroup
from trimtab.cluster.snapshot import entries
from trimtab.cluster.snapshot.kinds import AUTOSCALERS, CONTROLLERS, LIMIT_RANGES, QUOTAS, Kind
from trimtab.features.apply.logic.resizes import scaled_resources
from trimtab.features.recommend.logic.policy_scopes import PolicyScope, matching_policies, scope_of
from trimtab.k8s.annotations import OPT_OUT, opts_out, own_annotations
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.crds.policies import (
    CLUSTER_POLICY,
    GROUP_VERSION,
    CustomResourcePart,
    PolicyObject,
)
from trimtab.k8s.crds.recommendations import RecommendationSpec
from trimtab.k8s.owners import key_of, owner_chain
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.wire import autoscalers, controllers
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import ObjectReference, Owner, PodSpec, Workload
from trimtab.operator.policies import Policies

_NO_SPEC = PodSpec(())
_API = f"/apis/{GROUP_VERSION}"
_STATE_POLL_SECONDS = 30


class PodController(msgspec.Struct, frozen=True, gc=False):
    """What the webhook keeps of a controller that creates pods."""

    uid: str
    pods_to_create: int  # at least one
    parent: ObjectReference | None = None  # its workload, unless it is one itself
    workload: Workload | None = None  # without its spec
    template_of: Owner | None = None
    opted_out: bool = False  # of a ReplicaSet or Job; a workload has its own annotations
    missing: tuple[PodSpec, int] | None = None  # a workload's template, and the replicas it lacks


def _pod_controller(kind: str, item: controllers.Controller) -> PodController | None:
    """Reduces a controller for the cache. None means an old ReplicaSet, or a Job of no CronJob."""
    spec, status = item.spec, item.status
    wanted = spec.replicas or spec.parallelism or status.desired_number_scheduled
    active = status.active if isinstance(status.active, int) else 0
    lacks = wanted - (status.replicas or active or status.current_number_scheduled)
    to_create = max(1, lacks)
    entry = entries.of_controller(kind, item)
    opted_out = opts_out(item.metadata.annotations or {}) and not has_copied_opt_out(
        {
            "kind": kind,
            "metadata": {"managedFields": msgspec.json.decode(item.metadata.managed_fields)},
        }
    )
    part = PodController(item.metadata.uid, to_create, entry.reference, opted_out=opted_out)
    if isinstance(entry, entries.RevisionEntry):
        return part if wanted else None
    if kind == "Job":
        scheduled = entry.reference and key_of(entry.reference).kind == "CronJob"
        return part if scheduled else None
    workload = replace(entry.workload, spec=_NO_SPEC)
    missing = (entry.workload.spec, lacks) if lacks > 0 and not workload.batch else None
    uid = item.metadata.uid
    return PodController(uid, to_create, None, workload, entry.template_of, missing=missing)


class ControllerInformers:
    """Finds pods' controllers and workloads, with an informer for each kind of controller."""

    def __init__(self, client: Client) -> None:
        self.informers: dict[str, Informer[PodController | None]] = {
            kind.name: Informer(
                client,
                kind.path(None),
                kind.item,
                partial(_pod_controller, kind.name),
                optional=kind.rare,
            )
            for kind in CONTROLLERS
        }

    def named(self, namespace: str, key: Owner) -> PodController | None:
        informer = self.informers.get(key.kind)
        return None if informer is None else informer.get(namespace, key.name)

    def find(self, namespace: str, reference: ObjectReference) -> PodController | None:
        controller = self.named(namespace, key_of(reference))
        return controller if controller and controller.uid == reference.uid else None

    def missing_beside(self, workload: Workload) -> list[tuple[PodSpec, int]]:
        """Returns the template and number of missing replicas of each neighbour that has some."""
        return [
            each.missing
            for informer in self.informers.values()
            for each in informer.within(workload.namespace).values()
            if each and each.missing and each.uid != workload.uid
        ]

    def workload(
        self, namespace: str, controller: PodController
    ) -> tuple[Workload, set[Owner]] | None:
        """Returns a controller's workload and the names an autoscaler may target it by, or None."""
        chain = [
            *owner_chain(controller, lambda e: self.find(namespace, e.parent) if e.parent else None)
        ]
        top = chain[-1]
        if not (workload := top.workload):
            return None
        if any(each.opted_out for each in chain):
            workload = replace(workload, annotations={**workload.annotations, OPT_OUT: "true"})
        if not (source := top.template_of):
            return workload, {workload.key}
        holder = self.named(namespace, source)
        held = holder.workload if holder else None
        whole = controllers.with_borrowed_template(workload, source, held, [workload.key])
        return whole, {workload.key, source}


class PublishedStatus(CustomResourcePart, frozen=True):
    """The part of a Recommendation's status that the webhook reads."""

    policy: str | None = None
    settings: dict[str, Any] = msgspec.field(default_factory=dict)
    automation: AutomationStatus | None = None


class _Recommendation(CustomResourcePart, frozen=True):
    spec: RecommendationSpec
    status: PublishedStatus = PublishedStatus()


class _CachedStatus(msgspec.Struct, frozen=True, gc=False):
    workload_uid: str
    status: bytes  # as MessagePack, which is small and which the garbage collector skips


class _CachedPolicy(NamedTuple):
    scope: PolicyScope
    json: bytes  # without its status and resourceVersion, so that `_parsed` finds it again


class _HpaTarget(NamedTuple):
    scaled: Owner
    resources: tuple[tuple[Resource, str | None], ...]  # each with its container, or None for all


def _cached_status(item: _Recommendation) -> _CachedStatus | None:
    uid = item.spec.workload.uid
    if not (uid and item.status.automation):
        return None
    return _CachedStatus(uid, msgspec.msgpack.encode(item.status))


def _cached_policy(item: PolicyObject) -> _CachedPolicy:
    metadata = replace(item.metadata, resource_version="")
    return _CachedPolicy(scope_of(item), msgspec.json.encode(PolicyObject(metadata, item.spec)))


@lru_cache(maxsize=2048)
def _parsed(cluster: _CachedPolicy | None, own: _CachedPolicy | None) -> Policies:
    def item(policy: _CachedPolicy) -> PolicyObject:
        return msgspec.json.decode(policy.json, type=PolicyObject)

    return Policies(item(cluster) if cluster else None, [item(own)] if own else [], {"automation"})


def _hpa_target(item: autoscalers.Hpa) -> _HpaTarget | None:
    """Returns an HPA's target and the resources whose requests it scales on; None if none."""
    entry = entries.of_autoscaler(item)
    kind, name = entry.scaled
    workload = Workload(
        namespace="", kind=kind, name=name, spec=PodSpec(()), autoscalers=(entry.autoscaler,)
    )
    scaled = scaled_resources(workload, Namespace("", ()), "")
    return _HpaTarget(entry.scaled, tuple(scaled)) if scaled else None


class WebhookCache(InformerGroup):
    """Holds all that the webhook knows of the cluster. Any thread may read it."""

    def __init__(self, client: Client) -> None:
        def informer(path: str, item: type, keep: Any, **more: Any) -> Informer[Any]:
            informers.append(each := Informer(client, path, item, keep, **more))
            return each

        def of_kind(kind: Kind) -> Informer[Any]:
            return informer(kind.path(None), kind.item, kind.keep)

        self._client = client
        self._state_namespaces: tuple[str, ...] = ()  # until they have been read
        self.controllers = ControllerInformers(client)
        informers: list[Informer[Any]] = list(self.controllers.informers.values())
        self._statuses: dict[tuple[str, str], _CachedStatus] = {}  # by namespace and workload UID
        self.recommendations = informer(
            f"{_API}/recommendations", _Recommendation, _cached_status, changed=self._index
        )
        self._policies = informer(f"{_API}/policies", PolicyObject, _cached_policy)
        self._cluster = informer(f"{_API}/clusterpolicies", PolicyObject, _cached_policy)
        self._namespaces = informer(
            "/api/v1/namespaces",
            api.Object,
            lambda item: own_annotations(item.metadata.annotations),
        )
        self.limit_ranges, self.quotas = of_kind(LIMIT_RANGES), of_kind(QUOTAS)
        self.hpas: Informer[_HpaTarget] = informer(
            AUTOSCALERS.path(None), autoscalers.Hpa, _hpa_target
        )
        self.vpas: Informer[Owner] = informer(
            autoscalers.VPA_PATH, api.Json, autoscalers.vpa_target, optional=True
        )
        self._namespace_pauses, self._cluster_pauses = (
            informer("/api/v1/configmaps", api.Object, lambda _: True, named=name)
            for name in (pause.NAMESPACE_PAUSE, pause.CLUSTER_PAUSE)
        )
        super().__init__(informers)

    async def run(self) -> None:
        await together(super().run(), self._poll_state_namespaces())

    async def _poll_state_namespaces(self) -> None:
        while True:
            with suppress(TrimtabError):
                self._state_namespaces = await state_namespaces(self._client)
            await asyncio.sleep(_STATE_POLL_SECONDS)

    def is_decoded(self, namespace: str) -> bool:
        """Whether all policies, LimitRanges, quotas and autoscalers of a namespace were decoded."""
        rules = self._policies, self._cluster, self.limit_ranges, self.quotas, self.hpas, self.vpas
        return not any(at in ("", namespace) for each in rules for at, _ in each.unreadable())

    def is_paused(self, namespace: str) -> bool:
        # A tenant's ConfigMap must not pause the cluster, but while in doubt every one counts.
        trusted = self._state_namespaces or self._cluster_pauses.namespaces()
        cluster = any(self._cluster_pauses.get(each, pause.CLUSTER_PAUSE) for each in trusted)
        return cluster or bool(self._namespace_pauses.get(namespace, pause.NAMESPACE_PAUSE))

    def annotations(self, namespace: str) -> Mapping[str, str] | None:
        annotations: Mapping[str, str] | None = self._namespaces.get("", namespace)
        return annotations

    def automates(self, namespace: str, key: Owner) -> bool:
        controller = self.controllers.named(namespace, key)
        return bool(controller and (namespace, controller.uid) in self._statuses)

    def status_of(self, namespace: str, workload_uid: str) -> PublishedStatus | None:
        cached = self._statuses.get((namespace, workload_uid))
        return msgspec.msgpack.decode(cached.status, type=PublishedStatus) if cached else None

    def policies_for(self, workload: Workload) -> Policies:
        """Returns Policies built from only the workload's governing Policy, to answer quickly."""
        own = self._policies.within(workload.namespace)
        names = matching_policies((each.scope for each in own.values()), workload)
        return _parsed(self._cluster.get("", CLUSTER_POLICY), own[names[0]] if names else None)

    def _index(
        self, namespace: str, name: str, old: _CachedStatus | None, new: _CachedStatus | None
    ) -> None:
        if new:
            self._statuses[namespace, new.workload_uid] = new
        if old and self._statuses.get((namespace, old.workload_uid)) is old:
            del self._statuses[namespace, old.workload_uid]
