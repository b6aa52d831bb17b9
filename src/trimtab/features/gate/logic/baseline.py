"""Compares a run with an earlier one, whose pods and namespaces may have had other names."""

import re
from collections.abc import Mapping, Sequence

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import MI, RESOURCES, Resource, describe, label
from trimtab.features.gate.model import Comparison, Measured

# An idle container doubles from one run to the next, and that is no regression.
NOISE: dict[Resource, float] = {"cpu": 0.01, "memory": 4 * MI}

# What controllers append: an ordinal or a time, and hashes in Kubernetes' alphabet without vowels.
_GENERATED = re.compile(r"(?:-(?:[0-9]+|[bcdfghjklmnpqrstvwxz2456789]{5,10})){1,2}$")


def _likenesses(each: Measured) -> list[tuple[str, ...]]:
    """The closest first: a large `app` must not hide the growth of another workload's small one."""
    stem = _GENERATED.sub("", each.pod)
    return [(each.namespace, stem, each.container), (stem, each.container), (each.container,)]


def compare(
    named: Mapping[str, Measured], baseline: Sequence[Measured], tolerance: float
) -> tuple[list[Comparison], list[Note]]:
    highest: dict[tuple[str, ...], float] = {}
    for old in baseline:
        for resource in RESOURCES:
            if figures := old[resource]:
                for key in ((resource, *likeness) for likeness in _likenesses(old)):
                    highest[key] = max(highest.get(key, 0), figures.p99)
    comparisons = []
    for name, each in named.items():
        likenesses = _likenesses(each)
        for resource in RESOURCES:
            keys = ((resource, *likeness) for likeness in likenesses)
            before = next((highest[key] for key in keys if key in highest), None)
            if before is None or not (figures := each[resource]):
                continue
            limit = max(before * (1 + tolerance), before + NOISE[resource])
            text = (
                f"container {name} is using {describe(resource, figures.p99)} of "
                f"{label(resource)}, up from {describe(resource, before)} in the baseline"
            )
            violation = text if figures.p99 > limit else None
            comparisons.append(
                Comparison(
                    "baseline", each.namespace, name, resource, figures.p99, limit, violation
                )
            )
    return comparisons, _differences(list(named.values()), baseline)


def _differences(now: Sequence[Measured], before: Sequence[Measured]) -> list[Note]:
    present, past = ({e.container for e in side if e.kind != "system"} for side in (now, before))
    notes = []
    if new := sorted(present - past):
        notes.append(Note("not-in-baseline", f"not in the baseline: {some_of(new)}"))
    if gone := sorted(past - present):
        notes.append(Note("only-in-baseline", f"only in the baseline: {some_of(gone)}"))
    return notes
