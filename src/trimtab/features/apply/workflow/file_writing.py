"""Writes the files of `apply --files`, all or none, and recovers from a run that was killed.

A write first lists its files in a journal. It then saves each file's new and old text beside the
file, so that a full disk cannot stop a revert, and renames each new text into place. The last
rename completes the write: while any new text is still waiting, recovery restores the old files.
"""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import msgspec

from trimtab.base.errors import InputError, SourceError
from trimtab.base.tasks import interrupted_by_termination
from trimtab.base.text import encode_edited
from trimtab.features.apply.model.file_plan import FileChange, FilePlan

_JOURNAL = re.compile(r"\.trimtab-[0-9a-f]{16}\.journal")
_UNLISTED_COPY = re.compile(r"\.trimtab-\w{8}\.partial")  # from a release that kept no journal


class _Journal(msgspec.Struct, frozen=True):
    """Lists the files of one write, as they are stored until the write is complete."""

    version: Literal[1]
    files: dict[str, str]  # the digest of each new text, by its path from the journal's folder


class _Replacement(NamedTuple):
    """Names a file that a write replaces, and the copies that it keeps beside that file."""

    path: Path
    new: Path
    old: Path
    digest: str  # of the new text

    def is_in_place(self) -> bool:
        """Says whether the new text was renamed into place, and nobody has changed it since."""
        renamed = self.old.exists() and not self.new.exists() and self.path.is_file()
        return renamed and _digest(self.path.read_bytes()) == self.digest


def write_files(plan: FilePlan) -> None:
    """Writes all of the plan's files or none, and only if they are still as they were read."""
    if not plan.files:
        return
    top = Path(os.path.commonpath([Path(file.path).parent for file in plan.files]))
    journal = top / f".trimtab-{secrets.token_hex(8)}.journal"
    digests = {
        Path(file.path).relative_to(top).as_posix(): _digest(
            encode_edited(file.after, file.encoding)
        )
        for file in plan.files
    }
    replacements = _replacements(journal, digests)
    with interrupted_by_termination(), contextlib.ExitStack() as held:
        writing = top
        try:
            stream = held.enter_context(journal.open("xb"))
            _lock(stream, top)
            _write(stream, msgspec.json.encode(_Journal(version=1, files=digests)))
            for file, (writing, new, old, _) in zip(plan.files, replacements, strict=True):
                _stage(new, encode_edited(file.after, file.encoding), like=writing)
                _stage(old, encode_edited(file.before, file.encoding), like=writing)
            for file in plan.files:
                writing = Path(file.path)
                _check_unchanged(file)
            for writing, new, _, _ in replacements:
                new.replace(writing)
        except OSError as error:
            raise SourceError(
                f"cannot write {writing}: {error.strerror}; no file was changed, so fix that and "
                "run this again"
            ) from None
        finally:
            try:
                _settle(journal, replacements)
            except KeyboardInterrupt:
                _settle(journal, replacements)
                raise


def recover(folder: Path, *, read_only: bool = False) -> int:
    """Takes back a write that was killed halfway, tidies up, and counts the files restored.

    With `read_only` nothing is changed, and a half-written folder is refused.
    """
    folder, restored = Path(os.path.realpath(folder)), 0
    for path in _leftovers(folder):
        if not _JOURNAL.fullmatch(path.name):
            if not read_only:
                with contextlib.suppress(OSError):
                    path.unlink()
            continue
        with contextlib.suppress(FileNotFoundError, PermissionError), path.open("rb") as stream:
            replacements = _read_journal(path, stream)
            inside = path.is_relative_to(folder)
            if not (inside or any(each.path.is_relative_to(folder) for each in replacements)):
                continue
            _lock(stream, path.parent)
            if inside and not read_only:
                restored += _settle(path, replacements)
            elif _to_restore(replacements):
                raise InputError(
                    f"an earlier run was killed while it wrote to {path.parent}; to finish it, run "
                    f"apply with --files {folder if inside else path.parent}, and without "
                    "--dry-run"
                )
    return restored


def _leftovers(folder: Path) -> Iterator[Path]:
    """Yields what killed runs left in a folder, and the journals of the folders above it."""
    for parent in folder.parents:
        yield from (p for p in parent.glob(".trimtab-*.journal") if _JOURNAL.fullmatch(p.name))
    for place, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for name in names:
            if _JOURNAL.fullmatch(name) or _UNLISTED_COPY.fullmatch(name):
                yield Path(place, name)


def _read_journal(journal: Path, stream: BinaryIO) -> list[_Replacement]:
    """Lists the files in a journal, without any that a link or `..` leads out of its folder."""
    try:
        digests = msgspec.json.decode(stream.read(), type=_Journal).files
    except msgspec.ValidationError:
        raise InputError(
            f"{journal} is from a run of another version of trimtab that has not finished; run "
            "apply --files again with that version, or check the folder's files and remove it"
        ) from None
    except msgspec.DecodeError:  # The run was killed before it had touched anything else.
        return []
    return [
        each
        for each in _replacements(journal, digests)
        if Path(os.path.realpath(each.path.parent)).is_relative_to(journal.parent)
    ]


def _replacements(journal: Path, digests: Mapping[str, str]) -> list[_Replacement]:
    found = []
    for number, (name, digest) in enumerate(digests.items()):
        path = journal.parent / name
        new, old = (path.parent / f"{journal.stem}-{number}.{age}" for age in ("new", "old"))
        found.append(_Replacement(path, new, old, digest))
    return found


def _to_restore(replacements: list[_Replacement]) -> list[_Replacement]:
    unfinished = any(each.new.exists() for each in replacements)
    return [each for each in replacements if unfinished and each.is_in_place()]


def _settle(journal: Path, replacements: list[_Replacement]) -> int:
    """Restores and counts the old files of an unfinished write, and removes the write's own files.

    These steps are in an order that is safe to stop at any point, and to start again.
    """
    try:
        restoring = _to_restore(replacements)
        for each in restoring:
            each.old.replace(each.path)
        copies = [path for each in replacements for path in (each.old, each.new)]
        for path in filter(os.path.lexists, [*copies, journal]):
            path.unlink()
    except OSError as error:
        raise SourceError(
            f"cannot restore or remove {error.filename}: {error.strerror}; fix that and run this "
            "again, which finishes the write"
        ) from None
    return len(restoring)


def _lock(journal: BinaryIO, folder: Path) -> None:
    """Locks a journal until it is closed, which tells a running write from a killed one."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SourceError(f"another run is writing to {folder}; wait for it to end") from None
        except OSError:  # This file system has no locks.
            pass


def _check_unchanged(file: FileChange) -> None:
    path = Path(file.path)
    if path.resolve() != path or path.read_bytes() != encode_edited(file.before, file.encoding):
        message = f"{path} has changed since it was read; no file was changed, so run again"
        raise SourceError(message)


def _stage(path: Path, content: bytes, *, like: Path) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
        _write(stream, content)
    if hasattr(os, "chown"):
        with contextlib.suppress(PermissionError):
            os.chown(path, like.stat().st_uid, like.stat().st_gid)
    shutil.copymode(like, path)


def _write(stream: BinaryIO, content: bytes) -> None:
    stream.write(content)
    stream.flush()
    os.fsync(stream.fileno())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
