"""A change that hurt is taken back, and leaves a floor so that it is not made again."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from trimtab.base.resources import RESOURCES, SIDES, Resources, as_quantity
from trimtab.base.times import MINUTE
from trimtab.features.apply.logic.desired import Move, moves, resized
from trimtab.features.apply.logic.health import CRASH_LOOP, RECENT, Watch, lowers
from trimtab.features.apply.logic.resizes import resize_step
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.operator.automation.logic.deferred_resizes import CLOCK_SLACK
from trimtab.operator.automation.logic.inputs import Case, Sizes

OBSERVE = 5 * MINUTE


def inherited_watches(
    status: AutomationStatus, standing: LiveWorkload, now: int
) -> Iterator[Watch]:
    """For the reductions that the last leader made just before it went."""
    for pod in standing.pods:
        at, sizes = pod.resized_by_us or 0, pod.sizes()
        before = {
            each.name: each.lowered.before
            for each in status.containers
            if each.lowered and pod.created < each.lowered.time <= at + CLOCK_SLACK
        }
        if before and now - at < 2 * OBSERVE:  # with time for the takeover itself
            old = _as_it_was(pod, before, at)
            steps = list(resize_step(standing, old, sizes))
            others = (each for each in standing.pods if each.ref != pod.ref)
            yield Watch(steps, replace(standing, pods=(old, *others)), at, now, OBSERVE)


def _as_it_was(pod: ResizablePod, sizes: Sizes, at: int) -> ResizablePod:
    """Only a ready pod is lowered. Of its restarts since, its status shows just the last."""
    spec, containers = resized(pod.spec, sizes), {}
    for name, size in ((each.name, each.resources) for each in spec.containers):
        written = {
            side: {r: as_quantity(r, a) for r in RESOURCES if (a := size[side][r]) is not None}
            for side in SIDES
        }
        each = replace(pod.containers[name], written=written)
        has_failed = (each.failed or 0) >= at
        containers[name] = (
            replace(each, restarts=each.restarts - 1, failed=None) if has_failed else each
        )
    kills = tuple(kill for kill in pod.oom_kills if kill.time < at)
    return replace(pod, spec=spec, containers=containers, oom_kills=kills, ready=True)


def harm_of(watch: Watch, standing: LiveWorkload, now: int) -> list[Move] | None:
    """What a watched resize must give back; nothing if it did no harm; None while that is open."""
    verdict = watch.look(standing, now)
    # A kubelet that fails to lower a memory limit keeps trying, until use dips under it.
    if verdict.state == "failed" or any(pod.resize == "error" for pod in watch.refused(standing)):
        return [move for step in watch.steps.values() for move in moves(step) if lowers(move)]
    return None if verdict.state in ("moving", "settled") else []


def harm_at_creation(case: Case, standing: LiveWorkload, now: int) -> Iterator[Move]:
    """A new pod that the webhook shrank keeps crashing, and one like it that is larger is well."""
    owners = {pod.name: pod.owner for pod in case.workload.pods}
    for pod in standing.pods:
        crashes = any(each.restarts >= CRASH_LOOP for each in pod.containers.values())
        if pod.sized and crashes and not pod.ready and now - pod.created < RECENT:
            made = [move for move in _from_template(case, pod) if lowers(move)]
            alike = (p for p in standing.pods if owners.get(p.ref.name) == owners.get(pod.name))
            for other in (each.sizes() for each in alike if each.ready):
                if all((move.amount_in(other) or 0) >= (move.old or 0) for move in made):
                    yield from made
                    break


def _from_template(case: Case, pod: ResizablePod) -> Iterator[Move]:
    for name, now in pod.sizes().items():
        for side in SIDES:
            for r in RESOURCES if name in case.template else ():
                yield Move(name, side, r, case.template[name][side][r], now[side][r])


def rolled_back(status: AutomationStatus, harmful: Iterable[Move]) -> AutomationStatus:
    held = {each.name: each for each in status.containers}
    for move in (each for each in harmful if each.container in held and each.old):
        old = held[move.container]
        held[move.container] = replace(
            old,
            hurt_below=_at_least(old.hurt_below, move),
            running=_within_limits(_at_least(old.running, move)),
            new_pod=_within_limits(_at_least(old.new_pod, move)),
        )
    is_new = any(held[each.name].hurt_below != each.hurt_below for each in status.containers)
    counts = replace(status.counts, rollbacks=status.counts.rollbacks + is_new)
    return replace(status, containers=tuple(held.values()), counts=counts)


def _at_least(size: Resources, move: Move) -> Resources:
    amount = max(size[move.side][move.resource] or 0, move.old or 0)
    return replace(size, **{move.side: size[move.side].replace(move.resource, amount)})


def _within_limits(size: Resources) -> Resources:
    for r in RESOURCES:
        request, limit = size.requests[r], size.limits[r]
        size = size.replace(r, request, limit and max(limit, request or 0))
    return size
