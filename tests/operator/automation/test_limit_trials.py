"""A lowered memory limit is on trial until a container has started under it and stayed healthy."""

import pytest
from msgspec.structs import replace

from tests.operator.automation.fake_cluster import FakeCluster
from tests.operator.automation.world import World
from trimtab.base.resources import MI
from trimtab.base.times import DAY, MINUTE, SECOND, Span
from trimtab.k8s.runtimes.model import Runtime

TEMPLATE, NEED = "1 1Gi - 1536Mi", "1 400Mi"
MODES = pytest.mark.parametrize("mode", ["InPlace", "AtCreation"])


def lowered(mode="InPlace", replicas=2):
    """Returns a workload whose limit was lowered three days ago, with no restart since."""
    world = World(TEMPLATE, replicas=replicas, mode=mode, options={"limits": "fit"})
    world.sizing_pass(NEED)
    world.reconcile(used={(pod.name, "app"): 200 * MI for pod in world.pods})
    world.sizing_pass(NEED, after=3 * DAY)
    assert world.state.new_pod.limits.memory < 1024 * MI
    return world


def start(world, index=-1, **fields):
    world.change(index, {"running": True}, started_at={"app": world.now}, **fields)


def crash(world, index=-1, **fields):
    """The container starts, and exits with an error five seconds later."""
    run = Span(world.now + SECOND, world.now + 6 * SECOND)
    world.now = run.end
    state = {"running": False, "last_run": run, "failed": run.end}
    world.change(index, state, ready=False, started_at={}, explained_since=run.end, **fields)


@MODES
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_new_pod_that_fails_days_later_rolls_the_limit_back_for_good(mode, replicas):
    world = lowered(mode, replicas)
    del world.pods[0]
    world.spawn()
    crash(world)
    steps = world.reconcile()
    assert (world.new_pod, world.status.counts.rollbacks) == (TEMPLATE, 1)
    assert steps == (["give-back"] * replicas if mode == "InPlace" else ["evict"])
    assert set(world.sizes) <= {TEMPLATE} and {"trial-failed", "rolled-back"} <= world.codes
    world.pods.clear()
    world.spawn()
    for _ in range(2):
        world.sizing_pass(NEED, after=30 * DAY)
    assert (world.sizes, world.status.counts.rollbacks) == ([TEMPLATE], 1)


def test_only_a_run_that_started_under_the_limit_counts():
    world = lowered()
    world.change(0, {"last_run": Span(world.now - 4 * DAY, world.now), "failed": world.now})
    assert (world.reconcile(), world.codes) == ([], {"on-trial"})
    crash(world, 0)
    assert (world.reconcile(), world.sizes) == (["give-back"] * 2, [TEMPLATE] * 2)


@MODES
def test_a_start_that_stays_healthy_ends_the_trial(mode):
    world = lowered(mode)
    world.spawn()
    start(world)
    world.reconcile()
    assert "on-trial" in world.codes and world.requeue_at == world.now + 14 * MINUTE
    world.reconcile(14 * MINUTE)
    crash(world)
    assert (world.reconcile(), world.codes, world.status.counts.rollbacks) == ([], set(), 0)


def test_a_container_that_never_gets_ready_is_rolled_back_and_then_replaced():
    world = lowered()
    world.spawn(ready=False)
    start(world)
    assert world.reconcile(9 * MINUTE) == []
    assert [world.reconcile(each * MINUTE) for each in (1, 1, 4)] == [
        ["give-back"] * 3,
        [],
        ["evict"],
    ]


def test_a_pod_that_crashes_on_after_its_resize_is_evicted_one_at_a_time():
    world = lowered()
    crash(world, 0)
    world.reconcile()
    assert world.reconcile() == []
    crash(world, 0)
    crash(world, 1)
    assert (world.reconcile(), world.reconcile()) == (["evict"], [])


@pytest.mark.parametrize(("says_out_of_memory", "rollbacks"), [((), 0), (("app",), 1)])
@pytest.mark.parametrize("cause", ["template", "others"])
def test_a_failure_with_another_cause_is_not_blamed_on_the_limit(
    cause, says_out_of_memory, rollbacks
):
    world = lowered(replicas=1)
    if cause == "template":
        world.pod_fields = {"serviceAccountName": "new"}
    else:
        world.change(0, ready=False)
    world.spawn()
    crash(world, out_of_memory=says_out_of_memory)
    world.reconcile()
    assert world.status.counts.rollbacks == rollbacks


@pytest.mark.parametrize(("failed", "rollbacks"), [(True, 1), (False, 0)])
def test_the_next_run_of_a_job_is_its_trial(failed, rollbacks):
    world = lowered("AtCreation")
    world.template = replace(world.template, batch=True)
    world.spawn(active=False, explained_since=world.now if failed else None)
    world.reconcile()
    assert (world.status.counts.rollbacks, world.state.trial) == (rollbacks, None)


def test_a_new_leader_carries_the_trial_on_and_leaves_one_event(monkeypatch):
    cluster = FakeCluster(monkeypatch, template=TEMPLATE)
    cluster.set_policy(mode="AtCreation", limits="fit")
    cluster.sizing_pass(NEED)
    world = cluster.world
    (world.status,) = cluster.queue.statuses().values()
    assert cluster.sizing_pass(NEED, after=DAY)["reads"] == 0
    cluster.change_leader()
    world.now = cluster.now
    world.spawn()
    crash(world)
    cluster.run(MINUTE)
    cluster.run(MINUTE)
    (world.status,) = cluster.queue.statuses().values()
    assert (world.new_pod, world.sizes) == (TEMPLATE, [TEMPLATE])
    assert ["rolled back to 1536Mi" in each.message for each in cluster.warnings] == [True]


def test_a_runtime_that_only_the_informers_know_does_not_stall_automation(monkeypatch):
    cluster = FakeCluster(monkeypatch)
    world, read = cluster.world, cluster.world.live_workload()
    app = replace(world.template.spec.containers[0], runtime=Runtime("jvm"))
    world.template = replace(world.template, spec=replace(read.spec, containers=(app,)))
    monkeypatch.setattr(world, "live_workload", lambda: read)
    assert cluster.sizing_pass("100m 1Gi")["steps"] == 1
