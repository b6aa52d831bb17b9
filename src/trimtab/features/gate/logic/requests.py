"""Pairs a container's readings with its requests, which an in-place resize changes during a run."""

from bisect import bisect_right
from collections.abc import Iterable

from msgspec import json

from trimtab.base.resources import Amounts, Resource
from trimtab.base.times import SECOND
from trimtab.features.gate.model import UsageAtRequest, nearest_rank
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.quantities import resources
from trimtab.k8s.workloads import Pod

# A kubelet's CPU figure is a rate over the time since its previous reading.
_READING_COVERS: dict[Resource, int] = {"cpu": 20 * SECOND, "memory": 0}


class RequestHistory:
    """Remembers which requests a container had, and since when."""

    def __init__(self, first: Amounts) -> None:
        self._requests = [first]
        self._changes: list[int] = []  # when each of the later requests was first seen

    @property
    def latest(self) -> Amounts:
        return self._requests[-1]

    def add(self, time: int, requests: Amounts) -> None:
        if requests != self.latest:
            self._changes.append(time)
            self._requests.append(requests)

    def usage_at_request(
        self, resource: Resource, readings: Iterable[tuple[int, float]]
    ) -> UsageAtRequest | None:
        """Returns the reading at the 99th percentile of usage over request, for a resized request.

        `readings` are times and amounts. One that spans a resize is held to the higher request.
        """
        if len({each[resource] for each in self._requests}) == 1:
            return None
        pairs = []
        for time, used in readings:
            first = bisect_right(self._changes, time - _READING_COVERS[resource])
            in_force = self._requests[first : bisect_right(self._changes, time) + 1]
            if request := max(each[resource] or 0 for each in in_force):
                pairs.append(UsageAtRequest(used, request))
        pairs.sort(key=lambda each: each.used / each.request)
        return nearest_rank(pairs, 99) if pairs else None


def requests_in_force(pod: Pod, status: api.PodStatus) -> dict[str, Amounts]:
    """Returns each container's requests. A resize that the kubelet has put off does not count."""
    requests = {each.name: each.resources.requests for each in pod.spec.containers}
    if pod.resize_pending or status.resize in ("Deferred", "Infeasible"):
        for each in status.all_containers:
            if each.name in requests and (actual := json.decode(each.resources)):
                requests[each.name] = resources(actual).requests.otherwise(requests[each.name])
    return requests
