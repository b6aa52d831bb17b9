"""Provides an event loop whose clock is simulated, so that hours pass in milliseconds."""

import asyncio
import math
import selectors
import time
from contextlib import contextmanager
from unittest.mock import patch

TICK_SECONDS = 10
START_SECONDS = 1_700_000_040
_SHORTEST_POLL_SECONDS = 0.15


class _SkippingSelector(selectors.SelectSelector):
    """Moves the clock on to the next timer, where a real selector would wait for it."""

    seconds = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise RuntimeError("every task waits, and no timer is set")
        self.seconds += timeout
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Runs tasks in simulated time. Polls are delayed to the next tick, which makes them cheap."""

    def __init__(self):
        self._clock = _SkippingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.seconds

    def call_at(self, when, callback, *args, context=None):
        if when - self.time() >= _SHORTEST_POLL_SECONDS:
            when = math.ceil(when / TICK_SECONDS) * TICK_SECONDS
        return super().call_at(when, callback, *args, context=context)

    def skip(self, seconds):
        """Jumps ahead. Each timer that falls in the gap fires once, at its end."""
        self._clock.seconds += seconds

    @contextmanager
    def as_system_clock(self):
        """Makes the `time` module follow this loop. CPU time stands still, so runs repeat."""
        with patch.multiple(
            time,
            time=lambda: START_SECONDS + self.time(),
            time_ns=lambda: round((START_SECONDS + self.time()) * 10**9),
            monotonic=self.time,
            thread_time=lambda: 0.0,
        ):
            yield
