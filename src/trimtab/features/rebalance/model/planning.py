"""What the rebalancer is given, and what it decides. Loads are shares of a node's allocatable."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Amounts
from trimtab.k8s.scheduling.model import Resident
from trimtab.k8s.snapshot import Node

Loads = Mapping[str, float]  # by resource

QUERY = "MetricResource"  # the one resource when load is measured by a query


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
