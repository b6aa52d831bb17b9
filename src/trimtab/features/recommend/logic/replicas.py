"""Describes a workload's real pods: what they reserve, how long they run and how they differ."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, describe, label
from trimtab.base.times import DAY, HOUR
from trimtab.k8s.pods import pod_requests
from trimtab.k8s.workloads import Container, Pod, PodSpec, Workload
from trimtab.sizing.evidence import Findings

_FULL_TIME = 0.9  # a workload that runs for this share of the time counts as always running
_SHORTEST_IDLE = 2 * HOUR  # a shorter time without samples is more likely a gap in the metrics
_UNEVEN_RATIO = 3
_UNEVEN_CORES = 0.05

Specs = Sequence[tuple[PodSpec, int]]  # each with its number of pods


class Schedule(NamedTuple):
    """How many pods a workload runs over time, where that is not simply its replicas."""

    mean_pods: float | None = None
    part_time: bool = False  # for part of the time it has none


def container_names(spec: PodSpec) -> set[str]:
    return {container.name for container in spec.containers}


def live_specs(workload: Workload) -> Specs:
    """Returns (spec, count) for a workload's active pods that have its template's containers.

    For a Job or CronJob between runs, it returns the spec of the latest pod.
    """
    pods: Sequence[Pod] = [pod for pod in workload.pods if pod.active]
    if not pods and workload.batch:
        pods = sorted(workload.pods, key=lambda pod: pod.created)[-1:]
    # Replicas share their spec, and identity is far quicker than equality.
    counts, specs = Counter(id(pod.spec) for pod in pods), {id(pod.spec): pod.spec for pod in pods}
    names = container_names(workload.spec)
    return [(spec, counts[key]) for key, spec in specs.items() if container_names(spec) == names]


def mean_requests(specs: Specs) -> Amounts | None:
    """Returns the mean requests of the pods that `specs` counts, or None if there are none."""
    if not specs:
        return None
    sizes, pods = [(pod_requests(spec), n) for spec, n in specs], sum(n for _, n in specs)
    return Amounts.of(lambda r: math.fsum((size[r] or 0) * n for size, n in sizes) / pods)


def resized_notes(container: Container, specs: Specs) -> Iterator[Note]:
    """Yields a note for each resource whose request differs between live pods and template."""
    live = [
        c.resources.requests for s, _ in specs for c in s.containers if c.name == container.name
    ]
    for resource in RESOURCES:
        template = container.resources.requests[resource] or 0
        amounts = {each[resource] or 0 for each in live}
        if amounts - {template}:
            ends = (describe(resource, each) for each in sorted({min(amounts), max(amounts)}))
            yield Note(
                "template-differs",
                f"Its pods request {' to '.join(ends)} of {label(resource)} and its template "
                f"{describe(resource, template) if template else 'none'}. The advice is for the "
                "template, and savings count what the pods request.",
            )


def uneven_note(found: Findings) -> Note | None:
    """Returns a note if one DaemonSet pod uses far more CPU than the rest, or else None."""
    seen, extent = found.evidence.replicas, found.evidence.extents.get("cpu")
    if not seen or not extent or (pods := seen.pod_time / max(1, extent.observed)) < 1.5:
        return None
    busiest = seen.busiest_cpu
    others = max(0, seen.mean_cpu * pods - busiest) / (pods - 1)
    if busiest < max(_UNEVEN_RATIO * others, others + _UNEVEN_CORES):
        return None
    return Note(
        "pods-differ",
        f"Its pods differ: on average the busiest uses {describe('cpu', round(busiest, 3))} of CPU "
        f"and the others {describe('cpu', round(others, 3))}. A DaemonSet for each kind of node "
        "would let each have its own size.",
    )


def most_replicas(findings: Sequence[Findings]) -> int:
    """Returns the most pods that ran at once in the workload's history, or 0 if unknown."""
    return max((seen.max_pods for each in findings if (seen := each.evidence.replicas)), default=0)


def schedule_of(workload: Workload, findings: Sequence[Findings]) -> Schedule:
    """Returns a workload's mean pod count and whether it idles, from its containers' history."""
    histories = [
        (seen, each.evidence.extents["cpu"], each.subject.window)
        for each in findings
        if (seen := each.evidence.replicas)
    ]
    if not histories:
        return Schedule(0, part_time=True) if workload.batch else Schedule()
    seen, extent, window = max(histories, key=lambda each: each[0].pod_time)
    span, idle = extent.span, seen.longest_gap
    # History that starts and ends with a run lacks one idle period to make whole cycles.
    period = min(window.length, max(window.end - span.start, span.length + idle))
    if workload.batch and not idle and span.length < DAY:  # it ran once
        period = window.length
    # A pod that ran before such an idle period could have ended shows a gap in the metrics.
    stayed_up = any(
        pod.active and 0 < pod.running_since < span.start + idle for pod in workload.pods
    )
    was_idle = idle >= _SHORTEST_IDLE and not stayed_up and extent.observed < _FULL_TIME * period
    if workload.batch or was_idle or workload.replicas == 0:
        return Schedule(seen.pod_time / period, part_time=True)
    return Schedule(seen.pod_time / max(1, extent.observed) if workload.autoscalers else None)
