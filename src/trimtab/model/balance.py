"""What the rebalancer is given, and what it decides. Loads are shares of a node's allocatable."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from trimtab.model.cluster import Node
from trimtab.model.notes import Note
from trimtab.model.resources import Amounts
from trimtab.model.workloads import Selector, Toleration

Loads = Mapping[str, float]  # by resource

QUERY = "MetricResource"  # the one resource when load is measured by a query


class PodTerm(Struct, frozen=True):
    """Pods to be near to, or away from."""

    selector: Selector
    topology_key: str
    namespaces: tuple[str, ...] | None  # spelt out, even the pod's own; None is every one


class Spread(Struct, frozen=True):
    """A topology spread constraint, with its matchLabelKeys merged into the selector."""

    selector: Selector
    topology_key: str
    max_skew: int = 1
    required: bool = True  # DoNotSchedule
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ""  # empty is every address


class Rules(Struct, frozen=True, kw_only=True, cache_hash=True):
    """Where a pod may run, and where it would rather. Replicas should share one."""

    node_terms: tuple[Selector, ...] = ((),)  # a node must meet one
    volume_terms: tuple[tuple[Selector, ...], ...] = ()  # and one for each bound volume
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    preferred_nodes: tuple[tuple[int, Selector], ...] = ()  # by weight
    preferred_pods: tuple[tuple[int, PodTerm], ...] = ()  # anti-affinity weighs less than 0
    siblings: Selector = ()  # its controller's and Services' selectors, for default spreading
    unchecked: tuple[str, ...] = ()  # what else decides its place, such as "resource claims"


class Resident(Struct, frozen=True, kw_only=True, gc=False):
    """A pod that is bound to a node and has not finished."""

    namespace: str
    name: str
    node: str
    requests: Mapping[str, float] = {}  # the whole pod's, by resource, without `pods`
    # What the scheduler's scoring adds: 0.1 cores and 200 MiB a container that requests none.
    assumed: Amounts = Amounts()
    usage: Amounts = Amounts()
    labels: Mapping[str, str] = {}
    rules: Rules = Rules()
    held: Note | None = None  # why it may not be evicted
    budgets: tuple[str, ...] = ()  # keys of `Cluster.budgets`; its eviction takes one from each
    priority: int | None = None
    qos: str = "Burstable"
    prefers_to_stay: bool = False
    terminating: bool = False
    stays_with_node: bool = False  # a DaemonSet's or a static pod, which leaves a node "empty"
    overlaps: bool = False  # it is still terminating when its replacement is scheduled


class Host(Struct, frozen=True):
    node: Node
    usage: Amounts = Amounts()
    reserve: Amounts = Amounts()  # more that it may be using: it takes room, but evicts nothing
    receives: bool = True  # pods may be moved to it
    figure: float | None = None  # the query's, from 0 to 1
    selected: bool = True  # if not, it is neither judged nor a destination, but can attract pods


class Cluster(Struct, frozen=True):
    hosts: tuple[Host, ...]
    pods: tuple[Resident, ...]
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
