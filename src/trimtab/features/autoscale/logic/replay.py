"""Replays a workload's CPU demand through its HPA.

A search replays weeks of demand dozens of times, so the loop is compiled, and cannot call the
controller's rules in sizing/hpa. It restates those that one CPU metric needs, and a seeded test
compares the two, sync by sync.
"""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from trimtab.base.compiling import compiled, inlined
from trimtab.base.series import Array, Ints
from trimtab.k8s.autoscaling import Autoscaler, Behavior, ScalingRules
from trimtab.sizing.hpa.controller import ScaleLimiter
from trimtab.sizing.hpa.metrics import HpaFlags, tolerance_band

UNBOUNDED = 2**31 - 1
_NEVER = 2**62


class Demand(NamedTuple):
    """A workload's CPU history, with the timings that a replay of it needs."""

    millicores: Sequence[int] | Array  # of all pods together, each held for one step
    step: int
    startup: int  # from a pod's creation until it takes load
    controller: HpaFlags = HpaFlags()


class Setup(NamedTuple):
    """A CPU request and an HPA, which together are what a replay tries out."""

    request: int  # millicores
    autoscaler: Autoscaler  # with one metric, on CPU
    limit: int = UNBOUNDED  # millicores; the HPA sees no pod use more


class Replayed(NamedTuple):
    """The result of a replay. Each array has one entry for each step of the demand."""

    pods: Array  # the mean, starting ones included
    overloaded: Array  # the share of the step in which demand exceeds the ready pods' requests
    scalings: Array
    most_pods: int


class _ReplayRules(NamedTuple):
    """An HPA and its controller's flags, as numbers for the compiled loop."""

    request: int
    limit: int
    target: int
    utilization: bool  # the target is a percentage of the request
    low: float  # this and `high` are the ends of the tolerance band
    high: float
    min_replicas: int
    max_replicas: int
    has_behavior: bool
    up_window: int
    down_window: int
    up_selects_min: bool
    down_selects_min: bool
    sync: int
    startup: int


def replay(demand: Demand, setup: Setup) -> Replayed:
    """Plays the demand through the HPA controller. Ready pods share the load evenly."""
    (request, autoscaler, limit), (millicores, step, startup, controller) = setup, demand
    metric, behavior = autoscaler.metrics[0], autoscaler.behavior or Behavior()
    limiter = ScaleLimiter(autoscaler, controller)
    rules = _ReplayRules(
        request,
        limit,
        metric.target,
        metric.goal == "Utilization",
        *tolerance_band(autoscaler, controller),
        autoscaler.min_replicas,
        autoscaler.max_replicas,
        autoscaler.behavior is not None,
        limiter.up_window,
        limiter.down_window,
        behavior.up.select == "Min",
        behavior.down.select == "Min",
        controller.sync,
        startup,
    )
    loads = np.asarray(millicores, np.int64)
    target = request * metric.target / 100 if rules.utilization else metric.target
    first = min(max(math.ceil(loads[0] / target), rules.min_replicas), rules.max_replicas)
    # A sync adds at most one entry to each list, and an entry lasts no longer than this.
    lasting = max(startup, rules.up_window, rules.down_window, *limiter.periods)
    lists = np.empty((3, 2 * (min(lasting, len(loads) * step) // controller.sync + 3), 2), np.int64)
    totals = np.zeros((3, len(loads)), np.int64)
    up, down = _policies(behavior.up), _policies(behavior.down)
    most = _play(loads, step, first, rules, up, down, lists[0], lists[1], lists[2], totals)
    return Replayed(totals[0] / step, totals[1] / step, totals[2], most)


def _policies(rules: ScalingRules) -> Array:
    """Returns a row for each policy: whether it is a percentage, its value and its period."""
    active = () if rules.select == "Disabled" else rules.policies
    rows = [(each.type != "Pods", each.value, each.period) for each in active]
    return np.array(rows, np.int64).reshape(-1, 3)


@compiled
def _play(
    loads: Ints,
    step: int,
    current: int,
    rules: _ReplayRules,
    up: Annotated[Ints, 2],
    down: Annotated[Ints, 2],
    starting: Annotated[Ints, 2],
    recommended: Annotated[Ints, 2],
    rescales: Annotated[Ints, 2],
    totals: Annotated[Ints, 2],
) -> int:
    """Fills `totals` with each step's pod time, overloaded time and scalings.

    Returns the most pods. `starting`, `recommended` and `rescales` are room for lists of a time and
    a number of pods. A sync at which neither the demand, the pods nor the controller's windows have
    changed would decide the same again, and is skipped.
    """
    most = ready = wanted = current
    sync = rules.sync
    batches = remembered = events = 0  # the lengths of the three lists
    now = due = 0  # `due` is the sync after the last one that decided
    for number in range(len(loads)):
        load, end, wake = loads[number], (number + 1) * step, now + -now % sync
        while now < end:
            if batches and starting[0, 0] <= now:
                ready, wake = ready + starting[0, 1], max(due, now + -now % sync)
                batches -= 1
                for i in range(batches):
                    starting[i, 0], starting[i, 1] = starting[i + 1, 0], starting[i + 1, 1]
            if now == wake:
                due = now + sync
                remembered = _remember(recommended, remembered, now - sync, wanted, rules)
                wanted = _proposal(load, current, ready, rules)
                low, high, expiry = _windows(recommended, remembered, now, wanted, rules)
                if rules.has_behavior:
                    allowed = min(max(current, low), high)
                    if allowed != current:
                        allowed = _rate_limited(
                            allowed, current, now, rescales, events, rules, up, down
                        )
                        expiry = now + 1  # a policy may allow more at the next sync
                else:
                    allowed = min(high, max(2 * current, 4))
                change = min(max(allowed, rules.min_replicas), rules.max_replicas) - current
                if change:
                    if rules.has_behavior:
                        events = _record(rescales, events, now, change, up if change > 0 else down)
                    current, wake = current + change, due
                    most = max(most, current)
                    totals[2, number] += 1
                    batches, ready = _resize(starting, batches, ready, change, now + rules.startup)
                else:
                    settled = current == min(max(wanted, rules.min_replicas), rules.max_replicas)
                    lapse = end if settled else min(end, expiry)
                    wake = lapse + -lapse % sync
            until = min(wake, end, starting[0, 0] if batches else end)
            totals[0, number] += current * (until - now)
            if load > ready * rules.request:
                totals[1, number] += until - now
            now = until
    return most


@inlined
def _resize(
    starting: Array, batches: int, ready: int, change: int, ready_at: int
) -> tuple[int, int]:
    """Adds or removes pods, starting ones first. Returns the list's length and the ready pods."""
    if change > 0:
        starting[batches, 0], starting[batches, 1] = ready_at, change
        return batches + 1, ready
    while change < 0 and batches:
        removed = min(-change, starting[batches - 1, 1])
        starting[batches - 1, 1] -= removed
        change += removed
        batches -= starting[batches - 1, 1] == 0
    return batches, ready + change


@inlined
def _proposal(load: int, current: int, ready: int, rules: _ReplayRules) -> int:
    """Returns the replicas that the metric asks for, as `from_sums` does."""
    load = min(load, ready * rules.limit)
    usage, each = (load * 100, rules.request) if rules.utilization else (load, 1)
    ratio, pods = usage // (ready * each) / rules.target, ready
    if current > ready and ratio > 1:  # pods that are starting count as idle
        ratio, pods = usage // (current * each) / rules.target, current
        if ratio < 1:
            return current
    return current if rules.low <= ratio <= rules.high else math.ceil(ratio * pods)


@inlined
def _remember(
    recommended: Array, length: int, time: int, replicas: int, rules: _ReplayRules
) -> int:
    """Records a recommendation, drops those that no window holds, and returns the list's length."""
    kept, oldest = 0, time - max(rules.up_window, rules.down_window)
    for i in range(length):
        if recommended[i, 0] > oldest and recommended[i, 1] != replicas:
            recommended[kept, 0], recommended[kept, 1] = recommended[i, 0], recommended[i, 1]
            kept += 1
    recommended[kept, 0], recommended[kept, 1] = time, replicas
    return kept + 1


@inlined
def _windows(
    recommended: Array, length: int, now: int, wanted: int, rules: _ReplayRules
) -> tuple[int, int, int]:
    """Returns the windows' lowest and highest recommendation, and when either may next change."""
    low = high = wanted
    low_until = high_until = _NEVER
    for i in range(length):
        time, replicas = recommended[i, 0], recommended[i, 1]
        if replicas > high and now - time < rules.down_window:
            high, high_until = replicas, time + rules.down_window
        elif replicas < low and now - time < rules.up_window:
            low, low_until = replicas, time + rules.up_window
    return low, high, min(low_until, high_until)


@inlined
def _rate_limited(
    stable: int,
    current: int,
    now: int,
    rescales: Array,
    events: int,
    rules: _ReplayRules,
    up: Array,
    down: Array,
) -> int:
    """Returns how near to `stable` the scaling policies allow the replicas to come now."""
    sign, policies = (1, up) if stable > current else (-1, down)
    selects_min = rules.up_selects_min if sign > 0 else rules.down_selects_min
    furthest = 0
    for i in range(len(policies)):
        base, value = current, policies[i, 1]
        for event in range(events):
            if now - rescales[event, 0] < policies[i, 2]:
                base -= rescales[event, 1]
        limit = base + sign * value
        if policies[i, 0]:
            scaled = base * (1 + sign * value / 100)
            limit = math.ceil(scaled) if sign > 0 else int(scaled)
        distance = sign * (limit - current)
        if i == 0 or (distance < furthest if selects_min else distance > furthest):
            furthest = distance
    return current + sign * min(max(furthest, 0), abs(stable - current))


@inlined
def _record(rescales: Array, events: int, now: int, change: int, policies: Array) -> int:
    """Records a scale event as `ScaleLimiter` does, and returns the list's length."""
    longest, place = 0, events
    for i in range(len(policies)):
        longest = max(longest, policies[i, 2])
    for event in range(events):
        if rescales[event, 1] * change > 0 and rescales[event, 0] < now - longest:
            place = event
    rescales[place, 0], rescales[place, 1] = now, change
    return max(events, place + 1)
