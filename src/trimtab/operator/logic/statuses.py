"""The status of a Policy and of the ClusterPolicy. Where nothing has changed it equals the old."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trimtab.base.notes import some_of
from trimtab.k8s.crds.policies import Condition, Finding, PolicyObject, PolicyStatus

MOST_FINDINGS = 20
_LONGEST_MESSAGE = 1000


class Standing(NamedTuple):
    """How one of the operator's duties is doing."""

    reason: str
    message: str
    findings: tuple[Finding, ...] = ()


_WELL = ("Sized", "Reporting", "Acting")
_WAITING = Standing("Waiting", "It has not finished a round since the spec changed.")


def condition(type: str, holds: bool, reason: str, message: str) -> Condition:
    return Condition(type, "True" if holds else "False", reason, message[:_LONGEST_MESSAGE])


def status_of(policy: PolicyObject) -> PolicyStatus:
    try:
        return msgspec.convert(policy.status, PolicyStatus)
    except msgspec.ValidationError:
        return PolicyStatus()


def policy_status(
    policy: PolicyObject, ready: Condition, contests: Iterable[Sequence[str]], now: str
) -> PolicyStatus:
    """`contests` has, for each workload, the Policies that select it with the winner first."""
    name = policy.metadata.name
    winners = Counter(each[0] for each in contests if name in each)
    governed = winners.pop(name, 0)
    overridden = condition("Overridden", False, "Alone", "It governs all that it selects.")
    if winners:
        message = f"{winners.total()} of its workloads follow {some_of(sorted(winners))} instead."
        overridden = condition("Overridden", True, "Outranked", message)
    conditions = _stamped([ready, overridden], policy, now)
    return PolicyStatus(policy.metadata.generation, conditions, governed)


def cluster_status(
    policy: PolicyObject, ready: Condition, standings: Mapping[str, Standing | None], now: str
) -> PolicyStatus:
    """By the condition's type. With None, what the last leader wrote stands for the time being.

    Messages carry figures that drift, and that alone is no change.
    """
    old, generation = status_of(policy), policy.metadata.generation
    before = {each.type: each for each in old.conditions if each.observed_generation == generation}
    findings = {"Rebalance": old.rebalance, "Pressure": old.pressure}
    conditions = [ready]
    for type, standing in standings.items():
        was = before.get(type)
        if was and not standing:
            conditions.append(was)
            continue
        reason, message, found = standing or _WAITING
        new = condition(type, reason in _WELL, reason, message)
        conditions.append(was if was and _words(was) == _words(new) else new)
        if _gist(found[:MOST_FINDINGS]) != _gist(findings.get(type, ())):
            findings[type] = found[:MOST_FINDINGS]
    stamped = _stamped(conditions, policy, now)
    return PolicyStatus(generation, stamped, None, findings["Rebalance"], findings["Pressure"])


def _words(condition: Condition) -> tuple[str, str]:
    return condition.reason, re.sub(r"[0-9.]+", "", condition.message)


def _gist(findings: Iterable[Finding]) -> set[tuple[str, str]]:
    return {(each.subject, each.code) for each in findings}


def _stamped(new: Iterable[Condition], policy: PolicyObject, now: str) -> tuple[Condition, ...]:
    since = {(e.type, e.status): e.last_transition_time for e in status_of(policy).conditions}
    return tuple(
        replace(
            each,
            observed_generation=policy.metadata.generation,
            last_transition_time=since.get((each.type, each.status), now),
        )
        for each in new
    )
