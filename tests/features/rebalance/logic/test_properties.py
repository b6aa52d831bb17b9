"""What holds of every plan, on the benchmark's seeded clusters."""

import random
from collections import Counter

import pytest

from benchmarks.rebalance.clusters import HIGH, changed, loads, scene, with_pods
from benchmarks.rebalance.scale import GOALS, SPREAD
from trimtab.base.resources import RESOURCES
from trimtab.features.rebalance.logic.planner import plan
from trimtab.features.rebalance.logic.simulation import Rehearsal
from trimtab.features.rebalance.model.planning import Cluster
from trimtab.k8s.workloads import HOSTNAME


@pytest.fixture(scope="module", params=range(4))
def given(request):
    return scene(request.param)


@pytest.fixture(scope="module", params=GOALS)
def case(request, given):
    goal = GOALS[request.param]
    return given.cluster, goal, plan(given.cluster, goal)


def carried_out(cluster, moves):
    to = {move.pod: move.destination for move in moves}
    return with_pods(
        cluster, [changed(each, node=to.get(each.pod.name, each.pod.node)) for each in cluster.pods]
    )


def test_a_plan_after_a_plan_is_empty(case):
    cluster, goal, balance = case
    assert balance.moves
    assert not plan(carried_out(cluster, balance.moves), goal).moves


def test_no_pod_moves_twice_and_every_destination_can_hold_its_pods(case):
    cluster, _, balance = case
    assert len({move.pod for move in balance.moves}) == len(balance.moves)
    states = {each.name: each.state_after for each in balance.nodes}
    assert {states[move.destination] for move in balance.moves} <= {"under", "fine"}
    after = carried_out(cluster, balance.moves)
    for host in after.hosts:
        here = [each for each in after.pods if each.pod.node == host.node.name]
        assert not here or states[host.node.name] != "emptied"
        for each in RESOURCES:
            assert sum(e.traits.requests[each] for e in here) <= host.node.allocatable[each] + 1e-6
        averse = Counter(
            pod.labels["app"]
            for pod in (each.pod for each in here)
            if pod.spec.host_ports or HOSTNAME in (t.topology_key for t in pod.spec.anti_affinity)
        )
        assert set(averse.values()) <= {1}


def test_a_plan_carried_out_as_made_meets_no_objection(case):
    cluster, goal, balance = case
    emptied = [each.name for each in balance.nodes if each.state_after == "emptied"]
    rehearsal = Rehearsal(cluster, goal, emptied)
    for move in balance.moves:
        assert rehearsal.objection(move) is None
        rehearsal.landed(move, move.destination)
    assert [each.after for each in rehearsal.outcomes()] == [each.after for each in balance.nodes]


def test_the_loads_shown_are_true_and_what_can_be_cleared_is(given):
    balance = plan(given.cluster, SPREAD)
    truth = loads(carried_out(given.cluster, balance.moves))
    for each in balance.nodes:
        assert [each.after["cpu"], each.after["memory"]] == pytest.approx(truth[each.name])
        assert bool(each.why) == (max(truth[each.name]) > HIGH)
    assert all(max(truth[name]) <= HIGH for name in given.planted)


def test_the_order_of_the_lists_does_not_matter(given):
    hosts, pods, source = given.cluster.hosts, given.cluster.pods, random.Random(1)
    shuffled = Cluster(*(tuple(source.sample(each, len(each))) for each in (hosts, pods)))
    assert plan(shuffled, SPREAD) == plan(given.cluster, SPREAD)
