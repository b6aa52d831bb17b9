"""Remembers, across restarts, which metrics backend a cluster's cached Profiles came from."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec


class ChosenBackend(msgspec.Struct, frozen=True):
    address: str  # without credentials
    identity: str  # the key of its Profiles in the cache
    version: Literal[1] = 1
    # The user named it, or it has shown that it knows this cluster's pods.
    verified: bool = msgspec.field(default=False, name="vetted")


def load_choice(folder: Path, name: str) -> ChosenBackend | None:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        return msgspec.json.decode(_path(folder, name).read_bytes(), type=ChosenBackend)
    return None


def save_choice(folder: Path, name: str, choice: ChosenBackend) -> None:
    """Saves atomically. A failure is ignored, since the cache in the same folder reports it too."""
    path = _path(folder, name)
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.with_suffix(".new").write_bytes(msgspec.json.encode(choice))
        path.with_suffix(".new").replace(path)


def forget_choice(folder: Path, name: str) -> None:
    with suppress(OSError):
        _path(folder, name).unlink()


def _path(folder: Path, name: str) -> Path:
    return folder / f"store-{name}.json"
