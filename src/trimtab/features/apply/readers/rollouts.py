"""What each kind of controller says of its rollout, as `kubectl rollout status` reads it."""

from collections.abc import Callable

import msgspec
from msgspec import field, structs

from trimtab.base.times import DAY, SECOND
from trimtab.features.apply.model.status import USUAL_PROGRESS_DEADLINE, Document, Progress
from trimtab.k8s.wire import schema as api


class _Metadata(api.Fields):
    generation: int = 0


class _RollingUpdate(api.Fields):
    partition: int = 0


class _Strategy(api.Fields):
    type: str = ""
    rolling_update: _RollingUpdate = field(default_factory=_RollingUpdate)


class _Spec(api.Fields):
    replicas: int = 1
    paused: bool = False
    min_ready_seconds: int = 0
    progress_deadline_seconds: int = 0
    pod_management_policy: str = ""
    strategy: _Strategy = field(default_factory=_Strategy)
    update_strategy: _Strategy = field(default_factory=_Strategy)


class _Condition(api.Condition):
    reason: str = ""
    message: str = ""


class _Status(api.Fields):
    observed_generation: int | str = 0  # Argo writes text
    workload_observed_generation: str = ""
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_available: int = 0
    phase: str = ""
    message: str = ""
    conditions: tuple[_Condition, ...] = ()


class _Controller(api.Fields):
    metadata: _Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def progress_of(kind: str, body: Document, holder: Document) -> Progress:
    """`holder` has the template. It is `body` itself, unless a Rollout borrows one."""
    if kind not in _READERS:
        return Progress(rolls=False, brake="next-run" if kind == "CronJob" else "on-delete")
    item = msgspec.convert(body, _Controller)
    spec, status = item.spec, item.status
    seen = str(status.observed_generation) == str(item.metadata.generation)
    if holder is not body:
        seen &= status.workload_observed_generation == str(holder["metadata"].get("generation"))
    deadline = spec.progress_deadline_seconds * SECOND
    if not 0 < deadline < DAY:  # the largest int32 stands for none
        deadline = USUAL_PROGRESS_DEADLINE + spec.min_ready_seconds * SECOND
    said = _READERS[kind](spec, status)
    if spec.paused:
        said = Progress(rolls=False, brake="paused")
    elif spec.update_strategy.type == "OnDelete":
        pods = status.replicas or status.desired_number_scheduled
        said = Progress(rolls=False, brake="on-delete", holds_back=said.updated < pods)
    elif spec.replicas == 0:
        said = Progress(rolls=False, brake="no-pods")
    return structs.replace(
        said,
        seen=seen,
        finished=said.finished and seen,
        failure=said.failure.rstrip(".") * seen,
        deadline=deadline,
    )


def _deployment(spec: _Spec, status: _Status) -> Progress:
    updated = status.updated_replicas
    late = [c.message for c in status.conditions if c.reason == "ProgressDeadlineExceeded"]
    return Progress(
        finished=min(updated, status.available_replicas) >= max(spec.replicas, status.replicas),
        updated=updated,
        failure=" ".join(late),
        recreates=spec.strategy.type == "Recreate",
    )


def _stateful_set(spec: _Spec, status: _Status) -> Progress:
    kept = spec.update_strategy.rolling_update.partition
    return Progress(
        finished=status.updated_replicas >= spec.replicas - kept
        and status.available_replicas >= spec.replicas,
        updated=status.updated_replicas,
        brake="partition" if kept else "",
        holds_back=bool(kept) and status.updated_replicas < status.replicas,
        rolls=kept < spec.replicas,
        ordered=spec.pod_management_policy != "Parallel",
    )


def _daemon_set(_: _Spec, status: _Status) -> Progress:
    updated = status.updated_number_scheduled
    finished = min(updated, status.number_available) >= status.desired_number_scheduled
    return Progress(finished=finished, updated=updated)


def _rollout(_: _Spec, status: _Status) -> Progress:
    """One that waits at a step has done all that it will do by itself."""
    return Progress(
        finished=status.phase in ("Healthy", "Paused"),
        updated=status.updated_replicas,
        failure=(status.message or "it is degraded") * (status.phase == "Degraded"),
        brake="steps" if status.phase == "Paused" else "",
    )


_READERS: dict[str, Callable[[_Spec, _Status], Progress]] = {
    "Deployment": _deployment,
    "StatefulSet": _stateful_set,
    "DaemonSet": _daemon_set,
    "Rollout": _rollout,
}
