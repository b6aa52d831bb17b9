"""A Plan: the writes that a command wants to make, as plain data, and what came of each."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import UNSET, Struct

from trimtab.k8s.workloads import Pod

PLAN_VERSION = 1
ABSENT: Any = UNSET  # the value of a field that is not there, as distinct from null

Action = Literal["patch", "resize", "evict"]
# Each has a budget of its own. A resize that restarts a container is a restart.
Impact = Literal["harmless", "resize", "restart", "emergency"]


class Ref(Struct, frozen=True):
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
    """In a path, the item of a list that has this `name`."""

    name: str


FieldPath = tuple[str | int | Named, ...]


class Change(Struct, frozen=True, omit_defaults=True):
    """Values are JSON. With `old` equal to `new`, it is only a precondition."""

    path: FieldPath
    old: Any = ABSENT
    new: Any = ABSENT
    missing_parents: int = 0  # enclosing maps that come and go with the value; the guard counts


class Step(Struct, frozen=True, kw_only=True, omit_defaults=True):
    action: Action
    target: Ref
    workload: Ref  # what it counts against, which may be the target itself
    impact: Impact
    changes: tuple[Change, ...] = ()
    node: str = ""  # of a Pod
    grace_seconds: int | None = None  # of an eviction, in place of the pod's own
    reason: str = ""


class Plan(Struct, frozen=True):
    """The steps of one workload are in the order in which they must land."""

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
