"""Keeps History in a disposable cache, with one SQLite file for each backend and namespace.

A file is written whole under a temporary name and then renamed, so a killed run or two runs at once
can never leave half of one. SQLite does not notice changed bytes, hence the checksums.
"""

import hashlib
import os
import sqlite3
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import google_crc32c
import msgspec
import numpy as np

from trimtab.base.errors import SourceError
from trimtab.base.series import Array
from trimtab.base.times import Span
from trimtab.k8s.attribution import OwnerLink
from trimtab.k8s.workloads import Incident, OomKill
from trimtab.usage.cache.verified import VerifiedWindow
from trimtab.usage.profile import Histograms, MemoryDetail, Peaks, Profile, SlotTotals, Throttling
from trimtab.usage.profiling.history import History, LazyProfiles, PodPresence
from trimtab.usage.profiling.sample_counts import (
    HOURS_PER_DAY,
    DayCounts,
    SampleCounts,
    SeriesName,
    StateCount,
)
from trimtab.usage.samples import ContainerKey

_ALIGNMENT = 8
_HEADER_SIZE_BYTES = 8
_ARRAY_BYTES = 150  # the overhead of one NumPy array

_Columns = TypeVar("_Columns", SlotTotals, Peaks, Histograms, Throttling)

# Raise it whenever the layout changes, or the same samples would give another History.
FORMAT_VERSION = 14
UNUSED_DAYS = 30
HELD_BYTES = 32 * 2**20  # of one file; its other Profiles are loaded when they are asked for

_ABANDONED_SECONDS = 3600
_COUNTS_ROW, _INDEX_ROW = -1, 0


class _Index(msgspec.Struct, array_like=True):
    """The part of a cache file that lists its Profiles' checksums and holds the rest of History."""

    span: Span
    profiles: list[tuple[ContainerKey, int]]
    oom_kills: tuple[OomKill, ...]
    incidents: tuple[Incident, ...]
    memory_details: list[tuple[ContainerKey, MemoryDetail]]
    incident_links: frozenset[OwnerLink]
    window: Span | None
    pods: dict[str, PodPresence]
    links: msgspec.Raw  # slow to decode, and needed only to add to the History
    counts_checksum: int
    state_count: StateCount | None
    verified: msgspec.Raw  # as for `links`


class _Counts(NamedTuple):
    """The stored form of SampleCounts."""

    series: list[SeriesName]
    days: dict[int, tuple[memoryview, str, memoryview]]  # the rows, and the counts' type and bytes


class _Header(NamedTuple):
    one_pod: bool  # if so, `busiest` equals `pooled` and is not stored
    revisions: list[str]
    columns: list[tuple[str, int]]  # each column's NumPy type and length


_INDEX = msgspec.msgpack.Decoder(_Index)
_LINKS = msgspec.msgpack.Decoder(frozenset[OwnerLink])
_VERIFIED = msgspec.msgpack.Decoder(VerifiedWindow | None)
_COUNTS = msgspec.msgpack.Decoder(_Counts)
_HEADER = msgspec.msgpack.Decoder(_Header)


def _encode_counts(samples: SampleCounts) -> bytes:
    days = {
        day: (rows.astype(np.int32).data, counts.dtype.str, counts.ravel().data)
        for day, (rows, counts) in samples.days.items()
    }
    return msgspec.msgpack.encode(_Counts(list(samples.series), days))


def _decode_counts(data: bytes) -> SampleCounts:
    stored, days = _COUNTS.decode(data), {}
    for day, (rows, kind, counts) in stored.days.items():
        table = np.frombuffer(counts, kind).reshape(-1, HOURS_PER_DAY)
        days[day] = DayCounts(np.frombuffer(rows, np.int32), table)
    return SampleCounts(stored.series, days)


def _columns(profile: Profile, *, one_pod: bool) -> list[Array]:
    columns: list[Array] = [profile.duplicated, *profile.load, *profile.pooled]
    columns += [*profile.startup, *profile.throttling]
    if not one_pod:
        columns += profile.busiest
    for peaks in profile.memory.values():
        columns += peaks
    return columns


def bytes_in_memory(profile: Profile) -> int:
    columns = _columns(profile, one_pod=profile.busiest is profile.pooled)
    return sum(column.nbytes + _ARRAY_BYTES for column in columns)


def encode_profile(profile: Profile) -> bytes:
    """Serializes a Profile as a header and raw columns, aligned so decoding copies nothing."""
    one_pod = all(map(np.array_equal, profile.pooled, profile.busiest))
    columns = _columns(profile, one_pod=one_pod)
    shapes = [(column.dtype.str, len(column)) for column in columns]
    header = msgspec.msgpack.encode(_Header(one_pod, list(profile.memory), shapes))
    parts: list[bytes | memoryview] = [len(header).to_bytes(_HEADER_SIZE_BYTES)]
    for part in (memoryview(header), *(np.ascontiguousarray(column).data for column in columns)):
        parts += (part, bytes(-part.nbytes % _ALIGNMENT))
    return b"".join(parts)


def decode_profile(data: bytes) -> Profile:
    at = _HEADER_SIZE_BYTES + int.from_bytes(data[:_HEADER_SIZE_BYTES])
    header = _HEADER.decode(data[_HEADER_SIZE_BYTES:at])
    columns = []
    for name, length in header.columns:
        kind = _type_named(name)
        at += -at % _ALIGNMENT
        columns.append(np.ndarray(length, kind, data, at))
        at += length * kind.itemsize
    rest = iter(columns)

    def take(kind: type[_Columns]) -> _Columns:
        return kind(*islice(rest, len(kind._fields)))

    duplicated, load, pooled = next(rest), take(SlotTotals), take(Histograms)
    startup, throttling = take(Histograms), take(Throttling)
    busiest = pooled if header.one_pod else take(Histograms)
    memory = {name: take(Peaks) for name in header.revisions}
    return Profile(pooled, busiest, load, memory, duplicated, startup, throttling)


@cache
def _type_named(name: str) -> np.dtype[Any]:
    return np.dtype(name)


class Cached(NamedTuple):
    """One namespace's entry in the cache."""

    span: Span  # whole hours, for which `history` has all that the backend returned
    history: History
    window: Span | None = None  # set if `history` also has the newest, unsettled hours
    state_count: StateCount | None = None  # without it, incidents are searched for again
    verified: VerifiedWindow | None = None  # without it, all of `span` is checked


def identity_of(*parts: object) -> str:
    """Returns a cache key: a hash of everything that decides which samples are read."""
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:32]


class _DamagedError(Exception):
    pass


class Cache:
    """Loads and saves the History of one backend. A failure is noted in `problem`, not raised."""

    def __init__(self, folder: Path, identity: str) -> None:
        self.folder = folder
        self._identity = identity
        self.problem = ""
        self.writable = True  # as far as is known

    def holds(self, namespace: str) -> bool:
        return os.path.exists(self._path(namespace))  # noqa: PTH110 (this one never raises)

    def load(self, namespace: str, *, to_size: bool = False) -> Cached | None:
        """Returns a namespace's cached History, or None if its file is missing or damaged.

        `to_size` leaves out the owners that sizing does not need. It also loads each Profile only
        when it is asked for, which raises SourceError if that Profile is damaged.
        """
        path = self._path(namespace)
        if not self.holds(namespace):
            return None
        try:
            file = _File(path)
            cached = file.load_for_sizing() if to_size else file.load_verified()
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
        """Deletes cache files unused for UNUSED_DAYS, and partial files left by a crash."""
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
            data = encode_profile(profile)
            checksums.append((key, google_crc32c.value(data)))
            yield number, checksums[-1][1], data
        counts = _encode_counts(history.samples)
        index = _Index(
            cached.span,
            checksums,
            history.oom_kills,
            history.incidents,
            list(history.memory_details.items()),
            history.incident_links,
            cached.window,
            dict(history.pods),
            msgspec.Raw(msgspec.msgpack.encode(history.links)),
            google_crc32c.value(counts),
            cached.state_count,
            msgspec.Raw(msgspec.msgpack.encode(cached.verified)),
        )
        yield _COUNTS_ROW, index.counts_checksum, counts
        data = msgspec.msgpack.encode(index)
        yield _INDEX_ROW, _index_checksum(name, data), data

    with database:
        database.executemany("INSERT INTO parts VALUES (?, ?, ?)", rows())


class _File:
    """An open cache file. Its Profiles can still be loaded after another run has replaced it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._close = weakref.finalize(self, self._database.close)
        self._loaded: dict[ContainerKey, Profile] = {}
        self._index = self._read_index()
        numbered = enumerate(self._index.profiles, _INDEX_ROW + 1)
        self._rows = {key: (number, checksum) for number, (key, checksum) in numbered}

    def load_for_sizing(self) -> Cached:
        index, profiles = self._index, LazyProfiles(self._rows, self._profile)
        history = History(
            profiles,
            index.pods,
            index.incident_links,
            index.oom_kills,
            index.incidents,
            dict(index.memory_details),
        )
        return Cached(index.span, history, index.window)

    def load_verified(self) -> Cached:
        """Loads the History after checking every checksum, while a reread is still easy."""
        index, free_bytes = self._index, HELD_BYTES
        counts = _decode_counts(self._checked(_COUNTS_ROW, index.counts_checksum))
        for key, row in self._rows.items():
            data = self._checked(*row)
            if (free_bytes := free_bytes - len(data)) >= 0:
                self._loaded[key] = decode_profile(data)
        if free_bytes >= 0:
            self._close()
        profiles = self._loaded if free_bytes >= 0 else LazyProfiles(self._rows, self._profile)
        links = _LINKS.decode(index.links)
        history = History(
            profiles, index.pods, links, index.oom_kills, index.incidents, samples=counts
        )
        verified = _VERIFIED.decode(index.verified)
        return Cached(index.span, history, index.window, index.state_count, verified)

    def _read_index(self) -> _Index:
        if self._database.execute("PRAGMA user_version").fetchone() != (FORMAT_VERSION,):
            raise _DamagedError
        query = "SELECT checksum, data FROM parts WHERE number = ?"
        checksum, data = self._database.execute(query, (_INDEX_ROW,)).fetchone() or (None, None)
        if not isinstance(data, bytes) or checksum != _index_checksum(self._path.name, data):
            raise _DamagedError
        return _INDEX.decode(data)

    def _checked(self, number: int, checksum: int) -> bytes:
        with self._database.blobopen("parts", "data", number, readonly=True) as blob:
            data = blob.read()
        if checksum != google_crc32c.value(data):
            raise _DamagedError
        return data

    def _profile(self, key: ContainerKey) -> Profile:
        try:
            return self._loaded.get(key) or decode_profile(self._checked(*self._rows[key]))
        except (sqlite3.Error, _DamagedError):
            raise SourceError(f"{self._path} went bad while it was read; check its disk") from None
