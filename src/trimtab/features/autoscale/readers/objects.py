"""Finds the HPAs and workloads asked about, and reads their scales, pods, PDBs and Events."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import ApiResource, Discovery
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.lookups import tolerating
from trimtab.cluster.scope import choose_scope
from trimtab.cluster.snapshot.kinds import AUTOSCALERS, CONTROLLERS, PODS, Kind
from trimtab.features.autoscale.logic.advice import MinAvailablePdb
from trimtab.features.autoscale.logic.assessment import Rescale
from trimtab.features.recommend.logic.selection import refers_to
from trimtab.k8s.selectors import selector_of
from trimtab.k8s.wire import autoscalers, convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.autoscalers import Hpa
from trimtab.k8s.wire.controllers import Controller
from trimtab.k8s.wire.pdb import Pdb, pdbs_path
from trimtab.k8s.workloads import ObjectReference, Owner, Requirement
from trimtab.sizing.hpa.metrics import PodState, Scale

T = TypeVar("T")

HPA_KINDS = ("hpa", AUTOSCALERS.name)
_WITH_PODS = [PODS, *(kind for kind in CONTROLLERS if kind.name != "CronJob")]
_RESCALED = re.compile(r"New size: ([0-9]{1,10}); reason: (.*)")
_DOWNWARD = ("All metrics below target", "Current number of replicas above")


class NamedTarget(NamedTuple):
    """A workload or pod that the user named, with the selector of its pods."""

    namespace: str
    key: Owner
    selector: tuple[Requirement, ...]  # none for a pod


def is_named(hpa: Hpa, name: Owner) -> bool:
    """Tells whether the user's KIND/NAME means this HPA or its target."""
    target = hpa.spec.scale_target_ref
    keys = [
        Owner(target.kind, target.name),
        *(Owner(kind, hpa.metadata.name) for kind in HPA_KINDS),
    ]
    return any(refers_to(name, key) for key in keys)


class TargetFinder:
    """Lists HPAs, workloads and pods in the given namespaces, or else in all of them.

    If listing in all of them is forbidden, `choose_scope` says where to list instead.
    """

    def __init__(self, client: Client, namespaces: Sequence[str], *, everywhere: bool) -> None:
        self._everywhere = everywhere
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
        kind = next((k for k in _WITH_PODS if refers_to(name, Owner(k.name, name.name))), None)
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
            scope = await choose_scope(self._client, (), everywhere=self._everywhere, kind=kind)
            self._namespaces = scope.namespaces
            self.notes += scope.notes
        paths = map(kind.path, self._namespaces or [""])  # With none, the refusal is raised.
        return [each for path in paths for each in await self._client.list(path, item, **selectors)]


async def resource_of(client: Client, reference: ObjectReference) -> ApiResource:
    api_version = reference.api_version or "v1"
    if found := await Discovery(client).find(api_version, reference.kind):
        return found
    raise SourceError(f"{api_version} has no {reference.kind}")


async def read_scale(client: Client, namespace: str, target: ObjectReference) -> Scale | Note:
    """Reads the scale subresource of an HPA's target, or returns a Note on why it cannot."""
    what = f"{target.kind}/{target.name}"
    try:
        path = (await resource_of(client, target)).path(namespace, target.name)
        scale = await client.get(f"{path}/scale", autoscalers.ScaleSubresource)
    except HttpError as error:
        if error.status != 404:
            return Note("unknown", f"The scale of {what} could not be read: {error.detail}.")
        return Note("cannot-compute", f"There is no {what} to scale; fix scaleTargetRef.")
    except SourceError as error:
        if type(error) is not SourceError:
            raise
        return Note("cannot-compute", f"{what} cannot be scaled: {error}; fix scaleTargetRef.")
    return Scale(scale.spec.replicas, scale.status.replicas, scale.status.selector)


async def read_pods(client: Client, namespace: str) -> list[PodState]:
    pages = client.pages(f"/api/v1/namespaces/{namespace}/pods", api.Pod)
    return [_pod_state(item) async for page in pages for item in page]


def _pod_state(item: api.Pod) -> PodState:
    """Converts an API pod to the PodState that the HPA's arithmetic needs."""
    pod, ready = convert.pod(item), item.status.condition("Ready")
    readiness = (ready.status, api.millis(ready.last_transition_time) or 0) if ready else (None, 0)
    return PodState(
        pod.name, pod.spec, pod.labels, item.status.phase, pod.terminating, pod.started, *readiness
    )


async def read_pdbs(client: Client, namespace: str) -> list[MinAvailablePdb] | None:
    """Reads the PDBs that set minAvailable, or gives None if PDBs may not be listed."""
    with tolerating(403):
        return [
            MinAvailablePdb(each.metadata.name, selector, least)
            for each in await client.list(pdbs_path(namespace), Pdb)
            if (selector := each.selector) is not None and (least := each.spec.min_available)
        ]
    return None


async def read_rescales(client: Client, namespace: str) -> dict[str, list[Rescale]] | None:
    """Reads SuccessfulRescale Events by HPA UID, or returns None if Events cannot be listed."""
    path, found = f"/api/v1/namespaces/{namespace}/events", defaultdict(list)
    with suppress(HttpError):
        for event in await client.list(path, api.Event, field_selector="reason=SuccessfulRescale"):
            match, last = _RESCALED.search(event.message), api.millis(event.last_timestamp)
            if match and last:
                first = api.millis(event.first_timestamp) or last
                up = not match[2].startswith(_DOWNWARD)
                rescale = Rescale(last, int(match[1]), up, first, event.count)
                found[event.involved_object.uid].append(rescale)
        return found
    return None
