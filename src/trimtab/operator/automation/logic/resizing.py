"""The resizes that bring a workload's pods to what they should have, and which cannot wait."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.resources import SIDES, Amounts, Resources
from trimtab.base.times import HOUR, MINUTE
from trimtab.cluster.guard.model import Haste
from trimtab.cluster.guard.plan import Step
from trimtab.features.apply.logic.cautions import Caution
from trimtab.features.apply.logic.health import CRASH_LOOP
from trimtab.features.apply.logic.resizes import ResizePlanner, resize_step
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.k8s.crds.automation import AutomationStatus, ContainerAutomation
from trimtab.k8s.pods import qos_class
from trimtab.operator.automation.logic.crash_loops import will_soon_run
from trimtab.operator.automation.logic.deferred_resizes import is_deferred, is_too_large
from trimtab.operator.automation.logic.inputs import Case, Sizes
from trimtab.operator.automation.logic.targets import raised, taken

_JUST_KILLED = HOUR
_JUST_RESTARTED = 10 * MINUTE  # after a kill; the longest back-off is half of it
_BRIEF_RUN = HOUR
_KUBELET_PATIENCE = MINUTE

MemoryInUse = Mapping[tuple[str, str], float]  # by pod and container


class _Goal(NamedTuple):
    haste: Haste
    reason: str
    sizes: Sizes
    despite_hpa: bool = False


class Resizing:
    def __init__(
        self,
        case: Case,
        status: AutomationStatus,
        standing: LiveWorkload,
        used: MemoryInUse,
        now: int,
    ) -> None:
        self._case, self._standing, self._now = case, standing, now
        self._held = {each.name: each for each in status.containers}
        self._planner = ResizePlanner(case.namespace, used, None, (), 0, "new pods get it")
        self.cautions: list[Caution] = []

    def steps(self) -> Iterator[tuple[Haste, Step]]:
        """At most one a pod: the most pressing."""
        for pod in self._standing.pods:
            if pod.resized_by_others:
                message = "A pod that someone else has resized is left as it is."
                self.cautions.append(Caution("resized-by-others", message))
                continue
            for haste, reason, goals, despite_hpa in self._goals(pod):
                subject = _as_restarting(pod, self._now) if haste == "harm" else pod
                scaled = {} if despite_hpa else self._case.scaled
                sizes = self._planner.allowed(subject, goals, scaled, self.cautions)
                sizes = self._planner.admissible(pod, sizes, self.cautions)
                if step := next(resize_step(self._standing, pod, sizes, reason), None):
                    yield haste, step
                    break

    def _goals(self, pod: ResizablePod) -> Iterator[_Goal]:
        case, now = self._case, self._now
        own = {name: size for name, size in pod.sizes().items() if name in self._held}
        if is_too_large(case, pod, now):
            smaller = {name: self._as_template(pod, name, size) for name, size in own.items()}
            yield _Goal("harm", "back to its template's requests, as no node has room", smaller)
        answered = pod.resize != "pending" or now - (pod.resized_by_us or 0) > _KUBELET_PATIENCE
        if not (case.resizes and pod.node and answered) or will_soon_run(pod):
            return
        mended = {name: self._mended(self._held[name], size) for name, size in own.items()}
        if is_deferred(pod) and (rescue := self._limits_alone(pod, mended)):
            yield _Goal("harm", "its memory limit alone, as its node has no room", rescue)
            return
        yield _Goal("harm", "after an OOM kill, or a change that did harm", mended)
        if case.namespace.autoscalers_known and (pod.sized or pod.resized_by_us):
            reason = "back to its template's request, of which an HPA now takes a share"
            repaid = {name: _repaid(self._held[name], size) for name, size in own.items()}
            yield _Goal("give-back", reason, repaid, despite_hpa=True)
        if pod.ready:
            yield _Goal(
                "give-back", "it is ready, and gives its start-up CPU back", self._settled(pod)
            )
        if not pod.pending and case.outlooks and not case.terms.closed_for(now):
            progress = self._standing.progress  # one that is held halfway counts as finished
            halfway = progress.holds_back or progress.brake in ("paused", "steps")
            lowers = pod.ready and progress.finished and not halfway
            aimed = {name: self._aimed(name, size, lowers=lowers) for name, size in own.items()}
            yield _Goal("routine", "to the size that it needs", aimed)

    def _aimed(self, name: str, size: Resources, *, lowers: bool) -> Resources:
        for resource in self._case.free(name):
            aim = self._held[name].running
            trusted = lowers and aim.requests[resource] is not None
            size = taken(size, aim, resource) if trusted else raised(size, aim, resource)
        return size

    def _mended(self, held: ContainerAutomation, size: Resources) -> Resources:
        killed = held.killed and self._now - held.killed.time < _JUST_KILLED
        for r in self._case.free(held.name):
            hurt = any((size[side][r] or 0) < (held.hurt_below[side][r] or 0) for side in SIDES)
            if hurt or (killed and r == "memory"):
                size = raised(size, held.running, r)
        return size

    def _limits_alone(self, pod: ResizablePod, mended: Sizes) -> Sizes:
        """A kubelet defers a resize as a whole, though a higher limit takes no room."""
        actual = {name: pod.containers[name].actual or size for name, size in mended.items()}
        if all(mended[name].limits.memory == each.limits.memory for name, each in actual.items()):
            return {}
        if qos_class(pod.spec) == "Guaranteed":  # then only a deferred CPU increase can give way
            return {name: taken(each, mended[name], "memory") for name, each in actual.items()}
        return {
            name: each.replace("memory", each.requests.memory, mended[name].limits.memory)
            for name, each in actual.items()
        }

    def _settled(self, pod: ResizablePod) -> Sizes:
        """For the containers that still have their start-up CPU."""
        given = pod.sized.containers if pod.sized else {}
        return {
            name: taken(size, self._held[name].running, "cpu")
            for name, size in pod.sizes().items()
            if name in given and name in self._held and "cpu" in self._case.free(name)
            if size.requests.cpu == given[name].startup_cpu
            if (self._held[name].running.requests.cpu or 0) < (size.requests.cpu or 0)
        }

    def _as_template(self, pod: ResizablePod, name: str, size: Resources) -> Resources:
        template = self._case.template[name].requests.otherwise(self._case.settings.minimum)
        less = Amounts.of(lambda r: (a := size.requests[r]) and min(a, template[r] or a))
        if qos_class(pod.spec) == "Guaranteed":  # its memory is its limit, which it may need
            return size.replace("cpu", less.cpu, less.cpu)
        return Resources(less, size.limits)


def _repaid(held: ContainerAutomation, size: Resources) -> Resources:
    for resource in held.owed:
        size = raised(size, held.template, resource)
    return size


def _as_restarting(pod: ResizablePod, now: int) -> ResizablePod:
    """A resizePolicy's restart costs little in a pod that is down, or a container that soon is."""
    if not pod.ready:
        containers = {name: replace(each, restarts_for=()) for name, each in pod.containers.items()}
        return replace(pod, containers=containers)
    killed = {kill.container for kill in pod.oom_kills if now - kill.time < _JUST_RESTARTED}
    containers = dict(pod.containers)
    for name, each in pod.containers.items():
        was_brief = each.last_run and each.last_run.length < _BRIEF_RUN
        if name in killed and was_brief and each.restarts >= CRASH_LOOP:
            others = tuple(r for r in each.restarts_for if r != "memory")
            containers[name] = replace(each, restarts_for=others)
    return replace(pod, containers=containers)
