"""A relay in front of a real metrics store, for the faults and gateways that it cannot play."""

import contextlib
import json
import re
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import httpx


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    sized: bool = True  # False leaves out Content-Length, so that closing the connection ends it

    def with_fields(self, **fields):
        return Reply(self.status, json.dumps(json.loads(self.body) | fields).encode(), self.headers)


def frames_of(body):
    """Splits the reply to a streamed remote read. A frame is its size, a checksum and its data."""
    frames = []
    while body:
        digits = 1 + next(at for at, byte in enumerate(body) if byte < 0x80)
        end = digits + 4 + sum((byte & 0x7F) << 7 * at for at, byte in enumerate(body[:digits]))
        frames.append(body[:end])
        body = body[end:]
    return frames


def error(status, text, **headers):
    """In Prometheus's form."""
    body = json.dumps({"status": "error", "errorType": "execution", "error": text}).encode()
    return Reply(status, body, {name.replace("_", "-"): value for name, value in headers.items()})


@dataclass
class Request:
    method: str
    path: str
    query: str
    headers: Message
    body: bytes
    upstream: httpx.Client
    stopping: threading.Event
    running: int  # at its arrival, itself included
    status: int | None = None  # of the reply; None if there was none

    @property
    def route(self):
        return self.path.rpartition("/api/v1/")[2]

    def param(self, name):
        return parse_qs(self.query).get(name, [""])[0]

    @property
    def seconds(self):
        """The length of the range that a query or a list of series asks for."""
        if self.route == "series":
            return int(self.param("end")) - int(self.param("start"))
        match = re.search(r"\[([0-9]+)s\]$", self.param("query"))
        return int(match[1]) if match else 0

    def forward(self, prefix="", to=""):
        """The real store's reply, with `prefix` taken off the path. `to` is another store's URL."""
        url = f"{to}{self.path.removeprefix(prefix)}?{self.query}"
        real = self.upstream.request(self.method, url, content=self.body)
        return Reply(real.status_code, real.content, {"Content-Type": real.headers["Content-Type"]})

    def hang(self, seconds):
        """Stays silent, and then drops the connection."""
        self.stopping.wait(seconds)


class Relay(ThreadingHTTPServer):
    """`answer` takes a Request and gives a Reply, or None to drop the connection."""

    request_queue_size = 64

    def __init__(self, upstream, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream, self.answer = upstream, answer
        self.requests, self.running = [], 0
        self.lock, self.stopping = threading.Lock(), threading.Event()

    def to(self, route):
        return [request for request in self.requests if request.route == route]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        relay = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        with relay.lock:
            relay.running += 1
            context = (relay.upstream, relay.stopping, relay.running)
            request = Request(self.command, path, query, self.headers, body, *context)
            relay.requests.append(request)
        try:
            reply = relay.answer(request)
        finally:
            with relay.lock:
                relay.running -= 1
        if reply:
            request.status = reply.status
            with contextlib.suppress(ConnectionError):
                self.send_response(reply.status)
                length = {"Content-Length": len(reply.body)} if reply.sized else {}
                for name, value in (reply.headers | length).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def relay(store_url, answer=Request.forward):
    with (
        httpx.Client(base_url=store_url, timeout=60, trust_env=False, verify=False) as upstream,
        Relay(upstream, answer) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()
