"""Stabilisation windows, rate policies and bounds: from the count that is wished to the next."""

import math
from typing import Literal, NamedTuple

from trimtab.k8s.autoscaling import Autoscaler, Rules
from trimtab.sizing.hpa.observed import Controller

Limit = Literal["ScaleUpLimit", "ScaleDownLimit", "TooManyReplicas", "TooFewReplicas"]


class Paced(NamedTuple):
    replicas: int
    stabilized: int  # after the windows, before the limits
    limit: Limit | None = None


class Pacer:
    """Holds what the controller remembers of one HPA."""

    def __init__(self, autoscaler: Autoscaler, controller: Controller) -> None:
        self._least, self._most = autoscaler.min_replicas, autoscaler.max_replicas
        self._behavior = behavior = autoscaler.behavior
        # Without `behavior` the window includes its edge.
        self.up_window, self.down_window = 0, controller.downscale_window + 1
        self.periods: set[int] = set()
        if behavior:
            down = behavior.down.window
            self.up_window = behavior.up.window or 0
            self.down_window = controller.downscale_window if down is None else down
            self.periods = {
                each.period for each in (*behavior.up.policies, *behavior.down.policies)
            }
        self._longest = max(self.up_window, self.down_window)
        self._wishes: dict[int, int] = {}  # when each count was last wished
        self._rescales: list[tuple[int, int]] = []  # when, and by how many

    def wished(self, time: int, replicas: int) -> None:
        self._wishes[replicas] = time

    def rescaled(self, time: int, change: int) -> None:
        """It replaces one that its own direction is done with, though the other may not be."""
        if not (self._behavior and change):
            return
        rules = self._behavior.up if change > 0 else self._behavior.down
        oldest = time - max(policy.period for policy in rules.policies)
        done = [i for i, (at, by) in enumerate(self._rescales) if by * change > 0 and at < oldest]
        if done:
            self._rescales[done[-1]] = time, change
        else:
            self._rescales.append((time, change))

    def pace(self, now: int, current: int, wish: int) -> Paced:
        low = high = wish
        for replicas, time in list(self._wishes.items()):
            age = now - time
            if age >= self._longest:
                del self._wishes[replicas]
            elif replicas > high and age < self.down_window:
                high = replicas
            elif replicas < low and age < self.up_window:
                low = replicas
        self._wishes[wish] = now
        if not self._behavior:
            if high < self._least:
                return Paced(self._least, high, "TooFewReplicas")
            return self._rise(high, max(2 * current, 4))
        stable = min(max(current, low), high)
        if stable > current:
            return self._rise(stable, max(current, self._reach(self._behavior.up, now, current, 1)))
        if stable < current:
            reach = self._reach(self._behavior.down, now, current, -1)
            return self._fall(stable, min(current, reach))
        return Paced(current, stable)

    def next_lapse(self, now: int, wish: int) -> float:
        """The next time at which something leaves a window, if `wish` goes on being wished."""
        soonest = math.inf
        for replicas, time in self._wishes.items():
            lapse = time + (self.down_window if replicas > wish else self.up_window)
            if replicas != wish and now < lapse < soonest:
                soonest = lapse
        for time, _ in self._rescales:
            for period in self.periods:
                if now < time + period < soonest:
                    soonest = time + period
        return soonest

    def _rise(self, stable: int, reach: int) -> Paced:
        if stable <= reach and stable <= self._most:
            return Paced(stable, stable)
        if reach < self._most:
            return Paced(reach, stable, "ScaleUpLimit")
        return Paced(self._most, stable, "TooManyReplicas")

    def _fall(self, stable: int, reach: int) -> Paced:
        if stable >= reach and stable >= self._least:
            return Paced(stable, stable)
        if reach > self._least:
            return Paced(reach, stable, "ScaleDownLimit")
        return Paced(self._least, stable, "TooFewReplicas")

    def _reach(self, rules: Rules, now: int, current: int, sign: int) -> int:
        if rules.select == "Disabled":
            return current
        reaches = []
        for policy in rules.policies:
            base = current - sum(by for time, by in self._rescales if now - time < policy.period)
            if policy.type == "Pods":
                reaches.append(base + sign * policy.value)
            else:
                whole = math.ceil if sign > 0 else math.trunc
                reaches.append(whole(base * (1 + sign * policy.value / 100)))
        return max(reaches) if (sign > 0) == (rules.select != "Min") else min(reaches)
