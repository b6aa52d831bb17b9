"""Defines steps and their results as plain data, with the guard's rules and undo records."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import UNSET, Struct

from trimtab.k8s.workloads import Pod

PLAN_VERSION = 1
ABSENT: Any = UNSET  # the value of a field that is not there, as distinct from null

Action = Literal["patch", "resize", "evict"]
# Each impact has its own caps. A resize that restarts a container is a restart.
Impact = Literal["harmless", "resize", "restart", "emergency"]


class Ref(Struct, frozen=True):
    """Identifies one API object. The UID tells it from a later object of the same name."""

    api_version: str
    kind: str
    resource: str  # as in its URL: `deployments`
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


def pod_ref(pod: Pod) -> Ref:
    return Ref("v1", "Pod", "pods", pod.namespace, pod.name, pod.uid)


class Named(Struct, frozen=True):
    """Selects, within a field path, the list item that has this `name`."""

    name: str


FieldPath = tuple[str | int | Named, ...]


class Change(Struct, frozen=True, omit_defaults=True):
    """One field's old and new JSON value. If they are equal, it is only a precondition."""

    path: FieldPath
    old: Any = ABSENT
    new: Any = ABSENT
    missing_parents: int = 0  # set by the guard: enclosing maps that are added with the value


class Step(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One write to one object: a patch, an in-place resize or an eviction."""

    action: Action
    target: Ref
    workload: Ref  # what it counts against, which may be the target itself
    impact: Impact
    changes: tuple[Change, ...] = ()
    node: str = ""  # of a Pod
    grace_seconds: int | None = None  # of an eviction, in place of the pod's own
    reason: str = ""


class Plan(Struct, frozen=True):
    """All of a command's steps. Those of one workload must be made in this order."""

    steps: tuple[Step, ...]
    cluster_uid: str | None = None
    version: int = PLAN_VERSION


class Outcome(StrEnum):
    READY = "ready"  # only from a preview
    DONE = "done"
    ALREADY_DONE = "already-done"
    CHANGED_SINCE = "changed-since"
    GONE = "gone"
    PAUSED = "paused"
    PROTECTED_NAMESPACE = "protected-namespace"
    OPTED_OUT = "opted-out"
    DO_NOT_DISRUPT = "do-not-disrupt"
    RATE_CAP = "rate-cap"
    WORKLOAD_CAP = "workload-cap"
    NODE_CAP = "node-cap"
    COOL_DOWN = "cool-down"
    DISRUPTION_BUDGET = "disruption-budget"
    MEMORY_IN_USE = "memory-in-use"
    FORBIDDEN = "forbidden"
    REJECTED = "rejected"
    BAD_STATE = "bad-state"
    UNREACHABLE = "unreachable"  # nothing was changed
    UNKNOWN = "unknown"  # the write was sent, and may have landed
    SKIPPED = "skipped"


class Result(Struct, frozen=True):
    step: Step
    outcome: Outcome
    message: str = ""
    retry_after: int | None = None  # milliseconds until the same step could succeed

    @property
    def ok(self) -> bool:
        return self.outcome in (Outcome.READY, Outcome.DONE, Outcome.ALREADY_DONE)

    @property
    def may_have_changed(self) -> bool:
        return self.outcome in (Outcome.DONE, Outcome.UNKNOWN)
