"""Reads and writes the SQLite file of a recording. docs/record.md describes its format.

A read sees the file as it was at one moment, whatever a recorder does meanwhile. Each step of a
write is one transaction.
"""

import hashlib
import re
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import platformdirs

from trimtab.base.errors import InputError, SourceError
from trimtab.base.resources import GI, MI
from trimtab.base.series import Ints
from trimtab.base.times import DAY, HOUR, Span
from trimtab.k8s.workloads import OomKill, Owner
from trimtab.usage.sources.recording.model import OwnerRow, RecordedSample, SeriesKey

# A new version must go on reading the older ones: tests/features/record keeps a file of each.
FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"trim")
BUSY_SECONDS = 20
SAMPLE_COLUMNS = ", ".join(RecordedSample._fields)

TABLES = (
    "settings (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID",
    """series (id INTEGER PRIMARY KEY, namespace TEXT NOT NULL, pod TEXT NOT NULL,
        container TEXT NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
        UNIQUE (namespace, pod, container))""",
    """recent (series INTEGER, time INTEGER, nanocores INTEGER NOT NULL,
        cpu_microseconds INTEGER NOT NULL, memory INTEGER NOT NULL, started INTEGER NOT NULL,
        PRIMARY KEY (series, time)) WITHOUT ROWID""",
    """chunks (series INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
        data BLOB NOT NULL, UNIQUE (series, last), UNIQUE (last, series))""",
    """owners (namespace TEXT, kind TEXT, name TEXT, owner_kind TEXT, owner_name TEXT,
        labels TEXT NOT NULL, until INTEGER NOT NULL,
        PRIMARY KEY (namespace, kind, name, owner_kind, owner_name)) WITHOUT ROWID""",
    """kills (namespace TEXT, pod TEXT, pod_uid TEXT, container TEXT, run INTEGER,
        time INTEGER NOT NULL, memory_limit REAL, memory_request REAL,
        PRIMARY KEY (namespace, pod, pod_uid, container, run)) WITHOUT ROWID""",
)

_WORD = np.dtype("<i8")


def recording_path(folder: Path, uid: str | None, server: str) -> Path:
    """Returns a recording's path, named by kube-system's UID or else the API server's address."""

    def named(key: str) -> Path:
        plain = re.fullmatch(r"[-0-9a-f]{36}", key)
        name = key if plain else hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
        return folder / f"recording-{name}.sqlite"

    with explaining_errors(folder):
        if uid and (named(uid).exists() or not named(server).exists()):
            return named(uid)
    return named(server)


def is_blank(database: sqlite3.Connection, path: Path) -> bool:
    """Whether the file is still empty. Raises InputError unless it is a recording we can read."""
    application, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return True
    if application != APPLICATION_ID:
        raise InputError(f"{path} is not a recording; move it away")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this trimtab knows only up to "
            f"{FORMAT_VERSION}; upgrade trimtab. The file is untouched"
        )
    return False


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    """Turns the errors of the disk and of SQLite into a SourceError that names the next step."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SourceError(
            f"cannot use {path} ({reason}); check its disk and permissions, "
            "or choose another --data-dir"
        ) from None
    except (sqlite3.DatabaseError, zlib.error) as error:
        raise SourceError(
            f"{path} is damaged ({error}); restore it from a backup, or move it away to start anew"
        ) from None


def pack(samples: Ints) -> bytes:
    """Compresses sample rows as deltas, with bytes grouped by significance to shrink better."""
    steps = np.diff(samples, axis=0, prepend=0).astype(_WORD)
    return zlib.compress(steps.view(np.uint8).T.tobytes())


def unpack(data: bytes) -> Ints:
    planes = np.frombuffer(zlib.decompress(data), np.uint8)
    steps = planes.reshape(len(RecordedSample._fields) * _WORD.itemsize, -1).T.copy().view(_WORD)
    return steps.cumsum(axis=0, dtype=np.int64)


def data_folder(data_dir: Path | None) -> Path:
    return data_dir or platformdirs.user_data_path("trimtab")


class RecordedSeries(NamedTuple):
    """One container of one pod, and the span of time that its samples cover."""

    id: int
    pod: str
    container: str
    span: Span


class RecordingReader:
    """Queries an open recording. `read_recording` makes one."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def span(self) -> Span | None:
        """Returns the span that covers every sample, or None if there is no sample."""
        first, last = self._database.execute("SELECT min(first), max(last) FROM series").fetchone()
        return None if first is None else Span(first, last + 1)

    def series(self, namespace: str, span: Span) -> list[RecordedSeries]:
        rows = self._database.execute(
            "SELECT id, pod, container, first, last FROM series "
            "WHERE namespace = ? AND last >= ? AND first < ? ORDER BY pod, container",
            (namespace, *span),
        )
        return [
            RecordedSeries(id, pod, name, Span(first, last + 1))
            for id, pod, name, first, last in rows
        ]

    def samples(self, series: RecordedSeries, span: Span) -> Ints:
        """Returns a row for each RecordedSample in `span`, oldest first."""
        chunks = self._database.execute(
            "SELECT data FROM chunks WHERE series = ? AND last >= ? AND last < ? ORDER BY last",
            (series.id, span.start, span.end + HOUR),
        )
        recent = self._database.execute(
            f"SELECT {SAMPLE_COLUMNS} FROM recent WHERE series = ? ORDER BY time", (series.id,)
        )
        rows = np.array(recent.fetchall(), np.int64).reshape(-1, len(RecordedSample._fields))
        samples = np.concatenate([*(unpack(data) for (data,) in chunks), rows])
        return samples[slice(*samples[:, 0].searchsorted(span).tolist())]

    def ties(self, namespace: str, since: int) -> list[OwnerRow]:
        rows = self._database.execute(
            "SELECT kind, name, owner_kind, owner_name, labels FROM owners "
            "WHERE namespace = ? AND until >= ?",
            (namespace, since),
        )
        return [
            OwnerRow(namespace, Owner(*row[:2]), Owner(*row[2:4]), msgspec.json.decode(row[4]))
            for row in rows
        ]

    def oom_kills(self, namespace: str, span: Span) -> tuple[OomKill, ...]:
        rows = self._database.execute(
            "SELECT pod, pod_uid, container, run, time, memory_limit, memory_request FROM kills "
            "WHERE namespace = ? AND time >= ? AND time < ? ORDER BY time",
            (namespace, *span),
        )
        return tuple(OomKill(*row) for row in rows)


@contextmanager
def read_recording(path: Path) -> Iterator[RecordingReader | None]:
    """Opens a recording, or yields None if there is none. A failed read raises SourceError."""
    with explaining_errors(path):
        if not path.exists():
            yield None
            return
        # Not read-only, since what a killed recorder left half done may need undoing.
        uri = f"{path.absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, BUSY_SECONDS, uri=True)) as database:
            database.execute("BEGIN")
            yield None if is_blank(database, path) else RecordingReader(database)


_PACKING_BATCH = 200  # series in one transaction
_PACKING_SECONDS = 2  # in one call; the rest waits for the next


class Bounds(NamedTuple):
    """How long a recording keeps samples, and how many bytes its file may take."""

    retention: int = 30 * DAY
    max_size: int = 2 * GI


class RecordingWriter:
    """Creates a recording or adds to it. Several writers may have one file open at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with explaining_errors(path):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, BUSY_SECONDS, isolation_level=None)
            try:
                self._prepare()
            except BaseException:
                self.close()
                raise

    def _prepare(self) -> None:
        database = self._database
        if is_blank(database, self.path):
            database.execute("PRAGMA auto_vacuum = FULL")
        with self._writing():
            if is_blank(database, self.path):
                for table in TABLES:
                    database.execute(f"CREATE TABLE {table}")
                database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        # This does not wait for a lock, but whoever holds one is about to set the same.
        with suppress(sqlite3.OperationalError):
            database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute(f"PRAGMA journal_size_limit = {4 * MI}")

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with explaining_errors(self.path), self._database as database:
            database.execute("BEGIN IMMEDIATE")
            is_blank(database, self.path)  # a newer trimtab may have migrated it meanwhile
            yield database

    def bounds(self, retention: int | None = None, max_size: int | None = None) -> Bounds:
        """Saves any given retention or size limit for later runs, and returns those in force."""
        given = zip(Bounds._fields, (retention, max_size), strict=True)
        with self._writing() as database:
            database.executemany(
                "INSERT OR IGNORE INTO settings VALUES (?, ?)", Bounds()._asdict().items()
            )
            database.executemany(
                "REPLACE INTO settings VALUES (?, ?)", [pair for pair in given if pair[1]]
            )
            return _bounds(database)

    def add_samples(self, samples: Iterable[tuple[SeriesKey, RecordedSample]]) -> int:
        """Adds each sample that is the newest of its series, and returns how many it added."""
        added = 0
        with self._writing() as database:
            for key, sample in samples:
                for (series,) in database.execute(
                    "INSERT INTO series VALUES (NULL, ?, ?, ?, ?, ?) "
                    "ON CONFLICT (namespace, pod, container) "
                    "DO UPDATE SET last = excluded.last WHERE last < excluded.last RETURNING id",
                    (*key, sample.time, sample.time),
                ).fetchall():
                    database.execute(
                        "INSERT INTO recent VALUES (?, ?, ?, ?, ?, ?)", (series, *sample)
                    )
                    added += 1
        return added

    def add_owners(
        self, owners: Iterable[OwnerRow], oom_kills: Iterable[tuple[str, OomKill]], now: int
    ) -> None:
        """Saves owners and OOM kills. An OOM kill is never updated, as a resize may follow it."""
        until = (now // HOUR + 2) * HOUR  # coarse, so that most rounds have nothing to write
        with self._writing() as database:
            database.executemany(
                "INSERT INTO owners VALUES (?, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET until = excluded.until WHERE until < excluded.until",
                (
                    (namespace, *child, *parent, msgspec.json.encode(labels).decode(), until)
                    for namespace, child, parent, labels in owners
                ),
            )
            database.executemany(
                "INSERT OR IGNORE INTO kills VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    (namespace, k.pod, k.pod_uid, k.container, k.run, k.time, k.limit, k.request)
                    for namespace, k in oom_kills
                ),
            )

    def tidy(self, now: int) -> bool:
        """Compresses past hours and deletes old data. Returns True if `max_size` deleted any."""
        self._pack(now // HOUR * HOUR)
        with self._writing() as database:
            retention, max_size = _bounds(database)
            _delete_before(database, now - retention)
            over_size = False
            while _used_bytes(database) > max_size:
                [oldest] = database.execute("SELECT min(last) FROM chunks").fetchone()
                if oldest is None:
                    break
                _delete_before(database, (oldest // HOUR + 1) * HOUR)
                over_size = True
        return over_size

    def _pack(self, before: int) -> None:
        deadline = time.monotonic() + _PACKING_SECONDS
        after = 0
        while time.monotonic() < deadline:
            with self._writing() as database:
                due = database.execute(
                    "SELECT id FROM series WHERE id > ? AND EXISTS "
                    "(SELECT 1 FROM recent WHERE series = id AND time < ?) ORDER BY id LIMIT ?",
                    (after, before, _PACKING_BATCH),
                ).fetchall()
                for (after,) in due:
                    _pack_series(database, after, before)
            if len(due) < _PACKING_BATCH:
                return


def _bounds(database: sqlite3.Connection) -> Bounds:
    stored = dict(database.execute("SELECT name, value FROM settings"))
    return Bounds._make(stored.get(name, usual) for name, usual in Bounds()._asdict().items())


def _pack_series(database: sqlite3.Connection, series: int, before: int) -> None:
    where = "FROM recent WHERE series = ? AND time < ?"
    rows = database.execute(f"SELECT {SAMPLE_COLUMNS} {where} ORDER BY time", (series, before))
    samples = np.array(rows.fetchall(), np.int64)
    for hour in np.split(samples, np.flatnonzero(np.diff(samples[:, 0] // HOUR)) + 1):
        database.execute(
            "INSERT INTO chunks VALUES (?, ?, ?, ?)",
            (series, int(hour[0, 0]), int(hour[-1, 0]), pack(hour)),
        )
    database.execute(f"DELETE {where}", (series, before))


def _delete_before(database: sqlite3.Connection, cutoff: int) -> None:
    """Deletes the rows before the hour of `cutoff`. Whole hours leave no orphaned chunk."""
    cutoff = cutoff // HOUR * HOUR
    for statement in (
        "DELETE FROM chunks WHERE last < ?",
        "DELETE FROM recent WHERE series IN (SELECT id FROM series WHERE first < ?1) AND time < ?1",
        "DELETE FROM series WHERE last < ?",
        "UPDATE series SET first = ?1 WHERE first < ?1",
        "DELETE FROM owners WHERE until < ?",
        "DELETE FROM kills WHERE time < ?",
    ):
        database.execute(statement, (cutoff,))


def _used_bytes(database: sqlite3.Connection) -> int:
    [used] = database.execute(
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    return int(used)
