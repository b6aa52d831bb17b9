"""Tests the ceiling that bounds every raise, relative to the template."""

import pytest

from tests.operator.automation.fake_cluster import FakeCluster
from tests.operator.automation.world import World
from tests.support.builders import Seen
from trimtab.base.resources import GI, MI
from trimtab.base.times import DAY


def _leak(world, days=20):
    for day in range(1, days):
        world.sizing_pass(Seen(f"100m {1100 * day}Mi", used=f"80m {1000 * day}Mi"), after=DAY)


@pytest.mark.parametrize(
    ("template", "size"),
    [
        ("100m 512Mi - 1Gi", "100m 4Gi - 4Gi"),
        ("100m 1Gi 100m 1Gi", "100m 4Gi 100m 4Gi"),
        ("100m 512Mi", "100m 2Gi"),
        ("100m 16Mi", "100m 1Gi"),
        ("100m -", "100m 4400Mi"),  # four times the first request that it was given
    ],
)
def test_a_leak_is_followed_only_up_to_the_ceiling(template, size):
    world = World(template)
    _leak(world)
    assert (world.sizes, world.new_pod) == ([size], size)
    assert "ceiling" in world.codes


def test_a_spinner_stops_at_the_ceiling_also_hourly_and_as_it_starts():
    world = World("250m 1Gi 500m 1Gi", hourly_cpu=True)
    for _ in range(12):
        cores = 1.2 * world.pods[0].sizes()["app"].limits.cpu
        world.sizing_pass(f"{round(1000 * cores)}m 1Gi", hourly=2 * cores)
    assert (world.sizes, world.new_pod) == (["1999m 1Gi 2 1Gi"], "1999m 1Gi 2 1Gi")
    world = World("500m 1Gi")
    world.sizing_pass("100m 1Gi", startup=9)
    assert (world.state.startup_cpu, world.codes) == (2, set())


@pytest.mark.parametrize("has_history", [True, False])
def test_oom_kills_count_against_the_same_ceiling_and_then_no_pod_is_evicted(has_history):
    world = World("100m 512Mi - 1Gi", max_oom_raises=10)
    world.sizing_pass(Seen("100m 3600Mi", used="80m 3300Mi"))
    world.forecasts = world.forecasts if has_history else {}
    for _ in range(3):
        world.oom_kill()
        world.reconcile()
    assert world.state.new_pod.limits.memory == 4 * GI and "ceiling" in world.codes
    for _ in range(3):
        world.oom_kill(lasted=0)
        assert world.reconcile(0) == []


def test_the_note_ends_when_the_need_falls_and_a_lower_ceiling_cuts_nothing_that_is_needed():
    world = World("100m 1Gi", max_growth=8)
    world.sizing_pass("100m 6Gi")
    world.automation = World().automation
    world.sizing_pass("100m 7Gi", after=DAY)
    world.sizing_pass("100m 7Gi", after=DAY)
    assert (world.sizes, world.codes) == (["100m 6Gi"], {"ceiling"})
    world.sizing_pass("100m 2Gi")
    assert world.codes == set()


@pytest.mark.parametrize(
    ("policy", "mebibytes"),
    [
        ({"automation": {"maxGrowth": 2}}, 2048),
        ({"max": {"memory": "6Gi"}}, 6144),
        ({"max": {"memory": "6Gi"}, "automation": {"maxGrowth": 2}}, 2048),
        ({"min": {"memory": "5Gi"}}, 5120),
    ],
)
def test_a_policy_moves_the_ceiling(monkeypatch, policy, mebibytes):
    cluster = FakeCluster(monkeypatch)
    cluster.set_policy(mode="InPlace", **policy)
    cluster.sizing_pass("100m 20Gi")
    assert cluster.world.pods[0].sizes()["app"].requests.memory == mebibytes * MI
