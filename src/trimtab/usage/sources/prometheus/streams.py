"""Reads samples by streamed remote read, and makes sure that each reply is whole.

The protocol has no end marker, and a proxy such as nginx may end a reply normally when the store
dies. But the store answers a request's queries in order, and each frame names its query. So every
request ends with a query for a sample that an earlier reply has shown, as an end marker.
"""

from collections.abc import Awaitable, Callable, Sequence

from trimtab.base.times import Span
from trimtab.cluster.client.http import Endpoint, TooLarge, Unreachable
from trimtab.usage.samples import LONGEST_SCRAPE
from trimtab.usage.sources.prometheus import remote_read
from trimtab.usage.sources.prometheus.remote_read import Query
from trimtab.usage.sources.prometheus.series import Matcher, Piece, Selector, UnsupportedError

MAX_REPLY_BYTES = 2**30


class StreamReader:
    def __init__(
        self,
        endpoint: Endpoint,
        timeout: float,
        has_samples: Callable[[Selector, Span], Awaitable[bool]],
    ) -> None:
        """`has_samples` asks the query API, whose replies cannot be cut without it showing."""
        self._endpoint = endpoint
        self._timeout = timeout
        self._has_samples = has_samples
        self.marker: Query | None = None

    async def read(self, selectors: Sequence[Selector], span: Span) -> list[Piece]:
        """Raises Unreachable, which is worth a retry, if the reply ends early."""
        if not self.marker:
            await self.find_marker(selectors, span)
        if self.marker:
            return await self._request(selectors, span, self.marker)
        for selector in selectors:
            if await self._has_samples(selector, span):
                raise self._ended_early()
        return []

    async def find_marker(self, selectors: Sequence[Selector], span: Span) -> list[Piece]:
        """Takes a marker from any reply that has a sample. What it returns may not be whole."""
        pieces = await self._request(selectors, span, None)
        markers = filter(None, (_marker_from(piece, selectors) for piece in pieces))
        self.marker = next(markers, self.marker)
        return pieces

    async def _request(
        self, selectors: Sequence[Selector], span: Span, marker: Query | None
    ) -> list[Piece]:
        queries = [Query(_literal(each), span) for each in selectors]
        async with self._endpoint.request(
            "POST",
            "/api/v1/read",
            headers=remote_read.HEADERS,
            body=remote_read.encode_request([*queries, marker] if marker else queries),
            timeout=self._timeout,
        ) as response:
            if response.content_type != remote_read.STREAMED_TYPE:
                raise UnsupportedError("the store does not stream its replies")
            from trimtab.usage.sources.prometheus.frames import FrameReader  # loads Numba

            reader, pieces, size = FrameReader(len(queries) if marker else None), [], 0
            async for data in response.content.iter_any():
                size += len(data)
                if size > MAX_REPLY_BYTES:
                    raise TooLarge(f"a remote-read reply is over {MAX_REPLY_BYTES:,} bytes")
                pieces += reader.feed(data)
            reader.finish()
        if marker and not reader.saw_end_marker:
            self.marker = None  # the store may have lost that very sample
            raise self._ended_early()
        return pieces

    @staticmethod
    def _ended_early() -> Unreachable:
        return Unreachable("a remote-read reply ended early; check the store and any proxy to it")


def _marker_from(piece: Piece, selectors: Sequence[Selector]) -> Query | None:
    """A small query that the series of `piece` answers."""
    times = piece.decode().times
    selector = next((s for s in selectors if s.metric == piece.labels.get("__name__")), None)
    if not (selector and len(times)):
        return None
    # Not by all labels, since the reply also has the store's external labels, which match nothing.
    pod = (Matcher(name, "=", value) for name, value in piece.labels.items() if _names_a_pod(name))
    # Another replica of the store has scraped the series at other moments.
    span = Span(times.item(-1) - LONGEST_SCRAPE, times.item(-1) + 1)
    return Query(_literal(Selector(selector.metric, (*selector.matchers, *pod))), span)


def _names_a_pod(label: str) -> bool:
    return label.endswith(("pod", "pod_name"))


def _literal(selector: Selector) -> Selector:
    """Remote read turns `a="b"` into `a=""` if that is an external label, but not `a=~"b"`."""
    matchers = (
        Matcher.any_of(each.label, [each.value]) if each.operator == "=" else each
        for each in selector.matchers
    )
    return Selector(selector.metric, tuple(matchers))
