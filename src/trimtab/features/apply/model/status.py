"""Describes a live workload at the moment of acting: its objects, its rollout and its pods."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from trimtab.base.resources import MI, Resources
from trimtab.base.times import MINUTE
from trimtab.cluster.guard.model import Ref, pod_ref
from trimtab.k8s.crds.automation import Sized
from trimtab.k8s.workloads import ContainerState, Pod, PodSpec, Target

Document = dict[str, Any]
# `pending` means that the kubelet has yet to answer the resize, or to carry it out.
ResizeState = Literal["", "pending", "deferred", "infeasible", "error"]

USUAL_PROGRESS_DEADLINE = 10 * MINUTE
# Under such a memory limit the runtime itself may die, with any message and no OOM kill on record.
TOO_LITTLE_TO_START = 16 * MI


class ApiObject(Struct, frozen=True):
    """An object's JSON as the API server returned it, with its reference."""

    ref: Ref
    body: Document
    created: int = 0


class ResizablePod(Pod, frozen=True, kw_only=True):
    """An unfinished pod with the state of its containers and of any resize."""

    containers: Mapping[str, ContainerState]
    pending: bool = False  # its phase is not Running
    unschedulable: str = ""  # the scheduler's reason
    no_sandbox: str = ""  # the runtime's reason; read only where memory may be the cause
    resize: ResizeState = ""
    resize_reason: str = ""
    resized_by_us: int | None = None  # the time of our resize; None if anyone else resized the pod
    resized_by_others: bool = False
    sized: Sized | None = None  # how our webhook sized the pod at its creation
    started_at: Mapping[str, int] = {}  # when each running container started
    out_of_memory: tuple[str, ...] = ()  # the containers whose termination message says so

    @property
    def ref(self) -> Ref:
        return pod_ref(self)

    def sizes(self) -> dict[str, Resources]:
        return {each.name: each.resources for each in self.spec.containers}


class RolloutStatus(Struct, frozen=True, kw_only=True):
    """The state of a workload's rollout, as its controller reports it."""

    observed: bool = True  # the controller has observed the latest spec
    finished: bool = True  # every pod that is due for replacement is replaced and available
    updated: int = 0
    failure: str = ""  # why the controller has given up on the rollout
    deadline: int = USUAL_PROGRESS_DEADLINE  # the longest allowed time without progress
    # Why a new template would replace no pod, or only some.
    blocker: Literal["", "no-pods", "next-run", "paused", "on-delete", "partition", "steps"] = ""
    holds_back: bool = False  # a partition or OnDelete keeps some pods on an older template
    rolls: bool = True  # a new template replaces pods at once
    recreates: bool = False  # all of its pods stop before any starts
    ordered: bool = False  # the controller replaces no pod while any pod is unready


class MemoryEviction(Struct, frozen=True):
    """A kubelet's eviction of a pod, because its node was short of memory."""

    pod: str
    uid: str
    time: int
    sizes: Mapping[str, Resources] | None = None  # by container; unknown once the pod is deleted


class LiveWorkload(Struct, frozen=True, kw_only=True):
    """A workload as it was just read from the API server, with its rollout and its pods."""

    workload: Ref
    holder: ApiObject  # the object with the template, or a bare pod
    template: Document  # with `metadata` and `spec`
    spec: PodSpec  # of that template
    progress: RolloutStatus
    pods: tuple[ResizablePod, ...]
    evictions: tuple[MemoryEviction, ...] = ()
    stopping: bool = False  # a pod that is being deleted still takes room on its node


class OtherControllers(Struct, frozen=True):
    """The autoscalers and Policies that also scale or size a namespace's workloads."""

    scalers: Mapping[Target, ApiObject] = {}  # HPAs and ScaledObjects
    vpas: Mapping[tuple[str, str], str] = {}  # by kind and name: the VPA that sets its requests
    automated: frozenset[str] = frozenset()  # the UIDs of workloads whose pods the operator sizes
    vpas_known: bool = True  # false where VPAs are installed but could not be listed
