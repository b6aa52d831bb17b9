"""Average usage, average request and utilisation of a set of pods."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import Resource, label
from trimtab.sizing.hpa.metrics import (
    HpaFlags,
    HpaSample,
    MetricError,
    PodState,
    group_pods,
    readings_of,
    request_of,
)


class Utilization(NamedTuple):
    """Of the pods that an HPA would count. The averages are in cores or bytes."""

    usage: float | None = None
    request: float | None = None
    percent: int | None = None
    oldest: int | None = None  # the time of the oldest sample used
    problems: tuple[Note, ...] = ()
    left_out: tuple[str, ...] = ()  # starting, finished or being deleted


def utilization(
    resource: Resource,
    pods: Sequence[PodState],
    samples: Mapping[str, HpaSample],
    now: int,
    controller: HpaFlags,
) -> Utilization:
    if not pods:
        return Utilization(problems=(Note("no-pods", "No pod matches the selector."),))
    readings = readings_of(samples, resource)
    groups = group_pods(pods, readings, now, controller, cpu=resource == "cpu")
    finished = [pod for pod in groups.missing if pod.phase == "Succeeded"]
    left_out = tuple(pod.name for pod in (*groups.unready, *groups.ignored, *finished))
    silent = [pod for pod in groups.missing if pod.phase != "Succeeded"]
    problems = []
    if silent:
        where = some_of([_without_usage(pod, samples.get(pod.name), resource) for pod in silent], 3)
        message = f"There are no {label(resource)} metrics for {where}"
        problems.append(Note("missing-metrics", f"{message}; a new pod needs about a minute."))
    elif not groups.ready:
        problems.append(Note("no-ready-pods", f"No pod is ready: {some_of(left_out)}."))
    used = [readings[pod.name] for pod in groups.ready]
    total = sum(each.value for each in used)
    request = percent = None
    if measured := groups.ready or silent:
        try:
            requested = _requested(measured, resource)
            request = requested / len(measured) / 1000
            percent = total * 100 // requested if used else None
        except MetricError as error:
            message = f"Utilisation is undefined, since {error}; give it one."
            problems.append(Note("missing-request", message))
    usage = total / len(used) / 1000 if used else None
    oldest = min((each.time for each in used), default=None)
    return Utilization(usage, request, percent, oldest, tuple(problems), left_out)


def _requested(pods: Sequence[PodState], resource: Resource) -> int:
    if total := sum(request_of(pod.name, pod.spec, resource) for pod in pods):
        return total
    raise MetricError(
        f"{_without_usage(pods[0], None, resource)} has a {label(resource)} request of 0"
    )


def _without_usage(pod: PodState, sample: HpaSample | None, resource: Resource) -> str:
    reported = sample.containers if sample else {}
    names = [
        each.name
        for each in pod.spec.containers
        if each.role != "init" and resource not in reported.get(each.name, ())
    ]
    return f"container {' and '.join(names)} of pod {pod.name}" if names else f"pod {pod.name}"
