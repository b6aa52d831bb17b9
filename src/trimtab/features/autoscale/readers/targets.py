"""Finds what was asked about: HPAs, workloads by name, and pods by label."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import field

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.snapshot.kinds import AUTOSCALERS, KINDS, PODS, Kind
from trimtab.features.autoscale.readers.objects import Hpa
from trimtab.features.recommend.logic.subjects import spells
from trimtab.k8s.wire import constraints
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, Requirement

T = TypeVar("T")

HPA_KINDS = ("hpa", AUTOSCALERS.name)
_WITH_PODS = [k for k in KINDS if k is PODS or (k.item is api.Controller and k.name != "CronJob")]


class _Spec(api.Fields):
    selector: dict[str, Any] | None = None


class _Selecting(api.Object):
    spec: _Spec = field(default_factory=_Spec)


class Named(NamedTuple):
    namespace: str
    key: Owner
    selector: tuple[Requirement, ...]  # none for a pod


def answers_to(hpa: Hpa, name: Owner) -> bool:
    target = hpa.spec.scale_target_ref
    keys = [
        Owner(target.kind, target.name),
        *(Owner(kind, hpa.metadata.name) for kind in HPA_KINDS),
    ]
    return any(spells(name, key) for key in keys)


class Finder:
    def __init__(self, client: Client, namespaces: Sequence[str]) -> None:
        self._client = client
        self._namespaces = namespaces
        self.notes: list[Note] = []
        self.hpas_known = True

    async def autoscalers(self, *, needed: bool) -> list[Hpa]:
        try:
            return await self._list(AUTOSCALERS, Hpa)
        except HttpError as error:
            if error.status != 403:
                raise
        if needed:
            raise SourceError(
                f"you may not list {AUTOSCALERS.resource}; name a namespace where you may with -n"
            )
        self.hpas_known = False
        message = f"Any HPA is left out: it needs `list` on {AUTOSCALERS.resource}."
        self.notes.append(Note("skipped-check", message))
        return []

    async def workloads(self, name: Owner) -> list[Named]:
        kind = next((k for k in _WITH_PODS if spells(name, Owner(k.name, name.name))), None)
        if not kind:
            return []
        found = await self._list(kind, _Selecting, field_selector=f"metadata.name={name.name}")
        key = Owner(kind.name, name.name)
        return [Named(each.metadata.namespace, key, _selector(kind, each)) for each in found]

    async def namespaces_with(self, selector: str) -> set[str]:
        pods = await self._list(PODS, api.Object, label_selector=selector)
        if not pods:
            raise InputError(f"no pod matches {selector}; check -l and -n")
        return {each.metadata.namespace for each in pods}

    async def _list(self, kind: Kind, item: type[T], **selectors: str) -> list[T]:
        if not self._namespaces:
            try:
                return await self._client.list(kind.path(None), item, **selectors)
            except HttpError as error:
                if error.status != 403:
                    raise
            self._namespaces = [self._client.access.namespace or "default"]
            message = f"Only {self._namespaces[0]} was read; name other namespaces with -n."
            self.notes.append(Note("skipped-check", message))
        paths = map(kind.path, self._namespaces)
        return [each for path in paths for each in await self._client.list(path, item, **selectors)]


def _selector(kind: Kind, item: _Selecting) -> tuple[Requirement, ...]:
    given = item.spec.selector or {}
    if kind.name == "ReplicationController":
        given = {"matchLabels": given}
    return constraints.label_requirements(msgspec.convert(given, api.LabelSelector))
