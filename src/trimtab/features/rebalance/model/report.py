"""Defines the policy that `rebalance` follows, and the report of one cycle."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from trimtab.base.notes import Note
from trimtab.features.rebalance.model.planning import Goal, Loads, NodeOutcome, PodMove, SkippedPod
from trimtab.k8s.workloads import Selector

REBALANCE_VERSION = 1

# These are the names that the descheduler uses in `podProtections`.
DEFAULT_PROTECTIONS = frozenset(
    {"FailedBarePods", "SystemCriticalPods", "PodsWithLocalStorage", "DaemonSetPods"}
)
EXTRA_PROTECTIONS = frozenset({"PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"})


class Evictor(Struct, frozen=True, kw_only=True):
    """The settings that say which pods are evictable, as in the descheduler's DefaultEvictor."""

    protections: frozenset[str] = DEFAULT_PROTECTIONS
    storage_classes: frozenset[str] = frozenset()  # if any, PodsWithPVC is only about these
    priority_threshold: int | None = None
    priority_class: str = ""  # names the threshold, until it is looked up
    selector: Selector = ()
    only: Selector = ()  # from -l; unlike `selector`, no annotation overrides it
    namespace_selector: Selector = ()
    destinations: Selector = ()  # of the nodes that pods may be moved to
    namespaces: frozenset[str] = frozenset()  # empty means all
    excluded: frozenset[str] = frozenset()
    min_replicas: int = 2
    min_age: int | None = None
    obeys_preference: bool = False  # prefer-no-eviction is a ban
    spares_jobs: bool = False
    must_request: frozenset[str] = frozenset()  # if set, a pod must request one of these


class Strategy(Struct, frozen=True):
    """One goal with its evictor, which corresponds to one balance plugin of the descheduler."""

    goal: Goal
    evictor: Evictor
    query: str = ""


class RebalancePolicy(Struct, frozen=True, kw_only=True):
    """The strategies to try, in order. It comes from the flags or from a DeschedulerPolicy."""

    strategies: tuple[Strategy, ...]
    nodes: Selector = ()
    grace_seconds: int | None = None
    prometheus: str = ""
    token_secret: tuple[str, str] | None = None  # namespace and name
    notes: tuple[Note, ...] = ()


class RebalanceReport(Struct, frozen=True, kw_only=True):
    """The result of one cycle. Its JSON is the `-o json` output."""

    version: int = REBALANCE_VERSION
    time: datetime
    mode: Literal["spread", "pack"]
    measure: Literal["usage", "requests", "query"]
    applied: bool
    complete: bool
    low: Loads
    high: Loads
    nodes: tuple[NodeOutcome, ...]
    evictions: tuple[PodMove, ...]
    skipped: tuple[SkippedPod, ...] = field(name="left")
    notes: tuple[Note, ...]
