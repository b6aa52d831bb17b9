"""Reads a time range in parts as long as the store will bear."""

import sys
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

from trimtab.base.errors import SourceError
from trimtab.base.times import MINUTE, Span, format_duration
from trimtab.usage.sources.prometheus.refusals import Refusal, meaning
from trimtab.usage.sources.prometheus.throttle import Throttle

T = TypeVar("T")

SHORTEST = 2 * MINUTE
_QUICK_SECONDS = 1
_QUICK_REPLIES_TO_DOUBLE = 4


class OverLimitError(SourceError):
    """Even the shortest range is refused as too large."""


class Splitter:
    """For one kind of request. A limit of size holds for the same series; slowness, for all."""

    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        self._within_limits: dict[Hashable, int] = {}
        self._in_time = sys.maxsize
        self._quick_replies = 0

    async def read(
        self, ask: Callable[[Span], Awaitable[list[T]]], span: Span, series: Hashable
    ) -> list[T]:
        found: list[T] = []
        length = 0

        async def attempt() -> list[T]:
            # Chosen only now, since others may have been refused while this one waited its turn.
            nonlocal length
            length = min(span.length, self._longest(series))
            started = time.monotonic()
            items = await ask(Span(span.start, span.start + length))
            if length == self._in_time and time.monotonic() - started < _QUICK_SECONDS:
                self._recover()
            return items

        while span.length:
            try:
                found += await self._throttle.run(
                    attempt, lambda refusal: self._shorten(refusal, series, length)
                )
            except SourceError as error:
                if meaning(error) is not Refusal.TOO_LARGE:
                    raise
                raise OverLimitError(
                    f"the store refuses even {format_duration(SHORTEST)} of one namespace "
                    f"({error}); raise that limit"
                ) from None
            span = Span(span.start + length, span.end)
        return found

    def _longest(self, series: Hashable) -> int:
        return min(self._in_time, self._within_limits.get(series, sys.maxsize))

    def _shorten(self, refusal: Refusal, series: Hashable, refused: int) -> bool:
        if refused <= SHORTEST:
            return False
        if refusal is Refusal.TOO_LARGE:
            half = max(SHORTEST, -(-refused // 2))
            self._within_limits[series] = min(half, self._within_limits.get(series, half))
        elif refusal is Refusal.TOO_SLOW:  # each costs a whole timeout, so cut deeper
            self._in_time = min(self._in_time, max(SHORTEST, -(-refused // 4)))
            self._quick_replies = 0
        return refusal in (Refusal.TOO_LARGE, Refusal.TOO_SLOW)

    def _recover(self) -> None:
        """Otherwise one bad moment would turn the rest of the scan into tiny requests."""
        self._quick_replies += 1
        if self._quick_replies == _QUICK_REPLIES_TO_DOUBLE:
            self._in_time, self._quick_replies = self._in_time * 2, 0
