"""Each OOM kill is counted once, at the size that the container had when it was killed.

A pod's status does not give that size. After a resize its old kill seems to be at the new limit,
and each raise would justify the next.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from trimtab.model.automation import Killed
from trimtab.model.standing import Standing
from trimtab.model.times import DAY, MINUTE, SECOND
from trimtab.planning.automation.case import Case
from trimtab.planning.automation.looping import missed_its_raise
from trimtab.sizing.oom import recorded_size

_KUBELET_LAG = 5 * SECOND  # from a resize to the container's having it
_USUAL_HISTORY = 14 * DAY
_SCRAPE_LAG = 5 * MINUTE  # by which a store may date a kill too late


def count_kills(
    case: Case, name: str, killed: Killed | None, standing: Standing | None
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
    case: Case, name: str, killed: Killed | None, standing: Standing | None
) -> Iterator[tuple[int, float]]:
    """Times and sizes. A size of 0 is unknown."""
    live = {pod.ref.name: pod for pod in standing.pods} if standing else {}
    kills = [kill for pod in live.values() for kill in pod.kills]
    # One that is active but not live is being deleted, and its kills have been seen.
    were_read = standing and not case.workload.batch
    others = (pod for pod in case.workload.pods if not (were_read and pod.active))
    kills += (kill for pod in others if pod.name not in live for kill in pod.kills)
    shown = {(kill.pod, kill.run) for kill in kills if kill.container == name}
    for kill in (each for each in kills if each.container == name):
        size = recorded_size(kill)
        if pod := live.get(kill.pod):
            if actual := pod.containers[name].actual:  # a deferred resize is only in the spec
                size = actual.limits.memory or actual.requests.memory or 0
            too_soon = kill.time <= (pod.resized_by_us or 0) + _KUBELET_LAG
            if killed and (too_soon or missed_its_raise(pod, name)):
                size = killed.size
        yield kill.time, size
    for kill in case.outlooks[name].kills if name in case.outlooks else ():
        counted = killed and kill.time <= killed.time + _SCRAPE_LAG
        if not counted and (kill.pod, kill.run) not in shown:
            yield kill.time, recorded_size(kill)
