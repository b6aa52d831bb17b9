"""Turns Policies and the ClusterPolicy into settings, through the same parsers as the flags."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar, get_args

import msgspec
from msgspec.structs import asdict

from trimtab.base.errors import InputError
from trimtab.cluster.guard.model import Rules
from trimtab.cluster.guard.options import GuardOptions
from trimtab.features.pressure import settings as pressure
from trimtab.features.pressure.options import PressureOptions
from trimtab.features.rebalance import settings as rebalancing
from trimtab.features.rebalance.options import RebalanceOptions
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.crds.automation import AutomatedMode
from trimtab.k8s.crds.policies import Mode, PolicyObject, PolicySelector, Spec, StatusCondition
from trimtab.k8s.workloads import Workload
from trimtab.operator.automation.logic.settings import AutomationSettings, read_automation
from trimtab.operator.logic.scopes import PolicyScope, matching_policies, requirements, scope_of
from trimtab.operator.logic.statuses import condition
from trimtab.operator.policy_specs import (
    FIELD_BY_FLAG,
    ClusterPolicySpec,
    PolicySpec,
    PressureSpec,
    SizingSpec,
)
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


class EffectiveClusterPolicy(NamedTuple):
    """The parsed ClusterPolicy and its guard rules. With a `problem`, nothing may be acted on."""

    spec: ClusterPolicySpec
    rules: Rules
    problem: str | None = None


class Policies:
    """Resolves each workload's settings from a snapshot of all policies. Any thread may use it."""

    def __init__(
        self,
        cluster: PolicyObject | None,
        policies: Iterable[PolicyObject],
        allowed: Collection[str] = (),
    ) -> None:
        self.allowed, spec = allowed, cluster.spec if cluster else {}
        self.cluster = _effective_cluster_policy(spec)
        try:
            with _naming("spec.defaults"):
                self._default = _effective_policy(
                    None, _read(spec.get("defaults", {}), SizingSpec), SizingSpec()
                )
        except InputError as error:
            self._default = _invalid(None, f"the ClusterPolicy is invalid: {error}")
        self._scopes: dict[str, list[PolicyScope]] = defaultdict(list)
        self._effective: dict[tuple[str, str], EffectivePolicy] = {}
        # By namespace, and then by Policy name.
        self._automation: dict[str, dict[str | None, AutomationSettings]] = {}
        for policy in policies:
            scope = scope_of(policy)
            self._scopes[scope.namespace].append(scope)
            self._effective[scope.namespace, scope.policy] = self._resolve(policy, scope)

    def effective(self, workload: Workload) -> EffectivePolicy:
        names = self.matching(workload)
        return self._effective[workload.namespace, names[0]] if names else self._default

    def automation_of(self, workload: Workload) -> AutomationSettings | None:
        """Returns a workload's automation settings, or None if no Policy automates it."""
        automated = self._automation.get(workload.namespace)
        return automated.get(self.effective(workload).policy) if automated else None

    def automates(self, namespace: str) -> bool:
        return namespace in self._automation

    def matching(self, workload: Workload) -> list[str]:
        return matching_policies(self._scopes.get(workload.namespace, ()), workload)

    def ready(self, policy: PolicyObject) -> StatusCondition:
        """Returns the Ready condition of a Policy or ClusterPolicy in this snapshot."""
        key = policy.metadata.namespace, policy.metadata.name
        if problem := self._effective[key].problem if key[0] else self.cluster.problem:
            return condition("Ready", False, "Invalid", problem)
        automated = key[0] and self._effective[key].mode in get_args(AutomatedMode)
        if automated and "automation" not in self.allowed:
            message = "It only recommends; to automate, set the Helm value automation.enabled=true."
            return condition("Ready", False, "NotAllowed", message)
        return condition("Ready", True, "Accepted", "It is in force.")

    def count(self, *, valid: bool) -> int:
        return sum((each.problem is None) == valid for each in self._effective.values())

    def _resolve(self, policy: PolicyObject, scope: PolicyScope) -> EffectivePolicy:
        try:
            with _naming("spec"):
                if scope.problem:
                    raise InputError(scope.problem)
                spec = _read(policy.spec, PolicySpec)
                effective = _effective_policy(
                    scope.policy, spec, _read(self._default.given, SizingSpec)
                )
                automation = None
                if spec.mode == "AtCreation" or spec.mode == "InPlace":
                    automation = read_automation(spec.mode, spec.automation)
        except InputError as error:
            return _invalid(scope.policy, f"the Policy {scope.policy} is invalid: {error}")
        if self._default.problem:
            return _invalid(scope.policy, self._default.problem)
        if automation and "automation" in self.allowed:
            self._automation.setdefault(scope.namespace, {})[scope.policy] = automation
        settings = None if spec.mode == "Ignore" else effective.settings
        return effective._replace(mode=spec.mode, settings=settings, spec=spec)


def rebalance_settings(spec: ClusterPolicySpec) -> rebalancing.RebalanceSettings:
    given = _options(spec.guard) | _options(spec.rebalance)
    with _naming("spec.rebalance"):
        acts = spec.rebalance.mode == "Act"
        return rebalancing.read_settings(RebalanceOptions(given | {"apply": acts, "watch": True}))


def pressure_options(spec: PressureSpec) -> PressureOptions:
    options = PressureOptions(_options(spec) | {"refresh": spec.interval})
    with _naming("spec.pressure"):
        options.check()
        pressure.read_node_settings(options), pressure.max_tainted_share(options)
        if warnings := pressure.missing_percent_warnings(options):
            raise InputError(warnings[0])
    return options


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
def _naming(path: str) -> Iterator[None]:
    """Rewrites an InputError from the block to name policy fields under `path`, not flags."""
    try:
        yield
    except InputError as error:
        message = str(error).replace("`$", f"`{path}")
        raise InputError(with_field_names(message, f"{path}.")) from None


def _read(fields: object, type: type[S]) -> S:
    try:
        return msgspec.convert(fields, type)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; fix it, or upgrade trimtab") from None


def _invalid(policy: str | None, problem: str) -> EffectivePolicy:
    return EffectivePolicy(policy, "Recommend", None, {}, problem)


def _effective_policy(policy: str | None, own: SizingSpec, defaults: SizingSpec) -> EffectivePolicy:
    given = _merged(_fields(own), _fields(defaults))
    settings = read_request(RecommendOptions(_options(_read(given, SizingSpec)))).settings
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


def _options(spec: Spec) -> dict[str, Any]:
    """Returns a spec's fields by option name, as their flags would give them."""
    options: dict[str, Any] = {}
    for name, value in asdict(spec).items():
        if isinstance(value, PolicySelector):
            options[name] = _selector_text(value)
        else:
            options |= _options(value) if isinstance(value, Spec) else {name: value}
    return options


def _selector_text(selector: PolicySelector) -> str | None:
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    clauses = requirements(selector)
    for word in (word for each in clauses for word in (each.key, *each.values)):
        if not re.fullmatch(r"[-\w./]*", word):  # it would be read as more clauses or values
            raise InputError(f"{word[:80]!r} is not a label's key or value; fix the selector")
    return ",".join(forms[e.operator].format(e.key, ",".join(e.values)) for e in clauses) or None


def _effective_cluster_policy(fields: Mapping[str, Any]) -> EffectiveClusterPolicy:
    try:
        with _naming("spec"):
            spec = _read(fields, ClusterPolicySpec)
        with _naming("spec.defaults"):
            _effective_policy(None, spec.defaults, SizingSpec())
        with _naming("spec.guard"):
            rules = Rules.of(GuardOptions(_options(spec.guard)))
        rebalance_settings(spec), pressure_options(spec.pressure)
    except InputError as error:
        return EffectiveClusterPolicy(
            ClusterPolicySpec(), Rules(), f"the ClusterPolicy is invalid: {error}"
        )
    return EffectiveClusterPolicy(spec, rules)
