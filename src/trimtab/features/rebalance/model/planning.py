"""What the rebalancer is given, and what it decides. Loads are shares of a node's allocatable."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts
from trimtab.cluster.guard.plan import Ref
from trimtab.k8s.snapshot import Node
from trimtab.k8s.workloads import Pod, Selector

Loads = Mapping[str, float]  # by resource

QUERY = "MetricResource"  # the one resource when load is measured by a query


class PodTraits(Struct, frozen=True, kw_only=True, gc=False):
    """What decides whether a pod may be evicted and where it lands, beyond its own spec."""

    requests: Mapping[str, float] = {}  # the whole pod's, by resource, without `pods`
    # What the scheduler's scoring adds: 0.1 cores and 200 MiB a container that requests none.
    assumed: Amounts = Amounts()
    qos: str = "Burstable"
    volume_terms: tuple[tuple[Selector, ...], ...] = ()  # a node must match one of each volume's
    siblings: Selector = ()  # its controller's and Services' selectors, for default spreading
    unchecked: tuple[str, ...] = ()  # what else decides its place, such as "resource claims"
    overlaps: bool = False  # it is still terminating when its replacement is scheduled
    stays_with_node: bool = False  # a DaemonSet's or a static pod, which leaves a node "empty"
    prefers_to_stay: bool = False  # it has the `prefer-no-eviction` annotation
    volunteers: bool = False  # it has the `evict` annotation
    owner: str = ""  # the UID of its controller
    owner_kinds: tuple[str, ...] = ()
    pdbs: tuple[str, ...] = ()
    local_storage: bool = False
    storage_classes: tuple[str | None, ...] = ()  # one for each claim; None is unknown
    resource_claims: bool = False
    listed_requests: frozenset[str] = frozenset()
    obstacle: Note | None = None  # why no setting lets it be evicted
    workload: Ref | None = None
    selector: Selector = ()  # its controller's, if known
    grace_seconds: int = 0


class EvictionCandidate(Struct, frozen=True, gc=False):
    """A pod that is bound to a node and has not finished, with its usage and its protections."""

    pod: Pod
    traits: PodTraits
    usage: Amounts = Amounts()
    held: Note | None = None  # why it may not be evicted
    budgets: tuple[str, ...] = ()  # keys of `Cluster.budgets`; its eviction takes one from each


class MeasuredNode(Struct, frozen=True):
    """A node with its load, and its part in the plan."""

    node: Node
    usage: Amounts = Amounts()
    reserve: Amounts = Amounts()  # more that it may be using: it takes room, but evicts nothing
    receives: bool = True  # pods may be moved to it
    figure: float | None = None  # the query's, from 0 to 1
    selected: bool = True  # if not, it is neither judged nor a destination, but can attract pods


class Cluster(Struct, frozen=True):
    hosts: tuple[MeasuredNode, ...]
    pods: tuple[EvictionCandidate, ...]
    budgets: Mapping[str, int] = {}  # how many more evictions each allows


class Goal(Struct, frozen=True, kw_only=True):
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


class Move(Struct, frozen=True, kw_only=True):
    namespace: str
    pod: str
    node: str
    destination: str  # the likeliest
    landings: int = 1  # how many nodes the scheduler may choose; each can take the pod
    reason: str


class Stay(Struct, frozen=True):
    """A pod that was left on a node that it would have helped to leave."""

    namespace: str
    pod: str
    node: str
    why: Note


State = Literal["over", "under", "fine", "emptied", "unknown"]


class NodeOutcome(Struct, frozen=True, kw_only=True):
    name: str
    before: Loads  # empty where unknown
    after: Loads
    state_before: State
    state_after: State
    why: Note | None = None  # it is still overloaded, or was not emptied


class Balance(Struct, frozen=True, kw_only=True):
    low: Loads  # the thresholds in force, with any deviation worked out
    high: Loads
    nodes: tuple[NodeOutcome, ...]
    moves: tuple[Move, ...] = ()  # in the order in which to make them
    stays: tuple[Stay, ...] = ()
    notes: tuple[Note, ...] = ()  # why nothing is done, and what could not be checked
