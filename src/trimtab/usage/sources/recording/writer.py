"""Adds to a recording, and keeps it within its retention and size. Each step is a transaction."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from trimtab.base.resources import GI, MI
from trimtab.base.times import DAY, HOUR
from trimtab.k8s.workloads import Kill
from trimtab.usage.sources.recording.layout import (
    APPLICATION_ID,
    BUSY_SECONDS,
    FORMAT_VERSION,
    SAMPLE_COLUMNS,
    TABLES,
    explaining_errors,
    is_blank,
    pack,
)
from trimtab.usage.sources.recording.model import Sample, SeriesKey, Tie

_PACKING_BATCH = 200  # series in one transaction
_PACKING_SECONDS = 2  # in one call; the rest waits for the next


class Bounds(NamedTuple):
    """How long samples are kept, and how many bytes the file may take."""

    retention: int = 30 * DAY
    max_size: int = 2 * GI


class Writer:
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
        """Saves the bounds that are given, so that later runs keep to them, and returns both."""
        given = zip(Bounds._fields, (retention, max_size), strict=True)
        with self._writing() as database:
            database.executemany(
                "INSERT OR IGNORE INTO settings VALUES (?, ?)", Bounds()._asdict().items()
            )
            database.executemany(
                "REPLACE INTO settings VALUES (?, ?)", [pair for pair in given if pair[1]]
            )
            return _bounds(database)

    def add_samples(self, samples: Iterable[tuple[SeriesKey, Sample]]) -> int:
        """Adds the samples that are later than all others in their series, and counts them."""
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
        self, owners: Iterable[Tie], oom_kills: Iterable[tuple[str, Kill]], now: int
    ) -> None:
        """Saves owners and OOM kills. An OOM kill's first record stands, as a resize may follow."""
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
        """Compresses past hours and deletes the oldest. Returns True if the size limit took any."""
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
    """Deletes all that is older. It cuts on whole hours, so a deleted series leaves no chunk."""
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
