"""From an object that holds a pod template to a workload, as yet without its pods."""

from collections.abc import Sequence

from msgspec import structs

from trimtab.k8s.annotations import layered
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import patch_targets as places
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, Target, Workload


def template_of(spec: api.ControllerSpec) -> api.Template:
    job = spec.job_template and spec.job_template.spec
    return (job.template if job else spec.template) or api.Template()


def of_controller(
    api_version: str, kind: str, item: api.Controller, owner: api.OwnerReference | None
) -> Workload:
    metadata, spec, template = item.metadata, item.spec, template_of(item.spec)
    obstacle = places.against_patching(kind, metadata, owner)
    return Workload(
        namespace=metadata.namespace,
        kind=kind,
        name=metadata.name,
        spec=convert.template_spec(template.spec),
        api_version=api_version,
        uid=metadata.uid,
        labels=metadata.labels or template.metadata.labels or {},
        annotations=convert.annotations(template, spec.job_template, item),
        created=convert.instant(metadata.creation_timestamp),
        replicas=spec.replicas,
        batch=kind in ("Job", "CronJob"),
        surges=_surges(kind, spec),
        target=None if obstacle else Target(api_version, kind, metadata.name),
        change_at=obstacle or places.after_patching(kind, spec),
    )


def of_bare_pod(item: api.Pod) -> Workload:
    return Workload(
        namespace=item.metadata.namespace,
        kind="Pod",
        name=item.metadata.name,
        spec=convert.pod_spec(item.spec),
        api_version="v1",
        uid=item.metadata.uid,
        labels=item.metadata.labels or {},
        annotations=convert.annotations(item),
        created=convert.instant(item.metadata.creation_timestamp),
        replicas=int(convert.is_active(item)),
        batch=item.spec.restart_policy != "Always",
        change_at=places.of_pod(item),
    )


def with_borrowed_template(
    rollout: Workload, source: Owner, holder: Workload | None, users: Sequence[Owner]
) -> Workload:
    """An Argo Rollout with `workloadRef` runs another object's template, as do all `users`."""
    change_at = places.of_borrowed_template(source, users)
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


def _surges(kind: str, spec: api.ControllerSpec) -> bool:
    """Whether a rollout stalls if it has no room for an extra pod."""
    strategy = spec.strategy or spec.update_strategy or api.Strategy()
    rolling = strategy.rolling_update or api.RollingUpdate()
    if rolling.max_surge in (0, "0", "0%") or strategy.type in ("Recreate", "OnDelete"):
        return False
    if kind == "Deployment":
        return _pods(rolling.max_unavailable, 1 if spec.replicas is None else spec.replicas) < 1
    # A Rollout's steps may wait for a canary, whatever it lets be unavailable.
    return kind == "Rollout" or rolling.max_surge is not None


def _pods(unavailable: int | str | None, replicas: int) -> int:
    """A Deployment's maxUnavailable, which is rounded down."""
    if isinstance(unavailable, int):
        return unavailable
    return int((unavailable or "25%").removesuffix("%")) * replicas // 100
