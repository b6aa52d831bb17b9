"""Runs operators in processes of their own, each behind a proxy that records its requests."""

import contextlib
import functools
import json
import subprocess
import sys
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.guard import proxy as proxies

LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/trimtab"


def eventually(find, seconds=90):
    started = time.monotonic()
    while not (found := find()):
        waited = time.monotonic() - started
        assert waited < seconds, "it did not happen in time"
        time.sleep(min(0.2 + waited / 10, 0.5))
    return found


class _Handler(proxies._Handler):
    """Passes watches on as they come."""

    def do_GET(self):
        if "watch=" not in self.path:
            return super().do_GET()
        proxy, self.close_connection = self.server, True
        with proxy.streams.stream("GET", proxy.rewrite(self.path), timeout=None) as reply:
            proxy.watches.append((self.path, self.connection))
            self.send_response_only(reply.status_code)
            self.end_headers()
            for chunk in reply.iter_bytes():
                self.wfile.write(chunk)


@contextlib.contextmanager
def proxied(cluster, folder):
    with proxies.running(cluster.api.client, folder / "kubeconfig") as proxy:
        proxy.RequestHandlerClass, proxy.streams = _Handler, cluster.streams
        proxy.rewrite, proxy.watches, proxy.answer = str, [], cluster.stage.answer
        yield proxy


class Replica:
    def __init__(self, cluster, folder, *flags):
        folder.mkdir(exist_ok=True)
        self.name, self._log = folder.name, folder / "log"
        self._stack = contextlib.ExitStack()
        self.proxy = self._stack.enter_context(proxied(cluster, folder))
        own = {"kubeconfig": self.proxy.kubeconfig, "identity": self.name, "listen": "127.0.0.1:0"}
        own |= {"cache-dir": folder / "cache", "data-dir": folder / "data"}
        own |= {"lease": "default/trimtab", "lease-duration": "6s", "interval": "2s"}
        words = [*(f"--{name}={value}" for name, value in own.items()), *map(str, flags)]
        with self._log.open("w") as log:
            command = [sys.executable, "-m", "trimtab", "operator", "--history=6h", *words]
            self.process = subprocess.Popen(command, stderr=log)

    def close(self):
        self.process.kill()
        self.process.wait()
        self._stack.close()
        print(self._log.read_text()[-3000:])

    def logged(self, event, **facts):
        """Returns the matching log entries. It fails if any line is not JSON."""
        lines = map(json.loads, self._log.read_text().split("\n")[:-1])
        return [each for each in lines if (facts | {"event": event}).items() <= each.items()]

    def get(self, path):
        return self._client.get(path)

    @functools.cached_property
    def _client(self):
        port = eventually(lambda: self.logged("started"))[0]["port"]
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, verify=False)
        return self._stack.enter_context(client)

    def metric(self, name, **labels):
        lines = self.get("/metrics").text.splitlines()
        own = "\n".join(line for line in lines if line.startswith(f"trimtab_{name}"))
        families = text_string_to_metric_families(own)
        samples = (sample for family in families for sample in family.samples)
        return next((s.value for s in samples if s[:2] == (f"trimtab_{name}", labels)), None)

    def writes(self, since=0):
        """Returns the replica's writes, except those to the Lease."""
        asked = self.proxy.requests[since:]
        return [each for each in asked if each.writes and "/leases" not in each.path]

    def finish_passes(self, count):
        """Waits until that many full sizing passes have begun and ended."""
        before = len(self.logged("sized", full=True))
        eventually(lambda: len(self.logged("sized", full=True)) > before + count)
