"""Plans the in-place resizes that bring pods to their targets, each with its urgency."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.resources import SIDES, Resource, Resources
from trimtab.base.times import HOUR, MINUTE
from trimtab.cluster.guard.model import Step, Urgency
from trimtab.features.apply.logic.cautions import Caution
from trimtab.features.apply.logic.resizes import ResizePlanner, resize_step
from trimtab.features.apply.logic.trials import CRASH_LOOP
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.k8s.crds.automation import AutomationStatus, ContainerAutomation
from trimtab.k8s.pods import qos_class
from trimtab.operator.automation.logic.deferred_resizes import (
    AskedRequests,
    at_template_requests,
    is_deferred,
    is_too_large,
    requests_of,
)
from trimtab.operator.automation.logic.inputs import Inputs, Sizes
from trimtab.operator.automation.logic.oom_kills import will_soon_run
from trimtab.operator.automation.logic.spare_quota import SpareQuota
from trimtab.operator.automation.logic.targets import at_most_daily, copied, raised

_JUST_OOM_KILLED = HOUR
_JUST_RESTARTED = 10 * MINUTE  # after an OOM kill; the kubelet's longest back-off is half of it
_BRIEF_RUN = HOUR
_KUBELET_TIMEOUT = MINUTE  # for its answer to a resize

MemoryInUse = Mapping[tuple[str, str], float]  # by pod and container


class _Resize(NamedTuple):
    """A candidate resize of one pod. Its urgency decides which of the guard's limits apply."""

    urgency: Urgency
    reason: str
    sizes: Sizes
    may_restart: bool = False  # a container that is already failing, as its resizePolicy asks


class WorkloadResizer:
    """Plans the resizes of one workload's pods, and collects cautions about those it skips."""

    def __init__(
        self,
        inputs: Inputs,
        status: AutomationStatus,
        live: LiveWorkload,
        used: MemoryInUse,
        now: int,
        infeasible: Collection[AskedRequests] = (),
    ) -> None:
        self._inputs, self._live, self._now, self._infeasible = inputs, live, now, infeasible
        self._states = {each.name: each for each in status.containers}
        self._planner = ResizePlanner(
            inputs.namespace, used, None, (), 0, "new pods get it", inputs.version
        )
        self._quota = SpareQuota(inputs.namespace)
        self.cautions: list[Caution] = []

    def steps(self) -> Iterator[tuple[Urgency, Step]]:
        """Yields at most one resize for each pod: the most urgent that is allowed."""
        for pod in self._live.pods if self._inputs.can_resize else ():
            if pod.resized_by_others:
                message = "A pod that someone else has resized is left as it is."
                self.cautions.append(Caution("resized-by-others", message))
                continue
            for urgency, reason, desired, may_restart in self._candidates(pod):
                subject = _as_restarting(pod, self._now) if may_restart else pod
                # The candidates already leave alone what an HPA scales on, or restore it.
                sizes = self._planner.allowed(subject, desired, {}, self.cautions)
                sizes = self._quota.fitted(pod.spec, sizes, self.cautions)
                sizes = self._planner.admissible(pod, sizes, self.cautions)
                step = next(resize_step(self._live, pod, sizes, reason), None)
                if step and requests_of(step) not in self._infeasible:
                    self._quota.charge(pod.spec, sizes)
                    yield urgency, step
                    break

    def _candidates(self, pod: ResizablePod) -> Iterator[_Resize]:
        """Yields the sizes that a pod should be given, the most urgent first."""
        inputs, now = self._inputs, self._now
        own = {name: size for name, size in pod.sizes().items() if name in self._states}
        is_ours = is_sized_by_us(pod)
        if is_too_large(inputs, pod, now):
            smaller = at_template_requests(inputs, own, qos_class(pod.spec))
            reason = "back to its template's requests, as no node has room"
            yield _Resize("give-back", reason, smaller, may_restart=True)
        answered = pod.resize != "pending" or now - (pod.resized_by_us or 0) > _KUBELET_TIMEOUT
        if not (inputs.resizes and pod.node and answered) or will_soon_run(pod):
            return
        urgent = {name: self._urgent_size(self._states[name], size) for name, size in own.items()}
        if is_deferred(pod) and (limits := self._limits_alone(pod, urgent)):
            reason = "its memory limit alone, as its node has no room"
            # Without quota for the limit, this would only withdraw the pending increase.
            if self._quota.fitted(pod.spec, limits, self.cautions) == limits:
                yield _Resize("harm", reason, limits, may_restart=True)
            return
        is_hurt = any(
            _is_hurt(self._states[n], own[n], r) for n in own for r in inputs.resizable(n)
        )
        if is_ours and is_hurt:
            yield _Resize("give-back", "after a change that did harm", urgent, may_restart=True)
        else:
            reason = "after an OOM kill, or a change that did harm"
            yield _Resize("harm", reason, urgent, may_restart=True)
        if inputs.namespace.autoscalers_known and is_ours:
            reason = "back to its template's request, of which an HPA now takes a share"
            restored = {name: _restored(self._states[name], size) for name, size in own.items()}
            yield _Resize("give-back", reason, restored)
        if inputs.automation.hourly_cpu and is_ours and not pod.pending:
            # Only the CPU up to the daily figure is given back. A rise above it is routine.
            states = (self._states[name] for name in own if "cpu" in inputs.resizable(name))
            targets = {each.name: at_most_daily(each, each.running) for each in states}
            more = {name: raised(own[name], size, "cpu") for name, size in targets.items()}
            yield _Resize("give-back", "to the CPU that the coming hour needs", more)
        if pod.ready:
            reason = "it is ready, and gives its start-up CPU back"
            yield _Resize("give-back", reason, self._without_startup_cpu(pod))
        if not pod.pending and inputs.forecasts and not inputs.automation.until_window(now):
            progress = self._live.progress  # a rollout that is held halfway counts as finished
            halfway = progress.holds_back or progress.blocker in ("paused", "steps")
            lowers = pod.ready and progress.finished and not halfway
            desired = {name: self._routine_size(name, own[name], lowers=lowers) for name in own}
            yield _Resize("routine", "to the size that it needs", desired)

    def _routine_size(self, name: str, size: Resources, *, lowers: bool) -> Resources:
        for resource in self._inputs.resizable(name):
            target = self._states[name].running
            trusted = lowers and target.requests[resource] is not None
            size = copied(size, target, resource) if trusted else raised(size, target, resource)
        return self._with_raised_limit(self._states[name], size)

    def _urgent_size(self, state: ContainerAutomation, size: Resources) -> Resources:
        """Returns `size`, raised to the target if a recent OOM kill or a rollback calls for it."""
        killed = state.killed and self._now - state.killed.time < _JUST_OOM_KILLED
        for r in self._inputs.resizable(state.name):
            if _is_hurt(state, size, r) or (killed and r == "memory"):
                size = raised(size, state.running, r)
        return self._with_raised_limit(state, size) if killed else size

    def _with_raised_limit(self, state: ContainerAutomation, size: Resources) -> Resources:
        """Returns `size` with the target's memory limit, where an HPA lets only the limit rise."""
        if not self._inputs.raises_limit_alone(state.name):
            return size
        return raised(size, Resources(limits=state.running.limits), "memory")

    def _limits_alone(self, pod: ResizablePod, urgent: Sizes) -> Sizes:
        """Returns sizes that raise only memory limits, which need no node capacity; {} if none."""
        actual = {name: pod.containers[name].actual or size for name, size in urgent.items()}
        containers = _as_restarting(pod, self._now).containers
        rising = (n for n in actual if urgent[n].limits.memory != actual[n].limits.memory)
        # If no limit may rise without a restart, this would only withdraw the pending increase.
        if all("memory" in containers[name].restarts_for for name in rising):
            return {}
        if qos_class(pod.spec) == "Guaranteed":  # its request must rise too; only CPU can wait
            return {name: copied(each, urgent[name], "memory") for name, each in actual.items()}
        return {
            name: each.replace("memory", each.requests.memory, urgent[name].limits.memory)
            for name, each in actual.items()
        }

    def _without_startup_cpu(self, pod: ResizablePod) -> Sizes:
        """Returns the usual sizes of the containers that still have their start-up CPU."""
        given = pod.sized.containers if pod.sized else {}
        return {
            name: copied(size, self._states[name].running, "cpu")
            for name, size in pod.sizes().items()
            if name in given and name in self._states and "cpu" in self._inputs.resizable(name)
            if size.requests.cpu == given[name].startup_cpu
            if (self._states[name].running.requests.cpu or 0) < (size.requests.cpu or 0)
        }


def is_sized_by_us(pod: ResizablePod) -> bool:
    """Whether a pod's present size comes from our webhook or from a resize of ours."""
    return bool(pod.resized_by_us or (pod.sized and not pod.resized_by_others))


def _is_hurt(state: ContainerAutomation, size: Resources, resource: Resource) -> bool:
    """Whether a container has less than an amount whose reduction was rolled back."""
    return any((size[s][resource] or 0) < (state.hurt_below[s][resource] or 0) for s in SIDES)


def _restored(state: ContainerAutomation, size: Resources) -> Resources:
    for resource in state.owed:
        size = raised(size, state.template, resource)
    return size


def _as_restarting(pod: ResizablePod, now: int) -> ResizablePod:
    """Returns the pod with its resizePolicy restarts waived, if it is unready or OOM-looping."""
    if not pod.ready:
        containers = {name: replace(each, restarts_for=()) for name, each in pod.containers.items()}
        return replace(pod, containers=containers)
    killed = {each.container for each in pod.oom_kills if now - each.time < _JUST_RESTARTED}
    containers = dict(pod.containers)
    for name, each in pod.containers.items():
        was_brief = each.last_run and each.last_run.length < _BRIEF_RUN
        if name in killed and was_brief and each.restarts >= CRASH_LOOP:
            others = tuple(r for r in each.restarts_for if r != "memory")
            containers[name] = replace(each, restarts_for=others)
    return replace(pod, containers=containers)
