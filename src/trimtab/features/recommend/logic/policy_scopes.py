"""Decides which of a namespace's Policies governs a workload."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from trimtab.base.errors import InputError
from trimtab.features.recommend.logic.selection import is_named, parse_workload
from trimtab.k8s.crds.policies import PolicyObject, PolicySelector, Scope
from trimtab.k8s.selectors import equalities, matches
from trimtab.k8s.workloads import Owner, Requirement, Workload

_BUILT_IN = ("deployment", "statefulset", "daemonset", "cronjob", "replica", "rollout")


class PolicyScope(NamedTuple):
    """The workloads that a Policy selects. The narrowest Policy wins, and then the oldest."""

    breadth: int  # 0 selects by name, 1 by labels, and 2 the whole namespace
    created: str
    policy: str
    namespace: str
    labels: tuple[Requirement, ...] = ()
    names: tuple[Owner, ...] = ()
    problem: str | None = None


def requirements(selector: PolicySelector | None) -> tuple[Requirement, ...]:
    if not selector:
        return ()
    return (
        *equalities(selector.match_labels),
        *(Requirement(e.key, e.operator, e.values) for e in selector.match_expressions),
    )


def scope_of(policy: PolicyObject) -> PolicyScope:
    about = policy.metadata.creation_timestamp, policy.metadata.name, policy.metadata.namespace
    try:
        spec = msgspec.convert(policy.spec, Scope)
        labels, names = requirements(spec.selector), tuple(map(_parse_name, spec.workloads))
    except (msgspec.ValidationError, InputError) as error:
        # It may have been meant for any workload, so it takes precedence for all of them.
        return PolicyScope(-1, *about, problem=f"what it selects is unclear: {error}")
    return PolicyScope(0 if names else 1 if labels else 2, *about, labels, names)


def matching_policies(scopes: Iterable[PolicyScope], workload: Workload) -> list[str]:
    """Returns the names of the Policies that select a workload, the governing Policy first."""
    selecting = (
        each
        for each in scopes
        if each.namespace == workload.namespace
        and matches(workload.labels, each.labels)
        and (not each.names or any(is_named(workload, name) for name in each.names))
    )
    return [each.policy for each in sorted(selecting, key=lambda each: each[:3])]


def _parse_name(text: str) -> Owner:
    """Parses KIND/NAME. A name that cannot match is refused, or a broader Policy would apply."""
    name = parse_workload(text)
    if name.kind.startswith(_BUILT_IN) and name.name != name.name.lower():
        raise InputError(f"names are in lower case; write {text[:80].lower()} in spec.workloads")
    return name
