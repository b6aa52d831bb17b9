"""Finds the likely reason why a pod has no usage series, from the pod, its node and other pods."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple, Self

from trimtab.base.resources import RESOURCES, Resource, label
from trimtab.k8s.scheduling.nodes import is_fargate, is_for_fargate, is_virtual, pool_of
from trimtab.k8s.snapshot import Node
from trimtab.k8s.workloads import Pod, Requirement

CauseKind = Literal[
    "pending",
    "new",
    "one-resource",
    "node-not-ready",
    "windows",
    "fargate",
    "virtual-node",
    "sandbox",
    "no-series",
    "pool",
    "node",
    "dropped",
]

_OS = "kubernetes.io/os"
_ON_WINDOWS = Requirement(_OS, "In", ("windows",))
# A RuntimeClass may have any name. These are in the names that the sandboxes' installers give.
_SANDBOXES = re.compile("gvisor|runsc|kata|firecracker|kuasar|sandbox")


class Cause(NamedTuple):
    """A likely reason why a pod has no series. `text` is a clause that does not name the pod."""

    kind: CauseKind
    text: str


class SeriesCoverage(NamedTuple):
    """Which nodes and node pools have series, judging by the running pods that were checked."""

    nodes: Mapping[str, Node]  # empty if they may not be listed
    scraped_nodes: Collection[str]
    silent_pools: Collection[str]  # several of their nodes were checked, and none has series
    new_since: int  # a pod that started after this time may not have been scraped yet

    @classmethod
    def of(
        cls, checked: Iterable[tuple[Pod, bool]], nodes: Mapping[str, Node], new_since: int
    ) -> Self:
        """Sums up the pods that were checked, each given with whether it has recent series."""
        scraped: set[str] = set()
        pools: dict[str, set[str]] = defaultdict(set)
        for pod, has_series in checked:
            if has_series:
                scraped.add(pod.node)
            elif not pod.running or pod.running_since >= new_since:
                continue
            if (node := nodes.get(pod.node)) and (pool := pool_of(node)):
                pools[pool].add(node.name)
        silent = {pool for pool, names in pools.items() if len(names) > 1 and not names & scraped}
        return cls(nodes, scraped, silent, new_since)


def likely_cause(pod: Pod, coverage: SeriesCoverage, has: Collection[Resource] = ()) -> Cause:
    """Says why a container of this pod lacks series. `has` is the resource that it does have."""
    if has:
        lacking = " or ".join(label(each) for each in RESOURCES if each not in has)
        return Cause("one-resource", f"the metrics have the container, but no {lacking} for it")
    if not pod.running:
        return Cause("pending", "the pod is not running yet")
    if pod.running_since >= coverage.new_since:
        return Cause("new", "the pod has just started")
    node = coverage.nodes.get(pod.node)
    return _cause_in_platform(pod, node) or _cause_in_scrapes(pod, node, coverage)


def _cause_in_platform(pod: Pod, node: Node | None) -> Cause | None:
    """Returns a cause if the node or the runtime keeps the pod out of a usual kubelet scrape."""
    if node and not node.ready:
        return Cause("node-not-ready", f"node {node.name} is not ready")
    needs_windows = all(_ON_WINDOWS in term for term in pod.spec.node_terms)
    if node.labels.get(_OS) == "windows" if node else needs_windows:
        return Cause("windows", "the pod is on a Windows node, where cAdvisor sees no containers")
    if is_for_fargate(pod) or (is_fargate(node) if node else pod.node.startswith("fargate-")):
        return Cause("fargate", "the pod is on Fargate, where no DaemonSet can collect metrics")
    if node and is_virtual(node):
        return Cause("virtual-node", f"{node.name} is a virtual node, which has no cAdvisor")
    if _SANDBOXES.search(name := pod.metadata.runtime_class):
        return Cause("sandbox", f"the runtime class {name} hides containers from cAdvisor")
    return None


def _cause_in_scrapes(pod: Pod, node: Node | None, coverage: SeriesCoverage) -> Cause:
    if not coverage.scraped_nodes:
        return Cause("no-series", "none of the pods that were checked has series")
    if pod.node in coverage.scraped_nodes:
        text = "other pods or containers on its node have series, so a rule may drop these"
        return Cause("dropped", text)
    if node and (pool := pool_of(node)) in coverage.silent_pools:
        return Cause("pool", f"the kubelets of node pool {pool} seem not to be scraped")
    return Cause("node", f"the kubelet of node {pod.node} seems not to be scraped")
