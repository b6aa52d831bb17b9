"""The trial of a lowered memory limit, on a real API server where the test plays the kubelet."""

import pytest

from tests.features.apply.shop import READY, said
from tests.features.apply.test_harm import now

OLD, NEW = "1 1Gi - 2Gi", "1 400Mi - 400Mi"


def exited(started, message=""):
    """The status of a container that has failed once, as the kubelet of 1.34 reports it."""
    end = {"reason": "Error", "exitCode": 1, "startedAt": started, "finishedAt": now()}
    state = {"name": "app", "state": {"terminated": end | {"message": message}}}
    return {"containerStatuses": [state], "conditions": [{"type": "Ready", "status": "False"}]}


@pytest.fixture
def resized(shop, monkeypatch):
    """A pod whose limit was lowered in place, by a run that is too old to be resumed."""

    async def measured(client, namespace, nodes):
        return {(name, "app"): 200 * 2**20 for name in nodes}

    monkeypatch.setattr("trimtab.features.apply.workflow.proposal.memory_in_use", measured)
    monkeypatch.setattr("trimtab.features.apply.workflow.proposal._RESUME_WINDOW", 0)
    _, pod = shop.deploy(OLD)
    shop.want(NEW)
    done = shop.apply(observe="1ms")
    assert (done.status, shop.sizes(pod)) == (0, NEW)
    assert "is on trial" in said(done) and "healthy" not in done.out
    return pod


def test_a_later_run_rolls_back_a_limit_that_a_container_failed_under(shop, resized):
    assert "is on trial" in said(shop.apply(observe="1ms"))
    shop.status(resized, exited("2020-01-01T00:00:00Z"))
    shop.apply(observe="1ms")
    assert shop.sizes(resized) == NEW
    shop.status(resized, exited(now()))
    done = shop.apply(observe="1ms")
    assert (done.status, shop.sizes(resized)) == (3, OLD)
    assert "rolled back, because app exited with an error" in said(done)


def test_a_limit_that_a_container_runs_under_is_no_longer_called_on_trial(shop, resized):
    running = {"name": "app", "restartCount": 1, "state": {"running": {"startedAt": now()}}}
    shop.status(resized, READY | {"containerStatuses": [running]})
    done = shop.apply(observe="1ms")
    assert (done.status, shop.sizes(resized)) == (0, NEW) and "trial" not in done.out


@pytest.mark.parametrize(
    ("size", "was_ready", "message", "after"),
    [
        (NEW, True, "", OLD),
        (NEW, False, "", NEW),
        (NEW, False, "java.lang.OutOfMemoryError: Java heap space", OLD),
        ("500m 1Gi - 2Gi", True, "", "500m 1Gi - 2Gi"),
    ],
)
def test_one_error_under_a_lower_limit_rolls_a_rollout_back(shop, size, was_ready, message, after):
    web, old = shop.deploy(OLD)
    shop.status(old, {"conditions": [{"type": "Ready", "status": str(was_ready)}]})
    shop.want(size)
    shop.roll()
    shop.spawn(web, "new", exited(now(), message))
    shop.settle(web)
    shop.roll(observe="1ms")
    assert shop.sizes(web) == after


def test_a_workload_that_is_down_after_an_error_is_not_called_oversized(shop):
    _, pod = shop.deploy(OLD)
    shop.status(pod, exited(now()))
    (row,) = shop.recommend({"web": "100m 200Mi"}).containers
    assert row.status == "unknown" and row.recommended == row.current
