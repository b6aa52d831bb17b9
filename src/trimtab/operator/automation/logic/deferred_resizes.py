"""Handles a size that finds no room, by waiting, suspending a feature or evicting the pod."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.resources import RESOURCES, Amounts, Resources
from trimtab.base.times import DAY, MINUTE, SECOND, WEEK
from trimtab.cluster.guard.model import Step
from trimtab.features.apply.logic.desired import SizeChange, resized, size_changes
from trimtab.features.apply.logic.health import SCHEDULING_TIMEOUT
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.k8s.crds.automation import AutomationStatus, ContainerAutomation, Feature
from trimtab.k8s.pods import pod_requests, qos_class
from trimtab.operator.automation.logic.inputs import Inputs, Sizes

_SUSPENSIONS: dict[Feature, int] = {
    "hourlyCpu": WEEK,
    "startupCpu": WEEK,
    "largerPods": WEEK,
    "eviction": DAY,
}
_BEFORE_EVICTING = MINUTE  # the kubelet tries again whenever a pod leaves
_EVICTION_TIMEOUT = 10 * MINUTE  # for an eviction to be allowed, and then for it to help
CLOCK_SKEW = 5 * SECOND  # between our clock and the API server's


class AskedRequests(NamedTuple):
    """The changes of requests in one resize of a pod, by which a repeat of it is recognised."""

    pod_uid: str
    changes: frozenset[SizeChange]


def requests_of(step: Step) -> AskedRequests:
    changes = (each for each in size_changes(step) if each.side == "requests")
    return AskedRequests(step.target.uid, frozenset(changes))


def with_infeasible(
    live: LiveWorkload, status: AutomationStatus, refused: Collection[AskedRequests]
) -> LiveWorkload:
    """Marks the pods whose target the API server has refused as beyond their node's allocatable.

    From Kubernetes 1.36 such a resize is never stored, so the pod itself shows no sign of it.
    """
    targets = {each.name: each.running for each in status.containers}
    uids = {
        each.pod_uid
        for each in refused
        if all((move.amount_in(targets) or 0) >= (move.new or 0) for move in each.changes)
    }
    pods = (replace(p, resize=p.resize or "infeasible") if p.uid in uids else p for p in live.pods)
    return replace(live, pods=tuple(pods))


def is_deferred(pod: ResizablePod) -> bool:
    return pod.resize in ("deferred", "infeasible")


def is_too_large(inputs: Inputs, pod: ResizablePod, now: int) -> bool:
    """Whether the webhook made a pod larger than its template, and it stays unschedulable."""
    if not (pod.sized and pod.unschedulable and now - pod.created >= SCHEDULING_TIMEOUT):
        return False
    own, template = pod_requests(pod.spec), pod_requests(resized(pod.spec, inputs.template))
    return any((own[each] or 0) > (template[each] or 0) for each in RESOURCES)


def at_template_requests(inputs: Inputs, sizes: Sizes, qos: str) -> Sizes:
    """Returns containers' sizes with no request above the template's, or `min` if it has none."""

    def lowered(name: str, size: Resources) -> Resources:
        template = inputs.template[name].requests.otherwise(inputs.settings.minimum)
        less = Amounts.of(lambda r: (a := size.requests[r]) and min(a, template[r] or a))
        if qos == "Guaranteed":  # less memory would lower a limit that it may need
            return size.replace("cpu", less.cpu, less.cpu)
        return Resources(less, size.limits)

    return {name: lowered(name, size) for name, size in sizes.items()}


def without_larger_pods(inputs: Inputs, status: AutomationStatus) -> AutomationStatus:
    """Holds new pods to the template's requests, for as long as larger ones are suspended."""
    if "largerPods" not in status.suspended or inputs.can_resize:
        return status
    sizes = {each.name: each.new_pod for each in status.containers}
    sizes = {**at_template_requests(inputs, sizes, qos_class(resized(inputs.spec, sizes)))}
    containers = (replace(each, new_pod=sizes[each.name]) for each in status.containers)
    return replace(status, containers=tuple(containers))


def unschedulable_evictions(
    inputs: Inputs, status: AutomationStatus, live: LiveWorkload, now: int
) -> Iterator[Step]:
    """Yields evictions of pods that are too large to be scheduled, and cannot be resized."""
    for pod in (each for each in live.pods if is_too_large(inputs, each, now)):
        own = pod_requests(pod.spec)
        new = pod_requests(resized(pod.spec, {e.name: e.new_pod for e in status.containers}))
        if not inputs.can_resize and any((new[r] or 0) < (own[r] or 0) for r in RESOURCES):
            yield evict_step(live, pod, "no node has room, and a new pod requests less")


def track_deferrals(
    inputs: Inputs, status: AutomationStatus, live: LiveWorkload | None, now: int
) -> AutomationStatus:
    """Returns the status with deferrals tracked, and any feature that worsens them suspended."""
    suspended = {feature: until for feature, until in status.suspended.items() if until > now}
    status = replace(status, suspended=suspended)
    if not live:
        return status
    since, counts, to_suspend = status.deferred_since, status.counts, list[Feature]()
    if deferred := any(map(is_deferred, live.pods)):
        if since is None:
            since, counts = now, replace(counts, deferrals=counts.deferrals + 1)
    elif not any(pod.resize for pod in live.pods):
        since = None
    evicted, helped = status.evicted, _has_helped(status, live, now)
    if helped is not None:
        evicted = None
        to_suspend += [] if helped else ["eviction"]
    choice = inputs.automation.on_deferred
    if deferred and inputs.forecasts and inputs.automation.hourly_cpu and choice != "Wait":
        evicts = choice == "Evict" and "eviction" not in (*suspended, *to_suspend)
        to_suspend += [] if evicts and now - (since or now) < _EVICTION_TIMEOUT else ["hourlyCpu"]
    for pod in (each for each in live.pods if is_too_large(inputs, each, now)):
        if pod.sized and any(each.startup_cpu for each in pod.sized.containers.values()):
            to_suspend.append("startupCpu")
        if not inputs.can_resize:
            to_suspend.append("largerPods")
    suspended = {feature: now + _SUSPENSIONS[feature] for feature in to_suspend} | suspended
    return replace(
        status, deferred_since=since, counts=counts, evicted=evicted, suspended=suspended
    )


def _has_helped(status: AutomationStatus, live: LiveWorkload, now: int) -> bool | None:
    """Whether the last eviction led to a pod of the target size; None if pending or none made."""
    if status.evicted is None:
        return None
    for pod in (each for each in live.pods if each.created >= status.evicted - CLOCK_SKEW):
        if is_deferred(pod):
            return False
        sizes = pod.sizes()
        has_higher_limit = [
            (sizes[each.name].limits.memory or 0) > limit
            for each in status.containers
            if each.name in sizes and (limit := each.template.limits.memory)
            if (each.new_pod.limits.memory or 0) > limit
        ]
        if has_higher_limit and pod.node and pod.resized_by_us is None:  # as the webhook sized it
            return all(has_higher_limit)
        large_enough = all(
            (sizes[each.name].requests[r] or 0) >= (each.running.requests[r] or 0)
            for each in status.containers
            for r in RESOURCES
            if each.name in sizes
        )
        if large_enough and pod.ready and not pod.resize:
            return True
    return False if now - status.evicted >= _EVICTION_TIMEOUT else None


def evictions(
    inputs: Inputs, status: AutomationStatus, live: LiveWorkload, now: int
) -> Iterator[Step]:
    """Yields at most one eviction of a pod with a deferred resize, if its new size fits a node."""
    pods, states, since = live.pods, status.containers, status.deferred_since
    if (
        inputs.automation.on_deferred == "Evict"
        and since is not None
        and now - since >= _BEFORE_EVICTING
        and status.evicted is None
        and "eviction" not in status.suspended
        and not inputs.automation.until_window(now)
        and live.progress.finished
        and len(pods) > 1
        and all(pod.ready for pod in pods)
        and (pod := next((p for p in pods if is_deferred(p) and not p.resized_by_others), None))
        and not _has_unchecked_rules(live, pod)
        and inputs.fits_a_node(resized(pod.spec, {e.name: _startup_size(e) for e in states}))
    ):
        yield evict_step(live, pod, "its node has no room for the size that it needs")


def evict_step(live: LiveWorkload, pod: ResizablePod, why: str) -> Step:
    return Step(
        action="evict",
        target=pod.ref,
        workload=live.workload,
        impact="restart",
        node=pod.node,
        reason=why,
    )


def _startup_size(state: ContainerAutomation) -> Resources:
    size = state.new_pod
    return size.replace("cpu", state.startup_cpu or size.requests.cpu, size.limits.cpu)


def _has_unchecked_rules(live: LiveWorkload, pod: ResizablePod) -> bool:
    """Whether a rule that `fits_a_node` does not check may keep the replacement from a free node.

    The pod is read as well as the template, because admission may add sidecars and volumes.
    """
    return bool(
        live.workload.kind == "DaemonSet"
        or live.template["spec"].get("nodeName")
        or any(s.has_other_rules or s.host_ports or s.anti_affinity for s in (live.spec, pod.spec))
    )
