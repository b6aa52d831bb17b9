"""The real HPA controller on a real API server, fed by metrics APIs that the test controls.

No other controller runs, so pods and statuses stay as they were written.
"""

import contextlib
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import trustme

from benchmarks.fleet.common import HOST
from benchmarks.fleet.servers import KUBERNETES_PROGRAMS, Servers, free_ports, program
from tests.support import servers as support

MANAGER = "kube-controller-manager"
GROUPS = {
    "metrics.k8s.io": "v1beta1",
    "custom.metrics.k8s.io": "v1beta2",
    "external.metrics.k8s.io": "v1beta1",
}
LIST_KINDS = dict(
    zip(GROUPS, ("PodMetricsList", "MetricValueList", "ExternalMetricValueList"), strict=True)
)


class _Servers(Servers):
    def _start(self, name, argv, *ports):
        if name == "kube-apiserver":  # it must reach the metrics APIs directly
            argv = [word for word in argv if not word.startswith("--egress")]
            argv.append("--feature-gates=HPAConfigurableTolerance=true,HPAScaleToZero=true")
        super()._start(name, argv, *ports)


class Adapter(ThreadingHTTPServer):
    """Serves `items[group, path under the namespace]`, filtered by equalities in labelSelector."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        trustme.CA().issue_cert("localhost").configure_cert(context)
        self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.items = {}
        self.before_answer = lambda path, labels: None

    def handle_error(self, request, client_address):
        """The API server hangs up when it is stopped."""

    def answer(self, url):
        _, _, group, version, *rest = unquote(url.path).split("/", 4) + [""] * 3
        if group not in GROUPS:
            return None
        if not rest[0]:
            pods = {"name": "pods", "namespaced": True, "kind": "Any", "verbs": ["get", "list"]}
            listed = {"groupVersion": f"{group}/{version}", "resources": [pods]}
            return {"kind": "APIResourceList", "apiVersion": "v1", **listed}
        path = rest[0].removeprefix("namespaces/")
        selector = parse_qs(url.query).get("labelSelector", [""])[0]
        labels = dict(clause.split("=") for clause in selector.split(",") if clause)
        self.before_answer(path, labels)
        if (group, path) not in self.items:
            return None
        items = [item for own, item in self.items[group, path] if labels.items() <= own.items()]
        kind = {"kind": LIST_KINDS[group], "apiVersion": f"{group}/{version}"}
        return {**kind, "metadata": {}, "items": items}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        answer = self.server.answer(urlsplit(self.path))
        absent = {"kind": "Status", "apiVersion": "v1", "code": 404, "message": "no such metric"}
        body = json.dumps(answer or absent).encode()
        self.send_response(200 if answer else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ControlPlane(support.ApiServer):
    def __init__(self, servers, api, adapter):
        super().__init__(api, servers.root)
        self._servers, self.client, self.send, self.adapter = servers, api.client, api.send, adapter

    @contextlib.contextmanager
    def controller(self, sync, downscale_window):
        flags = [
            f"--kubeconfig={self.kubeconfig}",
            "--controllers=horizontal-pod-autoscaler-controller",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
            "--feature-gates=HPAConfigurableTolerance=true,HPAScaleToZero=true",
            "--concurrent-horizontal-pod-autoscaler-syncs=20",
            f"--horizontal-pod-autoscaler-sync-period={sync}",
            f"--horizontal-pod-autoscaler-downscale-stabilization={downscale_window}",
        ]
        self._servers._start(MANAGER, [program(MANAGER), *flags])
        try:
            yield
        finally:
            child = self._servers._children.pop(MANAGER)
            child.kill()
            child.wait()

    def register(self, group):
        service = {"namespace": "default", "name": "adapter", "port": self.adapter.server_port}
        spec = {"group": group, "version": GROUPS[group], "service": service}
        spec |= {"insecureSkipTLSVerify": True, "groupPriorityMinimum": 100, "versionPriority": 100}
        kind = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
        self.create({**kind, "metadata": {"name": f"{GROUPS[group]}.{group}"}, "spec": spec})
        deadline = time.monotonic() + 60
        while not self.client.get(f"/apis/{group}/{GROUPS[group]}").is_success:
            assert time.monotonic() < deadline
            time.sleep(0.1)


@contextlib.contextmanager
def control_plane():
    with support._servers(*KUBERNETES_PROGRAMS, MANAGER) as plain, Adapter() as adapter:
        threading.Thread(target=adapter.serve_forever, daemon=True).start()
        servers = _Servers(plain.root)
        try:
            api = servers.kubernetes(*free_ports(3))
            plane = ControlPlane(servers, api, adapter)
            spec = {"type": "ExternalName", "externalName": HOST}
            kind = {"apiVersion": "v1", "kind": "Service"}
            plane.create({**kind, "metadata": {"name": "adapter"}, "spec": spec})
            for group in GROUPS:
                plane.register(group)
            with contextlib.closing(api.client):
                yield plane
        finally:
            servers.stop(grace_seconds=0)
            adapter.shutdown()
