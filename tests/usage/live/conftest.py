import pytest

from tests.usage.live import fake


@pytest.fixture
def api():
    with fake.serving() as server:
        yield server
