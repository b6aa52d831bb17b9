"""Reads and writes the SQLite file of a recording. docs/record.md describes its format.

A read sees the file as it was at one moment, whatever a recorder does meanwhile. Each step of a
write is one transaction.
"""

import hashlib
import re
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import platformdirs

from trimtab.base.errors import InputError, SourceError
from trimtab.base.series import Ints
from trimtab.base.values import Values
from trimtab.usage.sources.recording.model import Sample

# A new version must go on reading the older ones: tests/features/record keeps a file of each.
FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"trim")
BUSY_SECONDS = 20
SAMPLE_COLUMNS = ", ".join(Sample._fields)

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
    """Names a recording by kube-system's UID, which outlasts addresses, or else by the address."""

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
    """Compresses a chunk as deltas with bytes grouped by significance, which shrink the most."""
    steps = np.diff(samples, axis=0, prepend=0).astype(_WORD)
    return zlib.compress(steps.view(np.uint8).T.tobytes())


def unpack(data: bytes) -> Ints:
    planes = np.frombuffer(zlib.decompress(data), np.uint8)
    steps = planes.reshape(len(Sample._fields) * _WORD.itemsize, -1).T.copy().view(_WORD)
    return steps.cumsum(axis=0, dtype=np.int64)


def data_folder(values: Values) -> Path:
    return values.path("data_dir") or platformdirs.user_data_path("trimtab")
