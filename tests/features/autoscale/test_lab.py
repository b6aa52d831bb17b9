"""Real pods under load, the lab's own HPA controller, and its service proxy."""

import json
import time

import pytest

import trimtab
from tests.features.autoscale.stage import resource
from tests.lab.kubelab.check import python_pod_spec
from trimtab.features.recommend.logic.patches import hpa_patches

SPACE = "autoscaled"
NAMES = ("converted", "plain")
# 44m: two pods suit a target of 50m, and are half of what a target of 25m asks for.
BURNER = """
import time
while True:
    began, goal = time.monotonic(), time.process_time() + 0.0215
    while time.process_time() < goal:
        pass
    time.sleep(max(0, began + 0.5 - time.monotonic()))
"""
HEAPSTER = """
import http.server, json, socketserver, time, urllib.parse
class Model(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        *head, pods, _, metric = urllib.parse.unquote(path).split("/")
        assert "/".join(head) == "/api/v1/model/namespaces/autoscaled/pod-list"
        assert query.startswith("start=20")
        # A minute ahead, so that pods that have only just become ready count.
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 60))
        value = {"cpu-usage": 29, "memory-usage": 2**24}[metric]
        items = [{"metrics": [{"timestamp": stamp, "value": value}]} for _ in pods.split(",")]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"items": items}).encode())
socketserver.TCPServer(("", 8082), Model).serve_forever()
"""


def manifest(api_version, kind, name, spec, **metadata):
    metadata |= {"namespace": SPACE, "name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def loaded(name):
    pod, labels = python_pod_spec("-S", "-c", BURNER), {"app": name}
    pod["containers"][0] |= {"name": "app"}
    pod["containers"][0]["resources"] = {"requests": {"cpu": "100m", "memory": "32Mi"}}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    yield manifest("apps/v1", "Deployment", name, spec)
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "maxReplicas": 6,
        "metrics": [resource("cpu", 50)],
        # One pass of delay, so that the prediction is made before the controller acts.
        "behavior": {"scaleUp": {"stabilizationWindowSeconds": 16}},
    }
    yield manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, spec)


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(1)
    return found


@pytest.fixture(scope="module")
def cluster(lab):
    pod, labels = python_pod_spec("-c", HEAPSTER), {"app": "heapster"}
    pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 8082}, "periodSeconds": 1}
    service = {"selector": labels, "ports": [{"port": 80, "targetPort": 8082}]}
    lab.kubectl("create", "namespace", SPACE)
    until(lambda: lab.kubectl("get", "serviceaccounts", "-n", SPACE, "-o", "name"))
    lab.apply(
        *(each for name in NAMES for each in loaded(name)),
        manifest("v1", "Pod", "heapster", pod, labels=labels),
        manifest("v1", "Service", "models", service),
    )
    lab.kubectl("wait", "-n", SPACE, "--for=condition=Ready", "pod/heapster", "--timeout=120s")
    lab.kubectl(
        "wait", "-n", SPACE, "--for=condition=Available", "deploy", "--all", "--timeout=120s"
    )
    yield lab
    lab.kubectl("delete", "namespace", SPACE, "--wait=false")


def entries(lab, **options):
    report = trimtab.autoscale(kubeconfig=lab.kubeconfig, namespace=SPACE, **options)
    return {each.name: each for each in report.autoscalers}


def test_heapster_is_read_through_the_service_proxy(cluster, run):
    where = {"source": "heapster", "heapster_namespace": SPACE, "heapster_service": "models"}

    def settled():
        entry = entries(cluster, workloads="deploy/plain", **where)["plain"]
        return entry.utilization.cpu and entry

    entry = until(settled)
    assert (entry.utilization.cpu, entry.utilization.memory) == (29, 50)
    assert (entry.average_usage.cpu, entry.average_request.cpu) == (0.029, 0.1)
    absent = run(
        "autoscale", "--kubeconfig", cluster.kubeconfig, "deploy/plain", "--source=heapster"
    )
    assert absent.status == 3
    assert "Heapster at kube-system/heapster gave no metrics (404" in absent.err


def test_a_halved_request_changes_the_replicas_unless_the_target_was_converted(cluster):
    def get(kind):
        items = json.loads(cluster.kubectl("get", kind, "-n", SPACE, "-o", "json"))["items"]
        return {each["metadata"]["name"]: each for each in items}

    def advice():
        options = {"kubeconfig": cluster.kubeconfig, "prometheus": cluster.prometheus}
        options |= {"history": "10m", "min_history": "0", "resource": "cpu", "max_cpu": "50m"}
        report = trimtab.recommend(namespace=SPACE, workloads="deploy/converted", **options)
        return report.containers[0].conversions and report.containers

    def steady():
        found = entries(cluster).values()
        return all(len(each.explanation) == 2 and each.recommended_replicas == 2 for each in found)

    until(steady)
    until(lambda: all("averageUtilization" in str(each["status"]) for each in get("hpa").values()))
    (row,) = until(advice)
    assert (row.recommended.requests.cpu, row.conversions[0].average_value) == (0.05, 0.05)
    operations = json.dumps(hpa_patches([row])[0].operations())
    cluster.kubectl("patch", "hpa/converted", "-n", SPACE, "--type=json", "-p", operations)
    halved = {"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "50m"}}}]}}
    pods = [f"pod/{name}" for name in get("pods") if name.startswith(NAMES)]
    cluster.kubectl("patch", *pods, "-n", SPACE, "--subresource=resize", "-p", json.dumps(halved))

    def under_load():
        """On a busy machine, a reading may miss a pod's bursts."""
        found = entries(cluster)
        return all((each.average_usage.cpu or 0) > 0.038 for each in found.values()) and found

    predicted = until(under_load)
    assert [each.average_request.cpu for each in predicted.values()] == [0.05, 0.05]
    assert predicted["converted"].recommended_replicas == 2
    assert predicted["plain"].current_replicas == 2 < predicted["plain"].recommended_replicas
    scaled = until(lambda: (now := get("deploy"))["plain"]["spec"]["replicas"] != 2 and now)
    assert scaled["plain"]["spec"]["replicas"] == predicted["plain"].recommended_replicas
    # Its generation would count any change of replicas, however brief.
    assert scaled["converted"]["metadata"]["generation"] == 1
    (metric,) = get("hpa")["converted"]["status"]["currentMetrics"]
    assert metric["resource"]["current"].keys() == {"averageValue"}
