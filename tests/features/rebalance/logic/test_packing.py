from tests.features.rebalance.logic.clusters import fixed, landings, moves, node, planned, pod, why
from trimtab.base.notes import Note

PACK = {"mode": "pack", "scoring": "MostAllocated", "low": {"cpu": 0.3}, "high": {"cpu": 0.8}}
FEW = (pod("web", "a", 0.1, 0.1), pod("api", "a", 0.15, 0.15), fixed("a", 0.01))


def test_a_node_is_emptied_of_all_but_its_own_pods():
    plan = planned("ab", *FEW, pod("db", "b", 0.5, 0.5), **PACK)
    assert moves(plan) == [("api", "b"), ("web", "b")]
    assert [each.state_after for each in plan.nodes] == ["emptied", "fine"]


def test_nothing_moves_unless_the_whole_node_empties():
    plan = planned("ab", *FEW, pod("db", "b", 0.6, 0.6), **PACK)
    assert not plan.moves and plan.nodes[0].why.code == "not-emptied"
    assert why(plan, "web").code == "too-big"
    blocked_by = pod("cache", "a", 0.01, blocked_by=Note("local-storage", "it has an emptyDir"))
    plan = planned("ab", *FEW, blocked_by, pod("db", "b", 0.5, 0.5), **PACK)
    assert not plan.moves
    assert plan.nodes[0].why.message == "shop/cache stays: it has an emptyDir"


def test_a_limit_does_not_leave_a_node_half_emptied():
    assert not planned("ab", *FEW, pod("db", "b", 0.5, 0.5), max_total=1, **PACK).moves


def test_the_emptiest_node_goes_first():
    pods = pod("web", "a", 0.2, 0.2), pod("api", "b", 0.1, 0.1), pod("db", "c", 0.5, 0.5)
    assert moves(planned("abc", *pods, max_total=1, **PACK)) == [("api", "c")]


def test_the_default_scheduler_packs_only_from_cordoned_nodes():
    default, db = PACK | {"scoring": "LeastAllocated"}, pod("db", "b", 0.5, 0.5)
    plan = planned("ab", *FEW, db, **default)
    assert not plan.moves and "MostAllocated" in plan.notes[0].message
    cordoned = node("a", schedulable=False)
    assert len(planned([cordoned, "b"], *FEW, db, **default).moves) == 2
    assert not planned([cordoned, "b", "empty"], *FEW, db, **default).moves


def test_nothing_is_done_where_every_node_is_underused():
    plan = planned("ab", *FEW, pod("db", "b", 0.2), **PACK)
    assert plan.notes == (Note("nothing-to-do", "every node is underused"),)


def test_a_node_that_a_pod_may_reach_is_not_emptied():
    small = [pod(f"p{on}", on, 0.2, 0.2) for on in "abc"]
    plan = planned("abcd", *small, pod("db", "d", 0.8, 0.8), **PACK | {"high": {}})
    assert moves(plan) == [("pa", "d"), ("pb", "c")]
    plan = planned("abcd", *small, pod("db", "d", 0.9, 0.9), **PACK | {"high": {}})
    assert moves(plan) == [("pa", "b")]
    assert landings("abcd", *small, pod("db", "d", 0.9, 0.9), **PACK | {"high": {}}) == ["b", "c"]


def test_a_node_is_not_judged_by_a_resource_that_it_lacks():
    gpu = "nvidia.com/gpu"
    nodes = ["a", "b", node("c", other={gpu: 1})]
    trainer = pod("train", "c", 0.01, requests={"cpu": 0.1, gpu: 1})
    pods = pod("web", "a", 0.44), pod("api", "a", 0.44), pod("db", "b", 0.88), trainer
    plan = planned(nodes, *pods, **PACK | {"low": {gpu: 0.2}, "high": {}, "measure": "requests"})
    assert not plan.moves and [each.state_before for each in plan.nodes] == ["fine"] * 3
    both = PACK | {"low": {gpu: 0.2, "cpu": 0.9}, "high": {}, "measure": "requests"}
    assert [e.state_before for e in planned(nodes, *pods, **both).nodes] == [
        *("under", "under", "fine")
    ]
    # While its device plugin restarts, a node has none of the GPUs that its pods hold.
    assert planned("abc", *pods, **both).nodes[2].state_before == "unknown"
