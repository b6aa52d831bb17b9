"""Handles a deferred resize by waiting, suspending hourly CPU, or evicting the pod."""

from collections.abc import Iterator

from msgspec.structs import replace

from trimtab.base.resources import RESOURCES, Resources
from trimtab.base.times import DAY, MINUTE, SECOND
from trimtab.cluster.guard.plan import Step
from trimtab.features.apply.logic.desired import resized
from trimtab.features.apply.logic.health import SCHEDULING_PATIENCE
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.k8s.crds.automation import AutomationStatus, ContainerAutomation, Feature
from trimtab.k8s.pods import pod_requests
from trimtab.operator.automation.logic.inputs import Case

_SUSPENSIONS: dict[Feature, int] = {"hourlyCpu": 7 * DAY, "startupCpu": 7 * DAY, "eviction": DAY}
_BEFORE_EVICTING = MINUTE  # the kubelet tries again whenever a pod leaves
_PATIENCE = 10 * MINUTE  # for an eviction to be allowed, and then for it to help
CLOCK_SLACK = 5 * SECOND  # between our clock and the API server's


def is_deferred(pod: ResizablePod) -> bool:
    return pod.resize in ("deferred", "infeasible")


def is_too_large(case: Case, pod: ResizablePod, now: int) -> bool:
    """Whether the webhook made it larger than its template, and no node has taken it."""
    if not (pod.sized and pod.unschedulable and now - pod.created >= SCHEDULING_PATIENCE):
        return False
    own, template = pod_requests(pod.spec), pod_requests(resized(pod.spec, case.template))
    return any((own[each] or 0) > (template[each] or 0) for each in RESOURCES)


def with_crowding(
    case: Case, status: AutomationStatus, standing: LiveWorkload | None, now: int
) -> AutomationStatus:
    suspended = {feature: until for feature, until in status.suspended.items() if until > now}
    status = replace(status, suspended=suspended)
    if not standing:
        return status
    since, counts, stopped = status.deferred_since, status.counts, list[Feature]()
    if deferred := any(map(is_deferred, standing.pods)):
        if since is None:
            since, counts = now, replace(counts, deferrals=counts.deferrals + 1)
    elif not any(pod.resize for pod in standing.pods):
        since = None
    evicted, helped = status.evicted, _has_helped(status, standing, now)
    if helped is not None:
        evicted = None
        stopped += [] if helped else ["eviction"]
    if deferred and case.outlooks and case.terms.hourly_cpu and case.terms.on_deferred != "Wait":
        evicts = case.terms.on_deferred == "Evict" and "eviction" not in (*suspended, *stopped)
        stopped += [] if evicts and now - (since or now) < _PATIENCE else ["hourlyCpu"]
    for pod in (each for each in standing.pods if is_too_large(case, each, now)):
        if pod.sized and any(each.startup_cpu for each in pod.sized.containers.values()):
            stopped.append("startupCpu")
    suspended = {feature: now + _SUSPENSIONS[feature] for feature in stopped} | suspended
    return replace(
        status, deferred_since=since, counts=counts, evicted=evicted, suspended=suspended
    )


def _has_helped(status: AutomationStatus, standing: LiveWorkload, now: int) -> bool | None:
    """Whether the last eviction gave a pod of the wanted size, or None if not yet known."""
    if status.evicted is None:
        return None
    for pod in (each for each in standing.pods if each.created >= status.evicted - CLOCK_SLACK):
        if is_deferred(pod):
            return False
        sizes = pod.sizes()
        born = [
            (sizes[each.name].limits.memory or 0) > limit
            for each in status.containers
            if each.name in sizes and (limit := each.template.limits.memory)
            if (each.new_pod.limits.memory or 0) > limit
        ]
        if born and pod.node and pod.resized_by_us is None:  # it was to come with a higher limit
            return all(born)
        large_enough = all(
            (sizes[each.name].requests[r] or 0) >= (each.running.requests[r] or 0)
            for each in status.containers
            for r in RESOURCES
            if each.name in sizes
        )
        if large_enough and pod.ready and not pod.resize:
            return True
    return False if now - status.evicted >= _PATIENCE else None


def evictions(
    case: Case, status: AutomationStatus, standing: LiveWorkload, now: int
) -> Iterator[Step]:
    """Evicts at most one pod, if its workload is healthy with others, and a node has room."""
    pods, since = standing.pods, status.deferred_since
    if (
        case.terms.on_deferred == "Evict"
        and since is not None
        and now - since >= _BEFORE_EVICTING
        and status.evicted is None
        and "eviction" not in status.suspended
        and not case.terms.closed_for(now)
        and standing.progress.finished
        and len(pods) > 1
        and all(pod.ready for pod in pods)
        and (pod := next((p for p in pods if is_deferred(p) and not p.resized_by_others), None))
        and not _is_tied(standing, pod)
        and case.has_room(resized(pod.spec, {e.name: _at_its_start(e) for e in status.containers}))
    ):
        yield Step(
            action="evict",
            target=pod.ref,
            workload=standing.workload,
            impact="restart",
            node=pod.node,
            reason="its node has no room for the size that it needs",
        )


def _at_its_start(held: ContainerAutomation) -> Resources:
    size = held.new_pod
    return size.replace("cpu", held.startup_cpu or size.requests.cpu, size.limits.cpu)


def _is_tied(standing: LiveWorkload, pod: ResizablePod) -> bool:
    """Whether a rule that `has_room` does not check may keep the replacement from a free node.

    The pod is read as well as the template, because admission may add sidecars and volumes.
    """
    return bool(
        standing.workload.kind == "DaemonSet"
        or standing.template["spec"].get("nodeName")
        or any(
            s.has_other_rules or s.host_ports or s.anti_affinity for s in (standing.spec, pod.spec)
        )
    )
