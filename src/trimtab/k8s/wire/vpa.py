"""VerticalPodAutoscalers, which may set the same requests as trimtab."""

from typing import Any

from trimtab.k8s.workloads import Owner

VPA_VERSION = "autoscaling.k8s.io/v1"
VPA_PATH = f"/apis/{VPA_VERSION}/verticalpodautoscalers"

VerticalAutoscaler = dict[str, Any]


def resized_by(item: VerticalAutoscaler) -> Owner | None:
    """None if it only recommends."""
    spec = item.get("spec") or {}
    if (spec.get("updatePolicy") or {}).get("updateMode") == "Off":
        return None
    target = spec.get("targetRef") or {}
    return Owner(target.get("kind", ""), target.get("name", ""))
