"""Measures the network link to a metrics backend from the replies that cross it.

Three things make replies slow, and only the first is worth the backend's CPU to avoid. A slow link
has a long round trip, and delivers steadily at a low rate. A busy client is late for its own
timers. A slow backend pauses, and then sends at full speed.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import aiohttp

from trimtab.cluster.client.http import HttpEndpoint

INTERVAL_SECONDS = 0.05
_LATE_SECONDS = 0.01
_LONG_ROUND_TRIP = 0.01  # in seconds; no local network is that slow
_SLOW_BYTES_PER_SECOND = 15e6  # above this, samples arrive sooner than a backend summarises them
_FEWEST_INTERVALS, _MOST_INTERVALS = 6, 60


class Interval(NamedTuple):
    """A short time, planned to last INTERVAL_SECONDS, during which replies were arriving."""

    seconds: float
    cpu_seconds: float  # that this process used
    received: int  # bytes

    @property
    def was_idle(self) -> bool:
        """Whether this process only waited, and so took the bytes as quickly as they came."""
        on_time = self.seconds < INTERVAL_SECONDS + _LATE_SECONDS
        return on_time and self.cpu_seconds < self.seconds / 2


def is_slow_link(round_trip: float, intervals: Iterable[Interval]) -> bool:
    """Whether the link, and neither end of it, is what holds replies back."""
    # After a busy interval, the bytes that have piled up arrive at once.
    idle = (each for before, each in pairwise(intervals) if before.was_idle and each.was_idle)
    rates = sorted(each.received / each.seconds for each in idle)
    if round_trip < _LONG_ROUND_TRIP or len(rates) < _FEWEST_INTERVALS:
        return False
    quarter = len(rates) // 4
    return rates[quarter] > 0 and rates[-1 - quarter] < _SLOW_BYTES_PER_SECOND


class MeteredEndpoint:
    """Passes requests on to an HttpEndpoint, and judges the link by their replies."""

    def __init__(self, endpoint: HttpEndpoint) -> None:
        self._endpoint = endpoint
        self._round_trip = math.inf  # the shortest wait for a reply to begin
        self._intervals: deque[Interval] = deque(maxlen=_MOST_INTERVALS)
        self._arriving: set[aiohttp.StreamReader] = set()
        self._finished_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_distant(self) -> bool:
        """Whether the round trip is long enough that the link may turn out to be slow."""
        return _LONG_ROUND_TRIP <= self._round_trip < math.inf

    @property
    def is_slow(self) -> bool:
        return is_slow_link(self._round_trip, self._intervals)

    @asynccontextmanager
    async def request(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        sent = time.monotonic()
        async with self._endpoint.request(method, path, **options) as response:
            self._round_trip = min(self._round_trip, time.monotonic() - sent)
            body = response.content
            # A compressed reply may come only as quickly as the backend compresses it.
            if body.is_eof() or "Content-Encoding" in response.headers or not self.is_distant:
                yield response
                return
            self._arriving.add(body)
            if len(self._arriving) == 1:
                self._begin_interval()
            try:
                yield response
            finally:
                self._arriving.remove(body)
                self._finished_bytes += body.total_bytes
                if self._timer and not self._arriving:
                    self._timer.cancel()

    def _totals(self) -> Interval:
        received = self._finished_bytes + sum(body.total_bytes for body in self._arriving)
        return Interval(time.monotonic(), time.process_time(), received)

    def _begin_interval(self) -> None:
        if not self.is_slow:  # from then on most replies are compressed, so the verdict stands
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(INTERVAL_SECONDS, self._end_interval, self._totals())

    def _end_interval(self, began: Interval) -> None:
        growth = (now - before for now, before in zip(self._totals(), began, strict=True))
        self._intervals.append(Interval._make(growth))
        self._begin_interval()
