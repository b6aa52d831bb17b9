"""Defines the guard's rules, and its records of what a run changed."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, field

from trimtab.base.times import HOUR
from trimtab.cluster.guard.options import GuardOptions
from trimtab.cluster.guard.plan import Impact, Outcome, Result, Step

Json = dict[str, Any]
# A user asks for an undo. A rollback is trimtab reverting its own change because it did harm.
Purpose = Literal["apply", "undo", "rollback"]
# How urgent a step of automation is. Routine steps never delay the others.
Haste = Literal["harm", "crash-loop", "give-back", "routine"]

STATE_NAMESPACE = "kube-system"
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
    """One command's changes. A run is saved in the cluster along with its first undo record."""

    name: str
    started: int
    records: tuple[Record, ...] = ()  # as they were when it was read
    damage: str = ""  # why some records could not be read


class PastMove(Struct, frozen=True, kw_only=True):
    """An eviction by the rebalancer, with the node on which it expected the new pod."""

    id: str
    time: int
    owner: str
    node: str
    destination: str
    over: int = field(name="over")  # when the evicted pod is sure to have stopped
    failed: bool = True  # until its replacement is seen on a suitable node


class PastMoves(Struct, frozen=True):
    version: int = 1
    moves: tuple[PastMove, ...] = ()
