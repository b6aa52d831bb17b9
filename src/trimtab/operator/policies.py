"""Turns Policies and the ClusterPolicy into settings, through the same parsers as the flags."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, get_args

from trimtab.base.errors import InputError
from trimtab.cluster.guard.model import Rules
from trimtab.cluster.guard.options import GuardOptions
from trimtab.features.pressure import settings as pressure
from trimtab.features.pressure.options import PressureOptions
from trimtab.features.rebalance import settings as rebalancing
from trimtab.features.rebalance.options import RebalanceOptions
from trimtab.features.recommend.logic.policy_scopes import PolicyScope
from trimtab.features.recommend.model.policy_specs import PolicySpec, SizingSpec
from trimtab.features.recommend.workflow.policies import (
    EffectivePolicy,
    SizingPolicies,
    effective_policy,
    naming_fields,
    read_spec,
    spec_options,
    with_field_names,
)
from trimtab.k8s.crds.automation import AutomatedMode
from trimtab.k8s.crds.policies import PolicyObject, StatusCondition
from trimtab.k8s.workloads import Workload
from trimtab.operator.automation.logic.settings import AutomationSettings, read_automation
from trimtab.operator.logic.statuses import condition
from trimtab.operator.policy_specs import (
    ClusterPolicySpec,
    PressureSpec,
)

__all__ = [
    "EffectiveClusterPolicy",
    "EffectivePolicy",
    "Policies",
    "pressure_options",
    "rebalance_settings",
    "with_field_names",
]


class EffectiveClusterPolicy(NamedTuple):
    """The parsed ClusterPolicy and its guard rules. With a `problem`, nothing may be acted on."""

    spec: ClusterPolicySpec
    rules: Rules
    problem: str | None = None


class Policies(SizingPolicies):
    """Adds automation and the ClusterPolicy's blocks to SizingPolicies. Any thread may use it."""

    def __init__(
        self,
        cluster: PolicyObject | None,
        policies: Iterable[PolicyObject],
        allowed: Collection[str] = (),
    ) -> None:
        self.allowed = allowed
        self.cluster = _effective_cluster_policy(cluster.spec if cluster else {})
        # By namespace, and then by Policy name.
        self._automation: dict[str, dict[str | None, AutomationSettings]] = {}
        super().__init__(cluster, policies)

    def automation_of(self, workload: Workload) -> AutomationSettings | None:
        """Returns a workload's automation settings, or None if no Policy automates it."""
        automated = self._automation.get(workload.namespace)
        return automated.get(self.effective(workload).policy) if automated else None

    def automates(self, namespace: str) -> bool:
        return namespace in self._automation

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

    def _accept(self, scope: PolicyScope, spec: PolicySpec) -> None:
        if spec.mode == "AtCreation" or spec.mode == "InPlace":
            automation = read_automation(spec.mode, spec.automation)
            if "automation" in self.allowed and not self._default.problem:
                self._automation.setdefault(scope.namespace, {})[scope.policy] = automation


def rebalance_settings(spec: ClusterPolicySpec) -> rebalancing.RebalanceSettings:
    given = spec_options(spec.guard) | spec_options(spec.rebalance)
    with naming_fields("spec.rebalance"):
        acts = spec.rebalance.mode == "Act"
        return rebalancing.read_settings(RebalanceOptions(given | {"apply": acts, "watch": True}))


def pressure_options(spec: PressureSpec) -> PressureOptions:
    options = PressureOptions(spec_options(spec) | {"refresh": spec.interval})
    with naming_fields("spec.pressure"):
        options.check()
        pressure.read_node_settings(options), pressure.max_tainted_share(options)
        if warnings := pressure.missing_percent_warnings(options):
            raise InputError(warnings[0])
    return options


def _effective_cluster_policy(fields: Mapping[str, Any]) -> EffectiveClusterPolicy:
    try:
        with naming_fields("spec"):
            spec = read_spec(fields, ClusterPolicySpec)
        with naming_fields("spec.defaults"):
            effective_policy(None, spec.defaults, SizingSpec())
        with naming_fields("spec.guard"):
            rules = Rules.of(GuardOptions(spec_options(spec.guard)))
        rebalance_settings(spec), pressure_options(spec.pressure)
    except InputError as error:
        return EffectiveClusterPolicy(
            ClusterPolicySpec(), Rules(), f"the ClusterPolicy is invalid: {error}"
        )
    return EffectiveClusterPolicy(spec, rules)
