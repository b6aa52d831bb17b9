"""When a Recommendation has changed enough to be written again.

Both sides are cut down to a Gist in the same way, so a restart or a takeover finds no change.
"""

from contextlib import suppress

import msgspec
from msgspec import Struct

from trimtab.base.errors import InputError
from trimtab.base.resources import MI, RESOURCES, SIDES, Resource, Side, parse_amount
from trimtab.k8s.crds.recommendations import (
    Advice,
    ContainerFigures,
    RecommendationObject,
    Reference,
)

_WOBBLE = 0.05
_LEAST_WOBBLE: dict[Resource, float] = {"cpu": 0.002, "memory": 2 * MI}
# Under these notes a figure is a bound, and the published one must not be on its wrong side.
_FLOORS = {
    "cpu": {"limit-range"},
    "memory": {"limit-range", "oom-floor", "memory-peak", "memory-shortage"},
}
_CAPS = {"limit-range", "quota", "node-size"}


class Gist(Struct, frozen=True, gc=False):
    basis: int  # a hash of what was asked: the workload, its present sizes and its policy
    verdict: int  # and of what was answered, but for the figures
    figures: tuple[float, ...]  # four to a container
    updated: str


class Published(Struct, frozen=True, gc=False):
    """All that is remembered of a Recommendation in the cluster."""

    uid: str
    version: str
    gist: Gist
    action: str | None
    held: str | None  # why it is not renewed
    automation: bytes = b""  # as JSON


def published(found: RecommendationObject) -> Published:
    advice, metadata = found.status, found.metadata
    held = next((each.message for each in advice.conditions if each.status != "True"), None)
    gist = gist_of(found.spec.workload, advice)
    known = metadata.uid, metadata.resource_version, gist, advice.action, held
    return Published(*known, bytes(advice.automation))


def gist_of(workload: Reference, advice: Advice) -> Gist:
    containers, patches = advice.containers, advice.patches
    basis = workload, advice.policy, advice.settings, [(c.name, c.current) for c in containers]
    verdict = (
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
    return Gist(_hash(basis), _hash(verdict), figures, advice.updated or "")


def is_news(old: Published, workload: Reference, advice: Advice) -> bool:
    before, new = old.gist, gist_of(workload, advice)
    if old.held or before.basis != new.basis or len(before.figures) != len(new.figures):
        return True
    if new.updated < before.updated:  # as from the stored Profiles of a former leader
        return False
    slots = ((_codes(c), resource) for c in advice.containers for _, resource, _ in _texts(c))
    return before.verdict != new.verdict or any(
        _matters(was, now, *slot)
        for was, now, slot in zip(before.figures, new.figures, slots, strict=True)
    )


def _matters(was: float, now: float, codes: set[str], resource: Resource) -> bool:
    bounds = _CAPS if now < was else _FLOORS[resource]
    wobble = 0 if codes & bounds else max(_WOBBLE * was, _LEAST_WOBBLE[resource])
    return abs(now - was) > wobble


def _codes(container: ContainerFigures) -> set[str]:
    return {note.code for note in container.notes}


def _texts(container: ContainerFigures) -> list[tuple[Side, Resource, str | None]]:
    return [(s, r, container.recommended.get(s, {}).get(r)) for s in SIDES for r in RESOURCES]


def _hash(value: object) -> int:
    return hash(msgspec.json.encode(value, order="deterministic"))
