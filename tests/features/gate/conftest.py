import pytest

from tests.cli.conftest import config, run  # noqa: F401 (fixtures)
from tests.features.gate.helpers import Cluster
from tests.usage.live import fake


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """One node, n1, whose pod dns-1 in kube-system uses 200m and 20Mi."""
    with fake.serving() as api:
        monkeypatch.setenv("KUBECONFIG", str(api.kubeconfig(tmp_path)))
        scripted = Cluster(api)
        scripted.add("n1", ("kube-system", "dns-1", "dns", 0.2))
        yield scripted
