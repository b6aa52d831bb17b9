from tests.features.rebalance.logic.clusters import fixed, moves, node, planned, pod, why
from trimtab.base.notes import Note

PACK = {"mode": "pack", "scoring": "MostAllocated", "low": {"cpu": 0.3}, "high": {"cpu": 0.8}}
FEW = (pod("web", "a", 0.1, 0.1), pod("api", "a", 0.15, 0.15), fixed("a", 0.01))


def test_a_node_is_emptied_of_all_but_its_own_pods():
    balance = planned("ab", *FEW, pod("db", "b", 0.5, 0.5), **PACK)
    assert moves(balance) == [("api", "b"), ("web", "b")]
    assert [each.state_after for each in balance.nodes] == ["emptied", "fine"]


def test_nothing_moves_unless_the_whole_node_empties():
    balance = planned("ab", *FEW, pod("db", "b", 0.6, 0.6), **PACK)
    assert not balance.moves and balance.nodes[0].why.code == "not-emptied"
    assert why(balance, "web").code == "too-big"
    held = pod("cache", "a", 0.01, held=Note("local-storage", "it has an emptyDir"))
    balance = planned("ab", *FEW, held, pod("db", "b", 0.5, 0.5), **PACK)
    assert not balance.moves
    assert balance.nodes[0].why.message == "shop/cache stays: it has an emptyDir"


def test_a_limit_does_not_leave_a_node_half_emptied():
    assert not planned("ab", *FEW, pod("db", "b", 0.5, 0.5), max_total=1, **PACK).moves


def test_the_emptiest_node_goes_first():
    pods = pod("web", "a", 0.2, 0.2), pod("api", "b", 0.1, 0.1), pod("db", "c", 0.5, 0.5)
    assert moves(planned("abc", *pods, max_total=1, **PACK)) == [("api", "c")]


def test_the_default_scheduler_packs_only_from_cordoned_nodes():
    default, db = PACK | {"scoring": "LeastAllocated"}, pod("db", "b", 0.5, 0.5)
    balance = planned("ab", *FEW, db, **default)
    assert not balance.moves and "MostAllocated" in balance.notes[0].message
    cordoned = node("a", schedulable=False)
    assert len(planned([cordoned, "b"], *FEW, db, **default).moves) == 2
    assert not planned([cordoned, "b", "empty"], *FEW, db, **default).moves


def test_nothing_is_done_where_every_node_is_underused():
    balance = planned("ab", *FEW, pod("db", "b", 0.2), **PACK)
    assert balance.notes == (Note("nothing-to-do", "every node is underused"),)


def test_a_node_that_a_pod_may_reach_is_not_emptied():
    small = [pod(f"p{on}", on, 0.2, 0.2) for on in "abc"]
    balance = planned("abcd", *small, pod("db", "d", 0.8, 0.8), **PACK | {"high": {}})
    assert moves(balance) == [("pa", "d"), ("pb", "c")]
    balance = planned("abcd", *small, pod("db", "d", 0.9, 0.9), **PACK | {"high": {}})
    assert moves(balance) == [("pa", "b")] and balance.moves[0].landings == 2
