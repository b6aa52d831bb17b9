"""Tests the operator on a real API server and Prometheus. The tests act as the kubelet."""

import json
import time
from types import SimpleNamespace

import msgspec
import pytest

from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.cluster.snapshot.objects import install_crd
from tests.features.apply.shop import READY, Shop, said, url
from tests.operator.conftest import OURS, cluster  # noqa: F401 (a fixture)
from tests.operator.replicas import Replica, eventually
from tests.support import history
from trimtab.base.times import HOUR, SECOND, format_time
from trimtab.k8s.crds.automation import SIZED_ANNOTATION
from trimtab.k8s.crds.drift import published
from trimtab.k8s.crds.recommendations import RecommendationObject
from trimtab.operator.automation.reconciler import Reconciler

pytestmark = pytest.mark.lab

NAMES = ("steady", "killed", "hurt", "starting", "rival")


@pytest.fixture(scope="module")
def env(cluster, _servers, tmp_path_factory):  # noqa: F811
    """Deployments of one pod that uses 200m and 100Mi, each sized once."""
    folder = tmp_path_factory.mktemp("automation")
    shop = Shop(_servers.ApiServer(cluster.api, cluster.servers.root), None, folder)
    approval = {"api-approved.kubernetes.io": "unapproved, test only"}
    install_crd(shop.api, "autoscaling.k8s.io/v1", "VerticalPodAutoscaler", approval)
    now = int(time.time()) * SECOND
    times, series, pods = history.scrapes(now - 3 * HOUR, now - 10 * SECOND), [], {}
    for name in NAMES:
        _, pods[name] = shop.deploy("1 1Gi - 1Gi", name=name)
        pod = pods[name]["metadata"]["name"]
        series += history.container(shop.name, pod, times, cores=0.2, memory=100 * history.MI)
    target = {"targetRef": {"kind": "Deployment", "name": "rival"}}
    shop.add("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "rival", target)
    cluster.cluster_policy()

    def status(name):
        return (cluster.advice(shop.name, name) or {}).get("automation", {})

    def policy(**spec):
        cluster._put(f"{OURS}/namespaces/{shop.name}/policies", "Policy", "own", spec)

    policy(mode="InPlace")

    env = SimpleNamespace(shop=shop, pods=pods, status=status, policy=policy)
    with _servers.prometheus_with(series) as prometheus:
        flags = f"--prometheus={prometheus.url}", "--allow=automation", "--interval=1h"
        env.operator = Replica(cluster, folder / "replica", *flags)
        try:
            for name in NAMES[:4]:
                eventually(lambda name=name: not shop.sizes(pods[name]).startswith("1 1Gi"))
            yield env
        finally:
            env.operator.close()


def crashed(reason, restarts):
    ended = {"reason": reason, "exitCode": 137}
    ended["finishedAt"] = format_time(int(time.time()) * SECOND)
    container = {"name": "app", "image": "none", "imageID": "", "ready": False}
    container |= {"restartCount": restarts, "lastState": {"terminated": ended}}
    container["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
    return {"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [container]}


def test_pods_are_resized_and_templates_and_undo_records_are_left_alone(env, cluster):  # noqa: F811
    shop, pod = env.shop, env.pods["steady"]
    cores = env.status("steady")["containers"][0]["running"]["requests"]["cpu"]
    assert 0.2 <= cores < 0.4 and shop.sizes(pod).startswith(f"{round(cores * 1000)}m ")
    assert shop.sizes(pod).endswith("- 1Gi")
    eventually(lambda: env.status("steady")["saved"]["cpu"] == round(1 - cores, 3))
    assert "1 1Gi" in shop.sizes(shop.get(_deployment(shop, "steady")))
    kept = cluster.find("/api/v1/configmaps?labelSelector=trimtab.dev/state")["items"]
    assert [each["metadata"]["name"] for each in kept] == ["trimtab-ledger"]
    eventually(
        lambda: (
            (env.operator.metric("automation_saved_cpu_cores", namespace=env.shop.name) or 0) > 2.4
        )
    )


def test_it_skips_a_workload_with_a_vpa(env):
    eventually(lambda: env.status("rival").get("standsBack", {}).get("code") == "vpa")
    assert env.shop.sizes(env.pods["rival"]) == "1 1Gi - 1Gi"


def test_apply_warns_of_automation(env, run, monkeypatch):  # noqa: F811
    monkeypatch.setenv("KUBECONFIG", str(env.operator.proxy.kubeconfig))
    env.shop.run = run
    env.shop.want({"steady": "250m 1Gi - 1Gi", "rival": "250m 1Gi - 1Gi"})
    assert said(env.shop.roll("--dry-run")).count("A Policy automates it") == 1


def test_a_new_hpa_finds_its_pods_back_at_the_templates_request(env):
    env.shop.hpa("steady")
    eventually(lambda: env.shop.sizes(env.pods["steady"]).startswith("1 "))


def test_start_up_cpu_goes_back_on_readiness_within_the_cool_down(env):
    shop = env.shop
    settled = shop.sizes(env.pods["starting"])
    pod = shop.spawn(_deployment(shop, "starting"), "new", {"conditions": []})
    given = {"version": 1, "containers": {"app": {"original": {}, "startupCpu": 1}}}
    shop.api.patch(url(pod), {"metadata": {"annotations": {SIZED_ANNOTATION: json.dumps(given)}}})
    shop.status(pod, READY)
    eventually(lambda: shop.sizes(pod) == settled)
    assert env.operator.metric(
        "automation_steps_total", action="resize", haste="give-back", outcome="done"
    )


def test_a_change_that_hurts_is_rolled_back(env):
    pod = env.pods["hurt"]
    env.shop.status(pod, crashed("Error", 2))
    eventually(lambda: env.shop.sizes(pod) == "1 1Gi - 1Gi")
    assert env.status("hurt")["counts"] == {"rollbacks": 1}


def test_an_oom_kill_is_answered_once_and_past_the_caps(env, cluster):  # noqa: F811
    shop, pod = env.shop, env.pods["killed"]
    cluster.cluster_policy(guard={"maxResizes": 1})
    time.sleep(1)  # an OOM kill is dated to the second, and this one must follow the last pass
    shop.status(pod, crashed("OOMKilled", 1))
    eventually(lambda: shop.sizes(pod).endswith("1229Mi - 1229Mi"))
    eventually(
        lambda: cluster.advice(shop.name, "killed")["containers"][0]["usage"].get("oomKills")
    )
    new = shop.spawn(_deployment(shop, "killed"), "new")
    eventually(lambda: shop.sizes(new).endswith("1229Mi - 1229Mi"))
    assert shop.sizes(pod).endswith("1229Mi - 1229Mi")
    assert env.status("killed")["counts"]["oomKills"] == 1
    eventually(
        lambda: (
            env.operator.metric("automated_workloads", state="InPlace", namespace=env.shop.name)
            == 4
        )
    )


def test_a_new_leader_reads_the_state_as_the_server_has_it(env, cluster):  # noqa: F811
    path = f"{OURS}/namespaces/{env.shop.name}/recommendations/deployment-killed"
    found = msgspec.json.decode(cluster.api.client.get(path).content, type=RecommendationObject)
    assert Reconciler(None, published(found), None).status.containers[0].killed.size == 2**30


def test_an_invalid_policy_stops_it_and_turning_it_off_leaves_the_pods(env):
    before = {name: env.shop.sizes(pod) for name, pod in env.pods.items()}
    env.policy(mode="InPlace", automation={"timeZone": "Europe/Atlantis"})
    eventually(lambda: env.status("killed").get("standsBack", {}).get("code") == "invalid-policy")
    assert env.status("killed")["containers"][0]["killed"]["raises"] == 1
    env.policy(mode="Recommend")
    eventually(lambda: not any(map(env.status, NAMES)))
    assert before == {name: env.shop.sizes(pod) for name, pod in env.pods.items()}


def _deployment(shop, name):
    metadata = {"namespace": shop.name, "name": name}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}
