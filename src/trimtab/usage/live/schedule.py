"""Paces the sampling loops, and stops them on a signal."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import suppress

from trimtab.base.times import SECOND


async def ticks(period: int, stop: asyncio.Event | None = None) -> AsyncIterator[int]:
    """Counts periods from 0, the first at once, until `stop` is set.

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
    """Gives an event that is set by SIGINT or SIGTERM, or once `duration` has passed."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    if duration:
        loop.call_later(duration / SECOND, stop.set)
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # on Windows
            loop.add_signal_handler(number, stop.set)
    return stop
