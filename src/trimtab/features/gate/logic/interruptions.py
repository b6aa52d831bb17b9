"""Tells from a pod's successive statuses which OOM kills, evictions and restarts fell in a run.

A status shows only a container's last two runs, and goes with its pod, so each one is recorded.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trimtab.base.resources import Amounts, describe
from trimtab.base.times import SECOND, to_datetime
from trimtab.features.gate.logic.requests import requests_in_force
from trimtab.features.gate.model import Interruption
from trimtab.k8s.wire import convert, pod_status
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Pod

_AT_START = -1  # in place of a run's number, for a container that had too little memory to start


class Restarts(NamedTuple):
    """Holds a container's restart count, and how its previous run ended."""

    total: int
    time: int | None
    exit_code: int | None


class ObservedPod(NamedTuple):
    """Holds a pod as one status showed it."""

    pod: Pod
    restarts: Mapping[str, Restarts]  # of the containers that have any
    eviction: pod_status.PodEviction | None
    requests: Mapping[str, Amounts]  # by container


def observed(item: api.Pod) -> ObservedPod:
    restarts = {}
    for each in item.status.all_containers:
        if each.restart_count:
            end = each.last_state.terminated
            time, code = (api.millis(end.finished_at), end.exit_code) if end else (None, None)
            restarts[each.name] = Restarts(each.restart_count, time, code)
    pod = convert.pod(item)
    requests = requests_in_force(pod, item.status)
    return ObservedPod(pod, restarts, pod_status.eviction_of(item), requests)


class PodHistory:
    """Accumulates what happened to one pod during a run, from each status that `add` is given."""

    def __init__(self, first: ObservedPod, start: int | None) -> None:
        """`start` is when the run began, or None if `first` was read before that."""
        self.pod = first.pod
        is_new = start is not None and first.pod.created >= _whole_second(start)
        self._earlier_restarts = {} if is_new else first.restarts
        self._restarts = dict(first.restarts)
        self._earlier_kills = set(_oom_kills(first.pod)) if start is None else set()
        self._kills: dict[tuple[str, int], tuple[int, str]] = {}
        self._eviction: pod_status.PodEviction | None = None
        self._evicted_earlier = start is None and first.eviction is not None
        self._was_ending = False
        self._first_evicted = first.eviction is not None
        self.add(first, start)

    def add(self, seen: ObservedPod, start: int | None) -> None:
        self.pod = seen.pod

        def in_run(time: int) -> bool:
            return start is not None and time >= _whole_second(start)

        for key, (time, message) in _oom_kills(seen.pod).items():
            if not in_run(time):
                self._earlier_kills.add(key)
            elif key not in self._earlier_kills:
                self._kills.setdefault(key, (time, message))
        for name, restarts in seen.restarts.items():
            if name not in self._restarts or restarts.total > self._restarts[name].total:
                self._restarts[name] = restarts
        if start is None:
            self._earlier_restarts = seen.restarts
        if (eviction := seen.eviction) and not (self._eviction or self._evicted_earlier):
            # A status may not say when the pod was evicted, but an earlier status without it does.
            is_new = in_run(eviction.time) if self._first_evicted else start is not None
            # A drain also evicts pods that have finished or are being deleted, which harms none.
            if is_new and (eviction.by_kubelet or not self._was_ending):
                self._eviction = eviction
            else:
                self._evicted_earlier = True
        self._was_ending = seen.pod.terminating or not seen.pod.active

    def interruptions(self, workload: str) -> Iterator[Interruption]:
        pod = self.pod
        where = pod.namespace, workload, pod.name
        counts = Counter(container for container, _ in self._kills)
        latest = {container: kill for (container, _), kill in sorted(self._kills.items())}
        for container, (time, message) in latest.items():
            yield Interruption(
                "oom-kill", *where, container, to_datetime(time), message, counts[container]
            )
        if eviction := self._eviction:
            when = to_datetime(eviction.time)
            for each in pod.spec.containers:
                if each.role != "init":
                    yield Interruption("eviction", *where, each.name, when, eviction.message)
        for container, restarts in self._restarts.items():
            if count := self._other_restarts(container):
                message = "was restarted"
                if restarts.exit_code is not None:
                    message += f", last after exit code {restarts.exit_code}"
                ended = to_datetime(restarts.time) if restarts.time else None
                yield Interruption("restart", *where, container, ended, message, count)

    def _other_restarts(self, container: str) -> int:
        """Counts a container's restarts during the run that no known OOM kill explains."""
        earlier = self._earlier_restarts.get(container)
        runs = range(earlier.total if earlier else 0, self._restarts[container].total)
        kills = (*self._kills, *self._earlier_kills)
        return len(runs) - sum(name == container and run in runs for name, run in kills)


def _oom_kills(pod: Pod) -> dict[tuple[str, int], tuple[int, str]]:
    """Returns the time and description of each OOM kill in a status, by container and run."""
    found = {
        (each.container, _AT_START): (each.time, "had too little memory to start")
        for each in pod.incidents
        if each.sign == pod_status.TOO_LITTLE_TO_START
    }
    for each in pod.oom_kills:
        limit = f", with a memory limit of {describe('memory', each.limit)}" if each.limit else ""
        found[each.container, each.run] = each.time, f"was OOM-killed{limit}"
    return found


def _whole_second(time: int) -> int:
    """Rounds a time down as Kubernetes does with those in a status."""
    return time - time % SECOND
