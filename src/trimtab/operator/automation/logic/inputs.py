"""The inputs of automation for one workload, and the reasons to leave that workload alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Resource, Resources
from trimtab.cluster.guard.logic.protections import check_namespace
from trimtab.cluster.guard.model import Refusal, Rules
from trimtab.cluster.guard.plan import Outcome
from trimtab.features.apply.logic.desired import resized
from trimtab.features.apply.logic.resizes import Scaled, is_scaled, scaled_resources
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.k8s.annotations import opts_out
from trimtab.k8s.pods import with_defaults
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import PodSpec, Workload
from trimtab.operator.automation.logic.forecast import Outlook
from trimtab.operator.automation.logic.settings import Terms
from trimtab.sizing.settings import Settings

Sizes = Mapping[str, Resources]  # by container


@dataclass(frozen=True, kw_only=True)
class Case:
    workload: Workload
    namespace: Namespace
    nodes: NodeSizes
    settings: Settings
    terms: Terms
    rules: Rules
    outlooks: Mapping[str, Outlook]  # by container; none until its history has loaded
    vpa: str = ""  # the name of a VPA that sets its requests
    has_room: Callable[[PodSpec], bool] = lambda spec: False  # on any node, for one more pod

    @cached_property
    def spec(self) -> PodSpec:
        """The spec of a new pod when it reaches the webhook, with its LimitRange defaults."""
        return with_defaults(self.workload.spec, self.namespace.limit_ranges)

    @cached_property
    def template(self) -> Sizes:
        return {each.name: each.resources for each in self.spec.containers if not each.injected}

    @cached_property
    def scaled(self) -> Scaled:
        return scaled_resources(self.workload, self.namespace, "convert it to an AverageValue")

    @property
    def resizes(self) -> bool:
        return self.terms.mode == "InPlace" and not self.workload.batch

    def with_template(self, sizes: Sizes) -> "Case":
        return replace(
            self, workload=structs.replace(self.workload, spec=resized(self.spec, sizes))
        )

    def free(self, container: str) -> list[Resource]:
        """The resources that may change."""
        return [
            each
            for each in RESOURCES
            if each in self.settings.resources and not is_scaled(self.scaled, container, each)
        ]

    def reason_to_stand_back(self) -> Note | None:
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
