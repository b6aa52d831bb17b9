"""Decides whether a workload gets a new setup, and which sizes of pod the search tries for it."""

import math
from typing import NamedTuple

import numpy as np

from trimtab.base.series import Array
from trimtab.features.autoscale.logic.offers import BoundedPod, PodBounds
from trimtab.features.autoscale.logic.replay import Demand
from trimtab.features.autoscale.logic.tuning import SetupSearch, Trial, requests_between

_BUSY = 0.95  # the quantile of a pod's usage from which the sizes are derived
_HEADROOM = 1.25  # of a larger request, over what its pod has to serve
_LEAST_GAIN = 0.01  # of the cost, for trying smaller pods again


class Choice(NamedTuple):
    """The setup that the search found, with its pod."""

    trial: Trial
    pod: BoundedPod


class PodChooser:
    """Searches a range of pod sizes. `least_request` is --min-request in millicores, or 0."""

    def __init__(
        self, search: SetupSearch, bounds: PodBounds, demand: Demand, least_request: int
    ) -> None:
        self._search, self._bounds, self._least_request = search, bounds, least_request
        self._load = np.asarray(demand.millicores)

    def choose(self, pods: Array, below: float, min_change: float) -> Choice | None:
        """Returns the cheapest setup that costs less than `below`, given each step's past `pods`.

        Nothing shows that a pod can use more CPU than it requests today, so larger pods are tried
        only if `below` is infinite, which says that today's setup cannot stay.
        """
        today = self._bounds.nearest(None).offer
        smallest, largest = self._smallest(pods), today.request
        if below == math.inf:
            needed = max(self._busy(pods), self._load.max() / max(1, today.most_replicas))
            largest = max(largest, round(needed * _HEADROOM))
        best = self._between(smallest, largest, below)
        # A later run starts from the proposal's pods, and may halve them again. What it would find
        # is taken now, with a margin, so that the workload is changed only once.
        gain = max(min_change / 2, _LEAST_GAIN)
        while best:
            smallest = min(smallest, self._smallest(best.trial.replayed.pods))
            better = self._between(smallest, best.pod.offer.request, best.trial.cost * (1 - gain))
            if not better:
                break
            best = better
        return best

    def smallest_pod(self, pods: Array) -> BoundedPod:
        """Returns the smallest pod that `choose` tries at first."""
        return self._bounds.nearest(self._smallest(pods))

    def _busy(self, pods: Array) -> float:
        return float(np.quantile(self._load / pods, _BUSY))

    def _smallest(self, pods: Array) -> int:
        """Returns half of a busy pod's usage, since each pod has costs that no replay can see."""
        return self._least_request or max(1, round(self._busy(pods) / 2))

    def _between(self, smallest: int, largest: int, below: float) -> Choice | None:
        nearest, today = self._bounds.nearest, self._bounds.nearest(None)
        ends = nearest(smallest), nearest(max(smallest, largest))
        low, high = sorted(max(1, each.offer.request) for each in ends)
        # The ends come first, because their notes say which bound stopped them.
        tried = [*ends, *map(nearest, requests_between(low, high)[1:-1])]
        if low <= today.offer.request <= high:
            tried.append(today)
        pods = {each.offer: each for each in reversed(tried) if each.offer.request}
        # Of two sizes that cost the same, today's needs no rollout.
        offers = sorted(pods, key=lambda offer: (offer != today.offer, -offer.request))
        trial = self._search.cheapest(offers, below)
        return trial and Choice(trial, pods[trial.offer])
