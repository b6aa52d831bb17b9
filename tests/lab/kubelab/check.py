"""`cluster check`: does for real each thing that end-to-end tests will rely on."""

import json
import sys
import time
import urllib.error
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .common import BUSYBOX_IMAGE, Client, Json, Lab, LabError, run, wait_for

NAMESPACE = "lab-check"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
METRICS = f"/apis/metrics.k8s.io/v1beta1/namespaces/{NAMESPACE}"
IDLE = "sleep inf"
BURN = "while :; do :; done"
SERVE = "hostname > /tmp/index.html; httpd -f -p 8080 -h /tmp"
IN_CLUSTER_CLIENT = """
import json, os, ssl, urllib.request
account = "/var/run/secrets/kubernetes.io/serviceaccount"
url = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}/apis/metrics.k8s.io/v1beta1/namespaces/lab-check/pods"
token = open(f"{account}/token").read()
request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
tls = ssl.create_default_context(cafile=f"{account}/ca.crt")
print(json.load(urllib.request.urlopen(request, context=tls))["kind"])
"""


def pod_spec(script: str, **resources: Json) -> Json:
    container = {
        "name": "main",
        "image": BUSYBOX_IMAGE,
        "command": ["sh", "-c", script],
        "resources": resources,
    }
    return {"terminationGracePeriodSeconds": 1, "containers": [container]}


def python_pod_spec(*arguments: str) -> Json:
    """A pod that runs this machine's interpreter, mounted read-only with the libraries it needs."""
    return host_pod_spec([str(Path(sys.executable).resolve()), *arguments], sys.base_prefix)


def host_pod_spec(command: list[str], *needed: str) -> Json:
    """A pod that runs a program of this machine, with its libraries and these folders mounted."""
    folders = sorted(
        {*needed, *(path for path in ("/lib", "/lib64", "/usr/lib") if Path(path).exists())}
    )
    spec = pod_spec("")
    spec["volumes"] = [
        {"name": f"host-{n}", "hostPath": {"path": path}} for n, path in enumerate(folders)
    ]
    spec["containers"][0] |= {
        "command": command,
        "volumeMounts": [
            {"name": f"host-{n}", "mountPath": path, "readOnly": True}
            for n, path in enumerate(folders)
        ],
    }
    return spec


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise LabError(problem)


class Checks:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.api = Client(lab.state["api"], lab.tls())

    def kubectl(self, *argv: str) -> str:
        options = [
            f"--kubeconfig={self.lab.kubeconfig}",
            f"--cache-dir={self.lab.data / 'kubectl'}",
        ]
        return run("kubectl", *options, f"--namespace={NAMESPACE}", *argv).strip()

    def query(self, expression: str) -> float:
        path = f"/api/v1/query?query={urllib.parse.quote(expression)}"
        return float(
            Client(self.lab.state["prometheus"]).json(path)["data"]["result"][0]["value"][1]
        )

    def container(self, pod: str) -> Json:
        status: Json = self.api.json(f"{CORE}/pods/{pod}")["status"]["containerStatuses"][0]
        return status

    def start_pod(self, name: str, spec: Json) -> None:
        self.api.json(f"{CORE}/pods", {"metadata": {"name": name}, "spec": spec})
        wait_for(f"pod {name}", lambda: self.container(name).get("containerID"))

    def deploy(self, name: str, replicas: int, spec: Json) -> list[Json]:
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": spec}
        body = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        self.api.json(
            f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments",
            {"metadata": {"name": name}, "spec": body},
        )
        self.kubectl("rollout", "status", f"deployment/{name}", "--timeout=90s")
        return list(self.api.json(f"{CORE}/pods?labelSelector=app={name}")["items"])

    def services(self) -> str:
        spread = {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "DoNotSchedule",
        }
        spread["labelSelector"] = {"matchLabels": {"app": "web"}}
        pods = self.deploy("web", 2, pod_spec(SERVE) | {"topologySpreadConstraints": [spread]})
        expect(len({pod["spec"]["nodeName"] for pod in pods}) == 2, "both pods are on one node")
        self.kubectl("expose", "deployment/web", "--port=80", "--target-port=8080")
        wait_for(
            "the service proxy",
            lambda: self.api.text(f"{CORE}/services/web:80/proxy/").startswith("web-"),
        )
        first, second = (pod["metadata"]["name"] for pod in pods)
        reply = self.kubectl(
            "exec", first, "--", "wget", "-qO-", f"http://{pods[1]['status']['podIP']}:8080"
        )
        expect(reply == second, f"a pod on the other node answered {reply!r}")
        return "pods on two nodes, reached by the service proxy and by each other"

    def eviction(self) -> str:
        name = self.deploy("guarded", 1, pod_spec(IDLE))[0]["metadata"]["name"]

        def evict(minimum: int) -> int:
            self.kubectl("delete", "pdb/guarded", "--ignore-not-found")
            self.kubectl(
                "create", "pdb", "guarded", "--selector=app=guarded", f"--min-available={minimum}"
            )
            self.kubectl("wait", "pdb/guarded", "--for=jsonpath={.status.currentHealthy}=1")
            body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            try:
                return int(self.api.json(f"{CORE}/pods/{name}/eviction", body)["code"])
            except urllib.error.HTTPError as error:
                return error.code

        codes = evict(1), evict(0)
        expect(codes == (429, 201), f"got {codes}")
        return "429 under a budget, 201 once it allows"

    def usage(self) -> str:
        self.start_pod("burner", pod_spec(BURN, limits={"cpu": "200m", "memory": "32Mi"}))
        wait_for("the metrics API", lambda: self.api.json(f"{METRICS}/pods/burner"))
        top = " ".join(self.kubectl("top", "pod", "burner", "--no-headers").split())
        only = '{job="kubelet",metrics_path="/metrics/cadvisor",pod="burner",container="main"}'
        cores = wait_for(
            "a CPU rate", lambda: self.query(f"irate(container_cpu_usage_seconds_total{only}[1m])")
        )
        expect(0.1 < cores < 0.3, f"a pod limited to 0.2 cores used {cores}")
        memory = self.query(f"container_memory_working_set_bytes{only}")
        share = self.query(
            f"container_cpu_cfs_throttled_periods_total{only}"
            f" / container_cpu_cfs_periods_total{only}"
        )
        return (
            f"top: {top}; Prometheus: {cores:.3f} cores, {memory:.0f} bytes,"
            f" {share:.0%} of periods throttled"
        )

    def out_of_memory(self) -> str:
        hog = "sleep 3; exec dd if=/dev/zero of=/dev/null bs=64M count=1"
        self.start_pod("hog", pod_spec(hog, limits={"memory": "32Mi"}))
        ended = wait_for("a restart", lambda: self.container("hog")["lastState"]["terminated"])
        expect(ended["reason"] == "OOMKilled", f"ended with {ended}")
        series = 'kube_pod_container_status_last_terminated_reason{pod="hog",reason="OOMKilled"}'
        wait_for(series, lambda: self.query(series))
        return f"OOMKilled with exit code {ended['exitCode']}, also in Prometheus"

    def rootfs(self) -> str:
        node = self.lab.nodes[0].name
        self.start_pod("writer", pod_spec(IDLE) | {"nodeName": node})
        self.kubectl(
            "exec",
            "writer",
            "--",
            "sh",
            "-c",
            "head -c 104857600 /dev/zero > /big; touch $(seq 1000)",
        )
        written = time.monotonic()

        def seen() -> str | None:
            summary = self.api.json(f"/api/v1/nodes/{node}/proxy/stats/summary")
            own = {pod["podRef"]["name"]: pod for pod in summary["pods"]}["writer"]["containers"][
                0
            ]["rootfs"]
            disk = summary["node"]["runtime"]["imageFs"]
            taken = disk["capacityBytes"] - disk["availableBytes"]
            if min(own["usedBytes"], taken) < 100 << 20 or own["inodesUsed"] < 1000:
                return None
            return (
                f"{own['usedBytes'] >> 20} MiB and {own['inodesUsed']} inodes"
                f" after {time.monotonic() - written:.0f}s;"
                f" imageFs has {disk['availableBytes'] >> 20}"
                f" of {disk['capacityBytes'] >> 20} MiB free"
            )

        return wait_for("the summary", seen, step=1)

    def resize(self) -> str:
        self.start_pod("resized", pod_spec(IDLE, limits={"cpu": "100m", "memory": "32Mi"}))
        before = self.container("resized")["containerID"]
        size = {"cpu": "300m", "memory": "64Mi"}
        patch = {
            "spec": {
                "containers": [{"name": "main", "resources": {"requests": size, "limits": size}}]
            }
        }
        self.kubectl("patch", "pod/resized", "--subresource=resize", "--patch", json.dumps(patch))
        wait_for("the new size", lambda: self.container("resized")["resources"]["limits"] == size)
        files = (
            "/sys/fs/cgroup/cpu/cpu.cfs_quota_us",
            "/sys/fs/cgroup/memory/memory.limit_in_bytes",
        )
        limits = self.kubectl("exec", "resized", "--", "cat", *files).split()
        expect(limits == ["30000", str(64 << 20)], f"the cgroup has {limits}")
        expect(self.container("resized")["containerID"] == before, "the container restarted")
        return f"same container, cgroup quota {limits[0]} and memory limit {limits[1]}"

    def autoscaler(self) -> str:
        self.deploy("scaled", 1, pod_spec(BURN, limits={"cpu": "50m"}))
        self.kubectl("autoscale", "deployment/scaled", "--max=3", "--cpu=25%")
        path = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/scaled"
        wait_for(
            "three replicas",
            lambda: self.api.json(path)["status"]["readyReplicas"] == 3,
            seconds=180,
            step=1,
        )
        return "scaled from 1 to 3"

    def python_in_pod(self) -> str:
        self.kubectl("create", "serviceaccount", "reader")
        self.kubectl("create", "role", "reader", "--verb=list", "--resource=pods.metrics.k8s.io")
        self.kubectl(
            "create",
            "rolebinding",
            "reader",
            "--role=reader",
            f"--serviceaccount={NAMESPACE}:reader",
        )
        spec = python_pod_spec("-c", IN_CLUSTER_CLIENT) | {
            "serviceAccountName": "reader",
            "restartPolicy": "Never",
        }
        self.start_pod("python", spec)
        wait_for("the pod to end", lambda: self.container("python")["state"]["terminated"])
        output = self.kubectl("logs", "python")
        expect(output == "PodMetricsList", output)
        return "listed PodMetrics with its service account token"

    def attempt(self, name: str) -> bool:
        started = time.monotonic()
        try:
            passed, detail = True, getattr(self, name)()
        except (LabError, OSError, LookupError) as error:
            passed, detail = False, repr(error)
        print(
            f"{'ok  ' if passed else 'FAIL'} {time.monotonic() - started:4.0f}s  {name}: {detail}",
            flush=True,
        )
        return passed


def main(lab: Lab) -> None:
    expect(len(lab.nodes) >= 2, "the checks need two nodes")
    checks = Checks(lab)
    checks.kubectl("delete", "namespace", NAMESPACE, "--ignore-not-found")
    checks.kubectl("create", "namespace", NAMESPACE)
    wait_for("a service account", lambda: checks.api.json(f"{CORE}/serviceaccounts/default"))
    names = [
        "services",
        "eviction",
        "usage",
        "out_of_memory",
        "rootfs",
        "resize",
        "autoscaler",
        "python_in_pod",
    ]
    with ThreadPoolExecutor(len(names)) as pool:
        passed = all(list(pool.map(checks.attempt, names)))
    expect(passed, f"some checks failed; namespace {NAMESPACE} is left to look at")
    checks.kubectl("delete", "namespace", NAMESPACE)
