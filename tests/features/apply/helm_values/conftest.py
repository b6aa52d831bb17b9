import pytest

from tests.cli.conftest import run  # noqa: F401
from tests.features.apply.gitops.conftest import folder  # noqa: F401
from tests.features.apply.helm_rendering.conftest import use_helm  # noqa: F401
from trimtab.features.apply.readers.helm import Helm


@pytest.fixture(autouse=True)
def real_helm(use_helm):  # noqa: F811
    use_helm(4)


@pytest.fixture
def renders(monkeypatch):
    """Lists the release of each different request that the real Helm is given."""
    names, seen, render = [], set(), Helm.render

    def counted(self, requests):
        names.extend(each.release for each in requests if each not in seen)
        seen.update(requests)
        return render(self, requests)

    monkeypatch.setattr(Helm, "render", counted)
    return names
