import pytest

from tests.features.rebalance.logic.clusters import (
    cluster,
    fixed,
    goal,
    having,
    landings,
    moves,
    node,
    planned,
    pod,
    why,
)
from trimtab.base.notes import Note
from trimtab.base.resources import GI, Amounts
from trimtab.features.rebalance.logic import simulation
from trimtab.features.rebalance.logic.planner import make_plan
from trimtab.features.rebalance.logic.simulation import Simulation
from trimtab.features.rebalance.model import QUERY, MeasuredNode

CROWDED = (fixed("a", 0.6), pod("web", "a", 0.2))


def test_a_move_names_its_destination_and_shows_the_nodes_before_and_after():
    plan = planned("ab", *CROWDED)
    assert moves(plan) == [("web", "b")]
    assert plan.moves[0].reason == "on a, CPU is at 80%, above 70%"
    assert [(n.before["cpu"], n.after["cpu"], n.state_before) for n in plan.nodes] == [
        (0.8, 0.6, "over"),
        (0, 0.2, "under"),
    ]
    assert not plan.skipped and not plan.notes


def test_a_load_exactly_at_the_threshold_is_not_above_it():
    pods = [pod(f"p{i}", "a", 0.1) for i in range(7)]
    assert planned("ab", *pods).notes == (Note("nothing-to-do", "no node is overloaded"),)
    assert moves(planned("ab", *CROWDED, fixed("b", 0.5))) == [("web", "b")]


def test_a_pod_that_requests_would_bring_back_is_left_and_the_requests_are_blamed():
    busy = fixed("a", 0.6, asks=0.1), pod("web", "a", 0.2, asks=0.05)
    plan = planned("ab", *busy, fixed("b", 0.1, asks=0.7))
    assert not plan.moves
    assert plan.nodes[0].why == Note(
        "wrong-requests",
        "shop/web stays: requests draw it back to a, which uses 80% of its CPU with 15% requested, "
        "while b uses 10% with 70% requested; correct them with `trimtab recommend`",
    )


def test_requests_are_not_blamed_where_a_preference_brings_the_pod_back():
    homesick = {"preferred_nodes": ((1, having("disk", "ssd")),)}
    nodes = [node("a", labels={"disk": "ssd"}), "b"]
    plan = planned(nodes, fixed("a", 0.6), pod("web", "a", 0.2, rules=homesick))
    assert why(plan, "web").code == "comes-back"


def test_a_pod_that_would_overload_any_node_is_left():
    plan = planned("ab", pod("big", "a", 0.75), pod("small", "a", 0.005))
    assert not plan.moves
    assert (why(plan, "big").code, why(plan, "small").code) == ("too-big", "no-help")


def test_free_capacity_is_not_pooled_across_nodes():
    plan = planned("abc", *CROWDED, fixed("b", 0.55), fixed("c", 0.55))
    assert not plan.moves and why(plan, "web").code == "too-big"


def test_capacity_is_reserved_so_two_pods_do_not_share_one_slot():
    other = fixed("b", 0.58), pod("api", "b", 0.2)
    plan = planned("abc", *CROWDED, *other, fixed("c", 0.4))
    assert moves(plan) == [("web", "c")] and why(plan, "api").code == "too-big"


def test_a_tie_is_as_bad_as_its_worst_node():
    idle, twin = fixed("b", 0.1, asks=0.2), fixed("c", 0.3, asks=0.2)
    assert landings("abc", *CROWDED, idle, twin) == ["b", "c"]
    plan = planned("abc", *CROWDED, idle, fixed("c", 0.6, asks=0.2))
    assert not plan.moves and "to c, which uses 60%" in why(plan, "web").message


def test_one_move_is_preferred_to_two_and_two_to_three():
    small = [pod(f"small{i}", "a", 0.05, priority=0) for i in range(4)]
    large = [pod(f"large{i}", "a", 0.1, priority=9) for i in range(2)]
    assert moves(planned("ab", fixed("a", 0.38), *small, *large)) == [("large0", "b")]
    assert len(planned("ab", fixed("a", 0.48), *small, *large).moves) == 2


@pytest.mark.parametrize(
    ("harmless", "harmful"),
    [
        ({"priority": -5}, {}),
        ({"priority": 0, "qos": "Guaranteed"}, {"priority": 1, "qos": "BestEffort"}),
        ({"qos": "BestEffort", "prefers_to_stay": True}, {"qos": "Burstable"}),
        ({}, {"prefers_to_stay": True}),
        ({"namespace": "alpha"}, {"namespace": "beta"}),
    ],
)
def test_the_least_harmful_pod_goes(harmless, harmful):
    pods = pod("x", "a", 0.2, **harmful), pod("y", "a", 0.2, **harmless)
    assert moves(planned("ab", fixed("a", 0.4), *pods)) == [("y", "b")]


def test_many_small_moves_are_made_only_if_they_clear_the_node():
    crumbs = [pod(f"p{i}", "a", 0.005, 0.001) for i in range(10)]
    assert len(planned("ab", fixed("a", 0.67), *crumbs).moves) == 4
    assert not planned("ab", fixed("a", 0.67), *crumbs, max_total=3).moves


def test_a_large_move_is_made_even_if_the_node_stays_overloaded():
    plan = planned("ab", fixed("a", 0.75), pod("web", "a", 0.2), pod("ram", "a", 0, 0.2))
    assert moves(plan) == [("web", "b")]
    assert plan.nodes[0].state_after == "over"


def test_sources_are_ordered_by_share_over_the_threshold_not_by_bytes():
    by_cpu = fixed("b", 0.7), pod("cpu", "b", 0.25)
    by_memory = fixed("a", 0, 0.6), pod("memory", "a", 0, 0.15)
    assert [m.pod for m in planned("abc", *by_memory, *by_cpu, max_total=1).moves] == ["cpu"]


def test_a_node_that_can_be_cleared_gets_the_capacity_before_a_hopeless_one():
    hopeless = fixed("b", 0.75), pod("api", "b", 0.2)
    assert moves(planned("abc", *CROWDED, *hopeless, fixed("c", 0.4))) == [("web", "c")]


def test_terminating_pods_are_no_reason_to_evict_and_free_no_capacity_yet():
    leaving = pod("old", "a", 0.15, terminating=True)
    assert not planned("ab", fixed("a", 0.45), pod("web", "a", 0.2), leaving).moves
    leaving = pod("old", "b", 0.55, terminating=True)
    assert why(planned("ab", *CROWDED, leaving), "web").code == "too-big"


def test_a_node_without_usage_is_left_out_and_named():
    blind = MeasuredNode(node("c"), Amounts(cpu=1))
    plan = planned(["a", "b", blind], *CROWDED, fixed("c", 0.5))
    assert moves(plan) == [("web", "b")]
    assert plan.notes == (Note("no-usage", "left out, since their load is not known: c"),)
    plan = planned(["a", "b", blind], *CROWDED, fixed("b", 0.2))
    assert not plan.moves and "c, whose load is not known" in why(plan, "web").message


def test_a_pod_without_usage_is_not_taken_for_idle():
    blind = pod("blind", "a", 0.2, usage=Amounts())
    plan = planned([MeasuredNode(node("a"), Amounts(8, GI)), "b"], blind)
    assert not plan.moves and why(plan, "blind").code == "no-usage"


def test_a_node_outside_the_selector_can_still_draw_the_pod():
    outside = MeasuredNode(node("c"), Amounts(0, 0), selected=False)
    plan = planned(["a", "b", outside], *CROWDED, fixed("b", 0.2))
    assert not plan.moves and [each.name for each in plan.nodes] == ["a", "b"]


def test_a_protected_pod_is_left_with_its_reason():
    lone = Note("lone-replica", "it is the only ready replica")
    plan = planned("ab", fixed("a", 0.6), pod("web", "a", 0.2, blocked_by=lone))
    assert not plan.moves and why(plan, "web") == lone


@pytest.mark.parametrize(
    ("limit", "made", "code"),
    [
        ({"allowed": {"shop/web": 1}}, 1, "budget"),
        ({"allowed": {}}, 0, "budget"),
        ({"max_total": 0}, 0, "limit"),
        ({"max_per_namespace": 3}, 3, "limit"),
        ({"max_per_node": 1}, 2, "limit"),
    ],
)
def test_pdbs_and_limits_are_counted_across_nodes(limit, made, code):
    pods = [pod(f"{on}{i}", on, 0.1, limit_keys=("shop/web",)) for on in "ab" for i in range(9)]
    plan = planned("abc", *pods, **{"allowed": {"shop/web": 9}} | limit)
    assert len(plan.moves) == made
    assert {stay.code for stay in plan.skipped} == {code}


@pytest.mark.parametrize(
    ("nodes", "fields", "message"),
    [
        ("a", {}, "fewer than two nodes can be judged"),
        (["a", node("b", schedulable=False)], {}, "no node is underused"),
        ("ab", {"number_of_nodes": 1}, "too few nodes are underused: 1, and it takes more than 1"),
    ],
)
def test_it_says_why_nothing_is_done(nodes, fields, message):
    plan = planned(nodes, *CROWDED, **fields)
    assert not plan.moves and plan.notes == (Note("nothing-to-do", message),)


@pytest.mark.parametrize("mode", ["spread", "pack"])
@pytest.mark.parametrize("nodes", ["", "ab"])
def test_a_cluster_without_pods_needs_nothing(nodes, mode):
    assert [note.code for note in planned(nodes, mode=mode).notes] == ["nothing-to-do"]


def test_a_node_with_nothing_to_evict_says_so():
    assert planned("ab", fixed("a", 0.9)).nodes[0].why.code == "no-help"


def test_deviation_is_from_the_mean_of_the_nodes_that_have_the_resource():
    nodes = [node("a", other={"gpu": 4}), node("b", other={"gpu": 4}), "c"]
    pods = [pod(f"p{i}", "a", 0.1, requests={"cpu": 1, "gpu": 1}) for i in range(4)]
    tenth = {"gpu": 0.1}
    plan = planned(nodes, *pods, measure="requests", deviation=True, low=tenth, high=tenth)
    assert (plan.low, plan.high) == ({"gpu": 0.4}, {"gpu": 0.6})
    assert moves(plan) == [("p0", "b"), ("p1", "b")]


def test_pods_can_be_spread_by_their_number():
    pods = [pod(f"p{i}", "a", 0.01) for i in range(6)]
    half = {"pods": 0.5}
    plan = planned([node("a", slots=10), node("b", slots=10)], *pods, low=half, high=half)
    assert moves(plan) == [("p0", "b")]


def test_a_query_keeps_its_fraction_and_moves_one_pod_to_each_underused_node():
    figures = {"a": 0.29, "b": 0.3, "c": 0.1}
    nodes = [MeasuredNode(node(name), figure=figure) for name, figure in figures.items()]
    pods = [pod(f"{on}{i}", on, 0.2) for on in "ab" for i in range(2)]
    limits = {"measure": "query", "low": {QUERY: 0.2}, "high": {QUERY: 0.285}}
    plan = planned(nodes, *pods, **limits)
    assert [each.state_before for each in plan.nodes] == ["over", "over", "under"]
    assert moves(plan) == [("b0", "c")]
    assert [note.code for note in plan.notes] == ["unchecked"]


def test_what_could_not_be_checked_is_named():
    claims = pod("web", "a", 0.2, rules={"unchecked": ("resource claims",)})
    assert planned("ab", fixed("a", 0.6), claims).notes == (
        Note("unchecked", "not checked for shop/web: resource claims"),
    )


def test_a_plan_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(simulation, "EFFORT", 1)
    plan = planned("abc", *CROWDED, fixed("b", 0.58), pod("api", "b", 0.2))
    assert len(plan.moves) == 1
    assert [note.code for note in plan.notes] == [why(plan, "api").code] == ["limit"]


def test_a_later_move_is_rechecked_against_where_the_earlier_ones_really_landed():
    sources = *CROWDED, fixed("b", 0.58), pod("api", "b", 0.2)
    given = cluster("abcd", *sources, fixed("c", 0.1, asks=0.2), fixed("d", 0.1, asks=0.2))
    first, second = make_plan(given, goal()).moves
    elsewhere, bounced = Simulation(given, goal()), Simulation(given, goal(max_total=1))
    elsewhere.landed(first, "d")
    assert elsewhere.objection(second) is None
    assert [each.after["cpu"] for each in elsewhere.outcomes()] == [0.6, 0.78, 0.1, 0.3]
    bounced.landed(first, "a")
    assert bounced.objection(second).code == "limit"
    assert bounced.outcomes()[0].state_after == "over"
