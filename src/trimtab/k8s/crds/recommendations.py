"""The Recommendation resource, as charts/trimtab/crds/ defines it. It is a stored format."""

from typing import Any, Literal

from msgspec import Raw, field

from trimtab.base.notes import Note
from trimtab.base.resources import Resource, Side
from trimtab.k8s.crds.policies import Condition, Metadata, Stored

Action = Literal["Patch", "Convert", "Manual", "None"]
Quantities = dict[Side, dict[Resource, str]]  # as in a pod's spec


class Reference(Stored, frozen=True):
    kind: str
    name: str
    api_version: str | None = None
    uid: str | None = None


class UsageFigures(Stored, frozen=True):
    cpu_p50: str | None = None
    cpu_p95: str | None = None
    cpu_max: str | None = None
    memory_max: str | None = None
    oom_kills: int | None = None


class ContainerFigures(Stored, frozen=True):
    name: str
    role: str = ""
    state: str = ""
    provisional: bool = False
    current: Quantities = field(default_factory=dict)
    recommended: Quantities = field(default_factory=dict)
    usage: UsageFigures = UsageFigures()
    notes: tuple[Note, ...] = ()


class EarlierPatch(Stored, frozen=True):
    target: Reference
    patch: str
    optional: bool = False


class Patches(Stored, frozen=True):
    target: Reference | None = None
    type: Literal["strategic", "json"] | None = None
    template: str | None = None
    undo: str | None = None
    resize: str | None = None
    first: tuple[EarlierPatch, ...] = ()


class Advice(Stored, frozen=True):
    """The fields of the status that sizing writes. It leaves any other alone."""

    updated: str | None = None
    source: str | None = None
    policy: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    state: str | None = None
    action: Action | None = None
    cpu: str | None = None
    memory: str | None = None
    containers: tuple[ContainerFigures, ...] = ()
    patches: Patches | None = None
    conditions: tuple[Condition, ...] = ()


class Status(Advice, frozen=True):
    automation: Raw = Raw()  # an AutomationStatus, which its own reader checks


class RecommendationSpec(Stored, frozen=True):
    workload: Reference


class RecommendationObject(Stored, frozen=True):
    metadata: Metadata
    spec: RecommendationSpec
    status: Status = Status()
