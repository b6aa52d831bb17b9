import json
import subprocess

import pytest

from benchmarks.fleet.servers import program
from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.features.apply.shop import Shop


@pytest.fixture(scope="package")
def plain_kubeconfig(api_server, tmp_path_factory):
    """Through `kubectl proxy`: TLS handshakes would take most of these tests' time."""
    argv = [program("kubectl"), "--kubeconfig", api_server.kubeconfig, "proxy", "--port=0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            cluster = {"server": f"http://{proxy.stdout.readline().split()[-1]}"}
            config = {"current-context": "c", "clusters": [{"name": "c", "cluster": cluster}]}
            config["contexts"] = [{"name": "c", "context": {"cluster": "c"}}]
            file = tmp_path_factory.mktemp("proxy") / "kubeconfig"
            file.write_text(json.dumps(config))
            yield file
        finally:
            proxy.kill()


@pytest.fixture
def new_shop(api_server, plain_kubeconfig, run, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("KUBECONFIG", str(plain_kubeconfig))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TRIMTAB_MAX_RESTARTS", "10000")  # the tests share one ledger
    monkeypatch.setenv("TRIMTAB_MAX_RESIZES_PER_NODE", "10000")
    monkeypatch.setattr("trimtab.features.apply.workflow.execution._POLL_SECONDS", (0.03,))
    return lambda: Shop(api_server, run, tmp_path)


@pytest.fixture
def shop(new_shop):
    return new_shop()
