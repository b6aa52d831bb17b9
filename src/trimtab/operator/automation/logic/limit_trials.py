"""Keeps a lowered memory limit on trial until a container has started under it and stayed healthy.

That start may come weeks later, so the trial is kept in the status. If the container fails, the
limit is rolled back, and a pod that a resize does not cure is evicted.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.base.resources import SIDES, describe
from trimtab.base.times import DAY, MINUTE, SECOND
from trimtab.cluster.guard.model import Step
from trimtab.features.apply.logic.desired import SizeChange
from trimtab.features.apply.logic.health import hash_apart_from_sizes, lowers
from trimtab.features.apply.logic.trials import TrialVerdict, fail_too, is_well, judge_start
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.k8s.crds.automation import (
    AutomationStatus,
    ContainerAutomation,
    FailedTrial,
    LimitTrial,
)
from trimtab.k8s.workloads import Pod
from trimtab.operator.automation.logic.deferred_resizes import evict_step, is_deferred
from trimtab.operator.automation.logic.inputs import Inputs
from trimtab.operator.automation.logic.resizing import is_sized_by_us

_TIME_TO_RESIZE = 5 * MINUTE  # after a rollback, before a failing pod is evicted instead


class JudgedTrials(NamedTuple):
    """Holds the status after the trials were judged, and what the failed ones call for."""

    status: AutomationStatus
    harmful: list[SizeChange]  # the reductions to roll back


def with_new_trials(
    inputs: Inputs,
    before: AutomationStatus,
    after: AutomationStatus,
    live: LiveWorkload | None,
    now: int,
) -> AutomationStatus:
    """Opens a trial for each limit that fell, and drops one whose limit is no longer in use."""
    containers = []
    for old, new in zip(before.containers, after.containers, strict=True):
        trial, limit = new.trial, new.new_pod.limits.memory
        if limit and limit < (old.new_pod.limits.memory or 0):
            template = hash_apart_from_sizes(live) if live else ""
            proven = trial.before if trial else old.new_pod
            since = now - SECOND  # the operator's clock is rounded up, and a pod's times down
            trial = LimitTrial(since, proven, template, _is_healthy(inputs, live, now))
        elif trial and not (limit and limit < (trial.before.limits.memory or 0)):
            pods = (pod for pod in inputs.workload.pods if pod.active)
            trial = trial if any(_lower_limit(pod, new.name, trial) for pod in pods) else None
        containers.append(replace(new, trial=trial))
    return replace(after, containers=tuple(containers))


def _is_healthy(inputs: Inputs, live: LiveWorkload | None, now: int) -> bool:
    if inputs.workload.batch:
        latest = max(inputs.workload.pods, key=lambda pod: pod.created, default=None)
        return not (latest and _has_failed(latest))
    return not (live and live.pods) or any(is_well(pod, now) for pod in live.pods)


def _has_failed(pod: Pod) -> bool:
    """Whether a Job's pod has failed, or has had to restart a container."""
    return pod.explained_since is not None


def _lower_limit(pod: Pod, name: str, trial: LimitTrial) -> float | None:
    """Returns a container's memory limit if that is below the one from before the trial."""
    limits = (each.resources.limits.memory for each in pod.spec.containers if each.name == name)
    return next((e for e in limits if e and e < (trial.before.limits.memory or 0)), None)


def may_have_started(inputs: Inputs, status: AutomationStatus) -> bool:
    """Whether the informer shows a pod that was created or restarted under a limit on trial."""
    return any(
        max(pod.created, pod.explained_since or 0) >= each.trial.since - MINUTE
        and (pod.active or inputs.workload.batch)
        and _lower_limit(pod, each.name, each.trial)
        for each in status.containers
        if each.trial
        for pod in inputs.workload.pods
    )


def judge(inputs: Inputs, status: AutomationStatus, live: LiveWorkload, now: int) -> JudgedTrials:
    """Ends each trial that a container has passed or failed, and lists what to roll back."""
    containers, harmful = [], list[SizeChange]()
    for state in status.containers:
        judged = _judged(inputs, state, state.trial, live, now) if state.trial else state
        if state.trial and judged.failed_trial != state.failed_trial:
            old, new = state.trial.before, state.new_pod
            harmful += (
                SizeChange(state.name, side, "memory", old[side].memory, new[side].memory)
                for side in SIDES
            )
        containers.append(judged)
    # The limit counts even if something else has already raised it, so that it is not cut again.
    harmful = [each for each in harmful if each.side == "limits" or lowers(each)]
    return JudgedTrials(replace(status, containers=tuple(containers)), harmful)


def _judged(
    inputs: Inputs, state: ContainerAutomation, trial: LimitTrial, live: LiveWorkload, now: int
) -> ContainerAutomation:
    verdicts = list(_verdicts(inputs, state, trial, live, now))
    tried = {pod.name for pod, verdict in verdicts if verdict.state != "untried"}
    untried = [pod for pod in live.pods if pod.name not in tried]
    trial = replace(trial, healthy=trial.healthy or any(is_well(pod, now) for pod in untried))
    failures = [(pod, verdict) for pod, verdict in verdicts if verdict.state == "failed"]
    template = hash_apart_from_sizes(live)
    trial = replace(trial, template=trial.template or template)  # unknown if no pod was read then
    same_template = trial.template == template
    suspect = trial.healthy and same_template and not fail_too(untried)
    for pod, verdict in failures:
        if suspect or (isinstance(pod, ResizablePod) and state.name in pod.out_of_memory):
            limit = describe("memory", _lower_limit(pod, state.name, trial) or 0)
            message = (
                f"In pod {pod.name}, {state.name} {verdict.reason} after starting under a memory "
                f"limit of {limit}, so the limit is rolled back to "
                f"{describe('memory', trial.before.limits.memory or 0)}."
            )
            return replace(state, trial=None, failed_trial=FailedTrial(now, trial, message))
    passed = any(verdict.state == "passed" for _, verdict in verdicts)
    return replace(state, trial=None if passed else trial)


def _verdicts(
    inputs: Inputs, state: ContainerAutomation, trial: LimitTrial, live: LiveWorkload, now: int
) -> Iterator[tuple[Pod, TrialVerdict]]:
    """Yields a verdict for each pod with a lowered limit. Only the lowest limit can pass."""
    for pod in inputs.workload.pods if inputs.workload.batch else live.pods:
        if not (limit := _lower_limit(pod, state.name, trial)):
            continue
        if not inputs.workload.batch and isinstance(pod, ResizablePod):
            verdict = _verdict_on_running(live, pod, state.name, trial, now)
        elif pod.created < trial.since:
            verdict = TrialVerdict("untried")
        elif _has_failed(pod):
            verdict = TrialVerdict("failed", "failed")
        else:
            verdict = TrialVerdict("running" if pod.active else "passed")
        if verdict.state != "passed" or limit <= (state.new_pod.limits.memory or limit):
            yield pod, verdict


def _verdict_on_running(
    live: LiveWorkload, pod: ResizablePod, name: str, trial: LimitTrial, now: int
) -> TrialVerdict:
    if not is_sized_by_us(pod):
        return TrialVerdict("untried")
    verdict = judge_start(live, pod, name, trial.since, now)
    if verdict.state != "passed" or not pod.resized:
        return verdict
    # A resize may come hours after the decision, and a start between the two proves nothing.
    since = max(trial.since, pod.resized_by_us or 0)
    return TrialVerdict("untried") if pod.resize else judge_start(live, pod, name, since, now)


def evictions(
    inputs: Inputs, status: AutomationStatus, live: LiveWorkload, now: int
) -> Iterator[Step]:
    """Yields at most one eviction of a pod that has not recovered from a limit that failed."""
    if status.evicted is not None or "eviction" in status.suspended:
        return
    for pod in (each for each in live.pods if is_sized_by_us(each) and not each.ready):
        if any(_is_stuck(inputs, each, live, pod, now) for each in status.containers):
            yield evict_step(live, pod, "it fails after a lower memory limit, now rolled back")
            return


def _is_stuck(
    inputs: Inputs, state: ContainerAutomation, live: LiveWorkload, pod: ResizablePod, now: int
) -> bool:
    """Whether only a new pod can help a container that started under a limit that failed."""
    name, failed = state.name, state.failed_trial
    if not failed or name not in pod.containers:
        return False
    if judge_start(live, pod, name, failed.trial.since, now).state != "failed":
        return False
    if _lower_limit(pod, name, failed.trial) or is_deferred(pod):
        is_init = any(each.name == name and each.role == "init" for each in pod.spec.containers)
        can_resize = inputs.resizes and not is_init
        return not can_resize or now - max(failed.time, pod.created) >= _TIME_TO_RESIZE
    resized = pod.resized_by_us or 0
    if not (pod.created < failed.time <= resized + MINUTE and now - failed.time < DAY):
        return False
    # It has its limit back. But a process that still runs keeps the size that it chose, and the
    # kubelet of 1.34 does not raise the pod's own cgroup while the container is down.
    if (started := pod.started_at.get(name)) is not None and started < resized:
        return now - resized >= _TIME_TO_RESIZE
    return judge_start(live, pod, name, resized, now).state == "failed"


def notes(state: ContainerAutomation) -> Iterator[Note]:
    if state.failed_trial:
        yield Note("trial-failed", state.failed_trial.message)
    if state.trial:
        message = f"The lower memory limit of {state.name} is on trial until a container has"
        yield Note("on-trial", f"{message} started under it and stayed healthy.")
