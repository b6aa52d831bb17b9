"""Plans the steps that give an HPA or ScaledObject the settings that `autoscale tune` proposes."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.resources import as_quantity
from trimtab.cluster.guard.logic.fields import value_at
from trimtab.cluster.guard.model import Change, FieldPath, Step
from trimtab.features.apply.logic.desired import DesiredSizes, Skip
from trimtab.features.apply.model.status import ApiObject, LiveWorkload, OtherControllers
from trimtab.features.recommend.logic.bounds.caps import QuotaLedger
from trimtab.features.recommend.logic.hpa import describe_conversion
from trimtab.features.recommend.logic.patches import HpaPatch, changes
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.k8s.wire import autoscalers as wire
from trimtab.k8s.workloads import PodSpec, Workload
from trimtab.sizing.hpa.conversion import (
    digest_of,
    during_rollout,
    is_done,
    new_settings,
    stages,
    tuned_conversion,
)
from trimtab.sizing.hpa.metrics import MetricError
from trimtab.sizing.model import Conversion

_AGAIN = "Run `trimtab autoscale tune` again."


class TunedSteps(NamedTuple):
    """The steps on an HPA before and after its workload's rollout. Each has one step or none."""

    before: Sequence[Step] = ()
    after: Sequence[Step] = ()


def plan_tuned(
    desired: DesiredSizes, workload: Workload, live: LiveWorkload, controllers: OtherControllers
) -> TunedSteps:
    """Plans a tuned HPA's steps from its live settings, or raises Skip if someone changed them."""
    if not (proposed := desired.tuned):
        return TunedSteps()
    scaler = _scaler(proposed, workload, controllers)
    now = _from_live(proposed, scaler)
    if not desired.resizes:
        return TunedSteps(after=list(_steps([now], scaler, live)))
    template = {each.name: each.resources.requests.cpu for each in live.spec.containers}
    if is_done(now) and has_requests(desired, template):
        return TunedSteps()
    first, last = stages(structs.replace(now, previous=proposed.previous))
    first = structs.replace(first, previous=now.previous)  # an earlier run may have done some of it
    steps = list(_steps([first, last], scaler, live))
    return TunedSteps(
        [each for each in steps if not each.after_rollout],
        [each for each in steps if each.after_rollout],
    )


def reserve_for_rollout(
    desired: DesiredSizes, workload: Workload, old: PodSpec, new: PodSpec, quotas: QuotaLedger
) -> None:
    """Reserves quota for the pods that a tuned HPA adds during the rollout, or raises Skip.

    A Deployment adds them to its old and new ReplicaSets alike. If they fill a quota, no new pod
    can start and no old pod is removed, and the rest of the namespace has no room either.
    """
    present = workload.replicas or 0
    if not desired.tuned or (needed := _replicas_during_rollout(desired, present)) <= present:
        return
    rooms = (room for spec in (old, new) for room in quotas.free_for(workload, spec))
    pods, quota = min(rooms, default=(math.inf, ""))
    if (room := pods - workload.surges) < needed:
        raise Skip(
            "quota",
            f"During the rollout its HPA would run about {needed} replicas of either size, but "
            f"{quota} leaves room for {max(0, room)}. Raise the quota until the rollout is over, "
            "or apply this when the load is lower.",
        )
    quotas.reserve_for_tuning(workload, old, needed)


def _replicas_during_rollout(desired: DesiredSizes, present: int) -> int:
    """Estimates how many replicas the present load needs under the HPA's settings for a rollout."""
    tuned = desired.tuned
    assert tuned and tuned.previous
    # A pod uses about the old target, or less if minReplicas keeps more pods than the load needs.
    per_pod = tuned.previous.average_value
    used = [r.usage.cpu_p95 for name, r in desired.rows.items() if tuned.container in (None, name)]
    if None not in used:
        per_pod = min(per_pod, sum(filter(None, used)))
    settings = during_rollout(tuned)
    wanted = math.ceil(round(present * per_pod / settings.average_value, 6))
    return min(max(wanted, settings.min_replicas), settings.max_replicas)


def has_requests(desired: DesiredSizes, requests: dict[str, float | None]) -> bool:
    """Whether a pod's or a template's CPU requests, by container, are the report's new ones."""
    return all(
        requests.get(name) == row.recommended.requests.cpu
        for name, row in desired.rows.items()
        if row.role != "injected" and changes(row, "requests", "cpu")
    )


def has_old_pods(desired: DesiredSizes, live: LiveWorkload) -> bool:
    """Whether any pod still lacks the CPU requests that a tuned HPA's settings are meant for."""
    return not all(
        has_requests(desired, {name: each.requests.cpu for name, each in pod.sizes().items()})
        for pod in live.pods
    )


def with_tuned_target(workload: Workload, proposed: Conversion | None) -> Workload:
    """Returns the workload with the proposed target in its HPA, which then needs no conversion."""
    if not proposed:
        return workload
    target = round(proposed.average_value * 1000)

    def tuned(metric: Metric) -> Metric:
        matches = _is_metric_of(proposed, metric)
        return structs.replace(metric, goal="AverageValue", target=target) if matches else metric

    autoscalers = (
        structs.replace(each, metrics=tuple(map(tuned, each.metrics)))
        for each in workload.autoscalers
    )
    return structs.replace(workload, autoscalers=tuple(autoscalers))


def path_of(pointer: str) -> FieldPath:
    return tuple(int(part) if part.isdigit() else part for part in pointer.split("/")[1:])


def _is_metric_of(conversion: Conversion, metric: Metric) -> bool:
    return metric.of_resource and (metric.name, metric.container) == ("cpu", conversion.container)


def _scaler(proposed: Conversion, workload: Workload, controllers: OtherControllers) -> ApiObject:
    what = f"{proposed.target.kind} {proposed.target.name}"
    names = [each.scaled_object or each.name for each in workload.autoscalers]
    scaler = controllers.scalers.get(proposed.target)
    if not scaler or proposed.target.name not in names:
        raise Skip("changed-since", f"{what} no longer scales it, or may not be read.")
    if len(names) > 1:
        raise Skip("changed-since", f"Another HPA now scales it beside {what}. Keep one.")
    if proposed.digest not in (None, digest_of(workload.autoscalers[0])):
        cause = f"Someone changed the behavior or the other metrics of {what} since the report."
        raise Skip("changed-since", f"{cause} {_AGAIN}")
    return scaler


def _from_live(proposed: Conversion, scaler: ApiObject) -> Conversion:
    """Returns the change from the live settings, each of which must be the old or the new one."""
    assert proposed.previous
    what, old, new = f"{scaler.ref.kind} {scaler.ref.name}", proposed.previous, proposed
    try:
        autoscaler = _autoscaler(scaler)
        metric = next((each for each in autoscaler.metrics if _is_metric_of(new, each)), None)
        if not metric:
            raise MetricError("it no longer has that CPU target")
        now = tuned_conversion(autoscaler, metric, 0, new_settings(new))
    except (MetricError, InputError) as error:
        raise Skip("changed-since", f"{what} cannot be changed: {error}.") from None
    assert now.previous
    found, expected = now.previous, [_target(None, e.average_value) for e in (old, new)]
    figures: dict[str, tuple[object, Sequence[object]]] = {
        "CPU target": (
            _target(now.utilization, found.average_value),
            [_target(new.utilization, old.average_value), *expected],
        ),
        "minimum": (found.min_replicas, [old.min_replicas, new.min_replicas]),
        "maximum": (found.max_replicas, [old.max_replicas, new.max_replicas]),
    }
    for name, (value, known) in figures.items():
        if value not in known:
            cause = f"Someone changed {what} since the report: its {name} is {value}"
            raise Skip("changed-since", f"{cause}, not {known[0]}. {_AGAIN}")
    return structs.replace(now, min_replicas=new.min_replicas)


def _autoscaler(scaler: ApiObject) -> Autoscaler:
    """Reads a ScaledObject's own settings, since the HPA that KEDA makes of them may lag."""
    if scaler.ref.kind == "ScaledObject":
        return wire.keda_autoscaler(msgspec.convert(scaler.body, wire.ScaledObject))
    return wire.autoscaler(msgspec.convert(scaler.body, wire.Hpa))


def _target(utilization: int | None, cores: float) -> str:
    return as_quantity("cpu", cores) if utilization is None else f"{utilization}%"


def _steps(parts: Sequence[Conversion], scaler: ApiObject, live: LiveWorkload) -> Iterator[Step]:
    """Yields a step for each stage that changes something. The last waits for the rollout.

    Old values are taken as the object spells them, or lacks them, so that an undo is exact.
    """
    written: dict[FieldPath, Change] = {}
    for stage in parts:
        for pointer, old, new in HpaPatch(scaler.ref.namespace, stage.target, (stage,)).fields():
            path = path_of(pointer)
            found = written[path].new if path in written else value_at(scaler.body, path)
            written[path] = Change(path, found, found if old == new else new)
        if not is_done(stage):
            last = stage is parts[-1]
            when = "once the pods have the new size, " * (last and len(parts) > 1)
            yield Step(
                action="patch",
                target=scaler.ref,
                workload=live.workload,
                impact="harmless",
                changes=tuple(written.values()),
                reason=f"{when}changes {describe_conversion(stage)}",
                after_rollout=last,
            )
