"""Declares the objects that create pods from a template, and converts them to Workloads."""

import re
from collections.abc import Sequence

from msgspec import field, structs

from trimtab.k8s.annotations import layered, own_annotations
from trimtab.k8s.owners import API_VERSIONS
from trimtab.k8s.wire import convert, patch_targets
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import ObjectReference, Owner, Pod, Target, Workload


class _Template(api.Object):
    spec: api.PodSpec = field(default_factory=api.PodSpec)


class _RollingUpdate(api.Fields):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None
    partition: int = 0


class UpdateStrategy(api.Fields):
    type: str = ""
    rolling_update: _RollingUpdate | None = None


class ControllerSpec(api.Fields):
    replicas: int | None = None
    parallelism: int | None = None
    selector: api.Json | None = None  # `selector_of` reads it
    template: _Template | None = None
    job_template: "Controller | None" = None
    strategy: UpdateStrategy | None = None
    update_strategy: UpdateStrategy | None = None
    workload_ref: ObjectReference | None = None
    paused: bool = False
    min_ready_seconds: int = 0
    progress_deadline_seconds: int = 0
    pod_management_policy: str = ""

    @property
    def wanted(self) -> int:
        return 1 if self.replicas is None else self.replicas


class ControllerStatus(api.WithConditions):
    observed_generation: int | str = 0  # Argo writes text
    workload_observed_generation: str = ""
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    update_revision: str = ""
    active: int | list[api.Fields] = 0  # a CronJob's is a list
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_available: int = 0
    phase: str = ""
    message: str = ""


class Controller(api.Object):
    """A Deployment, StatefulSet, Job, Argo Rollout or the like. Each kind sets only some fields."""

    metadata: api.ManagedMetadata = field(default_factory=api.ManagedMetadata)
    spec: ControllerSpec = field(default_factory=ControllerSpec)
    status: ControllerStatus = field(default_factory=ControllerStatus)

    @property
    def template(self) -> _Template:
        return (self.spec.job_template or self).spec.template or _Template()

    @property
    def job_labels(self) -> dict[str, str]:
        """The labels by which --group-jobs-by groups a Job: its own, over its template's."""
        return (self.template.metadata.labels or {}) | (self.metadata.labels or {})


def of_controller(kind: str, item: Controller) -> Workload:
    """Converts a controller to a Workload that has no pods yet."""
    metadata, spec, template = item.metadata, item.spec, item.template
    obstacle = patch_targets.against_patching(kind, metadata)
    layers = (each.metadata.annotations for each in (template, spec.job_template, item) if each)
    on_delete = bool(spec.update_strategy and spec.update_strategy.type == "OnDelete")
    return Workload(
        namespace=metadata.namespace,
        kind=kind,
        name=metadata.name,
        spec=convert.template_spec(template.spec),
        api_version=API_VERSIONS[kind],
        uid=metadata.uid,
        labels=metadata.labels or template.metadata.labels or {},
        annotations=own_annotations(*layers),
        created=metadata.created or None,
        replicas=spec.replicas,
        batch=kind in ("Job", "CronJob"),
        surges=_surges(kind, spec),
        max_surge=_max_surge(kind, spec),
        target=None if obstacle else Target(API_VERSIONS[kind], kind, metadata.name),
        change_at=obstacle or patch_targets.after_patching(kind, on_delete=on_delete),
        helm_release=(metadata.annotations or {}).get("meta.helm.sh/release-name"),
    )


def of_bare_pod(pod: Pod) -> Workload:
    return Workload(
        namespace=pod.namespace,
        kind="Pod",
        name=pod.name,
        spec=pod.spec,
        api_version="v1",
        uid=pod.uid,
        labels=pod.labels,
        annotations=own_annotations(pod.metadata.annotations),
        created=pod.created or None,
        replicas=int(pod.active),
        batch=pod.spec.runs_to_completion,
        change_at=patch_targets.of_pod(pod),
    )


def with_borrowed_template(
    rollout: Workload, source: Owner, holder: Workload | None, users: Sequence[Owner]
) -> Workload:
    """Returns the Rollout with its `workloadRef`'s template. `users` are all that share it."""
    change_at = patch_targets.of_borrowed_template(source, users)
    if not holder:
        return structs.replace(rollout, target=None, change_at=change_at)
    alone = len(users) == 1
    replicas = rollout.replicas
    if alone and replicas is not None:  # during a migration, both have pods
        replicas += holder.replicas or 0
    return structs.replace(
        rollout,
        spec=holder.spec,
        labels={**holder.labels, **rollout.labels},
        annotations=layered(holder.annotations, rollout.annotations),
        replicas=replicas,
        target=holder.target if alone else None,
        change_at=change_at if holder.target else f"{change_at} {holder.change_at}",
    )


def _max_surge(kind: str, spec: ControllerSpec) -> int | str:
    strategy = spec.strategy or spec.update_strategy or UpdateStrategy()
    given = (strategy.rolling_update or _RollingUpdate()).max_surge
    if strategy.type in ("Recreate", "OnDelete"):
        return 0
    if given is None:
        return "25%" if kind in ("Deployment", "Rollout") else 0
    return given if re.fullmatch("[0-9]{1,9}%?", str(given)) else 0


def _surges(kind: str, spec: ControllerSpec) -> bool:
    """Whether a rollout stalls when an extra pod cannot be created."""
    strategy = spec.strategy or spec.update_strategy or UpdateStrategy()
    rolling = strategy.rolling_update or _RollingUpdate()
    if rolling.max_surge in (0, "0", "0%") or strategy.type in ("Recreate", "OnDelete"):
        return False
    if kind == "Deployment":
        return _pods(rolling.max_unavailable, spec.wanted) < 1
    # A Rollout's steps may wait for a canary, whatever it lets be unavailable.
    return kind == "Rollout" or rolling.max_surge is not None


def _pods(unavailable: int | str | None, replicas: int) -> int:
    """Converts a Deployment's maxUnavailable to pods, rounding down."""
    if isinstance(unavailable, int):
        return unavailable
    return int((unavailable or "25%").removesuffix("%")) * replicas // 100
