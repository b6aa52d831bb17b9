"""Gathers a History stretch by stretch, and moves to disk what would crowd memory."""

import os
import tempfile
import weakref
from array import array
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO

from trimtab.usage.cache import codec
from trimtab.usage.profile import Profile
from trimtab.usage.profiling.history import History, Sighting, add_sightings
from trimtab.usage.profiling.lazy import LazyProfiles
from trimtab.usage.samples import ContainerKey

HELD_BYTES = 32 * 2**20


class Spool:
    """Its file has no name, so nothing outlasts it. Without room on disk, all stays in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._pods: dict[str, Sighting] = {}
        self._held: dict[ContainerKey, list[Profile]] = defaultdict(list)
        self._held_bytes = 0
        # The offset and length of each part in the file, in turn. They precede those still held.
        self._places: dict[ContainerKey, array[int]] = defaultdict(lambda: array("q"))

    def add(self, part: History) -> None:
        """Each container's stretches come oldest first."""
        add_sightings(self._pods, part.pods)
        for key, profile in part.profiles.items():
            self._held[key].append(profile)
            self._held_bytes += codec.bytes_in_memory(profile)
        if self._folder and self._held_bytes > HELD_BYTES:
            self._held_bytes = 0
            with suppress(OSError):
                self._spill(self._folder)

    def history(self) -> History:
        return History(LazyProfiles(self._held.keys(), self._joined), self._pods)

    def _spill(self, folder: Path) -> None:
        if not self._file:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        for key, parts in self._held.items():
            if parts:
                data = codec.encode_profile(Profile.join(parts))
                offset = self._file.seek(0, os.SEEK_END)
                if self._file.write(data) != len(data):
                    return
                self._places[key].extend((offset, len(data)))
                parts.clear()

    def _joined(self, key: ContainerKey) -> Profile:
        parts = []
        if self._file and (places := self._places.get(key)):
            for offset, length in zip(places[::2], places[1::2], strict=True):
                self._file.seek(offset)
                parts.append(codec.decode_profile(self._file.read(length)))
        return Profile.join([*parts, *self._held[key]])
