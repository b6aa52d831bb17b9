"""`recommend` on a cluster with real kubelets, for users with different RBAC permissions."""

import json
import subprocess
import sys
from urllib.parse import urlencode

import httpx
import pytest
import yaml

import trimtab
from tests.lab.kubelab.check import python_pod_spec
from tests.lab.kubelab.common import HUB_IP, PROMETHEUS_PORT, wait_for
from tests.support.lab_prometheus import ADDRESS, IMAGE, NAME, NAMESPACE, PORT, publish_prometheus

TEAM = "access"
TOKEN = "made-up-token"
GUARDED = f"{TEAM}/guarded:80"
# What kube-rbac-proxy and its like do: Prometheus itself cannot demand a token.
GUARD = f"""
import http.client, http.server

class Guard(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Authorization"] != "Bearer {TOKEN}":
            return self.send_error(401)
        backend = http.client.HTTPConnection("{HUB_IP}", {PROMETHEUS_PORT})
        backend.request(self.command, self.path, body)
        reply = backend.getresponse()
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.headers["Content-Type"])
        self.end_headers()
        self.wfile.write(reply.read())

    do_POST = do_GET

http.server.ThreadingHTTPServer(("", 8080), Guard).serve_forever()
"""


def manifest(version, kind, name, namespace=TEAM, **fields):
    metadata = {"namespace": namespace, "name": name, "labels": {"app": name}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


@pytest.fixture(scope="module")
def cluster(lab):
    lab.kubectl("create", "namespace", TEAM)
    lab.kubectl("-n", TEAM, "wait", "--for=create", "serviceaccount/default")
    app = {"name": "app", "image": IMAGE, "command": ["sleep", "inf"]}
    pod = {"containers": [app], "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod}
    web = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    guard = python_pod_spec("-c", GUARD)
    guard["containers"][0] |= {
        "ports": [{"name": "web", "containerPort": 8080}],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    }
    service = {"selector": {"app": "guarded"}, "ports": [{"port": 80, "targetPort": "web"}]}
    lab.apply(
        manifest("apps/v1", "Deployment", "web", spec=web),
        manifest("v1", "Pod", "guarded", spec=guard),
        manifest("v1", "Service", "guarded", spec=service),
    )
    publish_prometheus(lab)
    lab.kubectl("-n", TEAM, "wait", "--for=condition=Ready", "pod/guarded", "--timeout=120s")
    query = f'rate(container_cpu_usage_seconds_total{{namespace="{TEAM}",container="app"}}[5m])'
    url = f"{lab.prometheus}/api/v1/query?{urlencode({'query': query})}"
    wait_for("two samples", lambda: httpx.get(url, trust_env=False).json()["data"]["result"], 120)
    wait_for("usage", lambda: is_measured(scan(lab.kubeconfig, prometheus=lab.prometheus)), 60)
    yield lab
    lab.kubectl("delete", "namespace", TEAM, "--wait=false")


def scan(kubeconfig, **options):
    options = {"namespace": TEAM, "history": "1h", "cache": False} | options
    return trimtab.recommend(kubeconfig=kubeconfig, **options)


def is_measured(report):
    (row,) = (row for row in report.containers if row.workload == "web")
    return bool(report.complete and row.usage.memory_max and row.usage.cpu_samples)


def user(lab, folder, name, *rules, where=NAMESPACE):
    """The kubeconfig of an account with `view` in the team's namespace, and `rules` in `where`."""
    rbac, role = "rbac.authorization.k8s.io", f"{TEAM}-{name}"
    subjects = [{"kind": "ServiceAccount", "namespace": TEAM, "name": name}]

    def binding(namespace, kind, target):
        reference = {"apiGroup": rbac, "kind": kind, "name": target}
        fields = {"roleRef": reference, "subjects": subjects}
        return manifest(f"{rbac}/v1", "RoleBinding", f"{role}-{target}", namespace, **fields)

    rules = [{"apiGroups": [""], **rule} for rule in rules]
    lab.apply(
        manifest("v1", "ServiceAccount", name),
        manifest(f"{rbac}/v1", "Role", role, where, rules=rules),
        binding(where, "Role", role),
        binding(TEAM, "ClusterRole", "view"),
    )
    config = yaml.safe_load(lab.kubectl("config", "view", "--raw", "--flatten"))
    config["users"][0]["user"] = {"token": lab.kubectl("-n", TEAM, "create", "token", name).strip()}
    config["contexts"][0]["context"]["namespace"] = TEAM
    path = folder / "kubeconfig"
    path.write_text(json.dumps(config))
    return path


def test_an_admin_needs_no_flag(cluster):
    command = [sys.executable, "-m", "trimtab", "recommend", "-o", "json"]
    done = subprocess.run(
        [*command, f"--kubeconfig={cluster.kubeconfig}"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["cluster"]["metrics"] == f"{ADDRESS} by service proxy"
    (row,) = (r for r in report["containers"] if (r["namespace"], r["workload"]) == (TEAM, "web"))
    assert row["usage"]["memory_max"] > 0


def test_only_get_on_the_service_proxy(cluster, tmp_path):
    rule = {"resources": ["services/proxy"], "resourceNames": [f"{NAME}:{PORT}"], "verbs": ["get"]}
    report = scan(user(cluster, tmp_path, "getter", rule), prometheus=ADDRESS)
    assert is_measured(report)
    assert report.cluster.metrics == (
        f"{ADDRESS} by service proxy, with range queries since remote read is not permitted (403)"
    )


def test_a_port_forward_to_a_metrics_backend_that_demands_a_token(cluster, tmp_path):
    rule = {"resources": ["pods/portforward"], "verbs": ["get", "create"]}
    kubeconfig = user(cluster, tmp_path, "forwarder", rule, where=TEAM)
    report = scan(kubeconfig, prometheus=GUARDED, prometheus_token=TOKEN)
    assert is_measured(report)
    assert report.cluster.metrics == f"{GUARDED} by port-forward"
    with pytest.raises(trimtab.SourceError, match=r"(?s)proxy: 403.*forward: 401.*-token"):
        scan(kubeconfig, prometheus=GUARDED)


def test_view_in_one_namespace_and_a_url(cluster, tmp_path):
    kubeconfig = user(cluster, tmp_path, "viewer")
    report = scan(kubeconfig, prometheus=cluster.prometheus, namespace=[])
    assert is_measured(report)
    assert {row.namespace for row in report.containers} == {TEAM}
    assert any("nodes" in note.message for note in report.notes)
    with pytest.raises(trimtab.SourceError, match="give --prometheus URL"):
        scan(kubeconfig)
