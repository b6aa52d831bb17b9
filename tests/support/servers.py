"""Real servers for tests, as context managers. conftest.py offers each as a fixture.

All use free loopback ports and temporary folders. Where a server cannot run, the test is skipped,
or fails if TRIMTAB_REQUIRE_LAB=1. A test that reaches these through a fixture of its own needs an
explicit `pytest.mark.lab`.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import pytest
from numpy.typing import ArrayLike

from benchmarks.fleet import build, victoria
from benchmarks.fleet.api import Api
from benchmarks.fleet.blocks import Tsdb
from benchmarks.fleet.common import FleetError, Floats, Ints, Json, Labels
from benchmarks.fleet.servers import KUBERNETES_PROGRAMS, Servers, free_ports, program
from tests.lab.kubelab import cgroups, tools
from tests.lab.kubelab.common import LabError

CLUSTER = Path(__file__).parent.parent / "lab" / "cluster"
SMALL_FLEET = build.Recipe(containers=60, days=3)

Series = tuple[str, Labels, ArrayLike, ArrayLike]  # name, labels, times in ms, values


class Kubectl:
    kubeconfig: Path

    def kubectl(self, *args: object, stdin: str | None = None) -> str:
        cache = self.kubeconfig.parent / "kubectl-cache"
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={cache}"]
        return _run(program("kubectl"), *options, *args, stdin=stdin)

    def apply(self, *manifests: Json) -> str:
        items = {"apiVersion": "v1", "kind": "List", "items": manifests}
        return self.kubectl("apply", "-f", "-", stdin=json.dumps(items))


@dataclass
class Lab(Kubectl):
    kubeconfig: Path
    prometheus: str

    def load(self, archive: Path, node: str) -> None:
        """Imports an image into one node."""
        where = ("--dir", self.kubeconfig.parent, "--node", node)
        _run(sys.executable, CLUSTER, "load", *where, archive)

    def scrape(self, address: str, job: str, **labels: str) -> None:
        """Makes this the one target of a job in the lab's Prometheus."""
        target = {"targets": [address], "labels": {"job": job, **labels}}
        self._targets_file(job).write_text(json.dumps([target]))

    def stop_scraping(self, job: str) -> None:
        self._targets_file(job).unlink(missing_ok=True)

    def _targets_file(self, job: str) -> Path:
        return self.kubeconfig.parent / "data" / f"{job}.targets.json"


class ApiServer(Kubectl):
    """`create` and `patch` raise benchmarks.fleet.api.ApiError with the server's message."""

    def __init__(self, api: Api, root: Path) -> None:
        self._api = api
        self.kubeconfig = root / "kubeconfig"
        self.server = api.server
        self.create = api.create
        self.patch = api.patch

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """A kubeconfig with a real token. The account is created if it does not exist."""
        metadata = {"namespace": namespace, "name": service_account}
        self._api.ensure({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        token = self._api.send("POST", path, {"spec": {}})["status"]["token"]
        file = self.kubeconfig.with_name(f"kubeconfig.{namespace}.{service_account}")
        return self._api.write_kubeconfig(file, service_account, token)


@dataclass
class Fleet:
    kubeconfig: Path
    prometheus: str
    truth: Json
    api: ApiServer
    root: Path


class MetricsServer:
    def __init__(self, servers: Servers, name: str, url: str) -> None:
        self._servers = servers
        self.url, self.root = url, servers.root
        self.pid = int((servers.root / f"{name}.pid").read_text())

    def kill(self) -> None:
        """End it at once, as a crash would."""
        self._servers.stop(grace_seconds=0)


@contextlib.contextmanager
def lab(nodes: int = 2, image_fs_mib: int = 512) -> Iterator[Lab]:
    """Nodes with real kubelets. See tests/lab/README.md."""
    require_lab()
    with contextlib.ExitStack() as stack:
        # The lab is detached, so a terminated test run must still get to take it down.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, previous)
        root = stack.enter_context(_folder())
        stack.callback(_run, sys.executable, CLUSTER, "down", "--dir", root)
        sizes = (f"--nodes={nodes}", f"--image-fs={image_fs_mib}")
        _run(sys.executable, CLUSTER, "up", "--dir", root, *sizes)
        yield Lab(root / "kubeconfig", json.loads((root / "lab.json").read_text())["prometheus"])


def require_lab() -> None:
    if sys.platform != "linux" or os.geteuid():
        _unavailable("the lab needs root on Linux")
    try:
        tools.require(with_nodes=True)
        cgroups.plan("probe")
    except LabError as error:
        _unavailable(str(error))


def require_runtimes() -> None:
    try:
        tools.require_runtimes()
    except LabError as error:
        _unavailable(str(error))


def require_program(name: str) -> str:
    try:
        return program(name)
    except FleetError as error:
        _unavailable(str(error))


def require_gitea() -> Path:
    if not (path := tools.gitea_bin_dir() / "gitea").exists():
        _unavailable("gitea is not installed: run `tests/lab/cluster install`")
    return path


@contextlib.contextmanager
def oldest_programs() -> Iterator[None]:
    """Makes the servers, labs and Helm that start inside it the oldest versions that we support."""
    with pytest.MonkeyPatch.context() as patch:
        if not (folder := tools.oldest_bin_dir()).exists():
            _unavailable(
                f"Kubernetes {tools.OLDEST[0]} is missing: run `tests/lab/cluster install`"
            )
        patch.setenv("TRIMTAB_LAB_BIN", str(folder))
        yield


@contextlib.contextmanager
def api_server() -> Iterator[ApiServer]:
    """etcd and kube-apiserver alone: with no controllers, objects stay as they were written."""
    with _servers(*KUBERNETES_PROGRAMS, "kubectl") as servers:
        api = servers.kubernetes(*free_ports(3))
        with contextlib.closing(api.client):
            yield ApiServer(api, servers.root)


@contextlib.contextmanager
def fleet(recipe: build.Recipe = SMALL_FLEET) -> Iterator[Fleet]:
    """A simulated fleet with known answers. See benchmarks/README.md."""
    with _servers(*KUBERNETES_PROGRAMS, "kubectl", "prometheus") as servers:
        api, prometheus, truth = build.serve(servers, free_ports(4), recipe)
        with contextlib.closing(api.client):
            server = ApiServer(api, servers.root)
            yield Fleet(server.kubeconfig, prometheus, truth, server, servers.root)


@contextlib.contextmanager
def prometheus_with(
    series: Iterable[Series], flags: Sequence[str] = (), config: Json | str | None = None
) -> Iterator[MetricsServer]:
    """A Prometheus that holds these series. `config` is its configuration, as a dict or YAML."""
    with _servers("prometheus") as servers:
        if arrays := list(_as_arrays(series)):
            start = min(int(times[0]) for _, _, times, _ in arrays)
            end = max(int(times[-1]) for _, _, times, _ in arrays) + 1
            tsdb = Tsdb(servers.root / "tsdb", start, end)
            for each in arrays:
                tsdb.add(*each)
            tsdb.close()
        url = servers.prometheus(*free_ports(1), flags, config)
        yield MetricsServer(servers, "prometheus", url)


@contextlib.contextmanager
def victoria_with(series: Iterable[Series], flags: Sequence[str] = ()) -> Iterator[MetricsServer]:
    """A single-node VictoriaMetrics that holds these series."""
    with _servers("victoria-metrics") as servers:
        url = servers.victoria(*free_ports(1), flags)
        victoria.write(url, _as_arrays(series))
        yield MetricsServer(servers, "victoria-metrics", url)


def copy_to_victoria(source: Fleet | MetricsServer, target: MetricsServer) -> None:
    """Copy the series that sizing reads from a Prometheus's blocks."""
    victoria.copy_blocks(source.root / "tsdb", target.url)


def _as_arrays(series: Iterable[Series]) -> Iterator[tuple[str, Labels, Ints, Floats]]:
    """The block writer checks nothing, so a slip in a test's data is caught here."""
    seen = set()
    for name, labels, times_ms, values in series:
        labels = {label: text for label, text in labels.items() if text}
        times = np.array(times_ms, np.int64)
        if (key := (name, frozenset(labels.items()))) in seen:
            raise ValueError(f"{name}{labels} is given twice")
        if (np.diff(times) <= 0).any() or (times < 0).any():
            raise ValueError(f"the times of {name}{labels} must rise, from zero or later")
        seen.add(key)
        if len(times):
            yield name, labels, times, np.full(times.shape, values, np.float64)


def _unavailable(reason: str) -> NoReturn:
    if os.environ.get("TRIMTAB_REQUIRE_LAB") == "1":
        pytest.fail(f"TRIMTAB_REQUIRE_LAB=1, but {reason}", pytrace=False)
    pytest.skip(reason)


@contextlib.contextmanager
def _folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="trimtab-test-") as name:
        yield Path(name).resolve()


@contextlib.contextmanager
def _servers(*programs: str) -> Iterator[Servers]:
    for name in programs:
        require_program(name)
    with _folder() as root:
        servers = Servers(root)
        try:
            yield servers
        finally:
            servers.stop(grace_seconds=0)


def _run(*argv: object, stdin: str | None = None) -> str:
    words = [str(word) for word in argv]
    done = subprocess.run(words, input=stdin or "", capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)}: {done.stderr.strip()}")
    return done.stdout
