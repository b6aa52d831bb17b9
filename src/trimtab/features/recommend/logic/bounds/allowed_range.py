"""How a bound may move one container's figures without undoing what sizing promised."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.base.resources import Resource, Resources, Side, round_down, round_up
from trimtab.k8s.admission import largest_limit, smallest_request
from trimtab.k8s.snapshot import LimitRange
from trimtab.sizing.limits import has_whole_cores
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import ContainerSize, minimum_change


@dataclass(frozen=True)
class Leeway:
    now: Resources
    sized: ContainerSize
    guaranteed: bool
    limit_ranges: Sequence[LimitRange]  # those for containers
    settings: Settings

    def clamped(
        self, size: Resources, resource: Resource, least: float = 0, most: float = math.inf
    ) -> Resources:
        """Where that takes a step that is not allowed, the figure stays outside the range."""
        if self._whole(resource):
            least = math.ceil(least)
            most = max(1, math.floor(most)) if most < math.inf else most

        def into(side: Side, most: float) -> float | None:
            amount, now = size[side][resource], self.now[side][resource]
            if amount is None or least <= amount <= most:
                return amount
            moved = max(least, min(amount, most))
            if now is not None and least <= now <= most and self._trifling(resource, now, moved):
                return now
            return moved if self._may_be(side, resource, moved) else now

        limit = into("limits", most)
        request = into("requests", min(most, limit or most))
        if self.guaranteed and request != limit:
            request = limit = self.now.limits[resource]
        return size.replace(resource, request, limit)

    def within_ratio(self, size: Resources, resource: Resource, ratio: float) -> Resources:
        request, limit = size.requests[resource], size.limits[resource]
        if not request or not limit or self.guaranteed:
            return size
        if resource in self.sized.fixed:
            return size.replace(resource, request, self._limit_for(resource, request, limit))
        least = smallest_request(resource, limit, ratio)
        return self.clamped(size, resource, least) if request < least else size

    def partway(
        self, size: Resources, side: Side, resource: Resource, share: float, *, rising: bool
    ) -> Resources:
        """With only this share of an increase or, unless `rising`, of a reduction."""
        start, goal = self.now[side][resource], size[side][resource]
        if share >= 1 or goal is None or goal == start or (goal > (start or 0)) != rising:
            return size
        between = (start or 0) + share * (goal - (start or 0))
        if self._whole(resource):
            between = (math.floor if rising else math.ceil)(between)
        if rising:
            amount = max(round_down(resource, between), start or 0) or start
        else:
            amount = min(round_up(resource, between), start or 0)
        amount = self._or_now("limits" if self.guaranteed else side, resource, amount)
        request, limit = size.requests[resource], size.limits[resource]
        if self.guaranteed:
            request = limit = amount
        elif side == "limits":
            limit = amount
        else:
            request, limit = amount, amount and limit and self._limit_for(resource, amount, limit)
            limit = limit or size.limits[resource]
        if request and limit and request > limit:
            request = self._or_now("requests", resource, limit)
        return size.replace(resource, request, limit)

    def _limit_for(self, resource: Resource, request: float, wanted: float) -> float | None:
        """As much of a raise as every limit-to-request ratio leaves for this request."""
        limit = max(wanted, request)
        for each in self.limit_ranges:
            if ratio := each.max_ratio[resource]:
                most = largest_limit(resource, request, ratio)
                limit = min(limit, max(most, self.now.limits[resource] or 0))
        return limit if limit == wanted else self._or_now("limits", resource, limit)

    def _or_now(self, side: Side, resource: Resource, amount: float | None) -> float | None:
        now = self.now[side][resource]
        if now is None or amount is None:
            return amount
        worthwhile = not self._trifling(resource, now, amount)
        return amount if worthwhile and self._may_be(side, resource, amount) else now

    def _may_be(self, side: Side, resource: Resource, amount: float) -> bool:
        lower = amount < (self.now[side][resource] or 0)
        if lower and resource not in self.sized.may_lower:
            return False
        if side == "requests":
            return resource not in self.sized.fixed
        safe = resource == "cpu" or amount > self.sized.memory_seen
        return safe and self.settings.limits != "keep"

    def _trifling(self, resource: Resource, now: float, amount: float) -> bool:
        """After a kill, whatever more memory a bound allows is worth a rollout."""
        urgent = resource == "memory" and self.sized.oom_killed and amount > now
        return abs(amount - now) < minimum_change(resource, 0 if urgent else now, self.settings)

    def _whole(self, resource: Resource) -> bool:
        return self.guaranteed and has_whole_cores(resource, self.now.requests[resource])
