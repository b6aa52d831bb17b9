"""These tests have an API server of their own, as they pause it, restart it and count steps."""

import itertools
from types import SimpleNamespace

import pytest

from benchmarks.fleet.servers import KUBERNETES_PROGRAMS, free_ports
from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.cluster.guard import proxy as proxies
from tests.cluster.guard.cluster import Space

_numbers = itertools.count()


@pytest.fixture(scope="session")
def own_server(_servers):
    with _servers._servers(*KUBERNETES_PROGRAMS) as servers:
        ports = free_ports(3)
        api = servers.kubernetes(*ports)
        yield SimpleNamespace(
            api=api,
            kubeconfig=servers.root / "kubeconfig",
            process=lambda: servers.process("kube-apiserver"),
            start=lambda: servers.kubernetes(*ports).client.close(),
        )
        api.client.close()


@pytest.fixture
def new_space(own_server, monkeypatch):
    """Each new one starts from a cluster with no state."""
    monkeypatch.setenv("KUBECONFIG", str(own_server.kubeconfig))
    monkeypatch.setenv("COLUMNS", "80")
    for module in ("api", "writing"):
        monkeypatch.setattr(f"trimtab.cluster.client.{module}.BACKOFF_SECONDS", (0.001,) * 4)
    api = own_server.api

    def new():
        for item in api.send("GET", "/api/v1/configmaps?labelSelector=trimtab.dev/state")["items"]:
            path = "/api/v1/namespaces/{namespace}/configmaps/{name}".format_map(item["metadata"])
            api.send("DELETE", path)
        for kind in ("clusterrolebindings", "clusterroles"):
            path = f"/apis/rbac.authorization.k8s.io/v1/{kind}?labelSelector=trimtab.dev/state"
            api.send("DELETE", path)
        return Space(api, own_server.kubeconfig, f"shop-{next(_numbers)}")

    return new


@pytest.fixture
def space(new_space):
    return new_space()


@pytest.fixture
def proxy(own_server, tmp_path):
    with proxies.running(own_server.api.client, tmp_path / "proxy") as running:
        yield running
