"""Defines the sizing types that appear in reports and in the Python API."""

from typing import Any, Literal

from msgspec import Struct

from trimtab.base.resources import Resource
from trimtab.k8s.workloads import Target


class Usage(Struct, frozen=True):
    """What a container used in the window, over all its pods, in cores and bytes."""

    cpu_p50: float | None = None
    cpu_p95: float | None = None
    cpu_p99: float | None = None
    cpu_max: float | None = None
    cpu_samples: int | None = None
    memory_max: float | None = None
    oom_kills: int | None = None
    cpu_startup: float | None = None  # the 90th percentile of the peaks in the first five minutes
    cpu_throttled: float | None = None  # the share of time in which its limit throttled it


class Conversion(Struct, frozen=True, kw_only=True):
    """An HPA's Utilization target, and the equal AverageValue to put in its place."""

    target: Target  # the HPA, or the KEDA ScaledObject that owns it
    index: int  # in its spec.metrics, or spec.triggers
    resource: Resource
    container: str | None  # None where it measures the whole pod
    utilization: int  # percent
    average_value: float  # cores or bytes
    legacy_type: bool = False  # the trigger has `metadata.type` in place of `metricType`
    metrics: tuple[dict[str, Any], ...] = ()  # an HPA's spec.metrics, as they are now


# The sources of a request that a backtest compares.
ComparedStrategy = Literal["current", "trimtab", "vpa", "krr", "crane"]
