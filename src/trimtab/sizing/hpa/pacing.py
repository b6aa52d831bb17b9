"""Reproduces one sync of the HPA controller, from the metrics' proposals to the replica count."""

import math
from typing import Literal, NamedTuple

from trimtab.k8s.autoscaling import Autoscaler, Rules
from trimtab.sizing.hpa.observed import Controller

LimitReason = Literal["ScaleUpLimit", "ScaleDownLimit", "TooManyReplicas", "TooFewReplicas"]


class Paced(NamedTuple):
    """The replica count that is allowed, and the limit that decided it, if one did."""

    replicas: int
    stabilized: int  # after the stabilization windows, before the limits
    limit: LimitReason | None = None


class Pacer:
    """Applies an HPA's stabilization windows, policies and bounds, and keeps their state."""

    def __init__(self, autoscaler: Autoscaler, flags: Controller) -> None:
        self._min, self._max = autoscaler.min_replicas, autoscaler.max_replicas
        self._behavior = behavior = autoscaler.behavior
        # Without `behavior` the window includes its edge.
        self.up_window, self.down_window = 0, flags.downscale_window + 1
        self.periods: set[int] = set()
        if behavior:
            down = behavior.down.window
            self.up_window = behavior.up.window or 0
            self.down_window = flags.downscale_window if down is None else down
            policies = *behavior.up.policies, *behavior.down.policies
            self.periods = {each.period for each in policies}
        self._longest = max(self.up_window, self.down_window)
        self._recommended: dict[int, int] = {}  # when each count was last recommended
        self._rescales: list[tuple[int, int]] = []  # when, and by how many

    def wished(self, time: int, replicas: int) -> None:
        self._recommended[replicas] = time

    def rescaled(self, time: int, change: int) -> None:
        """Records a scale event, in place of an expired one of its direction if there is one.

        The controller does the same, although the other direction's policies may still count it.
        """
        if not (self._behavior and change):
            return
        rules = self._behavior.up if change > 0 else self._behavior.down
        oldest = time - max(policy.period for policy in rules.policies)
        stale = [i for i, (at, by) in enumerate(self._rescales) if by * change > 0 and at < oldest]
        if stale:
            self._rescales[stale[-1]] = time, change
        else:
            self._rescales.append((time, change))

    def pace(self, now: int, current: int, wanted: int) -> Paced:
        """Records a recommendation, and returns how far the controller may follow it now."""
        low = high = wanted
        for replicas, time in list(self._recommended.items()):
            age = now - time
            if age >= self._longest:
                del self._recommended[replicas]
            elif replicas > high and age < self.down_window:
                high = replicas
            elif replicas < low and age < self.up_window:
                low = replicas
        self._recommended[wanted] = now
        if not self._behavior:
            if high < self._min:
                return Paced(self._min, high, "TooFewReplicas")
            return self._scale_up(high, max(2 * current, 4))
        stable = min(max(current, low), high)
        if stable > current:
            allowed = self._rate_limit(self._behavior.up, now, current, 1)
            return self._scale_up(stable, max(current, allowed))
        if stable < current:
            allowed = self._rate_limit(self._behavior.down, now, current, -1)
            return self._scale_down(stable, min(current, allowed))
        return Paced(current, stable)

    def next_lapse(self, now: int, wanted: int) -> float:
        """Returns when something next leaves a window, if the recommendation stays `wanted`."""
        soonest = math.inf
        for replicas, time in self._recommended.items():
            expiry = time + (self.down_window if replicas > wanted else self.up_window)
            if replicas != wanted and now < expiry < soonest:
                soonest = expiry
        for time, _ in self._rescales:
            for period in self.periods:
                if now < time + period < soonest:
                    soonest = time + period
        return soonest

    def _scale_up(self, stable: int, allowed: int) -> Paced:
        if stable <= allowed and stable <= self._max:
            return Paced(stable, stable)
        if allowed < self._max:
            return Paced(allowed, stable, "ScaleUpLimit")
        return Paced(self._max, stable, "TooManyReplicas")

    def _scale_down(self, stable: int, allowed: int) -> Paced:
        if stable >= allowed and stable >= self._min:
            return Paced(stable, stable)
        if allowed > self._min:
            return Paced(allowed, stable, "ScaleDownLimit")
        return Paced(self._min, stable, "TooFewReplicas")

    def _rate_limit(self, rules: Rules, now: int, current: int, sign: int) -> int:
        if rules.select == "Disabled":
            return current
        limits = []
        for policy in rules.policies:
            base = current - sum(by for time, by in self._rescales if now - time < policy.period)
            if policy.type == "Pods":
                limits.append(base + sign * policy.value)
            else:
                whole = math.ceil if sign > 0 else math.trunc
                limits.append(whole(base * (1 + sign * policy.value / 100)))
        return max(limits) if (sign > 0) == (rules.select != "Min") else min(limits)
