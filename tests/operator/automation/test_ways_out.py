"""Tests the ends of hourly CPU, and the ceiling's reports, on a real API server and Prometheus."""

import asyncio
import time
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.fleet.servers import KUBERNETES_PROGRAMS
from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.features.apply.shop import Shop
from tests.operator.conftest import OURS, Cluster, cluster  # noqa: F401 (a fixture)
from tests.operator.replicas import Replica, eventually
from tests.support import history
from trimtab.base.resources import parse_amount
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.k8s.annotations import OPT_OUT
from trimtab.operator.automation.pauses import PausedNamespaces

pytestmark = pytest.mark.lab

NAMES = ("opted", "ignored", "invalid", "released")
LEASE = "--lease=default/ways-out"


@pytest.fixture(scope="module")
def env(cluster, _servers, tmp_path_factory):  # noqa: F811
    """Deployments that are busy at another time of day, and a small one that needs far more."""
    folder = tmp_path_factory.mktemp("ways-out")
    shop = Shop(_servers.ApiServer(cluster.api, cluster.servers.root), None, folder)
    now = int(time.time()) * SECOND
    times, series, pods = np.arange(now - 3 * DAY, now, MINUTE), [], {}
    cores = np.where(abs((now - times) % DAY - 12 * HOUR) < 3 * HOUR, 1.2, 0.1)
    policies = f"{OURS}/namespaces/{shop.name}/policies"

    def policy(name, **spec):
        cluster._put(policies, "Policy", name, spec | {"workloads": [f"deployment/{name}"]})

    for name in (*NAMES, "small"):
        _, pods[name] = shop.deploy("100m 1Gi" if name == "small" else "2 1Gi", name=name)
        pod = pods[name]["metadata"]["name"]
        series += history.container(shop.name, pod, times, cores=cores, memory=100 * history.MI)
        policy(name, mode="InPlace", automation={"hourlyCpu": name != "small"})
    cluster.cluster_policy()

    def cpu(name):
        return parse_amount("cpu", shop.sizes(pods[name]).split()[0])

    env = SimpleNamespace(shop=shop, policy=policy, policies=policies, cpu=cpu)
    with _servers.prometheus_with(series) as prometheus:
        flags = f"--prometheus={prometheus.url}", "--allow=automation", "--interval=1h"
        flags += LEASE, "--history=3d"
        env.operator = Replica(cluster, folder / "replica", *flags)
        try:
            eventually(lambda: all(cpu(name) < 0.6 for name in NAMES))
            yield env
        finally:
            env.operator.close()


def test_a_condition_and_a_metric_show_where_the_ceiling_binds(env, cluster):  # noqa: F811
    def condition(name):
        found = cluster.find(f"{env.policies}/{name}")["status"]["conditions"]
        return next(each for each in found if each["type"] == "AtCeiling")

    eventually(lambda: condition("small")["status"] == "True" and env.cpu("small") == 1)
    assert "Deployment/small" in condition("small")["message"]
    assert condition("opted")["status"] == "False"
    eventually(
        lambda: (
            env.operator.metric("automation_at_ceiling", resource="cpu", namespace=env.shop.name)
            == 1
        )
    )


def test_an_opt_out_ignore_and_an_invalid_policy_give_the_daily_figure_back(env, cluster):  # noqa: F811
    opted = f"/apis/apps/v1/namespaces/{env.shop.name}/deployments/opted"
    env.shop.api.patch(opted, {"metadata": {"annotations": {OPT_OUT: "true"}}})
    env.policy("ignored", mode="Ignore")
    env.policy("invalid", mode="InPlace", automation={"timeZone": "Europe/Atlantis"})
    eventually(lambda: all(env.cpu(name) >= 1.2 for name in NAMES[:3]))
    eventually(lambda: not cluster.advice(env.shop.name, "ignored"))
    assert env.cpu("released") < 0.6


def test_release_gives_it_back_after_a_crash_and_during_a_pause(env, cluster, run):  # noqa: F811
    env.operator.process.kill()
    kubeconfig = f"--kubeconfig={cluster.servers.root / 'kubeconfig'}"

    async def paused():
        async with Client(load_access(cluster.servers.root / "kubeconfig", None)) as client:
            namespaces = PausedNamespaces(client)
            for name in (env.shop.name, "team"):
                await namespaces.watch(name)
            return namespaces.names

    assert run("pause", "-n", env.shop.name, kubeconfig).status == 0
    assert asyncio.run(paused()) == {env.shop.name}
    assert run("operator", "release", LEASE, kubeconfig).status == 0
    assert env.cpu("released") >= 1.2


def test_on_the_oldest_kubernetes_an_in_place_policy_says_that_it_cannot_resize(_servers, tmp_path):
    with _servers.oldest_programs(), _servers._servers(*KUBERNETES_PROGRAMS, "kubectl") as servers:
        old = Cluster(servers, _servers.ApiServer)
        old.policy({"mode": "InPlace"})
        old.policy({"mode": "AtCreation"}, "new-pods")
        operator = Replica(old, tmp_path / "replica", "--allow=automation")
        try:
            eventually(lambda: old.reason("Ready", "new-pods") == "Accepted")
            ready = eventually(lambda: old.status("own"))["Ready"]
        finally:
            for each in (operator, old.api.client, old.streams):
                each.close()
    assert (ready["status"], ready["reason"]) == ("False", "CannotResize")
    assert "(1.29)" in ready["message"]
