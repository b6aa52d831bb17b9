"""What `rebalance` is told to do, what it remembers, and what it reports."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.features.rebalance.model.planning import Goal, Loads, NodeOutcome
from trimtab.k8s.workloads import Selector

REBALANCE_VERSION = 1

# By the descheduler's names.
DEFAULT_PROTECTIONS = frozenset(
    {"FailedBarePods", "SystemCriticalPods", "PodsWithLocalStorage", "DaemonSetPods"}
)
EXTRA_PROTECTIONS = frozenset({"PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"})


class Evictor(Struct, frozen=True, kw_only=True):
    """Which pods may go."""

    protections: frozenset[str] = DEFAULT_PROTECTIONS
    storage_classes: frozenset[str] = frozenset()  # if any, PodsWithPVC is only about these
    priority_threshold: int | None = None
    priority_class: str = ""  # names the threshold, until it is looked up
    selector: Selector = ()
    only: Selector = ()  # from -l; unlike `selector`, no annotation overrides it
    namespace_selector: Selector = ()
    destinations: Selector = ()  # of the nodes that pods may be moved to
    namespaces: frozenset[str] = frozenset()  # none is every one
    excluded: frozenset[str] = frozenset()
    min_replicas: int = 2
    min_age: int | None = None
    obeys_preference: bool = False  # prefer-no-eviction is a ban
    spares_jobs: bool = False
    must_request: frozenset[str] = frozenset()  # if any, one of these resources


class Strategy(Struct, frozen=True):
    goal: Goal
    evictor: Evictor
    query: str = ""


class Policy(Struct, frozen=True, kw_only=True):
    strategies: tuple[Strategy, ...]
    nodes: Selector = ()
    grace_seconds: int | None = None
    prometheus: str = ""
    token_secret: tuple[str, str] | None = None  # namespace and name
    notes: tuple[Note, ...] = ()


class Eviction(Struct, frozen=True, kw_only=True):
    namespace: str
    pod: str
    node: str
    reason: str
    destination: str
    landed: str | None = None  # where its replacement was bound


class Left(Struct, frozen=True):
    namespace: str
    pod: str
    node: str
    code: str
    reason: str


class Rebalancing(Struct, frozen=True, kw_only=True):
    """One cycle. Its JSON is the `-o json` output."""

    version: int = REBALANCE_VERSION
    time: datetime
    mode: Literal["spread", "pack"]
    measure: Literal["usage", "requests", "query"]
    applied: bool
    complete: bool
    low: Loads
    high: Loads
    nodes: tuple[NodeOutcome, ...]
    evictions: tuple[Eviction, ...]
    left: tuple[Left, ...]
    notes: tuple[Note, ...]
