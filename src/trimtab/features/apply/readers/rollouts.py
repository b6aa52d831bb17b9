"""Reads the progress of each kind of controller's rollout, as `kubectl rollout status` does."""

from collections.abc import Callable

from msgspec import structs

from trimtab.base.times import DAY, SECOND
from trimtab.features.apply.model.status import USUAL_PROGRESS_DEADLINE, Document, RolloutStatus
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.controllers import Controller, ControllerSpec, ControllerStatus


def progress_of(kind: str, body: Document, holder: Document) -> RolloutStatus:
    """Reads the rollout in `body`. `holder` has the template, which a Rollout may borrow."""
    if kind not in _READERS:
        return RolloutStatus(rolls=False, blocker="next-run" if kind == "CronJob" else "on-delete")
    item = api.from_json(body, Controller)
    spec, status = item.spec, item.status
    seen = str(status.observed_generation) == str(item.metadata.generation)
    if holder is not body:
        seen &= status.workload_observed_generation == str(holder["metadata"].get("generation"))
    deadline = spec.progress_deadline_seconds * SECOND
    if not 0 < deadline < DAY:  # the largest int32 stands for none
        deadline = USUAL_PROGRESS_DEADLINE + spec.min_ready_seconds * SECOND
    said = _READERS[kind](spec, status)
    if spec.paused:
        said = RolloutStatus(rolls=False, blocker="paused")
    elif spec.update_strategy and spec.update_strategy.type == "OnDelete":
        pods = status.replicas or status.desired_number_scheduled
        said = RolloutStatus(rolls=False, blocker="on-delete", holds_back=said.updated < pods)
    elif spec.replicas == 0:
        said = RolloutStatus(rolls=False, blocker="no-pods")
    return structs.replace(
        said,
        observed=seen,
        finished=said.finished and seen,
        failure=said.failure.rstrip(".") * seen,
        deadline=deadline,
    )


def _deployment(spec: ControllerSpec, status: ControllerStatus) -> RolloutStatus:
    updated = status.updated_replicas
    late = [c.message for c in status.conditions or () if c.reason == "ProgressDeadlineExceeded"]
    return RolloutStatus(
        finished=min(updated, status.available_replicas) >= max(spec.wanted, status.replicas),
        updated=updated,
        failure=" ".join(late),
        recreates=bool(spec.strategy and spec.strategy.type == "Recreate"),
    )


def _stateful_set(spec: ControllerSpec, status: ControllerStatus) -> RolloutStatus:
    rolling = spec.update_strategy.rolling_update if spec.update_strategy else None
    kept = rolling.partition if rolling else 0
    return RolloutStatus(
        finished=status.updated_replicas >= spec.wanted - kept
        and status.available_replicas >= spec.wanted,
        updated=status.updated_replicas,
        blocker="partition" if kept else "",
        holds_back=bool(kept) and status.updated_replicas < status.replicas,
        rolls=kept < spec.wanted,
        ordered=spec.pod_management_policy != "Parallel",
    )


def _daemon_set(_: ControllerSpec, status: ControllerStatus) -> RolloutStatus:
    updated = status.updated_number_scheduled
    finished = min(updated, status.number_available) >= status.desired_number_scheduled
    return RolloutStatus(finished=finished, updated=updated)


def _rollout(_: ControllerSpec, status: ControllerStatus) -> RolloutStatus:
    """An Argo Rollout that waits at a step counts as finished: it will do no more by itself."""
    return RolloutStatus(
        finished=status.phase in ("Healthy", "Paused"),
        updated=status.updated_replicas,
        failure=(status.message or "it is degraded") * (status.phase == "Degraded"),
        blocker="steps" if status.phase == "Paused" else "",
    )


_READERS: dict[str, Callable[[ControllerSpec, ControllerStatus], RolloutStatus]] = {
    "Deployment": _deployment,
    "StatefulSet": _stateful_set,
    "DaemonSet": _daemon_set,
    "Rollout": _rollout,
}
