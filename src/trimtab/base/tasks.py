"""Runs, paces and stops coroutines and threads, and leaves nothing running after a failure."""

import asyncio
import signal
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import islice
from types import FrameType
from typing import Any, TypeVar

from trimtab.base.times import SECOND

S = TypeVar("S")
T = TypeVar("T")

_SECONDS_BETWEEN_PAUSES = 0.002


async def together(*work: Coroutine[Any, Any, T]) -> list[T]:
    """Runs coroutines like `asyncio.gather`, but cancels the others when one of them fails."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Runs a coroutine beside the block, which sees its result or failure only if it awaits it."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


class WeightedSemaphore:
    """Admits tasks while their weights add up to at most `limit`, and a heavier task alone."""

    def __init__(self, limit: int) -> None:
        self._limit, self._held = limit, 0
        self._queue, self._released = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def holding(self, weight: int) -> AsyncIterator[None]:
        async with self._queue:  # so that light tasks do not overtake a heavy one for ever
            while self._held and self._held + weight > self._limit:
                self._released.clear()
                await self._released.wait()
            self._held += weight
        try:
            yield
        finally:
            self._held -= weight
            self._released.set()


async def as_finished(work: Iterator[Coroutine[Any, Any, T]], at_once: int) -> AsyncGenerator[T]:
    """Runs `at_once` coroutines at a time, and yields their results as they finish.

    More start only as results are taken. Closing the generator cancels those that still run.
    """
    tasks: set[asyncio.Task[T]] = set()
    try:
        while True:
            tasks.update(map(asyncio.create_task, islice(work, at_once - len(tasks))))
            if not tasks:
                return
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                tasks.remove(task)
                yield task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def map_ahead(work: Callable[[S], T], items: Iterable[S], ahead: int) -> Iterator[T]:
    """Maps `work` over `items` in a thread that stays up to `ahead` items ahead of the caller."""
    with ThreadPoolExecutor(1) as thread:
        begun: deque[Future[T]] = deque()
        for item in items:
            begun.append(thread.submit(work, item))
            if len(begun) > ahead:
                yield begun.popleft().result()
        yield from (each.result() for each in begun)


async def with_pauses(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields items that take long to make or to use, and lets the event loop run between them."""
    clock = asyncio.get_running_loop().time
    resumed = clock()
    for item in items:
        yield item
        if clock() - resumed > _SECONDS_BETWEEN_PAUSES:
            await asyncio.sleep(0)
            resumed = clock()


def run(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine to its end, even if this thread already runs a loop, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)


async def ticks(period: int, stop: asyncio.Event | None = None) -> AsyncIterator[int]:
    """Yields 0 at once, and then the next number every `period` milliseconds until `stop` is set.

    The time that the loop's body takes does not shift later ticks. Those that it overruns are
    skipped, not made up for, which shows as a jump in the count.
    """
    stop = stop or asyncio.Event()
    clock = asyncio.get_running_loop().time
    start, seconds, tick = clock(), period / SECOND, 0
    while not stop.is_set():
        yield tick
        tick = max(tick, int((clock() - start) / seconds)) + 1
        with suppress(TimeoutError):
            async with asyncio.timeout_at(start + tick * seconds):
                await stop.wait()


def stop_event(duration: int | None = None) -> asyncio.Event:
    """Returns an event that is set by SIGINT, SIGTERM or SIGHUP, or after `duration` ms."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    if duration:
        loop.call_later(duration / SECOND, stop.set)
    for number in (signal.SIGINT, *_termination_signals()):
        with suppress(NotImplementedError):  # on Windows
            loop.add_signal_handler(number, stop.set)
    return stop


@contextmanager
def interrupted_by_termination() -> Iterator[None]:
    """Has SIGTERM and SIGHUP raise KeyboardInterrupt, so that the block cleans up as after Ctrl-C.

    Once the block has ended, the process ends by the signal that it was sent.
    """
    received: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        # A running event loop has its own handler, which cancels the main task.
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(number, frame)

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = _termination_signals() if on_main_thread else []
    earlier = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _termination_signals() -> list[signal.Signals]:
    # A closed terminal sends SIGHUP, which `nohup` asks us to ignore. Windows has no such signal.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        return [signal.SIGTERM, signal.SIGHUP]
    return [signal.SIGTERM]
