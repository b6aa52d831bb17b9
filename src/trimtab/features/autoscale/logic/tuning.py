"""The request, target and replica bounds that reserve least at a given risk of overload."""

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import structs

from trimtab.base.times import DAY
from trimtab.features.autoscale.logic.replay import Demand, Replayed, Setup, replay
from trimtab.k8s.autoscaling import Metric
from trimtab.sizing.hpa.metrics import tolerance_band

_SIZES = 4  # how many requests are tried
_LOWEST_TARGET = 20  # percent of the request
_FLOORS = (0.25, 0.5, 0.75, 0.9)  # quantiles of demand for minReplicas to cover
_ROOM_TO_GROW = 1.5  # maxReplicas over the most pods in the replay
_UNBOUNDED = 2**31 - 1
_cost = operator.attrgetter("reserved")


class Freedom(NamedTuple):
    least_request: int
    most_request: int
    least_replicas: int
    beside: int = 0  # what a pod's other containers request, which stays as it is


class _Trial(NamedTuple):
    reserved: float
    request: int
    percent: int
    most_pods: int
    setup: Setup


def likely_overload(replayed: Replayed, step: int) -> float:
    """The share of time overloaded, plus its standard error from day to day.

    The cheapest setup that just met the risk was partly lucky, and would miss it in future.
    """
    days = np.array_split(replayed.overloaded, max(1, round(len(replayed.overloaded) * step / DAY)))
    shares = [day.mean() for day in days]
    doubt = np.std(shares, ddof=1) / math.sqrt(len(days)) if len(days) > 1 else shares[0]
    return float(np.mean(replayed.overloaded) + doubt)


def tune(demand: Demand, current: Setup, freedom: Freedom, risk: float) -> Setup:
    """Searches the request first, then minReplicas; for each, the highest target that is safe."""
    search = _Search(demand, current, risk, freedom.beside)
    least = freedom.least_replicas
    sizes = np.geomspace(freedom.least_request, freedom.most_request, _SIZES)
    requests = sorted({round(size) for size in sizes})
    trials = [trial for request in requests for trial in search.best(request, least)]
    request, percent = min(trials, key=_cost)[1:3] if trials else (requests[0], _LOWEST_TARGET)
    levels = np.quantile(demand.millicores, (*_FLOORS, 1 - risk, 1))
    for floor in sorted({least, *(max(least, math.ceil(level / request)) for level in levels)}):
        idle = floor * (request + freedom.beside) * len(demand.millicores)
        beaten = trials and idle >= min(map(_cost, trials))
        if not beaten and (floor > least or not trials):
            trials += search.best(request, floor, percent)
    best = min(trials, key=_cost)
    # The ceiling costs nothing until it is needed, so the capacity under it never shrinks.
    capacity = math.ceil(current.autoscaler.max_replicas * current.request / best.request)
    most = min(_UNBOUNDED, max(capacity, math.ceil(best.most_pods * _ROOM_TO_GROW)))
    return Setup(best.request, structs.replace(best.setup.autoscaler, max_replicas=most))


class _Search:
    def __init__(self, demand: Demand, current: Setup, risk: float, beside: int) -> None:
        self._demand, self._current, self._risk, self._beside = demand, current, risk, beside
        # Above this, the tolerance would let pods stay overloaded for good.
        self._highest = max(1, int(100 / tolerance_band(current.autoscaler, demand.controller)[1]))

    def best(self, request: int, floor: int, lowest: int = _LOWEST_TARGET) -> Iterator[_Trial]:
        """The safe setups met while bisecting the target, which starts at the top."""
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
        reserved = sum(result.pods) * (request + self._beside)
        return _Trial(reserved, request, percent, result.most_pods, setup)
