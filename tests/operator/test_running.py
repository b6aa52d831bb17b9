"""Tests operator processes, which run on from test to test through one fault after another."""

import json
import re
import signal
import socket
import threading
from urllib.parse import urlsplit

import httpx
import pytest

from tests.features.pressure.conftest import marks_on
from tests.operator.conftest import OURS
from tests.operator.replicas import LEASE, eventually
from tests.usage.live.fake import stamp
from trimtab.base.resources import GI

pytestmark = pytest.mark.lab

REBALANCE = {"mode": "Act", "interval": "1s", "smooth": "0s", "settle": "0s"}


@pytest.fixture
def leader(cluster, replicas):
    """Gives the leader once there is no Policy and every Recommendation has settled."""
    cluster.api.send("DELETE", f"{OURS}/namespaces/team/policies")
    cluster.cluster_policy()
    found = replicas.leader()
    eventually(lambda: "policy" not in (cluster.advice() or {"policy": ""}))
    eventually(lambda: cluster.advice()["action"] == "Patch")
    return found


def test_it_publishes_patches_that_work(cluster, leader):
    advice = cluster.advice()
    [container] = advice["containers"]
    assert 200 <= int(cluster.cpu().removesuffix("m")) < 400
    assert (container["usage"]["memoryMax"], advice["source"]) == ("100Mi", "prometheus")
    table = cluster.kubectl("get", "trimtab", "-A")
    assert re.search(r"team +\S+deployment-api +oversized +1 -> \d+m +1Gi -> \d+Mi +Patch", table)
    assert [leader.get(each).status_code for each in ("/healthz", "/readyz")] == [200, 200]
    eventually(lambda: leader.metric("recommendations", action="Patch", namespace="team") == 1)
    for name in ("team", "other"):
        assert leader.metric("requests_cpu_cores", figure="current", namespace=name) == 1

    patch = ("patch", "-n", "team", "deployment/api", "-p")
    cluster.kubectl(*patch, advice["patches"]["template"])
    eventually(lambda: cluster.advice()["action"] == "None")
    assert "patches" not in cluster.advice()
    with socket.create_connection(("127.0.0.1", leader.logged("started")[0]["port"])) as probe:
        probe.sendall(b"GET /healthz HTTP/1.1\r\nno colon\r\n\r\n")
    eventually(lambda: leader.logged("library"))
    cluster.kubectl(*patch, advice["patches"]["undo"])
    eventually(lambda: cluster.advice()["cpu"] == advice["cpu"])


def test_metrics_name_a_starved_workload_and_go_with_their_namespace(cluster, leader):
    def at_risk():
        labels = {"kind": "Deployment", "workload": "api", "state": "starved"}
        return leader.metric("workload_at_risk", namespace="team", **labels)

    assert at_risk() is None
    resize = ("set", "resources", "-n", "team", "deployment/api", "--requests")
    cluster.kubectl(*resize, "cpu=50m")
    try:
        eventually(at_risk)
    finally:
        cluster.kubectl(*resize, "cpu=1")
    eventually(lambda: at_risk() is None)

    cluster.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "brief"}})
    cluster.deploy("brief", "api")
    eventually(lambda: leader.metric("requests_cpu_cores", figure="current", namespace="brief"))
    eventually(lambda: leader.metric("recommendations", action="None", namespace="brief"))
    # No namespace controller runs here to empty a namespace that is deleted.
    cluster.kubectl("delete", "-n", "brief", "deployment/api")
    eventually(lambda: 'namespace="brief"' not in leader.get("/metrics").text)


def test_a_policy_takes_effect_at_once_and_only_in_its_namespace(cluster, leader):
    before, elsewhere = cluster.cpu(), cluster.advice("other")
    cluster.policy({"min": {"cpu": "600m"}}, "broad")
    eventually(lambda: cluster.cpu() == "600m")
    cluster.policy({"workloads": ["deploy/api"], "max": {"cpu": "100m"}})
    eventually(lambda: cluster.cpu() == "100m" and cluster.advice()["policy"] == "own")
    eventually(lambda: cluster.reason("Overridden", "broad") == "Outranked")
    assert "follow own" in cluster.status("broad")["Overridden"]["message"]
    assert eventually(lambda: cluster.status("own"))["workloads"] == 1

    cluster.policy({"workloads": ["deploy/api"], "mode": "Ignore"})
    eventually(lambda: not cluster.advice())
    cluster.api.send("DELETE", f"{OURS}/namespaces/team/policies")
    eventually(lambda: cluster.cpu() == before)
    assert cluster.advice("other") == elsewhere


def test_an_invalid_policy_holds_its_workloads_and_says_why(cluster, leader):
    before = cluster.advice()
    cluster.policy({"min": {"memory": 512}})
    eventually(lambda: cluster.reason("Ready", "own") == "Invalid")
    assert "spec.min.memory: '512' is too small" in cluster.status("own")["Ready"]["message"]
    eventually(lambda: cluster.advice()["conditions"][0]["reason"] == "InvalidPolicy")
    assert cluster.advice()["containers"] == before["containers"]
    eventually(lambda: leader.metric("policies", state="invalid") == 1)

    cluster.policy({"min": {"memory": "512Mi"}})
    eventually(lambda: cluster.advice()["memory"] == "1Gi -> 512Mi")
    assert cluster.advice()["conditions"][0]["status"] == "True"


def test_an_expired_watch_is_listed_again_and_misses_no_change(cluster, leader):
    cluster.deploy("team", "old")
    eventually(lambda: cluster.advice(name="old"))
    since, changed = len(leader.proxy.requests), threading.Event()

    def from_long_ago(path):
        """The API server itself then answers 410."""
        changed.wait()
        leader.proxy.rewrite = str
        return re.sub(r"resourceVersion=\d+", "resourceVersion=1", path)

    leader.proxy.rewrite = lambda path: from_long_ago(path) if "/policies" in path else path
    stream = next(each for path, each in reversed(leader.proxy.watches) if "/policies" in path)
    stream.shutdown(socket.SHUT_RDWR)
    cluster.policy({"min": {"cpu": "700m"}})
    cluster.api.send("DELETE", "/apis/apps/v1/namespaces/team/deployments/old")
    changed.set()
    eventually(lambda: cluster.cpu() == "700m" and not cluster.advice(name="old"))
    assert any("/policies?" in each.path for each in leader.proxy.requests[since:])


def test_without_prometheus_nothing_is_lost_and_stored_history_serves(cluster, leader, prometheus):
    before, since = cluster.advice(), len(leader.proxy.requests)
    prometheus.kill()
    try:
        eventually(lambda: cluster.reason("Sizing") == "NoHistory")
        assert leader.metric("unsized_namespaces") == 2
        assert cluster.advice() == before
        assert not [each for each in leader.writes(since) if "recommendations" in each.path]
        cluster.policy({"min": {"cpu": "650m"}})
        eventually(lambda: cluster.cpu() == "650m")
    finally:
        prometheus._servers.prometheus(urlsplit(prometheus.url).port)
    eventually(lambda: cluster.reason("Sizing") == "Sized")


def test_taints_are_lifted_when_pressure_is_turned_off_and_on_release(cluster, leader, run):
    def kubelets(request):
        if not (node := re.search(r"/nodes/(.+)/proxy/", request.path)):
            return cluster.stage.answer(request)
        free = 5 if node[1] == "b" else 90
        disk = {"time": stamp(0), "availableBytes": free * GI, "capacityBytes": 100 * GI}
        return httpx.Response(200, json={"node": {"runtime": {"imageFs": disk}}, "pods": []})

    def marks():
        return marks_on(cluster.find("/api/v1/nodes/b"))

    leader.proxy.answer = kubelets
    cluster.cluster_policy(pressure={"mode": "Report", "interval": "1s"})
    found = eventually(lambda: cluster.status().get("pressure"))
    assert (found[0]["subject"], found[0]["code"], marks()) == ("node/b", "pressure", set())
    assert leader.metric("pressure_verdict", node="b", verdict="pressure") == 1
    act, disabled, invalid = {"mode": "Act"}, {"mode": "Disabled"}, {"mode": "Act", "minFree": 20}
    for spec in (act, disabled, act, invalid, act):
        cluster.cluster_policy(pressure=spec | {"interval": "1s"})
        eventually(lambda spec=spec: len(marks()) == (3 if spec == act else 0))

    kubeconfig = f"--kubeconfig={cluster.servers.root / 'kubeconfig'}"
    assert run("pause", kubeconfig).status == 0
    done = run("operator", "release", kubeconfig, "--lease=default/trimtab")
    assert run("resume", kubeconfig).status == 0
    assert (done.status, marks(), leader.metric("leader")) == (0, set(), 0)
    assert "lifted the taint from b" in done.err

    cluster.cluster_policy()
    cluster.api.patch(LEASE, {"spec": {"holderIdentity": ""}})


def test_it_outlives_a_restart_of_the_api_server(cluster, leader):
    server = cluster.servers.process("kube-apiserver")
    server.kill()
    eventually(lambda: leader.metric("leader") == leader.metric("watches_fresh") == 0)
    assert leader.get("/healthz").is_success
    cluster.start().client.close()
    eventually(lambda: cluster.advice())
    cluster.policy({"min": {"cpu": "750m"}})
    eventually(lambda: cluster.cpu() == "750m")
    assert leader.process.poll() is None


@pytest.fixture
def overloaded(cluster):
    """Overloads a node by more than one pod, so only the saved state holds back a second move."""
    stage = cluster.stage
    name = f"web{len(stage.cores)}"
    stage.workload(name, "a", 2.5, 2.5, 2.5, 2.4)
    stage.evicted.clear()
    yield stage
    cluster.cluster_policy()
    cluster.api.send("DELETE", "/api/v1/namespaces/shop/pods?gracePeriodSeconds=0")
    forget_moves(cluster)


def forget_moves(cluster):
    cluster.api.send(
        "DELETE", "/api/v1/namespaces/kube-system/configmaps?labelSelector=trimtab.dev/state"
    )


def test_nothing_is_done_while_a_watch_is_stale(cluster, leader, overloaded):
    def renewals():
        return sum(each.writes and "/leases" in each.path for each in leader.proxy.requests)

    leader.proxy.rewrite = lambda path: path.replace("/limitranges", "/nothing")
    stream = next(each for path, each in reversed(leader.proxy.watches) if "/limitranges" in path)
    stream.shutdown(socket.SHUT_RDWR)
    eventually(lambda: leader.metric("watches_fresh") == 0)
    since, before = len(leader.proxy.requests), renewals()
    cluster.cluster_policy(rebalance=REBALANCE)
    eventually(lambda: renewals() > before + 3)
    assert not [each for each in leader.proxy.requests[since:] if "metrics.k8s.io" in each.path]
    assert overloaded.evicted == []
    leader.proxy.rewrite = str
    eventually(lambda: cluster.reason("Rebalance") == "Acting" and len(overloaded.evicted) == 2)


def interrupt(cluster, replica, step, number, *, until):
    """Signals a replica while a step of an eviction and a Recommendation's write await replies."""
    landed, go_on = set(), threading.Event()

    def answer(request):
        reply = cluster.stage.answer(request)
        asked = request.path + request.body.decode()
        for part in (step, "team/recommendations"):
            if request.writes and part in asked:
                landed.add(part)
                go_on.wait(120)
        return reply

    replica.proxy.answer = answer
    try:
        cluster.cluster_policy(rebalance=REBALANCE)
        eventually(lambda: step in landed)
        cluster.policy({"min": {"cpu": until}})
        eventually(lambda: len(landed) == 2)
        replica.process.send_signal(number)
    finally:
        replica.proxy.answer = cluster.stage.answer
        go_on.set()


def finish_cycles(replica, count):
    def cycles():
        return replica.metric("duty_runs_total", duty="rebalance", result="ok") or 0

    before = cycles()
    eventually(lambda: cycles() >= before + count)


def test_a_leader_killed_mid_action_is_replaced_and_nothing_is_done_twice(
    cluster, leader, replicas, overloaded
):
    leader, standby = replicas.pair()
    eventually(lambda: cluster.find(f"{OURS}/namespaces/shop/recommendations")["items"])
    assert standby.writes() == []
    interrupt(cluster, leader, "/eviction", signal.SIGKILL, until="800m")
    finish_cycles(standby, 2)
    assert cluster.find(LEASE)["spec"]["holderIdentity"] == standby.name
    assert len(overloaded.evicted) == 1
    assert not [each for each in standby.writes() if "team/recommendations" in each.path]
    assert cluster.cpu() == "800m"
    found = eventually(lambda: cluster.status().get("rebalance"))
    assert ("node/a", "overloaded") in {(each.get("subject"), each["code"]) for each in found}


def test_a_leader_frozen_mid_action_does_no_more_once_thawed(cluster, leader, replicas, overloaded):
    leader, standby = replicas.pair()
    # The undo record is the last write before the eviction itself.
    interrupt(cluster, leader, "trimtab-run", signal.SIGSTOP, until="850m")
    finish_cycles(standby, 1)
    cluster.policy({"min": {"cpu": "500m"}})
    eventually(lambda: cluster.cpu() == "500m")

    since, losses = len(leader.proxy.requests), len(leader.logged("standing-by"))
    leader.process.send_signal(signal.SIGCONT)
    eventually(lambda: len(leader.logged("standing-by")) > losses)
    finish_cycles(standby, 2)
    assert (leader.writes(since), overloaded.evicted, cluster.cpu()) == ([], [], "500m")
    assert leader.get("/readyz").is_success

    forget_moves(cluster)
    eventually(lambda: standby.metric("rebalance_evictions_total"))
    uids = [uid for uid, _ in overloaded.evicted]
    assert len(uids) == len(set(uids)) > 0
    assert leader.writes(since) == []


def test_nothing_is_written_while_nothing_changes_even_by_a_new_leader(cluster, leader, replicas):
    leader, standby = replicas.pair()
    cluster.policy({"cpuRisk": "1%"})
    eventually(lambda: cluster.advice().get("policy") and cluster.status("own"))
    eventually(lambda: cluster.reason("Rebalance") == cluster.reason("Pressure") == "Disabled")
    leader.finish_passes(1)
    marks = len(leader.proxy.requests), len(standby.proxy.requests)
    leader.finish_passes(1)

    leader.process.terminate()
    assert leader.process.wait(60) == 0
    last = [each for each in leader.proxy.requests if each.writes][-1]
    assert json.loads(last.body)["spec"]["holderIdentity"] == ""
    standby.finish_passes(2)
    assert leader.writes(marks[0]) == standby.writes(marks[1]) == []
    assert [each for each in standby.logged("failed") if each["level"] == "error"] == []
