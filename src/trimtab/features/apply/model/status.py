"""How a workload stands at the moment of acting: its objects, its rollout and its pods."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from trimtab.base.resources import MI, Resource, Resources
from trimtab.base.times import MINUTE, Span
from trimtab.cluster.guard.plan import Ref
from trimtab.k8s.crds.automation import Sized
from trimtab.k8s.workloads import Kill, PodSpec, Target

Document = dict[str, Any]
# `pending` is a size that the kubelet has yet to answer, or to set.
ResizeState = Literal["", "pending", "deferred", "infeasible", "error"]

USUAL_PROGRESS_DEADLINE = 10 * MINUTE
# Under such a memory limit the runtime itself may die, with any message and no OOM kill on record.
TOO_LITTLE_TO_START = 16 * MI


class Held(Struct, frozen=True):
    """An object, as the API server has it."""

    ref: Ref
    body: Document
    created: int = 0


class ContainerStanding(Struct, frozen=True, kw_only=True):
    written: Document  # its `resources`, in the pod's own spelling
    restarts: int = 0
    failed: int | None = None  # when it last ended with an error
    running: bool = True
    last_run: Span | None = None  # the latest that has ended
    not_started: str = ""  # the runtime's reason
    restarts_for: tuple[Resource, ...] = ()  # by its resizePolicy
    actual: Resources | None = None  # what its kubelet has given it, if that says


class PodStanding(Struct, frozen=True, kw_only=True):
    """A pod that has neither finished nor been deleted."""

    ref: Ref
    spec: PodSpec
    containers: Mapping[str, ContainerStanding]
    node: str = ""
    running: bool = True
    ready: bool = True
    static: bool = False
    unschedulable: str = ""  # the scheduler's reason
    no_sandbox: str = ""  # the runtime's reason; read only where memory may be the cause
    kills: tuple[Kill, ...] = ()
    resize: ResizeState = ""
    resize_reason: str = ""
    resized_by_us: int | None = None  # when, if nobody else has resized it
    resized_by_others: bool = False
    created: int = 0
    sized: Sized | None = None  # what our webhook did to it

    def sizes(self) -> dict[str, Resources]:
        return {each.name: each.resources for each in self.spec.containers}


class Progress(Struct, frozen=True, kw_only=True):
    """What the controller says of its rollout."""

    seen: bool = True  # it has observed the latest spec
    finished: bool = True  # it has replaced all that it will, and they are available
    updated: int = 0
    failure: str = ""  # why it has given up
    deadline: int = USUAL_PROGRESS_DEADLINE  # the longest that it may go without progress
    # Why a new template would replace no pod, or only some.
    brake: Literal["", "no-pods", "next-run", "paused", "on-delete", "partition", "steps"] = ""
    holds_back: bool = False  # a partition or OnDelete keeps some pods on an older template
    rolls: bool = True  # a new template replaces pods at once
    recreates: bool = False  # all of its pods stop before any starts
    ordered: bool = False  # it replaces no pod while one is unready


class Standing(Struct, frozen=True, kw_only=True):
    workload: Ref
    holder: Held  # the object with the template, or a bare pod
    template: Document  # with `metadata` and `spec`
    spec: PodSpec  # of that template
    progress: Progress
    pods: tuple[PodStanding, ...]


class Company(Struct, frozen=True):
    """The other controllers that act on a namespace's workloads."""

    scalers: Mapping[Target, Held] = {}  # HPAs and ScaledObjects
    resizers: Mapping[tuple[str, str], str] = {}  # by kind and name: the VPA that sets its requests
    automated: frozenset[str] = frozenset()  # the UIDs of those whose pods the operator sizes
