"""What became of a change, and whether the change is to blame. Time is an argument."""

import copy
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from trimtab.base.resources import as_quantity
from trimtab.base.times import MINUTE, SECOND, format_duration
from trimtab.cluster.guard.plan import Ref, Step
from trimtab.features.apply.logic.desired import Move, containers_of, marks, moves
from trimtab.features.apply.model.status import (
    TOO_LITTLE_TO_START,
    Document,
    LiveWorkload,
    ResizablePod,
)

_KUBELET_PATIENCE = 30 * SECOND  # for its answer to a resize
_BRIEF_PATIENCE = 10 * SECOND  # the same, with --observe 0
SCHEDULING_PATIENCE = 3 * MINUTE  # enough for a cluster autoscaler to add a node
RECENT = 15 * MINUTE  # longer than the longest back-off between crashes
CRASH_LOOP = 2  # restarts

# `failed` is trouble that the change brought on, `troubled` is any other, and a change that
# somebody took back is `reverted`.
State = Literal["moving", "settled", "healthy", "failed", "troubled", "reverted", "unconfirmed"]


class Verdict(NamedTuple):
    state: State
    reason: str = ""


class Watch:
    """Of one workload. Without `before`, as after a kill, only a clear cause is blamed."""

    def __init__(
        self, steps: Sequence[Step], before: LiveWorkload | None, began: int, now: int, observe: int
    ) -> None:
        self.steps = {step.target: step for step in steps if any(moves(step))}
        self.in_place = any(step.action == "resize" for step in steps)
        self._before, self.observe = before, observe
        self._began = began - began % SECOND  # a pod's status gives a kill's time in whole seconds
        self._old_pods = {pod.ref: pod for pod in before.pods} if before else {}
        self._rolls = any(step.impact == "restart" for step in self.steps.values())
        self._was_well = self._began_well = before is not None and self._is_well(before, now)
        self._started = self._progressed = now
        self._furthest = (0, 0)
        self._settled: int | None = None
        self._unscheduled: dict[Ref, int] = {}
        self._once_ready: set[Ref] = set()

    @property
    def is_worthwhile(self) -> bool:
        """A resize is always seen through, since its kubelet may refuse it."""
        return self.in_place or (self._rolls and self.observe > 0)

    @property
    def only_paces(self) -> bool:
        """With nothing to observe, a rollout is followed only so that the next can wait for it."""
        return self._rolls and not self.observe and self._began_well

    def _is_well(self, standing: LiveWorkload, now: int) -> bool:
        pods = [pod for pod in standing.pods if not self.in_place or pod.ref in self.steps]
        failures = (each.failed for pod in pods for each in pod.containers.values())
        return (
            (self.in_place or standing.progress.finished)
            and all(pod.ready for pod in pods)
            and not any(failed and failed > now - RECENT for failed in failures)
        )

    def changed(self, standing: LiveWorkload) -> Iterator[tuple[ResizablePod, list[Move]]]:
        """The pods that have the new size because of this change."""
        for pod in standing.pods:
            if self.in_place:
                step = self.steps.get(pod.ref)
            else:
                step = None if pod.ref in self._old_pods else self.steps.get(standing.holder.ref)
            if step and any(move.amount_in(pod.sizes()) == move.new for move in marks(step)):
                yield pod, list(moves(step))

    def refused(self, standing: LiveWorkload) -> list[ResizablePod]:
        """Those whose kubelet will not resize them, and would keep the spec that it refused."""
        changed = (pod for pod, _ in self.changed(standing) if self.in_place)
        return [pod for pod in changed if pod.resize in ("infeasible", "error")]

    def stuck(self, standing: LiveWorkload) -> list[ResizablePod]:
        """After a rollback: those that keep a StatefulSet from going back by being unready."""
        progress = standing.progress
        changed = (pod for pod, _ in self.changed(standing) if progress.ordered and progress.seen)
        return [pod for pod in changed if not pod.ready]

    def forget(self, pod: ResizablePod) -> None:
        del self.steps[pod.ref]

    def is_calm(self, standing: LiveWorkload) -> bool:
        """Whether nothing is left to wait for, and nothing has gone wrong so far."""
        changed = [pod for pod, _ in self.changed(standing)]
        if not self.observe:
            return not (self.in_place and any(pod.resize for pod in changed))
        kills = (kill for pod in changed for kill in pod.oom_kills if kill.time >= self._began)
        return not self._in_force(standing) or (self._is_done(standing) and not any(kills))

    def look(self, standing: LiveWorkload, now: int) -> Verdict:
        if not self._in_force(standing):
            return Verdict("reverted", "its template no longer has the new size")
        if self._has_other_cause(standing):
            self._was_well = False
        self._once_ready |= {pod.ref for pod, _ in self.changed(standing) if pod.ready}
        troubles = list(self._troubles(standing, now)) if self.observe else []
        if blamed := [reason for reason, ours in troubles if ours]:
            return Verdict("failed", blamed[0])
        done = self._is_done(standing)
        if self._settled is None and done:
            self._settled = now
        if self._settled is not None:
            if now - self._settled < self.observe:
                return Verdict("settled")
        elif not self._is_late(standing, now):
            return Verdict("moving")
        return self._last_word(standing, troubles[0][0] if troubles else "", now)

    def _has_other_cause(self, standing: LiveWorkload) -> bool:
        """Somebody else has changed the template, or pods of the old size crash as well."""
        if self._before and _apart_from_sizes(standing) != _apart_from_sizes(self._before):
            return True
        return any(
            each.failed and each.restarts > old.containers[name].restarts
            for pod in standing.pods
            if (old := self._old_pods.get(pod.ref)) and pod.ref not in self.steps
            for name, each in pod.containers.items()
        )

    def _in_force(self, standing: LiveWorkload) -> bool:
        if self.in_place:
            return True
        step = self.steps.get(standing.holder.ref)
        sizes = {each.name: each.resources for each in standing.spec.containers}
        return step is not None and all(move.amount_in(sizes) == move.new for move in moves(step))

    def _is_done(self, standing: LiveWorkload) -> bool:
        if not self.in_place:
            return standing.progress.finished
        return not any(
            pod.resize or (self.observe and not pod.ready) for pod, _ in self.changed(standing)
        )

    def _is_late(self, standing: LiveWorkload, now: int) -> bool:
        if self.in_place:
            patience = max(_KUBELET_PATIENCE, self.observe) if self.observe else _BRIEF_PATIENCE
            return now - self._started >= patience
        if not self._was_well:  # it may never finish, whatever its size
            return now - self._started >= self.observe
        ready = sum(pod.ready for pod, _ in self.changed(standing))
        reached = (max(self._furthest[0], standing.progress.updated), max(self._furthest[1], ready))
        if reached != self._furthest:
            self._furthest, self._progressed = reached, now
        grace = standing.template["spec"].get("terminationGracePeriodSeconds") or 0
        patience = standing.progress.deadline + grace * SECOND
        return bool(standing.progress.failure) or now - self._progressed >= patience

    def _last_word(self, standing: LiveWorkload, trouble: str, now: int) -> Verdict:
        changed = list(self.changed(standing))
        if self.in_place:
            return self._last_word_on_resizes(changed, trouble)
        if self._settled is None:
            idle = format_duration(round(now - self._progressed, -3), terms=2)
            why = trouble or standing.progress.failure or f"it has made no progress for {idle}"
            if self._was_well:
                return Verdict("failed", f"its rollout has stalled: {why}")
            return Verdict("troubled", trouble or "its rollout has not finished")
        lapsed = (pod.ref for pod, _ in changed if not pod.ready and pod.ref in self._once_ready)
        if trouble := trouble or next((f"pod {ref.name} is no longer ready" for ref in lapsed), ""):
            return Verdict("troubled", trouble)
        if not changed and any(pod.ref not in self._old_pods for pod in standing.pods):
            return Verdict("reverted", "its new pods came back without the new size")
        waits = standing.progress.brake == "steps"
        return Verdict("healthy", "it waits at a step of its rollout" * waits)

    def _last_word_on_resizes(
        self, changed: Sequence[tuple[ResizablePod, list[Move]]], trouble: str
    ) -> Verdict:
        silence = ""
        for pod, made in changed:
            name = f"pod {pod.name}"
            if self.observe and not pod.ready and self._was_well and any(map(lowers, made)):
                return Verdict("failed", f"{name} is no longer ready")
            if pod.resize == "deferred":
                trouble = (
                    f"the resize of {name} is deferred ({pod.resize_reason}); its kubelet makes "
                    "it when the node has room"
                )
            elif pod.resize:
                silence = f"the kubelet has not confirmed the resize of {name}"
        if trouble or (silence and self.observe):
            return Verdict("troubled", trouble or silence)
        return Verdict("unconfirmed", silence) if silence else Verdict("healthy")

    def _troubles(self, standing: LiveWorkload, now: int) -> Iterator[tuple[str, bool]]:
        """Each with whether the change is to blame."""
        for pod, made in self.changed(standing):
            # A resize that takes nothing away has no means of doing harm.
            suspect = self._was_well and (not self.in_place or any(map(lowers, made)))
            old = self._old_pods.get(pod.ref)
            yield from self._kills(pod, old, made)
            yield from ((reason, True) for reason in _too_small_to_start(pod, made))
            for name, each in pod.containers.items():
                restarts = each.restarts - (old.containers[name].restarts if old else 0)
                if restarts >= CRASH_LOOP and (each.failed or not pod.ready):
                    yield f"{name} keeps crashing in pod {pod.name}", suspect
            if pod.unschedulable:
                waited = now - self._unscheduled.setdefault(pod.ref, now)
                grew = any(m.side == "requests" and (m.new or 0) > (m.old or 0) for m in made)
                fitted = not any(each.unschedulable for each in self._old_pods.values())
                if waited >= min(self.observe, SCHEDULING_PATIENCE):
                    reason = f"pod {pod.name} cannot be scheduled ({pod.unschedulable})"
                    yield reason, grew and fitted

    def _kills(
        self, pod: ResizablePod, old: ResizablePod | None, made: Sequence[Move]
    ) -> Iterator[tuple[str, bool]]:
        known = {(each.container, each.time) for each in old.oom_kills} if old else set()
        for kill in pod.oom_kills:
            if (kill.container, kill.time) not in known and (
                self._before or kill.time >= self._began
            ):
                limit = kill.limit or pod.sizes()[kill.container].limits.memory
                at = f" at {as_quantity('memory', limit)}" if limit else ""
                reason = f"{kill.container} was OOM-killed{at} in pod {pod.name}"
                yield reason, self._explains_kill(kill.container, made)

    def _explains_kill(self, container: str, made: Sequence[Move]) -> bool:
        memory = {m.side: m for m in made if (m.container, m.resource) == (container, "memory")}
        if "limits" in memory:  # after a raise, the old limit could only make it worse
            return lowers(memory["limits"])
        # A node that is short of memory picks its victim by what each uses above its request.
        killed = {kill.container for pod in self._old_pods.values() for kill in pod.oom_kills}
        return self._was_well and container not in killed and any(map(lowers, memory.values()))


def _too_small_to_start(pod: ResizablePod, made: Sequence[Move]) -> Iterator[str]:
    for move in filter(lowers, made):
        limit = move.new if (move.side, move.resource) == ("limits", "memory") else None
        container = pod.containers.get(move.container)
        cause = pod.no_sandbox or (container and container.not_started)
        if cause and limit and limit < TOO_LITTLE_TO_START:
            yield (
                f"a memory limit of {as_quantity('memory', limit)} is too low to start "
                f"{move.container} in pod {pod.name} ({cause})"
            )


def lowers(move: Move) -> bool:
    unset = float("inf") if move.side == "limits" else 0
    return (move.new or unset) < (move.old or unset)


def _apart_from_sizes(standing: LiveWorkload) -> Document:
    if standing.holder.ref.kind == "Pod":
        return {}
    template = copy.deepcopy(standing.template)
    for container in containers_of(template).values():
        container.pop("resources", None)
    return template
