"""Keeps a scan from hurting the store: bounded concurrency, back-off, and giving up in time."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from trimtab.base.errors import SourceError
from trimtab.cluster.client.http import HttpError, Unreachable
from trimtab.cluster.client.waiting import announce_wait
from trimtab.usage.sources.prometheus.refusals import Refusal, meaning

T = TypeVar("T")

BACKOFF_SECONDS = (0.2, 0.5, 1, 2, 4)
PATIENCE_SECONDS = 60  # for all the Retry-After waits of one request
LAST_WAIT_SECONDS = 15  # before one last try, when the store asks for more than that
_SILENCES_TO_GIVE_UP = 4


class Throttle:
    def __init__(self, concurrency: int, *, rest: bool = False) -> None:
        """With `rest`, each request is followed by a pause as long as it took."""
        self._allowed = concurrency
        self._rest = rest
        self._running = 0
        self._freed = asyncio.Condition()
        self._has_answered = False
        self._failing = False  # retries ran out and nothing has worked since, so try only once
        self._silences = 0  # one after another; those at the same time count as one

    async def run(
        self, request: Callable[[], Awaitable[T]], shrink: Callable[[Refusal], bool]
    ) -> T:
        """`shrink` makes the next attempt smaller, or says that it cannot."""
        waits, patience = iter(BACKOFF_SECONDS), float(PATIENCE_SECONDS)
        while True:
            try:
                return await self._once(request)
            except SourceError as error:
                kind = meaning(error)
                if shrink(kind):
                    wait = BACKOFF_SECONDS[0] if kind is Refusal.TOO_SLOW else 0
                elif kind in (Refusal.TOO_LARGE, Refusal.FINAL) or self._never_there(error):
                    raise
                elif self._failing or not (wait := next(waits, 0)):
                    self._failing = True
                    raise
                asked = (error.retry_after or 0) if isinstance(error, HttpError) else 0
                if asked and (self._failing or patience <= 0):
                    self._failing = True
                    raise
                granted = asked if asked <= patience else min(patience, LAST_WAIT_SECONDS)
                patience -= asked
                wait = max(wait * random.uniform(1, 1.5), granted)
                announce_wait(wait, error, "the metrics store")
            await asyncio.sleep(wait)

    def _never_there(self, error: SourceError) -> bool:
        return isinstance(error, Unreachable) and error.connecting and not self._has_answered

    async def _once(self, request: Callable[[], Awaitable[T]]) -> T:
        async with self._turn():
            silences = self._silences
            if silences >= _SILENCES_TO_GIVE_UP:
                raise SourceError(
                    "the metrics store has stopped answering; check its load, "
                    "then try --gentle or a longer --prometheus-timeout"
                )
            try:
                answer = await request()
            except SourceError as error:
                self._has_answered |= not isinstance(error, Unreachable)
                if isinstance(error, Unreachable) and error.timed_out:
                    self._silences += self._silences == silences
                if meaning(error) in (Refusal.BUSY, Refusal.TOO_SLOW):
                    self._allowed = max(1, min(self._allowed, self._running - 1))
                raise
            self._has_answered, self._failing, self._silences = True, False, 0
            return answer

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        async with self._freed:
            await self._freed.wait_for(lambda: self._running < self._allowed)
            self._running += 1
        started = time.monotonic()
        try:
            yield
            if self._rest:
                await asyncio.sleep(time.monotonic() - started)
        finally:
            self._running -= 1
            async with self._freed:
                self._freed.notify_all()
