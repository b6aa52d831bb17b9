"""Tests when workloads are reconciled, what that costs, and changes of leader or Policy."""

import asyncio
import sys
from functools import partial

import pytest

from tests.operator.automation.fake_cluster import FakeCluster
from tests.operator.automation.world import World
from trimtab.base.resources import MI, Amounts
from trimtab.base.times import HOUR, MINUTE
from trimtab.cluster.guard.model import Outcome
from trimtab.features.apply.logic.desired import size_changes
from trimtab.features.apply.model.status import MemoryEviction
from trimtab.k8s.versions import Version


@pytest.fixture
def fake_cluster(monkeypatch):
    return partial(FakeCluster, monkeypatch)


def settled(cluster, *seen, **more):
    cluster.sizing_pass(*seen, **more)
    for _ in range(3):
        cluster.run(3 * MINUTE)
    return cluster


def test_at_rest_a_pass_reads_and_writes_nothing_and_nor_does_a_window_that_opens(fake_cluster):
    cluster = settled(fake_cluster(3, windows=[{"start": "22:00", "end": "22:30"}]), "200m 300Mi")
    assert cluster.run(MINUTE) == {}
    assert cluster.sizing_pass("205m 305Mi", after=15 * MINUTE) == {"reconciles": 3}
    assert cluster.run(23 * HOUR + 30 * MINUTE) == {"reconciles": 3}


def test_an_edit_of_another_policy_gives_it_no_reconcile(fake_cluster):
    cluster = settled(fake_cluster(), "200m 300Mi")
    cluster.set_policy(mode="InPlace", automation={})  # any edit has all of them read anew
    assert cluster.run() == {}


def test_hourly_pods_get_the_daily_figure_though_no_pass_comes(fake_cluster):
    cluster = settled(fake_cluster(hourlyCpu=True), "600m 1Gi", hourly=0.1)
    assert cluster.world.sizes == ["103m 1Gi"]
    cluster.run(HOUR)
    assert cluster.world.sizes == ["600m 1Gi"]


@pytest.mark.parametrize(
    "policy",
    [
        {},
        {"mode": "AtCreation"},
        {"mode": "InPlace", "automation": {"windows": [{"start": "09:00", "end": "10:00"}]}},
        {"mode": "InPlace", "automation": {"hourlyCpu": True}, "resources": ["memory"]},
    ],
)
def test_pods_get_the_daily_figure_when_the_hourly_mode_ends_despite_a_failure(
    fake_cluster, policy
):
    cluster = settled(fake_cluster(hourlyCpu=True), "600m 1Gi", hourly=0.1)
    cluster.set_policy(**policy)
    cluster.give_back_outcome = Outcome.UNREACHABLE
    cluster.run()
    cluster.change_leader()
    cluster.run()
    cluster.give_back_outcome = Outcome.DONE
    size = "1 1Gi" if "resources" in policy else "600m 1Gi"  # by now new pods get the template's
    assert (cluster.run(MINUTE)["steps"], cluster.world.sizes) == (1, [size])
    assert bool(cluster.stored["team-0"]) == bool(policy)


def test_turning_the_daily_mode_off_reads_and_changes_no_pod(fake_cluster):
    cluster = settled(fake_cluster(), "600m 1Gi")
    cluster.set_policy()
    assert cluster.run() == {"reconciles": 1, "writes": 1}


@pytest.mark.parametrize(
    ("then", "after", "size"),
    [(None, MINUTE, "1 1Gi"), (None, 20 * MINUTE, "100m 1Gi"), ("300m 1Gi", MINUTE, "300m 1Gi")],
)
def test_a_new_leader_watches_a_recent_reduction_and_no_other_change(
    fake_cluster, then, after, size
):
    cluster = fake_cluster()
    cluster.sizing_pass("100m 1Gi")
    if then:
        cluster.sizing_pass(then, after=HOUR)
    cluster.change_leader()
    for restarts in (1, 2):
        cluster.world.change(0, {"restarts": restarts, "failed": cluster.now + after}, ready=False)
        cluster.run(after)
    assert cluster.world.sizes == [size]


def test_a_new_leader_without_history_answers_an_oom_kill_and_changes_nothing_else(fake_cluster):
    cluster = settled(fake_cluster(template="1 64Mi - 64Mi"), "100m 10Mi", startup=2)
    cluster.world.forecasts = {}
    cluster.change_leader()
    assert cluster.run(MINUTE) == {"reconciles": 1}
    cluster.world.now = cluster.now
    cluster.world.oom_kill()
    cluster.run(MINUTE)
    assert cluster.world.sizes == ["100m 164Mi - 164Mi"]
    assert [each.containers[0].startup_cpu for each in cluster.queue.statuses().values()] == [2]


def test_a_new_leader_gives_hourly_pods_the_daily_figure_if_no_history_comes(fake_cluster):
    cluster = settled(fake_cluster(hourlyCpu=True), "600m 1Gi", hourly=0.1)
    cluster.world.forecasts = {}
    cluster.change_leader()
    assert cluster.run(MINUTE) == {"reconciles": 1}
    cluster.run(MINUTE)
    assert cluster.world.sizes == ["600m 1Gi"]


def test_a_new_leader_does_not_answer_an_oom_kill_again(fake_cluster):
    cluster = settled(fake_cluster(template="100m 64Mi - 64Mi"), "100m 10Mi")
    cluster.world.now = cluster.now
    cluster.world.oom_kill()
    assert cluster.run(MINUTE)["steps"] == 1
    cluster.change_leader()
    cluster.world.spawn()  # while the webhook is down
    cluster.run(MINUTE)
    assert cluster.world.sizes == ["100m 164Mi - 164Mi"] * 2
    assert [each.counts.oom_kills for each in cluster.queue.statuses().values()] == [1]


def test_those_that_wait_for_the_cap_are_not_all_read_whenever_it_may_have_room(fake_cluster):
    cluster = fake_cluster(20)
    cluster.outcome = Outcome.RATE_CAP
    cluster.sizing_pass("200m 300Mi")
    assert cluster.run(MINUTE)["reads"] == 1
    cluster.outcome = Outcome.DONE
    assert cluster.run(MINUTE)["steps"] == 20


def test_pods_that_churn_elsewhere_do_not_hold_up_an_increase_for_ever(fake_cluster):
    cluster = settled(fake_cluster(2), "200m 300Mi")
    quiet, churning = cluster.worlds.values()
    quiet.forecasts = {"app": quiet.forecasts["app"]._replace(daily=Amounts(2, 300 * MI))}
    for reconcile in range(4):
        churning.change(ready=bool(reconcile % 2))
        cluster.queue.add_changed(cluster.worlds)
        asyncio.run(cluster.queue.reconcile_next())
    assert quiet.sizes == ["2 300Mi"]


def test_where_pods_cannot_be_resized_only_new_ones_are_sized_and_without_start_up_cpu(
    fake_cluster,
):
    cluster = fake_cluster(hourlyCpu=True)
    cluster.context.can_resize = False
    assert "steps" not in cluster.sizing_pass("600m 1Gi", hourly=0.1, startup=2)
    (status,) = cluster.queue.statuses().values()
    assert (status.mode, status.containers[0].startup_cpu) == ("AtCreation", None)
    assert status.containers[0].running.requests.cpu == 0.6


def test_when_the_api_server_refuses_a_request_beyond_the_node_the_limit_is_raised_alone(
    fake_cluster,
):
    cluster = settled(fake_cluster(template="100m 64Mi - 64Mi"), "100m 10Mi")
    cluster.refuses = lambda step: (
        any(move.side == "requests" for move in size_changes(step)) and Outcome.INFEASIBLE
    )
    cluster.world.now = cluster.now
    cluster.world.oom_kill()
    assert sum(cluster.run(MINUTE)["steps"] for _ in range(10)) == 2
    assert cluster.world.sizes == ["100m 32Mi - 164Mi"]
    (status,) = cluster.queue.statuses().values()
    assert (status.counts.deferrals, [note.code for note in status.notes]) == (1, ["deferred"])


def _in_a_crash_loop(cluster):
    settled(cluster, "100m 10Mi")
    for _ in range(2):
        cluster.run(MINUTE)
        cluster.world.now = cluster.now
        cluster.world.oom_kill(lasted=0)
    return cluster


def test_a_refused_eviction_is_reported_and_not_tried_again_for_five_minutes(fake_cluster):
    cluster, tries = _in_a_crash_loop(fake_cluster(template="100m 64Mi - 64Mi")), []
    cluster.refuses = lambda step: tries.append(step.action) or Outcome.NOT_ADMITTED
    for restarts in range(20):
        cluster.world.change(resize_pending=bool(restarts % 2))
        cluster.run(MINUTE // 4)
    (status,) = cluster.queue.statuses().values()
    assert tries == ["evict"] and "not-admitted" in [note.code for note in status.notes]
    assert (status.evicted, status.counts.evictions) == (None, 0)
    cluster.refuses = lambda step: None
    cluster.run(2 * MINUTE)
    assert cluster.world.pods == []


def test_a_leader_that_dies_as_it_evicts_leaves_its_successor_no_reason_to_evict_again(
    fake_cluster,
):
    cluster = _in_a_crash_loop(fake_cluster(template="100m 64Mi - 64Mi"))
    cluster.refuses = lambda step: sys.exit()
    with pytest.raises(SystemExit):
        cluster.run(MINUTE)
    cluster.refuses = lambda step: None
    cluster.change_leader()
    assert "steps" not in cluster.run(MINUTE)


def test_a_lower_memory_request_is_rolled_back_if_only_an_event_shows_the_pods_eviction(
    fake_cluster,
):
    cluster = fake_cluster()
    cluster.sizing_pass("1 300Mi")
    evicted = cluster.world.pods.pop()
    cluster.eviction_events = (MemoryEviction(evicted.name, evicted.uid, cluster.now + MINUTE),)
    cluster.run(2 * MINUTE)
    (status,) = cluster.queue.statuses().values()
    assert status.containers[0].new_pod.requests.memory == 1024 * MI


@pytest.mark.parametrize(("minor", "lowers"), [(33, False), (34, True)])
def test_a_running_pods_memory_limit_falls_only_where_kubernetes_allows_it(minor, lowers):
    world = World("1 1Gi - 1Gi", options={"limits": "fit"})
    world.input_fields = {"version": Version(1, minor)}
    world.sizing_pass("1 300Mi")
    world.reconcile(used={("web-0", "app"): 100 * MI})
    assert world.sizes[0].endswith("- 1Gi") != lowers
