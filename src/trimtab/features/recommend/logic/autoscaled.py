"""Sizing under an HPA: which requests stay, how low the rest may go, and what must come first."""

from collections.abc import Iterator, Sequence

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, Resource, Resources, as_quantity, label
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Container, PodSpec, Workload
from trimtab.sizing.hpa.conversion import HpaTarget, container_shares, hpa_targets
from trimtab.sizing.model import Conversion, Usage


class Autoscaled:
    def __init__(
        self, workload: Workload, admitted: PodSpec, namespace: Namespace, usage: Sequence[Usage]
    ) -> None:
        scalable = not workload.batch and workload.kind != "DaemonSet"
        self._unknown = scalable and not namespace.autoscalers_known
        self._ties = [
            (
                tie,
                container_shares(
                    tie, admitted, [Amounts(each.cpu_p95, each.memory_max) for each in usage]
                ),
            )
            for tie in hpa_targets(workload, admitted, _shared(workload, namespace))
        ]

    def _on(self, container: Container) -> Iterator[tuple[HpaTarget, float]]:
        return ((tie, of[container.name]) for tie, of in self._ties if container.name in of)

    def pinned(self, container: Container) -> dict[Resource, str]:
        """A Utilization target is a share of the request, so a new request would move it."""
        if self._unknown and container.role != "init":
            return dict.fromkeys(RESOURCES, "HPAs could not be listed, and one may scale on it")
        return {
            tie.resource: f"HPA {tie.autoscaler} scales on a share of it, and {tie.obstacle}"
            for tie, _ in self._on(container)
            if tie.obstacle
        }

    def busy(self, container: Container) -> dict[Resource, float]:
        """What it uses when its pod is about to be joined by another."""
        levels: dict[Resource, float] = {}
        for tie, share in self._on(container):
            if tie.scale_out_usage is not None:  # of several targets, the lowest sets off scaling
                level = tie.scale_out_usage * share
                levels[tie.resource] = min(level, levels.get(tie.resource, level))
        return levels

    def conversions(self, container: Container, new: Resources) -> tuple[Conversion, ...]:
        return tuple(
            tie.conversion
            for tie, _ in self._on(container)
            if tie.conversion
            and new.requests[tie.resource] != container.resources.requests[tie.resource]
        )


def _shared(workload: Workload, namespace: Namespace) -> set[str]:
    """An HPA on an operator's resource reaches each of the workloads that it owns."""
    if workload.target or not workload.autoscalers:
        return set()
    others = (each for each in namespace.workloads if each.key != workload.key)
    return {autoscaler.name for each in others for autoscaler in each.autoscalers}


def describe_conversion(conversion: Conversion) -> str:
    target, resource = conversion.target, conversion.resource
    kind = target.kind if target.kind == "ScaledObject" else "HPA"
    of = f" for container {conversion.container}" if conversion.container else ""
    return (
        f"{kind} {target.name}'s {label(resource)} target{of} from {conversion.utilization}% "
        f"to the equal AverageValue, {as_quantity(resource, conversion.average_value)} per pod"
    )


def conversion_note(conversion: Conversion) -> Note:
    message = "or the new request would change when it scales"
    return Note("hpa-convert", f"First convert {describe_conversion(conversion)}, {message}.")
