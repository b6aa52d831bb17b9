"""A clean environment for every test, and the real servers of support/servers.py as fixtures."""

import contextlib
import os
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings

from tests.lab.kubelab.tools import bin_dir, gitea_bin_dir, go_bin_dir, oldest_bin_dir

LAB_FIXTURES = {
    "lab",
    "site",
    "api_server",
    "oldest_api_server",
    "fleet",
    "gitea",
    "prometheus_with",
    "victoria_with",
}
WITH_OWN_SERVERS = {
    "lab",
    "fleet",
    "chart",
    "operator",
    "operator/automation",
    "operator/webhook",
    "cluster/guard",
}
LAB_FOLDERS = {  # Looked up before XDG_CACHE_HOME moves.
    "TRIMTAB_LAB_BIN": bin_dir(),
    "TRIMTAB_LAB_OLDEST_BIN": oldest_bin_dir(),
    "TRIMTAB_LAB_GO_BIN": go_bin_dir(),
    "TRIMTAB_LAB_GITEA_BIN": gitea_bin_dir(),
}
LAB_VARIABLES = {*LAB_FOLDERS, "TRIMTAB_REQUIRE_LAB"}
CLOUD_VARIABLES = (  # by their beginnings
    *("AWS_", "GOOGLE_", "CLOUDSDK_", "GCLOUD_", "GCE_", "APPENGINE_"),
    *("AZURE_", "MSAL_", "MSI_", "IDENTITY_", "IMDS_"),
)

settings.register_profile("trimtab", derandomize=True, deadline=None)
settings.load_profile("trimtab")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    groups = {}
    for item in items:
        used = LAB_FIXTURES.intersection(getattr(item, "fixturenames", ()))
        if used:
            item.add_marker(pytest.mark.lab)
        # One worker takes a whole group, so that each slow fixture starts only once.
        shared = next((name for name in ("lab", "fleet") if name in used), None)
        groups[item] = shared or item.path.parent.relative_to(Path(__file__).parent).as_posix()
        item.add_marker(pytest.mark.xdist_group(groups[item]))
    # The two labs' few tests take longest, so they start first. Then the largest groups do.
    sizes = Counter(groups.values())
    items.sort(key=lambda item: "uninstalled" in getattr(item, "fixturenames", ()))
    items.sort(key=lambda item: (groups[item] not in ("lab", "chart"), -sizes[groups[item]]))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    """Stops a group's own servers when it ends, since even idle ones take CPU from the rest."""
    if nextitem and _group(item) in WITH_OWN_SERVERS - {_group(nextitem)}:
        return item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
    return None


def _group(item):
    return item.get_closest_marker("xdist_group").args[0]


@contextlib.contextmanager
def _clean_environment():
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        for name in set(os.environ) - LAB_VARIABLES:
            ours = name.startswith(("TRIMTAB_", "KUBERNETES_SERVICE_", *CLOUD_VARIABLES))
            is_token = name in ("GH_TOKEN", "GITHUB_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN")
            if ours or is_token or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        for kind in ("cache", "config", "data"):
            patch.setenv(f"XDG_{kind.upper()}_HOME", str(Path(home, kind)))
        patch.setenv("KUBECONFIG", str(Path(home, "no-kubeconfig")))
        for name, folder in LAB_FOLDERS.items():
            patch.setenv(name, str(folder))
        patch.setenv("GOGC", "400")  # for the servers; CPU is scarcer than memory
        # With credentials at hand, an AWS library never asks a metadata service for some.
        patch.setenv("AWS_ACCESS_KEY_ID", "made-up-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # Google's chain ends at a named file, even a missing one. Azure's is left with one link,
        # which asks nobody until a test gives it a token file and an authority.
        patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(Path(home, "no-google-key")))
        patch.setenv("CLOUDSDK_CONFIG", str(Path(home, "no-gcloud")))
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("AZURE_TOKEN_CREDENTIALS", "WorkloadIdentityCredential")
        patch.setenv("AZURE_CONFIG_DIR", str(Path(home, "no-az")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _clean_environment_for_shared_fixtures():
    with _clean_environment():
        yield


@pytest.fixture(autouse=True)
def _clean_environment_for_each_test():
    with _clean_environment():
        yield


@pytest.fixture(scope="session")
def _servers():
    from tests.support import servers  # Imports Numba, which most tests need not wait for.

    return servers


@pytest.fixture(scope="session")
def lab(_servers):
    with _servers.lab() as running:
        yield running


@pytest.fixture(scope="session")
def api_server(_servers):
    with _servers.api_server() as running:
        yield running


@pytest.fixture(scope="module")
def oldest_api_server(_servers):
    with contextlib.ExitStack() as stack:
        with _servers.oldest_programs():
            running = stack.enter_context(_servers.api_server())
        yield running


@pytest.fixture(scope="session")
def fleet(_servers):
    with _servers.fleet() as running:
        yield running


@pytest.fixture(scope="session")
def gitea():
    from tests.support.gitea import running_gitea

    with running_gitea() as running:
        yield running


@pytest.fixture
def prometheus_with(_servers):
    with contextlib.ExitStack() as stack:
        yield lambda *args, **more: stack.enter_context(_servers.prometheus_with(*args, **more))


@pytest.fixture
def victoria_with(_servers):
    with contextlib.ExitStack() as stack:
        yield lambda *args, **more: stack.enter_context(_servers.victoria_with(*args, **more))
