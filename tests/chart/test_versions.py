"""Installs the chart on the oldest and the newest API server, with Helm 3 and Helm 4.

No pod runs on these servers, so the tests make requests as the chart's accounts.
"""

import contextlib
import json
import ssl
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import yaml

from benchmarks.fleet.servers import free_ports
from tests.chart.helm import CHART, NAMESPACE, RELEASE, container_of, helm, merged, render
from tests.chart.site import manifest, pod_spec
from tests.operator.webhook.support import NAME, Process, eventually
from tests.support import servers
from trimtab.features.pressure.logic.marks import TAINT
from trimtab.operator.webhook import keys

pytestmark = pytest.mark.lab

ACTING = {
    "rebalance": {"allow": "act"},
    "pressure": {"allow": "act"},
    "automation": {"enabled": True},
    "shards": {"count": 2},
    "monitoring": {"dashboard": True},
    "clusterPolicy": {"rebalance": {"mode": "Act"}, "pressure": {"mode": "Act"}},
}
KINDS = "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,leases,statefulsets"
KINDS += ",deployments,secrets,mutatingwebhookconfigurations,validatingwebhookconfigurations"


def programs(oldest):
    return servers.oldest_programs() if oldest else contextlib.nullcontext()


@pytest.fixture(scope="module", params=["1.29", "1.34"])
def server(request):
    with contextlib.ExitStack() as stack:
        with programs(request.param == "1.29"):
            server = stack.enter_context(servers.api_server())
        server.version = request.param
        server.create(manifest("v1", "Namespace", None, NAMESPACE, {}))
        server.create(manifest("v1", "Node", None, "node", {}))
        server.kubectl("create", "-f", CHART / "crds")
        yield server


def ours(server):
    words = ("get", KINDS, "-A", "-l", "app.kubernetes.io/name=trimtab", "-ojson")
    return json.loads(server.kubectl(*words))["items"]


def allows(server, account, command, stdin=None):
    """Whether a dry run of the kubectl command passes RBAC and admission."""
    user = f"--as=system:serviceaccount:{NAMESPACE}:{account}"
    try:
        server.kubectl(*command.split(), user, stdin=stdin)
    except RuntimeError as error:
        assert "trimtab" in str(error).rpartition(f"{user}: ")[2], error
        return False
    return True


@pytest.mark.parametrize("helm_version", [3, 4])
def test_it_installs_upgrades_and_uninstalls_without_touching_kube_system(server, helm_version):
    def run(command, *words, values=None):
        with programs(helm_version == 3):
            return helm(command, f"--kubeconfig={server.kubeconfig}", *words, values=values)

    def state():
        items = ours(server)
        (secret,) = (each for each in items if each["kind"] == "Secret")
        (hooks,) = (e["webhooks"] for e in items if e["kind"] == "MutatingWebhookConfiguration")
        assert "kube-system" not in {each["metadata"].get("namespace") for each in items}
        return secret, hooks[0]["clientConfig"]

    quick = "--disable-openapi-validation"
    run("install", quick, values=ACTING)
    if server.version != "1.29":  # There the chart writes these; elsewhere the webhook does.
        address = {"caBundle": "YnVuZGxl", "service": {"path": "/size/secret"}}
        hooks = {"webhooks": [{"name": "size.trimtab.dev", "clientConfig": address}]}
        server.kubectl("patch", f"mutatingwebhookconfiguration/zz-{NAME}", "-p", json.dumps(hooks))
        secret = f"/api/v1/namespaces/{NAMESPACE}/secrets/{NAME}"
        server.patch(secret, {"data": {"keys.v1.json": "a2V5cw=="}})
    before = state()
    run("upgrade", quick, values=merged(ACTING, {"automation": {"webhook": {"replicas": 1}}}))
    secret, address = state()
    if server.version == "1.29":
        (pair,) = stored_keys(secret)
        assert address["service"]["path"] == pair.path
    else:
        assert (secret["data"], address) == (before[0]["data"], before[1])

    # Taking a feature from a running operator first runs a Job, for which no kubelet is here.
    operator = f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets/{RELEASE}/status"
    server.patch(operator, {"status": {"replicas": 1, "readyReplicas": 1}})
    run("upgrade", quick, "--no-hooks", values=merged(ACTING, {"automation": {"enabled": False}}))
    hooks = {
        job["metadata"]["annotations"]["helm.sh/hook"]: container_of(job)["args"][3:]
        for job in yaml.safe_load_all(run("get hooks"))
        if job and job["kind"] == "Job"
    }
    assert hooks == {"pre-upgrade": ["--only=automation"], "pre-delete": ["--only=pressure"]}
    assert not [each for each in ours(server) if NAME in each["metadata"]["name"]]
    run("uninstall", "--no-hooks")
    assert not ours(server)


def stored_keys(secret):
    return keys.decode(b64decode(secret["data"]["keys.v1.json"]))


@pytest.fixture
def rendered(server):
    """Applies what `helm template` gives, hooks included, as a GitOps tool without Helm might."""
    objects = render(ACTING, *(["--kube-version=1.29.4"] if server.version == "1.29" else []))
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    server.kubectl("create", "--validate=false", "-f-", stdin=listed)
    yield objects
    server.kubectl("delete", "--wait=false", "--cascade=background", "-f-", stdin=listed)


def test_rendered_offline_its_accounts_may_do_only_their_own_work(server, rendered, tmp_path):
    dry, create = "--dry-run=server", "create --validate=false -f-"
    (configuration,) = (e for e in rendered if e["kind"] == "MutatingWebhookConfiguration")
    hook = f"mutatingwebhookconfiguration/{configuration['metadata']['name']}"
    widened = '[{"op":"add","path":"/webhooks/0/rules/0/resources/-","value":"secrets"}]'
    moved = '[{"op":"add","path":"/webhooks/0/clientConfig/service/name","value":"other"}]'
    expected = {
        (RELEASE, f"create configmap trimtab-ledger -n {NAMESPACE} {dry}"): True,
        (RELEASE, f"create configmap other -n {NAMESPACE} {dry}"): False,
        (RELEASE, f"create configmap trimtab-ledger -n kube-system {dry}"): False,
        (RELEASE, f"taint node node {TAINT}:NoSchedule {dry}"): True,
        (RELEASE, f"taint node node {TAINT}:NoExecute {dry}"): False,
        (RELEASE, f"label node node a=b {dry}"): False,
        (RELEASE, f'patch node node -p {{"spec":{{"unschedulable":true}}}} {dry}'): False,
        (RELEASE, f"{create} {dry}"): True,
        (RELEASE, create): False,
        (f"{RELEASE}-uninstall", f"annotate node node a=b {dry}"): True,
        (f"{RELEASE}-uninstall", f"label node node a=b {dry}"): False,
        (NAME, f"patch {hook} --type=json -p {widened} {dry}"): False,
        (NAME, f"patch {hook} --type=json -p {moved} {dry}"): False,
    }
    pod = json.dumps(manifest("v1", "Pod", "default", "pod", pod_spec("true")))
    # The API server takes a moment to load a new admission policy.
    eventually(lambda: allows(server, RELEASE, f"label node node a=b {dry}"), False, 20)
    with ThreadPoolExecutor(4) as threads:
        seen = threads.map(lambda each: allows(server, *each, stdin=pod), expected)
    assert dict(zip(expected, seen, strict=True)) == expected
    server.kubectl("label", "node", "node", "a=b", dry)  # Other users are not affected.

    # The webhook gets by with these permissions, and answers at the configuration's path.
    (deployment,) = (each for each in rendered if each["kind"] == "Deployment")
    args = container_of(deployment)["args"]
    names = [each for each in args if each.startswith(("--secret=", "--configuration="))]
    kubeconfig = server.kubeconfig_for(NAMESPACE, NAME)
    webhook = Process(kubeconfig, tmp_path / "log", free_ports(2), names)
    try:
        eventually(lambda: webhook.status("/readyz"), 200)
        address = json.loads(server.kubectl("get", hook, "-ojson"))["webhooks"][0]["clientConfig"]
        trust = ssl.create_default_context(cadata=b64decode(address["caBundle"]).decode())
        with httpx.Client(verify=trust, base_url=f"https://127.0.0.1:{webhook.tls_port}") as http:
            reply = http.post(
                address["service"]["path"],
                json={"request": {"uid": "1"}},
                extensions={"sni_hostname": f"{NAME}.{NAMESPACE}.svc"},
            )
        assert reply.json()["response"] == {"uid": "1", "allowed": True}
    finally:
        webhook.stop()
    assert "certificate-failing" not in webhook.log.read_text()
