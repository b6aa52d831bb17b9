"""Refuses the changes that could be wrong because of an object that the user may not read."""

from collections.abc import Iterable, Sequence

from trimtab.base.resources import RESOURCES, SIDES
from trimtab.cluster.guard.model import Step
from trimtab.features.apply.logic.desired import Skip, size_changes
from trimtab.features.apply.model.status import OtherControllers
from trimtab.features.recommend.model.report import UNREAD_POLICY, Recommendation
from trimtab.k8s.annotations import VPA_OBSERVED
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Workload


def unread_policy(rows: Iterable[Recommendation], steps: Sequence[Step] = ()) -> str:
    """Says why a workload stays, if its rows or steps lower a figure under an unknown policy."""
    figures = [(change.old, change.new) for step in steps for change in size_changes(step)]
    message = ""
    for row in rows:
        figures += ((row.current[s][r], row.recommended[s][r]) for s in SIDES for r in RESOURCES)
        message = next((n.message for n in row.notes if n.code == UNREAD_POLICY), message)
    return message if any(old and new and new < old for old, new in figures) else ""


def check_scaled_objects(workload: Workload, namespace: Namespace, steps: Sequence[Step]) -> None:
    """Raises Skip if the steps change a request that an unseen ScaledObject may scale on.

    KEDA deletes the HPA of a paused ScaledObject, so only a workload with no HPA can have one.
    """
    scalable = not workload.batch and workload.kind not in ("DaemonSet", "Pod")
    if namespace.scaled_objects_known or workload.autoscalers or not scalable:
        return
    if any(change.side == "requests" for step in steps for change in size_changes(step)):
        raise Skip(
            "hpa",
            "Its requests stay, since a paused KEDA ScaledObject, which has no HPA, may scale on a "
            "share of them. Ask for `list` on scaledobjects.keda.sh (`trimtab doctor` prints the "
            "Role), or use --files DIR.",
        )


def check_vpas(workload: Workload, controllers: OtherControllers) -> None:
    """Raises Skip if VPAs could not be listed, and a VPA has marked one of the workload's pods."""
    marked = (VPA_OBSERVED in pod.metadata.annotations for pod in workload.pods if pod.active)
    if not controllers.vpas_known and any(marked):
        raise Skip(
            "vpa",
            "A VerticalPodAutoscaler sized its pods, and may overrule any change. If that VPA is "
            "now Off or deleted, ask for `list` on verticalpodautoscalers, which would show it.",
            shortfall=False,
        )
