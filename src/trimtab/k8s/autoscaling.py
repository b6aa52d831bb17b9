"""Defines a HorizontalPodAutoscaler's settings. Amounts are whole thousandths, as in an HPA."""

import re
from typing import Any, Literal

from msgspec import Struct

from trimtab.base.times import SECOND

MetricType = Literal["Resource", "ContainerResource", "Pods", "Object", "External"]
TargetType = Literal["Utilization", "AverageValue", "Value"]


class Metric(Struct, frozen=True):
    name: str  # the resource, or the metric
    goal: TargetType
    target: int  # a percentage for Utilization
    type: MetricType = "Resource"
    container: str | None = None

    @property
    def of_resource(self) -> bool:
        return self.type in ("Resource", "ContainerResource")


class ScalingPolicy(Struct, frozen=True):
    type: str  # Pods or Percent
    value: int
    period: int


class ScalingRules(Struct, frozen=True):
    """The scaleUp or scaleDown rules. A field that is None comes from the controller's flags."""

    policies: tuple[ScalingPolicy, ...]
    window: int | None = None
    select: str = "Max"  # or Min, or Disabled
    tolerance: float | None = None


class Behavior(Struct, frozen=True):
    up: ScalingRules = ScalingRules(
        (ScalingPolicy("Pods", 4, 15 * SECOND), ScalingPolicy("Percent", 100, 15 * SECOND)), 0
    )
    down: ScalingRules = ScalingRules((ScalingPolicy("Percent", 100, 15 * SECOND),))


class Trigger(Struct, frozen=True):
    """A ScaledObject's trigger that scales on CPU or memory."""

    index: int
    resource: str
    container: str | None
    percent: str  # of a Utilization target, else ""
    legacy: bool  # it has `metadata.type` in place of `metricType`
    average_value: int | None = None  # of an AverageValue target

    @property
    def metric(self) -> Metric | None:
        """The HPA metric that KEDA makes of the trigger, or None if KEDA refuses its value."""
        kind: MetricType = "ContainerResource" if self.container else "Resource"
        if self.average_value:
            return Metric(self.resource, "AverageValue", self.average_value, kind, self.container)
        if re.fullmatch("[0-9]{1,9}", self.percent):
            return Metric(self.resource, "Utilization", int(self.percent), kind, self.container)
        return None


class Autoscaler(Struct, frozen=True):
    """An HPA, with the triggers of the KEDA ScaledObject that manages it, if one does."""

    name: str
    metrics: tuple[Metric, ...]
    min_replicas: int = 1
    max_replicas: int = 2**31 - 1
    behavior: Behavior | None = None
    declared: tuple[dict[str, Any], ...] = ()  # spec.metrics, as it was read
    owner: str = ""  # KIND/NAME of the object that manages it
    scaled_object: str = ""  # the owner's name, if that is KEDA's
    triggers: tuple[Trigger, ...] | None = None  # the ScaledObject's, if it was read
    replicas: int = 0  # the larger of the current and the desired number in its status
    failing: bool = False  # its status says that it cannot read its metrics, or cannot scale
