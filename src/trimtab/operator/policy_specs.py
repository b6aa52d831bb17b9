"""Defines the spec of the ClusterPolicy, whose blocks come from the features' options."""

from typing import Annotated

from trimtab.base.values import DURATION
from trimtab.cluster.guard.options import GuardOptions
from trimtab.features.pressure.options import PressureOptions
from trimtab.features.rebalance.options import RebalanceOptions
from trimtab.features.recommend.model.policy_specs import SizingSpec, with_options
from trimtab.k8s.crds.policies import FeatureMode, Spec


@with_options(GuardOptions)
class GuardSpec(Spec, frozen=True):
    pass


@with_options(RebalanceOptions, without=GuardOptions.declared)
class RebalanceSpec(Spec, frozen=True):
    mode: Annotated[FeatureMode, {"default": "Disabled"}] = "Disabled"
    """Report only shows the moves. Act evicts."""


@with_options(PressureOptions, without=GuardOptions.declared)
class PressureSpec(Spec, frozen=True):
    mode: Annotated[FeatureMode, {"default": "Disabled"}] = "Disabled"
    """Report only shows the plan. Act taints and evicts. Leaving Act lifts the taints."""
    interval: Annotated[str, DURATION.schema] = "15s"  # --refresh, with a default of its own
    """Between readings of the disks."""


class ClusterPolicySpec(Spec, frozen=True):
    defaults: SizingSpec = SizingSpec()
    """For workloads that no Policy selects, and for fields that a Policy leaves out."""
    guard: GuardSpec = GuardSpec()
    """Bounds on everything that the operator changes. No Policy can lift them."""
    rebalance: Annotated[RebalanceSpec, {"default": {}}] = RebalanceSpec()
    """Moves pods off overloaded nodes, or empties underused ones, as `trimtab rebalance` does."""
    pressure: Annotated[PressureSpec, {"default": {}}] = PressureSpec()
    """Relieves nodes whose image filesystem is nearly full, as `trimtab pressure` does."""
