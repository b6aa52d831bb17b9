"""Collects a History as it is read, and moves Profiles to disk when they take too much memory."""

import os
import tempfile
import weakref
from array import array
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO

from trimtab.usage.cache.database import bytes_in_memory, decode_profile, encode_profile
from trimtab.usage.profile import Profile
from trimtab.usage.profiling.history import History, LazyProfiles, PodPresence, add_presence
from trimtab.usage.samples import ContainerKey

HELD_BYTES = 32 * 2**20


class Spool:
    """Collects a History's parts in memory, and spills them to a temporary file if it can."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._pods: dict[str, PodPresence] = {}
        self._held: dict[ContainerKey, list[Profile]] = defaultdict(list)
        self._held_bytes = 0
        # Each part's offset and length in the file. These parts are older than those in memory.
        self._offsets: dict[ContainerKey, array[int]] = defaultdict(lambda: array("q"))

    def add(self, part: History) -> None:
        """Adds the History of one time range. A container's parts must come oldest first."""
        add_presence(self._pods, part.pods)
        for key, profile in part.profiles.items():
            self._held[key].append(profile)
            self._held_bytes += bytes_in_memory(profile)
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
                data = encode_profile(Profile.join(parts))
                offset = self._file.seek(0, os.SEEK_END)
                if self._file.write(data) != len(data):
                    return
                self._offsets[key].extend((offset, len(data)))
                parts.clear()

    def _joined(self, key: ContainerKey) -> Profile:
        parts = []
        if self._file and (offsets := self._offsets.get(key)):
            for offset, length in zip(offsets[::2], offsets[1::2], strict=True):
                self._file.seek(offset)
                parts.append(decode_profile(self._file.read(length)))
        return Profile.join([*parts, *self._held[key]])
