"""What a pod's status says of memory shortages and of its health. docs/signals.md has the rules."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from trimtab.base.resources import describe, parse_amount
from trimtab.base.times import MINUTE, to_millis
from trimtab.k8s.incidents import (
    CRASH_LOOP_RESTARTS,
    EVICTED,
    NOT_A_SIGKILL,
    SIGKILL_EXIT_CODE,
    SIGKILLED,
)
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Incident

# The kubelet's words, in pkg/kubelet/eviction/helpers.go.
_LOW_ON_MEMORY = re.compile(r"low on resource: \[?memory")
_WAS_USING = re.compile(r"Container (\S+) was using ([0-9]{1,18}(?:\.[0-9]+)?(?:[KMGT]i|[kMGT])?),")
# What runc, crun and CRI-O say when a container has too little memory to start.
_TOO_SMALL_TO_START = re.compile(
    r"OOM-killed|memory limit (\S+ |could be )?too low|cannot allocate memory", re.IGNORECASE
)
_START_FAILURES = ("StartError", "ContainerCannotRun", "RunContainerError", "CreateContainerError")
_EVICTED_FOR_MEMORY = "was evicted when its node ran short of memory"
_SHORT_RUN = 10 * MINUTE  # after a longer one, the kubelet resets its back-off


def statuses(item: api.Pod) -> list[api.ContainerStatus]:
    return [*(item.status.init_container_statuses or ()), *(item.status.container_statuses or ())]


def memory_shortages(item: api.Pod) -> Iterator[Incident]:
    """Yields every sign of a memory shortage except an OOMKilled status, which is a Kill."""
    name, status = item.metadata.name, item.status
    disruption = _condition(item, "DisruptionTarget", "True")
    if status.reason == "Evicted" or disruption:
        words = f"{status.message} {disruption.message if disruption else ''}"
        time = _when(item, disruption.last_transition_time if disruption else None)
        yield from eviction(name, time, words)
        if status.reason == "Evicted" and not words.strip():
            yield Incident(time, name, "", "memory-shortage", EVICTED)
    # A container that is slow to stop gets SIGKILL when its pod is stopped, and so does a sidecar.
    stopped = status.reason or disruption or item.metadata.deletion_timestamp
    sidecars = {c.name for c in item.spec.init_containers or () if c.restart_policy == "Always"}
    for each in statuses(item):
        ends_by_itself = not (stopped or each.name in sidecars)
        for state in filter(None, (each.last_state, each.state)):
            if sign := _sign(state, may_be_stopped=state is each.state and not ends_by_itself):
                time = _when(item, state.terminated.finished_at if state.terminated else None)
                yield Incident(time, name, each.name, "memory-shortage", sign)


def _sign(state: api.State, *, may_be_stopped: bool) -> str:
    said = state.terminated or state.waiting
    if said and said.reason in _START_FAILURES and _TOO_SMALL_TO_START.search(said.message):
        return "could not start a container for lack of memory"
    end = state.terminated
    if end and end.exit_code == SIGKILL_EXIT_CODE and end.reason not in NOT_A_SIGKILL:
        return "" if may_be_stopped else SIGKILLED
    return ""


def eviction(pod: str, time: int, message: str) -> list[Incident]:
    """Reads the kubelet's message, which names the containers that were over their requests."""
    if not _LOW_ON_MEMORY.search(message):
        return []
    used = {name: parse_amount("memory", text) for name, text in _WAS_USING.findall(message)}
    return [
        Incident(
            time,
            pod,
            container,
            "memory-shortage",
            f"{_EVICTED_FOR_MEMORY}, while using {describe('memory', amount)}",
            int(amount),
        )
        for container, amount in used.items()
    ] or [Incident(time, pod, "", "memory-shortage", _EVICTED_FOR_MEMORY)]


def is_eviction(incident: Incident) -> bool:
    return incident.sign.startswith(_EVICTED_FOR_MEMORY)


def eviction_in(event: api.Event) -> list[Incident]:
    time = _latest([event.last_timestamp or event.metadata.creation_timestamp])
    return eviction(event.involved_object.name, time or 0, event.message)


def explained_since(item: api.Pod) -> int | None:
    """From when the status gives the cause of every failure. None if it tells of no failure."""
    every = statuses(item)
    restarted = _latest(end.finished_at for each in every if (end := _end(each.last_state)))
    if item.status.phase != "Failed":
        return restarted
    if item.status.reason or any(_end(each.state) for each in every):
        return restarted or _earliest_date(item)
    return None


def back_off(item: api.Pod) -> str:
    waiting = (each.state.waiting for each in statuses(item) if each.state and each.state.waiting)
    looping = any(each.reason == "CrashLoopBackOff" for each in waiting)
    return "is in CrashLoopBackOff" if looping and _should_work(item) else ""


def crashed_again(item: api.Pod) -> int | None:
    """Between two back-offs a crashing container runs, and its pod may even be ready."""
    times = [
        time
        for each in statuses(item)
        if each.restart_count >= CRASH_LOOP_RESTARTS and (end := _end(each.last_state))
        if (time := _latest([end.finished_at]))
        if time - (_latest([end.started_at]) or time) < _SHORT_RUN
    ]
    return max(times) if times and _should_work(item) else None


def unready_since(item: api.Pod) -> int | None:
    """Gives the time at which a long-running pod stopped being ready.

    A Job's pod gives None, because it is not ready as soon as any of its containers finishes.
    """
    serves = item.status.phase == "Running" and item.spec.restart_policy == "Always"
    if serves and _should_work(item) and (unready := _condition(item, "Ready", "False")):
        started = item.status.start_time or item.metadata.creation_timestamp
        return _latest([unready.last_transition_time or started])
    return None


def _should_work(item: api.Pod) -> bool:
    return item.status.phase not in ("Succeeded", "Failed") and not item.metadata.deletion_timestamp


def _condition(item: api.Pod, kind: str, status: str) -> api.PodCondition | None:
    conditions = item.status.conditions or ()
    return next((each for each in conditions if each.type == kind and each.status == status), None)


def _end(state: api.State | None) -> api.Terminated | None:
    return state.terminated if state else None


def _when(item: api.Pod, date: datetime | None) -> int:
    """Gives the date in milliseconds or, without one, the time of the last status change."""
    dates = [each.last_transition_time for each in item.status.conditions or ()]
    dates += (end.finished_at for each in statuses(item) if (end := _end(each.state)))
    return _latest([date]) or _latest(dates) or _latest([item.metadata.creation_timestamp]) or 0


def _earliest_date(item: api.Pod) -> int:
    dates = [item.metadata.creation_timestamp, item.status.start_time]
    for end in filter(None, (_end(each.state) for each in statuses(item))):
        dates += (end.started_at, end.finished_at)
    return min(_instants(dates), default=0)


def _latest(dates: Iterable[datetime | None]) -> int | None:
    return max(_instants(dates), default=None)


def _instants(dates: Iterable[datetime | None]) -> list[int]:
    # A container that never started is dated 1970.
    return [time for each in dates if each and each.tzinfo and (time := to_millis(each)) > 0]
