"""Defines the parts of a Policy and the ClusterPolicy that do not come from options.

Most fields are declared as options, so policy_specs.py in `recommend` and `operator` has the specs.
"""

from typing import Annotated, Any, Literal

from msgspec import Struct, field

from trimtab.base.values import cel, string

GROUP_VERSION = "trimtab.dev/v1"
CLUSTER_POLICY = "default"

Mode = Literal["Recommend", "Ignore", "AtCreation", "InPlace"]
FeatureMode = Literal["Disabled", "Report", "Act"]


class CustomResourcePart(Struct, frozen=True, rename="camel", omit_defaults=True):
    """This is the base class of every part of a custom resource."""


class Spec(CustomResourcePart, frozen=True, forbid_unknown_fields=True):
    """Part of a spec. It refuses unknown fields, since one from a newer trimtab may restrict."""


_LabelValue = Annotated[str, {"maxLength": 63}]
_VALUES_RULE = cel(
    "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "In and NotIn need values, and the other operators take none",
)
_SELECTOR_RULE = cel(
    "has(self.matchLabels) || has(self.matchExpressions)",
    "put the labels under matchLabels, or leave the selector out",
)


class Expression(Spec, frozen=True):
    key: Annotated[str, string(317)]
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Annotated[tuple[_LabelValue, ...], {"maxItems": 100}] = ()


_Expressions = tuple[Annotated[Expression, _VALUES_RULE], ...]


class PolicySelector(Spec, frozen=True):
    match_labels: Annotated[dict[str, _LabelValue], {"maxProperties": 50}] = {}
    """Labels that must all be there."""
    match_expressions: Annotated[_Expressions, {"maxItems": 50}] = ()
    """Requirements that must all hold."""


SelectorField = Annotated[PolicySelector | None, _SELECTOR_RULE]


class Scope(CustomResourcePart, frozen=True):
    """Says which workloads a Policy selects. It can be read even if the rest is invalid."""

    selector: PolicySelector | None = None
    workloads: tuple[str, ...] = ()


class StatusCondition(CustomResourcePart, frozen=True):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    observed_generation: Annotated[int | None, {"format": "int64"}] = None
    last_transition_time: Annotated[str, {"format": "date-time"}] = ""


_REQUIRED = {"required": ["type", "status", "reason", "message", "lastTransitionTime"]}
Conditions = Annotated[
    tuple[Annotated[StatusCondition, _REQUIRED], ...],
    {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
]


class Finding(CustomResourcePart, frozen=True):
    code: str
    """For programs."""
    message: str
    """For people, with the figures as they were when it was written."""
    subject: str = ""
    """A node or a pod. Absent for the whole round."""


class PolicyStatus(CustomResourcePart, frozen=True):
    """The status of both kinds. Only a Policy has `workloads`, and only the other has findings."""

    observed_generation: Annotated[int | None, {"format": "int64"}] = None
    """The generation of the spec that this status describes."""
    conditions: Conditions = ()
    workloads: int | None = None
    """How many workloads it governs."""
    rebalance: tuple[Finding, ...] = ()
    """What the last cycle found, up to 20."""
    pressure: tuple[Finding, ...] = ()
    """What the last round found, up to 20."""


class CustomResourceMetadata(CustomResourcePart, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""


class PolicyObject(CustomResourcePart, frozen=True):
    """A Policy or a ClusterPolicy. It stays raw, so that an invalid one still gets a status."""

    metadata: CustomResourceMetadata
    spec: dict[str, Any] = field(default_factory=dict)
    status: dict[str, Any] = field(default_factory=dict)
