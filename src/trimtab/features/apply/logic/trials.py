"""Judges a lowered memory limit by the containers that have started under it.

A process may size itself from the limit that it finds at its start, as a JVM does. So a container
that keeps running after its limit is lowered does not show that the next one can start.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from trimtab.base.times import MINUTE, SECOND
from trimtab.features.apply.model.status import USUAL_PROGRESS_DEADLINE, LiveWorkload, ResizablePod

RECENT = 15 * MINUTE  # longer than the longest back-off between crashes
CRASH_LOOP = 2  # restarts


class TrialVerdict(NamedTuple):
    """How one container has fared under a lowered limit. `untried` means it has not started."""

    state: Literal["untried", "running", "passed", "failed"]
    reason: str = ""  # completes the sentence "The container ..."


def judge_start(
    live: LiveWorkload, pod: ResizablePod, name: str, since: int, now: int
) -> TrialVerdict:
    """Judges the runs of a container that began after `since`, when it got the lower limit."""
    since -= since % SECOND  # a pod's status has only whole seconds
    container, started = pod.containers[name], pod.started_at.get(name)
    run, failed = container.last_run, container.failed or 0
    # A run that has no start on record counts in a new pod, or if the container could not start.
    has_run = run.start >= since if run else bool(pod.created >= since or container.not_started)
    if any(each.name == name and each.role == "init" for each in pod.spec.containers):
        started = run.start if run and not pod.pending else None
    age = now - started if started is not None and started >= since else None
    if age is not None and age >= RECENT and pod.ready:
        return TrialVerdict("passed")
    if has_run and failed >= since and not _stopped_by_resize(pod, name):
        ran_out = name in pod.out_of_memory
        return TrialVerdict("failed", "ran out of memory" if ran_out else "exited with an error")
    if has_run and run and container.restarts >= CRASH_LOOP and not container.running:
        return TrialVerdict("failed", "keeps exiting")
    if age is None:
        return TrialVerdict("untried")
    if not pod.ready and age >= max(live.progress.deadline, USUAL_PROGRESS_DEADLINE):
        return TrialVerdict("failed", "is not ready")
    return TrialVerdict("running")


def _stopped_by_resize(pod: ResizablePod, name: str) -> bool:
    """Whether a container's last run ended because its resizePolicy restarts it for a resize."""
    container, resized = pod.containers[name], pod.resized_by_us
    run = container.last_run if container.restarts_for else None
    return bool(run and resized and run.start < resized <= run.end < resized + MINUTE)


def on_trial(containers: str) -> str:
    """Returns what `apply` tells the user about a limit that no container has started under."""
    return (
        f"The lower memory limit of {containers} is on trial: no container has started under it, "
        "and a process may size itself from its limit at its start. After a container restarts, "
        "run apply again, which rolls the limit back if that container has failed."
    )


def is_well(pod: ResizablePod, now: int) -> bool:
    """Whether a pod is ready, and none of its containers has failed lately."""
    failures = (each.failed for each in pod.containers.values())
    return pod.ready and not any(failed and failed > now - RECENT for failed in failures)


def fail_too(untried: Sequence[ResizablePod]) -> bool:
    """Whether every running pod that has not started under the limit is unready as well.

    The trouble then has another cause, such as a database that is down.
    """
    running = [pod for pod in untried if not pod.pending]
    return bool(running) and not any(pod.ready for pod in running)
