"""Checks that one namespace's failures affect no other.

The controllers run in this process, so that faults can be injected.
"""

import asyncio
import math
import threading
from types import SimpleNamespace

import pytest

from tests.cluster.guard.proxy import failure
from tests.operator.conftest import NAMESPACES, OURS
from tests.operator.replicas import eventually, proxied
from trimtab.base.errors import InputError
from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.fence import Fence
from trimtab.features.recommend.logic.namespaces import NamespacePlanner
from trimtab.operator import features, statuses
from trimtab.operator.controllers import run_while, wait_until
from trimtab.operator.options import OperatorOptions
from trimtab.operator.sizing import controller as sizing
from trimtab.operator.sizing import publish, sizer
from trimtab.operator.state import OperatorSettings, OperatorState

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def running(cluster, prometheus, tmp_path_factory):
    """Runs three controllers as the leader, without the supervisor that would restart them."""
    folder = tmp_path_factory.mktemp("isolation")
    made = SimpleNamespace(state=None, proxy=None, on=True)

    async def lead():
        options = {"kubeconfig": made.proxy.kubeconfig, "prometheus": prometheus.url}
        options |= {"cache_dir": folder, "data_dir": folder, "history": "6h", "interval": "2s"}
        configuration = OperatorSettings(OperatorOptions(options | {"allow": "rebalance-report"}))
        async with Client(configuration.access()) as client:
            made.state = state = OperatorState(configuration, client, client)
            state.leadership.fence = Fence(math.inf)
            controllers = sizing.size, statuses.report, features.rebalance
            work = together(state.run(), *(each(state) for each in controllers))
            await run_while(lambda: made.on, work)

    cluster.api.send("DELETE", f"{OURS}/namespaces/team/policies")
    cluster.cluster_policy()
    with proxied(cluster, folder) as made.proxy:
        (thread := threading.Thread(target=asyncio.run, args=(lead(),))).start()
        yield made
        made.on = False
        thread.join()


@pytest.fixture
def operator(cluster, running):
    eventually(lambda: running.state and running.state.history_loaded)
    eventually(lambda: cluster.reason("Sizing") == "Sized" and all(map(cluster.advice, NAMESPACES)))
    yield running
    running.proxy.answer = cluster.stage.answer
    cluster.api.send("DELETE", f"{OURS}/namespaces/team/policies")
    cluster.cluster_policy()


def test_a_quota_on_their_count_keeps_back_only_new_recommendations(cluster, operator):
    count, quota = (
        {"count/recommendations.trimtab.dev": "1"},
        "/api/v1/namespaces/team/resourcequotas",
    )
    metadata = {"name": "few", "namespace": "team"}
    item = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata}
    cluster.api.create(item | {"spec": {"hard": count}})
    cluster.api.patch(f"{quota}/few/status", {"status": {"hard": count, "used": count}})
    cluster.deploy("team", "aaa")
    eventually(lambda: cluster.reason("Sizing") == "NotWritten")
    assert "exceeded quota" in cluster.status()["Sizing"]["message"]
    cluster.policy({"min": {"cpu": "610m"}})
    eventually(lambda: cluster.cpu() == "610m")
    cluster.api.send("DELETE", quota)
    eventually(lambda: cluster.advice(name="aaa"))
    cluster.api.send("DELETE", "/apis/apps/v1/namespaces/team/deployments/aaa")
    eventually(lambda: not cluster.advice(name="aaa"))


def test_a_conflict_is_tried_again_and_is_no_failure(cluster, operator):
    def failures():
        sample, name = operator.state.metrics.registry.get_sample_value, "trimtab_duty_runs_total"
        return [sample(name, {"duty": each, "result": "failed"}) for each in ("sizing", "resizing")]

    def race(request):
        label, media = {"metadata": {"labels": {"a": "b"}}}, "application/merge-patch+json"
        cluster.api.client.patch(request.path, json=label, headers={"Content-Type": media})
        answers.append(request.forward())
        return answers[0]

    answers = []
    cluster.policy({"min": {"cpu": "615m"}})
    eventually(lambda: cluster.cpu() == "615m")
    before = failures()
    operator.proxy.on_write("team/recommendations/deployment-api", race)
    cluster.policy({"min": {"cpu": "620m"}})
    eventually(lambda: cluster.cpu() == "620m")
    assert (answers[0].status_code, failures()) == (409, before)


def test_a_status_that_is_refused_holds_up_no_other(cluster, operator, monkeypatch):
    monkeypatch.setattr(statuses, "_RETRY_SECONDS", 0.5)
    refused = operator.proxy.on_write("team/policies", lambda _: failure(403), math.inf)
    cluster.policy({})
    eventually(lambda: refused)
    cluster.cluster_policy(guard={"maxRestarts": 7})
    eventually(cluster.status)
    operator.proxy.answer = cluster.stage.answer
    eventually(lambda: cluster.status("own"))


def break_team(monkeypatch, module, name):
    """Makes a function raise when its first argument belongs to the namespace `team`."""
    original = getattr(module, name)

    def broken(subject, *rest):
        if getattr(subject.namespace, "name", subject.namespace) == "team":
            raise KeyError("odd")
        return original(subject, *rest)

    monkeypatch.setattr(module, name, broken)


@pytest.mark.parametrize(("module", "name"), [(NamespacePlanner, "plan"), (publish, "advice_for")])
def test_a_bug_that_one_namespace_meets_stops_no_other(
    cluster, operator, monkeypatch, module, name
):
    break_team(monkeypatch, module, name)
    cluster.cluster_policy(defaults={"minHistory": "1h", "min": {"cpu": "630m"}})
    eventually(lambda: cluster.cpu("other") == "630m")
    eventually(lambda: "team: KeyError" in cluster.status().get("Sizing", {}).get("message", ""))
    assert operator.state.history_loaded
    assert cluster.advice()["conditions"][0]["status"] == "True"


def test_recommendations_are_not_ready_after_a_day_without_history(cluster, operator, monkeypatch):
    def reason(namespace):
        return cluster.advice(namespace)["conditions"][0]["reason"]

    with monkeypatch.context() as patch:
        break_team(patch, NamespacePlanner, "plan")
        eventually(lambda: cluster.reason("Sizing") == "NoHistory")
        before = cluster.advice()
        assert reason("team") == "Sized"
        patch.setattr(sizing, "STALE_AFTER", 0)
        eventually(lambda: reason("team") == "NoHistory")
        assert (cluster.advice()["patches"], reason("other")) == (before["patches"], "Sized")
    eventually(lambda: reason("team") == "Sized")


def test_a_slow_read_neither_holds_up_a_policy_nor_undoes_it(cluster, operator, monkeypatch):
    read, waiting, go_on = sizer.Sizer._read, [], threading.Event()

    async def slowly(*arguments):
        waiting.append(arguments)
        await wait_until(go_on.is_set)
        return await read(*arguments)

    monkeypatch.setattr(sizer.Sizer, "_read", slowly)
    try:
        eventually(lambda: len(waiting) >= len(NAMESPACES))
        cluster.policy({"min": {"cpu": "640m"}})
        eventually(lambda: cluster.cpu() == "640m")
        since, reads = len(operator.proxy.requests), len(waiting)
    finally:
        go_on.set()
    eventually(lambda: len(waiting) > reads + len(NAMESPACES))
    asked = operator.proxy.requests[since:]
    assert not [each for each in asked if each.writes and "team/recommendations" in each.path]


def test_a_strategy_that_needs_raw_samples_takes_effect(cluster, operator):
    cluster.policy({"strategy": "krr"})
    eventually(lambda: cluster.advice().get("settings", {}).get("strategy") == "krr")


def test_notes_name_fields_and_no_flags(cluster, operator):
    sizes = {side: {"cpu": "1", "memory": "1Gi"} for side in ("requests", "limits")}
    patch = {"spec": {"template": {"spec": {"containers": [{"name": "app", "resources": sizes}]}}}}
    path, media = "/apis/apps/v1/namespaces/team/deployments/api", "strategic-merge-patch+json"
    headers = {"Content-Type": f"application/{media}"}
    cluster.api.client.patch(path, json=patch, headers=headers).raise_for_status()
    eventually(lambda: "spec.allowQosChange would" in str(cluster.advice()))
    assert " --" not in str(cluster.advice())
    sizes["limits"] = None
    cluster.api.client.patch(path, json=patch, headers=headers).raise_for_status()
    eventually(lambda: cluster.advice()["action"] == "Patch")


def test_a_feature_that_cannot_start_says_why(cluster, operator, monkeypatch):
    def open_feed(*_):
        raise InputError("cannot read the CA file")

    monkeypatch.setattr(features, "open_feed", open_feed)
    cluster.cluster_policy(rebalance={"mode": "Report"})
    eventually(lambda: cluster.reason("Rebalance") == "Failing")
    assert "the CA file" in cluster.status()["Rebalance"]["message"]
