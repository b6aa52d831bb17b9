"""Which harm a change is blamed for, where that takes more time than a lab test has."""

import pytest
from msgspec.structs import replace

from tests.support.builders import container
from trimtab.base.times import DAY, MINUTE
from trimtab.cluster.guard.model import Ref, Step
from trimtab.features.apply.logic.desired import field_changes
from trimtab.features.apply.logic.health import HealthMonitor
from trimtab.features.apply.model.status import (
    ApiObject,
    LiveWorkload,
    ResizablePod,
    RolloutStatus,
)
from trimtab.k8s.workloads import ContainerState, OomKill, PodSpec

WEB = Ref("apps/v1", "Deployment", "deployments", "shop", "web", "uid")
NOW, OLD = 100 * DAY, "1 1Gi 2 2Gi"
ROLLING = RolloutStatus(finished=False)


def pod(name, size, restarts=0, failed=None, oom_killed=None, **fields):
    return ResizablePod(
        name=name,
        uid=name,
        spec=PodSpec((container(size),)),
        containers={"app": ContainerState(written={}, restarts=restarts, failed=failed)},
        oom_kills=(OomKill(name, name, "app", 0, oom_killed),) if oom_killed else (),
        **fields,
    )


def live_workload(size, *pods, progress=RolloutStatus(), image="one"):  # noqa: B008
    template = {"spec": {"containers": [{"name": "app", "image": image}]}}
    spec = PodSpec((container(size),))
    return LiveWorkload(
        workload=WEB,
        holder=ApiObject(WEB, {}),
        template=template,
        spec=spec,
        progress=progress,
        pods=pods,
    )


def monitor(size, old=None, *, in_place=False):
    old = old or pod("old", OLD)
    words = OLD.split()
    written = {"requests": {"cpu": words[0], "memory": words[1]}}
    written["limits"] = {"cpu": words[2], "memory": words[3]}
    changes = tuple(field_changes(("spec",), container(OLD), written, container(size).resources))
    step = Step(action="patch", target=WEB, workload=WEB, impact="restart", changes=changes)
    if in_place:
        step = replace(step, action="resize", target=old.ref, impact="resize")
    return HealthMonitor([step], live_workload(OLD, old), NOW, NOW, 5 * MINUTE)


def states(monitoring, seen, *minutes):
    return " ".join(monitoring.check(seen, NOW + each * MINUTE).state for each in minutes)


@pytest.mark.parametrize(
    ("size", "oom_killed_before", "outcome"),
    [
        ("1 1Gi 2 1Gi", None, "failed failed"),
        ("1 1Gi 2 1Gi", NOW - DAY, "failed failed"),
        ("1 512Mi 2 2Gi", None, "failed failed"),
        ("1 512Mi 2 2Gi", NOW - DAY, "settled troubled"),
        ("1 512Mi 2 3Gi", None, "settled troubled"),
        ("500m 1Gi 2 2Gi", None, "settled troubled"),
    ],
)
@pytest.mark.parametrize("in_place", [False, True])
def test_an_oom_kill_is_blamed_only_on_less_memory(size, oom_killed_before, outcome, in_place):
    monitoring = monitor(size, pod("old", OLD, oom_killed=oom_killed_before), in_place=in_place)
    victim = pod("old" if in_place else "new", size, 1, NOW + 1, NOW + 1)
    assert states(monitoring, live_workload(size, victim), 1, 6) == outcome


def test_an_earlier_oom_kill_and_an_old_pods_oom_kill_are_not_the_changes():
    size, earlier = "1 1Gi 2 1Gi", NOW - DAY
    monitoring = monitor(size, pod("old", OLD, oom_killed=earlier), in_place=True)
    assert (
        states(monitoring, live_workload(OLD, pod("old", size, oom_killed=earlier)), 0, 5)
        == "settled on-trial"
    )
    seen = live_workload(
        size, pod("old", OLD, oom_killed=NOW + 1), pod("new", size), progress=ROLLING
    )
    assert states(monitor(size), seen, 1) == "moving"


@pytest.mark.parametrize(
    ("before", "image", "outcome"),
    [
        ({}, "one", "failed failed"),
        ({"failed": NOW - DAY}, "one", "failed failed"),
        ({"failed": NOW - MINUTE}, "one", "moving troubled"),
        ({"ready": False}, "one", "moving troubled"),
        ({}, "two", "moving troubled"),
    ],
)
def test_a_crash_loop_is_blamed_only_if_nothing_else_explains_it(before, image, outcome):
    size = "500m 1Gi 2 2Gi"
    seen = live_workload(size, pod("new", size, 2, NOW, ready=False), progress=ROLLING, image=image)
    assert states(monitor(size, pod("old", OLD, **before)), seen, 1, 6) == outcome


def test_a_resize_that_only_adds_is_blamed_for_nothing():
    size = "2 2Gi 2 2Gi"
    seen = live_workload(OLD, pod("old", size, 5, NOW, NOW + 1, ready=False))
    assert states(monitor(size, in_place=True), seen, 1, 6) == "moving troubled"


def test_a_larger_pod_is_given_time_for_a_new_node():
    size = "2 1Gi 2 2Gi"
    waiting = pod("new", size, ready=False, unschedulable="no room")
    seen = live_workload(size, waiting, progress=ROLLING)
    assert states(monitor(size), seen, 0, 2, 3) == "moving moving failed"


def test_a_slow_rollout_is_stalled_only_once_it_stops_advancing():
    size = "500m 1Gi 2 2Gi"
    monitoring = monitor(size)
    for updated, minute in enumerate((0, 9, 18), 1):
        seen = live_workload(size, pod("new", size), progress=replace(ROLLING, updated=updated))
        assert states(monitoring, seen, minute) == "moving"
    assert states(monitoring, seen, 27, 28) == "moving failed"


def test_a_crash_that_the_old_pods_share_is_not_the_changes():
    size = "500m 1Gi 2 2Gi"
    pods = pod("old", OLD, 1, NOW, ready=False), pod("new", size, 2, NOW, ready=False)
    assert (
        states(monitor(size), live_workload(size, *pods, progress=ROLLING), 1, 6)
        == "moving troubled"
    )


@pytest.mark.parametrize(("in_place", "outcome"), [(False, "troubled"), (True, "failed")])
def test_a_pod_that_is_no_longer_ready_is_not_called_healthy(in_place, outcome):
    size, name = "500m 1Gi 2 2Gi", "old" if in_place else "new"
    monitoring = monitor(size, in_place=in_place)
    assert states(monitoring, live_workload(size, pod(name, size)), 0) == "settled"
    assert states(monitoring, live_workload(size, pod(name, size, ready=False)), 5) == outcome


@pytest.mark.parametrize(("oom_killed", "state"), [(NOW, "failed"), (NOW - 1000, "settled")])
def test_a_rerun_counts_an_oom_kill_in_the_second_in_which_the_run_began(oom_killed, state):
    """The second run of one second is recorded as starting a millisecond later."""
    size = "1 1Gi 2 1Gi"
    resumed = HealthMonitor(
        list(monitor(size).steps.values()), None, NOW + 1, NOW + MINUTE, 5 * MINUTE
    )
    assert (
        states(resumed, live_workload(size, pod("new", size, 1, oom_killed, oom_killed)), 1)
        == state
    )
