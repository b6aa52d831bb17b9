"""These tests have an API server of their own, as they mirror all of it and restart it."""

import pytest

from tests.cluster.guard.conftest import own_server  # noqa: F401 (a fixture)
from trimtab.cluster.client.kubeconfig import load_access


@pytest.fixture
def server(own_server):  # noqa: F811
    own_server.access = load_access(own_server.kubeconfig, None)
    return own_server
