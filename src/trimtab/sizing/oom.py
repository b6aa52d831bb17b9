"""The floor that OOM kills put under memory. A killed container's samples often show no spike."""

from typing import NamedTuple

from trimtab.base.notes import Note
from trimtab.base.resources import MI, describe, round_up
from trimtab.base.times import format_time
from trimtab.k8s.workloads import Kill
from trimtab.sizing.estimates import Subject
from trimtab.sizing.settings import Settings

LEAST_BUMP = 100 * MI
MOST_RAISES = 3


class OomFloor(NamedTuple):
    amount: float
    note: Note


def relevant_kills(subject: Subject, settings: Settings, *, history_is_thin: bool) -> list[Kill]:
    """A kill from before the window still counts while no better evidence has come since."""
    if settings.oom_history is not None:
        oldest = subject.window.end - 1 - settings.oom_history
    else:
        oldest = 0 if history_is_thin else subject.window.start
    return [kill for kill in subject.kills if kill.time >= oldest]


def recorded_size(kill: Kill) -> float:
    """The memory that it was using when it was killed. 0 if there is no record of that."""
    return 0 if kill.node_memory else kill.limit or kill.request or 0


def _likely_size(kill: Kill, subject: Subject, peak: float | None) -> float:
    """By the pods of that time. With today's template, each raise would justify the next."""
    if kill.node_memory:
        return peak or kill.request or 0
    then = (
        each.resources.limits.memory or each.resources.requests.memory or 0
        for pod in subject.workload.pods
        if pod.created <= kill.time and not pod.resized
        for each in pod.spec.containers
        if each.name == kill.container
    )
    return max([peak or 0, *then])


def oom_floor(
    kills: list[Kill], subject: Subject, peak: float | None, ratio: float
) -> OomFloor | None:
    sizes = (recorded_size(kill) or _likely_size(kill, subject, peak) for kill in kills)
    sized = [(size, kill) for size, kill in zip(sizes, kills, strict=True) if size]
    raised_to = max((kill.raised_to for kill in kills), default=0)
    if not sized:
        return _already_raised(raised_to) if raised_to else None
    size, kill = max(sized, key=lambda pair: (pair[0], pair[1].time))
    if _raises_tried(kills) >= MOST_RAISES:
        message = (
            f"Still OOM-killed at {describe('memory', size)} after {MOST_RAISES} raises of its "
            "limit, which suggests a leak, so memory is not raised again."
        )
        return OomFloor(size, Note("oom-raises-capped", message))
    amount = round_up("memory", max(size + LEAST_BUMP, size * ratio))
    if raised_to > amount:
        return _already_raised(raised_to)
    count = "once" if len(kills) == 1 else f"{len(kills)} times"
    used, day = describe("memory", size), format_time(kill.time)[:10]
    how = f"at {'a limit of' if kill.limit else 'about'} {used} on {day}"
    if kill.node_memory:
        how = (
            f"on {day}, when its node ran short: a node with {describe('memory', kill.node_memory)}"
            f" can hardly give it its limit. It {'was seen to use' if peak else 'requested'} {used}"
        )
    message = f"OOM-killed {count}, {how}, so memory needs at least {describe('memory', amount)}."
    return OomFloor(amount, Note("oom-floor", message))


def _already_raised(request: float) -> OomFloor:
    message = (
        f"OOM-killed, and since resized in place to {describe('memory', request)}, "
        "so memory is no lower than that."
    )
    return OomFloor(request, Note("oom-floor", message))


def _raises_tried(kills: list[Kill]) -> int:
    raises, highest = 0, None
    for limit in (kill.limit for kill in kills if kill.limit):
        if highest is None or limit > highest:
            raises, highest = raises + (highest is not None), limit
    return raises
