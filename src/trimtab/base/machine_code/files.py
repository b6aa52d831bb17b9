"""Keeps machine code on disk, in a file for each loop, signature and kind of CPU.

Numba's own cache is not used. It ignores a folder that it cannot write to, such as that of a
container image; its index can be mixed up by two processes; and it does not notice a change to a
helper or a constant in another module.
"""

import hashlib
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from trimtab.base.compiling import HELPERS, CompiledLoop

PACKAGE = Path(__file__).parents[2]


def folder() -> Path:
    """Returns the folder for machine code, which is chosen in the same order as Numba's own."""
    name = f"trimtab-{_digest(PACKAGE, sys.implementation.cache_tag)}"
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, name)
    bytecode = PACKAGE / "__pycache__"
    if os.access(bytecode if bytecode.exists() else PACKAGE, os.W_OK):
        return bytecode / name
    return user_cache_path("numba") / name


def is_writable() -> bool:
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
    return os.access(folder(), os.W_OK)


class LoopFiles:
    """The files of one loop. A full disk or a damaged file only means that it is compiled again."""

    def __init__(self, loop: CompiledLoop) -> None:
        self._folder, self._name = folder(), loop.name
        self._current = f"{loop.name}-{_digest(_versions(), loop.options, *_parts(loop.function))}"

    def exist(self) -> bool:
        with suppress(OSError):
            return any(self._folder.glob(f"{self._current}-*.nbc"))
        return False

    def read(self, variant: object) -> bytes | None:
        """Returns the code for a signature and CPU, unless it is missing, damaged or foreign."""
        with suppress(OSError), self._path(variant).open("rb") as file:
            if not _is_trusted(os.fstat(file.fileno()).st_uid):
                return None
            checksum, _, code = file.read().partition(b"\n")
            if checksum == _digest(code).encode():
                return code
        return None

    def write(self, variant: object, code: bytes) -> None:
        """Writes a file whole or not at all, and removes those of the loop's earlier source."""
        unfinished = self._folder / f"{self._current}-{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                unfinished.write_bytes(_digest(code).encode() + b"\n" + code)
                unfinished.replace(self._path(variant))
            finally:
                unfinished.unlink(missing_ok=True)
            for each in self._folder.glob(f"{self._name}-*"):
                if not each.name.startswith(self._current):
                    each.unlink()

    def _path(self, variant: object) -> Path:
        return self._folder / f"{self._current}-{_digest(variant)}.nbc"


def _is_trusted(owner: int) -> bool:
    """Whether this user's files may be run. NUMBA_CACHE_DIR can be a shared folder such as /tmp."""
    return owner in (0, PACKAGE.stat().st_uid) or owner == os.getuid()


def _parts(function: Callable[..., Any]) -> Iterator[object]:
    """Yields what a function's machine code is made from: its source, helpers and constants."""
    code = function.__code__
    # The bytecode counts too, since an upgrade may have replaced the file after it was imported.
    yield from (_source_digest(code.co_filename), code.co_code)
    for value in (*code.co_consts, *map(function.__globals__.get, code.co_names)):
        if isinstance(value, np.ndarray):
            yield from (value.dtype, value.shape, value.tobytes())
        elif isinstance(value, int | float | tuple | np.generic):
            yield value
        elif value in HELPERS:
            yield from _parts(value)


@cache
def _source_digest(path: str) -> str:
    return _digest(Path(path).read_bytes())


@cache
def _versions() -> tuple[str, ...]:
    """Returns what identifies the compiler, and the way in which `jit.py` uses it."""
    return version("numba"), np.__version__, _source_digest(str(Path(__file__).with_name("jit.py")))


def _digest(*parts: object) -> str:
    joined = b"\0".join(each if isinstance(each, bytes) else repr(each).encode() for each in parts)
    return hashlib.sha256(joined).hexdigest()[:16]
