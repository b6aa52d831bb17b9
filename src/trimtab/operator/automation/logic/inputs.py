"""Holds the inputs of one reconcile, and finds the reasons to leave a workload alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, Resource, Resources
from trimtab.cluster.guard.logic.protections import check_namespace
from trimtab.cluster.guard.model import Outcome, Refusal, Rules
from trimtab.features.apply.logic.resizes import Scaled, is_scaled, scaled_resources
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.k8s.annotations import opts_out
from trimtab.k8s.pods import qos_class, with_defaults
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.versions import Version
from trimtab.k8s.workloads import PodSpec, Workload
from trimtab.operator.automation.logic.forecast import UsageForecast
from trimtab.operator.automation.logic.settings import AutomationSettings
from trimtab.sizing.settings import Settings

Sizes = Mapping[str, Resources]  # by container


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """Holds one workload, with the cluster state, Policy and forecasts that apply to it."""

    workload: Workload
    namespace: Namespace
    nodes: NodeSizes
    settings: Settings
    automation: AutomationSettings
    rules: Rules
    forecasts: Mapping[str, UsageForecast]  # by container; empty until usage history has loaded
    own_max: Amounts = field(default_factory=Amounts)  # the Policy's `max`, if not inherited
    paused: bool = False  # known only where hourly CPU was in use; elsewhere the guard tells
    version: Version | None = None  # of Kubernetes
    can_resize: bool = True  # the cluster resizes pods in place
    may_evict: bool = True  # False for a while after the guard has refused an eviction
    vpa: str = ""  # the name of a VPA that sets its requests
    fits_a_node: Callable[[PodSpec], bool] = lambda spec: False  # as one more pod

    @cached_property
    def spec(self) -> PodSpec:
        """The spec of a new pod when it reaches the webhook, with its LimitRange defaults."""
        return with_defaults(self.workload.spec, self.namespace.limit_ranges)

    @cached_property
    def template(self) -> Sizes:
        return {each.name: each.resources for each in self.spec.containers if not each.injected}

    @cached_property
    def scaled(self) -> Scaled:
        """The resources that must not change, because an HPA may scale on their utilization."""
        return scaled_resources(self.workload, self.namespace, "convert it to an AverageValue")

    @property
    def resizes(self) -> bool:
        """Whether running pods are resized: the mode is InPlace, and it is no batch workload."""
        return self.automation.mode == "InPlace" and not self.workload.batch

    def resizable(self, container: str) -> list[Resource]:
        """Returns the resources of a container that the Policy manages and no HPA scales on."""
        managed = (each for each in RESOURCES if each in self.settings.resources)
        return [each for each in managed if not is_scaled(self.scaled, container, each)]

    def raises_limit_alone(self, container: str) -> bool:
        """Whether only a container's memory limit may rise, since an HPA scales on its request."""
        managed = "memory" in self.settings.resources and self.template[container].limits.memory
        keeps_class = qos_class(self.spec) != "Guaranteed" or self.settings.allow_qos_change
        return bool(managed and keeps_class and is_scaled(self.scaled, container, "memory"))

    def reason_to_skip(self) -> Note | None:
        """Returns a note on why the workload must not be sized, or None if it may be."""
        workload = self.workload
        if self.vpa:
            message = f"VerticalPodAutoscaler {self.vpa} manages it; set its updateMode to Off."
            return Note("vpa", message)
        if opts_out(workload.annotations):
            return Note(Outcome.OPTED_OUT, "It, or its namespace, has trimtab.dev/opt-out.")
        try:
            check_namespace(workload.namespace, self.rules)
        except Refusal as refusal:
            message = "Its namespace is protected; add it to the ClusterPolicy's guard.unprotect."
            return Note(refusal.outcome, message)
        # The webhook does not size a primary's new pods, so an eviction would change nothing.
        if not workload.target or workload.primary:
            return Note("change-at", workload.change_at or "It has no template.")
        if workload.spec.resources != Resources():
            return Note("pod-resources", "Its pods' own spec.resources decide what they reserve.")
        return None
