"""The lab's folder layout, its addresses and a few shared routines."""

import json
import os
import ssl
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]

# These addresses exist only inside a lab's own network namespaces, so labs can share them.
HUB_IP = "10.77.0.1"
POD_RANGE = "10.244.0.0/16"
SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_IP = "10.96.0.1"
API_PORT = 6443
KUBELET_PORT = 10250
PROMETHEUS_PORT = 9090
METRICS_API_PORT = 4443
STATE_METRICS_PORT = 8080

PAUSE_IMAGE = "localhost/pause:lab"
BUSYBOX_IMAGE = "localhost/busybox:lab"


class LabError(Exception):
    """A failure to show without a traceback."""


@dataclass(frozen=True)
class Node:
    index: int

    @property
    def name(self) -> str:
        return f"node-{self.index}"

    @property
    def ip(self) -> str:
        return f"10.77.0.{10 + self.index}"

    @property
    def pod_range(self) -> str:
        return f"10.244.{self.index}.0/24"


@dataclass(frozen=True)
class Lab:
    dir: Path

    @property
    def state_file(self) -> Path:
        return self.dir / "lab.json"

    @property
    def state(self) -> Json:
        state: Json = json.loads(self.state_file.read_text())
        return state

    @property
    def nodes(self) -> list[Node]:
        return [Node(index + 1) for index in range(self.state["nodes"])]

    @property
    def data(self) -> Path:
        """Everything that `down` deletes."""
        return self.dir / "data"

    @property
    def logs(self) -> Path:
        return self.dir / "logs"

    @property
    def pki(self) -> Path:
        return self.data / "pki"

    @property
    def kubeconfig(self) -> Path:
        return self.dir / "kubeconfig"

    @property
    def pid_file(self) -> Path:
        return self.data / "hub.pid"

    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.pki / "ca.crt")
        context.load_cert_chain(self.pki / "admin.crt", self.pki / "admin.key")
        return context


class Client:
    """Minimal HTTP client that ignores proxy settings."""

    def __init__(self, base: str, tls: ssl.SSLContext | None = None, timeout: float = 30) -> None:
        self.base = base
        self._timeout = timeout
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )

    def text(self, path: str, body: Json | None = None) -> str:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.base + path, data, {"Content-Type": "application/json"}
        )
        with self._opener.open(request, timeout=self._timeout) as response:
            return str(response.read().decode())

    def json(self, path: str, body: Json | None = None) -> Json:
        reply: Json = json.loads(self.text(path, body))
        return reply


def run(*argv: object, stdin: str | None = None) -> str:
    words = [str(word) for word in argv]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise LabError(f"{' '.join(words)}: {done.stderr.strip()}")
    return done.stdout


def wait_for(
    what: str, probe: Callable[[], T | None], seconds: float = 90, step: float = 0.25
) -> T:
    """Poll until `probe` gives a true value. Network errors and missing keys mean "not yet"."""
    deadline = time.monotonic() + seconds
    last = ""
    while time.monotonic() < deadline:
        try:
            if value := probe():
                return value
        except (OSError, LookupError) as error:
            last = f" (last error: {error!r})"
        time.sleep(step)
    raise LabError(f"gave up after {seconds:.0f}s waiting for {what}{last}")


def write_json(path: Path, content: object) -> Path:
    """Write JSON, which also serves wherever YAML is expected."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1) + "\n")
    return path


def flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def module(name: str, *args: object) -> list[str]:
    """The command that runs one module of this package; needs the PYTHONPATH set by `up`."""
    return [sys.executable, "-B", "-m", f"kubelab.{name}", *map(str, args)]


class Supervisor:
    """Process 1 of a PID namespace: when it exits, the kernel ends everything in there."""

    def __init__(self, lab: Lab) -> None:
        self._logs = lab.logs
        self._children: dict[int, tuple[str, subprocess.Popen[bytes]]] = {}

    def start(self, name: str, argv: list[str], pass_fds: tuple[int, ...] = ()) -> None:
        with (self._logs / f"{name}.log").open("ab") as log:
            child = subprocess.Popen(argv, stdout=log, stderr=log, pass_fds=pass_fds)
        self._children[child.pid] = (name, child)

    def wait_for(self, what: str, probe: Callable[[], object]) -> None:
        def guarded() -> object:
            for name, child in self._children.values():
                if child.poll() is not None:
                    sys.exit(f"{name} exited, see {name}.log")
            return probe()

        wait_for(what, guarded)

    def watch(self) -> None:
        """Reap orphans until one of the started programs exits."""
        while (pid := os.wait()[0]) not in self._children:
            pass
        name = self._children[pid][0]
        sys.exit(f"{name} exited, see {name}.log")
