"""Automation's record of a container's OOM kills, which outlives the pods that show them.

Each kill is counted once, and is sized by the same rules as in a report (`k8s/oom_kills.py`).
"""

from collections.abc import Iterator

from msgspec.structs import replace

from trimtab.base.times import DAY, MINUTE
from trimtab.features.apply.model.status import LiveWorkload
from trimtab.k8s.crds.automation import Killed
from trimtab.k8s.oom_kills import before_resize, resized_since, within_node
from trimtab.k8s.workloads import OomKill
from trimtab.operator.automation.logic.crash_loops import missed_its_raise
from trimtab.operator.automation.logic.inputs import Case
from trimtab.sizing.memory import recorded_size

_USUAL_HISTORY = 14 * DAY
_SCRAPE_LAG = 5 * MINUTE  # by which a store may date a kill too late


def count_kills(
    case: Case, name: str, killed: Killed | None, standing: LiveWorkload | None
) -> tuple[Killed | None, int]:
    """The record after any new kills, and how many those were."""
    seen = _kills(case, name, killed, standing)
    found = [(time, size) for time, size in seen if not killed or time > killed.time]
    if not found:
        return killed, 0
    time, size = (max(each) for each in zip(*found, strict=True))
    if not killed or time - killed.time > _remembered(case):
        killed = Killed(time, size, 1)
    elif size <= killed.size:  # the last raise had not reached that pod
        killed = replace(killed, time=time)
    elif killed.raises < case.terms.max_oom_raises:
        killed = Killed(time, size, killed.raises + 1)
    else:
        killed = replace(killed, time=time, capped=True)
    return killed, len(found)


def is_leaking(case: Case, killed: Killed | None, now: int) -> bool:
    """Whether it has used up its raises, and that is not yet forgotten."""
    return bool(killed and killed.capped and now - killed.time <= _remembered(case))


def _remembered(case: Case) -> int:
    windows = (each.window.length for each in case.outlooks.values())
    return max(DAY, max(windows, default=_USUAL_HISTORY))


def _kills(
    case: Case, name: str, killed: Killed | None, standing: LiveWorkload | None
) -> Iterator[tuple[int, float]]:
    """Times and sizes. A size of 0 is unknown."""
    live = {pod.name: pod for pod in standing.pods} if standing else {}
    kills = [kill for pod in live.values() for kill in pod.oom_kills]
    # One that is active but not live is being deleted, and its kills have been seen.
    were_read = standing and not case.workload.batch
    others = (pod for pod in case.workload.pods if not (were_read and pod.active))
    kills += (kill for pod in others if pod.name not in live for kill in pod.oom_kills)
    shown = {(kill.pod, kill.run) for kill in kills if kill.container == name}
    for kill in (each for each in kills if each.container == name):
        pod = live.get(kill.pod)
        resized = kill.resizes or (pod and resized_since(kill, pod.resized_by_us))
        if killed and (resized or (pod and missed_its_raise(pod, name))):
            yield kill.time, killed.size  # the record knows what the pod no longer shows
        elif pod:
            if not resized and (actual := pod.containers[name].actual):  # a resize may be deferred
                kill = replace(kill, limit=actual.limits.memory, request=actual.requests.memory)
            then = before_resize(kill, pod.sizes()[name], case.template.get(name))
            yield kill.time, _size(case, then)
        else:
            yield kill.time, _size(case, kill)
    for kill in case.outlooks[name].kills if name in case.outlooks else ():
        counted = killed and kill.time <= killed.time + _SCRAPE_LAG
        if not counted and (kill.pod, kill.run) not in shown:
            yield kill.time, _size(case, kill)


def _size(case: Case, kill: OomKill) -> float:
    """What to raise from. If its node ran short, that is its peak, or its request if higher."""
    if node := case.nodes.allocatable.get(kill.node):
        kill = within_node(kill, node.memory)
    if not kill.node_memory:
        return recorded_size(kill)
    outlook = case.outlooks.get(kill.container)
    peak = outlook.evidence.usage.memory_max if outlook else None
    return max(peak or 0, kill.request or 0)
