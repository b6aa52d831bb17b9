"""Recognises overprovisioning pods, which reserve capacity so that spare nodes keep running."""

from trimtab.base.resources import MI
from trimtab.sizing.estimates import Subject
from trimtab.sizing.model import Usage

_IDLE_CORES, _IDLE_MEMORY = 0.005, 16 * MI


def is_placeholder(subject: Subject, usage: Usage) -> bool:
    """Whether two of these hold: a negative priority, next to no usage, and the pause image.

    One is not enough, since real work may have a negative priority too.
    """
    preemptible = any(pod.spec.priority < 0 for pod in subject.workload.pods)
    idle = (
        usage.memory_max is not None
        and usage.memory_max <= _IDLE_MEMORY
        and (usage.cpu_p99 or 0) <= _IDLE_CORES
    )
    signs = (preemptible, idle, subject.container.pause_image)
    return subject.container.role == "main" and not subject.kills and sum(signs) >= 2
