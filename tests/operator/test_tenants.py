"""Checks what a user with only `view` in one namespace gets, from what a real operator published.

This API server has no controller to aggregate roles, so the rules of `view` are written out.
"""

import asyncio
import json
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

import trimtab
from tests.operator.conftest import OURS
from tests.operator.replicas import Replica, eventually
from tests.support import history
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.workflow.measurement import KubeletProbes
from trimtab.features.recommend.options import FORMATS
from trimtab.usage.live.sampler import Sampler

pytestmark = pytest.mark.lab

VIEW = {
    "": "pods services configmaps events limitranges resourcequotas replicationcontrollers "
    "namespaces persistentvolumeclaims",
    "apps": "deployments statefulsets daemonsets replicasets deployments/scale",
    "batch": "jobs cronjobs",
    "autoscaling": "horizontalpodautoscalers",
    "policy": "poddisruptionbudgets",
    "metrics.k8s.io": "pods nodes",
    "trimtab.dev": "policies clusterpolicies recommendations",
}
RBAC = "rbac.authorization.k8s.io"
API = f"{OURS}/namespaces/team/recommendations/deployment-api"
HIDDEN = "payroll"  # a namespace, and a workload in `other`
FALLBACK = "Only the context's namespace, team, is read"


def viewer(cluster, folder, namespace, rules=VIEW, name="viewer"):
    """Returns the kubeconfig of a user with these rules, whose context names the namespace."""
    api, metadata = cluster.api, {"name": name, "namespace": namespace}
    verbs = ["get", "list", "watch"]
    rules = [{"apiGroups": [g], "resources": r.split(), "verbs": verbs} for g, r in rules.items()]
    api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    api.create({"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": metadata, "rules": rules})
    binding = {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": metadata}
    binding["roleRef"] = {"apiGroup": RBAC, "kind": "Role", "name": name}
    api.create(binding | {"subjects": [{"kind": "ServiceAccount", **metadata}]})
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
    token = api.send("POST", path, {"spec": {}})["status"]["token"]
    file = api.write_kubeconfig(folder / f"{namespace}-{name}", name, token)
    config = json.loads(file.read_text())
    config["contexts"][0]["context"]["namespace"] = namespace
    file.write_text(json.dumps(config))
    return file


def hpa(namespace):
    target = {"type": "Utilization", "averageUtilization": 50}
    metric = {"name": "cpu", "container": "app", "target": target}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"},
        "maxReplicas": 3,
        "metrics": [{"type": "ContainerResource", "containerResource": metric}],
    }
    kind = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    return kind | {"metadata": {"name": "api", "namespace": namespace}, "spec": spec}


@pytest.fixture(scope="module")
def tenant(cluster, prometheus, tmp_path_factory):
    """Lets an operator publish and stops it, so that the tests can age what it wrote."""
    folder = tmp_path_factory.mktemp("tenant")
    cluster.api.send("DELETE", f"{OURS}/namespaces/team/policies")
    cluster.api.send("DELETE", f"{OURS}/namespaces/team/recommendations")
    cluster.cluster_policy()
    cluster.deploy("other", HIDDEN)
    cluster.api.create(hpa("other"))
    flags = f"--prometheus={prometheus.url}", "--lease=default/tenants"
    operator = Replica(cluster, folder / "operator", *flags)
    try:
        eventually(lambda: cluster.cpu() not in (None, "1") and cluster.advice("other", HIDDEN))
    finally:
        operator.close()
    yield SimpleNamespace(kubeconfig=viewer(cluster, folder, "team"), folder=folder)
    cluster.kubectl("delete", "-n", "other", f"deployment/{HIDDEN}", "hpa/api")
    for name in ("team", "other"):
        cluster.api.send("DELETE", f"{OURS}/namespaces/{name}/recommendations")


@pytest.fixture
def ask(run, tenant):
    return lambda *words: run(*words, "--kubeconfig", tenant.kubeconfig)


@pytest.fixture
def edit(cluster, tenant):
    """Merges a patch into an object, and puts its spec and status back afterwards."""
    saved = []

    def send(path, patch):
        headers = {"Content-Type": "application/merge-patch+json"}
        cluster.api.client.patch(path, json=patch, headers=headers).raise_for_status()

    def edit(path, patch):
        before = cluster.find(path)
        saved.append((path, {key: before[key] for key in patch}))
        send(path, patch)

    yield edit
    for each in saved:
        send(*each)


def words(done):
    return " ".join((done.out + done.err).split())


def codes(item):
    return {note["code"] for note in item["notes"]}


def api_row(report):
    return next(row for row in report["containers"] if row["workload"] == "api")


def test_a_viewer_gets_the_figures_of_an_administrators_scan(tenant, cluster, prometheus):
    selected = {"workloads": "deployment/api"}
    report = trimtab.recommend(kubeconfig=tenant.kubeconfig, **selected)
    scan = trimtab.recommend(
        kubeconfig=cluster.servers.root / "kubeconfig",
        prometheus=prometheus.url,
        history="6h",
        namespace="team",
        **selected,
    )
    assert (report.cluster.source, report.complete) == ("operator", True)
    [row], [expected] = report.containers, scan.containers
    assert (row.status, row.recommended) == ("oversized", expected.recommended)
    assert (row.target, report.totals) == (expected.target, scan.totals)
    assert "cpu_risk" not in report.settings


@pytest.mark.parametrize(
    "command", [*(("recommend", "-o", each) for each in FORMATS), ("explain", "deploy/api")]
)
def test_every_format_shows_the_viewers_namespace_and_no_other(ask, cluster, command):
    done = ask(*command)
    assert done.status == 0, done.err
    assert "operator" in words(done) and "api" in done.out
    assert HIDDEN not in words(done) and "other/" not in words(done)
    if command[-1] == "json":
        assert {row["namespace"] for row in done.report["containers"]} == {"team"}
    elif command[-1] not in ("yaml", "csv"):
        assert cluster.cpu() in done.out
    if command[-1] in ("table", "markdown", "html", "patch", "deploy/api"):
        assert "m old at" in words(done)


def test_selection_applies(ask):
    assert ask("recommend", "-l", "no=such", "-o", "json").report["containers"] == []
    assert "found no deployment/payroll" in ask("recommend", f"deploy/{HIDDEN}").refusal
    assert "may not list pods in other" in ask("recommend", "-n", "other").err


NOT_READY = {"type": "Ready", "status": "False", "reason": "NoHistory", "message": "No history."}
NOT_READY["lastTransitionTime"] = "2020-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("status", "code"),
    [
        ({"updated": "2020-01-01T00:00:00Z"}, "stale-recommendation"),
        ({"conditions": [NOT_READY]}, "recommendation-not-ready"),
    ],
)
def test_a_doubtful_recommendation_says_so_and_gives_no_patch(ask, edit, status, code):
    edit(API, {"status": status})
    report = ask("recommend", "-o", "json").report
    row = api_row(report)
    assert code in codes(row) & codes(report) and row["recommended"] != row["current"]
    patches = ask("recommend", "deploy/api", "-o", "patch")
    assert "kubectl" not in patches.out


def test_figures_for_an_earlier_template_are_not_shown(ask, edit, cluster):
    path = "/apis/apps/v1/namespaces/team/deployments/api"
    spec = cluster.find(path)["spec"]
    spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "3"
    edit(path, {"spec": spec})
    report = ask("recommend", "-o", "json").report
    row = api_row(report)
    assert "workload-changed" in codes(row) & codes(report)
    assert row["recommended"] == row["current"] and row["current"]["requests"]["cpu"] == 3


def test_figures_from_before_an_hpa_are_not_shown(ask, cluster):
    cluster.api.create(hpa("team"))
    try:
        row = api_row(ask("recommend", "-o", "json").report)
    finally:
        cluster.kubectl("delete", "-n", "team", "hpa/api")
    assert "workload-changed" in codes(row) and row["recommended"] == row["current"]


def test_a_patch_converts_the_hpa_first(run, cluster, tenant):
    kubeconfig = viewer(cluster, tenant.folder, "other")
    done = run("recommend", "deploy/api", "-o", "json", "--kubeconfig", kubeconfig)
    [conversion] = api_row(done.report)["conversions"]
    assert (conversion["utilization"], conversion["average_value"]) == (50, 0.5)


def test_a_workload_without_a_recommendation_says_so(ask, cluster):
    cluster.api.create(history.manifest("team", "Deployment/fresh"))
    try:
        report = ask("recommend", "deploy/fresh", "-o", "json").report
    finally:
        cluster.kubectl("delete", "-n", "team", "deployment/fresh")
    [row] = report["containers"]
    assert row["status"] == "unknown" and "no-recommendation" in codes(row) & codes(report)


def test_options_without_effect_are_named(ask):
    assert "no effect" not in words(ask("recommend"))
    done = ask("recommend", "--cpu-risk=1%", "--history=3d")
    assert done.status == 0 and "no effect: --history, --cpu-risk." in words(done)


def test_a_store_that_was_named_is_not_replaced(ask):
    done = ask("recommend", "--prometheus=team/absent:9090")
    assert (done.status, done.out) == (3, "")


def test_with_no_operator_either_the_error_names_both_ways(run, cluster, tenant):
    rules = {group: each for group, each in VIEW.items() if group != "trimtab.dev"}
    done = run("recommend", "--kubeconfig", viewer(cluster, tenant.folder, "team", rules, "plain"))
    assert done.status == 3 and "--prometheus URL, or ask" in done.err
    assert "install the operator" in done.err


@pytest.mark.parametrize("command", ["backtest", "autoscale tune", "apply -n team --yes"])
def test_commands_that_need_history_refuse(ask, command):
    done = ask(*command.split())
    assert done.status == 3 and "needs usage history" in done.err


def test_a_saved_report_opens_but_is_not_applied(ask, run, tmp_path):
    path = tmp_path / "report.json"
    path.write_text(ask("recommend", "-o", "json").out)
    assert "operator's Recommendations" in run("merge", path).out
    assert "operator's Recommendations" in ask("apply", "--report", path, "--yes").refusal


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("recommend {store}", FALLBACK),
        ("explain deploy/api {store}", FALLBACK),
        ("backtest {store}", FALLBACK),
        ("autoscale", FALLBACK),
        ("autoscale tune {store}", FALLBACK),
        ("top pods", FALLBACK),
        ("record --duration=1s", FALLBACK),
        ("doctor {store}", FALLBACK),
        ("undo --list", "run"),
    ],
)
def test_commands_fall_back_on_the_contexts_namespace_unless_given_a(
    run, tenant, prometheus, monkeypatch, command, shown
):
    async def no_readings(*_):
        return []

    monkeypatch.setattr(Sampler, "pod_metrics", no_readings)  # No metrics-server runs here.
    typed = command.format(store=f"--prometheus={prometheus.url}").split()
    done = run(*typed, "--kubeconfig", tenant.kubeconfig)
    assert shown in words(done) and HIDDEN not in words(done)
    done = run(*typed, "-A", "--kubeconfig", tenant.kubeconfig)
    assert done.status in (1, 3) and FALLBACK not in words(done)
    assert "may not list" in words(done) or "cannot list" in words(done)


@pytest.mark.parametrize(
    ("given", "measured"),
    [({}, ["team"]), ({"all_namespaces": True}, []), ({"namespace": "other"}, ["other"])],
)
def test_gate_falls_back_only_from_its_default(tenant, monkeypatch, given, measured):
    async def no_kubelets(*_):
        return []

    async def opened():
        async with AsyncExitStack() as stack:
            await probes.open(stack, count_nodes=False)

    monkeypatch.setattr(Sampler, "kubelets", no_kubelets)  # No kubelet runs here.
    probes = KubeletProbes(GateOptions({"kubeconfig": tenant.kubeconfig, "nodes": 1, **given}))
    asyncio.run(opened())
    assert probes.namespaces == measured
