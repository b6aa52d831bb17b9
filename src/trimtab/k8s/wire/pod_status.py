"""Reads OOM kills, memory shortages, crash loops and resizes from a pod's status.

Every feature learns of these here. docs/signals.md explains the rules.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from trimtab.base.resources import Amounts, Resources, describe, parse_amount
from trimtab.base.times import MINUTE, Span
from trimtab.k8s import incidents
from trimtab.k8s.crds.automation import SIZED_ANNOTATION
from trimtab.k8s.oom_kills import resized_since
from trimtab.k8s.pods import pod_requests, with_resources
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.quantities import resources
from trimtab.k8s.workloads import ContainerState, Incident, OomKill, Pod, PodSpec

# These match the kubelet's messages, in pkg/kubelet/eviction/helpers.go.
_LOW_ON_MEMORY = re.compile(r"low on resource: \[?memory")
_WAS_USING = re.compile(r"Container (\S+) was using ([0-9]{1,18}(?:\.[0-9]+)?(?:[KMGT]i|[kMGT])?),")
# This matches what runc, crun and CRI-O say when a container has too little memory to start.
_TOO_SMALL_TO_START = re.compile(
    r"OOM-killed|memory limit (\S+ |could be )?too low|cannot allocate memory", re.IGNORECASE
)
_START_FAILURES = ("StartError", "ContainerCannotRun", "RunContainerError", "CreateContainerError")
_EVICTED_FOR_MEMORY = "was evicted when its node ran short of memory"
_SHORT_RUN = 10 * MINUTE  # after a longer one, the kubelet resets its back-off
TOO_LITTLE_TO_START = "could not start a container for lack of memory"
# By the reason of the DisruptionTarget condition, which a rollout or a deletion does not set.
_EVICTIONS = {
    "EvictionByEvictionAPI": "was evicted through the Eviction API",
    "PreemptionByScheduler": "was evicted to make room for a pod of higher priority",
    "DeletionByTaintManager": "was evicted by a NoExecute taint",
}


class PodEviction(NamedTuple):
    """Says when and how a pod was evicted."""

    time: int
    message: str  # completes the sentence "Pod NAME ..."
    by_kubelet: bool = False


def is_uneventful(pod: Pod, item: api.Pod) -> bool:
    """Whether the pod is running, and has never had a restart, a failure or a resize."""
    for each in item.status.all_containers:
        last, end = each.last_state, each.state.terminated
        if last.terminated or last.waiting or each.state.waiting:
            return False
        if end and (end.reason != "Completed" or each.name in pod.running):
            return False
    return bool(pod.running) and not (item.status.reason or resizes(item))


def with_history(pod: Pod, item: api.Pod) -> Pod:
    """Returns the Pod with stopped containers, OOM kills, incidents and health in its status."""
    statuses, resized = item.status.all_containers, _memory_resizes(item)
    stopped = {each.name for each in statuses if each.state.waiting or each.state.terminated}
    if not stopped.isdisjoint(pod.running):
        pod = replace(pod, running=tuple(name for name in pod.running if name not in stopped))
    pod = replace(
        pod,
        resized=bool(resized),
        resized_at=max((api.millis(each.time) or 0 for each in resizes(item)), default=0),
        oom_kills=tuple(_oom_kills(pod, item, resized)),
        incidents=tuple(_memory_shortages(pod, item)),
        explained_since=_explained_since(item),
    )
    if not pod.active or pod.terminating:  # it is not expected to work
        return pod
    reasons = [each.state.waiting.reason for each in statuses if each.state.waiting]
    failing = not (pod.ready or pod.spec.runs_to_completion) and any(map(_just_failed, statuses))
    unhealthy = "is not ready, after a container exited with an error" * failing
    return replace(
        pod,
        unhealthy="is in CrashLoopBackOff" if "CrashLoopBackOff" in reasons else unhealthy,
        unready_since=_unready_since(pod, item),
        crashed_again=_crashed_again(statuses),
    )


def held_requests(spec: PodSpec, status: api.PodStatus) -> Amounts | None:
    """Returns what a pod reserves during a resize, or None if that is what its spec requests.

    The scheduler counts the larger of each container's spec and status. If the kubelet has found
    the resize infeasible, it counts the status alone.
    """
    pending = status.condition("PodResizePending")
    infeasible = "Infeasible" in (status.resize, pending and pending.reason)
    given = tuple([(each.name, bytes(each.resources)) for each in status.all_containers])
    return _held_requests(spec, given, infeasible)


@functools.lru_cache(maxsize=256)  # replicas follow each other in a list, and mostly agree
def _held_requests(
    spec: PodSpec, given: tuple[tuple[str, bytes], ...], infeasible: bool
) -> Amounts | None:
    actual = {name: resources(json.decode(text)).requests for name, text in given}

    def held(wanted: Amounts, has: Amounts) -> Amounts:
        if infeasible:
            return has.otherwise(wanted)
        return Amounts.of(lambda r: has[r] if (has[r] or 0) > (wanted[r] or 0) else wanted[r])

    sizes = [
        Resources(held(each.resources.requests, actual.get(each.name, Amounts())))
        for each in spec.containers
    ]
    total = pod_requests(with_resources(spec, sizes))
    return None if total == pod_requests(spec) else total


def container_state(spec: api.Container, status: api.ContainerStatus) -> ContainerState:
    ends = [end for state in (status.state, status.last_state) if (end := state.terminated)]
    runs = ((api.millis(end.started_at), api.millis(end.finished_at)) for end in ends)
    states = () if status.state.running else (status.state, status.last_state)
    reasons = (each.reason for s in states for each in (s.waiting, s.terminated) if each)
    actual = json.decode(status.resources)
    return ContainerState(
        written=spec.resources or {},
        restarts_for=spec.restarts_for,
        actual=resources(actual) if actual else None,
        restarts=status.restart_count,
        failed=next((api.millis(end.finished_at) for end in ends if end.exit_code), None),
        running=not (status.state.waiting or status.state.terminated),
        last_run=next((Span(start, end) for start, end in runs if start and end), None),
        not_started=next((each for each in reasons if each in _START_FAILURES), ""),
    )


def resizes(item: api.Pod) -> list[api.ManagedFieldsEntry]:
    """Gives the entries of managedFields that in-place resizes have written."""
    written = item.metadata.managed_fields
    if item.metadata.generation == 1 or b'"resize"' not in bytes(written):
        return []
    entries = json.decode(written, type=list[api.ManagedFieldsEntry])
    return [each for each in entries if each.subresource == "resize"]


def _memory_resizes(item: api.Pod) -> dict[str, int]:
    """Maps container names to the time of their last memory resize, or a time soon after it."""
    times: dict[str, int] = {}
    for entry in resizes(item):
        owned = json.decode(entry.fields_v1).get("f:spec", {})
        containers = owned.get("f:containers", {}) | owned.get("f:initContainers", {})
        for key, fields in containers.items():
            if b'"f:memory"' in json.encode(fields):
                name = json.decode(key.removeprefix("k:"))["name"]
                times[name] = max(times.get(name, 0), api.millis(entry.time) or 0)
    return times


def _oom_kills(pod: Pod, item: api.Pod, resized: Mapping[str, int]) -> Iterator[OomKill]:
    for status in item.status.all_containers:
        # While it waits to be restarted, its last state belongs to the run that is being counted.
        previous = max(0, status.restart_count - (not status.state.waiting))
        for state, run in ((status.last_state, previous), (status.state, status.restart_count)):
            if not (state.terminated and state.terminated.reason == "OOMKilled"):
                continue
            time = api.millis(state.terminated.finished_at or item.metadata.creation_timestamp)
            oom_kill = OomKill(pod.name, pod.uid, status.name, run, time or 0, node=pod.node)
            if resized_since(oom_kill, resized.get(status.name)):
                by_webhook = SIZED_ANNOTATION in pod.metadata.annotations
                yield replace(oom_kill, resizes=max(1, item.metadata.generation - 1) + by_webhook)
                continue
            own = (each.resources for each in pod.spec.containers if each.name == status.name)
            sizes = next(own, Resources())
            if status.name in resized and (actual := json.decode(status.resources)) is not None:
                sizes = resources(actual)  # the resize may still be pending
            limit = sizes.limits.memory or pod.spec.resources.limits.memory
            yield replace(oom_kill, limit=limit, request=sizes.requests.memory)


def _memory_shortages(pod: Pod, item: api.Pod) -> Iterator[Incident]:
    """Yields every sign of a memory shortage except an OOMKilled status."""
    status, disruption = item.status, item.status.condition("DisruptionTarget")
    disruption = disruption if disruption and disruption.status == "True" else None
    if status.reason == "Evicted" or disruption:
        message = f"{status.message} {disruption.message if disruption else ''}"
        time = _when(item, disruption.last_transition_time if disruption else None)
        yield from _eviction(pod.name, time, message)
        if status.reason == "Evicted" and not message.strip():
            yield Incident(time, pod.name, "", "memory-shortage", incidents.EVICTED)
    # A container that is slow to stop gets SIGKILL when its pod is stopped, and so does a sidecar.
    stopped = status.reason or disruption or pod.terminating
    sidecars = {each.name for each in pod.spec.containers if each.role == "sidecar"}
    for each in status.all_containers:
        ends_by_itself = not (stopped or each.name in sidecars)
        for state in (each.last_state, each.state):
            if sign := _sign(state, may_be_stopped=state is each.state and not ends_by_itself):
                time = _when(item, state.terminated.finished_at if state.terminated else None)
                yield Incident(time, pod.name, each.name, "memory-shortage", sign)


def _sign(state: api.RunState, *, may_be_stopped: bool) -> str:
    said = state.terminated or state.waiting
    if said and said.reason in _START_FAILURES and _TOO_SMALL_TO_START.search(said.message):
        return TOO_LITTLE_TO_START
    if (end := state.terminated) and end.exit_code == incidents.SIGKILL_EXIT_CODE:
        return (
            "" if may_be_stopped or end.reason in incidents.NOT_A_SIGKILL else incidents.SIGKILLED
        )
    return ""


def _eviction(pod: str, time: int, message: str) -> list[Incident]:
    """Parses a kubelet's eviction message into memory incidents, or [] if it has another cause."""
    if not _LOW_ON_MEMORY.search(message):
        return []
    found = []
    for container, text in dict(_WAS_USING.findall(message)).items():
        used = parse_amount("memory", text)
        sign = f"{_EVICTED_FOR_MEMORY}, while using {describe('memory', used)}"
        found.append(Incident(time, pod, container, "memory-shortage", sign, int(used)))
    return found or [Incident(time, pod, "", "memory-shortage", _EVICTED_FOR_MEMORY)]


def eviction_of(item: api.Pod) -> PodEviction | None:
    """Returns the eviction that a pod's status shows, whatever its cause."""
    status, disruption = item.status, item.status.condition("DisruptionTarget")
    disruption = disruption if disruption and disruption.status == "True" else None
    if status.reason in ("Evicted", "Preempting"):
        cause = " ".join(status.message.split())[:300].removesuffix(".")
        message = "was evicted by its kubelet" + (f" ({cause})" if cause else "")
    elif disruption and disruption.reason in _EVICTIONS:
        message = _EVICTIONS[disruption.reason]
    else:
        return None
    time = _when(item, disruption.last_transition_time if disruption else None)
    return PodEviction(time, message, status.reason in ("Evicted", "Preempting"))


def is_eviction(incident: Incident) -> bool:
    return incident.sign.startswith(_EVICTED_FOR_MEMORY)


def eviction_in(event: api.Event) -> list[Incident]:
    """Returns the memory incidents in an Evicted Event, or [] if the eviction had another cause."""
    time = _latest([event.last_timestamp or event.metadata.creation_timestamp])
    return _eviction(event.involved_object.name, time or 0, event.message)


def _explained_since(item: api.Pod) -> int | None:
    """Returns since when the status shows every failure's cause, or None if it shows no failure."""
    statuses = item.status.all_containers
    restarted = _latest(end.finished_at for e in statuses if (end := e.last_state.terminated))
    ends = [end for each in statuses if (end := each.state.terminated)]
    if item.status.phase != "Failed":
        return restarted
    if not (item.status.reason or ends):
        return None
    dates = [item.metadata.creation_timestamp, item.status.start_time]
    dates += (date for end in ends for date in (end.started_at, end.finished_at))
    return restarted or min(_real_times(dates), default=0)


def _just_failed(status: api.ContainerStatus) -> bool:
    """Whether a container is down after an error, or its last run was short and ended in one.

    A kubelet shows a crashing container as terminated or running, not only as CrashLoopBackOff.
    """
    end = status.state.terminated or status.last_state.terminated
    if not end or end.exit_code in (0, incidents.SIGKILL_EXIT_CODE):
        return False
    start, finish = _latest([end.started_at]), _latest([end.finished_at])
    return not status.state.running or bool(start and finish and finish - start < _SHORT_RUN)


def _crashed_again(statuses: Iterable[api.ContainerStatus]) -> int | None:
    """Returns the last exit time of a container that keeps restarting after short runs, or None."""
    times = (
        time
        for each in statuses
        if each.restart_count >= incidents.CRASH_LOOP_RESTARTS
        if (end := each.last_state.terminated) and (time := _latest([end.finished_at]))
        if time - (_latest([end.started_at]) or time) < _SHORT_RUN
    )
    return max(times, default=None)


def _unready_since(pod: Pod, item: api.Pod) -> int | None:
    """Returns the time at which a running pod stopped being ready, or None if it is ready.

    A Job's pod gives None, because it is not ready as soon as any of its containers finishes.
    """
    serves = item.status.phase == "Running" and not pod.spec.runs_to_completion
    if serves and (ready := item.status.condition("Ready")) and ready.status == "False":
        started = item.status.start_time or item.metadata.creation_timestamp
        return _latest([ready.last_transition_time or started])
    return None


def _when(item: api.Pod, date: datetime | None) -> int:
    """Returns `date` in milliseconds or, if it is missing, when the pod's status last changed."""
    dates = [each.last_transition_time for each in item.status.conditions or ()]
    dates += (end.finished_at for e in item.status.all_containers if (end := e.state.terminated))
    return _latest([date]) or _latest(dates) or _latest([item.metadata.creation_timestamp]) or 0


def _latest(dates: Iterable[datetime | None]) -> int | None:
    return max(_real_times(dates), default=None)


def _real_times(dates: Iterable[datetime | None]) -> list[int]:
    """Converts dates to milliseconds. It drops None, and 1970 (a container that never started)."""
    return [time for each in dates if (time := api.millis(each)) and time > 0]
