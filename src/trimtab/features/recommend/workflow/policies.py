"""Turns Policies and the ClusterPolicy's defaults into settings, through the flags' parsers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import asdict

from trimtab.base.errors import InputError
from trimtab.features.recommend.logic.policy_scopes import (
    PolicyScope,
    matching_policies,
    requirements,
    scope_of,
)
from trimtab.features.recommend.model.policy_specs import FIELD_BY_FLAG, PolicySpec, SizingSpec
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.crds.policies import Mode, PolicyObject, PolicySelector, Spec
from trimtab.k8s.workloads import Workload
from trimtab.sizing.settings import Settings

S = TypeVar("S", bound=Spec)

_RISKS = ("cpuRisk", "memoryRisk", "horizon")


class EffectivePolicy(NamedTuple):
    """Says which Policy governs a workload, and the settings that result."""

    policy: str | None
    mode: Mode
    settings: Settings | None  # None where it is not to be sized
    given: dict[str, Any]  # the sizing fields that `settings` come from
    problem: str | None = None  # nothing may be done to it until this is fixed
    spec: PolicySpec | None = None


class SizingPolicies:
    """Resolves each workload's sizing settings from a snapshot of all policies."""

    def __init__(self, cluster: PolicyObject | None, policies: Iterable[PolicyObject]) -> None:
        defaults = cluster.spec.get("defaults", {}) if cluster else {}
        try:
            with naming_fields("spec.defaults"):
                self._default = effective_policy(
                    None, read_spec(defaults, SizingSpec), SizingSpec()
                )
        except InputError as error:
            self._default = _invalid(None, f"the ClusterPolicy is invalid: {error}")
        self._scopes: dict[str, list[PolicyScope]] = defaultdict(list)
        self._effective: dict[tuple[str, str], EffectivePolicy] = {}
        for policy in policies:
            scope = scope_of(policy)
            self._scopes[scope.namespace].append(scope)
            self._effective[scope.namespace, scope.policy] = self._resolve(policy, scope)

    def effective(self, workload: Workload) -> EffectivePolicy:
        names = self.matching(workload)
        return self._effective[workload.namespace, names[0]] if names else self._default

    def matching(self, workload: Workload) -> list[str]:
        return matching_policies(self._scopes.get(workload.namespace, ()), workload)

    def _resolve(self, policy: PolicyObject, scope: PolicyScope) -> EffectivePolicy:
        try:
            with naming_fields("spec"):
                if scope.problem:
                    raise InputError(scope.problem)
                spec = read_spec(policy.spec, PolicySpec)
                defaults = read_spec(self._default.given, SizingSpec)
                effective = effective_policy(scope.policy, spec, defaults)
                self._accept(scope, spec)
        except InputError as error:
            return _invalid(scope.policy, f"the Policy {scope.policy} is invalid: {error}")
        if self._default.problem:
            return _invalid(scope.policy, self._default.problem)
        settings = None if spec.mode == "Ignore" else effective.settings
        return effective._replace(mode=spec.mode, settings=settings, spec=spec)

    def _accept(self, scope: PolicyScope, spec: PolicySpec) -> None:
        """Lets the operator read the rest of a Policy. An InputError makes the Policy invalid."""


def with_field_names(message: str, prefix: str = "") -> str:
    """Returns the message with each command-line flag replaced by its policy field, if any."""

    def field(match: re.Match[str]) -> str:
        # Without a prefix, the message may quote a kubectl command, whose -n must stay.
        flag = "--namespace" if match[0] == "-n" and prefix else match[0]
        if flag == "--apply":
            return "the mode Act"
        return prefix + FIELD_BY_FLAG[flag] if flag in FIELD_BY_FLAG else flag

    return re.sub(r"(?<![\w'-])(?:--[a-z][-a-z]*|-n\b)", field, message)


@contextmanager
def naming_fields(path: str) -> Iterator[None]:
    """Rewrites an InputError from the block to name policy fields under `path`, not flags."""
    try:
        yield
    except InputError as error:
        message = str(error).replace("`$", f"`{path}")
        raise InputError(with_field_names(message, f"{path}.")) from None


def read_spec(fields: object, type: type[S]) -> S:
    """Converts raw fields to a spec, or raises an InputError that names the bad field."""
    try:
        return msgspec.convert(fields, type)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; fix it, or upgrade trimtab") from None


def _invalid(policy: str | None, problem: str) -> EffectivePolicy:
    return EffectivePolicy(policy, "Recommend", None, {}, problem)


def effective_policy(policy: str | None, own: SizingSpec, defaults: SizingSpec) -> EffectivePolicy:
    """Resolves a Policy's sizing fields over the defaults. A bad value is an InputError."""
    given = _merged(_fields(own), _fields(defaults))
    settings = read_request(RecommendOptions(spec_options(read_spec(given, SizingSpec)))).settings
    return EffectivePolicy(policy, "Recommend", settings, given)


def _fields(sizing: SizingSpec) -> dict[str, Any]:
    only = SizingSpec(**{name: getattr(sizing, name) for name in SizingSpec.__struct_fields__})
    return dict(msgspec.to_builtins(only))


def _merged(own: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the ClusterPolicy's sizing defaults, overridden by a Policy's own fields.

    A Policy's preset discards the defaults' risks, since they would leave it no effect.
    """
    kept = {k: v for k, v in defaults.items() if not ("preset" in own and k in _RISKS)}
    bounds: dict[str, Any] = {
        end: {**kept[end], **own[end]} for end in ("min", "max") if end in kept.keys() & own
    }
    return {**kept, **own, **bounds}


def spec_options(spec: Spec) -> dict[str, Any]:
    """Returns a spec's fields by option name, as their flags would give them."""
    options: dict[str, Any] = {}
    for name, value in asdict(spec).items():
        if isinstance(value, PolicySelector):
            options[name] = _selector_text(value)
        else:
            options |= spec_options(value) if isinstance(value, Spec) else {name: value}
    return options


def _selector_text(selector: PolicySelector) -> str | None:
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    clauses = requirements(selector)
    for word in (word for each in clauses for word in (each.key, *each.values)):
        if not re.fullmatch(r"[-\w./]*", word):  # it would be read as more clauses or values
            raise InputError(f"{word[:80]!r} is not a label's key or value; fix the selector")
    return ",".join(forms[e.operator].format(e.key, ",".join(e.values)) for e in clauses) or None
