"""Plans `--mode in-place`, which resizes each running pod as far as it can without a restart."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from trimtab.base.resources import RESOURCES, SIDES, Resource, Resources, describe, label
from trimtab.cluster.guard.model import MEMORY_HEADROOM, Step
from trimtab.features.apply.logic.cautions import Caution, addition_cautions
from trimtab.features.apply.logic.desired import (
    DesiredSizes,
    Skip,
    differing,
    field_changes,
    resized,
    unexpected_value,
)
from trimtab.features.apply.logic.heaps import check_pod_heaps
from trimtab.features.apply.model.status import LiveWorkload, ResizablePod
from trimtab.features.recommend.logic.patches import changed_resources
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.admission import refusals
from trimtab.k8s.pods import qos_class
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.versions import Version
from trimtab.k8s.workloads import Container, Workload
from trimtab.sizing.hpa.conversion import hpa_targets

_ROLLOUT = "use --mode rollout"
# These are the first versions whose API server allows each kind of resize by default.
_LOWER_MEMORY_LIMIT = Version(1, 34)
_POD_LEVEL_RESIZE = Version(1, 36)
_TEMPLATE_STAYS = Caution(
    "template-stays",
    "Only running pods change: new ones will come back at the template's size. To make it last, "
    "use --mode rollout or --files DIR.",
)
# The sets of resources to try resizing, in order of preference.
SUBSETS: tuple[tuple[Resource, ...], ...] = (RESOURCES, ("memory",), ("cpu",))
Scaled = Mapping[tuple[Resource, str | None], str]


def scaled_resources(workload: Workload, namespace: Namespace, advice: str) -> Scaled:
    """Maps each request that an HPA may scale on to the reason why it must not be resized.

    A key is a resource and a container's name, where None stands for every container.
    """
    if not namespace.autoscalers_known and workload.kind not in ("DaemonSet", "Pod"):
        unknown = "HPAs could not be listed, and one may scale on it"
        return {(resource, None): unknown for resource in RESOURCES}
    return {
        (tie.resource, tie.container): f"HPA {tie.autoscaler} scales on a share of it; {advice}"
        for tie in hpa_targets(workload, workload.spec)
        if tie.conversion or tie.obstacle
    }


def is_scaled(
    scaled: Collection[tuple[Resource, str | None]], container: str, resource: Resource
) -> bool:
    return (resource, None) in scaled or (resource, container) in scaled


def is_short(row: Recommendation, live: Resources, resource: Resource) -> bool:
    """Whether a pod requests less than it needs, as when it has outgrown an earlier resize."""
    enough = min(row.estimate[resource] or 0, row.recommended.requests[resource] or 0)
    return (live.requests[resource] or 0) < enough


def lowers_memory_limit(old: Resources, new: Resources) -> bool:
    limit = new.limits.memory
    return bool(limit and (not old.limits.memory or limit < old.limits.memory))


@dataclass(frozen=True)
class ResizePlanner:
    """Plans the in-place resizes of one namespace's pods, for `apply` and for automation."""

    namespace: Namespace
    memory: Mapping[tuple[str, str], float]  # in use, by pod and container
    reported: int | None  # when a saved report was made
    managed: tuple[Resource, ...]  # the resources that it sized
    min_change: float
    otherwise: str = _ROLLOUT  # how to get what a resize cannot give
    version: Version | None = None  # of the cluster, if it is known

    def plan(
        self,
        desired: DesiredSizes,
        workload: Workload,
        live: LiveWorkload,
        wanted: Mapping[str, Resources],
    ) -> tuple[list[Step], list[Caution]]:
        if desired.changes_heap:
            message = f"Its heap changes, which a running pod cannot do: {_ROLLOUT}."
            raise Skip("heap", message)
        if workload.batch and workload.target:
            raise Skip("batch", f"Its pods run to completion: {_ROLLOUT}.", shortfall=False)
        if not live.pods:
            raise Skip("no-pods", f"It has no pod to resize: {_ROLLOUT}.", shortfall=False)
        scaled = scaled_resources(workload, self.namespace, _ROLLOUT)
        steps: list[Step] = []
        cautions: list[Caution] = []
        for pod in live.pods:
            try:
                own = ((name, now) for name, now in pod.sizes().items() if name in wanted)
                goals = {name: self._goal(pod, now, desired.rows[name]) for name, now in own}
                check_pod_heaps(pod, live, goals)
                sizes = self.allowed(pod, goals, scaled, cautions)
                if sizes and pod.pending:
                    message = "A pod that has not started keeps its size: run this again."
                    raise Skip("not-running", message)
            except Skip as skip:
                cautions.append(Caution(skip.code, skip.message, skip.shortfall))
            else:
                steps += resize_step(live, pod, self.admissible(pod, sizes, cautions))
        cautions += addition_cautions(steps)
        if steps and workload.target:
            cautions.append(_TEMPLATE_STAYS)
        return steps, cautions

    def allowed(
        self,
        pod: ResizablePod,
        goals: Mapping[str, Resources],
        scaled: Scaled,
        cautions: list[Caution],
    ) -> dict[str, Resources]:
        """Returns the new size of each container that can approach its goal with no restart."""
        sizes = {}
        for container in (each for each in pod.spec.containers if each.name in goals):
            name, now, new = container.name, container.resources, goals[container.name]
            if new != now and container.role == "init":
                message = f"Init container {name} cannot be resized: {self.otherwise}."
                cautions.append(Caution("init", message))
                continue
            for resource in differing(now, new):
                held = scaled.get((resource, None)) or scaled.get((resource, name))
                if not held and (
                    obstacle := _obstacle(pod, container, new, resource, self.version)
                ):
                    held = f"{obstacle}; {self.otherwise}"
                if held:
                    message = f"The {label(resource)} of {name} stays: {held}."
                    cautions.append(Caution("not-in-place", message, shortfall=True))
                    new = new.replace(resource, now.requests[resource], now.limits[resource])
            if lowers_memory_limit(now, new) and (risk := self._memory_risk(pod, name, new)):
                message = f"The memory limit of {name} stays: {risk}."
                cautions.append(Caution("memory-in-use", message, shortfall=True))
                kept = now if qos_class(pod.spec) == "Guaranteed" else new
                new = new.replace("memory", kept.requests.memory, now.limits.memory)
            if new != now:
                sizes[name] = new
        return sizes

    def _goal(self, pod: ResizablePod, now: Resources, row: Recommendation) -> Resources:
        """Returns the size to resize a container to, or raises Skip if someone else changed it."""
        resources = changed_resources(row)
        ours = pod.resized_by_us is not None and pod.resized_by_us < (self.reported or 2**63)
        if ours and now != row.current:  # not if that was undone
            resources += (each for each in self.managed if is_short(row, now, each))
            resources = [each for each in resources if not self._near(now, row.recommended, each)]
        elif difference := unexpected_value(now, row):
            message = f"Pod {pod.name} is not as in the report: {difference}."
            if pod.sized:
                message = (
                    f"A Policy sized pod {pod.name} when it was created. To choose its size "
                    f"yourself, set the Policy's mode to Recommend, and {_ROLLOUT}."
                )
            raise Skip("changed-since", message)
        for resource in resources:
            now = now.replace(resource, *(row.recommended[side][resource] for side in SIDES))
        return now

    def _near(self, now: Resources, new: Resources, resource: Resource) -> bool:
        """Whether a resize is below the minimum change: the same limit, and a similar request."""
        if new.limits[resource] != now.limits[resource]:
            return False
        old = now.requests[resource] or 0
        return abs((new.requests[resource] or 0) - old) < self.min_change * old

    def _memory_risk(self, pod: ResizablePod, name: str, new: Resources) -> str:
        if self.version and self.version < _LOWER_MEMORY_LIMIT:
            return f"lowering it in place takes Kubernetes {_LOWER_MEMORY_LIMIT}; {self.otherwise}"
        used = self.memory.get((pod.name, name))
        if used is None:
            return (
                "its use is unknown, which takes a pod a minute old, and metrics-server or `get` "
                "on nodes/proxy"
            )
        if used * MEMORY_HEADROOM > (new.limits.memory or 0):
            return f"it uses {describe('memory', used)} in pod {pod.name}, which is too near"
        return ""

    def admissible(
        self, pod: ResizablePod, sizes: Mapping[str, Resources], cautions: list[Caution]
    ) -> dict[str, Resources]:
        """Returns the new sizes that keep the pod's QoS class and fit its LimitRanges and quotas.

        It tries both resources, then memory, then CPU, and returns {} if none is allowed.
        """
        now, objections = pod.sizes(), []
        for subset in SUBSETS if sizes else ():
            part = {name: now[name] for name in sizes}
            for name, new in sizes.items():
                for r in subset:
                    part[name] = part[name].replace(r, new.requests[r], new.limits[r])
            after = resized(pod.spec, part)
            if after == pod.spec:
                continue
            ranges, quotas = self.namespace.limit_ranges, self.namespace.quotas
            if (old := qos_class(pod.spec)) != (then := qos_class(after)):
                objections.append(f"it would go from {old} to {then}; {self.otherwise}")
            elif refusal := next(refusals(after, ranges, quotas), None):
                objections.append(refusal.reason)
            else:
                break
        else:
            part = {}
        if objections:
            what = f"Only {label(subset[0])} is resized" if part else "A pod keeps its size"
            cautions.append(Caution("not-in-place", f"{what}: {objections[0]}.", shortfall=True))
        return part


def _obstacle(
    pod: ResizablePod,
    container: Container,
    new: Resources,
    resource: Resource,
    version: Version | None,
) -> str:
    # An earlier resize shows that the cluster allows it, so a reduction can always be taken back.
    allowed = pod.resized_by_us or (version and version >= _POD_LEVEL_RESIZE)
    if pod.spec.resources != Resources() and not allowed:
        return f"resizing a pod with spec.resources of its own takes Kubernetes {_POD_LEVEL_RESIZE}"
    if resource in pod.containers[container.name].restarts_for:
        return "its resizePolicy would restart it"
    if any(
        new[s][resource] is None and container.resources[s][resource] is not None for s in SIDES
    ):
        return "a resize cannot remove a request or a limit"
    return ""


def resize_step(
    live: LiveWorkload,
    pod: ResizablePod,
    sizes: Mapping[str, Resources],
    reason: str = "to the recommended size",
) -> Iterator[Step]:
    changes = tuple(
        change
        for each in pod.spec.containers
        if (new := sizes.get(each.name))
        for change in field_changes(("spec",), each, pod.containers[each.name].written, new)
    )
    if changes:
        yield Step(
            action="resize",
            target=pod.ref,
            workload=live.workload,
            impact="resize",
            changes=changes,
            node=pod.node,
            reason=reason,
        )
