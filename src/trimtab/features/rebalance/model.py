"""Defines the planner's inputs and plan, the policy that it follows, and a cycle's report.

A load is a share of a node's allocatable.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts
from trimtab.cluster.guard.model import Ref
from trimtab.k8s.evictions import Loss
from trimtab.k8s.snapshot import Node
from trimtab.k8s.versions import Version
from trimtab.k8s.workloads import Pod, Selector

Loads = Mapping[str, float]  # by resource

QUERY = "MetricResource"  # the one resource when load is measured by a query


class PodTraits(Struct, frozen=True, kw_only=True, gc=False):
    """The derived facts about a pod that decide if it is evictable and where it is rescheduled."""

    requests: Mapping[str, float] = {}  # what the whole pod reserves, by resource, without `pods`
    # What the scheduler's scoring adds: 0.1 cores and 200 MiB a container that requests none.
    assumed: Amounts = Amounts()
    qos: str = "Burstable"
    volume_terms: tuple[tuple[Selector, ...], ...] = ()  # a node must match one of each volume's
    siblings: Selector = ()  # its controller's and Services' selectors, for default spreading
    unchecked: tuple[
        str, ...
    ] = ()  # scheduling rules that are not modelled, such as "resource claims"
    overlaps: bool = False  # the pod is still terminating when its replacement is scheduled
    stays_with_node: bool = False  # a DaemonSet's or a static pod, which leaves a node "empty"
    prefers_to_stay: bool = False  # it has the `prefer-no-eviction` annotation
    has_evict_annotation: bool = False  # the descheduler's `evict` annotation allows eviction
    owner: str = ""  # the UID of its controller
    owner_kinds: tuple[str, ...] = ()
    pdbs: tuple[str, ...] = ()
    local_storage: bool = False
    storage_classes: tuple[str | None, ...] = ()  # one for each claim; None is unknown
    resource_claims: bool = False
    listed_requests: frozenset[str] = frozenset()  # the resources that its containers request
    obstacle: Note | None = None  # a reason not to evict it that no setting overrides
    workload: Ref | None = None
    selector: Selector = ()  # its controller's, if known
    grace_seconds: int = 0


class EvictionCandidate(Struct, frozen=True, gc=False):
    """A pod that is bound to a node and has not finished, with its usage and its protections."""

    pod: Pod
    traits: PodTraits
    usage: Amounts = Amounts()
    blocked_by: Note | None = None  # why it may not be evicted
    limit_keys: tuple[str, ...] = ()  # the keys of `disruptions_allowed` that it counts towards


class MeasuredNode(Struct, frozen=True):
    """A node with its load, and whether it takes part in the plan."""

    node: Node
    usage: Amounts = Amounts()
    reserve: Amounts = Amounts()  # possible further usage: not free, but no reason to evict
    receives: bool = True  # pods may be moved to it
    figure: float | None = None  # its load according to --query, from 0 to 1
    selected: bool = True  # if not, it is neither judged nor a destination, but can attract pods


class MeasuredCluster(Struct, frozen=True):
    """The planner's input: the nodes and pods with their usage, and the evictions allowed."""

    nodes: tuple[MeasuredNode, ...]
    pods: tuple[EvictionCandidate, ...]
    disruptions_allowed: Mapping[str, int] = {}  # by each PDB and per-workload rate limit
    version: Version | None = None  # of Kubernetes, whose scheduler's rules depend on it


class Goal(Struct, frozen=True, kw_only=True):
    """What a plan should achieve, and how many evictions it may use."""

    mode: Literal["spread", "pack"] = "spread"
    measure: Literal["usage", "requests", "query"] = "usage"
    low: Loads  # underused: at or below all of these
    high: Loads  # overloaded: above any of these. No move may take a node there
    deviation: bool = False  # both are distances from the mean
    number_of_nodes: int = 0  # act only if more than this many are underused
    max_total: int | None = None
    max_per_node: int | None = None
    max_per_namespace: int | None = None
    scoring: Literal["LeastAllocated", "MostAllocated"] = "LeastAllocated"  # the scheduler's

    @property
    def node_limit(self) -> int | None:
        """The most evictions from a node. A query gives no pod's load, so its default is one."""
        return 1 if self.max_per_node is None and self.measure == "query" else self.max_per_node


class PodMove(Struct, frozen=True, kw_only=True):
    """One eviction, planned or made. It is part of the `-o json` output."""

    namespace: str
    pod: str
    node: str
    reason: str
    destination: str  # where its replacement is most likely to be scheduled
    landed: str | None = None  # where its replacement was bound


class SkippedPod(Struct, frozen=True):
    """A pod that stays on an overloaded or underused node, and why. It is part of `-o json`."""

    namespace: str
    pod: str
    node: str
    code: str
    reason: str


State = Literal["over", "under", "fine", "emptied", "unknown"]


class NodeOutcome(Struct, frozen=True, kw_only=True):
    """One node's load and state, before and after the moves."""

    name: str
    before: Loads  # empty where unknown
    after: Loads
    state_before: State
    state_after: State
    why: Note | None = None  # why it is still overloaded, or was not emptied


class RebalancePlan(Struct, frozen=True, kw_only=True):
    """The planner's result: the moves, their effect on each node, and the pods that stay."""

    low: Loads  # the thresholds in force, with any deviation worked out
    high: Loads
    nodes: tuple[NodeOutcome, ...]
    moves: tuple[PodMove, ...] = ()  # in the order in which to make them
    skipped: tuple[SkippedPod, ...] = ()
    notes: tuple[Note, ...] = ()  # why nothing is done, and what could not be checked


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

    @property
    def allowed_losses(self) -> tuple[Loss, ...]:
        """The harm that the user has accepted by changing a default, so the guard allows it."""
        accepted: dict[Loss, bool] = {
            "empty-dir": "PodsWithLocalStorage" not in self.protections,
            "last-replica": self.min_replicas < 2,
        }
        return tuple(loss for loss in accepted if accepted[loss])


class Strategy(Struct, frozen=True):
    """A goal and the rules on which pods are evictable, like one descheduler balance plugin."""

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
