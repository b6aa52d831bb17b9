"""Declares and converts HPAs, KEDA's ScaledObjects and VerticalPodAutoscalers."""

from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import field

from trimtab.base.errors import InputError
from trimtab.base.quantity import Quantity
from trimtab.base.times import SECOND
from trimtab.k8s import autoscaling as model
from trimtab.k8s.selectors import LabelSelector
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import ObjectReference, Owner

KEDA = "keda.sh/v1alpha1"
VPA_VERSION = "autoscaling.k8s.io/v1"
VPA_PATH = f"/apis/{VPA_VERSION}/verticalpodautoscalers"
_DEFAULT_METRIC = model.Metric("cpu", "Utilization", 80)
KEDA_MAX_REPLICAS = 100  # the default of maxReplicaCount


class _MetricValue(api.Fields):
    """An HPA metric's target in the spec, or its current value in the status."""

    type: str = ""
    value: str | None = None
    average_value: str | None = None
    average_utilization: int | None = None


class _MetricIdentifier(api.Fields):
    name: str = ""
    selector: LabelSelector | None = None


class MetricSource(api.Fields):
    name: str = ""
    container: str | None = None
    metric: _MetricIdentifier = field(default_factory=_MetricIdentifier)
    described_object: ObjectReference = ObjectReference()
    target: _MetricValue = field(default_factory=_MetricValue)
    current: _MetricValue = field(default_factory=_MetricValue)


class _Policy(api.Fields):
    type: str
    value: int
    period_seconds: int


class _Rules(api.Fields):
    stabilization_window_seconds: int | None = None
    select_policy: str | None = None
    policies: list[_Policy] | None = None
    tolerance: str | None = None


class _Behavior(api.Fields):
    scale_up: _Rules | None = None
    scale_down: _Rules | None = None


class _Spec(api.Fields):
    scale_target_ref: ObjectReference = ObjectReference()
    min_replicas: int = 1
    max_replicas: int = 1
    metrics: list[api.Json] | None = None
    behavior: _Behavior | None = None


class _Status(api.WithConditions):
    current_replicas: int = 0
    desired_replicas: int = 0
    current_metrics: list[api.Json] | None = None
    last_scale_time: datetime | None = None


class Hpa(api.Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class _Replicas(api.Fields):
    replicas: int = 0
    selector: str = ""


class ScaleSubresource(api.Fields):
    spec: _Replicas = field(default_factory=_Replicas)
    status: _Replicas = field(default_factory=_Replicas)


class _Trigger(api.Fields):
    type: str = ""
    metric_type: str = ""
    metadata: dict[str, str] | None = None


class _ScaleTarget(api.Fields):
    name: str = ""
    kind: str = ""
    api_version: str = ""


class _ScaledSpec(api.Fields):
    scale_target_ref: _ScaleTarget = field(default_factory=_ScaleTarget)
    min_replica_count: int | None = None
    max_replica_count: int | None = None
    triggers: list[_Trigger] | None = None


class ScaledObject(api.Object):
    spec: _ScaledSpec = field(default_factory=_ScaledSpec)


def autoscaler(item: Hpa) -> model.Autoscaler:
    spec, owner = item.spec, item.metadata.owner
    behavior, usual = spec.behavior, model.Behavior()
    return model.Autoscaler(
        item.metadata.name,
        tuple(map(_metric, spec.metrics or ())) or (_DEFAULT_METRIC,),
        spec.min_replicas,
        spec.max_replicas,
        model.Behavior(_rules(behavior.scale_up, usual.up), _rules(behavior.scale_down, usual.down))
        if behavior
        else None,
        tuple(spec.metrics or ()),
        f"{owner.kind}/{owner.name}" if owner else "",
        owner.name if owner and (owner.api_version, owner.kind) == (KEDA, "ScaledObject") else "",
        replicas=max(item.status.current_replicas, item.status.desired_replicas),
        failing=any(
            each.type in ("AbleToScale", "ScalingActive") and each.status == "False"
            for each in item.status.conditions or ()
        ),
    )


def source_of(metric: api.Json) -> MetricSource:
    """Returns the field of an HPA metric that its type selects, such as `resource` or `pods`."""
    kind = str(metric.get("type", ""))
    return msgspec.convert(metric.get(kind[:1].lower() + kind[1:], {}), MetricSource)


def milli(text: str) -> int:
    return Quantity.parse(text).milli_value


def _metric(declared: api.Json) -> model.Metric:
    source, kind = source_of(declared), declared.get("type", "")
    name, target = source.name or source.metric.name, source.target
    # Except for an Object, the controller goes by the field that is set, and not by `type`.
    by_type = target.value and (kind, target.type) == ("Object", "Value")
    if target.average_value and not by_type:
        return model.Metric(
            name, "AverageValue", milli(target.average_value), kind, source.container
        )
    if target.average_utilization and source.name:
        return model.Metric(name, "Utilization", target.average_utilization, kind, source.container)
    if target.value:
        return model.Metric(name, "Value", milli(target.value), kind)
    raise InputError(f"its metric {name} has no target")


def _rules(rules: _Rules | None, usual: model.ScalingRules) -> model.ScalingRules:
    if not rules:
        return usual
    policies = (
        model.ScalingPolicy(p.type, p.value, p.period_seconds * SECOND)
        for p in rules.policies or ()
    )
    window, tolerance = rules.stabilization_window_seconds, rules.tolerance
    return model.ScalingRules(
        tuple(policies) or usual.policies,
        usual.window if window is None else window * SECOND,
        rules.select_policy or usual.select,
        # Multiplied as the controller does it, since the last bit can decide.
        None if tolerance is None else float(Quantity.parse(tolerance).amount * 1000) * 1e-3,
    )


def triggers(item: ScaledObject) -> tuple[model.Trigger, ...]:
    """Returns a ScaledObject's CPU and memory triggers."""
    found = []
    for index, each in enumerate(item.spec.triggers or ()):
        more = each.metadata or {}
        goals, value = (each.metric_type, more.get("type")), more.get("value", "")
        if each.type not in ("cpu", "memory"):
            continue
        container, legacy = more.get("containerName") or None, "type" in more
        if "Utilization" in goals:
            found.append(model.Trigger(index, each.type, container, value, legacy))
        elif "AverageValue" in goals:
            with suppress(InputError):  # KEDA makes no HPA of a value that is not a quantity
                found.append(model.Trigger(index, each.type, container, "", legacy, milli(value)))
    return tuple(found)


def scaled_by(item: ScaledObject) -> ObjectReference:
    """Returns the workload that a ScaledObject scales, which is a Deployment by default."""
    target = item.spec.scale_target_ref
    return ObjectReference(
        target.kind or "Deployment", target.name, target.api_version or "apps/v1"
    )


def keda_autoscaler(item: ScaledObject) -> model.Autoscaler:
    """Returns the HPA that KEDA makes from a ScaledObject, with only its resource metrics."""
    name, found = item.metadata.name, triggers(item)
    return model.Autoscaler(
        f"keda-hpa-{name}",
        tuple(each.metric for each in found if each.metric),
        item.spec.min_replica_count or 1,
        item.spec.max_replica_count or KEDA_MAX_REPLICAS,
        owner=f"ScaledObject/{name}",
        scaled_object=name,
        triggers=found,
    )


def vpa_target(vpa: api.Json) -> Owner | None:
    """Gives the workload whose requests a VPA sets, or None if the VPA only recommends."""
    spec = vpa.get("spec") or {}
    if (spec.get("updatePolicy") or {}).get("updateMode") == "Off":
        return None
    target = spec.get("targetRef") or {}
    return Owner(target.get("kind", ""), target.get("name", ""))
