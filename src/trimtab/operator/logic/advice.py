"""Turns a workload's rows of the report into the name and status of its Recommendation."""

import hashlib
import re
from collections.abc import Sequence
from typing import get_args

import msgspec

from trimtab.base.resources import RESOURCES, SIDES, Resource, Resources, as_quantity, describe
from trimtab.features.apply.logic.resizes import lowers_memory_limit
from trimtab.features.recommend.logic import patches
from trimtab.features.recommend.model.report import Recommendation, Status
from trimtab.k8s.crds.recommendations import (
    Action,
    ContainerFigures,
    EarlierPatch,
    Patches,
    Quantities,
    Reference,
    SizingStatus,
    UsageFigures,
)
from trimtab.k8s.workloads import Owner, Target, Workload

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_MAX_NAME_LENGTH = 253
_NEEDS_A_RESTART = ("best-effort", "qos-change")


def recommendation_name(workload: Owner) -> str:
    """Returns the name of a workload's Recommendation. An invalid name is simplified and hashed."""
    name = f"{workload.kind.lower()}-{workload.name}"
    if len(name) <= _MAX_NAME_LENGTH and _NAME.fullmatch(name):
        return name
    plain = re.sub("[^a-z0-9]+", "-", name.lower())[:200].strip("-")
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:10]}"


def reference_to(workload: Workload) -> Reference:
    kind = workload.kind.partition(".")[0]
    return Reference(kind, workload.name, workload.api_version or None, workload.uid or None)


def advice_for(workload: Workload, rows: Sequence[Recommendation]) -> SizingStatus:
    """Builds a Recommendation's status. The caller adds the policy, source, time and conditions."""
    patch = patches.plan_patch(rows)
    return SizingStatus(
        state=min((row.status for row in rows), key=get_args(Status).index),
        action=_action(rows, patch),
        cpu=_summary(rows, "cpu"),
        memory=_summary(rows, "memory"),
        containers=tuple(map(_figures, rows)),
        patches=_patches(patch, None if workload.batch else _resize_patch(rows)),
    )


def _action(rows: Sequence[Recommendation], patch: patches.Patch | None) -> Action:
    if patch:
        return "Convert" if patch.first else "Patch"
    return "Manual" if any(map(patches.changed_resources, rows)) else "None"


def _summary(rows: Sequence[Recommendation], resource: Resource) -> str:
    """Describes a pod's current and recommended request, such as "2 -> 400m"."""
    long_running = [row for row in rows if row.role != "init"]
    now = sum(row.current.requests[resource] or 0 for row in long_running)
    wanted = sum(row.recommended.requests[resource] or 0 for row in long_running)
    texts = (describe(resource, amount) if amount else "none" for amount in (now, wanted))
    return " -> ".join(dict.fromkeys(texts))


def _figures(row: Recommendation) -> ContainerFigures:
    usage = row.usage
    cpu = (usage.cpu_p50, usage.cpu_p95, usage.cpu_max)
    p50, p95, peak = (None if each is None else describe("cpu", each) for each in cpu)
    memory = None if usage.memory_max is None else describe("memory", usage.memory_max)
    return ContainerFigures(
        name=row.container,
        role=row.role,
        state=row.status,
        provisional=row.provisional,
        current=_quantities(row.current),
        recommended=_quantities(row.recommended),
        usage=UsageFigures(p50, p95, peak, memory, usage.oom_kills),
        notes=row.notes,
    )


def _quantities(sizes: Resources) -> Quantities:
    found: Quantities = {}
    for side, resource in ((side, resource) for side in SIDES for resource in RESOURCES):
        if (amount := sizes[side][resource]) is not None:
            found.setdefault(side, {})[resource] = as_quantity(resource, amount)
    return found


def _resize_patch(rows: Sequence[Recommendation]) -> str | None:
    """Returns a patch of the changes that are safe for a running pod, or None if there are none."""
    if any(note.code in _NEEDS_A_RESTART for row in rows for note in row.notes):
        return None
    hpa_scaled = {conversion.resource for row in rows for conversion in row.conversions}

    def in_place(row: Recommendation) -> list[Resource]:
        # A lower limit may be under what the pod uses at the moment when it is patched.
        risky = {"memory"} if lowers_memory_limit(row.current, row.recommended) else set()
        return [each for each in patches.changed_resources(row) if each not in hpa_scaled | risky]

    patch = patches.resize_patch(rows, in_place)
    return _json(patch) if patch else None


def _patches(patch: patches.Patch | None, resize: str | None) -> Patches | None:
    if not patch:
        return Patches(resize=resize) if resize else None
    target = _reference(patch.target)
    first = [EarlierPatch(_reference(e.target), _json(e.operations())) for e in patch.first]
    if patch.custom:
        first += (EarlierPatch(target, _json(each), True) for each in patch.preparations())
    body = patch.operations if patch.custom else patch.merge
    do, undo = _json(body()), _json(body(undo=True))
    return Patches(target, "json" if patch.custom else "strategic", do, undo, resize, tuple(first))


def _reference(target: Target) -> Reference:
    return Reference(target.kind, target.name, target.api_version)


def _json(patch: object) -> str:
    return msgspec.json.encode(patch).decode()
