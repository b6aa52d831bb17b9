import pytest

from tests.cli.conftest import run  # noqa: F401


@pytest.fixture(scope="package")
def plane():
    from tests.features.autoscale.control_plane import control_plane  # imports Numba

    with control_plane() as running:
        yield running
