"""Decides whether a Recommendation has changed enough to be written again.

The published one and the new one are reduced to a Digest in the same way, so an operator that has
just restarted or become the leader finds no change.
"""

from contextlib import suppress

import msgspec
from msgspec import Struct

from trimtab.base.errors import InputError
from trimtab.base.resources import MI, RESOURCES, SIDES, Resource, Side, parse_amount
from trimtab.base.times import parse_time
from trimtab.k8s.crds import recommendations
from trimtab.k8s.crds.automation import read_status

# A figure that moves by less than this share, or these amounts, is not written again.
_TOLERANCE = 0.05
_MIN_TOLERANCE: dict[Resource, float] = {"cpu": 0.002, "memory": 2 * MI}
# With these notes a figure is a floor or a cap, so any move past the published one is written.
_FLOORS = {
    "cpu": {"limit-range"},
    "memory": {"limit-range", "oom-floor", "memory-peak", "memory-shortage"},
}
_CAPS = {"limit-range", "quota", "node-size"}


class Digest(Struct, frozen=True, gc=False):
    """Holds just enough of a Recommendation to tell whether a new one differs from it."""

    inputs: int  # a hash of the workload, its present sizes and its policy
    outcome: int  # a hash of the rest of the status, except the figures
    figures: tuple[float, ...]  # four to a container
    updated: str


class Published(Struct, frozen=True, gc=False):
    """Holds what the operator keeps in memory of a Recommendation that is in the cluster."""

    uid: str
    version: str
    digest: Digest
    action: str | None
    not_ready: str | None  # the message of a false condition, which says why it is not updated
    automation: bytes = b""  # as JSON
    at_ceiling: bool = False  # automation would raise a container further but for its ceiling
    owes_daily_cpu: bool = False  # it must stay until its pods have the daily CPU figure again
    outdated_condition: bool = False  # its condition RolledBack does not match automation's status


def published(found: recommendations.RecommendationObject) -> Published:
    advice, metadata = found.status, found.metadata
    held = next((each.message for each in advice.conditions if each.status != "True"), None)
    digest = _digest(found.spec.workload, advice)
    known = metadata.uid, metadata.resource_version, digest, advice.action, held
    stored = bytes(advice.automation)
    shown = any(each.type == "RolledBack" for each in advice.conditions)
    if stored and (status := read_status(stored)):
        outdated = shown != bool(status.failed_trials)
        return Published(*known, stored, bool(status.at_ceiling), status.owes_daily_cpu, outdated)
    return Published(*known, stored, outdated_condition=shown)


def _digest(workload: recommendations.Reference, advice: recommendations.SizingStatus) -> Digest:
    containers, patches = advice.containers, advice.patches
    inputs = workload, advice.policy, advice.settings, [(c.name, c.current) for c in containers]
    outcome = (
        *(advice.source, advice.action, patches and (patches.target, patches.first)),
        [
            (c.role, c.state, c.provisional, c.usage.oom_kills, sorted(_codes(c)))
            for c in containers
        ],
        [[c.current.get(s, {}).get(r) == text for s, r, text in _texts(c)] for c in containers],
    )
    figures: tuple[float, ...] = ()
    with suppress(InputError):  # one that was damaged by hand then differs from any other
        texts = (each for container in containers for each in _texts(container))
        figures = tuple(parse_amount(resource, text or "0") for _, resource, text in texts)
    return Digest(_hash(inputs), _hash(outcome), figures, advice.updated or "")


def needs_update(
    old: Published, workload: recommendations.Reference, advice: recommendations.SizingStatus
) -> bool:
    """Says whether the new status differs enough from the published one to be written."""
    before, new = old.digest, _digest(workload, advice)
    if old.outdated_condition:
        return True
    if old.not_ready or before.inputs != new.inputs or len(before.figures) != len(new.figures):
        return True
    if new.updated < before.updated:  # as from the stored Profiles of a former leader
        return False
    if _is_due(before.updated, new.updated):
        return True
    slots = ((_codes(c), resource) for c in advice.containers for _, resource, _ in _texts(c))
    return before.outcome != new.outcome or any(
        _matters(was, now, *slot)
        for was, now, slot in zip(before.figures, new.figures, slots, strict=True)
    )


def _is_due(published: str, sized: str) -> bool:
    with suppress(InputError):  # It has no time.
        return parse_time(sized) - parse_time(published) >= recommendations.RENEWED_AFTER
    return False


def _matters(was: float, now: float, codes: set[str], resource: Resource) -> bool:
    bounds = _CAPS if now < was else _FLOORS[resource]
    tolerance = 0 if codes & bounds else max(_TOLERANCE * was, _MIN_TOLERANCE[resource])
    return abs(now - was) > tolerance


def _codes(container: recommendations.ContainerFigures) -> set[str]:
    return {note.code for note in container.notes}


def _texts(container: recommendations.ContainerFigures) -> list[tuple[Side, Resource, str | None]]:
    return [(s, r, container.recommended.get(s, {}).get(r)) for s in SIDES for r in RESOURCES]


def _hash(value: object) -> int:
    return hash(msgspec.json.encode(value, order="deterministic"))
