"""Load that a node's reading may not show yet, or may still show, whoever moved the pods."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trimtab.base.resources import RESOURCES, Amounts
from trimtab.features.rebalance.readers.cluster import Key, RebalanceSnapshot
from trimtab.k8s.snapshot import Node


class Figures(NamedTuple):
    """Of one node."""

    average: Amounts
    latest: Amounts
    departed: Sequence[Amounts]  # of pods that have gone, and may be in both
    arriving: Sequence[Amounts]  # of pods that may be in neither


def usage_and_reserve(node: Node, figures: Figures, packing: bool) -> tuple[Amounts, Amounts]:
    """Any doubt counts against an eviction, and against room for one more pod."""
    usage, reserve = Amounts(), Amounts()
    for resource in RESOURCES:
        average, latest = figures.average[resource], figures.latest[resource]
        if average is None or latest is None:
            continue
        most = max(average, latest)
        least = max(0, min(average, latest) - sum(each[resource] or 0 for each in figures.departed))
        whole = node.allocatable[resource] or 0
        coming = (each[resource] for each in figures.arriving)
        counted = most if packing else least
        usage = usage.replace(resource, counted)
        reserve = reserve.replace(
            resource, most - counted + sum(whole if each is None else each for each in coming)
        )
    return usage, reserve


def guesses(snapshot: RebalanceSnapshot, usage: Mapping[Key, Amounts]) -> dict[Key, Amounts]:
    """For each pod that lacks a figure, its request or its busiest replica's use, if more."""
    busiest: dict[str, Amounts] = defaultdict(Amounts)
    for key, amounts in usage.items():
        if owner := snapshot.pods[key].traits.owner:
            busiest[owner] = _greater(busiest[owner], amounts)
    return {
        key: _greater(Amounts.of(pod.traits.requests.get), busiest[pod.traits.owner])
        for key, pod in snapshot.pods.items()
        if key not in usage
    }


def _greater(one: Amounts, other: Amounts) -> Amounts:
    return Amounts.of(lambda r: max((x for x in (one[r], other[r]) if x is not None), default=None))
