"""Tells whether the scheduler could place one more pod now, without preempting another."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from trimtab.k8s.pods import all_requests, reserved_by
from trimtab.k8s.scheduling.interpod import InterPodRules, PodIndex, resolved_spec
from trimtab.k8s.scheduling.node_filter import Mask, NodeIndex
from trimtab.k8s.scheduling.nodes import capacity_of, tolerates
from trimtab.k8s.snapshot import Node, Taint
from trimtab.k8s.workloads import Pod, Selector

NodeTerms = tuple[Selector, ...]  # a node must match at least one

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def fits_a_node(
    pod: Pod, nodes: Sequence[Node], others: Sequence[Pod], volumes: Sequence[NodeTerms] = ()
) -> bool:
    """Whether one of the nodes passes the scheduler's filters for the pod, beside the `others`.

    `volumes` holds the node affinity of each of the pod's volumes.
    """
    index, numbers = NodeIndex(nodes), {node.name: at for at, node in enumerate(nodes)}
    placed = [each for each in others if each.active and each.node in numbers]
    allowed = index.suitable(pod.spec, now=True) & _with_room(pod, nodes, placed)
    for terms in volumes:
        allowed &= index.selected(terms)
    if not allowed.any():
        return False
    pods = [replace(each, spec=resolved_spec(each, None)) for each in (*placed, pod)]
    at = np.array([*(numbers[each.node] for each in placed), 0], np.intp)
    rules = InterPodRules(PodIndex(index, pods, at, len(nodes)), len(placed), lingers=False)
    return bool(rules.allowed(allowed).any())


def _with_room(pod: Pod, nodes: Sequence[Node], placed: Sequence[Pod]) -> Mask:
    """Returns a mask of the nodes that take pods, and have enough left of all that it requests."""
    reserved = defaultdict[tuple[str, str], float](float)
    for each in placed:
        for resource, amount in {"pods": 1, **reserved_by(each)}.items():
            reserved[each.node, resource] += amount
    needs = {"pods": 1, **all_requests(pod.spec)}
    ignores_cordon = tolerates(pod.spec.tolerations, _CORDON)

    def has_room(node: Node) -> bool:
        return (node.schedulable or (node.ready and ignores_cordon)) and all(
            round(reserved[node.name, resource] + amount, 6) <= (capacity_of(node, resource) or 0)
            for resource, amount in needs.items()
        )

    return np.array([has_room(node) for node in nodes], bool)
