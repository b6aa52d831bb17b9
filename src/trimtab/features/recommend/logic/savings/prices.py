"""Prices nodes from a price list, and workloads by the nodes that their pods run on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from msgspec import Struct

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.resources import GI, Amounts
from trimtab.base.times import HOURS_A_MONTH
from trimtab.features.recommend.model.price_list import CapacityType, ListedPrice, PriceList
from trimtab.k8s.scheduling.nodes import is_serverless, takes_workloads
from trimtab.k8s.snapshot import Node
from trimtab.k8s.workloads import Workload

GIB_PER_CORE = 8  # clouds charge about as much for a core as for this much memory
# The codes of the note on nodes that the list lacks, with and without flat prices to stand in.
UNLISTED, UNPRICED = "unlisted-nodes", "unpriced-nodes"

_INSTANCE_TYPE = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_REGION = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
# skypilot-catalog names AWS's zones by their IDs, such as use1-az2.
_ZONE = (
    "topology.k8s.aws/zone-id",
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
)
_KARPENTER_CAPACITY = "karpenter.sh/capacity-type"
_SPOT = {
    _KARPENTER_CAPACITY: "spot",
    "eks.amazonaws.com/capacityType": "spot",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
    "kubernetes.azure.com/priority": "spot",
    "node.kubernetes.io/lifecycle": "spot",
}
_ACCELERATORS = ("nvidia.com/", "amd.com/gpu", "google.com/tpu", "aws.amazon.com/neuron")


class NodePrices(Struct, frozen=True):
    """What a price list says of a cluster's nodes. Shards store it, so keep its field names."""

    hourly: Mapping[str, float] = {}  # by the name of each node that is listed
    notes: tuple[Note, ...] = ()  # on those that are not


class ClusterPrices:
    """Prices one cluster's nodes and workloads. `flat` is --cpu-price and --memory-price."""

    def __init__(self, nodes: Sequence[Node], flat: Amounts, price_list: PriceList) -> None:
        self._flat = flat
        hourly = _listed_prices(nodes, price_list)
        self.nodes = NodePrices(hourly, tuple(_unlisted_notes(nodes, hourly, flat)))
        listed = _split_prices([node for node in nodes if node.name in hourly], hourly, flat)
        self._by_node = {node.name: listed.get(node.name, flat) for node in nodes} if listed else {}
        workers = (self._by_node.get(node.name, flat) for node in nodes if takes_workloads(node))
        self._typical = _mean([each for each in workers if each.cpu is not None] or [flat])

    def of_workload(self, workload: Workload) -> Amounts:
        """Returns what a workload pays for a core-hour and a GiB-hour, or None where unknown."""
        if not self._by_node:
            return self._flat
        placed = [pod for pod in workload.pods if pod.node in self._by_node]
        pods = [pod for pod in placed if pod.active] or placed
        return _mean([self._by_node[pod.node] for pod in pods]) if pods else self._typical


def monthly_cost(amounts: Amounts, prices: Amounts) -> float | None:
    """Returns what cores and bytes cost for a month, unrounded, or None if a term is unknown."""
    if amounts.cpu is None or amounts.memory is None or prices.cpu is None or prices.memory is None:
        return None
    return (amounts.cpu * prices.cpu + amounts.memory / GI * prices.memory) * HOURS_A_MONTH


def monthly_cost_of_nodes(
    counts: Iterable[tuple[Node, int]], listed: NodePrices, flat: Amounts
) -> float | None:
    """Returns what so many of each node cost for a month, or None if any of them has no price."""
    if not listed.hourly and flat.cpu is None:
        return None
    costs = []
    for node, count in counts:
        if node.name in listed.hourly:
            costs.append(count * listed.hourly[node.name] * HOURS_A_MONTH)
        elif (cost := monthly_cost(node.allocatable, flat)) is not None:
            costs.append(count * cost)
        elif count:
            return None
    return round(math.fsum(costs), 2)


def _mean(prices: Sequence[Amounts]) -> Amounts:
    if len(set(prices)) == 1:
        return prices[0]
    if any(each.cpu is None for each in prices):
        return Amounts()
    return Amounts.of(lambda resource: fmean(each[resource] or 0 for each in prices))


def _split_prices(
    nodes: Sequence[Node], hourly: Mapping[str, float], flat: Amounts
) -> dict[str, Amounts]:
    """Splits each node's price over its allocatable CPU and memory, less what its GPUs cost."""
    per_core = {
        node.name: hourly[node.name] / size
        for node in nodes
        if (
            size := (node.allocatable.cpu or 0) + (node.allocatable.memory or 0) / GI / GIB_PER_CORE
        )
    }
    accelerated = {node.name for node in nodes if _has_accelerator(node)}
    ordinary = (price for name, price in per_core.items() if name not in accelerated)
    highest = max(ordinary, default=flat.cpu or math.inf)
    capped = {name: min(price, highest) for name, price in per_core.items()}
    return {name: Amounts(price, price / GIB_PER_CORE) for name, price in capped.items()}


def _has_accelerator(node: Node) -> bool:
    others = node.other_allocatable.items()
    return any(amount and name.startswith(_ACCELERATORS) for name, amount in others)


def _listed_prices(nodes: Sequence[Node], price_list: PriceList) -> dict[str, float]:
    found = {n.name: _listed_price(n, price_list) for n in nodes if not is_serverless(n)}
    return {name: price for name, price in found.items() if price is not None}


def _listed_price(node: Node, price_list: PriceList) -> float | None:
    """Returns the price in the node's zone, or else the mean over the zones of its region."""
    instance_type, capacity = _label(node, _INSTANCE_TYPE).lower(), _capacity_type(node)
    if capacity == "reserved" and (instance_type, capacity) not in price_list.prices:
        capacity = "on-demand"
    rows = _nearest(node, price_list.prices.get((instance_type, capacity), ()))
    by_place: dict[tuple[str, str], ListedPrice] = {}
    for row in rows:
        first = by_place.setdefault((row.region, row.zone), row)
        if first.hourly != row.hourly:
            raise InputError(
                f"{price_list.file}: lines {first.line} and {row.line} give different prices for "
                f"{_description(node)}; keep one of them"
            )
    return fmean(row.hourly for row in by_place.values()) if rows else None


def _nearest(node: Node, rows: Sequence[ListedPrice]) -> Sequence[ListedPrice]:
    """Returns the rows for the narrowest place that holds the node."""
    region = _label(node, _REGION).lower()
    zones = {node.labels[key].lower() for key in _ZONE if node.labels.get(key)}
    # Without a region, a node can be priced only if the choice of region makes no difference.
    is_clear = len({row.region for row in rows}) == 1 or len({row.hourly for row in rows}) == 1
    in_region = [row for row in rows if row.region == region or (not region and is_clear)]
    for candidates in (in_region, [row for row in rows if not row.region]):
        if candidates:
            in_zone = [row for row in candidates if row.zone in zones]
            return in_zone or [row for row in candidates if not row.zone] or candidates
    return ()


def _label(node: Node, keys: Sequence[str]) -> str:
    return next((node.labels[key] for key in keys if node.labels.get(key)), "")


def _capacity_type(node: Node) -> CapacityType:
    if any(node.labels.get(key, "").lower() == value for key, value in _SPOT.items()):
        return "spot"
    return "reserved" if node.labels.get(_KARPENTER_CAPACITY) == "reserved" else "on-demand"


def _description(node: Node) -> str:
    if is_serverless(node):
        return "nodes that are billed by the pod"
    if not (instance_type := _label(node, _INSTANCE_TYPE)):
        return "nodes without an instance-type label"
    region = _label(node, _REGION)
    place = f"in {region}" if region else "without a region label"
    return f"{_capacity_type(node)} {instance_type} {place}"


def _unlisted_notes(
    nodes: Sequence[Node], hourly: Mapping[str, float], flat: Amounts
) -> Iterator[Note]:
    unlisted = defaultdict(list)
    for node in nodes:
        if node.name not in hourly:
            unlisted[_description(node)].append(node.name)
    if nodes and not unlisted:
        return
    kinds = [f"{kind} ({some_of(sorted(names), 2)})" for kind, names in sorted(unlisted.items())]
    cause = f"The price list has no price for {some_of(kinds)}"
    if not nodes:
        cause = "The price list is not used, since no nodes could be read"
    if flat.cpu is None:
        effect = (
            "Money that depends on them is unknown; --cpu-price and --memory-price can fill in."
        )
        yield Note(UNPRICED, f"{cause}. {effect}")
    else:
        yield Note(UNLISTED, f"{cause}. --cpu-price and --memory-price are used instead.")
