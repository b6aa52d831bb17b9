"""Defines steps and their results as plain data, with the guard's rules and undo records."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Literal

from msgspec import UNSET, Struct, field

from trimtab.base.times import HOUR
from trimtab.cluster.guard.options import GuardOptions
from trimtab.k8s.evictions import Loss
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
    # If set, `old` and `new` are one heap flag within the field, whose other text is never stored.
    # A release that lacks this key finds another value in the field, and so leaves it alone.
    token: bool = False


class EarlierHealth(Struct, frozen=True, omit_defaults=True):
    """A workload's health just before a step. The undo record keeps it for a later run's watch."""

    healthy: bool = False
    unschedulable: bool = False  # some pod had no node
    template: str = ""  # a hash of the pod template without its requests and limits
    oom_killed: tuple[str, ...] = ()  # the containers that had an OOM kill on record
    restarts: tuple[tuple[str, int], ...] = ()  # of each container of a pod that is resized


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
    allowed_losses: tuple[Loss, ...] = ()  # of an eviction: the harm that the user has accepted
    earlier_health: EarlierHealth | None = None
    after_rollout: bool = False  # it sets an HPA to values that suit only the pods' new size


class Plan(Struct, frozen=True):
    """All the steps that a command plans. The steps of one workload must be written in order."""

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
    DATA_LOSS = "data-loss"
    LAST_REPLICA = "last-replica"
    NOT_ADMITTED = "not-admitted"
    NO_ROOM = "no-room"
    MEMORY_IN_USE = "memory-in-use"
    INFEASIBLE = "infeasible"  # a resize asks for more than its node's allocatable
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


Json = dict[str, Any]
# A user asks for an undo. A rollback is trimtab reverting its own change because it did harm.
# A give-back is automation ending a change of its own, such as a night's CPU or start-up CPU.
Purpose = Literal["apply", "undo", "rollback", "give-back"]
# How urgent a step of automation is. Routine steps never delay the others.
Urgency = Literal["harm", "crash-loop", "give-back", "routine"]
# The window is not a setting, so that no run drops ledger entries that another still counts.
CAP_WINDOW = HOUR
MEMORY_HEADROOM = 1.15  # a lowered limit must be this many times the container's usage


class Caps(Struct, frozen=True):
    """The largest number of steps that is allowed within CAP_WINDOW."""

    cluster: int
    workload: int
    node: int


def _settable_caps(options: GuardOptions) -> dict[Impact, Caps]:
    return {
        "restart": Caps(
            options.max_restarts, options.max_restarts_per_workload, options.max_restarts_per_node
        ),
        "resize": Caps(
            options.max_resizes, options.max_resizes_per_workload, options.max_resizes_per_node
        ),
    }


DEFAULT_CAPS: Mapping[Impact, Caps] = {
    **_settable_caps(GuardOptions({})),
    "harmless": Caps(500, 20, 20),
    "emergency": Caps(20, 5, 10),
}


class Rules(Struct, frozen=True):
    """The limits that the guard enforces. `protected` lists namespaces that it never changes."""

    caps: Mapping[Impact, Caps] = {}  # where they differ from DEFAULT_CAPS
    cool_down: int = GuardOptions({}).cool_down
    protected: frozenset[str] = frozenset({"kube-system", "kube-public", "kube-node-lease"})

    @classmethod
    def of(cls, options: GuardOptions) -> "Rules":
        protected = cls().protected.union(options.namespaces("protect"))
        protected = protected.difference(options.namespaces("unprotect"))
        return cls(_settable_caps(options), options.cool_down, protected)

    def caps_for(self, impact: Impact) -> Caps:
        return self.caps.get(impact, DEFAULT_CAPS[impact])


class Refusal(Exception):
    """Ends one step with an outcome other than success. The guard returns it as a Result."""

    def __init__(self, outcome: Outcome, message: str = "", retry_after: int | None = None) -> None:
        super().__init__(message)
        self.outcome, self.message, self.retry_after = outcome, message, retry_after

    def result(self, step: Step) -> Result:
        return Result(step, self.outcome, self.message, self.retry_after)


class Record(Struct, frozen=True, omit_defaults=True):
    """An undo record: one step, with the values that the API server stored."""

    id: str
    step: Step
    undone: bool = False


class Run(Struct, frozen=True):
    """The changes that one command made. It is saved in the cluster with its first undo record."""

    name: str
    started: int
    records: tuple[Record, ...] = ()  # as they were when it was read
    damage: str = ""  # why some records could not be read
    user: str = ""  # who made it, if its records say
    shared: bool = False  # it is stored in a state namespace, where no tenant can write


class PastMove(Struct, frozen=True, kw_only=True):
    """An eviction by the rebalancer, with the node on which it expected the new pod."""

    id: str
    time: int
    owner: str
    node: str
    destination: str
    stopped_by: int = field(name="over")  # when the evicted pod is sure to have stopped
    failed: bool = True  # until its replacement is seen on a suitable node


class PastMoves(Struct, frozen=True):
    version: int = 1
    moves: tuple[PastMove, ...] = ()
