"""Remembers which metrics store a cluster's stored Profiles came from, across restarts."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec


class ChosenStore(msgspec.Struct, frozen=True):
    address: str  # without credentials
    identity: str  # of its History in the cache
    version: Literal[1] = 1
    vetted: bool = False  # it was named, or has shown that it knows the cluster's pods


def load_choice(folder: Path, name: str) -> ChosenStore | None:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        return msgspec.json.decode(_path(folder, name).read_bytes(), type=ChosenStore)
    return None


def save_choice(folder: Path, name: str, choice: ChosenStore) -> None:
    """Where this fails, so does the cache beside it, which says why."""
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
