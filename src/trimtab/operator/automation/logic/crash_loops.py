"""A pod that is killed for memory again and again.

The kubelet of Kubernetes 1.34 does not raise the limit of the pod's own cgroup for a container
that is not running, though it reports the resize as done. So a raise waits for the container to
run. One that never runs for long enough gets it anyway, and is replaced if it is still killed.
"""

from collections.abc import Iterator

from trimtab.base.times import MINUTE, SECOND
from trimtab.cluster.guard.plan import Step
from trimtab.features.apply.logic.health import CRASH_LOOP
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.k8s.crds.automation import AutomationStatus

_LONG_ENOUGH = 15 * SECOND  # to be seen running, and resized
_SOON = 5 * MINUTE


def will_soon_run(pod: ResizablePod) -> bool:
    """Whether a container is down that has lasted long enough to be resized while it runs."""
    down = (pod.containers[kill.container] for kill in pod.oom_kills)
    return any(not e.running and e.last_run and e.last_run.length >= _LONG_ENOUGH for e in down)


def missed_its_raise(pod: ResizablePod, name: str) -> bool:
    """Whether it was killed in a run that began soon after a resize, which may not have held."""
    container, resized = pod.containers[name], pod.resized_by_us
    return bool(
        resized
        and (run := container.last_run)
        and resized < run.start <= run.end < resized + _SOON
        and run.length < _LONG_ENOUGH
        and container.restarts >= CRASH_LOOP
        and _last_run_was_killed(pod, name)
        and all(each.resources.limits.memory for each in pod.spec.containers)  # else it has none
    )


def _last_run_was_killed(pod: ResizablePod, name: str) -> bool:
    run = pod.containers[name].last_run
    return any(run and (kill.container, kill.time) == (name, run.end) for kill in pod.oom_kills)


def replacements(status: AutomationStatus, standing: LiveWorkload) -> Iterator[Step]:
    """At most one eviction, of a pod that is down, so that the webhook sizes its successor."""
    if status.evicted is not None or "eviction" in status.suspended:
        return
    raised = {
        each.name: limit
        for each in status.containers
        if (limit := each.new_pod.limits.memory or 0) > (each.template.limits.memory or limit)
        # Else a pod has already been killed at the size that its successor would get.
        if each.killed and not each.killed.capped and limit > each.killed.size
    }
    for pod in (each for each in standing.pods if not (each.ready or each.resized_by_others)):
        for each in (c for c in pod.spec.containers if c.name in raised):
            container = pod.containers[each.name]
            if each.role == "init":  # it cannot be resized at all
                stuck = container.restarts >= CRASH_LOOP and pod.pending
                stuck &= _last_run_was_killed(pod, each.name)
                stuck &= (each.resources.limits.memory or 0) < raised[each.name]
            else:
                stuck = missed_its_raise(pod, each.name)
            if stuck and not container.running:  # a pod's status keeps its last kill for ever
                yield Step(
                    action="evict",
                    target=pod.ref,
                    workload=standing.workload,
                    impact="restart",
                    node=pod.node,
                    reason="it is still OOM-killed as it starts, and a new pod gets more memory",
                )
                return
