"""Reproduces one sync of the HPA controller."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.sizing.hpa.observed import Controller, PodState, Reading, Sample, Scale, Unmeasured
from trimtab.sizing.hpa.pacing import Paced, Pacer
from trimtab.sizing.hpa.pods import PodGroups, group, readings_of
from trimtab.sizing.hpa.proposals import Proposal, band_of, from_pods, from_total

# A metric's values by pod, or its total, or the reason why the controller gets neither.
Supplied = Mapping[str, Reading] | int | Unmeasured
StopReason = Literal["zero", "out-of-bounds", "no-selector", "shared-pods", "failed"]


class Situation(NamedTuple):
    """All that the controller reads for one HPA in one sync."""

    now: int
    scale: Scale
    pods: Sequence[PodState]
    samples: Mapping[str, Sample] | Unmeasured
    supplied: Mapping[int, Supplied] = {}  # custom and external metrics, by position
    rivals: Sequence[str] = ()  # other HPAs that select some of its pods
    scaled_to_zero: bool = False  # by the HPA itself


class Outcome(NamedTuple):
    """One metric's proposal, or the problem that prevents it."""

    metric: Metric
    proposal: Proposal | None
    groups: PodGroups | None = None
    problem: str = ""


class Decision(NamedTuple):
    """The replica count that the controller sets, and how it got there."""

    replicas: int
    stop: StopReason | None = None  # why no metric decided
    outcomes: Sequence[Outcome] = ()
    wish: int | None = None  # the largest proposal
    paced: Paced | None = None


def measures(autoscaler: Autoscaler, scale: Scale) -> bool:
    """Whether the replicas are within the HPA's bounds and above 0, so that metrics are read."""
    return max(1, autoscaler.min_replicas) <= scale.replicas <= autoscaler.max_replicas


def decide(autoscaler: Autoscaler, seen: Situation, limiter: Pacer, flags: Controller) -> Decision:
    """Takes the largest of the metrics' proposals, and limits it by the HPA's behavior."""
    current = seen.scale.replicas
    if not current:
        if autoscaler.min_replicas and not seen.scaled_to_zero:
            return Decision(0, "zero")
    elif not measures(autoscaler, seen.scale):
        bound = min(max(current, autoscaler.min_replicas), autoscaler.max_replicas)
        return Decision(bound, "out-of-bounds")
    if not seen.scale.selector:
        return Decision(current, "no-selector")
    if seen.rivals:
        return Decision(current, "shared-pods")
    outcomes = [_outcome(autoscaler, i, seen, flags) for i in range(len(autoscaler.metrics))]
    proposals = [each.proposal.replicas for each in outcomes if each.proposal]
    if not proposals or (len(proposals) < len(outcomes) and max(proposals) < current):
        return Decision(current, "failed", outcomes)
    limited = limiter.pace(seen.now, current, max(proposals))
    return Decision(limited.replicas, None, outcomes, max(proposals), limited)


def _outcome(autoscaler: Autoscaler, index: int, seen: Situation, flags: Controller) -> Outcome:
    metric, band, groups = autoscaler.metrics[index], band_of(autoscaler, flags), None
    try:
        given = _of_resource(metric, seen) if metric.of_resource else seen.supplied[index]
        if isinstance(given, Unmeasured):
            raise given
        if isinstance(given, int):
            return Outcome(metric, from_total(metric, band, seen.scale, seen.pods, given))
        cpu = metric.of_resource and metric.name == "cpu"
        groups = group(seen.pods, given, seen.now, flags, cpu=cpu)
        proposal = from_pods(metric, band, seen.scale.replicas, groups, given)
        return Outcome(metric, proposal, groups)
    except Unmeasured as error:
        return Outcome(metric, None, groups, str(error))


def _of_resource(metric: Metric, seen: Situation) -> Supplied:
    if isinstance(seen.samples, Unmeasured):
        return seen.samples
    return readings_of(seen.samples, metric.name, metric.container)
