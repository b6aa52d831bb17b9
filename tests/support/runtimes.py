"""Real JVM, Go and Node.js services on the lab, built from the sources in services/.

Each holds LIVE_MIB of records, and answers three paths on port 8080:

- `/work?orders=N`: each order copies 16 KiB of records, and every tenth replaces a record.
- `/metrics`: the runtime's own figures, under a real client library's names.
- `/exit`: the process ends, so that the kubelet restarts its container.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
import urllib.parse
from pathlib import Path

from tests.cli.conftest import Done
from tests.lab.kubelab import common, tools
from tests.lab.kubelab.check import host_pod_spec
from tests.support.servers import require_runtimes

SOURCES = Path(__file__).parent / "services"
NAMESPACE = "runtimes"
PORT = 8080
PRE_TOUCHED = "-Xms2g -Xmx2g -XX:+AlwaysPreTouch"


def build(folder):
    """Compiles the services into the folder, and gives a pod's spec for each runtime."""
    require_runtimes()
    java, node = (
        Path(shutil.which(name, path=tools.search_path())).resolve() for name in ("java", "node")
    )
    common.run(
        java.with_name("javac"), "-J-XX:TieredStopAtLevel=1", "-d", folder, SOURCES / "Service.java"
    )
    _build_go(folder)
    shutil.copy(SOURCES / "service.js", folder)
    # Debian keeps the JVM's configuration under /etc, and parts of Node.js under /usr/share.
    settings = (java.parents[1] / "lib" / "jvm.cfg").resolve().parent
    commands = {
        "jvm": [java, "-cp", folder, "Service"],
        "go": [folder / "service"],
        "node": [node, folder / "service.js"],
    }
    needed = ["/usr", str(settings), str(folder)]
    return {name: host_pod_spec([*map(str, argv)], *needed) for name, argv in commands.items()}


def _build_go(folder):
    """Builds with no network and no telemetry, and caches the standard library beside Go."""
    go = tools.go_bin_dir() / "go"
    variables = os.environ | {
        "CGO_ENABLED": "0",
        "GOCACHE": str(go.parents[1] / "build-cache"),
        "GOPROXY": "off",
        "GOTOOLCHAIN": "local",
        "XDG_CONFIG_HOME": str(folder),
    }
    subprocess.run([go, "telemetry", "off"], env=variables, check=True)
    argv = [go, "build", "-o", folder / "service", SOURCES / "service.go"]
    subprocess.run(argv, env=variables, check=True)


def deployment(name, pod, request, limit, zone, *arguments, **variables):
    """A Deployment of one pod from `build`, on the node of that zone."""
    container = pod["containers"][0] | {
        "args": list(arguments),
        "env": [{"name": key, "value": str(value)} for key, value in variables.items()],
        "resources": {"requests": {"cpu": "100m", "memory": request}, "limits": {"memory": limit}},
        "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": 10},
    }
    placed = {"containers": [container], "nodeSelector": {"topology.kubernetes.io/zone": zone}}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod | placed}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def pre_touched_jvm(name, pods, zone):
    """A JVM with 200Mi of live data, whose working set is all of its 2Gi heap.

    G1 would not collect so large an old generation for hours, and reports no live data until it
    has. So this JVM asks for a collection once it has loaded its records.
    """
    variables = {"LIVE_MIB": 200, "JAVA_TOOL_OPTIONS": PRE_TOUCHED}
    return deployment(name, pods["jvm"], "2560Mi", "3Gi", zone, "collect", **variables)


def trimtab(*words):
    argv = [sys.executable, "-m", "trimtab", *words]
    done = subprocess.run(argv, capture_output=True, text=True, check=False, timeout=400)
    return Done(done.returncode, done.stdout, done.stderr)


class RuntimeService:
    """One of the Deployments, reached through the API server's proxy."""

    def __init__(self, lab, name):
        self.lab, self.name = lab, name
        files = common.Lab(lab.kubeconfig.parent)
        # On a busy machine, a JVM that has just started can take long over its first batch.
        self._api = common.Client(files.state["api"], files.tls(), timeout=180)

    def template(self):
        path = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{self.name}"
        return self._api.json(path)["spec"]["template"]

    def pod(self):
        """Waits until the Deployment has just one pod, which is ready, and gives it."""
        return common.wait_for(f"a ready pod of {self.name}", self._ready_pod, 180, 1)

    def present_pods(self):
        path = f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app={self.name}"
        pods = self._api.json(path)["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def _ready_pod(self):
        pods = self.present_pods()
        ready = len(pods) == 1 and pods[0]["status"]["containerStatuses"][0]["ready"]
        return pods[0] if ready else None

    def get(self, path, pod):
        name = pod["metadata"]["name"]
        return self._api.text(f"/api/v1/namespaces/{NAMESPACE}/pods/{name}:{PORT}/proxy/{path}")

    def work(self, orders, pod):
        self.get(f"work?orders={orders}", pod)

    def metric(self, series, pod):
        """Gives the present value of a series, which is written as the service prints it."""
        lines = self.get("metrics", pod).splitlines()
        return float(dict(line.rsplit(" ", 1) for line in lines)[series])

    def scrape(self):
        """Has Prometheus scrape the present pod, with the labels that a PodMonitor gives."""
        pod = self.pod()
        labels = {"namespace": NAMESPACE, "pod": pod["metadata"]["name"], "container": "main"}
        self.lab.scrape(f"{pod['status']['podIP']}:{PORT}", self.name, **labels)

    def samples(self, metric):
        """Gives the values of the container's longest series of a metric in Prometheus."""
        series = (
            f'{metric}{{namespace="{NAMESPACE}",pod=~"{self.name}-[^-]+-[^-]+",container="main"}}'
        )
        path = f"/api/v1/query?query={urllib.parse.quote(f'{series}[10m]')}"
        found = common.Client(self.lab.prometheus).json(path)["data"]["result"]
        values = max((each["values"] for each in found), key=len, default=[])
        return [float(value) for _, value in values]

    @contextlib.contextmanager
    def under_load(self, orders, pause):
        """Sends the present pod batches of orders, with a pause in seconds after each."""
        pod, stopped = self.pod(), threading.Event()

        def send():
            while not stopped.wait(pause):
                with contextlib.suppress(OSError):  # A busy machine may let a batch time out.
                    self.work(orders, pod)

        sender = threading.Thread(target=send)
        sender.start()
        try:
            yield
        finally:
            stopped.set()
            sender.join()

    def trimtab(self, *words):
        return trimtab(*words, "--kubeconfig", self.lab.kubeconfig)

    def size(self, command, *words):
        """Runs `recommend` or `apply` on this Deployment, trusting its minute of history."""
        source = ("--prometheus", self.lab.prometheus, "--no-cache")
        window = ("--history=10m", "--min-history=20s")
        selection = ("-n", NAMESPACE, f"deployment/{self.name}")
        return self.trimtab(command, *selection, *source, *window, *words)

    def wait_for_history(self):
        metrics = ("container_memory_working_set_bytes", "container_cpu_usage_seconds_total", "up")
        common.wait_for(
            f"the history of {self.name}",
            lambda: all(len(self.samples(metric)) >= 4 for metric in metrics),
            240,
            3,
        )

    def logs(self, pod):
        return self._api.text(f"/api/v1/namespaces/{NAMESPACE}/pods/{pod['metadata']['name']}/log")
