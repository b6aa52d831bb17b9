"""Finds what was asked about: HPAs, workloads by name, and pods by label."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note
from trimtab.cluster.client.api import Client
from trimtab.cluster.lookups import tolerating
from trimtab.cluster.snapshot.kinds import AUTOSCALERS, CONTROLLERS, PODS, Kind
from trimtab.features.recommend.logic.subjects import spells
from trimtab.k8s.selectors import selector_of
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.autoscalers import Hpa
from trimtab.k8s.wire.controllers import Controller
from trimtab.k8s.workloads import Owner, Requirement

T = TypeVar("T")

HPA_KINDS = ("hpa", AUTOSCALERS.name)
_WITH_PODS = [PODS, *(kind for kind in CONTROLLERS if kind.name != "CronJob")]


class NamedTarget(NamedTuple):
    """A workload or pod that the user named, with the selector of its pods."""

    namespace: str
    key: Owner
    selector: tuple[Requirement, ...]  # none for a pod


def answers_to(hpa: Hpa, name: Owner) -> bool:
    """Whether the user's KIND/NAME means this HPA or its target."""
    target = hpa.spec.scale_target_ref
    keys = [
        Owner(target.kind, target.name),
        *(Owner(kind, hpa.metadata.name) for kind in HPA_KINDS),
    ]
    return any(spells(name, key) for key in keys)


class Finder:
    """Lists in the given namespaces, or else everywhere, or else in the kubeconfig's own."""

    def __init__(self, client: Client, namespaces: Sequence[str]) -> None:
        self._client = client
        self._namespaces = namespaces
        self.notes: list[Note] = []
        self.hpas_known = True

    async def autoscalers(self, *, needed: bool) -> list[Hpa]:
        with tolerating(403):
            return await self._list(AUTOSCALERS, Hpa)
        if needed:
            raise SourceError(
                f"you may not list {AUTOSCALERS.resource}; name a namespace where you may with -n"
            )
        self.hpas_known = False
        message = f"Any HPA is left out: it needs `list` on {AUTOSCALERS.resource}."
        self.notes.append(Note("skipped-check", message))
        return []

    async def workloads(self, name: Owner) -> list[NamedTarget]:
        kind = next((k for k in _WITH_PODS if spells(name, Owner(k.name, name.name))), None)
        if not kind:
            return []
        found = await self._list(kind, Controller, field_selector=f"metadata.name={name.name}")
        key = Owner(kind.name, name.name)
        return [NamedTarget(e.metadata.namespace, key, selector_of(e.spec.selector)) for e in found]

    async def namespaces_with(self, selector: str) -> set[str]:
        pods = await self._list(PODS, api.Object, label_selector=selector)
        if not pods:
            raise InputError(f"no pod matches {selector}; check -l and -n")
        return {each.metadata.namespace for each in pods}

    async def _list(self, kind: Kind, item: type[T], **selectors: str) -> list[T]:
        if not self._namespaces:
            with tolerating(403):
                return await self._client.list(kind.path(None), item, **selectors)
            self._namespaces = [self._client.access.namespace or "default"]
            message = f"Only {self._namespaces[0]} was read; name other namespaces with -n."
            self.notes.append(Note("skipped-check", message))
        paths = map(kind.path, self._namespaces)
        return [each for path in paths for each in await self._client.list(path, item, **selectors)]
