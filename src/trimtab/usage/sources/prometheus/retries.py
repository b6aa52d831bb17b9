"""Keeps a scan from overloading the metrics backend, and retries the requests that it refuses.

`classify` decides what an error means. A RequestLimiter bounds concurrency and backs off. A
RangeSplitter asks for shorter time ranges when a request is too large or too slow.
"""

import asyncio
import random
import re
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from contextlib import asynccontextmanager
from enum import Enum, auto
from typing import TypeVar

from trimtab.base.errors import SourceError
from trimtab.base.times import MINUTE, Span, format_duration
from trimtab.cluster.client.failures import HttpError, TooLarge, Unreachable, announce_wait
from trimtab.usage.sources.prometheus.replies import without_names

T = TypeVar("T")

BACKOFF_SECONDS = (0.2, 0.5, 1, 2, 4)
QUOTA_WAITS = (0.5, 0.5)  # after those, as shares of the period of a quota that is used up
MAX_WAIT_SECONDS = 60  # for all the Retry-After waits of one request together
LAST_WAIT_SECONDS = 15  # before one last try, when the backend asks for more than that
_TIMEOUTS_TO_GIVE_UP = 4

_SHORTEST_RANGE = 2 * MINUTE
_QUICK_SECONDS = 1
_QUICK_REPLIES_TO_DOUBLE = 4


class ErrorKind(Enum):
    """What an error from the backend means for the next attempt."""

    TOO_LARGE = auto()  # the same request never will be answered, but a shorter range might
    TOO_SLOW = auto()  # because of its size, or of the load
    BUSY = auto()  # too many requests
    TRANSIENT = auto()  # a fault that may be gone in a moment
    PERMANENT = auto()


_QUERY_COST = re.compile(
    "query cost", re.I
)  # Azure's limit on one query, which it calls throttling
_BY_MESSAGE = {
    ErrorKind.BUSY: r"rate[ -](limit|exceeded)|throttl|concurren|query queue"
    r"|too many (\w+ )?(requests|queries|connections)",
    ErrorKind.TOO_SLOW: r"timed out|timeout|deadline ?exceeded",
    ErrorKind.TOO_LARGE: r"too (many|large|long|much)|exceed|\blimit\b|exhausted"
    r"|not enough memory|cannot select more",
    ErrorKind.TRANSIENT: r"unavailable|connection (refused|reset)|no storeapis available",
}
_BY_STATUS = {
    **dict.fromkeys((401, 403, 404, 405, 414, 431, 501), ErrorKind.PERMANENT),
    413: ErrorKind.TOO_LARGE,
    429: ErrorKind.BUSY,
}
_DEFAULT_BY_STATUS = {
    422: ErrorKind.TOO_LARGE,
    500: ErrorKind.TRANSIENT,
    502: ErrorKind.BUSY,
    503: ErrorKind.BUSY,
    504: ErrorKind.TOO_SLOW,
}


def classify(error: SourceError) -> ErrorKind:
    """Classifies an error by its text as well as its status, since a 503 may be a timeout."""
    if isinstance(error, HttpError):
        if error.status in (400, 429) and _QUERY_COST.search(error.detail):
            return ErrorKind.TOO_LARGE
        return _BY_STATUS.get(error.status) or _by_message(error)
    if isinstance(error, Unreachable):
        if error.timed_out and not error.connecting:
            return ErrorKind.TOO_SLOW
        return ErrorKind.PERMANENT if error.permanent else ErrorKind.TRANSIENT
    return ErrorKind.TOO_LARGE if isinstance(error, TooLarge) else ErrorKind.PERMANENT


def _kind_in(message: str) -> ErrorKind | None:
    words = without_names(message)
    found = (kind for kind, pattern in _BY_MESSAGE.items() if re.search(pattern, words, re.I))
    return next(found, None)


def _by_message(error: HttpError) -> ErrorKind:
    if error.status < 400:
        return ErrorKind.PERMANENT
    kind = _kind_in(error.detail) or _DEFAULT_BY_STATUS.get(error.status, ErrorKind.PERMANENT)
    # No backend states a size limit with 503, so here "over the limit" is one of load.
    return ErrorKind.BUSY if error.status == 503 and kind is not ErrorKind.TOO_SLOW else kind


def is_bad_request(error: HttpError) -> bool:
    """Whether the store refuses the form of a request, and not its size or its sender."""
    return error.status in (400, 422, 501) and not _kind_in(error.detail)


def _next_wait(error: SourceError, waits: Iterator[float], quota_waits: Iterator[float]) -> float:
    """Returns the seconds to wait before the next try, or 0 if there is to be none."""
    over_quota = isinstance(error, HttpError) and error.status == 429 and not error.retry_after
    return next(waits, 0) or (next(quota_waits, 0) if over_quota else 0)


class RequestLimiter:
    """Runs requests with bounded concurrency and backoff, and lowers the bound under load."""

    def __init__(self, concurrency: int, *, rest: bool = False) -> None:
        """With `rest`, each request is followed by a pause as long as it took."""
        self._allowed = concurrency
        self._rest = rest
        self.quota_seconds = 0.0  # the period of the backend's quota, if it has one
        self._running = 0
        self._freed = asyncio.Condition()
        self._has_answered = False
        self._failing = False  # retries ran out and nothing has worked since, so try only once
        self._timeouts = 0  # in a row; those at the same time count as one

    async def run(
        self, request: Callable[[], Awaitable[T]], shrink: Callable[[ErrorKind], bool]
    ) -> T:
        """Runs a request with retries. `shrink` returns True if it made the next one smaller."""
        waits, allowance = iter(BACKOFF_SECONDS), float(MAX_WAIT_SECONDS)
        quota_waits = (share * self.quota_seconds for share in QUOTA_WAITS)
        while True:
            try:
                return await self._once(request)
            except SourceError as error:
                kind = classify(error)
                if shrink(kind):
                    wait = BACKOFF_SECONDS[0] if kind is ErrorKind.TOO_SLOW else 0
                elif kind in (ErrorKind.TOO_LARGE, ErrorKind.PERMANENT) or self._never_up(error):
                    raise
                elif self._failing or not (wait := _next_wait(error, waits, quota_waits)):
                    self._failing = True
                    raise
                asked = (error.retry_after or 0) if isinstance(error, HttpError) else 0
                if asked and (self._failing or allowance <= 0):
                    self._failing = True
                    raise
                granted = asked if asked <= allowance else min(allowance, LAST_WAIT_SECONDS)
                allowance -= asked
                wait = max(wait * random.uniform(1, 1.5), granted)
                announce_wait(wait, error, "the metrics store")
            await asyncio.sleep(wait)

    def _never_up(self, error: SourceError) -> bool:
        """Whether no connection has ever worked, so that a retry would not help."""
        return isinstance(error, Unreachable) and error.connecting and not self._has_answered

    async def _once(self, request: Callable[[], Awaitable[T]]) -> T:
        async with self._slot():
            timeouts = self._timeouts
            if timeouts >= _TIMEOUTS_TO_GIVE_UP:
                raise SourceError(
                    "the metrics store has stopped answering; check its load, "
                    "then try --gentle or a longer --prometheus-timeout"
                )
            try:
                answer = await request()
            except SourceError as error:
                self._has_answered |= not isinstance(error, Unreachable)
                if isinstance(error, Unreachable) and error.timed_out:
                    self._timeouts += self._timeouts == timeouts
                if classify(error) in (ErrorKind.BUSY, ErrorKind.TOO_SLOW):
                    self._allowed = max(1, min(self._allowed, self._running - 1))
                raise
            self._has_answered, self._failing, self._timeouts = True, False, 0
            return answer

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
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


class OverLimitError(SourceError):
    """The backend refuses even the shortest time range as too large."""


class RangeSplitter:
    """Reads a time range in parts as long as the backend accepts, for one kind of request.

    After a refusal for size, requests for the same series get shorter. After a timeout, all do.
    """

    def __init__(self, limiter: RequestLimiter) -> None:
        self._limiter = limiter
        self.longest = sys.maxsize  # the longest range that the backend allows
        self._by_series: dict[Hashable, int] = {}  # the longest range to ask for
        self._for_all = sys.maxsize  # the longest range that is answered in time
        self._quick_replies = 0

    async def read(
        self, ask: Callable[[Span], Awaitable[list[T]]], span: Span, series: Hashable
    ) -> list[T]:
        """Calls `ask` for each part of `span` in order, and joins the results."""
        found: list[T] = []
        length = 0

        async def attempt() -> list[T]:
            # Chosen only now, since others may have been refused while this one was waiting.
            nonlocal length
            length = min(span.length, self._for_all, self._by_series.get(series, sys.maxsize))
            length = min(length, self.longest)
            started = time.monotonic()
            items = await ask(Span(span.start, span.start + length))
            if length == self._for_all and time.monotonic() - started < _QUICK_SECONDS:
                self._recover()
            return items

        while span.length:
            try:
                found += await self._limiter.run(
                    attempt, lambda kind: self._shorten(kind, series, length)
                )
            except SourceError as error:
                if classify(error) is not ErrorKind.TOO_LARGE:
                    raise
                raise OverLimitError(
                    f"the store refuses even {format_duration(_SHORTEST_RANGE)} of one namespace "
                    f"({error}); raise that limit"
                ) from None
            span = Span(span.start + length, span.end)
        return found

    def _shorten(self, kind: ErrorKind, series: Hashable, refused: int) -> bool:
        """Shortens later requests after a refusal. Returns False if that cannot help."""
        if refused <= _SHORTEST_RANGE:
            return False
        if kind is ErrorKind.TOO_LARGE:
            half = max(_SHORTEST_RANGE, -(-refused // 2))
            self._by_series[series] = min(half, self._by_series.get(series, half))
        elif kind is ErrorKind.TOO_SLOW:  # each costs a whole timeout, so cut deeper
            self._for_all = min(self._for_all, max(_SHORTEST_RANGE, -(-refused // 4)))
            self._quick_replies = 0
        return kind in (ErrorKind.TOO_LARGE, ErrorKind.TOO_SLOW)

    def _recover(self) -> None:
        """Doubles the time range after a few quick replies, so one timeout does not slow all."""
        self._quick_replies += 1
        if self._quick_replies == _QUICK_REPLIES_TO_DOUBLE:
            self._for_all, self._quick_replies = self._for_all * 2, 0
