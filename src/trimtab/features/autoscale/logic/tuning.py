"""Searches for the pod size and HPA settings that cost least at a given risk of overload."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from trimtab.base.resources import Amounts
from trimtab.base.times import DAY
from trimtab.features.autoscale.logic.replay import UNBOUNDED, Demand, Replayed, Setup, replay
from trimtab.k8s.autoscaling import Metric
from trimtab.sizing.hpa.metrics import tolerance_band

DEFAULT_PRICES = Amounts(0.031611, 0.004237)  # OpenCost's, of a core-hour and a GiB-hour
_SIZES = 4  # how many requests are tried
_LOWEST_TARGET = 20  # percent of the request
_FLOORS = (0.25, 0.5, 0.75, 0.9)  # quantiles of demand for minReplicas to cover
_MOST_EXCESS = 0.2  # the share of the risk by which a setup may miss it by chance
_MAX_REPLICAS_MARGIN = 1.5  # maxReplicas over the most pods in the replay


class PodOffer(NamedTuple):
    """A size of pod that the search may choose."""

    request: int  # millicores, of what the HPA measures
    price: float  # of the whole pod, in any unit
    most_replicas: int = UNBOUNDED
    limit: int = UNBOUNDED  # the usage at which one of its containers is throttled
    most_usage: int = UNBOUNDED  # the HPA must add pods before their mean usage passes this


class Trial(NamedTuple):
    """A setup that the search tried, with its replay."""

    cost: float  # the pod's price times the mean number of pods
    offer: PodOffer
    percent: int  # the target, as a share of the request or of `most_usage`
    setup: Setup
    replayed: Replayed


def hourly_cost(requests: Amounts, prices: Amounts) -> float:
    """Returns what requests cost for an hour, at the user's prices or else at the default ones."""
    prices = prices if prices.cpu or prices.memory else DEFAULT_PRICES
    cores, gibibytes = requests.cpu or 0, (requests.memory or 0) / 2**30
    return cores * (prices.cpu or 0) + gibibytes * (prices.memory or 0)


def requests_between(smallest: int, largest: int) -> list[int]:
    """Returns the CPU requests to try in a range, in ascending order."""
    return sorted({round(size) for size in np.geomspace(smallest, largest, _SIZES)})


def likely_overload(replayed: Replayed, step: int) -> float:
    """Estimates the future share of time overloaded: the replay's, plus its daily standard error.

    The cheapest setup that just met the risk was partly lucky, and would miss it in future.
    """
    return float(replayed.overloaded.mean()) + _standard_error(replayed, step)


def misses_by_chance(replayed: Replayed, step: int, risk: float) -> bool:
    """Whether a replay is over the risk by so little that other days may well be within it."""
    excess = float(replayed.overloaded.mean()) - risk
    return 0 < excess <= min(2 * _standard_error(replayed, step), _MOST_EXCESS * risk)


def _standard_error(replayed: Replayed, step: int) -> float:
    """Returns the standard error of the days' overloaded shares, or a single day's own share."""
    steps = len(replayed.overloaded)
    days = max(1, round(steps * step / DAY))
    edges = np.arange(days + 1) * steps // days
    shares = np.add.reduceat(replayed.overloaded, edges[:-1]) / np.diff(edges)
    return float(shares.std(ddof=1) / math.sqrt(days) if days > 1 else shares[0])


class SetupSearch:
    """Searches one workload's setups. `least` is the lowest minReplicas that it may choose."""

    def __init__(self, demand: Demand, current: Setup, least: int, risk: float) -> None:
        self._demand = demand._replace(millicores=np.asarray(demand.millicores, np.int64))
        self._current, self._least, self._risk = current, least, risk
        self._levels = np.quantile(self._demand.millicores, (*_FLOORS, 1 - risk, 1))
        # Above this, the tolerance would let pods stay overloaded for good.
        self._highest = max(1, int(100 / tolerance_band(current.autoscaler, demand.controller)[1]))
        self._tried: dict[tuple[PodOffer, int, int], tuple[Trial, bool]] = {}

    def cheapest(self, offers: Sequence[PodOffer], below: float = math.inf) -> Trial | None:
        """Returns the cheapest setup within the risk that costs less than `below`, if there is one.

        Of two that cost the same, the earlier offer wins.
        """
        offers = [each for each in offers if each.most_replicas >= self._least]
        best = None
        for offer in offers:
            best = self._highest_target(offer, self._least, best.cost if best else below) or best
        # Replicas that wait for a burst may allow a higher target, or be the only way to meet it.
        lowest = best.percent if best else _LOWEST_TARGET
        for offer in [best.offer] if best else offers:
            floors = {min(math.ceil(x / offer.request), offer.most_replicas) for x in self._levels}
            for floor in sorted(each for each in floors if each > self._least):
                best = (
                    self._highest_target(offer, floor, best.cost if best else below, lowest) or best
                )
        return best

    def only_capped(self, offer: PodOffer) -> Trial | None:
        """Returns today's setup held to the offer's `most_replicas`, if that is within the risk."""
        request, autoscaler, _ = self._current
        metric, floor = autoscaler.metrics[0], min(autoscaler.min_replicas, offer.most_replicas)
        if floor < self._least or offer.request != request:
            return None
        target = (
            math.ceil(request * metric.target / 100)
            if metric.goal == "Utilization"
            else metric.target
        )
        trial = self._trial(offer, floor, target, 100 * target // request)
        return trial if trial.replayed.overloaded.mean() <= self._risk else None

    def with_max_replicas(self, trial: Trial) -> Setup:
        """Returns a trial's setup with the maxReplicas to propose.

        A high maxReplicas costs nothing until it is reached, so the CPU that it allows shrinks only
        for a bound.
        """
        request, autoscaler, _ = self._current
        capacity = math.ceil(autoscaler.max_replicas * request / trial.offer.request)
        most = max(capacity, math.ceil(trial.replayed.most_pods * _MAX_REPLICAS_MARGIN))
        most = min(most, trial.offer.most_replicas)
        return trial.setup._replace(
            autoscaler=structs.replace(trial.setup.autoscaler, max_replicas=most)
        )

    def _highest_target(
        self, offer: PodOffer, floor: int, below: float, lowest: int = _LOWEST_TARGET
    ) -> Trial | None:
        """Bisects for the highest CPU target within the risk that costs less than `below`."""
        low, high = min(lowest, self._highest), self._highest
        percent, best = high, None
        while low <= high and floor * offer.price < below:
            trial, within_risk = self._try(offer, floor, percent)
            if within_risk:
                low = percent + 1
                if trial.cost < below:
                    best, below = trial, trial.cost
            elif trial.cost >= below:  # a lower target would cost more still
                break
            else:
                high = percent - 1
            percent = (low + 2 * high + 2) // 3
        return best

    def _try(self, offer: PodOffer, floor: int, percent: int) -> tuple[Trial, bool]:
        if (key := (offer, floor, percent)) not in self._tried:
            target = max(1, min(offer.request, offer.most_usage) * percent // 100)
            trial = self._trial(offer, floor, target, percent)
            within_risk = (
                trial.replayed.overloaded.mean() <= self._risk
                and likely_overload(trial.replayed, self._demand.step) <= self._risk
            )
            self._tried[key] = trial, within_risk
        return self._tried[key]

    def _trial(self, offer: PodOffer, floor: int, target: int, percent: int) -> Trial:
        old = self._current.autoscaler.metrics[0]
        autoscaler = structs.replace(
            self._current.autoscaler,
            metrics=(Metric(old.name, "AverageValue", target, old.type, old.container),),
            min_replicas=floor,
            max_replicas=offer.most_replicas,
        )
        setup = Setup(offer.request, autoscaler, offer.limit)
        result = replay(self._demand, setup)
        return Trial(float(result.pods.mean()) * offer.price, offer, percent, setup, result)
