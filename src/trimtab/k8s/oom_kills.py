"""Finds OOM kills in kube-state-metrics' series, and merges them with those in pods' statuses."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import structs

from trimtab.base.resources import Resources
from trimtab.base.series import NO_READINGS, Readings, within
from trimtab.base.times import DAY, MINUTE, SECOND, Span
from trimtab.k8s.workloads import OomKill

# A pod's status keeps its last OOM kill, so after a gap in metrics an old one looks new. We look
# back across a gap of this length and no more, so that no answer depends on where a window starts.
LONGEST_GAP = 7 * DAY
_MOST_PER_SCRAPE = 16  # the kubelet's back-off allows far fewer
_KUBELET_LAG = 5 * SECOND  # from a resize to the container's having it
_REACHABLE = 0.9  # of a node's allocatable memory, since its other pods use some too
_SEEN_LATE = 10 * MINUTE  # metrics that first show an OOM kill this late had a gap at the time


class OomKillSeries(NamedTuple):
    """What kube-state-metrics reported about one container of one pod."""

    last_killed: Readings = NO_READINGS  # 1 while its previous run's end is an OOM kill
    killed: Readings = NO_READINGS  # 1 after an OOM kill, until it is restarted
    restarts: Readings = NO_READINGS
    limit: Readings = NO_READINGS
    request: Readings = NO_READINGS


def oom_kills_in(series: OomKillSeries, pod: str, pod_uid: str, container: str) -> list[OomKill]:
    """Finds the OOM kills of one container, each with its memory size at the time."""
    times = np.sort(np.concatenate([each.times for each in series]))
    if not len(times):
        return []
    edges = [times[0], *times[1:][np.diff(times) > LONGEST_GAP], times[-1] + 1]
    stretches = (
        OomKillSeries(*(within(each, Span(start, end)) for each in series))
        for start, end in pairwise(edges)
    )
    return [
        oom_kill for part in stretches for oom_kill in _in_stretch(part, pod, pod_uid, container)
    ]


def _in_stretch(series: OomKillSeries, pod: str, pod_uid: str, container: str) -> list[OomKill]:
    first_seen: dict[int, int] = {}
    for time, run in sorted([*_before_restarts(series), *_without_restart(series)]):
        first_seen.setdefault(run, time)
    return [
        # Read just before, because a resize after an OOM kill may show in the same scrape.
        OomKill(
            pod,
            pod_uid,
            container,
            run,
            time,
            _value_at(series.limit, time - 1),
            _value_at(series.request, time - 1),
        )
        for run, time in first_seen.items()
    ]


def _value_at(readings: Readings, time: int) -> float | None:
    if not len(readings.times):
        return None
    return float(readings.values[max(0, int(readings.times.searchsorted(time, "right")) - 1)])


def _without_restart(series: OomKillSeries) -> Iterator[tuple[int, int]]:
    """Yields the time and run of each OOM kill after which the container stayed down."""
    times = series.killed.times[series.killed.values > 0]
    if not len(series.restarts.times):
        yield from ((time, 0) for time in times[:1].tolist())
        return
    nearest = np.maximum(series.restarts.times.searchsorted(times, "right") - 1, 0)
    runs, first = np.unique(series.restarts.values[nearest], return_index=True)
    yield from zip(times[first].tolist(), map(int, runs), strict=True)


def _before_restarts(series: OomKillSeries) -> Iterator[tuple[int, int]]:
    """Yields the time and run of each OOM kill that a restart followed.

    The reason only says how the latest run ended, so the restart count tells OOM kills apart.
    """
    flagged = series.last_killed.times[series.last_killed.values > 0]
    times, counts = series.restarts
    if not len(times):
        yield from ((time, 0) for time in flagged[:1].tolist())
        return
    active = np.isin(times, flagged)
    if len(flagged) and not active.any():  # recorded on another clock than the restarts
        active[np.minimum(times.searchsorted(flagged), len(times) - 1)] = True
    if active[0]:
        yield int(times[0]), max(0, int(counts[0]) - 1)
    changed = active[1:] & ((counts[1:] > counts[:-1]) | ~active[:-1])
    for index in (np.flatnonzero(changed) + 1).tolist():
        before, after = int(counts[index - 1]), int(counts[index])
        if after <= before:  # killed, and waiting to be restarted
            runs = range(after, after + 1)
        elif active[index - 1]:  # killed at both ends, so presumably in between
            runs = range(max(before, after - _MOST_PER_SCRAPE), after)
        else:
            runs = range(after - 1, after)
        yield from ((int(times[index]), run) for run in runs)


def distinct(recorded: Iterable[OomKill], in_status: Iterable[OomKill] = ()) -> tuple[OomKill, ...]:
    """Merges recorded OOM kills with those in pods' statuses, each once at its earliest time.

    A recorded size overrides the size from a pod's status, unless it was recorded long after the
    OOM kill and the pod has been resized.
    """
    runs: dict[tuple[str, str, int], list[OomKill]] = {}
    for oom_kill in (*sorted(recorded, key=_order), *sorted(in_status, key=_order)):
        seen = runs.setdefault((oom_kill.pod, oom_kill.container, oom_kill.run), [])
        for index, other in enumerate(seen):
            if oom_kill.pod_uid == other.pod_uid or not (oom_kill.pod_uid and other.pod_uid):
                late = oom_kill.resizes and other.time - oom_kill.time > _SEEN_LATE
                sized = oom_kill if late or not (other.limit or other.request) else other
                seen[index] = structs.replace(
                    sized,
                    pod_uid=other.pod_uid,
                    time=min(other.time, oom_kill.time),
                    limit=sized.limit or oom_kill.limit,
                    request=sized.request or oom_kill.request,
                    node=other.node or oom_kill.node,
                )
                break
        else:
            seen.append(oom_kill)
    return tuple(sorted((oom_kill for seen in runs.values() for oom_kill in seen), key=_order))


def resized_since(oom_kill: OomKill, resized: int | None) -> bool:
    """Whether the container's resize at time `resized` may have taken effect after the OOM kill.

    A pod's status gives an OOM kill no size. If it were taken to be at the pod's new limit, each
    raise would justify the next.
    """
    return resized is not None and oom_kill.time <= resized + _KUBELET_LAG


def before_resize(oom_kill: OomKill, now: Resources, template: Resources | None) -> OomKill:
    """Returns the OOM kill with the template's memory size, if a later resize hid the real size.

    After several resizes it may have been killed at a size in between. What the pod requests `now`
    then counts as the raise, so that the OOM kill neither raises it again nor lets it fall back.
    """
    if not oom_kill.resizes:
        return oom_kill
    if template and (
        oom_kill.resizes > 1
        # Otherwise the template has been edited to match the pod.
        or (template.requests.memory, template.limits.memory)
        != (now.requests.memory, now.limits.memory)
    ):
        oom_kill = structs.replace(
            oom_kill, limit=template.limits.memory, request=template.requests.memory
        )
        if oom_kill.resizes == 1:
            return oom_kill
    return structs.replace(oom_kill, raised_to=now.requests.memory or 0)


def within_node(oom_kill: OomKill, node_memory: float | None) -> OomKill:
    """Returns the OOM kill without its limit if that is too near the node's memory to be reached.

    A request above `node_memory` shows that the pod ran on some larger node.
    """
    if (
        node_memory
        and (oom_kill.request or 0) < node_memory
        and _REACHABLE * node_memory <= (oom_kill.limit or 0)
    ):
        return structs.replace(oom_kill, limit=None, node_memory=node_memory)
    return oom_kill


def _order(oom_kill: OomKill) -> tuple[int, str, str, int]:
    return oom_kill.time, oom_kill.pod, oom_kill.container, oom_kill.run
