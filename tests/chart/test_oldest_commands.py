"""Runs the acting commands on the oldest API server. Their own tests run on the newest.

The kubelets, controllers and metrics-server are played by those tests' stand-ins.
"""

import json

import pytest

from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.cluster.guard import proxy as proxies
from tests.cluster.guard.cluster import Space
from tests.features.apply.shop import Shop, said
from tests.features.pressure.conftest import Cluster
from tests.features.rebalance.stage import SPACE, Stage


@pytest.fixture
def proxy(oldest_api_server, tmp_path, monkeypatch):
    api = oldest_api_server._api
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    with proxies.running(api.client, tmp_path / "kubeconfig") as running:
        yield running
    api.send("DELETE", "/api/v1/nodes")


def test_apply_waits_for_a_pause_to_end_and_is_undone(oldest_api_server, proxy, run, tmp_path):  # noqa: F811
    shop = Shop(oldest_api_server, run, tmp_path)
    web, pod = shop.deploy("2 1Gi")
    before = shop.sizes(web)
    shop.want("600m 1Gi")
    assert run("pause").status == 0
    assert "paused" in said(shop.roll()) and shop.sizes(web) == before
    assert run("resume").status == 0
    assert "1.33" in "".join(shop.apply("--mode", "in-place")[1:]) and shop.sizes(pod) == before
    assert shop.roll().status == 0 and shop.sizes(web).startswith("600m ")
    assert shop.undo().status == 0 and shop.sizes(web) == before


def test_rebalance_moves_pods_off_a_crowded_node(oldest_api_server, proxy, run):  # noqa: F811
    oldest_api_server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SPACE}})
    stage = Stage(oldest_api_server._api, proxy)
    stage.nodes("a", "b")
    stage.workload("web", "a", *[2] * 5)
    report = run("rebalance", "--apply", "--smooth=0", "-o", "json").report
    assert [each["landed"] for each in report["evictions"]] == ["b", "b"]


def test_pressure_evicts_the_pod_that_fills_a_disk(oldest_api_server, proxy, run):  # noqa: F811
    cluster = Cluster(Space(oldest_api_server._api, proxy.kubeconfig, "disk"), proxy, run)
    cluster.node()
    cluster.pod("big", 14)
    cluster.pod("small", 1)
    done = cluster.run("--apply", "--min-free=20%", "-o", "json")
    assert [each["outcome"] for each in json.loads(done.out)["evictions"]] == ["done"]
    assert cluster.evicted == ["big"]
