"""HorizontalPodAutoscalers and KEDA's ScaledObjects, from the API's fields to trimtab's values."""

from typing import Any

import msgspec
from msgspec import field

from trimtab.base.errors import InputError
from trimtab.base.quantity import Quantity
from trimtab.base.times import SECOND
from trimtab.k8s import autoscaling as model
from trimtab.k8s.wire import owners
from trimtab.k8s.wire import schema as api

KEDA = "keda.sh/v1alpha1"
_DEFAULT_METRIC = model.Metric("cpu", "Utilization", 80)


class Amount(api.Fields):
    """A target, or a metric's value in the status."""

    type: str = ""
    value: str | None = None
    average_value: str | None = None
    average_utilization: int | None = None


class Identifier(api.Fields):
    name: str = ""
    selector: api.LabelSelector | None = None


class MetricSource(api.Fields):
    name: str = ""
    container: str | None = None
    metric: Identifier = field(default_factory=Identifier)
    described_object: api.Reference = field(default_factory=api.Reference)
    target: Amount = field(default_factory=Amount)
    current: Amount = field(default_factory=Amount)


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
    scale_target_ref: api.Reference = field(default_factory=api.Reference)
    min_replicas: int = 1
    max_replicas: int = 1
    metrics: list[dict[str, Any]] | None = None
    behavior: _Behavior | None = None


class Status(api.Fields):
    current_replicas: int = 0
    desired_replicas: int = 0


class Item(api.Object):
    spec: _Spec = field(default_factory=_Spec)
    status: Status = field(default_factory=Status)


class _Trigger(api.Fields):
    type: str = ""
    metric_type: str = ""
    metadata: dict[str, str] | None = None


class _ScaledSpec(api.Fields):
    triggers: list[_Trigger] | None = None


class ScaledObject(api.Object):
    spec: _ScaledSpec = field(default_factory=_ScaledSpec)


def autoscaler(item: Item) -> model.Autoscaler:
    spec, owner = item.spec, owners.owner_reference(item.metadata)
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
    )


def source_of(metric: dict[str, Any]) -> MetricSource:
    """The part of a metric's spec or status that its type names."""
    kind = str(metric.get("type", ""))
    return msgspec.convert(metric.get(kind[:1].lower() + kind[1:], {}), MetricSource)


def milli(text: str) -> int:
    return Quantity.parse(text).milli_value


def _metric(declared: dict[str, Any]) -> model.Metric:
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


def _rules(rules: _Rules | None, usual: model.Rules) -> model.Rules:
    if not rules:
        return usual
    policies = (
        model.Policy(p.type, p.value, p.period_seconds * SECOND) for p in rules.policies or ()
    )
    window, tolerance = rules.stabilization_window_seconds, rules.tolerance
    return model.Rules(
        tuple(policies) or usual.policies,
        usual.window if window is None else window * SECOND,
        rules.select_policy or usual.select,
        # Multiplied as the controller does it, since the last bit can decide.
        None if tolerance is None else float(Quantity.parse(tolerance).amount * 1000) * 1e-3,
    )


def triggers(item: ScaledObject) -> tuple[model.Trigger, ...]:
    return tuple(
        model.Trigger(
            index,
            each.type,
            more.get("containerName") or None,
            more.get("value", ""),
            "type" in more,
        )
        for index, each in enumerate(item.spec.triggers or ())
        for more in [each.metadata or {}]
        if each.type in ("cpu", "memory") and "Utilization" in (each.metric_type, more.get("type"))
    )
