"""Turns what was read of an HPA, or of pods without one, into a report entry with findings."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, starmap, zip_longest
from typing import Any, NamedTuple

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import Amounts, Resource, label
from trimtab.base.times import HOUR, to_datetime
from trimtab.features.autoscale.logic.explanation import explain, name_of, stop_reason
from trimtab.features.autoscale.model import MetricVerdict, Scaling, State
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.sizing.hpa import metrics
from trimtab.sizing.hpa.controller import HpaDecision, HpaInputs, ScaleLimiter, decide

_FLAPS = 3  # rescales each way, in an hour


class Rescale(NamedTuple):
    """An HPA's SuccessfulRescale Event. Repeats of one size and reason are counted in `times`."""

    last: int
    size: int
    up: bool
    first: int
    times: int = 1


class Utilization(NamedTuple):
    """A resource's mean usage and request, in cores or bytes, over the pods that an HPA counts."""

    usage: float | None = None
    request: float | None = None
    percent: int | None = None
    oldest: int | None = None  # the time of the oldest sample used
    problems: tuple[Note, ...] = ()
    excluded: tuple[str, ...] = ()  # starting, finished or being deleted


class ObservedHpa(NamedTuple):
    """An HPA with the inputs of its next decision, its rescale Events and its reported error."""

    namespace: str
    workload: str
    autoscaler: Autoscaler
    seen: HpaInputs | Note  # or why its workload's scale could not be read
    events: Sequence[Rescale] = ()
    last_rescale: int | None = None
    reported_error: str = ""  # the controller's own, from the status
    unknown: Mapping[int, str] = {}  # metrics that only the controller may be able to read, and why
    remarks: Sequence[str] = ()


class UnscaledPods(NamedTuple):
    """Pods that the user selected by name or label, and that have no HPA of their own."""

    namespace: str
    name: str
    workload: str | None
    pods: Sequence[metrics.PodState]
    samples: Mapping[str, metrics.HpaSample] | metrics.MetricError


class Assessor(NamedTuple):
    """Builds the report's entries, by making the decision that the controller would make now."""

    now: int
    resources: Sequence[Resource]
    controller: metrics.HpaFlags

    def unscaled(self, given: UnscaledPods, *, hpas_known: bool) -> Scaling:
        measured = self._measure(given.pods, given.samples)
        excluded = [
            f"Left out of {label(resource)}, as starting or ended: {some_of(each.excluded)}."
            for resource, each in measured.items()
            if each.excluded
        ]
        live = [p for p in given.pods if not p.deleted and p.phase not in ("Succeeded", "Failed")]
        return Scaling(
            namespace=given.namespace,
            name=given.name,
            workload=given.workload,
            state="no-hpa" if hpas_known else "unknown",
            current_replicas=len(live),
            explanation=tuple(excluded),
            findings=_problems(measured),
            **_figures(measured),
        )

    def scaled(self, given: ObservedHpa) -> Scaling:
        autoscaler, seen = given.autoscaler, given.seen
        known: dict[str, Any] = {
            "namespace": given.namespace,
            "name": autoscaler.name,
            "workload": given.workload,
            "min_replicas": autoscaler.min_replicas,
            "max_replicas": autoscaler.max_replicas,
        }
        if isinstance(seen, Note):
            state: State = "unknown" if seen.code == "unknown" else "stuck"
            return Scaling(state=state, findings=(seen,), **known)
        current = seen.scale.replicas
        limiter = _restore_limiter(autoscaler, current, given.events, seen.now, self.controller)
        decision = decide(autoscaler, seen, limiter, self.controller)
        measured = self._measure(seen.pods, seen.samples)
        proposals = [each.proposal for each in decision.outcomes]
        known |= _figures(measured) | {"current_replicas": current}
        known["metrics"] = tuple(starmap(_verdict, zip_longest(autoscaler.metrics, proposals)))
        notes = [*_flapping(given.events, self.now), *(_problems(measured) if seen.pods else ())]
        if given.unknown and decision.outcomes:
            causes = (f"{name_of(autoscaler.metrics[i])} {why}" for i, why in given.unknown.items())
            unknown = (Note("unknown", f"Its decision is unknown, as {each}.") for each in causes)
            return Scaling(
                state="unknown", findings=(*unknown, *_status_notes(given), *notes), **known
            )
        found = list(_findings(autoscaler, seen, decision))
        if all(note.code not in ("cannot-compute", "disabled") for note in found):
            found += _status_notes(given)
        words = [*explain(autoscaler, seen, decision, limiter), *given.remarks]
        longest_period = max(limiter.periods, default=0)
        recent = given.last_rescale and seen.now - given.last_rescale < longest_period
        if recent and len(given.events) < 2 and decision.replicas != current:
            words.append("Its last rescale, of unknown size, may leave its policies less room.")
        return Scaling(
            state=_state(current, decision),
            desired_replicas=decision.replicas,
            recommended_replicas=decision.recommended,
            explanation=tuple(words),
            findings=(*found, *notes),
            **known,
        )

    def _measure(
        self,
        pods: Sequence[metrics.PodState],
        samples: Mapping[str, metrics.HpaSample] | metrics.MetricError,
    ) -> dict[Resource, Utilization]:
        read = {} if isinstance(samples, metrics.MetricError) else samples
        return {r: utilization(r, pods, read, self.now, self.controller) for r in self.resources}


def _restore_limiter(
    autoscaler: Autoscaler,
    current: int,
    events: Sequence[Rescale],
    now: int,
    controller: metrics.HpaFlags,
) -> ScaleLimiter:
    """Reconstructs what the HPA controller remembers, which no API shows, from its Events.

    The stabilisation windows are assumed to hold the current count, or it would have changed.
    """
    limiter = ScaleLimiter(autoscaler, controller)
    limiter.record_recommendation(now - 1, current)
    for before, after in pairwise(sorted(events)):
        limiter.record_scale_event(after.last, after.size - before.size)
    return limiter


def _count_since(events: Sequence[Rescale], start: int, *, up: bool) -> int:
    """Counts the rescales in one direction. An Event's repeats are taken to be evenly spaced."""
    return sum(
        each.times
        if each.first >= start
        else 1 + (each.times - 1) * (each.last - start) // (each.last - each.first)
        for each in events
        if each.up == up and each.last >= start
    )


def _status_notes(given: ObservedHpa) -> list[Note]:
    message = f"At its last pass the controller reported: {given.reported_error}"
    return [Note("controller-failing", message)] if given.reported_error else []


def _state(current: int, decision: HpaDecision) -> State:
    if decision.replicas != current:
        return "scaling"
    capped = decision.limited and decision.limited.limit == "TooManyReplicas"
    return "stuck" if capped or decision.stop not in (None, "zero") else "holding"


def _problems(measured: Mapping[Resource, Utilization]) -> tuple[Note, ...]:
    """Gathers the problems, and merges those that are the same for CPU and memory."""
    notes = dict.fromkeys(note for each in measured.values() for note in each.problems)
    said = []
    while notes:
        notes.pop(note := next(iter(notes)))
        if (twin := Note(note.code, note.message.replace("CPU", "memory"))) in notes:
            del notes[twin]
            note = Note(note.code, note.message.replace("CPU", "CPU or memory"))
        said.append(note)
    return tuple(said)


def _figures(measured: Mapping[Resource, Utilization]) -> dict[str, Any]:
    def amounts(field: str) -> Amounts:
        return Amounts(**{resource: getattr(each, field) for resource, each in measured.items()})

    times = [each.oldest for each in measured.values() if each.oldest is not None]
    return {
        "utilization": amounts("percent"),
        "average_usage": amounts("usage"),
        "average_request": amounts("request"),
        "sampled_at": to_datetime(min(times)) if times else None,
    }


def _verdict(metric: Metric, proposal: metrics.HpaProposal | None) -> MetricVerdict:
    def plain(amount: int) -> float:
        return amount if metric.goal == "Utilization" else amount / 1000

    return MetricVerdict(
        type=metric.type,
        name=metric.name,
        container=metric.container,
        target_type=metric.goal,
        target=plain(metric.target),
        value=plain(proposal.value) if proposal else None,
        replicas=proposal.replicas if proposal else None,
    )


def _findings(autoscaler: Autoscaler, seen: HpaInputs, decision: HpaDecision) -> Iterator[Note]:
    """Yields what keeps an HPA from working, such as a failing metric or a bound that it is at."""
    current, wanted = seen.scale.replicas, decision.recommended
    if decision.stop in ("no-selector", "shared-pods"):
        yield Note("cannot-compute", stop_reason(autoscaler, seen, decision))
    elif decision.stop == "zero":
        yield Note("disabled", stop_reason(autoscaler, seen, decision))
    for metric, proposal, _, problem in decision.outcomes:
        if not proposal:
            yield Note("cannot-compute", f"The HPA cannot compute {name_of(metric)}: {problem}.")
    if autoscaler.min_replicas == autoscaler.max_replicas:
        yield Note("fixed", "minReplicas equals maxReplicas, so it cannot scale.")
    if wanted is not None and wanted > current == autoscaler.max_replicas:
        yield Note("at-maximum", f"It is pinned at its maximum of {current}, and wants {wanted}.")
    if wanted is not None and wanted < current == autoscaler.min_replicas:
        yield Note("at-minimum", f"It is pinned at its minimum of {current}, and wants {wanted}.")


def _flapping(events: Sequence[Rescale], now: int) -> Iterator[Note]:
    ups, downs = (_count_since(events, now - HOUR, up=up) for up in (True, False))
    if min(ups, downs) >= _FLAPS:
        message = f"In the last hour it scaled up {ups} times and down {downs} times"
        yield Note("flapping", f"{message}; lengthen its scale-down window.")


def utilization(
    resource: Resource,
    pods: Sequence[metrics.PodState],
    samples: Mapping[str, metrics.HpaSample],
    now: int,
    controller: metrics.HpaFlags,
) -> Utilization:
    """Averages usage and requests over the pods that an HPA would count, and notes any gaps."""
    if not pods:
        return Utilization(problems=(Note("no-pods", "No pod matches the selector."),))
    readings = metrics.readings_of(samples, resource)
    groups = metrics.group_pods(pods, readings, now, controller, cpu=resource == "cpu")
    finished = [pod for pod in groups.missing if pod.phase == "Succeeded"]
    excluded = tuple(pod.name for pod in (*groups.unready, *groups.ignored, *finished))
    unsampled = [pod for pod in groups.missing if pod.phase != "Succeeded"]
    problems = []
    if unsampled:
        where = some_of(
            [_without_usage(pod, samples.get(pod.name), resource) for pod in unsampled], 3
        )
        message = f"There are no {label(resource)} metrics for {where}"
        problems.append(Note("missing-metrics", f"{message}; a new pod needs about a minute."))
    elif not groups.ready:
        problems.append(Note("no-ready-pods", f"No pod is ready: {some_of(excluded)}."))
    used = [readings[pod.name] for pod in groups.ready]
    total = sum(each.value for each in used)
    request = percent = None
    if measured := groups.ready or unsampled:
        try:
            requested = _requested(measured, resource)
            request = requested / len(measured) / 1000
            percent = total * 100 // requested if used else None
        except metrics.MetricError as error:
            message = f"Utilisation is undefined, since {error}; give it one."
            problems.append(Note("missing-request", message))
    usage = total / len(used) / 1000 if used else None
    oldest = min((each.time for each in used), default=None)
    return Utilization(usage, request, percent, oldest, tuple(problems), excluded)


def _requested(pods: Sequence[metrics.PodState], resource: Resource) -> int:
    if total := sum(metrics.request_of(pod.name, pod.spec, resource) for pod in pods):
        return total
    raise metrics.MetricError(
        f"{_without_usage(pods[0], None, resource)} has a {label(resource)} request of 0"
    )


def _without_usage(
    pod: metrics.PodState, sample: metrics.HpaSample | None, resource: Resource
) -> str:
    reported = sample.containers if sample else {}
    names = [
        each.name
        for each in pod.spec.containers
        if each.role != "init" and resource not in reported.get(each.name, ())
    ]
    return f"container {' and '.join(names)} of pod {pod.name}" if names else f"pod {pod.name}"
