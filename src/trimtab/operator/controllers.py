"""Runs each controller in a thread and event loop of its own, so that none can delay the Lease.

Threads learn of changes by polling the shared state, so they need no locks. In metrics and logs, a
controller's name is under the key `duty`.
"""

import asyncio
import threading
import time
import traceback
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from trimtab.base.errors import TrimtabError
from trimtab.operator.logs import log
from trimtab.operator.state import OperatorState

POLL_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 60


class ControlLoop(NamedTuple):
    """A controller's name and coroutine. `run` is restarted if it ends before it is cancelled."""

    name: str
    run: Callable[[OperatorState], Coroutine[Any, Any, None]]
    leader_only: bool = True


async def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        await asyncio.sleep(POLL_SECONDS)


async def run_while(condition: Callable[[], object], work: Coroutine[Any, Any, object]) -> None:
    """Runs `work`, and cancels it as soon as the condition is false."""
    task = asyncio.create_task(work)
    try:
        while condition() and not task.done():
            await asyncio.wait([task], timeout=POLL_SECONDS)
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()


async def throttle(since: float) -> None:
    """Sleeps to batch changes and to cap a loop at a quarter core. `since` is a `thread_time`."""
    await asyncio.sleep(max(1, 3 * (time.thread_time() - since)))


def start(controller: ControlLoop, state: OperatorState) -> threading.Thread:
    def work() -> None:
        asyncio.run(run_while(lambda: not state.stopping, _supervise(controller, state)))

    thread = threading.Thread(target=work, name=controller.name, daemon=True)
    thread.start()
    return thread


async def _supervise(controller: ControlLoop, state: OperatorState) -> None:
    """Runs a controller when synced and, if required, leading. It backs off after a failure."""
    backoff, leadership, on_standby = 1.0, state.leadership, not controller.leader_only
    while True:
        await wait_until(lambda: state.synced and (leadership.is_leader or on_standby))
        started = time.monotonic()
        try:
            await _run_for_one_term(controller, state)
        except Exception as error:  # noqa: BLE001 (one controller's bug must not end the others)
            expected = isinstance(error, TrimtabError)
            message = str(error) if expected else traceback.format_exc()
            log("failed", message, "warning" if expected else "error", duty=controller.name)
            state.metrics.record_run(controller.name, ok=False)
            ran_long = time.monotonic() - started > _MAX_BACKOFF_SECONDS
            backoff = 1 if ran_long else min(2 * backoff, _MAX_BACKOFF_SECONDS)
            await asyncio.sleep(backoff)


async def _run_for_one_term(controller: ControlLoop, state: OperatorState) -> None:
    fence = state.leadership.fence
    await run_while(lambda: fence.seconds_left or not controller.leader_only, controller.run(state))
