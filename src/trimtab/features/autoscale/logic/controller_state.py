"""What a live controller is likely to remember of an HPA. No API shows it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from trimtab.k8s.autoscaling import Autoscaler
from trimtab.sizing.hpa.controller import ScaleLimiter
from trimtab.sizing.hpa.metrics import HpaFlags


class Rescale(NamedTuple):
    """A SuccessfulRescale event. Those with the same size and reason are one, with a count."""

    last: int
    size: int
    up: bool
    first: int
    times: int = 1


def recall(
    autoscaler: Autoscaler,
    current: int,
    events: Sequence[Rescale],
    now: int,
    controller: HpaFlags,
) -> ScaleLimiter:
    """The windows are taken to hold the current count: had they let go, it would have changed."""
    pacer = ScaleLimiter(autoscaler, controller)
    pacer.record_recommendation(now - 1, current)
    for before, after in pairwise(sorted(events)):
        pacer.record_scale_event(after.last, after.size - before.size)
    return pacer


def count_since(events: Sequence[Rescale], start: int, *, up: bool) -> int:
    """The repeats of an event are taken to be evenly spaced."""
    return sum(
        each.times
        if each.first >= start
        else 1 + (each.times - 1) * (each.last - start) // (each.last - each.first)
        for each in events
        if each.up == up and each.last >= start
    )
