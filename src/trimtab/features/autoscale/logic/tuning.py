"""Replays CPU demand through an HPA, to find the settings that reserve least at a given risk."""

import math
import operator
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from trimtab.base.times import DAY
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.sizing.hpa.controller import ScaleLimiter
from trimtab.sizing.hpa.metrics import NO_PODS, HpaFlags, Sum, from_sums, tolerance_band

_SIZES = 4  # how many requests are tried
_LOWEST_TARGET = 20  # percent of the request
_FLOORS = (0.25, 0.5, 0.75, 0.9)  # quantiles of demand for minReplicas to cover
_MAX_REPLICAS_MARGIN = 1.5  # maxReplicas over the most pods in the replay
_UNBOUNDED = 2**31 - 1
_cost = operator.attrgetter("reserved")


class Demand(NamedTuple):
    """A workload's CPU history, with the timings that a replay of it needs."""

    millicores: Sequence[int]  # of all pods together, each held for one step
    step: int
    startup: int  # from a pod's creation until it takes load
    controller: HpaFlags = HpaFlags()


class Setup(NamedTuple):
    """A CPU request and an HPA, which together are what a replay tries out."""

    request: int  # millicores
    autoscaler: Autoscaler  # with one metric, on CPU


class Replayed(NamedTuple):
    """The result of a replay. Each list has one entry for each step of the demand."""

    pods: list[float]  # the mean, starting ones included
    overloaded: list[float]  # the share of it in which demand exceeds the ready pods' requests
    scalings: list[int]
    most_pods: int


def replay(demand: Demand, setup: Setup, give_up: float = math.inf) -> Replayed:
    """Plays the demand through the HPA controller, until more than `give_up` steps are overloaded.

    Ready pods share the load evenly. A sync at which neither the demand, the pods nor the
    controller's windows have changed would decide the same again, and is skipped.
    """
    (request, autoscaler), (_, step, startup, controller) = setup, demand
    metric, sync = autoscaler.metrics[0], controller.sync
    band = tolerance_band(autoscaler, controller)
    limiter = ScaleLimiter(autoscaler, controller)
    most = current = ready = wanted = _initial_replicas(demand.millicores[0], setup)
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
                limiter.record_recommendation(now - sync, wanted)
                read, waiting = Sum(ready, load, ready * request), current - ready
                unready = Sum(waiting, 0, waiting * request) if waiting else NO_PODS
                wanted = from_sums(metric, band, current, ready, read, NO_PODS, unready).replicas
                if change := limiter.limit(now, current, wanted).replicas - current:
                    limiter.record_scale_event(now, change)
                    current, changes, wake = current + change, changes + 1, due
                    ready = _resize(starting, ready, change, now + startup)
                    most = max(most, current)
                else:
                    expiry = end if wanted == current else limiter.next_expiry(now, wanted)
                    lapse = int(min(end, expiry))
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


def _target_millicores(setup: Setup) -> float:
    metric = setup.autoscaler.metrics[0]
    return setup.request * metric.target / 100 if metric.goal == "Utilization" else metric.target


def _initial_replicas(load: int, setup: Setup) -> int:
    wanted = math.ceil(load / _target_millicores(setup))
    return min(max(wanted, setup.autoscaler.min_replicas), setup.autoscaler.max_replicas)


def _resize(starting: deque[int], ready: int, change: int, ready_at: int) -> int:
    """Adds or removes simulated pods, starting pods first, and returns how many are ready."""
    starting.extend([ready_at] * change)
    while change < 0 and starting:
        starting.pop()
        change += 1
    return ready + min(change, 0)


class SearchBounds(NamedTuple):
    """The range of CPU requests, in millicores, and the lowest minReplicas that `tune` may pick."""

    least_request: int
    most_request: int
    least_replicas: int
    untuned: int = 0  # what a pod's other containers request, which stays as it is


class _Trial(NamedTuple):
    reserved: float
    request: int
    percent: int
    most_pods: int
    setup: Setup


def likely_overload(replayed: Replayed, step: int) -> float:
    """Estimates the future share of time overloaded: the replay's, plus its daily standard error.

    The cheapest setup that just met the risk was partly lucky, and would miss it in future.
    """
    days = np.array_split(replayed.overloaded, max(1, round(len(replayed.overloaded) * step / DAY)))
    shares = [day.mean() for day in days]
    standard_error = np.std(shares, ddof=1) / math.sqrt(len(days)) if len(days) > 1 else shares[0]
    return float(np.mean(replayed.overloaded) + standard_error)


def tune(demand: Demand, current: Setup, bounds: SearchBounds, risk: float) -> Setup:
    """Returns the request and HPA settings that reserve the least CPU within the overload risk."""
    search = _Search(demand, current, risk, bounds.untuned)
    least = bounds.least_replicas
    sizes = np.geomspace(bounds.least_request, bounds.most_request, _SIZES)
    requests = sorted({round(size) for size in sizes})
    trials = [trial for request in requests for trial in search.best(request, least)]
    request, percent = min(trials, key=_cost)[1:3] if trials else (requests[0], _LOWEST_TARGET)
    levels = np.quantile(demand.millicores, (*_FLOORS, 1 - risk, 1))
    for floor in sorted({least, *(max(least, math.ceil(level / request)) for level in levels)}):
        idle = floor * (request + bounds.untuned) * len(demand.millicores)
        beaten = trials and idle >= min(map(_cost, trials))
        if not beaten and (floor > least or not trials):
            trials += search.best(request, floor, percent)
    best = min(trials, key=_cost)
    # A high maxReplicas costs nothing until it is reached, so the CPU that it allows never shrinks.
    capacity = math.ceil(current.autoscaler.max_replicas * current.request / best.request)
    most = min(_UNBOUNDED, max(capacity, math.ceil(best.most_pods * _MAX_REPLICAS_MARGIN)))
    return Setup(best.request, structs.replace(best.setup.autoscaler, max_replicas=most))


class _Search:
    def __init__(self, demand: Demand, current: Setup, risk: float, untuned: int) -> None:
        self._demand, self._current, self._risk, self._untuned = (
            demand,
            current,
            risk,
            untuned,
        )
        # Above this, the tolerance would let pods stay overloaded for good.
        self._highest = max(1, int(100 / tolerance_band(current.autoscaler, demand.controller)[1]))

    def best(self, request: int, floor: int, lowest: int = _LOWEST_TARGET) -> Iterator[_Trial]:
        """Bisects for the highest CPU target within the risk, and yields each trial that passes."""
        low, high = min(lowest, self._highest), self._highest
        percent = high
        while low <= high:
            if trial := self._try(request, floor, percent):
                yield trial
                low = percent + 1
            else:
                high = percent - 1
            percent = (low + 2 * high + 2) // 3

    def _try(self, request: int, floor: int, percent: int) -> _Trial | None:
        autoscaler = self._current.autoscaler
        old = autoscaler.metrics[0]
        target = max(1, request * percent // 100)
        metric = Metric(old.name, "AverageValue", target, old.type, old.container)
        bounds = {"min_replicas": floor, "max_replicas": _UNBOUNDED}
        setup = Setup(request, structs.replace(autoscaler, metrics=(metric,), **bounds))
        steps = len(self._demand.millicores)
        result = replay(self._demand, setup, give_up=self._risk * steps)
        if len(result.pods) < steps or likely_overload(result, self._demand.step) > self._risk:
            return None
        reserved = sum(result.pods) * (request + self._untuned)
        return _Trial(reserved, request, percent, result.most_pods, setup)
