"""A pod's health, and the state of its resize."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import field

from trimtab.base.resources import RESOURCES, SIDES, Amounts, Resources, parse_amount
from trimtab.base.times import Span
from trimtab.cluster.guard.plan import Ref
from trimtab.features.apply.model.status import ContainerStanding, PodStanding, ResizeState
from trimtab.k8s.crds.automation import SIZED_ANNOTATION, Sized
from trimtab.k8s.owners import key_of
from trimtab.k8s.wire import convert, owners
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner

_OUR_MANAGER = "trimtab"
_START_FAILURES = ("CreateContainerError", "RunContainerError", "StartError")
# By a condition's reason, or by `status.resize`, which came before the conditions.
_RESIZE_STATES: dict[str, ResizeState] = {
    "Deferred": "deferred",
    "Infeasible": "infeasible",
    "Error": "error",
}


class _Metadata(api.Metadata):
    generation: int = 0
    deletion_timestamp: datetime | None = None
    managed_fields: list[api.Manager] | None = None


class _Policy(api.Fields):
    resource_name: str = ""
    restart_policy: str = ""


class _Container(api.Fields):
    name: str
    resources: dict[str, Any] | None = None
    resize_policy: list[_Policy] | None = None


class _Spec(api.Fields):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()


class _State(api.Fields):
    running: api.Fields | None = None
    waiting: api.Waiting | None = None
    terminated: api.Terminated | None = None


class _ContainerStatus(api.Fields):
    name: str
    restart_count: int = 0
    state: _State = field(default_factory=_State)
    last_state: _State = field(default_factory=_State)
    resources: dict[str, Any] | None = None


class _Condition(api.PodCondition):
    observed_generation: int = 0


class _Status(api.Fields):
    phase: str = ""
    resize: str = ""
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class _Pod(api.Fields):
    metadata: _Metadata
    spec: _Spec
    status: _Status = field(default_factory=_Status)


def claimants(raw: msgspec.Raw) -> list[Owner]:
    """What a pod may belong to: its controller and that one's parent, or else itself."""
    metadata = msgspec.json.decode(raw, type=api.Object).metadata
    if not (reference := owners.owner_reference(metadata)):
        return [Owner("Pod", metadata.name)]
    owner = key_of(reference)
    parent = owners.likely_parent(owner, metadata.labels or {})
    return [owner, parent] if parent else [owner]


def pod_standing(raw: msgspec.Raw) -> PodStanding | None:
    """None if it has finished, or is being deleted."""
    plain, item = (msgspec.json.decode(raw, type=api.Pod), msgspec.json.decode(raw, type=_Pod))
    metadata, status = item.metadata, item.status
    if metadata.deletion_timestamp or not convert.is_active(plain):
        return None
    pod = convert.pod(plain, None)
    conditions = {each.type: each for each in status.conditions}
    scheduled = conditions.get("PodScheduled", _Condition())
    statuses = {each.name: each for each in status.init_container_statuses}
    statuses |= {each.name: each for each in status.container_statuses}
    pairs = [
        (each, statuses.get(each.name, _ContainerStatus(each.name)))
        for each in (*item.spec.init_containers, *item.spec.containers)
    ]
    # The scheduler goes on to say why preemption would not help.
    no_room = scheduled.message.partition(". ")[0].rstrip(".") or "no node fits"
    resize, reason = _resize(item, conditions, pairs)
    resizers = [each for each in metadata.managed_fields or () if each.subresource == "resize"]
    others = any(each.manager != _OUR_MANAGER for each in resizers)
    times = (convert.instant(each.time) or 0 for each in resizers)
    return PodStanding(
        ref=Ref("v1", "Pod", "pods", metadata.namespace, metadata.name, metadata.uid),
        spec=pod.spec,
        containers={spec.name: _container(spec, state) for spec, state in pairs},
        node=pod.node,
        running=status.phase == "Running",
        ready=conditions.get("Ready", _Condition()).status == "True",
        static=pod.static,
        unschedulable=no_room * (scheduled.reason == "Unschedulable"),
        kills=pod.kills,
        resize=resize,
        resize_reason=reason,
        resized_by_us=None if others else max(times, default=None),
        resized_by_others=others,
        created=pod.created,
        sized=_sized(metadata),
    )


def _container(spec: _Container, status: _ContainerStatus) -> ContainerStanding:
    ends = [end for state in (status.state, status.last_state) if (end := state.terminated)]
    failures = (convert.instant(end.finished_at) for end in ends if end.exit_code)
    runs = ((convert.instant(end.started_at), convert.instant(end.finished_at)) for end in ends)
    states = () if status.state.running else (status.state, status.last_state)
    reasons = (each.reason for s in states for each in (s.waiting, s.terminated) if each)
    restarting = [
        p.resource_name for p in spec.resize_policy or () if "Restart" in p.restart_policy
    ]
    return ContainerStanding(
        written=spec.resources or {},
        restarts=status.restart_count,
        failed=next(failures, None),
        running=not (status.state.waiting or status.state.terminated),
        last_run=next((Span(start, end) for start, end in runs if start and end), None),
        not_started=next((each for each in reasons if each in _START_FAILURES), ""),
        restarts_for=tuple(each for each in RESOURCES if each in restarting),
        actual=_resources(status.resources) if status.resources else None,
    )


def _resources(written: dict[str, Any]) -> Resources:
    def amounts(side: dict[str, Any]) -> Amounts:
        return Amounts.of(lambda r: parse_amount(r, str(side[r])) if r in side else None)

    return Resources(*(amounts(written.get(side) or {}) for side in SIDES))


def _resize(
    item: _Pod, conditions: dict[str, _Condition], pairs: list[tuple[_Container, _ContainerStatus]]
) -> tuple[ResizeState, str]:
    said = [
        c for name in ("PodResizePending", "PodResizeInProgress") if (c := conditions.get(name))
    ]
    for each in said:
        outdated = 0 < each.observed_generation < item.metadata.generation
        if each.reason in _RESIZE_STATES and not outdated:
            return _RESIZE_STATES[each.reason], each.message
    if state := _RESIZE_STATES.get(item.status.resize):
        return state, ""
    lagging = any(_lags(spec, status) for spec, status in pairs)
    return ("pending" if said or item.status.resize or lagging else ""), ""


def _lags(spec: _Container, status: _ContainerStatus) -> bool:
    """Whether a running container has yet to get its size. A cgroup rounds the smallest CPUs up."""
    if not status.state.running or status.resources is None:
        return False
    for side in SIDES:
        for resource in RESOURCES:
            wanted, actual = (
                parse_amount(resource, str((each or {}).get(side, {}).get(resource, 0)))
                for each in (spec.resources, status.resources)
            )
            if wanted != actual and (resource == "memory" or max(wanted, actual) > 0.01):
                return True
    return False


def _sized(metadata: _Metadata) -> Sized | None:
    with suppress(KeyError, msgspec.DecodeError, RecursionError):  # its owner may have edited it
        return msgspec.json.decode((metadata.annotations or {})[SIZED_ANNOTATION], type=Sized)
    return None
