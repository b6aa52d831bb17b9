"""Reads the live status of workloads, their rollouts and pods, and their autoscalers.

A rollout's progress is judged as `kubectl rollout status` does.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress

import msgspec
from msgspec import structs
from msgspec.structs import astuple, replace

from trimtab.base.errors import SourceError
from trimtab.base.resources import RESOURCES, SIDES, Resources
from trimtab.base.tasks import together
from trimtab.base.times import DAY, SECOND
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.discovery import ApiResource, Discovery
from trimtab.cluster.client.failures import HttpError, one_line
from trimtab.cluster.guard.logic.fields import map_at
from trimtab.cluster.guard.logic.managed_fields import FIELD_MANAGER
from trimtab.cluster.guard.model import Ref
from trimtab.cluster.lookups import read_cluster_uid, tolerating
from trimtab.cluster.snapshot.automated import read_automated
from trimtab.cluster.snapshot.kinds import AUTOSCALERS, PODS
from trimtab.features.apply.model.status import (
    TOO_LITTLE_TO_START,
    USUAL_PROGRESS_DEADLINE,
    ApiObject,
    Document,
    LiveWorkload,
    MemoryEviction,
    OtherControllers,
    ResizablePod,
    ResizeState,
    RolloutStatus,
)
from trimtab.k8s.attribution import likely_parent
from trimtab.k8s.crds.automation import SIZED_ANNOTATION, Sized
from trimtab.k8s.owners import key_of, owner_chain
from trimtab.k8s.selectors import selector_of, selector_text
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.wire import convert, pod_status
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.autoscalers import KEDA, VPA_VERSION, vpa_target
from trimtab.k8s.wire.controllers import Controller, ControllerSpec, ControllerStatus
from trimtab.k8s.wire.quantities import resources
from trimtab.k8s.workloads import ObjectReference, Owner, Pod, Target, Workload, template_path

_CONCURRENT_READS = 6
_MOST_SELECTED = 5  # for more workloads, one list of the namespace's pods costs the server less
_NAMESPACES = "/api/v1/namespaces"
_NO_SANDBOX = "FailedCreatePodSandBox"
_EVICTED = "reason=Evicted,involvedObject.kind=Pod"
# The key is a condition's reason, or `status.resize`, which came before the conditions.
_RESIZE_STATES: dict[str, ResizeState] = {
    "Deferred": "deferred",
    "Infeasible": "infeasible",
    "Error": "error",
}


class _Resources(api.Fields):
    resources: list[ObjectReference]


class LiveWorkloadReader:
    """Reads workloads and their pods from the API server, just before and after a change."""

    def __init__(self, client: Client) -> None:
        self._client, self._discovery = client, Discovery(client)
        self._slots = asyncio.Semaphore(_CONCURRENT_READS)

    async def can_resize(self) -> bool:
        served = await self._client.get("/api/v1", _Resources)
        return any(each.name == "pods/resize" for each in served.resources)

    async def cluster_uid(self) -> str | None:
        with suppress(HttpError):
            return await read_cluster_uid(self._client)
        return None

    async def existing(self, namespaces: Sequence[str]) -> list[str]:
        """Returns the namespaces, without those that are known to have been deleted."""

        async def exists(name: str) -> bool:
            try:
                async with self._slots:
                    await self._client.get(f"{_NAMESPACES}/{name}", api.Object)
            except HttpError as error:
                return error.status != 404
            return True

        return list(compress(namespaces, await together(*map(exists, namespaces))))

    async def read_workloads(
        self, namespace: Namespace, workloads: Sequence[Workload]
    ) -> dict[Owner, LiveWorkload]:
        """Reads each workload with its pods. Deleted workloads are left out of the result."""
        listed = None
        if len(workloads) > _MOST_SELECTED:
            listed = await self._pods(namespace)

        async def read(workload: Workload) -> LiveWorkload | None:
            own = Target(workload.api_version or "", workload.kind, workload.name)
            target = workload.target or own
            itself = await self._object(namespace.name, own)
            holder = itself if target == own else await self._object(namespace.name, target)
            if not (itself and holder):
                return None
            pods = listed
            if pods is None and not (workload.batch and workload.target):
                pods = await self._pods(namespace, **_selectors(itself, holder))
            live = _live_workload(itself, holder, (pods or {}).get(workload.key, ()))
            return await self._with_sandbox_failures(live)

        found = await together(*map(read, workloads))
        return {w.key: each for w, each in zip(workloads, found, strict=True) if each}

    async def other_controllers(self, namespace: Namespace) -> OtherControllers:
        """Reads the HPAs, ScaledObjects, VPAs and Policies that act on these workloads."""
        autoscalers = [each for workload in namespace.workloads for each in workload.autoscalers]
        scalers: list[ApiObject] = []
        if autoscalers:
            scalers += (
                await self._all(namespace.name, AUTOSCALERS.api_version, AUTOSCALERS.name) or ()
            )
        if any(each.scaled_object for each in autoscalers):
            scalers += await self._all(namespace.name, KEDA, "ScaledObject") or ()
        resizers: dict[tuple[str, str], str] = {}
        vpas = await self._all(namespace.name, VPA_VERSION, "VerticalPodAutoscaler")
        for vpa in vpas or ():
            if target := vpa_target(vpa.body):
                resizers[target] = vpa.ref.name
        by_target = {Target(e.ref.api_version, e.ref.kind, e.ref.name): e for e in scalers}
        async with self._slots:
            automated = await read_automated(self._client, namespace.name)
        return OtherControllers(by_target, resizers, frozenset(automated), vpas is not None)

    async def with_eviction_events(self, live: LiveWorkload) -> LiveWorkload:
        """Adds the evictions in the namespace's Events, which outlast a deleted pod.

        They may be of any workload's pods. Without the right to list Events, it adds none.
        """
        path, events = f"{_NAMESPACES}/{live.workload.namespace}/events", []
        with suppress(HttpError):
            async with self._slots:
                events = await self._client.list(path, api.Event, field_selector=_EVICTED)
        known = {each.uid for each in live.evictions}
        found = (
            MemoryEviction(incident.pod, event.involved_object.uid, incident.time)
            for event in events
            if event.involved_object.uid not in known
            for incident in pod_status.eviction_in(event)[:1]
        )
        return replace(live, evictions=(*live.evictions, *found))

    async def _with_sandbox_failures(self, live: LiveWorkload) -> LiveWorkload:
        """Marks pods whose sandbox cannot be created, which only an Event reports.

        Events are costly to list, so they are read only for pods with almost no memory.
        """
        suspects = {
            pod.uid
            for pod in live.pods
            if pod.node and pod.pending
            if max(e.limits.memory or math.inf for e in pod.sizes().values()) < TOO_LITTLE_TO_START
        }
        if not suspects:
            return live
        path, events = f"{_NAMESPACES}/{live.workload.namespace}/events", []
        with suppress(HttpError):  # without Events, the failure shows as a stalled rollout
            async with self._slots:
                events = await self._client.list(
                    path, api.Event, field_selector=f"reason={_NO_SANDBOX}"
                )
        failed = suspects & {e.involved_object.uid for e in events if "network" not in e.message}
        pods = (replace(pod, no_sandbox=_NO_SANDBOX * (pod.uid in failed)) for pod in live.pods)
        return replace(live, pods=tuple(pods))

    async def _object(self, namespace: str, target: Target) -> ApiObject | None:
        with tolerating(404):
            async with self._slots:
                if found := await self._discovery.find(target.api_version, target.kind):
                    body = await self._client.get(found.path(namespace, target.name), Document)
                    return _api_object(found, target.kind, body)
        return None

    async def _all(self, namespace: str, api_version: str, kind: str) -> list[ApiObject] | None:
        """Lists a kind's objects. It returns [] if it is not installed, and None on failure."""
        with suppress(HttpError):
            async with self._slots:
                if found := await self._discovery.find(api_version, kind):
                    bodies = await self._client.list(found.path(namespace), Document)
                    return [_api_object(found, kind, body) for body in bodies]
                return []
        return None

    async def _pods(self, namespace: Namespace, **selectors: str) -> dict[Owner, list[msgspec.Raw]]:
        """Lists pods as raw JSON, indexed by every object in each pod's owner chain."""
        async with self._slots:
            listed = await self._client.list(PODS.path(namespace.name), msgspec.Raw, **selectors)
        pods = defaultdict(list)
        for raw in listed:
            metadata = msgspec.json.decode(raw, type=api.Object).metadata
            owner = key_of(each) if (each := metadata.owner) else Owner("Pod", metadata.name)
            # A ReplicaSet may be newer than the namespace's list, so its name counts too.
            starts = owner, likely_parent(owner, metadata.labels or {})
            for key in {
                key for start in starts for key in owner_chain(start, namespace.parents.get)
            }:
                pods[key].append(raw)
        return pods


def _api_object(resource: ApiResource, kind: str, body: Document) -> ApiObject:
    meta = msgspec.convert(body, api.Object).metadata
    ref = Ref(resource.api_version, kind, resource.plural, meta.namespace, meta.name, meta.uid)
    return ApiObject(ref, body, meta.created)


def _selectors(itself: ApiObject, holder: ApiObject) -> dict[str, str]:
    if itself.ref.kind == "Pod":
        return {"field_selector": f"metadata.name={itself.ref.name}"}
    given = itself.body["spec"].get("selector") or holder.body["spec"].get("selector")
    return {"label_selector": selector_text(selector_of(given))}


def _live_workload(
    itself: ApiObject, holder: ApiObject, listed: Sequence[msgspec.Raw]
) -> LiveWorkload:
    template = map_at(holder.body, *template_path(holder.ref.kind))
    try:
        items = [msgspec.json.decode(each, type=api.Pod) for each in listed]
        pods = filter(None, map(resizable_pod, items))
        ending = [convert.pod(item) for item in items if _may_be_ending(item)]
        return LiveWorkload(
            workload=itself.ref,
            holder=holder,
            template=template,
            spec=convert.pod_spec(msgspec.convert(template["spec"], api.PodSpec)),
            progress=progress_of(itself.ref.kind, itself.body, holder.body),
            pods=tuple(sorted(pods, key=lambda pod: pod.name)),
            evictions=tuple(_memory_evictions(ending)),
            stopping=any(each.terminating and each.active for each in ending),
        )
    except msgspec.ValidationError as error:
        raise SourceError(
            f"{itself.ref} could not be read ({one_line(str(error))}); fix it, or leave it out"
        ) from None


def _may_be_ending(item: api.Pod) -> bool:
    status = item.status
    return bool(
        item.metadata.deletion_timestamp or status.reason or status.condition("DisruptionTarget")
    )


def _memory_evictions(pods: Iterable[Pod]) -> Iterator[MemoryEviction]:
    for pod in pods:
        if incident := next(filter(pod_status.is_eviction, pod.incidents), None):
            sizes = {each.name: each.resources for each in pod.spec.containers}
            yield MemoryEviction(pod.name, pod.uid, incident.time, sizes)


def resizable_pod(item: api.Pod) -> ResizablePod | None:
    """Converts an API pod to a ResizablePod, or returns None if it has finished or is deleted."""
    pod = convert.pod(item)
    if pod.terminating or not pod.active:
        return None
    statuses = {each.name: each for each in item.status.all_containers}
    scheduled = item.status.condition("PodScheduled") or api.DetailedCondition()
    # The scheduler goes on to say why preemption would not help.
    no_node = scheduled.message.partition(". ")[0].rstrip(".") or "no node fits"
    resize, reason = _resize_state(pod, item)
    resizes = pod_status.resizes(item)
    by_others = any(each.manager != FIELD_MANAGER for each in resizes)
    times = (api.millis(each.time) or 0 for each in resizes)
    return ResizablePod(
        *astuple(pod),
        containers={
            c.name: pod_status.container_state(c, statuses.get(c.name, api.ContainerStatus(c.name)))
            for c in item.spec.all_containers
        },
        pending=item.status.phase != "Running",
        unschedulable=no_node * (scheduled.reason == "Unschedulable"),
        resize=resize,
        resize_reason=reason,
        resized_by_us=None if by_others else max(times, default=None),
        resized_by_others=by_others,
        sized=_sized(pod),
        started_at={
            name: time
            for name, each in statuses.items()
            if each.state.running and (time := api.millis(each.state.running.started_at))
        },
        out_of_memory=tuple(name for name, each in statuses.items() if _ran_out_of_memory(each)),
    )


def _ran_out_of_memory(status: api.ContainerStatus) -> bool:
    """Whether a termination message has words such as OutOfMemoryError or "heap out of memory"."""
    end = status.state.terminated or status.last_state.terminated
    return bool(end and end.exit_code and "outofmemory" in end.message.lower().replace(" ", ""))


def _resize_state(pod: Pod, item: api.Pod) -> tuple[ResizeState, str]:
    status = item.status
    said = [
        c for name in ("PodResizePending", "PodResizeInProgress") if (c := status.condition(name))
    ]
    for each in said:
        outdated = 0 < each.observed_generation < item.metadata.generation
        if each.reason in _RESIZE_STATES and not outdated:
            return _RESIZE_STATES[each.reason], each.message
    if state := _RESIZE_STATES.get(status.resize):
        return state, ""
    wanted = {each.name: each.resources for each in pod.spec.containers}
    lagging = any(_lags(wanted[e.name], e) for e in status.all_containers if e.name in wanted)
    return ("pending" if said or status.resize or lagging else ""), ""


def _lags(wanted: Resources, status: api.ContainerStatus) -> bool:
    """Whether a running container has yet to get its spec's size. CPUs up to 10m count as equal."""
    if not status.state.running or (written := msgspec.json.decode(status.resources)) is None:
        return False
    actual = resources(written)
    pairs = ((r, wanted[s][r] or 0, actual[s][r] or 0) for s in SIDES for r in RESOURCES)
    return any(
        one != other and (r == "memory" or max(one, other) > 0.01) for r, one, other in pairs
    )


def _sized(pod: Pod) -> Sized | None:
    with suppress(KeyError, msgspec.DecodeError, RecursionError):  # its owner may have edited it
        return msgspec.json.decode(pod.metadata.annotations[SIZED_ANNOTATION], type=Sized)
    return None


def progress_of(kind: str, body: Document, holder: Document) -> RolloutStatus:
    """Returns a workload's rollout status. `holder` is the object that has its pod template."""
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
    """Returns an Argo Rollout's status. A pause at a step counts as finished, since it may last."""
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
