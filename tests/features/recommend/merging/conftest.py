import pytest

import trimtab
from tests.cli.conftest import run  # noqa: F401


@pytest.fixture
def save(tmp_path):
    """Writes reports, or any text, to one file."""

    def save(name, *parts):
        path = tmp_path / name
        path.write_text("".join(p if type(p) is str else trimtab.render(p, "json") for p in parts))
        return path

    return save


@pytest.fixture(scope="session")
def demo():
    """The demo's whole report, and its three shards."""
    given = {"demo": True, "history": "2d", "cpu_price": 0.03, "memory_price": 0.004}
    shards = [trimtab.recommend(**given, shard=f"{index}/3") for index in range(3)]
    return trimtab.recommend(**given), shards
