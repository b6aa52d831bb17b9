import contextlib
import functools

import pytest

from tests.support import faults
from tests.usage.sources.prometheus import shop
from trimtab.usage.sources.prometheus import retries


@pytest.fixture(scope="session")
def scan(api_server):
    shop.publish(api_server)
    return functools.partial(shop.scan, api_server)


@pytest.fixture(scope="module")
def backend(_servers):
    """The URL of a Prometheus with the shop's six hours."""
    with _servers.prometheus_with(shop.series()) as server:
        yield server.url


@pytest.fixture
def relay(backend):
    with contextlib.ExitStack() as stack:
        yield lambda *answer, to=backend: stack.enter_context(faults.relay(to, *answer))


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", [s / 50 for s in retries.BACKOFF_SECONDS])
