"""Judges a workload's health after a change, and whether the change is to blame for any harm."""

import copy
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from trimtab.base.resources import as_quantity
from trimtab.base.times import MINUTE, SECOND, format_duration
from trimtab.cluster.guard.model import EarlierHealth, Named, Ref, Step
from trimtab.features.apply.logic.desired import (
    SizeChange,
    containers_of,
    size_changes,
    visible_changes,
)
from trimtab.features.apply.logic.trials import (
    CRASH_LOOP,
    TrialVerdict,
    fail_too,
    is_well,
    judge_start,
)
from trimtab.features.apply.model.status import (
    TOO_LITTLE_TO_START,
    LiveWorkload,
    MemoryEviction,
    ResizablePod,
)

_KUBELET_TIMEOUT = 30 * SECOND  # for its answer to a resize
_BRIEF_TIMEOUT = 10 * SECOND  # the same, with --observe 0
SCHEDULING_TIMEOUT = 3 * MINUTE  # enough for a cluster autoscaler to add a node
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"  # `kubectl rollout restart` sets it

# A change is `moving` until its pods have the new size, and `settled` while they are observed.
# Then it is `failed` if it did harm, `troubled` after any other problem, `reverted` if someone
# took it back, `unconfirmed` if a kubelet never answered, `on-trial` if no container has started
# under a memory limit that it lowered, and otherwise `healthy`.
State = Literal[
    "moving", "settled", "healthy", "on-trial", "failed", "troubled", "reverted", "unconfirmed"
]


class HealthVerdict(NamedTuple):
    state: State
    reason: str = ""


def with_earlier_health(steps: Sequence[Step], before: LiveWorkload, now: int) -> list[Step]:
    """Adds the workload's present health to each step that resizes it, for the undo record."""
    health = _health_of(before, steps, now)
    restarts = {
        pod.ref: tuple((name, e.restarts) for name, e in pod.containers.items() if e.restarts)
        for pod in before.pods
    }
    return [
        replace(step, earlier_health=replace(health, restarts=restarts.get(step.target, ())))
        if any(size_changes(step))
        else step
        for step in steps
    ]


def _health_of(live: LiveWorkload, steps: Sequence[Step], now: int) -> EarlierHealth:
    resized = {step.target for step in steps if step.action == "resize"}
    pods = [pod for pod in live.pods if not resized or pod.ref in resized]
    return EarlierHealth(
        healthy=(bool(resized) or live.progress.finished)
        and all(is_well(pod, now) for pod in pods),
        unschedulable=any(pod.unschedulable for pod in live.pods),
        template=hash_apart_from_sizes(live, steps),
        oom_killed=tuple(sorted({each.container for pod in live.pods for each in pod.oom_kills})),
    )


class HealthMonitor:
    """Judges whether a change harmed a workload, from repeated reads over `observe` milliseconds.

    `before` is the workload before the change. Without it, the health stored in the steps is used,
    and without that the change is blamed only for a clear cause.
    """

    def __init__(
        self, steps: Sequence[Step], before: LiveWorkload | None, began: int, now: int, observe: int
    ) -> None:
        self.steps = {step.target: step for step in steps if any(size_changes(step))}
        self.in_place = any(step.action == "resize" for step in steps)
        self._before, self.observe = before, observe
        self._began = began - began % SECOND  # a pod's status has only whole seconds
        self._old_pods = {pod.ref: pod for pod in before.pods} if before else {}
        self._rolls = any(step.impact == "restart" for step in self.steps.values())
        stored = next(filter(None, (step.earlier_health for step in steps)), EarlierHealth())
        self._earlier = _health_of(before, steps, now) if before else stored
        self._began_healthy = self._earlier.healthy
        self._was_healthy = self._began_healthy  # until another cause of trouble is seen
        self._started = self._progressed = now
        self._furthest = (0, 0)
        self._settled: int | None = None
        self._unscheduled: dict[Ref, int] = {}
        self._once_ready: set[Ref] = set()
        # These hold the UIDs of pods with the new size: all that were seen, and the last read's.
        self._seen = {target.uid for target in self.steps if self.in_place}
        self._last_seen: set[str] | None = None
        self._lowers_memory_request = any(
            (change.side, change.resource) == ("requests", "memory") and lowers(change)
            for step in self.steps.values()
            for change in size_changes(step)
        )

    @property
    def needs_watching(self) -> bool:
        """Whether the change needs watching. A resize always does, as the kubelet may refuse it."""
        return self.in_place or (self._rolls and self.observe > 0)

    @property
    def only_paces(self) -> bool:
        """Whether a rollout is watched only to make the next workload wait, as with --observe 0."""
        return self._rolls and not self.observe and self._began_healthy

    def needs_eviction_events(self, live: LiveWorkload) -> bool:
        """Whether a pod may have been evicted and deleted since the last read.

        A StatefulSet or a DaemonSet deletes an evicted pod at once, and only an Event remains.
        """
        if not (self.observe and self._lowers_memory_request):
            return False
        return self._last_seen is None or bool(self._last_seen - {pod.uid for pod in live.pods})

    def changed(self, live: LiveWorkload) -> Iterator[tuple[ResizablePod, list[SizeChange]]]:
        """Yields the pods that have the new size because of this change, with their changes."""
        for pod in live.pods:
            if self.in_place:
                step = self.steps.get(pod.ref)
            else:
                step = None if pod.ref in self._old_pods else self.steps.get(live.holder.ref)
            if step and any(change.is_in(pod.sizes()) for change in visible_changes(step)):
                yield pod, list(size_changes(step))

    def _trials(
        self, live: LiveWorkload, now: int
    ) -> Iterator[tuple[ResizablePod, str, TrialVerdict]]:
        """Yields a verdict for each changed container with a lower memory limit or a new heap."""
        for pod, changes in self.changed(live):
            step = self.steps[pod.ref if self.in_place else live.holder.ref]
            lowered = (each for each in changes if lowers_limit(each) and each.is_in(pod.sizes()))
            names = {each.container for each in lowered} | {n for n, _ in _heap_fields([step])}
            resized = pod.resized_by_us if self.in_place and self._before else None
            for name in sorted(names & pod.containers.keys()):
                yield pod, name, judge_start(live, pod, name, resized or self._began, now)

    def untried(self, live: LiveWorkload, now: int) -> list[str]:
        """Returns the containers whose limit fell in place, and that have not started under it."""
        trials = list(self._trials(live, now)) if self.in_place else []
        tried = {name for _, name, verdict in trials if verdict.state in ("running", "passed")}
        return sorted({name for _, name, _ in trials} - tried)

    def failed_trials(self, live: LiveWorkload, now: int) -> Iterator[tuple[str, bool]]:
        """Yields each failure after a start with less memory, and whether that is to blame."""
        trials = list(self._trials(live, now))
        tried = {pod.ref for pod, _, verdict in trials if verdict.state != "untried"}
        others = [pod for pod in live.pods if pod.ref not in tried]
        # A resized pod keeps its spec, whatever has happened to the template since.
        healthy = self._began_healthy if self.in_place else self._was_healthy
        suspect = healthy and not fail_too(others)
        for pod, name, verdict in trials:
            if verdict.state == "failed":
                reason = f"{name} {verdict.reason} in pod {pod.name} after starting at its new size"
                yield reason, suspect or name in pod.out_of_memory

    def refused(self, live: LiveWorkload) -> list[ResizablePod]:
        """Returns the pods whose kubelet refused the resize. Their spec must be put back."""
        changed = (pod for pod, _ in self.changed(live) if self.in_place)
        return [pod for pod in changed if pod.resize in ("infeasible", "error")]

    def stuck(self, live: LiveWorkload) -> list[ResizablePod]:
        """Returns the unready pods of the new size that block a StatefulSet's rollback."""
        progress = live.progress
        changed = (pod for pod, _ in self.changed(live) if progress.ordered and progress.observed)
        return [pod for pod in changed if not pod.ready]

    def forget(self, pod: ResizablePod) -> None:
        del self.steps[pod.ref]

    def is_finished(self, live: LiveWorkload) -> bool:
        """Whether watching can end: the change settled with no harm, or was reverted."""
        changed = [pod for pod, _ in self.changed(live)]
        if not self.observe:
            return not (self.in_place and any(pod.resize for pod in changed))
        oom_kills = (each for pod in changed for each in pod.oom_kills if each.time >= self._began)
        harmed = any(oom_kills) or any(ours for _, ours in self._problems(live, self._started))
        return not self._in_force(live) or (self._is_done(live) and not harmed)

    def check(self, live: LiveWorkload, now: int) -> HealthVerdict:
        """Records the latest read of the workload, and returns the verdict on the change so far."""
        if not self._in_force(live):
            return HealthVerdict("reverted", "its template no longer has the new size")
        if self._has_other_cause(live):
            self._was_healthy = False
        self._once_ready |= {pod.ref for pod, _ in self.changed(live) if pod.ready}
        self._last_seen = {pod.uid for pod, _ in self.changed(live)}
        self._seen |= self._last_seen
        problems = list(self._problems(live, now)) if self.observe else []
        if blamed := [reason for reason, ours in problems if ours]:
            return HealthVerdict("failed", blamed[0])
        done = self._is_done(live)
        if self._settled is None and done:
            self._settled = now
        if self._settled is not None:
            if now - self._settled < self.observe:
                return HealthVerdict("settled")
        elif not self._is_late(live, now):
            return HealthVerdict("moving")
        verdict = self._final_verdict(live, problems[0][0] if problems else "", now)
        if verdict.state == "healthy" and (names := self.untried(live, now)):
            return HealthVerdict("on-trial", ", ".join(names))
        return verdict

    def _has_other_cause(self, live: LiveWorkload) -> bool:
        """Whether someone else has changed the template, or pods of the old size crash too."""
        if self._earlier.template not in ("", hash_apart_from_sizes(live, self.steps.values())):
            return True
        if not self._before:
            changed = {pod.ref for pod, _ in self.changed(live)}
            others = (pod for pod in live.pods if pod.ref not in changed)
            ends = (each.failed or 0 for pod in others for each in pod.containers.values())
            return any(failed >= self._began for failed in ends)
        return any(
            each.failed and each.restarts > old.containers[name].restarts
            for pod in live.pods
            if (old := self._old_pods.get(pod.ref)) and pod.ref not in self.steps
            for name, each in pod.containers.items()
        )

    def _in_force(self, live: LiveWorkload) -> bool:
        if self.in_place:
            return True
        step = self.steps.get(live.holder.ref)
        sizes = {each.name: each.resources for each in live.spec.containers}
        return step is not None and all(change.is_in(sizes) for change in size_changes(step))

    def _is_done(self, live: LiveWorkload) -> bool:
        if not self.in_place:
            return live.progress.finished
        return not any(
            pod.resize or (self.observe and not pod.ready) for pod, _ in self.changed(live)
        )

    def _is_late(self, live: LiveWorkload, now: int) -> bool:
        if self.in_place:
            timeout = max(_KUBELET_TIMEOUT, self.observe) if self.observe else _BRIEF_TIMEOUT
            return now - self._started >= timeout
        if not self._was_healthy:  # it may never finish, whatever its size
            return now - self._started >= self.observe
        ready = sum(pod.ready for pod, _ in self.changed(live))
        reached = (max(self._furthest[0], live.progress.updated), max(self._furthest[1], ready))
        if reached != self._furthest:
            self._furthest, self._progressed = reached, now
        grace = live.template["spec"].get("terminationGracePeriodSeconds") or 0
        timeout = live.progress.deadline + grace * SECOND
        return bool(live.progress.failure) or now - self._progressed >= timeout

    def _final_verdict(self, live: LiveWorkload, problem: str, now: int) -> HealthVerdict:
        changed = list(self.changed(live))
        if self.in_place:
            return self._final_verdict_on_resizes(changed, problem)
        if self._settled is None:
            idle = format_duration(round(now - self._progressed, -3), terms=2)
            why = problem or live.progress.failure or f"it has made no progress for {idle}"
            if self._was_healthy:
                return HealthVerdict("failed", f"its rollout has stalled: {why}")
            return HealthVerdict("troubled", problem or "its rollout has not finished")
        lapsed = (pod.ref for pod, _ in changed if not pod.ready and pod.ref in self._once_ready)
        if problem := problem or next((f"pod {ref.name} is no longer ready" for ref in lapsed), ""):
            return HealthVerdict("troubled", problem)
        if not changed and any(pod.ref not in self._old_pods for pod in live.pods):
            return HealthVerdict("reverted", "its new pods came back without the new size")
        waits = live.progress.blocker == "steps"
        return HealthVerdict("healthy", "it waits at a step of its rollout" * waits)

    def _final_verdict_on_resizes(
        self, changed: Sequence[tuple[ResizablePod, list[SizeChange]]], problem: str
    ) -> HealthVerdict:
        unconfirmed = ""
        for pod, changes in changed:
            name = f"pod {pod.name}"
            if self.observe and not pod.ready and self._was_healthy and any(map(lowers, changes)):
                return HealthVerdict("failed", f"{name} is no longer ready")
            if pod.resize == "deferred":
                problem = (
                    f"the resize of {name} is deferred ({pod.resize_reason}); its kubelet makes "
                    "it when the node has room"
                )
            elif pod.resize:
                unconfirmed = f"the kubelet has not confirmed the resize of {name}"
        if problem or (unconfirmed and self.observe):
            return HealthVerdict("troubled", problem or unconfirmed)
        return HealthVerdict("unconfirmed" if unconfirmed else "healthy", unconfirmed)

    def _problems(self, live: LiveWorkload, now: int) -> Iterator[tuple[str, bool]]:
        """Yields each problem of the changed pods, with whether the change is to blame."""
        for eviction in live.evictions:
            if self._explains_eviction(eviction, live):
                yield f"pod {eviction.pod} was evicted when its node ran short of memory", True
        for pod, changes in self.changed(live):
            # A resize that takes nothing away cannot do harm.
            suspect = self._was_healthy and (not self.in_place or any(map(lowers, changes)))
            old = self._old_pods.get(pod.ref)
            yield from self._oom_kills(pod, old, changes)
            yield from ((reason, True) for reason in _too_small_to_start(pod, changes))
            for name, each in pod.containers.items():
                restarts = each.restarts - self._earlier_restarts(pod, name)
                if restarts >= CRASH_LOOP and (each.failed or not pod.ready):
                    yield f"{name} keeps crashing in pod {pod.name}", suspect
            if pod.unschedulable:
                waited = now - self._unscheduled.setdefault(pod.ref, now)
                grew = any(m.side == "requests" and (m.new or 0) > (m.old or 0) for m in changes)
                blamed = grew and not self._earlier.unschedulable
                reason = f"pod {pod.name} cannot be scheduled ({pod.unschedulable})"
                if blamed and "Insufficient" in pod.unschedulable and _is_down(live):
                    yield f"no pod is serving, and {reason}", True
                elif waited >= min(self.observe, SCHEDULING_TIMEOUT):
                    yield reason, blamed
        yield from self.failed_trials(live, now)

    def _earlier_restarts(self, pod: ResizablePod, container: str) -> int:
        if old := self._old_pods.get(pod.ref):
            return old.containers[container].restarts
        step = self.steps.get(pod.ref)
        stored = step.earlier_health if step else None
        return dict(stored.restarts).get(container, 0) if stored else 0

    def _explains_eviction(self, eviction: MemoryEviction, live: LiveWorkload) -> bool:
        """Whether the evicted pod had the lower memory request, by which the kubelet chose it."""
        if not self._lowers_memory_request or eviction.time < self._began:
            return False
        if self.in_place or eviction.uid in self._seen:
            return eviction.uid in self._seen
        step = self.steps.get(live.holder.ref)
        if not step or any(ref.uid == eviction.uid for ref in self._old_pods):
            return False
        if eviction.sizes is not None:
            return any(change.is_in(eviction.sizes) for change in visible_changes(step))
        # The pod came and went unseen. A StatefulSet gives its replacement the same name.
        return any(pod.name == eviction.pod for pod, _ in self.changed(live))

    def _oom_kills(
        self, pod: ResizablePod, old: ResizablePod | None, changes: Sequence[SizeChange]
    ) -> Iterator[tuple[str, bool]]:
        known = {(each.container, each.time) for each in old.oom_kills} if old else set()
        for oom_kill in pod.oom_kills:
            if (oom_kill.container, oom_kill.time) not in known and (
                self._before or oom_kill.time >= self._began
            ):
                limit = oom_kill.limit or pod.sizes()[oom_kill.container].limits.memory
                at = f" at {as_quantity('memory', limit)}" if limit else ""
                reason = f"{oom_kill.container} was OOM-killed{at} in pod {pod.name}"
                yield reason, self._explains_oom_kill(oom_kill.container, changes)

    def _explains_oom_kill(self, container: str, changes: Sequence[SizeChange]) -> bool:
        memory = {m.side: m for m in changes if (m.container, m.resource) == (container, "memory")}
        if "limits" in memory:  # after a raise, the old limit could only make it worse
            return lowers(memory["limits"])
        # A node that is short of memory picks its victim by what each uses above its request.
        earlier = self._earlier.oom_killed
        return self._was_healthy and container not in earlier and any(map(lowers, memory.values()))


def _is_down(live: LiveWorkload) -> bool:
    """Whether every pod waits for a node, and no pod that is stopping will make room for them."""
    return not live.stopping and all(pod.unschedulable for pod in live.pods)


def _too_small_to_start(pod: ResizablePod, changes: Sequence[SizeChange]) -> Iterator[str]:
    for change in filter(lowers, changes):
        limit = change.new if (change.side, change.resource) == ("limits", "memory") else None
        container = pod.containers.get(change.container)
        cause = pod.no_sandbox or (container and container.not_started)
        if cause and limit and limit < TOO_LITTLE_TO_START:
            yield (
                f"a memory limit of {as_quantity('memory', limit)} is too low to start "
                f"{change.container} in pod {pod.name} ({cause})"
            )


def lowers(change: SizeChange) -> bool:
    unset = float("inf") if change.side == "limits" else 0
    return (change.new or unset) < (change.old or unset)


def lowers_limit(change: SizeChange) -> bool:
    """Whether a change lowers a memory limit, or adds one."""
    return (change.side, change.resource) == ("limits", "memory") and lowers(change)


def _heap_fields(steps: Iterable[Step]) -> Iterator[tuple[str, str]]:
    """Yields the name and the field of each container in which the steps rewrite a heap setting."""
    for change in (each for step in steps for each in step.changes):
        for part, field in pairwise(change.path):
            if isinstance(part, Named) and field in ("env", "args", "command"):
                yield part.name, str(field)


def hash_apart_from_sizes(live: LiveWorkload, steps: Iterable[Step] = ()) -> str:
    """Hashes a pod template without its sizes, the heaps that `steps` set, or a restart's time."""
    if live.holder.ref.kind == "Pod":
        return ""
    template = copy.deepcopy(live.template)
    for container in containers_of(template).values():
        container.pop("resources", None)
    for name, field in _heap_fields(steps):
        containers_of(template).get(name, {}).pop(field, None)
    metadata = template.get("metadata") or {}
    if (metadata.get("annotations") or {}).pop(_RESTARTED_AT, None) and not metadata["annotations"]:
        del metadata["annotations"]
    return hashlib.sha256(msgspec.json.encode(template, order="sorted")).hexdigest()[:16]
