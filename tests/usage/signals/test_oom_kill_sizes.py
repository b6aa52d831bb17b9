"""An OOM kill raises memory once, and from a size that the container can have had."""

import json
import time

import pytest

import trimtab
from tests.cluster.snapshot.objects import Space
from tests.features.apply.shop import READY, app, url
from tests.support import history
from tests.support.history import MI, once
from tests.usage.signals import scenarios
from tests.usage.signals.scenarios import (
    END,
    OPTIONS,
    THEN,
    TIMES,
    Scenario,
    container_status,
    ending,
)
from trimtab.base.times import HOUR, MINUTE, format_time

GI = 1024 * MI


def memory(amount):
    return {"requests": {"memory": amount}, "limits": {"memory": amount}}


def killed(size="512Mi", at=THEN, restarts=1):
    last = ending("OOMKilled", 137, at)
    return container_status(last=last, restarts=restarts, resources=memory(size))


KILLED = killed()


@pytest.fixture
def killed_pod(shop):
    _, pod = shop.deploy(app("100m 512Mi - 512Mi"))
    shop.status(pod, READY | KILLED)
    return pod


def advice(shop):
    [row] = shop.recommend({"web": "100m 300Mi"}, resource="memory").containers
    return row.recommended.requests.memory / MI


def resize(shop, pod, resources):
    containers = [{"name": "app", "resources": resources}]
    shop.server.kubectl(
        *("patch", "pod", "-n", shop.name, pod["metadata"]["name"], "--subresource=resize"),
        *("--patch", json.dumps({"spec": {"containers": containers}})),
    )


def test_one_oom_kill_gives_one_raise_however_often_it_is_applied(shop, killed_pod):
    sizes = []
    for _ in range(4):
        advice(shop)
        shop.apply("--cool-down", "0")
        resources = shop.get(killed_pod)["spec"]["containers"][0]["resources"]
        shop.status(
            killed_pod, container_status(last=ending("OOMKilled", 137), resources=resources)
        )
        sizes.append(shop.sizes(killed_pod))
    assert sizes == ["100m 615Mi - 615Mi"] * 4


def test_a_resize_by_someone_else_does_not_move_the_oom_kill(shop, killed_pod):
    resize(shop, killed_pod, memory("4Gi"))
    assert advice(shop) == 615


def test_a_resize_of_cpu_does_not_hide_the_limit_of_a_bare_pod(shop):
    pod = shop.pod("web", None, app("100m 512Mi - 512Mi"), status=KILLED)
    resize(shop, pod, {"requests": {"cpu": "200m"}})
    assert advice(shop) == 615
    resize(shop, pod, memory("615Mi"))
    assert advice(shop) == 615


def test_a_template_that_catches_up_is_not_raised_again(shop, killed_pod):
    resize(shop, killed_pod, memory("615Mi"))
    shop.server.kubectl(
        *("set", "resources", "-n", shop.name, "deploy/web"),
        *("--requests=memory=615Mi", "--limits=memory=615Mi"),
    )
    assert advice(shop) == 615


@pytest.mark.parametrize(("had", "raised"), [("615Mi", 738), ("512Mi", 615)])
def test_a_later_oom_kill_raises_from_what_the_kubelet_had_given(shop, killed_pod, had, raised):
    resize(shop, killed_pod, memory("615Mi"))
    # The resize is dated a day back, since the OOM kill must come between it and the report.
    entries = shop.get(killed_pod)["metadata"]["managedFields"]
    for entry in entries:
        entry["time"] = format_time(END - 20 * HOUR)
    metadata = {"managedFields": entries, "labels": {"a-change-of-times-alone": "is-ignored"}}
    shop.api.patch(url(killed_pod), {"metadata": metadata})
    shop.status(killed_pod, killed(had, int(time.time()) * 1000 - MINUTE, restarts=2))
    assert advice(shop) == raised
    resize(shop, killed_pod, memory(f"{raised}Mi"))
    assert advice(shop) == raised


@pytest.fixture(scope="module")
def rows(api_server, _servers):
    """Each uses a flat 600Mi, and was OOM-killed once."""
    space = Space(api_server)
    nodes = {size: f"{space.name}-{size}" for size in ("7", "64")}
    for size, name in nodes.items():
        status = {"allocatable": {"cpu": "8", "memory": f"{size}Gi", "pods": "110"}}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}
        api_server.create(node)

    def add(name, request="640Mi", limit="8Gi", status=KILLED, node=nodes["7"]):
        return Scenario(space, name).deployment(status, scenarios.app(request, limit), 600, node)

    add("small-node")
    add("large-request", request="2Gi")
    add("limit-of-the-node", limit="7Gi")
    add("nearly-the-node", limit="6900Mi")
    add("reachable", limit="4Gi")
    add("large-node", node=nodes["64"])
    for name, node in (("pod-gone", nodes["7"]), ("node-gone", "gone"), ("moved", nodes["64"])):
        scenario, times = add(name, status=None), TIMES[abs(TIMES - THEN) < HOUR]
        space.series += history.restarts(
            space.name,
            scenario.gone,
            times,
            {THEN: "OOMKilled"},
            limit=8 * GI,
            labels={"node": node},
        )
    with _servers.prometheus_with(once(space.series)) as prometheus:
        where = {"kubeconfig": api_server.kubeconfig, "namespace": space.name}
        report = trimtab.recommend(prometheus=prometheus.url, at=END // 1000, **where, **OPTIONS)
    for name in nodes.values():
        api_server.kubectl("delete", "node", name)
    return {row.workload: row for row in report.containers}


@pytest.mark.parametrize(
    "name", ["small-node", "limit-of-the-node", "nearly-the-node", "pod-gone", "node-gone"]
)
def test_a_limit_that_the_node_could_not_give_is_not_raised_from(rows, name):
    row = rows[name]
    assert (row.recommended.requests.memory, row.status) == (720 * MI, "oom-killed")
    assert row.recommended.limits == row.current.limits
    assert any("its node ran short" in note.message for note in row.notes)


def test_such_an_oom_kill_lowers_nothing(rows):
    assert rows["large-request"].recommended.requests.memory == 2 * GI


@pytest.mark.parametrize(("name", "limit"), [("reachable", 4), ("large-node", 8), ("moved", 8)])
def test_a_limit_that_could_be_reached_is_raised_from(rows, name, limit):
    assert rows[name].recommended.requests.memory == pytest.approx(1.2 * limit * GI, abs=MI)
