"""From what was seen of an HPA, or of pods without one, to its entry in the report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import Amounts, Resource, label
from trimtab.base.times import to_datetime
from trimtab.features.autoscale.logic.controller_state import Rescale, recall
from trimtab.features.autoscale.logic.explanation import explain, name_of
from trimtab.features.autoscale.logic.findings import findings, flapping
from trimtab.features.autoscale.logic.utilization import Utilization, utilization
from trimtab.features.autoscale.model import MetricVerdict, Scaling, State
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.sizing.hpa.controller import HpaDecision, HpaInputs, decide
from trimtab.sizing.hpa.metrics import HpaFlags, HpaProposal, HpaSample, MetricError, PodState


class Watched(NamedTuple):
    """An HPA, with all that could be read about it."""

    namespace: str
    workload: str
    autoscaler: Autoscaler
    seen: HpaInputs | Note  # or why its workload's scale could not be read
    events: Sequence[Rescale] = ()
    last_rescale: int | None = None
    complaint: str = ""  # the controller's own, from the status
    unknown: Mapping[int, str] = {}  # metrics that only the controller may be able to read, and why
    remarks: Sequence[str] = ()


class Unscaled(NamedTuple):
    """Pods that were asked about and have no HPA of their own."""

    namespace: str
    name: str
    workload: str | None
    pods: Sequence[PodState]
    samples: Mapping[str, HpaSample] | MetricError


class Assessor(NamedTuple):
    now: int
    resources: Sequence[Resource]
    controller: HpaFlags

    def unscaled(self, given: Unscaled, *, hpas_known: bool) -> Scaling:
        measured = self._measure(given.pods, given.samples)
        left_out = [
            f"Left out of {label(resource)}, as starting or ended: {some_of(each.left_out)}."
            for resource, each in measured.items()
            if each.left_out
        ]
        live = [p for p in given.pods if not p.deleted and p.phase not in ("Succeeded", "Failed")]
        return Scaling(
            namespace=given.namespace,
            name=given.name,
            workload=given.workload,
            state="no-hpa" if hpas_known else "unknown",
            current_replicas=len(live),
            explanation=tuple(left_out),
            findings=_problems(measured),
            **_figures(measured),
        )

    def scaled(self, given: Watched) -> Scaling:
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
        pacer = recall(autoscaler, current, given.events, seen.now, self.controller)
        decision = decide(autoscaler, seen, pacer, self.controller)
        measured = self._measure(seen.pods, seen.samples)
        proposals = [each.proposal for each in decision.outcomes] or [None] * len(
            autoscaler.metrics
        )
        known |= _figures(measured) | {"current_replicas": current}
        known["metrics"] = tuple(map(_verdict, autoscaler.metrics, proposals))
        notes = [*flapping(given.events, self.now), *(_problems(measured) if seen.pods else ())]
        if given.unknown and decision.outcomes:
            unknown = (
                Note(
                    "unknown",
                    f"Its decision is unknown, as {name_of(autoscaler.metrics[i])} {why}.",
                )
                for i, why in given.unknown.items()
            )
            return Scaling(
                state="unknown", findings=(*unknown, *_complaint(given), *notes), **known
            )
        found = list(findings(autoscaler, seen, decision))
        if all(note.code not in ("cannot-compute", "disabled") for note in found):
            found += _complaint(given)
        words = [*explain(autoscaler, seen, decision, pacer), *given.remarks]
        recent = given.last_rescale and seen.now - given.last_rescale < max(
            pacer.periods, default=0
        )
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
        self, pods: Sequence[PodState], samples: Mapping[str, HpaSample] | MetricError
    ) -> dict[Resource, Utilization]:
        read = {} if isinstance(samples, MetricError) else samples
        return {r: utilization(r, pods, read, self.now, self.controller) for r in self.resources}


def _complaint(given: Watched) -> list[Note]:
    message = f"At its last pass the controller reported: {given.complaint}"
    return [Note("controller-failing", message)] if given.complaint else []


def _state(current: int, decision: HpaDecision) -> State:
    if decision.replicas != current:
        return "scaling"
    capped = decision.limited and decision.limited.limit == "TooManyReplicas"
    return "stuck" if capped or decision.stop not in (None, "zero") else "holding"


def _problems(measured: Mapping[Resource, Utilization]) -> tuple[Note, ...]:
    """What holds for both resources is said once."""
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


def _verdict(metric: Metric, proposal: HpaProposal | None) -> MetricVerdict:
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
