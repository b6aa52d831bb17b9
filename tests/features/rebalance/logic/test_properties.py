"""What holds of every plan, on the benchmark's seeded clusters."""

import random
from collections import Counter

import pytest

from benchmarks.rebalance.clusters import HIGH, changed, loads, seeded_cluster, with_pods
from benchmarks.rebalance.scale import GOALS, SPREAD
from trimtab.base.resources import RESOURCES
from trimtab.features.rebalance.logic.planner import make_plan
from trimtab.features.rebalance.logic.simulation import Simulation
from trimtab.features.rebalance.model import MeasuredCluster
from trimtab.k8s.workloads import HOSTNAME


@pytest.fixture(scope="module", params=range(4))
def given(request):
    return seeded_cluster(request.param)


@pytest.fixture(scope="module", params=GOALS)
def case(request, given):
    goal = GOALS[request.param]
    return given.cluster, goal, make_plan(given.cluster, goal)


def carried_out(cluster, moves):
    to = {move.pod: move.destination for move in moves}
    return with_pods(
        cluster, [changed(each, node=to.get(each.pod.name, each.pod.node)) for each in cluster.pods]
    )


def test_a_plan_after_a_plan_is_empty(case):
    cluster, goal, plan = case
    assert plan.moves
    assert not make_plan(carried_out(cluster, plan.moves), goal).moves


def test_no_pod_moves_twice_and_every_destination_can_hold_its_pods(case):
    cluster, _, plan = case
    assert len({move.pod for move in plan.moves}) == len(plan.moves)
    states = {each.name: each.state_after for each in plan.nodes}
    assert {states[move.destination] for move in plan.moves} <= {"under", "fine"}
    after = carried_out(cluster, plan.moves)
    for measured in after.nodes:
        here = [each for each in after.pods if each.pod.node == measured.node.name]
        assert not here or states[measured.node.name] != "emptied"
        for each in RESOURCES:
            assert (
                sum(e.traits.requests[each] for e in here) <= measured.node.allocatable[each] + 1e-6
            )
        exclusive = Counter(
            pod.labels["app"]
            for pod in (each.pod for each in here)
            if pod.spec.host_ports or HOSTNAME in (t.topology_key for t in pod.spec.anti_affinity)
        )
        assert set(exclusive.values()) <= {1}


def test_a_plan_carried_out_as_made_meets_no_objection(case):
    cluster, goal, plan = case
    emptied = [each.name for each in plan.nodes if each.state_after == "emptied"]
    simulation = Simulation(cluster, goal, emptied)
    for move in plan.moves:
        assert simulation.objection(move) is None
        simulation.landed(move, move.destination)
    assert [each.after for each in simulation.outcomes()] == [each.after for each in plan.nodes]


def test_the_loads_shown_are_true_and_what_can_be_cleared_is(given):
    plan = make_plan(given.cluster, SPREAD)
    truth = loads(carried_out(given.cluster, plan.moves))
    for each in plan.nodes:
        assert [each.after["cpu"], each.after["memory"]] == pytest.approx(truth[each.name])
        assert bool(each.why) == (max(truth[each.name]) > HIGH)
    assert all(max(truth[name]) <= HIGH for name in given.planted)


def test_the_order_of_the_lists_does_not_matter(given):
    nodes, pods, source = given.cluster.nodes, given.cluster.pods, random.Random(1)
    shuffled = MeasuredCluster(*(tuple(source.sample(each, len(each))) for each in (nodes, pods)))
    assert make_plan(shuffled, SPREAD) == make_plan(given.cluster, SPREAD)
