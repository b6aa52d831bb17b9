"""The model of kube-scheduler. benchmarks/rebalance compares it with the real one."""

import pytest

from tests.features.rebalance.logic.clusters import fixed, having, node, planned, pod, term, why
from trimtab.base.resources import MI, Amounts
from trimtab.features.rebalance.logic.scheduler import Scheduler, sample_size
from trimtab.k8s.scheduling.interpod import ZONE
from trimtab.k8s.snapshot import Taint
from trimtab.k8s.versions import Version
from trimtab.k8s.workloads import HOSTNAME, NODE_NAME, Spread, Toleration

ZONED = [node("a", "east"), node("b", "east"), node("c", "west")]
ANY = (Toleration(operator="Exists"),)


def forecast(nodes, *pods, packs=False, version=None):
    """Of the first pod."""
    nodes = [node(each) if isinstance(each, str) else each for each in nodes]
    found = Scheduler(nodes, pods, packs, version).forecast(0)
    return {nodes[i].name: chance for i, chance in zip(found.nodes, found.chances, strict=True)}


def choices(nodes, *pods, **options):
    return "".join(forecast(nodes, *pods, **options))


def web(on="a", name="web", fields=(), **rules):
    return pod(name, on, 0.1, 0.1, app="web", rules=rules, **dict(fields))


def speck(app, on, **fields):
    """Too small to change a score."""
    return pod(f"{app}-{on}", on, 0, 0, app=app, **fields)


def test_the_least_requested_node_wins_and_ties_are_drawn():
    assert forecast("abc", web(), fixed("a", 0.2, 0.2)) == {"b": 0.5, "c": 0.5}
    assert choices("abc", web(), fixed("b", 0.2, 0.2), packs=True) == "b"


def test_balance_between_cpu_and_memory_counts_unless_the_pod_requests_nothing():
    loads = fixed("a", 0.4, 0), fixed("b", 0.3, 0.3)
    assert choices("ab", web(), *loads) == "b"
    assert choices("ab", speck("web", "a"), *loads) == "a"


def test_containers_without_requests_count_for_a_little():
    idle = pod("idle", "b", 0, 0, assumed=Amounts(0.1, 200 * MI))
    assert choices("ab", web(), idle) == "a"


def test_the_old_pod_counts_while_it_terminates():
    assert choices("ab", web(), fixed("b", 0.05, 0.05)) == "a"
    assert choices("ab", web(fields={"overlaps": True}), fixed("b", 0.05, 0.05)) == "b"


def test_a_replacement_waits_for_the_old_pod_unless_it_could_preempt():
    port = {"host_ports": ("80/TCP",)}
    assert choices("a", web(fields={"overlaps": True}, **port)) == "a"
    assert not choices("a", web(fields={"overlaps": True, "priority": 10}, **port))


def test_requests_slots_and_extended_resources_must_fit():
    gpu = pod("train", "a", 0.1, requests={"cpu": 1, "gpu": 1})
    nodes = [node(name, other={"gpu": 1}, slots=1 if name == "b" else 9) for name in "abcd"]
    others = speck("x", "b"), fixed("c", 0.95), pod("y", "d", 0, requests={"gpu": 1})
    assert choices([*nodes, "e"], gpu, fixed("a", 0.8), *others) == "a"


def test_one_blanket_toleration_covers_two_taints_and_a_preference_does_not_bind():
    twice = node("b", taints=(Taint("x", "NoSchedule"), Taint("y", "NoExecute")))
    assert choices(["a", twice], web()) == "a"
    assert choices(["a", twice], web(tolerations=ANY)) == "ab"
    shy = node("b", taints=(Taint("x", "PreferNoSchedule"),))
    assert choices(["a", shy], web(), fixed("a", 0.8, 0.8)) == "a"
    assert choices(["a", shy], web(), fixed("a", 0.95)) == "b"


def test_passing_taints_and_cordons_bind_unless_tolerated():
    full = node("b", taints=(Taint("node.kubernetes.io/disk-pressure", "NoSchedule"),))
    nodes = ["a", full, node("c", schedulable=False)]
    assert choices(nodes, web()) == "a"
    assert choices(nodes, web(tolerations=ANY)) == "abc"


def test_node_affinity_node_names_and_volume_zones_bind():
    assert choices(ZONED, web(node_terms=(having(ZONE, "west"), having(NODE_NAME, "b")))) == "bc"
    assert choices(ZONED, web(volume_terms=((having(ZONE, "east"),),))) == "ab"


@pytest.mark.parametrize(
    ("taken", "expected"),
    [
        ("80/TCP", "a"),
        ("10.0.0.1:80/TCP", "a"),
        ("10.0.0.2:80/TCP", "ab"),
        ("80/UDP", "ab"),
    ],
)
def test_host_ports_clash_by_protocol_and_address(taken, expected):
    rival = speck("x", "b", rules={"host_ports": (taken,)})
    assert choices("ab", web(host_ports=("10.0.0.1:80/TCP",)), rival) == expected


def test_anti_affinity_covers_the_domain_in_both_directions():
    assert choices(ZONED, web(anti_affinity=(term("db", ZONE),)), speck("db", "b")) == "c"
    for namespaces, expected in ((("shop",), "c"), (None, "c"), (("bank",), "abc")):
        averse = {"anti_affinity": (term("web", ZONE, namespaces),)}
        assert choices(ZONED, web(), speck("db", "b", namespace="bank", rules=averse)) == expected


def test_affinity_needs_a_neighbour_unless_the_pod_is_the_first_of_its_group():
    assert choices(ZONED, web(affinity=(term("db", ZONE),)), speck("db", "b")) == "ab"
    assert not choices(ZONED, web(affinity=(term("db", ZONE),)))
    assert choices(ZONED, web(affinity=(term("web", ZONE),))) == "abc"


def test_a_pod_is_not_taken_from_one_that_requires_it_nearby():
    needy = speck("cache", "a", rules={"affinity": (term("web"),)}, stays_with_node=True)
    plan = planned("ab", web(), fixed("a", 0.65, asks=0.95), needy)
    assert not plan.moves and "requires it nearby" in why(plan, "web").message


def test_a_required_spread_counts_live_peers_in_eligible_domains():
    def spread(**fields):
        return (Spread(having("app", "web"), ZONE, **fields),)

    peer, east = speck("web", "b"), (having(ZONE, "east"),)
    assert choices([*ZONED, node("d", None)], web(spreads=spread()), peer) == "c"
    assert choices(ZONED, web(spreads=spread(max_skew=2)), peer) == "abc"
    assert choices(ZONED, web(spreads=spread()), speck("web", "b", terminating=True)) == "abc"
    assert choices(ZONED, web(spreads=spread(), node_terms=east), peer) == "ab"
    assert not choices(ZONED, web(spreads=spread(honors_affinity=False), node_terms=east), peer)
    assert not choices(ZONED, web(spreads=spread(min_domains=3)), peer, speck("web", "c"))


def test_siblings_repel_by_default_and_a_spread_of_its_own_replaces_that():
    siblings, others = having("app", "web"), (speck("web", "b"), fixed("c", 0.2, 0.2))
    assert choices(ZONED, web(siblings=siblings), *others) == "c"
    own = (Spread(siblings, HOSTNAME, required=False),)
    assert choices(ZONED, web(siblings=siblings, spreads=own), *others) == "a"


def test_preferences_of_the_pod_and_of_its_neighbours_outweigh_room():
    busy = fixed("b", 0.6, 0.6)
    assert choices("ab", web(preferred_pods=((1, term("db")),)), speck("db", "b"), busy) == "b"
    averse = speck("db", "a", rules={"preferred_pods": ((-1, term("web")),)})
    assert choices("ab", web(), averse, busy) == "b"


def test_in_a_large_cluster_the_best_node_may_not_be_seen():
    assert [sample_size(n) for n in (50, 200, 1000, 5000)] == [100, 100, 420, 500]
    names = [f"n{i:03}" for i in range(200)]
    others = [fixed(name, 0.2, 0.2) for name in names[1:]]
    chances = forecast(names, web("n001"), *others)
    assert chances["n000"] == 0.5 and sum(chances.values()) == pytest.approx(1)


def test_sampling_is_risked_only_where_a_bad_landing_is_unlikely():
    def made(free):
        names = [f"n{i:03}" for i in range(200)]
        others = [fixed(name, 0.65, asks=0.5) for name in names[free:]]
        return planned(names, web("n199"), *others).moves

    assert not made(free=4) and made(free=5)


@pytest.mark.parametrize(("minor", "chosen"), [(29, "b"), (32, "b"), (33, "a"), (36, "a")])
def test_before_1_33_a_pod_without_requests_prefers_a_balanced_node(minor, chosen):
    pods = speck("web", "a"), fixed("a", 0.6, 0), fixed("b", 0.4, 0.4)
    assert choices("ab", *pods, version=Version(1, minor)) == chosen
