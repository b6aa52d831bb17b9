"""Reads a recording in one transaction, so that a running recorder cannot disturb the read."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from trimtab.base.series import Ints
from trimtab.base.times import HOUR, Span
from trimtab.k8s.workloads import Kill, Owner
from trimtab.usage.sources.recording.layout import (
    BUSY_SECONDS,
    SAMPLE_COLUMNS,
    explaining_errors,
    is_blank,
    unpack,
)
from trimtab.usage.sources.recording.model import Sample, Tie


class Series(NamedTuple):
    """One container of one pod, and the span of time that its samples cover."""

    id: int
    pod: str
    container: str
    span: Span


class Reader:
    """Queries an open recording. `read_recording` makes one."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def span(self) -> Span | None:
        """Returns the span that covers every sample, or None if there is no sample."""
        first, last = self._database.execute("SELECT min(first), max(last) FROM series").fetchone()
        return None if first is None else Span(first, last + 1)

    def series(self, namespace: str, span: Span) -> list[Series]:
        rows = self._database.execute(
            "SELECT id, pod, container, first, last FROM series "
            "WHERE namespace = ? AND last >= ? AND first < ? ORDER BY pod, container",
            (namespace, *span),
        )
        return [Series(id, pod, name, Span(first, last + 1)) for id, pod, name, first, last in rows]

    def samples(self, series: Series, span: Span) -> Ints:
        """Returns a row for each RecordedSample in `span`, oldest first."""
        chunks = self._database.execute(
            "SELECT data FROM chunks WHERE series = ? AND last >= ? AND last < ? ORDER BY last",
            (series.id, span.start, span.end + HOUR),
        )
        recent = self._database.execute(
            f"SELECT {SAMPLE_COLUMNS} FROM recent WHERE series = ? ORDER BY time", (series.id,)
        )
        rows = np.array(recent.fetchall(), np.int64).reshape(-1, len(Sample._fields))
        samples = np.concatenate([*(unpack(data) for (data,) in chunks), rows])
        return samples[slice(*samples[:, 0].searchsorted(span).tolist())]

    def ties(self, namespace: str, since: int) -> list[Tie]:
        rows = self._database.execute(
            "SELECT kind, name, owner_kind, owner_name, labels FROM owners "
            "WHERE namespace = ? AND until >= ?",
            (namespace, since),
        )
        return [
            Tie(namespace, Owner(*row[:2]), Owner(*row[2:4]), msgspec.json.decode(row[4]))
            for row in rows
        ]

    def kills(self, namespace: str, span: Span) -> tuple[Kill, ...]:
        rows = self._database.execute(
            "SELECT pod, pod_uid, container, run, time, memory_limit, memory_request FROM kills "
            "WHERE namespace = ? AND time >= ? AND time < ? ORDER BY time",
            (namespace, *span),
        )
        return tuple(Kill(*row) for row in rows)


@contextmanager
def read_recording(path: Path) -> Iterator[Reader | None]:
    """Opens a recording, or yields None if there is none. A failed read raises SourceError."""
    with explaining_errors(path):
        if not path.exists():
            yield None
            return
        # Not read-only, since what a killed recorder left half done may need undoing.
        uri = f"{path.absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, BUSY_SECONDS, uri=True)) as database:
            database.execute("BEGIN")
            yield None if is_blank(database, path) else Reader(database)
