"""Holds the messages that explain why a pod is moved or stays."""

from typing import NamedTuple

from trimtab.base.notes import Note
from trimtab.base.shares import format_share
from trimtab.features.rebalance.model import QUERY

BOUND = Note("bound", "it belongs to its node")
NO_USAGE = Note("no-usage", "its usage is not known")
TOO_BIG = Note("too-big", "no other node has room for it under the threshold")
UNSUITED = Note("no-fit", "its node affinity, taints or volumes rule out every node with room")
NO_FIT = Note("no-fit", "the scheduler would find no node for it")
BREAKS_AFFINITY = Note("no-fit", "another pod requires it nearby, and it may land elsewhere")
COMES_BACK = Note("comes-back", "the scheduler may put it straight back")
NO_HELP = Note("no-help", "moving it would do too little for the node")
CUT_SHORT = Note("limit", "planning stopped at its limit of effort, before it came to every pod")
QUERY_ONLY = Note("unchecked", "a query gives no pod's load, so the loads afterwards are not known")
NEEDS_CORDON = Note(
    "comes-back",
    "the default scheduler favours the emptiest node, so packing needs the nodes cordoned first, "
    "or a scheduler that scores by MostAllocated",
)


class NodeShares(NamedTuple):
    """The shares of one resource that are used and requested on a node."""

    node: str
    used: float
    requested: float


def _title(resource: str) -> str:
    return {"cpu": "CPU", QUERY: "the query"}.get(resource, resource)


def limit_reached(scope: str, name: str, most: int) -> Note:
    if scope == "disruptions":
        return Note("budget", f"the disruption budget {name} allows no more evictions")
    return Note("limit", f"evictions are limited to {most} for each {scope}")


def may_land(node: str, fault: str) -> Note:
    return Note("may-overload", f"the scheduler may put it on {node}, {fault}")


def wrong_requests(resource: str, busy: NodeShares, idle: NodeShares, back: bool) -> Note:
    return Note(
        "wrong-requests",
        f"requests draw it {'back ' if back else ''}to {busy.node}, which uses {busy.used:.0%} of "
        f"its {_title(resource)} with {busy.requested:.0%} requested, while {idle.node} uses "
        f"{idle.used:.0%} with {idle.requested:.0%} requested; correct them with "
        "`trimtab recommend`",
    )


def overloaded(resource: str, load: float, threshold: float) -> str:
    return f"{_title(resource)} is at {format_share(load)}, above {format_share(threshold)}"
