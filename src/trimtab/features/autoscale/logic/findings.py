"""What is wrong with an HPA, or worth knowing."""

from collections.abc import Iterator, Sequence

from trimtab.base.notes import Note
from trimtab.base.times import HOUR
from trimtab.features.autoscale.logic.controller_state import Rescale, count_since
from trimtab.features.autoscale.logic.explanation import name_of, stop_reason
from trimtab.k8s.autoscaling import Autoscaler
from trimtab.sizing.hpa.controller import HpaDecision, HpaInputs

_FLAPS = 3  # rescales each way, in an hour


def findings(autoscaler: Autoscaler, seen: HpaInputs, decision: HpaDecision) -> Iterator[Note]:
    current, wish = seen.scale.replicas, decision.recommended
    if decision.stop in ("no-selector", "shared-pods"):
        yield Note("cannot-compute", stop_reason(autoscaler, seen, decision))
    elif decision.stop == "zero":
        yield Note("disabled", stop_reason(autoscaler, seen, decision))
    for metric, proposal, _, problem in decision.outcomes:
        if not proposal:
            yield Note("cannot-compute", f"The HPA cannot compute {name_of(metric)}: {problem}.")
    if autoscaler.min_replicas == autoscaler.max_replicas:
        yield Note("fixed", "minReplicas equals maxReplicas, so it cannot scale.")
    if wish is not None and wish > current == autoscaler.max_replicas:
        yield Note("at-maximum", f"It is pinned at its maximum of {current}, and wants {wish}.")
    if wish is not None and wish < current == autoscaler.min_replicas:
        yield Note("at-minimum", f"It is pinned at its minimum of {current}, and wants {wish}.")


def flapping(events: Sequence[Rescale], now: int) -> Iterator[Note]:
    ups, downs = (count_since(events, now - HOUR, up=up) for up in (True, False))
    if min(ups, downs) >= _FLAPS:
        message = f"In the last hour it scaled up {ups} times and down {downs} times"
        yield Note("flapping", f"{message}; lengthen its scale-down window.")
