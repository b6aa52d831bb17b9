"""Reproduces one sync of the HPA controller, from the metrics' proposals to the replica count."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from trimtab.k8s.autoscaling import Autoscaler, Metric, ScalingRules
from trimtab.k8s.versions import SCALED_TO_ZERO, Version
from trimtab.sizing.hpa import metrics

LimitReason = Literal["ScaleUpLimit", "ScaleDownLimit", "TooManyReplicas", "TooFewReplicas"]


class LimitedScale(NamedTuple):
    """The replica count that is allowed, and the limit that decided it, if one did."""

    replicas: int
    stabilized: int  # after the stabilization windows, before the limits
    limit: LimitReason | None = None


class ScaleLimiter:
    """Applies an HPA's stabilization windows, policies and bounds, and keeps their state."""

    def __init__(self, autoscaler: Autoscaler, flags: metrics.HpaFlags) -> None:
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

    def record_recommendation(self, time: int, replicas: int) -> None:
        self._recommended[replicas] = time

    def record_scale_event(self, time: int, change: int) -> None:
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

    def limit(self, now: int, current: int, wanted: int) -> LimitedScale:
        """Records `wanted`, and returns the replicas that windows, policies and bounds allow."""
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
                return LimitedScale(self._min, high, "TooFewReplicas")
            return self._scale_up(high, max(2 * current, 4))
        stable = min(max(current, low), high)
        if stable > current:
            allowed = self._rate_limit(self._behavior.up, now, current, 1)
            return self._scale_up(stable, max(current, allowed))
        if stable < current:
            allowed = self._rate_limit(self._behavior.down, now, current, -1)
            return self._scale_down(stable, min(current, allowed))
        return LimitedScale(current, stable)

    def next_expiry(self, now: int, wanted: int) -> float:
        """Returns when an old recommendation or scale event next expires, or infinity if none."""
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

    def _scale_up(self, stable: int, allowed: int) -> LimitedScale:
        if stable <= allowed and stable <= self._max:
            return LimitedScale(stable, stable)
        if allowed < self._max:
            return LimitedScale(allowed, stable, "ScaleUpLimit")
        return LimitedScale(self._max, stable, "TooManyReplicas")

    def _scale_down(self, stable: int, allowed: int) -> LimitedScale:
        if stable >= allowed and stable >= self._min:
            return LimitedScale(stable, stable)
        if allowed > self._min:
            return LimitedScale(allowed, stable, "ScaleDownLimit")
        return LimitedScale(self._min, stable, "TooFewReplicas")

    def _rate_limit(self, rules: ScalingRules, now: int, current: int, sign: int) -> int:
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


# A metric's values by pod, or its total, or the reason why the controller gets neither.
MetricValues = Mapping[str, metrics.HpaReading] | int | metrics.MetricError
StopReason = Literal["zero", "out-of-bounds", "no-selector", "shared-pods", "failed"]


class HpaInputs(NamedTuple):
    """All that the controller reads for one HPA in one sync."""

    now: int
    scale: metrics.Scale
    pods: Sequence[metrics.PodState]
    samples: Mapping[str, metrics.HpaSample] | metrics.MetricError
    custom_metrics: Mapping[int, MetricValues] = {}  # custom and external metrics, by position
    overlapping_hpas: Sequence[str] = ()  # other HPAs that select some of its pods
    may_wake: bool = False  # whether the controller scales the workload up from zero replicas


class MetricOutcome(NamedTuple):
    """The replica count that one metric proposes, or the problem that prevents a proposal."""

    metric: Metric
    proposal: metrics.HpaProposal | None
    groups: metrics.PodGroups | None = None
    problem: str = ""


class HpaDecision(NamedTuple):
    """The replica count that the controller sets, and how it got there."""

    replicas: int
    stop: StopReason | None = None  # why no metric decided
    outcomes: Sequence[MetricOutcome] = ()
    recommended: int | None = None  # the largest proposal
    limited: LimitedScale | None = None


def reads_metrics(autoscaler: Autoscaler, scale: metrics.Scale) -> bool:
    """Whether the replicas are within the HPA's bounds and above 0, so that metrics are read."""
    return max(1, autoscaler.min_replicas) <= scale.replicas <= autoscaler.max_replicas


def may_wake(autoscaler: Autoscaler, version: Version | None, *, scaled_to_zero: bool) -> bool:
    """Whether the controller scales a workload up from zero. An unknown version counts as new.

    `scaled_to_zero` is the HPA's condition ScaledToZero, which says that the HPA itself removed the
    last pod. Releases without that condition wake any workload whose minReplicas is 0.
    """
    if version and version < SCALED_TO_ZERO:
        return not autoscaler.min_replicas
    return scaled_to_zero


def decide(
    autoscaler: Autoscaler, seen: HpaInputs, limiter: ScaleLimiter, flags: metrics.HpaFlags
) -> HpaDecision:
    """Returns the HPA's next replica count: the largest proposal, limited by its `behavior`."""
    current = seen.scale.replicas
    if not current:
        if not seen.may_wake:
            return HpaDecision(0, "zero")
    elif not reads_metrics(autoscaler, seen.scale):
        bound = min(max(current, autoscaler.min_replicas), autoscaler.max_replicas)
        return HpaDecision(bound, "out-of-bounds")
    if not seen.scale.selector:
        return HpaDecision(current, "no-selector")
    if seen.overlapping_hpas:
        return HpaDecision(current, "shared-pods")
    outcomes = [_outcome(autoscaler, i, seen, flags) for i in range(len(autoscaler.metrics))]
    proposals = [each.proposal.replicas for each in outcomes if each.proposal]
    if not proposals or (len(proposals) < len(outcomes) and max(proposals) < current):
        return HpaDecision(current, "failed", outcomes)
    limited = limiter.limit(seen.now, current, max(proposals))
    return HpaDecision(limited.replicas, None, outcomes, max(proposals), limited)


def _outcome(
    autoscaler: Autoscaler, index: int, seen: HpaInputs, flags: metrics.HpaFlags
) -> MetricOutcome:
    metric, band, groups = (
        autoscaler.metrics[index],
        metrics.tolerance_band(autoscaler, flags),
        None,
    )
    try:
        given = _of_resource(metric, seen) if metric.of_resource else seen.custom_metrics[index]
        if isinstance(given, metrics.MetricError):
            raise given
        if isinstance(given, int):
            return MetricOutcome(
                metric, metrics.from_total(metric, band, seen.scale, seen.pods, given)
            )
        cpu = metric.of_resource and metric.name == "cpu"
        groups = metrics.group_pods(seen.pods, given, seen.now, flags, cpu=cpu)
        proposal = metrics.from_pods(metric, band, seen.scale.replicas, groups, given)
        return MetricOutcome(metric, proposal, groups)
    except metrics.MetricError as error:
        return MetricOutcome(metric, None, groups, str(error))


def _of_resource(metric: Metric, seen: HpaInputs) -> MetricValues:
    if isinstance(seen.samples, metrics.MetricError):
        return seen.samples
    return metrics.readings_of(seen.samples, metric.name, metric.container)
