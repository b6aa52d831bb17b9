"""Reads a workload's scale, its pods, its PDBs and its HPA's rescale Events."""

import re
from collections import defaultdict
from contextlib import suppress

from trimtab.base.errors import SourceError
from trimtab.base.notes import Note
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import ApiResource, Discovery
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.lookups import tolerating
from trimtab.features.autoscale.logic.advice import Budget
from trimtab.features.autoscale.logic.controller_state import Rescale
from trimtab.k8s.wire import autoscalers, convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.pdb import Pdb, pdbs_path
from trimtab.k8s.workloads import ObjectReference
from trimtab.sizing.hpa.metrics import PodState, Scale

_RESCALED = re.compile(r"New size: ([0-9]{1,10}); reason: (.*)")
_DOWNWARD = ("All metrics below target", "Current number of replicas above")


async def resource_of(client: Client, reference: ObjectReference) -> ApiResource:
    api_version = reference.api_version or "v1"
    if found := await Discovery(client).find(api_version, reference.kind):
        return found
    raise SourceError(f"{api_version} has no {reference.kind}")


async def read_scale(client: Client, namespace: str, target: ObjectReference) -> Scale | Note:
    """Reads the scale subresource of an HPA's target, or says why there is none."""
    what = f"{target.kind}/{target.name}"
    try:
        path = (await resource_of(client, target)).path(namespace, target.name)
        scale = await client.get(f"{path}/scale", autoscalers.ScaleSubresource)
    except HttpError as error:
        if error.status != 404:
            return Note("unknown", f"The scale of {what} could not be read: {error.detail}.")
        return Note("cannot-compute", f"There is no {what} to scale; mend scaleTargetRef.")
    except SourceError as error:
        if type(error) is not SourceError:
            raise
        return Note("cannot-compute", f"{what} cannot be scaled: {error}; mend scaleTargetRef.")
    return Scale(scale.spec.replicas, scale.status.replicas, scale.status.selector)


async def read_pods(client: Client, namespace: str) -> list[PodState]:
    pages = client.pages(f"/api/v1/namespaces/{namespace}/pods", api.Pod)
    return [_pod_state(item) async for page in pages for item in page]


def _pod_state(item: api.Pod) -> PodState:
    """Gives the input of the HPA's arithmetic, which adds the phase and the Ready condition."""
    pod, ready = convert.pod(item), item.status.condition("Ready")
    readiness = (ready.status, api.millis(ready.last_transition_time) or 0) if ready else (None, 0)
    return PodState(
        pod.name, pod.spec, pod.labels, item.status.phase, pod.terminating, pod.started, *readiness
    )


async def read_pdbs(client: Client, namespace: str) -> list[Budget] | None:
    """Reads the PDBs that set minAvailable, or gives None if PDBs may not be listed."""
    with tolerating(403):
        return [
            Budget(each.metadata.name, selector, least)
            for each in await client.list(pdbs_path(namespace), Pdb)
            if (selector := each.selector) is not None and (least := each.spec.min_available)
        ]
    return None


async def read_rescales(client: Client, namespace: str) -> dict[str, list[Rescale]] | None:
    """Reads the rescales by HPA UID, or gives None if Events may not be listed."""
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
