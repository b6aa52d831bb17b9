"""Gives the operator's tests a real Prometheus, and an API server of their own to restart.

The simulated cluster of the rebalancer's tests stands in for metrics-server, the controllers and
the scheduler.
"""

import contextlib
import itertools
import ssl
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from benchmarks.fleet.servers import KUBERNETES_PROGRAMS, free_ports
from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.features.rebalance.stage import Stage
from tests.operator.replicas import Replica, eventually
from tests.support import history
from trimtab.base.times import HOUR

CRDS = Path(__file__).parents[2] / "charts/trimtab/crds"
OURS = "/apis/trimtab.dev/v1"
NAMESPACES = ("team", "other")


class Cluster:
    def __init__(self, servers, as_server):
        self.servers, self.ports = servers, free_ports(3)
        self.api = self.start()
        self.kubectl = as_server(self.api, servers.root).kubectl
        self.streams = httpx.Client(
            base_url=self.api.server,
            headers=self.api.client.headers,
            verify=ssl.create_default_context(cafile=servers.root / "certs/apiserver.crt"),
            limits=httpx.Limits(max_connections=None),
        )
        self.stage = Stage(self.api, SimpleNamespace(ahead=0))
        self.stage.nodes("a", "b", "c")
        self.kubectl("create", "-f", CRDS)
        eventually(lambda: str(self.find(OURS)).count("shortNames") == 3)
        eventually(lambda: "ttrec" in self.kubectl("api-resources", "--api-group=trimtab.dev"))
        for name in (*NAMESPACES, "shop"):
            self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        for name in NAMESPACES:
            self.deploy(name, "api")

    def start(self):
        return self.servers.kubernetes(*self.ports)

    def deploy(self, namespace, name):
        sizes = {"requests": {"cpu": "1", "memory": "1Gi"}}
        self.api.create(history.manifest(namespace, f"Deployment/{name}", resources=sizes))

    def find(self, path):
        reply = self.api.client.get(path)
        return reply.json() if reply.is_success else {}

    def advice(self, namespace="team", name="api"):
        path = f"{OURS}/namespaces/{namespace}/recommendations/deployment-{name}"
        return self.find(path).get("status")

    def cpu(self, namespace="team", name="api"):
        advice = self.advice(namespace, name)
        return advice and advice["containers"][0]["recommended"]["requests"]["cpu"]

    def policy(self, spec, name="own"):
        self._put(f"{OURS}/namespaces/team/policies", "Policy", name, spec)

    def cluster_policy(self, **spec):
        spec = {"defaults": {"minHistory": "1h"}} | spec
        self._put(f"{OURS}/clusterpolicies", "ClusterPolicy", "default", spec)

    def status(self, name=None):
        """Returns a policy's status with its conditions by type, or {} if it is out of date."""
        where = f"namespaces/team/policies/{name}" if name else "clusterpolicies/default"
        found = self.find(f"{OURS}/{where}")
        status = found.get("status", {})
        if status.get("observedGeneration") != found["metadata"]["generation"]:
            return {}
        return status | {each["type"]: each for each in status["conditions"]}

    def reason(self, type, name=None):
        return self.status(name).get(type, {}).get("reason")

    def _put(self, path, kind, name, spec):
        item = {"apiVersion": "trimtab.dev/v1", "kind": kind, "metadata": {"name": name}}
        self.api.client.patch(
            f"{path}/{name}?fieldManager=test&force=true",
            json=item | {"spec": spec},
            headers={"Content-Type": "application/apply-patch+yaml"},
        ).raise_for_status()


@pytest.fixture(scope="session")
def cluster(_servers):
    with _servers._servers(*KUBERNETES_PROGRAMS, "kubectl") as servers:
        made = Cluster(servers, _servers.ApiServer)
        with contextlib.closing(made.api.client), made.streams:
            yield made


@pytest.fixture(scope="session")
def prometheus(_servers):
    now, pod = int(time.time() * 1000), "api-7d9f8c6b54-x2x4z"
    times = history.scrapes(now - 5 * HOUR, now - 10_000)
    series = []
    for name in NAMESPACES:
        series += history.container(name, pod, times, cores=0.2, memory=100 * history.MI)
        series += history.owners(name, pod, times, "Deployment/api")
    with _servers.prometheus_with(series) as running:
        yield running


class Replicas:
    def __init__(self, cluster, folder, *flags):
        self._cluster, self._folder, self._flags = cluster, folder, flags
        self._numbers, self.all = itertools.count(), []

    def running(self, count):
        alive = [each for each in self.all if each.process.poll() is None]
        for _ in range(count - len(alive)):
            folder = self._folder / f"replica-{next(self._numbers)}"
            alive.append(Replica(self._cluster, folder, *self._flags))
            self.all.append(alive[-1])
        return alive

    def leader(self):
        alive = self.running(1)
        return eventually(lambda: next((e for e in alive if e.metric("history_loaded")), None))

    def pair(self):
        """Returns the leader and a standby."""
        alive, leader = self.running(2), self.leader()
        [standby] = set(alive) - {leader}
        eventually(lambda: standby.get("/readyz").is_success)
        return leader, standby


@pytest.fixture(scope="module")
def replicas(cluster, prometheus, tmp_path_factory):
    flags = f"--prometheus={prometheus.url}", "--allow=rebalance", "--allow=pressure"
    made = Replicas(cluster, tmp_path_factory.mktemp("operators"), *flags)
    yield made
    for each in made.all:
        each.close()
