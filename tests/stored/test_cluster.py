"""Today's commands act on the state that the first release left on a real API server."""

import json
import subprocess
import sys
import time
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.fleet.servers import free_ports
from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.lab.kubelab.common import wait_for
from tests.stored.samples import assert_whole, read_json, read_objects
from tests.support.paths import PROJECT

pytestmark = pytest.mark.lab

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


@pytest.fixture(scope="module")
def own_server(_servers):
    """The commands read every node, so these tests share their server with no others."""
    with _servers.api_server() as server:
        server.kubectl("create", "-f", PROJECT / "charts/trimtab/crds")
        server.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield server


@pytest.fixture
def cluster(own_server, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(own_server.kubeconfig))
    yield own_server
    own_server.kubectl("delete", "nodes", "--all")


def get(cluster, *words):
    return json.loads(cluster.kubectl("get", "-ojson", *words))


def create(cluster, version, kind, name, metadata=None, **fields):
    metadata = {"name": name} | (metadata or {})
    return cluster.create({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})


def owned_by(owner):
    reference = {key: owner["metadata"][key] for key in ("name", "uid")}
    reference |= {"apiVersion": "apps/v1", "kind": owner["kind"], "controller": True}
    return {"namespace": owner["metadata"]["namespace"], "ownerReferences": [reference]}


def deploy(cluster, namespace, name, resources, replicas=1):
    """Creates a Deployment with its ReplicaSet, and gives it and the manifest of a new pod."""
    labels = {"app": name}
    pod_spec = {"containers": [{"name": "app", "image": "app", "resources": resources}]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod_spec}
    create(cluster, "v1", "Namespace", namespace)
    deployment = create(cluster, "apps/v1", "Deployment", name, {"namespace": namespace}, spec=spec)
    replica_set = create(cluster, "apps/v1", "ReplicaSet", name, owned_by(deployment), spec=spec)
    metadata = {"generateName": f"{name}-", "labels": labels} | owned_by(replica_set)
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}
    return deployment, pod


def test_a_failed_move_still_holds_rebalance_back(cluster, run):  # noqa: F811
    allocatable = {"cpu": "10", "memory": "10Gi", "pods": "110"}
    for name in "ab":
        create(cluster, "v1", "Node", name, status={"allocatable": allocatable} | READY)
        cluster.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})
    _, pod = deploy(cluster, "shop", "web", {"requests": {"cpu": "2"}}, replicas=4)
    pod["spec"]["nodeName"] = "a"
    for _ in range(4):
        cluster.create(pod | {"status": {"phase": "Running"} | READY})
    plan = ("rebalance", "--by=requests", "-ojson")
    assert len(run(*plan).report["evictions"]) == 1

    [config_map] = read_objects("rebalance-moves.yaml")
    state = json.loads(config_map["data"]["state.json"])
    for move in state["moves"]:  # as if they had been made five minutes ago
        move["time"] = move["over"] = int(time.time() - 300) * 1000
    cluster.create(config_map | {"data": {"state.json": json.dumps(state)}})

    report = run(*plan).report
    assert report["evictions"] == []
    assert {each["code"] for each in report["left"]} == {"back-off"}


def test_release_lifts_only_trimtabs_taints_and_keeps_other_claims(cluster, run):  # noqa: F811
    [config_map] = read_objects("taint-claims.yaml")
    cluster.create(config_map)
    for node in read_objects("pressure-nodes.yaml"):
        annotations = node["metadata"]["annotations"]
        state = json.loads(annotations["trimtab.dev/rootfs-pressure"])
        state["last_met"] = int(time.time() - 60) * 1000  # in the past, whatever today's date is
        annotations["trimtab.dev/rootfs-pressure"] = json.dumps(state)
        cluster.create(node)

    done = run("operator", "release", "--lease=default/trimtab")

    assert done.status == 0, done.err
    nodes = get(cluster, "nodes")["items"]
    tainted = [each["metadata"]["name"] for each in nodes if "SystemRootfs" in str(each["spec"])]
    assert tainted == ["foreign"]  # its annotation says that the taint was there first
    assert not any(each["metadata"].get("annotations") for each in nodes)
    expected = json.loads(config_map["data"]["state.json"])
    expected["claims"] = [each for each in expected["claims"] if each["node"] == "claimed"]
    stored = get(cluster, "configmap/trimtab-taints", "-nkube-system")
    assert_whole(json.loads(stored["data"]["state.json"]), expected)


def with_a_new_key(sample):
    """Issues the sample's certificate again, valid from now, and fills in its private key."""
    old, key = (
        x509.load_pem_x509_certificate(sample.encode()),
        ec.generate_private_key(ec.SECP256R1()),
    )
    start = datetime.now(UTC) - timedelta(days=1)
    end = start + (old.not_valid_after_utc - old.not_valid_before_utc)
    builder = x509.CertificateBuilder(old.issuer, old.subject, key.public_key(), old.serial_number)
    for extension in old.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    new = builder.not_valid_before(start).not_valid_after(end).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    text = sample.replace(old.public_bytes(pem).decode(), new.public_bytes(pem).decode())
    return text.replace("KEY-GOES-HERE", secret.decode())


def register_webhook(cluster, port, namespace):
    webhook = {
        "name": "size.trimtab.dev",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/size"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [
            {
                "operations": ["CREATE"],
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
            }
        ],
    }
    group = "admissionregistration.k8s.io/v1"
    create(cluster, group, "MutatingWebhookConfiguration", "trimtab", webhooks=[webhook])


def test_the_webhook_keeps_its_keys_and_sizes_a_pod_from_stored_resources(cluster):
    samples = read_objects("custom-resources.yaml")
    recommendation = samples[-1]
    namespace, workload = (
        recommendation["metadata"]["namespace"],
        recommendation["spec"]["workload"],
    )
    template = {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
    deployment, pod = deploy(cluster, namespace, workload["name"], template)
    workload["uid"] = deployment["metadata"]["uid"]
    for sample in samples:
        created = cluster.create(sample)  # today's CRDs would prune a field that they lack
        for part in ("spec", "status"):
            assert_whole(created[part], sample[part])

    [pair] = map(with_a_new_key, read_json("keys.v1.json"))
    data = {"keys.v1.json": b64encode(json.dumps([pair]).encode()).decode()}
    create(cluster, "v1", "Secret", "trimtab", data=data)
    [port] = free_ports(1)
    register_webhook(cluster, port, namespace)

    def new_pods_resources():
        return cluster.create(pod, dry_run=True)["spec"]["containers"][0]["resources"]

    command = [sys.executable, "-m", "trimtab", "operator", "webhook"]
    command += ["--secret=default/trimtab", "--configuration=trimtab"]
    command += ["--listen=127.0.0.1:0", f"--listen-tls=127.0.0.1:{port}"]
    with subprocess.Popen(command) as process:
        try:
            wait_for("a sized pod", lambda: new_pods_resources() != template)
            sized = new_pods_resources()
        finally:
            process.terminate()

    assert sized == {"requests": {"cpu": "1", "memory": "1229Mi"}, "limits": {"memory": "1229Mi"}}
    assert json.loads(b64decode(get(cluster, "secret/trimtab")["data"]["keys.v1.json"])) == [pair]
