"""Policies and the ClusterPolicy, as charts/trimtab/crds/ defines them. They are stored formats.

A field has the name of the option that it sets, and None leaves that to its default.
"""

from typing import Any, Literal

from msgspec import Struct, field

from trimtab.k8s.crds.automation import AutomationSpec

GROUP_VERSION = "trimtab.dev/v1"
CLUSTER_POLICY = "default"

Amount = str | int
Number = str | int | float
Mode = Literal["Recommend", "Ignore", "AtCreation", "InPlace"]
Engagement = Literal["Disabled", "Report", "Act"]
# What the operator has the rights for.
FEATURES = ("rebalance-report", "rebalance", "pressure-report", "pressure", "automation")


class Stored(Struct, frozen=True, rename="camel", omit_defaults=True):
    """Part of a custom resource."""


class Spec(Stored, frozen=True, forbid_unknown_fields=True):
    """A field from a newer trimtab may be a restriction, so it is never overlooked."""


class Expression(Spec, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class LabelSelector(Spec, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class Bound(Spec, frozen=True):
    cpu: Number | None = None
    memory: Amount | None = None


class Sizing(Spec, frozen=True):
    strategy: str | None = None
    preset: str | None = None
    cpu_risk: Number | None = None
    memory_risk: Number | None = None
    horizon: str | None = None
    resources: tuple[str, ...] | None = None
    min_history: str | None = None
    min_change: Number | None = None
    limits: str | None = None
    allow_qos_change: bool | None = None
    min: Bound | None = None
    max: Bound | None = None


class Scope(Stored, frozen=True):
    """The part of a Policy that selects. It is read by itself, so that an invalid one has it."""

    selector: LabelSelector | None = None
    workloads: tuple[str, ...] = ()


class PolicySpec(Sizing, frozen=True):
    selector: LabelSelector | None = None
    workloads: tuple[str, ...] = ()
    mode: Mode = "Recommend"
    automation: AutomationSpec = AutomationSpec()


class GuardSpec(Spec, frozen=True):
    max_restarts: int | None = None
    max_restarts_per_workload: int | None = None
    max_restarts_per_node: int | None = None
    max_resizes: int | None = None
    max_resizes_per_workload: int | None = None
    max_resizes_per_node: int | None = None
    cool_down: str | None = None
    protect: tuple[str, ...] | None = None
    unprotect: tuple[str, ...] | None = None


class RebalanceSpec(Spec, frozen=True):
    mode: Engagement = "Disabled"
    interval: str | None = None
    high: str | None = None
    low: str | None = None
    pack: bool | None = None
    by: str | None = None
    scoring: str | None = None
    namespaces: tuple[str, ...] | None = None
    selector: LabelSelector | None = None
    node_selector: LabelSelector | None = None
    max_evictions: int | None = None
    min_ready: int | None = None
    allow_local_storage: bool | None = None
    smooth: str | None = None
    settle: str | None = None
    wait: str | None = None


class PressureSpec(Spec, frozen=True):
    mode: Engagement = "Disabled"
    interval: str = "15s"
    min_free: Amount | None = None
    min_inodes_free: Amount | None = None
    min_disk: Amount | None = None
    max_age: str | None = None
    hold: str | None = None
    max_tainted: Number | None = None
    min_pod_use: Amount | None = None
    min_pod_inodes: Amount | None = None
    top: int | None = None
    grace_period: str | None = None
    skip_labels: tuple[str, ...] | None = None
    skip_annotations: tuple[str, ...] | None = None


class ClusterPolicySpec(Spec, frozen=True):
    defaults: Sizing = Sizing()
    guard: GuardSpec = GuardSpec()
    rebalance: RebalanceSpec = RebalanceSpec()
    pressure: PressureSpec = PressureSpec()


class Condition(Stored, frozen=True):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    observed_generation: int | None = None
    last_transition_time: str = ""


class Finding(Stored, frozen=True):
    code: str
    message: str
    subject: str = ""


class PolicyStatus(Stored, frozen=True):
    observed_generation: int | None = None
    conditions: tuple[Condition, ...] = ()
    workloads: int | None = None  # of a Policy
    rebalance: tuple[Finding, ...] = ()  # of the ClusterPolicy, like the next
    pressure: tuple[Finding, ...] = ()


class Metadata(Stored, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""


class PolicyObject(Stored, frozen=True):
    """A Policy or a ClusterPolicy. It stays raw, so that a wrong one can be told so."""

    metadata: Metadata
    spec: dict[str, Any] = field(default_factory=dict)
    status: dict[str, Any] = field(default_factory=dict)
