"""All that the webhook knows of the cluster, kept by watching. Any thread may read it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from trimtab.base.resources import Resource
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard import pause
from trimtab.cluster.informers.informer import Informer, InformerGroup
from trimtab.cluster.snapshot import entries
from trimtab.cluster.snapshot.kinds import AUTOSCALERS, LIMIT_RANGES, QUOTAS, Kind
from trimtab.features.apply.logic.resizes import scaled_resources
from trimtab.k8s.annotations import own_annotations
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.crds.policies import CLUSTER_POLICY, GROUP_VERSION, PolicyObject, Stored
from trimtab.k8s.crds.recommendations import RecommendationSpec
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.wire import autoscalers
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, PodSpec, Workload
from trimtab.operator.logic.claims import Claim, claim_of, claimants
from trimtab.operator.policies import Policies
from trimtab.operator.webhook.owners import ControllerInformers

_OURS = f"/apis/{GROUP_VERSION}"


class Orders(Stored, frozen=True):
    """What is read of a Recommendation's status."""

    policy: str | None = None
    settings: dict[str, Any] = msgspec.field(default_factory=dict)
    automation: AutomationStatus | None = None


class _Recommendation(Stored, frozen=True):
    spec: RecommendationSpec
    status: Orders = Orders()


class _Kept(msgspec.Struct, frozen=True, gc=False):
    workload_uid: str
    orders: bytes  # small, and nothing for the garbage collector to walk


class _Policy(NamedTuple):
    claim: Claim
    json: bytes  # without what changes by itself


class Pins(NamedTuple):
    scaled: Owner
    resources: tuple[tuple[Resource, str | None], ...]


def _kept(item: _Recommendation) -> _Kept | None:
    uid = item.spec.workload.uid
    if not (uid and item.status.automation):
        return None
    return _Kept(uid, msgspec.msgpack.encode(item.status))


def _policy(item: PolicyObject) -> _Policy:
    metadata = msgspec.structs.replace(item.metadata, resource_version="")
    return _Policy(claim_of(item), msgspec.json.encode(PolicyObject(metadata, item.spec)))


@functools.lru_cache(maxsize=2048)
def _parsed(cluster: _Policy | None, own: _Policy | None) -> Policies:
    def item(policy: _Policy) -> PolicyObject:
        return msgspec.json.decode(policy.json, type=PolicyObject)

    return Policies(item(cluster) if cluster else None, [item(own)] if own else [], {"automation"})


def _pins(item: autoscalers.Hpa) -> Pins | None:
    """Which resources an HPA holds still depends on nothing but the HPA."""
    entry = entries.of_autoscaler(item)
    kind, name = entry.scaled
    workload = Workload(
        namespace="", kind=kind, name=name, spec=PodSpec(()), autoscalers=(entry.autoscaler,)
    )
    scaled = scaled_resources(workload, Namespace("", ()), "")
    return Pins(entry.scaled, tuple(scaled)) if scaled else None


class Memory(InformerGroup):
    def __init__(self, client: Client) -> None:
        def watched(path: str, item: type, keep: Any, **more: Any) -> Informer[Any]:
            watches.append(each := Informer(client, path, item, keep, **more))
            return each

        def of_kind(kind: Kind) -> Informer[Any]:
            return watched(kind.path(None), kind.item, kind.keep)

        def switch(path: str, name: str, namespace: str | None) -> Callable[[str], bool]:
            found = watched(path, api.Object, lambda _: True, named=name)
            return lambda asked: bool(found.get(namespace or asked, name))

        self.controller_informers = ControllerInformers(client)
        watches: list[Informer[Any]] = list(self.controller_informers.informers.values())
        self._orders: dict[tuple[str, str], _Kept] = {}  # by namespace and the workload's UID
        self.recommendations = watched(
            f"{_OURS}/recommendations", _Recommendation, _kept, changed=self._index
        )
        self._policies = watched(f"{_OURS}/policies", PolicyObject, _policy)
        self._cluster = watched(f"{_OURS}/clusterpolicies", PolicyObject, _policy)
        self._spaces = watched(
            "/api/v1/namespaces",
            api.Object,
            lambda item: own_annotations(item.metadata.annotations),
        )
        self.limit_ranges, self.quotas = of_kind(LIMIT_RANGES), of_kind(QUOTAS)
        self.hpas: Informer[Pins] = watched(AUTOSCALERS.path(None), autoscalers.Hpa, _pins)
        self.vpas: Informer[Owner] = watched(
            autoscalers.VPA_PATH, api.Json, autoscalers.vpa_target, optional=True
        )
        self._pauses = [switch(*each) for each in pause.SWITCHES]
        super().__init__(watches)

    def is_legible(self, namespace: str) -> bool:
        """What cannot be read may be a restriction."""
        rules = (
            self._policies,
            self._cluster,
            self.limit_ranges,
            self.quotas,
            self.hpas,
            self.vpas,
        )
        return not any(at in ("", namespace) for each in rules for at, _ in each.unreadable())

    def is_paused(self, namespace: str) -> bool:
        return any(holds_in(namespace) for holds_in in self._pauses)

    def annotations(self, namespace: str) -> Mapping[str, str] | None:
        annotations: Mapping[str, str] | None = self._spaces.get("", namespace)
        return annotations

    def automates(self, namespace: str, key: Owner) -> bool:
        controller = self.controller_informers.named(namespace, key)
        return bool(controller and (namespace, controller.uid) in self._orders)

    def orders(self, namespace: str, workload_uid: str) -> Orders | None:
        kept = self._orders.get((namespace, workload_uid))
        return msgspec.msgpack.decode(kept.orders, type=Orders) if kept else None

    def policies_for(self, workload: Workload) -> Policies:
        """Only the one that governs it is parsed, so that many Policies cannot slow an answer."""
        own = self._policies.within(workload.namespace)
        names = claimants((each.claim for each in own.values()), workload)
        return _parsed(self._cluster.get("", CLUSTER_POLICY), own[names[0]] if names else None)

    def _index(self, namespace: str, name: str, old: _Kept | None, new: _Kept | None) -> None:
        if new:
            self._orders[namespace, new.workload_uid] = new
        if old and self._orders.get((namespace, old.workload_uid)) is old:
            del self._orders[namespace, old.workload_uid]
