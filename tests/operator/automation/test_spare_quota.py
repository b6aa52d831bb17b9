"""Tests that an in-place increase leaves the quota that missing replicas need."""

import pytest
from msgspec.structs import replace

from tests.operator.automation.world import World
from tests.support import builders
from tests.support.builders import quota, resources, spelled
from trimtab.base.times import MINUTE
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Requirement
from trimtab.operator.automation.logic.spare_quota import SpareQuota

WEB = builders.workload("1 1Gi 2 1Gi")
DB = builders.workload("1 1Gi 1 1Gi", name="db")
EVICTED = replace(DB, pods=())
TERMINATING = replace(DB, pods=(replace(DB.pods[0], terminating=True),))
OTHER_SCOPE = [Requirement("Terminating", "Exists")]


@pytest.mark.parametrize(
    ("other", "budget", "size"),
    [
        pytest.param(EVICTED, quota("3 -", "1 -"), "2 2Gi 2 2Gi", id="room for both"),
        pytest.param(EVICTED, quota("2999m -", "1 -"), "1 2Gi 2 2Gi", id="a missing replica"),
        pytest.param(EVICTED, quota("- 2Gi", "- 1Gi"), "2 1Gi 2 2Gi", id="only the limit rises"),
        pytest.param(EVICTED, quota("- - - 2Gi", "- - - 1Gi"), "2 1Gi 2 1Gi", id="on limits"),
        pytest.param(TERMINATING, quota("3 -", "2 -"), "2 2Gi 2 2Gi", id="counted once"),
        pytest.param(DB, quota("2 -", "1 -"), "1 2Gi 2 2Gi", id="the pods' watch is behind"),
        pytest.param(replace(EVICTED, batch=True), quota("2 -", "1 -"), "2 2Gi 2 2Gi", id="a Job"),
        pytest.param(EVICTED, quota("1 -", "1 -", OTHER_SCOPE), "2 2Gi 2 2Gi", id="out of scope"),
    ],
)
def test_an_increase_takes_only_what_a_quota_can_spare(other, budget, size):
    spare = SpareQuota(Namespace("shop", (WEB, other), quotas=(budget,)))
    assert spelled(spare.fitted(WEB.spec, {"app": resources("2 2Gi 2 2Gi")}, [])["app"]) == size


def test_pods_share_the_spare_quota_and_the_rest_try_again():
    world = World(replicas=2)
    world.surroundings = {"quotas": [quota("4 -", "2 -")]}
    world.make = lambda step: None  # the target is set, and no pod has it yet
    world.sizing_pass("2 1Gi")
    del world.make
    world.surroundings = {"quotas": [quota("4 -", "3 -")]}
    world.reconcile()
    assert world.sizes == ["2 1Gi", "1 1Gi"]
    assert "quota" in world.codes and world.requeue_at == world.now + MINUTE
