"""A proxy in front of the real API server, for the faults and the times that it cannot play."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@dataclass
class Request:
    method: str
    path: str
    body: bytes
    media: str
    upstream: httpx.Client

    @property
    def writes(self):
        return self.method != "GET" and not ("dryRun" in self.path or "/selfsubject" in self.path)

    def forward(self):
        headers = {"Content-Type": self.media}
        return self.upstream.request(self.method, self.path, content=self.body, headers=headers)


def failure(status, message="injected"):
    return httpx.Response(status, json={"kind": "Status", "message": message})


class Proxy(ThreadingHTTPServer):
    """`answer` takes a Request and gives a response, or None to drop the connection."""

    def __init__(self, upstream, kubeconfig):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.kubeconfig = upstream, kubeconfig
        self.answer, self.requests = Request.forward, []
        self.ahead = 0  # seconds, of the server's clock
        config = {
            "current-context": "proxy",
            "clusters": [
                {"name": "c", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}
            ],
            "contexts": [{"name": "proxy", "context": {"cluster": "c"}}],
        }
        kubeconfig.write_text(json.dumps(config))

    def on_write(self, part, fault, times=1):
        """Gives `fault` the first writes whose path has `part`. The list holds those it got."""
        hit = []

        def answer(request):
            if request.writes and part in request.path and len(hit) < times:
                hit.append(request)
                return fault(request)
            return request.forward()

        self.answer = answer
        return hit

    def handle_error(self, *_):
        pass  # a client that is killed breaks its connection


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        media = self.headers.get("Content-Type", "")
        request = Request(self.command, self.path, body, media, proxy.upstream)
        proxy.requests.append(request)
        reply = proxy.answer(request)
        if reply is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status_code)
        self.send_header("Date", self.date_time_string(time.time() + proxy.ahead))
        self.send_header("Content-Length", len(reply.content))
        self.end_headers()
        self.wfile.write(reply.content)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET


@contextlib.contextmanager
def running(upstream, kubeconfig):
    with Proxy(upstream, kubeconfig) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def _after_landing(reply):
    def fault(request):
        request.forward()
        return reply

    return fault


FAULTS = {
    "409": lambda request: failure(409),
    "429": lambda request: failure(429),
    "503": lambda request: failure(503),
    "dropped": lambda request: None,
    "500 after landing": _after_landing(failure(500)),
    "dropped after landing": _after_landing(None),
}
