"""A scripted API server, for the faults that the lab cannot play: hangs, gaps and wrong clocks."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NODES, PODS = "/api/v1/nodes", "/api/v1/pods"
NODE_METRICS, POD_METRICS = (f"/apis/metrics.k8s.io/v1beta1/{each}" for each in ("nodes", "pods"))


def stamp(ago=0):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - ago))


def summary_path(name):
    return f"{NODES}/{name}/proxy/stats/summary"


def node(name, uid="", **status):
    status = {"allocatable": {"cpu": "4", "memory": "16Gi"}} | status
    return {"metadata": {"name": name, "uid": uid or name}, "status": status}


def node_metrics(name, ago=0, **usage):
    return {"metadata": {"name": name}, "timestamp": stamp(ago), "usage": usage}


def measured(cores=0.5, memory=2**30, ago=0):
    cpu = {"time": stamp(ago), "usageNanoCores": int(cores * 1e9), "usageCoreNanoSeconds": 10**9}
    return {"cpu": cpu, "memory": {"time": stamp(ago), "workingSetBytes": memory}}


def summary(name, *containers, ago=0):
    pod = {"podRef": {"namespace": "shop", "name": f"on-{name}"}, "containers": containers}
    return {"node": {"nodeName": name, **measured(ago=ago)}, "pods": [pod]}


def trimtab(*words):
    command = [sys.executable, "-m", "trimtab", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)


class Api(ThreadingHTTPServer):
    """A reply is an object, a list of items, a status, or a function that gives one of those."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.asked, self.credentials = {}, [], []
        self.behind = 0  # seconds, of its clock
        self.closing = threading.Event()

    def hang(self):
        self.closing.wait()
        return 500

    def kubeconfig(self, folder):
        config = {
            "clusters": [{"name": "fake", "cluster": {"server": self.url}}],
            "contexts": [{"name": "fake", "context": {"cluster": "fake"}}],
            "current-context": "fake",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        return folder / "kubeconfig"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append(path)
        self.server.credentials.append(self.headers.get("Authorization"))
        reply = self.server.replies.get(path, 404)
        reply = reply() if callable(reply) else reply
        status, body = (reply, {"message": "refused"}) if isinstance(reply, int) else (200, reply)
        data = json.dumps({"items": body} if isinstance(body, list) else body).encode()
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def date_time_string(self, timestamp=None):
        return formatdate(time.time() - self.server.behind, usegmt=True)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(tls=None):
    with Api() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
