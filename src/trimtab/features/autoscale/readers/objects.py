"""HPAs with their status, their workloads' scales, pods and rescale events."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import field

from trimtab.base.errors import SourceError
from trimtab.base.notes import Note
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import ApiResource, Discovery
from trimtab.cluster.client.http import HttpError
from trimtab.features.autoscale.logic.controller_state import Rescale
from trimtab.k8s.wire import autoscalers, convert
from trimtab.k8s.wire import schema as api
from trimtab.sizing.hpa.observed import PodState, Scale

_RESCALED = re.compile(r"New size: ([0-9]{1,10}); reason: (.*)")
_DOWNWARD = ("All metrics below target", "Current number of replicas above")


class Condition(api.Condition):
    message: str = ""
    last_transition_time: datetime | None = None


class _HpaStatus(autoscalers.Status):
    current_metrics: list[dict[str, Any]] | None = None
    conditions: list[Condition] | None = None
    last_scale_time: datetime | None = None


class Hpa(autoscalers.Item):
    status: _HpaStatus = field(default_factory=_HpaStatus)

    def condition(self, type: str) -> Condition:
        return next((c for c in self.status.conditions or () if c.type == type), Condition())


class _PodMetadata(api.Metadata):
    deletion_timestamp: datetime | None = None


class _PodStatus(api.Fields):
    phase: str = ""
    start_time: datetime | None = None
    conditions: list[Condition] | None = None


class _Pod(api.Fields):
    metadata: _PodMetadata
    spec: api.PodSpec
    status: _PodStatus = field(default_factory=_PodStatus)


class _Count(api.Fields):
    replicas: int = 0
    selector: str = ""


class _Scale(api.Fields):
    spec: _Count = field(default_factory=_Count)
    status: _Count = field(default_factory=_Count)


async def resource_of(client: Client, reference: api.Reference) -> ApiResource:
    api_version = reference.api_version or "v1"
    if found := await Discovery(client).find(api_version, reference.kind):
        return found
    raise SourceError(f"{api_version} has no {reference.kind}")


async def read_scale(client: Client, namespace: str, target: api.Reference) -> Scale | Note:
    what = f"{target.kind}/{target.name}"
    try:
        path = (await resource_of(client, target)).path(namespace, target.name)
        scale = await client.get(f"{path}/scale", _Scale)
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
    pages = client.pages(f"/api/v1/namespaces/{namespace}/pods", _Pod)
    return [_state(pod) async for page in pages for pod in page]


def _state(pod: _Pod) -> PodState:
    ready = next((each for each in pod.status.conditions or () if each.type == "Ready"), None)
    return PodState(
        pod.metadata.name,
        convert.pod_spec(pod.spec),
        pod.metadata.labels or {},
        pod.status.phase,
        pod.metadata.deletion_timestamp is not None,
        convert.instant(pod.status.start_time),
        ready.status if ready else None,
        (convert.instant(ready.last_transition_time) or 0) if ready else 0,
    )


async def read_rescales(client: Client, namespace: str) -> dict[str, list[Rescale]] | None:
    """By the HPA's UID. None if events may not be listed."""
    path, found = f"/api/v1/namespaces/{namespace}/events", defaultdict(list)
    with suppress(HttpError):
        for event in await client.list(path, api.Event, field_selector="reason=SuccessfulRescale"):
            match, last = _RESCALED.search(event.message), convert.instant(event.last_timestamp)
            if match and last:
                first = convert.instant(event.first_timestamp) or last
                up = not match[2].startswith(_DOWNWARD)
                rescale = Rescale(last, int(match[1]), up, first, event.count)
                found[event.involved_object.uid].append(rescale)
        return found
    return None
