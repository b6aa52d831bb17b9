"""Evictions, outages and reruns on a real API server, where the test plays the kubelet.

The lab's nodes cannot run short of memory, so the evictions are written as a kubelet writes them.
"""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.features.apply.shop import READY, said
from tests.features.apply.test_rollout import until

LOW_ON = "The node was low on resource: {}. Container app was using 900Mi, request is 256Mi."
NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
NO_ROOM["message"] = "0/2 nodes are available: 2 Insufficient memory. preemption: no victims."


def now():
    return f"{datetime.now(UTC):%FT%TZ}"


def evict(shop, pod, resource="memory"):
    target = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": now()}
    status = {"phase": "Failed", "reason": "Evicted", "message": LOW_ON.format(resource)}
    shop.status(pod, status | {"conditions": [target]})


def evict_and_delete(shop, pod):
    about = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")} | {"kind": "Pod"}
    event = {"reason": "Evicted", "message": LOW_ON.format("memory"), "lastTimestamp": now()}
    metadata = {"namespace": shop.name, "name": "evicted"}
    shop.api.create(
        {"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": about} | event
    )
    shop.delete(pod)


def crashing(restarts):
    end = {"reason": "Error", "exitCode": 1, "finishedAt": now()}
    state = {"name": "app", "restartCount": restarts, "lastState": {"terminated": end}}
    return {"containerStatuses": [state], "conditions": [{"type": "Ready", "status": "False"}]}


@pytest.mark.parametrize("eviction", [evict, evict_and_delete])
def test_an_eviction_after_a_lower_memory_request_is_rolled_back(shop, eviction):
    _, first, second = shop.deploy(replicas=2)
    shop.want("1 256Mi")
    with ThreadPoolExecutor(1) as thread:
        applying = thread.submit(shop.apply, observe="5s")
        until(lambda: shop.sizes(second) == "1 256Mi")
        eviction(shop, first)
        done = applying.result()
    assert done.status == 3 and "rolled back, because pod" in said(done)
    assert "was evicted" in said(done) and shop.sizes(second) == "1 1Gi"


@pytest.mark.parametrize(
    ("size", "resource", "victim", "after"),
    [
        ("1 256Mi", "memory", "new", "1 1Gi"),
        ("1 256Mi", "memory", "old", "1 256Mi"),
        ("1 256Mi", "ephemeral-storage", "new", "1 256Mi"),
        ("500m 1Gi", "memory", "new", "500m 1Gi"),
    ],
)
def test_a_rerun_blames_an_eviction_only_on_less_memory(shop, size, resource, victim, after):
    web, old = shop.deploy()
    shop.want(size)
    shop.roll()
    evict(shop, shop.spawn(web, "new") if victim == "new" else old, resource)
    shop.spawn(web, "next")
    shop.settle(web)
    shop.roll(observe="1ms")
    assert shop.sizes(web) == after


@pytest.mark.parametrize(
    ("before", "image", "after"),
    [(READY, "none", "1 1Gi"), (crashing(3), "none", "100m 1Gi"), (READY, "two", "100m 1Gi")],
)
def test_a_rerun_knows_whether_the_workload_was_healthy(shop, before, image, after):
    web, old = shop.deploy()
    shop.status(old, before)
    shop.want("100m 1Gi")
    shop.roll()  # unwatched, as after an interruption
    shop.api.kubectl("set", "image", "deploy/web", f"app={image}", "-n", shop.name)
    shop.spawn(web, "new", crashing(2))
    assert "keeps crashing" in said(shop.roll(observe="1ms"))
    assert shop.sizes(web) == after


@pytest.mark.parametrize(("restarts", "after"), [(5, "100m 1Gi"), (7, "1 1Gi")])
def test_a_rerun_counts_only_the_restarts_since_the_resize(shop, restarts, after):
    def ready_after(restarts, finished):
        status = crashing(restarts) | READY
        state = status["containerStatuses"][0]
        state["lastState"]["terminated"]["finishedAt"] = finished
        return status

    _, pod = shop.deploy()
    shop.status(pod, ready_after(5, "2020-01-01T00:00:00Z"))
    shop.want("100m 1Gi")
    assert shop.apply().status == 0
    if restarts > 5:
        shop.status(pod, ready_after(restarts, now()))
    shop.apply(observe="1ms")
    assert shop.sizes(pod) == after


def test_with_nothing_serving_a_pod_that_fits_nowhere_is_rolled_back_at_once(shop, monkeypatch):
    monkeypatch.setattr("trimtab.features.apply.logic.health.SCHEDULING_TIMEOUT", 5000)
    web, old = shop.deploy()
    shop.want("1 2Gi")
    shop.roll()
    shop.delete(old)
    shop.spawn(web, "new", {"phase": "Pending", "conditions": [NO_ROOM]})
    done = shop.roll(observe="5m")
    assert "no pod is serving" in said(done) and shop.sizes(web) == "1 1Gi"
