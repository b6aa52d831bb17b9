"""Manages the folder through which `gate start`'s sampler and `gate gather` communicate.

The sampler holds a lock while it lives, and ends when the file `keep-sampling` is deleted. No
process ID is kept, so an unrelated process that reuses one is never signalled.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from trimtab.base.errors import InputError, SourceError
from trimtab.base.resources import Amounts
from trimtab.features.gate.model import GateSummary

VERSION = 1

Status = Literal["sampling", "expired", "done"]


class _Versioned(msgspec.Struct):
    version: int


class GateState(_Versioned):
    status: Status
    budgets: dict[str, Amounts]
    measured: GateSummary
    within_requests: bool = False


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock, self._keep_sampling = path / "gate.lock", path / "keep-sampling"
        self._state, self._draft = path / "gate.json", path / "gate.json.new"

    def claim(self) -> int:
        """Creates and locks the folder, and returns the lock's file descriptor for the sampler."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = self._take_lock(os.O_CREAT)
            if lock is None:
                raise InputError(
                    f"a gate is already sampling into {self.path}; "
                    "end it with `trimtab gate gather`, or give another --state"
                )
            self._keep_sampling.touch()
        except OSError as error:
            raise InputError(f"--state: cannot use {self.path}: {error.strerror}") from None
        return lock

    def has_sampler(self) -> bool:
        try:
            lock = self._take_lock(0)
        except OSError:
            return False
        if lock is not None:
            os.close(lock)
        return lock is None

    def _take_lock(self, flags: int) -> int | None:
        lock = os.open(self._lock, os.O_RDWR | flags, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            return None
        return lock

    def should_keep_sampling(self, lock: int) -> bool:
        """Tells the sampler that holds `lock` whether to keep sampling."""
        return self._keep_sampling.exists() and self.belongs_to(lock)

    def belongs_to(self, lock: int) -> bool:
        """Tells whether `lock` is this folder's. Another gate may have recreated the folder."""
        try:
            return os.path.samestat(os.fstat(lock), self._lock.stat())
        except OSError:
            return False

    def ask_to_stop(self) -> None:
        try:
            self._keep_sampling.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"--state: cannot use {self.path}: {error.strerror}") from None

    def has_state(self) -> bool:
        return os.path.exists(self._state)  # noqa: PTH110 (this one never raises)

    def write(self, state: GateState) -> None:
        try:
            self._draft.write_bytes(msgspec.json.encode(state))
            self._draft.replace(self._state)
        except OSError as error:
            raise SourceError(f"--state: cannot write {self._state}: {error.strerror}") from None

    def read(self) -> GateState:
        try:
            content = self._state.read_bytes()
            if msgspec.json.decode(content, type=_Versioned).version != VERSION:
                raise InputError(f"{self._state} is of another version; gather with that trimtab")
            return msgspec.json.decode(content, type=GateState)
        except FileNotFoundError:
            raise SourceError(
                f"gatherer not initialized: there is no gate in {self.path}; "
                "run `trimtab gate start` first, in the same folder or with the same --state"
            ) from None
        except OSError as error:
            raise InputError(f"--state: cannot read {self._state}: {error.strerror}") from None
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise SourceError(f"{self._state} is damaged; start the gate again") from None

    def remove(self) -> None:
        """Deletes the gate's files, and the folder only if empty, since it may be the user's."""
        with suppress(OSError):
            for path in (self._state, self._draft, self._keep_sampling, self._lock):
                path.unlink(missing_ok=True)
            self.path.rmdir()
