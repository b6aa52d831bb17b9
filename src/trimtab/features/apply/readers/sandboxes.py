"""A pod's sandbox that cannot be made. Only an Event tells of it."""

import math
from contextlib import suppress

from msgspec import structs

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError
from trimtab.features.apply.model.status import TOO_LITTLE_TO_START, PodStanding, Standing
from trimtab.k8s.wire import schema as api

_REASON = "FailedCreatePodSandBox"


async def with_sandbox_failures(client: Client, standing: Standing) -> Standing:
    """Events are costly to list, so they are read only for pods with next to no memory."""
    suspects = {pod.ref.uid for pod in standing.pods if _is_suspect(pod)}
    if not suspects:
        return standing
    events = []
    with suppress(HttpError):  # it will show as a stall
        path = f"/api/v1/namespaces/{standing.workload.namespace}/events"
        events = await client.list(path, api.Event, field_selector=f"reason={_REASON}")
    failed = suspects & {e.involved_object.uid for e in events if "network" not in e.message}
    pods = (structs.replace(p, no_sandbox=_REASON * (p.ref.uid in failed)) for p in standing.pods)
    return structs.replace(standing, pods=tuple(pods))


def _is_suspect(pod: PodStanding) -> bool:
    most = max(each.limits.memory or math.inf for each in pod.sizes().values())
    return bool(pod.node) and not pod.running and most < TOO_LITTLE_TO_START
