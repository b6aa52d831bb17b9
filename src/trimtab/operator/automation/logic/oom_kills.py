"""Counts each container's OOM kills, and replaces pods that they keep in a crash loop.

The stored record outlives the pods. Each OOM kill is counted once, and sized as in a report.

The kubelet of Kubernetes 1.34 does not raise the limit of the pod's own cgroup for a container
that is not running, though it reports the resize as done. So a raise waits for the container to
run. One that never runs for long enough is resized anyway, and evicted if the OOM kills go on.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from trimtab.base.times import DAY, MINUTE, SECOND
from trimtab.cluster.guard.model import Step
from trimtab.features.apply.logic.trials import CRASH_LOOP
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.k8s.crds.automation import AutomationStatus, OomRaises
from trimtab.k8s.oom_kills import before_resize, resized_since, within_node
from trimtab.k8s.workloads import OomKill
from trimtab.operator.automation.logic.deferred_resizes import evict_step
from trimtab.operator.automation.logic.inputs import Inputs
from trimtab.sizing.memory import recorded_size

_USUAL_HISTORY = 14 * DAY
_SCRAPE_LAG = 5 * MINUTE  # by which a metrics backend may date an OOM kill too late
_LONG_ENOUGH = 15 * SECOND  # for a container to be seen running, and resized
_SOON = 5 * MINUTE


def count_new(
    inputs: Inputs, name: str, killed: OomRaises | None, live: LiveWorkload | None
) -> tuple[OomRaises | None, int]:
    """Returns a container's updated record of OOM kills, and the number of new ones."""
    seen = _known_oom_kills(inputs, name, killed, live)
    found = [(time, size) for time, size in seen if not killed or time > killed.time]
    if not found:
        return killed, 0
    time, size = (max(each) for each in zip(*found, strict=True))
    if not killed or time - killed.time > _retention(inputs):
        killed = OomRaises(time, size, 1)
    elif size <= killed.size:  # the last raise had not reached that pod
        killed = replace(killed, time=time)
    elif killed.raises < inputs.automation.max_oom_raises:
        killed = OomRaises(time, size, killed.raises + 1)
    else:
        killed = replace(killed, time=time, capped=True)
    return killed, len(found)


def is_leaking(inputs: Inputs, killed: OomRaises | None, now: int) -> bool:
    """Whether a container was recently OOM-killed again after `maxOomRaises` raises."""
    return bool(killed and killed.capped and now - killed.time <= _retention(inputs))


def _retention(inputs: Inputs) -> int:
    """Returns how long after the last OOM kill the count of raises starts again."""
    windows = (each.window.length for each in inputs.forecasts.values())
    return max(DAY, max(windows, default=_USUAL_HISTORY))


def _known_oom_kills(
    inputs: Inputs, name: str, killed: OomRaises | None, live: LiveWorkload | None
) -> Iterator[tuple[int, float]]:
    """Yields the time and memory size of each known OOM kill. A size of 0 is unknown."""
    pods = {pod.name: pod for pod in live.pods} if live else {}
    # An active pod that the read did not return is being deleted, and was counted before.
    were_read = live and not inputs.workload.batch
    others = (pod for pod in inputs.workload.pods if not (were_read and pod.active))
    every_pod = (*pods.values(), *(pod for pod in others if pod.name not in pods))
    in_status = [oom for pod in every_pod for oom in pod.oom_kills if oom.container == name]
    shown = {(oom.pod, oom.run) for oom in in_status}
    for oom in in_status:
        pod = pods.get(oom.pod)
        resized = oom.resizes or (pod and resized_since(oom, pod.resized_by_us))
        if killed and (resized or (pod and missed_its_raise(pod, name))):
            yield oom.time, killed.size  # the pod no longer shows the size that it was killed at
        elif pod:
            if not resized and (actual := pod.containers[name].actual):  # a resize may be deferred
                oom = replace(oom, limit=actual.limits.memory, request=actual.requests.memory)
            then = before_resize(oom, pod.sizes()[name], inputs.template.get(name))
            yield oom.time, _size(inputs, then)
        else:
            yield oom.time, _size(inputs, oom)
    for oom in inputs.forecasts[name].oom_kills if name in inputs.forecasts else ():
        counted = killed and oom.time <= killed.time + _SCRAPE_LAG
        if not counted and (oom.pod, oom.run) not in shown:
            yield oom.time, _size(inputs, oom)


def _size(inputs: Inputs, oom: OomKill) -> float:
    """Returns the memory size to raise from: after a node OOM, the larger of peak and request."""
    if node := inputs.nodes.allocatable.get(oom.node):
        oom = within_node(oom, node.memory)
    if not oom.node_memory:
        return recorded_size(oom)
    forecast = inputs.forecasts.get(oom.container)
    peak = forecast.evidence.usage.memory_max if forecast else None
    return max(peak or 0, oom.request or 0)


def will_soon_run(pod: ResizablePod) -> bool:
    """Whether an OOM-killed container is down, but its next run should last for a resize."""
    down = (pod.containers[oom.container] for oom in pod.oom_kills)
    return any(not e.running and e.last_run and e.last_run.length >= _LONG_ENOUGH for e in down)


def missed_its_raise(pod: ResizablePod, name: str) -> bool:
    """Whether a container was OOM-killed just after a resize, which may not have taken effect."""
    container, resized = pod.containers[name], pod.resized_by_us
    return bool(
        resized
        and (run := container.last_run)
        and resized < run.start <= run.end < resized + _SOON
        and run.length < _LONG_ENOUGH
        and container.restarts >= CRASH_LOOP
        and _last_run_oomed(pod, name)
        # A pod's cgroup has a memory limit only if all of its containers do.
        and all(each.resources.limits.memory for each in pod.spec.containers)
    )


def _last_run_oomed(pod: ResizablePod, name: str) -> bool:
    run = pod.containers[name].last_run
    return any(run and (oom.container, oom.time) == (name, run.end) for oom in pod.oom_kills)


def crash_loop_evictions(status: AutomationStatus, live: LiveWorkload) -> Iterator[Step]:
    """Yields at most one eviction of an OOM-looping pod, so its replacement gets more memory."""
    if status.evicted is not None or "eviction" in status.suspended:
        return
    raised = {
        each.name: limit
        for each in status.containers
        if (limit := each.new_pod.limits.memory or 0) > (each.template.limits.memory or limit)
        # Otherwise a pod was already OOM-killed at the size that its replacement would get.
        if each.killed and not each.killed.capped and limit > each.killed.size
    }
    for pod in (each for each in live.pods if not (each.ready or each.resized_by_others)):
        for each in (c for c in pod.spec.containers if c.name in raised):
            container = pod.containers[each.name]
            if each.role == "init":  # it cannot be resized at all
                stuck = container.restarts >= CRASH_LOOP and pod.pending
                stuck &= _last_run_oomed(pod, each.name)
                stuck &= (each.resources.limits.memory or 0) < raised[each.name]
            else:
                stuck = missed_its_raise(pod, each.name)
            if stuck and not container.running:  # a pod's status keeps its last OOM kill for ever
                reason = "it is still OOM-killed as it starts, and a new pod gets more memory"
                yield evict_step(live, pod, reason)
                return
