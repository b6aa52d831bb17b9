"""Works out how a workload's HPAs restrict its requests, and which targets to convert first."""

from collections.abc import Iterator, Sequence

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, Resource, Resources, as_quantity, label
from trimtab.features.recommend.logic.patches import bounds
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Container, PodSpec, Workload
from trimtab.sizing.hpa.conversion import HpaTarget, container_shares, hpa_targets
from trimtab.sizing.model import Conversion, Usage


class HpaConstraints:
    """Says, for each container, what the targets of the workload's HPAs require of its requests."""

    def __init__(
        self, workload: Workload, admitted: PodSpec, namespace: Namespace, usage: Sequence[Usage]
    ) -> None:
        scalable = not workload.batch and workload.kind != "DaemonSet"
        self._hpas_unknown = scalable and not namespace.autoscalers_known
        used = [Amounts(each.cpu_p95, each.memory_max) for each in usage]
        self._targets = [
            (target, container_shares(target, admitted, used))
            for target in hpa_targets(workload, admitted, _shared_hpas(workload, namespace))
        ]

    def _targets_of(self, container: Container) -> Iterator[tuple[HpaTarget, float]]:
        name = container.name
        return ((target, shares[name]) for target, shares in self._targets if name in shares)

    def fixed_requests(self, container: Container) -> dict[Resource, str]:
        """Returns the resources whose requests an HPA forbids changing, each with the reason."""
        if self._hpas_unknown and container.role != "init":
            return dict.fromkeys(RESOURCES, "HPAs could not be listed, and one may scale on it")
        return {
            each.resource: f"HPA {each.autoscaler} scales on a share of it, and {each.obstacle}"
            for each, _ in self._targets_of(container)
            if each.obstacle
        }

    def scale_out_usage(self, container: Container) -> dict[Resource, float]:
        """Returns the container's usage at which an HPA scales out. No request is cut below it."""
        levels: dict[Resource, float] = {}
        for target, share in self._targets_of(container):
            if target.scale_out_usage is not None:  # the lowest target is reached first
                level = target.scale_out_usage * share
                levels[target.resource] = min(level, levels.get(target.resource, level))
        return levels

    def conversions(self, container: Container, new: Resources) -> tuple[Conversion, ...]:
        return tuple(
            target.conversion
            for target, _ in self._targets_of(container)
            if target.conversion
            and new.requests[target.resource] != container.resources.requests[target.resource]
        )


def _shared_hpas(workload: Workload, namespace: Namespace) -> set[str]:
    """Returns the names of other workloads' HPAs, if this one has HPAs but no patch target.

    An HPA on an operator's custom resource may scale several workloads.
    """
    if workload.target or not workload.autoscalers:
        return set()
    others = (each for each in namespace.workloads if each.key != workload.key)
    return {autoscaler.name for each in others for autoscaler in each.autoscalers}


def describe_conversion(conversion: Conversion) -> str:
    target, resource = conversion.target, conversion.resource
    kind = target.kind if target.kind == "ScaledObject" else "HPA"
    of = f" for container {conversion.container}" if conversion.container else ""
    if conversion.previous:
        return f"{kind} {target.name}'s {_tuned_settings(conversion, of)}"
    return (
        f"{kind} {target.name}'s {label(resource)} target{of} from {conversion.utilization}% "
        f"to the equal AverageValue, {as_quantity(resource, conversion.average_value)} per pod"
    )


def _tuned_settings(tuned: Conversion, of: str) -> str:
    assert tuned.previous
    old, new = (as_quantity("cpu", each.average_value) for each in (tuned.previous, tuned))
    old = old if tuned.utilization is None else f"{tuned.utilization}%"
    figures = {f"CPU target{of}": (old, f"{new} per pod")} if old != new else {}
    figures |= {key: (str(a), str(b)) for key, (a, b) in bounds(tuned).items() if a != b}
    return ", ".join(f"{key} from {a} to {b}" for key, (a, b) in figures.items()) or "settings"


def conversion_note(conversion: Conversion) -> Note:
    message = "or the new request would change when it scales"
    return Note("hpa-convert", f"First convert {describe_conversion(conversion)}, {message}.")
