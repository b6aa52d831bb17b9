"""Builds the status of a Policy, and that of the ClusterPolicy with each cycle's findings.

A change only in a message's numbers leaves the ClusterPolicy's status equal to the old one, so that
it is not written after every cycle.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from trimtab.base.notes import Note, some_of
from trimtab.base.shares import format_share
from trimtab.base.times import format_time
from trimtab.cluster.guard.model import Outcome
from trimtab.features.pressure.logic.victims import shortage
from trimtab.features.pressure.model import MEASURES, Pressure
from trimtab.features.rebalance.model import RebalanceReport
from trimtab.k8s.crds.automation import AutomatedMode, read_status
from trimtab.k8s.crds.policies import Finding, PolicyObject, PolicyStatus, StatusCondition
from trimtab.k8s.versions import IN_PLACE_RESIZE, Version

MAX_FINDINGS = 20
_MAX_MESSAGE_LENGTH = 1000


class ReportedStatus(NamedTuple):
    """What a controller last reported, which becomes a condition of the ClusterPolicy."""

    reason: str
    message: str
    findings: tuple[Finding, ...] = ()


class InPlaceSupport(NamedTuple):
    """What the API server says about resizing pods in place."""

    version: Version | None
    serves_resize: bool  # a feature gate can turn the subresource off

    @property
    def can_resize(self) -> bool:
        return self.serves_resize and (self.version or IN_PLACE_RESIZE) >= IN_PLACE_RESIZE


_HEALTHY_REASONS = ("Sized", "Reporting", "Acting")
_WAITING = ReportedStatus("Waiting", "It has not finished a round since the spec changed.")


def condition(type: str, is_true: bool, reason: str, message: str) -> StatusCondition:
    return StatusCondition(
        type, "True" if is_true else "False", reason, message[:_MAX_MESSAGE_LENGTH]
    )


def status_of(policy: PolicyObject) -> PolicyStatus:
    try:
        return msgspec.convert(policy.status, PolicyStatus)
    except msgspec.ValidationError:
        return PolicyStatus()


def policy_status(
    policy: PolicyObject,
    ready: StatusCondition,
    matches: Iterable[Sequence[str]],
    now: str,
    at_ceiling: Sequence[str] = (),
) -> PolicyStatus:
    """Builds a Policy's status. `matches` has each workload's Policies, the governing one first.

    `at_ceiling` names the Policy's workloads that need more than their ceilings.
    """
    name = policy.metadata.name
    winners = Counter(each[0] for each in matches if name in each)
    governed = winners.pop(name, 0)
    overridden = condition("Overridden", False, "Alone", "It governs all that it selects.")
    if winners:
        message = f"{winners.total()} of its workloads follow {some_of(sorted(winners))} instead."
        overridden = condition("Overridden", True, "Outranked", message)
    conditions = [ready, overridden]
    if policy.spec.get("mode") in get_args(AutomatedMode):
        conditions.append(_ceiling_condition(at_ceiling))
    return PolicyStatus(policy.metadata.generation, _with_times(conditions, policy, now), governed)


def on_this_cluster(
    policy: PolicyObject, ready: StatusCondition, support: InPlaceSupport
) -> StatusCondition:
    """Returns a Policy's Ready condition, which is false for InPlace if pods cannot be resized."""
    if ready.status != "True" or policy.spec.get("mode") != "InPlace" or support.can_resize:
        return ready
    message = (
        f"This cluster ({support.version or 'of unknown version'}) cannot resize pods in place, "
        f"which needs Kubernetes {IN_PLACE_RESIZE} with InPlacePodVerticalScaling on. Only new "
        "pods are sized, as in the mode AtCreation; set that mode, or upgrade."
    )
    return condition("Ready", False, "CannotResize", message)


def _ceiling_condition(workloads: Sequence[str]) -> StatusCondition:
    if not workloads:
        return condition("AtCeiling", False, "BelowCeiling", "No ceiling holds a workload back.")
    message = (
        f"The ceiling holds back {some_of(sorted(workloads))}; look for a leak or a busy loop, "
        "or raise the template's resources or automation.maxGrowth."
    )
    return condition("AtCeiling", True, "NeedsMore", message)


def rollback_conditions(automation: bytes) -> tuple[StatusCondition, ...]:
    """Returns a Recommendation's condition RolledBack, if a memory limit has failed its trial."""
    status = read_status(automation) if automation else None
    if not (status and (failed := status.failed_trials)):
        return ()
    found = condition("RolledBack", True, "LimitTooLow", " ".join(each.message for each in failed))
    return (replace(found, last_transition_time=format_time(failed[0].time)),)


def cluster_status(
    policy: PolicyObject,
    ready: StatusCondition,
    statuses: Mapping[str, ReportedStatus | None],
    now: str,
) -> PolicyStatus:
    """Builds the ClusterPolicy's status from the controllers' statuses, by condition type."""
    old, generation = status_of(policy), policy.metadata.generation
    before = {each.type: each for each in old.conditions if each.observed_generation == generation}
    findings = {"Rebalance": old.rebalance, "Pressure": old.pressure}
    conditions = [ready]
    for type, status in statuses.items():
        was = before.get(type)
        if was and not status:  # until the controller reports, keep what the last leader wrote
            conditions.append(was)
            continue
        reason, message, found = status or _WAITING
        new = condition(type, reason in _HEALTHY_REASONS, reason, message)
        conditions.append(was if was and _without_numbers(was) == _without_numbers(new) else new)
        if _keys(found[:MAX_FINDINGS]) != _keys(findings.get(type, ())):
            findings[type] = found[:MAX_FINDINGS]
    stamped = _with_times(conditions, policy, now)
    return PolicyStatus(generation, stamped, None, findings["Rebalance"], findings["Pressure"])


def _without_numbers(condition: StatusCondition) -> tuple[str, str]:
    return condition.reason, re.sub(r"[0-9.]+", "", condition.message)


def _keys(findings: Iterable[Finding]) -> set[tuple[str, str]]:
    return {(each.subject, each.code) for each in findings}


def _with_times(
    new: Iterable[StatusCondition], policy: PolicyObject, now: str
) -> tuple[StatusCondition, ...]:
    since = {(e.type, e.status): e.last_transition_time for e in status_of(policy).conditions}
    return tuple(
        replace(
            each,
            observed_generation=policy.metadata.generation,
            last_transition_time=since.get((each.type, each.status), now),
        )
        for each in new
    )


def of_rebalancing(report: RebalanceReport) -> Iterator[Finding]:
    for each in report.evictions:
        where = f"From {each.node} to {each.landed or each.destination}: {each.reason}"
        yield _eviction(each.namespace, each.pod, where, made=report.applied)
    for node in report.nodes:
        if node.state_before == "over":
            loads = ", ".join(f"{k} {format_share(round(v, 2))}" for k, v in node.before.items())
            why = f"; {node.why.message}" if node.why else ""
            yield Finding("overloaded", loads + why, f"node/{node.name}")
    yield from _of_notes(report.notes, "", report.applied)


def of_pressure(report: Pressure) -> Iterator[Finding]:
    for each in report.evictions:
        where = f"From {each.node}: {each.reason}"
        yield _eviction(each.namespace, each.pod, where, made=each.was_sent)
    for node in report.nodes:
        if node.verdict == "pressure":
            measure = next(each for each in MEASURES if node[each].shortfall)
            yield Finding("pressure", shortage(node, measure), f"node/{node.name}")
    for node in report.nodes:
        yield from _of_notes(node.notes, f"node/{node.name}", report.applied)
    yield from _of_notes(report.notes, "", report.applied)


def _eviction(namespace: str, pod: str, message: str, *, made: bool) -> Finding:
    return Finding("evicted" if made else "would-evict", message, f"pod/{namespace}/{pod}")


def _of_notes(notes: Iterable[Note], subject: str, acts: bool) -> Iterator[Finding]:
    """Turns notes into findings. Report mode omits `forbidden` notes, as they are expected."""
    for note in notes:
        if acts or note.code != Outcome.FORBIDDEN.value:
            yield Finding(note.code, note.message, subject)
