"""Label sets and raw samples from a store, by remote read or, failing that, by range selectors."""

from collections.abc import Callable, Coroutine, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.base.times import SECOND, Span
from trimtab.cluster.client.http import Endpoint, HttpError, Unreachable, read_body
from trimtab.usage.samples import LOOKBACK
from trimtab.usage.sources.prometheus import replies
from trimtab.usage.sources.prometheus.refusals import Refusal, meaning
from trimtab.usage.sources.prometheus.series import (
    BadReplyError,
    Labels,
    Piece,
    Selector,
    UnsupportedError,
)
from trimtab.usage.sources.prometheus.splitting import OverLimitError, Splitter
from trimtab.usage.sources.prometheus.streams import MAX_REPLY_BYTES, StreamReader
from trimtab.usage.sources.prometheus.throttle import Throttle

T = TypeVar("T")

# Thanos and VictoriaMetrics may otherwise answer with whatever part of the data they can reach,
# and Thanos with averages, which hide memory peaks.
_WHOLE_AND_RAW = (
    ("partial_response", "false"),
    ("deny_partial_response", "1"),
    ("max_source_resolution", "0s"),
)
# A limit met in mid-stream arrives as text after the frames, and so reads as damage.
_STREAM_FAILURES = (HttpError, Unreachable, UnsupportedError, BadReplyError, OverLimitError)


@dataclass(frozen=True)
class Manners:
    """How the store is asked."""

    method: Literal["auto", "remote-read", "query"]
    concurrency: int
    gentle: bool
    timeout: float  # seconds of silence
    compress: bool


class Prometheus:
    def __init__(self, endpoint: Endpoint, manners: Manners) -> None:
        self.manners = manners
        self.streams = manners.method != "query"
        self.fallback_reason = ""
        self._endpoint = endpoint
        self._extra_params: Sequence[tuple[str, str]] = _WHOLE_AND_RAW
        self._streams = StreamReader(endpoint, manners.timeout, self._has_samples)
        throttle = Throttle(manners.concurrency, rest=manners.gentle)
        self._lists, self._reads, self._queries = (Splitter(throttle) for _ in range(3))

    async def label_sets(self, selectors: Sequence[Selector], span: Span) -> list[Labels]:
        async def ask(part: Span) -> list[Labels]:
            params = [("match[]", str(selector)) for selector in selectors]
            params += [
                ("start", str(max(0, part.start) // SECOND)),
                ("end", _ceil_seconds(part.end)),
            ]
            return replies.label_sets(await self._get("series", params))

        return await self._lists.read(ask, span, tuple(selectors))

    async def vector(self, query: str) -> list[tuple[Labels, float]] | None:
        """A user's own query, as of now."""
        return replies.vector(await self._get("query", [("query", query)]))

    async def summaries(
        self, query: Callable[[str], str], span: Span, *, overlap: int = 0
    ) -> list[tuple[Labels, float]]:
        """Has the store summarise `span`. `query` is given a range, such as `[3600s]`.

        A span that is too much for the store is asked in parts, and each part gives its own rows.
        Each reaches back by `overlap`, so that a counter's rise between two parts is not lost.
        """

        async def ask(part: Span) -> list[tuple[Labels, float]]:
            period = _range_of(Span(part.start - overlap, part.end))
            params = [("query", query(period)), ("time", _ceil_seconds(part.end))]
            return replies.vector(await self._get("query", params)) or []

        return await self._queries.read(ask, span, query(""))

    async def counts(
        self, selector: Selector, by: Sequence[str], span: Span
    ) -> list[tuple[Labels, float]]:
        """Has the store count the samples in `span`. As with `summaries`, labels may repeat."""
        return await self._queries.read(lambda part: self._count(selector, by, part), span, "count")

    async def _count(
        self, selector: Selector, by: Sequence[str], span: Span
    ) -> list[tuple[Labels, float]]:
        """Stores differ on whether a range holds its first instant. None counts beyond `span`."""
        period, last = f"[{max(1, span.length - 1)}ms]", (span.end - 1) / SECOND
        query = f"sum by ({','.join(by)}) (count_over_time({selector}{period}))"
        body = await self._get("query", [("query", query), ("time", f"{last:.3f}")])
        return replies.vector(body) or []

    async def _has_samples(self, selector: Selector, span: Span) -> bool:
        return bool(await self._count(selector, (), span))

    async def external_labels(self) -> Labels:
        """Those that Prometheus adds to what it sends elsewhere. Empty if it will not say."""
        try:
            return replies.external_labels(await self._get("status/config", ()))
        except SourceError:
            return {}

    async def samples(
        self, selectors: Sequence[Selector], span: Span, *, few: bool = False
    ) -> list[Piece]:
        """With `few`, loading the compiled decoder would cost more than it saves."""
        if self.streams and not (few and self.manners.method == "auto"):
            try:
                return await self._streamed(selectors, span)
            except _STREAM_FAILURES as error:
                if self.manners.method != "auto":
                    raise SourceError(
                        f"remote read failed: {error}; try --read-method query"
                    ) from None
                if self.streams:
                    self.streams, self.fallback_reason = False, _why_no_stream(error)
        return await _flattened(self._range(selector, span, few) for selector in selectors)

    async def _streamed(self, selectors: Sequence[Selector], span: Span) -> list[Piece]:
        streams, series = self._streams, tuple(selectors)
        if not streams.marker:  # which the last minutes usually give, at little cost
            lately = Span(span.end - LOOKBACK, span.end).within(span)
            await self._reads.read(partial(streams.find_marker, selectors), lately, series)
        return await self._reads.read(partial(streams.read, selectors), span, series)

    async def _range(self, selector: Selector, span: Span, few: bool) -> list[Piece]:
        async def ask(part: Span) -> list[Piece]:
            query = f"{selector}{_range_of(part)}"
            body = await self._get("query", [("query", query), ("time", _ceil_seconds(part.end))])
            return replies.pieces(body, part, few=few)

        series: Hashable = selector.matchers  # a container's metrics are equally dense
        return await self._queries.read(ask, span, series)

    async def _get(self, route: str, params: Sequence[tuple[str, str]]) -> bytes:
        """GET, not POST, because the service proxy demands a further right for that."""
        extra = self._extra_params
        try:
            async with self._endpoint.request(
                "GET",
                f"/api/v1/{route}",
                params=[*params, *extra],
                headers={"Accept-Encoding": "gzip"} if self.manners.compress else {},
                timeout=self.manners.timeout,
            ) as response:
                return await read_body(response, MAX_REPLY_BYTES)
        except HttpError as error:
            # Google's managed service refuses the parameters that it does not know.
            if error.status != 400 or not any(f'"{name}' in error.detail for name, _ in extra):
                raise
        self._extra_params = ()
        return await self._get(route, params)


def _why_no_stream(error: SourceError) -> str:
    if isinstance(error, HttpError) and meaning(error) is Refusal.FINAL:
        verdict = "is not permitted" if error.status in (401, 403) else "is not offered"
        return f"remote read {verdict} ({error.status})"
    return f"remote read failed: {error}"


def _range_of(span: Span) -> str:
    """Stores differ on whether a range holds its first instant, so this asks for a little more."""
    return f"[{span.length // SECOND + 3}s]"


def _ceil_seconds(time: int) -> str:
    return str(-(-time // SECOND))


async def _flattened(lists: Iterable[Coroutine[Any, Any, list[T]]]) -> list[T]:
    return [item for each in await together(*lists) for item in each]
