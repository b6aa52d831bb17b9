"""Counts each of a workload's incidents once, and decides whether its pods are healthy now."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from trimtab.base.times import HOUR, MINUTE, Span
from trimtab.k8s.workloads import Incident, OomKill, Pod, Workload

CRASH_LOOP_RESTARTS = 3
SIGKILL_EXIT_CODE = 137
# The first is an OOM kill. With the second, the kubelet invents a lost container's exit code.
NOT_A_SIGKILL = ("OOMKilled", "ContainerStatusUnknown")
SIGKILLED = "had a container exit with code 137, which may be an OOM kill that was not reported"
EVICTED = "was evicted by its kubelet, perhaps for memory"

_SAME_EVENT = 10 * MINUTE  # two sources may date it this far apart
_LONGEST_START = 15 * MINUTE  # a pod that is not ready for longer is not merely starting
_RECOVERY = 15 * MINUTE  # a crashing container that then runs this long has recovered


def job_pods(job: str) -> str:
    """Returns `JOB-*`, the pod name used when metrics do not say which of a Job's pods failed."""
    return f"{job}-*"


def incidents_of(
    workload: Workload, recorded: Sequence[Incident], oom_kills: Sequence[OomKill], window: Span
) -> list[Incident]:
    """Returns the `recorded` incidents and those in pods' statuses, deduplicated, oldest first.

    A shortage that a pod shows counts even if it came after the window, since it is today's pods
    whose requests would be lowered.
    """
    shown = [each for pod in workload.pods for each in pod.incidents]
    if not (shown or recorded):
        return []
    explained = _explained_since(workload.pods)
    found: dict[tuple[str, str, str, int], Incident] = {}
    for each in sorted(recorded):
        overruled = each.inferred and each.time >= explained.get(each.pod, window.end)
        if each.time < window.end and not overruled:
            shown.append(each)
    oom_times: dict[str, list[int]] = {}
    for oom_kill in oom_kills:
        oom_times.setdefault(oom_kill.pod, []).append(oom_kill.time)
    for each in shown:
        is_oom_kill = (
            each.kind == "memory-shortage"
            and not each.memory
            and any(abs(time - each.time) < _SAME_EVENT for time in oom_times.get(each.pod, ()))
        )
        if each.time >= window.start and not is_oom_kill:
            key = (each.pod, each.container, each.kind, each.time // HOUR)
            if key not in found or each.memory > found[key].memory:
                found[key] = each
    return sorted(found.values())


def _explained_since(pods: Iterable[Pod]) -> dict[str, int]:
    """Maps pod names to their `explained_since`, and their Jobs' `job_pods` names to 0."""
    times: dict[str, int] = {}
    for pod in pods:
        if pod.explained_since is not None:
            times[pod.name] = pod.explained_since
            if pod.owner and pod.owner.kind == "Job":
                times[job_pods(pod.owner.name)] = 0
    return times


def with_health(workload: Workload, now: int) -> Workload:
    """Returns the workload with `unhealthy` set on crash-looping or long-unready pods."""
    if not any(pod.unready_since or pod.crashed_again for pod in workload.pods):
        return workload
    pods = (structs.replace(pod, unhealthy=_why_unhealthy(pod, now)) for pod in workload.pods)
    return structs.replace(workload, pods=tuple(pods))


def _why_unhealthy(pod: Pod, now: int) -> str:
    if pod.unhealthy:
        return pod.unhealthy
    if pod.crashed_again and now - pod.crashed_again < _RECOVERY:
        return "is restarting again and again"
    if pod.unready_since and now - pod.unready_since > _LONGEST_START:
        return f"has not been ready for over {_LONGEST_START // MINUTE} minutes"
    return ""
