"""Shares long runs of pure Python calls between this process and one more for each spare core."""

import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from functools import partial
from time import sleep, thread_time
from types import TracebackType
from typing import Any, Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")

MAX_WORKERS = 7  # each takes about 150 MB
_WAITING_PER_WORKER = 4  # calls; enough to keep a worker busy while this process makes one


class SharedCalls(Generic[K, T]):
    """Runs function calls in this process or in worker processes, and collects their results.

    `results` is complete once the `with` block has ended. Workers take about a second to start, so
    they are started only after this process has spent `alone_seconds` of CPU on the calls. If a
    worker cannot start, or dies, this process runs its calls.
    """

    def __init__(self, alone_seconds: float = 1) -> None:
        self.results: dict[K, T] = {}  # in no fixed order
        self._alone_seconds = alone_seconds
        self._pool: Any = None
        self._room: int | None = None  # how many calls may wait for the workers, once that is known
        self._sent: dict[K, tuple[Future[T], Callable[[], T]]] = {}

    def __enter__(self) -> "SharedCalls[K, T]":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            while self._sent and not error:
                # The newest call is the last that a worker would reach.
                self._take_back(next(reversed(self._sent)))
        finally:
            if self._pool:
                _shut_down(self._pool)

    def add(self, key: K, function: Callable[..., T], *arguments: object) -> None:
        """Sends a call to the workers if they have room for it, and otherwise runs it now."""
        call = partial(function, *arguments)
        for done in [each for each, (future, _) in self._sent.items() if future.done()]:
            self._take_back(done)
        if self._alone_seconds <= 0:
            with suppress(OSError, NotImplementedError, BrokenExecutor):
                if pool := self._pool_with_room():
                    self._sent[key] = pool.submit(call), call
                    return
        started = thread_time()
        self.results[key] = call()
        self._alone_seconds -= thread_time() - started

    def _take_back(self, key: K) -> None:
        """Stores a worker's result, or makes the call here if the worker has none yet."""
        future, call = self._sent.pop(key)
        answered = future.done() and not future.exception()
        self.results[key] = future.result() if answered else call()

    def _pool_with_room(self) -> Executor | None:
        if self._room is None:
            # Unlike multiprocessing, loky does not run a user's script again in each worker.
            import loky

            self._room = 0
            if workers := min(loky.cpu_count() - 1, MAX_WORKERS):
                self._pool = loky.ProcessPoolExecutor(
                    workers, initializer=_end_with_parent, initargs=(os.getpid(),)
                )
                self._room = workers * _WAITING_PER_WORKER
        return self._pool if len(self._sent) < self._room else None


def _shut_down(pool: Any) -> None:
    """Kills a pool's workers, and ends the thread that sends them calls."""
    queue = pool._call_queue
    pool.shutdown(kill_workers=True)
    # Otherwise loky leaves that thread blocked on a full pipe, holding calls and semaphores.
    queue._reader.close()
    if queue._thread:
        queue._thread.join(timeout=1)


def _end_with_parent(parent: int) -> None:
    """Makes a worker leave Ctrl-C to its parent, and exit if that is killed, as by a CI timeout."""

    def watch() -> None:
        while os.getppid() == parent:
            sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
