"""Explains the HPA controller's decision in sentences, one for each step of it."""

from collections.abc import Iterator
from fractions import Fraction

from trimtab.base.notes import some_of
from trimtab.base.quantity import Quantity
from trimtab.base.resources import describe, label
from trimtab.base.times import SECOND, format_duration
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.sizing.hpa.controller import (
    HpaDecision,
    HpaInputs,
    LimitedScale,
    MetricOutcome,
    ScaleLimiter,
)
from trimtab.sizing.hpa.metrics import as_resource


def explain(
    autoscaler: Autoscaler, seen: HpaInputs, decision: HpaDecision, limiter: ScaleLimiter
) -> Iterator[str]:
    for outcome in decision.outcomes:
        yield from _metric(outcome)
    current, wanted = seen.scale.replicas, decision.recommended
    if decision.limited is None or wanted is None:
        yield stop_reason(autoscaler, seen, decision)
        return
    if len(decision.outcomes) > 1:
        yield f"The largest proposal, {wanted}, counts."
    if decision.limited.stabilized != wanted:
        way, window = (
            ("up", limiter.up_window) if wanted > current else ("down", limiter.down_window)
        )
        length = format_duration(window // SECOND * SECOND)
        yield f"It scales {way} only once that has been asked for throughout {length}."
    yield from _limit(autoscaler, current, decision.limited)
    if decision.replicas == current:
        yield f"So it holds at {current}."
    else:
        yield f"So it scales from {current} to {decision.replicas}."


def stop_reason(autoscaler: Autoscaler, seen: HpaInputs, decision: HpaDecision) -> str:
    """Explains why the HPA controller ignores the metrics, as when the workload has no replicas."""
    current = seen.scale.replicas
    match decision.stop:
        case "zero":
            waker = "KEDA wakes it" if autoscaler.scaled_object else "you scale it up"
            return f"The workload has no replicas, so the HPA rests until {waker}."
        case "out-of-bounds":
            bounds = f"{autoscaler.min_replicas} to {autoscaler.max_replicas}"
            return f"{current} is outside {bounds}, so it goes straight to {decision.replicas}."
        case "no-selector":
            return "The workload's scale has no valid selector, so the HPA cannot find its pods."
        case "shared-pods":
            return (
                f"Its pods are also those of HPA {some_of(seen.overlapping_hpas)}, so neither acts."
            )
    if any(each.proposal for each in decision.outcomes):
        return f"It never scales down while a metric fails, so it stays at {current}."
    return f"With no metric to go by, it stays at {current}."


def name_of(metric: Metric) -> str:
    resource = metric.of_resource and as_resource(metric.name)
    name = label(resource) if resource else f"metric {metric.name}"
    return f"{name} of container {metric.container}" if metric.container else name


def _amount(metric: Metric, amount: int) -> str:
    if metric.goal == "Utilization":
        return f"{amount}%"
    if resource := metric.of_resource and as_resource(metric.name):
        return describe(resource, amount / 1000)
    return str(Quantity(Fraction(amount, 1000)))


def _metric(outcome: MetricOutcome) -> Iterator[str]:
    metric, proposal, groups, problem = outcome
    name = name_of(metric)
    name = name[0].upper() + name[1:]
    if not proposal:
        yield f"{name} cannot be computed: {problem}."
        return
    unit = {"Utilization": " of the request", "AverageValue": " per pod", "Value": ""}[metric.goal]
    value, target = _amount(metric, proposal.value), _amount(metric, metric.target)
    verdict = {
        "tolerated": "which is within the tolerance",
        "plain": f"which asks for {proposal.replicas}",
        "filled": f"which asks for {proposal.replicas} once the pods below are counted",
        "damped": "which asks for no change once the pods below are counted",
    }[proposal.branch]
    yield f"{name} is {value}{unit} against a target of {target}, {verdict}."
    if not groups:
        return
    high, idle = proposal.value > metric.target, "counted as idle"
    full = (
        "counted at their whole request"
        if metric.goal == "Utilization"
        else "counted at the target"
    )
    for pods, what, treatment in (
        (groups.unready, "Starting or unready", idle if high else "left out"),
        (groups.missing, "Without metrics", idle if high else full),
        (groups.ignored, "Failed or being deleted", "left out"),
    ):
        if pods:
            yield f"{what}, and {treatment}: {some_of([pod.name for pod in pods], 3)}."


def _limit(autoscaler: Autoscaler, current: int, limited: LimitedScale) -> Iterator[str]:
    behavior = autoscaler.behavior
    if limited.limit == "TooManyReplicas":
        yield f"maxReplicas is {autoscaler.max_replicas}."
    elif limited.limit == "TooFewReplicas":
        yield f"minReplicas is {autoscaler.min_replicas}."
    elif limited.limit and not behavior:
        yield "One step may at most double the count, or reach 4."
    elif limited.limit and behavior:
        rising = limited.stabilized > current
        key, rules = ("scaleUp", behavior.up) if rising else ("scaleDown", behavior.down)
        allowed = f"allows only {limited.replicas} for now"
        yield f"behavior.{key} {'is disabled' if rules.select == 'Disabled' else allowed}."
