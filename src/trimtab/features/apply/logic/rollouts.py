"""Plans `--mode rollout`: a patch to the template, and the steps on any HPA before and after."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from trimtab.base.grouping import group_by
from trimtab.base.resources import Resources, as_quantity, describe, label
from trimtab.cluster.guard.logic.replacements import pod_from_template
from trimtab.cluster.guard.model import Change, Outcome, Refusal, Step
from trimtab.features.apply.logic.cautions import Caution, rollout_cautions
from trimtab.features.apply.logic.desired import (
    DesiredSizes,
    Skip,
    containers_of,
    differing,
    field_changes,
    resized,
    size_changes,
    visible_changes,
)
from trimtab.features.apply.logic.heaps import flag_changes, unchanged_requests
from trimtab.features.apply.logic.next_deployment import protect_heaps, protect_next_deployment
from trimtab.features.apply.logic.tuned_hpas import (
    path_of,
    plan_tuned,
    reserve_for_rollout,
    with_tuned_target,
)
from trimtab.features.apply.model.status import Document, LiveWorkload, OtherControllers
from trimtab.features.recommend.logic.bounds.caps import (
    NodeSizes,
    QuotaLedger,
    with_default_priority,
)
from trimtab.features.recommend.logic.hpa import HpaConstraints, describe_conversion
from trimtab.features.recommend.logic.patches import HpaPatch
from trimtab.k8s.admission import refusals
from trimtab.k8s.pods import as_admitted, containers_total, qos_class
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import PodSpec, Workload, template_path
from trimtab.sizing.model import Conversion, Usage


@dataclass(frozen=True)
class TemplatePlanner:
    """Plans the template patches of one namespace, whose workloads share its quotas."""

    namespace: Namespace
    controllers: OtherControllers
    nodes: NodeSizes
    quotas: QuotaLedger
    reported: int | None  # when a saved report was made
    kubectl_flags: Sequence[str] = ()  # name the cluster in printed commands

    def plan(
        self,
        desired: DesiredSizes,
        workload: Workload,
        live: LiveWorkload,
        wanted: Mapping[str, Resources],
    ) -> tuple[list[Step], list[Caution]]:
        ranges = self.namespace.limit_ranges
        template = with_default_priority(workload)
        before = as_admitted(template, ranges)
        declared = {
            own.name: _declared(own.resources, now.resources, wanted[own.name])
            for own, now in zip(template.containers, before.containers, strict=True)
            if own.name in wanted
        }
        tuned = plan_tuned(desired, workload, live, self.controllers)
        changes, flags = tuple(_changes(live, declared)), tuple(flag_changes(desired, live))
        if not (changes or flags):
            return [*tuned.before, *tuned.after], []
        changes = (*(changes or unchanged_requests(desired, live)), *flags)
        heap_cautions = list(protect_heaps(live, desired, declared)) if flags else []
        changes += tuple(protect_next_deployment(live, declared))
        after = as_admitted(resized(template, declared), ranges)
        self._check_bounds(workload, before, after, wanted)
        conversions, cautions = self._conversions(desired, workload, before, after)
        if tuned.before:
            reserve_for_rollout(desired, workload, before, after, self.quotas)
        self.quotas.charge(workload, before, after)
        patch = Step(
            action="patch",
            target=live.holder.ref,
            workload=live.workload,
            impact="restart" if live.progress.rolls or workload.primary else "harmless",
            changes=changes,
            reason="to the recommended size",
        )
        cautions += [*heap_cautions, *rollout_cautions(workload, live, self.kubectl_flags)]
        if (old := qos_class(before)) != (new := qos_class(after)):
            cautions.append(Caution("qos-change", f"Its pods go from {old} to {new}."))
        return [*self._retargets(live, conversions), *tuned.before, patch, *tuned.after], cautions

    def _check_bounds(
        self, workload: Workload, before: PodSpec, after: PodSpec, wanted: Mapping[str, Resources]
    ) -> None:
        for code, reason in refusals(after, self.namespace.limit_ranges, self.namespace.quotas):
            raise Skip(code, f"A new pod would be refused: {reason}.")
        for each in after.containers:
            for resource in differing(each.resources, wanted.get(each.name, each.resources)):
                raise Skip(
                    "limit-range",
                    f"A default would fill in the {label(resource)} figure that the report "
                    f"removes from {each.name}.",
                )
        caps = (
            *self.nodes.caps(workload, before, after),
            *self.quotas.caps(workload, before, after),
        )
        for cap in caps:
            old, new = (
                containers_total(pod, cap.side, cap.resource) or 0 for pod in (before, after)
            )
            if new > old and not cap.holds(after):
                need = f"{describe(cap.resource, new)} of {cap.side}.{cap.resource}"
                raise Skip(cap.code, f"Each pod would need {need}, but {cap.reason}.")
        if obstacle := self.quotas.obstacle(workload, after):
            raise Skip(obstacle.code, obstacle.message)

    def _conversions(
        self, desired: DesiredSizes, workload: Workload, before: PodSpec, after: PodSpec
    ) -> tuple[list[Conversion], list[Caution]]:
        """Works out HPA conversions from the live objects, as the report's may be out of date."""
        usage = [
            row.usage if (row := desired.rows.get(c.name)) else Usage() for c in before.containers
        ]
        scaled = HpaConstraints(
            with_tuned_target(workload, desired.tuned), before, self.namespace, usage
        )
        foreseen = {each.target for row in desired.rows.values() for each in row.conversions}
        conversions: list[Conversion] = []
        cautions = []
        for old, new in zip(before.containers, after.containers, strict=True):
            for resource, reason in scaled.fixed_requests(old).items():
                request, name = old.resources.requests[resource], label(resource)
                if request == new.resources.requests[resource]:
                    continue
                if request:
                    raise Skip("hpa", f"The {name} request of {old.name} must stay: {reason}.")
                message = f"A first {name} request may set off scaling: {reason}."
                cautions.append(Caution("hpa-starts", message))
            for resource, busy in scaled.scale_out_usage(old).items():
                request = new.resources.requests[resource] or 0
                if request < min(busy, old.resources.requests[resource] or 0) * 0.99:
                    message = (
                        f"Before its HPA adds a pod, {old.name} may use {describe(resource, busy)} "
                        f"of {label(resource)}, which is above its new request."
                    )
                    cautions.append(Caution("hpa-floor", message))
            conversions += (
                e for e in scaled.conversions(old, new.resources) if e not in conversions
            )
        for target in (each.target for each in conversions):
            scaler = self.controllers.scalers.get(target)
            if not scaler:
                raise Skip("hpa", f"{target.kind} {target.name} could not be read to convert it.")
            if self.reported and scaler.created > self.reported and target not in foreseen:
                raise Skip(
                    "changed-since", f"{target.kind} {target.name} is newer than the report."
                )
        return conversions, cautions

    def _retargets(self, live: LiveWorkload, conversions: list[Conversion]) -> Iterator[Step]:
        by_target = group_by(conversions, lambda each: each.target)
        for target, group in by_target.items():
            yield Step(
                action="patch",
                target=self.controllers.scalers[target].ref,
                workload=live.workload,
                impact="harmless",
                changes=_as_changes(HpaPatch(self.namespace.name, target, tuple(group))),
                reason="; ".join(f"converts {describe_conversion(each)}" for each in group),
            )


def _declared(own: Resources, now: Resources, new: Resources) -> Resources:
    """Returns the resources to write in the template. `own` is as written, and `now` as admitted.

    An unchanged limit stays as written. The request is set, or it would default to the limit,
    unless it follows a written limit up: a request left above the manifest's limit is invalid.
    """
    for resource in differing(now, new):
        source = own if new.limits[resource] == now.limits[resource] else new
        request, limit = new.requests[resource], source.limits[resource]
        if (
            own.requests[resource] is None
            and limit == request
            and _above(limit, own.limits[resource])
        ):
            request = None
        own = own.replace(resource, request, limit)
    return own


def _above(amount: float | None, bound: float | None) -> bool:
    return amount is not None and bound is not None and amount > bound


def _as_changes(retarget: HpaPatch) -> tuple[Change, ...]:
    return tuple(Change(path_of(pointer), old, new) for pointer, old, new in retarget.fields())


def _changes(live: LiveWorkload, declared: Mapping[str, Resources]) -> Iterator[Change]:
    root = (*template_path(live.holder.ref.kind), "spec")
    written = containers_of(live.template)
    for each in live.spec.containers:
        if each.name in declared:
            resources = written[each.name].get("resources") or {}
            yield from field_changes(root, each, resources, declared[each.name])


def resulting_pod(live: LiveWorkload, patch: Step) -> Document:
    """Builds the Pod that the patched template would give, for a dry run on the API server."""
    template, owner = copy.deepcopy(live.template), live.workload
    containers = containers_of(template)
    for change in size_changes(patch):
        container = containers[change.container]
        resources = container["resources"] = container.get("resources") or {}
        amounts = resources[change.side] = resources.get(change.side) or {}
        if change.new is None:
            amounts.pop(change.resource, None)
        else:
            amounts[change.resource] = as_quantity(change.resource, change.new)
    reference = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
    return pod_from_template(template, live.holder.body, reference | {"uid": owner.uid})


def judge_admitted(patch: Step, sizes: Mapping[str, Resources]) -> list[Caution]:
    """Warns if admission alters the dry-run pod's new sizes, and raises Skip if it keeps none."""
    kept = [change.is_in(sizes) for change in visible_changes(patch)]
    if not any(kept):
        message = "An admission webhook or policy sets its pods' size, whatever the template says."
        raise Skip("overruled", message)
    message = "An admission webhook or policy changes some of the new figures in its pods."
    return [] if all(kept) else [Caution("overruled", message)]


def judge_refused(refusal: Refusal, *, surges: bool) -> list[Caution]:
    """Raises Skip for a refused dry-run pod, or returns cautions if real pods may be accepted."""
    if refusal.outcome == Outcome.FORBIDDEN:
        message = "Its new pod was not tried on the API server: that needs `create` on pods."
        return [Caution("skipped-check", message)]
    if refusal.outcome != Outcome.REJECTED:
        raise Skip(refusal.outcome, f"Its new pod could not be tried: {refusal.message}")
    # The dry-run pod is an extra one, so only it may exceed a quota. Admission checks quotas last.
    if "exceeded quota" in refusal.message and not surges:
        return []
    raise Skip(refusal.outcome, f"The API server would refuse its new pods: {refusal.message}")
