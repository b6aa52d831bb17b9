"""Rolls back a reduction that harmed pods, and records a floor so that it is not repeated."""

from collections.abc import Iterable, Iterator
from itertools import product

from msgspec.structs import replace

from trimtab.base.resources import RESOURCES, SIDES, Resources, as_quantity
from trimtab.base.times import MINUTE
from trimtab.features.apply.logic.desired import SizeChange, resized, size_changes
from trimtab.features.apply.logic.health import HealthMonitor, lowers
from trimtab.features.apply.logic.resizes import resize_step
from trimtab.features.apply.logic.trials import CRASH_LOOP, RECENT
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.operator.automation.logic.deferred_resizes import CLOCK_SKEW
from trimtab.operator.automation.logic.inputs import Inputs, Sizes

OBSERVE = 5 * MINUTE  # for how long the pods' health is watched after a reduction


def inherited_watches(
    status: AutomationStatus, live: LiveWorkload, now: int
) -> Iterator[HealthMonitor]:
    """Yields a HealthMonitor for each pod that the previous leader had just reduced."""
    for pod in live.pods:
        at, sizes = pod.resized_by_us or 0, pod.sizes()
        before = {
            each.name: each.lowered.before
            for each in status.containers
            if each.lowered and pod.created < each.lowered.time <= at + CLOCK_SKEW
        }
        if before and now - at < 2 * OBSERVE:  # with time for the change of leader itself
            old = _before_reduction(pod, before, at)
            steps = list(resize_step(live, old, sizes))
            others = (each for each in live.pods if each.ref != pod.ref)
            yield HealthMonitor(steps, replace(live, pods=(old, *others)), at, now, OBSERVE)


def _before_reduction(pod: ResizablePod, sizes: Sizes, at: int) -> ResizablePod:
    """Rebuilds a pod as it was before a reduction. It was ready, or it would not be reduced."""
    spec, containers = resized(pod.spec, sizes), {}
    for name, size in ((each.name, each.resources) for each in spec.containers):
        written = {
            side: {r: as_quantity(r, a) for r in RESOURCES if (a := size[side][r]) is not None}
            for side in SIDES
        }
        each = replace(pod.containers[name], written=written)
        if (each.failed or 0) >= at:  # its status dates only the last restart
            each = replace(each, restarts=each.restarts - 1, failed=None)
        containers[name] = each
    oom_kills = tuple(each for each in pod.oom_kills if each.time < at)
    return replace(pod, spec=spec, containers=containers, oom_kills=oom_kills, ready=True)


def harmful_changes(watch: HealthMonitor, live: LiveWorkload, now: int) -> list[SizeChange] | None:
    """Returns the reductions to roll back: [] if they did no harm, None if too soon to tell."""
    verdict = watch.check(live, now)
    # A kubelet that fails to lower a memory limit keeps trying, until usage dips under it.
    if verdict.state == "failed" or any(pod.resize == "error" for pod in watch.refused(live)):
        return [
            move for step in watch.steps.values() for move in size_changes(step) if lowers(move)
        ]
    return None if verdict.state in ("moving", "settled") else []


def harmful_at_creation(inputs: Inputs, live: LiveWorkload, now: int) -> Iterator[SizeChange]:
    """Yields the webhook's reductions to a new pod that crashes while a larger replica is ready."""
    owners = {pod.name: pod.owner for pod in inputs.workload.pods}
    for pod in live.pods:
        crashes = any(each.restarts >= CRASH_LOOP for each in pod.containers.values())
        if pod.sized and crashes and not pod.ready and now - pod.created < RECENT:
            reductions = [move for move in _from_template(inputs, pod) if lowers(move)]
            same_revision = (p for p in live.pods if owners.get(p.ref.name) == owners.get(pod.name))
            for other in (each.sizes() for each in same_revision if each.ready):
                if all((move.amount_in(other) or 0) >= (move.old or 0) for move in reductions):
                    yield from reductions
                    break


def _from_template(inputs: Inputs, pod: ResizablePod) -> Iterator[SizeChange]:
    for (name, size), side, r in product(pod.sizes().items(), SIDES, RESOURCES):
        if name in inputs.template:
            yield SizeChange(name, side, r, inputs.template[name][side][r], size[side][r])


def rolled_back(status: AutomationStatus, harmful: Iterable[SizeChange]) -> AutomationStatus:
    """Restores the targets that the harmful changes lowered, and records them as floors."""
    states = {each.name: each for each in status.containers}
    for move in (each for each in harmful if each.container in states and each.old):
        old = states[move.container]
        states[move.container] = replace(
            old,
            hurt_below=_at_least(old.hurt_below, move),
            running=_within_limits(_at_least(old.running, move)),
            new_pod=_within_limits(_at_least(old.new_pod, move)),
        )
    is_new = any(states[each.name].hurt_below != each.hurt_below for each in status.containers)
    counts = replace(status.counts, rollbacks=status.counts.rollbacks + is_new)
    return replace(status, containers=tuple(states.values()), counts=counts)


def _at_least(size: Resources, move: SizeChange) -> Resources:
    amount = max(size[move.side][move.resource] or 0, move.old or 0)
    return replace(size, **{move.side: size[move.side].replace(move.resource, amount)})


def _within_limits(size: Resources) -> Resources:
    for r in RESOURCES:
        request, limit = size.requests[r], size.limits[r]
        size = size.replace(r, request, limit and max(limit, request or 0))
    return size
