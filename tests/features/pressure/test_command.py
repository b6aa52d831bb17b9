"""The command on a real API server."""

import asyncio
import json
import re
import ssl
from fractions import Fraction

import httpx
import pytest
import yaml

from tests.cluster.guard.cluster import rollout, url
from tests.cluster.guard.proxy import failure
from tests.features.pressure.builders import GI, RECLAIMED, configuration
from tests.features.pressure.conftest import codes, names
from tests.support.paths import PROJECT
from tests.usage.live.fake import stamp
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.model import Rules
from trimtab.features.pressure.logic.marks import ANNOTATION, TAINT
from trimtab.features.pressure.options import PressureOptions
from trimtab.features.pressure.settings import read_node_settings
from trimtab.features.pressure.workflow.controller import PressureController
from trimtab.k8s.annotations import OPT_OUT
from trimtab.usage.live.sampler import Sampler

pytestmark = pytest.mark.lab

ON = {"enableRootfsPressureEviction": "true", "minimumImageFsFreeThreshold": "20%"}


def test_without_apply_it_shows_the_plan_and_writes_nothing(full):
    full.node("two", free=50)
    report = full.json()
    assert [each["verdict"] for each in report["nodes"]] == ["pressure", "ok"]
    [victim] = report["evictions"]
    expected = {"namespace": full.space.name, "pod": "big", "node": "one", "outcome": "ready"}
    expected |= {"used": 14 * GI, "capacity": 100 * GI, "priority": False}
    assert expected.items() <= victim.items()
    assert victim["reason"] == "the image filesystem has 8Gi free, under 20Gi; it uses 14Gi"
    table = full.run("--min-inodes-free", "30")
    assert "Would evict" in table.out and max(map(len, table.out.splitlines())) <= 80
    assert "--min-inodes-free 30 is an amount; for a percentage write 30%" in table.err
    assert [each["name"] for each in full.json("--node", "two")["nodes"]] == ["two"]
    assert "found no node three" in full.run("--node", "three").refusal
    assert full.writes() == []


def test_the_eviction_is_policy_v1_for_that_uid_with_the_grace_period_and_real_figures(full):
    uid = full.pods["big"][1]
    assert full.run("--apply", "--grace-period", "7").status == 0
    [sent] = [json.loads(each.body) for each in full.writes() if "/eviction" in each.path]
    assert sent["apiVersion"] == "policy/v1"
    assert sent["deleteOptions"]["preconditions"] == {"uid": uid}
    assert sent["deleteOptions"]["gracePeriodSeconds"] == 7
    assert "8Gi free, under 20Gi; it uses 14Gi" in full.space.events()[0]["message"]
    assert (full.evicted, full.marks()) == (["big"], {"annotation"})


def test_only_its_own_taint_is_lifted_and_the_hold_outlives_a_restart(cluster):
    theirs = {"key": "node.katalyst.kubewharf.io/Memory", "effect": "NoSchedule"}
    cluster.node(taints=[theirs])
    before = cluster.get()
    cluster.crash()
    cluster.free["one"] = 50 * GI
    cluster.pass_time(250)
    rounds = cluster.watch(lambda tick: cluster.pass_time(80) or tick < 1)
    found = [(codes(each["nodes"][0]), each["nodes"][0]["tainted"]) for each in rounds]
    assert found == [(["held"], True), (["taint-lifted"], False)]
    after = cluster.get()
    assert (after["spec"], after["status"]) == (before["spec"], before["status"])
    assert cluster.marks() == set() and theirs in after["spec"]["taints"]


@pytest.mark.parametrize("code", ["disruption-budget", "do-not-disrupt", "opted-out"])
def test_after_a_refusal_the_next_is_tried(cluster, code):
    owner = cluster.space.deployment()
    replicas = cluster.space.create(
        "apps/v1", "ReplicaSet", "web-1", owned_by(owner), spec=owner["spec"]
    )
    cluster.node()
    big = cluster.pod("big", 14, metadata=owned_by(replicas))
    cluster.pod("next", 13)
    if code == "disruption-budget":
        cluster.space.pdb(0, "big")
    elif code == "opted-out":
        cluster.space.annotate(owner, OPT_OUT, "true")
    else:
        cluster.space.annotate(big, "karpenter.sh/do-not-disrupt", "true")
    report = cluster.json("--apply")
    assert cluster.evicted == names(report) == ["next"] and report["complete"]
    assert report["nodes"][0]["pods"][0]["spared"]["code"] == code


def owned_by(item):
    owner = {key: item[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return {"ownerReferences": [owner | {key: item["metadata"][key] for key in ("name", "uid")}]}


@pytest.mark.parametrize("code", ["stale", "node-not-read"])
def test_old_pressure_evicts_nobody_and_no_figures_lift_nothing(full, code):
    full.crash("--min-pod-use", "50%")
    full.pass_time(600)
    if code == "stale":
        full.age = 125
    else:
        full.free["one"] = None
    [node] = full.watch(lambda tick: False)[0]["nodes"]
    assert (codes(node), node["tainted"], full.evicted) == ([code], True, [])
    done = full.run()
    assert done.status == 3 and "and 1 not known" in done.out


def test_the_next_victim_waits_for_figures_that_show_the_last_even_after_a_restart(full):
    full.frees = False
    for _ in range(2):
        full.run("--apply")
        full.pass_time(20)
    assert full.evicted == ["big"] and "waiting" in codes(full.json()["nodes"][0])


def test_an_eviction_that_gave_no_space_back_is_the_last_until_the_pressure_has_ended(full):
    full.frees = False
    full.run("--apply")
    for seconds in (600, 3600):
        full.pass_time(seconds)
        assert "futile" in codes(full.json("--apply")["nodes"][0])
    assert full.evicted == ["big"]
    for free in (50, 8):
        full.free["one"] = free * GI
        full.run("--apply")
    assert full.evicted == ["big", "next"]


@pytest.mark.parametrize(("top", "rounds"), [(1, 2), (2, 1)])
def test_one_run_evicts_top_n_at_a_time_until_it_is_clear(cluster, top, rounds):
    cluster.node()
    owner = owned_by(cluster.space.deployment())
    for name, used in {"a": 7, "b": 6, "c": 5}.items():
        cluster.pod(name, used, metadata=owner)
    assert names(cluster.json()) == ["a", "b"]
    cluster.proxy.requests.clear()
    assert names(cluster.json("--apply", "--top", top)) == cluster.evicted == ["a", "b"]
    assert sum("/stats/" in each.path for each in cluster.proxy.requests) == rounds


def delete_by_hand(cluster, name, node="one"):
    """Its space stays in use. The Event is the kubelet's."""
    involved = {"kind": "Pod", "namespace": cluster.space.name, "uid": cluster.pods[name][1]}
    event = {"involvedObject": involved, "source": {"host": node}, "lastTimestamp": stamp(1)}
    cluster.frees = False
    cluster.remove(name)
    cluster.space.create("v1", "Event", name, reason="Killing", **event)


@pytest.mark.parametrize(("back_at", "evicted"), [(2, []), (None, ["next"])])
def test_it_waits_a_while_for_the_space_of_a_pod_deleted_before_it_ran(full, back_at, evicted):
    def between(tick):
        assert not full.evicted
        full.free["one"] += 14 * GI * (tick == back_at)
        full.pass_time(20)

    delete_by_hand(full, "big")
    assert full.json()["evictions"] == []
    full.between = between
    assert names(full.json("--apply")) == evicted
    assert full.proxy.ahead >= 90


def test_a_pod_deleted_on_another_node_delays_nothing(full):
    delete_by_hand(full, "big", node="two")
    assert names(full.json()) == ["next"]


def test_a_watch_waits_for_a_pod_deleted_by_force_until_its_space_is_back(full):
    def between(tick):
        if tick == 0:
            del full.pods["big"]
        full.free["one"] += 14 * GI * (tick == 1)
        return tick < 2

    full.api.send("DELETE", f"/api/v1/namespaces/{full.space.name}/pods/big?gracePeriodSeconds=0")
    rounds = full.watch(between)
    assert [codes(each["nodes"][0])[-1] for each in rounds] == ["waiting", "waiting", "held"]
    assert full.evicted == []


def test_finished_and_static_pods_are_not_taken_to_free_anything(full):
    mirror = {"annotations": {"kubernetes.io/config.mirror": "hash"}}
    full.pod("static", 20, metadata=mirror)
    full.pods["static"] = "one", "hash", 20 * GI
    full.api.patch(f"{url(full.pod('done', 20))}/status", {"status": {"phase": "Succeeded"}})
    report = full.json()
    spared = [each["spared"]["code"] for each in report["nodes"][0]["pods"][2:]]
    assert (names(report), spared) == (["big"], ["critical", "leaving"])


def test_a_culprit_too_new_to_have_a_figure_costs_no_bystander(full):
    state = {"running": {"startedAt": stamp(5)}}
    status = {"containerStatuses": [{"name": "a", "state": state}]}
    full.api.patch(f"{url(full.pod('culprit', 40))}/status", {"status": status})
    unmeasured = {"culprit": full.pods.pop("culprit")}
    assert "figures-lag" in codes(full.json()["nodes"][0])
    full.between = lambda tick: full.pods.update(unmeasured)
    assert names(full.json("--apply")) == ["culprit"]


def test_the_same_taint_from_someone_else_outlasts_our_pressure(cluster):
    cluster.node(taints=[{"key": TAINT, "effect": "NoSchedule"}])
    cluster.run("--apply")
    cluster.free["one"] = 50 * GI
    cluster.pass_time(600)
    assert codes(cluster.json("--apply")["nodes"][0]) == ["foreign-taint"]
    assert cluster.marks() == {"taint"}


def test_pods_figures_from_before_the_pressure_evict_no_bystander(full):
    def catch_up(tick):
        full.pods["culprit"] = (*full.pods["culprit"][:2], 40 * GI)

    full.pod("culprit", 0)
    full.pods_age, full.between = 8, catch_up
    assert names(full.json("--apply")) == full.evicted == ["culprit"]


def test_a_replacement_is_not_evicted_and_nothing_is_retried_once_the_pressure_is_gone(full):
    def replaced(request):
        if request.writes and "/eviction" in request.path and full.free["one"] < 20 * GI:
            full.remove("big")
            full.pod("big", 0)
        return full.answer(request)

    full.proxy.answer = replaced
    report = full.json("--apply")
    assert (full.evicted, report["evictions"], report["nodes"][0]["verdict"]) == ([], [], "ok")


def test_a_disk_that_pods_did_not_fill_loses_none_of_them(cluster):
    cluster.node()
    for number in range(14):
        cluster.pod(f"p{number}", 0.0625)
    volumes = [{"name": name, "hostPath": {"path": f"/{name}"}} for name in ("data", "proc")]
    mounts = [{"name": "data", "mountPath": "/a"}, {"name": "proc", "mountPath": "/b"}]
    mounts[1]["readOnly"] = True
    cluster.pod("shipper", 0.0625, volumes=volumes, mounts=mounts)
    done = cluster.run("--apply")
    assert (done.status, cluster.evicted, cluster.marks()) == (0, [], {"annotation"})
    said = " ".join(done.out.split())
    assert "92Gi in use: pods 960Mi, images 29.1Gi, unexplained 62Gi." in said
    assert "it is 12Gi short, and the pods that may go hold 0B" in said
    assert f"{cluster.space.name}/shipper (/data)." in said


def test_copies_on_many_nodes_keep_to_the_share_of_the_cluster(cluster):
    nodes = [f"n{number}" for number in range(5)]
    for name in nodes:
        cluster.node(name)
    planned = cluster.json("--max-tainted", "50%")["nodes"]
    assert [codes(each)[0] for each in planned] == ["taint-set"] * 2 + ["taint-cap"] * 3

    async def copy(name):
        async with Client(load_access(cluster.proxy.kubeconfig, None)) as client:
            relief = PressureController(Sampler(client), Rules(), Fraction(1, 2), [name])
            await relief.round(read_node_settings(PressureOptions({})), apply=True)

    async def at_once():
        await asyncio.gather(*map(copy, nodes))

    asyncio.run(at_once())
    assert sum("taint" in cluster.marks(each) for each in nodes) == 2
    assert all("condition" in cluster.marks(each) for each in nodes)


@pytest.mark.parametrize(("why", "status"), [("paused", 3), ("opted-out", 0), ("not-tended", 3)])
def test_a_node_that_may_not_be_marked_loses_no_pod(full, run, why, status):
    if why == "paused":
        run("pause")
    else:
        annotations = {OPT_OUT if why == "opted-out" else ANNOTATION: '{"version": 2}'}
        full.api.patch("/api/v1/nodes/one", {"metadata": {"annotations": annotations}})
    done = full.run("--apply", "-o", "json")
    assert (done.status, codes(json.loads(done.out)["nodes"][0])) == (status, [why])
    assert full.writes() == []


def test_someone_who_may_only_read_still_sees_the_plan(full):
    refusal = failure(403, "cannot patch resource")
    full.proxy.answer = lambda request: full.answer(request) if request.method == "GET" else refusal
    assert [(e["pod"], e["outcome"]) for e in full.json()["evictions"]] == [("big", "forbidden")]
    assert (full.run().status, full.run("--apply").status) == (0, 3)


@pytest.mark.parametrize(("hidden", "status"), [("events", 0), ("pods", 3)])
def test_a_missing_permission_to_list_is_named(full, hidden, status):
    refusal = failure(403, "cannot list resource")
    full.proxy.answer = lambda r: refusal if f"/v1/{hidden}" in r.path else full.answer(r)
    done = full.run()
    assert done.status == status and f"ou may not list {hidden}" in done.out


def test_the_documented_permissions_are_enough(full):
    page = (PROJECT / "docs" / "permissions.md").read_text(encoding="utf-8")
    page = page.partition("## Pressure")[2]
    rules = yaml.safe_load(re.search(r"^rules:.*?(?=```)", page, re.M | re.S)[0])["rules"]
    rules.append({"apiGroups": [""], "resources": ["nodes", "pods", "events"], "verbs": ["list"]})
    group, name = "rbac.authorization.k8s.io", full.space.name
    binding = {"roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name}}
    binding["subjects"] = [{"kind": "ServiceAccount", "namespace": name, "name": "user"}]
    for kind, fields in {"ClusterRole": {"rules": rules}, "ClusterRoleBinding": binding}.items():
        full.api.create(
            {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": name}} | fields
        )
    verbs = ["get", "list", "create", "update", "delete"]
    full.space.create("v1", "ServiceAccount", "user")
    full.space.grant(
        "kube-system", [{"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]
    )
    path = f"/api/v1/namespaces/{name}/serviceaccounts/user/token"
    headers = {
        "Authorization": f"Bearer {full.api.send('POST', path, {'spec': {}})['status']['token']}"
    }
    trusting = ssl.create_default_context(cafile=full.api.certificate)
    with httpx.Client(base_url=full.api.server, headers=headers, verify=trusting) as user:
        full.proxy.upstream = user
        rounds = full.watch(lambda tick: tick < 3, "--hold", "10s")
    assert all(each["complete"] for each in rounds) and rounds[0]["evictions"][0]["message"] == ""
    assert (full.evicted, full.marks()) == (["big"], set())


def test_a_watch_stores_nothing_for_its_marks_and_undo_still_means_the_last_apply(full, run):
    web = full.space.deployment()
    full.space.apply(rollout(web))
    full.watch(lambda tick: tick < 8, "--hold", "30s")
    assert (full.evicted, full.marks()) == (["big"], set())
    steps = [each["step"] for each in full.space.stored("run", "records")]
    assert sorted(each["target"]["kind"] for each in steps) == ["Deployment", "Pod"]
    assert len(full.space.stored("ledger", "entries")) == 2
    assert (
        run("undo", "--yes").status == 0 and full.api.send("GET", url(web))["spec"] == web["spec"]
    )


def test_a_watch_follows_its_file_and_decides_each_round_anew(full, tmp_path):
    file = tmp_path / "qos.yaml"
    versions = [
        configuration(ON, eviction='dryRun: ["*"]'),
        configuration(ON | {"enableRootfsPressureEviction": "false"}),
        configuration(ON, spec="nodeLabelSelector: pool=other"),
        configuration(ON | {"minimumImageFsFreeThreshold": "5%"}),
        configuration(ON | {"gracePeriod": "soon"}),
        configuration(ON),
    ]

    def edit(tick):
        assert bool(full.writes()) == (not versions)
        return bool(versions and file.write_text(versions.pop(0)))

    edit(0)
    rounds = full.watch(edit, "--qos-config", file)
    verdicts = [each["nodes"][0]["verdict"] for each in rounds]
    assert verdicts == ["pressure", "disabled", "disabled", "ok", "ok", "pressure"]
    outcomes = [[e["outcome"] for e in each["evictions"]] for each in rounds]
    assert outcomes == [["ready"], [], [], [], [], ["done"]]
    assert codes(rounds[1]) == codes(rounds[2]) == ["none-watched"]
    assert codes(rounds[4]) == ["bad-configuration"] and not rounds[4]["applied"]


def test_a_watch_serves_metrics_shows_growth_and_outlives_a_failed_round(cluster, capsys):
    cluster.node(free=21)
    cluster.pod("big", 14)
    cluster.pod("batch", 3, metadata={"annotations": RECLAIMED})
    uid, seen = cluster.pods["batch"][1], []

    def between(tick):
        seen.append(capsys.readouterr())
        cluster.free["one"] -= 2 * GI * (tick == 0)
        cluster.proxy.answer = (lambda _: failure(500)) if tick == 1 else cluster.answer
        if tick == 3:
            address = re.search(r"http://127.0.0.1:\S+", seen[0].err)[0]
            seen.append(httpx.get(address, trust_env=False).text)
        return tick < 3

    cluster.watch(between, "--reclaimed-use", "2Gi", address="0")
    *rounds, metrics = seen
    _, filling, failed, well = (json.loads(each.out) for each in rounds)
    assert 90 <= filling["nodes"][0]["bytes"]["seconds_to_full"] <= 19 / 2 * 60
    assert (codes(failed), well["complete"]) == (["round-failed"], True)
    labels = f'capacity="{100 * GI}",name="batch",namespace="{cluster.space.name}",uid="{uid}"'
    assert f'\nrootfs_reclaimed_pod_usage_priority_count{{{labels},used="{3 * GI}"}} 1.0' in metrics
    assert 'trimtab_pressure_evictions_total{dry_run="false",node="one"} 1.0' in metrics
    assert 'trimtab_pressure_tainted{node="one"} 1.0' in metrics


@pytest.mark.parametrize(
    "setting",
    [
        *("--min-free=150%", "--min-free=100m", "--min-free=0.2", "--min-disk=10%", "--top=0"),
        *("--max-tainted=0.5", "--hold=5", "--node=", "--skip-label=a=b", "--grace-period=-1"),
    ],
)
def test_a_wrong_flag_is_named_before_anything_is_reached(run, setting):
    assert setting.partition("=")[0] in run("pressure", setting).refusal
