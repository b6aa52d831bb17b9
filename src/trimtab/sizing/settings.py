"""Holds the user's sizing options, and parses the risk from a preset, option or annotation."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from trimtab.base.resources import Amounts, Resource
from trimtab.k8s.workloads import Workload
from trimtab.sizing.risk.choice import Risk, annotated_risk
from trimtab.sizing.specification import Specification

if TYPE_CHECKING:
    from trimtab.sizing.peers.crane_settings import CraneConfig


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options that decide how containers are sized. Most match a flag of `recommend`."""

    strategy: Literal["trimtab", "crane", "vpa", "krr"]
    risk: "Risk"
    resources: tuple[Resource, ...]
    min_history: int
    minimum: Amounts
    maximum: Amounts
    min_change: float  # a share of the current request
    limits: Literal["raise", "keep", "fit"]
    allow_qos_change: bool
    oom_protection: bool
    oom_bump_ratio: float
    oom_history: int | None  # None means the whole window
    specification: tuple[Specification, ...] | None
    prices: Amounts = field(default_factory=Amounts)  # of a core-hour and a GiB-hour
    crane: "CraneConfig | None" = None
    explicit: frozenset[str] = frozenset()  # the fields that were given, and so outrank crane's

    def for_workload(self, workload: Workload) -> "Settings":
        """Applies the workload's annotations or crane rule. A bad annotation raises InputError."""
        if not self.crane:
            risk = annotated_risk(self.risk, workload.annotations)
            return self if risk == self.risk else replace(self, risk=risk)
        crane = self.crane.settings_for(workload)
        shared = ("oom_protection", "oom_bump_ratio", "oom_history", "specification")
        from_crane = {name: getattr(crane, name) for name in shared if name not in self.explicit}
        return replace(self, **from_crane)
