"""Builds the status of a Policy and of the ClusterPolicy.

A change only in a message's numbers leaves the ClusterPolicy's status equal to the old one, so that
it is not written after every cycle.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trimtab.base.notes import some_of
from trimtab.k8s.crds.policies import Finding, PolicyObject, PolicyStatus, StatusCondition

MAX_FINDINGS = 20
_MAX_MESSAGE_LENGTH = 1000


class ReportedStatus(NamedTuple):
    """What a controller last reported, which becomes a condition of the ClusterPolicy."""

    reason: str
    message: str
    findings: tuple[Finding, ...] = ()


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
    policy: PolicyObject, ready: StatusCondition, matches: Iterable[Sequence[str]], now: str
) -> PolicyStatus:
    """Builds a Policy's status. `matches` has each workload's Policies, the governing one first."""
    name = policy.metadata.name
    winners = Counter(each[0] for each in matches if name in each)
    governed = winners.pop(name, 0)
    overridden = condition("Overridden", False, "Alone", "It governs all that it selects.")
    if winners:
        message = f"{winners.total()} of its workloads follow {some_of(sorted(winners))} instead."
        overridden = condition("Overridden", True, "Outranked", message)
    conditions = _with_times([ready, overridden], policy, now)
    return PolicyStatus(policy.metadata.generation, conditions, governed)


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
