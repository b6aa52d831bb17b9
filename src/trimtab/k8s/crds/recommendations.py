"""Defines the Recommendation resource, which the operator publishes for each workload."""

from typing import Annotated, Any, Literal

from msgspec import Raw, field

from trimtab.base.notes import Note
from trimtab.base.resources import Resource, Side
from trimtab.base.times import HOUR
from trimtab.k8s.crds.policies import Conditions, CustomResourceMetadata, CustomResourcePart

Action = Literal["Patch", "Convert", "Manual", "None"]
Quantities = dict[Side, dict[Resource, str]]  # as in a pod's spec

# The operator writes figures that have not moved again after this long, so that a reader can tell
# them from those of an operator that has stopped.
RENEWED_AFTER = 12 * HOUR
OUTDATED_AFTER = 2 * RENEWED_AFTER

# The schemas of two structs differ here from what the structs alone would give.
_WITHOUT_UID = {"properties": {"uid": None}}
_NOTE_FIELDS = {"code": {"description": "For programs."}, "message": {"description": "For people."}}


class Reference(CustomResourcePart, frozen=True):
    kind: str
    name: str
    api_version: str | None = None
    uid: str | None = None


class UsageFigures(CustomResourcePart, frozen=True):
    cpu_p50: str | None = None
    cpu_p95: str | None = None
    cpu_max: str | None = None
    memory_max: str | None = None
    oom_kills: int | None = None


class ContainerFigures(CustomResourcePart, frozen=True):
    name: str
    role: str = ""
    """main, sidecar, init, or injected where it is not in the template."""
    state: str = ""
    """One of oom-killed, starved, oversized, undersized, unset, unknown or ok."""
    provisional: bool = False
    """There is too little history to lower anything."""
    current: Quantities = field(default_factory=dict)
    """What a new pod gets from the template."""
    recommended: Quantities = field(default_factory=dict)
    """Equal to `current` where nothing should change."""
    usage: UsageFigures = UsageFigures()
    """Over the whole history and all pods. An unknown figure is absent."""
    notes: tuple[Annotated[Note, {"properties": _NOTE_FIELDS}], ...] = ()
    """Why the figures are what they are."""


class EarlierPatch(CustomResourcePart, frozen=True):
    target: Annotated[Reference, _WITHOUT_UID]
    patch: str
    optional: bool = False
    """It is refused where it is not needed."""


class Patches(CustomResourcePart, frozen=True):
    target: Annotated[Reference | None, _WITHOUT_UID] = None
    """The object that holds the pod template."""
    type: Literal["strategic", "json"] | None = None
    """For --type, with `template` and `undo`."""
    template: str | None = None
    """Gives the target the recommended figures."""
    undo: str | None = None
    """Gives it back the figures that it has now."""
    resize: str | None = None
    """A strategic merge for a running pod, with --subresource resize. It leaves out what cannot
    safely change in place."""
    first: tuple[EarlierPatch, ...] = ()
    """JSON patches to apply before `template`, in order."""


class SizingStatus(CustomResourcePart, frozen=True):
    """Holds the fields of the status that sizing writes. Sizing leaves any other field alone."""

    updated: Annotated[str | None, {"format": "date-time"}] = None
    """The end of the history that the figures come from."""
    source: str | None = None
    """Where the history came from: prometheus or recording."""
    policy: str | None = None
    """The Policy that governs the workload. Absent if none does."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The sizing fields that the Policy and the ClusterPolicy's defaults gave."""
    state: str | None = None
    """The state of its most urgent container."""
    action: Action | None = None
    """Patch: apply patches.template. Convert: the same, after patches.first has converted an HPA's
    target. Manual: a note says where to make the change. None: leave it."""
    cpu: str | None = None
    """For people: the request of one pod's containers, now and as recommended."""
    memory: str | None = None
    """The same for memory."""
    containers: tuple[ContainerFigures, ...] = ()
    """In the order of the pod."""
    patches: Patches | None = None
    """Each is JSON, for `kubectl patch -p`."""
    conditions: Conditions = ()
    """Ready is False under an invalid policy, and after a day without history."""


class RecommendationStatus(SizingStatus, frozen=True):
    automation: Raw = Raw()  # an AutomationStatus, which its own reader checks
    """What new and running pods get, what that saved, and what went wrong. In cores, bytes and Unix
    milliseconds. Absent unless a Policy automates the workload."""


class RecommendationSpec(CustomResourcePart, frozen=True):
    workload: Reference
    """A workload of this namespace."""


class RecommendationObject(CustomResourcePart, frozen=True):
    metadata: CustomResourceMetadata
    spec: RecommendationSpec
    """What it is about."""
    status: Annotated[RecommendationStatus, {"default": {}}] = RecommendationStatus()
    """The figures, as they were at `updated`."""
