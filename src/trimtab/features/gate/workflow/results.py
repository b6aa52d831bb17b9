"""Writes the files that `--save`, `--junit` and `--markdown` name."""

import errno
import os
import shutil
from pathlib import Path
from uuid import uuid4

from trimtab.base.errors import InputError
from trimtab.features.gate.model import GateSummary
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.output import render

_FORMATS = {"save": "json", "junit": "junit", "markdown": "markdown"}  # by option
# A folder may be read-only around a writable file, and a file may be a container's mount.
_NOT_REPLACEABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


class ResultFiles:
    """Checks the result files' paths before a run, and writes the files after it."""

    def __init__(self, options: GateOptions) -> None:
        self._files = {name: path for name in _FORMATS if (path := getattr(options, name))}
        taken = [os.path.realpath(each) for each in (options.constraints, options.baseline) if each]
        for name, path in self._files.items():
            if os.path.realpath(path) in taken:
                raise InputError(f"--{name}: {path} is given for something else too; use another")
            taken.append(os.path.realpath(path))
            _check_writable(name, path)

    def write(self, summary: GateSummary) -> list[str]:
        """Tries every file, and returns a message for each that could not be written."""
        problems = []
        for name, path in self._files.items():
            try:
                write_atomically(path, render(summary, _FORMATS[name]).encode())
            except OSError as error:
                problems.append(
                    f"cannot write {path}: {error.strerror}; give --{name} another path"
                )
        return problems


def write_atomically(path: Path, content: bytes) -> None:
    """Replaces a file whole or not at all. What cannot be replaced, like a pipe, is written to."""
    is_descriptor = path.parent.name == "fd" or path.parent == Path("/dev")  # as /dev/stdout is
    if is_descriptor or (path.exists() and not path.is_file()):
        path.write_bytes(content)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".trimtab-{uuid4().hex}.partial")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno not in _NOT_REPLACEABLE:
            raise
        target.write_bytes(content)
    finally:
        if draft.exists():
            draft.unlink()


def _check_writable(name: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        usable = not path.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)
    except OSError:
        usable = False
    if not usable:
        raise InputError(f"--{name}: cannot write {path}; give another path")
