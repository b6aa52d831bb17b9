"""Reads what `apply` and automation need to resize a pod and to watch the result."""

from contextlib import suppress

import msgspec
from msgspec.structs import astuple

from trimtab.base.resources import RESOURCES, SIDES, Resources
from trimtab.features.apply.model.status import ResizablePod, ResizeState
from trimtab.k8s.crds.automation import SIZED_ANNOTATION, Sized
from trimtab.k8s.wire import convert, pod_status
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.quantities import resources
from trimtab.k8s.workloads import Pod

_OUR_MANAGER = "trimtab"
# The key is a condition's reason, or `status.resize`, which came before the conditions.
_RESIZE_STATES: dict[str, ResizeState] = {
    "Deferred": "deferred",
    "Infeasible": "infeasible",
    "Error": "error",
}


def resizable_pod(item: api.Pod) -> ResizablePod | None:
    """Converts a pod, unless it has finished or is being deleted."""
    pod = convert.pod(item)
    if pod.terminating or not pod.active:
        return None
    statuses = {each.name: each for each in item.status.all_containers}
    scheduled = item.status.condition("PodScheduled") or api.DetailedCondition()
    # The scheduler goes on to say why preemption would not help.
    no_node = scheduled.message.partition(". ")[0].rstrip(".") or "no node fits"
    resize, reason = _resize_state(pod, item)
    resizes = pod_status.resizes(item)
    by_others = any(each.manager != _OUR_MANAGER for each in resizes)
    times = (api.millis(each.time) or 0 for each in resizes)
    return ResizablePod(
        *astuple(pod),
        containers={
            c.name: pod_status.container_state(c, statuses.get(c.name, api.ContainerStatus(c.name)))
            for c in item.spec.all_containers
        },
        pending=item.status.phase != "Running",
        unschedulable=no_node * (scheduled.reason == "Unschedulable"),
        resize=resize,
        resize_reason=reason,
        resized_by_us=None if by_others else max(times, default=None),
        resized_by_others=by_others,
        sized=_sized(pod),
    )


def _resize_state(pod: Pod, item: api.Pod) -> tuple[ResizeState, str]:
    status = item.status
    said = [
        c for name in ("PodResizePending", "PodResizeInProgress") if (c := status.condition(name))
    ]
    for each in said:
        outdated = 0 < each.observed_generation < item.metadata.generation
        if each.reason in _RESIZE_STATES and not outdated:
            return _RESIZE_STATES[each.reason], each.message
    if state := _RESIZE_STATES.get(status.resize):
        return state, ""
    wanted = {each.name: each.resources for each in pod.spec.containers}
    lagging = any(_lags(wanted[e.name], e) for e in status.all_containers if e.name in wanted)
    return ("pending" if said or status.resize or lagging else ""), ""


def _lags(wanted: Resources, status: api.ContainerStatus) -> bool:
    """Whether a running container has yet to get its size. A cgroup rounds the smallest CPUs up."""
    if not status.state.running or (written := msgspec.json.decode(status.resources)) is None:
        return False
    actual = resources(written)
    pairs = ((r, wanted[s][r] or 0, actual[s][r] or 0) for s in SIDES for r in RESOURCES)
    return any(
        one != other and (r == "memory" or max(one, other) > 0.01) for r, one, other in pairs
    )


def _sized(pod: Pod) -> Sized | None:
    with suppress(KeyError, msgspec.DecodeError, RecursionError):  # its owner may have edited it
        return msgspec.json.decode(pod.metadata.annotations[SIZED_ANNOTATION], type=Sized)
    return None
