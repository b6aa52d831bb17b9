"""The packer against exhaustive search and known optima, and the filters against plain loops."""

import itertools
import random

import numpy as np
import pytest

from tests.support.builders import node
from trimtab.features.recommend.logic.savings.packing import Batch, NodeSpace, pack
from trimtab.k8s.scheduling.conflicts import Conflicts, ReplicaSpec, conflicts_of
from trimtab.k8s.scheduling.node_filter import NodeIndex
from trimtab.k8s.scheduling.nodes import tolerates_all
from trimtab.k8s.selectors import matches, parse_selector
from trimtab.k8s.snapshot import Taint
from trimtab.k8s.workloads import PodSpec, PodTerm, Toleration

SELECTORS = ["", "a=1", "a!=1", "a in (1,2),b", "!a", "b>1", "a=2,b=1", "a notin (2)", "c=1"]


def labels(chance):
    return {key: chance.choice("123") for key in "ab" if chance.random() < 0.7}


def needed(size, count, pods):
    """`pods` holds each batch's need, number and perhaps conflicts."""
    free = np.array([size] * count, float).T
    everywhere = np.ones(count, bool)
    batches = [Batch(need, number, everywhere, *conflicts) for need, number, *conflicts in pods]
    return len(pack(NodeSpace(free, free, ~everywhere), batches))


def clash(one, other):
    return not one.avoids.isdisjoint(other.holds)


def fewest(size, pods, nodes=()):
    if not pods:
        return len(nodes)
    (need, conflicts), *rest = pods
    options = []
    for index, held in enumerate((*nodes, ())):
        sums = map(sum, zip(need, *(each for each, _ in held), strict=True))
        if max(sums) <= size and not any(clash(conflicts, other) for _, other in held):
            joined = (*nodes[:index], (*held, (need, conflicts)), *nodes[index + 1 :])
            options.append(fewest(size, rest, joined))
    return min(options)


def test_it_never_beats_exhaustive_search_and_seldom_falls_short():
    apart, excess = Conflicts(frozenset("x"), frozenset("x")), []
    for seed in range(150):
        chance = random.Random(seed)
        batches = [
            (
                (chance.randint(1, 7), chance.randint(0, 7)),
                n,
                chance.choice([Conflicts()] * 3 + [apart]),
            )
            for n in (1, 1, 2, 3)
        ]
        pods = [(need, conflicts) for need, number, conflicts in batches for _ in range(number)]
        excess.append(needed((10, 10), chance.randint(1, 7), batches) - fewest(10, pods))
    assert set(excess) <= {0, 1}
    assert sum(excess) < len(excess) / 10


def test_many_small_pods_come_within_two_percent_of_their_sum():
    chance = random.Random(0)
    size = (16_000, 60_000, 110)
    batches = [
        ((chance.randint(5, 900), chance.randint(30, 3000), 1), chance.choice((1, 2, 3, 20)))
        for _ in range(800)
    ]
    least = (sum(np.array(need) * pods for need, pods in batches) / size).max()
    assert least <= needed(size, 300, batches) <= np.ceil(least * 1.02)


def test_cpu_heavy_and_memory_heavy_pods_share_nodes():
    assert needed((8, 8), 40, [((3, 1), 20), ((1, 3), 20)]) == 10


@pytest.mark.parametrize("count", [1, 5, 50])
def test_nodes_are_added_where_there_are_too_few(count):
    assert needed((10,), count, [((4,), 21)]) == 11


def test_the_index_agrees_with_a_plain_loop():
    chance = random.Random(1)
    taints = [(), (Taint("gpu", "NoSchedule"),), (Taint("spot", "NoExecute", "1"),)]
    nodes = [node("1 1Gi", labels=labels(chance), taints=chance.choice(taints)) for _ in range(40)]
    index = NodeIndex(nodes)
    tolerations = [(), (Toleration("gpu", "Exists"),), (Toleration(operator="Exists"),)]
    for texts, tolerated in itertools.product(itertools.combinations(SELECTORS, 2), tolerations):
        spec = PodSpec((), node_terms=tuple(map(parse_selector, texts)), tolerations=tolerated)
        assert index.suitable(spec).tolist() == [
            any(matches(each.labels, term) for term in spec.node_terms)
            and tolerates_all(tolerated, each.taints, now=False)
            for each in nodes
        ]


def test_conflicts_arise_exactly_where_ports_or_anti_affinity_do():
    chance = random.Random(2)

    def pod():
        scope = chance.choice([(), None, ("x",), ("x", "y")])
        term = PodTerm(parse_selector(chance.choice(SELECTORS)), scope)
        ports = tuple(chance.sample(["80/TCP", "80/UDP"], chance.random() < 0.3))
        spec = PodSpec((), host_ports=ports, anti_affinity=(term,) * (chance.random() < 0.4))
        return ReplicaSpec(chance.choice("xyz"), labels(chance), spec)

    def avoids(one, other):
        return bool(set(one.spec.host_ports) & set(other.spec.host_ports)) or any(
            (each.namespaces is None or other.namespace in (each.namespaces or [one.namespace]))
            and matches(other.labels, each.selector)
            for each in one.spec.anti_affinity
        )

    pods = [pod() for _ in range(60)]
    marked = list(zip(pods, conflicts_of(pods), strict=True))
    for (one, ours), (other, theirs) in itertools.product(marked, marked):
        assert clash(ours, theirs) == (avoids(one, other) or avoids(other, one))
