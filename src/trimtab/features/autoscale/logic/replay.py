"""A history of total CPU demand, played through the controller's own rules."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from trimtab.k8s.autoscaling import Autoscaler
from trimtab.sizing.hpa.controller import ScaleLimiter
from trimtab.sizing.hpa.metrics import NO_PODS, HpaFlags, Sum, from_sums, tolerance_band


class Demand(NamedTuple):
    millicores: Sequence[int]  # of all pods together, each held for one step
    step: int
    startup: int  # from a pod's creation until it takes load
    controller: HpaFlags = HpaFlags()


class Setup(NamedTuple):
    request: int  # millicores
    autoscaler: Autoscaler  # with one metric, on CPU


class Replayed(NamedTuple):
    """For each step of the demand."""

    pods: list[float]  # the mean, starting ones included
    overloaded: list[float]  # the share of it in which demand exceeds the ready pods' requests
    scalings: list[int]
    most_pods: int


def replay(demand: Demand, setup: Setup, give_up: float = math.inf) -> Replayed:
    """Stops early once it has been overloaded for more than `give_up` steps.

    Ready pods share the load evenly. A sync at which neither the demand, the pods nor the
    controller's windows have changed would decide the same again, and is skipped.
    """
    (request, autoscaler), (_, step, startup, controller) = setup, demand
    metric, band, sync = (
        autoscaler.metrics[0],
        tolerance_band(autoscaler, controller),
        controller.sync,
    )
    pacer = ScaleLimiter(autoscaler, controller)
    most = current = ready = wish = _settled(demand.millicores[0], setup)
    starting: deque[int] = deque()  # when each new pod will be ready
    pods, overloaded, scalings = [], [], []
    now = wake = due = 0  # `due` is the sync after the last one that decided
    for number, load in enumerate(demand.millicores, 1):
        end, wake = number * step, now + -now % sync
        pod_time = short_time = changes = 0
        while now < end:
            while starting and starting[0] <= now:
                starting.popleft()
                ready, wake = ready + 1, max(due, now + -now % sync)
            if now == wake:
                due = now + sync
                pacer.record_recommendation(now - sync, wish)
                read, waiting = Sum(ready, load, ready * request), current - ready
                unready = Sum(waiting, 0, waiting * request) if waiting else NO_PODS
                wish = from_sums(metric, band, current, ready, read, NO_PODS, unready).replicas
                if change := pacer.limit(now, current, wish).replicas - current:
                    pacer.record_scale_event(now, change)
                    current, changes, wake = current + change, changes + 1, due
                    ready, most = (
                        _resize(starting, ready, change, now + startup),
                        max(most, current),
                    )
                else:
                    lapse = end if wish == current else int(min(end, pacer.next_expiry(now, wish)))
                    wake = lapse + -lapse % sync
            until = min(wake, end, starting[0]) if starting else min(wake, end)
            pod_time += current * (until - now)
            if load > ready * request:
                short_time += until - now
            now = until
        pods.append(pod_time / step)
        overloaded.append(short_time / step)
        scalings.append(changes)
        if (give_up := give_up - short_time / step) < 0:
            break
    return Replayed(pods, overloaded, scalings, most)


def target_millicores(setup: Setup) -> float:
    metric = setup.autoscaler.metrics[0]
    return setup.request * metric.target / 100 if metric.goal == "Utilization" else metric.target


def _settled(load: int, setup: Setup) -> int:
    wanted = math.ceil(load / target_millicores(setup))
    return min(max(wanted, setup.autoscaler.min_replicas), setup.autoscaler.max_replicas)


def _resize(starting: deque[int], ready: int, change: int, ready_at: int) -> int:
    """Gives how many are ready. A ReplicaSet removes its starting pods first."""
    starting.extend([ready_at] * change)
    while change < 0 and starting:
        starting.pop()
        change += 1
    return ready + min(change, 0)
