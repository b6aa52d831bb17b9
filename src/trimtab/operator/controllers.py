"""Runs each duty in a thread and event loop of its own, so that none can hold up the Lease.

Threads learn of changes by polling the State, which spares them locks.
"""

import asyncio
import threading
import time
import traceback
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from trimtab.base.errors import TrimtabError
from trimtab.operator.logs import log
from trimtab.operator.state import State

POLL_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 60


class Duty(NamedTuple):
    """`run` goes on until it is cancelled. If it raises or returns, it is started again."""

    name: str
    run: Callable[[State], Coroutine[Any, Any, None]]
    leader_only: bool = True


async def until(is_so: Callable[[], object]) -> None:
    while not is_so():
        await asyncio.sleep(POLL_SECONDS)


async def during(holds: Callable[[], object], work: Coroutine[Any, Any, object]) -> None:
    """Cancels the work once `holds` no longer does."""
    task = asyncio.create_task(work)
    try:
        while holds() and not task.done():
            await asyncio.wait([task], timeout=POLL_SECONDS)
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()


async def rest(since: float) -> None:
    """Gathers a burst of changes, and keeps a loop that follows them to a quarter of a core."""
    await asyncio.sleep(max(1, 3 * (time.thread_time() - since)))


def start(duty: Duty, state: State) -> threading.Thread:
    def work() -> None:
        asyncio.run(during(lambda: not state.stopping, _supervise(duty, state)))

    thread = threading.Thread(target=work, name=duty.name, daemon=True)
    thread.start()
    return thread


async def _supervise(duty: Duty, state: State) -> None:
    pause = 1.0
    while True:
        await until(lambda: state.synced and (state.leadership.is_leader or not duty.leader_only))
        started = time.monotonic()
        try:
            await _one_term(duty, state)
        except Exception as error:  # noqa: BLE001 (one duty's fault must not end the others)
            expected = isinstance(error, TrimtabError)
            message = str(error) if expected else traceback.format_exc()
            log("failed", message, "warning" if expected else "error", duty=duty.name)
            state.metrics.ran(duty.name, ok=False)
            lasted = time.monotonic() - started > _LONGEST_PAUSE_SECONDS
            pause = 1 if lasted else min(2 * pause, _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)


async def _one_term(duty: Duty, state: State) -> None:
    fence = state.leadership.fence
    await during(lambda: fence.seconds_left or not duty.leader_only, duty.run(state))
