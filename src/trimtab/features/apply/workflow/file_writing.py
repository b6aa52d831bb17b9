"""Writes the files of `apply --files`: all of them, or none."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from trimtab.base.errors import SourceError
from trimtab.features.apply.model.file_plan import FileChange, FilePlan


def write_files(plan: FilePlan) -> None:
    """Writes all of the plan's files or none, and only if they are still as they were read.

    Each file's old and new text is saved beside it first, so that a full disk cannot stop a revert.
    """
    with contextlib.ExitStack() as cleanup:
        done: list[tuple[Path, str]] = []
        try:
            staged = []
            for file in plan.files:
                staged.append([_stage(file, text, cleanup) for text in (file.after, file.before)])
            for file in plan.files:
                _check_unchanged(file)
            for file, (new, old) in zip(plan.files, staged, strict=True):
                done.append((old, file.path))
                new.replace(file.path)
        except BaseException as error:
            for old, path in done:
                with contextlib.suppress(OSError):
                    old.replace(path)
            if isinstance(error, OSError):
                raise SourceError(
                    f"cannot write {file.path}: {error.strerror}; no file was changed, so fix "
                    "that and run this again"
                ) from None
            raise


def _check_unchanged(file: FileChange) -> None:
    path = Path(file.path)
    if path.resolve() != path or path.read_bytes() != file.before.encode(file.encoding):
        message = f"{path} has changed since it was read; no file was changed, so run again"
        raise SourceError(message)


def _stage(file: FileChange, text: str, cleanup: contextlib.ExitStack) -> Path:
    path = Path(file.path)
    handle, name = tempfile.mkstemp(".partial", ".trimtab-", path.parent)
    cleanup.callback(Path(name).unlink, missing_ok=True)
    with os.fdopen(handle, "wb") as stream:
        stream.write(text.encode(file.encoding))
        stream.flush()
        os.fsync(handle)
    if hasattr(os, "chown"):
        with contextlib.suppress(PermissionError):
            os.chown(name, path.stat().st_uid, path.stat().st_gid)
    shutil.copymode(path, name)
    return Path(name)
