"""The disposable cache of History: one SQLite file for each store and namespace.

A file is written whole under a temporary name and then renamed, so a killed run or two runs at
once can never leave half of one. SQLite does not notice changed bytes, hence the checksums.
"""

import hashlib
import os
import sqlite3
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from trimtab.base.errors import SourceError
from trimtab.base.times import Span
from trimtab.usage.cache import codec
from trimtab.usage.profile import Profile
from trimtab.usage.profiling.history import History
from trimtab.usage.profiling.lazy import LazyProfiles
from trimtab.usage.profiling.sample_counts import StateCount
from trimtab.usage.samples import ContainerKey

# Raise it whenever the layout changes, or the same samples would give another History.
FORMAT_VERSION = 11
UNUSED_DAYS = 30
HELD_BYTES = 32 * 2**20  # of one file; its other Profiles are loaded when they are asked for

_ABANDONED_SECONDS = 3600
_COUNTS_ROW, _INDEX_ROW = -1, 0


class Cached(NamedTuple):
    span: Span  # whole hours, with all that the store gave for them
    history: History
    window: Span | None = None  # if `history` also has the unsettled hours of a whole window
    state_count: StateCount | None = None  # without it, incidents are searched for again


def identity_of(*parts: object) -> str:
    """`parts` are all that decides which samples are read. Only their hash is kept."""
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:32]


class _DamagedError(Exception):
    pass


class Cache:
    """Never fails a run. What went wrong is left in `problem`."""

    def __init__(self, folder: Path, identity: str) -> None:
        self.folder = folder
        self._identity = identity
        self.problem = ""
        self.writable = True  # as far as is known

    def holds(self, namespace: str) -> bool:
        return os.path.exists(self._path(namespace))  # noqa: PTH110 (this one never raises)

    def load(self, namespace: str, *, to_size: bool = False) -> Cached | None:
        """`to_size` leaves out the owners that sizing does not need.

        It also loads each Profile only when it is asked for, which raises SourceError on damage.
        """
        path = self._path(namespace)
        if not self.holds(namespace):
            return None
        try:
            file = _File(path)
            cached = file.to_size() if to_size else file.checked_whole()
        except (sqlite3.Error, _DamagedError, UnicodeDecodeError, MemoryError):
            self.problem = f"{path} was damaged, so its history was read again"
            return None
        with suppress(OSError):
            os.utime(path)
        return cached

    def save(self, namespace: str, cached: Cached) -> None:
        path = self._path(namespace)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, name = tempfile.mkstemp(".partial", "history-", self.folder)
            os.close(handle)
            try:
                with closing(sqlite3.connect(name)) as database:
                    _write(database, path.name, cached)
                Path(name).replace(path)
            finally:
                Path(name).unlink(missing_ok=True)
        except (OSError, sqlite3.Error) as error:
            self.writable = False
            reason = getattr(error, "strerror", None) or error
            self.problem = f"cannot write to {self.folder} ({reason}); choose another --cache-dir"

    def tidy(self) -> None:
        now = time.time()
        for suffix, age in (("sqlite", UNUSED_DAYS * 86400), ("partial", _ABANDONED_SECONDS)):
            with suppress(OSError):
                for path in self.folder.glob(f"history-*.{suffix}"):
                    if now - path.stat().st_mtime > age:
                        path.unlink()

    def _path(self, namespace: str) -> Path:
        name = identity_of(FORMAT_VERSION, self._identity, namespace)
        return self.folder / f"history-{name}.sqlite"


def _index_checksum(name: str, index: bytes) -> int:
    return int(google_crc32c.value(name.encode() + index))


def _write(database: sqlite3.Connection, name: str, cached: Cached) -> None:
    database.executescript(
        f"""PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
        PRAGMA user_version = {FORMAT_VERSION};
        CREATE TABLE parts (number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB);"""
    )
    history = cached.history

    def rows() -> Iterator[tuple[int, int, bytes]]:
        checksums = []
        for number, (key, profile) in enumerate(history.profiles.items(), _INDEX_ROW + 1):
            data = codec.encode_profile(profile)
            checksums.append((key, google_crc32c.value(data)))
            yield number, checksums[-1][1], data
        counts = codec.encode_counts(history.samples)
        index = codec.Index(
            cached.span,
            checksums,
            history.kills,
            history.incidents,
            list(history.memory_details.items()),
            history.links_of_troubled,
            cached.window,
            dict(history.pods),
            codec.encode_links(history.links),
            google_crc32c.value(counts),
            cached.state_count,
        )
        yield _COUNTS_ROW, index.counts_checksum, counts
        data = codec.encode_index(index)
        yield _INDEX_ROW, _index_checksum(name, data), data

    with database:
        database.executemany("INSERT INTO parts VALUES (?, ?, ?)", rows())


class _File:
    """Stays open while its Profiles may be asked for, so that they outlast its replacement."""

    def __init__(self, path: Path) -> None:
        self._path = path
        uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._close = weakref.finalize(self, self._database.close)
        self._held: dict[ContainerKey, Profile] = {}
        self._index = self._read_index()
        numbered = enumerate(self._index.profiles, _INDEX_ROW + 1)
        self._rows = {key: (number, checksum) for number, (key, checksum) in numbered}

    def to_size(self) -> Cached:
        index, profiles = self._index, LazyProfiles(self._rows, self._profile)
        history = History(
            profiles,
            index.pods,
            index.links_of_troubled,
            index.kills,
            index.incidents,
            dict(index.memory_details),
        )
        return Cached(index.span, history, index.window)

    def checked_whole(self) -> Cached:
        """Damage is easy to get over only before any of it is used."""
        index, room = self._index, HELD_BYTES
        counts = codec.decode_counts(self._checked(_COUNTS_ROW, index.counts_checksum))
        for key, row in self._rows.items():
            data = self._checked(*row)
            if (room := room - len(data)) >= 0:
                self._held[key] = codec.decode_profile(data)
        if room >= 0:
            self._close()
        profiles = self._held if room >= 0 else LazyProfiles(self._rows, self._profile)
        links = codec.decode_links(index)
        history = History(profiles, index.pods, links, index.kills, index.incidents, samples=counts)
        return Cached(index.span, history, index.window, index.state_count)

    def _read_index(self) -> codec.Index:
        if self._database.execute("PRAGMA user_version").fetchone() != (FORMAT_VERSION,):
            raise _DamagedError
        query = "SELECT checksum, data FROM parts WHERE number = ?"
        checksum, data = self._database.execute(query, (_INDEX_ROW,)).fetchone() or (None, None)
        if not isinstance(data, bytes) or checksum != _index_checksum(self._path.name, data):
            raise _DamagedError
        return codec.decode_index(data)

    def _checked(self, number: int, checksum: int) -> bytes:
        with self._database.blobopen("parts", "data", number, readonly=True) as blob:
            data = blob.read()
        if checksum != google_crc32c.value(data):
            raise _DamagedError
        return data

    def _profile(self, key: ContainerKey) -> Profile:
        try:
            return self._held.get(key) or codec.decode_profile(self._checked(*self._rows[key]))
        except (sqlite3.Error, _DamagedError):
            raise SourceError(f"{self._path} went bad while it was read; check its disk") from None
