"""The command on an API server of its own, since it reads every node and pod."""

import base64
import itertools
import json
import re
import ssl
import time
from http.server import BaseHTTPRequestHandler

import httpx
import pytest
import yaml

from benchmarks.fleet.servers import KUBERNETES_PROGRAMS, free_ports
from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.cluster.guard import proxy as proxies
from tests.cluster.snapshot.objects import install_crd, reference
from tests.features.rebalance.stage import PODS, SPACE, Stage
from tests.features.rebalance.test_policy import ASKED, BOTH, HIGH, policy
from tests.support.paths import PROJECT
from trimtab.base.cli import terminal
from trimtab.base.errors import SourceError
from trimtab.features.rebalance.options import RebalanceOptions
from trimtab.features.rebalance.workflow import meter
from trimtab.features.rebalance.workflow.cycle import rebalance as workflow
from trimtab.usage.live.sampler import Sampler

pytestmark = pytest.mark.lab

APPLY = ("--apply", "--smooth=0")
MADE = (
    *(f"/apis/apps/v1/namespaces/{SPACE}/{kind}" for kind in ("deployments", "replicasets")),
    f"/apis/policy/v1/namespaces/{SPACE}/poddisruptionbudgets",
    "/api/v1/namespaces/kube-system/configmaps?labelSelector=trimtab.dev/state",
    f"{PODS}?gracePeriodSeconds=0",
    f"/api/v1/namespaces/{SPACE}/services",
    f"/api/v1/namespaces/{SPACE}/resourcequotas",
    "/api/v1/nodes",
)


@pytest.fixture(scope="module")
def api(_servers):
    with _servers._servers(*KUBERNETES_PROGRAMS) as servers:
        api = servers.kubernetes(*free_ports(3))
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SPACE}})
        metadata = {"namespace": SPACE, "name": "default"}
        api.ensure({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        yield api
        api.client.close()


@pytest.fixture
def stage(api, tmp_path, monkeypatch):
    for path in MADE:
        api.send("DELETE", path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("COLUMNS", "80")
    with proxies.running(api.client, tmp_path / "kubeconfig") as proxy:
        stage = Stage(api, proxy)
        stage.nodes("a", "b")
        yield stage


@pytest.fixture
def crowded(stage):
    """Two of the five pods must go."""
    stage.workload("web", "a", *[2] * 5)
    return stage


@pytest.fixture
def rebalance(run):  # noqa: F811
    def rebalance(*words, status=0):
        done = run("rebalance", "-o", "json", *words)
        assert done.status == status, done
        return json.loads(done.out)

    return rebalance


@pytest.fixture
def written(tmp_path):
    def written(document):
        (tmp_path / "policy.yaml").write_text(json.dumps(document))
        return f"--policy={tmp_path / 'policy.yaml'}"

    return written


def example(page, language, heading=""):
    text = (PROJECT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    return re.search(f"{heading}.*?```{language}(.*?)```", text, re.S)[1]


def codes(report, key="left"):
    return {each["code"] for each in report[key]}


def loads(report, when, resource="cpu"):
    return [round(each[when][resource], 4) for each in report["nodes"]]


def test_a_plan_changes_nothing_whatever_the_environment_says(crowded, run, rebalance):  # noqa: F811
    report = rebalance()
    assert (report["version"], report["applied"]) == (1, False)
    assert (loads(report, "before"), loads(report, "after")) == ([1, 0], [0.6, 0.4])
    first, _ = report["evictions"]
    assert (first["namespace"], first["node"], first["destination"]) == (SPACE, "a", "b")
    promised = json.loads(example("rebalance", "json"))
    assert report.keys() == promised.keys() and first.keys() == promised["evictions"][0].keys()
    assert report["nodes"][0].keys() == promised["nodes"][0].keys()
    text = run("rebalance", APPLY="true").out
    assert f"shop/{first['pod']}: a → b" in text and "100% →  60%" in text and "--apply" in text
    assert max(map(len, text.splitlines())) <= 80
    for narrowing in ("-nother", "-lapp=other"):
        assert codes(rebalance(narrowing)) == {"not-selected"}
    assert [
        each["name"] for each in rebalance("--node-selector=kubernetes.io/hostname=b")["nodes"]
    ] == ["b"]
    assert not any(each.writes for each in crowded.proxy.requests)


def test_it_evicts_by_uid_then_waits_for_fresh_figures_then_stops(crowded, run, rebalance):  # noqa: F811
    report = rebalance(*APPLY)
    assert [each["landed"] for each in report["evictions"]] == ["b", "b"]
    assert all(options["preconditions"] == {"uid": uid} for uid, options in crowded.evicted)
    assert "no run is on record" in run("undo", "--yes").out
    # Two and a half minutes on, the latest reading is still from the time of the moves.
    crowded.extra["a"], crowded.read_at, crowded.proxy.ahead = 2, time.time() + 1, 150
    assert "settling" in codes(rebalance(*APPLY, "--cool-down=0"), "notes")
    crowded.extra["a"], crowded.read_at = 0, None
    assert loads(rebalance(*APPLY, "--cool-down=0"), "before") == [0.6, 0.4]
    crowded.workload("lone", "a", 2)
    assert codes(rebalance(*APPLY)) == {"cool-down", "few-replicas"}
    assert len(crowded.evicted) == 2


def test_after_a_bounce_it_stops_and_later_runs_back_off(crowded, rebalance):
    crowded.lands = "a"
    report = rebalance(*APPLY, status=3)
    assert [each["landed"] for each in report["evictions"]] == ["a"]
    assert (codes(report, "notes"), codes(report)) == ({"bounced"}, {"stopped"})
    assert loads(report, "after") == [1, 0]
    crowded.proxy.ahead = 29 * 60
    assert codes(rebalance(*APPLY)) == {"back-off"} and len(crowded.evicted) == 1
    crowded.proxy.ahead = 31 * 60
    assert len(rebalance()["evictions"]) == 2


@pytest.mark.parametrize(
    ("code", "lands", "ready"),
    [("not-placed", "", False), ("not-ready", "b", False), ("misplaced", "c", True)],
)
def test_it_stops_when_a_replacement_fares_badly(crowded, rebalance, code, lands, ready):
    crowded.nodes("c")
    crowded.workload("other", "c", 6, request="8")
    crowded.lands, crowded.becomes_ready = lands, ready
    assert code in codes(rebalance(*APPLY, "--wait=1s", status=3), "notes")
    assert len(crowded.evicted) == 1


def test_a_plan_is_dropped_once_its_figures_are_old(crowded, rebalance, monkeypatch):
    monkeypatch.setattr(
        Sampler, "now", lambda _: int(time.time() + 660 * len(crowded.evicted)) * 1000
    )
    assert codes(rebalance(*APPLY, status=3), "notes") == {"outdated"}
    assert len(crowded.evicted) == 1


def test_a_run_stops_if_another_has_moved_pods_since_its_plan(crowded, rebalance):
    move = {"id": "x", "time": 0, "owner": "", "node": "a", "destination": "b", "over": 0}
    state = {"state.json": json.dumps({"version": 1, "moves": [move]})}
    metadata = {"namespace": "kube-system", "labels": {"trimtab.dev/state": "moves"}}

    def answer(request):
        if request.path.startswith("/api/v1/pods"):
            crowded.create("v1", "ConfigMap", "trimtab-rebalance", metadata, data=state)
            crowded.proxy.answer = crowded.answer
        return crowded.answer(request)

    crowded.proxy.answer = answer
    assert codes(rebalance(*APPLY, status=3), "notes") == {"overtaken"} and not crowded.evicted


def test_a_move_that_is_given_up_at_its_turn_is_named_as_the_cause(crowded, run):  # noqa: F811
    def answer(request):
        refused = request.writes and "/eviction" in request.path
        return proxies.failure(400) if refused else crowded.answer(request)

    crowded.proxy.answer = answer
    done = run("rebalance", "-o", "json", *APPLY)
    report = json.loads(done.out)
    assert (done.status, codes(report, "notes")) == (3, {"not-evicted"}) and report["left"]
    for each in report["left"]:
        assert f"Did not evict shop/{each['pod']} as planned: {each['reason']}." in done.err


def test_a_passing_spike_evicts_nothing(stage):
    stage.workload("web", "a", 2, 2)
    stage.extra["a"] = 6

    def spike_ends(_):
        stage.extra["a"], stage.proxy.ahead = 0, 30

    assert smoothed(spike_ends).nodes[0].before["cpu"] == 0.4 and not stage.evicted


def smoothed(meanwhile):
    return workflow(RebalanceOptions({"apply": True, "smooth": "1ms"}), lambda _: False, meanwhile)


def test_a_rise_counts_only_as_far_as_the_average_follows_it(crowded):
    def rises(_):
        crowded.extra["a"], crowded.proxy.ahead = 1, 30

    assert smoothed(rises).nodes[0].before["cpu"] == pytest.approx(1.1 - 0.1 * 0.9**6, abs=0.02)


def test_a_pod_that_left_since_the_last_reading_is_not_made_up_for(stage):
    stage.workload("web", "a", 2, 2, 2, 2)

    def another_evicts(_):
        stage.api.send("DELETE", f"{PODS}/web-0")
        stage.extra["a"], stage.read_at, stage.proxy.ahead = 2, time.time() + 5, 30

    assert smoothed(another_evicts).nodes[0].before["cpu"] == 0.6 and not stage.evicted


def test_it_waits_for_a_reading_from_after_its_first_look(stage, monkeypatch):
    """The first still shows a pod that went before the run began."""
    stage.workload("web", "a", 2, 2, 2)
    stage.extra["a"], stage.read_at, stage.proxy.ahead = 2, time.time() + 1, 30
    readings, polls = stage.readings, itertools.count()

    def late(of_nodes):
        if of_nodes and next(polls) == 4:
            stage.extra["a"], stage.read_at = 0, None
        return readings(of_nodes)

    monkeypatch.setattr(stage, "readings", late)
    monkeypatch.setattr(meter, "STEP", 10)
    assert smoothed(lambda _: None).nodes[0].before["cpu"] == 0.6 and not stage.evicted


def test_room_is_kept_for_a_pod_too_new_to_be_in_the_figures(crowded, rebalance):
    crowded.workload("new", "b", 3, 0)
    crowded.unread = {"new-6"}
    report = rebalance()
    assert not report["evictions"] and "new-pods" in codes(report, "notes")
    crowded.proxy.ahead = 150
    assert len(rebalance()["evictions"]) == 2
    crowded.workload("unsized", "b", 0, request="0")
    crowded.unread, crowded.proxy.ahead = {"unsized-7"}, 0
    assert codes(rebalance()) == {"too-big"}


def test_the_evictors_node_selector_limits_where_pods_go(stage, rebalance, written):
    stage.workload("web", "a", *[0] * 8)
    for node, moves in (("b", 1), ("c", 0)):
        evictor = {"nodeFit": True, "nodeSelector": f"kubernetes.io/hostname={node}"}
        assert len(rebalance(written(policy(evictor=evictor)))["evictions"]) == moves


def test_a_watch_outlives_a_failed_cycle(crowded):
    reports, said = [], []

    def show(report):
        reports.append(report)
        crowded.proxy.answer = lambda request: proxies.failure(403)
        return len(reports) < 2

    def say(text):
        said.append(text)
        crowded.proxy.answer = crowded.answer

    workflow(
        RebalanceOptions({"apply": True, "smooth": "0", "watch": True, "interval": "1s"}), show, say
    )
    assert [len(each.evictions) for each in reports] == [2, 0]
    assert "this cycle failed" in said[-1]


def test_a_watch_that_evicts_needs_no_reader(crowded, run, monkeypatch):  # noqa: F811
    async def interrupted(*_):
        raise SourceError("it went on")

    monkeypatch.setattr(terminal, "has_reader", lambda: False)
    monkeypatch.setattr(meter.Meter, "follow", interrupted)
    assert run("rebalance", "--watch").status == 0
    assert "it went on" in run("rebalance", "--watch", "--high=100%", *APPLY).err


def test_a_pod_that_would_overload_any_node_stays(stage, rebalance):
    stage.workload("web", "a", 7.5)
    report = rebalance(*APPLY, "--min-ready=1")
    assert codes(report) == {"too-big"} and not stage.evicted


def test_only_ready_live_pods_count_as_replicas(stage, rebalance):
    stage.workload("web", "a", 3, 3, 0, 0, ready=3, terminationGracePeriodSeconds=30)
    stage.extra["a"] = 2
    stage.api.patch(f"{PODS}/web-1/status", {"status": {"phase": "Succeeded"}})
    stage.api.send("DELETE", f"{PODS}/web-2")
    assert "few-replicas" in codes(rebalance(*APPLY)) and not stage.evicted
    assert len(rebalance("--min-ready=1")["evictions"]) == 1


def test_load_that_is_already_leaving_causes_no_eviction(stage, rebalance):
    stage.workload("web", "a", 2, 2, 2, 2, terminationGracePeriodSeconds=30)
    assert rebalance()["evictions"]
    stage.api.send("DELETE", f"{PODS}/web-0")
    assert not rebalance()["evictions"]
    stage.unread, stage.extra["a"] = {"web-0"}, 0.5  # it weighs as a replica, not as its request
    assert not rebalance()["evictions"]


def test_a_node_or_pod_without_figures_is_left_out_and_named(crowded, rebalance):
    crowded.nodes("c")
    crowded.workload("other", "c", 0, request="9")
    crowded.unread = {"c", "web-0", "web-1", "web-2", "web-3"}
    report = rebalance(status=3)
    assert [each["pod"] for each in report["evictions"]] == ["web-4"]
    assert report["nodes"][2]["state_before"] == "unknown" and "no-usage" in codes(report)


def test_what_cannot_go_is_passed_over_for_what_can(stage, rebalance):
    def pdb(app):
        spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": 2}
        stage.create("policy/v1", "PodDisruptionBudget", app, spec=spec)

    zone = {"labels": {"topology.kubernetes.io/zone": "a"}}
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
    disk = {"capacity": size, "hostPath": {"path": "/disk"}, **modes}
    stage.create("v1", "PersistentVolume", "disk", zone, spec=disk)
    claim = {"volumeName": "disk", "resources": {"requests": size}, **modes}
    stage.create("v1", "PersistentVolumeClaim", "disk", spec=claim)
    volumes = [{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]
    stage.workload("zonal", "a", 1.5, volumes=volumes)
    stage.workload("opted", "a", 1.5, annotations={"trimtab.dev/opt-out": "true"})
    stage.workload("pinned", "a", 1.5, nodeName="a")
    stage.workload("budgeted", "a", 1.5)
    pdb("budgeted")
    stage.workload("resized", "a", 1.5)
    smaller = {"name": "app", "resources": {"requests": {"cpu": "900m"}}}
    stage.api.patch(f"{PODS}/resized-4/resize", {"spec": {"containers": [smaller]}})
    stage.workload("free", "a", 0.6)
    report = rebalance("--min-ready=1", "--high=cpu=76%")
    assert [each["pod"] for each in report["evictions"]] == ["free-5"]
    stage.unread = {"free-5"}
    whys = [
        each["code"] for each in sorted(rebalance("--min-ready=1")["left"], key=lambda e: e["pod"])
    ]
    assert whys == ["budget", "no-usage", "opted-out", "pinned", "resized", "no-fit"]


def test_an_automated_pod_moves_only_if_its_replacement_would_be_like_it(stage, rebalance):
    install_crd(stage.api, "trimtab.dev/v1", "Recommendation")
    cases = {"alike": ("900m", {}), "other": ("1", {}), "starts": ("900m", {"startupCpu": 2})}
    for number, (name, (cores, more)) in enumerate(cases.items()):
        stage.workload(name, "a", 2.4)
        resized = {"name": "app", "resources": {"requests": {"cpu": cores}}}
        stage.api.patch(f"{PODS}/{name}-{number}/resize", {"spec": {"containers": [resized]}})
        top = stage.api.send("GET", f"/apis/apps/v1/namespaces/{SPACE}/deployments/{name}")
        spec = {"workload": {"kind": "Deployment", "name": name, "uid": top["metadata"]["uid"]}}
        size = {"requests": {"cpu": 0.9, "memory": 2**30}}
        app = {"name": "app", **dict.fromkeys(("template", "newPod", "running"), size), **more}
        status = {"automation": {"version": 1, "mode": "InPlace", "containers": [app]}}
        stage.create("trimtab.dev/v1", "Recommendation", name, spec=spec, status=status)
    report = rebalance("--min-ready=1", "--high=cpu=40%")
    assert [each["pod"] for each in report["evictions"]] == ["alike-0"]
    assert [each["code"] for each in report["left"]] == ["resized"] * 2


def test_pods_in_a_rollout_stay(crowded, rebalance):
    old = crowded.api.send("GET", f"/apis/apps/v1/namespaces/{SPACE}/replicasets/web")
    owners = {"ownerReferences": old["metadata"]["ownerReferences"]}
    crowded.create("apps/v1", "ReplicaSet", "web-next", owners, spec=old["spec"])
    assert codes(rebalance()) == {"rolling-out"}


def test_a_service_spreads_its_pods_as_a_controller_does(stage, rebalance):
    """Requests favour `a`, so only the scheduler's default spreading takes a pod to `b`."""
    stage.workload("web", "a", *[2] * 4, request="0.1")
    stage.workload("other", "b", 0, request="1")
    assert rebalance()["evictions"]
    # The selector of a ReplicaSet that has no replicas is not read.
    stage.api.patch(f"/apis/apps/v1/namespaces/{SPACE}/replicasets/web", {"spec": {"replicas": 0}})
    assert codes(rebalance()) == {"wrong-requests"}
    spec = {"selector": {"app": "web"}, "clusterIP": "None"}
    stage.create("v1", "Service", "web", spec=spec)
    assert rebalance()["evictions"]


def test_a_pause_shows_in_the_plan_and_stops_evictions(crowded, run, rebalance):  # noqa: F811
    run("pause")
    assert "paused" in codes(rebalance(), "notes")
    assert codes(rebalance(*APPLY, status=3)) == {"paused"} and not crowded.evicted


def test_the_documented_rights_are_enough(crowded, run, rebalance):  # noqa: F811
    def documented(heading):
        return yaml.safe_load(example("permissions", "yaml", heading))["rules"]

    def grant(name, rules, kind="ClusterRole", **where):
        common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name, **where}}
        crowded.api.create(common | {"kind": kind, "rules": rules})
        binding = {"kind": f"{kind}Binding", "roleRef": {"kind": kind, "name": name}}
        crowded.api.create(common | binding | {"subjects": [{"kind": "User", "name": "user"}]})

    admin = crowded.api.client
    trust = ssl.create_default_context(cafile=crowded.api.certificate)
    headers = {**admin.headers, "Impersonate-User": "user"}
    with httpx.Client(base_url=admin.base_url, headers=headers, verify=trust) as user:
        crowded.proxy.upstream = user
        refused = run("rebalance")
        assert refused.status == 3 and 'cannot list resource "nodes"' in refused.err
        assert "ask for that permission" in refused.err
        grant("rebalance", documented("## Rebalance"))
        report = rebalance()
        assert report["evictions"] and codes(report, "notes") == {"skipped-check", "forbidden"}
        assert run("rebalance", *APPLY).status == 3 and not crowded.evicted
        grant("state", documented("## Changing workloads")[:1], "Role", namespace="kube-system")
        grant("evicting", documented("## Rebalance.*?`--apply`"))
        assert len(rebalance(*APPLY)["evictions"]) == 2


def test_a_policy_packs_by_requests_with_its_grace_period(stage, rebalance, written):
    stage.workload("web", "a", 0)
    stage.workload("worker", "a", 0)
    stage.workload("other", "b", 0, request="5")
    document = policy({"thresholds": {"cpu": 20}}, HIGH, gracePeriodSeconds=0)
    document["profiles"].insert(0, policy()["profiles"][0])  # it finds nothing to do
    report = rebalance("--apply", "--min-ready=1", written(document))
    assert [each["state_after"] for each in report["nodes"]] == ["emptied", "fine"]
    assert "presumed-scoring" in codes(report, "notes")
    assert [options["gracePeriodSeconds"] for _, options in stage.evicted] == [0, 0]


def test_packing_leaves_a_node_once_one_of_its_pods_is_refused(stage, rebalance):
    stage.workload("web", "a", 0)
    stage.workload("worker", "a", 0)
    stage.workload("other", "b", 4, request="5")

    def answer(request):
        refused = request.writes and "web-0/eviction" in request.path
        return proxies.failure(429, "disruption budget") if refused else stage.answer(request)

    stage.proxy.answer = answer
    report = rebalance(*APPLY, "--pack", "--min-ready=1", "--scoring=most-allocated", status=3)
    assert codes(report) == {"disruption-budget", "not-emptied"} and not stage.evicted


def test_a_policys_priority_class_is_looked_up(crowded, run, written):  # noqa: F811
    named = policy(BOTH, evictor={"priorityThreshold": {"name": "absent"}})
    assert "no PriorityClass absent" in run("rebalance", written(named)).refusal


def asking(backend):
    args = {"thresholds": {"MetricResource": 10}, "targetThresholds": {"MetricResource": 29}}
    providers = [{"source": "Prometheus", "prometheus": backend}]
    return policy(args | {"metricsUtilization": ASKED}, metricsProviders=providers)


def test_a_policys_token_goes_only_to_its_own_store(stage, run, written, tmp_path):  # noqa: F811
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_error(404)

    token = {"prometheusAuthToken": base64.b64encode(b"made-up\n").decode()}
    stage.create("v1", "Secret", "token", data=token)
    with proxies.running(None, tmp_path / "unused") as backend:
        backend.RequestHandlerClass, url = Handler, f"http://127.0.0.1:{backend.server_port}"
        secret = {"secretReference": {"namespace": SPACE, "name": "token"}}
        flag = written(asking({"url": url, "authToken": secret}))
        assert "made-up" not in run("rebalance", flag).err
        run("rebalance", flag, "--prometheus", url)
    assert heard == ["Bearer made-up", None]


def test_a_query_keeps_its_fractions(crowded, run, rebalance, prometheus_with, written):  # noqa: F811
    crowded.nodes("c")
    crowded.workload("other", "c", 0, request="9")
    figures, now = {"a": 0.295, "b": 0.01, "c": "nan"}, time.time() * 1000
    series = [("load", {"instance": n}, [now - 1000], float(f)) for n, f in figures.items()]
    url = prometheus_with(series).url
    report = rebalance(written(asking({"url": url})), status=3)
    assert report["nodes"][0]["before"] == {"MetricResource": 0.295}
    assert len(report["evictions"]) == 1 and "bad-figure" in codes(report, "notes")
    # The load follows the pod, as it would for ever if the pod were passed on.
    act = (*APPLY, "--prometheus", url, "--settle=0", "--cool-down=0", "--min-ready=1", "--query")
    there = 'label_replace(vector({}), "instance", "{}", "", "")'
    on = {n: f"{there.format(1, n)} or {there.format(0, o)}" for n, o in ("ab", "ba")}
    assert len(rebalance(*act, on["a"], status=3)["evictions"]) == 1
    crowded.proxy.ahead = 5
    assert codes(rebalance(*act, on["b"], status=3)) == {"moved-here"}
    for query, words in (("load(", "not valid"), ("1", "instant vector")):
        assert words in run("rebalance", "--prometheus", url, "--query", query).refusal


def test_an_opt_out_on_the_operators_resource_above_a_workload_holds_its_pods(crowded, rebalance):
    install_crd(crowded.api, "shops.example.com/v1", "Cart")
    opt_out = {"annotations": {"trimtab.dev/opt-out": "true"}}
    cart = crowded.create("shops.example.com/v1", "Cart", "cart", opt_out)
    owner = {"metadata": {"ownerReferences": [reference(cart)]}}
    crowded.api.patch(f"/apis/apps/v1/namespaces/{SPACE}/deployments/web", owner)
    report = rebalance(*APPLY)
    assert crowded.evicted == [] and {each["code"] for each in report["left"]} == {"opted-out"}


@pytest.mark.parametrize(("version", "destination"), [("v1.35.2", "c"), ("v1.36.0-gke.1", "b")])
def test_the_forecast_follows_the_version_of_the_cluster(stage, rebalance, version, destination):
    """Node `b` is emptier, and `c` is better balanced. The pod changes the balance of neither."""
    stage.nodes("c")
    stage.workload("web", "a", *[2] * 4)
    stage.workload("even", "c", 0, request="4")
    lopsided = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "6"}}}
    stage.workload("lopsided", "b", 0, containers=[lopsided])
    stage.proxy.answer = lambda request: (
        httpx.Response(200, json={"gitVersion": version})
        if request.path == "/version"
        else stage.answer(request)
    )
    assert [each["destination"] for each in rebalance()["evictions"]] == [destination]


def test_a_query_evicts_one_pod_from_an_overloaded_node(crowded, rebalance, prometheus_with):
    crowded.nodes("c")
    figures, now = {"a": 0.9, "b": 0.01, "c": 0.01}, time.time() * 1000
    url = prometheus_with(
        [("load", {"instance": n}, [now - 1000], f) for n, f in figures.items()]
    ).url
    crowded.workload("other", "c", 0, request="0.5")
    assert len(rebalance("--prometheus", url, "--query=load")["evictions"]) == 1


def test_a_policy_with_only_other_plugins_evicts_nothing(crowded, run, rebalance, written):  # noqa: F811
    flag = written(policy({"maxPodLifeTimeSeconds": 1}, "PodLifeTime"))
    assert (
        codes(rebalance(flag, *APPLY), "notes") == {"not-run", "nothing-to-do"}
        and not crowded.evicted
    )
    text = run("rebalance", flag).out
    assert "not run: PodLifeTime" in text and "overloaded" not in text


BY_REQUESTS = ("--by=requests", "--apply", "--wait=20s")


def test_a_pod_stays_if_a_quota_would_refuse_its_replacement(stage, rebalance):
    stage.workload("web", "a", 0, 0, request="4")
    hard, used = {"requests.cpu": "5"}, {"requests.cpu": "8"}
    stage.create("v1", "ResourceQuota", "cpu", spec={"hard": hard})
    status = f"/api/v1/namespaces/{SPACE}/resourcequotas/cpu/status"
    stage.api.patch(status, {"status": {"hard": hard, "used": used}})
    assert codes(rebalance(*BY_REQUESTS)) == {"not-admitted"} and not stage.evicted


def test_pods_that_pod_security_would_refuse_do_not_hold_up_another(stage, rebalance, request):
    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        stage.api.patch(f"/api/v1/namespaces/{SPACE}", {"metadata": {"labels": labels}})

    for number in range(6):
        stage.workload(f"host{number}", "a", 0, hostPID=True)
    stage.workload("web", "a", 0, 0)
    enforce("baseline")
    request.addfinalizer(lambda: enforce(None))
    report = rebalance(*BY_REQUESTS, "--min-ready=1")
    assert [each["pod"] for each in report["evictions"]] == ["web-6"]


def test_a_watch_passes_over_a_pod_whose_eviction_was_rejected(stage):
    stage.workload("vm", "a", 0, 0, request="2")
    stage.workload("web", "a", 0, 0, request="2")
    stage.proxy.answer = lambda request: (
        proxies.failure(400, "an admission webhook denied the request")
        if request.writes and re.search("vm-./eviction", request.path)
        else stage.answer(request)
    )
    reports = []
    options = RebalanceOptions({"by": "requests", "apply": True, "watch": True, "interval": "1s"})
    workflow(options, lambda report: reports.append(report) or len(reports) < 2)
    assert [[move.pod for move in each.evictions] for each in reports] == [[], ["web-2"]]


@pytest.mark.parametrize("by", ["flags", "policy", "annotation"])
def test_a_lone_pod_with_an_empty_dir_goes_only_on_the_users_say(stage, rebalance, written, by):
    def annotate(value):
        annotations = {"descheduler.alpha.kubernetes.io/evict": value}
        stage.api.patch(f"{PODS}/web-0", {"metadata": {"annotations": annotations}})

    stage.workload("web", "a", 0, request="4", volumes=[{"name": "data", "emptyDir": {}}])
    stage.workload("pinned", "a", 0, request="4", nodeName="a")
    annotate("false")
    assert "local-storage" in codes(rebalance(*BY_REQUESTS)) and not stage.evicted
    annotate("true" if by == "annotation" else None)
    evictor = {"evictLocalStoragePods": True, "minReplicas": 1}
    words = {
        "flags": (*BY_REQUESTS, "--min-ready=1", "--allow-local-storage"),
        "policy": ("--apply", written(policy(evictor=evictor))),
        "annotation": BY_REQUESTS,
    }
    assert [each["pod"] for each in rebalance(*words[by])["evictions"]] == ["web-0"]


def test_no_move_is_planned_off_a_node_that_forbids_disruption(crowded, rebalance):
    def annotate(annotations):
        crowded.api.patch("/api/v1/nodes/a", {"metadata": {"annotations": annotations}})

    annotate({"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"})
    assert rebalance()["evictions"]
    annotate({"karpenter.sh/do-not-disrupt": "true"})
    crowded.proxy.requests.clear()
    report = rebalance()
    assert not report["evictions"] and codes(report) == {"do-not-disrupt"}
    assert not any("/eviction" in each.path for each in crowded.proxy.requests)


def test_a_pod_that_is_being_resized_down_still_holds_its_room(stage, rebalance):
    stage.workload("web", "a", 0, 0, request="4")
    stage.workload("db", "b", 0)
    assert rebalance("--by=requests")["evictions"]
    resources = {"requests": {"cpu": "1", "memory": "7Gi"}}
    app = {"name": "app", "image": "app", "imageID": "", "ready": True, "restartCount": 0}
    stage.api.patch(
        f"{PODS}/db-2/status", {"status": {"containerStatuses": [app | {"resources": resources}]}}
    )
    report = rebalance("--by=requests")
    assert not report["evictions"] and loads(report, "before", "memory") == [0.8, 0.7]
