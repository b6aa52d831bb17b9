"""A fixture that saves text or bytes as a usage file."""

import pytest


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "usage"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
